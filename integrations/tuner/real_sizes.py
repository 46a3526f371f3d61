"""Gives `tilepick train` the races at sizes that Triton's key leaves out.

The tuner writes each key's first race to a data folder whose fields are the key. Which other sizes vary is
known only later, so those races go to a second folder, with the few more fields that tell them apart.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress

from tilepick.datagen.store.folder import list_parts
from tilepick.devices.description import Device
from tilepick.errors import TilepickError
from tilepick.integrations.tuner.journal import journals
from tilepick.integrations.tuner.records import Record
from tilepick.integrations.tuner.tables import add_part, settings_of, stated
from tilepick.selection.recordings import Recording


def tabulate_real_sizes() -> set[Recording]:
    """Brings the second folders up to date. Returns the recordings whose races they all hold, and more."""
    outdone, current = set[Recording](), set[Recording]()
    for journal in journals():
        by_key: dict[Recording, list[Record]] = defaultdict(list)
        for record in (record for record in journal.read_new() if record.times):
            shape = stated(record.identity.name, settings_of(record), record.problem)
            by_key[shape.recording(record.identity)].append(record)
        for recording, records in by_key.items():
            # A folder that is at fault is reported when it is trained.
            with suppress(TilepickError, OSError):
                devices = {part.device.name: part.device for part in list_parts(recording.data)}
                if devices and (others := _telling_sizes(records)):
                    current.add(wider := _tabulate(records, others, list(devices.values())))
                    # Another size may have come to vary since the last time.
                    outdone |= {recording, *_noted(recording, wider)}
    return outdone - current


def _telling_sizes(records: Sequence[Record]) -> list[str]:
    """Returns few sizes that, with the key, tell the problems apart. The kernel's own integers come first."""

    def distinct(names: Collection[str]) -> int:
        problems = (record.problem for record in records)
        return len({repr([x.key, x.dtypes, [x.others[name] for name in names]]) for x in problems})

    sizes = [record.problem.point.sizes for record in records]
    offered, chosen = (
        [name for name in records[0].problem.others if all(name in x for x in sizes)],
        list[str](),
    )
    for names in [name for name in offered if "." not in name and name != "grid"], offered:
        while names and distinct(
            [*chosen, best := max(names, key=lambda x: distinct([*chosen, x]))]
        ) > distinct(chosen):
            chosen.append(best)
    return chosen


def _tabulate(records: Sequence[Record], others: Sequence[str], devices: Sequence[Device]) -> Recording:
    """A further size has a default, so that `select` still takes the key alone."""
    first, settings = records[0], {setting for record in records for setting in settings_of(record)}
    defaults = {name: first.problem.others[name] for name in others}
    shaped = [(x, stated(first.identity.name, settings, x.problem, defaults)) for x in records]
    recording = shaped[0][1].recording(first.identity)
    for device in devices:
        own = [pair for pair in shaped if len(devices) == 1 or _is_of(pair[0], device)]
        parts = [part for part in list_parts(recording.data) if part.device.name == device.name]
        rows = sum(len({*x.times, *x.failures, *x.pruned}) for x, _ in own)
        if rows > sum(part.rows for part in parts):
            add_part(own, device)
            for part in parts:
                part.path.unlink()
    return recording


def _is_of(record: Record, device: Device) -> bool:
    card = record.identity.card
    return card == device.name or (device.card in card and f"({device.compute_units} units)" in card)


def _noted(recording: Recording, wider: Recording) -> list[Recording]:
    """Returns every wider folder that a recording has had."""
    note = recording.folder / "wider.txt"
    names = {*(note.read_text().split() if note.exists() else ()), wider.folder.name}
    note.write_text("\n".join(sorted(names)))
    return [Recording.named(name) for name in names]
