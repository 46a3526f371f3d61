"""What the two kinds of op file share: a space of configurations, and ranges to draw problems from."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilepick.devices.description import Device
from tilepick.errors import InputError
from tilepick.kernel import Kernel
from tilepick.ops.declaration import canonical_variant, variant_value
from tilepick.ops.op import NEVER, Op
from tilepick.ops.problem import Problem, Variant

if TYPE_CHECKING:
    import random

Config = dict[str, Any]

_MOST_CONFIGURATIONS = 1_000_000
_DRAWS = 50


class FileOp(Op):
    """An op whose file says how to measure it. `TorchOp` describes the arguments."""

    version = ""  # of its code, once a runner has worked that out

    def __init__(
        self,
        name: str,
        sizes: Mapping[str, Sequence[int]] | Sequence[str],
        *,
        config: Any,
        variants: Mapping[str, object] | None = None,
        sample: Callable[[random.Random], Mapping[str, int]] | None = None,
        files: Sequence[str] = (),
        **hints: Any,
    ) -> None:
        self.name, self._config, self._sample = name, config, sample
        if not isinstance(variants := variants or {}, Mapping) or not all(
            _plain(value) or str(value).startswith("torch.") for value in variants.values()
        ):
            raise self.mistake("variants", "map each name to its one default, as in dtype: bf16")
        self._defaults = variants
        if not (isinstance(files, list | tuple) and all(isinstance(name, str | Path) for name in files)):
            raise self.mistake("files", "give a list of paths")
        self._files, self._ranges = files, dict(sizes) if isinstance(sizes, Mapping) else {}
        for size, values in self._ranges.items():
            if isinstance(values, tuple) and len(values) == 2:
                raise self.mistake(size, f"{values} could be two values or a range; write a list or a range")
            ends = (*values[:1], *values[-1:]) if isinstance(values, range) else values
            if not (isinstance(ends, list | tuple) and ends and all(type(x) is int and x > 0 for x in ends)):
                raise self.mistake(size, "give its values as a list or a range of positive whole numbers")
        usual = {n: self._value(n, canonical_variant(str(n), value)) for n, value in variants.items()}
        super().__init__(
            name,
            list(self._ranges) or sizes,  # type: ignore[arg-type]
            variants=list(variants),
            defaults={**variants, **hints.pop("defaults", {})},
            config=list(dict.fromkeys(s for entry in self._configurations(usual) for s in entry)),
            shape_sets={"wide": self._problems} if sample or self._ranges else None,
            **hints,
        )
        self._pools: dict[Variant, list[Kernel]] = {}

    @property
    def files(self) -> list[Path]:
        """Return the files, beside the op file itself, whose content decides a timing."""
        paths = [(self.file or Path()).parent / name for name in self._files]
        if missing := [path for path in paths if not path.is_file()]:
            raise self.mistake("files", f"{missing[0]} is not a file; paths are relative to the op file")
        return paths

    def pool(self, device: Device, variant: Variant) -> list[Kernel]:
        """Return every configuration that the rules allow for some problem."""
        if variant not in self._pools:
            entries = self._configurations(self.variant_values(variant))
            # A pick's `config` would lack it.
            if strangers := {s for entry in entries for s in entry} - set(self.declaration.config):
                raise self.mistake(f"config {min(strangers)}", "give it a value for the default variant too")
            kernels = {kernel.name: kernel for kernel in map(self.kernel, entries)}
            possible = [k for k in kernels.values() if all(rule.test != NEVER for rule in k.rules)]
            if not possible:
                raise self.mistake("rules", "they rule out every configuration; loosen them")
            self._pools[variant] = possible
        return list(self._pools[variant])

    def variant_values(self, variant: Variant) -> dict[str, Any]:
        """Return a variant as the file's own code gets it: text only where the default is text."""
        return {n: self._value(n, x) for n, x in zip(self.problem.variant_fields, variant, strict=True)}

    def mistake(self, field: str, remedy: str) -> InputError:
        """Return the error for a mistake in the file.

        While the file is still being read, its reader adds the path.
        """
        return InputError(f"{self.file}, {field}: {remedy}" if self.file else f"{field}: {remedy}")

    def raised(self, field: str, error: BaseException) -> InputError:
        """Return the error to report when one of the file's functions has raised."""
        return self.mistake(field, f"it raised {described(error, self.file)}; mend that function")

    def _value(self, name: str, text: str) -> Any:
        default, value = self._defaults[name], variant_value(text)
        if isinstance(default, bool) and not isinstance(value, bool):
            raise self.mistake(name, f"it is {text!r}; give true or false")
        return text if isinstance(default, str) else value

    def _configurations(self, variant: Mapping[str, object]) -> list[Config]:
        try:
            given = self._config(**variant) if callable(self._config) else self._config
            given = list(given) if isinstance(given, Iterator) else given
        except Exception as error:
            raise self.raised("config", error) from error
        if isinstance(given, Mapping):
            if bad := [s for s, values in given.items() if not isinstance(values, list | tuple | range)]:
                raise self.mistake(f"config {bad[0]}", "give a list of the values to try, as in [32, 64]")
            if math.prod(map(len, given.values())) > _MOST_CONFIGURATIONS:
                raise self.mistake("config", f"it has over {_MOST_CONFIGURATIONS} combinations; drop values")
            given = [dict(zip(given, values, strict=True)) for values in product(*given.values())]
        if not (isinstance(given, list | tuple) and given):
            raise self.mistake("config", "give each setting at least one value, or list the configurations")
        if any(getattr(entry, "pre_hook", None) for entry in given):
            raise self.mistake("config", "a pre_hook is not run; do its work in launch")
        # A triton.Config spells itself out.
        entries = [entry.all_kwargs() if hasattr(entry, "all_kwargs") else entry for entry in given]
        for entry in entries:
            if not (isinstance(entry, Mapping) and entry and all(map(_plain, entry.values()))):
                raise self.mistake("config", f"{entry!r} is no configuration; map names to numbers or text")
        return entries

    def _problems(self, request: Any) -> Iterator[Problem]:
        """Draw problems without end. Where hints tell a problem's cost, long ones are mostly drawn again."""
        rng = request.generator()
        while True:
            for _ in range(_DRAWS):
                try:
                    sizes = {name: _drawn(values, rng) for name, values in self._ranges.items()}
                    problem = request.problem(**sizes | dict(self._sample(rng) if self._sample else {}))
                except Exception as error:
                    raise self.raised("sample", error) from error
                if request.affordable(problem, rng):
                    break
            yield problem


def described(error: BaseException, file: Path | None) -> str:
    """Return an error in a few words, with the last line of the file that it passed through."""
    line, frame = "", error.__traceback__
    while frame:
        if frame.tb_frame.f_code.co_filename == str(file):
            line = f" at line {frame.tb_lineno}"
        frame = frame.tb_next
    return f"{type(error).__name__}{line} ({error})"


def _plain(value: object) -> bool:
    return value is None or isinstance(value, int | float | str)


def _drawn(values: Sequence[int], rng: random.Random) -> int:
    """Draw a size.

    A list's values are equally likely. A range's are log-uniform, and often round, as real sizes are.
    """
    if not isinstance(values, range):
        return rng.choice(values)
    values = values if values.step > 0 else values[::-1]
    size = math.exp(rng.uniform(math.log(values[0]), math.log(values[-1] + values.step)))
    unit = 2 ** max(0, int(math.log2(size)) - rng.randrange(4))
    if rng.random() < 0.4 and round(size / unit) * unit in values:
        return round(size / unit) * unit
    return values[min(max(int((size - values[0]) / values.step), 0), len(values) - 1)]
