"""Which model answers, and what happens when it is the wrong one or is damaged."""

import json
import shutil
import warnings

import pytest

import tilepick
from tilepick import ModelError, TilepickWarning
from tilepick.devices.presets import PRESETS
from tilepick.models import load_ranker
from tilepick.ops.lookup import get_op
from tilepick.selection import locate as _locate
from tilepick.selection.select import selector_for

pytestmark = pytest.mark.usefixtures("own_home")


@pytest.fixture
def copy(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(_locate, "SHIPPED", tmp_path / "shipped")
    return lambda name: shutil.copytree(trained.model, tmp_path / name)


def answering(model=None, dtype=None):
    tilepick.reset()
    return selector_for("gemm", (dtype, None), "a100", model).folder.path


def test_the_order_is_argument_environment_last_trained_shipped(copy, monkeypatch):
    shipped, last, variable, argument = map(copy, ["shipped/a100-gemm", "last", "variable", "argument"])
    assert answering() == shipped
    _locate.remember_trained(get_op("gemm"), PRESETS["a100"], last)
    assert answering() == last
    monkeypatch.setenv("TILEPICK_MODEL", str(variable))
    assert (answering(), answering(argument)) == (variable, argument)
    monkeypatch.delenv("TILEPICK_MODEL")
    shutil.rmtree(last)
    assert answering() == shipped


def test_a_home_that_cannot_be_read_leaves_the_shipped_model(copy, monkeypatch):
    shipped = copy("shipped/a100-gemm")
    monkeypatch.setenv("TILEPICK_HOME", "/" + "x" * 300)
    assert answering() == shipped


def test_a_change_of_the_variable_takes_effect_at_once(copy, monkeypatch):
    monkeypatch.setenv("TILEPICK_MODEL", str(copy("model")))
    assert tilepick.select_kernel(9, 8, 8, device="a100").source == "model"
    monkeypatch.setenv("TILEPICK_MODEL", "no-such-folder")
    with pytest.raises(ModelError, match="no-such-folder is not a model folder"):
        tilepick.select_kernel(9, 8, 8, device="a100")


@pytest.mark.parametrize("keywords", [{"device": "mi300x"}, {"device": "a100", "dtype": "bf16"}])
def test_with_no_model_for_the_chip_and_variant_an_estimate_warns_once(copy, keywords):
    copy("shipped/a100-gemm")
    with pytest.warns(TilepickWarning, match="analytical") as caught:
        picks = [tilepick.select_kernel(m, 64, 7, **keywords) for m in (1, 2)]
    assert [warning.filename for warning in caught] == [__file__]
    assert [pick.source for pick in picks] == ["analytical"] * 2
    assert picks[0].supports(tilepick.Gemm(1, 64, 7, dtype=keywords.get("dtype", "fp16")))


@pytest.mark.parametrize("change", [{"compute_units": 54, "name": "a100"}, {"arch": "sm_86"}])
def test_a_model_of_another_chip_warns(trained, tmp_path, change):
    (tmp_path / "card.json").write_text(json.dumps({"base": "a100", **change}))
    m, n, k = trained.table.iloc[0][["m", "n", "k"]]
    with pytest.warns(TilepickWarning, match="was trained on a100"):
        pick = tilepick.select_kernel(m, n, k, device=tmp_path / "card.json", model=trained.model)
    assert pick.source == "other_device"


def test_another_card_with_the_same_chip_borrows_the_shipped_model(copy, tmp_path):
    copy("shipped/a100-gemm")
    (tmp_path / "sibling.json").write_text('{"base": "a100", "bandwidth_gbs": 1000}')
    with warnings.catch_warnings(action="error"):
        assert tilepick.select_kernel(9, 8, 8, device=tmp_path / "sibling.json").source == "other_device"


def flip(content):
    middle = content.index(b"108") if content.startswith(b"{") else len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 2]) + content[middle + 1 :]


@pytest.mark.parametrize("name", ["model.json", "select-fp16-rcr-none.json.gz", "ranker.json.gz"])
@pytest.mark.parametrize("spoil", [lambda c: c[: len(c) // 2], lambda c: b"", lambda c: b"null", flip, None])
def test_a_damaged_or_missing_file_is_named(copy, name, spoil):
    path = copy("model") / name
    path.write_bytes(spoil(path.read_bytes())) if spoil else path.unlink()
    with pytest.raises(ModelError, match=name):
        load_ranker(path.parent)
    if name != "ranker.json.gz":
        with pytest.raises(ModelError, match=name):
            tilepick.select_kernel(8, 8, 8, device="a100", model=path.parent)


def test_a_newer_model_asks_for_an_upgrade(copy):
    (copy("model") / "model.json").write_text('{"format": 99}')
    with pytest.raises(ModelError, match="upgrade tilepick"):
        tilepick.select_kernel(8, 8, 8, model=_locate.SHIPPED.parent / "model")
