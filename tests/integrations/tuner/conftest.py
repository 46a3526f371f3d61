import warnings

import pytest

from tilepick import TilepickWarning
from tilepick.integrations.tuner import trouble


@pytest.fixture(autouse=True)
def fresh_process(own_home, monkeypatch):
    """Each test starts with no records, and with nothing said. A warning that it does not expect fails it."""
    for name in ("TILEPICK_BUNDLE", "TILEPICK_FROZEN"):
        monkeypatch.setenv(name, "")
    trouble._said.clear()
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        yield
    assert not [str(x.message) for x in said if issubclass(x.category, TilepickWarning)]


@pytest.fixture
def no_budget_limit(monkeypatch):
    from tilepick.integrations.tuner import exploring

    monkeypatch.setattr(exploring._budget, "wait_for", lambda seconds: 0.0)
    monkeypatch.setattr(exploring, "_RETRY_SECONDS", 0.0)
