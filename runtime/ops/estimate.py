"""An unfitted wave and roofline model of a kernel's time.

It is the pick of last resort, a baseline, and the source of the ranker's machine features.
"""

from typing import NamedTuple

from tilepick.devices.description import Device
from tilepick.formula import Number, cdiv, larger, smaller
from tilepick.kernel import Kernel
from tilepick.ops.op import Op, ProblemLike, TraitValues, Work

# Read alongside an op's own assumed traits. Zero means "unknown".
_ASSUMED = {"num_warps": 4, "num_stages": 2, "registers": 0, "shared_bytes": 0, "cluster_blocks": 1}
# The units that can take clusters of three or more blocks, by GPC. The H100's follow from where the times in
# measurements/h100-gemm jump: at 39 clusters of 3, 30 of 4, 17 of 6 and 15 of 8, one block to a unit.
_GPCS = {("sm_90", 132): (18, 18, 16, 16, 16, 16, 16, 8)}
_USUAL_GPC = 16
LAUNCH_US = 2.0
_MEMORY_LATENCY_US = 0.6
_CACHE_OVER_MEMORY_BANDWIDTH = 2.0


class Estimate(NamedTuple):
    work: Work
    resident: Number  # blocks that one CU holds at a time
    compute_us: Number  # each of these four is the time if nothing else were the limit
    load_us: Number
    latency_us: Number
    memory_us: Number

    @property
    def limits(self) -> tuple[Number, ...]:
        return self.compute_us, self.load_us, self.latency_us, self.memory_us

    @property
    def time_us(self) -> Number:
        # A soft maximum: the limits overlap, but never perfectly.
        return LAUNCH_US + sum(limit**3 for limit in self.limits) ** (1 / 3)


def assumed_traits(op: Op) -> dict[str, int]:
    return {**_ASSUMED, **op.assumed_traits}


def working_traits(op: Op, kernel: Kernel) -> dict[str, Number]:
    """Return the traits that an estimate reads, with assumptions where the kernel has no usable value."""
    stated = {name: value for name, value in kernel.traits.items() if isinstance(value, int | float)}
    stated["cluster_blocks"] = op.cluster_blocks(kernel)
    return {name: stated[name] if stated.get(name, 0) >= 1 else x for name, x in assumed_traits(op).items()}


def blocks_per_unit(device: Device, threads: Number, registers: Number, shared_bytes: Number) -> Number:
    """Return the occupancy: the tightest of the thread, register and shared-memory limits."""
    # Registers are handed out in eights, and NVIDIA keeps 1 KB of shared memory for each block.
    by_registers = device.registers_per_cu // (cdiv(registers, 8) * 8 * threads)
    reserved = 1024 if device.vendor == "nvidia" else 0
    by_shared = (device.shared_bytes + reserved) // larger(shared_bytes + reserved, 1)
    return larger(smaller(smaller(device.threads_per_cu // threads, by_registers), by_shared), 1)


def resident_blocks(device: Device, traits: TraitValues, work: Work) -> Number:
    """Return a kernel's occupancy, with guesses for the resources that are unknown."""
    registers = traits["registers"] + 96 * (traits["registers"] < 1)
    shared = traits["shared_bytes"] + work.step_bytes * traits["num_stages"] * (traits["shared_bytes"] < 1)
    return blocks_per_unit(device, traits["num_warps"] * device.warp_size, registers, shared)


def block_slots(device: Device, resident: Number, cluster_blocks: Number) -> Number:
    """Return the blocks that run at once. A cluster must fit within one GPC, which leaves some units idle."""
    units = device.compute_units
    gpcs = _GPCS.get((device.arch, units)) or (*[_USUAL_GPC] * (units // _USUAL_GPC), units % _USUAL_GPC)
    clustered = larger(sum(gpc * resident // cluster_blocks for gpc in gpcs), 1) * cluster_blocks
    return units * resident + (cluster_blocks > 2) * (clustered - units * resident)


def estimate(op: Op, device: Device, p: ProblemLike, traits: TraitValues) -> Estimate:
    work = op.work(p, traits)
    units = device.compute_units
    resident = resident_blocks(device, traits, work)
    rounds = cdiv(work.blocks, units)
    block_bytes = work.steps * work.step_bytes + work.store_bytes
    bytes_per_us = device.bandwidth_gbs * 1e3
    round_trips = work.steps / traits["num_stages"] + 1
    return Estimate(
        work,
        resident,
        compute_us=rounds * work.steps * work.step_flops * units / (device.peak(op.dtype(p)) * 1e6),
        load_us=rounds * block_bytes * units / (bytes_per_us * _CACHE_OVER_MEMORY_BANDWIDTH),
        latency_us=cdiv(rounds, resident) * round_trips * _MEMORY_LATENCY_US,
        memory_us=op.bytes_moved(p) / bytes_per_us,
    )


def roofline_us(op: Op, device: Device, p: ProblemLike) -> Number:
    """Return the time that no kernel beats by much."""
    compute = op.flops(p) / (device.peak(op.dtype(p)) * 1e6)
    return LAUNCH_US + larger(compute, op.bytes_moved(p) / (device.bandwidth_gbs * 1e3))


def estimated_us(op: Op, device: Device, p: ProblemLike, kernel: Kernel) -> Number:
    return estimate(op, device, p, working_traits(op, kernel)).time_us * restriction_factor(kernel)


def restriction_factor(kernel: Kernel) -> float:
    """Return a factor on a kernel's estimate that favours restricted kernels.

    A kernel gives up generality only to gain speed, through wider loads, say.
    """
    return (1 + 0.5 ** sum(rule.test.endswith("== 0") for rule in kernel.rules)) / 1.25
