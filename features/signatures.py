"""Stand-ins for traits, for kernels that their traits do not tell apart."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from tilepick.features.matrix import Array
from tilepick.kernel import Kernel

# A regime's mean is pulled toward the kernel's overall mean as if by this many rows.
_PRIOR_ROWS = 3


def lookalikes(kernels: Sequence[Kernel]) -> set[str]:
    """Return the names of kernels whose traits equal another's, as with opaque names or a vendor library."""
    traits = {kernel.name: frozenset(kernel.traits.items()) for kernel in kernels}
    counts = Counter(traits.values())
    return {name for name, own in traits.items() if counts[own] > 1}


def signatures(kernel_index: Array, efficiency: Array, sizes: Array) -> Array:
    """Return each kernel's mean efficiency, then its mean in the low and the high third of each size.

    The arguments have one row for each measurement.
    """
    count = kernel_index.max() + 1
    overall = np.bincount(kernel_index, efficiency, count) / np.maximum(
        np.bincount(kernel_index, None, count), 1
    )
    columns = [overall]
    for size in (*sizes.T, sizes.prod(axis=1, dtype=float)):
        low, high = np.quantile(size, [1 / 3, 2 / 3])
        for regime in (size <= low, size >= high):
            total = np.bincount(kernel_index[regime], efficiency[regime], count)
            rows = np.bincount(kernel_index[regime], None, count)
            columns.append((total + _PRIOR_ROWS * overall) / (rows + _PRIOR_ROWS))
    return np.column_stack(columns)
