"""Every example in a docstring runs."""

import doctest
from importlib import import_module
from pathlib import Path

import pytest

import tilepick

ROOT = Path(tilepick.__file__).parent
MODULES = [
    ".".join(["tilepick", *path.relative_to(ROOT).with_suffix("").parts]).removesuffix(".__init__")
    for path in sorted(ROOT.rglob("*.py"))
    if b">>> " in path.read_bytes()
]


@pytest.mark.filterwarnings("ignore::tilepick.TilepickWarning")
@pytest.mark.parametrize("name", MODULES)
def test_examples(name):
    failed, attempted = doctest.testmod(import_module(name))
    assert attempted and not failed
