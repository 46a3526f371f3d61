"""The route of CK's tile engine: a configured build folder, and an executable for each GEMM kernel."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tilepick.features.names import describe
from tilepick.kernel import Kernel
from tilepick.kernels.ck import ninja
from tilepick.kernels.ck.executable import Executables
from tilepick.kernels.ck.options import CkOptions
from tilepick.kernels.ck.output import LONGEST_REASON, from_first_error
from tilepick.kernels.ck.route import Report
from tilepick.kernels.ck.tree import BuildTree
from tilepick.kernels.runner import Timing
from tilepick.ops.gemm.problem import Gemm
from tilepick.ops.problem import Variant

_FAILURE_LOGS = "tilepick-build-failures"
# A build that ends sooner is not worth interrupting to look for a GPU.
_SHORT_BUILD_SECONDS = 3.0


class TileEngine:
    problem = Gemm  # what its executables run
    toolchain = "CK tile engine"
    source = ""  # a build folder does not say which version of CK it holds

    def __init__(self, tree: BuildTree, options: CkOptions, unproven: bool = False) -> None:
        """Open a build tree.

        `unproven` means that kernels are to be run, and that nothing has shown a GPU to be there.
        """
        self.compiler = tree.compiler()
        self._tree, self._options, self._unproven = tree, options, unproven
        self._up_to_date: set[str] = set()

    def kernels(self, variant: Variant) -> list[Kernel]:
        return [describe(name) for name in self._tree.names(variant)]

    def binary(self, name: str) -> Path | None:
        return self._tree.executable(name) if self._tree.is_built(name) else None

    def build(self, names: Sequence[str], jobs: int, report: Report) -> dict[str, str]:
        wanted, started = [name for name in names if name not in self._up_to_date], time.monotonic()
        if not wanted:
            return {}

        def watch(share: float) -> None:
            if self._unproven and time.monotonic() - started > _SHORT_BUILD_SECONDS:
                self._try_first_built(wanted)
            report(share)

        failures = ninja.build(self._tree, wanted, jobs, self._options.build_seconds, watch)
        self._up_to_date.update(name for name in wanted if name not in failures)
        return {name: self._reason(name, output) for name, output in failures.items()}

    def timer(self, environment: Mapping[str, str]) -> Executables:
        return Executables(self._tree, self._options, environment)

    def _try_first_built(self, names: Sequence[str]) -> None:
        """Run one built kernel, which raises if it finds no GPU, before it looks at the problem."""
        if name := next(filter(self._tree.is_built, names), None):
            (result,) = self.timer({}).measure(
                Gemm(256, 256, 256), [name], Timing("warm", 0, 1), lambda: False
            )
            self._unproven = result.status == "build_failed"  # it was still being linked

    def _reason(self, name: str, output: str) -> str:
        """Return the reason to store for a failed build.

        A long output goes to a file, and only its first error to rows.
        """
        if len(output) <= LONGEST_REASON:
            return output
        log = self._tree.folder / _FAILURE_LOGS / f"{name}.log"
        log.parent.mkdir(exist_ok=True)
        log.write_text(output, "utf-8")
        return f"{from_first_error(output)}\n(all of it is in {log})"
