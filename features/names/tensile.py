"""Names of Tensile's kernels, which hipBLASLt and rocBLAS run. They give a tile but no rules."""

import re

from tilepick.kernel import Kernel

_NAME = re.compile(r"(?:Custom_)?Cijk_\w{1,200}?_MT([1-9]\d{0,5})x([1-9]\d{0,5})x([1-9]\d{0,5})_", re.ASCII)


def parse(name: str) -> Kernel | None:
    """Parse a Tensile kernel's name. The macro tile is in BLAS terms, where m and n change places."""
    if not (match := _NAME.match(name)):
        return None
    return Kernel(name, dict(zip(("tile_n", "tile_m", "tile_k"), map(int, match.groups()), strict=True)))
