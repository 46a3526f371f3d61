"""Commands that answer from a model or a name, with no device."""

import csv
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import tilepick
from tilepick._errors import InputError
from tilepick._op import get_op
from tilepick._presets import resolve_device
from tilepick._select import selector_for
from tilepick._selector import TreeSelector
from tilepick.pipelines._cli import _options as options
from tilepick.pipelines._cli._output import print_json, print_nested, print_table, printable, say
from tilepick.pipelines._retired import warn_of_retired

_SOURCES = {
    "measured": "the fastest when this very problem was measured",
    "model": "predicted by the model for this device",
    "other_device": "from a model trained on another device",
    "analytical": "an analytical estimate, as there is no model",
    "pinned": "pinned",
}


def select(
    sizes: Annotated[list[int], typer.Argument(metavar="M N K", help=options.SIZES_HELP)],
    op: options.OpName = "gemm",
    batch: options.Batch = None,
    kv_heads: options.KvHeads = None,
    v_dim: options.VDim = None,
    dtype: options.Dtype = None,
    layout: options.Layout = None,
    mask: options.Mask = None,
    model: Annotated[Path | None, typer.Option(help="A model folder. Default: the device's.")] = None,
    device: options.DeviceName = None,
    top: Annotated[int | None, typer.Option(min=1, help="Explain the pick beside the next best.")] = None,
    deny: Annotated[
        list[str] | None, typer.Option(help="A kernel that must not be picked; repeatable.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Name the fastest kernel for a problem, and say why."""
    operation = get_op(op)
    # Sizes are checked first, so that a refusal does not follow a warning about the model.
    checked = options.problem_from(operation, sizes, batch=batch, kv_heads=kv_heads, v_dim=v_dim)
    for name in deny or []:
        tilepick.deny(name)
    selector = selector_for(
        op, tuple(options.given_variant(operation, dtype=dtype, layout=layout, mask=mask)), device, model
    )
    for name in sorted(set(deny or []) - set(selector.names)):
        say(f"warning: {printable(name)} is denied but is not in the pool; check its spelling")
    problem = operation.make(checked.sizes, selector.variant)
    pick = selector.pick(problem.sizes)
    if isinstance(selector, TreeSelector):
        warn_of_retired(selector.folder, [selector.variant])
    result: dict[str, Any] = {
        "kernel": pick.name,
        "source": pick.source,
        "extrapolated": pick.extrapolated,
        "problem": problem.as_dict(),
        "traits": pick.traits,
    }
    if top:
        from tilepick.pipelines._explain import explain

        result["top"] = explain(selector, problem, pick, top)
    if json:
        print_json(result)
        return
    print(printable(pick.name))
    beyond = (
        "; outside the sizes it was trained on" if pick.extrapolated and pick.source != "analytical" else ""
    )
    print(f"{problem}: {_SOURCES[pick.source]}{beyond}")
    if top:
        print_table(
            ["kernel", "limit", "predicted µs", "TFLOPS", "blocks", "waves", "useful work"],
            (
                [
                    e["kernel"],
                    e["limit"],
                    f"{e['time_us']:.1f}",
                    f"{e['tflops']:.3g}",
                    e["blocks"],
                    f"{e['waves']:.2f}",
                    f"{e['useful']:.0%}",
                ]
                for e in result["top"]
            ),
            text_columns=2,
        )


def traits(name: Annotated[str, typer.Argument(help="A kernel's name.")], json: options.Json = False) -> None:
    """Print the traits and validity rules that a kernel's name states."""
    from tilepick.features._names import parse_name

    kernel = parse_name(name)
    if kernel is None:
        raise InputError(f"{name[:200]!r} follows no naming grammar that tilepick knows; see docs/kernels.md")
    result = {**kernel.traits, "rules": dict(kernel.rules)}
    print_json(result) if json else print_nested(result)


def shapes(
    source: Annotated[
        str, typer.Argument(metavar="SET|FILE", help="Shape sets, as in llm,wide:50, or a file.")
    ],
    tp: options.Tp = None,
    tokens: options.Tokens = None,
    context: options.Context = None,
    op: options.OpName = "gemm",
    dtype: options.Dtypes = None,
    layout: options.Layouts = None,
    mask: options.Masks = None,
    device: Annotated[
        str, typer.Option(help="Samplers keep to sizes that this device runs quickly.")
    ] = "h100",
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Print the distinct problems in a shape set or a file, as CSV."""
    from tilepick.datagen._shapes import Request, problems_in
    from tilepick.pipelines._cli._workload import workload_settings

    operation, target = get_op(op), resolve_device(device)
    variants = options.variants_from(operation, target, dtype=dtype, layout=layout, mask=mask)
    settings = workload_settings(tp, tokens, context, dtype=dtype, layout=layout, mask=mask)
    requests = [Request(operation, variant, target, seed) for variant in variants]
    rows = [problem.as_dict() for problem in problems_in(source, requests, settings)]
    if json:
        print_json(rows)
        return
    writer = csv.DictWriter(sys.stdout, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)


COMMANDS = {"select": select, "traits": traits, "shapes": shapes}
