"""What a sweep does on the host while a GPU measures."""

import signal
import threading
from contextlib import closing

import pytest
from rich.progress import Progress

from support import timings
from support.processes import eventually
from support.scripted import ScriptedRunner
from support.store import GEMM, H100
from tilepick import Gemm, TilepickWarning
from tilepick.datagen.sweep import model_guide
from tilepick.datagen.sweep.model_guide import ModelGuide
from tilepick.datagen.sweep.run import SweepOptions, sweep
from tilepick.kernels.workers.fleet import Fleet, Member
from tilepick.models.dataset import Row


def test_a_guide_takes_whole_problems_until_its_model_is_fitted():
    problem = Gemm(3, 64, 512)
    pool = [kernel for kernel in GEMM.pool(H100, problem.variant) if kernel.supports(problem)][:40]
    known = [
        Row(other, kernel, 5.0 if kernel is pool[17] else 10.0 + place % 3)
        for other in timings.problems(2)
        for place, kernel in enumerate(pool)
    ]
    guide = ModelGuide(GEMM, H100, 0, known, background=True)
    assert next(guide.strategy(problem, pool)) == pool
    eventually(lambda: len(next(guide.strategy(problem, pool))) < len(pool))
    assert pool[17] in next(guide.strategy(problem, pool))


def test_the_next_problem_is_chosen_while_one_is_measured(tmp_path):
    both_chosen, chosen = threading.Event(), []

    class Chooser:
        per_problem = None

        def strategy(self, problem, kernels):
            chosen.append(problem)
            if len(chosen) == 2:
                both_chosen.set()
            yield kernels

    class Waiting(ScriptedRunner):
        def measure(self, *arguments):
            assert both_chosen.wait(20)
            return super().measure(*arguments)

    with closing(Fleet({"gpu": lambda: Member("gpu", Waiting())})) as fleet:
        problems, options = [Gemm(m, 8, 8) for m in (1, 2, 3)], SweepOptions(guide=Chooser())
        assert sweep(fleet, tmp_path, problems, options, Progress(disable=True)).statuses == {"ok": 6}


class KilledOnArrival:
    """Kills the process that unpickles it."""

    def __reduce__(self):
        return signal.raise_signal, (signal.SIGKILL,)


def test_a_guide_goes_on_when_its_fit_is_killed(monkeypatch):
    monkeypatch.setattr(model_guide, "fit", KilledOnArrival())
    problem = Gemm(3, 64, 512)
    pool = GEMM.pool(H100, problem.variant)[:40]
    known = [Row(other, kernel, 5.0) for other in timings.problems(2) for kernel in pool]
    guide = ModelGuide(GEMM, H100, 0, known, background=True)
    with pytest.warns(TilepickWarning, match="killed by SIGKILL") as seen:
        eventually(lambda: next(guide.strategy(problem, pool)) == pool and len(seen))
