"""The hooks inside Triton's own Autotuner. Without a GPU, a formula stands in for the kernel's time."""

import math

import pandas as pd
import pytest
import triton
import triton.language as tl

from support import cli, timings
from tilepick import Attention, Gemm, InputError, TilepickWarning
from tilepick.integrations.triton import early_config_prune, record_timings
from tilepick.selection.locate import SHIPPED

H100 = SHIPPED / "h100-gemm"
CONFIGS = [
    triton.Config({"BLOCK_SIZE_M": m, "BLOCK_SIZE_N": n, "BLOCK_SIZE_K": 64}, num_warps=4, num_stages=3)
    for m in (16, 64, 128, 256)
    for n in (32, 128)
]


def gemm(args):
    return Gemm(args["M"], args["N"], args["K"])


class Pretended:
    """What `triton.jit` would give the autotuner, and its timer."""

    def __init__(self, name="mine"):
        self.fn, self.arg_names, self.timed = lambda: None, ["M", "N", "K"], []
        self.fn.__name__ = name

    def run(self, M, N, K, *, BLOCK_SIZE_M, BLOCK_SIZE_N, **_):
        if (BLOCK_SIZE_M, BLOCK_SIZE_N) == (256, 128):
            raise triton.OutOfResources(2, 1, "shared memory")
        # Unlike any real kernel, it is fastest when its tiles are tall for a short M.
        self.ms = (1 + abs(math.log2(BLOCK_SIZE_M / (256 if M < 64 else 16))) + BLOCK_SIZE_N / 1e3) / 100
        return "ran"

    def do_bench(self, call, quantiles):
        call()
        self.timed.append(self.ms)
        return [self.ms, 0.9 * self.ms, 1.1 * self.ms]


def tuned(prune=None, name="mine"):
    kernel, by = Pretended(name), prune and {"early_config_prune": prune}
    return triton.autotune(CONFIGS, ["M", "N", "K"], by, do_bench=kernel.do_bench)(kernel)


def heights(tuner):
    return [config.kwargs["BLOCK_SIZE_M"] for config in tuner.configs_timings]


def test_the_shipped_model_prunes_a_kernel_that_it_has_not_seen():
    tuner = tuned(early_config_prune(gemm, H100, top=2))
    assert tuner[(1,)](8, 4096, K=4096) == "ran"
    assert len(tuner.fn.timed) == 2
    # Narrow tiles give every unit a block.
    assert {config.kwargs["BLOCK_SIZE_N"] for config in tuner.configs_timings} == {32}
    tuner[(1,)](8192, 8192, 8192)
    assert min(heights(tuner)) >= 64 and all(c.kwargs["BLOCK_SIZE_N"] == 128 for c in tuner.configs_timings)


def test_an_epilogue_that_the_model_lacks_goes_by_the_nearest():
    prune = early_config_prune(lambda _: Gemm(8, 4096, 4096, layout="ccr", epilogue="gelu"), H100, top=2)
    assert len(prune(CONFIGS, {})) == 2


def test_tiles_that_overflow_shared_memory_come_last():
    def config(stages):
        return triton.Config({"BLOCK_M": 128, "BLOCK_N": 256, "BLOCK_K": 64}, num_warps=8, num_stages=stages)

    prune = early_config_prune(gemm, H100, top=1)
    assert prune([config(6), CONFIGS[0]], dict.fromkeys("MNK", 8192)) == [CONFIGS[0]]
    assert prune([config(4), CONFIGS[0]], dict.fromkeys("MNK", 8192)) == [config(4)]


def test_the_top_few_differ_in_more_than_what_the_model_knows_nothing_about():
    configs = [triton.Config({**c.kwargs, "SWIZZLE": swizzle}) for c in CONFIGS for swizzle in (1, 2, 4, 8)]
    kept = early_config_prune(gemm, H100, top=4)(configs, dict.fromkeys("MNK", 2048))
    assert len({(c.kwargs["BLOCK_SIZE_M"], c.kwargs["BLOCK_SIZE_N"]) for c in kept}) == 4


def test_a_size_of_zero_is_pruned_and_not_recorded(tmp_path):
    tuner = tuned(early_config_prune(gemm, H100, top=2))
    record_timings(tuner, gemm, tmp_path / "data", device="a100")
    assert tuner[(0,)](0, 64, 64) == "ran"
    assert len(tuner.fn.timed) == 2 and not (tmp_path / "data").exists()


