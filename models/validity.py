"""Decides which kernels a model may name, and on which problems."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tilepick.features.matrix import Array
from tilepick.features.names import has_exact_rules
from tilepick.formula import function
from tilepick.kernel import Kernel, Rule, multiple_of
from tilepick.models.dataset import Dataset
from tilepick.models.setting_limits import SettingLimits
from tilepick.models.winners.rules import Spans, rules_from_wins
from tilepick.ops.op import Op
from tilepick.ops.problem import Variant

_WHY = "it was never seen to work otherwise"
_COARSEST_STEP = 256
# Gaps in a table imply a rule when chance would leave them so neatly less often than this.
_CHANCE = 1e-4
# A wrong result is put down to a rule only when it shows this often.
_FAULTS_FOR_A_PATTERN = 3


def evaluate_formula(op: Op, text: str, sizes: Array) -> Array:
    """Return a formula for each row of sizes, in doubles as an exported header computes it."""
    return np.broadcast_to(function(text, op.problem.size_fields)(*sizes.T.astype(float, "C")), len(sizes))


def formula_table(op: Op, texts: Sequence[str], sizes: Array) -> Array:
    """Evaluate formulas in single precision, as problems × formulas."""
    table, columns = np.empty((len(texts), len(sizes)), np.float32), sizes.T.astype(float, "C")
    for row, text in zip(table, texts, strict=True):
        row[:] = function(text, op.problem.size_fields)(*columns)
    return np.ascontiguousarray(table.T)


def valid_pairs(op: Op, kernels: Sequence[Kernel], sizes: Array) -> Array:
    """Return a boolean for each problem (row) and kernel (column)."""
    tests = {rule.test for kernel in kernels for rule in kernel.rules}
    holds = {test: evaluate_formula(op, test, sizes) for test in tests}
    valid = np.ones((len(kernels), len(sizes)), bool)
    for row, kernel in zip(valid, kernels, strict=True):
        for rule in kernel.rules:
            row &= holds[rule.test]
    return valid.T


def screened_parts(data: Dataset) -> dict[Variant, Dataset]:
    """Return each variant's data, less the kernels that cannot be trusted and the rows that rules exclude.

    A kernel's own rules are exact and always stand. Where the data shows a limit that they do not state,
    a rule is added that keeps the kernel to what it was seen to run. A limit that one variant shows also
    holds in each other whose timed rows do not break it.
    """
    parts = dict(data.by_variant())
    judges = {v: SettingLimits(p, valid_pairs(p.op, p.kernels, p.sizes)) for v, p in parts.items()}
    found = [(v, x, judge.tells_kernels_apart(x)) for v, judge in judges.items() for x in judge.shown()]
    code = {variant: _code_names(part) for variant, part in parts.items()} if found else {}
    observed: dict[Variant, list[list[Rule] | None]] = {}
    for variant, judge in judges.items():
        # Where every kernel failed, the cause may be anything in their code, so other code is not bound.
        related = {other for other in code if code[other] & code[variant]}
        limits = list(dict.fromkeys(x for other, x, is_telling in found if is_telling or other in related))
        parts[variant] = _with_rules(parts[variant], judge.rules(limits))
        observed[variant] = _each_kernels_rules(parts[variant], judge.spans(limits))
    shared: dict[str, list[Rule]] = {}
    for variant, part in parts.items():
        for kernel, rules in zip(part.kernels, observed[variant], strict=True):
            if (shown := [rule for rule in rules or () if rule.why == _WHY]) and not has_exact_rules(kernel):
                shared.setdefault(kernel.name, []).extend(shown)
    return {variant: _screened(part, observed[variant], shared) for variant, part in parts.items()}


def _code_names(data: Dataset) -> set[str]:
    """Return the kernels' names without their settings."""
    return {re.sub(r"(config_)?\w+=[^,]*,?", "", kernel.name) for kernel in data.kernels}


def screened(data: Dataset) -> Dataset:
    """Screen data that holds one variant."""
    (part,) = screened_parts(data).values()
    return part


def _screened(
    data: Dataset, observed: Sequence[list[Rule] | None], shared: Mapping[str, list[Rule]]
) -> Dataset:
    """Apply each kernel's observed rules, and those `shared` by other variants that its timings obey."""
    added = []
    for kernel, rules, rows in zip(data.kernels, observed, _rows_by_kernel(data), strict=True):
        others = [rule for rule in shared.get(kernel.name, ()) if rule not in (rules or ())]
        timed = data.sizes[data.problem_index[rows[~np.isnan(data.time_us[rows])]]] if others else data.sizes
        added.append([*(rules or ()), *(x for x in others if evaluate_formula(data.op, x.test, timed).all())])
    data, trusted = _with_rules(data, added), np.array([rules is not None for rules in observed])
    valid = valid_pairs(data.op, data.kernels, data.sizes) & trusted
    return data.with_rows(valid[data.problem_index, data.kernel_index])


