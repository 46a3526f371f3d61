"""Where things are in a CK build folder."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from tilepick.errors import InputError
from tilepick.features.names import ck_tile_gemm
from tilepick.ops.problem import Variant

_LISTS = (
    "tile_engine/ops/gemm/gemm_universal/{}/{}/gemm_universal_kernel_list.txt",
    "tile_engine/ops/gemm/{}/{}/gemm_kernel_list.txt",
)


def target(name: str) -> str:
    return f"benchmark_{name}"


def cmake_options(dtype: str, layout: str) -> list[str]:
    """Return what makes CK list a variant's kernels. CK ignores the spelling that is not of its age."""
    values = {"DATATYPE": dtype, "LAYOUT": layout}
    spelt = [
        f"-D{stem}_{key}={value}" for stem in ("GEMM", "GEMM_UNIVERSAL") for key, value in values.items()
    ]
    # With its tests, CK downloads googletest.
    return ["-DBUILD_CK_TILE_ENGINE=ON", "-DBUILD_TESTING=OFF", *spelt]


@dataclass(frozen=True)
class BuildTree:
    folder: Path

    def names(self, variant: Variant) -> list[str]:
        """List a variant's kernels.

        Each name follows the grammar, which admits only letters, digits and underscores: none is a path.
        """
        path = self._list(variant)
        names = []
        for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
            if not (name := line.partition("|")[0].strip()):
                continue
            if ck_tile_gemm.parse(name) is None:
                raise InputError(
                    f"{path}, line {number}: {name[:120]!r} is not a tile-engine kernel's name; "
                    "run cmake again to rewrite the list"
                )
            names.append(name)
        if not names:
            raise InputError(f"{path} lists no kernels; check CK's config file and run cmake again")
        return list(dict.fromkeys(names))

    def executable(self, name: str) -> Path:
        return self.folder / "bin" / target(name)

    def is_built(self, name: str) -> bool:
        return os.access(self.executable(name), os.X_OK)

    def compiler(self) -> Path | None:
        return self._cached_path("CMAKE_CXX_COMPILER")

    def hip_folder(self) -> Path | None:
        """Return the folder of the HIP library that the executables are linked with."""
        package = self._cached_path("hip_DIR")
        return package and package.parent.parent

    def _cached_path(self, variable: str) -> Path | None:
        try:
            cache = (self.folder / "CMakeCache.txt").read_text("utf-8", "replace")
        except OSError:
            return None
        match = re.search(rf"^{variable}:\w+=(.+)$", cache, re.MULTILINE)
        return Path(match[1]) if match else None

    def _list(self, variant: Variant) -> Path:
        for pattern in _LISTS:
            if (path := self.folder / pattern.format(*variant)).is_file():
                return path
        lists = (path for pattern in _LISTS for path in self.folder.glob(pattern.format("*", "*")))
        listed = sorted({" ".join(path.parts[-3:-1]) for path in lists})
        raise InputError(
            f"{self.folder} has no kernel list for {' '.join(variant[:2])} "
            f"(it has {', '.join(listed) or 'none'}); "
            f"configure CK there with GPU_TARGETS set and {' '.join(cmake_options(*variant[:2]))}"
        )
