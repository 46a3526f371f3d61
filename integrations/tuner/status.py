"""Sums up what the tuner has done for each kernel, from the journals and the counts beside them."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, fields
from typing import Any

from tilepick.integrations.tuner.identity import Identity, label_of
from tilepick.integrations.tuner.journal import journals
from tilepick.integrations.tuner.records import Record
from tilepick.integrations.tuner.usage import Usage, stored_usage

_MOST_SIZES_SHOWN = 4


@dataclass(frozen=True)
class KernelStatus:
    """One version of a kernel on one card and compiler."""

    kernel: str
    module: str
    version: str
    card: str
    compiler: str
    sizes: dict[str, list[int]]  # the least and the greatest of each
    picks: dict[str, int]  # by how they were made
    timings: int
    seconds: float  # of tuning, with compiling
    extra_seconds: float  # the part of that which Triton would not have spent
    # Over the sizes that were raced against the configuration that Triton would have kept: its time over the
    # pick's.
    gain: float | None
    disagreements: list[dict[str, Any]]
    left_to_triton: str | None
    records: list[Record] = field(repr=False)

    def to_json(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.name != "records"}

    def telling_sizes(self) -> dict[str, list[int]]:
        """Returns a few sizes: first those that varied, and the kernel's own integers before tensors'."""
        ranked = sorted(
            self.sizes, key=lambda name: (len(set(self.sizes[name])) == 1, "." in name or name == "grid")
        )
        own = [name for name in ranked[1:] if "." not in name and name != "grid"]
        return {name: self.sizes[name] for name in [*ranked[:1], *own][:_MOST_SIZES_SHOWN]}


def kernel_statuses() -> list[KernelStatus]:
    found = []
    for journal in journals():
        records: dict[Identity, list[Record]] = defaultdict(list)
        for record in journal.read_new():
            records[record.identity._replace(module="")].append(record)
        usages = {usage.identity._replace(module=""): usage for usage in stored_usage(journal.folder)}
        for identity in dict.fromkeys([*records, *usages]):
            own = records[identity]
            found.append(_status(usages.get(identity) or Usage(own[0].identity), own))
    return sorted(found, key=lambda status: (status.card, status.compiler, status.module, status.kernel))


def _status(usage: Usage, records: list[Record]) -> KernelStatus:
    for record in records:
        usage.meet({name: [size] for name, size in record.problem.point.sizes.items()})
    raced = [x for x in records if x.baseline in x.times and x.pick in x.times]
    kept_us, picked_us = sum(x.times[x.baseline or ""] for x in raced), sum(x.times[x.pick] for x in raced)
    disagreements = [
        {"sizes": x.problem.point.sizes, "pick": label_of(x.pick), "others": list(map(label_of, others))}
        for x in records
        if (
            others := list(
                dict.fromkeys(
                    [*x.disagreed, *(n for n, (status, _) in x.failures.items() if status == "wrong")]
                )
            )
        )
    ]
    name, module, _, version, card, compiler = usage.identity
    return KernelStatus(
        *(name, module, version, card, compiler),
        sizes=usage.sizes,
        # A process that was killed has left its records, but not all of its counts.
        picks=dict(usage.picks | Counter(record.how for record in records)),
        timings=sum(len(record.times) for record in records),
        seconds=round(usage.seconds, 3),
        extra_seconds=round(usage.extra_seconds, 3),
        gain=round(kept_us / picked_us, 4) if raced else None,
        disagreements=disagreements,
        left_to_triton=usage.left_to_triton,
        records=records,
    )
