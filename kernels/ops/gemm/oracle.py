"""GEMM's operands and its right answer."""

import math

import numpy as np

from tilepick.dtypes import SCALE_BLOCK, SCALED, element_dtype
from tilepick.formula import cdiv
from tilepick.kernels.harness.encoding import Array
from tilepick.kernels.harness.launcher import Oracle, ReadInput
from tilepick.kernels.harness.operands import Input, Output, Scales
from tilepick.kernels.measuring.verifier import ROUNDING, Tolerance
from tilepick.kernels.ops.gemm.operands import measured_alpha, scale_shapes, shapes
from tilepick.ops.gemm.problem import WITH_BIAS, Gemm, output_dtype

# The output is rounded once. Hopper also sums 8-bit products in about 14 bits, which shows in fp16.
_ROUNDINGS = {"fp8": 4, "bf8": 4}
# Matrix units truncate as they add, so their error grows in step with k.
_DRIFT_PER_TERM = 2**-25


class GemmOracle:
    def inputs(self, problem: Gemm) -> dict[str, Input]:
        a, b, _ = shapes(problem)
        dtype = element_dtype(problem.dtype)
        scales = {
            name: Input(shape, "fp32", Scales(), activation=name == "scale_a")
            for name, shape in scale_shapes(problem).items()
        }
        inputs = {"a": Input(a, dtype, activation=True), "b": Input(b, dtype), **scales}
        if problem.epilogue in WITH_BIAS:
            inputs["bias"] = Input((problem.n,), output_dtype(problem.dtype))
        return inputs

    def outputs(self, problem: Gemm) -> dict[str, Output]:
        rounding = _ROUNDINGS.get(problem.dtype, 1) * ROUNDING[output_dtype(problem.dtype)]
        # Scales multiply some sums by up to 4, and their errors with them.
        factor = 2 if problem.dtype in SCALED else 1
        typical = factor * math.sqrt(problem.k) * measured_alpha(problem)
        # A bias may cancel a large sum, whose error stays. SwiGLU multiplies a sum's error by the other sum.
        typical *= {"none": 1, "swiglu": 4}.get(problem.epilogue, 2)
        tolerance = Tolerance(rounding + problem.k * _DRIFT_PER_TERM, typical)
        return {"c": Output(shapes(problem)[2], output_dtype(problem.dtype), tolerance)}

    def expected(self, problem: Gemm, read: ReadInput, output: str, positions: Array) -> Array:
        matrix, row, column = (axis[:, None] for axis in np.unravel_index(positions, shapes(problem)[2]))
        x = self._products(problem, read, matrix, row, column)
        if problem.epilogue == "swiglu":
            up = self._products(problem, read, matrix, row, column + problem.n // 2)
            return x * (1 + np.tanh(x / 2)) / 2 * up
        if problem.epilogue in WITH_BIAS:
            x += read("bias", column[:, 0])
        if problem.epilogue == "gelu":
            return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2
        if problem.epilogue == "gelu_tanh":
            return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
        return x

    def _products(self, problem: Gemm, read: ReadInput, matrix: Array, row: Array, column: Array) -> Array:
        m, n, k, _ = problem.sizes
        depth = np.arange(k)
        in_a = row * k + depth if problem.layout[0] == "r" else depth * m + row
        in_b = depth * n + column if problem.layout[1] == "r" else column * k + depth
        terms = read("a", matrix * m * k + in_a) * read("b", matrix * n * k + in_b)
        if problem.dtype == "fp8_block":
            block, blocks = depth // SCALE_BLOCK, cdiv(k, SCALE_BLOCK)
            terms *= read("scale_a", block * m + row) * read(
                "scale_b", column // SCALE_BLOCK * blocks + block
            )
        elif problem.dtype == "fp8_row":
            terms *= read("scale_a", row) * read("scale_b", column)
        return measured_alpha(problem) * terms.sum(axis=1)


ORACLE: Oracle = GemmOracle()
