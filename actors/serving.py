"""Carries out a tool's requests, on the host's loop, wherever the tool itself runs."""

import asyncio

import msgspec

from heeler.actors.requests import Answer, Completed, Exec, Progress, Request, StartService
from heeler.actors.tries import Try
from heeler.supervisors.processes.keeper import connect
from heeler.supervisors.processes.process import ProcessEnded
from heeler.supervisors.scope import ScopeClosed


async def serve(this: Try, request: Request) -> Answer:
    premises = this.invoke.premises
    assert premises is not None
    if this.stopping:
        raise ScopeClosed
    if isinstance(request, Exec):
        return await _execute(this, request)
    if isinstance(request, StartService):
        return await premises.start_service(request, await connect(this.keeper), this.scope)
    return await premises.find_service(request)


def report(this: Try, progress: Progress) -> None:
    if this.invoke.premises is not None and not this.scope.closed:
        this.invoke.premises.report(this.invoke.call_id, progress.message)


async def _execute(this: Try, request: Exec) -> Completed:
    keeper, grace = await connect(this.keeper), this.invoke.grace
    own_limit, left = request.launch.timeout, this.due - this.clock()
    launch = msgspec.structs.replace(
        request.launch, timeout=min(own_limit or left, left), grace=grace
    )
    process = await keeper.launch(launch, keep=request.keep)
    this.scope.hold(process)
    try:
        ended = await process.wait()
    except asyncio.CancelledError:
        process.stop(grace)
        if not this.stopping:  # otherwise the scope waits for it
            await process.wait()
        raise
    if ended.cause == "deadline":
        raise TimeoutError(f"{process.name} was killed after {launch.timeout:.3g} s.")
    if ended.cause != "exit" or ended.status is None:
        raise ProcessEnded(process)
    return Completed(ended.status, process.stdout.text(), process.stderr.text())
