import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import pytest

from tilepick._host import host_gpu


def pytest_collection_modifyitems(items):
    if host_gpu() is None:
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="no GPU"))


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Tests never see the user's models or kernel cache."""
    os.environ.pop("TILEPICK_MODEL", None)
    os.environ["TILEPICK_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def interpreted(tmp_path_factory):
    """Calls a function in a process where Triton kernels are interpreted, which rules out compiling."""
    from support.interpreter import enter_interpreter

    context, home = multiprocessing.get_context("spawn"), str(tmp_path_factory.mktemp("interpreted"))
    with ProcessPoolExecutor(1, context, enter_interpreter, (home,)) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


@pytest.fixture(scope="session")
def on_hip_double(tmp_path_factory, private_home):
    """Calls a function in a process whose HIP library is the test double."""
    from support import rocm

    folder = tmp_path_factory.mktemp("rocm")
    rocm.build_double(folder)
    with rocm.process_with(folder) as call:
        yield call
