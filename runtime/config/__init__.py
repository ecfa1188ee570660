"""One TOML file that declares models, agents, tools and limits.

`document` reads the file against `schema` and `entries`, and runs no code. `builder` imports and
declares what it names. `limits` applies its limits, at the start and on each reload.
"""

lazy from heeler.config.app import Config, apply_limits
lazy from heeler.config.document import read_store
lazy from heeler.config.errors import ConfigError
lazy from heeler.config.schema import ServeSettings
lazy from heeler.config.starter import write_starter
lazy from heeler.views import Reloaded

__all__ = [
    "Config",
    "ConfigError",
    "Reloaded",
    "ServeSettings",
    "apply_limits",
    "read_store",
    "write_starter",
]
