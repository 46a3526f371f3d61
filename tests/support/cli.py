"""Runs the command line in this process."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

from tilepick.pipelines.cli import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


def run(*arguments, program=main):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        code = program([str(argument) for argument in arguments])
    return Outcome(code, out.getvalue(), err.getvalue())


def result(*arguments, program=main):
    """What a command that succeeds prints with --json."""
    outcome = run(*arguments, "--json", program=program)
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)


def refusal(*arguments, program=main):
    """The one line with which a command refuses bad input."""
    outcome = run(*arguments, program=program)
    assert (outcome.code, outcome.out) == (2, ""), outcome
    *progress, line = outcome.err.splitlines()
    assert not any(earlier.startswith(("tilepick:", "warning:")) for earlier in progress)
    assert line.startswith("tilepick: ")
    assert "Traceback" not in outcome.err
    return line
