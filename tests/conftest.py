import multiprocessing
import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

import tilepick
from tilepick.devices.discovery import host_gpu


def pytest_configure(config):
    # For `benchmarks`. It comes last, so that folders such as `kernels` hide no installed package.
    sys.path.append(str(config.rootpath))
    # Tests run side by side, where OpenMP's spinning threads make training several times slower.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")


def pytest_collection_modifyitems(items):
    if host_gpu() is None:
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="no GPU"))


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Tests never see the user's models or kernel cache."""
    os.environ.pop("TILEPICK_MODEL", None)
    os.environ.pop("TILEPICK_OVERRIDES", None)
    os.environ.pop("TILEPICK_LOG", None)
    home = tmp_path_factory.mktemp("home")
    os.environ["TILEPICK_HOME"] = str(home)
    if host_gpu() and "PYTEST_XDIST_WORKER" in os.environ:
        # Compiling is most of the GPU tests' time, so the workers of one run share their binaries.
        shared = tmp_path_factory.getbasetemp().parent / "kernels"
        shared.mkdir(exist_ok=True)
        (home / "kernels").symlink_to(shared)
    return home


@pytest.fixture(scope="module", autouse=True)
def no_earlier_models(private_home):
    """A test that trains would otherwise change the default model of other files' tests."""
    shutil.rmtree(private_home / "last-trained", ignore_errors=True)


@pytest.fixture(autouse=True)
def no_pins_or_cached_picks():
    tilepick.reset()


@pytest.fixture
def own_home(tmp_path, monkeypatch):
    """With no built kernels, recordings or models."""
    monkeypatch.setenv("TILEPICK_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A data folder of made-up A100 timings, and a model trained on it. Copy them before changing them."""
    from support import timings

    folder = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEPICK_HOME", str(folder / "home"))
        return timings.train(timings.table(timings.problems(40)), folder, "--no-score")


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
