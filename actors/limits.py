"""The limits on one task."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from heeler.supervisors.options import check_count, check_names, check_seconds


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Durations are seconds. Given to `run` or `submit`, only the limits named are changed."""

    deadline: float = 600.0
    """For the whole task, counted from its submission."""
    reserve: float | None = None
    """The end of the deadline, kept for clean-up and the final write: 5%, from 0.1 s to 3 s."""
    step: float | None = None
    """For one model call and its tool calls."""
    model: float = 240.0
    """For one model call."""
    model_retries: int = 2
    attempts: int = 2
    """A new one follows `Restart`, a model that stayed down, or a crash of the planner."""
    max_steps: int = 10
    max_calls: int = 32
    """Tool calls in one step. Further ones are refused."""
    approval: float = 86_400.0
    """For a person to decide on one call. The deadline stands still meanwhile."""
    tokens: int | None = None
    """In and out, over the whole task and its children."""
    context: int | None = None
    """Tokens that the model can take in. Near that, the conversation is compacted."""

    def __new__(cls, **named: Any) -> Self:
        check_names(named, cls.__dataclass_fields__, "There is no limit")
        limits = super().__new__(cls)
        vars(limits)["_named"] = named
        return limits

    def __post_init__(self) -> None:
        check_seconds("deadline", self.deadline)
        check_seconds("reserve", self.reserve, optional=True)
        check_seconds("step", self.step, optional=True)
        check_seconds("model", self.model)
        check_count("model_retries", self.model_retries, least=0)
        check_count("attempts", self.attempts, most=100)
        check_count("max_steps", self.max_steps)
        check_count("max_calls", self.max_calls)
        check_seconds("approval", self.approval)
        check_count("tokens", self.tokens, optional=True)
        check_count("context", self.context, optional=True)
        if self.reserve is not None and self.reserve >= self.deadline:
            raise ValueError(
                f"reserve={self.reserve:g} leaves no time within deadline={self.deadline:g}."
            )

    @cached_property
    def as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def changed_by(self, other: Limits) -> Limits:
        if not isinstance(other, Limits):
            raise TypeError(f"limits must be a heeler.Limits; got {other!r}.")
        return replace(self, **vars(other)["_named"])
