"""GEMM through dispatcher/python/gemm_utils.py."""

import io
import json
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from tilepick.devices.description import Device
from tilepick.errors import InputError
from tilepick.kernel import Kernel
from tilepick.kernels.ck.dispatcher.bridge import Case, Launch, normal_values, rows_to_check
from tilepick.kernels.ck.dispatcher.checkout import Checkout, read_sweep
from tilepick.kernels.ops.gemm.oracle import ORACLE
from tilepick.ops.gemm.problem import Gemm
from tilepick.ops.problem import Variant

_DEFAULT_SWEEPS = [
    f"tile_engine/ops/gemm/{folder}/default_config.json" for folder in ("configs", "gemm_universal/configs")
]
_REFUSED = -2


class GemmBridge:
    dtypes: Sequence[str] = ("fp16", "bf16", "fp8", "bf8")
    defaults: Mapping[str, str] = {}

    def configs(self, ck: Checkout, arch: str, variant: Variant, sweep: dict[str, Any] | None) -> list[Any]:
        dtype, layout, *_ = variant
        with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            json.dump(_default_sweep(ck) if sweep is None else sweep, file)
            file.flush()
            return ck.module("gemm_utils").expand_sweep(
                file.name, arch, dtype=dtype, layout=layout, variant="standard"
            )

    def pool(self, kernels: list[Kernel]) -> list[Kernel]:
        return kernels

    def build(self, ck: Checkout, config: Any, scratch: Path) -> Path | str:
        # Printing is the only way in which it gives a cause.
        with redirect_stdout(io.StringIO()) as printed:
            (library,) = ck.module("gemm_utils").setup_multiple_gemm_dispatchers(
                [config], verbose=True, max_workers=1
            )
        if library:
            return Path(library)
        return printed.getvalue().rpartition(f"{config.name}: ")[2].partition("\n[gemm-bridge]")[0]

    def case(self, problem: Gemm, device: Device, rng: np.random.Generator) -> Case:
        m, n, k, _ = problem.sizes
        # CK takes A and B by their logical shapes, and copies none that is already in the kernel's layout.
        a, b = (
            normal_values(shape, problem.dtype, device, rng)
            if letter == "r"
            else normal_values(shape[::-1], problem.dtype, device, rng).T
            for shape, letter in zip(((m, k), (k, n)), problem.layout, strict=False)
        )
        rows = rows_to_check(m, 2 * m * n * k, rng)
        return Case((a, b), rows, a[rows] @ b, ORACLE.outputs(problem)["c"].tolerance)

    def launch(self, ck: Checkout, library: Path, arch: str, problem: Gemm, case: Case) -> Launch:
        utils = ck.module("gemm_utils")
        runner = utils.GpuGemmRunner(lib_path=library)
        result = runner.run(*case.inputs, utils.GemmProblem(M=problem.m, N=problem.n, K=problem.k))
        # A library registers its kernel when it is initialised, and must do so again after another has.
        runner.lib.cleanup()
        if result.success:
            return Launch(result.output, result.time_ms)
        if result.status == _REFUSED:
            return Launch(None, status="unsupported", reason="CK refused the problem")
        return Launch(None, status="crashed", reason=f"CK returned status {result.status}")


def _default_sweep(ck: Checkout) -> dict[str, Any]:
    for name in _DEFAULT_SWEEPS:
        if (ck.root / name).is_file():
            return read_sweep(ck.root / name)
    raise InputError(f"{ck.root} has no {_DEFAULT_SWEEPS[0]}; name a sweep with --ck-config")
