"""Runs a suite, or lists them."""

import inspect
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import typer

from tilepick.errors import unknown
from tilepick.pipelines.cli import run_app
from tilepick.pipelines.cli._options import Json
from tilepick.pipelines.cli._output import print_json, print_nested, print_table
from tilepick.plugins import module_names


def main(arguments: Sequence[str]) -> int:
    if not arguments or arguments[0] == "--help":
        print("Usage: python -m benchmarks NAME [OPTIONS], and NAME --help for a suite's options\n")
        print_table(["name", "measures"], ([name, _summary(name)] for name in module_names("benchmarks")), 2)
        return 0
    name, *options = arguments
    return run_app(lambda: _app(name), options, f"python -m benchmarks {name}")


def _summary(name: str) -> str:
    return str(import_module(f"benchmarks.{name}").__doc__).partition("\n")[0]


def _app(name: str) -> typer.Typer:
    if name not in module_names("benchmarks"):
        raise unknown("suite", name, module_names("benchmarks"))
    suite, app = import_module(f"benchmarks.{name}"), typer.Typer(add_completion=False)
    app.command(help="\n\n".join(filter(None, [suite.__doc__, inspect.getdoc(suite.run)])))(
        _printing(suite.run)
    )
    return app


def _printing(run: Callable[..., dict[str, Any]]) -> Callable[..., None]:
    """Returns a command that takes the suite's options and --json, and prints the suite's result."""

    def command(json: bool, **options: Any) -> None:
        (print_json if json else print_nested)(run(**options))

    json = inspect.Parameter("json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Json)
    parameters = [*inspect.signature(run).parameters.values(), json]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


if __name__ == "__main__":
    # Python puts the checkout first, where its `kernels` would hide Hugging Face's package of that name.
    sys.path.sort(key=lambda entry: Path(entry).resolve() == Path(__file__).resolve().parent.parent)
    sys.exit(main(sys.argv[1:]))
