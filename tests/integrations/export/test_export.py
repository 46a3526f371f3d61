"""`tilepick export`: the C header picks what Python picks, and names stay text."""

import csv
import random
import shutil
import subprocess

import pandas as pd
import pytest

import tilepick
from support import cli, timings
from support.timings import TALL, UNALIGNED, VENDOR
from tilepick import Gemm, NoKernelError

# Prints each pick in hexadecimal, so that any name fits a line.
PROGRAM = r"""
#include "picks.h"
#include "picks.h"
#include <stdio.h>
int main(void) {
    long long m, n, k, batch;
    while (scanf("%lld %lld %lld %lld", &m, &n, &k, &batch) == 4) {
        const char *name = batch == 1 ? tilepick_select(m, n, k) : tilepick_select_full(m, n, k, batch);
        for (; name && *name; name++) printf("%02x", (unsigned char)*name);
        putchar('\n');
    }
    return 0;
}
"""
COMPILERS = {"c99": ["cc", "-std=c99", "-x", "c"], "c++": ["c++", "-std=c++11", "-x", "c++"]}
ODD_NAMES = ['a"); int b; /*', "*/ back\\", "??/", "two\nlines", "=1+1", "@sum", "$names %s", "größe,1"]


def picks_in_c(model, folder, problems, *options, language="c99"):
    if not shutil.which(COMPILERS[language][0]):
        pytest.skip(f"no {language} compiler")
    assert (
        cli.run("export", "--model", model, "--format", "c", "--out", folder / "picks.h", *options).code == 0
    )
    (folder / "main.txt").write_text(PROGRAM)
    flags = ["-O2", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run([*COMPILERS[language], *flags, "main.txt", "-o", "main"], cwd=folder, check=True)
    lines = "".join(f"{m} {n} {k} {batch}\n" for m, n, k, batch in problems)
    answer = subprocess.run([folder / "main"], input=lines, capture_output=True, text=True, check=True)
    return [bytes.fromhex(line).decode() or None for line in answer.stdout.splitlines()]


def picks_in_python(model, problems):
    def pick(m, n, k, batch):
        try:
            return tilepick.select_kernel(m, n, k, batch=batch, model=model, device="a100").name
        except NoKernelError:
            return None

    return [pick(*sizes) for sizes in problems]


@pytest.fixture(scope="module")
def problems(trained):
    rng = random.Random(0)

    def size():
        return int(2 ** rng.uniform(0, 12 if rng.random() < 0.9 else 28)) * rng.choice([1, 8, 8, 64])

    drawn = [(size(), size(), size(), rng.choice([1, 1, 1, 7])) for _ in range(100_000)]
    return [problem.sizes for problem in timings.problems(40)] + drawn


@pytest.mark.parametrize("language", COMPILERS)
def test_the_header_agrees_with_python(trained, problems, tmp_path, language):
    found = picks_in_c(trained.model, tmp_path, problems, language=language)
    expected = picks_in_python(trained.model, problems)
    assert [sizes for sizes, a, b in zip(problems, found, expected, strict=True) if a != b] == []
    assert len(set(found)) == 6


def test_the_header_keeps_pins_and_denials_and_answers_null_for_no_kernel(trained, problems, tmp_path):
    tilepick.pin(Gemm(1, 64, 64), TALL)
    sample, impossible = [(1, 64, 64, 1), *problems[:1000]], [(0, 8, 8, 1), (8, -8, 8, 1), (8, 8, 2**62, 1)]
    found = picks_in_c(trained.model, tmp_path, sample + impossible, "--deny", VENDOR, "--deny", UNALIGNED)
    assert found == picks_in_python(trained.model, sample) + [None] * 3
    assert found[0] == TALL and VENDOR not in found and None in found[:1000]


def test_odd_names_stay_text_in_c_and_csv(tmp_path, own_home):
    shapes = [(m, 8, 8, 1) for m in range(1, len(ODD_NAMES) + 1)]
    rows = [
        {"kernel": name, "m": m, "n": 8, "k": 8, "time_us": 1 if m == place else 2}
        for place, name in enumerate(ODD_NAMES, 1)
        for m, *_ in shapes
    ]
    made = timings.train(pd.DataFrame(rows), tmp_path, "--no-score")
    assert picks_in_c(made.model, tmp_path, shapes) == ODD_NAMES
    options = "--format", "csv", "--shapes", tmp_path / "table.parquet", "--out", tmp_path / "picks.csv"
    assert cli.run("export", "--model", made.model, *options).code == 0
    with (tmp_path / "picks.csv").open(newline="", encoding="utf-8") as file:
        table = list(csv.DictReader(file))
    assert [row["kernel"] for row in table] == [f"'{name}" if name[0] in "=@" else name for name in ODD_NAMES]
    assert {row["source"] for row in table} == {"measured"}


def test_two_headers_with_one_prefix_do_not_compile_together(tmp_path):
    for dtype in ("fp16", "bf16"):
        options = "--device", "h100", "--dtype", dtype, "--out", tmp_path / f"{dtype}.h"
        assert cli.run("export", "--format", "c", *options).code == 0

    def complaints(second):
        command = ["cc", "-E", "-x", "c", "-include", "fp16.h", second, "-o", "main.i"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr

    assert not complaints("fp16.h") and "a --prefix of its own" in complaints("bf16.h")


def test_a_prefix_must_be_an_identifier(trained, tmp_path):
    options = "--format", "c", "--out", tmp_path / "picks.h", "--prefix", "my-kernels"
    assert "not a C identifier" in cli.refusal("export", "--model", trained.model, *options)
