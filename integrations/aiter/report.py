"""Says what was written into aiter's tables, and how to make aiter load them."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from tilepick.integrations.aiter.extend import Written
from tilepick.integrations.aiter.families import BF16, Family

NOT_RUN = "Predicted rows have empty times. None has been run on a GPU, so check the model's output."
_LAYERS_SHOWN = 5


def left_lines(written: Written) -> Iterator[str]:
    """Name the layers whose shapes are left to aiter's default, by the reason."""
    for why in dict.fromkeys(written.left.values()):
        layers = Counter(key.line.layer for key, reason in written.left.items() if reason == why)
        named = [f"N={n} K={k} ({count})" for (n, k), count in layers.most_common(_LAYERS_SHOWN)]
        more = ", ..." * (len(layers) > _LAYERS_SHOWN)
        yield f"{layers.total()} shapes are left to aiter's default, as {why}: {', '.join(named)}{more}"


def loading_lines(tables: Sequence[tuple[Family, Path]]) -> Iterator[str]:
    yield "To make aiter load them:"
    for family, path in tables:
        yield f"export {family.variable}={shlex.quote(str(path.absolute()))}"
    if any(family != BF16 for family, _ in tables):
        yield "aiter compiles the kernels that its tables name, so for the first run only:"
        yield "export AITER_REBUILD=1"
