"""The compiler options that only AMD targets have, as part of a Triton kernel's name and traits."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tilepick.devices.capabilities import Capability
from tilepick.devices.description import Device
from tilepick.kernel import Kernel, Rule
from tilepick.ops.op import Op

_SUFFIX = re.compile(r"(.*)_mi(16|32)_kp([12])_we([0-8])")
# HIP counts a grid's threads in 32 bits. A wave has at most 64 of them.
_MOST_WAVES = 2**32 // 64 - 1


class AmdTuning(NamedTuple):
    """These are Triton's compiler options for AMD GPUs, under Triton's names."""

    matrix_instr_nonkdim: int = 16  # the side of one MFMA or WMMA instruction's output
    kpack: int = 1  # 2 reads two instructions' operands from LDS at once
    waves_per_eu: int = 0  # the waves on a SIMD that the compiler budgets registers for; 0 lets it choose

    def apply(self, kernel: Kernel, op: Op) -> Kernel:
        name = f"{kernel.name}_mi{self.matrix_instr_nonkdim}_kp{self.kpack}_we{self.waves_per_eu}"
        traits, rules = {**kernel.traits, **self._asdict()}, kernel.rules
        # A persistent kernel's grid is fixed, and so is the most that split-KV launches.
        if not (traits.get("persistent") or traits.get("split_blocks")):
            blocks = op.work(op.symbolic(op.default_variant), {**op.assumed_traits, **traits}).blocks
            limit = f"{blocks} <= {_MOST_WAVES // traits['num_warps']}"
            rules += (Rule(limit, "HIP launches fewer than 2^32 threads"),)
        return Kernel(name, traits, rules)


def tunings(device: Device, search: bool) -> list[AmdTuning]:
    """Return the usual options of a chip, or with `search` those worth trying on a tile that its matrix units
    bound.

    A choice that the chip lacks is left out, since Triton would build one binary under two names.
    """
    usual = AmdTuning(kpack=2 if device.has(Capability.KPACK) else 1)
    if device.has(Capability.MFMA):
        others = [AmdTuning(), usual._replace(matrix_instr_nonkdim=32), usual._replace(waves_per_eu=2)]
    else:
        # An RDNA SIMD has the registers for six waves of any kernel, so only more waves constrain them.
        others = [AmdTuning(waves_per_eu=8)]
    return list(dict.fromkeys([usual, *others])) if search else [usual]


def split_tuning(name: str) -> tuple[str, AmdTuning | None]:
    """Return a name without its AMD suffix, and what the suffix says.

    >>> split_tuning("gemm_mi32_kp2_we0")
    ('gemm', AmdTuning(matrix_instr_nonkdim=32, kpack=2, waves_per_eu=0))
    """
    match = _SUFFIX.fullmatch(name)
    return (match[1], AmdTuning(*map(int, match.groups()[1:]))) if match else (name, None)


def configured(op: Op, traits: Mapping[str, Any]) -> Kernel:
    """Return one of an op's own kernels, in the pool or not, from all its traits, AMD's options included."""
    source, options = op.source_of(traits["family"]), amd_options(traits)
    assert source and source.configuration
    own = {name: value for name, value in traits.items() if name not in ("family", *options)}
    kernel = source.configuration(**own).kernel()
    return AmdTuning(**options).apply(kernel, op) if options else kernel


def amd_options(traits: Mapping[str, Any]) -> dict[str, int]:
    """Return what to tell Triton; nothing, for a kernel that is not tuned for AMD."""
    return {name: traits[name] for name in AmdTuning._fields if name in traits}
