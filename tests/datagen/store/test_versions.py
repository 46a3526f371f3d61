"""Stale and suspect rows: what is measured again, and what is trained on."""

import random
from contextlib import closing
from dataclasses import replace

import pandas as pd
import pyarrow.parquet as pq
import pytest
from rich.progress import Progress

from support.faulty import FaultyRunner
from support.store import GEMM, run
from tilepick import Gemm
from tilepick.datagen.shapes import ShapeRequest, problems_in
from tilepick.datagen.store.folder import Writer
from tilepick.datagen.store.load import load_dataset
from tilepick.datagen.sweep.plan import _able, make_plan
from tilepick.datagen.sweep.run import SweepOptions, sweep
from tilepick.devices.presets import PRESETS
from tilepick.ops.lookup import get_op

PROBLEMS = [Gemm(m, 16, 24, dtype="fp32") for m in range(1, 5)]
OLD = {"toolchain": "triton 3.5", "driver": "CUDA 12.8", "source": "aa"}
NEW = OLD | {"driver": "CUDA 13.0"}


@pytest.fixture
def runner():
    with closing(FaultyRunner(["correct", "half"])) as runner:
        yield runner


@pytest.fixture
def store(runner, tmp_path):
    """Stores a run of both kernels, as this runner would but for `changes`."""

    def write(problems, **changes):
        current = {"toolchain": runner.toolchain, "driver": runner.driver_version, "cache": "cold"}
        Writer(tmp_path, GEMM, runner.device).write(
            [
                {"kernel": kernel.name, **problem.as_dict(), "status": "ok", "time_us": 1.0, **current}
                | {"source": runner.source_version(kernel), **changes}
                for problem in problems
                for kernel in runner.pool(problem.variant)
            ]
        )

    return write


@pytest.mark.parametrize("column", ["toolchain", "driver", "source", "suspect"])
@pytest.mark.parametrize("guided", [False, True])
def test_stale_and_suspect_rows_are_due_first(runner, store, tmp_path, column, guided):
    store(PROBLEMS[:1])
    store(PROBLEMS[1:2], **{column: "other"})
    plan = make_plan(runner, tmp_path, PROBLEMS, "cold", guided=guided)
    assert (list(plan.kernels), plan.first, plan.already_stored) == (PROBLEMS[1:], {PROBLEMS[1]}, 1)
    assert len(plan.kernels[PROBLEMS[1]]) == 2


def test_a_pair_that_was_suspect_twice_is_left_until_its_versions_change(runner, store, tmp_path):
    store(PROBLEMS[:1], driver="older")
    for _ in range(2):
        store(PROBLEMS[:2], suspect="another process")
        store(PROBLEMS[2:], suspect="another process", driver="older")
    assert list(make_plan(runner, tmp_path, PROBLEMS, "cold").kernels) == PROBLEMS[2:]


def test_a_sweep_measures_stale_problems_first_and_keeps_their_old_rows(runner, store, tmp_path):
    stale = [PROBLEMS[0], PROBLEMS[3]]
    store(stale, driver="older")
    assert sweep(runner, tmp_path, PROBLEMS, SweepOptions(), Progress(disable=True)).due_again == 2
    frame = pd.read_parquet(tmp_path)
    assert (frame["driver"] == "older").sum() == 4
    assert set(frame[frame["driver"] != "older"]["m"].drop_duplicates()[:2]) == {1, 4}


def test_the_newest_trusted_row_decides(runner, store, tmp_path):
    store(PROBLEMS[:2])
    store(PROBLEMS[:1], suspect="drift")
    store(PROBLEMS[1:2], driver="one that was tried and taken back")
    store(PROBLEMS[2:3], toolchain="plain table", driver=None, source=None)
    store(PROBLEMS[3:], cache="warm")
    plan = make_plan(runner, tmp_path, PROBLEMS, "cold")
    assert (list(plan.kernels), plan.first) == ([PROBLEMS[1], PROBLEMS[3]], {PROBLEMS[1]})


def test_a_stored_problem_is_measured_again_on_request(runner, store, tmp_path):
    store(PROBLEMS)
    plan = make_plan(runner, tmp_path, PROBLEMS, "cold", again=PROBLEMS[:1])
    assert (list(plan.kernels), plan.first) == (PROBLEMS[:1], {PROBLEMS[0]})


def test_a_part_with_no_rows_settles_nothing(runner, store, tmp_path):
    store(PROBLEMS)
    (part,) = tmp_path.glob("*.parquet")
    pq.write_table(pq.read_table(part).slice(0, 0), part)
    assert list(make_plan(runner, tmp_path, PROBLEMS, "cold").kernels) == PROBLEMS


