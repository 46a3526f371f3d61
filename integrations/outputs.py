"""Writes a file that the user named, without destroying anything that tilepick did not write.

Not every format has room for a signature, so tilepick's home keeps a hash of what was last written to a path.
"""

import fcntl
import hashlib
import os
import re
import shutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from tilepick.datagen.store.disk import require_outside_data
from tilepick.errors import InputError, TilepickWarning
from tilepick.home import home, write_atomically


def check_output(path: Path, subject: str = "", signature: str | None = None) -> None:
    """Raises if `write_output` would, so that a long run can fail before it starts."""
    require_outside_data(path)
    if _is_anothers(path, subject) and not (signature and re.match(signature.encode(), path.read_bytes())):
        raise InputError(
            f"{path} holds something that tilepick did not write{f' for {subject}' if subject else ''}; "
            "move it away, or give another --out"
        )


def write_output(path: Path, text: str, subject: str = "", signature: str | None = None) -> None:
    """Replaces a file only if it is empty, or is just as tilepick left it for the same `subject`.

    `signature` is a pattern for the start of this kind of file. One that matches it was written elsewhere or
    has been edited, so it is replaced after a copy has been put beside it. Any other is an InputError.
    """
    with _locked(path):
        check_output(path, subject, signature)
        if _is_anothers(path, subject) and path.read_bytes() != text.encode():
            _keep_copy(path, "may have been edited")
        _replace(path, text.encode())
        _remember(path, subject, text.encode())


def update_output(path: Path, merged: Callable[[bytes], bytes]) -> None:
    """Updates a file that others write too. `merged` makes its new content from the old, or from nothing.

    Processes take turns, so that each merges with what the last one wrote. Unless tilepick alone has written
    the file, a copy is kept if any of its lines is dropped or changed.
    """
    with _locked(path):
        old, is_anothers = path.read_bytes() if path.is_file() else b"", _is_anothers(path, "")
        new = merged(old)
        if is_anothers and (lost := set(old.splitlines()) - {b"", *new.splitlines()}):
            _keep_copy(path, f"has {len(lost)} lines that are dropped or changed")
        _replace(path, new)
        if not is_anothers:
            _remember(path, "", new)


def _keep_copy(path: Path, why: str) -> None:
    copies = (path.with_name(f"{path.name}.~{number}~") for number in count(1))
    copy = shutil.copy2(path, next(copy for copy in copies if not copy.exists()))
    warnings.warn(f"{path} {why}; it is kept as {copy}", TilepickWarning, stacklevel=3)


def _remember(path: Path, subject: str, content: bytes) -> None:
    # Without the record, the next write is only more careful.
    with suppress(OSError):
        write_atomically(record_of(path), _digest(subject, content))


def _is_anothers(path: Path, subject: str) -> bool:
    if not (path.is_file() and (content := path.read_bytes())):
        return False
    try:
        return record_of(path).read_bytes() != _digest(subject, content)
    except OSError:
        return True


def record_of(path: Path) -> Path:
    """Return the place in tilepick's home for what it knows of an output."""
    return home() / "outputs" / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()


def _digest(subject: str, content: bytes) -> bytes:
    return hashlib.sha256(f"{subject}\0".encode() + content).digest()


def _replace(path: Path, content: bytes) -> None:
    """A link, a pipe or a device stays what it is, and a file keeps its permissions."""
    if path.exists() and not path.is_file():
        path.write_bytes(content)
        return
    mode = path.stat().st_mode if path.exists() else None
    write_atomically(path.resolve(), content)
    if mode is not None:
        path.chmod(mode)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Locks the file's folder, where the file system can."""
    with ExitStack() as stack:
        require_outside_data(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):
            folder = os.open(path.resolve().parent, os.O_RDONLY)
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield
