"""`tilepick aiter` on small tables: what it picks, what it keeps, and what it refuses."""

import json
import sys

import pandas as pd
import pytest

from support.aiter import HEADER, MI300X, MI355X, NAME, VARIABLE, kernel, looked_up, row, winning_tile, write
from support.cli import refusal, result, run

LAYERS = [(512, 7168), (1024, 2048), (2048, 1024), (4096, 512), (8192, 2048), (3072, 1536)]
TOKENS = [16, 32, 64, 128, 256, 512, 2048, 8192]
LOG = "[aiter] shape is M:{}, N:{}, K:{}{}, not found tuned config in /tmp/aiter_configs/{}_tuned_gemm.csv,"


@pytest.fixture
def configs(tmp_path):
    """Two layers, so that there is little to fit. One has only M that are below aiter's first padding."""
    folder = tmp_path / "aiter" / "configs"
    write(folder / NAME, [row(m, 8192, 2048) for m in TOKENS] + [row(64, 8192, 2048, MI355X, tile=32)])
    write(folder / "model_configs" / f"llama_{NAME}", [row(m, 512, 7168, tile=32) for m in (4, 8)])
    write(folder / "model_configs" / "llama_a8w8_blockscale_untuned_gemm.csv", ["1,2,3"], "M,N,K")
    return folder


def arguments(configs, shapes, device="mi300x", name="a8w8_blockscale_untuned_gemm.csv"):
    root = configs.parents[1]
    if isinstance(shapes, list):
        shapes = write(root / name, [",".join(map(str, shape)) for shape in shapes], "M,N,K")
    return "aiter", "--shapes", shapes, "--device", device, "--tables", configs, "--out", root / "out"


def written(configs, name=NAME):
    return configs.parents[1] / "out" / name


def predicted(configs, name=NAME):
    return pd.read_csv(written(configs, name)).query("us.isna()")


