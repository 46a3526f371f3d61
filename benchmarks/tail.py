"""How often a pick is much slower than the full ranker's best, by the ranker's own predictions.

No measured table is dense enough to show a one-in-a-thousand pick. Problems are drawn here, and not as
distilling draws them.
"""

import random
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from benchmarks._options import Seed, count_of
from tilepick.errors import InputError, NoKernelError
from tilepick.models.ranker import load_predictor
from tilepick.ops.problem import Sizes
from tilepick.selection.locate import SHIPPED
from tilepick.selection.model_folder import ModelFolder
from tilepick.selection.overrides import Overrides
from tilepick.selection.selector import TreeSelector

_TRIES_A_PROBLEM = 500
# Problems out of range are up to this many times the largest measured size. There are a tenth as many.
_BEYOND = 16
_STEPS = (1, 8, 8, 64, 64)


def run(
    *,
    model: Annotated[Path | None, typer.Option(help="A model folder. Default: each shipped one.")] = None,
    problems: Annotated[int, count_of("problems in range for each model")] = 20_000,
    seed: Seed = 0,
) -> dict[str, Any]:
    """A model's problems are shared evenly among its variants."""
    result = {}
    for path in [model] if model else sorted(SHIPPED.iterdir()):
        folder, rng = ModelFolder(path), random.Random(seed)
        predictor, each = load_predictor(folder), -(-problems // len(folder.variants))
        for label, outside, count in (("in range", False, each), ("out of range", True, -(-each // 10))):
            slowdowns, picked_for = [], []
            for variant in folder.variants:
                selector = TreeSelector(folder, variant, "model", Overrides())
                if not (picks := dict(islice(_picks(selector, outside, count, rng), count))):
                    continue
                kernels = [selector.kernel(index) for index in range(len(selector.names))]
                scores = predictor.scores(variant, np.array(list(picks)), kernels)
                slowdowns += np.exp(
                    scores.max(axis=1) - scores[np.arange(len(picks)), list(picks.values())]
                ).tolist()
                picked_for += [folder.op.make(sizes, variant) for sizes in picks]
            if slowdowns:
                worst = picked_for[int(np.argmax(slowdowns))]
                result[f"{path.name}, {label}"] = _summary(np.array(slowdowns)) | {
                    "worst problem": str(worst)
                }
    return result


def _picks(
    selector: TreeSelector, outside: bool, count: int, rng: random.Random
) -> Iterator[tuple[Sizes, int]]:
    """Each size is log-uniform, and then mostly rounded to a multiple of 8 or 64."""
    highest = [max(column) * (_BEYOND if outside else 1) for column in zip(*selector.measured, strict=True)]
    places = {name: place for place, name in enumerate(selector.names)}
    for _ in range(_TRIES_A_PROBLEM * count):
        drawn = ((int((most + 1) ** rng.random()), rng.choice(_STEPS)) for most in highest)
        sizes = tuple(size - size % step or size for size, step in drawn)
        with suppress(InputError, NoKernelError):
            selector.op.make(sizes, selector.variant)
            pick = selector.pick(sizes)
            if pick.extrapolated == outside and pick.source == "model":
                yield sizes, places[pick.name]


def _summary(slowdowns: Any) -> dict[str, Any]:
    return {
        "problems": len(slowdowns),
        "mean efficiency": float(np.mean(1 / slowdowns)),
        "share over 1.2x": float(np.mean(slowdowns > 1.2)),
        "over 2x": int(np.sum(slowdowns > 2)),
        "worst": float(slowdowns.max()),
    }
