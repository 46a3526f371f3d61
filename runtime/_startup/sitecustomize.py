"""Python imports this as it starts, in each process under `tilepick run`, which puts it on PYTHONPATH.

It imports tilepick only when the program imports Triton's autotuner. The program's Python may be of any
version and environment, so nothing here relies on tilepick being installed in it.
"""

import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader

_HERE = os.path.dirname(os.path.abspath(__file__))  # noqa: PTH100, PTH120


def _load(name: str, path: str) -> object:
    module = type(sys)(name)
    module.__file__ = path
    SourceFileLoader(name, path).exec_module(module)
    return module


def _take_over() -> None:
    from importlib.util import find_spec, module_from_spec

    try:
        if not find_spec("tilepick"):
            # It is installed in another environment, as by pipx, of which nothing else must be seen.
            spec = PathFinder.find_spec("tilepick", [f"{_HERE}/../.."])
            assert spec and spec.loader
            sys.modules["tilepick"] = module_from_spec(spec)
            spec.loader.exec_module(sys.modules["tilepick"])
        from tilepick.integrations.tuner.takeover import take_over

        take_over()
    except Exception as error:
        print(f"tilepick: Triton tunes by itself in {sys.executable}: {error}", file=sys.stderr)


_hook = _load("_tilepick_import_hook", f"{_HERE}/../import_hook.py")
_hook.when_imported("triton.runtime.autotuner", _take_over)  # type: ignore[attr-defined]

# This file hides the environment's own, which is imported in its place.
_others = [folder for folder in sys.path if os.path.basename(folder) != "_startup"]  # noqa: PTH119
if (_spec := PathFinder.find_spec("sitecustomize", _others)) and _spec.loader:
    from importlib.util import module_from_spec

    _own, sys.modules["sitecustomize"] = sys.modules["sitecustomize"], module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules["sitecustomize"])
