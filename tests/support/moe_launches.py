"""Launches a fused MoE op without a GPU. Run as a program: a mode, an engine, and dtypes."""

import json
import os
import sys
from functools import partial
from pathlib import Path

import torch

from benchmarks._moe_without_gpu import compile_launches, only_compile_for
from tilepick.integrations.moe.declaration import SPACE
from tilepick.integrations.moe.engines import ENGINES
from tilepick.kernels.op_files.tensors import Inputs
from tilepick.kernels.op_files.trial import Trial
from tilepick.kernels.op_files.triton_jit import Interceptor, NotCompiled, compile_elsewhere
from tilepick.kernels.workers.child import Child

CONFIG = dict(zip(SPACE, (16, 64, 128, 16, 4, 3), strict=True))


def inputs(op, tokens, dtype):
    return Inputs(op, op.make((tokens, 8, 2, 256, 256, 2), (dtype,)), torch.device("cpu"), "", 0)


def interpreted(op, dtype):
    """The verdicts on one token, which vLLM does not sort, on several, and on a step of 256 over k."""
    cases = [(1, CONFIG), (9, CONFIG), (9, CONFIG | {"BLOCK_SIZE_K": 256})]
    results = [Trial(op, inputs(op, n, dtype)).verify("", partial(op.launch, config)) for n, config in cases]
    return [result.status if result.status in ("ok", "wrong") else result.reason for result in results]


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


def binaries():
    return len(list(Path(os.environ["TRITON_CACHE_DIR"]).glob("*/*.cubin")))


if __name__ == "__main__":
    mode, engine, *dtypes = sys.argv[1:]
    if mode != "interpret":
        only_compile_for("sm_90")
        interceptor, compiler = Interceptor(), Child()
    check = {"compile": compiled, "ahead": compiled_ahead, "interpret": interpreted}[mode]
    print(json.dumps({dtype: check(ENGINES[engine].op(), dtype) for dtype in dtypes}))
