"""The command that names a kernel, with no device."""

from pathlib import Path
from typing import Annotated, Any

import typer

import tilepick
from tilepick.pipelines.cli import _options as options
from tilepick.pipelines.cli._fields import ProblemFields, Sizes
from tilepick.pipelines.cli._output import print_json, print_table, printable, say
from tilepick.pipelines.retired import warn_of_retired
from tilepick.selection.select import selector_for
from tilepick.selection.selector import TreeSelector

_SOURCES = {
    "measured": "the fastest when this very problem was measured",
    "model": "predicted by the model for this device",
    "other_device": "from a model trained on another device",
    "other_variant": "from what the model learned of a variant that behaves alike",
    "analytical": "an analytical estimate, as there is no model",
    "pinned": "pinned",
}
_COLUMNS = {
    "kernel": ("kernel", "s"),
    "limit": ("limit", "s"),
    "time_us": ("predicted µs", ".1f"),
    "tflops": ("TFLOPS", ".3g"),
    "blocks": ("blocks", ""),
    "waves": ("waves", ".2f"),
    "useful": ("useful work", ".0%"),
}


def select(
    *,
    sizes: Sizes = None,
    op: options.ModelsOp = None,
    fields: ProblemFields,
    model: Annotated[Path | None, typer.Option(help="A model folder. Default: the device's.")] = None,
    device: options.DeviceName = None,
    top: Annotated[int | None, typer.Option(min=1, help="Explain the pick beside the next best.")] = None,
    deny: Annotated[
        list[str] | None, typer.Option(help="A kernel that must not be picked; repeatable.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Name the fastest kernel for a problem, and say why."""
    operation = options.op_of_model(op, model, device)
    # Sizes are checked first, so that a refusal does not follow a warning about the model.
    checked = fields.problem_sizes(operation, sizes)
    for name in deny or []:
        tilepick.deny(name)
    selector = selector_for(operation, fields.texts(operation), device, model)
    plain = operation.overridden_by(selector.variant)
    for name in sorted(set(deny or [])):
        if {name, operation.twin_name(name, plain, selector.variant)}.isdisjoint(selector.names):
            say(f"warning: {printable(name)} is denied but is not in the pool; check its spelling")
    problem = operation.make(checked, selector.variant)
    if isinstance(selector, TreeSelector):
        warn_of_retired(selector.folder, [selector.learned], operation)
    pick = selector.pick(problem.sizes)
    result: dict[str, Any] = {
        "kernel": pick.name,
        "source": pick.source,
        "extrapolated": pick.extrapolated,
        "problem": problem.as_dict(),
        "traits": pick.traits,
        "config": pick.config,
    }
    if top:
        from tilepick.pipelines.explain import best_unverified, explain

        result["top"] = explain(selector, problem, pick, top)
        if operation.file and isinstance(selector, TreeSelector):
            result["unverified"] = best_unverified(operation, selector, problem, top)
    if json:
        print_json(result)
        return
    print(printable(pick.name))
    beyond = (
        "; outside the sizes it was trained on" if pick.extrapolated and pick.source != "analytical" else ""
    )
    print(f"{problem}: {_SOURCES[pick.source]}{beyond}")
    if top:
        known = {key: column for key, column in _COLUMNS.items() if key in result["top"][0]}
        print_table(
            [title for title, _ in known.values()],
            ([format(entry[key], form) for key, (_, form) in known.items()] for entry in result["top"]),
            text_columns=sum(form == "s" for _, form in known.values()),
        )
    if others := result.get("unverified"):
        print("\nOther configurations of the op file, which are not verified and so are never picked")
        print_table(["kernel", "predicted µs"], ([e["kernel"], f"{e['time_us']:.1f}"] for e in others))


COMMANDS = {"select": select}
