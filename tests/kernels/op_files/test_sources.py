"""An op's version follows every source that its commands or its code lead to, and nothing else."""

import pytest

from tilepick.kernels.op_files.version import source_version
from tilepick.ops.lookup import open_op

TOML = 'name = "a"\nsizes = ["n"]\ntime_us = "(1)"\nconfig.B = [1]\n'
PYTHON = """import tilepick
OP = tilepick.TorchOp("a", ["n"], config={"B": [1]}, inputs=print, launch=lambda config: print("main.c"))
"""
FILES = {
    "main.c": '#include <stdio.h>\n#include "near.h"\n #  include <far.h>\n// see notes.h\n',
    "near.h": '#include "sub/deep.inc"\n#include "near.h"\n',
    "sub/deep.inc": '#include "sibling.cuh"\n',
    "sub/sibling.cuh": "",
    "headers/far.h": "",
    "notes.h": "",
    "other.c": "",
    "build.sh": "cc -I headers main.c -o $1\n",
    "Makefile": "all: main.o\n\tcc -Iheaders $^ -o $(OUT)\n",
    "bench.py": "import kernel\n",
    "kernel.py": "",
}
INCLUDED = {"main.c", "near.h", "sub/deep.inc", "sub/sibling.cuh"}


def built_by(command):
    return f'{TOML}build = "{command}"\nrun = "{{binary}} {{n}} {{B}}"'


@pytest.mark.parametrize(
    ("name", "text", "deciding"),
    [
        ("op.toml", built_by("cc main.c -o {binary}"), INCLUDED),
        ("op.toml", built_by("cc main.c -Iheaders -o {binary}"), {*INCLUDED, "headers/far.h"}),
        ("op.toml", built_by("sh build.sh {binary}"), {*INCLUDED, "headers/far.h", "build.sh"}),
        ("op.toml", built_by("make OUT={binary}"), {*INCLUDED, "headers/far.h", "Makefile"}),
        ("op.toml", TOML + 'run = "python bench.py {n} {B}"', {"bench.py", "kernel.py"}),
        ("op.py", PYTHON, INCLUDED),
    ],
)
def test_an_edit_changes_the_version_only_if_the_op_leads_to_that_file(tmp_path, name, text, deciding):
    for path, content in {**FILES, name: text}.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(content)
    op, changed = open_op(str(tmp_path / name)), set()
    for path, content in FILES.items():
        before, op.version = source_version(op), ""
        (tmp_path / path).write_text(content + "\n")
        changed |= {path} if source_version(op) != before else set()
    assert changed == deciding
