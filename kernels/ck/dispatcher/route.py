"""Lists and builds the dispatcher's kernels, and keeps their libraries."""

import hashlib
import pickle
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from tilepick.devices.description import Device
from tilepick.errors import InputError
from tilepick.features.names import parse_name
from tilepick.home import home, write_atomically
from tilepick.kernel import Kernel
from tilepick.kernels.ck.dispatcher.attention import AttentionBridge
from tilepick.kernels.ck.dispatcher.bridge import Bridge
from tilepick.kernels.ck.dispatcher.checkout import Checkout, read_sweep
from tilepick.kernels.ck.dispatcher.gemm import GemmBridge
from tilepick.kernels.ck.dispatcher.timer import Libraries
from tilepick.kernels.ck.options import CkOptions
from tilepick.kernels.ck.output import from_first_error
from tilepick.kernels.ck.rocm import rocm_version
from tilepick.kernels.ck.route import Report
from tilepick.kernels.toolchains.compilers import Compilers
from tilepick.kernels.workers.child import Child, ChildLostError
from tilepick.ops.op import Op
from tilepick.ops.problem import Variant

_BRIDGES: dict[str, Bridge] = {"gemm": GemmBridge(), "fmha": AttentionBridge()}
_LISTING_SECONDS = 600.0


def default_fields(op: Op) -> Mapping[str, str]:
    """Return the variant fields that take another value than the op's default when CK runs it."""
    return _BRIDGES[op.name].defaults if op.name in _BRIDGES else {}


class Dispatcher:
    toolchain = "CK dispatcher"
    compiler: Path | None = None  # ROCm's hipcc

    def __init__(self, op: Op, device: Device, folder: Path, options: CkOptions) -> None:
        if op.name not in _BRIDGES:
            raise InputError(f"CK has kernels for {' and '.join(_BRIDGES)}, not for {op.name}")
        self._op, self._bridge, self._device, self._options = op, _BRIDGES[op.name], device, options
        self._ck = Checkout.at(folder)
        self._sweep = read_sweep(options.ck_config) if options.ck_config else None
        self.source = self._ck.version()
        self._built_by = f"{self.source} {rocm_version()} {device.arch}"
        self._pools: dict[Variant, list[Kernel]] = {}
        # Pickled, so that this process never imports CK.
        self._configs: dict[str, bytes] = {}

    def kernels(self, variant: Variant) -> list[Kernel]:
        if variant not in self._pools:
            self._pools[variant] = self._list(variant)
        return self._pools[variant]

    def binary(self, name: str) -> Path | None:
        return path if (path := self._library(name)).is_file() else None

    def build(self, names: Sequence[str], jobs: int, report: Report) -> dict[str, str]:
        """Build each kernel in a process of its own, so that a compiler that hangs costs one.

        CK's own pool has no limit.
        """
        missing = [name for name in names if not self.binary(name)]
        failures = {name: "CK's dispatcher does not list it" for name in missing if name not in self._configs}
        if len(failures) == len(missing):
            return failures
        self._ck.require_static_library()
        with tempfile.TemporaryDirectory(prefix="tilepick-ck-", ignore_cleanup_errors=True) as scratch:
            tasks = {
                name: partial(_build, self._bridge, self._ck, config, Path(scratch), self._library(name))
                for name in missing
                if (config := self._configs.get(name))
            }
            done = len(names) - len(tasks)
            compilers = Compilers(self._options.build_seconds)
            with closing(compilers.run(tasks, jobs, lambda: report(done / len(names)))) as outcomes:
                for name, failure in outcomes:
                    done += 1
                    if failure:
                        failures[name] = str(failure)
        return failures

    def timer(self, environment: Mapping[str, str]) -> Libraries:
        seconds = self._options.run_seconds
        return Libraries(self._bridge, self._ck, self._device, self._library, seconds, environment)

    def _library(self, name: str) -> Path:
        """Return a library's path in tilepick's cache.

        CK's own file names omit the architecture, the version and some settings.
        """
        key = f"{self._built_by} {name}".encode() + self._configs.get(name, b"")
        digest = hashlib.sha256(key).hexdigest()[:32]
        return home() / "ck/libraries" / f"{digest}.so"

    def _list(self, variant: Variant) -> list[Kernel]:
        if variant[0] not in self._bridge.dtypes:
            dtypes = ", ".join(self._bridge.dtypes)
            raise InputError(f"CK's dispatcher runs {self._op.name} in {dtypes}, not {variant[0]}")
        try:
            with closing(Child()) as child:
                arguments = self._bridge, self._ck, self._device.arch, variant, self._sweep
                configs = child.call(_LISTING_SECONDS, _configs, *arguments)
        except ChildLostError as lost:
            raise InputError(f"CK's dispatcher {lost} while it listed its kernels") from None
        parsed = {name: parse_name(name) for name in configs}
        if strange := next((name for name, kernel in parsed.items() if kernel is None), None):
            raise InputError(
                f"CK lists {strange[:200]!r}, a name that tilepick cannot read; upgrade tilepick"
            )
        if not (pool := self._bridge.pool([kernel for kernel in parsed.values() if kernel])):
            raise InputError(
                f"CK's dispatcher lists no {self._op.name} kernels for {self._op.problem.label(variant)} "
                f"on {self._device.arch}; choose another variant, or another --ck-config"
            )
        self._configs |= configs
        return pool


def _configs(
    bridge: Bridge, ck: Checkout, arch: str, variant: Variant, sweep: dict[str, Any] | None
) -> dict[str, bytes]:
    with ck.blamed_for("expand its sweep" if sweep is None else "expand the sweep of --ck-config"):
        return {config.name: pickle.dumps(config) for config in bridge.configs(ck, arch, variant, sweep)}


def _build(bridge: Bridge, ck: Checkout, config: bytes, scratch: Path, target: Path) -> str:
    """Build one kernel, and return why that failed, or "".

    It takes a fresh folder each time, as CK would take half an object file for a whole one.
    """
    ck.add_to_path()
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        with ck.blamed_for("build"):
            outcome = bridge.build(ck, pickle.loads(config), Path(folder))
        if isinstance(outcome, Path):
            write_atomically(target, outcome.read_bytes())
            return ""
    return from_first_error(outcome) or "the build failed silently"
