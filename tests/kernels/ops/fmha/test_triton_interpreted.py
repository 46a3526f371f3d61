"""The Triton kernel's logic, without a GPU. The interpreter's bf16 dot is wrong, so that is left to a GPU."""

import pytest

from support import interpreter
from support.attention import FMHA, LAYOUTS, MASKS, interpreted_error, one_of_each_kind, ragged_problem
from tilepick import Attention
from tilepick.devices.presets import PRESETS
from tilepick.ops.fmha.triton import TritonAttention

LOOPS = ["branch", "peel", "overlap"]


def small(loop="branch", pipeline="ptr", head=(32, 32), **traits):
    return TritonAttention("fp16", pipeline, 16, 16, *head, 4, 2, loop, **{"pack_heads": 1} | traits).kernel()


def test_every_code_path_in_the_pools_matches_numpy(interpreted):
    pools = [k for device in ("h100", "mi300x") for k in FMHA.pool(PRESETS[device], FMHA.default_variant)]
    for index, kernel in enumerate(one_of_each_kind(pools)):
        problem = ragged_problem(kernel, MASKS[index % 3], LAYOUTS[index % 2])
        assert interpreted(interpreted_error, kernel, problem) <= 1, (kernel.name, problem)


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("mask", MASKS[1:])
@pytest.mark.parametrize("lengths", [(19, 53), (53, 19), (32, 32), (16, 48)], ids=str)
def test_causal_masks_hold_for_unequal_lengths_and_whole_tiles(interpreted, loop, mask, lengths):
    """With more queries than keys, the first rows under a bottom-right mask see nothing and give zeros."""
    problem = Attention(1, 1, *lengths, 32, mask=mask)
    for kernel in (small(loop), small(loop, "tma", split_blocks=12)):
        assert interpreted(interpreted_error, kernel, problem) <= 1, kernel.name


@pytest.mark.parametrize(
    ("head", "sizes"),
    [((128, 128), (80, 80)), ((128, 128), (96, 96)), ((192, 128), (192, 128)), ((256, 256), (256, 256))],
    ids=str,
)
@pytest.mark.parametrize("pipeline", ["ptr", "tma"])
def test_head_sizes(interpreted, pipeline, head, sizes):
    problem = Attention(2, 2, 3, 21, sizes[0], 1, sizes[1], mask="bottom_right")
    assert interpreted(interpreted_error, small("branch", pipeline, head), problem) <= 1


def test_more_splits_than_are_merged_at_once_some_of_them_empty(interpreted):
    for mask in MASKS:
        problem = Attention(1, 4, 2, 16 * 11 + 1, 32, kv_heads=1, mask=mask)
        assert interpreted(interpreted_error, small(split_blocks=11), problem) <= 1, mask


@pytest.mark.parametrize("pack_heads", [0, 1])
def test_bands_of_streams_cover_every_tile(interpreted, pack_heads):
    """The interpreter's tiny cache holds the K and V of two streams, so five leave a narrow last band."""
    problem = Attention(5, 2, 17, 1, 32, kv_heads=1)
    assert interpreted(interpreted_error, small(pack_heads=pack_heads), problem) <= 1


@pytest.mark.parametrize(
    ("mask", "layout"), [("none", "bshd"), ("top_left", "bhsd"), ("bottom_right", "bshd")]
)
def test_the_harness_checks_its_reference_then_verifies_and_times(interpreted, mask, layout):
    problem = Attention(1, 2, 35, 33, 136, 1, 136, mask=mask, layout=layout)
    kernel = TritonAttention("fp16", "tma", 64, 32, 256, 256, 4, 2, split_blocks=4, pack_heads=1).kernel()
    (measurement,) = interpreted(interpreter.measure, problem, [kernel])
    assert measurement.status == "ok"
    assert 0 < measurement.error < 2**-9
