"""Counts how a kernel's picks were made and how long that took, over all runs, for `tilepick status`."""

import fcntl
import json
import os
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.util import Finalize
from pathlib import Path

from tilepick.integrations.tuner.identity import Identity, digest
from tilepick.integrations.tuner.journal import Journal, writing
from tilepick.integrations.tuner.problems import TunedProblem

_SAVE_SECONDS = 5.0


@dataclass
class Usage:
    identity: Identity
    picks: Counter[str] = field(default_factory=Counter)  # by how they were made
    sizes: dict[str, list[int]] = field(default_factory=dict)  # the least and the greatest of each
    seconds: float = 0.0
    extra_seconds: float = 0.0  # the part that Triton would not have spent
    left_to_triton: str | None = None  # the reason, if any call was

    def meet(self, sizes: dict[str, list[int]]) -> None:
        for name, values in sizes.items():
            both = [*self.sizes.get(name, ()), *values]
            self.sizes[name] = [min(both), max(both)]

    def add(self, other: "Usage") -> None:
        self.picks += other.picks
        self.meet(other.sizes)
        self.seconds += other.seconds
        self.extra_seconds += other.extra_seconds
        self.left_to_triton = other.left_to_triton or self.left_to_triton


class UsageLog:
    """Adds this process's counts to the stored ones every few seconds, and when it ends."""

    def __init__(self, identity: Identity, journal: Journal) -> None:
        self._path = journal.folder / f"usage-{digest(identity._replace(module=''))}.json"
        self._unsaved, self._saved_at, self._process = Usage(identity), -_SAVE_SECONDS, 0

    def note(
        self,
        problem: TunedProblem,
        how: str | None,
        seconds: float,
        is_extra: bool,
        left_to_triton: str | None = None,
    ) -> None:
        identity = self._unsaved.identity
        if self._process != os.getpid():
            # A fork starts afresh. Unlike atexit, this runs in the children of multiprocessing too.
            self._process, self._unsaved = os.getpid(), Usage(identity)
            Finalize(None, self._save, exitpriority=0)
        sizes = {name: [size] for name, size in problem.point.sizes.items()}
        picks = Counter([how] if how else [])
        self._unsaved.add(Usage(identity, picks, sizes, seconds, seconds * is_extra, left_to_triton))
        if not is_extra or time.monotonic() - self._saved_at > _SAVE_SECONDS:
            self._save()

    def _save(self) -> None:
        unsaved, self._unsaved = self._unsaved, Usage(self._unsaved.identity)
        self._saved_at = time.monotonic()
        if unsaved == self._unsaved:
            return
        with writing():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with os.fdopen(
                os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666), "r+", errors="replace"
            ) as file:
                try:
                    fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except (BlockingIOError, PermissionError):
                    self._unsaved.add(unsaved)
                    return
                except OSError:  # the file system has no locks
                    pass
                total = _parsed(file.read()) or Usage(unsaved.identity)
                total.add(unsaved)
                file.seek(0)
                json.dump(vars(total) | {"identity": total.identity._asdict()}, file)
                file.truncate()


def stored_usage(folder: Path) -> list[Usage]:
    return [
        usage
        for path in sorted(folder.glob("usage-*.json"))
        if (usage := _parsed(path.read_text(errors="replace")))
    ]


def _parsed(text: str) -> Usage | None:
    """These are only counts, so a file that is damaged starts again."""
    with suppress(ValueError, TypeError, LookupError, AttributeError):
        stored = json.loads(text)
        usage = Usage(Identity(**stored["identity"]))
        usage.add(Usage(**stored | {"picks": Counter(stored["picks"])}))
        return usage
    return None
