"""What tools, models and stores raise."""


class Reject(Exception):
    """Raised by a tool: the answer is no, and nothing was changed. The model reads the message."""


class Retry(Exception):
    """Raised by a tool: nothing happened, so the call may be tried again, whatever its effect."""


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


class WorkerError(Exception):
    """A worker process could not get ready."""


class UnknownTask(LookupError):
    """The journal has no task with this id."""

    def __init__(self, task_id: str) -> None:
        super().__init__(f"The journal has no task {task_id!r}.")
