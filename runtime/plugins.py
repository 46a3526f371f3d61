"""Finds modules by listing a package, so that a new grammar, reader or backend is a new file."""

from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any


def module_names(package: str) -> list[str]:
    """Return the modules and subpackages of `package` whose names do not begin with an underscore."""
    (folder,) = import_module(package).__path__
    entries = (
        path for path in Path(folder).iterdir() if path.suffix == ".py" or (path / "__init__.py").exists()
    )
    return sorted(path.stem for path in entries if path.stem[0].isalpha())


def modules(package: str) -> list[ModuleType]:
    return [import_module(f"{package}.{name}") for name in module_names(package)]


def loaded(thing: Any) -> Any:
    """Return what "module:name" points at. Anything but text is given back as it is."""
    if not isinstance(thing, str):
        return thing
    module, _, name = thing.partition(":")
    return getattr(import_module(module), name)
