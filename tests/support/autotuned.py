"""A kernel for the autotuner that runs on the CPU, in PyTorch. A formula stands in for its time."""

import math

import torch
import triton

from tilepick.integrations.triton import autotune

BLOCKS = (64, 128, 256, 512, 1024)


def configs(blocks=BLOCKS):
    return [triton.Config({"BLOCK": block}, num_warps=warps) for block in blocks for warps in (2, 8)]


def double(x, out, rows, width, BLOCK, ACCUMULATE=False):
    for start in range(0, width, BLOCK):
        out[:, start : start + BLOCK] *= ACCUMULATE
        out[:, start : start + BLOCK] += 2 * x[:, start : start + BLOCK]


def one_block(x, out, rows, width, BLOCK):
    out[:, :BLOCK] = 2 * x[:, :BLOCK]


class Jitted:
    """What `triton.jit` would give the autotuner, and its timer."""

    def __init__(self, function):
        self.fn, self.arg_names = function, function.__code__.co_varnames[: function.__code__.co_argcount]
        self.launches, self.benchmarks, self.refuses = [], 0, lambda block: None

    def run(self, *args, grid, warmup, num_warps, num_ctas, num_stages, **kwargs):
        named = dict(zip(self.arg_names, args, strict=False)) | kwargs
        if error := self.refuses(named["BLOCK"]):
            raise error
        self.fn(**named, **({"num_warps": num_warps} if "num_warps" in self.arg_names else {}))
        self.last = named
        self.launches.append((named["BLOCK"], num_warps))
        # The best block is a quarter of the width, and few rows want many warps.
        misfit = abs(math.log2(4 * named["BLOCK"] / max(named["width"], 1)))
        self.ms = (1 + misfit + 0.3 * (num_warps == (2 if named["rows"] < 16 else 8))) / 100
        return "ran"

    def do_bench(self, call, quantiles):
        self.benchmarks += 1
        call()
        call()
        return [self.ms] * 3


def real_launch(tuner, *problem, **options):
    """The configuration that a call launches on the user's tensors."""
    assert launch(tuner, *problem, **options)
    return tuner.best_config.kwargs["BLOCK"], tuner.best_config.num_warps


def tuned(function=double, listed=None, key=("rows", "width"), decorator=autotune, **options):
    kernel = Jitted(function)
    return decorator(listed or configs(), list(key), do_bench=kernel.do_bench, **options)(kernel)


def launch(tuner, rows, width, dtype=torch.float32, **kwargs):
    """Whether the result is right."""
    x, out = torch.rand(rows, width).to(dtype) + 1, torch.zeros(rows, width, dtype=dtype)
    assert tuner[(rows,)](x, out, rows, width=width, **kwargs) == "ran"
    return torch.equal(out, 2 * x)
