"""transformers' models through tilepick's kernels give what they give through PyTorch's."""

import copy
import functools
import pickle
import subprocess
import sys

import pytest

import tilepick
from tilepick.kernels.drivers.host import HostDriver

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
from tilepick.integrations import torch as ours  # noqa: E402
from tilepick.integrations._torch import class_forwards, originals, plans, targets  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:no (gemm|fmha) model")
SMALL = {
    **{"vocab_size": 96, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "head_dim": 32},
    **{
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": None,
    },
    "initializer_range": 0.1,
}
# Padding on the left, none, and on the right, which leaves a gap once tokens follow it.
PRESENT = torch.tensor([[0] * 4 + [1] * 7, [1] * 11, [1] * 8 + [0] * 3])
TOKENS = torch.randint(1, 96, (3, 11), generator=torch.Generator().manual_seed(0)) * PRESENT


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def small(kind, auto="AutoModelForCausalLM", attention=None, **settings):
    config = transformers.AutoConfig.for_model(kind, **SMALL | settings)
    return getattr(transformers, auto).from_config(config, attn_implementation=attention).eval()


def both(model, work):
    """The results before and after `patch`, and the calls of the second."""
    expected = work(model)
    ours.patch(model)
    ours.stats(reset=True)
    return work(model), expected, ours.stats()


@pytest.mark.parametrize(
    ("name", "per_step"),
    [
        ("distilbert/distilgpt2", {"addmm": 24, "attention": 6, "linear": 1}),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", {"attention": 30, "gate_up": 30, "linear": 61, "qkv": 30}),
    ],
)
def test_a_real_model_generates_pytorchs_tokens_for_a_padded_batch(name, per_step):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompts = tokenizer(["The capital of France is", "Once"], padding=True, return_tensors="pt")
    assert not prompts["attention_mask"].all()
    result, expected, stats = both(model, lambda m: m.generate(**prompts, max_new_tokens=6, do_sample=False))
    assert torch.equal(result, expected)
    assert stats == {
        "run": {function: 6 * calls for function, calls in per_step.items()},
        "left_to_pytorch": {},
    }


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("rows", [slice(None), slice(1, 2)], ids=["padded", "unpadded"])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("llama", {}),
        ("gemma3_text", {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}),
    ],
)
def test_caches_padding_and_windows(kind, settings, rows, cache):
    options = {"cache_implementation": cache, "output_logits": True, "return_dict_in_generate": True}

    def logits(model):
        return model.generate(TOKENS[rows], attention_mask=PRESENT[rows], max_new_tokens=4, **options).logits

    result, expected, stats = both(small(kind, **settings), logits)
    torch.testing.assert_close(result, expected, atol=1e-4, rtol=1e-4)
    assert (stats["run"]["attention"], stats["run"]["gate_up"], stats["left_to_pytorch"]) == (8, 8, {})


@pytest.mark.parametrize(
    ("kind", "inputs"),
    [
        ("bert", {"attention_mask": PRESENT}),
        ("llama", {"position_ids": torch.tensor([[0, 1, 2, 0, 1, 2, 3, 4, 5, 0, 1]]), "use_cache": False}),
    ],
    ids=["encoder", "packed"],
)
def test_other_masks(kind, inputs):
    result, expected, stats = both(small(kind, "AutoModel"), lambda model: model(TOKENS, **inputs)[0])
    torch.testing.assert_close(result, expected, atol=1e-4, rtol=1e-4)
    assert stats["run"]["attention"] == 2


def test_a_position_bias_goes_to_transformers():
    model = small("t5", "AutoModel", d_ff=32, num_decoder_layers=1)
    result, expected, stats = both(model, lambda model: model(TOKENS, PRESENT, decoder_input_ids=TOKENS)[0])
    torch.testing.assert_close(result, expected, atol=1e-4, rtol=1e-4)
    assert stats["left_to_pytorch"] == {"attention": {"a position bias, or output_attentions": 4}}


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_warm_up_builds_for_conv1d_and_fused_layers(kind, monkeypatch):
    model = small(kind, "AutoModel")
    ours.patch(model)
    monkeypatch.setattr(targets, "_targets", {})
    monkeypatch.setattr("joblib.cpu_count", lambda: 1)
    ours.warm_up(model, [11])
    model.set_attn_implementation("sdpa")
    ours.stats(reset=True)
    monkeypatch.delattr(HostDriver, "load")
    model(TOKENS[1:2])
    assert ours.stats()["run"] == ({"addmm": 8} if kind == "gpt2" else {"linear": 10, "gate_up": 2})


