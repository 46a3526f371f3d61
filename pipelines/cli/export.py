"""The command that writes a model for use outside Python."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from tilepick.devices.lookup import resolve_device
from tilepick.errors import InputError
from tilepick.integrations.export import EXPORTERS, run_exporter
from tilepick.integrations.export.request import Request
from tilepick.pipelines.cli import _options as options
from tilepick.pipelines.cli._fields import VariantFields
from tilepick.pipelines.cli._groups import given
from tilepick.pipelines.cli._output import say
from tilepick.pipelines.cli._problems import ShapeOptions, Shapes
from tilepick.selection.locate import default_model, last_trained
from tilepick.selection.model_folder import ModelFolder

_DEFAULT_TOP = 10


def export(
    *,
    format_: Annotated[str, typer.Option("--format", help=f"One of: {', '.join(EXPORTERS)}.")],
    out: Annotated[Path, typer.Option(help="The file to write; for vllm and sglang, the folder.")],
    model: Annotated[Path | None, typer.Option(help="A model folder. Default: that of --device.")] = None,
    data: Annotated[Path | None, typer.Option(help="The data folder, for a CK format.")] = None,
    device: options.DeviceName = None,
    op: options.ModelsOp = None,
    shapes: Shapes = None,
    reading: ShapeOptions,
    fields: VariantFields,
    prefix: Annotated[
        str | None, typer.Option(help="Starts every identifier in C or C++. Default: tilepick.")
    ] = None,
    deny: Annotated[list[str] | None, typer.Option(help="A kernel to leave out; repeatable.")] = None,
    kernel: Annotated[str | None, typer.Option(help="For ck-cpp: one instance, in place of a model.")] = None,
    bias: Annotated[str | None, typer.Option(help="For ck-cpp: add a bias, as a row or a column.")] = None,
    top: Annotated[
        int | None,
        typer.Option(min=1, help=f"For ck-pairs: kernels for each problem. Default: {_DEFAULT_TOP}."),
    ] = None,
    fuse_shared: options.FuseShared = False,
    tables: options.AiterTables = None,
) -> None:
    """Write a C header for one variant, a Python module, the picks for --shapes, or files for CK."""
    sources = {
        "model": model,
        "data": data,
        "device": device,
        "shapes": shapes,
        "kernel": kernel,
        "tables": tables,
    }
    settings = {"prefix": prefix, "deny": deny, "bias": bias, "top": top, "fuse_shared": fuse_shared or None}
    stated = [name for name, value in (sources | settings).items() if value is not None]
    request = Request(
        format=format_,
        out=out,
        given={*stated, *given(reading)},
        say=say,
        find_model=partial(_model, model, device, op),
        read_problems=partial(reading.for_model, shapes, fields),
        fields=fields,
        data=data,
        device=device,
        shapes=shapes,
        tp=reading.tp,
        tokens=reading.tokens,
        prefix="tilepick" if prefix is None else prefix,
        deny=deny or (),
        kernel=kernel,
        bias=bias,
        top=top or _DEFAULT_TOP,
        fuse_shared=fuse_shared,
        tables=tables,
    )
    run_exporter(request)


def _model(model: Path | None, device: str | None, op: str | None) -> ModelFolder:
    if model:
        folder = ModelFolder(model)
        if op and folder.op != (wanted := options.op_of_model(op, model)):
            raise InputError(f"{model} holds a model for {folder.op.name}, not {wanted.name}; leave out --op")
        return folder
    operation = options.op_of_model(op, None, device)
    found = device and default_model(
        operation, resolve_device(device), [None] * len(operation.default_variant)
    )
    # That needs a default variant, which a declared op may lack.
    if not found and device and (trained := last_trained(operation.name, resolve_device(device))):
        return ModelFolder(trained)
    if not found:
        raise InputError("there is no model to export; pass --model, or a --device that has one")
    return found


COMMANDS = {"export": export}