def test_attention_configurations_are_ranked_too():
    configs = [triton.Config({"BLOCK_M": m, "BLOCK_N": 64}, num_warps=4) for m in (16, 128)]
    prune = early_config_prune(lambda args: Attention(8, 32, args["Q"], 4096, 128), SHIPPED / "h100-fmha", 1)
    assert [prune(configs, {"Q": queries})[0] for queries in (1, 4096)] == configs


def test_record_train_and_prune(tmp_path, own_home):
    tuner, problems = tuned(), timings.problems(8)
    stop = record_timings(triton.heuristics({})(tuner), gemm, tmp_path / "data", device="a100")
    for problem in [*problems, problems[0]]:
        assert tuner[(1,)](problem.m, problem.n, K=problem.k) == "ran"
    stop()
    tuner[(1,)](1, 2, 3)
    rows = pd.read_parquet(tmp_path / "data")
    assert rows.status.value_counts().to_dict() == {"ok": 7 * len(problems), "unsupported": len(problems)}
    assert rows.time_us.dropna().tolist() == pytest.approx([1e3 * ms for ms in tuner.fn.timed[:-7]])

    cli.result("train", "--data", tmp_path / "data", "--out", tmp_path / "model", "--no-score")
    tuner = tuned(early_config_prune(gemm, tmp_path / "model", top=1))
    for m, height in ((4, 256), (2000, 16)):
        tuner[(1,)](m, 1024, 1024)
        assert heights(tuner) == [height] and tuner.best_config.kwargs["BLOCK_SIZE_N"] == 32

    record_timings(tuned(), gemm, tmp_path / "data")
    with pytest.raises(InputError, match="give other a folder of its own"):
        record_timings(tuned(name="other"), gemm, tmp_path / "data")


@pytest.mark.parametrize(
    ("problem", "configs", "why"),
    [
        (lambda _: Gemm(8, 8, 8, dtype="fp32"), CONFIGS, "no fp32 rcr kernels"),
        (lambda _: Gemm(8, 8, 8), [triton.Config({"ROWS": rows}) for rows in (16, 32)], "none has a BLOCK_M"),
    ],
)
def test_everything_is_kept_where_the_model_cannot_tell(problem, configs, why):
    with pytest.warns(TilepickWarning, match=why):
        assert early_config_prune(problem, H100, top=1)(configs, {}) == configs


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: early_config_prune(gemm, top=0), "top must be"),
        (lambda: early_config_prune(Gemm(1, 1, 1)), "a function of the kernel's arguments"),
        (lambda: early_config_prune(lambda _: (1, 1, 1))(CONFIGS, {}), "must return a tilepick.Gemm"),
        (lambda: record_timings(Pretended(), gemm, "data"), "decorated with triton.autotune"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()


@triton.jit
def square_product(
    a, b, c, M, N, K, BLOCK_SIZE_M: tl.constexpr, BLOCK_SIZE_N: tl.constexpr, BLOCK_SIZE_K: tl.constexpr
):
    rows = tl.program_id(0) * BLOCK_SIZE_M + tl.arange(0, BLOCK_SIZE_M)[:, None]
    columns = tl.program_id(1) * BLOCK_SIZE_N + tl.arange(0, BLOCK_SIZE_N)[None, :]
    total = tl.zeros((BLOCK_SIZE_M, BLOCK_SIZE_N), tl.float32)
    for start in range(0, K, BLOCK_SIZE_K):
        depths = start + tl.arange(0, BLOCK_SIZE_K)
        total = tl.dot(
            tl.load(a + rows * K + depths[None, :]), tl.load(b + columns * K + depths[:, None]), total
        )
    tl.store(c + rows * N + columns, total)


@pytest.mark.gpu
def test_a_real_kernel_is_pruned_and_recorded(tmp_path):
    torch = pytest.importorskip("torch")
    by = {"early_config_prune": early_config_prune(gemm, H100, top=2)}
    kernel = triton.autotune(CONFIGS, ["M", "N", "K"], by)(square_product)
    record_timings(kernel, gemm, tmp_path)
    a, b, c = torch.randn(3, 512, 512, dtype=torch.half, device="cuda")
    kernel[lambda meta: (512 // meta["BLOCK_SIZE_M"], 512 // meta["BLOCK_SIZE_N"])](a, b, c, 512, 512, 512)
    torch.testing.assert_close(c, a @ b.T, rtol=1e-2, atol=0.1)
    assert pd.read_parquet(tmp_path).time_us.between(1, 1000).tolist() == [True, True]
