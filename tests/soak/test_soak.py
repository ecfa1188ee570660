from types import SimpleNamespace

from tests.soak import book, gauges
from tests.soak.soak import MUST_BE_ZERO, Soak
from tests.soak.visits import MIX

# A starved machine may not have filled its pools by the end of the first round, or have let go of
# a connection. The full soak has many rounds to tell that from a leak, and needs less slack.
ROOMY = {"daemon descriptors": 30, "keeper descriptors": 15, "processes": 10}


async def test_mixed_faults_through_the_daemon_leave_nothing_behind_and_nothing_twice(tmp_path):
    async with Soak(tmp_path).under_way() as soak:
        for _ in range(2):
            await soak.play(dict.fromkeys(MIX, 1), visits_a_second=30)
    assert {name: soak.counts[name] for name in MUST_BE_ZERO} == dict.fromkeys(MUST_BE_ZERO, 0)
    assert gauges.growing(soak.samples, ROOMY) == []
    assert min(soak.counts["effects undone"], soak.codes["timeout"], soak.codes["crashed"]) > 0
    assert not soak.codes["invalid_arguments"]  # or a visit would no longer do what it says


def test_a_leak_counts_as_growth_and_noise_does_not():
    samples = [{"leaks": n, "wobbles": n % 2 * 50, "spikes": (n == 19) * 50} for n in range(20)]
    assert gauges.growing(samples, dict.fromkeys(samples[0], 2)) == ["leaks"]


def test_the_book_notices_an_effect_that_is_repeated_or_not_on_record(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    book.FOLDER.mkdir()
    once = ["a-1 order", "a-1 order", "b-1 pay", "b-1 undone"]
    twice = ["c-1 order", "c-2 order", "d-1 pay", "d-1 pay"]
    for entry in (*once, *twice, "e-1 pay"):
        book.enter(*entry.split())
    outcomes = dict.fromkeys(("a-1", "c-1", "c-2", "d-1"), "done") | {"b-1": "undone"}
    calls = [SimpleNamespace(tool="pay", key=key, outcome=it) for key, it in outcomes.items()]
    counts = book.audit(tmp_path, [SimpleNamespace(calls=calls, residue=[])])
    assert (counts["effects twice"], counts["effects unaccounted for"]) == (2, 1)