def test_variants_do_not_stand_in_for_each_other(runner, store, tmp_path):
    others = [replace(problem, layout="rrr") for problem in PROBLEMS]
    store([PROBLEMS[0], others[1]])
    mixed = random.Random(0).sample(PROBLEMS + others, 8)
    assert set(mixed) - set(make_plan(runner, tmp_path, mixed, "cold").kernels) == {PROBLEMS[0], others[1]}


@pytest.mark.parametrize("name", ["gemm", "fmha"])
def test_the_plan_applies_each_kernels_own_rules(name):
    op, device = get_op(name), PRESETS["h100"]
    problems = problems_in("edge,wide:30", [ShapeRequest(op, op.default_variant, device)])
    pool = op.pool(device, op.default_variant) + op.pool(device, ("bf16", *op.default_variant[1:]))[:1]
    assert _able(pool, problems).tolist() == [[k.supports(p) for k in pool] for p in problems]


def labels(folder):
    return {(row.problem.m, row.kernel.name): row.time_us for row in load_dataset(folder).rows()}


def test_a_fresh_time_is_never_ranked_against_a_stale_one(tmp_path):
    for kernel in "ab":
        run(tmp_path, 1, 2, kernel=kernel, time_us=9.0, **OLD)
    run(tmp_path, 1, kernel="vendor", time_us=5.0, toolchain="plain table")
    run(tmp_path, 1, kernel="a", time_us=2.0, **NEW)
    assert labels(tmp_path) == {(1, "a"): 2, (1, "vendor"): 5, (2, "a"): 9, (2, "b"): 9}


def test_two_families_of_kernels_do_not_make_each_other_stale(tmp_path):
    names = "triton_gemm_fp16_rcr_ptr_64x64x64_w4_s3_sk1_al1x8x8", "cpu_gemm_fp32_rrr_axpy_1x32x32_b8x32_v8"
    run(tmp_path, 1, kernel=names[0], **OLD)
    run(tmp_path, 1, kernel=names[1], **NEW)
    assert len(labels(tmp_path)) == 2


def test_a_change_to_one_kernels_recipe_keeps_the_others_and_a_change_to_their_code_does_not(tmp_path):
    run(tmp_path, 1, 2, kernel="old", time_us=8.0, **OLD)
    for kernel in "ab":
        run(tmp_path, 2, 3, 4, kernel=kernel, time_us=9.0, **OLD | {"source": f"code+{kernel}"})
    run(tmp_path, 3, kernel="a", time_us=2.0, **OLD | {"source": "code+macro"})
    run(tmp_path, 4, kernel="a", time_us=3.0, **OLD | {"source": "edited+a"})
    assert labels(tmp_path) == {
        (1, "old"): 8,
        (2, "a"): 9,
        (2, "b"): 9,
        (3, "a"): 2,
        (3, "b"): 9,
        (4, "a"): 3,
    }


def test_suspect_times_count_only_where_a_problem_has_no_others(tmp_path):
    run(tmp_path, 1, 3, time_us=2.0, **OLD)
    run(tmp_path, 1, 2, time_us=7.0, suspect="drift", **OLD)
    run(tmp_path, 1, 2, kernel="b", time_us=8.0, suspect="drift", **OLD)
    run(tmp_path, 3, time_us=7.0, suspect="drift", **NEW)
    assert labels(tmp_path) == {(1, "a"): 2, (2, "a"): 7, (2, "b"): 8, (3, "a"): 2}


def test_the_newest_run_counts_however_its_file_is_named(tmp_path):
    run(tmp_path, 1, time_us=9.0).rename(tmp_path / "z.parquet")
    run(tmp_path, 1, time_us=2.0)
    assert labels(tmp_path) == {(1, "a"): 2}


@pytest.mark.parametrize(("change", "kept"), [({"driver": "CUDA 13.0"}, 1), ({"source": "cc"}, 2)])
def test_one_backends_families_share_a_driver_but_not_a_source(tmp_path, change, kept):
    triton = "triton_gemm_fp16_rcr_ptr_16x16x64_w2_s3_sk1_al1x8x8"
    cuda = "cuda_gemm_fp16_rcr_cooperative_16x64x64_w4_s6_sk1_al1x8x8_swap"
    run(tmp_path, 1, kernel=triton, **OLD)
    run(tmp_path, 1, kernel=cuda, **OLD | {"source": "bb"} | change)
    assert [kernel.name for kernel in load_dataset(tmp_path).kernels] == [cuda, triton][:kept]
