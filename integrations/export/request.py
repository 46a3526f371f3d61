"""What every exporter is given."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

import tilepick
from tilepick.errors import InputError
from tilepick.integrations.outputs import write_output
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem, Variant
from tilepick.selection.model_folder import ModelFolder
from tilepick.selection.select import selector_for
from tilepick.selection.selector import TreeSelector


class Fields(Protocol):
    """The values that the user gave for an op's variant fields, such as --dtype."""

    @property
    def given(self) -> Mapping[str, str]: ...

    def texts(self, op: Op) -> tuple[str | None, ...]: ...

    def variants_among(self, model: ModelFolder) -> list[Variant]: ...


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options of `tilepick export`. The model and the problems are read only if an exporter asks."""

    format: str
    out: Path
    given: Set[str]  # the options that the user set, other than `fields`
    say: Callable[[str], None]
    find_model: Callable[[], ModelFolder]
    read_problems: Callable[[ModelFolder], list[Problem]]
    fields: Fields
    data: Path | None
    device: str | None
    shapes: str | None
    tp: int | None
    tokens: str | None
    prefix: str
    deny: Sequence[str]
    kernel: str | None
    bias: str | None
    top: int
    fuse_shared: bool
    tables: Path | None

    @cached_property
    def model(self) -> ModelFolder:
        """The model to export. Opening it puts --deny in force."""
        folder = self.find_model()
        for name in self.deny:
            tilepick.deny(name)
        return folder

    @cached_property
    def problems(self) -> list[Problem]:
        return self.read_problems(self.model)

    def selector(self, variant: Sequence[str | None] | None = None) -> TreeSelector:
        """The model's selector on --device, by default for the one variant that the user named."""
        model = self.model
        wanted = self.fields.texts(model.op) if variant is None else tuple(variant)
        selector = selector_for(model.op, wanted, self.device or model.device, model.path)
        assert isinstance(selector, TreeSelector)
        return selector

    def write(self, text: str, signature: str | None = None) -> None:
        """Writes --out. `signature` is the pattern by which `write_output` knows this format."""
        write_output(self.out, text, signature=signature)
        self.say(f"wrote {self.out}")


def refuse(where: str, options: Set[str]) -> None:
    """Raises if there are any such options."""
    if options:
        raise InputError(f"--{min(options).replace('_', '-')} does not apply {where}; leave it out")
