"""What a learner has been told."""

from collections.abc import Mapping
from typing import NamedTuple


class Point(NamedTuple):
    """One problem of a kernel."""

    variant: str  # its dtypes, flags and whatever else is not a size
    sizes: Mapping[str, int]
