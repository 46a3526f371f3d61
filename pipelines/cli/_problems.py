"""The options that choose problems: shape sets or files, how a model is served, and the op's variants."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from tilepick.devices.description import Device
from tilepick.errors import InputError
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem, Variant, checked_size
from tilepick.pipelines.cli._fields import VariantFields
from tilepick.selection.model_folder import ModelFolder

if TYPE_CHECKING:
    from tilepick.datagen.workloads import WorkloadSettings
    from tilepick.kernels.runner import Runner

Shapes = Annotated[str | None, typer.Option(help="Shape sets, as in classic,wide:200, or a file.")]


@dataclass(frozen=True)
class ShapeOptions:
    """These options say how to read shape sets and files.

    The command takes their names, as an option or an argument.
    """

    tp: Annotated[
        int | None, typer.Option(min=1, help="For a config.json: tensor-parallel ranks. Default: 1.")
    ] = None
    tokens: Annotated[
        str | None, typer.Option(help="For a config.json: tokens in a step, as in 1,16,4096.")
    ] = None
    context: Annotated[
        str | None, typer.Option(help="For a config.json's attention: cache lengths, as in 1024,8192.")
    ] = None

    def problems(
        self, shapes: str | None, fields: VariantFields, op: Op, device: Device, seed: int = 0
    ) -> list[Problem]:
        return list(self.calls(shapes, fields, op, device, seed))

    def calls(
        self, shapes: str | None, fields: VariantFields, op: Op, device: Device, seed: int = 0
    ) -> dict[Problem, int]:
        """Count the calls of each problem, in whatever variants a file brings up."""
        settings = self.settings(fields, lambda variant: True)
        return _drawn(shapes, op, fields.variants(op, device), device, seed, settings)

    def to_measure(
        self, shapes: str | None, fields: VariantFields, runner: Runner, seed: int, swept: bool = True
    ) -> list[Problem]:
        return list(self.calls_to_measure(shapes, fields, runner, seed, swept))

    def calls_to_measure(
        self, shapes: str | None, fields: VariantFields, runner: Runner, seed: int, swept: bool = True
    ) -> dict[Problem, int]:
        """Count each problem's calls, keeping a file's to the variants that the runner has kernels for."""

        def has_kernels(variant: Variant) -> bool:
            try:
                return bool(runner.pool(variant))
            except InputError:
                # A CK build folder has no kernel list for a variant that was not configured.
                return False

        variants = fields.variants(runner.op, runner.device, swept)
        return _drawn(shapes, runner.op, variants, runner.device, seed, self.settings(fields, has_kernels))

    def for_model(self, shapes: str | None, fields: VariantFields, model: ModelFolder) -> list[Problem]:
        """Return the problems to ask a model about, in the requested variants and no others.

        A problem has an optional field, such as an epilogue, only if the user or the file states it.
        """
        variants, kind = fields.variants_among(model), model.op.problem
        unasked = {name for name in kind.optional_fields if not fields.given.get(name)}
        plain = [variant for variant in variants if unasked.isdisjoint(kind.stated(variant))]
        settings = self.settings(fields, lambda variant: variant in variants and variant not in plain)
        return list(_drawn(shapes, model.op, plain or variants, model.device, 0, settings))

    def settings(
        self, fields: VariantFields, has_kernels: Callable[[Variant], bool] = lambda variant: False
    ) -> WorkloadSettings:
        from tilepick.datagen.workloads import WorkloadSettings

        tokens, context = counts_in("--tokens", self.tokens), counts_in("--context", self.context)
        chosen = frozenset(name for name, text in fields.given.items() if text)
        return WorkloadSettings(self.tp, tokens, context, chosen, has_kernels)


def _drawn(
    shapes: str | None, op: Op, variants: list[Variant], device: Device, seed: int, settings: WorkloadSettings
) -> dict[Problem, int]:
    from tilepick.datagen.shapes import ShapeRequest, calls_in

    return calls_in(shapes, [ShapeRequest(op, variant, device, seed) for variant in variants], settings)


def counts_in(option: str, text: str | None) -> tuple[int, ...]:
    if text is None:
        return ()
    items = [item.strip() for item in text.split(",")]
    # No leading zeros: 4,096 is a thousands mark, not the counts 4 and 96.
    if not all(re.fullmatch("[1-9][0-9]{0,19}", item) for item in items):
        raise InputError(f"{option} is {text!r}; give positive whole numbers, as in 1,16,4096")
    return tuple(checked_size(option, int(item)) for item in items)