@pytest.mark.parametrize("kind", ["qwen2", "qwen3"], ids=["biases", "norms"])
def test_query_key_and_value_take_one_product_until_one_is_hooked_moved_or_trained(kind):
    model = small(kind, num_hidden_layers=1)
    for parameter in model.parameters():
        parameter.add_(torch.randn_like(parameter) / 10)
    saved, attention, seen = copy.deepcopy(model.state_dict()), model.model.layers[0].self_attn, []
    _, expected, _ = both(model, lambda model: model(TOKENS, PRESENT).logits)

    def joined_products(model):
        ours.stats(reset=True)
        torch.testing.assert_close(model(TOKENS, PRESENT).logits, expected, atol=1e-4, rtol=1e-4)
        return ours.stats()["run"].get("qkv", 0)

    assert (joined_products(model), joined_products(copy.deepcopy(model))) == (1, 0)
    with attention.k_proj.register_forward_hook(lambda *_: seen.append(1)):
        assert (joined_products(model), seen) == (0, [1])
    with torch.enable_grad():
        model(TOKENS, PRESENT).logits.sum().backward()
    assert all(parameter.grad is not None for parameter in attention.parameters())
    state = model.state_dict()
    torch.testing.assert_close(state, saved, atol=0, rtol=0)
    assert all(tensor.untyped_storage().nbytes() == tensor.nbytes for tensor in state.values())
    *_, last = attention.v_proj.parameters()
    last.data = last.data.clone()
    assert joined_products(model) == 0
    ours.unpatch(model)
    assert joined_products(model) == 0
    assert all(each.untyped_storage().nbytes() == each.nbytes for each in model.parameters())


def test_a_joined_product_that_is_left_to_pytorch_stays_one_product(monkeypatch):
    model, products = small("qwen2", num_hidden_layers=1), []
    _, expected, _ = both(model, lambda model: model(TOKENS).logits)
    monkeypatch.setattr(plans.Planner, "plan", lambda *_: "slower")
    monkeypatch.setattr(
        originals, "linear", lambda *given: products.append(1) or torch.nn.functional.linear(*given)
    )
    torch.testing.assert_close(model(TOKENS[:2]).logits, expected[:2], atol=1e-4, rtol=1e-4)
    assert len(products) == 6


@pytest.mark.parametrize("change", ["hook", "forward", "class"])
def test_a_norm_that_is_not_transformers_own_gets_a_contiguous_input(change):
    model, seen = small("qwen3", num_hidden_layers=1), []
    ours.patch(model)
    attention = model.model.layers[0].self_attn

    def norm(x):
        seen.append(x.is_contiguous())
        return x

    if change == "hook":
        attention.k_norm.register_forward_pre_hook(lambda _, inputs: norm(*inputs))
    elif change == "forward":
        attention.k_norm.forward = norm
    else:
        attention.k_norm = type("Norm", (torch.nn.Module,), {"forward": staticmethod(norm)})()
    model(TOKENS)
    assert seen == [True]


def test_a_forward_is_fused_through_transformers_own_decorator_and_no_other(monkeypatch):
    from transformers.utils.deprecation import deprecate_kwarg

    model = small("llama", num_hidden_layers=1)
    kind = type(model.model.layers[0].self_attn)
    forward = deprecate_kwarg("old", "99", new_name="new")(class_forwards.unwrapped(kind.forward))
    monkeypatch.setattr(kind, "forward", forward)
    result, expected, stats = both(model, lambda model: model(TOKENS).logits)
    torch.testing.assert_close(result, expected, atol=1e-4, rtol=1e-4)
    assert stats["run"]["qkv"] == 1
    kind.forward = functools.wraps(forward)(lambda *given, **options: forward(*given, **options))
    assert "fused q-k-v" not in ours.patch(model).switched


def test_another_attention_function_gets_the_layer_itself():
    model, seen = small("llama", num_hidden_layers=1), []
    ours.patch(model)
    transformers.AttentionInterface.register("spy", lambda layer, q, *_, **__: (seen.append(layer), q)[::-1])
    model.set_attn_implementation("spy")
    model(TOKENS)
    assert seen == [model.model.layers[0].self_attn]


