"""Declares an agent."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Unpack, cast

from heeler.actors.agent_tool import AgentTool
from heeler.actors.function_tool import Tool
from heeler.actors.limits import Limits
from heeler.actors.model import Model
from heeler.actors.output import Output
from heeler.actors.records import UNDO_ON, Status
from heeler.actors.text import clean
from heeler.actors.tool import BaseTool, CallOptions
from heeler.supervisors.options import check_choice
lazy from heeler.supervisors.static import Supervisor


class ToolSource(ABC):
    """Stands among an agent's tools for some that exist only while a runtime runs."""

    secrets: Collection[str] = ()

    @abstractmethod
    def connect(self, root: Supervisor) -> AbstractAsyncContextManager[Sequence[BaseTool]]:
        """Entered once by each runtime, and left once its tasks have stopped."""


@dataclass(frozen=True, eq=False)
class Agent:
    """A model, its instructions, its tools and its limits. It holds no state."""

    name: str
    _: KW_ONLY
    model: Model | Sequence[Model]
    """With several, each is the fallback of the one before."""
    instructions: str = ""
    tools: Sequence[BaseTool | ToolSource] = ()
    limits: Limits = field(default_factory=Limits)
    output: Any = None
    """The type of the answer, if it is not text."""
    undo_on: Collection[Status] = UNDO_ON
    """The endings after which the task's effects are undone."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or clean(self.name) != self.name:
            raise TypeError(f"An agent's name must be a non-empty string; got {self.name!r}.")
        if not self.models or not all(hasattr(model, "connect") for model in self.models):
            raise TypeError(
                f"model must be a model object such as OpenAIChat('name'); got {self.model!r}."
            )
        if not isinstance(self.instructions, str):
            raise TypeError(f"instructions must be a string; got {self.instructions!r}.")
        if not isinstance(self.limits, Limits):
            raise TypeError(f"limits must be a heeler.Limits; got {self.limits!r}.")
        if self.output not in (None, str):
            Output(self.output)
        if isinstance(self.undo_on, str):
            raise TypeError(f"undo_on is a list of statuses: write [{self.undo_on!r}].")
        for status in self.undo_on:
            check_choice("undo_on", status, UNDO_ON)
        object.__setattr__(self, "undo_on", tuple(self.undo_on))
        object.__setattr__(self, "tools", tuple(self.tools))
        names = set()
        for tool in self.own_tools:
            check_tool(tool)
            if tool.name in names:
                raise ValueError(f"Agent {self.name!r} has two tools named {tool.name!r}.")
            names.add(tool.name)

    @property
    def own_tools(self) -> list[BaseTool]:
        return [tool for tool in self.tools if not isinstance(tool, ToolSource)]

    @property
    def models(self) -> Sequence[Model]:
        return self.model if isinstance(self.model, list | tuple) else [cast(Model, self.model)]

    @property
    def children(self) -> list[AgentTool]:
        return [it for tool in self.own_tools for it in tool.chain if isinstance(it, AgentTool)]

    def as_tool(self, *, name: str | None = None, **options: Unpack[CallOptions]) -> AgentTool:
        """For another agent to hand work to. It runs within the parent's time and tokens, is
        stopped with it, and its effects are undone with the parent's."""
        return AgentTool(self, name or self.name, options)

    def replace(self, **changes: Any) -> Agent:
        """A copy with some fields changed, such as a scripted model for a test."""
        return dataclasses.replace(self, **changes)


def check_tool(tool: object) -> None:
    if isinstance(tool, Agent):
        raise TypeError(f"{tool.name!r} is an agent. To make it a tool, call its as_tool().")
    if not isinstance(tool, BaseTool):
        name = getattr(tool, "__name__", tool)
        raise TypeError(f'{name!r} is not a tool. Declare it with @tool(effect="...").')
    if isinstance(tool, Tool):
        tool.check_host_state()
