"""CK takes split-K as an argument, so one name stands for several candidates. A suffix tells them apart."""

import re

from tilepick.ops.naming import SIZE

_SUFFIX = re.compile(rf"_splitk({SIZE})\Z")


def with_split_k(name: str, split_k: int) -> str:
    """Name the candidate that runs a kernel with this split-K."""
    return f"{name}_splitk{split_k}" if split_k > 1 else name


def without_split_k(name: str) -> tuple[str, int]:
    """Return cK's own name for a candidate, and the split-K to pass to it."""
    match = _SUFFIX.search(name)
    return (name[: match.start()], int(match[1])) if match else (name, 1)
