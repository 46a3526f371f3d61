"""Where a kernel's records are kept: a file of lines, to which any number of processes add."""

import fcntl
import json
import os
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tilepick.home import home
from tilepick.integrations.tuner.identity import Identity
from tilepick.integrations.tuner.records import Record
from tilepick.integrations.tuner.trouble import warn_once

FORMAT = 1
_JOURNAL = "journal.jsonl"
# A process that tunes shows signs of life far more often than this. One that is stopped is not waited for.
_SILENCE_SECONDS, _LONGEST_WAIT_SECONDS, _POLL_SECONDS = 10, 600, 0.02


def journals() -> list["Journal"]:
    return [Journal(folder) for folder in sorted((home() / "tuner").glob("*-*")) if folder.is_dir()]


class Journal:
    """One kernel's code has one, for all cards and compilers.

    A line is a record in JSON with its checksum.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self._read_bytes = folder, 0

    @classmethod
    def of(cls, identity: Identity) -> "Journal":
        name = re.sub(r"\W", "_", identity.name, flags=re.ASCII)[:100]
        return cls(home().absolute() / "tuner" / f"{name}-{identity.code}")

    def read_new(self) -> list[Record]:
        """Returns the records that were added since the last call. A line that is damaged is passed over."""
        try:
            with (self.folder / _JOURNAL).open("rb") as file:
                file.seek(self._read_bytes)
                *lines, _ = file.read().split(b"\n")
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            warn_once(
                "damage", f"what was learned in {self.folder} cannot be read, so it is tuned again: {error}"
            )
            return []
        self._read_bytes += sum(len(line) + 1 for line in lines)
        records = []
        for line in filter(None, lines):
            try:
                records.append(_decode(line))
            except ValueError as error:
                warn_once(
                    "damage", f"part of {self.folder / _JOURNAL} is passed over, and tuned again: {error}"
                )
        return records

    def add(self, record: Record) -> None:
        content = _text(record.to_json())
        # The first line break ends whatever a killed process left half written.
        line = f'\n{{"format":{FORMAT},"crc32":{zlib.crc32(content.encode())},"record":{content}}}\n'
        with writing():
            self.folder.mkdir(parents=True, exist_ok=True)
            with (self.folder / _JOURNAL).open("ab", buffering=0) as file:
                file.write(line.encode())

    @contextmanager
    def turn(self, wait: bool) -> Iterator[bool]:
        """Lets one process at a time tune the kernel, so that the others find its binaries and its records.

        Yields whether to go ahead, which with `wait` is always so in the end. Threads never wait for each
        other.
        """
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self._lock, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError:
            descriptor = None
        try:
            yield descriptor is None or self._acquire(descriptor, wait)
        finally:
            if descriptor is not None:
                os.close(descriptor)

    def show_life(self) -> None:
        with suppress(OSError):
            os.utime(self._lock)

    @property
    def _lock(self) -> Path:
        return self.folder / "turn.lock"

    def _acquire(self, descriptor: int, wait: bool) -> bool:
        started = time.time()
        while True:
            try:
                fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                if not wait:
                    return False
                time.sleep(_POLL_SECONDS)
                # Whoever has just taken the lock needs a moment to show it.
                waited, silence = time.time() - started, time.time() - os.fstat(descriptor).st_mtime
                if waited < _LONGEST_WAIT_SECONDS and (waited < 1 or silence < _SILENCE_SECONDS):
                    continue
            except OSError:  # the file system has no locks
                pass
            else:
                self.show_life()
            return True


@contextmanager
def writing() -> Iterator[None]:
    """A folder that cannot be written must not cost the program its launch."""
    try:
        yield
    except OSError as error:
        warn_once("disk", f"what is learned is not being kept in {home()}: {error}")


def _text(stored: object) -> str:
    return json.dumps(stored, separators=(",", ":"))


def _decode(line: bytes) -> Record:
    stored = json.loads(line)
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise ValueError("a line is of another format")
    if stored.get("crc32") != zlib.crc32(_text(stored.get("record")).encode()):
        raise ValueError("a line's checksum is wrong")
    return Record.from_json(stored["record"])
