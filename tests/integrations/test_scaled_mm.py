import pytest

pytest.importorskip("torch")
import torch

from support.torch_scaled import SCALINGS, check, operands
from tilepick import InputError
from tilepick.integrations import torch as tp


@pytest.mark.parametrize("scaling", SCALINGS)
def test_without_a_gpu_pytorch_gives_the_same_sum(scaling):
    assert check(scaling, (5, 144, 272), "cpu", with_bias=True) == 0


def test_it_stays_in_a_compiled_graph():
    check(
        "block", (5, 144, 272), "cpu", False, torch.compile(tp.scaled_mm, fullgraph=True, backend="aot_eager")
    )


def test_scales_of_another_shape_are_refused():
    (a, b, scale_a, scale_b), _ = operands("block", 5, 144, 272, "cpu")
    with pytest.raises(InputError, match=r"\(5, 3\) and \(3, 2\) for blocks"):
        tp.scaled_mm(a, b, scale_a, scale_b.T)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore::tilepick.TilepickWarning")
@pytest.mark.parametrize("scaling", SCALINGS)
def test_our_kernels_take_every_scaling(scaling, monkeypatch):
    monkeypatch.setenv("TILEPICK_ALWAYS", "1")
    if torch.version.hip:
        pytest.skip("the fp8 of some AMD cards is another type")
    for sizes, with_bias in (((1, 4112, 1040), True), ((70, 400, 4112), False), ((3000, 2064, 528), True)):
        assert check(scaling, sizes, "cuda", with_bias) == 1
