"""What an op file states comes back to it, and to picks, in the same types."""

from contextlib import closing

import pytest

import tilepick
from tilepick.kernels.op_files.program_runner import ProgramRunner
from tilepick.kernels.runner import Timing
from tilepick.kernels.workers.supervised import Limits
from tilepick.ops.lookup import open_op
from tilepick.selection.catalog import catalog_of


def test_inputs_and_config_get_typed_values():
    torch = pytest.importorskip("torch")
    from tilepick.kernels.op_files.tensors import Inputs

    defaults = {"causal": True, "stride": 1, "window": None, "mode": "1", "dtype": torch.half}
    seen = []
    op = tilepick.TorchOp(
        "typed",
        ["n"],
        variants=defaults | {"index": torch.int32},
        config=lambda causal, stride, **_: {"BLOCK": [stride * (8 if causal else 16)]},
        inputs=lambda p: seen.append(p) or torch.ones(p.n),
        launch=lambda config, x: x,
    )
    problem = op.problem(n=4, causal="false", stride="2")
    assert [kernel.name for kernel in op.pool(None, problem.variant)] == ["BLOCK=32"]
    Inputs(op, problem, torch.device("cpu"), "", 0)
    assert {name: getattr(seen[0], name) for name in defaults} == defaults | {"causal": False, "stride": 2}
    assert seen[0].index is torch.int32
    assert problem == op.problem(n=4, causal=False, stride=2)
    with pytest.raises(tilepick.InputError, match="causal: it is 'no'; give true or false"):
        op.pool(None, op.problem(n=4, causal="no").variant)


def test_a_command_gets_a_variant_as_it_gets_a_setting(tmp_path):
    (tmp_path / "op.toml").write_text(
        'name = "flags"\nsizes = ["n"]\nrun = "echo took {n} us {fast} {causal}"\n'
        'time_us = "took (.) us false false"\nconfig.fast = [false]\nvariants.causal = false\n'
    )
    op = open_op(str(tmp_path / "op.toml"))
    with closing(ProgramRunner(op, True, Limits(), None)) as runner:
        (result,) = runner.measure(op.problem(n=3), runner.pool(op.default_variant), Timing())
    assert result.time_us == 3


def test_hints_read_variants_as_numbers():
    op = tilepick.Op("moe", ["n"], variants=["top_k", "causal"], flops="n * top_k * (2 - causal)")
    assert op.flops(op.problem(n=5, top_k=8, causal=True)) == 40


def test_a_setting_that_picks_would_lack_is_refused():
    def config(split):
        return {"BLOCK": [8]} | ({"PARTS": [2]} if split else {})

    op = tilepick.TorchOp("sum", ["n"], variants={"split": False}, config=config, inputs=id, launch=id)
    with pytest.raises(tilepick.InputError, match="config PARTS: give it a value for the default variant"):
        op.pool(None, ("True",))


def test_a_hint_is_at_least_one_or_is_refused():
    op = tilepick.Op("norm", ["n"], variants=["kind"], config=["B"], blocks="n // B", flops="n * kind")
    with pytest.raises(tilepick.InputError, match="the hint 'n \\* kind' fails"):
        op.flops(op.problem(n=5, kind="rms"))
    assert op.work(op.problem(n=5, kind=1), {"B": 64}).blocks == 1


def test_a_setting_of_none_outlasts_the_model_folder():
    op = tilepick.Op("norm", ["n"], config=["BLOCK", "hint"])
    configs = [{"BLOCK": 8, "hint": None}, {"BLOCK": 8, "hint": "None"}, {"BLOCK": 8}]
    catalog = catalog_of([op.kernel(config) for config in configs])
    assert [op.config_of(catalog.kernel(index)) for index in range(3)] == configs


def test_a_pair_is_not_taken_for_a_range():
    with pytest.raises(tilepick.InputError, match="could be two values or a range"):
        tilepick.TorchOp("sum", {"n": (1, 4096)}, config={"BLOCK": [8]}, inputs=id, launch=id)
