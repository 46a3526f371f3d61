"""The `tilepick` command. Each module here exposes `COMMANDS`, and imports heavy libraries only when run."""

import io
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Annotated

import typer

import tilepick
from tilepick.errors import TilepickError
from tilepick.pipelines.cli._groups import flattened
from tilepick.pipelines.cli._handover import Handover
from tilepick.pipelines.cli._signals import Termination
from tilepick.plugins import modules
from tilepick.selection.problem_log import LOG_VARIABLE
from tilepick.selection.select import forget_models

_BAD_INPUT, _INTERRUPTED, _TERMINATED = 2, 130, 143


def _show_version(wanted: bool) -> None:
    if wanted:
        print(tilepick.__version__)
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Measure a pool of kernels once, then name the fastest for any problem."""


def _build_app(arguments: Sequence[str]) -> typer.Typer:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, callback=_root)
    for module in modules(__name__):
        for name, command in module.COMMANDS.items():
            app.command(name, context_settings=getattr(command, "context_settings", None))(
                flattened(command, arguments)
            )
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    given = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    environment = dict(os.environ)
    try:
        # `select` answers a user's own question.
        with nullcontext() if given[0] == "select" else _picks_unlogged():
            return run_app(lambda: _build_app(given), given, "tilepick")
    except Handover as handover:
        return handover.carry_out(environment)


@contextmanager
def _picks_unlogged() -> Iterator[None]:
    """Keep a command's own picks out of the problem log, where they would pass for a server's traffic."""
    path = os.environ.pop(LOG_VARIABLE, None)
    try:
        yield
    finally:
        if path is not None:
            os.environ[LOG_VARIABLE] = path
            forget_models()


def run_app(build: Callable[[], typer.Typer], given: list[str], program: str) -> int:
    """Runs a command line and returns its exit code. Bad input becomes one line on stderr."""
    # LightGBM's threads spin while they wait, which makes training ten times slower on a busy machine.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    # Kernel names and units need not be ASCII, and a scheduler's locale may be.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    termination = Termination()
    code = _run(lambda: build()(given, prog_name=program, standalone_mode=False), termination)
    return _TERMINATED if termination.received else code


def _run(command: Callable[[], int | None], termination: Termination) -> int:
    try:
        with termination, warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
            return command() or 0
    except (KeyboardInterrupt, typer.Abort):
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (TilepickError, OSError) as error:
        message = str(error)
    except Exception as error:
        # Usage errors come from click or from typer's own copy of it, depending on the version.
        if not hasattr(error, "format_message"):
            raise
        message = f"{error.format_message().rstrip('.')}; see --help"
    print(f"tilepick: {' '.join(message.split())}", file=sys.stderr)
    return _BAD_INPUT
