"""One problem laid out on the device, ready for kernels to be verified and timed on it."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from tilepick.errors import DeviceError
from tilepick.kernels.drivers import Call
from tilepick.kernels.harness.launcher import COUNTER_BYTES, Oracle
from tilepick.kernels.harness.operands import Buffers, Output
from tilepick.kernels.harness.workbench import GUARD_ELEMENTS, Slots, Workbench, guarded_bytes
from tilepick.kernels.measuring.race import ROUNDS, Clock, race
from tilepick.kernels.measuring.stopwatch import Sample, launches_in_a_sample
from tilepick.kernels.measuring.verifier import errors, verdict
from tilepick.kernels.runner import Measurement, Timing
from tilepick.ops.problem import Problem

Bind = Callable[[Buffers], Call]

_POISON = 0xFF  # all ones is NaN in every float format
_REFERENCE_BOUND = 1e-4
# Beyond this, fetching a kernel's code is too small a part of its time to warm up for.
_WARMUP_BELOW_US = 300


class Trial:
    """Cold timing evicts everything, and then gives each launch of a sample a slot of its own.

    The warm-up, on one more slot, brings back what the slots share, and the kernel's code.
    """

    def __init__(self, bench: Workbench, oracle: Oracle, problem: Problem, timing: Timing) -> None:
        self._bench, self._oracle, self._problem, self._timing = bench, oracle, problem, timing
        self._outputs = oracle.outputs(problem)
        self._samples: dict[str, Sample] = {}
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
        return float(np.max(errors(found, expected, typical)))

    def measure(
        self,
        binds: Mapping[str, Bind],
        deadline: float | None = None,
        baselines: Mapping[str, float] = {},
        rounds: Sequence[float] = ROUNDS,
    ) -> list[Measurement]:
        """Verifies each kernel, and races those that pass. Those not started by `deadline` are left out.

        The others are compared with `baselines`, each of which may exceed the tolerance by its factor.
        """

        def verify(names: Sequence[str], until: float | None = None) -> list[Measurement]:
            return self._verify([(name, binds[name], baselines.get(name, 1)) for name in names], until)

        seed = self._timing.seed
        shuffled = random.Random(seed).sample(list(binds), len(binds))
        verdicts = {result.kernel: result for result in verify(shuffled, deadline)}
        entrants = [verdicts[name] for name in binds if name in verdicts]
        return race(entrants, self.clock(binds), rounds, verify=verify, baselines=baselines, seed=seed)

    def clock(self, binds: Mapping[str, Bind]) -> Clock:
        def sample(paces: Mapping[str, float]) -> list[Measurement]:
            for name, rough_us in paces.items():
                if name not in self._samples:
                    self._samples[name] = self._prepare(binds[name], rough_us)
            times = self._bench.stopwatch.time([self._samples[name] for name in paces])
            return [Measurement(name, samples_us=(us,)) for name, us in zip(paces, times, strict=True)]

        return sample

    def _verify(
        self, kernels: Sequence[tuple[str, Bind, float]], deadline: float | None
    ) -> list[Measurement]:
        """Launches each kernel once into poisoned outputs. The result is shorter if time runs out."""
        bench, driver, first = self._bench, self._bench.driver, self._slots.buffers[0]
        row_bytes = 4 * len(self._outputs)
        bench.errors.reserve(row_bytes * len(kernels))
        driver.fill(bench.errors.address, 0, row_bytes * len(kernels))
        faults: list[str | None] = []
        for index, (_, bind, _) in enumerate(kernels):
            if deadline is not None and time.monotonic() > deadline:
                break
            driver.fill(bench.counters.address, 0, COUNTER_BYTES)
            for name, output in self._outputs.items():
                driver.fill(first[name], _POISON, guarded_bytes(output))
            try:
                call = bind(first)
                bench.run(self._evict_first)
                with bench.stopwatch.interval():
                    driver.launch(call)
            except DeviceError as error:
                driver.synchronize()  # raises if an earlier kernel has broken the context
                faults.append(str(error))
                continue
            faults.append(None)
            bench.run(self.comparisons(bench.errors.address + row_bytes * index))
        driver.fill(bench.counters.address, 0, COUNTER_BYTES)
        times = iter(bench.stopwatch.read())
        found = np.frombuffer(driver.download(bench.errors.address, row_bytes * len(kernels)), np.float32)
        rows = zip(kernels, found.reshape(-1, len(self._outputs)).tolist(), faults, strict=False)
        return [
            Measurement(name, "crashed", fault) if fault else self._verdict(name, row, leniency, next(times))
            for (name, _, leniency), row, fault in rows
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

    def _verdict(self, kernel: str, found: Sequence[float], leniency: float, rough_us: float) -> Measurement:
        """Of several outputs, the one whose error is the largest share of its bound decides."""
        outputs = zip(self._outputs.items(), found, strict=True)
        checks = [(error, output.tolerance.bound * leniency, name) for (name, output), error in outputs]
        # A bound of zero asks for the exact result.
        result = verdict(kernel, *max(checks, key=lambda x: (x[0] > x[1], x[0] / (x[1] or 1))))
        return replace(result, samples_us=(rough_us,)) if result.status == "ok" else result

    def _prepare(self, bind: Bind, rough_us: float) -> Sample:
        timing, slots = self._timing, self._slots.buffers
        launches = launches_in_a_sample(rough_us, timing.repeat)
        calls = [bind(slot) for slot in slots[:launches]]
        if timing.cache == "warm":
            warm_ups = calls * max(timing.warmup, 1)
        else:
            warm_ups = [bind(slots[-1])] * (timing.warmup if rough_us < _WARMUP_BELOW_US else 0)
        evictions = self._evict_all if launches > 1 or warm_ups else self._evict_first
        return self._bench.stopwatch.prepare(list(islice(cycle(calls), launches)), [*evictions, *warm_ups])

    def close(self) -> None:
        for sample in self._samples.values():
            self._bench.driver.discard(sample.graph)
