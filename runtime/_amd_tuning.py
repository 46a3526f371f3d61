"""The compiler options that only AMD targets have, as part of a Triton kernel's name and traits."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tilepick._device import Device
from tilepick._kernel import Kernel, Rule
from tilepick._op import Op

_SUFFIX = re.compile(r"(.*)_mi(16|32)_kp([12])_we([0-8])")
# HIP counts a grid's threads in 32 bits. A wave has at most 64 of them.
_MOST_WAVES = 2**32 // 64 - 1


class AmdTuning(NamedTuple):
    """The fields have Triton's names."""

    matrix_instr_nonkdim: int = 16  # the side of one MFMA or WMMA instruction's output
    kpack: int = 1  # 2 reads two instructions' operands from LDS at once
    waves_per_eu: int = 0  # the waves on a SIMD that the compiler budgets registers for; 0 lets it choose

    def on(self, device: Device) -> "AmdTuning":
        """Without the choices that a chip does not offer, so that no two names mean one binary."""
        side = self.matrix_instr_nonkdim if is_cdna(device.arch) else 16
        return AmdTuning(side, self.kpack if device.arch in ("gfx90a", "gfx942") else 1, self.waves_per_eu)

    def apply(self, kernel: Kernel, op: Op) -> Kernel:
        name = f"{kernel.name}_mi{self.matrix_instr_nonkdim}_kp{self.kpack}_we{self.waves_per_eu}"
        traits, rules = {**kernel.traits, **self._asdict()}, kernel.rules
        if not traits.get("persistent"):
            blocks = op.work(op.symbolic(op.default_variant), {**op.assumed_traits, **traits}).blocks
            limit = f"{blocks} <= {_MOST_WAVES // traits['num_warps']}"
            rules += (Rule(limit, "HIP launches fewer than 2^32 threads"),)
        return Kernel(name, traits, rules)


def is_cdna(arch: str) -> bool:
    """The Instinct line has MFMA and waves of 64; the Radeon line, RDNA, has WMMA and waves of 32."""
    return arch.startswith("gfx9")


def split_tuning(name: str) -> tuple[str, AmdTuning | None]:
    """A name without its AMD suffix, and what the suffix says.

    >>> split_tuning("gemm_mi32_kp2_we0")
    ('gemm', AmdTuning(matrix_instr_nonkdim=32, kpack=2, waves_per_eu=0))
    """
    match = _SUFFIX.fullmatch(name)
    return (match[1], AmdTuning(*map(int, match.groups()[1:]))) if match else (name, None)


def amd_options(traits: Mapping[str, Any]) -> dict[str, int]:
    """What to tell Triton; nothing, for a kernel that is not tuned for AMD."""
    return {name: traits[name] for name in AmdTuning._fields if name in traits}
