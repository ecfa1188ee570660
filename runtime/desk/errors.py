"""Why a request is turned down."""


class Invalid(ValueError):
    """The request could not be carried out in any state."""


class Conflict(ValueError):
    """The request is sound, but does not suit the state that things are in."""


class Unavailable(Exception):
    """The runtime is starting, or shutting down."""
