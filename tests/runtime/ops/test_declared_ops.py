"""Declaring an op, and picking for it by name."""

import json
import pickle
from itertools import product

import numpy as np
import pytest

import tilepick
from support import cli
from tilepick import InputError, NoKernelError, Op
from tilepick.datagen.store.folder import Writer
from tilepick.devices.presets import PRESETS
from tilepick.formula import Formula, function
from tilepick.ops.expression import evaluate

NORM = Op(
    "norm",
    ["rows", "width"],
    variants=["Kind"],
    config=["BLOCK", "fused", "order"],
    group=["width"],
    bytes_moved="2 * rows * width * item_bytes",
    rules=["BLOCK >= width or order == 'loop'"],
)
CONFIGS = [
    {"BLOCK": 256, "fused": False, "order": "once"},
    {"BLOCK": 1024, "fused": True, "order": "once"},
]


@pytest.mark.parametrize(
    "text",
    [
        "a % B == 0 and not a > 8 * B",
        "4 <= a < B or B == 2 or a != 7",
        "min(a, B, 5) + max(cdiv(a, B), 2) * (B > 2)",
        "(a > 3 or a < 2) and (B or a % 2)",
    ],
)
def test_an_expression_means_the_same_for_numbers_arrays_and_formulas(text):
    sizes = range(1, 40)
    for setting in (1, 2, 4, 16):
        scope = {"B": setting, "cdiv": lambda a, b: -(-a // b)}
        wanted = [eval(text, scope | {"a": a}) for a in sizes]
        wanted = wanted if text.startswith("min") else list(map(bool, wanted))
        formula = function(str(evaluate(text, {"a": Formula("a"), "B": setting})), ("a",))
        assert [evaluate(text, {"a": a, "B": setting}) for a in sizes] == wanted
        assert list(map(formula, sizes)) == wanted
        assert formula(np.array(sizes, float)).tolist() == wanted
        assert evaluate(text, {"a": np.array(sizes, float), "B": setting}).tolist() == wanted


@pytest.mark.parametrize(
    ("rule", "setting", "allowed"),
    [
        ("S == 0 or a % S == 0", 0, [1, 2, 3, 4]),
        ("S == 0 or a % S == 0", 2, [2, 4]),
        ("S > 0 and a % S == 0", 0, []),
        ("a + S > 1", -1, [3, 4]),
        ("a != S", -1, [1, 2, 3, 4]),
        ("min(a, S) < 1", False, [1, 2, 3, 4]),
    ],
)
def test_a_rule_takes_a_setting_that_is_zero_negative_or_false(rule, setting, allowed):
    op = Op("mine", ["a"], config=["S"], rules=[rule])
    assert [a for a in range(1, 5) if op.kernel({"S": setting}).supports(op.problem(a=a))] == allowed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sizes": "rows"}, "sizes: .* give a list"),
        ({"sizes": []}, "at least one"),
        ({"sizes": ["a", "a"]}, "a: it is named twice"),
        ({"sizes": ["a b"]}, "a b: rename"),
        ({"sizes": ["samples"]}, "as in samples_"),
        ({"sizes": ["lambda"]}, "as in lambda_"),
        ({"group": ["b"]}, "group: it names b"),
        ({"defaults": {"a": 0}}, "a must be a whole number"),
        ({"flops": "2 * b"}, "flops: .* reads b"),
        ({"flops": lambda p: 1}, "flops: write it as text"),
        ({"rules": ["__import__('os')"]}, "rules: .* may use only"),
        ({"rules": ["a.real"]}, "rules: .* may use only"),
        ({"name": "../up"}, "cannot be called"),
    ],
)
def test_a_mistake_names_the_field_and_the_remedy(arguments, message):
    with pytest.raises(InputError, match=message):
        Op(**{"name": "mine", "sizes": ["a"]} | arguments)


