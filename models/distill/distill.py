"""Distils the ranker into one decision tree that plain Python, or C, walks in microseconds."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tilepick.features.matrix import Array
from tilepick.kernel import Kernel
from tilepick.models.dataset import Dataset
from tilepick.models.distill.costs import KernelWork
from tilepick.models.distill.recombined import RecombiningSampler
from tilepick.models.distill.split_formulas import formulas, gates
from tilepick.models.distill.student import Examples, Student, efficiency_of, overall_weights, regret
from tilepick.models.distill.synthetic import ProblemSampler
from tilepick.models.predictor import Predictor
from tilepick.models.shortlists.fit import has_many_shortlists
from tilepick.models.training.fit import extra_effort
from tilepick.models.training.subset import greedy_subset
from tilepick.models.validity import formula_table, valid_pairs
from tilepick.ops.problem import Variant
from tilepick.selection.catalog import catalog_of
from tilepick.selection.costs import on_device
from tilepick.selection.twins import twins_of

# A pool up to the first size is taught whole, and a larger one is cut to the second.
_WHOLE_POOL, _SHORTLIST = 400, 128
_SURVEY_PAIRS, _MOST_SURVEYED = 3_000_000, 6000
_MOST_EXAMPLES, _FIRST_EXAMPLES = 180_000, 2000
# A table of this many problems gets an example for each row, and others in proportion.
_LARGE_TABLE, _MOST_ROWS_A_PROBLEM = 700, 150
# Each example is nudged this many times. With the visitors that this brings, leaves can be small.
_NUDGES, _VISITED_LEAF = 5, 5
# They grow again rather than pass this many, as the first pick must read them all.
_MOST_LEAVES = 14_000
# Added to how far the overall costs put nearly any winner behind. Costs that need more than the second are
# too rough to rule kernels out, or to overrule the tree.
_MARGIN, _ROUGH = 0.15, 0.8
# How many of a problem's cheapest kernels may owe their place to a wrong cost.
_DOUBTED = 2
# Where a leaf is unsure, its kernels' costs are multiplied by this to compete with all others.
_TRUST, _FULL_TRUST = 0.85, 1e-9
# The second tree may ask only about those that served the first best.
_FORMULAS = 56
# Disputed problems are chosen from this many times as many, this share of them from across the range.
_OFFERED, _DISPUTED_ACROSS = 6, 0.7
_MEASURED_RANKING = 5
_SHORTLISTED_PAIRS = 2_000_000


def distil(
    predictor: Predictor,
    parts: Mapping[Variant, Dataset],
    variant: Variant,
    seed: int,
    most_examples: int = _MOST_EXAMPLES,
    effort: float = 1,
) -> dict[str, Any]:
    """Return the content of one variant's selector file."""
    data = parts[variant]
    kind = RecombiningSampler if data.op.is_declared and has_many_shortlists(data) else ProblemSampler
    sampler = kind(data, np.vstack([part.sizes for part in parts.values()]), np.random.default_rng(seed))
    order, count = _best_first(predictor, data, sampler)
    kernels = [data.kernels[index] for index in order]
    examples = min(round(effort * _example_count(data, parts, count)), most_examples)
    flops = data.op.flops(data.op.view(data.sizes.T.astype(float), variant))
    return {
        "kernels": catalog_of(kernels)._asdict(),
        **_Distiller(predictor, data, kernels[:count], sampler).teach(examples),
        "measured": _measured_winners(data, np.argsort(order)),
        "by_mean_efficiency": np.argsort(
            -np.bincount(data.kernel_index, data.efficiency)[order], kind="stable"
        ).tolist(),
        "lowest": data.sizes.min(axis=0).tolist(),
        "highest": data.sizes.max(axis=0).tolist(),
        "most_flops": float(flops.max()),
    }


