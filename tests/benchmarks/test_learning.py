from pathlib import Path

import pytest

from benchmarks import learning
from tilepick.errors import InputError
from tilepick.integrations.tuner.learning import Point

pytest.importorskip("torch")

RMSNORM = Path(__file__).parents[2] / "measurements/h100-op-files/rmsnorm/first-search"


def test_the_learner_meets_its_marks_on_a_stored_table():
    (result,) = learning.run(data=RMSNORM, replays=3).values()
    assert (result["problems"], result["configurations"]) == (40, 104)
    assert result["random"]["mean"] > 0.985 and result["random"]["times_fewer"] > 6
    assert result["growing"]["mean"] > 0.97 and result["growing"]["worst"] > 0.7


def test_the_first_problem_counts_in_full():
    (result,) = learning.run(data=RMSNORM, problems=1, replays=1).values()
    assert result["random"]["times_fewer"] == result["random"]["mean"] == 1


def test_a_configuration_that_a_problem_lacks_is_tried_and_counted():
    settings = {name: {"BLOCK": block} for name, block in zip("abc", (16, 32, 64), strict=True)}
    (served,) = learning.replay(learning.Table(settings, [(Point("", {"n": 8}), {"a": 2.0, "c": 1.0})], 8))
    assert (served.efficiency, served.timings, served.failures, served.configurations) == (1, 3, 1, 3)


def test_a_sparse_table_is_refused():
    with pytest.raises(InputError, match="lower --timings"):
        learning.run(data=RMSNORM, timings=105)
