"""What all trials on a device share, and how one problem's operands are laid out in it."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from tilepick.formula import cdiv
from tilepick.kernels.drivers import Call, Driver
from tilepick.kernels.harness.encoding import Array, decode, encode, item_bytes
from tilepick.kernels.harness.launcher import COUNTER_BYTES, SCRATCH_BYTES, Tools
from tilepick.kernels.harness.memory import RandomValues, Region
from tilepick.kernels.harness.operands import Buffers, Input, Output, RandomFill, Table
from tilepick.kernels.measuring.stopwatch import Stopwatch

# Follow each output, to catch a write past its end.
GUARD_ELEMENTS = 1024
_ALIGNMENT = 1024


class Workbench:
    """The memory, helper kernels and stopwatch that are kept from one problem to the next."""

    def __init__(self, driver: Driver, tools: Tools) -> None:
        self.driver, self.tools = driver, tools
        self.stopwatch = Stopwatch(driver, tools.evict([]), tools.idle(), tools.spacer())
        self.tables, self.outputs, self.reference, self.errors, self.scratch, self.counters = (
            Region(driver) for _ in range(6)
        )
        self.scratch.reserve(SCRATCH_BYTES)
        self.counters.reserve(COUNTER_BYTES)
        self._values: dict[tuple[RandomFill, str], RandomValues] = {}

    def run(self, calls: Sequence[Call]) -> None:
        for call in calls:
            self.driver.launch(call)

    def values(self, fill: RandomFill, dtype: str) -> RandomValues:
        if (fill, dtype) not in self._values:
            self._values[fill, dtype] = RandomValues(self.driver, fill, dtype, seed=len(self._values))
        return self._values[fill, dtype]

    def release_problem_memory(self) -> None:
        random = (values.region for values in self._values.values())
        for region in (self.tables, self.outputs, self.reference, *random):
            region.release()

    def close(self) -> None:
        self.release_problem_memory()
        for region in (self.errors, self.scratch, self.counters):
            region.release()
        self.tools.close()


class Slots:
    """Copies of a problem's operands: at most `most`, and no more than it takes to outgrow the cache.

    Between spacers, as in a network, only the weights have copies: activations and outputs stay in the cache.
    """

    def __init__(
        self, bench: Workbench, inputs: Mapping[str, Input], outputs: Mapping[str, Output], most: int
    ) -> None:
        self._bench, self._inputs = bench, inputs
        self._spans = {name: _aligned(operand.nbytes) for name, operand in inputs.items()}
        self._spans |= {name: _aligned(guarded_bytes(output)) for name, output in outputs.items()}
        weights = [name for name, operand in inputs.items() if not operand.activation]
        steps = {
            name: span * (name in weights or not bench.stopwatch.spacer) for name, span in self._spans.items()
        }
        # A slot may be used again once enough has passed through the cache to have pushed it out.
        count = min(most, cdiv(3 * bench.driver.device.cache_bytes, max(sum(steps.values()), 1)) + 1)
        homes = {name: self._home(operand) for name, operand in inputs.items()}
        homes |= dict.fromkeys(outputs, bench.outputs)
        offsets, sizes = {}, Counter[Region | RandomValues]()
        for name, home in homes.items():
            offsets[name] = sizes[home]
            sizes[home] += self._spans[name] + (count - 1) * steps[name]
        for home, size in sizes.items():
            home.reserve(size)
        self.buffers = [
            Buffers(
                {name: home.address + offsets[name] + slot * steps[name] for name, home in homes.items()},
                bench.scratch.address,
                bench.counters.address,
            )
            for slot in range(count)
        ]
        self._tables = {
            name: self._upload(name, operand, operand.fill)
            for name, operand in inputs.items()
            if isinstance(operand.fill, Table)
        }
        bench.reference.reserve(sum(_aligned(4 * output.elements) for output in outputs.values()))
        # Where the reference kernel leaves each output, in fp32.
        self.references, address = {}, bench.reference.address
        for name, output in outputs.items():
            self.references[name] = address
            address += _aligned(4 * output.elements)

    def ranges(self, count: int | None = None) -> list[tuple[int, int]]:
        """The address and size of each operand in the first `count` slots, or in all."""
        return [(slot[name], span) for slot in self.buffers[:count] for name, span in self._spans.items()]

    def read(self, name: str, positions: Array) -> Array:
        """An input's values at flat positions, in the first slot."""
        operand = self._inputs[name]
        if isinstance(operand.fill, Table):
            return self._tables[name][positions]
        return self._bench.values(operand.fill, operand.dtype).read(self.buffers[0][name], positions)

    def _home(self, operand: Input) -> Region | RandomValues:
        fill = operand.fill
        return self._bench.tables if isinstance(fill, Table) else self._bench.values(fill, operand.dtype)

    def _upload(self, name: str, operand: Input, table: Table) -> Array:
        driver = self._bench.driver
        stored = encode(np.reshape(table.values, operand.shape), operand.dtype, driver.device)
        for slot in self.buffers:
            driver.upload(slot[name], stored.tobytes())
        return stored.ravel() if stored.dtype.kind == "i" else decode(stored, operand.dtype, driver.device)


def guarded_bytes(output: Output) -> int:
    return output.nbytes + GUARD_ELEMENTS * item_bytes(output.dtype)


def _aligned(size: int) -> int:
    return cdiv(size, _ALIGNMENT) * _ALIGNMENT
