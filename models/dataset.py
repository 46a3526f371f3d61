"""Measurements from one device, as arrays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tilepick.devices.description import Device
from tilepick.features.matrix import Array
from tilepick.kernel import Kernel
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem, Variant


class Row(NamedTuple):
    problem: Problem
    kernel: Kernel
    time_us: float
    faulty: bool = False


@dataclass(frozen=True)
class Dataset:
    """A dataset has a row for each kernel that was measured on each problem.

    Rows are sorted by problem, and no pair appears twice.
    """

    op: Op
    device: Device
    problems: Sequence[Problem]
    kernels: Sequence[Kernel]
    problem_index: Array
    kernel_index: Array
    time_us: Array  # NaN for a failure
    faulty: Array  # a failure that casts doubt on the kernel itself: wrong, crashed or unbuildable
    provenance: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # Problems whose one row is the winner of a search made elsewhere.
    winners_alone: Set[Problem] = frozenset()
    # By problem and kernel, the rows of aiter's tables as they were imported, in JSON.
    originals: Mapping[tuple[Problem, str], str] = field(default_factory=dict)
    # Problems whose rows are their few fastest kernels. Any other was slower, or could not run.
    shortlisted: Set[Problem] = frozenset()

    @classmethod
    def from_rows(cls, op: Op, device: Device, rows: Sequence[Row]) -> Dataset:
        problems: dict[Problem, int] = {}
        kernels = {row.kernel.name: row.kernel for row in rows}
        places = {name: place for place, name in enumerate(kernels)}
        problem_index = np.array([problems.setdefault(row.problem, len(problems)) for row in rows], np.int32)
        order = np.argsort(problem_index, kind="stable")
        return cls(
            op,
            device,
            list(problems),
            list(kernels.values()),
            problem_index[order],
            np.array([places[row.kernel.name] for row in rows], np.int32)[order],
            np.array([row.time_us for row in rows], float)[order],
            np.array([row.faulty for row in rows], bool)[order],
        )

    def rows(self) -> list[Row]:
        columns = (self.problem_index, self.kernel_index, self.time_us, self.faulty)
        values = zip(*(column.tolist() for column in columns), strict=True)
        return [Row(self.problems[p], self.kernels[k], time, faulty) for p, k, time, faulty in values]

    def __len__(self) -> int:
        return len(self.time_us)

    @cached_property
    def sizes(self) -> Array:
        """Return the sizes of the problems, one row each."""
        return np.array([problem.sizes for problem in self.problems], np.int64)

    @cached_property
    def variants(self) -> list[Variant]:
        return sorted({problem.variant for problem in self.problems})

    @cached_property
    def winner_only(self) -> Array:
        """Say for each problem whether it is among `winners_alone`."""
        return np.array([problem in self.winners_alone for problem in self.problems], bool)

    @cached_property
    def is_shortlisted(self) -> Array:
        """Say for each problem whether it is among `shortlisted`."""
        return np.array([problem in self.shortlisted for problem in self.problems], bool)

    @cached_property
    def best_us(self) -> Array:
        """Return each problem's best time, or NaN where every kernel failed."""
        best = np.full(len(self.problems), np.nan)
        np.fmin.at(best, self.problem_index, self.time_us)
        return best

    @cached_property
    def efficiency(self) -> Array:
        """Return for each row the problem's best time over its own, or 0 for a failure."""
        return np.nan_to_num(self.best_us[self.problem_index] / self.time_us)

    @cached_property
    def _starts(self) -> Array:
        return np.searchsorted(self.problem_index, np.arange(len(self.problems) + 1))

    def rows_of(self, problem: int) -> slice:
        return slice(self._starts[problem], self._starts[problem + 1])

    def with_rows(self, keep: Array) -> Dataset:
        """Return the rows that a mask keeps. Problems and kernels left with no row are dropped."""
        problems, problem_index = np.unique(self.problem_index[keep], return_inverse=True)
        kernels, kernel_index = np.unique(self.kernel_index[keep], return_inverse=True)
        return replace(
            self,
            problems=[self.problems[index] for index in problems],
            kernels=[self.kernels[index] for index in kernels],
            problem_index=problem_index.astype(np.int32),
            kernel_index=kernel_index.astype(np.int32),
            time_us=self.time_us[keep],
            faulty=self.faulty[keep],
        )

    def with_problems(self, keep: Array) -> Dataset:
        return self.with_rows(keep[self.problem_index])

    def by_variant(self) -> Iterator[tuple[Variant, Dataset]]:
        for variant in self.variants:
            yield variant, self.with_problems(np.array([p.variant == variant for p in self.problems]))
