import json
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pandas as pd
import pytest

import tilepick
from support import cli, timings
from tilepick import Attention, Gemm, Kernel
from tilepick.datagen.store.load import load_dataset
from tilepick.models.dataset import Dataset, Row
from tilepick.models.training.fit import Settings
from tilepick.models.training.save import save_model
from tilepick.models.training.train import train
from tilepick.ops.lookup import get_op, op_names
from tilepick.pipelines.comparison import Comparison
from tilepick.pipelines.report import write_report
from tilepick.pipelines.report._importance import gain_shares
from tilepick.pipelines.report._winners import cells, map_fields
from tilepick.selection.model_folder import ModelFolder


def parsed(path):
    """Apart from its doctype and meta tags, the page must be well-formed XML."""
    text = path.read_text(encoding="utf-8")
    return ElementTree.fromstring(text[text.index("<body>") : text.index("</html>")])


def text_of(page, section):
    return " ".join(page.find(f"section[@id='{section}']").itertext())


def rows_of(page, section):
    rows = page.iterfind(f"section[@id='{section}']//tbody/tr")
    return [["".join(cell.itertext()) for cell in row] for row in rows]


def report(model, data, folder):
    result = cli.result("report", "--model", model, "--data", data, "--out", folder / "report.html")
    return result["scores"], parsed(folder / "report.html")


@pytest.fixture(scope="module")
def fresh(trained, tmp_path_factory):
    """The scores and the page for problems that the model has not seen."""
    folder = tmp_path_factory.mktemp("fresh")
    data = timings.store(timings.table(timings.problems(8, seed=1)), folder)
    return report(trained.model, data, folder)


@pytest.fixture(scope="module")
def dataset(trained):
    return load_dataset(trained.data)


def test_the_page_shows_the_scores_of_every_method(fresh):
    scores, page = fresh
    assert scores["basis"] == "stored problems that the model has not seen"
    shown = {row[0]: row[2] for row in rows_of(page, "efficiency")}
    assert len(scores["methods"]) > 3
    for name, score in scores["methods"].items():
        assert shown[name] == f"{score['mean']:.1%}"


def test_the_page_needs_no_other_file(fresh):
    _, page = fresh
    assert not {"script", "link", "img", "iframe"} & {element.tag for element in page.iter()}
    assert [link.get("href") for link in page.iter("a")] == [f"#{s.get('id')}" for s in page.iter("section")]
    assert len(page.findall("section[@id='roofline']//circle")) == 32


def test_seen_data_gets_the_stored_scores_without_training(trained, fresh, tmp_path, monkeypatch):
    model = shutil.copytree(trained.model, tmp_path / "model")
    manifest = json.loads((model / "model.json").read_text())
    (model / "model.json").write_text(json.dumps(manifest | {"scores": fresh[0] | {"basis": "held out"}}))
    monkeypatch.setattr("lightgbm.train", lambda *_, **__: pytest.fail("the report trained a model"))
    scores, page = report(model, trained.data, tmp_path)
    assert scores["methods"] == fresh[0]["methods"]
    assert "held out, when the model was trained" in text_of(page, "efficiency")


def test_memorised_winners_are_never_shown_as_scores(trained, tmp_path):
    outcome = cli.run(
        "report", "--model", trained.model, "--data", trained.data, "--out", tmp_path / "r.html"
    )
    assert outcome.code == 0
    assert "--no-score" in outcome.err
    assert "Not scored" in text_of(parsed(tmp_path / "r.html"), "efficiency")
    assert rows_of(parsed(tmp_path / "r.html"), "efficiency") == []


def test_failures_are_counted_by_kind(trained, tmp_path):
    frame = trained.table.copy()
    frame.loc[frame.index[frame["kernel"] == timings.TALL][:3], "status"] = "timeout"
    rows = rows_of(report(trained.model, timings.store(frame, tmp_path), tmp_path)[1], "failures")
    assert [row[:2] for row in rows[:2]] == [["timeout", "3"], ["wrong", "1"]]
    assert [row[0] for row in rows[2:]] == [timings.TALL, timings.WRONG]


