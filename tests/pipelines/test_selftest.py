from support.cli import refusal, result
from tilepick.ops.lookup import op_names


def test_the_selftest_proves_every_op_on_the_cpu():
    findings = result("doctor", "--selftest", "--backend", "cpu", "--jobs", 1)
    passed = [f["subject"] for f in findings if f["ok"] and "verified and timed" in f["detail"]]
    assert passed == [f"{name} fp32 selftest" for name in op_names()]


def test_a_backend_is_refused_without_the_selftest():
    assert "add --selftest" in refusal("doctor", "--backend", "cpu")
