"""The ranker's inputs: one row of numbers for each kernel on each problem."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilepick.devices.description import Device
from tilepick.formula import Number, cdiv
from tilepick.kernel import Kernel
from tilepick.ops.estimate import assumed_traits, block_slots, estimate, roofline_us, working_traits
from tilepick.ops.op import Op, ProblemLike, TraitValues
from tilepick.ops.problem import Variant

Array = NDArray[Any]
# Text with more values than this is a label, such as a name, rather than a trait.
_MOST_CATEGORIES = 32


def problem_features(op: Op, p: ProblemLike) -> dict[str, Number]:
    """Return a problem's features, computed with operators only so that they also serve as formulas."""
    flops, size = op.flops(p), op.bytes_moved(p)
    sizes = {name: getattr(p, name) for name in op.problem.size_fields}
    return sizes | {"flops": flops, "bytes": size, "intensity": flops / size} | op.shape_features(p)


def wave_fill(blocks: Number, slots: Number) -> Number:
    """Return the share of the device's slots that is busy, over all waves."""
    return blocks / (cdiv(blocks, slots) * slots)


def machine_features(op: Op, device: Device, p: ProblemLike, traits: TraitValues) -> dict[str, Number]:
    """Return how a kernel's blocks fall on the device, and which limit they meet."""
    limits = estimate(op, device, p, traits)
    work, units, floor = limits.work, device.compute_units, roofline_us(op, device, p)
    slots = units * limits.resident
    at_once = block_slots(device, limits.resident, traits["cluster_blocks"])
    cluster_rounds = cdiv(work.blocks, np.maximum(at_once // limits.resident, 1))
    loaded = work.blocks * work.steps * work.step_bytes
    return {
        "blocks_a_unit": work.blocks / units,
        "waves": work.blocks / slots,
        "rounds": cdiv(work.blocks, units),
        "one_round": work.blocks <= units,
        "one_wave": work.blocks <= slots,
        "resident": limits.resident,
        "unit_fill": wave_fill(work.blocks, units),
        "wave_fill": wave_fill(work.blocks, slots),
        "cluster_waves": cdiv(work.blocks, at_once),
        "cluster_wave_fill": wave_fill(work.blocks, at_once),
        "cluster_rounds_over_rounds": cluster_rounds / cdiv(work.blocks, units),
        "cluster_waves_over_waves": cdiv(work.blocks, at_once) / cdiv(work.blocks, slots),
        "steps": work.steps,
        "steps_a_stage": work.steps / traits["num_stages"],
        "useful_flops": op.flops(p) / (work.blocks * work.steps * work.step_flops),
        "step_intensity": work.step_flops / work.step_bytes,
        "step_flops_a_warp": work.step_flops / traits["num_warps"],
        "reloads": loaded / op.bytes_moved(p),
        "store_share": work.blocks * work.store_bytes / loaded,
        "bytes_in_flight": np.minimum(work.blocks, slots)
        * work.step_bytes
        * np.minimum(traits["num_stages"], work.steps),
        "compute_over_roofline": limits.compute_us / floor,
        "load_over_roofline": limits.load_us / floor,
        "latency_over_roofline": limits.latency_us / floor,
        "estimate_over_roofline": limits.time_us / floor,
    }


@dataclass(frozen=True)
class KernelTable:
    """Some kernels' traits as arrays."""

    working: dict[str, Array]  # what estimates read, with assumptions filled in
    encoded: Array  # one column for each of the encoder's trait columns; NaN where a trait is missing
    signatures: Array


@dataclass(frozen=True)
class Encoder:
    """An encoder fixes the ranker's columns.

    A column is (name, None) for a number, or (name, value) for one value of a category.

    A value that was never seen sets none of its category's columns, so it is not mistaken for another.
    """

    op: Op
    device: Device
    trait_columns: Sequence[tuple[str, str | None]]
    variant_columns: Sequence[tuple[str, str]]
    signatures: Mapping[str, Sequence[float]] = field(default_factory=dict)  # by kernel name
    # The columns that a stored model was fitted on, whatever has been added since. None for all there are.
    problem_names: Sequence[str] | None = None
    pair_names: Sequence[str] | None = None

    @classmethod
    def fitted(
        cls, op: Op, device: Device, kernels: Sequence[Kernel], variants: Sequence[Variant]
    ) -> "Encoder":
        traits: list[tuple[str, str | None]] = []
        names = {
            name
            for kernel in kernels
            for name, _ in kernel.traits.items() - op.problem.built_for(kernel.traits).items()
        }
        for name in sorted(names):
            values = {kernel.traits.get(name) for kernel in kernels}
            texts = sorted(value for value in values if isinstance(value, str))
            if len(values) > 1 and any(isinstance(value, int | float) for value in values):
                traits.append((name, None))
            if len(values) > 1 and len(texts) <= _MOST_CATEGORIES:
                traits += [(name, text) for text in texts]
        by_field = zip(op.problem.variant_fields, zip(*variants, strict=True), strict=True)
        columns = [
            (name, value)
            for name, values in by_field
            for value in sorted(set(values))
            if len(set(values)) > 1
        ]
        return cls(op, device, traits, columns)

    def table(self, kernels: Sequence[Kernel]) -> KernelTable:
        working = [working_traits(self.op, kernel) for kernel in kernels]
        encoded = [[_encode(kernel, *column) for column in self.trait_columns] for kernel in kernels]
        blank = [np.nan] * len(next(iter(self.signatures.values()), ()))
        learned = [self.signatures.get(kernel.name, blank) for kernel in kernels]
        return KernelTable(
            {name: np.array([traits[name] for traits in working], float) for name in assumed_traits(self.op)},
            np.array(encoded, np.float32).reshape(len(kernels), len(self.trait_columns)),
            np.array(learned, np.float32).reshape(len(kernels), len(blank)),
        )

    def problem_columns(self, variant: Variant, sizes: Array) -> dict[str, Number]:
        """Return the features of the problems whose sizes are the rows of `sizes`."""
        return _only(self.problem_names, self._of_problem(self.op.view(sizes.T.astype(float), variant)))

    def _of_problem(self, p: ProblemLike) -> dict[str, Number]:
        columns = problem_features(self.op, p)
        columns["roofline_us"] = roofline_us(self.op, self.device, p)
        columns["cache_footprint"] = columns["bytes"] / self.device.cache_bytes
        columns["item_bytes"] = self.op.item_bytes(p)
        return columns | {
            f"{name}={value}": getattr(p, name) == value for name, value in self.variant_columns
        }

    def pair_columns(
        self, variant: Variant, sizes: Array, table: KernelTable, kernels: Array
    ) -> dict[str, Number]:
        """Return the features of pairs, where row i is kernel `kernels[i]` of the table on `sizes[i]`."""
        p = self.op.view(sizes.T.astype(float), variant)
        traits = {name: values[kernels] for name, values in table.working.items()}
        columns = self._of_problem(p)
        columns |= machine_features(self.op, self.device, p, traits) | self.op.tile_features(p, traits)
        for (name, value), encoded in zip(self.trait_columns, table.encoded[kernels].T, strict=True):
            columns[f"kernel {name}" if value is None else f"kernel {name}={value}"] = encoded
        columns |= {f"signature {i}": values for i, values in enumerate(table.signatures[kernels].T)}
        return _only(self.pair_names, columns)

    def named(self, variant: Variant, sizes: Array, kernel: Kernel) -> "Encoder":
        """Return the encoder with the names of its columns, which any one pair shows."""
        pair = self.pair_columns(variant, sizes[:1], self.table([kernel]), np.zeros(1, int))
        return replace(
            self, problem_names=list(self.problem_columns(variant, sizes[:1])), pair_names=list(pair)
        )


def _only(names: Sequence[str] | None, columns: dict[str, Number]) -> dict[str, Number]:
    return columns if names is None else {name: columns[name] for name in names}


def stack(columns: dict[str, Number], rows: int) -> Array:
    matrix = np.empty((len(columns), rows), np.float32)
    for index, values in enumerate(columns.values()):
        matrix[index] = values
    return np.ascontiguousarray(matrix.T)


def _encode(kernel: Kernel, name: str, category: str | None) -> float:
    value = kernel.traits.get(name)
    if category is not None:
        return value == category
    return float(value) if isinstance(value, int | float) else np.nan