def test_a_cell_goes_to_the_best_mean_and_a_missing_time_scores_nothing(dataset):
    steady, patchy = Kernel("steady"), Kernel("patchy")
    rows = [
        Row(Gemm(4, 64, 8), steady, 1.25),
        Row(Gemm(4, 64, 8), patchy, 1.0),
        Row(Gemm(7, 127, 8), steady, 1.0),
        Row(Gemm(8, 64, 8), patchy, 1.0),
        Row(Gemm(99, 64, 8), patchy, float("nan")),
    ]
    assert cells(Dataset.from_rows(dataset.op, dataset.device, rows)) == [
        (2, 6, 2, steady, pytest.approx(0.9)),
        (3, 6, 1, patchy, 1),
    ]


@pytest.mark.parametrize(
    ("pick", "state", "why"),
    [
        (timings.TALL, "ok", "Padding makes the pick do 16.0× the arithmetic."),
        (timings.TALL, "ok", "tile_m 256 → 16"),
        (timings.VENDOR, "ok", "no traits to compare"),
        (timings.TALL, "failed", "The pick failed"),
        (timings.TALL, "unmeasured", "no row for the pick"),
        (None, "none", "No kernel of the model"),
    ],
)
def test_a_bad_pick_is_explained(trained, dataset, fresh, tmp_path, pick, state, why):
    entry = Gemm(16, 512, 512).as_dict() | {"pick": pick, "state": state, "best": timings.SHORT}
    scores = fresh[0] | {"worst": [entry | {"efficiency": 0.5 * (state == "ok")}]}
    write_report(tmp_path / "r.html", ModelFolder(trained.model), dataset, scores)
    assert why in text_of(parsed(tmp_path / "r.html"), "worst-picks")


def test_a_cpu_cache_block_is_not_blamed_for_padding(trained, dataset, fresh, tmp_path):
    pick, best = (f"cpu_gemm_fp32_rcr_packed_8x16x{depth}_b128x128_v16" for depth in (384, 128))
    entry = Gemm(16, 512, 128).as_dict() | {"pick": pick, "state": "ok", "best": best, "efficiency": 0.5}
    write_report(tmp_path / "r.html", ModelFolder(trained.model), dataset, fresh[0] | {"worst": [entry]})
    assert "do not explain the loss" in text_of(parsed(tmp_path / "r.html"), "worst-picks")


def test_the_page_says_when_the_data_lacks_the_vendor(fresh):
    assert "--backend torch" in text_of(fresh[1], "against-the-vendor")
    assert rows_of(fresh[1], "against-the-vendor") == []


def test_the_vendor_is_compared_with_the_best_kernel_and_with_unseen_picks(trained, dataset, tmp_path):
    vendor, seen = Kernel("torch_gemm_fp16_rcr"), next(p for p in dataset.problems if p.m <= 16)
    new, unpicked, alone = Gemm(512, 520, 1032), Gemm(2048, 520, 1032), Gemm(64, 520, 1032)
    pick = tilepick.select_kernel(**new.as_dict(), model=trained.model, device="a100")
    times = {
        seen: {vendor: 4.0, Kernel("other"): 1.0},
        new: {vendor: 3.0, Kernel("other"): 1.5, pick: 6.0},
        unpicked: {vendor: 1.0, Kernel("other"): 8.0},
        alone: {vendor: float("nan"), Kernel("other"): 1.0},
    }
    rows = [Row(problem, kernel, time) for problem in times for kernel, time in times[problem].items()]
    data = Dataset.from_rows(dataset.op, dataset.device, rows)
    write_report(tmp_path / "r.html", ModelFolder(trained.model), data, None)
    shown = {label: rest for label, *rest in rows_of(parsed(tmp_path / "r.html"), "against-the-vendor")}
    assert shown["all m"] == ["3", "1.00×", "67%", "2", *["0.50× (1 with no time)"] * 2]
    assert shown["m <= 16"] == ["1", "4.00×", "100%", "0", "-", "-"]
    assert shown["128 < m <= 1024"] == ["1", "2.00×", "100%", "1", "0.50×", "0.50×"]
    assert "16 < m <= 128" not in shown


