"""The verifier on PyTorch's tensors, and the race on its clock."""

import math

import pytest

pytest.importorskip("torch")

import torch

from tilepick.kernels.measuring import torch_answer
from tilepick.kernels.measuring.race import race
from tilepick.kernels.measuring.torch_answer import Answer, bound_for
from tilepick.kernels.measuring.torch_timer import TorchTimer
from tilepick.kernels.runner import Measurement


@pytest.mark.parametrize("fill", [-1e4, -65504, -1e9, 1e9, -1e30, -3.4e38, -torch.inf])
def test_a_masked_output_hides_no_error_in_the_others(fill):
    answer = Answer([torch.tensor([1.0, 1.0, 1.0, fill])])
    assert answer.error([torch.tensor([1.0, 1.0, 1.0, fill])]) == 0
    assert answer.error([torch.tensor([1.0, 2.0, 1.0, fill])]) == pytest.approx(1 / (1 + 0.75**0.5))
    assert answer.error([torch.tensor([1.0, 1.0, 1.0, 0.0])]) > 0.9


def test_values_that_are_merely_large_still_set_the_scale():
    values = torch.randn(1000, generator=torch.Generator().manual_seed(0)) * 1e6
    assert Answer([values]).error([values + 100]) < 2e-4


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.int32])
@pytest.mark.parametrize("place", [(0, 0), (31, 7), (63, 63)])
def test_one_wrong_element_shows_wherever_it_lies(monkeypatch, dtype, place):
    monkeypatch.setattr(torch_answer, "_CHUNK", 1000)
    right = torch.ones(64, 64)
    wrong = right.clone()
    wrong[place] = 0
    answer = Answer([right.to(dtype).T])
    assert answer.error([right.to(dtype)]) == 0
    assert answer.error([wrong.to(dtype).T]) > bound_for([], [right.to(dtype)])


def test_nan_is_right_only_where_the_answer_has_it():
    answer = Answer([torch.tensor([1.0, math.nan])])
    assert answer.error([torch.tensor([1.0, math.nan])]) == 0
    assert answer.error([torch.tensor([1.0, 1.0])]) == answer.error([torch.full((2,), math.nan)]) == math.inf


@pytest.mark.parametrize(
    ("output", "bound"),
    [("float64", 2**-30), ("float32", 2**-7), ("float16", 2**-7), ("bfloat16", 2**-4), ("float8_e5m2", 0.25)],
)
def test_the_bound_is_that_of_the_coarsest_dtype(output, bound):
    inputs = [torch.zeros(1, dtype=dtype) for dtype in (torch.float64, torch.float8_e4m3fn)]
    assert bound_for(inputs, [torch.zeros(1, dtype=getattr(torch, output))]) == bound


@pytest.mark.gpu
@pytest.mark.parametrize("graphs", [True, False])
def test_the_hosts_time_does_not_count(graphs):
    short, long = torch.zeros(1 << 10, device="cuda"), torch.zeros(1 << 24, device="cuda")

    def slow_on_the_host():
        sum(range(5000))
        short.add_(1)

    launches = {"short": [slow_on_the_host], "long": [lambda: long.add_(1)]}
    slow_on_the_host()
    clock = TorchTimer("cuda", 50 << 20, graphs).clock(launches)
    results = race([Measurement(name) for name in launches], clock)
    assert results[0].time_us < 15 < results[1].time_us
