"""Lets a command take a group of options as one parameter: a dataclass whose fields are typer options.

An option that is added to a group reaches every command that takes the group.
"""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any, get_args, get_type_hints

from tilepick.pipelines.cli._fields import VariantFields

_Parameters = dict[str, inspect.Parameter]


def flattened(command: Callable[..., None], arguments: Sequence[str]) -> Callable[..., None]:
    """Return the command as typer needs it, with a parameter for each option.

    `arguments` is the command line.
    """
    flat: _Parameters = {}
    fields = _collect(command, flat)
    flags = fields.options(arguments, _flags(flat)) if fields else {}
    for name, (_, annotation) in flags.items():
        flat[name] = inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
        )

    def call(target: Callable[..., Any], values: dict[str, Any]) -> Any:
        if fields and target is fields:
            return fields.parsed({flag: values[name] for name, (flag, _) in flags.items()})
        hints = _hints(target)
        return target(
            **{n: call(hint, values) if _is_group(hint) else values[n] for n, hint in hints.items()}
        )

    def run(**values: Any) -> None:
        call(command, values)

    run.__doc__, run.__annotations__ = command.__doc__, {name: p.annotation for name, p in flat.items()}
    run.__signature__ = inspect.Signature(list(flat.values()))  # type: ignore[attr-defined]
    return run


def given(*groups: Any) -> dict[str, Any]:
    """Return the options of these groups that the user set, by name."""
    found: dict[str, Any] = {}
    for group in groups:
        if isinstance(group, VariantFields):
            found |= group.given
            continue
        for field in dataclasses.fields(group):
            value = getattr(group, field.name)
            if _is_group(type(value)):
                found |= given(value)
            elif value != field.default:
                found[field.name] = value
    return found


def _collect(target: Callable[..., Any], flat: _Parameters) -> type[VariantFields] | None:
    """Adds the target's options to `flat`. Returns the kind of op fields that it takes, if any."""
    fields, parameters = None, inspect.signature(target).parameters
    for name, hint in _hints(target).items():
        if not _is_group(hint):
            flat[name] = parameters[name].replace(kind=inspect.Parameter.KEYWORD_ONLY, annotation=hint)
        elif issubclass(hint, VariantFields):
            fields = hint
        else:
            fields = _collect(hint, flat) or fields
    return fields


def _hints(target: Callable[..., Any]) -> dict[str, Any]:
    hints = get_type_hints(target, include_extras=True)
    return {name: hints[name] for name in inspect.signature(target).parameters}


def _is_group(hint: Any) -> bool:
    return isinstance(hint, type) and dataclasses.is_dataclass(hint)


def _flags(parameters: _Parameters) -> set[str]:
    flags = {"--help"}
    for name, parameter in parameters.items():
        kind, option = get_args(parameter.annotation)
        # Within Annotated, typer holds an option's first spelling as its default.
        spellings = [
            s for s in (option.default, *(getattr(option, "param_decls", None) or ())) if isinstance(s, str)
        ]
        plain = name.replace("_", "-")
        flags.update(spellings or [f"--{plain}", *([f"--no-{plain}"] if kind is bool else [])])
    return flags
