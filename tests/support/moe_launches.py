"""Launches a fused MoE op without a GPU. Run as a program: a mode, an engine, and dtypes."""

import json
import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from benchmarks._moe_without_gpu import compile_launches, only_compile_for
from tilepick.integrations.moe.declaration import DTYPES, SPACE, space
from tilepick.integrations.moe.engines import ENGINES
from tilepick.kernels.op_files.tensors import Inputs
from tilepick.kernels.op_files.trial import Trial
from tilepick.kernels.op_files.triton_jit import Interceptor, NotCompiled, compile_elsewhere
from tilepick.kernels.workers.child import Child

DEVICE = "cuda" if sys.argv[1:2] == ["gpu"] else "cpu"
CONFIG = dict(zip(SPACE, (16, 64, 128, 16, 4, 3), strict=True))


def inputs(op, tokens, dtype, width=256):
    return Inputs(op, op.make((tokens, 8, 2, 256, width, 2), (dtype,)), torch.device(DEVICE), "", 0)


def interpreted(op, dtype):
    """The verdicts on one token, which vLLM does not sort, on several, and on a step of 256 over k."""
    cases = [(1, CONFIG), (9, CONFIG), (9, CONFIG | {"BLOCK_SIZE_K": 256})]
    return [verdict(op, inputs(op, tokens, dtype), config) for tokens, config in cases]


def verdict(op, operands, config):
    result = Trial(op, operands).verify("", partial(op.launch, config))
    return result.status if result.status in ("ok", "wrong") else result.reason


def on_finer_blocks(op, dtype):
    """The verdicts on widths that cut through the blocks of the scales."""
    return [verdict(op, inputs(op, 9, dtype, width), CONFIG) for width in (192, 96)]


def on_the_gpu(op, dtype):
    widths = (256, 192, 96) if dtype == "fp8_block" else (192,)
    return [verdict(op, inputs(op, 9, dtype, width), CONFIG) for width in widths]


def compiled_for_rocm(op, dtype):
    """How many binaries are built. Between them, the dtypes take every value of every setting."""
    arch, place, before = os.environ["ENGINE_ARCH"], DTYPES.index(dtype), binaries("hsaco")
    values = space(replace(ENGINES[engine], on_rocm=True), dtype)
    fields = op.make((9, 8, 2, 256, 256, 2), (dtype,)).as_dict()
    # The largest tiles get the most warps.
    for step in {0: (0, 3), 2: (1, 4), 3: (2,)}[place]:
        config = {name: each[min(step, len(each) - 1)] for name, each in values.items()}
        compile_launches(engine, arch, [fields], config, False)
    return binaries("hsaco") - before


def compiled(op, dtype):
    """How many binaries a launch hands over to be built, and how many it then has to build for itself."""
    keys, arguments, first = set(), inputs(op, 9, dtype).arguments, binaries()
    handed_over = 0
    while True:
        try:
            with interceptor.allowing(keys):
                op.launch(CONFIG, *arguments)
            return handed_over, binaries() - first - handed_over
        except NotCompiled as stop:
            before = binaries()
            assert not compiler.call(600, compile_elsewhere, str(op.file), stop.compilation)
            keys.add(stop.compilation.key)
            handed_over += binaries() - before


def compiled_ahead(op, dtype):
    """How many binaries one pass foresees, how many are built from hollow operands, and how many more."""
    arguments, first = inputs(op, 9, dtype).arguments, binaries()
    with interceptor.noting(()) as needs:
        op.launch(CONFIG, *arguments)
    fields = op.make((9, 8, 2, 256, 256, 2), (dtype,)).as_dict()
    compiler.call(600, compile_launches, engine, "sm_90", [fields], CONFIG, False)
    hollow = binaries() - first
    for need in needs.values():
        assert not compile_elsewhere(str(op.file), need)
    op.launch(CONFIG, *arguments)
    return len(needs), hollow, binaries() - first - hollow


def binaries(kind="cubin"):
    return len(list(Path(os.environ["TRITON_CACHE_DIR"]).glob(f"*/*.{kind}")))


if __name__ == "__main__":
    mode, engine, *dtypes = sys.argv[1:]
    if mode in ("compile", "ahead"):
        only_compile_for("sm_90")
        interceptor, compiler = Interceptor(), Child()
    checks = {"compile": compiled, "ahead": compiled_ahead, "interpret": interpreted}
    check = (checks | {"finer": on_finer_blocks, "gpu": on_the_gpu, "rocm": compiled_for_rocm})[mode]
    print(json.dumps({dtype: check(ENGINES[engine].op(), dtype) for dtype in dtypes}))
