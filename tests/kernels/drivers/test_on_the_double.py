"""Commands through the real hip-python and real code objects. The double's times mean nothing."""

import json
import shutil
import sys

import pandas as pd
import pytest

from support import hip_cases, rocm
from support.driver_contract import check
from tilepick import Gemm
from tilepick.errors import DeviceError
from tilepick.kernels.drivers.hip import HipDriver
from tilepick.models import load_ranker


def shapes(path, sizes):
    path.write_text("m,n,k\n" + "".join(f"{m},{n},{k}\n" for m, n, k in sizes))
    return path


def test_datagen_to_evaluation(on_hip_double, tmp_path):
    def run(*arguments):
        status, out, err = on_hip_double(rocm.command_on_a_small_pool, [*arguments, "--json"])
        assert status == 0, err
        return json.loads(out)

    data, model = tmp_path / "data", tmp_path / "model"
    seen = shapes(
        tmp_path / "seen.csv", [(m, n, k) for m in (1, 20, 70) for n in (16, 72) for k in (33, 136)]
    )
    run("datagen", "--backend", "triton", "--data", data, "--shapes", seen, "--jobs", 1)
    rows = pd.read_parquet(data)
    assert set(zip(rows.device, rows.driver, rows.status, strict=True)) == {("gfx90a-8cu", "HIP 7.1", "ok")}
    assert rows.groupby(["m", "n", "k"]).ngroups == 12 and rows.time_us.between(100, 200).all()
    assert all(json.loads(traits)["instructions_matrix"] > 0 for traits in rows.traits)

    run("train", "--data", data, "--out", model, "--no-score")
    ranked = load_ranker(model).rank(Gemm(8, 24, 136))
    assert {"kpack", "scalar_registers", "instructions_total"} <= set(ranked[0].kernel.traits)

    unseen = shapes(tmp_path / "unseen.csv", [(8, 24, 136), (50, 31, 17)])
    scores = run("evaluate", "--model", model, "--live", "--shapes", unseen, "--jobs", 1)
    ours = next(iter(scores["methods"].values()))
    assert (ours["problems"], ours["failed"], ours["unmeasured"]) == (2, 0, 0)


def selftests(out):
    return [finding for finding in json.loads(out) if finding["subject"].endswith("selftest")]


def test_the_selftest_passes(on_hip_double):
    status, out, _ = on_hip_double(rocm.selftest_gemm)
    (finding,) = selftests(out)
    assert status == 0 and finding["detail"].startswith("6 kernels built, verified and timed")
    assert on_hip_double(rocm.live_objects) == 0


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("HIP_DOUBLE_WRONG", "exceeds the tolerance"),
        ("HIP_DOUBLE_NO_DEVICE", "hipErrorNoDevice); check `rocminfo`"),
    ],
)
def test_the_selftest_fails_with_the_reason(on_hip_double, fault, message):
    status, out, _ = on_hip_double(rocm.selftest_gemm, {fault: "1"})
    (finding,) = selftests(out)
    assert (status, finding["ok"]) == (1, False) and message in finding["detail"]


def test_a_broken_rocm_gets_one_line(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libamdhip64.so").touch()
    with rocm.process_with(tmp_path) as call:
        status, out, err = call(rocm.command, ["datagen", "--backend", "triton", "--data", tmp_path / "data"])
    assert (status, out, err.count("\n")) == (2, "", 1) and "install ROCm, or set ROCM_PATH" in err


def test_missing_bindings_name_the_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "hip", None)
    with pytest.raises(DeviceError, match=r"pip install 'hip-python"):
        HipDriver()


@pytest.mark.parametrize("is_imported", [True, False])
def test_the_runtime_in_pytorchs_wheel_is_the_only_one_loaded(on_hip_double, tmp_path, is_imported):
    system = shutil.copytree(on_hip_double(hip_cases.rocm_folder), tmp_path / "rocm")
    wheel = shutil.copytree(system, tmp_path / "site/torch")
    (wheel / "__init__.py").write_text("import ctypes\nctypes.CDLL(f'{__path__[0]}/lib/libamdhip64.so')\n")
    with rocm.process_with(system) as call:
        assert call(hip_cases.runtimes_beside, wheel, is_imported) == [str(wheel / "lib/libamdhip64.so")]


@pytest.mark.parametrize("case", hip_cases.CASES, ids=lambda case: case.__name__)
def test_where_hip_differs_from_cuda(on_hip_double, case):
    on_hip_double(check, case, "triton")
    assert on_hip_double(rocm.live_objects) == 0
