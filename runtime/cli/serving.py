"""The command that runs the daemon."""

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
from heeler.cli.apps import AppArgument, EnvOption, load_app
from heeler.desk.tokens import VARIABLE

if TYPE_CHECKING:
    from heeler.config import ServeSettings

logger = logging.getLogger("heeler")

MAX_TASKS = 10_000
"""Fewer than an embedded runtime takes, since here the callers are not the host's own code."""


def serve(
    target: AppArgument,
    port: Annotated[int | None, typer.Option(min=0, max=65_535, help="8000; 0 for any.")] = None,
    host: Annotated[str | None, typer.Option(help="127.0.0.1 by default.")] = None,
    max_tasks: Annotated[
        int | None, typer.Option(min=1, help="Unfinished tasks, past which the answer is 429.")
    ] = None,
    env: EnvOption = None,
    store: places.StoreOption = None,
    json: Annotated[bool, typer.Option("--json", help="Log JSON lines.")] = False,
) -> None:
    """Run the daemon: the HTTP API, the dashboard and metrics. SIGHUP reloads its limits."""
    import uvloop

    from heeler import telemetry
    from heeler.daemon.api import Api
    from heeler.daemon.process import Daemon, logged

    with output.failing_in_one_line():
        given = tokens.given_token()
    os.environ.pop(VARIABLE, None)  # workers inherit the rest
    app = load_app(target, env, store)
    with output.failing_in_one_line(), ExitStack() as stack:
        settings = app.settings
        telemetry.log_to_stderr("json" if json else settings.log_format, settings.log_level)
        address = host or settings.host, settings.port if port is None else port
        listener = stack.enter_context(_listen(*address))
        token = given or tokens.kept_token() or tokens.keep_new_token()
        runtime = app.runtime(
            max_tasks=max_tasks or (None if app.sets_max_tasks else MAX_TASKS),
            secrets=[token] if len(token) >= SHORTEST_KEY else [],
            observers=_observers(settings, stack),
        )
        for observer in runtime.observers:
            if isinstance(observer, telemetry.Metrics):
                observer.watch(runtime)
        reload = logged(partial(app.config.reload, runtime)) if app.config else None
        api = Api(
            runtime,
            token=token,
            reload=reload,
            max_body=settings.max_body,
            max_requests=settings.max_requests,
        )
        announce = partial(_announce, listener, None if given else token)
        uvloop.run(Daemon(runtime, api, reload).run(listener, announce))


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