def test_a_pick_of_the_vendor_is_shown_beside_the_pick_without_it(tmp_path, own_home):
    def table(problems):
        frame = timings.table(problems, [timings.UNALIGNED]).assign(time_us=20.0)
        return pd.concat([frame, frame.assign(kernel="torch_gemm_fp16_rcr", time_us=10.0)])

    model = timings.train(table(timings.problems(2)), tmp_path / "seen", "--no-score").model
    _, page = report(model, timings.store(table(timings.problems(1, seed=1)), tmp_path / "new"), tmp_path)
    assert rows_of(page, "against-the-vendor")[0] == ["all m", "4", "0.50×", "0%", "4", "0.50×", "1.00×"]
    assert rows_of(page, "winners") and "torch_gemm" not in text_of(page, "winners")


def test_names_stay_text(trained, dataset, tmp_path):
    kernels = [Kernel(f'Gemm<{index}, "a" & b><script>') for index in range(len(dataset.kernels))]
    write_report(tmp_path / "r.html", ModelFolder(trained.model), replace(dataset, kernels=kernels), None)
    page = parsed(tmp_path / "r.html")
    assert page.find(".//script") is None
    assert rows_of(page, "winners")[0][1] in {kernel.name for kernel in kernels}


def test_features_are_named_and_share_all_the_gain(trained):
    shares = gain_shares(ModelFolder(trained.model))
    assert sum(shares.values()) == pytest.approx(1)
    # The made-up timings have one batch and one dtype, and depend on m against the tile.
    assert "m_over_tile" in shares
    assert not {"batch", "item_bytes"} & shares.keys()


@pytest.mark.parametrize("name", op_names())
def test_every_op_has_two_sizes_to_map(name):
    op = get_op(name)
    assert len(set(map_fields(op)) & set(op.problem.size_fields)) == 2


def test_attention_gets_a_map_for_each_variant(dataset, tmp_path):
    op = get_op("fmha")
    problems = [
        Attention(1, 8, q, k, 64, mask=m) for q in (1, 64) for k in (64, 512) for m in ("none", "causal")
    ]
    rows = [
        Row(problem, kernel, 10.0 + place)
        for problem in problems
        for place, kernel in enumerate(
            [k for k in op.pool(dataset.device, problem.variant) if k.supports(problem)][:3]
        )
    ]
    data, comparison = Dataset.from_rows(op, dataset.device, rows), Comparison(op, "in sample")
    save_model(train(data, Settings(), None), tmp_path / "model", {})
    comparison.add(tmp_path / "model", data)
    scores = comparison.to_json()
    scores["worst"] = [
        problems[0].as_dict()
        | {"pick": rows[2].kernel.name, "best": rows[0].kernel.name, "state": "ok", "efficiency": 0.8}
    ]
    write_report(tmp_path / "r.html", ModelFolder(tmp_path / "model"), data, scores)
    page = parsed(tmp_path / "r.html")
    maps = [svg.get("aria-label") for svg in page.iterfind("section[@id='winners']//svg")]
    assert maps == ["Winners over seqlen_q and seqlen_k"] * 2
    assert "From pick to best" in text_of(page, "worst-picks")


def test_bad_input_gets_one_line(trained, tmp_path):
    def refusal(model=trained.model, data=trained.data, out=tmp_path / "r.html"):
        return cli.refusal("report", "--model", model, "--data", data, "--out", out)

    assert "is a folder" in refusal(out=tmp_path)
    assert "not a model folder" in refusal(model=tmp_path)
    assert "holds no data" in refusal(data=tmp_path)
    trained.table.to_parquet(tmp_path / "table.parquet")
    cli.result("import", tmp_path / "table.parquet", "--data", tmp_path / "other", "--device", "mi300x")
    assert "the model's scores are for a100" in refusal(data=tmp_path / "other")
    manifest = shutil.copytree(trained.model, tmp_path / "model") / "model.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"scores": {"basis": "edited"}}))
    assert "is damaged" in refusal(model=manifest.parent)
    assert not (tmp_path / "r.html").exists()