def test_a_layer_that_uses_its_projections_otherwise_keeps_them_apart():
    assert (
        "fused q-k-v: it does not use its projections as Llama does" in ours.patch(small("olmo2")).left_alone
    )


@pytest.mark.parametrize("present", [None, PRESENT[:, :9], PRESENT, PRESENT.repeat(1, 2)])
def test_a_steps_mask_is_sdpas(present, monkeypatch):
    from transformers import masking_utils

    cache = transformers.StaticCache(small("llama").config, max_cache_len=11)
    cache.update(*torch.zeros(2, 3, 2, 8, 32), 0)

    def mask(attention):
        config = transformers.LlamaConfig(attn_implementation=attention)
        return masking_utils.create_causal_mask(config, torch.empty(3, 1, 0), present, cache)

    expected = mask("sdpa")
    monkeypatch.delattr(masking_utils, "prepare_padding_mask")
    torch.testing.assert_close(mask("tilepick"), expected, check_stride=True)


def test_blocks_keep_their_classes_and_other_models_stay_as_they_are():
    model, other = small("llama"), small("llama")
    classes, expected = [*map(type, model.modules())], other(TOKENS).logits
    ours.patch(model)
    assert [*map(type, model.modules())] == classes
    # A compiled model's guards are slow to check where a block has a forward of its own.
    assert not any("forward" in vars(block) for block in model.model.layers[0].children())
    ours.stats(reset=True)
    assert torch.equal(other(TOKENS).logits, expected)
    assert ours.stats() == {"run": {}, "left_to_pytorch": {}}


def test_a_compiled_model_notices_a_new_forward_and_unpatch():
    model = small("llama", num_hidden_layers=1)
    ours.patch(model)
    block, compiled = model.model.layers[0], torch.compile(model, fullgraph=True, backend="eager")

    def calls():
        ours.stats(reset=True)
        logits, run = compiled(TOKENS).logits, ours.stats()["run"]
        torch.testing.assert_close(logits, model(TOKENS).logits)
        return run

    assert calls() == calls() == {"qkv": 1, "attention": 1, "gate_up": 1, "linear": 3}
    block.self_attn.v_proj.forward = lambda x: x[..., :64]
    assert "qkv" not in calls()
    ours.unpatch(model)
    assert not calls()


def test_blocks_that_accelerate_has_wrapped_are_fused_and_the_last_projection_may_be_hooked():
    hooks, model, seen = pytest.importorskip("accelerate.hooks"), small("llama"), []
    for layer in model.model.layers:
        for block in (layer.mlp, layer.self_attn):
            hooks.add_hook_to_module(block, hooks.ModelHook())
    for last in (layer.mlp.down_proj, layer.self_attn.o_proj):
        last.register_forward_hook(lambda *_: seen.append(1))
    result, expected, stats = both(model, lambda model: model(TOKENS).logits)
    torch.testing.assert_close(result, expected, atol=1e-4, rtol=1e-4)
    assert (stats["run"]["qkv"], stats["run"]["gate_up"], len(seen)) == (2, 2, 4)


def test_a_projection_that_is_given_anothers_forward_runs_that_or_refuses_to_compile():
    model = small("llama", num_hidden_layers=1)
    models = copy.deepcopy(model), model
    ours.patch(model)
    for each in models:
        block = each.model.layers[0]
        block.self_attn.k_proj.forward = block.self_attn.v_proj.forward
        block.mlp.gate_proj.forward = block.mlp.up_proj.forward
    torch.testing.assert_close(*(each(TOKENS).logits for each in models), atol=1e-4, rtol=1e-4)
    with pytest.raises(Exception, match="another layer's forward"):
        torch.compile(model.model.layers[0].mlp, backend="eager")(torch.ones(1, model.config.hidden_size))


def test_experts_are_said_to_be_left_alone():
    left = ours.patch(small("mixtral", num_local_experts=2)).left_alone
    experts = ["model.layers.0.mlp.experts", "model.layers.1.mlp.experts"]
    assert left["MixtralExperts: it uses its weights without a Linear"] == experts


