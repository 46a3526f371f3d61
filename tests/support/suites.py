"""Runs `python -m benchmarks` in this process."""

from functools import partial

from benchmarks.__main__ import main
from support import cli

run = partial(cli.run, program=main)
result = partial(cli.result, program=main)
refusal = partial(cli.refusal, program=main)
