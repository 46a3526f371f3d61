"""Chooses among one variant's kernels: pins first, then measured winners, then a ranking."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from operator import le
from typing import Any

from tilepick._device import Device
from tilepick._errors import NoKernelError
from tilepick._estimate import estimated_us
from tilepick._formula import function
from tilepick._kernel import Kernel, Pick
from tilepick._model_folder import ModelFolder, kernel_from_json, kernel_to_json, selector_file
from tilepick._op import Op
from tilepick._overrides import Overrides
from tilepick._problem import Sizes, Variant


class Selector:
    """Threads may share one: what it fills in lazily is the same whoever gets there first."""

    source: str
    device: Device  # the one that the ranking was made for

    def __init__(
        self, op: Op, variant: Variant, entries: Sequence[dict[str, Any]], overrides: Overrides
    ) -> None:
        self.op, self.variant, self._entries = op, variant, entries
        self.names = [entry["name"] for entry in entries]
        self.denied = {index for index, name in enumerate(self.names) if name in overrides.denied}
        self.pinned = {
            problem.sizes: name
            for problem, name in overrides.pinned.items()
            if problem.op == op.name and problem.variant == variant
        }
        self.measured: dict[Sizes, Sequence[int]] = {}
        self._tests: dict[int, list[Callable[..., bool]]] = {}
        self._picks: dict[tuple[int, str, bool], Pick] = {}

    def ranking(self, sizes: Sizes) -> Iterable[int]:
        """Every kernel's index, likeliest winner first, whether or not it can run the problem."""
        raise NotImplementedError

    def extrapolates(self, sizes: Sizes) -> bool:
        raise NotImplementedError

    def kernel(self, index: int) -> Kernel:
        return kernel_from_json(self._entries[index])

    def pick(self, sizes: Sizes) -> Pick:
        if sizes in self.pinned:
            return self._pick(self.pinned_index(sizes), "pinned", self.extrapolates(sizes))
        for index in self.measured.get(sizes, ()):
            if self.allows(index, sizes):
                return self._pick(index, "measured" if self.source == "model" else self.source, False)
        for index in self.ranking(sizes):
            if self.allows(index, sizes):
                return self._pick(index, self.source, self.extrapolates(sizes))
        raise NoKernelError(self._why_none(sizes))

    def candidates(self, sizes: Sizes) -> Iterator[int]:
        """The kernels that `pick` would choose if each earlier one were denied."""
        ranked = dict.fromkeys(chain(self.measured.get(sizes, ()), self.ranking(sizes)))
        return (index for index in ranked if self.allows(index, sizes))

    def pinned_index(self, sizes: Sizes) -> int:
        name, problem = self.pinned[sizes], self.op.make(sizes, self.variant)
        if name not in self.names:
            raise NoKernelError(f"{name} is pinned for {problem} but is not in the pool; pin another kernel")
        index = self.names.index(name)
        if why := "it is denied too" if index in self.denied else self.kernel(index).refusal(problem):
            raise NoKernelError(f"{name} is pinned for {problem} but cannot run it: {why}")
        return index

    def allows(self, index: int, sizes: Sizes) -> bool:
        tests = self._tests.get(index)
        if tests is None:
            fields = self.op.problem.size_fields
            tests = self._tests[index] = [function(rule.test, fields) for rule in self.kernel(index).rules]
        for test in tests:  # all() over a generator would take twice as long
            if not test(*sizes):
                return False
        return index not in self.denied

    def _pick(self, index: int, source: str, extrapolated: bool) -> Pick:
        key = index, source, extrapolated
        if key not in self._picks:
            kernel = self.kernel(index)
            self._picks[key] = Pick(kernel.name, kernel.traits, kernel.rules, source, extrapolated)
        return self._picks[key]

    def _why_none(self, sizes: Sizes) -> str:
        problem = self.op.make(sizes, self.variant)
        allowed = [self.kernel(index) for index in range(len(self.names)) if index not in self.denied]
        denied = f", and {len(self.denied)} are denied" if self.denied else ""
        if not allowed:
            return f"no kernel can run {problem}: all {len(self.names)} are denied"
        closest = min(allowed, key=lambda kernel: len(kernel.rules))
        return (
            f"none of {len(allowed)} kernels can run {problem}{denied}; "
            f"the most general is {closest.name}, but {closest.refusal(problem)}"
        )


class TreeSelector(Selector):
    """A model's distilled form: a decision tree over formulas, with a short ranking in each leaf."""

    def __init__(self, folder: ModelFolder, variant: Variant, source: str, overrides: Overrides) -> None:
        folder.require(variant)
        name, count = selector_file(variant), len(folder.op.problem.size_fields)
        self.folder, self.source, self.device = folder, source, folder.device
        with folder.reading(name):
            stored = json.loads(folder.read(name))
            super().__init__(folder.op, variant, stored["kernels"], overrides)
            self.measured = {tuple(row[:count]): row[count:] for row in stored["measured"]}
            self.formulas: list[str] = stored["formulas"]
            # A node is [formula, threshold, child if at most that, child if above]; child ~i is leaf i.
            self.nodes: list[Any] = stored["nodes"]
            self.leaves: list[list[int]] = stored["leaves"]
            self.by_mean_efficiency: list[int] = stored["by_mean_efficiency"]
            self._lowest, self._highest = stored["lowest"], stored["highest"]
            self._most_flops = stored["most_flops"]
        self._root = 0 if self.nodes else ~0
        self._everything = range(len(self.names))
        self._functions = [self._compiling(index) for index in range(len(self.formulas))]
        self._flops = function(str(self.op.flops(self.op.symbolic(variant))), self.op.problem.size_fields)

    def _compiling(self, index: int) -> Callable[..., float]:
        """Stands in for a formula until it is first needed, which keeps the first pick quick."""

        def compile_and_call(*sizes: int) -> float:
            with self.folder.reading(selector_file(self.variant)):
                self._functions[index] = function(self.formulas[index], self.op.problem.size_fields)
            return self._functions[index](*sizes)

        return compile_and_call

    def ranking(self, sizes: Sizes) -> Iterable[int]:
        node, nodes, functions = self._root, self.nodes, self._functions
        while node >= 0:
            formula, threshold, low, high = nodes[node]
            node = low if functions[formula](*sizes) <= threshold else high
        # Kernels are stored best first, so their own order is the ranking of last resort.
        return chain(self.leaves[~node], self._everything)

    def extrapolates(self, sizes: Sizes) -> bool:
        within = all(map(le, self._lowest, sizes)) and all(map(le, sizes, self._highest))
        return not within or self._flops(*sizes) > self._most_flops


class AnalyticalSelector(Selector):
    source = "analytical"

    def __init__(self, op: Op, device: Device, variant: Variant, overrides: Overrides) -> None:
        self.device, self._kernels = device, op.pool(device, variant)
        if not self._kernels:
            raise NoKernelError(
                f"tilepick has no {op.name} kernels for {' '.join(variant)} on {device}; "
                f"it runs {', '.join(device.peak_tflops)}, or pass another device or a model"
            )
        super().__init__(op, variant, [kernel_to_json(kernel) for kernel in self._kernels], overrides)

    def ranking(self, sizes: Sizes) -> Iterable[int]:
        problem = self.op.make(sizes, self.variant)
        times = [estimated_us(self.op, self.device, problem, kernel) for kernel in self._kernels]
        return sorted(range(len(times)), key=times.__getitem__)

    def extrapolates(self, sizes: Sizes) -> bool:
        return True
