"""One scriptable actor for all the tests of supervision."""

import asyncio
import inspect
from functools import partial

from heeler import Actor, Child
from tests.support.waiting import forever


class Boom(Exception):
    pass


class Puppet(Actor):
    """Runs any function that it is sent, and echoes anything else."""

    def __init__(self, stage, name):
        self.stage, self.name = stage, name

    async def on_start(self):
        await self.stage.hook("start", self)

    async def on_receive(self, message):
        if not callable(message):
            self.stage.handled.append(message)
            return message
        answer = message(self)
        return await answer if inspect.iscoroutine(answer) else answer

    async def on_stop(self):
        await self.stage.hook("stop", self)

    async def on_failure(self, error):
        await self.stage.hook("fail", self)


class Stage:
    """Records what puppets do, and tells them what to do in their hooks."""

    def __init__(self):
        self.log = []
        self.times = []
        self.handled = []
        self.scripts = {}

    def child(self, name, **options):
        return Child(name, partial(Puppet, self, name), **options)

    def children(self, names):
        return [self.child(name) for name in names]

    def on(self, entry, *actions):
        """For the next occurrences of an entry such as "start a". None does nothing."""
        self.scripts[entry] = list(actions)

    def take(self):
        log, self.log, self.times = self.log, [], []
        return log

    def when(self, entry):
        return [at for logged, at in zip(self.log, self.times, strict=True) if logged == entry]

    async def hook(self, hook, puppet):
        entry = f"{hook} {puppet.name}"
        self.log.append(entry)
        self.times.append(asyncio.get_running_loop().time())
        if self.scripts.get(entry) and (action := self.scripts[entry].pop(0)):
            await action(puppet)


async def crash(_):
    raise Boom


async def leave(puppet):
    puppet.stop()


async def hang(_):
    await forever()


async def identity(puppet):
    return puppet


def nap(seconds):
    async def action(_):
        await asyncio.sleep(seconds)

    return action


def defy(seconds):
    """Ignores every cancellation for a while."""

    async def action(_=None):
        loop = asyncio.get_running_loop()
        end = loop.time() + seconds
        while loop.time() < end:
            try:
                await asyncio.sleep(end - loop.time())
            except asyncio.CancelledError:
                pass

    return action


async def settle():
    """On virtual time: let all that is ready run, and almost no time pass."""
    await asyncio.sleep(0.001)


def states(tree):
    return {child.id: child.state for child in tree.children()}
