"""An op with an integer table, a scale and two outputs goes through the harness."""

from contextlib import closing
from functools import partial
from itertools import pairwise

import numpy as np
import pytest

from support import SUPPORT
from tilepick import DeviceError
from tilepick.kernels.backends.cpu import CpuTools
from tilepick.kernels.drivers.host import HostDriver
from tilepick.kernels.harness.operands import Input, Output, Scales, Table
from tilepick.kernels.harness.program import Program
from tilepick.kernels.harness.trial import Trial
from tilepick.kernels.harness.workbench import Slots, Workbench
from tilepick.kernels.measuring.verifier import Tolerance
from tilepick.kernels.runner import Timing
from tilepick.kernels.toolchains.c import CRecipe
from tilepick.kernels.toolchains.cache import build_one

ROWS, WIDTH = 37, 50
LENGTHS = 1 + np.arange(ROWS) * 7 % WIDTH
INPUTS = {
    "x": Input((ROWS, WIDTH), "fp32"),
    "lengths": Input((ROWS,), "int32", Table(LENGTHS)),
    "scales": Input((ROWS,), "fp32", Scales()),
}
OUTPUTS = {
    "sums": Output((ROWS,), "fp32", Tolerance(1e-3, WIDTH**0.5)),
    "largest": Output((ROWS,), "fp32", Tolerance(1e-6, 1)),
}
# In the order of the enum in scaled_sums.c.
FAULTS = ["none", "ignores_lengths", "ignores_scales", "skips_largest", "overruns_sums", "rounds_largest"]


class Oracle:
    def inputs(self, problem):
        return INPUTS

    def outputs(self, problem):
        return OUTPUTS

    def expected(self, problem, read, output, positions):
        reduce = {"sums": np.sum, "largest": np.max}[output]
        rows = zip(positions, read("lengths", positions), strict=True)
        values = [reduce(read("x", row * WIDTH + np.arange(length))) for row, length in rows]
        return read("scales", positions) * values


@pytest.fixture
def bench():
    with closing(HostDriver()) as driver, closing(Workbench(driver, CpuTools(driver))) as bench:
        yield bench


def bind(bench, fault, buffers):
    recipe = CRecipe(SUPPORT / "scaled_sums.c", "scaled_sums", "QQQQQqq", {"FAULT": FAULTS.index(fault)})
    program = Program(bench.driver, build_one(recipe, bench.driver.device))
    return program.bind(1, *buffers.of(*INPUTS, *OUTPUTS), ROWS, WIDTH)


@pytest.mark.parametrize("cache", ["cold", "warm"])
def test_each_output_is_held_to_its_own_tolerance(bench, cache):
    timing, binds = Timing(cache), {fault: partial(bind, bench, fault) for fault in FAULTS}
    trial = Trial(bench, Oracle(), None, timing)
    trial.compute_reference(binds["none"])
    right, *wrong = trial.measure(binds)
    assert right.status == "ok" and right.time_us > 0
    assert {result.status for result in wrong} == {"wrong"}
    skips, overruns, rounds = (result.reason for result in wrong[2:])
    assert "part of largest" in skips and "part of sums" in overruns and "in largest exceeds" in rounds


def test_the_reference_is_checked_on_every_output(bench):
    with pytest.raises(DeviceError, match="result for largest"):
        Trial(bench, Oracle(), None, Timing()).compute_reference(partial(bind, bench, "rounds_largest"))


def test_every_slot_has_its_own_table_and_positive_scales(bench):
    slots = Slots(bench, INPUTS, OUTPUTS, most=3)
    ranges = sorted(slots.ranges())
    assert len(ranges) == 15
    assert all(start + size <= after for (start, size), (after, _) in pairwise(ranges))
    for slot in slots.buffers:
        assert bench.driver.download(slot["lengths"], 4 * ROWS) == LENGTHS.astype(np.int32).tobytes()
        scales = np.frombuffer(bench.driver.download(slot["scales"], 4 * ROWS), np.float32)
        assert 0.5 <= scales.min() < 1 < scales.max() <= 2
