"""Some of a GPU's multiprocessors as a device, through a green context. It needs CUDA 12.5 or later.

The partition binds only this process, and changes no setting of the card.
"""

from ctypes import Structure, byref, c_char, c_int, c_uint, c_void_p

from tilepick.devices.presets import identify
from tilepick.errors import DeviceError
from tilepick.kernels.drivers.cuda import CudaDriver

_SM_RESOURCE, _DEFAULT_STREAM, _NON_BLOCKING_STREAM = 1, 1, 1


class _Resource(Structure):
    """CUdevResource, with room for what later drivers add to it."""

    _fields_ = (("type", c_int), ("internal", c_char * 92), ("sm_count", c_uint), ("rest", c_char * 412))


class CudaPartition(CudaDriver):
    """The driver rounds `units` up, on Hopper to a multiple of 8. The cache and the memory stay whole."""

    def __init__(self, units: int, ordinal: int = 0) -> None:
        super().__init__(ordinal)
        try:
            self._green, granted = self._green_context(units)
        except DeviceError:
            super().close()
            raise
        self._call("cuStreamDestroy_v2", self.stream)
        self._context = self._get(c_void_p, "cuCtxFromGreenCtx", self._green)
        self._call("cuCtxSetCurrent", self._context)
        self.stream = self._get(c_void_p, "cuGreenCtxStreamCreate", self._green, _NON_BLOCKING_STREAM, 0)
        whole = self.device
        limits = {name: getattr(whole, name) for name in ("cache_bytes", "shared_bytes", "threads_per_cu")}
        self.device = identify("nvidia", whole.card, whole.arch, granted, **limits)

    def _green_context(self, units: int) -> tuple[int, int]:
        if not hasattr(self._library, "cuGreenCtxStreamCreate"):
            raise DeviceError(f"a partition needs CUDA 12.5 or later, and the driver has {self.version}")
        whole, part, groups = _Resource(), _Resource(), c_uint(1)
        self._call("cuDeviceGetDevResource", self._handle, byref(whole), _SM_RESOURCE)
        self._call("cuDevSmResourceSplitByCount", byref(part), byref(groups), byref(whole), None, 0, units)
        if not groups.value:
            raise DeviceError(f"{self.device} has no partition of {units} multiprocessors")
        description = self._get(c_void_p, "cuDevResourceGenerateDesc", byref(part), 1)
        return self._get(
            c_void_p, "cuGreenCtxCreate", description, self._handle, _DEFAULT_STREAM
        ), part.sm_count

    def close(self) -> None:
        super().close()
        self._status("cuGreenCtxDestroy", self._green)
