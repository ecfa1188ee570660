"""An agent, made ready to run."""

from collections.abc import Mapping

import msgspec

from heeler.actors.model import ToolSpec
from heeler.actors.model_calls import Line
from heeler.actors.output import Output
from heeler.actors.station import Station


class Brief(msgspec.Struct, frozen=True):
    instructions: str
    names: tuple[str, ...]
    specs: tuple[ToolSpec, ...]
    stations: Mapping[str, Station]
    watched: tuple[Station, ...]
    """Those that have a health check."""
    models: tuple[Line, ...]
    output: Output | None
    has_allow_rules: bool

    def offer(self) -> tuple[str, ...]:
        """The tools for an attempt that starts now."""
        if not self.watched:
            return self.names
        return tuple(name for name in self.names if self.stations[name].of_use)

    def specs_of(self, names: tuple[str, ...]) -> tuple[ToolSpec, ...]:
        if names == self.names:
            return self.specs
        by_name = {spec.name: spec for spec in self.specs}
        return tuple(by_name[name] for name in names if name in by_name)
