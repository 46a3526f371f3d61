"""Completes a workload file's problems with the requested variants."""

import warnings
from collections import Counter
from collections.abc import Sequence

from tilepick.datagen.workloads import Workload, WorkloadSettings
from tilepick.datagen.workloads.workload import Fields
from tilepick.errors import InputError, TilepickWarning
from tilepick.ops.problem import Problem, Variant, unchecked


def completed(
    workload: Workload, variants: Sequence[Variant], settings: WorkloadSettings
) -> Counter[Problem]:
    """Give each entry its whole variant, and return the calls of each problem.

    What a file states wins, then what the user chose, then what the file suggests, then the default.
    """
    kind, notes = workload.op.problem, list(workload.notes)
    defaults = [dict(zip(kind.variant_fields, variant, strict=True)) for variant in variants]
    for name, value in workload.suggested.items():
        changed = [default | {name: value} for default in defaults]
        if name not in settings.chosen and all(settings.has_kernels(tuple(d.values())) for d in changed):
            defaults = changed
    # A problem that states its variant comes up once for each default, and is counted once.
    made = dict.fromkeys(
        (_problem(kind, default | entry), key)
        for default in defaults
        for key, entry in workload.entries.items()
    )
    problems: Counter[Problem] = Counter()
    for problem, key in made:
        problems[problem] += workload.calls[key]
    counts = Counter(problem.variant for problem in problems)
    # One fp32 call in a trace must not stop the rest from being measured.
    lacking = [variant for variant in counts if variant not in variants and not settings.has_kernels(variant)]
    if len(lacking) == len(counts):
        raise InputError(
            f"{workload.path} has only {', '.join(map(kind.label, lacking))} problems, for which no kernels "
            "are in use here; to take just its sizes, cut the other columns from `tilepick shapes FILE`"
        )
    if lacking:
        problems = Counter({p: calls for p, calls in problems.items() if p.variant not in lacking})
    notes += [
        f"left out the {kind.label(v)} problems ({counts[v]}): no such kernels are in use" for v in lacking
    ]
    for name in sorted(settings.chosen):
        if stated := {getattr(p, name) for p in problems} - {default[name] for default in defaults}:
            notes.append(f"--{name} does not change the problems that state {', '.join(sorted(stated))}")
    for note in notes:
        # A note quotes the file, which must not steer the terminal.
        text = note if note.isprintable() else ascii(note)
        warnings.warn(f"{workload.path}: {text}", TilepickWarning, stacklevel=1)
    return problems


def _problem(kind: type[Problem], fields: Fields) -> Problem:
    """Make a problem of checked fields without a second check, which takes seconds for a large file."""
    if len(fields) < len(kind.size_fields) + len(kind.variant_fields):
        return kind(**fields)
    return unchecked(kind, fields.items())
