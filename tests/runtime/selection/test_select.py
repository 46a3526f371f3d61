"""`select_kernel`, served from a trained model."""

import json
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import tilepick
from support import cli, timings
from support.timings import KERNELS, MEDIUM, SHORT, SPLIT, TALL, UNALIGNED, VENDOR, WRONG
from tilepick import Gemm, InputError, NoKernelError
from tilepick.features.names import describe
from tilepick.selection import selector as _selector
from tilepick.selection.select import selector_for


@pytest.fixture
def select(trained):
    return partial(tilepick.select_kernel, model=trained.model, device="a100")


def test_a_pick_imports_the_standard_library_only(trained):
    script = f"""
import sys
before = set(sys.modules)
import tilepick
tilepick.select_kernel(100, 1000, 1000, model={str(trained.model)!r}, device="a100")
tilepick.select_kernel(100, 1000, 1000, device="mi210")
print(*{{name.partition(".")[0] for name in set(sys.modules) - before}} - sys.stdlib_module_names)
"""
    answer = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert answer.stdout.split() == ["tilepick"], answer.stderr


def test_a_measured_problem_gets_its_measured_winner(select, trained):
    rows = trained.table[trained.table["kernel"] != WRONG]
    for row in rows.sort_values("time_us").drop_duplicates(["m", "n", "k"]).itertuples():
        pick = select(row.m, row.n, row.k)
        assert timings.time_us(pick.name, Gemm(row.m, row.n, row.k)) == row.time_us
        assert (pick.source, pick.extrapolated) == ("measured", False)


def test_unseen_problems_get_good_picks_and_the_vendor_library_can_win(select):
    picks = {problem: select(*problem.sizes[:3]) for problem in timings.problems(50, seed=1)}
    assert np.mean([timings.efficiency(pick.name, problem) for problem, pick in picks.items()]) > 0.95
    assert {VENDOR, SHORT, SPLIT, TALL} <= {pick.name for pick in picks.values()}


def test_every_pick_can_run_its_problem_and_none_was_ever_wrong(select):
    rng = random.Random(0)
    for _ in range(3000):
        m, n, k, batch = (
            int(2 ** rng.uniform(0, rng.choice([6, 14, 45]))) * rng.choice([1, 8]) for _ in range(4)
        )
        name = select(m, n, k, batch=batch).name
        assert name != WRONG
        assert describe(name).supports(Gemm(m, n, k, batch))


def test_a_pick_says_when_it_is_outside_the_trained_sizes(select):
    inside, outside = select(100, 1000, 1000), select(10**6, 1000, 1000)
    assert (inside.source, inside.extrapolated, outside.extrapolated) == ("model", False, True)
    assert select(100, 1000, 1000, batch=2).extrapolated


def test_numpy_integers_and_other_spellings_work(select):
    pick = select(np.int32(100), np.uint64(1000), np.int16(1000), dtype=np.float16, layout=" RCR")
    assert pick == select(100, 1000, 1000)


@pytest.mark.parametrize(
    "size", [0, -1, 64.0, 1.5, True, np.True_, "64", None, [64], float("nan"), 2**48 + 1]
)
@pytest.mark.parametrize("field", ["m", "n", "k", "batch"])
def test_a_bad_size_is_refused_even_when_an_equal_one_is_cached(select, field, size):
    sizes = {"m": 64, "n": 64, "k": 64, "batch": 64}
    select(**sizes), select(**sizes | {field: 1})
    with pytest.raises(InputError, match=f"^{field} must be"):
        select(**sizes | {field: size})


@pytest.mark.parametrize("name", ["dtype", "layout", "device", "model"])
@pytest.mark.parametrize(
    "value", [["fp16"], 7, "", "no\0such", "x" * 5000], ids=lambda value: repr(value)[:9]
)
def test_a_bad_keyword_is_named(select, name, value):
    with pytest.raises(tilepick.TilepickError, match=name):
        select(8, 8, 8, **{name: value})


def test_a_variant_that_the_model_lacks_is_refused(select):
    with pytest.raises(NoKernelError, match="no bf16 rcr kernels; it has fp16 rcr"):
        select(8, 8, 8, dtype="bf16")


def test_a_pick_is_read_only_and_can_cross_processes(select):
    pick = select(4096, 1024, 1024)
    with pytest.raises(TypeError):
        pick.traits["tile_m"] = 1
    assert pickle.loads(pickle.dumps(pick)) == pick
    assert json.loads(json.dumps(pick.traits))["tile_m"] == 256


