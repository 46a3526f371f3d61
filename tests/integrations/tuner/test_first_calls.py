"""A key's first call: what is timed, what is launched, and what is kept for the next."""

import inspect
import itertools
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
import warnings

import pandas as pd
import pytest
import triton

import tilepick
from support import cli
from tilepick import TilepickWarning
from tilepick.home import home
from tilepick.integrations.triton import autotune
from tilepick.selection.recordings import recordings

torch = pytest.importorskip("torch")
from support.autotuned import BLOCKS, configs, double, launch, one_block, real_launch, tuned  # noqa: E402
from tilepick.integrations.tuner import journal, knowledge  # noqa: E402
from tilepick.integrations.tuner.identity import identify  # noqa: E402

PROBLEMS = list(itertools.product([1, 4, 40, 100], [200, 300, 500, 1000, 2000, 4000]))


def rows():
    (recording,) = recordings()
    return pd.read_parquet(recording.data)


def fitting(found, args, width, **kwargs):
    return [config for config in found if width <= config.kwargs["BLOCK"] < 2 * max(width, 64)]


def test_it_takes_what_triton_takes():
    ours, theirs = (inspect.signature(f).parameters.values() for f in (autotune, triton.autotune))
    assert [(x.name, x.default) for x in ours][: len(theirs)] == [(x.name, x.default) for x in theirs]


def test_the_first_key_gets_tritons_pick_and_leaves_what_triton_leaves():
    def history(decorator):
        resets = []
        tuner = tuned(decorator=decorator, pre_hook=lambda args, reset_only=False: resets.append(reset_only))
        tuner.fn.refuses = lambda block: block == 1024 and triton.OutOfResources(2, 1, "shared memory")
        assert launch(tuner, 3, 512) and launch(tuner, 3, 512)
        times = {config: round(timing[0], 6) for config, timing in tuner.configs_timings.items()}
        return tuner.cache, tuner.best_config, times, tuner.fn.benchmarks, resets.count(True)

    assert history(autotune) == history(triton.autotune)
    stored = rows().set_index("kernel")
    assert len(stored) == 10 and set(stored.dtype) == {"fp32"} and set(stored.rows) == {3}
    assert stored.time_us["BLOCK=128,num_ctas=1,num_stages=3,num_warps=8"] == pytest.approx(10)
    assert stored.reason[stored.status == "unsupported"].str.startswith("OutOfResources").sum() == 2


def test_a_second_run_times_nothing_that_the_first_did():
    first, second = tuned(), tuned()
    picks = [real_launch(first, *problem) for problem in PROBLEMS]
    assert first.fn.benchmarks < 10 * len(PROBLEMS)
    assert [real_launch(second, *problem) for problem in PROBLEMS] == picks
    assert (second.fn.benchmarks, len(second.fn.launches)) == (0, len(PROBLEMS))
    assert second.best_config in second.configs_timings


def test_one_size_does_not_serve_a_far_one():
    assert real_launch(tuned(), 2, 256) == (64, 8)
    cli.result("train", "--no-score")
    assert real_launch(tuner := tuned(), 2, 4096) == (1024, 8) and tuner.fn.benchmarks


def test_another_compiler_only_orders_a_race(monkeypatch):
    assert launch(tuned(), 2, 1024)
    monkeypatch.setattr(triton, "__version__", "3.99.0")
    assert real_launch(tuner := tuned(), 2, 1024) == (256, 8) and tuner.fn.benchmarks


def test_what_a_kernel_is_made_of_decides_its_identity(tmp_path):
    def identity(helper="n % 2", remark="", factor=2, listed=None):
        text = f"import triton\nFACTOR = {factor}\ndef helper(n): return {helper}\n{remark}\n"
        text += "heuristics = triton.heuristics({'ACCUMULATE': lambda args: helper(args['width'])})\n"
        text += inspect.getsource(double).replace("2 *", "FACTOR *")
        (path := tmp_path / f"{len(list(tmp_path.iterdir()))}.py").write_text(text)
        exec(compile(text, path, "exec"), scope := {"__name__": "mine"})
        kernel = scope["heuristics"](tuned(scope["double"]).fn)
        return identify(autotune(listed or configs(), ["width"])(kernel), None)

    assert identity() == identity(remark="# another line") == identity(listed=configs()[::-1])
    assert len({x.code for x in (identity(), identity("n % 4"), identity(factor=3))}) == 3
    more = identity(listed=configs([*BLOCKS, 2048]))
    assert more.code == identity().code and more.version != identity().version


def test_kernels_with_one_name_stay_apart():
    def double(x, out, rows, width, BLOCK):
        out.copy_(x + x)

    assert launch(tuned(), 2, 1024) and launch(other := tuned(double), 2, 1024)
    assert other.fn.benchmarks == 10
    assert [row["kernel"] for row in cli.result("status")["kernels"]] == ["double", "double"]


