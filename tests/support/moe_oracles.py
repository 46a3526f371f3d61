"""Asks the engines' real source how they would serve a layer. As a program, it names vLLM's kernels."""

import ast
import json
import math
import os
import sys
from pathlib import Path
from types import SimpleNamespace

from tilepick.datagen.workloads.experts import ExpertLayer
from tilepick.integrations.moe.engines import ENGINES
from tilepick.integrations.moe.server import Checkpoint


def function_in(file, name):
    """The function alone, as importing its module would take the whole engine."""
    tree = ast.parse(Path(os.environ["ENGINES"], file).read_text())
    (function,) = (node for node in tree.body if getattr(node, "name", None) == name)
    scope = {"math": math}
    exec(f"from __future__ import annotations\n{ast.unparse(function)}", scope)
    return scope[name]


def refined_blocks(engine, hidden, width, tp):
    """The scale blocks of both GEMMs, or None where the checkpoint's stand."""
    if engine == "vllm":
        refine = function_in(
            "vllm/model_executor/layers/fused_moe/oracle/fp8.py", "refine_fp8_moe_block_shape"
        )
        block = refine(
            SimpleNamespace(intermediate_size_per_partition=width, tp_size=tp, hidden_dim=hidden), [128, 128]
        )
        return block and (block, block)
    return function_in("sglang/srt/layers/quantization/fp8.py", "_tp_refined_moe_block_sizes")(
        weight_block_size=[128, 128],
        intermediate_size_per_partition=width,
        moe_tp_size=tp,
        hidden_size=hidden,
        runner_backend=SimpleNamespace(is_triton=lambda: True),
        activation="silu",
    )


def vllms_kernel(dtype, width, scheme):
    layer, values = (
        ExpertLayer(128, 8, 4096, width, 2, dtype),
        {"quantization_config": {"activation_scheme": scheme}},
    )
    return ENGINES["vllm"].adapter().served_kernel(Checkpoint(Path(os.devnull), values, 2, layer))


if __name__ == "__main__":
    print(json.dumps([vllms_kernel(*case) for case in json.loads(sys.argv[1])]))
