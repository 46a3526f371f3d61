"""`tilepick.integrations.torch` on a GPU."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import tilepick
from tilepick.devices.discovery import host_gpu

torch = pytest.importorskip("torch")
from support import torch_cases, torch_models, torch_on_double  # noqa: E402
from support.torch_cases import assert_right, launches  # noqa: E402
from tilepick.integrations import torch as ours  # noqa: E402

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:no (gemm|fmha) model")]
on_hopper = pytest.mark.skipif(getattr(host_gpu(), "arch", "") != "sm_90", reason="pins the H100's kernels")
SPLIT = tilepick.Gemm(16, 1024, 8192)


def random(*shape, device="cuda"):
    return torch.randn(shape, dtype=torch.half, device=device)


@pytest.fixture(autouse=True)
def even_where_pytorch_is_faster(monkeypatch):
    monkeypatch.setenv("TILEPICK_ALWAYS", "1")


@pytest.fixture(params=["triton", "cuda"])
def split_operands(request):
    torch_on_double.pin_one(SPLIT, split=True, family=request.param)
    return random(SPLIT.m, SPLIT.k), random(SPLIT.n, SPLIT.k)


@pytest.mark.parametrize("case", torch_cases.CASES)
def test_case(case):
    assert torch_cases.launches_in(case, "cuda", torch.half) == (
        case in torch_cases.DENSE | torch_cases.STRIDED
    )


@pytest.mark.parametrize("case", ["three axes and a bias", "causal"])
def test_bfloat16(case):
    assert torch_cases.launches_in(case, "cuda", torch.bfloat16) == 1


@on_hopper
@pytest.mark.parametrize("traits", torch_on_double.GEMM_KINDS, ids=str)
def test_each_kind_of_gemm_reads_padded_rows(traits):
    torch_on_double.padded_linear(traits, "cuda")


@on_hopper
@pytest.mark.parametrize(("traits", "k"), torch_on_double.CUDA_SCHEDULES, ids=str)
def test_clusters_stream_k_and_repacking_read_padded_rows(traits, k):
    torch_on_double.cuda_schedule_on_padded_rows(traits, k, "cuda")


@on_hopper
@pytest.mark.parametrize("traits", torch_on_double.ATTENTION_KINDS, ids=str)
def test_each_kind_of_attention_reads_part_of_a_cache(traits):
    torch_on_double.part_of_a_cache(traits, "cuda")


def test_a_launch_waits_for_earlier_work_on_the_current_stream():
    x, weight = random(64, 256), random(256, 256)
    expected, late = ours.linear(x, weight), torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        result = ours.linear(late.copy_(x), weight)
    torch.cuda.synchronize()
    assert torch.equal(result, expected)


@on_hopper
def test_split_kernels_overlap_on_streams_and_in_graphs(split_operands):
    x, weight = split_operands
    inputs = [x, -x, 2 * x, -2 * x]
    expected = [ours.linear(given, weight) for given in inputs]
    assert_right(expected[0], "linear", [x, weight])
    graphs, results = [torch.cuda.CUDAGraph() for _ in range(2)], []
    for graph, given in zip(graphs, inputs, strict=False):
        with torch.cuda.graph(graph):
            results.append([ours.linear(given, weight) for _ in range(50)])
    streams = [torch.cuda.Stream() for _ in inputs]
    torch.cuda.synchronize()
    for index, stream in enumerate(streams):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(100_000_000)
            if index < len(graphs):
                graphs[index].replay()
            else:
                results.append([ours.linear(inputs[index], weight) for _ in range(50)])
    torch.cuda.synchronize()
    assert all(
        torch.equal(one, wanted) for many, wanted in zip(results, expected, strict=True) for one in many
    )


@on_hopper
def test_a_kernel_first_met_in_a_capture_is_replayed_on_new_values(split_operands, monkeypatch):
    monkeypatch.setattr("tilepick.integrations._torch.targets._targets", {})
    (x, weight), graph = split_operands, torch.cuda.CUDAGraph()
    with launches() as seen, torch.cuda.graph(graph):
        result = ours.linear(x, weight)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert_right(result, "linear", [x, weight])
    assert len(seen) == 1


@pytest.fixture
def no_compiled_graphs():
    """Dynamo finds compiled code by its code object, so another test's graph would be replayed."""
    torch.compiler.reset()


