"""What tools, models and stores raise."""

from heeler.supervisors.options import check_seconds


class Reject(Exception):
    """Raised by a tool: the answer is no, and nothing was changed. The model reads the message."""


class Retry(Exception):
    """Raised by a tool: nothing happened, so the call may be tried again, whatever its effect.

    `after` is the wait in seconds, in place of the back-off.
    """

    after: float | None = None

    def __init__(self, *args: object, after: float | None = None) -> None:
        super().__init__(*args)
        check_seconds("after", after, optional=True, zero=True)
        self.after = after


class Restart(Exception):
    """Raised by a tool: it changed nothing, and what the task has read is stale. Start again."""


class ModelError(Exception):
    """A model call gave no reply."""

    def __init__(
        self, code: str, message: str, *, retryable: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.code = code
        self.retryable = retryable
        self.retry_after = retry_after
        """Seconds that the provider asked us to wait."""


class JournalError(Exception):
    """The journal cannot be opened, read or written."""


class Superseded(JournalError):
    """The store refused a write, because the task or its key belongs to someone else."""


class KeyConflict(ValueError):
    """A submission key has been used before, with other input."""


class Suspended(Exception):
    """The task has not ended, and no runtime at hand will run it. Another can resume it."""

    def __init__(self, task_id: str) -> None:
        super().__init__(task_id)
        self.task_id = task_id

    def __str__(self) -> str:
        return (
            f"Task {self.task_id} has not ended. It goes on in a runtime that has its agent and "
            "uses the same store."
        )


class WorkerError(Exception):
    """A worker process could not get ready."""


class UnknownTask(LookupError):
    """The journal has no task with this id."""

    def __init__(self, task_id: str) -> None:
        super().__init__(f"The journal has no task {task_id!r}.")
