"""The suite that races real models' layers."""

import time

import pytest

from benchmarks import layers


def row(m, ours, theirs, left=None, failed=None):
    us = {"tilepick": ours, "F.linear": theirs} if ours else {"F.linear": theirs}
    return {"m": m, "n": 8, "k": 16, "us": us, "left": left, "failed": failed or {}}


def test_a_summary_has_bands_calls_as_served_and_failures():
    missing = {"peer": "it is not installed"}
    rows = [
        row(1, 1, 4),
        row(64, 1, 1),
        row(160, 2, 1, left="slower", failed=missing),
        row(8192, 10, 9, failed=missing),
        row(8, None, 1, failed={"tilepick": "wrong"}),
    ]
    result = layers.summary(rows, ["F.linear", "peer"])
    own, served = result["against F.linear"], result["as served, against F.linear"]
    names = "compared", "m <= 64", "m 65 to 1,024", "m above 1,024", "share that loses over 3%", "worst"
    assert [own[name] for name in names] == pytest.approx([4, 2, 0.5, 0.9, 0.5, 0.5])
    assert [served[name] for name in names] == pytest.approx([4, 2, 1, 0.9, 0.25, 0.9])
    assert served["left to PyTorch"] == {"slower": 1} and served["worst at"] == "8192x8x16"
    assert result["against peer"] == {"compared": 0}
    assert result["failed"] == {
        "peer": {"problems": 2, "first": "160x8x16: it is not installed"},
        "tilepick": {"problems": 1, "first": "8x8x16: wrong"},
    }


def test_the_share_of_the_bandwidth_is_of_few_tokens_that_were_timed():
    rows = [row(1, 2, 9), row(64, 8, 9), row(8, None, 9), row(65, 1, 9)]
    rows = [each | {"bytes": 400} for each in rows]
    assert layers.share_of_bandwidth(rows, 125) == pytest.approx(0.8)
    assert layers.share_of_bandwidth(rows[2:], 125) is None


@pytest.mark.parametrize("section", layers.SECTIONS.values(), ids=layers.SECTIONS)
def test_every_band_is_raced_on_layers_that_training_never_saw(section):
    seen = {(28672, 5120), (5120, 14336)}
    assert seen < layers.LAYERS
    problems = layers.unseen_problems(section, seen)
    assert not seen & {(p.n, p.k) for p in problems}
    assert len({p.m for p in problems}) == 9 and len(set(problems)) == len(problems) > 60


def test_seen_layers_are_those_of_the_models_that_serve_the_sections(monkeypatch):
    trained_on = {"fp16": {(5120, 6912)}, "bf16": {(28672, 5120), (8, 8)}, "fp8_block": {(5120, 14336)}}
    monkeypatch.setattr(layers, "default_model", lambda op, device, variant: variant[0])
    monkeypatch.setattr(layers, "trained_groups", trained_on.get)
    sections = [layers.SECTIONS["bf16"], layers.SECTIONS["fp8 by block"]]
    assert layers.seen_layers(sections, None, None) == {(28672, 5120), (5120, 14336)}


def test_only_right_ways_are_timed_and_no_answer_is_left_for_the_next():
    torch = pytest.importorskip("torch")
    from benchmarks._layer_race import race_ways

    expected = torch.randn(64, 64)
    wrong, shared = expected.bfloat16(), torch.empty(64, 64, dtype=torch.bfloat16)
    wrong[3, 5] += 1

    def right(_):
        return expected.bfloat16()

    def slow(weight):
        time.sleep(0.005)
        return right(weight)

    ways = {
        "several": [slow, slow, right, slow],
        "slow": [slow],
        "one element": [lambda _: wrong],
        "idle after another": [lambda _: shared.copy_(expected), lambda _: shared],
    }
    found = {"failed": {}}
    race_ways(ways, [None, None], expected, found)
    assert found["us"]["several"] < 5000 < found["us"]["slow"]
    assert "one element" not in found["us"] and "exceeds" in found["failed"]["one element"]
    assert "unwritten" in found["failed"]["idle after another"]


@pytest.mark.gpu
def test_a_layer_is_raced():
    result = layers.run(problems=1, details=True, section=["bf16"])
    (only,) = result["details"]["bf16"].values()
    assert not only["failed"] and "_gemm_bf16_rcr_" in only["pick"]
    assert set(only["us"]) == {"tilepick", "F.linear", "cuBLASLt"} and min(only["us"].values()) > 0
    assert result["measured read bandwidth, TB/s"] > 0.1
