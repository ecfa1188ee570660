"""The commands that run a daemon."""

import logging
import os
import socket
import sys
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from heeler.actors.observers import Observer
from heeler.briefing import SHORTEST_KEY
from heeler.cli import output, places, tokens
from heeler.cli.apps import App, AppArgument, EnvOption, load_app
from heeler.desk.tokens import VARIABLE
from heeler.runtime import USUAL_SLOTS

if TYPE_CHECKING:
    from heeler.config import ServeSettings

logger = logging.getLogger("heeler")

MAX_TASKS = 10_000
"""Fewer than an embedded runtime takes, since here the callers are not the host's own code."""


PortOption = Annotated[int | None, typer.Option(min=0, max=65_535, help="0 takes a free one.")]
HostOption = Annotated[str | None, typer.Option(help="127.0.0.1 by default.")]
JsonLogOption = Annotated[bool, typer.Option("--json", help="Log JSON lines.")]


def serve(
    target: AppArgument,
    port: PortOption = None,
    host: HostOption = None,
    max_tasks: Annotated[
        int | None, typer.Option(min=1, help="Unfinished tasks, past which the answer is 429.")
    ] = None,
    slots: Annotated[
        int | None, typer.Option(min=0, help="Tasks that it works on at once. 0 only submits.")
    ] = None,
    env: EnvOption = None,
    store: places.StoreOption = None,
    json: JsonLogOption = False,
) -> None:
    """Run the daemon: the HTTP API, the dashboard and metrics. SIGHUP reloads its limits."""
    token = _take_token()
    app = load_app(target, env, store)
    address = host or app.settings.host, app.settings.port if port is None else port
    _run_daemon(app, address, token, json, max_tasks=max_tasks, slots=slots)


def worker(
    target: AppArgument,
    slots: Annotated[
        int | None, typer.Option(min=1, help="Tasks that it works on at once; 100 by default.")
    ] = None,
    port: PortOption = None,
    host: HostOption = None,
    env: EnvOption = None,
    store: places.StoreOption = None,
    json: JsonLogOption = False,
) -> None:
    """Run the tasks that others submit to a store. With --port it also serves the HTTP API."""
    token = _take_token()
    app = load_app(target, env, store)
    address = None if port is None else (host or app.settings.host, port)
    _run_daemon(app, address, token, json, slots=slots or app.declared.slots or USUAL_SLOTS)


def _take_token() -> str | None:
    """Out of the environment, which tools' processes inherit."""
    with output.failing_in_one_line():
        token = tokens.given_token()
    os.environ.pop(VARIABLE, None)
    return token


def _run_daemon(
    app: App, address: tuple[str, int] | None, given: str | None, json: bool, **options: int | None
) -> None:
    import uvloop

    from heeler import telemetry
    from heeler.daemon.api import Api
    from heeler.daemon.process import Daemon, logged

    with output.failing_in_one_line(), ExitStack() as stack:
        settings = app.settings
        telemetry.log_to_stderr("json" if json else settings.log_format, settings.log_level)
        listener = stack.enter_context(_listen(*address)) if address else None
        token = given or (tokens.kept_token() or tokens.keep_new_token() if listener else "")
        secrets = [token] if len(token) >= SHORTEST_KEY else []
        runtime = app.runtime(MAX_TASKS, secrets, _observers(settings, stack), **options)
        for observer in runtime.observers:
            if isinstance(observer, telemetry.Metrics):
                observer.watch(runtime)
        reload = logged(partial(app.config.reload, runtime)) if app.config else None
        daemon = Daemon(runtime, reload)
        if listener is not None:
            limits = {"max_body": settings.max_body, "max_requests": settings.max_requests}
            api = Api(runtime, token=token, host_authenticates=False, reload=reload, **limits)
            daemon.serve(api, listener, partial(_announce, listener, None if given else token))
        uvloop.run(daemon.run())


def _observers(settings: "ServeSettings", stack: ExitStack) -> list[Observer]:
    from heeler import telemetry

    observers = [telemetry.Metrics(), telemetry.EventLog(content=settings.log_content)]
    if settings.tracing:
        try:
            observers.append(stack.enter_context(telemetry.tracing_from_environment()))
        except ImportError as error:
            raise output.UsageError(str(error)) from None
    return observers


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise output.UsageError(f"Cannot listen on {host}, port {port}: {why}.") from None


def _announce(listener: socket.socket, generated_token: str | None) -> None:
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    logger.info("Listening on %s", url)
    if not places.is_loopback(host):
        logger.warning("Other machines can reach this port. Put a proxy with TLS before it")
    if generated_token is not None:
        logger.info("The token is in %s", tokens.TOKEN_FILE.absolute())
        if sys.stdout.isatty():  # and so not on its way to a log
            print(f"Dashboard: {url}/#token={generated_token}")
