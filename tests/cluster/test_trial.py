from tests.cluster.trial.trial import MUST_BE_ZERO, trial
from tests.support.postgres import restartable_postgres


async def test_no_effect_is_repeated_or_lost_when_workers_and_the_database_fail(tmp_path):
    with restartable_postgres() as server:
        counts, _ = await trial(tmp_path, server, 320, slots=6, lease=3)
    assert {name: counts[name] for name in MUST_BE_ZERO} == dict.fromkeys(MUST_BE_ZERO, 0)
    assert min(counts[name] for name in ("orders", "parcels", "letters", "refunds")) > 0