def test_a_pin_holds_for_its_problem_until_reset(select):
    before = select(4096, 1024, 1024)
    tilepick.pin(Gemm(4096, 1024, 1024), SHORT)
    pick = select(4096, 1024, 1024)
    assert (pick.name, pick.source, select(4095, 1024, 1024).name) == (SHORT, "pinned", TALL)
    tilepick.reset()
    assert select(4096, 1024, 1024) == before


@pytest.mark.parametrize(
    ("name", "message"), [(SHORT, "k % 8 == 0"), ("typo", "not in the pool"), (UNALIGNED, "denied")]
)
def test_a_pin_never_overrides_validity(select, name, message):
    tilepick.deny(UNALIGNED)
    tilepick.pin(Gemm(8, 8, 7), name)
    with pytest.raises(NoKernelError, match=message):
        select(8, 8, 7)


def test_denials_walk_down_the_ranking_until_nothing_is_left(select, trained):
    m, n, k = trained.table.query("kernel == @SPLIT").iloc[0][["m", "n", "k"]]
    names = []
    with pytest.raises(NoKernelError, match="all 6 are denied"):
        for _ in KERNELS:
            names.append(select(m, n, k).name)
            tilepick.deny(select(m, n, k))
    assert names == sorted(set(KERNELS) - {WRONG}, key=lambda name: timings.time_us(name, Gemm(m, n, k)))


def test_no_kernel_error_says_which_rule_fails(select):
    tilepick.deny(UNALIGNED), tilepick.deny(VENDOR)
    with pytest.raises(NoKernelError, match=r"2 are denied.*k % 8 == 0"):
        select(8, 8, 7)


def test_overrides_come_from_a_file_and_calls_win_over_it(select, tmp_path, monkeypatch):
    pins = [{"kernel": MEDIUM, "m": m, "n": 8, "k": 8, "dtype": "half"} for m in (1, 2)]
    (tmp_path / "overrides.json").write_text(json.dumps({"deny": [TALL], "pin": pins}), encoding="utf-8-sig")
    monkeypatch.setenv("TILEPICK_OVERRIDES", str(tmp_path / "overrides.json"))
    tilepick.pin(Gemm(2, 8, 8), SHORT)
    assert [select(1, 8, 8).name, select(2, 8, 8).name] == [MEDIUM, SHORT]
    assert select(4096, 1024, 1024).name != TALL


@pytest.mark.parametrize(
    "content",
    [
        None,
        "{",
        "[]",
        '{"denied": []}',
        '{"deny": "a"}',
        '{"deny": [{"kernel": "a"}]}',
        '{"pin": [{"m": 1}]}',
        '{"pin": [{"kernel": "a", "m": 0}]}',
        "[" * 100_000,
    ],
    ids=lambda content: str(content)[:30],
)
def test_unusable_overrides_are_an_error(select, tmp_path, monkeypatch, content):
    if content:
        (tmp_path / "overrides.json").write_text(content)
    monkeypatch.setenv("TILEPICK_OVERRIDES", str(tmp_path / "overrides.json"))
    with pytest.raises(InputError, match=r"TILEPICK_OVERRIDES.*overrides\.json"):
        select(8, 8, 8)


def test_threads_agree_from_a_cold_start_while_the_cache_overflows(select, trained, monkeypatch):
    sizes = [problem.sizes[:3] for problem in timings.problems(100, seed=2)]
    expected = [select(*size) for size in sizes]
    tilepick.reset()
    monkeypatch.setattr(_selector, "_MOST_PICKS", 16)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            answers = list(pool.map(lambda _: [select(*size) for size in sizes], range(8)))
    finally:
        sys.setswitchinterval(interval)
    assert answers == [expected] * 8
    assert len(selector_for("gemm", (None, None), "a100", trained.model).picks) <= 16 + 8


def test_the_command_explains_a_pick(trained):
    arguments = "select", 4096, 1024, 1024, "--model", trained.model, "--device", "a100", "--top", 3
    answer = cli.result(*arguments)
    assert (answer["kernel"], answer["source"], answer["top"][0]["kernel"]) == (TALL, "model", TALL)
    assert len(answer["top"]) == 3
    assert cli.run(*arguments).out.splitlines()[0] == TALL
    assert cli.result(*arguments, "--deny", TALL)["kernel"] != TALL
    assert "typo is denied but is not in the pool" in cli.run(*arguments, "--deny", "typo").err
