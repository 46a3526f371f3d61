"""A process in which hip-python loads the test double. It loads one library a process, and keeps it."""

import ctypes
import multiprocessing
import os
import subprocess
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import pytest

from support import cli
from tilepick.kernels.drivers.hip_runtime import pytorchs_runtime


def build_double(rocm):
    headers = Path(find_spec("triton").origin).parent / "backends/amd/include"
    source, library = Path(__file__).with_name("hip_double.c"), rocm / "lib/libamdhip64.so"
    library.parent.mkdir()
    flags = ["-O2", "-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{headers}"]
    subprocess.run(["cc", *flags, source, "-o", library, "-lm"], check=True)


def environment(rocm):
    """Real GPUs are hidden, so that the tests mean the same on every machine."""
    hidden = {"CUDA_VISIBLE_DEVICES": "", "ROCR_VISIBLE_DEVICES": ""}
    return {"ROCM_PATH": str(rocm), "HIP_VISIBLE_DEVICES": "0", **hidden}


def _enter(variables):
    os.environ.update(variables)


@contextmanager
def process_with(rocm):
    """Gives a function that calls another in that process."""
    if pytorchs_runtime():
        pytest.skip("PyTorch's HIP runtime would be loaded in place of the double")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _enter, (environment(rocm),)) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def command(arguments, variables=()):
    with patch.dict(os.environ, variables):
        return cli.run(*arguments)


def command_on_a_small_pool(arguments, variables=()):
    """`evaluate --live` builds the whole pool, which takes minutes."""
    from tilepick.datagen.sweep.pools import spread
    from tilepick.ops.gemm import amd_pool

    whole = amd_pool.pool
    with patch.object(amd_pool, "pool", lambda *given: spread(whole(*given), 6)):
        return command(arguments, variables)


def live_objects():
    """Allocations, streams, modules, events and graphs that the double has handed out and not got back."""
    return ctypes.CDLL(f"{os.environ['ROCM_PATH']}/lib/libamdhip64.so").double_live_objects()


def selftest_gemm(variables=()):
    """The selftest on what the double can compute: the fp16 GEMM, at small sizes."""
    from tilepick.pipelines import selftest as _selftest

    narrowed = {"op_names": lambda: ["gemm"], "_variants": lambda _: [("fp16", "rcr", "none")], "_FLOPS": 1e6}
    with patch.multiple(_selftest, **narrowed):
        return command(["doctor", "--selftest", "--backend", "triton", "--jobs", 1, "--json"], variables)
