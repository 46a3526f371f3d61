"""For the tests of fused MoE."""

import json
import math
from pathlib import Path

from tilepick.devices.presets import PRESETS
from tilepick.integrations.moe.declaration import SPACE
from tilepick.kernels.runner import Build, Measurement, Runner

DOUBLES, STAND_INS = (Path(__file__).with_name(name) for name in ("engine_doubles", "engine_stand_ins"))
DEFAULT = dict(zip(SPACE, (16, 32, 32, 8, 4, 3), strict=True))


def write_config(folder, **changes):
    sizes = {"hidden_size": 128, "moe_intermediate_size": 256, "num_experts": 4, "num_experts_per_tok": 2}
    (path := folder / "config.json").write_text(json.dumps(sizes | changes))
    return path


def made_up_us(p, config):
    m, n, k, group, warps, stages = config.values()
    ideal_m = min(max(p.tokens * p.top_k / p.experts, 16), 128)
    ideals = [(m, ideal_m), (n, 64 if ideal_m < 64 else 128), (k, 128 if ideal_m < 64 else 64), (warps, 4)]
    away = sum(abs(round(math.log2(value / ideal))) for value, ideal in ideals) + abs(stages - 3) / 2
    return (10 + p.tokens) * p.width / 100 * (1 + 0.1 * away + 0.02 * (group != 16))


class MadeUp(Runner):
    """A runner whose timings are `times(problem, config)`. None is a wrong result."""

    device, toolchain, driver_version = PRESETS["h100"], "torch 2.11.0, triton 3.6.0", "none"
    timing_method, builds_on_demand = "chain", True

    def __init__(self, op, times=made_up_us):
        self.op, self._times, self.asked = op, times, []

    def pool(self, variant):
        return self.op.pool(self.device, variant)

    def build(self, kernels, jobs, progress=None):
        return [Build(kernel) for kernel in kernels]

    def source_version(self, kernel):
        return ""

    def compile_ahead(self, problem, kernels):
        self.asked.append(("compile", problem.tokens, {kernel.name for kernel in kernels}))

    def stop_compiling_ahead(self):
        pass

    def measure(self, problem, kernels, timing, deadline=None):
        self.asked.append(("time", problem.tokens, {kernel.name for kernel in kernels}))
        return [
            Measurement(k.name, samples_us=(us,)) if us else Measurement(k.name, "wrong", "it is off")
            for k in kernels
            for us in [self._times(problem, k.traits)]
        ]

    def close(self):
        pass
