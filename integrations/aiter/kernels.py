"""The kernel that a row names, and the conditions under which it has been seen to run."""

from functools import cache

from tilepick.features.names import aiter as names
from tilepick.integrations.aiter.families import BLOCKSCALE_PRESHUFFLED, Family
from tilepick.integrations.aiter.table import Row, whole
from tilepick.kernel import Kernel

_MOST_DOUBLINGS = 16


def kernel_of(family: Family | None, row: Row) -> Kernel:
    """Return a row's kernel, which is its name or else its number, with its splitK."""
    cells = (row.get(name, "") for name in ("libtype", "kernelName", "splitK"))
    return _kernel(family, *cells, row.get("solidx") or row.get("kernelId", ""), "solidx" in row)


@cache
def _kernel(family: Family | None, library: str, name: str, split: str, number: str, counts: bool) -> Kernel:
    if library in names.CALLED_BY_NUMBER or name in ("", "nan", "None", "0"):
        name = f"{library or 'kernel'}_{number}"
    parsed = names.parse(name)
    traits = {"libtype": library} | (dict(parsed.traits) if parsed else {})
    if not parsed and library and not name.startswith(library):
        name = f"{name},libtype={library}"
    # aiter never passes splitK to these.
    is_ignored = family == BLOCKSCALE_PRESHUFFLED and traits["libtype"] in ("ck", "cktile")
    stated = 0 if is_ignored else max(whole(split), 0)
    splits = max(stated, 1) if counts or names.counts_splits(name) else 2 ** min(stated, _MOST_DOUBLINGS)
    return Kernel(f"{name},splitK={stated}" if splits > 1 else name, traits | {"split_k": splits})