@pytest.mark.parametrize(
    ("kind", "why"), [("gpt_oss", "does not support SDPA"), ("bloom", "does not support SDPA")]
)
def test_a_model_that_needs_its_own_attention_keeps_it(kind, why):
    with pytest.warns(tilepick.TilepickWarning, match=why):
        model = small(kind, attention="tilepick", num_local_experts=2)
    assert model.config._attn_implementation == "eager"
    assert [reason for reason in ours.patch(model).left_alone if why in reason]


def test_a_patched_model_saves_compiles_and_is_restored(tmp_path):
    model = small("llama")
    _, expected, _ = both(model, lambda model: model(TOKENS, PRESENT).logits)
    model.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, attn_implementation="tilepick")
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    for form, run in (
        (loaded, {"attention": 2}),
        (compiled, {"attention": 2, "linear": 5, "gate_up": 2, "qkv": 2}),
        (ours.unpatch(copy.deepcopy(model)), {}),
    ):
        ours.stats(reset=True)
        torch.testing.assert_close(form(TOKENS, PRESENT).logits, expected, atol=1e-4, rtol=1e-4)
        assert ours.stats()["run"] == run


def test_transformers_may_be_imported_later_or_never():
    program = """
import pickle, sys
pickle.load(sys.stdin.buffer)  # a patched model needs the attention without any import of its user's
finders = [*sys.meta_path]
import tilepick.integrations.torch
assert "transformers" not in sys.modules and sys.meta_path == finders
from transformers import AttentionInterface
assert "tilepick" in AttentionInterface()
"""
    layer = pickle.dumps(ours.convert_linear(torch.nn.Linear(1, 1)))
    subprocess.run([sys.executable, "-c", program], input=layer, check=True)


@pytest.mark.skipif(torch.cuda.is_available(), reason="it would size its cache by the GPU's memory")
@pytest.mark.parametrize("by_name", [False, True], ids=["patched", "attn_implementation"])
def test_continuous_batching_gives_the_same_tokens_and_leaves_the_attention_as_it_was(by_name):
    settings = transformers.GenerationConfig(max_new_tokens=4, do_sample=False, eos_token_id=-1)
    batching = transformers.ContinuousBatchingConfig(num_blocks=16, max_batch_tokens=32)

    def tokens(model):
        prompts = [[5, 6, 7], [9, 8, 7, 6, 5, 4, 3]]
        results = model.generate_batch(prompts, settings, continuous_batching_config=batching)
        return sorted((result.prompt_ids, result.generated_tokens) for result in results.values())

    model = small("llama")
    expected = tokens(model)
    if by_name:
        model.set_attn_implementation("tilepick")
    else:
        ours.patch(model)
    ours.stats(reset=True)
    assert tokens(model) == expected and [len(new) for _, new in expected] == [4, 4]
    assert ("gate_up" in ours.stats(reset=True)["run"]) != by_name
    model(TOKENS)
    assert ours.stats()["run"]["attention"] == 2


def test_safetensors_saves_and_loads_a_patched_model(tmp_path):
    from safetensors.torch import load_model, save_model

    model, other = small("llama"), small("llama")
    _, expected, _ = both(model, lambda model: model(TOKENS).logits)
    ours.patch(other)
    save_model(model, tmp_path / "model.safetensors")
    load_model(other, tmp_path / "model.safetensors")
    ours.stats(reset=True)
    torch.testing.assert_close(other(TOKENS).logits, expected, atol=1e-4, rtol=1e-4)
    assert ours.stats()["run"]["gate_up"] == 2


def test_accelerate_saves_both_gate_and_up(tmp_path):
    """It keeps only one of the tensors that share a storage."""
    from safetensors.torch import load_file

    accelerate, model = pytest.importorskip("accelerate"), small("llama")
    expected = copy.deepcopy(model.state_dict())
    ours.patch(model)
    accelerate.Accelerator(cpu=True).save_model(model, tmp_path)
    torch.testing.assert_close(load_file(tmp_path / "model.safetensors"), expected, atol=0, rtol=0)


