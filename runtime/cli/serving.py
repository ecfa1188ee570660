"""The commands that run a daemon."""

from typing import Annotated

import typer

from heeler.cli.places import AppArgument, EnvOption, StoreOption
lazy from heeler.cli.hosting import Host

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
    store: StoreOption = None,
    json: JsonLogOption = False,
) -> None:
    """Run the daemon: the HTTP API, the dashboard and metrics. SIGHUP reloads its limits."""
    daemon = Host(target, env, store, json_log=json)
    daemon.run(daemon.address(host, port), max_tasks=max_tasks, slots=slots)


def worker(
    target: AppArgument,
    slots: Annotated[
        int | None, typer.Option(min=1, help="Tasks that it works on at once; 100 by default.")
    ] = None,
    port: PortOption = None,
    host: HostOption = None,
    env: EnvOption = None,
    store: StoreOption = None,
    json: JsonLogOption = False,
) -> None:
    """Run the tasks that others submit to a store. With --port it also serves the HTTP API."""
    daemon = Host(target, env, store, json_log=json)
    address = None if port is None else daemon.address(host, port)
    daemon.run(address, slots=slots or daemon.usual_slots)