def _example_count(data: Dataset, parts: Mapping[Variant, Dataset], kernels: int) -> float:
    """Return how many examples to distil from, which is few for tiny data or few kernels."""
    # What the ranker knows of a variant with few problems, it has learned from its twins and from the rest.
    alike = sum(len(parts[twin].problems) for twin in twins_of(data.op, data.variants[0]) if twin in parts)
    problems = max(alike, sum(len(part.problems) for part in parts.values()) // 12)
    # A large pool teaches the ranker much even on a few problems.
    wanted = max(problems * min(3 * problems, 50), min(len(data) // 4, _MOST_EXAMPLES // 6))
    least = max(300, 4000 // len(parts)) if data.op.is_declared else 300
    enough = max(least, round(min(_MOST_EXAMPLES, wanted) * min(1, max(kernels, 12) / 48)))
    if has_many_shortlists(data):
        # Even a few kernels part along many sharp edges, and the teacher must score every one of them.
        return max(least, min(wanted, _MOST_EXAMPLES // 3, _SHORTLISTED_PAIRS // kernels))
    # What the tree loses to the ranker halves with four times the examples, so large tables get more.
    rows = min(len(data), len(data.problems) * _MOST_ROWS_A_PROBLEM)
    return max(extra_effort(parts.values()) * enough, rows * len(data.problems) / _LARGE_TABLE)


class _Distiller:
    def __init__(
        self, predictor: Predictor, data: Dataset, kernels: Sequence[Kernel], sampler: ProblemSampler
    ) -> None:
        self._predictor, self._data, self._kernels, self._sampler = predictor, data, kernels, sampler
        self._work = KernelWork(data.op, data.device, data.variants[0], kernels, data.sizes)
        # Weights for all problems, and how far behind the cheapest by those a winner can be, in log cost.
        self._overall: Array | None = None
        self._margin = np.inf

    def teach(self, count: int) -> dict[str, Any]:
        """Fit a draft tree to problems all over, then the final tree to more, many near its mistakes."""
        op, work, sampler = self._data.op, self._work, self._sampler
        sizes = np.vstack([self._data.sizes[:50], sampler.anywhere(min(count // 10, _FIRST_EXAMPLES))])
        first = self._examples(sizes, [])
        overall = self._overall = overall_weights(work, first)
        behind = self._behind(sizes, first.counts)[np.arange(len(sizes)), first.log_time.argmin(axis=1)]
        self._margin = _MARGIN + np.quantile(behind[np.isfinite(behind)], 0.995)
        tests = gates(op, self._kernels, sizes, first.efficiency)
        texts = [*tests, *formulas(self._data, self._kernels, sizes)]

        taught = self._examples(sampler.anywhere(count // 5), texts)
        draft = Student(work, overall, taught, len(tests), self._leaf_size(taught))
        sizes = np.vstack([sampler.anywhere(count // 4), self._disputed(draft, texts, count // 6)])
        tried = self._examples(sizes, texts)
        lost = np.minimum(regret(draft.efficiency(tried)), 1) * tried.efficiency.any(axis=1)
        useful = draft.most_useful(_FORMULAS) or [0]
        texts = [texts[place] for place in useful]
        lessons = [part._replace(inputs=part.inputs[:, useful]) for part in (taught, tried)]
        lessons.append(self._examples(sampler.near(sizes, lost + 0.001, 2 * count // 5), texts))

        del draft, taught, tried  # these take gigabytes
        student = self._student(_shuffled(lessons, sampler.rng), texts, len(tests))
        # A grid that was guessed from the timings may not hold beyond them.
        rough = self._margin > _ROUGH or (op.is_declared and not op.declaration.blocks)
        return student.to_json(texts, "1" if rough else sampler.reach(), _FULL_TRUST if rough else _TRUST)

    def _student(self, examples: Examples, texts: Sequence[str], tests: int) -> Student:
        assert self._overall is not None
        nudges = range(_NUDGES if self._costs_guide() else 0)
        nudged = (self._inputs(self._sampler.nudged(examples.sizes), texts) for _ in nudges)
        least = min(self._leaf_size(examples), max(_VISITED_LEAF, len(examples.sizes) // _MOST_LEAVES))
        return Student(self._work, self._overall, examples, tests, least, nudged)

    def _costs_guide(self) -> bool:
        return self._margin <= _ROUGH and not self._data.op.is_declared

    def _disputed(self, draft: Student, texts: Sequence[str], count: int) -> Array:
        """Return, of many problems, those on which the overall costs object most to the draft's pick.

        One of the two is wrong there, and finding such problems takes no word from the ranker.
        """
        used, found = set(draft.most_useful(len(texts))), []
        texts = [text if place in used else "0" for place, text in enumerate(texts)]
        for _ in range(_OFFERED if self._margin < _ROUGH else 1):
            sizes = self._sampler.anywhere(count, _DISPUTED_ACROSS)
            counts = self._work.counts(sizes)
            by_cost = Examples(sizes, self._inputs(sizes, texts), counts, self._behind(sizes, counts))
            found.append(sizes[np.argsort(draft.efficiency(by_cost), kind="stable")[: count // _OFFERED + 1]])
        return np.vstack(found)

    def _inputs(self, sizes: Array, texts: Sequence[str]) -> Array:
        return formula_table(self._data.op, [on_device(text, self._data.device) for text in texts], sizes)

    def _leaf_size(self, examples: Examples) -> int:
        """Return the fewest examples in a leaf, which is small where costs cannot tell problems apart."""
        return int(np.clip(len(examples.inputs) ** 0.5 / 6, 3, 12)) if self._costs_guide() else 3

    def _behind(self, sizes: Array, counts: Array) -> Array:
        assert self._overall is not None
        valid = valid_pairs(self._data.op, self._kernels, sizes)
        costs = np.where(valid, np.log(self._work.costs(counts, self._overall)), np.inf)
        return costs - costs.min(axis=1, keepdims=True, initial=1e3)

    def _examples(self, sizes: Array, texts: Sequence[str]) -> Examples:
        data, counts = self._data, self._work.counts(sizes)
        ask = partial(self._predictor.scores, data.variants[0], sizes, self._kernels, leaders_only=True)
        if self._margin > _ROUGH:
            scores = ask()
        else:
            # The ranker is spared the kernels that cannot win. They keep their distance by the overall costs.
            behind = self._behind(sizes, counts)
            among = contenders(behind, self._margin)
            scores = ask(among=among)
            scores = np.where(among, scores, scores.max(axis=1, keepdims=True) - behind)
        best = np.log(self._predictor.best_us(data.variants[0], sizes))
        return Examples(sizes, self._inputs(sizes, texts), counts, best[:, None].astype(np.float32) - scores)


def contenders(behind: Array, margin: float) -> Array:
    """Return the kernels that may win, given how far each is behind the cheapest by the overall costs.

    The margin counts from a runner-up. A kernel whose cost is far too low would otherwise shut out all
    others, and be taught as the winner.
    """
    place = min(_DOUBTED, behind.shape[1] - 1)
    runner_up = np.partition(behind, place, axis=1)[:, [place]]
    return np.isfinite(behind) & (behind <= runner_up + margin)


def _shuffled(lessons: list[Examples], rng: np.random.Generator) -> Examples:
    """Join and shuffle the examples, and empty `lessons` to free their memory."""
    examples = Examples(*map(np.concatenate, zip(*lessons, strict=True)))
    lessons.clear()
    return examples.take(rng.permutation(len(examples.sizes)))


def _best_first(predictor: Predictor, data: Dataset, sampler: ProblemSampler) -> tuple[list[int], int]:
    """Return all kernels' indices, best first, and how many of the first are worth choosing among."""
    whole = len(data.kernels) <= _WHOLE_POOL
    sizes = sampler.anywhere(
        200 if whole else max(100, min(_SURVEY_PAIRS // len(data.kernels), len(data), _MOST_SURVEYED))
    )
    efficiency = efficiency_of(-predictor.scores(data.variants[0], sizes, data.kernels, leaders_only=True))
    shortlist = greedy_subset(efficiency, _SHORTLIST)
    where_valid = efficiency.sum(axis=0) / (valid_pairs(data.op, data.kernels, sizes).sum(axis=0) + 1)
    order = list(dict.fromkeys([*shortlist, *np.argsort(-where_valid, kind="stable").tolist()]))
    return order, len(order) if whole else _SHORTLIST


def _measured_winners(data: Dataset, places: Array) -> list[list[int]]:
    winners = []
    for index, sizes in enumerate(data.sizes.tolist()):
        rows = data.rows_of(index)
        fastest = np.argsort(data.time_us[rows], kind="stable")[:_MEASURED_RANKING]
        fastest = fastest[~np.isnan(data.time_us[rows][fastest])]
        winners.append(sizes + places[data.kernel_index[rows][fastest]].tolist())
    return winners
