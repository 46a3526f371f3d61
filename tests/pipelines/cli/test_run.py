"""`tilepick run` and `tilepick.install` reach a program that knows nothing of tilepick."""

import os
import signal
import subprocess
import sys

import pytest

from support import cli

pytestmark = pytest.mark.usefixtures("own_home")

RUN = [sys.executable, "-c", "import sys; from tilepick.pipelines.cli import main; sys.exit(main())", "run"]
LIBRARY = """
import functools, torch, triton, triton.language as tl
from triton.runtime.autotuner import Autotuner

class Own(Autotuner):
    def run(self, *args, **kwargs):
        return super().run(*args, **kwargs)

plain = Autotuner.run
Autotuner.run = functools.wraps(plain)(lambda *args, **kwargs: plain(*args, **kwargs))
timings = []

@triton.jit
def bump(x, BLOCK: tl.constexpr):
    tl.store(x, tl.load(x) + 1)

def clock(call, quantiles):
    timings.append(call())
    return [1.0] * 3

configs = [triton.Config({"BLOCK": b}) for b in (1, 2)]
tuner = Own(bump, bump.arg_names, configs, [], None, None, do_bench=clock)

def once():
    tuner[(1,)](x := torch.zeros(1))
    print(int(x), len(timings))
"""


def run(*words, **options):
    return subprocess.run([*RUN, *words], capture_output=True, text=True, **options)


def test_streams_the_exit_code_and_the_commands_options_pass_through():
    done = run(
        "sh",
        "-c",
        'cat; echo "$1 $GOMP_SPINCOUNT" >&2; exit 7',
        "sh",
        "--frozen",
        input="hello",
        env=os.environ | {"GOMP_SPINCOUNT": "1"},
    )
    assert (done.returncode, done.stdout, done.stderr) == (7, "hello", "--frozen 1\n")


@pytest.mark.parametrize("name", ["TERM", "PIPE"])
def test_a_signal_ends_it_as_it_ends_the_command(name):
    assert run("--", "sh", "-c", f"kill -{name} $$").returncode == -signal.Signals[f"SIG{name}"]


def test_a_command_or_a_bundle_that_is_missing_is_named(tmp_path):
    done = run("--", "no-such-command")
    assert done.returncode == 127 and "cannot run 'no-such-command'" in done.stderr
    assert "there is no bundle" in cli.refusal("run", "--bundle", tmp_path / "gone", "--", "true")


def test_a_python_with_no_triton_loads_no_tilepick_and_keeps_its_own_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = True")
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    program = "import sys, sitecustomize; print(sitecustomize.MINE, 'tilepick' in sys.modules)"
    assert (
        run("--", sys.executable, "-c", program, env=os.environ | {"PYTHONPATH": path}).stdout
        == "True False\n"
    )


def test_a_grandchild_and_a_program_that_installs_late_share_one_tuning(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "library.py").write_text(LIBRARY)
    options = {"cwd": tmp_path, "env": os.environ | {"TRITON_INTERPRET": "1"}}
    done = run("--", "sh", "-c", f'{sys.executable} -c "import library; library.once()"; true', **options)
    # Triton's own tuning would have left 3 in the tensor.
    assert (done.stdout, done.stderr) == ("1 2\n", "")
    late = "import library, tilepick; tilepick.install(); library.once()"
    assert subprocess.check_output([sys.executable, "-c", late], text=True, **options) == "1 0\n"
    (row,) = cli.result("status")["kernels"]
    assert (row["kernel"], row["module"], row["picks"]) == (
        "bump",
        "library",
        {"full race": 1, "recalled": 1},
    )
