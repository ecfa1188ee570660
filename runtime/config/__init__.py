"""One TOML file that declares models, agents, tools and limits.

`document` reads the file against `schema` and `entries`, and runs no code. `builder` imports and
declares what it names. `limits` applies its limits, at the start and on each reload.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from heeler.config.app import Config as Config
    from heeler.config.app import apply_limits as apply_limits
    from heeler.config.document import read_store as read_store
    from heeler.config.errors import ConfigError as ConfigError
    from heeler.config.schema import ServeSettings as ServeSettings
    from heeler.config.starter import write_starter as write_starter
    from heeler.views import Reloaded as Reloaded
else:
    from heeler.lazy import offer as _offer

    _NAMES = {
        "config.app": "Config apply_limits",
        "config.document": "read_store",
        "config.errors": "ConfigError",
        "config.schema": "ServeSettings",
        "config.starter": "write_starter",
        "views": "Reloaded",
    }
    _offer(globals(), _NAMES)
