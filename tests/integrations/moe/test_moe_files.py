"""A tuned file replaces only what can be had again, and hides nothing."""

import json
from dataclasses import replace

import pytest

from support.moe import DEFAULT
from tilepick.datagen.workloads.experts import ExpertLayer
from tilepick.errors import InputError
from tilepick.integrations.moe.engines import ENGINES, Engine
from tilepick.integrations.moe.files import TunedFile

LAYER, NAME = ExpertLayer(8, 2, 4096, 512, 2, "bf16"), "E=8,N=512.json"
SLOWER = DEFAULT | {"num_stages": 2}


@pytest.fixture
def file(tmp_path):
    return TunedFile(ENGINES["vllm"], LAYER, tmp_path, NAME, "triton 3.6.0")


@pytest.mark.parametrize("change", [{"hidden": 2048}, {"top_k": 4}, {"dtype": "fp16"}])
def test_another_models_file_of_the_same_name_is_kept(file, change):
    file.write({1: SLOWER})
    file.write({1: DEFAULT})
    with pytest.raises(InputError, match="give another --out"):
        replace(file, layer=LAYER._replace(**change)).write({1: SLOWER})
    assert json.loads(file.path.read_text()) == {"1": DEFAULT}


@pytest.mark.parametrize("was_ours", [False, True])
def test_a_file_that_someone_else_wrote_or_edited_is_kept(file, was_ours):
    if was_ours:
        file.write({1: DEFAULT})
    file.path.write_text(text := json.dumps({"1": SLOWER}))
    for attempt in file.check, lambda: file.write({1: DEFAULT}):
        with pytest.raises(InputError, match="did not write"):
            attempt()
    assert file.path.read_text() == text


def test_a_measurement_replaces_a_prediction_and_not_the_reverse(file):
    predicted = replace(file, is_measured=False)
    predicted.write({1: SLOWER})
    file.write({1: DEFAULT})
    with pytest.raises(InputError):
        predicted.write({1: SLOWER})
    assert json.loads(file.path.read_text()) == {"1": DEFAULT}


def test_sglangs_own_files_are_not_hidden(monkeypatch, tmp_path):
    shipped = tmp_path / "package/configs/triton_3_6_0"
    shipped.mkdir(parents=True)
    for experts in 1, 2, 3:
        for name in f"E={experts}.json", f"E={experts}_down.json":
            (shipped / name).write_text(json.dumps({"1": SLOWER}))
    monkeypatch.setattr(Engine, "is_installed", True)
    monkeypatch.setattr(Engine, "own_folder", lambda _: tmp_path / "package")
    for experts in 1, 2:
        layer, name = LAYER._replace(experts=experts), f"E={experts}.json"
        (file := TunedFile(ENGINES["sglang"], layer, tmp_path / "out", name, "triton 3.6.0")).write(
            {1: DEFAULT}
        )
    found = {path.name: json.loads(path.read_text())["1"] for path in file.path.parent.iterdir()}
    assert found == {"E=1.json": DEFAULT, "E=2.json": DEFAULT, "E=3.json": SLOWER, "E=3_down.json": SLOWER}
    assert [json.loads(path.read_text())["1"] for path in shipped.iterdir()] == [SLOWER] * 6
