"""Timing between spacers, on a scripted device whose launches overlap as Hopper's do."""

from contextlib import closing
from dataclasses import replace
from itertools import pairwise

import pytest

from tilepick import Gemm
from tilepick.kernels.drivers import Call
from tilepick.kernels.drivers.host import HostDriver
from tilepick.kernels.harness.trial import Trial
from tilepick.kernels.harness.workbench import Workbench
from tilepick.kernels.ops.gemm.oracle import ORACLE
from tilepick.kernels.runner import Timing

PROBLEM = Gemm(8, 64, 32, dtype="fp32")
REPLAY_US, OVERLAP_US = 4.0, 2.0
COSTS_US = {"ours": 9.0, "theirs": 9.0, "spacer": 1.5, "idle": 1.0, "evict": 40.0}


class ScriptedDevice(HostDriver):
    def __init__(self):
        super().__init__()
        self.device = replace(self.device, cache_bytes=1 << 16)
        self.now, self.launched = 0.0, [Call("idle")]

    def launch(self, call):
        overlaps = call.function == self.launched[-1].function == "ours"
        self.now += COSTS_US[call.function] - OVERLAP_US * overlaps
        self.launched.append(call)

    def replay(self, graph):
        self.now += REPLAY_US
        super().replay(graph)

    def record(self, event):
        event[0] = self.now * 1e3


class ScriptedTools:
    def evict(self, ranges):
        return [Call("evict")]

    def idle(self):
        return Call("idle")

    def spacer(self):
        return Call("spacer")

    def close(self):
        pass


@pytest.fixture
def bench():
    with closing(ScriptedDevice()) as driver, closing(Workbench(driver, ScriptedTools())) as bench:
        yield bench


def sampled(bench, timing, *names):
    binds = {name: lambda buffers, name=name: Call(name, storage=buffers) for name in names}
    return [x.time_us for x in Trial(bench, ORACLE, PROBLEM, timing).clock(binds)(dict.fromkeys(names, 9.0))]


@pytest.mark.parametrize("cache", ["cold", "warm"])
@pytest.mark.parametrize("launches", [1, 3, 10])
def test_neither_overlap_nor_the_spacers_count(bench, cache, launches):
    assert sampled(bench, Timing(cache, repeat=launches), "ours", "theirs") == pytest.approx([9, 9])


def test_weights_are_cold_while_activations_and_outputs_stay_where_they_are(bench):
    sampled(bench, Timing(repeat=4), "ours")
    launched = bench.driver.launched
    eviction = max(place for place, call in enumerate(launched) if call.function == "evict")
    used = [call.storage for call in launched[eviction:] if call.function == "ours"]
    assert len(used) == 5  # the first is the warm-up
    assert len({(buffers["a"], buffers["c"]) for buffers in used}) == 1
    starts = sorted([used[0]["a"], *(buffers["b"] for buffers in used)])
    assert starts[1] - starts[0] >= 4 * 8 * 32
    assert all(later - earlier >= 4 * 64 * 32 for earlier, later in pairwise(starts[1:]))
