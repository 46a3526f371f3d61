import pytest

from tilepick.integrations.aiter.families import FAMILIES


@pytest.fixture(autouse=True)
def _no_variables(monkeypatch):
    for family in FAMILIES.values():
        monkeypatch.delenv(family.variable, raising=False)
