"""The other kernels' speed, and the picks', beside the vendor's library."""

from collections.abc import Iterator, Sequence
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from tilepick.models.dataset import Dataset
from tilepick.pipelines.bands import M_BANDS
from tilepick.pipelines.evaluate import unseen_mask
from tilepick.pipelines.report._html import Html, folded, note, table
from tilepick.selection.model_folder import ModelFolder
from tilepick.selection.overrides import Overrides
from tilepick.selection.selector import TreeSelector

_HEADER = ("", "problems", "best other kernel", "it wins", "unseen", "pick, vendor barred", "pick")
_ABSENT = "Not compared: no problem here has a time for both the vendor's library and another kernel."
_REMEDY = "`tilepick datagen --backend torch` adds the vendor's."


class _Speedups(NamedTuple):
    """The vendor's time on one problem over that of some kernel; None where that kernel has no time."""

    m: int
    best: float
    unseen: bool
    own_pick: float | None
    pick: float | None


def against_vendor(model: ModelFolder, data: Dataset) -> list[Html]:
    parts: list[Html] = []
    if any(map(data.op.is_vendors, data.kernels)):
        for variant, part in sorted(data.by_variant(), key=lambda pair: -len(pair[1].problems)):
            if found := list(_speedups(model, part)):
                label = f"{data.op.problem.label(variant)}: {len(found):,} problems"
                parts.append(folded(label, table(_HEADER, _rows(found)), shown=not parts))
    if not parts:
        return [note(f"{_ABSENT} {_REMEDY}" if data.op.vendor_prefix else _ABSENT)]
    return [
        note(
            "Geometric means of the vendor's time over the kernel's, so above 1 is faster than the vendor. "
            "The best other kernel is a ceiling, known only by measuring. Picks are shown only for problems "
            "that the model has not seen; those with no time are counted and not averaged."
        ),
        *parts,
    ]


def _speedups(model: ModelFolder, data: Dataset) -> Iterator[_Speedups]:
    """Yield the speed-ups on each problem of `data`, which holds one variant."""
    (variant,) = data.variants
    selector = TreeSelector(model, variant, "model", Overrides()) if variant in model.variants else None
    vendors = {kernel.name for kernel in data.kernels if data.op.is_vendors(kernel)}
    for index, (problem, unseen) in enumerate(zip(data.problems, unseen_mask(model, data), strict=True)):
        rows = data.rows_of(index)
        pairs = zip(data.kernel_index[rows].tolist(), data.time_us[rows].tolist(), strict=True)
        times = {data.kernels[kernel].name: time for kernel, time in pairs if not np.isnan(time)}
        if not (times.keys() & vendors and times.keys() - vendors):
            continue
        theirs = min(times[name] for name in times.keys() & vendors)
        speedups = {name: theirs / time for name, time in times.items()}
        ranked = (
            [selector.names[i] for i in selector.candidates(problem.sizes)] if selector and unseen else []
        )
        yield _Speedups(
            m=problem.as_dict()["m"],
            best=max(speedups[name] for name in times.keys() - vendors),
            unseen=bool(unseen),
            own_pick=speedups.get(next((name for name in ranked if name not in vendors), "")),
            pick=speedups.get(next(iter(ranked), "")),
        )


def _rows(found: Sequence[_Speedups]) -> Iterator[list[object]]:
    for label, (low, high) in M_BANDS.items():
        if band := [entry for entry in found if low <= entry.m <= high]:
            unseen = [entry for entry in band if entry.unseen]
            yield [
                label,
                len(band),
                _mean([entry.best for entry in band]),
                f"{sum(entry.best > 1 for entry in band) / len(band):.0%}",
                len(unseen),
                _mean([entry.own_pick for entry in unseen]),
                _mean([entry.pick for entry in unseen]),
            ]


def _mean(speedups: Sequence[float | None]) -> str:
    timed = [speedup for speedup in speedups if speedup is not None]
    mean = f"{geometric_mean(timed):.2f}×" if timed else "-"
    return mean if len(timed) == len(speedups) else f"{mean} ({len(speedups) - len(timed)} with no time)"
