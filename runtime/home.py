"""Where tilepick keeps what belongs to a user rather than to a project, and how it writes files."""

import os
from pathlib import Path

from tilepick.errors import InputError


def home() -> Path:
    """Return the folder that holds built kernels and the pointers to the models trained last."""
    if chosen := os.environ.get("TILEPICK_HOME"):
        return Path(chosen)
    # Path.home raises for a user with no home, as in many containers.
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "tilepick"  # noqa: PTH111


def writable_home() -> Path:
    require_writable(home(), "set $TILEPICK_HOME to a folder that can be written")
    return home()


def require_writable(folder: Path, remedy: str) -> None:
    """Makes the folder and tries a file in it, so that no work is done whose result could not be kept."""
    probe = folder / f".{os.urandom(8).hex()}.partial"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise InputError(f"cannot write in {folder} ({error.strerror}); {remedy}") from None


def is_file(path: Path) -> bool:
    """Say whether a path is a file.

    Unlike Path.is_file, this does not raise where the name is too long or a folder is closed.
    """
    return os.path.isfile(path)  # noqa: PTH113


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file so that readers see the old one or the whole new one, whenever the writer dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Parquet readers pass over names that begin with a dot.
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
