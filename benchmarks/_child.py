"""Times a command in a process of its own, so that start-up counts and preparing its input does not."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Any

from tilepick.errors import TilepickError

# The child reports its own peak memory, as the one that `wait4` gives starts from its parent's.
_COMMAND = r"""
import re, sys
from tilepick.pipelines.cli import main
code = main()
print(re.search(r"VmHWM:\s*(\d+)", open("/proc/self/status").read())[1], end="")
sys.exit(code)
"""


def timed(arguments: Sequence[str]) -> tuple[Any, dict[str, float]]:
    """What `tilepick ARGUMENTS --json` prints, and what it costs."""
    start = time.perf_counter()
    command = [sys.executable, "-c", _COMMAND, *arguments, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        assert child.stdout
        printed, _, peak_kb = child.stdout.read().rpartition(b"\n")
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise TilepickError(
            f"`tilepick {arguments[0]}` exited with {child.returncode}; see its message above"
        )
    return json.loads(printed), {
        "wall_s": time.perf_counter() - start,
        "cpu_s": usage.ru_utime + usage.ru_stime,
        "peak_mb": int(peak_kb) / 1024,
    }
