"""Defines the settings that a workload reader is given, and the workload that it fills in."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tilepick.ops.op import Op
from tilepick.ops.problem import Variant

# A problem's fields by name. Those that a file does not state are absent.
Fields = dict[str, Any]
Key = tuple[tuple[str, ...], tuple[Any, ...]]


class Record(NamedTuple):
    """Holds what one line of a log says."""

    op: str
    fields: Fields
    calls: int = 1


@dataclass(frozen=True)
class WorkloadSettings:
    """Says how a model is served, and how firm the requested variants are. Empty means not given."""

    tp: int | None = None
    tokens: tuple[int, ...] = ()
    context: tuple[int, ...] = ()
    # Variant fields that the user chose, as against those left to their defaults.
    chosen: frozenset[str] = frozenset()
    # Asked about each variant that a file brings up and that was not requested.
    has_kernels: Callable[[Variant], bool] = field(default=lambda variant: True)


@dataclass
class Workload:
    path: Path
    op: Op
    # Keyed by their content, as a log repeats a few problems millions of times.
    entries: dict[Key, Fields] = field(default_factory=dict)
    calls: Counter[Key] = field(default_factory=Counter)
    # Variant fields that the file suggests. Unlike those in `entries`, they yield to the user's choice.
    suggested: Fields = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # what was left out or assumed
    is_model: bool = False

    def add(self, fields: Fields, calls: int = 1) -> Key:
        """Count the calls of a problem, or raise an InputError if the fields make none."""
        stated = {name: value for name, value in fields.items() if value is not None}
        problem = self.op.problem(**stated)
        return self.add_checked(tuple(stated), tuple(getattr(problem, name) for name in stated), calls)

    def add_checked(self, names: tuple[str, ...], values: tuple[Any, ...], calls: int = 1) -> Key:
        """Count the calls of fields that are known to make a problem, and are spelt as it spells them."""
        self.entries.setdefault((names, values), dict(zip(names, values, strict=True)))
        self.calls[names, values] += calls
        return names, values

    def note_unstated(self, name: str) -> None:
        if count := sum(name not in entry for entry in self.entries.values()):
            self.notes.append(f"no {name} is stated for {count} of its problems, so --{name} applies")
