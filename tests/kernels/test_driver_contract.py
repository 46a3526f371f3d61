import pytest

from support import rocm
from support.driver_contract import CLAUSES, check

each_clause = pytest.mark.parametrize("clause", CLAUSES, ids=lambda clause: clause.__name__)


@each_clause
def test_host(clause):
    check(clause, "cpu")


@pytest.mark.gpu
@each_clause
def test_this_machines_gpu(clause):
    """The CUDA driver on an NVIDIA card, and the HIP driver on an AMD card."""
    check(clause, "triton")


@each_clause
def test_hip_on_the_double(on_hip_double, clause):
    on_hip_double(check, clause, "triton")
    assert on_hip_double(rocm.live_objects) == 0
