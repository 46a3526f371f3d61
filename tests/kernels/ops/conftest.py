import fcntl

import pytest


@pytest.fixture
def most_of_the_memory(runner, tmp_path_factory):
    """Tests that fill the GPU take turns, whichever process runs them, and give their memory back."""
    with (tmp_path_factory.getbasetemp().parent / "gpu-memory.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
        runner._bench.release_problem_memory()
