"""Actors by themselves: Heeler, pykka and, where `erl` is installed, Erlang's gen_server."""

import gc
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

ASKS = 30_000
TELLS = 300_000
BATCH = 5_000
"""Tells between two asks, so that no mailbox grows without bound."""
STARTS = 5_000
GROUP = 1_000


def _per_second(count, began):
    return count / (time.perf_counter() - began)


def _check(got, expected):
    if got != expected:
        raise AssertionError(f"Expected {expected}, got {got}")


def _resident_kib():
    gc.collect()
    return psutil.Process().memory_info().rss / 1024


async def heeler(measure, idle=100_000):
    from heeler import Actor, Child, DynamicSupervisor

    class Counter(Actor):
        total = 0

        async def on_receive(self, message):
            self.total += message
            return self.total

    async with DynamicSupervisor() as tree:
        counter = await tree.add_child(Child("counter", Counter))
        before, began = _resident_kib(), time.perf_counter()
        match measure:
            case "ask":
                for _ in range(ASKS):
                    total = await counter.ask(1)
                _check(total, ASKS)
                return _per_second(ASKS, began)
            case "tell":
                for _ in range(TELLS // BATCH):
                    for _ in range(BATCH):
                        counter.tell(1)
                    total = await counter.ask(0)
                _check(total, TELLS)
                return _per_second(TELLS, began)
            case "start":
                for _ in range(STARTS):
                    address = tree.start_child(Child("one", Counter))
                    await tree.remove_child("one")
                    _check(address.alive, False)
                return _per_second(STARTS, began)
            case "start together":
                for _ in range(STARTS // GROUP):
                    async with DynamicSupervisor() as group:
                        addresses = [
                            group.start_child(Child(str(n), Counter)) for n in range(GROUP)
                        ]
                        _check(await addresses[-1].ask(1), 1)
                    _check(any(address.alive for address in addresses), False)
                return _per_second(STARTS, began)
            case "memory":
                addresses = [tree.start_child(Child(str(n), Counter)) for n in range(idle)]
                for address in addresses:
                    _check(await address.ask(1), 1)
                return (_resident_kib() - before) / idle


def pykka(measure, idle=10_000):
    from pykka import ActorRegistry, ThreadingActor, get_all

    class Counter(ThreadingActor):
        total = 0

        def on_receive(self, message):
            self.total += message
            return self.total

    counter = Counter.start()
    before, began = _resident_kib(), time.perf_counter()
    try:
        match measure:
            case "ask":
                for _ in range(ASKS):
                    total = counter.ask(1)
                _check(total, ASKS)
                return _per_second(ASKS, began)
            case "tell":
                for _ in range(TELLS // BATCH):
                    for _ in range(BATCH):
                        counter.tell(1)
                    total = counter.ask(0)
                _check(total, TELLS)
                return _per_second(TELLS, began)
            case "start":
                for _ in range(STARTS):
                    _check(Counter.start().stop(), True)
                return _per_second(STARTS, began)
            case "start together":
                for _ in range(STARTS // GROUP):
                    refs = [Counter.start() for _ in range(GROUP)]
                    _check(refs[-1].ask(1), 1)
                    _check(all(get_all([ref.stop(block=False) for ref in refs])), True)
                return _per_second(STARTS, began)
            case "memory":
                for ref in [Counter.start() for _ in range(idle)]:
                    _check(ref.ask(1), 1)
                return (_resident_kib() - before) / idle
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
