"""Launches kernels on PyTorch's devices, in PyTorch's memory."""

from collections.abc import Callable, Hashable
from contextlib import nullcontext
from typing import Any

import torch

from tilepick.errors import DeviceError
from tilepick.integrations._torch.counters import Counters
from tilepick.integrations._torch.eligibility import STRIDES
from tilepick.integrations._torch.never_lose import Fallback
from tilepick.integrations._torch.picks import warn_of_fallback
from tilepick.integrations._torch.plans import Plan, Planner
from tilepick.integrations._torch.repertoires import Request
from tilepick.integrations._torch.stats import Outcome
from tilepick.kernels.drivers import Call, Driver
from tilepick.kernels.drivers.cuda import CudaDriver
from tilepick.kernels.drivers.cuda_calls import callers_context_kept
from tilepick.kernels.drivers.hip import HipDriver
from tilepick.kernels.drivers.hip_runtime import loaded_runtimes
from tilepick.kernels.drivers.host import HostDriver
from tilepick.kernels.harness.auxiliary import Auxiliary
from tilepick.kernels.harness.launcher import POINTER_ALIGNMENT
from tilepick.kernels.harness.operands import Buffers
from tilepick.kernels.toolchains.c import c_compiler_version
from tilepick.locks import ForkSafeLock

_MOST_CALLS = 1 << 14
# The kernels are loaded in the device's primary context, and picked for all of its units.
_OWN_CONTEXT = "a CUDA context of the caller's own"
# From a problem, and the numbers that a caller read off its tensors, to the strides that a launcher takes.
MakeStrides = Callable[[Any, Any], Any]


