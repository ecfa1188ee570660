"""Runs an unchanged pykka actor as a child, through pykka's public hooks alone."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal

import msgspec
import pykka

from heeler.supervisors.actor import Actor
from heeler.supervisors.child import Child
from heeler.supervisors.timing import post, resolve, wake


def build_actor(spec: Child) -> Actor:
    """Call a child's factory. A pykka class gets a stand-in on the loop."""
    factory = spec.factory
    target = factory.func if type(factory) is partial else factory
    if isinstance(target, type) and pykka.ThreadingActor in target.__mro__:
        return _StandIn(partial(factory))
    actor = factory()
    if isinstance(actor, Actor) and not hasattr(actor, "_life"):
        return actor
    if isinstance(actor, pykka.ActorRef):
        actor.stop(block=False)
    raise TypeError(
        f"The factory of child {spec.id!r} must return a new heeler.Actor each time; "
        f"got {actor!r}. For a pykka actor pass its class, or functools.partial(cls, ...)."
    )


class _Delivery(msgspec.Struct, frozen=True):
    message: Any
    answer: asyncio.Future[Any]


class _StandIn(Actor):
    """Holds the mailbox and the deadlines, and hands the thread one message at a time."""

    def __init__(self, factory: partial[Any]) -> None:
        self._factory = factory
        self._loop = asyncio.get_running_loop()
        self._started: asyncio.Future[None] = self._loop.create_future()
        self._thread = _ActorThread(factory.func.__name__, self._loop.create_future())

    async def on_start(self) -> None:
        reporting = _with_reports(self._factory.func, self)
        self._thread.ref = reporting.start(*self._factory.args, **self._factory.keywords)
        self.scope.hold(self._thread)
        await self._started

    async def on_receive(self, message: object) -> Any:
        answer = self._loop.create_future()
        self._thread.ref.tell(_Delivery(message, answer))
        return await answer

    async def on_stop(self) -> None:
        self._thread.stop(0)
        await asyncio.shield(self._thread.ended)

    def report(self, callback: Callable[..., object], *args: object) -> None:
        post(self._loop, callback, *args)

    def thread_ended(self, error: BaseException | None) -> None:
        wake(self._thread.ended)
        if error is not None:
            self.fail(error)
        else:
            self.stop()


class _ActorThread:
    kind: Literal["thread"] = "thread"
    ref: pykka.ActorRef[Any]

    def __init__(self, name: str, ended: asyncio.Future[None]) -> None:
        self._name = name
        self.ended = ended

    def __str__(self) -> str:
        return f"the thread of pykka actor {self._name} did not stop"

    def stop(self, grace: float) -> None:
        self.ref.stop(block=False)


@contextmanager
def _only_exceptions() -> Iterator[None]:
    """On any other `BaseException`, such as SystemExit, pykka stops every actor in the program."""
    try:
        yield
    except Exception:
        raise
    except BaseException as error:
        raise RuntimeError(f"The actor raised {error!r}") from error


@contextmanager
def _ending_on_error(stand_in: _StandIn) -> Iterator[None]:
    """For the hooks whose errors pykka does not pass to `on_failure`."""
    try:
        with _only_exceptions():
            yield
    except Exception as error:
        stand_in.report(stand_in.thread_ended, error)
        raise


def _with_reports(base: Any, stand_in: _StandIn) -> Any:
    class Reporting(base):  # type: ignore[misc]
        use_daemon_thread = True  # an abandoned thread must not keep the program from exiting

        def on_start(self) -> None:
            threading.current_thread().name = f"heeler-{stand_in.address.id}"
            with _ending_on_error(stand_in):
                super().on_start()
            stand_in.report(resolve, stand_in._started, None)

        def on_receive(self, message: Any) -> Any:
            delivered = isinstance(message, _Delivery)
            with _only_exceptions():
                value = super().on_receive(message.message if delivered else message)
            if delivered:
                stand_in.report(resolve, message.answer, value)
            return value

        def on_stop(self) -> None:
            with _ending_on_error(stand_in):
                super().on_stop()
            stand_in.report(stand_in.thread_ended, None)

        def on_failure(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
            try:
                super().on_failure(kind, error, traceback)
            finally:
                stand_in.report(stand_in.thread_ended, error)

    Reporting.__name__ = Reporting.__qualname__ = base.__name__
    return Reporting
