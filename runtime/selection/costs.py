"""A kernel's cost: a few terms that count its work on a device, each times a fitted weight."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilepick.devices.description import Device
from tilepick.formula import Formula, Number, cdiv
from tilepick.ops.estimate import block_slots

# In a stored formula, stands for the compute units of whichever card is served.
UNITS = "$units"
TERM_COUNT = 6


def on_device(formula: str, device: Device) -> str:
    return formula.replace(UNITS, str(device.compute_units))


def terms(
    blocks: Number,
    steps: Number,
    size: Number,
    units: Number,
    slots: Number,
    cdiv: Callable[..., Number] = cdiv,
) -> list[Number]:
    """Return the launch, the busiest unit's blocks and its steps, the busiest slot's steps, all steps, all
    bytes.

    The device runs `slots` blocks at a time, on `units` units.
    """
    rounds = cdiv(blocks, units)
    return [1, rounds, rounds * steps, cdiv(blocks, slots) * steps, blocks * steps, size]


def units_and_slots(device: Device, resident: int, cluster_blocks: int) -> tuple[int, int]:
    slots = int(block_slots(device, resident, cluster_blocks))
    return max(slots // resident, 1), slots


class Costs:
    """The `costs` of a selector file, carried from the card they were `fitted` on to the `served` one."""

    def __init__(self, stored: Mapping[str, Any], fitted: Device, served: Device, dtype: str) -> None:
        # Places among the file's formulas: of the test for problems like those taught, and of their bytes.
        self.reach, self.bytes = int(stored["reach"]), int(stored["bytes"])
        self.trust = float(stored["trust"])
        # For each of the first kernels, the places of its blocks and its steps, then its units and slots.
        limits = {pair: units_and_slots(served, *pair) for pair in {tuple(row[2:]) for row in stored["work"]}}
        self.work = [(int(row[0]), int(row[1]), *limits[tuple(row[2:])]) for row in stored["work"]]
        compute = fitted.peak(dtype) / served.peak(dtype)
        unit = compute * served.compute_units / fitted.compute_units
        self._scales = [1.0, unit, unit, unit, compute, fitted.bandwidth_gbs / served.bandwidth_gbs]
        self.are_scaled = set(self._scales) != {1}
        self.weights = self.scaled(stored["weights"])  # those that suit all problems

    def scaled(self, weights: Sequence[Sequence[float]]) -> list[list[float]]:
        return [[weight * scale for weight, scale in zip(row, self._scales, strict=True)] for row in weights]

    def terms(self, kernel: int, formulas: Sequence[str], size: str) -> list[str]:
        """Return a kernel's cost terms as formulas, in which `size` names the problem's bytes."""
        blocks, steps, units, slots = self.work[kernel]
        counts = Formula(f"({formulas[blocks]})"), Formula(f"({formulas[steps]})"), Formula(size)
        return list(map(str, terms(*counts, units, slots)))
