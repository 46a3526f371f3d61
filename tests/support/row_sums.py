"""A third op, declared in this file: each row's sum, by C kernels that differ in how they unroll."""

import math
from pathlib import Path

import numpy as np

import tilepick
from tilepick.kernels.harness.operands import Input, Output
from tilepick.kernels.measuring.verifier import Tolerance
from tilepick.kernels.toolchains.c import CRecipe
from tilepick.ops.source import KernelSource

SOURCE = Path(__file__).with_name("row_sums.c")


class Launcher:
    def recipe(self, kernel, device):
        return CRecipe(SOURCE, "row_sums", "QQqq", {"LANES": kernel.traits["LANES"], "SUM": "float"})

    def bind(self, program, kernel, problem, buffers):
        return self.bind_reference(program, problem, buffers)

    def reference_recipe(self, problem, device):
        return CRecipe(SOURCE, "row_sums", "QQqq", {"LANES": 1, "SUM": "double"})

    def bind_reference(self, program, problem, buffers):
        return program.bind(1, *buffers.of("x", "sums"), problem.rows, problem.width)


class Oracle:
    def inputs(self, problem):
        return {"x": Input((problem.rows, problem.width), "fp32")}

    def outputs(self, problem):
        return {"sums": Output((problem.rows,), "fp32", Tolerance(1e-4, math.sqrt(problem.width)))}

    def expected(self, problem, read, output, positions):
        return read("x", positions[:, None] * problem.width + np.arange(problem.width)).sum(axis=1)


def pool(device, variant):
    return [OP.kernel({"LANES": lanes}) for lanes in (1, 4, 16)]


def wide(request):
    rng = request.generator()
    while True:
        yield request.problem(rows=rng.randint(8, 64), width=rng.randint(20, 200) * rng.choice([1, 4, 16]))


OP = tilepick.Op(
    "row_sums",
    ["rows", "width"],
    variants=["row_order"],
    defaults={"row_order": "forward"},
    config=["LANES"],
    rules=["width % LANES == 0"],
    sources=[KernelSource("plain", "cpu", pool, Launcher(), toolchain="c")],
    oracle=Oracle(),
    shape_sets={"wide": wide},
)
