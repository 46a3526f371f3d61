"""Bad input gets one line that names the cause, and exit code 2."""

import subprocess
import sys
from pathlib import Path

import pytest

from support import cli

CASES = {
    "select 0 1 1 --device h100": "m must be a whole number",
    "select --device h100 -- 1 -5 1": "n must be a whole number",
    "select 1.5 1 1": "M N K",
    "select 1 1 --device h100": "takes 3 sizes",
    "select 1 1 99999999999999999999 --device h100": "at most 2**48",
    "select 1 1 1 --device h100 --batch 0": "batch must be",
    "select 1 1 1 --dtype fp7": "unknown dtype 'fp7'; choose from fp16",
    "select 1 1 1 --layout xyz": "unknown layout",
    "select 1 1 1 --device h9000": "unknown device",
    "select 1 1 1 --device text": "is not JSON",
    "select 1 1 1 --device a100 --dtype fp8": "no gemm kernels for fp8",
    "select 1 1 1 --op conv": "unknown op",
    "select 1 1 1 --model empty": "not a model folder",
    "select 1 1 1 --top 0": "--top",
    "traits nonsense": "no naming grammar",
    "shapes nonsense": "unknown shape set",
    "shapes wide:0": "the count",
    "shapes wide:99999999999999999999": "the count",
    "shapes text": "no header",
    "shapes empty": "unknown shape set",
    "datagen": "--data",
    "datagen --data d --budget soon": "positive duration",
    "datagen --data d --budget 0s": "positive duration",
    "datagen --data d --backend tpu": "unknown backend",
    "datagen --data d --cache hot": "unknown cache mode",
    "datagen --data d --jobs 0": "--jobs",
    "datagen --data d --backend cpu --shapes edge:1 --dtype fp16": "no gemm kernels for fp16",
    "datagen --data text --backend cpu --shapes edge:1": "is a file",
    "import missing.csv --data d --device h100": "is not a file",
    "import text --data d": "--device",
    "import text --data d --device h100 --dtype fp16,bf16": "one value",
    "train --data empty --out m": "holds no data",
    "train --data missing --out m": "holds no data",
    "evaluate --model empty": "either --data DIR or --live",
    "evaluate --model empty --live": "not a model folder",
    "export --model empty --format c --out x.h": "not a model folder",
    "evaluate --model empty --data empty --keep k": "--keep does not apply without --live",
    "evaluate --model empty --data empty --dtype bf16": "--dtype does not apply without --live",
    "export --device h100 --format aiter --out x.csv": "--format aiter needs --shapes",
    "export --format ck-results --data empty --model empty --out x.json": "--model does not apply",
    "export --device h100 --format c --out empty": "is a folder",
    "export --device h100 --format c --out x.h --shapes llm": "--shapes does not apply to --format c",
    "build --arch sm_90 --dtype fp32": "there are some in fp16, bf16, fp8, bf8",
    "bench 8 8 8 --backend ck": "needs --ck-dir",
    "doctor --selftest --backend ck": "does not run CK's kernels",
    "frobnicate": "No such command",
}


@pytest.mark.parametrize("command", CASES)
def test_bad_input_is_refused_and_leaves_nothing_behind(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("empty").mkdir()
    Path("text").write_text("some words\n")
    assert CASES[command] in cli.refusal(*command.split())
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["empty", "text"]


def test_the_installed_command_prints_just_the_one_line():
    command = [Path(sys.executable).with_name("tilepick"), "select", "0", "1", "1", "--device", "a100"]
    answer = subprocess.run(command, capture_output=True, text=True)
    assert (answer.returncode, answer.stdout) == (2, "")
    assert answer.stderr == "tilepick: m must be a whole number of at least 1, not 0\n"