@pytest.mark.parametrize(
    "error", [triton.OutOfResources(2, 1, "threads"), RuntimeError("PassManager::run failed")]
)
def test_a_stored_pick_that_fails_gives_way_to_a_race(error):
    assert real_launch(tuned(), 2, 1024) == (256, 8)
    tuner = tuned()
    tuner.fn.refuses = lambda block: block == 256 and error
    assert real_launch(tuner, 2, 1024)[0] in (128, 512)
    tuner.fn.refuses = lambda block: error
    with pytest.raises(type(error)):
        launch(tuner, 2, 1100)


def test_pruning_heuristics_and_reset_hold_with_a_stored_pick():
    prune = {"early_config_prune": lambda found, args, **_: [x for x in found if x.num_warps == args["rows"]]}
    for timings in (5, 0):
        tuner = tuned(prune_configs_by=prune, reset_to_zero=["out"])
        x, out = torch.ones(2, 1100), torch.full((2, 1100), 9.0)
        for total in (2, 4):
            triton.heuristics({"ACCUMULATE": lambda args: True})(tuner)[(2,)](x, out, 2, 1100)
            assert tuner.fn.launches[-1] == (256, 2) and (out == total).all()
        assert tuner.fn.benchmarks == timings
    tuner = tuned(prune_configs_by={"perf_model": lambda BLOCK, **_: BLOCK, "top_k": 2})
    assert real_launch(tuner, 2, 1100)[0] == 64


def test_a_pruner_may_make_configurations_of_its_own():
    def rewriting(found, args, width, **_):
        return [triton.Config({"BLOCK": min(x.kwargs["BLOCK"], width) - 1}, x.num_warps) for x in found]

    assert [real_launch(tuned(prune_configs_by={"early_config_prune": rewriting}), 2, 512) for _ in "12"] == [
        (127, 8)
    ] * 2


def test_a_choice_in_the_cache_stands_and_an_emptied_cache_is_filled_again():
    tuner = tuned()
    assert real_launch(tuner, 2, 1024) == (256, 8)
    (key,) = tuner.cache
    tuner.cache[key] = triton.Config({"BLOCK": 32}, num_warps=1)
    assert real_launch(tuner, 2, 1024) == (32, 1)
    tuner.cache.clear()
    assert real_launch(tuner, 2, 1024) == (256, 8) and list(tuner.cache) == [key]


def test_what_the_author_prunes_becomes_a_rule_of_the_model():
    tuner = tuned(one_block, listed=configs()[::2], prune_configs_by={"early_config_prune": fitting})
    assert all(launch(tuner, *problem) for problem in itertools.product([1, 9], [60, 120, 250, 500]))
    cli.result("train", "--no-score")
    assert [tilepick.select("one_block", rows=3, width=w).config["BLOCK"] for w in (122, 400)] == [128, 512]


def test_a_size_of_zero_works_and_is_not_tabulated():
    assert launch(tuned(), 0, 1100) and not recordings()


def test_keys_that_are_no_sizes_are_variants():
    def gemm(x, out, width, run, causal, dtype, BLOCK, rows=2, window=-1):
        double(x, out, rows, width, BLOCK)

    tuner = tuned(gemm, key=["width", "run", "causal", "dtype", "window"])
    tuner[(2,)](torch.ones(2, 64), torch.zeros(2, 64).half(), 64, 3, True, triton.language.float16, rows=2)
    expected = {"op": "gemm_kernel", "width": 64, "run_": 3, "causal": "True", "window": "-1"}
    expected |= {"dtype_": "fp16", "dtype": "float32+float16"}
    assert rows().iloc[0][list(expected)].to_dict() == expected


def test_training_knows_what_is_due_and_a_model_serves_another_machine(tmp_path, monkeypatch):
    def train():
        return cli.result("train", "--no-score")["models"]

    tuner = tuned()
    assert all(launch(tuner, *problem) for problem in PROBLEMS)
    ((model,), again) = [x["model"] for x in train()], train()
    assert again == [] and tilepick.select("double", rows=4, width=1000).config["BLOCK"] == 256
    shutil.copytree(model, tmp_path / "model")

    # The home folder moves, with its default model.
    monkeypatch.setenv("TILEPICK_HOME", str(home().rename(tmp_path / "moved")))
    tilepick.reset()
    assert tilepick.select("double", rows=4, width=1000).config["BLOCK"] == 256 and train() == []

    next(home().glob("autotune/*/model-*/select-*")).write_bytes(b"damaged")
    tilepick.reset()
    with pytest.warns(TilepickWarning, match="passed over"):
        assert launch(tuned(), 5000, 64)
    assert len(train()) == 1

    monkeypatch.setenv("TILEPICK_HOME", str(tmp_path / "elsewhere"))
    named = tuned(model=tmp_path / "model")
    assert real_launch(named, 3, 1100)[0] == 256 and named.fn.benchmarks == 0
    assert real_launch(named, 2, 100_000)[0] == 1024 and named.fn.benchmarks