@on_hopper
def test_a_pin_reaches_a_compiled_graph_only_after_a_reset(no_compiled_graphs):
    x, weight = random(SPLIT.m, SPLIT.k), random(SPLIT.n, SPLIT.k)

    def replayed():
        compiled = torch.compile(lambda x: ours.linear(x, weight), fullgraph=True, mode="reduce-overhead")
        with torch.no_grad():
            return [compiled(x).clone() for _ in range(4)][-1]

    torch_on_double.pin_one(SPLIT, split=True, family="triton")
    first = replayed()
    torch_on_double.pin_one(SPLIT, family="cuda")
    second = ours.linear(x, weight)
    assert not torch.equal(first, second), "the two kernels add in different orders"
    assert torch.equal(replayed(), first)
    torch.compiler.reset()
    assert torch.equal(replayed(), second)


@on_hopper
def test_compiled_cuda_graphs(split_operands, no_compiled_graphs):
    x, weight = split_operands
    compiled = torch.compile(lambda x: ours.linear(x, weight).relu(), fullgraph=True, mode="reduce-overhead")
    with torch.no_grad():
        for _ in range(4):
            assert torch.equal(compiled(x.normal_()), ours.linear(x, weight).relu())
        with launches() as seen:
            compiled(x)
    assert not seen, "a replay does not pass through Python"


@on_hopper
@pytest.mark.parametrize("traits", torch_on_double.GEMM_KINDS, ids=str)
def test_a_launch_that_starts_early_reads_the_previous_ones_result(traits):
    """Each output also lands in the memory that the previous launch was reading."""
    torch_on_double.pin_one(tilepick.Gemm(48, 2048, 2048), **traits)
    start, weight, graph = random(48, 2048), random(2048, 2048) / 2048**0.5, torch.cuda.CUDAGraph()

    def chain(pause):
        x = start
        for _ in range(20):
            x = ours.linear(x, weight)
            pause()
        return x

    expected = chain(torch.cuda.synchronize)
    with torch.cuda.graph(graph):
        replayed = chain(lambda: None)
    graph.replay()
    torch.cuda._sleep(100_000_000)
    assert torch.equal(chain(lambda: None), expected) and torch.equal(replayed, expected)


@pytest.mark.parametrize("activation", [torch.nn.SiLU(), torch_models.GELUTanh()])
def test_a_gated_mlp(activation):
    torch_models.gated_mlp(activation, "cuda", torch.bfloat16)


def test_a_new_thread_may_call():
    x, weight = random(200, 256), random(256, 256)
    with ThreadPoolExecutor(1) as thread:
        assert_right(thread.submit(ours.linear, x, weight).result(), "linear", [x, weight])


def test_autocast_is_served_when_it_has_nothing_to_cast():
    x, weight = random(64, 256), random(256, 256)
    with launches() as seen, torch.autocast("cuda", torch.half):
        assert ours.linear(x, weight).dtype == ours.linear(x.float(), weight).dtype == torch.half
    with torch.autocast("cuda", torch.bfloat16):
        assert ours.linear(x, weight).dtype == torch.bfloat16
    assert len(seen) == 1


def test_a_second_gpu():
    if torch.cuda.device_count() < 2:
        pytest.skip("one GPU")
    x, weight = random(64, 256, device="cuda:1"), random(256, 256, device="cuda:1")
    assert_right(ours.linear(x, weight), "linear", [x, weight])
    assert torch.cuda.current_device() == 0


@on_hopper
def test_a_call_in_a_green_context_stays_there():
    x, weight = random(16, 512), random(256, 512)
    with launches() as seen:
        ours.linear(x, weight)
        torch.cuda.synchronize()
        green = pytest.importorskip("torch.cuda.green_contexts").GreenContext.create(num_sms=16, device_id=0)
        green.set_context()
        result = ours.linear(x, weight)
        green.pop_context()
    torch.cuda.synchronize()
    assert_right(result, "linear", [x, weight])
    assert len(seen) == 1
