"""Compiling in the background."""

import os
import time
from contextlib import closing
from functools import partial

from tilepick.kernels.op_files.backlog import Backlog
from tilepick.kernels.toolchains.compilers import Compilers


def test_a_compiler_that_dies_costs_one_task_and_what_is_dropped_is_not_awaited():
    with closing(Compilers(lasting=True)) as compilers:
        backlog = Backlog(compilers)
        backlog.add({"dies": partial(os._exit, 3), "fine": str}, 1)
        assert backlog.take(["fine"]) == {"dies": "the compiler exited with status 3", "fine": ""}
        backlog.add({"slow": partial(time.sleep, 60), "queued": str}, 1)
        backlog.drop()
        assert backlog.take(["queued", "fine"]) == {}
