"""The command line of the suites."""

import subprocess
import sys

import pytest

from support import suites
from tilepick.plugins import module_names
from tilepick.selection.locate import SHIPPED

NAMES = module_names("benchmarks")


def test_with_no_name_the_suites_are_listed(pytestconfig):
    command = [sys.executable, "-m", "benchmarks"]
    printed = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True)
    assert [line.split()[0] for line in printed.splitlines()[3:]] == NAMES and "latency" in NAMES


@pytest.mark.parametrize("name", NAMES)
def test_a_suite_describes_its_options(name):
    outcome = suites.run(name, "--help")
    assert outcome.code == 0 and "--json" in outcome.out


def test_options_reach_the_suite():
    result = suites.result("tail", "--model", SHIPPED / "h100-fmha", "--problems", 1)
    assert list(result) == ["h100-fmha, in range", "h100-fmha, out of range"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("nonsense", "unknown suite"),
        ("guided", "--data"),
        ("latency --budget 5s", "No such option"),
        ("other_units --budget soon", "give a positive duration"),
        ("layers --section fp4", "unknown section"),
    ],
)
def test_bad_input_is_refused(command, message):
    assert message in suites.refusal(*command.split())
