"""The algorithms that cuBLASLt offers for a bf16 `x @ w.T`, from the library that PyTorch loads."""

import ctypes
from collections.abc import Callable
from ctypes import POINTER, byref, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from tilepick.errors import DeviceError

# As much as PyTorch gives cuBLAS on Hopper.
_WORKSPACE_BYTES = 32 << 20
# From library_types.h, cublas_api.h and cublasLt.h.
_R_32F, _R_16BF, _COMPUTE_32F, _OP_T, _DESC_TRANSA, _PREF_MAX_WORKSPACE_BYTES = 0, 14, 68, 1, 3, 1


class _HeuristicResult(ctypes.Structure):
    _fields_ = (
        ("algo", c_uint64 * 8),
        ("workspace_size", c_size_t),
        ("state", c_int),
        ("waves_count", c_float),
        ("reserved", c_int * 4),
    )


_ARGUMENTS: dict[str, list[Any]] = {
    "Create": [c_void_p],
    "MatmulDescCreate": [c_void_p, c_int, c_int],
    "MatmulDescSetAttribute": [c_void_p, c_int, c_void_p, c_size_t],
    "MatrixLayoutCreate": [c_void_p, c_int, c_uint64, c_uint64, c_int64],
    "MatrixLayoutDestroy": [c_void_p],
    "MatmulPreferenceCreate": [c_void_p],
    "MatmulPreferenceSetAttribute": [c_void_p, c_int, c_void_p, c_size_t],
    "MatmulAlgoGetHeuristic": [*[c_void_p] * 7, c_int, c_void_p, POINTER(c_int)],
    "Matmul": [*[c_void_p] * 14, c_size_t, c_void_p],
}


class _Library:
    def __init__(self) -> None:
        lines = Path("/proc/self/maps").read_text(errors="replace").splitlines()
        if not (paths := [line.split(maxsplit=5)[-1] for line in lines if "/libcublasLt" in line]):
            raise DeviceError("this build of PyTorch has not loaded cuBLASLt")
        self._library = ctypes.CDLL(paths[0])
        for name, types in _ARGUMENTS.items():
            getattr(self._library, f"cublasLt{name}").argtypes = types
        self.handle, self.preference = self.create("Create"), self.create("MatmulPreferenceCreate")
        self.product = self.create("MatmulDescCreate", _COMPUTE_32F, _R_32F)
        self.call("MatmulDescSetAttribute", self.product, _DESC_TRANSA, byref(c_int(_OP_T)), 4)
        most = byref(c_uint64(_WORKSPACE_BYTES))
        self.call("MatmulPreferenceSetAttribute", self.preference, _PREF_MAX_WORKSPACE_BYTES, most, 8)
        self.workspace = torch.empty(_WORKSPACE_BYTES, dtype=torch.uint8, device="cuda")

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, f"cublasLt{name}")(*arguments):
            raise DeviceError(f"cublasLt{name} failed with status {status}")

    def create(self, name: str, *arguments: object) -> c_void_p:
        made = c_void_p()
        self.call(name, byref(made), *arguments)
        return made


_library = cache(_Library)


class _Product:
    """cuBLAS is column-major, so it computes the transpose: w @ x.T."""

    def __init__(self, x: Any, n: int) -> None:
        (m, k), self._x, self._lt = x.shape, x, _library()
        self._output = x.new_empty(m, n)
        self._layouts = [
            self._lt.create("MatrixLayoutCreate", _R_16BF, rows, columns, rows)
            for rows, columns in ((k, n), (k, m), (n, m))
        ]

    def __del__(self) -> None:
        for layout in getattr(self, "_layouts", ()):
            self._lt.call("MatrixLayoutDestroy", layout)

    def offered(self, most: int) -> list[_HeuristicResult]:
        lt, (a, b, c), results, count = self._lt, self._layouts, (_HeuristicResult * most)(), c_int()
        lt.call(
            "MatmulAlgoGetHeuristic", lt.handle, lt.product, a, b, c, c, lt.preference, most, results, count
        )
        return [result for result in results[: count.value] if not result.state]

    def run(self, choice: _HeuristicResult, weight: Any) -> Any:
        lt, (a, b, c), output = self._lt, self._layouts, self._output.data_ptr()
        operands = byref(c_float(1)), weight.data_ptr(), a, self._x.data_ptr(), b, byref(c_float(0))
        where = lt.workspace.data_ptr(), _WORKSPACE_BYTES, torch.cuda.current_stream().cuda_stream
        lt.call("Matmul", lt.handle, lt.product, *operands, output, c, output, c, choice.algo, *where)
        return self._output


def algorithms(x: Any, n: int, most: int) -> list[Callable[[Any], Any]]:
    """In the heuristic's order. Each takes a contiguous weight of (n, k), and all write the same output."""
    product = _Product(x, n)
    if not (offered := product.offered(most)):
        raise DeviceError("cuBLASLt offers no algorithm")
    return [partial(product.run, choice) for choice in offered]
