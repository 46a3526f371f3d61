"""What each architecture can do. This is the one place that reads a meaning into an architecture's name."""

import re
from enum import StrEnum, auto
from functools import cache


class Capability(StrEnum):
    TMA = auto()  # the Tensor Memory Accelerator copies tiles to and from shared memory
    CLUSTERS = auto()  # blocks may be grouped, and then reach each other's shared memory
    DEPENDENT_LAUNCH = auto()  # a kernel may start before the stream's previous one ends
    SPECIFIC_TARGET = auto()  # compilers have a target such as sm_90a, for instructions that later chips lack
    WGMMA = auto()  # Hopper's asynchronous warpgroup matrix instructions
    TCGEN05 = auto()  # data-centre Blackwell's matrix instructions, which accumulate in tensor memory
    MFMA = auto()  # the matrix instructions of AMD's CDNA, with waves of 64; RDNA has WMMA and waves of 32
    KPACK = auto()  # one LDS read can feed two MFMA instructions
    FNUZ = auto()  # 8-bit floats have the FNUZ encodings, in which the same bits mean half as much
    VECTOR_REGISTERS_32 = auto()  # a CPU with that many; AVX2 has 16


def bare_arch(arch: str) -> str:
    """Return an architecture without the suffixes that other tools give it.

    >>> bare_arch("sm_100a"), bare_arch("gfx90a:xnack-")
    ('sm_100', 'gfx90a')
    """
    return re.sub(r"^(sm_\d+)[af]$", r"\1", arch.strip().lower().partition(":")[0])


def compute_capability(arch: str) -> int:
    """Return 90 for sm_90, and 0 for an architecture that is not NVIDIA's."""
    match = re.fullmatch(r"sm_(\d+)", bare_arch(arch))
    return int(match[1]) if match else 0


@cache
def capabilities_of(arch: str) -> frozenset[Capability]:
    arch, sm = bare_arch(arch), compute_capability(arch)
    has = {
        Capability.TMA: sm >= 90,
        Capability.CLUSTERS: sm >= 90,
        Capability.DEPENDENT_LAUNCH: sm >= 90,
        Capability.SPECIFIC_TARGET: sm >= 90,
        Capability.WGMMA: sm == 90,
        Capability.TCGEN05: 100 <= sm < 120,
        Capability.MFMA: arch.startswith("gfx9"),
        Capability.KPACK: arch in ("gfx90a", "gfx942"),
        Capability.FNUZ: arch in ("gfx940", "gfx941", "gfx942"),
        Capability.VECTOR_REGISTERS_32: not sm and not arch.startswith("gfx") and arch != "avx2",
    }
    return frozenset(capability for capability, holds in has.items() if holds)
