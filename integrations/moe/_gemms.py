"""The operands of a layer's two expert GEMMs, their launch through an engine, and what they should give."""

from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from tilepick.dtypes import SCALE_BLOCK
from tilepick.formula import cdiv
from tilepick.integrations.moe.declaration import SPACE
from tilepick.integrations.moe.engines import Config, Engine

Tensor = Any


class Gemm(NamedTuple):
    """Each row of `a` times the weights of each of its experts. Scales are None in 16 bits."""

    a: Tensor  # [rows, k]
    a_scale: Tensor  # [1], or [rows, k / 128]
    b: Tensor  # [experts, n, k]
    b_scale: Tensor  # [experts], or [experts, n / 128, k / 128]
    is_down: bool  # its rows have one expert each, and its results are multiplied by the router's weights

    @property
    def block_shape(self) -> list[int] | None:
        return [SCALE_BLOCK] * 2 if self.b_scale is not None and self.b_scale.ndim == 3 else None


def prepare_compiler(engine: Engine, config: Config) -> None:
    """Imports the engine ahead of the first kernel. If that needs a GPU, the worker compiles for itself."""
    with suppress(Exception):
        engine.adapter()


def inputs(engine: Engine, p: Any) -> tuple[Any, ...]:
    """Makes the operands as plain tuples. The second GEMM has its own input, so each is checked alone."""
    adapter, blocks = engine.adapter(), p.dtype == "fp8_block"
    dtype = adapter.fp8_dtype() if blocks or p.dtype.itemsize == 1 else p.dtype
    up, down = _weights(p.experts, p.hidden, p.width, p.projections, dtype, blocks, p.device)
    route_weights, experts = torch.rand(p.tokens, p.experts).topk(p.top_k)
    experts = experts.int()

    def activations(rows: int, k: int) -> tuple[Tensor, Tensor]:
        values = torch.randn(rows, k).to(dtype)
        if blocks:
            return values, 0.5 + torch.rand(rows, cdiv(k, SCALE_BLOCK))
        if dtype.itemsize > 1:
            return values, None
        # A power of two, so that an engine that quantises for itself arrives at the same values.
        scale = torch.full((1,), 0.5)
        return (values.bfloat16() * 0.5 if adapter.QUANTISES else values), scale

    # Sorting the rows by expert is the engine's own step, and takes the same time in any configuration.
    assignments = {rows: tuple(adapter.assign(experts, rows, p.experts)) for rows in SPACE["BLOCK_SIZE_M"]}
    return (
        (*activations(p.tokens, p.hidden), *up, False),
        (*activations(p.tokens * p.top_k, p.width), *down, True),
        (route_weights, experts),
        assignments,
    )


def launch(engine: Engine, config: Config, up: Any, down: Any, route: Any, assignments: Any) -> list[Tensor]:
    if (assignment := assignments.get(config["BLOCK_SIZE_M"])) is None:
        raise ValueError(f"BLOCK_SIZE_M must be one of {list(assignments)}")
    outputs = []
    for gemm in Gemm(*up), Gemm(*down):
        dtype = gemm.b.dtype if gemm.b_scale is None else torch.bfloat16
        outputs.append(torch.empty(*route[1].shape, gemm.b.shape[1], dtype=dtype, device=gemm.b.device))
        engine.adapter().multiply(dict(config), gemm, outputs[-1], *route, assignment)
    return outputs


def reference(engine: Engine, up: Any, down: Any, route: Any, assignments: Any) -> list[Tensor]:
    """Computes both GEMMs in fp32, from the router's choices and not the engine's sorting of them."""
    route_weights, experts = route
    flat, outputs = experts.flatten(), []
    rows_of = flat.argsort().split(flat.bincount().tolist())
    for gemm in Gemm(*up), Gemm(*down):
        a = _scaled(gemm.a, gemm.a_scale if gemm.a.itemsize == 1 else None, 1)
        output = a.new_zeros(len(flat), gemm.b.shape[1])
        for expert, rows in enumerate(rows_of):
            if len(rows):
                scale = None if gemm.b_scale is None else gemm.b_scale[expert]
                b = _scaled(gemm.b[expert], scale, SCALE_BLOCK)
                output[rows] = a[rows if gemm.is_down else rows // experts.shape[1]] @ b.T
        output = output.view(*experts.shape, -1)
        outputs.append(output * route_weights[..., None] if gemm.is_down else output)
    return outputs


def _scaled(matrix: Tensor, scale: Tensor, block_rows: int) -> Tensor:
    if scale is not None and scale.ndim == 2:
        scale = scale.repeat_interleave(block_rows, 0).repeat_interleave(SCALE_BLOCK, 1)
        scale = scale[: matrix.shape[0], : matrix.shape[1]]
    return matrix.float() if scale is None else matrix.float() * scale


@lru_cache(maxsize=1)
def _weights(
    experts: int, hidden: int, width: int, projections: int, dtype: Any, blocks: bool, device: Any
) -> list[tuple[Tensor, Tensor]]:
    made = []
    for n, k in (projections * width, hidden), (hidden, width):
        values = torch.randn(experts, n, k, dtype=torch.bfloat16, device=device)
        shape = (experts, cdiv(n, SCALE_BLOCK), cdiv(k, SCALE_BLOCK)) if blocks else (experts,)
        if dtype.itemsize == 1:
            made.append((values.to(dtype), (0.5 + torch.rand(shape, device=device)) / k**0.5))
        else:
            made.append((values.div_(k**0.5).to(dtype), None))
    return made
