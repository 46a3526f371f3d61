"""What the configurations of the Triton and the CUDA GEMM have in common."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from tilepick.dtypes import SCALED
from tilepick.kernel import LARGEST_ROW_STRIDE, Kernel, Rule, multiple_of
from tilepick.ops.gemm.problem import epilogue_rules, epilogue_suffix

# Split-K exists to fill an idle device. Capping its blocks also bounds the workspace for partial tiles.
_MOST_SPLIT_BLOCKS = 2048


def largest_stride(traits: Mapping[str, Any]) -> int:
    """Return the largest row stride of a kernel with 32-bit offsets.

    One that loads through pointers multiplies it by a tile's side.
    """
    if traits["pipeline"] != "ptr" or traits["dtype"] in SCALED:
        return LARGEST_ROW_STRIDE
    return 2**31 // max(traits["tile_m"], traits["tile_n"], traits["tile_k"], 64) - 1


@dataclass(frozen=True)
class GpuGemm:
    family: ClassVar[str]

    dtype: str
    layout: str
    pipeline: str
    tile_m: int
    tile_n: int
    tile_k: int
    num_warps: int
    num_stages: int
    split_k: int = 1
    # What each size must be a multiple of. Loads and stores are as wide as this allows.
    align_m: int = 1
    align_n: int = 1
    align_k: int = 1
    persistent: bool = False  # as many blocks as fit on the device loop over the tiles
    swap: bool = False  # computes Bᵀ·Aᵀ, so that a short m suits matrix instructions that want 64 rows
    index_bits: int = 32
    # For "swiglu", `tile_n` counts columns of B, half from the gate and half from the up projection, so a
    # tile has tile_n / 2 columns of C. `align_n` is then what n / 2 must be a multiple of.
    epilogue: str = "none"

    @property
    def name(self) -> str:
        return "_".join(
            [
                f"{self.family}_gemm_{self.dtype}_{self.layout}_{self.pipeline}",
                f"{self.tile_m}x{self.tile_n}x{self.tile_k}",
                f"w{self.num_warps}_s{self.num_stages}_sk{self.split_k}",
                f"al{self.align_m}x{self.align_n}x{self.align_k}",
                *(flag for flag, present in self._flags().items() if present),
            ]
        ) + epilogue_suffix(self.epilogue)

    def kernel(self) -> Kernel:
        return Kernel(self.name, {"family": self.family, **asdict(self)}, tuple(self._rules()))

    def _flags(self) -> dict[str, bool]:
        return {"persistent": self.persistent, "swap": self.swap, "i64": self.index_bits == 64}

    def _rules(self) -> list[Rule]:
        rules = [Rule("batch <= 1", "scales are for one matrix")] if self.dtype in SCALED else []
        align_n = self.align_n * (2 if self.epilogue == "swiglu" and self.align_n > 1 else 1)
        rules += epilogue_rules(self.epilogue)
        for size, step in (("m", self.align_m), ("n", align_n), ("k", self.align_k)):
            rules += multiple_of(size, step, "its loads and stores are aligned")
        if self.index_bits == 32:
            rules.append(
                Rule(f"m + n + k <= {largest_stride(vars(self))}", "offsets within a tile are 32-bit")
            )
            rules.append(Rule("(m + 15) * (n + 15) * batch < 274877906944", "tiles are counted in 32 bits"))
        if self.split_k > 1:
            tiles = f"((m + {self.tile_m - 1}) // {self.tile_m}) * ((n + {self.tile_n - 1}) // {self.tile_n})"
            most = _MOST_SPLIT_BLOCKS // self.split_k
            rules.append(Rule(f"{tiles} * batch <= {most}", "split-K is for problems of few tiles"))
            rules.append(Rule(f"k > {(self.split_k - 1) * self.tile_k}", "every split needs a part of k"))
        return rules
