"""The benchmarks behind the figures in docs/. One module a suite, each exposing `run(inputs) -> dict`."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from tilepick.errors import InputError, unknown
from tilepick.plugins import module_names


@dataclass(frozen=True)
class Inputs:
    data: Path | None = None
    model: Path | None = None
    device: str | None = None
    problems: int | None = None
    jobs: int = 1
    seed: int = 0
    op: str = "gemm"
    budget: float | None = None  # seconds
    details: bool = False

    def data_folder(self) -> Path:
        if self.data is None:
            raise InputError("this suite needs measurements; pass --data DIR")
        return self.data


def run_suite(name: str, inputs: Inputs) -> dict[str, Any]:
    if name not in module_names(__name__):
        raise unknown("suite", name, module_names(__name__))
    return import_module(f"{__name__}.{name}").run(inputs)
