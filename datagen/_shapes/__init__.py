"""Named sets of problems. One module an op, each exposing `SETS` and `DEFAULT`."""

import hashlib
import random
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from itertools import islice
from pathlib import Path

from tilepick._device import Device
from tilepick._errors import InputError, unknown
from tilepick._estimate import roofline_us
from tilepick._home import is_file
from tilepick._op import Op
from tilepick._problem import Problem, Variant
from tilepick.datagen._readers import read_problems

_SAMPLED, _MOST_SAMPLED = 1000, 1_000_000
# The default sets leave out problems that take longer than this even at the device's peak.
_DEFAULT_LIMIT_US = 2500


@dataclass(frozen=True)
class Request:
    op: Op
    variant: Variant
    device: Device
    seed: int = 0

    def problem(self, **fields: object) -> Problem:
        variant = dict(zip(self.op.problem.variant_fields, self.variant, strict=True))
        return self.op.problem(**variant | fields)

    def generator(self) -> random.Random:
        """Each variant draws its own problems, so that together they cover more."""
        return random.Random(f"{self.seed} {self.variant}")

    def affordable(self, problem: Problem, rng: random.Random) -> bool:
        """For samplers. Long problems cost most and teach least, so few are let through."""
        rare = rng.random() < 0.15 or self.device.vendor == "cpu"
        return roofline_us(self.op, self.device, problem) <= (_DEFAULT_LIMIT_US if rare else 250)


# A list is a fixed set. An endless iterator is a sampler.
ShapeSet = Callable[[Request], Iterable[Problem]]


def problems_in(shapes: str | None, requests: Sequence[Request]) -> list[Problem]:
    """The distinct problems in a file, or in sets such as "classic,wide:200". None is the op's default."""
    return list(dict.fromkeys(problem for request in requests for problem in _problems(shapes, request)))


def in_useful_order(problems: Iterable[Problem]) -> list[Problem]:
    """Shuffled the same way on every run, so that wherever a sweep stops, it has a fair sample."""
    return sorted(problems, key=lambda problem: hashlib.sha256(str(problem).encode()).digest())


def _problems(shapes: str | None, request: Request) -> Iterator[Problem]:
    module = import_module(f"{__name__}.{request.op.name}")
    if shapes is None:
        for problem in _problems(module.DEFAULT, request):
            if roofline_us(request.op, request.device, problem) <= _DEFAULT_LIMIT_US:
                yield problem
        return
    for item in [shapes] if is_file(Path(shapes)) else shapes.split(","):
        name, _, count = item.strip().partition(":")
        if name in module.SETS:
            if count and not (re.fullmatch("[0-9]{1,7}", count) and 0 < int(count) <= _MOST_SAMPLED):
                raise InputError(f"the count in {item!r} must be from 1 to {_MOST_SAMPLED}, as in {name}:200")
            problems = module.SETS[name](request)
            yield from islice(
                problems, int(count) if count else None if isinstance(problems, list) else _SAMPLED
            )
        elif is_file(Path(item)):
            yield from read_problems(Path(item), request.op, request.variant)
        else:
            raise unknown("shape set", item, [*module.SETS, "or the path of a file"])
