"""Stored files stay whole when an op gains a field. The fixtures are from a CPU: never write them again."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tilepick
from tilepick import Attention, Gemm, InputError, ModelError, Op
from tilepick.datagen.store.folder import Writer
from tilepick.datagen.store.load import load_dataset
from tilepick.devices.presets import PRESETS
from tilepick.models import load_ranker

FIXTURES = Path(__file__).parent / "fixtures"
# Prints what the attention fixtures and the shipped model give.
READ_EVERYTHING = """
import json, sys, tilepick
from pathlib import Path
from tilepick.datagen.store.load import load_dataset
from tilepick.models import load_ranker

data, model = load_dataset(Path(sys.argv[1])), sys.argv[2]
asked = dict(kv_heads=4, causal=True, model=model, device=data.device)
picks = [tilepick.select_attention_kernel(1, 4, 48, keys, 32, **asked) for keys in (48, 50, 48)]
picks += [tilepick.select_attention_kernel(2, 32, 1, keys, 128, device="h100") for keys in (900, 9000)]
ranked = load_ranker(model).rank(tilepick.Attention(3, 4, 7, 90, 32, 2, dtype="fp32", mask="causal"))
answers = [[(pick.name, pick.source) for pick in picks], round(ranked[0].time_us, 2), data.time_us.sum()]
print(json.dumps([answers, data.problems[0].as_dict()]))
"""


def read_everything(site, data):
    command = [sys.executable, "-W", "error::UserWarning", "-c", READ_EVERYTHING]
    output = subprocess.check_output(
        [*command, data, FIXTURES / "model-format-1-fmha"], env=os.environ | {"PYTHONPATH": str(site)}
    )
    return json.loads(output)


def test_attention_gains_a_size_and_a_variant_field(tmp_path):
    data, package = tmp_path / "data", Path(tilepick.__file__).parent
    shutil.copytree(FIXTURES / "data-format-1-fmha", data)
    source = shutil.copytree(package, tmp_path / "site/tilepick") / "ops/fmha/problem.py"
    last_size, last_variant = "    v_dim: int = _UNSTATED\n", '    layout: str = "bshd"\n'
    text = source.read_text().replace(last_size, last_size + "    page_size: int = 1\n")
    source.write_text(text.replace(last_variant, last_variant + '    second_mask: str = "none"\n'))

    before, old_fields = read_everything(package.parent, data)
    after, new_fields = read_everything(tmp_path / "site", data)
    assert after == before
    assert [source for _, source in after[0]] == ["measured", "model", "measured", "model", "model"]
    assert after[1:] == [71.11, pytest.approx(8758.8588)]
    assert new_fields == old_fields | {"page_size": 1, "second_mask": "none"} != old_fields
    assert sorted(os.listdir(data)) == sorted(os.listdir(FIXTURES / "data-format-1-fmha"))  # noqa: PTH208


def test_the_attention_model_of_format_1_predicts_as_it_did():
    problem = Attention(1, 2, 100, 100, 16, dtype="fp32", mask="causal")
    best = load_ranker(FIXTURES / "model-format-1-fmha").rank(problem)[0]
    assert best.time_us == pytest.approx(83.204, rel=1e-3)


def store(folder, op, **fields):
    row = {"kernel": "a", "status": "ok", "time_us": 2.0, **fields}
    Writer(folder, op, PRESETS["h100"]).write([row])


@pytest.mark.filterwarnings("error::tilepick.TilepickWarning")
def test_a_declared_op_gains_fields_with_defaults(tmp_path):
    store(tmp_path, Op("norm", ["rows"]), rows=3)
    grown = Op("norm", ["width", "rows"], variants=["kind"], defaults={"width": 64, "kind": "RMS"})
    store(tmp_path, grown, rows=5, width=8, kind="layer")
    assert load_dataset(tmp_path).problems == [
        grown.problem(rows=5, width=8, kind="layer"),
        grown.problem(rows=3),
    ]


@pytest.mark.filterwarnings("error::tilepick.TilepickWarning")
@pytest.mark.parametrize(
    ("sizes", "message"),
    [(["rows", "width", "depth"], "give that field a default"), (["rows"], "field width")],
)
def test_fields_that_do_not_fit_are_refused_and_are_no_damage(tmp_path, sizes, message):
    store(tmp_path, Op("norm", ["rows", "width"]), rows=3, width=4)
    with pytest.raises(InputError, match=message):
        store(tmp_path, Op("norm", sizes), **dict.fromkeys(sizes, 1))
    assert len(load_dataset(tmp_path)) == 1


def test_a_model_with_a_field_that_the_op_lacks_is_not_called_damaged():
    fewer = Op("gemm", ["m", "n", "k"], variants=["dtype", "layout"])
    with pytest.raises(ModelError, match="has the field batch") as refusal:
        tilepick.select(fewer, m=1, n=1, k=1, model=FIXTURES / "model-format-1")
    assert "damaged" not in str(refusal.value)


def test_a_problem_gives_every_field_but_prints_an_optional_one_only_if_it_is_set():
    plain, gated = Gemm(1, 2, 3, dtype="bf16"), Gemm(1, 2, 3, dtype="bf16", epilogue="swiglu")
    assert (plain.variant, gated.variant) == (("bf16", "rcr", "none"), ("bf16", "rcr", "swiglu"))
    assert Gemm(**gated.as_dict()) == Gemm(*gated.sizes, *gated.variant) == gated
    assert plain.as_dict()["epilogue"] == "none"
    assert str(plain).endswith("bf16 rcr") and str(gated).endswith("bf16 rcr swiglu")
