"""Carries out a tool's requests, on the host's loop, wherever the tool itself runs."""

import asyncio
from functools import partial

import msgspec

from heeler.actors.context import NO_TASK
from heeler.actors.in_program import without_secrets
from heeler.actors.locks import Claim
from heeler.actors.premises import Premises
from heeler.actors.requests import (
    Answer,
    Completed,
    Exec,
    FindService,
    LockTaken,
    Notice,
    Progress,
    Request,
    StartService,
    StateRequest,
    StateText,
    TakeLock,
)
from heeler.actors.tries import Try
from heeler.actors.verdict import Failure
from heeler.supervisors.errors import Overloaded
from heeler.supervisors.processes.keeper import KeeperLink, connect
from heeler.supervisors.processes.process import ProcessEnded
from heeler.supervisors.scope import ScopeClosed

_MAX_LOCKS = 1_000


async def serve(this: Try, request: Request) -> Answer:
    if this.stopping:
        raise ScopeClosed
    if isinstance(request, Exec | StartService):
        request = msgspec.structs.replace(request, launch=without_secrets(this, request.launch))
    if isinstance(request, Exec):
        return await _execute(this, request)
    premises = _premises(this)
    if isinstance(request, StartService):
        return await premises.start_service(request, await _reach_keeper(this), this.scope)
    if isinstance(request, FindService):
        return await premises.find_service(request)
    if isinstance(request, TakeLock):
        return await _lock(this, request.name)
    return serve_now(this, request)


def serve_now(this: Try, request: StateRequest) -> StateText:
    assert this.invoke.ticket is not None
    return _premises(this).use_state(request, this.invoke.ticket.version)


def hear(this: Try, notice: Notice) -> None:
    if this.invoke.premises is None or this.scope.closed:
        return
    if isinstance(notice, Progress):
        this.invoke.premises.report(this.invoke.call_id, notice.message)
    elif claim := next((it for it in this.claims if it.granted == notice.token), None):
        _release(this, claim)


def _premises(this: Try) -> Premises:
    if this.stopping:
        raise ScopeClosed
    if this.invoke.premises is None:
        raise RuntimeError(NO_TASK)
    return this.invoke.premises


async def _lock(this: Try, name: str) -> LockTaken:
    if len(this.claims) >= _MAX_LOCKS:
        raise Overloaded(f"A call may hold or wait for {_MAX_LOCKS:,} locks at once.")
    lost = Failure("lock_lost", "lock", f"{this.tool.name} lost the lock {name!r}.", fault=True)
    claim = this.invoke.facilities.locks.claim(
        name, this.invoke.task_id, partial(this.interrupt, lost)
    )
    this.claims += (claim,)
    try:
        return LockTaken(await claim.token)
    except BaseException:
        _release(this, claim)
        raise


def _release(this: Try, claim: Claim) -> None:
    this.claims = tuple(other for other in this.claims if other is not claim)
    claim.release()


async def _reach_keeper(this: Try) -> KeeperLink:
    keeper = await connect(this.keeper)
    if keeper.booting:
        await this.stand_by(keeper.booted)
    return keeper


async def _execute(this: Try, request: Exec) -> Completed:
    keeper, grace = await _reach_keeper(this), this.invoke.grace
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