class Target:
    """A target launches kernels on one device.

    `gpu` is its index among PyTorch's GPUs, or None for the CPU, which has no streams.
    """

    def __init__(self, driver: Driver, gpu: int | None) -> None:
        self._driver, self._gpu, self.on_gpu = driver, gpu, gpu is not None
        self.device = driver.device
        # The C kernels take any float's address.
        self._alignment = POINTER_ALIGNMENT if self.on_gpu else 4
        self._planner, self._counters = Planner(driver, "cpu" if gpu is None else "triton"), Counters(driver)
        self.known_refusal = self._planner.known_refusal
        # PyTorch's allocator hands out the same addresses again and again, so packed arguments are kept.
        self._calls: dict[Hashable, Call] = {}
        if gpu is not None and not torch.cuda.is_current_stream_capturing():
            self._counters.reserve()

    def run(
        self,
        request: Request,
        names: tuple[str, ...],
        inputs: tuple[int, ...],
        output: torch.Tensor,
        option: Hashable,
        steps: Hashable,
        make_strides: MakeStrides,
        fallback: Fallback = Fallback.USUAL,
    ) -> Outcome:
        """Launch a kernel that fills `output` and return that, or return why the call is left to PyTorch.

        `names` are the op's for the inputs and then the output. `option` is as for the launcher's `bind`.
        """
        if (stream := self._stream()) is None:
            with torch.cuda.device(self._gpu):
                return self.run(request, names, inputs, output, option, steps, make_strides, fallback)
        if not self._driver.make_current():
            return _OWN_CONTEXT
        scratch = counters = 0
        if isinstance(plan := self._planner.plan(request, fallback), str):
            return plan
        scratch_bytes, counter_bytes = plan.workspace
        # These tensors may be freed once the launch is queued: PyTorch reuses memory only in stream order.
        if scratch_bytes:
            partials = output.new_empty(scratch_bytes // output.itemsize)
            scratch = partials.data_ptr()
        if counter_bytes:
            counters = self._counters.address(counter_bytes, stream, torch.cuda.is_current_stream_capturing())
            if not counters:
                zeros = output.new_zeros(counter_bytes // output.itemsize)
                counters = zeros.data_ptr()
        address = output.data_ptr()
        key = (plan, inputs, address, scratch, counters, option, steps)
        if (call := self._calls.get(key)) is None:
            buffers = Buffers(dict(zip(names, (*inputs, address), strict=True)), scratch, counters)
            # A tensor that stands for zeros has no memory.
            if any(address % self._alignment or not address for address in buffers.operands.values()):
                return "an address that is not aligned"
            if (call := _bind(plan, buffers, option, steps, make_strides)) is None:
                return STRIDES
            self._keep(key, call)
        self._driver.launch_on(call, stream)
        return output

    def refusal(self, request: Request) -> str | None:
        """Return why `run` would leave a request to PyTorch whatever its tensors."""
        if self._stream() is None:
            with torch.cuda.device(self._gpu):
                return self.refusal(request)
        if not self._driver.make_current():
            return _OWN_CONTEXT
        return plan if isinstance(plan := self._planner.plan(request), str) else None

    def run_auxiliary(self, launch: Auxiliary) -> bool:
        """Launch an auxiliary kernel, and say whether that was possible."""
        if (stream := self._stream()) is None:
            with torch.cuda.device(self._gpu):
                return self.run_auxiliary(launch)
        if not self._driver.make_current():
            return False
        if (call := self._calls.get(launch)) is None:
            if (program := self._planner.auxiliary(launch)) is None:
                return False
            self._keep(launch, call := program.bind(launch.blocks, *launch.arguments))
        self._driver.launch_on(call, stream)
        return True

    def _stream(self) -> int | None:
        """Return the stream to launch on, or None while another GPU is the current one."""
        if self._gpu is None:
            return 0
        # Triton and Inductor ask in these ways too; the public ones take several microseconds.
        if torch._C._cuda_getDevice() != self._gpu:
            return None
        return torch._C._cuda_getCurrentRawStream(self._gpu)

    def _keep(self, key: Hashable, call: Call) -> None:
        if len(self._calls) >= _MOST_CALLS:
            self._calls.clear()
        self._calls[key] = call

    def prepare(self, build: Callable[..., None], *arguments: object) -> None:
        """Call a method of this device's planner, while kernels can be loaded."""
        with nullcontext() if self._gpu is None else torch.cuda.device(self._gpu):
            if self._driver.make_current():
                build(self._planner, *arguments)


def _bind(plan: Plan, buffers: Buffers, option: object, steps: Hashable, make: MakeStrides) -> Call | None:
    known, strides = plan.strides
    if known != steps:
        strides = make(plan.problem, steps)
        if not plan.launcher.accepts(plan.kernel, plan.problem, strides):
            return None
        plan.strides = steps, strides
    return plan.launcher.bind(plan.program, plan.kernel, plan.problem, buffers, option, strides)


_targets: dict[torch.device, Target | None] = {}
_opening = ForkSafeLock()


def target_for(device: torch.device) -> Target | None:
    """Return a device's target, or None, after one warning, where kernels cannot be built or launched."""
    try:
        return _targets[device]
    except KeyError:
        with _opening:
            if device not in _targets:
                try:
                    _targets[device] = _open(device)
                except DeviceError as error:
                    _targets[device] = None
                    warn_of_fallback(error)
        return _targets[device]


def _open(device: torch.device) -> Target:
    if device.type == "cpu":
        c_compiler_version()
        return Target(HostDriver(), None)
    return open_gpu(device.index)


def open_gpu(index: int) -> Target:
    # Opening a driver makes its device the current one, and this puts the caller's back.
    with torch.cuda.device(index), callers_context_kept():
        return Target(_hip_driver(index) if torch.version.hip else CudaDriver(index), index)


def _hip_driver(index: int) -> HipDriver:
    """Open HIP, unless other code has made hip-python load a runtime that is not PyTorch's."""
    driver = HipDriver(index)
    if len(libraries := loaded_runtimes()) > 1:
        driver.close()
        raise DeviceError(
            f"two HIP runtimes are loaded, {' and '.join(libraries)}; "
            "call tilepick before any other code that uses hip-python"
        )
    return driver
