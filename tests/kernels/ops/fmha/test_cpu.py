from contextlib import closing

import numpy as np
import pytest

from support.attention import (
    FMHA,
    LAYOUTS,
    MASKS,
    error_over_tolerance,
    in_layout,
    plain_attention,
    random_inputs,
)
from tilepick import Attention, InputError, Kernel
from tilepick.devices.discovery import host_cpu
from tilepick.kernels import run_attention
from tilepick.kernels.backends import open_runner
from tilepick.kernels.ops.fmha.operands import measuring_scale
from tilepick.kernels.ops.fmha.oracle import ORACLE
from tilepick.kernels.runner import Timing

POOL = FMHA.pool(host_cpu(), ("fp32", "none", "bshd"))


@pytest.fixture(scope="module")
def runner():
    with closing(open_runner(FMHA, "cpu")) as runner:
        runner.build(POOL, jobs=1)
        yield runner


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("mask", MASKS)
def test_every_kernel_matches_numpy_and_the_reference(runner, mask, layout):
    for sizes in [(2, 6, 19, 70, 40, 2, 21), (1, 2, 70, 19, 3), (1, 1, 32, 32, 32), (1, 1, 1, 1, 1)]:
        problem = Attention(*sizes, dtype="fp32", mask=mask, layout=layout)
        assert all(error_over_tolerance(runner.driver, kernel, problem) <= 1 for kernel in POOL)
        assert {m.status for m in runner.measure(problem, POOL, Timing(warmup=0, repeat=1))} == {"ok"}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("mask", MASKS)
def test_the_oracle_matches_plain_numpy(mask, layout):
    problem = Attention(2, 4, 7, 5, 6, 2, 3, "fp32", mask, layout)
    inputs = random_inputs(problem, host_cpu())
    expected = in_layout(plain_attention(*inputs, mask, measuring_scale(problem)), layout).ravel()
    flat = {name: in_layout(x, layout).ravel() for name, x in zip("qkv", inputs, strict=True)}
    found = ORACLE.expected(problem, lambda name, where: flat[name][where], "o", np.arange(expected.size))
    assert found == pytest.approx(expected, abs=1e-12)


def test_a_kernel_that_ignored_q_and_k_would_fail_on_a_long_row():
    problem = Attention(1, 1, 1, 131072, 16, dtype="bf16")
    q, k, v = random_inputs(problem, host_cpu())
    expected, tolerance = (
        plain_attention(q, k, v, "none", measuring_scale(problem)),
        ORACLE.outputs(problem)["o"].tolerance,
    )
    assert (
        np.max(np.abs(v.mean(axis=2) - expected) / (np.abs(expected) + tolerance.typical))
        > 5 * tolerance.bound
    )


def test_run_attention_defaults_to_the_usual_scale_and_zeroes_rows_that_see_nothing():
    q, k, v = random_inputs(Attention(1, 4, 9, 5, 16, 2, dtype="fp32"), host_cpu())
    result = run_attention(POOL[0], q, k, v, causal=True, layout="bhsd")
    assert result == pytest.approx(plain_attention(q, k, v, "bottom_right", 0.25), abs=1e-5)
    assert not result[:, :, :4].any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"k": np.zeros((1, 5, 2, 9))}, "not those of q, k and v"),
        ({"q": np.zeros((1, 3, 3, 8))}, "multiple of kv_heads"),
        ({"scale": 0}, "scale must be positive"),
        ({"causal": "sideways"}, "unknown mask"),
        ({"kernel": Kernel("cudnn")}, "not one of tilepick's own"),
    ],
)
def test_run_attention_refuses_bad_input(change, message):
    given = {"kernel": POOL[0], "q": np.zeros((1, 3, 4, 8)), **dict.fromkeys("kv", np.zeros((1, 5, 2, 8)))}
    with pytest.raises(InputError, match=message):
        run_attention(**given | change)
