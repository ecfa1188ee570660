from tests.crashes.trial import MUST_BE_ZERO, trial


async def test_no_order_is_repeated_or_lost_when_the_host_is_killed(tmp_path):
    counts = await trial(tmp_path, kills=15)
    assert {name: counts[name] for name in MUST_BE_ZERO} == dict.fromkeys(MUST_BE_ZERO, 0)
    assert min(counts["orders"], counts["invoices"], counts["refunds"]) > 0
