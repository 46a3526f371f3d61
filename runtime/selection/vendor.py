"""How a model's picks are expected to fare against the vendor's library, as `train --no-vendor` stores it."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from math import exp
from typing import Any, NamedTuple

from tilepick.formula import checked, compiled
from tilepick.ops.problem import Sizes, Variant
from tilepick.selection.model_folder import ModelFolder
from tilepick.selection.twins import twins_of

VENDOR_FILE = "vendor.json.gz"
# A call that is this much slower than the vendor's, or worse, has lost.
LOSS = 0.97
# A split: [input, threshold, branch if at most that, branch if above]. Or a leaf's value.
Branch = Any


class Speedup(NamedTuple):
    """The vendor's time over the pick's. Each may be an array."""

    expected: Any
    least: Any  # what nearly every such problem reaches

    @property
    def is_safe(self) -> Any:
        return (self.expected >= 1) & (self.least >= LOSS)


class VendorComparison:
    """This predicts one variant's speed-up over the vendor's library.

    Boosted trees give its log, and others the log of its usual error.
    """

    def __init__(self, folder: ModelFolder, stored: dict[str, Any], own: dict[str, Any]) -> None:
        self.folder, names, fields = folder, folder.op.problem.size_fields, folder.fields
        inputs = [checked(text, names) for text in own["inputs"]]
        self._inputs = compiled(f"({', '.join(inputs)},)", names, {})
        self._near = compiled(" and ".join(f"({checked(test, names)})" for test in own["near"]), names, {})
        self._mean = _forest(json.dumps(stored["mean"]), len(inputs))
        self._error = _forest(json.dumps(stored["error"]), len(inputs) + 1)
        self._margin = float(stored["margin"])
        self._measured = {fields.sizes(row): float(row[-1]) for row in own["measured"]}

    def of_winner(self, sizes: Sizes) -> Speedup | None:
        """Return the speed-up of the fastest kernel, if the problem itself was measured."""
        speedup = self._measured.get(sizes)
        return None if speedup is None else Speedup(speedup, speedup)

    def of_pick(self, sizes: Sizes) -> Speedup | None:
        """Return the predicted speed-up of the pick, or None far outside the problems that were compared."""
        if not self._near(*sizes):
            return None
        inputs = self._inputs(*sizes)
        mean = self._mean(*inputs)
        return Speedup(exp(mean), exp(mean - self._margin * exp(self._error(*inputs, mean))))


def vendor_comparison(folder: ModelFolder, variant: Variant) -> VendorComparison | None:
    """Load a variant's comparison, or else that of its twin both ways, or else that of the plain product."""
    if VENDOR_FILE not in folder.manifest["files"]:
        return None
    with folder.reading(VENDOR_FILE):
        stored = json.loads(folder.read(VENDOR_FILE))
        compared = {folder.fields.variant(own["variant"]): own for own in stored["variants"]}
        for twin in twins_of(folder.op, variant):
            if twin in compared and variant in twins_of(folder.op, twin):
                return VendorComparison(folder, stored, compared[twin])
    return (
        None if (plain := folder.op.overridden_by(variant)) == variant else vendor_comparison(folder, plain)
    )


@lru_cache(maxsize=8)
def _forest(trees: str, inputs: int) -> Callable[..., float]:
    """Compile the sum of some trees, given as JSON. It is cached, since every variant has the same ones."""
    names = tuple(f"x{place}" for place in range(inputs))
    terms = ", ".join(_source(tree, names) for tree in json.loads(trees))
    return compiled(f"_sum(({terms},))", names, {"_sum": sum})


def _source(branch: Branch, names: Sequence[str]) -> str:
    if not isinstance(branch, list):
        return repr(float(branch))
    place, threshold, low, high = branch
    return f"({_source(low, names)} if {names[place]} <= {float(threshold)!r} else {_source(high, names)})"
