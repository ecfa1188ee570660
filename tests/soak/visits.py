"""What clients and operators do to the daemon. A visit lasts until its tasks have ended.

No visit depends on how its task ends, since on a starved machine any call may time out.
"""

import asyncio
import signal
from contextlib import suppress
from functools import partial

import psutil

from tests.soak.scripts import AGAIN, CUT_SHORT, DOWN, SILENT, call, script


class Visitor:
    def __init__(self, client, daemon, dice, accepted):
        self.client, self.daemon, self.dice, self._accepted = client, daemon, dice, accepted

    async def start(self, *turns, agent="scripted", **fields):
        """The path of the task."""
        reply = await self.client.submit(script(*turns), agent=agent, **fields)
        assert reply.status_code in (200, 202), reply.text
        self._accepted.add(reply.json()["id"])
        return f"/v1/tasks/{reply.json()['id']}"

    async def run(self, *turns, **fields):
        return await self.client.ended(await self.start(*turns, **fields))

    async def ask(self, method, path, *statuses, **options):
        reply = await self.client.request(method, path, **options)
        assert reply.status_code in (statuses or [200]), (path, reply.status_code, reply.text)

    def look_up(self):
        return call("look_up", number=self.dice.randrange(20))


def plays(*turns, **fields):
    return lambda visitor: visitor.run(*turns, **fields)


async def healthy(visitor, agent="scripted"):
    whose = {"user": f"user {visitor.dice.random()}", "wait": True}
    await visitor.start(visitor.look_up(), call("order"), agent=agent, **whose)


async def repeats_its_key(visitor):
    headers = {"idempotency-key": str(visitor.dice.random())}
    paths = await asyncio.gather(*(visitor.start(call("pay"), headers=headers) for _ in range(3)))
    assert len(set(paths)) == 1
    await visitor.client.ended(paths[0])


async def talks(visitor):
    session = f"chat {visitor.dice.random()}"
    await asyncio.gather(*(visitor.run(visitor.look_up(), session=session) for _ in range(3)))


async def cancels(visitor, last=None):
    path = await visitor.start(call("pay"), call("order"), last or call("dawdle", seconds=5))
    await asyncio.sleep(visitor.dice.choice([0, 0.01, 0.2]))
    await visitor.ask("POST", f"{path}/cancel")


async def hangs_up_while_waiting(visitor):
    with suppress(TimeoutError):
        async with asyncio.timeout(0.3):
            await visitor.start(call("pay"), call("dawdle", seconds=5), wait=True)


async def drops_a_stream(visitor):
    path = await visitor.start(visitor.look_up(), call("dawdle", seconds=0.5))
    await visitor.client.events(path, until="call_ended")
    await visitor.client.ended(path)


async def decides(visitor):
    verb = visitor.dice.choice(["approve", "approve", "deny", "cancel", None])
    path = await visitor.start(call("refund"), limits={"approval": 20 if verb else 0.3})
    await visitor.client.events(path, until="approval_asked")
    if verb:
        await visitor.ask("POST", f"{path}/{verb}", 200, 409)
    await visitor.client.ended(path)


async def resolves(visitor):
    """Some are left for a person who never comes."""
    task = await visitor.run(call("pay_unchecked"), call("pay_unchecked"))
    if task["needs"] == "person" and visitor.dice.random() < 0.5:
        await visitor.ask("POST", f"/v1/tasks/{task['id']}/resolve", json={"outcome": "done"})


async def kills(visitor, generations_up=0):
    """A worker, its warden or the keeper: by id, and only among the daemon's own descendants."""
    path = await visitor.start(call("wait_to_be_killed"))
    last = (await visitor.client.events(path, until="call_progress"))[-1]
    with suppress(psutil.NoSuchProcess):
        if last["kind"] == "call_progress":
            worker = psutil.Process(int(last["message"]))
            line = [worker, *worker.parents()]
            if visitor.daemon in line[generations_up + 1 :]:
                line[generations_up].kill()
    await visitor.client.ended(path)


async def asks_badly(visitor):
    await visitor.ask("POST", "/v1/tasks", 400, content=b"{")
    await visitor.ask("POST", "/v1/tasks", 422, json={"agent": "nobody", "input": "go"})
    await visitor.ask("GET", f"/v1/tasks/{visitor.dice.randrange(10**9)}/events", 404)
    await visitor.ask("GET", "/v1/tasks", 401, headers={"authorization": "Bearer wrong"})
    address = visitor.client.base_url
    _, writer = await asyncio.open_connection(address.host, address.port)
    writer.write(visitor.dice.choice([b"POST /v1/tasks HTTP/1.1\r\nHos", b"not HTTP\r\n\r\n"]))
    writer.close()


async def looks(visitor):
    for path in ("/metrics", "/healthz", "/v1/tasks", "/v1/tree", "/v1/tools", "/v1/approvals"):
        await visitor.ask("GET", path)
    await visitor.ask("GET", "/readyz", 200, 503)


async def reloads(visitor):
    visitor.daemon.send_signal(signal.SIGHUP)
    await visitor.ask("POST", "/v1/reload")


def _delegating(*turns):
    return call("helper", task=script(*turns))


_OVER_HTTP = {"agent": "over_http"}
_IMPATIENT = {"limits": {"model": 0.3}}

KILLS_THE_KEEPER = partial(kills, generations_up=2)
MIX = {
    healthy: 90,
    partial(healthy, **_OVER_HTTP): 20,
    **{plays(call(tool)): 10 for tool in ("compute", "echo", "mcp_count")},
    **{
        plays(call(tool)): 3
        for tool in (
            *("use_everything", "go_stale", "hang_on_loop", "leave_strays", "ignore_the_cancel"),
            *("hang_in_thread", "hang_in_command", "no_such_tool"),
        )
    },
    **{
        plays(call(tool)): 1  # each of these costs a new process, or much output
        for tool in (
            *("hang_in_worker", "hold_the_gil", "leave_a_daemon", "crash", "ship_and_die"),
            *("flood", "flood_from_command", "mcp_hang", "mcp_exit"),
        )
    },
    **{plays(call("fetch", path=path)): 3 for path in ("answers", "fails", "hangs")},
    **{
        plays(call(tool, reply=reply), AGAIN): 3
        for tool in ("order", "pay")
        for reply in ("breaks", "hangs")
    },
    plays(call("hang_on_loop"), AGAIN): 3,
    **{plays(call("pay"), fault, **_IMPATIENT): 1 for fault in (DOWN, SILENT)},
    **{
        plays(call("order"), fault, **_OVER_HTTP, **_IMPATIENT): 1
        for fault in (DOWN, SILENT, CUT_SHORT)
    },
    plays(call("pay"), call("dawdle", seconds=5), limits={"deadline": 1}): 5,
    plays(_delegating(call("order"), call("hang_on_loop"))): 4,
    plays(_delegating(call("pay")), SILENT, limits={"deadline": 1.5}): 2,
    partial(cancels, last=_delegating(call("dawdle", seconds=5))): 2,
    partial(cancels, last=call("hang_in_command")): 2,
    **dict.fromkeys((cancels, repeats_its_key, talks, drops_a_stream, decides, asks_badly), 6),
    **dict.fromkeys((hangs_up_while_waiting, resolves, looks), 3),
    **dict.fromkeys((kills, partial(kills, generations_up=1), KILLS_THE_KEEPER, reloads), 1),
}
"""Each visit, and how often it comes in a round."""