def test_train_says_what_it_lacks(tmp_path):
    assert "nothing to train" in cli.refusal("train")
    assert "--data needs --out" in cli.refusal("train", "--data", tmp_path)
    assert launch(tuned(), 1, 64) and launch(tuned(one_block), 1, 64)
    assert "choose with --data" in cli.refusal("train", "--out", tmp_path / "model")


def test_the_users_process_loads_nothing_that_trains():
    program = "import sys; from support.autotuned import *; t = tuned(key=['rows'])\n"
    program += (
        "assert all(launch(t, r, w) for r in (1, 50) for w in range(99, 3000, 700)); print(*sys.modules)"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    loaded = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).split()
    assert not {"pandas", "lightgbm", "sklearn", "scipy"} & set(loaded) and len(rows()) >= 10


def rank(counts):
    torch.set_num_threads(1)
    tuner = tuned()
    counts.put([[real_launch(tuner, 2, width) for width in (100, 4000)], tuner.fn.benchmarks])


def test_eight_ranks_time_between_them_what_one_would(tmp_path, monkeypatch):
    context = multiprocessing.get_context("fork")

    def run(count):
        counts = context.Queue()
        ranks = [context.Process(target=rank, args=[counts]) for _ in range(count)]
        [each.start() for each in ranks]
        results = [counts.get(timeout=60) for _ in ranks]
        [each.join() for each in ranks]
        return {json.dumps(picks) for picks, _ in results}, sum(timings for _, timings in results)

    assert launch(tuned(one_block), 1, 8)  # so that no fork has to import anything
    alone = run(1)
    monkeypatch.setenv("TILEPICK_HOME", str(tmp_path / "shared"))
    assert run(8) == alone


def hold(folder, held):
    with journal.Journal(folder).turn(wait=True):
        held.set()
        os.kill(os.getpid(), signal.SIGSTOP)


def test_a_rank_that_is_stopped_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(journal, "_SILENCE_SECONDS", 0.1)
    context, tuner = multiprocessing.get_context("fork"), tuned()
    folder, held = journal.Journal.of(identify(tuner, None)).folder, context.Event()
    (holder := context.Process(target=hold, args=[folder, held])).start()
    try:
        held.wait(30)
        started = time.monotonic()
        assert launch(tuner, 2, 100) and time.monotonic() - started >= 1 and holder.is_alive()
    finally:
        holder.kill()
        holder.join()


@pytest.mark.parametrize(
    "damage", [(b'"pick":"{\\"BLOCK\\":256', b'"pick":"{\\"BLOCK\\":512'), (b"{", b"\xff")]
)
def test_a_damaged_record_is_tuned_again_after_one_warning(damage):
    assert launch(tuned(), 2, 1024)
    (path,) = home().glob("tuner/*/journal.jsonl")
    path.write_bytes(path.read_bytes().replace(*damage) + b'{"half a line')
    with pytest.warns(TilepickWarning, match="passed over") as said:
        assert real_launch(tuner := tuned(), 2, 1024) == (256, 8) and tuner.fn.benchmarks == 10
        assert launch(later := tuned(), 2, 1024) and later.fn.benchmarks == 0
    assert len(said) == 1


def test_a_home_that_cannot_be_written_costs_one_warning():
    home().write_text("a file")
    with pytest.warns(TilepickWarning, match="not being kept") as said:
        assert [real_launch(tuned(), 2, width) for width in (256, 4096)] == [(64, 8), (1024, 8)]
    assert len(said) == 1


def test_a_bug_of_ours_leaves_the_kernel_to_triton_even_where_warnings_are_errors(monkeypatch, capsys):
    monkeypatch.setattr(knowledge.Knowledge, "recall", lambda *_: 1 / 0)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert [real_launch(tuner := tuned(), 2, 1024), real_launch(tuner, 2, 256)] == [(256, 8), (64, 8)]
    assert capsys.readouterr().err.count("ZeroDivisionError") == 1 and tuner.fn.benchmarks == 20


def test_ranks_that_time_together_are_left_to_triton():
    def together(call, quantiles):
        if torch.distributed.is_initialized():
            torch.distributed.barrier()
        return kernel.do_bench(call, quantiles)

    kernel = tuned().fn
    for timings in (10, 20):
        assert launch(autotune(configs(), ["width"], do_bench=together)(kernel), 2, 64)
        assert kernel.benchmarks == timings


def test_a_progress_line_shows_on_a_terminal_and_is_erased(monkeypatch, capsys):
    monkeypatch.setattr("tilepick.integrations.tuner.progress._QUIET_SECONDS", 0)
    assert launch(tuned(), 2, 64) and capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert launch(tuned(one_block), 2, 64)
    shown = capsys.readouterr().err
    assert shown.startswith("\rtilepick: tuning one_block, 1 of 10") and shown.endswith("\r\x1b[K")