@pytest.mark.parametrize("patched_first", [True, False])
def test_lora_trains_and_merges_as_it_does_unpatched(patched_first):
    peft = pytest.importorskip("peft")

    def trained(patch):
        torch.manual_seed(0)
        model = small("llama")
        if patched_first:
            patch(model)
        settings = peft.LoraConfig(target_modules=["q_proj", "gate_proj"], modules_to_save=["lm_head"])
        model = peft.get_peft_model(model, settings)
        if not patched_first:
            patch(model)
        optimizer = torch.optim.SGD(model.parameters(), 1.0)
        for _ in range(2):
            with torch.enable_grad():
                model(TOKENS, PRESENT, labels=TOKENS).loss.backward()
            optimizer.step()
        return model(TOKENS, PRESENT).logits, model.merge_and_unload()(TOKENS, PRESENT).logits

    expected = trained(lambda model: None)
    ours.stats(reset=True)
    torch.testing.assert_close(trained(ours.patch), expected, atol=1e-3, rtol=1e-3)
    assert ours.stats()["run"]["linear"] > 0
    torch.manual_seed(0)
    assert not torch.allclose(small("llama")(TOKENS, PRESENT).logits, expected[0], atol=0.1)


def requests_after_patch(model, monkeypatch, repeats=1):
    """Returns the calls of some requests, none of which may build a kernel or change from call to call."""
    monkeypatch.setattr(targets, "_targets", {})
    ours.patch(model)
    monkeypatch.setattr(plans, "build_all", lambda *_: pytest.fail("a request waited for a compiler"))
    ours.stats(reset=True)

    def logits(batch, length):
        tokens = (torch.arange(batch * length, device=model.device) % 95 + 1).view(batch, length)
        present = torch.ones_like(tokens)
        present[1:, : length // 3] = 0
        options = {"output_logits": True, "return_dict_in_generate": True, "do_sample": False}
        return torch.stack(model.generate(tokens, attention_mask=present, max_new_tokens=2, **options).logits)

    requests = [(1, 1), (1, 7), (3, 45), (1, 211), (5, 133)]
    first = [logits(*request) for request in requests]
    for _ in range(repeats):
        again = [logits(*request) for request in reversed(requests)]
        assert all(map(torch.equal, first, reversed(again)))
    return ours.stats()


LATENT = {
    "q_lora_rank": 16,
    "kv_lora_rank": 16,
    "qk_rope_head_dim": 32,
    "qk_nope_head_dim": 16,
    "v_head_dim": 32,
}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("llama", {}), ("gpt2", {}), ("deepseek_v3", LATENT | {"num_key_value_heads": 4})],
)
def test_no_request_waits_for_a_compiler(kind, settings, monkeypatch):
    stats = requests_after_patch(small(kind, **settings), monkeypatch)
    assert (stats["run"]["attention"], stats["left_to_pytorch"]) == (40, {})


@pytest.mark.gpu
def test_on_a_gpu_no_request_waits_for_a_compiler(monkeypatch):
    monkeypatch.setenv("TILEPICK_ALWAYS", "1")
    model = small("llama").to("cuda", torch.half)
    before = copy.deepcopy(model.state_dict())
    stats = requests_after_patch(model, monkeypatch, repeats=99)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert stats["run"]["attention"] > 0 and stats["run"]["linear"] > 0


def test_a_head_size_that_a_layer_does_not_tell_goes_to_transformers(monkeypatch):
    model = small("llama")
    for layer in model.model.layers:
        del layer.self_attn.head_dim
    monkeypatch.setattr(type(layer.self_attn), "head_dim", 32, raising=False)
    stats = requests_after_patch(model, monkeypatch)
    assert stats["left_to_pytorch"] == {"attention": {"a head size that `patch` did not foresee": 40}}


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_on_a_gpu_with_a_static_cache(compiled, monkeypatch):
    """Unless told not to, `generate` compiles the decode step and replays it as a CUDA graph."""
    monkeypatch.setenv("TILEPICK_ALWAYS", "1")
    inputs = {"input_ids": TOKENS.cuda(), "attention_mask": PRESENT.cuda(), "max_new_tokens": 6}
    # The bias fixes the tokens, so that rounding cannot send the two runs different ways.
    options = {"output_logits": True, "return_dict_in_generate": True, "sequence_bias": [[[7], 100.0]]}

    def logits(model):
        eager = not compiled or model.config._attn_implementation == "sdpa"
        return model.generate(
            **inputs, **options, cache_implementation="static", disable_compile=eager
        ).logits

    result, expected, stats = both(small("llama").to("cuda", torch.half), logits)
    torch.testing.assert_close(result, expected, atol=0.02, rtol=0.02)
    assert stats["run"]["attention"] >= (4 if compiled else 12) and not stats["left_to_pytorch"]