def test_a_new_layer_gets_the_tuners_kernels_even_on_a_card_with_no_rows(configs):
    write(configs / NAME, [row(m, n, k) for n, k in LAYERS for m in TOKENS])
    (configs / "model_configs" / f"llama_{NAME}").unlink()
    shapes = [(1, 1536, 4096), (24, 1536, 4096), (1000, 1536, 4096), (4096, 6144, 1024)]
    said = run(*arguments(configs, shapes, "mi308x"))
    found = looked_up([written(configs)], ("gfx942", 80), shapes)
    assert [(r["kernelName"], r["kernelId"]) for r in found.values()] == [
        (kernel(winning_tile(m, n)), winning_tile(m, n) // 16) for m, n, _ in shapes
    ]
    assert f"export {VARIABLE}={written(configs)}\n" in said.out
    assert "None has been run on a GPU" in said.out and "this is for gfx942 with 304 CUs" in said.out


def test_a_held_out_layer_teaches_nothing_on_any_card(configs):
    layers = zip(LAYERS, (16, 32, 64), strict=False)
    write(
        configs / NAME,
        [row(m, *layer, c, tile) for layer, tile in layers for m in (16, 64) for c in (MI300X, MI355X)],
    )
    (configs / "model_configs" / f"llama_{NAME}").unlink()
    score = result(*arguments(configs, [(1, 64, 512)]))["a8w8_blockscale"]["held_out"]
    assert (score["layers"], score["problems"], score["picked"], score["kernel"]) == (3, 6, 1, 0)


def test_nothing_that_aiter_ran_before_changes(configs):
    shipped = [configs / NAME, configs / "model_configs" / f"llama_{NAME}"]
    layers = [(8192, 2048), (512, 7168)]
    shapes = [(m, *layer) for layer in layers for m in (1, 3, 12, 16, 48, 100, 300, 600, 1024, 9000, 16384)]
    said = result(*arguments(configs, shapes))["a8w8_blockscale"]
    lines = written(configs).read_text().splitlines()
    assert {line for path in shipped for line in path.read_text().splitlines()} <= set(lines)
    every = [(m, *layer) for layer in layers for m in range(1, 20_000)]
    for card in (MI300X, MI355X):
        before, after = looked_up(shipped, card, every), looked_up([written(configs)], card, every)
        assert all(after[problem] == found for problem, found in before.items() if found)
    # A row at 16 would take M = 3 from the row at 4.
    assert [(left["m"], left["n"]) for left in said["left"]] == [(16, 512)]
    assert (said["measured"], said["predicted"], said["rows_added"], said["rows_kept"]) == (10, 11, 11, 11)


def test_a_second_run_keeps_other_cards_and_rows_tuned_since(configs):
    run(*arguments(configs, [(700, 1024, 1024)], "mi355x"))
    tuned_since = row(5, 640, 640, tile=48)
    written(configs).write_text(written(configs).read_text() + tuned_since + "\n")
    first = set(written(configs).read_text().splitlines())
    run(*arguments(configs, [(700, 1024, 1024), (5, 640, 640)]))
    assert first < set(written(configs).read_text().splitlines())
    assert sorted(predicted(configs)["cu_num"]) == [256, 304]


def test_the_users_own_table_comes_first_and_teaches_no_kernel(configs, tmp_path, monkeypatch):
    own = write(tmp_path / "own.csv", [row(128, 8192, 2048, tile=48, us="99")])
    monkeypatch.setenv(VARIABLE, f"{own}:{tmp_path / 'gone.csv'}")
    run(*arguments(configs, [(128, 8192, 1024)]))
    found = looked_up([written(configs)], MI300X, [(100, 8192, 2048), (64, 8192, 2048), (128, 8192, 1024)])
    assert [each["kernelName"] for each in found.values()] == [kernel(48), kernel(128), kernel(128)]


def test_the_users_rows_without_a_time_stay(configs, monkeypatch):
    own = [row(128, 8192, 2048), row(100, 8192, 2048, tile=16, us=""), row(7, 64, 512, tile=48, us="")]
    monkeypatch.setenv(VARIABLE, str(write(written(configs), own)))
    for _ in range(2):
        result(*arguments(configs, [(100, 8192, 2048), (7, 64, 512)]))
        assert set(own) < set(written(configs).read_text().splitlines())


def test_a_prediction_yields_to_a_row_that_is_measured_later(configs, monkeypatch):
    result(*arguments(configs, [(100, 1024, 1024), (700, 1024, 1024)]))
    monkeypatch.setenv(VARIABLE, str(written(configs)))
    write(configs / "model_configs" / f"new_{NAME}", [row(128, 1024, 1024, tile=32)])
    said = result(*arguments(configs, [(100, 1024, 1024)]))["a8w8_blockscale"]
    assert (said["measured"], predicted(configs)["M"].tolist()) == (1, [700])


@pytest.mark.parametrize(
    ("content", "why"),
    [
        ("my notes\n", "not one of aiter's tuned tables"),
        (f"{HEADER}\n{row(64, 8192, 2048, tile=48)}\n", "M=64, N=8192, K=2048"),
        (f"{HEADER}\n{row(64, 8192, 2048, tile=48, us='')}\n", "a row for M=64, N=8192, K=2048"),
        (f"{HEADER}\n{row(3, 64, 64)}\n{row(3, 64, 64, tile=48, us='9')}\n", "two rows for M=3"),
        (
            f"{HEADER}\n{row(1, 64, 64).replace('blockscale', 'blockscale_bpreshuffle')}\n",
            "another of aiter's",
        ),
        (f"{HEADER}\n{row('x', 64, 64, tile=16)}\n", "row 1: M is 'x'"),
    ],
)
def test_a_file_in_the_way_is_left_alone(configs, content, why):
    write(written(configs), []).write_text(content)
    assert why in refusal(*arguments(configs, [(1, 64, 512)]))
    assert written(configs).read_text() == content


def test_a_log_fills_each_table_that_it_names_for_every_m(configs, tmp_path):
    header = "gfx,cu_num,M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle,libtype,solidx,splitK,us,kernelName"
    key = "gfx942,304,{},False,torch.bfloat16,torch.bfloat16,False,False,{}"
    rows = [key.format("16,256,256", "triton,0,0,3,auto"), key.format("16,512,512", "hipblaslt,77,0,3,")]
    write(configs / "bf16_tuned_gemm.csv", rows, header)
    conditions = " dtype='torch.bfloat16' otype='torch.{}' bias=True, scaleAB=False, bpreshuffle=False"
    lines = [
        "\x1b[1;36m(Worker pid=7)\x1b[0m " + LOG.format(77, 1024, 1024, "", "a8w8_blockscale") * 2,
        json.dumps({"message": LOG.format(5, 640, 640, conditions.format("bfloat16"), "bf16")}),
        LOG.format(5, 768, 768, conditions.format("float32"), "bf16"),
        LOG.format(5, 768, 768, "", "a4w4_blockscale"),
    ]
    said = result(*arguments(configs, write(tmp_path / "server.log", lines, "starting")))
    assert all(looked_up([written(configs)], MI300X, [(m, 1024, 1024) for m in range(1, 32769)]).values())
    new = predicted(configs, "bf16_tuned_gemm.csv")
    assert new[["N", "bias", "libtype"]].drop_duplicates().to_numpy().tolist() == [[640, True, "triton"]]
    assert {left["n"] for left in said["bf16"]["left"]} == {768}
    assert said["a4w4_blockscale"]["path"] is None


def test_a8w8_follows_its_compiled_table_which_has_no_dtype(configs, tmp_path):
    header = "gfx,cu_num,M,N,K,q_dtype_w,kernelId,splitK,us,kernelName"
    name = "a8w8_rowwise_256x16x64x128_16x16_1x1_intrawave_v1"
    rows = [
        f"gfx950,256,64,512,1024,torch.int8,3,2,4,{name}",
        f"gfx942,304,64,256,512,torch.int8,3,0,4,{name}",
    ]
    write(configs / "a8w8_tuned_gemm.csv", rows, header)
    shapes = [f"{sizes},torch.float8_e4m3fn" for sizes in ("64,256,512", "40,256,512", "8,512,1024")]
    run(*arguments(configs, write(tmp_path / "a8w8_untuned_gemm.csv", shapes, "M,N,K,q_dtype_w")))
    assert written(configs, "a8w8_tuned_gemm.csv").read_text().splitlines()[1:] == [
        *rows,
        f"gfx942,304,8,512,1024,torch.float8_e4m3fnuz,3,0,,{name}",
    ]


def test_an_older_aiter_is_found_where_it_is_installed_and_keeps_its_columns(configs, monkeypatch):
    header = "cu_num,M,N,K,kernelId,splitK,us,kernelName"
    rows = [f"304,16,512,7168,{number},0,{us},{kernel(16 * number)}" for number, us in ((1, 9), (2, 8))]
    write(configs / NAME, rows[:1], header)
    write(configs / "model_configs" / f"llama_{NAME}", rows[1:], header)
    (configs.parent / "__init__.py").write_text("raise RuntimeError('no GPU')")
    monkeypatch.setattr(sys, "path", [str(configs.parents[1]), *sys.path])
    given = arguments(configs, [(8, 1024, 7168)])
    run(*given[:5], *given[7:])
    assert written(configs).read_text().splitlines() == [
        header,
        rows[1],
        f"304,8,1024,7168,2,0,,{kernel(32)}",
    ]


def test_a_models_layers_are_filled_in_the_tables_of_its_format(configs, tmp_path):
    sizes = {"hidden_size": 1024, "num_attention_heads": 8, "intermediate_size": 4096, "vocab_size": 32000}
    scheme = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    (tmp_path / "config.json").write_text(json.dumps(sizes | {"quantization_config": scheme}))
    said = result(*arguments(configs, tmp_path), "--tp", 2, "--tokens", 64)
    layers = predicted(configs)[["N", "K"]].to_numpy().tolist()
    assert sorted(layers) == [[1024, 512], [1024, 2048], [1536, 1024], [4096, 1024]]
    assert list(said) == ["bf16", "a8w8_blockscale", "a8w8_blockscale_bpreshuffle"]
    assert [left["n"] for left in said["bf16"]["left"]] == [16000]


def test_bad_input_is_refused_before_anything_is_written(configs, tmp_path):
    good = arguments(configs, [(1, 64, 512)])
    cases = {
        "give --family": arguments(configs, [(1, 64, 512)], name="shapes.csv"),
        "batched GEMM": arguments(configs, [(1, 64, 512)], name="a8w8_untuned_batched_gemm.csv"),
        "is not a table with the columns": arguments(configs, write(tmp_path / "empty.log", [], "")),
        "is not a file": arguments(configs, tmp_path / "gone"),
        "is for a8w8_blockscale, not bf16": (*good, "--family", "bf16"),
        "unknown family": (*good, "--family", "fp8"),
        "--tp applies only": (*good, "--tp", 2),
        "not an AMD card": (*good, "--device", "h100"),
        "holds none of aiter's": (*good, "--tables", tmp_path / "nothing"),
        "among aiter's own tables": (*good, "--out", configs / "model_configs"),
        "to part two paths": (*good, "--out", tmp_path / "a:b"),
    }
    for why, given in cases.items():
        assert why in refusal(*given)
    write(configs.parent / "jit" / "core.py", [], "")
    assert f"does not read {VARIABLE}" in refusal(*good)
    assert not written(configs).parent.exists()
