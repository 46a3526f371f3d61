"""Changes a data folder in steps that a kill cannot cut in half, one process at a time."""

import fcntl
import os
import re
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import Enum
from pathlib import Path

from tilepick.errors import InputError
from tilepick.home import write_atomically

# A part is named for its run.
PART_NAME = re.compile(r"\d{8}T\d{6}Z-[0-9a-f]{8}-")
_LOCK = ".lock"
_MOUNTS = Path("/proc/self/mountinfo")
# Shared file systems on which `flock` may succeed without asking the server.
_LOCAL_LOCKS = re.compile(
    r" - (?:fuse\.|beegfs |.*[ ,](?:nolock|local_lock=(?:all|flock)|localflock|nobrl)\b)"
)
_PATIENCE_SECONDS = 1.0


class Lock(Enum):
    HELD = "held"
    BUSY = "another process has it, and may be stopped"
    UNSUPPORTED = "the file system has no locks, or none that other hosts see"


@contextmanager
def locked(folder: Path) -> Iterator[Lock]:
    """Waits only briefly. The file stays empty, so parquet readers pass over it."""
    path = folder / _LOCK
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except PermissionError:
        if not path.exists():
            raise
        descriptor = os.open(path, os.O_RDONLY)  # another user made it
    try:
        lock = _acquire(descriptor)
        yield Lock.UNSUPPORTED if lock is Lock.HELD and _has_local_locks(descriptor) else lock
    finally:
        os.close(descriptor)


def _acquire(descriptor: int) -> Lock:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.005)
        except OSError:
            return Lock.UNSUPPORTED
        else:
            return Lock.HELD
    return Lock.BUSY


def _has_local_locks(descriptor: int) -> bool:
    device = os.fstat(descriptor).st_dev
    try:
        mounts = _MOUNTS.read_text(errors="replace").splitlines()
    except OSError:
        return False
    number = f"{os.major(device)}:{os.minor(device)}"
    return any(line.split()[2] == number and _LOCAL_LOCKS.search(line) for line in mounts)


def publish(path: Path, content: bytes) -> None:
    with staged(path, content) as commit:
        commit()


@contextmanager
def staged(path: Path, content: bytes) -> Iterator[Callable[[], None]]:
    """Puts `content` on the disk, and yields the step that makes it `path`.

    Polars fails on any temporary file in a folder, unless it is empty. So the file has no name while it is
    written, or else a name beside the folder. Only if it can have neither is it a hidden file inside.
    """
    name = f"{_partial_prefix(path.parent)}{os.urandom(8).hex()}.partial"
    beside, inside = path.parent.resolve().parent / name, path.with_name(name)
    with ExitStack() as stack:
        folder = os.open(path.parent, os.O_RDONLY)
        stack.callback(os.close, folder)
        stack.callback(_discard, beside, inside)
        unnamed = _open_unnamed(path.parent)
        file = stack.enter_context(inside.open("wb") if unnamed is None else os.fdopen(unnamed, "wb"))
        temporary = inside
        if unnamed is None:
            # It was made inside to get the folder's group and permissions.
            with suppress(OSError):
                temporary = inside.replace(beside)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())

        def linked() -> bool:
            # A link replaces nothing, so a file that exists takes a rename too.
            for name in (path, beside, inside):
                with suppress(OSError):
                    # Python follows the link in /proc only when it is given a folder's descriptor.
                    os.link(f"/proc/self/fd/{unnamed}", name.absolute(), dst_dir_fd=folder)
                    name.replace(path)
                    return True
            return False

        def commit() -> None:
            if unnamed is None:
                temporary.replace(path)
            elif not linked():
                write_atomically(path, content)
            with suppress(OSError):  # not every file system syncs folders
                os.fsync(folder)

        yield commit


def leftovers(folder: Path) -> list[Path]:
    """Temporary files: of a killed process, unless a write is going on."""
    return [*folder.glob(".*.partial"), *folder.resolve().parent.glob(f"{_partial_prefix(folder)}*.partial")]


def require_outside_data(path: Path) -> None:
    """Raises if `path` lies in a data folder that so far holds nothing but parts."""
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    names = [entry.name for entry in folder.glob("[!.]*")]
    if names and all(name.endswith(".parquet") and PART_NAME.search(name) for name in names):
        raise InputError(
            f"{path} is inside a data folder, which parquet readers could then not open; put it elsewhere"
        )


def _partial_prefix(folder: Path) -> str:
    return f".tilepick-{zlib.crc32(os.fsencode(folder.resolve().name)):08x}-"


def _open_unnamed(folder: Path) -> int | None:
    try:
        return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    except (AttributeError, OSError):
        return None


def _discard(*paths: Path) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()
