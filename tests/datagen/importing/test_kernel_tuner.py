"""Kernel Tuner's cache files, written a line an entry as it writes them."""

import gzip
import json

import pytest

from support.cli import refusal

ENTRIES = [
    {"block_size_x": 32, "ns": 1.0, "time": 0.5, "times": [0.4, 0.6], "verification_time": 0},
    {"block_size_x": 64, "ns": "1.10", "time": "CompilationFailedConfig"},
    {"block_size_x": 128, "ns": True, "__error__": "InvalidConfig"},
    {"block_size_x": 256, "ns": 1, "time": 0.25, "GFLOP/s": 12.5},
]
STORED = [
    ["block_size_x=32,ns=1.0", "ok", 500],
    ["block_size_x=64,ns=1.10", "build_failed", None],
    ["block_size_x=128,ns=True", "unsupported", None],
    ["block_size_x=256,ns=1", "ok", 250],
]


def unfinished(entries=ENTRIES, **changes):
    header = {"device_name": "AMD Instinct MI355X", "kernel_name": "stencil", "problem_size": [4096, 512]}
    header |= {"tune_params_keys": ["block_size_x", "ns"], **changes, "cache": {}}
    lines = (f'\n"{index}": {json.dumps(entry)},' for index, entry in enumerate(entries))
    return json.dumps(header, indent="")[:-3] + "".join(lines)


CLOSED = unfinished()[:-1] + "}\n}"


@pytest.mark.parametrize(
    "text",
    [CLOSED, unfinished(), unfinished()[:-1], unfinished() + '\n"9": {"bl', gzip.compress(CLOSED.encode())],
    ids=["closed", "open", "without its comma", "cut short", "gzipped"],
)
def test_a_cache_declares_its_op(imported, text):
    stored = imported(text, "op size_x size_y kernel status time_us")[1]
    assert stored == [["stencil", 4096, 512, *row] for row in STORED]


def test_settings_keep_their_types(imported):
    settings = [json.loads(traits)["ns"] for (traits,) in imported(CLOSED, "traits")[1]]
    assert repr(settings) == "[1.0, '1.10', True, 1]"


def test_the_user_may_name_the_op_and_its_sizes_once(imported):
    imported(CLOSED, "op", "--op", "blur", "--sizes", "width,height")
    stored = imported(unfinished(problem_size=[64, 32, 1]), "op width height kernel")[1]
    assert stored[3:5] == [["blur", 4096, 512, STORED[3][0]], ["blur", 64, 32, STORED[0][0]]]


def test_a_parameter_may_be_a_size(imported):
    entries = [{"block_size_x": 32, "ns": 3, "time": 1}]
    stored = imported(unfinished(entries), "w ns kernel", "--op", "blur", "--sizes", "w,h,ns")[1]
    assert stored == [[4096, 3, "block_size_x=32"]]


def test_a_metric_may_be_a_verdict(imported):
    entries = [entry | {"correct": entry["block_size_x"] == 32} for entry in ENTRIES]
    assert imported(unfinished(entries), "status")[1][::3] == [["ok"], ["wrong"]]


def test_another_kernels_cache_does_not_join_the_folder(command, imported):
    imported(CLOSED, "op")
    assert "tuned_kernel sum where" in refusal(*command(unfinished(kernel_name="sum", problem_size=[8, 8])))


@pytest.mark.parametrize(
    ("text", "options", "said"),
    [
        (unfinished(device_name="NVIDIA RTX A4000"), (), "measured on NVIDIA RTX A4000"),
        (unfinished(problem_size="callable"), (), '"callable" for its problem_size'),
        (unfinished([]), (), "no entry yet"),
        (unfinished([{"ns": 1, "time": 1}]), (), "has no block_size_x"),
        (CLOSED.replace("0.5", "0..5"), (), "is damaged"),
        (CLOSED, ("--op", "blur", "--sizes", "n"), "a name for each"),
        (CLOSED, ("--op", "gemm"), "leave out --op"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_cache_that_cannot_be_used_says_why(command, text, options, said):
    assert said in refusal(*command(text, *options))
