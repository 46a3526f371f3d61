"""These tests stand for a user's program, so they keep the home and the state that they were given."""

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_home():
    pass


@pytest.fixture(scope="module", autouse=True)
def no_earlier_models():
    pass


@pytest.fixture(autouse=True)
def no_pins_or_cached_picks():
    pass
