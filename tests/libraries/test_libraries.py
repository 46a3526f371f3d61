"""Other people's autotuned ops give their references' results, forward and backward, under `tilepick run`.

Run with no `tilepick run`, they show what holds under Triton alone.
"""

import os

import pytest

if not os.environ.get("LIBRARIES"):
    pytest.skip("no libraries; run `make check-libraries`", allow_module_level=True)

import torch

from support.library_ops import CASES, DTYPE
from tilepick import TilepickWarning

# Neither is a whole number of chunks, and for nearly every kernel Triton compiles one binary for both.
LENGTH, NEW_LENGTH = 200, 328
# The RMS of the error over that of the reference. This is the most that FLA's own tests allow in fp16.
TOLERANCE = 0.02


def ops(*names):
    """An op's tests share a process, in which its kernels are loaded once."""
    return pytest.mark.parametrize("name", [pytest.param(n, marks=pytest.mark.xdist_group(n)) for n in names])


@pytest.fixture(autouse=True)
def no_trouble(recwarn):
    """After trouble of its own tilepick warns and leaves the kernel to Triton, which would pass unnoticed."""
    torch.manual_seed(0)
    yield
    said = [str(warning.message) for warning in recwarn if issubclass(warning.category, TilepickWarning)]
    assert not [message for message in said if "give different results" not in message]


def noise_like(output):
    """It is the same for an op and for its reference, and a graph can capture it."""
    places = torch.arange(output.numel(), dtype=torch.float32, device=output.device).view(output.shape)
    return places.square().sin().to(DTYPE).to(output.dtype)


def step(function, inputs):
    """Returns the outputs, and then the inputs' gradients."""
    outputs = function(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    gradients = torch.autograd.grad(
        outputs, [x for x in inputs if x.requires_grad], [*map(noise_like, outputs)]
    )
    return [*(output.detach() for output in outputs), *gradients]


def copies(inputs, dtype=None):
    return [
        x.detach().to(dtype if x.is_floating_point() else None, copy=True).requires_grad_(x.requires_grad)
        for x in inputs
    ]


def assert_right(results, case, inputs):
    expected = step(case.reference, copies(inputs, torch.float32))
    assert [result.shape for result in results] == [wanted.shape for wanted in expected]
    errors = [float((x - wanted).norm() / wanted.norm()) for x, wanted in zip(results, expected, strict=True)]
    assert all(error < TOLERANCE for error in errors), errors


def check(function, case, length):
    inputs = case.inputs(length)
    # The reference gets the inputs as they were, so a launch that spoils them shows too.
    given = copies(inputs)
    assert_right(step(function, given), case, inputs)
    assert all(map(torch.equal, given, inputs))


@ops(*CASES)
def test_the_call_that_tunes_a_later_call_and_a_new_length(name):
    for length in (LENGTH, LENGTH, NEW_LENGTH):
        check(CASES[name].run, CASES[name], length)


def check_graph(case, warm_length, length):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(2):
            step(case.run, case.inputs(warm_length))
    torch.cuda.current_stream().wait_stream(side)
    graph, static = torch.cuda.CUDAGraph(), case.inputs(length)
    with torch.cuda.graph(graph):
        results = step(case.run, static)
    for _ in range(2):
        inputs = case.inputs(length)
        for place, values in zip(static, inputs, strict=True):
            place.detach().copy_(values)
        graph.replay()
        assert_right(results, case, inputs)


@ops("fla.gla", "fla.gated_delta_rule", "fla.layer_norm", "mamba.chunk_scan", "liger.dyt", "liger.mlp")
def test_in_a_graph_after_a_warm_up(name):
    check_graph(CASES[name], LENGTH, LENGTH)


@ops("fla.gated_delta_rule", "fla.kda", "mamba.chunk_scan", "liger.dyt")
def test_in_a_graph_of_a_length_that_is_first_met_during_the_capture(name):
    """No key of these ops holds the length, so Triton times nothing for a new one."""
    check_graph(CASES[name], LENGTH, NEW_LENGTH)


@ops("fla.gated_delta_rule", "fla.l2norm", "mamba.rms_norm", "liger.dyt")
def test_under_torch_compile(name):
    """FLA's kernels run between Dynamo's graphs. Liger's are traced, and Inductor launches them."""
    case = CASES[name]
    torch.compiler.reset()
    compiled = torch.compile(lambda *inputs: case.run(*inputs), dynamic=False)
    for _ in range(2):
        check(compiled, case, LENGTH)
