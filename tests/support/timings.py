"""Made-up timings with a known winner for every problem, and models trained on them."""

import math
import random
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from support import cli
from tilepick import Gemm
from tilepick.features.names import describe


def _name(tile_m, split_k=1, alignment="1x8x8"):
    return f"triton_gemm_fp16_rcr_ptr_{tile_m}x64x64_w4_s3_sk{split_k}_al{alignment}"


SHORT, SPLIT, MEDIUM, TALL = _name(16), _name(16, split_k=4), _name(64), _name(256)
UNALIGNED = _name(64, alignment="1x1x1")
WRONG = _name(32)  # the fastest everywhere, but wrong on one problem
VENDOR = "vendor library"  # has no traits, and wins where k is short
KERNELS = [SHORT, SPLIT, MEDIUM, TALL, UNALIGNED, WRONG, VENDOR]


class Trained(NamedTuple):
    table: pd.DataFrame
    data: Path
    model: Path
    notes: dict


def problems(groups, seed=0):
    rng = random.Random(seed)

    def width():
        return int(2 ** rng.uniform(3, 10)) * 8 + (rng.random() < 0.1)

    pairs = [(width(), width()) for _ in range(groups)]
    return [Gemm(int(2 ** rng.uniform(low, low + 3)), n, k) for n, k in pairs for low in (0, 3, 6, 9)]


def time_us(name, problem):
    m, n, k, _ = problem.sizes
    traits = describe(name).traits
    if name == VENDOR:
        slowdown = 0.8 if k < 200 else 3
    elif name == WRONG:
        slowdown = 0.5
    else:
        slowdown = 1 + abs(math.log2(min(max(m, 16), 256) / traits["tile_m"])) / 4
        slowdown *= (
            1.5 if name == UNALIGNED else 0.8 if name == SPLIT and k > n else 1.2 if name == SPLIT else 1
        )
    return (3 + 2 * m * n * k / 3e8 + n * k / 1e6) * slowdown


def table(shapes, kernels=KERNELS):
    rows = [
        {"kernel": name, **problem.as_dict(), "time_us": time_us(name, problem), "status": "ok"}
        for problem in shapes
        for name in kernels
        if describe(name).supports(problem)
    ]
    frame = pd.DataFrame(rows)
    frame.loc[frame.index[frame["kernel"] == WRONG][:1], "status"] = "wrong"
    return frame


def efficiency(name, problem):
    rivals = [other for other in KERNELS if other != WRONG and describe(other).supports(problem)]
    return min(time_us(other, problem) for other in rivals) / time_us(name, problem)


def store(frame, folder):
    folder.mkdir(exist_ok=True)
    frame.to_parquet(folder / "table.parquet")
    cli.result("import", folder / "table.parquet", "--data", folder / "data", "--device", "a100")
    return folder / "data"


def train(frame, folder, *options):
    data = store(frame, folder)
    notes = cli.result("train", "--data", data, "--out", folder / "model", *options)
    return Trained(frame, data, folder / "model", notes)
