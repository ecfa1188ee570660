"""Tools that act out a script, for tests of what Heeler does about each failure."""

from heeler import Context, tool
from tests.support.waiting import forever, now

HANG = object()


class Acts:
    """Gives one behaviour a turn, and `then` when they are used up. Notes each turn."""

    def __init__(self, *behaviours, then="ordered"):
        self._script, self.then = list(behaviours), then
        self.keys, self.times, self.calls = [], [], []

    def __len__(self):
        return len(self.keys)

    async def __call__(self, ctx=None, call=None):
        self.keys.append(ctx.key)
        self.times.append(now())
        self.calls.append(call)
        behaviour = self._script.pop(0) if self._script else self.then
        if isinstance(behaviour, Exception):
            raise behaviour
        return await forever() if behaviour is HANG else behaviour

    def tool(self, effect, name="order", timeout=1, **options):
        async def act(ctx: Context, units: int = 1) -> str:
            return await self(ctx)

        return tool(effect=effect, name=name, timeout=timeout, **options)(act)


def shop(effect, *behaviours, **options):
    """A tool named `order`, and the keys that it was given."""
    acts = Acts(*behaviours)
    return acts.tool(effect, **options), acts.keys
