"""From measurements to a model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tilepick.errors import InputError
from tilepick.models.dataset import Dataset
from tilepick.models.distill.distill import distil
from tilepick.models.predictor import Predictor
from tilepick.models.shortlists.fit import fit_shortlists, has_many_shortlists
from tilepick.models.training.fit import Settings, fit
from tilepick.models.training.processes import each_of
from tilepick.models.training.save import Model
from tilepick.models.validity import screened_parts
from tilepick.models.winners.baselines import Baseline
from tilepick.models.winners.fit import fit_winners, has_many_winners
from tilepick.models.winners.steps import with_steps
from tilepick.ops.problem import Variant

# Winners, and baselines, have less to teach than the ranker, and teach it more slowly.
_EXAMPLES = 20_000
# For one variant. Training holds several tables with a cell for each kernel on each problem.
MOST_KERNELS, MOST_PAIRS = 20_000, 200_000_000


def check_size(data: Dataset) -> None:
    """Refuse data that would take hours, or all the memory, to train on."""
    variants = np.array([data.variants.index(problem.variant) for problem in data.problems])
    for place, variant in enumerate(data.variants):
        problems = variants == place
        kernels = len(np.unique(data.kernel_index[problems[data.problem_index]]))
        if kernels > MOST_KERNELS or kernels * problems.sum() > MOST_PAIRS:
            raise InputError(
                f"the data has {kernels:,} kernels and {problems.sum():,} problems"
                f"{f' in {data.op.problem.label(variant)}' if variant else ''}, and training takes up to "
                f"{MOST_KERNELS:,} kernels and {MOST_PAIRS:,} pairs of the two; "
                "import a part with --where, or measure with --guided"
            )


def trusted_parts(data: Dataset) -> dict[Variant, Dataset]:
    """Return each variant's data, with only the kernels that a model may name."""
    parts = screened_parts(data)
    if not any(parts.values()):
        raise InputError("no kernel in the data is free of wrong results and crashes; see the status column")
    return {variant: part for variant, part in parts.items() if len(part)}


def train(
    data: Dataset,
    settings: Settings,
    start: Predictor | None = None,
    baseline: str | None = None,
    say: Callable[[str], None] = lambda _: None,
) -> Model:
    """Fit the ranker and distil each variant's selector, from the `baseline` if one is named."""
    parts = trusted_parts(data)
    say(f"  fitting the ranker to {len(data)} rows")
    predictor, from_winners = fit(parts, settings, start), has_many_winners(data)
    if has_many_shortlists(data):
        predictor = fit_shortlists(predictor, parts, settings.seed)
    elif from_winners:
        predictor = fit_winners(predictor, parts, settings.seed)
    teacher = Baseline.of(baseline, predictor, parts) if baseline else predictor
    # The selector may ask whatever the ranker was told.
    parts = {variant: replace(part, op=predictor.encoder.op) for variant, part in parts.items()}
    limit: dict[str, Any] = {"most_examples": _EXAMPLES} if from_winners or baseline else {}
    # An imported table of a declared op is likely a grid, too.
    has_lines = limit or (data.op.is_declared and not data.provenance.get("driver"))
    teach = partial(distil, teacher, parts, seed=settings.seed, effort=settings.effort, **limit)
    # The largest go first, so that the processes end together.
    order, trees = sorted(parts, key=lambda variant: -len(parts[variant])), {}
    say(f"  distilling selector 1 of {len(order)}")
    for variant, tree in zip(order, each_of(teach, order, data), strict=True):
        trees[variant] = tree
        if len(trees) < len(order):
            say(f"  distilling selector {len(trees) + 1} of {len(order)}")
    selectors = {v: with_steps(trees[v], teacher, parts, v) if has_lines else trees[v] for v in parts}
    return Model(predictor, selectors)
