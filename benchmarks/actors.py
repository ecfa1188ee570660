"""Actors by themselves: Heeler, pykka and, where `erl` is installed, Erlang's gen_server."""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.harness import resident_kib
from benchmarks.usual import check

ASKS = 30_000
TELLS = 300_000
BATCH = 5_000
"""Tells between two asks, so that no mailbox grows without bound."""
STARTS = 5_000
GROUP = 1_000


def _per_second(count, began):
    return count / (time.perf_counter() - began)


async def heeler(measure, idle=100_000):
    from heeler import Actor, Child, DynamicSupervisor

    class Counter(Actor):
        total = 0

        async def on_receive(self, message):
            self.total += message
            return self.total

    async with DynamicSupervisor() as tree:
        counter = await tree.add_child(Child("counter", Counter))
        before, began = resident_kib(), time.perf_counter()
        match measure:
            case "ask":
                for _ in range(ASKS):
                    total = await counter.ask(1)
                check(total, ASKS)
                return _per_second(ASKS, began)
            case "tell":
                for _ in range(TELLS // BATCH):
                    for _ in range(BATCH):
                        counter.tell(1)
                    total = await counter.ask(0)
                check(total, TELLS)
                return _per_second(TELLS, began)
            case "start":
                for _ in range(STARTS):
                    address = tree.start_child(Child("one", Counter))
                    await tree.remove_child("one")
                    check(address.alive, False)
                return _per_second(STARTS, began)
            case "start together":
                for _ in range(STARTS // GROUP):
                    async with DynamicSupervisor() as group:
                        addresses = [
                            group.start_child(Child(str(n), Counter)) for n in range(GROUP)
                        ]
                        check(await addresses[-1].ask(1), 1)
                    check(any(address.alive for address in addresses), False)
                return _per_second(STARTS, began)
            case "memory":
                addresses = [tree.start_child(Child(str(n), Counter)) for n in range(idle)]
                for address in addresses:
                    check(await address.ask(1), 1)
                return (resident_kib() - before) / idle


def pykka(measure, idle=10_000):
    from pykka import ActorRegistry, ThreadingActor, get_all

    class Counter(ThreadingActor):
        total = 0

        def on_receive(self, message):
            self.total += message
            return self.total

    counter = Counter.start()
    before, began = resident_kib(), time.perf_counter()
    try:
        match measure:
            case "ask":
                for _ in range(ASKS):
                    total = counter.ask(1)
                check(total, ASKS)
                return _per_second(ASKS, began)
            case "tell":
                for _ in range(TELLS // BATCH):
                    for _ in range(BATCH):
                        counter.tell(1)
                    total = counter.ask(0)
                check(total, TELLS)
                return _per_second(TELLS, began)
            case "start":
                for _ in range(STARTS):
                    check(Counter.start().stop(), True)
                return _per_second(STARTS, began)
            case "start together":
                for _ in range(STARTS // GROUP):
                    refs = [Counter.start() for _ in range(GROUP)]
                    check(refs[-1].ask(1), 1)
                    check(all(get_all([ref.stop(block=False) for ref in refs])), True)
                return _per_second(STARTS, began)
            case "memory":
                for ref in [Counter.start() for _ in range(idle)]:
                    check(ref.ask(1), 1)
                return (resident_kib() - before) / idle
    finally:
        for ref in ActorRegistry.get_all():  # oldest first, which its list finds soonest
            ref.stop()


def has_erlang():
    return bool(shutil.which("erl") and shutil.which("erlc"))


def erlang(measure):
    source = Path(__file__).with_name("counter.erl")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["erlc", "-o", folder, source], check=True)
        run = ["-run", "counter", "main", measure, *map(str, (ASKS, TELLS, BATCH, STARTS, GROUP))]
        return float(subprocess.check_output(["erl", "-noshell", "-pa", folder, *run], cwd=folder))
