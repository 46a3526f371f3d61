"""`tilepick.integrations.torch` under torch.compile."""

import pytest

torch = pytest.importorskip("torch")
from support.torch_cases import arguments_of, assert_right, launches  # noqa: E402
from support.torch_models import MLP  # noqa: E402
from tilepick.integrations import torch as ours  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:no (gemm|fmha) model")
PLACES = [("cpu", torch.float32), pytest.param("cuda", torch.float16, marks=pytest.mark.gpu)]


@pytest.fixture(autouse=True)
def nothing_compiled_or_left_for_speed(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    torch.compiler.reset()
    monkeypatch.setenv("TILEPICK_ALWAYS", "1")


@pytest.mark.parametrize(("device", "dtype"), PLACES)
@pytest.mark.parametrize(
    ("case", "served"),
    [
        ("batch", 1),
        ("full addend", 1),
        ("gelu", 1),
        ("swiglu", 1),
        ("swiglu with a bias", 0),
        ("causal", 1),
        ("boolean mask", 2),
        ("no unit stride", 0),
        ("mask by head", 0),
        ("dense mask", 0),
        ("no rows", 0),
    ],
)
def test_one_graph(case, served, device, dtype):
    name, arguments, keywords = arguments_of(case, device, dtype)
    with launches() as seen:
        result = torch.compile(getattr(ours, name), fullgraph=True, backend="aot_eager")(
            *arguments, **keywords
        )
    assert_right(result, name, arguments, keywords)
    assert len(seen) == served


@pytest.mark.parametrize(
    "case", ["rcr", "permuted input", "swiglu", "full addend", "causal", "fused qkv", "broadcast keys"]
)
def test_operators_describe_their_results(case):
    name, arguments, keywords = arguments_of(case)
    rest = {
        "linear": [None, keywords.get("activation")],
        "addmm": [-2, 0.5],
        "attention": ["top_left", None, keywords.get("enable_gqa", False)],
    }
    checks = ("test_schema", "test_faketensor")
    torch.library.opcheck(
        getattr(torch.ops.tilepick, name), (*arguments, *rest.get(name, ())), test_utils=checks
    )


class Mixer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v = (torch.nn.Linear(64, 64) for _ in range(3))

    def forward(self, x):
        heads = [layer(x).unflatten(-1, (2, 32)).transpose(1, 2) for layer in (self.q, self.k, self.v)]
        return ours.attention(*heads, is_causal=True)


@pytest.mark.parametrize(("device", "dtype"), PLACES)
def test_inductor_compiles_once_for_every_length(device, dtype):
    module = ours.convert_linear(Mixer().to(device, dtype))
    compiled = torch.compile(module, fullgraph=True, dynamic=True)
    with torch.no_grad(), torch._dynamo.config.patch(error_on_recompile=True):
        for length in (5, 19):
            x = torch.randn(3, length, 64, device=device, dtype=dtype)
            with launches() as seen:
                result = compiled(x)
            assert len(seen) == 4 and torch.equal(result, module(x))


@pytest.mark.parametrize(("device", "dtype"), PLACES)
def test_inductor_keeps_a_gated_mlp_fused(device, dtype):
    mlp, x = MLP().to(device, dtype), torch.randn(5, 32, device=device, dtype=dtype)
    ours.patch(mlp)
    with torch.no_grad():
        with launches() as seen:
            result = torch.compile(mlp, fullgraph=True)(x)
        assert len(seen) == 2 and torch.equal(result, mlp(x))


def test_training_and_autocast_compile_to_pytorchs_operators():
    layer, x = ours.convert_linear(torch.nn.Linear(8, 8)), torch.randn(4, 8)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    with launches() as seen:
        compiled(x).sum().backward()
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            assert compiled(x).dtype == torch.bfloat16
    torch.testing.assert_close(layer.weight.grad, x.sum(0).expand(8, 8))
    assert not seen
