"""aiter's GEMMs, and the files in which it finds each one's tuned table."""

import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from tilepick.errors import InputError


class Family(NamedTuple):
    """A family is one of aiter's GEMMs, with a table of its own."""

    name: str
    variable: str  # names the files that aiter loads in place of its own
    dtype: str  # of the operands, unless a row states another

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


BF16 = Family("bf16", "AITER_CONFIG_GEMM_BF16", "bf16")
A8W8 = Family("a8w8", "AITER_CONFIG_GEMM_A8W8", "int8")
PRESHUFFLED = Family("a8w8_bpreshuffle", "AITER_CONFIG_GEMM_A8W8_BPRESHUFFLE", "fp8")
BLOCKSCALE = Family("a8w8_blockscale", "AITER_CONFIG_GEMM_A8W8_BLOCKSCALE", "fp8")
BLOCKSCALE_PRESHUFFLED = Family(
    "a8w8_blockscale_bpreshuffle", "AITER_CONFIG_GEMM_A8W8_BLOCKSCALE_BPRESHUFFLE", "fp8"
)
A4W4 = Family("a4w4_blockscale", "AITER_CONFIG_GEMM_A4W4", "fp4")
FAMILIES = {
    family.name: family for family in (BF16, A8W8, PRESHUFFLED, BLOCKSCALE, BLOCKSCALE_PRESHUFFLED, A4W4)
}


def family_in(name: str) -> Family | None:
    """Return the family that the name of a table, tuned or untuned, or of a kernel states.

    >>> family_in("dsv4_a8w8_blockscale_untuned_gemm.csv").name, family_in("a8w8_untuned_batched_gemm.csv")
    ('a8w8_blockscale', None)
    """
    words = set(re.findall("[a-z0-9]+", name.lower()))
    if words & {"batched", "fmoe"}:
        return None
    if words & {"a4w4", "per1x32fp4"}:
        return A4W4
    stated = [family for family in FAMILIES.values() if words.issuperset(family.name.split("_"))]
    return max(stated, key=lambda family: (family != BF16, len(family.name)), default=None)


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
    raise InputError(f"{folder} holds none of aiter's tuned GEMM tables; give --tables aiter's configs/ folder")


def _holds_tables(configs: Path) -> bool:
    return any(family.shipped(configs) for family in FAMILIES.values())
