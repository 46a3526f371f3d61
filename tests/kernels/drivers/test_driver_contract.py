import pytest

from support import cuda, rocm
from support.driver_contract import CLAUSES, check
from tilepick.devices.discovery import host_gpu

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


@pytest.fixture(scope="module")
def on_cuda_double(tmp_path_factory):
    with cuda.process_with_double(tmp_path_factory.mktemp("cuda")) as call:
        yield call


@pytest.mark.skipif(host_gpu() is not None, reason="the real driver is tested instead")
@each_clause
def test_cuda_on_the_double(on_cuda_double, clause):
    assert on_cuda_double(cuda.leaked_by, clause) == 0


@pytest.mark.skipif(host_gpu() is not None, reason="the double would hide the real driver")
def test_a_partition_is_a_device_with_fewer_units_and_the_same_memory(on_cuda_double):
    device, leaked = on_cuda_double(cuda.partition, 71)
    assert (device.name, device.compute_units, device.bandwidth_gbs, leaked) == ("h100-72cu", 72, 3350, 0)
    assert device.peak("fp16") == pytest.approx(989 * 72 / 132)
    why, leaked = on_cuda_double(cuda.partition, 131)
    assert "no partition of 131" in why and not leaked


@pytest.mark.skipif(host_gpu() is not None, reason="the double would hide the real driver")
@pytest.mark.parametrize(
    ("major", "tensor", "cleared"),
    [
        (10, (7, 100, 104), True),
        (12, (7, 100, 104), True),
        (10, (64, 1023, 1024), True),
        (10, (65, 1, 1024), False),
        (10, (7, 100, 16384), False),
        (9, (7, 100, 104), False),
    ],
)
def test_bit_85_is_cleared_on_blackwell_for_a_tensor_that_spans_under_128_kb(
    on_cuda_double, major, tensor, cleared
):
    expected = 0xFFFF_FFFF_FFDF_FFFF if cleared else 0xFFFF_FFFF_FFFF_FFFF
    assert on_cuda_double(cuda.descriptor_flags, major, *tensor) == expected
