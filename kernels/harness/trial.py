"""One problem laid out on the device, ready for kernels to be verified and timed on it."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilepick.errors import DeviceError
from tilepick.kernels.drivers import Call, Handle
from tilepick.kernels.harness.encoding import Array
from tilepick.kernels.harness.launcher import COUNTER_BYTES, Oracle
from tilepick.kernels.harness.operands import Buffers, Output
from tilepick.kernels.harness.workbench import GUARD_ELEMENTS, Slots, Workbench, guarded_bytes
from tilepick.kernels.runner import Timing
from tilepick.ops.problem import Problem

Bind = Callable[[Buffers], Call]

_POISON = 0xFF  # all ones is NaN in every float format
_REFERENCE_BOUND = 1e-4
# Beyond this, fetching a kernel's code is too small a part of its time to warm up for.
_WARMUP_BELOW_US = 300


class Verification(NamedTuple):
    """Of several outputs, the one whose error is the largest share of its bound."""

    output: str
    error: float
    bound: float
    rough_us: float  # the one launch that was checked
    fault: str | None = None  # why the kernel would not launch


class Trial:
    """Cold timing evicts everything, and then gives each launch of a sample a slot of its own.

    The warm-up, on one more slot, brings back what the slots share, and the kernel's code.
    """

    def __init__(self, bench: Workbench, oracle: Oracle, problem: Problem, timing: Timing) -> None:
        self._bench, self._oracle, self._problem, self._timing = bench, oracle, problem, timing
        self._outputs = oracle.outputs(problem)
        self._samples: dict[str, tuple[Handle, list[Call]]] = {}
        most = 1 if timing.cache == "warm" else timing.repeat + 1
        self._slots = Slots(bench, oracle.inputs(problem), self._outputs, most)
        self._evict_all, self._evict_first = (bench.tools.evict(self._slots.ranges(n)) for n in (None, 1))

    def compute_reference(self, bind: Bind) -> None:
        """Runs the reference kernel, then checks it against numpy at the ends and at random positions."""
        driver, first, references = self._bench.driver, self._slots.buffers[0], self._slots.references
        for name, output in self._outputs.items():
            driver.fill(references[name], _POISON, 4 * output.elements)
        driver.launch(bind(replace(first, operands={**first.operands, **references})))
        for name, output in self._outputs.items():
            error = self._reference_error(name, output)
            if not error <= min(_REFERENCE_BOUND, output.tolerance.bound):
                raise DeviceError(
                    f"the device's reference result for {name} of {self._problem} differs from numpy's by "
                    f"{error:.2g}; nothing can be verified here, so run `tilepick doctor`"
                )

    def _reference_error(self, name: str, output: Output) -> float:
        driver, start, (_, typical, probes) = (
            self._bench.driver,
            self._slots.references[name],
            output.tolerance,
        )
        positions = np.random.default_rng(self._timing.seed).integers(output.elements, size=probes)
        positions[:2] = 0, output.elements - 1
        expected = self._oracle.expected(self._problem, self._slots.read, name, positions)
        found = np.frombuffer(b"".join(driver.download(start + 4 * int(p), 4) for p in positions), np.float32)
        return float(np.max(abs(found - expected) / (abs(expected) + typical)))

    def verify(self, binds: Sequence[Bind], deadline: float | None) -> list[Verification]:
        """One launch of each kernel into poisoned outputs. Shorter than `binds` if time runs out."""
        bench, driver, first = self._bench, self._bench.driver, self._slots.buffers[0]
        row_bytes = 4 * len(self._outputs)
        bench.errors.reserve(row_bytes * len(binds))
        driver.fill(bench.errors.address, 0, row_bytes * len(binds))
        faults: list[str | None] = []
        for index, bind in enumerate(binds):
            if deadline is not None and time.monotonic() > deadline:
                break
            driver.fill(bench.counters.address, 0, COUNTER_BYTES)
            for name, output in self._outputs.items():
                driver.fill(first[name], _POISON, guarded_bytes(output))
            try:
                call = bind(first)
                bench.run(self._evict_first)
                with bench.stopwatch.lap():
                    driver.launch(call)
            except DeviceError as error:
                driver.synchronize()  # raises if an earlier kernel has broken the context
                faults.append(str(error))
                continue
            faults.append(None)
            bench.run(self.comparisons(bench.errors.address + row_bytes * index))
        driver.fill(bench.counters.address, 0, COUNTER_BYTES)
        laps = iter(bench.stopwatch.read())
        errors = np.frombuffer(driver.download(bench.errors.address, row_bytes * len(binds)), np.float32)
        return [
            Verification(*self._worst(row), 0.0 if fault else _less(next(laps), bench.lap_cost_us), fault)
            for row, fault in zip(errors.reshape(-1, len(self._outputs)), faults, strict=False)
        ]

    def comparisons(self, results: int) -> list[Call]:
        """The launches that leave each output's error, an fp32, at `results`."""
        compare, first, references = self._bench.tools.compare, self._slots.buffers[0], self._slots.references
        return [
            compare(
                first[name],
                output,
                GUARD_ELEMENTS,
                references[name],
                output.tolerance.typical,
                results + 4 * index,
            )
            for index, (name, output) in enumerate(self._outputs.items())
        ]

    def _worst(self, errors: Array) -> tuple[str, float, float]:
        found = zip(self._outputs.items(), errors.tolist(), strict=True)
        checks = [(name, error, output.tolerance.bound) for (name, output), error in found]
        # A bound of zero asks for the exact result.
        return max(checks, key=lambda check: (check[1] > check[2], check[1] / (check[2] or 1)))

    def sample(self, entries: Sequence[tuple[str, Bind, int, float]]) -> list[float]:
        """Microseconds a launch, for each (name, bind, launches in a sample, rough time)."""
        bench = self._bench
        overheads = {launches: bench.overhead_us(launches) for _, _, launches, _ in entries}
        for name, bind, launches, rough_us in entries:
            if name not in self._samples:
                self._samples[name] = self._prepare(bind, launches, rough_us)
            graph, warmups = self._samples[name]
            # Evicting also keeps the device busy while the host queues the lap behind it.
            bench.run(self._evict_all if launches > 1 or warmups else self._evict_first)
            bench.run(warmups)
            with bench.stopwatch.lap():
                bench.driver.replay(graph)
        laps = zip(bench.stopwatch.read(), entries, strict=True)
        return [_less(lap, overheads[launches]) / launches for lap, (_, _, launches, _) in laps]

    def _prepare(self, bind: Bind, launches: int, rough_us: float) -> tuple[Handle, list[Call]]:
        bench, timing, slots = self._bench, self._timing, self._slots.buffers
        calls = [bind(slot) for slot in slots[:launches]]
        graph = bench.driver.capture(bench.spaced([calls[index % len(calls)] for index in range(launches)]))
        if timing.cache == "warm":
            return graph, calls * max(timing.warmup, 1)
        return graph, [bind(slots[-1])] * (timing.warmup if rough_us < _WARMUP_BELOW_US else 0)

    def close(self) -> None:
        for graph, _ in self._samples.values():
            self._bench.driver.discard(graph)


def _less(lap_us: float, overhead_us: float) -> float:
    # The floor keeps a tiny lap positive when noise exceeds what was calibrated.
    return max(lap_us - overhead_us, lap_us / 10)
