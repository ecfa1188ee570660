"""What stands in for a tool's own answer: a fallback tool, an earlier result, or a default."""

from heeler.actors.call import Call
from heeler.actors.job import Job
from heeler.actors.permissions import allowed
from heeler.actors.retrying import Retrier
from heeler.actors.shelf import shelf_key
from heeler.actors.station import Station
from heeler.actors.verdict import Failure, Verdict

_TOOL_IS_DOWN = ("circuit_open", "retries_spent", "backing_off", "withdrawn", "still_running")


def may_stand_in(job: Job, call: Call, failure: Failure) -> bool:
    """Nothing may while an outcome is unknown."""
    down = failure.fault or failure.code in _TOOL_IS_DOWN
    return down and call.outcome == "none" and not job.stopping


async def second_best(
    job: Job, retrier: Retrier, call: Call, own: Station, verdict: Verdict
) -> tuple[Verdict, Failure | None]:
    """The verdict that has to do, and the failure that it stands in for, if it does."""
    tool, cause = own.tool, verdict.failure
    while (
        call.station
        and (fallback := call.station.fallback)
        and await _may_use(job, retrier, call, fallback)
    ):
        retrier.owe_hook(call, verdict)
        call.fall_back(fallback)
        await retrier.run_hooks()
        verdict = await retrier.pursue(call, fallback)
        if verdict.failure is None or not may_stand_in(job, call, verdict.failure):
            return verdict, cause
    if tool.stale_for or tool.default:
        retrier.owe_hook(call, verdict)
    if tool.stale_for and (stale := from_shelf(job, call, own, tool.stale_for)):
        call.source = "stale"
        return stale, cause
    if tool.default:
        call.source = "default"
        return Verdict(tool.default, None), cause
    return verdict, None


def from_shelf(
    job: Job, call: Call, station: Station, within: float, after: float = 0.0
) -> Verdict | None:
    """The result of an equal call, from `within` seconds and later than the time `after`."""
    assert station.shelf is not None
    now, key = job.now(), shelf_key(job.state.submitted, call.digest)
    found = station.shelf.get(key, after=max(now - within, after, job.state.attempt_at))
    return None if found is None else Verdict(found[1], None, age=now - found[0])


async def _may_use(job: Job, retrier: Retrier, call: Call, fallback: Station) -> bool:
    try:
        fallback.tool.check_arguments(call.arguments)
    except Exception:
        return False
    ledger, name = job.state.ledger, fallback.tool.name
    if ledger and ledger.admit(name, call.digest, (name,)) is not None:
        return False
    return retrier.can_wait(0.0, fallback) and await allowed(job, fallback.tool)
