"""A real dask scheduler and two workers, all on 127.0.0.1."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pandas as pd
import pytest

from support import cli
from support.gemm import GEMM
from support.processes import descendants, eventually, is_alive
from tilepick.datagen.store.journal import Journal
from tilepick.kernels.workers import cluster as cluster_module

Client = pytest.importorskip("distributed").Client
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Each process has a folder and a cache of its own, as if on its own host."""
    root = tmp_path_factory.mktemp("cluster")
    with ExitStack() as stack:

        def start(name, *arguments):
            (root / name).mkdir()
            variables = {"TILEPICK_HOME": str(root / name), "DASK_TEMPORARY_DIRECTORY": str(root / name)}
            log = stack.enter_context((root / name / "log").open("w"))
            command = [
                sys.executable,
                "-m",
                "dask",
                *arguments,
                *LOOPBACK,
                "--scheduler-file",
                root / "address",
            ]
            process = subprocess.Popen(command, cwd=root / name, env=os.environ | variables, stderr=log)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        start("scheduler", "scheduler", "--port", "0")
        workers = [start(name, "worker", "--no-nanny", "--nthreads", "2", "--name", name) for name in "ab"]
        eventually(lambda: (root / "address").exists() and (root / "address").read_text().endswith("}"))
        address = json.loads((root / "address").read_text())["address"]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield SimpleNamespace(address=address, workers=workers)


@pytest.fixture
def options(cluster, tmp_path, own_home):
    shapes = tmp_path / "shapes.csv"
    shapes.write_text("m,n,k\n" + "".join(f"{m},16,16\n" for m in range(1, 21)))
    small = ("--backend", "cpu", "--max-kernels", 2, "--jobs", 1)
    return ("--scheduler", cluster.address, "--data", tmp_path / "data", "--shapes", shapes, *small)


def test_a_workers_refusal_is_the_clients(options):
    assert "unknown backend 'vulkan'" in cli.refusal("datagen", *options, "--backend", "vulkan")


def test_a_client_that_vanishes_leaves_no_timing_worker(cluster):
    with Client(cluster.address, set_as_default=False) as client:
        session = client.submit(cluster_module.Session, GEMM, "cpu", cluster_module.Limits(), 1)
        client.submit(cluster_module.Session.facts, session).result()
        started = [process for worker in cluster.workers for process in descendants(worker.pid)]
        assert any(map(is_alive, started))
    eventually(lambda: not any(map(is_alive, started)), seconds=30)


def test_nightly_measures_on_the_cluster(options, tmp_path):
    outcome = cli.run("nightly", *options, "--out", tmp_path / "out", "--new", 0, "--min-problems", 1000)
    assert outcome.code == 4 and outcome.out.count(" on tcp://127.0.0.1") == 2
    assert len(pd.read_parquet(tmp_path / "data")) == 40


def test_killing_a_worker_loses_and_doubles_nothing(cluster, options, tmp_path, monkeypatch):
    added, offspring, add = [], [], Journal.add

    def kill_after_six(self, rows):
        added.append(rows)
        if len(added) >= 6 and not offspring:
            offspring.extend(descendants(cluster.workers[0].pid))
            cluster.workers[0].kill()
        add(self, rows)

    monkeypatch.setattr(Journal, "add", kill_after_six)
    summary = cli.result("datagen", *options, "--budget", "1h")
    assert (summary["statuses"], len(summary["left_out"])) == ({"ok": 40}, 1)
    assert len(summary["workers"]) == 2 and sum(summary["workers"].values()) == 20
    rows = pd.read_parquet(tmp_path / "data")
    assert len(rows) == 40 == len(rows.drop_duplicates(["m", "kernel"]))
    assert not (tmp_path / "home/kernels").exists()
    assert offspring
    eventually(lambda: not any(map(is_alive, offspring + descendants(cluster.workers[1].pid))), seconds=30)


def test_a_scheduler_that_does_not_answer_gets_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_module, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{deaf.getsockname()[1]}", "nonsense://127.0.0.1"):
            assert "no dask scheduler answers" in cli.refusal(
                "datagen", "--data", tmp_path, "--scheduler", address
            )


def test_without_dask_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert ".[cluster]" in cli.refusal("datagen", "--data", tmp_path, "--scheduler", "tcp://127.0.0.1")
