"""The problems that the shipped models are trained and scored on."""

from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

from benchmarks._real_layers import LAYERS, TOKENS
from tilepick.datagen.shapes import ShapeRequest, in_useful_order, problems_in
from tilepick.devices.description import Device
from tilepick.ops.estimate import roofline_us
from tilepick.ops.fmha import OP as ATTENTION
from tilepick.ops.gemm import OP as GEMM
from tilepick.ops.gemm.problem import Gemm
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem, Variant

_TRAINING_SEED = 1
_LONGEST_LIVE_LAYER_US = 400


class Part(NamedTuple):
    """A part is one data folder. Its sets have about a fifth more problems than fit its seconds."""

    op: Op
    seconds: float
    sets: Mapping[Variant, str]  # as `datagen --shapes` takes them
    real_layers: int = 0  # how many of the `layers` suite's bf16 problems it has besides
    seed: int = _TRAINING_SEED
    guided: bool = False
    backend: str | None = None

    @property
    def live(self) -> bool:
        """Whether it is for scoring. Once it has guided a choice, it needs a new seed."""
        return self.seed != _TRAINING_SEED


def _each(shapes: str, *fields: str) -> dict[Variant, str]:
    return dict.fromkeys(product(*(values.split(",") for values in fields)), shapes)


# Twin dtypes teach one ranker, so they split their problems. What `linear` and `scaled_mm` serve gets
# mostly `layers`, to teach the comparison with the vendor. There, plain fp8 stands for a scale by tensor.
_GEMM_SETS = {
    **_each("classic,llm,edge,layers:1400,wide:260", "bf16", "rcr", "none"),
    **_each("layers:30,wide:160", "fp16", "rcr", "none"),
    **_each("layers:50,wide:90", "bf16", "rcr", "bias,gelu_tanh"),
    **_each("layers:220,wide:100", "bf16", "rcr", "swiglu"),
    **_each("layers:25,wide:290", "bf16,fp16", "rrr,crr,ccr", "none"),
    **_each("layers:330,wide:130", "fp8,fp8_row,fp8_block", "rcr", "none"),
    **_each("layers:15,wide:100", "bf8", "rcr", "none"),
    **_each("wide:170", "fp8,bf8", "rrr,crr,ccr", "none"),
}
_ATTENTION_SETS = {
    **_each("prefill:52,decode:52,wide:28,rare:18", "bf16,fp16", "none,top_left,bottom_right", "bshd,bhsd"),
    **_each("classic,edge,prefill:90,decode:90,wide:30,rare:30", "bf16", "none,bottom_right", "bshd"),
}
# Few kernels can run any one attention problem, so there a guide saves too little to pay for its blind spots.
PARTS = {
    "gemm": Part(GEMM, 540, _GEMM_SETS, guided=True, backend="torch"),
    "gemm-live": Part(GEMM, 90, dict.fromkeys(_GEMM_SETS, "wide:9"), real_layers=70, seed=778),
    "fmha": Part(ATTENTION, 150, _ATTENTION_SETS),
    "fmha-live": Part(
        ATTENTION, 30, dict.fromkeys(_ATTENTION_SETS, "prefill:15,decode:13,wide:5,rare:3"), seed=777
    ),
}


def problems_of(part: Part, device: Device, scale: float = 1) -> list[Problem]:
    """Return a part's problems, with `scale` times as many of each sample. A larger scale only adds more."""
    problems = [
        problem
        for variant, shapes in part.sets.items()
        for problem in problems_in(
            _scaled(shapes, scale), [ShapeRequest(part.op, variant, device, part.seed)]
        )
    ]
    if part.live:
        return problems + _real_layers(device)[: round(scale * part.real_layers)]
    return [p for p in problems if not (isinstance(p, Gemm) and (p.n, p.k) in LAYERS)]


def _scaled(shapes: str, scale: float) -> str:
    items = (item.partition(":") for item in shapes.split(","))
    return ",".join(f"{name}:{max(1, round(scale * int(n)))}" if n else name for name, _, n in items)


def _real_layers(device: Device) -> list[Problem]:
    every = (Gemm(m, n, k, dtype="bf16") for n, k in LAYERS for m in TOKENS)
    return in_useful_order(p for p in every if roofline_us(GEMM, device, p) <= _LONGEST_LIVE_LAYER_US)