def test_an_op_and_its_problems_reach_another_process():
    problem = NORM.problem(rows=1, width=2, Kind="a/b")
    op, copy = pickle.loads(pickle.dumps((NORM, problem)))
    assert (op.declaration, copy) == (NORM.declaration, problem)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The smaller block is the faster, where its rule lets it run."""
    folder = tmp_path_factory.mktemp("norm")
    rows = [
        {"kernel": kernel.name, **problem.as_dict(), "status": "ok", "traits": json.dumps(kernel.traits)}
        | {"time_us": 2 + problem.rows * kernel.traits["BLOCK"] / 1e4}
        for sizes in product((1, 30, 900), (64, 200, 256, 700))
        for problem in (NORM.make(sizes, ("RMS",)), NORM.make(sizes, ("layer / 2",)))
        for kernel in map(NORM.kernel, CONFIGS)
        if kernel.supports(problem)
    ]
    Writer(folder / "data", NORM, PRESETS["h100"]).write(rows)
    cli.result("train", "--data", folder / "data", "--out", folder / "model", "--no-score")
    return folder / "model"


@pytest.mark.parametrize("kind", ["RMS", "layer / 2"])
def test_a_pick_has_the_settings_as_they_were_spelt(model, kind):
    for op, where in (("norm", {"model": model}), (NORM, {"model": model}), ("norm", {"device": "h100"})):
        picks = [tilepick.select(op, rows=37, width=width, Kind=kind, **where) for width in (256, 257)]
        assert [pick.config for pick in picks] == CONFIGS
        assert picks[1].config["fused"] is True


def test_a_file_of_overrides_pins_any_op(model, tmp_path, monkeypatch):
    larger = NORM.kernel(CONFIGS[1]).name
    other = tilepick.select_kernel(4096, 4096, 4096, dtype="bf16", device="h100").name
    pins = [
        {"op": "norm", "rows": 5, "width": 64, "Kind": "RMS", "kernel": larger},
        {"m": 8, "n": 64, "k": 64, "kernel": other},
    ]
    (tmp_path / "pins.json").write_text(json.dumps({"pin": pins}))
    monkeypatch.setenv("TILEPICK_OVERRIDES", str(tmp_path / "pins.json"))
    tilepick.reset()
    picks = [tilepick.select("norm", rows=rows, width=64, Kind="RMS", model=model) for rows in (5, 6)]
    assert [(pick.config, pick.source) for pick in picks] == [(CONFIGS[1], "pinned"), (CONFIGS[0], "model")]
    assert tilepick.select_kernel(8, 64, 64, dtype="bf16", device="h100").name == other
    assert tilepick.select_kernel(8, 64, 64, dtype="fp16", device="h100").source != "pinned"


def test_select_refuses_what_it_cannot_answer(model):
    fields = {"rows": 1, "width": 64, "Kind": "RMS", "model": model}
    assert tilepick.select("norm", **fields).source == "measured"
    for changes, error, message in [
        ({"width": 1025}, NoKernelError, "BLOCK >= width"),
        ({"width": 64.0}, InputError, "width must be a whole number"),
        ({"width": None}, InputError, "width must be a whole number"),
        ({"Kind": None}, InputError, "needs a value for Kind"),
        ({"depth": 3}, InputError, "unknown norm field 'depth'"),
        ({"model": None, "device": "a100"}, InputError, "no model of the op 'norm'"),
    ]:
        with pytest.raises(error, match=message):
            tilepick.select("norm", **fields | changes)


def test_select_serves_the_built_in_ops():
    assert tilepick.select("gemm", m=7, n=512, k=96, device="h100") == tilepick.select_kernel(
        7, 512, 96, device="h100"
    )
    fields = {"batch": 2, "heads": 8, "seqlen_q": 5, "seqlen_k": 99, "head_dim": 64, "device": "h100"}
    assert tilepick.select("fmha", **fields) == tilepick.select_attention_kernel(**fields)
    with pytest.raises(InputError, match="multiple of kv_heads"):
        tilepick.select("fmha", **fields, kv_heads=3)