def _with_rules(data: Dataset, added: Sequence[Sequence[Rule]]) -> Dataset:
    kernels = [
        replace(kernel, rules=kernel.rules + tuple(dict.fromkeys(rules))) if rules else kernel
        for kernel, rules in zip(data.kernels, added, strict=True)
    ]
    return replace(data, kernels=kernels)


def _rows_by_kernel(data: Dataset) -> list[Array]:
    order = np.argsort(data.kernel_index, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(data.kernel_index[order])) + 1)


def _each_kernels_rules(data: Dataset, spans: Sequence[Spans]) -> list[list[Rule] | None]:
    valid = valid_pairs(data.op, data.kernels, data.sizes)[data.problem_index, data.kernel_index]
    steps = np.minimum(data.sizes & -data.sizes, _COARSEST_STEP)
    return [
        _observed_rules(data, steps, kernel, rows[valid[rows]], span)
        for kernel, rows, span in zip(data.kernels, _rows_by_kernel(data), spans, strict=True)
    ]


def _observed_rules(
    data: Dataset, steps: Array, kernel: Kernel, rows: Array, spans: Spans
) -> list[Rule] | None:
    """Return the rules that a kernel's rows imply, or None if it never worked or has an unexplained fault."""
    worked = ~np.isnan(data.time_us[rows])
    if not worked.any():
        return None
    good, failed = data.problem_index[rows[worked]], data.problem_index[rows[~worked]]
    exact = has_exact_rules(kernel)
    # A table of winners may hold a problem twice, which shows no more of either kernel.
    only_wins = max(data.winner_only[good].mean(), data.winner_only.mean()) > 0.5
    from_wins = rules_from_wins(data, kernel, good, spans) if only_wins and not exact else []
    if len(good) == len(data.problems):
        return from_wins
    faulty = data.problem_index[rows[data.faulty[rows]]]
    names, rules = data.op.problem.size_fields, []
    # Each alignment that all successes share, with the problems that it would rule out.
    alignments = {
        rule: steps[:, column] < step
        for column, step in enumerate(steps[good].min(axis=0))
        for rule in multiple_of(names[column], int(step), _WHY)
    }
    bounds = {}
    for name, sizes in zip(names, data.sizes.T, strict=True):
        bounds[Rule(f"{name} <= {sizes[good].max()}", _WHY)] = sizes > sizes[good].max()
        bounds[Rule(f"{name} >= {sizes[good].min()}", _WHY)] = sizes < sizes[good].min()
    # A user's kernel may well hold only over a range of sizes. It is kept from every side on which it erred.
    if data.op.is_declared and not _explained(faulty, alignments):
        rules += [rule for rule, out in bounds.items() if out[faulty].any()]
    excuses = alignments | {rule: bounds[rule] for rule in rules}
    if len(faulty) and (len(faulty) < _FAULTS_FOR_A_PATTERN or not _explained(faulty, excuses)):
        return None
    if not (exact or only_wins):
        # Gaps that its rules already account for imply nothing more.
        able = valid_pairs(data.op, [kernel], data.sizes)[:, 0]
        # Where only the few fastest are listed, a kernel that cannot run is absent, and shows no failure.
        limits = alignments | bounds if data.is_shortlisted[good].mean() > 0.5 else alignments
        rules += [rule for rule, out in limits.items() if (1 - out[able].mean()) ** len(good) < _CHANCE]
    # Greedily, the fewest rules that account for the failures. Faults go first.
    for unexplained, candidates in ((faulty, excuses), (failed, alignments | bounds)):
        for rule in rules:
            unexplained = unexplained[~(alignments | bounds)[rule][unexplained]]
        while counts := {rule: n for rule, out in candidates.items() if (n := out[unexplained].sum())}:
            rules.append(max(counts, key=counts.__getitem__))
            unexplained = unexplained[~candidates[rules[-1]][unexplained]]
    return rules + from_wins


def _explained(problems: Array, rules: dict[Rule, Array]) -> bool:
    return bool(rules) and bool(np.any([out[problems] for out in rules.values()], axis=0).all())
