"""The command that adds measurements made elsewhere."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from tilepick.devices.lookup import resolve_device
from tilepick.errors import InputError
from tilepick.pipelines.cli import _options as options
from tilepick.pipelines.cli._fields import VariantFields
from tilepick.pipelines.cli._output import print_json, printable


def _columns(text: str) -> Any:
    return typer.Option(metavar="COLUMNS", help=text, rich_help_panel="What the columns mean")


def import_(
    *,
    files: Annotated[list[Path], typer.Argument(help="Tables of measurements.")],
    data: options.Data,
    device: Annotated[str, typer.Option(help="What they were measured on: a preset or a description file.")],
    op: Annotated[
        str | None, typer.Option(help="gemm, fmha, or your own op. Default: that of --data, or gemm.")
    ] = None,
    sizes: Annotated[list[str] | None, _columns("Declares an op with these whole numbers.")] = None,
    variants: Annotated[list[str] | None, _columns("The op's other fields, such as a dtype.")] = None,
    group: Annotated[list[str] | None, _columns("The sizes that are held out together.")] = None,
    config: Annotated[list[str] | None, _columns("A kernel's settings.")] = None,
    ignore: Annotated[
        list[str] | None, _columns("These mean nothing, and may differ between repeats.")
    ] = None,
    where: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN=VALUE", help="Keep only such rows; repeatable.")
    ] = None,
    max_error: Annotated[
        float | None, typer.Option(min=0, help="A row with a larger error is wrong. For errRatio: 0.05.")
    ] = None,
    top_k: Annotated[
        bool, typer.Option("--top-k", help="Each problem lists only its few fastest kernels.")
    ] = False,
    fields: VariantFields,
    json: options.Json = False,
) -> None:
    """Add measurements made elsewhere. A field such as --dtype applies where a file does not say."""
    from tilepick.datagen.importing import Choices, import_files
    from tilepick.datagen.importing.declaring import table_op

    target, settings = resolve_device(device), _split(config)
    operation = table_op(op, data, files[0], _split(sizes), _split(variants), _split(group), settings)
    variant = fields.stated_variant(operation, target)
    further = [name for name in settings if name not in operation.declaration.config]
    chosen = frozenset(name for name, text in fields.given.items() if text)
    choices = Choices(further, _wanted(where), _split(ignore), max_error, top_k, chosen)
    report = import_files(files, data, target, operation, variant, choices)
    if json:
        print_json([asdict(entry) for entry in report])
        return
    for entry in report:
        print(f"{entry.file} ({entry.format}): added {entry.added} rows")
        for line in [
            *(f"{count} rows not added: {why}" for why, count in entry.skipped.items()),
            *entry.notes,
        ]:
            print(f"  {printable(line)}")


def _split(lists: list[str] | None) -> list[str]:
    return [name.strip() for text in lists or () for name in text.split(",") if name.strip()]


def _wanted(where: list[str] | None) -> dict[str, str]:
    wanted: dict[str, str] = {}
    for item in where or ():
        name, equals, value = (part.strip() for part in item.partition("="))
        if not equals:
            raise InputError(f"--where is {item!r}; give COLUMN=VALUE, as in bias=False")
        if wanted.setdefault(name, value) != value:
            raise InputError(f"--where gives {name} two values; keep one")
    return wanted


COMMANDS = {"import": import_}
