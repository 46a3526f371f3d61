"""aiter looks a problem up by its own M, and then by M rounded up in several ways."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache

from tilepick.formula import cdiv

# Takes M, and whether N is wide. Returns the values of M that are tried, in order.
Padding = Callable[[int, bool], tuple[int, ...]]

WIDEST_NARROW_N = 4096
_FINE_STEPS = ((256, 16), (1024, 32), (4096, 64))
_LAST_STEP, _WIDE_M, _LAST_POWER, _LAST_COMPILED = 128, 8192, 16384, 20480
# No engine runs more tokens than this in one step.
_MOST_TOKENS = 65536


def _power_of_two(m: int) -> int:
    return 1 << (m - 1).bit_length()


def padded(m: int, is_wide: bool) -> tuple[int, ...]:
    """Follow aiter's `getPaddedM`.

    >>> padded(3, False), padded(300, False), padded(9000, False), padded(9000, True)
    ((3, 16, 4), (300, 320, 512), (9000, 9088, 16384), (9000, 9088, 8192))
    """
    step = next((step for most, step in _FINE_STEPS if m <= most), _LAST_STEP)
    return m, cdiv(m, step) * step, _WIDE_M if is_wide and m > _WIDE_M else _power_of_two(m)


def padded_in_a8w8_module(m: int, is_wide: bool) -> tuple[int, ...]:
    """Follow `rowwise_dispatch` in aiter's gemm_a8w8.cu, which has a rounding of its own."""
    if m > _LAST_POWER:
        return m, max(m, _LAST_COMPILED)
    return m, 1 if m == 1 else max(16, _power_of_two(m))


def reach(padding: Padding, m: int, is_wide: bool) -> Sequence[int]:
    """Return, in order, the values of M whose look-up may come to a row at `m`."""
    if m <= _MOST_TOKENS:
        return _reaches(padding, is_wide)[m]
    return [other for other in (m - 1, m) if m in padding(other, is_wide)]


@cache
def _reaches(padding: Padding, is_wide: bool) -> dict[int, list[int]]:
    reaches = defaultdict(list)
    for m in range(1, _MOST_TOKENS + 1):
        for tried in set(padding(m, is_wide)):
            reaches[tried].append(m)
    return reaches
