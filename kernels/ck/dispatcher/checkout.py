"""Where things are in a CK checkout. Its Python is imported only in child processes."""

import hashlib
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from tilepick.errors import InputError, TilepickError

_IN_MONOREPO = "projects/composablekernel"
_SOURCES = (
    "include/ck_tile",
    *(f"dispatcher/{part}" for part in ("bindings", "codegen", "include", "python")),
)
_SOURCE_SUFFIXES = (".cpp", ".h", ".hpp", ".json", ".py")
_STATIC_LIBRARY = "libck_tile_dispatcher.a"


@dataclass(frozen=True)
class Checkout:
    root: Path

    @classmethod
    def at(cls, folder: Path) -> "Checkout":
        """Find the checkout in CK's own folder, or in that of rocm-libraries."""
        for root in (folder, folder / _IN_MONOREPO):
            if (root / "dispatcher/python").is_dir():
                return cls(root.resolve())
        raise InputError(
            f"{folder} has no dispatcher/python; --ck-dir is a checkout of a CK that has the dispatcher, "
            "and an older one is used through --build-dir"
        )

    def version(self) -> str:
        """Return a hash of the sources that kernels are made from, so that an edit counts as well as a
        commit.
        """
        digest = hashlib.sha256()
        for path in sorted(path for folder in _SOURCES for path in (self.root / folder).rglob("*")):
            if path.suffix in _SOURCE_SUFFIXES and path.is_file():
                digest.update(path.read_bytes())
        return digest.hexdigest()[:16]

    def require_static_library(self) -> None:
        """Raise unless the library that every kernel links is built.

        Without it CK would compile them all, and only then fail.
        """
        source, build = self.root / "dispatcher", self.root / "dispatcher/build"
        if not any((folder / _STATIC_LIBRARY).is_file() for folder in (build, build / "lib")):
            raise InputError(
                f"CK's dispatcher is not built; run `cmake -S {source} -B {build} "
                "-D CMAKE_PREFIX_PATH=/opt/rocm -D CMAKE_CXX_COMPILER=/opt/rocm/bin/hipcc "
                f"&& cmake --build {build} -t ck_tile_dispatcher`"
            )

    def add_to_path(self) -> None:
        for folder in ("dispatcher/codegen", "dispatcher/python"):
            if str(self.root / folder) not in sys.path:
                sys.path.insert(0, str(self.root / folder))

    def module(self, name: str) -> Any:
        self.add_to_path()
        return import_module(name)

    @contextmanager
    def blamed_for(self, action: str) -> Iterator[None]:
        """Report an exception as CK's own trouble.

        CK reports a kernel's failure in its result, so what it raises would befall every kernel.
        """
        try:
            yield
        except (TilepickError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:400]
            raise InputError(f"CK's dispatcher in {self.root} cannot {action} ({cause})") from None


def read_sweep(path: Path) -> dict[str, Any]:
    try:
        sweep = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(
            f"cannot read {path} ({error.strerror}); --ck-config is one of CK's sweeps"
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}); --ck-config is one of CK's sweeps") from None
    if not isinstance(sweep, dict):
        raise InputError(f"{path} is not a JSON object; --ck-config is one of CK's sweeps")
    return sweep
