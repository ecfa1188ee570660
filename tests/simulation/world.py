"""What lies outside Heeler: services that misbehave, and keep their own record of all they did."""

import asyncio
from dataclasses import dataclass, field
from math import inf

from heeler import Context, Reject, Restart, Retry, tool

TIMEOUT, SETTLE = 2.0, 3.0
RETRIES = 2


@dataclass
class Effect:
    task_id: str
    wish: str
    key: str
    undone: int = 0


@dataclass
class Run:
    """A tool's code at work, or a task that it started."""

    task_id: str
    tool: str
    host: object
    began: float
    ended: float = inf


@dataclass
class World:
    dice: object
    loop: object
    trouble: float
    """The chance that a request goes wrong."""
    down: set
    """The tools that never answer."""
    effects: list = field(default_factory=list)
    runs: list = field(default_factory=list)
    readings: dict = field(default_factory=dict)
    """The task that each was given to, and when."""
    lock_tokens: list = field(default_factory=list)

    def find(self, key):
        return next((effect for effect in self.effects if effect.key == key), None)

    def apply(self, task_id, wish, key, *, keyed):
        if not (keyed and self.find(key)):
            self.effects.append(Effect(task_id, wish, key))

    def take_back(self, key, *, keyed):
        effect = self.find(key) or Effect("", "never happened", key)
        effect.undone = 1 if keyed else effect.undone + 1
        if effect not in self.effects:
            self.effects.append(effect)

    async def request(self, ctx, name, act, *, changes=True):
        """Make a request that does `act`, and may go wrong before, during or after that."""
        dice, host = self.dice, asyncio.get_running_loop().host
        run, landing = self._note_run(ctx, name, host), None
        try:
            way = dice.choice(_WAYS) if dice.random() < self.trouble else "well"
            if name in self.down:
                way = dice.choice(["silence", "refused"])
            if (name, way) == ("check", "busy"):  # from a check, `Retry` means "not found"
                way = "refused"
            await asyncio.sleep(dice.choice([0, dice.uniform(0, 0.3)]))
            if way in _BEFORE:
                await _go_wrong(_BEFORE[way])
            if way == "stubborn":
                await _ignore_cancels(dice.uniform(0, 3 * TIMEOUT))
            ctx.deps  # noqa: B018 (as a tool reaches its client: refused once the time is up)
            if way == "late" and changes:
                delay = dice.uniform(0, SETTLE - 0.1)
                landing = self.loop.call_later(ctx.remaining + delay, act)
                await _go_wrong(None)
            if way == "child":
                asyncio.create_task(self._linger(ctx, name, host))
            value = act()
            host.tempt_fate()
            await asyncio.sleep(dice.uniform(0, 0.3))
            if way in _AFTER:
                await _go_wrong(_AFTER[way])
            return value
        finally:
            if landing and landing.when() > self.loop.time() + delay:  # it was cut off early
                landing.cancel()
                self.loop.call_later(delay, act)
            run.ended = self.loop.time()

    def _note_run(self, ctx, name, host):
        self.runs.append(Run(ctx.task_id, name, host, self.loop.time()))
        return self.runs[-1]

    async def _linger(self, ctx, name, host):
        run = self._note_run(ctx, f"a child of {name}", host)
        try:
            await asyncio.sleep(self.dice.uniform(0, 3 * TIMEOUT))
        finally:
            run.ended = self.loop.time()


_BEFORE = {
    "silence": None,
    "refused": ConnectionRefusedError,
    "busy": Retry,
    "no": Reject,
    "stale": Restart,
}
_AFTER = {"reply lost": None, "reset": ConnectionResetError, "bug": KeyError}
_WAYS = [*_BEFORE, *_AFTER, "late", "stubborn", "child"]


async def _go_wrong(error):
    if error is None:
        await asyncio.Event().wait()
    raise error()


async def _ignore_cancels(seconds):
    loop = asyncio.get_running_loop()
    until = loop.time() + seconds
    while (left := until - loop.time()) > 0.001:
        try:
            await asyncio.sleep(left)
        except asyncio.CancelledError:
            pass


def tools_of(world, *, approvals):
    """A read, a keyed tool and a write, each with some of the options that it could have."""

    def some(**options):
        return {name: value for name, value in options.items() if world.dice.random() < 0.6}

    def declare(name, effect, function, **options):
        return tool(name=name, effect=effect, timeout=TIMEOUT, retries=RETRIES, **options)(function)

    def changer(name, effect, **options):
        keyed, locks = effect == "keyed", world.dice.random() < 0.3

        async def change(ctx: Context, wish: str, words: str = "") -> str:
            def act():
                world.apply(ctx.task_id, wish, ctx.key, keyed=keyed)
                if locks and not ctx.cancelled:
                    world.lock_tokens.append(lock.token)
                return f"granted {wish}"

            if not locks:
                return await world.request(ctx, name, act)
            async with ctx.lock("till") as lock:
                return await world.request(ctx, name, act)

        async def check(ctx, call):
            found = await world.request(ctx, "check", lambda: world.find(call.key), changes=False)
            if found is None:
                raise Retry
            return f"granted {found.wish}"

        async def undo(ctx, call):
            await world.request(ctx, "undo", lambda: world.take_back(call.key, keyed=keyed))

        extras = some(check=check, undo=undo, concurrency=1)
        extras |= some(approval=True) if approvals else {}
        return declare(name, effect, change, settle=SETTLE, **extras, **options)

    async def stock(ctx: Context, sku: int) -> str:
        def read():
            reading = f"reading {len(world.readings)}"
            world.readings[reading] = ctx.task_id, world.loop.time()
            return reading

        return await world.request(ctx, "stock", read, changes=False)

    return [
        declare("stock", "read", stock, **some(stale_for=60, cache_for=5, default="none known")),
        changer("pay", "keyed", **some(fallback=changer("pay_later", "keyed"))),
        changer("mail", "write", **some(fallback=changer("post", "write"))),
    ]
