"""Trying configurations leaves live memory alone, and a difference in their results is not judged."""

import itertools

import pytest
import triton

from support import cli
from tilepick import InputError, TilepickWarning
from tilepick.integrations.triton import autotune

torch = pytest.importorskip("torch")
from support.autotuned import Jitted, configs, double, launch, one_block, real_launch, tuned  # noqa: E402
from tilepick.integrations.tuner.copies import Copies  # noqa: E402
from tilepick.integrations.tuner.trouble import NeedsTritonError  # noqa: E402


def disputed():
    return pytest.warns(TilepickWarning, match="give different results")


def whole_blocks(x, out, rows, width, BLOCK):
    for start in range(0, width // BLOCK * BLOCK, BLOCK):
        out[:, start : start + BLOCK] = 2 * x[:, start : start + BLOCK]


def with_clock(function, milliseconds, listed=None, key=("width",), **options):
    kernel = Jitted(function)

    def do_bench(call, quantiles):
        kernel.do_bench(call, quantiles)
        return [milliseconds(*kernel.launches[-1], kernel.last["width"])] * 3

    return autotune(listed or configs(), list(key), do_bench=do_bench, **options)(kernel)


def test_only_the_real_launch_touches_the_users_tensors():
    def in_place(x, out, rows, width, BLOCK):
        out += x
        live[0, 0] += 1  # as another thread might

    live = torch.zeros(3, 64)
    (tuner := tuned(in_place))[(2,)](torch.ones(2, 64), live[1:], 2, 64)
    assert (live[1:] == 1).all() and live[0, 0] == len(tuner.fn.launches)


def test_copies_keep_aliases_offsets_and_alignment():
    memory = torch.arange(100, dtype=torch.float32)
    first, second, other = memory[3:43].view(4, 10).T, torch.from_numpy(memory.numpy()[40:]), torch.ones(3)
    arguments = [first, (second.view(torch.int32), 7), other]
    copies = Copies(arguments, written=[first], read=[first])
    copies.restore()
    copied, (bits, seven), same = map(copies.of, arguments)
    assert same is other and seven == 7 and torch.equal(copied, first) and copied.stride() == first.stride()
    assert copied.data_ptr() % 64 == first.data_ptr() % 64
    copied.fill_(-1)
    assert bits.view(torch.float32)[:4].tolist() == [-1, -1, -1, 43] and memory.min() == 0
    copies.restore()
    assert torch.equal(copied, first) and copies.changed() == []


def test_an_earlier_result_in_an_output_hides_no_skipped_element():
    held, zeros = torch.rand(8), torch.zeros(8)
    copies = Copies([held, zeros], written=[held, zeros], read=[])
    copies.restore()
    assert copies.of(held).isnan().all() and (copies.of(zeros) == 0).all()


def test_autograd_and_inference_mode_see_nothing_of_it():
    x = torch.ones(2, 64, requires_grad=True)
    saved = (2 * x).exp()
    tuned(lambda x, out, rows, width, BLOCK: None)[(2,)](x, saved, 2, 64)
    saved.sum().backward()
    with torch.inference_mode():
        assert launch(tuned(restore_value=["out"]), 2, 64)


def test_one_skipped_element_is_a_disagreement():
    def skipping(x, out, rows, width, BLOCK):
        out.view(-1)[: rows * width - (BLOCK == 64)] = 2 * x.view(-1)[: rows * width - (BLOCK == 64)]

    with disputed():
        assert launch(tuned(skipping), 512, 1024)
    (row,) = cli.result("status")["kernels"]
    assert [other.partition(",")[0] for other in row["disagreements"][0]["others"]] == ["BLOCK=64"] * 2


@pytest.mark.parametrize("widths", list(itertools.permutations([1024, 1088, 2048])))
@pytest.mark.parametrize("warm_up", [None, 0.0])
def test_a_ragged_size_gets_tritons_pick_whatever_came_before(widths, warm_up):
    """Large blocks win where they divide the width. Elsewhere the one that is right wins."""
    tuner = with_clock(whole_blocks, lambda block, warps, width: 1 / block if width % block == 0 else 1)
    with disputed():
        if warm_up is not None:
            tuner[(1,)](torch.zeros(1, 1152), torch.zeros(1, 1152), 1, 1152)
        assert all(launch(tuner, 1, width) for width in widths)
    assert launch(tuner, 1, 1216) and tuner.best_config.kwargs == {"BLOCK": 64}


def test_a_kernel_in_dispute_is_raced_in_full_on_each_new_key_in_every_run():
    def partial_sums(x, out, rows, width, BLOCK):
        out[:, : width // BLOCK] = x.view(rows, -1, BLOCK).sum(-1)

    with disputed():
        launch(tuned(partial_sums), 8, 2048)
    launch(tuner := tuned(partial_sums), 9, 2048)
    assert tuner.fn.benchmarks == 10 and tuner.best_config.kwargs == {"BLOCK": 512}
    launch(unchecked := tuned(one_block, check=False), 8, 2048)
    assert unchecked.best_config.kwargs == {"BLOCK": 512}


@pytest.mark.parametrize(("faulty", "picked"), [({1}, 2), ({1, 2}, 1), ({2, 4, 8}, 2)])
def test_only_a_clear_majority_of_compiler_options_overrules_the_fastest(faulty, picked):
    def miscompiled(x, out, rows, width, BLOCK, num_warps):
        out.copy_(2 * x + (num_warps in faulty))

    listed = [triton.Config({"BLOCK": 64}, num_warps=warps) for warps in (1, 2, 4, 8)]
    with disputed():
        launch(tuner := with_clock(miscompiled, lambda block, warps, width: warps, listed), 2, 64)
    launch(
        later := with_clock(miscompiled, lambda block, warps, width: warps, listed, cache_results=True), 2, 64
    )
    assert tuner.best_config.num_warps == later.best_config.num_warps == picked


def writes(x, out):
    out.copy_(2 * x)


@pytest.mark.parametrize("reference", [writes, lambda x, **_: {"out": 2 * x.double()}])
@pytest.mark.parametrize("key", [["rows", "width"], ["rows"]])
def test_a_reference_rules_out_what_is_wrong_at_each_size(reference, key):
    for _ in range(2):
        tuner = tuned(one_block, key=key, reference=reference)
        assert [real_launch(tuner, 2, width)[0] for width in (60, 400, 130, 64, 1000)][:2] == [64, 512]
    with pytest.raises(InputError, match="no configuration of one_block matches"):
        launch(tuner, 2, 2000)


def test_a_reference_that_fails_is_named():
    with pytest.raises(InputError, match=r"reference of double failed.*ZeroDivisionError"):
        launch(tuned(double, reference=lambda x: 1 / 0), 2, 64)
    with pytest.raises(InputError, match="reference must be a function"):
        tuned(reference=3)


def test_zeros_in_a_warm_up_let_no_wrong_configuration_in(no_budget_limit):
    tuner = with_clock(
        whole_blocks, lambda block, warps, width: block if width == 1024 else 1 / block, key=[]
    )
    assert real_launch(tuner, 1, 1024)[0] == 64
    with disputed():
        tuner[(1,)](torch.zeros(1, 2112), torch.zeros(1, 2112), 1, 2112)
    assert launch(tuner, 1, 2112)


def test_a_pruner_that_edits_in_place_leaves_the_keys_pick_alone(no_budget_limit):
    def shrinking(found, args, width, **_):
        for config in found:
            config.kwargs["BLOCK"] = min(config.kwargs["BLOCK"], width)
        return found

    tuner = tuned(one_block, configs([1024]), key=[], prune_configs_by={"early_config_prune": shrinking})
    assert all(launch(tuner, 2, width) for width in (1024, 64, 1024))


def test_a_table_of_distances_to_other_tensors_is_left_to_triton():
    out = torch.zeros(64)
    with pytest.raises(NeedsTritonError):
        Copies([out, torch.tensor([0, -4096, 1 << 20])], written=[out], read=[])
    assert Copies(
        [out, torch.tensor([0, 8, 64]), torch.tensor([-100, 50257])], written=[out], read=[]
    ).outputs


def test_a_callers_own_error_does_not_reset_an_accumulator_again():
    assert launch(tuned(reset_to_zero=["out"]), 2, 64)
    tuner, x, out = tuned(reset_to_zero=["out"]), torch.ones(2, 64), torch.zeros(2, 64)
    tuner[(2,)](x, out, 2, 64, ACCUMULATE=True)
    tuner.fn.refuses = lambda block: ValueError("a bad grid")
    with pytest.raises(ValueError, match="a bad grid"):
        tuner[(2,)](x, out, 2, 64, ACCUMULATE=True)
    tuner.fn.refuses = lambda block: None
    tuner[(2,)](x, out, 2, 64, ACCUMULATE=True)
    assert (out == 4).all()
