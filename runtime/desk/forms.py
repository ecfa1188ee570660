"""What an operator fills in: the bodies and queries of the HTTP API."""

import dataclasses
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from heeler.actors.limits import Limits
from heeler.actors.store import ListedStatus, Needs
from heeler.advice.figures import MAX_TASKS
from heeler.intake import MAX_KEY
from heeler.review import MAX_NOTE, Finding

MAX_PAGE = 1_000
_LARGEST = 10**9

_Name = Annotated[str, Meta(min_length=1, max_length=MAX_KEY)]
_Note = Annotated[str, Meta(max_length=MAX_NOTE)]
_Seconds = Annotated[float, Meta(gt=0, le=_LARGEST)]
_Count = Annotated[int, Meta(ge=0, le=_LARGEST)]
_LIMIT_TYPES = {
    float: _Seconds,
    float | None: _Seconds | None,
    int: _Count,
    int | None: _Count | None,
}


class Form(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


LimitsForm: Any = msgspec.defstruct(
    "LimitsForm",
    [(it.name, _LIMIT_TYPES[it.type], msgspec.UNSET) for it in dataclasses.fields(Limits)],  # type: ignore[index]
    bases=(Form,),
    frozen=True,
)


class Submission(Form, frozen=True):
    """With `wait`, the reply comes when the task has ended, and hanging up cancels the task."""

    agent: str
    input: str
    wait: bool = False
    session: _Name | None = None
    user: _Name | None = None
    history: list[dict[str, Any]] = []
    data: Any = None
    limits: LimitsForm | None = None

    def changed_limits(self) -> Limits | None:
        return self.limits and Limits(**msgspec.to_builtins(self.limits))


class Paging(Form, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = 50
    before: str | None = None


class Listing(Paging, frozen=True):
    status: ListedStatus | None = None
    needs: Needs | None = None
    unsettled: bool = False


class Following(Form, frozen=True):
    after: _Count = 0
    follow: bool = True


class Cancelling(Form, frozen=True):
    """`drain` is seconds for running calls to finish. `undo` replaces the agent's `undo_on`."""

    drain: Annotated[float, Meta(ge=0, le=_LARGEST)] = 0
    undo: bool | None = None


class Deciding(Form, frozen=True):
    """`call` is the id of the call that the person saw. Without it, the latest is meant."""

    call: _Name | None = None
    by: _Note | None = None
    note: _Note = ""


class Resolving(Form, frozen=True):
    """`call` is a call id or key. It may be left out if the task left only one effect."""

    outcome: Finding
    call: _Name | None = None
    note: _Note = ""


class Examining(Form, frozen=True):
    task: _Name | None = None


class Sampling(Form, frozen=True):
    tasks: Annotated[int, Meta(ge=1, le=MAX_TASKS)] = 10_000
