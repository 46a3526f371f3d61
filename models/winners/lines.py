"""A tuned table is made of lines: for GEMM, one (n, k) at many m. Its gaps lie along them."""

import numpy as np

from tilepick.features.matrix import Array
from tilepick.ops.op import Op


def running_size(op: Op, sizes: Array) -> int:
    """Return the column that varies along a line: of those outside the op's group, that with fewest lines."""
    names = op.problem.size_fields
    free = [column for column, name in enumerate(names) if name not in op.group_fields] or range(len(names))
    return min(free, key=lambda x: (len(set(line_keys(sizes, x))), -len(np.unique(sizes[:, x]))))


def line_keys(sizes: Array, running: int) -> list[tuple[int, ...]]:
    return list(map(tuple, np.delete(sizes, running, axis=1).tolist()))
