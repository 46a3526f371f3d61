"""Exports that give a pick's settings: the Python file, and the C header's index and struct."""

import ast
import itertools
import random
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tilepick
from support import cli, timings
from support.timings import TALL, VENDOR
from tilepick import Gemm, NoKernelError, Op
from tilepick.devices.presets import PRESETS
from tilepick.models.dataset import Dataset, Row
from tilepick.models.training.fit import Settings
from tilepick.models.training.save import save_model
from tilepick.models.training.train import train
from tilepick.selection.locate import remember_trained

# Names that C, or the generated code, has other uses for.
CONV = Op(
    "conv",
    ["s", "int", "cost"],
    variants=["dtype", "act"],
    defaults={"cost": 3},
    config=["BLOCK", "name", "fast-math", "scale"],
    rules=["int <= 16 * BLOCK"],
)
CONFIGS = [
    {"BLOCK": block, "name": name, "fast-math": block > 32, "scale": block / 64}
    for block in (16, 32, 64, 128)
    for name in ("plain", '"""\\ é')
]
VARIANTS = [("bf16", "Gelu/tanh"), ("fp32", "Gelu/tanh")]
PROGRAM = r"""
#include "picks.h"
#include <stdio.h>
int main(void) {
    long long a, b;
    while (scanf("%lld %lld", &a, &b) == 2) {
        const conv_config *pick = conv_select_config(a, b, 3);
        int index = conv_select_index(a, b, 3);
        if (index >= CONV_KERNEL_COUNT || pick != (index < 0 ? NULL : &conv_configs[index])) return 1;
        if (pick) printf("%d|%s|%d|%g", (int)pick->BLOCK, pick->name_, (int)pick->fast_math, pick->scale);
        putchar('\n');
    }
    return 0;
}
"""
RNG = random.Random(0)
PROBLEMS = [(int(2 ** RNG.uniform(0, 16)), int(2 ** RNG.uniform(0, 11.3))) for _ in range(2000)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    rows = []
    for (s, width), variant, config in itertools.product(PROBLEMS[:25], VARIANTS, CONFIGS):
        misfit = abs(np.log(config["BLOCK"] * (2 if variant[0] == "bf16" else 1) / s**0.6))
        time = 5 + misfit + ((config["name"] == "plain") == (width > 100))
        rows.append(Row(CONV.make((s, width, 3), variant), CONV.kernel(config), time))
    folder = tmp_path_factory.mktemp("conv") / "model"
    save_model(train(Dataset.from_rows(CONV, PRESETS["h100"], rows), Settings()), folder, {})
    return folder


def exported(model, path, *options):
    assert cli.run("export", "--model", model, "--format", "python", "--out", path, *options).code == 0
    return runpy.run_path(path)


def served(model, s, width, dtype):
    try:
        return tilepick.select("conv", model=model, device="h100", s=s, int=width, dtype=dtype).config
    except NoKernelError:
        return None


def test_a_python_file_picks_what_tilepick_picks_with_nothing_installed(model, tmp_path):
    exported(model, tmp_path / "pick.py")
    program = (
        "import ast, pick\n"
        "def picked(s, width, dtype):\n"
        " try: return pick.pick(s=s, int=width, dtype=dtype)\n"
        " except LookupError: return None\n"
        "print(ascii([picked(*fields) for fields in ast.literal_eval(input())]))"
    )
    asked = [(*sizes, dtype) for sizes in PROBLEMS for dtype in ("torch.bfloat16", "fp32")]
    command = [sys.executable, "-S", "-E", "-c", program]
    found = ast.literal_eval(subprocess.check_output(command, input=repr(asked), cwd=tmp_path, text=True))
    assert found == [served(model, *fields) for fields in asked]
    assert None in found and len(set(map(repr, found))) > 6
    assert {tuple(map(type, config.values())) for config in found if config} == {(int, str, bool, float)}


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"s": 0}, ValueError, "s must be a whole number"),
        ({"s": 8.0}, ValueError, "s must be a whole number"),
        ({"int": None}, ValueError, "int must be a whole number"),
        ({"rows": 8}, ValueError, "unknown field 'rows'"),
        ({"dtype": "fp16"}, LookupError, "may be bf16 Gelu/tanh, fp32"),
        ({"dtype": None}, LookupError, "may be bf16 Gelu/tanh, fp32"),
    ],
)
def test_a_python_file_refuses_bad_fields(model, tmp_path, fields, error, message):
    with pytest.raises(error, match=message):
        exported(model, tmp_path / "pick.py")["pick"](**{"s": 8, "int": 8, "dtype": "bf16"} | fields)


def test_the_model_trained_last_is_exported_whatever_its_variants(model, tmp_path, own_home):
    remember_trained(CONV, PRESETS["h100"], model)
    options = "--format", "python", "--out", tmp_path / "pick.py"
    assert "for conv, not gemm" in cli.refusal("export", "--op", "gemm", "--model", model, *options)
    assert cli.run("export", "--op", "conv", "--device", "h100", *options).code == 0
    assert runpy.run_path(tmp_path / "pick.py")["pick"](s=9, int=9, dtype="fp32") == served(
        model, 9, 9, "fp32"
    )


def test_a_python_file_of_gemm_keeps_pins_and_denials(trained, tmp_path):
    tilepick.pin(Gemm(1, 64, 64), TALL)
    file = exported(trained.model, tmp_path / "pick.py", "--deny", VENDOR)
    drawn = [Gemm(m, 8 * n, 8 * (m % 500 + 1)) for m, n in PROBLEMS]
    for problem in [Gemm(1, 64, 64), *timings.problems(40), *drawn]:
        fields = {"m": problem.m, "n": np.int64(problem.n), "k": problem.k, "dtype": np.float16}
        pick = tilepick.select("gemm", **fields, model=trained.model, device="a100")
        assert (file["pick_name"](**fields), file["pick"](**fields)) == (pick.name, pick.config)
    assert file["pick_name"](m=1, n=64, k=64, layout="RCR") == TALL


@pytest.mark.parametrize("compiler", [["cc", "-std=c99", "-xc"], ["c++", "-std=c++11", "-xc++"]])
def test_the_header_gives_the_index_and_the_settings(model, tmp_path, compiler):
    if not shutil.which(compiler[0]):
        pytest.skip(f"no {compiler[0]}")
    options = "--format", "c", "--out", tmp_path / "picks.h", "--prefix", "conv", "--dtype", "bf16"
    assert cli.run("export", "--model", model, *options).code == 0
    flags = ["-Wall", "-Wextra", "-pedantic", "-Werror", "-o", "main", "-"]
    subprocess.run([*compiler, *flags], input=PROGRAM.encode(), cwd=tmp_path, check=True)
    lines = "".join(f"{s} {width}\n" for s, width in PROBLEMS)
    printed = subprocess.check_output(tmp_path / "main", input=lines, encoding="utf-8").splitlines()
    configs = [served(model, *sizes, "bf16") for sizes in PROBLEMS]
    assert printed == ["{}|{}|{:d}|{:g}".format(*config.values()) if config else "" for config in configs]
