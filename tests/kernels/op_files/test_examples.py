"""The Triton examples: on a GPU as they are, and elsewhere in Triton's interpreter."""

from pathlib import Path

import pytest

from support import cli

pytest.importorskip("torch")

EXAMPLES = Path(__file__).parents[3] / "examples"
SIZES = {"rmsnorm.py": (5, 384), "conv2d.py": (2, 5, 32, 96, 3), "depthwise.py": (2, 3, 48)}


@pytest.mark.parametrize("name", SIZES)
def test_interpreted(interpreted, name):
    from support.op_files import verified

    assert interpreted(verified, EXAMPLES / name, SIZES[name]) == ["ok"] * 3


@pytest.mark.gpu
@pytest.mark.parametrize("name", SIZES)
def test_compiled(name):
    assert cli.result("bench", "--op", EXAMPLES / name, *SIZES[name], "--max-kernels", 3)["passed"]
