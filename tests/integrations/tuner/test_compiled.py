"""The tuner on kernels that are really compiled, under a driver that launches nothing."""

import os
import time

import pytest
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from support import cli
from support.pretend_gpu import TARGETS, PretendDriver
from tilepick.integrations.triton import autotune

torch = pytest.importorskip("torch")
from tilepick.integrations.tuner import compiling  # noqa: E402
from tilepick.integrations.tuner.effects import effects_of  # noqa: E402
from tilepick.integrations.tuner.trouble import NeedsTritonError  # noqa: E402


@pytest.fixture
def driver(request, monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(
        triton.runtime.driver, "_active", made := PretendDriver(getattr(request, "param", "sm_90"))
    )
    compiling._complaints.clear()
    return made


@pytest.fixture
def compiled_here(monkeypatch):
    """The warps of each binary that this process compiles for itself."""
    found = []

    def listener(metadata, cache_hit, **_):
        found.extend([] if cache_hit else [metadata["num_warps"]])

    monkeypatch.setattr(triton.knobs.compilation, "listener", listener)
    return found


def walking(x, index, a, b, total, n):
    """Its pointers are carried through a loop and a branch."""
    at = tl.arange(0, 32)
    source, sums = x + at, tl.zeros((32,), tl.float32)
    if n > 3:
        target = a + tl.load(index)
        tl.debug_barrier()
    else:
        target = b
    for _ in range(n):
        sums += tl.load(source)
        tl.store(target + at, sums)
        source, target = source + 32, target + 32
    tl.atomic_add(total, tl.sum(sums))


def described(x, out, n):
    out.store([0, 0], x.load([n, 0]))


def from_a_table(table, out, n):
    tl.store(tl.load(table).to(tl.pointer_type(tl.float32)), 1.0)


def spinning(flag, n):
    while tl.atomic_add(flag, 0) == 0:
        pass


def scale(x, out, n, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK < 1024)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at, at < n), at < n)


def effects(function, *arguments):
    return effects_of(triton.jit(function).run(*arguments, grid=(1,), warmup=True).asm["ttir"])


@pytest.mark.parametrize("driver", TARGETS, indirect=True)
def test_the_ir_says_what_is_read_and_what_is_written(driver):
    x, index = torch.zeros(64, 64), torch.zeros(1, dtype=torch.int64)
    assert effects(scale, x, x, 5, 64) == (2, {0}, {1})
    if driver.target.backend == "cuda":  # AMD's compiler fails on it
        assert effects(walking, x, index, x, x, x, 5) == (5, {0, 1, 4}, {2, 3, 4})
    descriptor = TensorDescriptor.from_tensor(x, [16, 16])
    assert effects(described, descriptor, descriptor, 5) == (2, {0}, {1})
    with pytest.raises(NeedsTritonError, match="pointers from integers"):
        effects(from_a_table, index, x, 5)
    with pytest.raises(NeedsTritonError, match="may wait"):
        effects(spinning, index, 5)


def scaling(blocks=(64, 128, 1024), **options):
    listed = [triton.Config({"BLOCK": block}, num_warps=block // 64) for block in blocks]
    return autotune(listed, [], **options)(triton.jit(scale))


def pointers(launch):
    return [x.data_ptr() for x in launch[1] if hasattr(x, "data_ptr")]


def test_forks_compile_and_only_what_is_written_is_copied(driver, compiled_here):
    x, out = torch.ones(256), torch.zeros(256)
    (tuner := scaling())[(4,)](x, out, 256)
    assert compiled_here == [] and {warps for warps, _ in driver.launches} == {1, 2}
    assert {pointers(launch)[0] for launch in driver.launches} == {x.data_ptr()}
    assert [pointers(launch)[1] == out.data_ptr() for launch in driver.launches][::-1].count(True) == 1
    assert pointers(driver.launches[-1])[1] == out.data_ptr()
    assert [timing[0] < float("inf") for timing in map(tuner.configs_timings.get, tuner.configs)] == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize("fault", ["no fork", "the forks die"])
def test_without_its_forks_it_compiles_for_itself(driver, compiled_here, monkeypatch, fault):
    def no_fork():
        raise BlockingIOError

    monkeypatch.setattr(
        *(os, "fork", no_fork) if fault == "no fork" else (compiling, "_detach", lambda _: os._exit(1))
    )
    scaling((64, 128))[(4,)](torch.ones(256), torch.zeros(256), 256)
    assert sorted(compiled_here) == [1, 2]


def test_a_wrapper_around_tritons_timer_is_called_and_gets_the_quick_one(driver):
    calls = []

    def wrapper(call, quantiles):
        calls.append(triton.runtime.driver.active.get_benchmarker()(call, quantiles=quantiles))
        return calls[-1]

    scaling((64, 128), do_bench=wrapper)[(4,)](torch.ones(256), torch.zeros(256), 256)
    assert len(calls) > 2 and all(len(timing) == 3 for timing in calls)


def test_another_size_waits_for_no_compiler_that_triton_would_not(driver, compiled_here, no_budget_limit):
    def clock(call, quantiles):
        call()
        warps, arguments = driver.launches[-1]
        return [1.0 if (warps == 2) == (4097 in [x for x in arguments if type(x) is int]) else 2.0] * 3

    tuner, x, deadline = scaling((64, 128), do_bench=clock), torch.ones(4097), time.monotonic() + 30
    tuner[(4,)](x[:256], x[:256].clone(), 256)
    # The new size does not divide by 16, so every configuration needs another binary.
    while tuner.best_config.num_warps == 1 and time.monotonic() < deadline:
        tuner[(4,)](x, x.clone(), 4097)
        time.sleep(0.01)
    assert tuner.best_config.num_warps == 2 and compiled_here in ([], [1])


def test_a_kernel_that_makes_pointers_is_launched_only_as_triton_would(driver):
    def run(decorator):
        def clock(call, quantiles):
            call()
            return [1 / driver.launches[-1][0]] * 3

        driver.launches.clear()
        kernel = decorator([triton.Config({}, warps) for warps in (1, 2)], [], do_bench=clock)(
            triton.jit(from_a_table)
        )
        kernel[(1,)](table, out, 5)
        return [(launch[0], pointers(launch)) for launch in driver.launches]

    table, out = torch.zeros(1, dtype=torch.int64), torch.zeros(1)
    assert (first := run(autotune)) == run(triton.autotune) and run(autotune) == first[-1:]
    assert cli.result("status")["kernels"][0]["left_to_triton"] == "it makes pointers from integers"
