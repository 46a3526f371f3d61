"""The C GEMM against numpy, and `run_gemm`."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from support.gemm import BIASES, GEMM, LAYOUTS, error_over_tolerance
from support.marks import slow
from tilepick import Gemm, InputError, Kernel, select_attention_kernel
from tilepick.devices.discovery import host_cpu
from tilepick.kernels import run_attention, run_gemm
from tilepick.kernels.drivers.host import HostDriver


@pytest.mark.parametrize("layout", [LAYOUTS[0], *map(slow, LAYOUTS[1:])])
def test_every_kernel_matches_numpy(layout):
    with closing(HostDriver()) as driver:
        for kernel in GEMM.pool(driver.device, ("fp32", layout)):
            t = kernel.traits
            # More than one cache block on each axis, each ending in a ragged tile.
            blocks = Gemm(t["block_m"] + 1, t["block_n"] + 3, t["tile_k"] + 19, 2, "fp32", layout)
            ragged = replace(blocks, m=t["tile_m"] + 1, n=t["tile_n"] + 1, k=37, batch=3)
            cases = [(blocks, "full"), (replace(blocks, m=1, n=1, k=1), None), *((ragged, b) for b in BIASES)]
            for problem, bias in cases:
                assert error_over_tolerance(driver, kernel, problem, bias) <= 1, (kernel.name, problem, bias)


@pytest.fixture
def kernel():
    return GEMM.pool(host_cpu(), ("fp32", "rcr"))[0]


def test_run_gemm_takes_arrays_in_any_order_and_type(kernel):
    a, b = np.arange(24).reshape(4, 6)[:, ::2], np.asfortranarray(np.arange(15.0).reshape(3, 5))
    bias = np.arange(20.0).reshape(5, 4).T
    result = run_gemm(kernel, a, b, alpha=2, beta=-1, bias=bias)
    assert result.dtype == np.float32
    assert np.array_equal(result, 2 * a @ b - bias)


def test_run_gemm_takes_lists_and_a_scalar_bias(kernel):
    assert run_gemm(kernel, [[1, 2]], [[3], [4]], bias=0.5).tolist() == [[11.5]]


def test_a_zero_beta_never_reads_the_bias(kernel):
    assert run_gemm(kernel, np.ones((1, 2)), np.ones((2, 1)), beta=0, bias=np.array([np.nan])) == 2


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"b": np.ones((4, 2))}, "cannot multiply shapes"),
        ({"a": np.ones(3)}, "cannot multiply shapes"),
        ({"a": np.ones((0, 3))}, "m must be a whole number"),
        ({"a": np.ones((2, 3), complex)}, "a must hold real numbers"),
        ({"bias": np.ones(3)}, "does not broadcast"),
        ({"kernel": Kernel("vendor")}, "not one of tilepick's own"),
        ({"kernel": "a name"}, "takes a kernel"),
    ],
)
def test_run_gemm_refuses_bad_input(kernel, changed, message):
    with pytest.raises(InputError, match=message):
        run_gemm(**{"kernel": kernel, "a": np.ones((2, 3)), "b": np.ones((3, 2))} | changed)


def test_a_kernel_of_the_other_op_is_refused():
    attention = select_attention_kernel(1, 1, 1, 1, 64, device="h100")
    with pytest.raises(InputError, match="not one of tilepick's own gemm kernels"):
        run_gemm(attention, [[1]], [[1]])
    with pytest.raises(InputError, match="such as select_attention_kernel returns"):
        run_attention(attention.name, [1], [1], [1])
