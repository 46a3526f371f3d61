"""A call that is right under Triton is right under tilepick, for real kernels in Triton's interpreter."""

import pytest

pytest.importorskip("torch")

from support.drawn_kernels import losses


@pytest.mark.parametrize("seeds", [range(48), pytest.param(range(48, 800), marks=pytest.mark.slow)])
def test_no_call_is_lost(interpreted, tmp_path, seeds):
    lost, right = interpreted(losses, seeds, tmp_path)
    assert lost == [] and right > 4 * len(seeds)
