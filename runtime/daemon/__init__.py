"""The HTTP API, and the process that serves it."""

from heeler.daemon.api import Api

__all__ = ["Api"]
