"""Replaces a folder so that a whole one can be read, whenever the writer dies."""

import ctypes
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from tilepick.home import write_atomically
from tilepick.selection.model_folder import set_aside

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def replace_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    new, old = (folder.with_name(f".{folder.name}.{os.urandom(4).hex()}.{role}") for role in ("new", "old"))
    try:
        for name, content in files.items():
            write_atomically(new / name, content)
        if not folder.exists():
            new.rename(folder)
        elif not _exchange(new, folder):
            # Between these two, readers find the old one where it is set aside.
            folder.rename(old)
            new.rename(folder)
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        shutil.rmtree(new, ignore_errors=True)
    for path in set_aside(folder):
        shutil.rmtree(path, ignore_errors=True)


def _exchange(one: Path, other: Path) -> bool:
    """Swap two paths in one step, and say whether that worked.

    Linux can on local file systems, but not on NFS.
    """
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return rename is not None and not rename(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE)
