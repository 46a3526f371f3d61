"""An op file whose configurations each go wrong in their own way."""

import itertools
import os
import time

import torch

import tilepick

FAULTS = ["none", "also_none", "slow", "off", "lazy", "half", "shape", "refuses", "raises", "scribbles"]
FAULTS += ["overruns", "overruns_input", "overruns_and_raises"]
LAUNCHES = itertools.count(1)


def inputs(p):
    picks = torch.randint(p.rows, (p.rows,), dtype=torch.int32)
    return torch.randn(p.rows, p.width, dtype=p.dtype), picks, torch.zeros(p.width, dtype=p.dtype)


def launch(config, x, picks, total):
    """Two outputs: gathered rows, and the columns' sums, which are added to an input."""
    fault, y = config["FAULT"], torch.empty_like(x)
    if fault == "refuses":
        raise ValueError("the width is odd")
    if fault == "raises":
        raise RuntimeError("no luck")
    if fault == "aborts":
        os.abort()
    if fault == "hangs":
        time.sleep(600)
    if fault == "waits":
        x.sum().item()
    written = {"lazy": 0, "half": len(x) // 2}.get(fault, len(x))
    y[:written] = x[picks[:written].long()]
    for _ in range(30 * (fault == "slow")):
        y.mul_(1)
    total.add_(x.sum(0), alpha=1.1 if fault == "off" or (fault == "flaky" and next(LAUNCHES) % 4 == 0) else 1)
    if fault == "scribbles":
        x.zero_()
    if fault.startswith("overruns"):
        target = y if fault == "overruns" else total
        target.as_strided([target.numel() + 1], [1])[-1] = 0
    if fault == "overruns_and_raises":
        raise ValueError("too late")
    return y[1:] if fault == "shape" else y, total


def reference(x, picks, total):
    return x[picks.long()], total + x.double().sum(0)


ARGUMENTS = {
    "sizes": {"rows": range(4, 64), "width": [8, 24, 100]},
    "variants": {"dtype": "fp32"},
    "config": {"FAULT": FAULTS},
    "inputs": inputs,
    "launch": launch,
    "reference": reference,
}
OP = tilepick.TorchOp("gather", **ARGUMENTS)
