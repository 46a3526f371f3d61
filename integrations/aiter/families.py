"""aiter's GEMMs, and the files in which it finds each one's tuned table."""

import os
import re
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from tilepick.errors import InputError


class Family(NamedTuple):
    """A family is one of aiter's GEMMs, with a table of its own."""

    name: str
    variable: str  # names the files that aiter loads in place of its own
    dtype: str  # of the operands, unless a row states another
    kernels: str  # a pattern in the names of kernels that no other family has

    @property
    def file_name(self) -> str:
        return f"{self.name}_tuned_gemm.csv"

    def shipped(self, configs: Path) -> list[Path]:
        """List the files that aiter merges while the variable is unset."""
        of_models = sorted((configs / "model_configs").glob(f"*{self.name}_tuned_gemm*.csv"))
        paths = [configs / self.file_name, *(path for path in of_models if "untuned" not in path.name)]
        return [path for path in paths if path.is_file()]

    def named_by_variable(self) -> list[Path]:
        """List the files in the variable. aiter passes over those that do not exist."""
        paths = map(Path, filter(None, os.environ.get(self.variable, "").split(os.pathsep)))
        return [path for path in paths if path.is_file()]


BF16 = Family("bf16", "AITER_CONFIG_GEMM_BF16", "bf16", "bf16gemm_|_abf16_wbf16_")
A8W8 = Family("a8w8", "AITER_CONFIG_GEMM_A8W8", "int8", "^a8w8_rowwise_")
PRESHUFFLED = Family(
    "a8w8_bpreshuffle",
    "AITER_CONFIG_GEMM_A8W8_BPRESHUFFLE",
    "fp8",
    "^a8w8_bpreshuffle_|I8gemm_|^flydsl_bpreshu",
)
BLOCKSCALE = Family("a8w8_blockscale", "AITER_CONFIG_GEMM_A8W8_BLOCKSCALE", "fp8", r"^a8w8_blockscale_\d")
BLOCKSCALE_PRESHUFFLED = Family(
    "a8w8_blockscale_bpreshuffle",
    "AITER_CONFIG_GEMM_A8W8_BLOCKSCALE_BPRESHUFFLE",
    "fp8",
    "^a8w8_blockscale_bpreshuffle_|fp8gemm_bf16_blockscale_|_a8w8_bs_bpreshuf_|^flydsl_mxfp8_128_",
)
A4W4 = Family("a4w4_blockscale", "AITER_CONFIG_GEMM_A4W4", "fp4", r"^a4w4_|aiter\d+f4gemm_")
FAMILIES = {
    family.name: family for family in (BF16, A8W8, PRESHUFFLED, BLOCKSCALE, BLOCKSCALE_PRESHUFFLED, A4W4)
}


def family_in(name: str) -> Family | None:
    """Return the family that the name of a table, tuned or untuned, states.

    >>> family_in("dsv4_a8w8_blockscale_untuned_gemm.csv").name, family_in("a8w8_untuned_batched_gemm.csv")
    ('a8w8_blockscale', None)
    """
    words = set(re.findall("[a-z0-9]+", name.lower()))
    if words & {"batched", "fmoe"}:
        return None
    if "a4w4" in words:
        return A4W4
    stated = [family for family in FAMILIES.values() if words.issuperset(family.name.split("_"))]
    return max(stated, key=lambda family: (family != BF16, len(family.name)), default=None)


def family_of_rows(rows: Sequence[Mapping[str, str]]) -> Family | None:
    """Return the family that a table's kernels or columns show it to be of."""
    if not rows or "B" in rows[0]:
        return None
    names = {row.get("kernelName", "") for row in rows}
    shown = (family for family in FAMILIES.values() if any(re.search(family.kernels, name) for name in names))
    return next(shown, BF16 if "solidx" in rows[0] else None)


def installed_configs() -> Path | None:
    """Find aiter's configs/ without importing aiter, which needs a GPU."""
    spec = find_spec("aiter")
    folders = (Path(folder, "configs") for folder in (spec and spec.submodule_search_locations) or ())
    return next(filter(_holds_tables, folders), None)


def given_configs(folder: Path) -> Path:
    """Return aiter's configs/, given that folder, aiter's package or its checkout."""
    for configs in (folder, folder / "configs", folder / "aiter" / "configs"):
        if _holds_tables(configs):
            if configs.resolve().name == "model_configs":
                return configs.resolve().parent
            return configs
    raise InputError(
        f"{folder} holds none of aiter's tuned GEMM tables; give --tables aiter's configs/ folder"
    )


def _holds_tables(configs: Path) -> bool:
    return any(family.shipped(configs) for family in FAMILIES.values())
