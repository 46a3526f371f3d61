"""The operands of a layer's two expert GEMMs, their launch through an engine, and what they should give."""

from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from tilepick.formula import cdiv
from tilepick.integrations.moe.declaration import SPACE
from tilepick.integrations.moe.engines import Block, Config, Engine

Tensor = Any
_Weights = tuple[Tensor, Tensor, Block | None]
# The largest value that the engines give an FNUZ block, which is below the format's own.
_FNUZ_LIMIT = 224.0


class Gemm(NamedTuple):
    """Each row of `a` times the weights of each of its experts. Scales are None in 16 bits."""

    a: Tensor  # [rows, k]
    a_scale: Tensor  # [1], or [rows, k / block]
    b: Tensor  # [experts, n, k], and any padding that the engine adds to k
    b_scale: Tensor  # [experts], or [experts, n / block, k / block]
    is_down: bool  # its rows have one expert each, and its results are multiplied by the router's weights
    block_shape: Block | None


def prepare_compiler(engine: Engine, config: Config) -> None:
    """Imports the engine ahead of the first kernel. If that needs a GPU, the worker compiles for itself."""
    with suppress(Exception):
        engine.adapter()


def inputs(engine: Engine, p: Any) -> tuple[Any, ...]:
    """Makes the operands as plain tuples. The second GEMM has its own input, so each is checked alone."""
    adapter, has_blocks = engine.adapter(), p.dtype == "fp8_block"
    dtype = adapter.fp8_dtype() if has_blocks or p.dtype.itemsize == 1 else p.dtype
    up, down = _weights(engine, p.experts, p.hidden, p.width, p.projections, dtype, has_blocks, p.device)
    route_weights, experts = torch.rand(p.tokens, p.experts).topk(p.top_k)
    experts = experts.int()

    def gemm(rows: int, k: int, weights: _Weights, is_down: bool) -> tuple[Any, ...]:
        b, b_scale, block = weights
        a = _activations(rows, k, dtype, block, adapter.quantises(dtype, block))
        return (*a, b, b_scale, is_down, block)

    # Sorting the rows by expert is the engine's own step, and takes the same time in any configuration.
    assignments = {rows: tuple(adapter.assign(experts, rows, p.experts)) for rows in SPACE["BLOCK_SIZE_M"]}
    return (
        gemm(p.tokens, p.hidden, up, is_down=False),
        gemm(p.tokens * p.top_k, p.width, down, is_down=True),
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
        block_n, block_k = gemm.block_shape or (1, 1)
        a = _scaled(gemm.a, gemm.a_scale if gemm.a.itemsize == 1 else None, 1, block_k)
        output = a.new_zeros(len(flat), gemm.b.shape[1])
        for expert, rows in enumerate(rows_of):
            if len(rows):
                scale = None if gemm.b_scale is None else gemm.b_scale[expert]
                b = _scaled(gemm.b[expert, :, : a.shape[1]], scale, block_n, block_k)
                output[rows] = a[rows if gemm.is_down else rows // experts.shape[1]] @ b.T
        output = output.view(*experts.shape, -1)
        outputs.append(output * route_weights[..., None] if gemm.is_down else output)
    return outputs


def _scaled(matrix: Tensor, scale: Tensor, block_rows: int, block_columns: int) -> Tensor:
    if scale is not None and scale.ndim == 2:
        scale = scale.repeat_interleave(block_rows, 0).repeat_interleave(block_columns, 1)
        scale = scale[: matrix.shape[0], : matrix.shape[1]]
    return matrix.float() if scale is None else matrix.float() * scale


def _activations(
    rows: int, k: int, dtype: Any, block: Block | None, unquantised: bool
) -> tuple[Tensor, Tensor]:
    """Make values and their scales. An engine that takes them `unquantised` must arrive at the same ones."""
    values = torch.randn(rows, k)
    if dtype.itemsize > 1:
        return values.to(dtype), None
    if not block:
        scale = torch.full((1,), 0.5)  # a power of two, so that scaling rounds nothing
        return (values.to(dtype).bfloat16() * 0.5 if unquantised else values.to(dtype)), scale
    if not unquantised:
        return values.to(dtype), 0.5 + torch.rand(rows, cdiv(k, block[1]))
    # The engine scales each block by its largest value.
    values = (values * 64).clamp(-_FNUZ_LIMIT, _FNUZ_LIMIT)
    values[:, :: block[1]] = _FNUZ_LIMIT
    return values.to(dtype).bfloat16() / 64, None


@lru_cache(maxsize=1)
def _weights(
    engine: Engine,
    experts: int,
    hidden: int,
    width: int,
    projections: int,
    dtype: Any,
    has_blocks: bool,
    device: Any,
) -> list[_Weights]:
    made: list[_Weights] = []
    blocks = engine.scale_blocks(hidden, width) if has_blocks else (None, None)
    for (n, k), block in zip(((projections * width, hidden), (hidden, width)), blocks, strict=True):
        values, scale = torch.randn(experts, n, k, dtype=torch.bfloat16, device=device), None
        if dtype.itemsize == 1:
            shape = (experts, cdiv(n, block[0]), cdiv(k, block[1])) if block else (experts,)
            scale = (0.5 + torch.rand(shape, device=device)) / k**0.5
        else:
            values.div_(k**0.5)
        made.append((engine.adapter().as_loaded(values, dtype, block), scale, block))
    return made
