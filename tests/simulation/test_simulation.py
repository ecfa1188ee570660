"""The six promises hold over many seeds, and fail without the mechanisms that keep them."""

import re

import pytest

from heeler.actors.call import Call
from heeler.actors.task_log import TaskLog
from heeler.stores import sqlite_file, sqlite_schema
from tests.simulation.promises import broken_promises
from tests.simulation.run import WIDER_FROM, play

SEEDS = range(500)


@pytest.mark.parametrize("first", [*SEEDS[::100], WIDER_FROM, WIDER_FROM + 100])
def test_the_promises_hold(first):
    for seed in range(first, first + 100):
        assert not broken_promises(play(seed)), f"To replay: python -m tests.simulation {seed}"


@pytest.mark.parametrize("seed", [1024, 3602, 14_400, 100_750, 101_127])
def test_the_promises_hold_in_rare_cases(seed):
    assert not broken_promises(play(seed))


def test_a_seed_replays_exactly():
    def trace(run):
        return re.sub(r"\b[0-9a-f]{16,}\b|/\S+", "", repr((run.logs, run.world.effects)))

    for seed in range(20):
        assert trace(play(seed)) == trace(play(seed))


def without_the_fence(monkeypatch):
    unfenced = sqlite_schema.PREPARE.replace(sqlite_schema._IS_STALE, " 0 ")
    monkeypatch.setattr(sqlite_file, "PREPARE", unfenced)


def without_the_stored_intent(monkeypatch):
    def commit(log, stored=TaskLog.commit):
        intent = log.unstored and b'"call_started"' in log.unstored[-1]
        return log._journal.stored_already if intent else stored(log)

    monkeypatch.setattr(TaskLog, "commit", commit)


def without_key_reuse(monkeypatch):
    def take_up(call, started, outcome, reuse=Call.take_up):
        reuse(call, started, outcome)
        call.key = call.id

    monkeypatch.setattr(Call, "take_up", take_up)


@pytest.mark.parametrize(
    ("sabotage", "harm"),
    [
        (without_the_fence, "final states|damaged|lacks event|after version"),
        (without_the_stored_intent, "no_effect_twice|no_effect_lost"),
        (without_key_reuse, "no_effect_twice"),
    ],
)
def test_the_promises_break(monkeypatch, sabotage, harm):
    sabotage(monkeypatch)
    assert any(re.search(harm, how) for seed in SEEDS for how in harm_done(seed))


def harm_done(seed):
    try:
        return broken_promises(play(seed))
    except Exception as error:  # a log that two owners have written may not be readable at all
        return [str(error)]
