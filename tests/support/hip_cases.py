"""What the HIP driver must do beyond the contract of every driver. These run in the double's process."""

import os
import sys
from importlib import import_module
from unittest.mock import patch

import pytest

from tilepick.errors import DeviceError
from tilepick.kernels.drivers.hip import HipDriver
from tilepick.kernels.drivers.hip_runtime import loaded_runtimes


def rocm_folder():
    return os.environ["ROCM_PATH"]


def runtimes_beside(wheel, is_imported):
    sys.path.insert(0, str(wheel.parent))
    if is_imported:
        import_module("torch")
    HipDriver().close()
    import_module("torch")
    return loaded_runtimes()


def reports_a_status_that_the_bindings_lack(rig):
    with patch.dict(os.environ, HIP_DOUBLE_STATUS="4321"), pytest.raises(DeviceError, match="4321"):
        rig.driver.allocate(8)


def refuses_a_grid_whose_threads_overflow(rig):
    call, _ = rig.kernel(1)
    with pytest.raises(DeviceError, match="cannot launch"):
        rig.driver.launch(call._replace(blocks=2**32 // call.threads))


def reports_the_launch_that_spoiled_a_capture(rig):
    call, result = rig.kernel(2)
    for bad, cause in (call._replace(threads=2048), "InvalidValue"), (call._replace(blocks=2**31), "launch"):
        with pytest.raises(DeviceError, match=cause):
            rig.driver.capture([call, bad])
    rig.driver.launch(call)
    assert rig.number(result) == 2


CASES = [
    reports_a_status_that_the_bindings_lack,
    refuses_a_grid_whose_threads_overflow,
    reports_the_launch_that_spoiled_a_capture,
]
