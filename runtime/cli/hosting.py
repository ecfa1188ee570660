"""Puts a daemon together from an app: its token, logs, metrics and socket."""

import logging
import os
import socket
import sys
from contextlib import ExitStack
from functools import partial

import uvloop

from heeler import telemetry
from heeler.actors.observers import Observer
from heeler.briefing import SHORTEST_KEY
from heeler.cli import output, places, tokens
from heeler.cli.apps import load_app
from heeler.config import ServeSettings
from heeler.daemon.api import Api
from heeler.daemon.process import Daemon, logged
from heeler.desk.tokens import VARIABLE
from heeler.runtime import USUAL_SLOTS

logger = logging.getLogger("heeler")

MAX_TASKS = 10_000
"""Fewer than an embedded runtime takes, since here the callers are not the host's own code."""

Address = tuple[str, int]


class Host:
    def __init__(self, target: str, env: str | None, store: str | None, *, json_log: bool) -> None:
        self._given_token = _take_token()  # before the app's code runs
        self._app = app = load_app(target, env, store)
        self._settings = app.config.serve if app.config else ServeSettings()
        self._json_log = json_log
        self.usual_slots = app.declared.slots or USUAL_SLOTS

    def address(self, host: str | None, port: int | None) -> Address:
        return host or self._settings.host, self._settings.port if port is None else port

    def run(self, address: Address | None, **options: int | None) -> None:
        app, settings, given = self._app, self._settings, self._given_token
        with output.failing_in_one_line(), ExitStack() as stack:
            log_format = "json" if self._json_log else settings.log_format
            telemetry.log_to_stderr(log_format, settings.log_level)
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


def _take_token() -> str | None:
    """Out of the environment, which tools' processes inherit."""
    with output.failing_in_one_line():
        token = tokens.given_token()
    os.environ.pop(VARIABLE, None)
    return token


def _observers(settings: ServeSettings, stack: ExitStack) -> list[Observer]:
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
