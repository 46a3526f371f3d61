"""Stores what Triton's autotuner measures."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tilepick.datagen.store.folder import Writer
from tilepick.devices.description import Device
from tilepick.kernel import Kernel
from tilepick.kernels.toolchains.triton import triton_version
from tilepick.locks import ForkSafeLock
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem

# A row's status and what goes with it.
Outcome = Mapping[str, Any]


def timed(timing: Any, failure: str | None = None) -> Outcome:
    """A timing is in milliseconds: one number, or the median and then other quantiles."""
    if 0 < (time_us := 1e3 * float(np.ravel(timing)[0])) < math.inf:
        return {"status": "ok", "time_us": time_us}
    return {"status": "unsupported", "reason": failure or "Triton could not compile or launch it"}


_writing = ForkSafeLock()


class Recorder:
    """`source` tells the kernel from others. Threads, processes and forks may record at once."""

    def __init__(self, folder: Path, source: str, device: Device) -> None:
        self.folder, self._source, self._device = folder, source, device
        self._writers: dict[int, Writer] = {}

    def add(self, op: Op, problem: Problem, outcomes: Sequence[tuple[Kernel, Outcome]]) -> None:
        shared = {**problem.as_dict(), "toolchain": triton_version(), "source": self._source}
        rows = [{"kernel": k.name, "traits": json.dumps(k.traits), **shared, **said} for k, said in outcomes]
        for row in rows:
            if op.counts_flops and "time_us" in row:
                row["tflops"] = op.flops(problem) / row["time_us"] / 1e6
        with _writing:
            # A fork that went on with its parent's writer would replace its parent's part.
            if os.getpid() not in self._writers:
                self._writers[os.getpid()] = Writer(self.folder, op, self._device)
            self._writers[os.getpid()].write(rows)
