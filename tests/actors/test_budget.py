import pytest

from heeler import Limits
from heeler.actors.budget import NO_CALL, Budget, Pace


def pace(*samples):
    made = Pace()
    for seconds in samples:
        made.record(0.1, seconds)
    return made


@pytest.mark.parametrize(
    ("deadline", "reserve", "grace"),
    [(600, 3, 0.25), (20, 1, 0.25), (4, 0.2, 0.1), (1, 0.1, 0.05), (0.1, 0.05, 0.025)],
)
def test_the_reserve_and_the_grace(deadline, reserve, grace):
    budget = Budget(Limits(deadline=deadline), submitted=100)
    assert budget.cutoff == pytest.approx(100 + deadline - reserve)
    assert budget.grace == pytest.approx(grace)


def test_a_window_is_the_nearest_of_the_three_limits():
    budget = Budget(Limits(deadline=100, reserve=1, step=20), submitted=0)
    budget.begin_step(0)
    assert budget.window(0, 5, "tool") == (5, "tool")
    assert budget.window(18, 5, "tool") == (20, "step")
    budget.begin_step(90)
    assert budget.window(97, 5, "tool") == (99, "task")


def test_what_fits_goes_by_recent_medians():
    budget = Budget(Limits(deadline=11, reserve=1), submitted=0)
    tool, model = pace(1, 2, 500), pace(3)
    assert budget.fits(4.9, tool, model)
    assert not budget.fits(5.1, tool, model)
    assert budget.fits(9.9, Pace(), Pace())
    assert not budget.fits(10, Pace(), Pace())


def test_other_tasks_samples_count_from_three_on_and_for_a_minute():
    budget = Budget(Limits(deadline=10), submitted=55)
    assert budget.fits(55, pace(500, 500))
    assert not budget.fits(55, pace(500, 500, 500))
    assert budget.fits(61, pace(500, 500, 500))


def test_back_off_doubles_up_to_a_cap_and_must_fit():
    budget = Budget(Limits(deadline=100), submitted=0)
    for failures, base in [(1, 1), (2, 2), (5, 16), (9, 30), (5000, 30)]:
        assert base <= budget.retry_in(0, failures, NO_CALL, NO_CALL) <= base * 1.3
    assert budget.retry_in(0, 1, NO_CALL, NO_CALL, asked=50) == 50
    assert budget.retry_in(0, 1, NO_CALL, NO_CALL, asked=86_400) is None
    assert budget.retry_in(50, 1, pace(23), pace(23.5)) is None
