"""A process with two pretend H100s, in which PyTorch's float16 CPU tensors may count as being on one.

The real CudaDriver calls the test double, which hands each launch to Triton's interpreter,
or to a numpy model of a CUDA kernel.
What PyTorch would say about streams, captures and the current device comes from `torch_state`.
"""

import ctypes
import json
import multiprocessing
import os
import subprocess
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

from support import cuda_attention, cuda_gemm, driver_contract, interpreter
from tilepick.errors import DeviceError
from tilepick.kernels.drivers import Call, Placement, Tiling
from tilepick.kernels.drivers.cuda import CudaDriver
from tilepick.kernels.drivers.cuda_calls import libcuda
from tilepick.kernels.toolchains.nvrtc import NvrtcRecipe
from tilepick.kernels.toolchains.triton import TritonRecipe

torch_state = SimpleNamespace(device=0, stream=0, capturing=ctypes.c_int())
launched, failures = [], []


def build_double(folder):
    headers = Path(find_spec("triton").origin).parent / "backends/nvidia/include"
    flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", f"-I{headers}"]
    source = Path(__file__).with_name("cuda_double.c")
    subprocess.run(["cc", *flags, source, "-o", folder / "libcuda.so.1"], check=True)


@contextmanager
def process_with_double(folder):
    """Gives a function that calls another in that process."""
    build_double(folder)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _enter, (folder,)) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def _enter(folder):
    interpreter.enter_interpreter(str(folder / "home"))
    load_double(folder)


def load_double(folder):
    NvrtcRecipe.compile = cuda_gemm.describe
    double = ctypes.CDLL(str(folder / "libcuda.so.1"))
    ctypes.c_void_p.in_dll(double, "double_on_launch").value = ctypes.cast(_run, ctypes.c_void_p).value
    torch_state.capturing = ctypes.c_int.in_dll(double, "double_capturing")
    torch_state.overlapped = ctypes.c_int.in_dll(double, "double_overlapped")


def leaked_by(clause):
    """Checks a clause of the Driver's contract, and counts the objects that it did not give back."""
    double = libcuda()
    live, hook = (
        ctypes.c_int.in_dll(double, "double_live_objects"),
        ctypes.c_void_p.in_dll(double, "double_on_launch"),
    )
    before, run = live.value, hook.value
    # The double's clock does not need the hundred launches to be interpreted.
    hook.value = None if clause is driver_contract.times_the_work_between_two_events else run
    try:
        driver_contract.check(clause, "triton")
    finally:
        hook.value = run
    assert not failures, failures
    return live.value - before


def partition(units):
    """A partition's device or its error, and how many objects it did not give back."""
    from benchmarks._cuda_partition import CudaPartition

    live = ctypes.c_int.in_dll(libcuda(), "double_live_objects")
    before = live.value
    try:
        with closing(CudaPartition(units)) as driver:
            driver.synchronize()
    except DeviceError as error:
        return str(error), live.value - before
    return driver.device, live.value - before


def descriptor_flags(major, rows, columns, stride):
    """What is left of a second word that the driver has filled with ones, for an fp16 tensor."""
    generation = ctypes.c_int.in_dll(libcuda(), "double_major")
    flags = ctypes.c_uint64.in_dll(libcuda(), "double_map_flags")
    generation.value, flags.value = major, 2**64 - 1
    try:
        with closing(CudaDriver()) as driver:
            descriptor = driver.tensor_map(
                Placement(256, (rows, columns), (stride, 1)), Tiling(2, (8, 64), 3)
            )
    finally:
        generation.value, flags.value = 9, 0
    return int.from_bytes(descriptor[8:16], "little")


def pretend_cpu_is_a_gpu():
    import torch

    from tilepick.integrations._torch import eligibility

    torch._C._cuda_getDevice = lambda: torch_state.device
    torch._C._cuda_getCurrentRawStream = lambda index: torch_state.stream + index
    torch.cuda.is_current_stream_capturing = lambda: bool(torch_state.capturing.value)
    torch.cuda.device = _on_device
    os.environ["TILEPICK_ALWAYS"] = "1"
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"  # a child process would have the real compilers
    eligibility.CPU_DTYPES[torch.float16] = "fp16"
    warnings.filterwarnings("ignore", "no (gemm|fmha) model")


@contextmanager
def _on_device(index):
    before, torch_state.device = torch_state.device, index
    try:
        yield
    finally:
        torch_state.device = before


@ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_uint, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
def _run(image, blocks, arguments, stream, device):
    launch = SimpleNamespace(stream=stream, device=device, current=torch_state.device)
    launch.overlapped, fields = torch_state.overlapped.value, json.loads(image)
    launched.append(launch)
    try:
        if "defines" in fields:
            model = cuda_attention if "RANGES" in fields["defines"] else cuda_gemm
            model.run(**fields, blocks=blocks, arguments=arguments)
        else:
            launch.counters = _counters(recipe := TritonRecipe(**fields), arguments)
            interpreter.InterpreterDriver().launch(Call(recipe, blocks, 0, 0, arguments, None))
    except Exception as error:  # it cannot pass through C
        failures.append(repr(error))


def _counters(recipe, arguments):
    if "arrivals" not in recipe.signature:
        return None
    before = list(recipe.signature).index("arrivals")
    place = len(replace(recipe, signature=dict(list(recipe.signature.items())[:before])).parameters())
    return ctypes.c_uint64.from_address(ctypes.c_uint64.from_address(arguments + 8 * place).value).value


def open_gpu(index):
    """Makes the CPU's tensors those of a GPU that has just been opened."""
    import torch

    from tilepick.integrations._torch import targets

    targets._targets[torch.device("cpu")] = targets.open_gpu(index)


def with_torch(function, *arguments):
    """Calls a function on a GPU that PyTorch has just opened."""
    import tilepick

    pretend_cpu_is_a_gpu()
    tilepick.reset()
    torch_state.device = torch_state.stream = torch_state.capturing.value = 0
    launched.clear()
    failures.clear()
    open_gpu(0)
    try:
        return function(*arguments)
    finally:
        assert not failures, failures
