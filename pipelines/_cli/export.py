"""The command that writes a model for use outside Python."""

from pathlib import Path
from typing import Annotated

import typer

import tilepick
from tilepick._errors import InputError, unknown
from tilepick._home import write_atomically
from tilepick._locate import default_model
from tilepick._model_folder import ModelFolder
from tilepick._op import get_op
from tilepick._presets import resolve_device
from tilepick._select import selector_for
from tilepick._selector import TreeSelector
from tilepick.pipelines._cli import _options as options
from tilepick.pipelines._cli._output import say

_FORMATS = ("c", "csv")


def export(
    format_: Annotated[str, typer.Option("--format", help="c for a header, csv for a table.")],
    out: Annotated[Path, typer.Option(help="The file to write.")],
    model: Annotated[Path | None, typer.Option(help="A model folder. Default: that of --device.")] = None,
    device: options.DeviceName = None,
    op: options.OpName = "gemm",
    dtype: options.Dtypes = None,
    layout: options.Layouts = None,
    shapes: options.Shapes = None,
    prefix: Annotated[str, typer.Option(help="Starts every identifier in a header.")] = "tilepick",
    deny: Annotated[list[str] | None, typer.Option(help="A kernel to leave out; repeatable.")] = None,
) -> None:
    """Write a C header for one dtype and layout, or a table of the picks for --shapes."""
    if format_ not in _FORMATS:
        raise unknown("format", format_, _FORMATS)
    folder = _model(model, device, op)
    operation = folder.op
    for name in deny or []:
        tilepick.deny(name)
    if format_ == "c":
        from tilepick.models._export_c import c_header

        given = tuple(options.given_variant(operation, dtype=dtype, layout=layout))
        selector = selector_for(operation.name, given, device or folder.device, folder.path)
        assert isinstance(selector, TreeSelector)
        text = c_header(selector, prefix)
    else:
        from tilepick.datagen._shapes import Request, problems_in
        from tilepick.models._export_csv import csv_table

        variants = options.variants_among(folder, dtype=dtype, layout=layout)
        problems = problems_in(shapes, [Request(operation, variant, folder.device) for variant in variants])
        target = resolve_device(device or folder.device)
        text = csv_table(problems, lambda problem: operation.select(problem, target, folder.path))
    write_atomically(out, text.encode())
    say(f"wrote {out}")


def _model(model: Path | None, device: str | None, op: str) -> ModelFolder:
    if model:
        return ModelFolder(model)
    operation = get_op(op)
    found = device and default_model(
        operation, resolve_device(device), [None] * len(operation.default_variant)
    )
    if not found:
        raise InputError("there is no model to export; pass --model, or a --device that has one")
    return found


COMMANDS = {"export": export}
