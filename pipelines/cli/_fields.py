"""An op's fields as options. Each is `--its-name`, whether the op is tilepick's own or a user's."""

import inspect
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, product
from typing import Annotated, Any, ClassVar, Self

import typer

from tilepick.devices.description import Device
from tilepick.errors import InputError
from tilepick.ops.lookup import get_op, op_names
from tilepick.ops.op import Op
from tilepick.ops.problem import Variant
from tilepick.selection.model_folder import ModelFolder

Sizes = Annotated[
    list[int] | None,
    typer.Argument(
        metavar="[M N K]",
        help="The op's sizes, in order. For attention: batch, heads, seqlen_q, seqlen_k, head_dim.",
    ),
]

_PANEL = "Fields of the op (for several variants, join values with commas)"
_ANY = "--field"
_ANY_HELP = "NAME=VALUE; repeatable. Every field is also --its-name, unless that is an option already."
# A field need not be here to have an option.
_HELP = {
    "dtype": "fp16, bf16, fp8 or bf8; fp32 on a CPU.",
    "layout": "rcr, rrr, crr or ccr; for attention, bshd or bhsd.",
    "epilogue": "For GEMM: none, bias, gelu, gelu_tanh or swiglu.",
    "mask": "For attention: none, top_left or bottom_right (causal).",
    "batch": "For GEMM: how many such products.",
    "kv_heads": "For attention: heads of K and V. Default: as for Q.",
    "v_dim": "For attention: V's head size. Default: as for Q and K.",
}


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def required_sizes(op: Op) -> list[str]:
    parameters = inspect.signature(op.problem).parameters
    return [name for name in op.problem.size_fields if parameters[name].default is inspect.Parameter.empty]


@dataclass(frozen=True)
class VariantFields:
    """This holds the text given for each field.

    Which op is meant is known only later, so each method checks them.
    """

    given: Mapping[str, str] = field(default_factory=dict)
    with_sizes: ClassVar[bool] = False

    @classmethod
    def options(cls, arguments: Sequence[str], taken: Collection[str]) -> dict[str, tuple[str, Any]]:
        """Return a flag and its annotation for each parameter name.

        Help lists the fields of tilepick's own ops. Any other flag with a value may be a declared op's field.
        """
        helps: dict[str, str | None] = {}
        for op in map(get_op, op_names()):
            for name in cls._names(op):
                if name not in required_sizes(op):
                    helps.setdefault(flag(name), _HELP.get(name, f"For {op.name}."))
        helps[_ANY] = _ANY_HELP
        for word, following in pairwise([*arguments, "--"]):
            spelt, equals, _ = word.partition("=")
            if re.fullmatch(r"--\w[\w-]*", spelt) and (equals or not following.startswith("--")):
                helps.setdefault(spelt, None)
        options = {}
        for index, (spelt, text) in enumerate(helps.items()):
            kind = list[str] | None if spelt == _ANY else str | None
            option = typer.Option(spelt, help=text, hidden=not text, metavar="TEXT", rich_help_panel=_PANEL)
            if spelt not in taken:
                options[f"field_{index}"] = spelt, Annotated[kind, option]
        return options

    @classmethod
    def parsed(cls, values: Mapping[str, Any]) -> Self:
        """Collect the fields from the value of each flag of `options`."""
        pairs = [(spelt[2:], text) for spelt, text in values.items() if spelt != _ANY and text is not None]
        for item in values[_ANY] or ():
            name, equals, text = item.partition("=")
            if not equals:
                raise InputError(f"{_ANY} is {item!r}; give NAME=VALUE, as in dtype=bf16")
            pairs.append((name, text))
        return cls({name.replace("-", "_"): text for name, text in pairs})

    @classmethod
    def _names(cls, op: Op) -> tuple[str, ...]:
        return (op.problem.size_fields if cls.with_sizes else ()) + op.problem.variant_fields

    def check(self, op: Op) -> None:
        for name in self.given:
            if name not in self._names(op):
                own = ", ".join(map(flag, self._names(op))) or "none"
                raise InputError(
                    f"{flag(name)} does not apply to {op.name} here, where its fields are {own}; see --help"
                )

    def texts(self, op: Op) -> tuple[str | None, ...]:
        """Return the text given for each variant field, in order."""
        self.check(op)
        return tuple(self.given.get(name) for name in op.problem.variant_fields)

    def variants(self, op: Op, device: Device | None, swept: bool = False) -> list[Variant]:
        """Return every combination of the comma-separated values."""
        defaults = dict(zip(op.problem.variant_fields, op.default_variant_on(device), strict=True))
        if swept:
            defaults |= op.swept
        for name, text in zip(op.problem.variant_fields, self.texts(op), strict=True):
            if not (text or defaults[name]):
                raise InputError(f"{op.name} has no default {name}; give {flag(name)}")
        values = [
            dict.fromkeys(op.problem.canonical(name, item) for item in (text or defaults[name]).split(","))
            for name, text in zip(op.problem.variant_fields, self.texts(op), strict=True)
        ]
        return list(product(*values))

    def stated_variant(self, op: Op, device: Device) -> Variant:
        """Return each field's text as one value, or else its default, which is empty if it has none."""
        if not op.is_declared and (several := [name for name, text in self.given.items() if "," in text]):
            raise InputError(f"this command takes one value for {flag(several[0])}")
        given = zip(op.problem.variant_fields, self.texts(op), op.default_variant_on(device), strict=True)
        return tuple(op.problem.canonical(name, text) if text else usual for name, text, usual in given)

    def variants_among(self, model: ModelFolder) -> list[Variant]:
        """Return the model's variants that match the comma-separated values, or all if none is given."""
        op, variants = model.op, model.variants
        for index, (name, text) in enumerate(zip(op.problem.variant_fields, self.texts(op), strict=True)):
            if text:
                wanted = {op.problem.canonical(name, item) for item in text.split(",")}
                variants = [variant for variant in variants if variant[index] in wanted]
        if not variants:
            raise InputError(f"the model has only {', '.join(map(op.problem.label, model.variants))}")
        return variants


@dataclass(frozen=True)
class ProblemFields(VariantFields):
    """These fields include the sizes, for a command that takes one problem."""

    with_sizes: ClassVar[bool] = True

    def sizes(self, op: Op) -> dict[str, str]:
        return {name: text for name, text in self.given.items() if name in op.problem.size_fields}

    def problem_sizes(self, op: Op, positional: Sequence[int] | None) -> tuple[int, ...]:
        """Return all of the op's sizes. Positional sizes fill the required ones that were not named."""
        self.check(op)
        # What is not a whole number is left for the problem to refuse.
        named = {n: int(t) if re.fullmatch(r"-?[0-9]{1,30}", t) else t for n, t in self.sizes(op).items()}
        required = required_sizes(op)
        unnamed = [name for name in required if name not in named]
        if len(positional or ()) != len(unnamed):
            raise InputError(
                f"{op.name} takes {len(required)} sizes: {' '.join(required)}; "
                f"give each once, in that order or as in {flag(op.problem.size_fields[0])} 64"
            )
        stated = {**op.problem.defaults, **dict(zip(unnamed, positional or (), strict=True)), **named}
        return op.problem.checked_sizes(stated.get(name) for name in op.problem.size_fields)
