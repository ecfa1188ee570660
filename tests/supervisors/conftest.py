import pytest

from tests.support.puppet import Stage


@pytest.fixture
def stage():
    return Stage()
