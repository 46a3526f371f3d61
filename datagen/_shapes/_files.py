"""Completes a workload file's problems with the requested variants."""

import warnings
from collections import Counter
from collections.abc import Sequence

from tilepick._device import Device
from tilepick._errors import InputError, TilepickWarning
from tilepick._problem import Problem, Variant
from tilepick.datagen._workloads import Workload, WorkloadSettings


def completed(
    workload: Workload, variants: Sequence[Variant], device: Device, settings: WorkloadSettings
) -> list[Problem]:
    """What a file states wins, then what the user chose, then what the file suggests, then the default."""
    kind, notes = workload.op.problem, list(workload.notes)
    suggested = {
        name: value
        for name, value in workload.suggested.items()
        if name not in settings.chosen
        and not settings.requested_only
        and (name != "dtype" or value in device.peak_tflops)
    }
    defaults = [dict(zip(kind.variant_fields, variant, strict=True)) | suggested for variant in variants]
    entries = workload.entries.values()
    problems = list(dict.fromkeys(kind(**default | entry) for default in defaults for entry in entries))
    if settings.requested_only:
        others = Counter(" ".join(p.variant) for p in problems if p.variant not in variants)
        problems = [problem for problem in problems if problem.variant in variants]
        if not problems:
            raise InputError(
                f"{workload.path} has only {', '.join(others)} problems, "
                f"not {', '.join(map(' '.join, variants))}; use a model trained for those"
            )
        notes += [
            f"left out the {name} problems ({n}): no such model is in use" for name, n in others.items()
        ]
    else:
        for name in sorted(settings.chosen):
            if stated := {getattr(p, name) for p in problems} - {default[name] for default in defaults}:
                notes.append(f"--{name} does not change the problems that state {', '.join(sorted(stated))}")
    for note in notes:
        # A note quotes the file, which must not steer the terminal.
        text = note if note.isprintable() else ascii(note)
        warnings.warn(f"{workload.path}: {text}", TilepickWarning, stacklevel=1)
    return problems
