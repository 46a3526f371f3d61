"""Decode and prefill steps of transformers' Llama 3 8B, with and without tilepick and `torch.compile`."""

from importlib import util
from typing import Annotated, Any

from benchmarks._options import Model, Seed, count_of
from benchmarks._pytorch import Place, place, serving_from
from tilepick.errors import DeviceError

# Sequences, new tokens in each, and tokens already in the cache.
STEPS = [(1, 1, 2047), (16, 1, 2047), (1, 2048, 0)]
# Whether the model is patched, and whether its layers are compiled. The patched come first, since `patch`
# joins no weights once a graph has been captured.
CONTENDERS = {
    "tilepick": (True, False),
    "both": (True, True),
    "pytorch": (False, False),
    "compile": (False, True),
}
_CPU_SHRINK, _EAGER_TURNS = 32, 5


def run(
    *, layers: Annotated[int, count_of("layers the model has")] = 32, model: Model = None, seed: Seed = 0
) -> dict[str, Any]:
    """On a CPU sizes are 32 times smaller, and none is compiled."""
    where = place()
    if util.find_spec("transformers") is None:
        raise DeviceError("this suite runs transformers' model; run `pip install transformers`")
    import torch
    import transformers

    from benchmarks._llama_steps import Step, llama
    from tilepick.integrations import torch as ours

    torch.manual_seed(seed)
    shrink = 1 if where.on_gpu else _CPU_SHRINK
    network = llama(layers, shrink, where)
    steps = [(batch, -(-tokens // shrink), past // shrink) for batch, tokens, past in STEPS]
    facts = {"dtype": str(network.dtype), "transformers": transformers.__version__, "layers": layers}
    with serving_from(model), torch.no_grad():
        result: dict[str, Any] = where.facts() | facts | {"patch": str(ours.patch(network))}
        for batch, tokens, past in steps:
            name = f"decode, {batch} × {past + 1} keys" if past else f"prefill, {batch} × {tokens} tokens"
            result[name] = _compare(network, Step(network, batch, tokens, past), where)
    return result


def _compare(model: Any, step: Any, where: Place) -> dict[str, Any]:
    """`difference` is the norm of the logits' difference from PyTorch's, over the norm of those."""
    from benchmarks._llama_steps import compile_layers
    from benchmarks._timing import timer, times_us, wall_time_us
    from tilepick.integrations import torch as ours

    rows: dict[str, Any] = {}
    logits = {}
    clock = timer(where.device).clock({name: [step.as_captured] for name in CONTENDERS}, restore=step.rewind)
    for name, (patched, compiled) in CONTENDERS.items():
        if compiled and not where.on_gpu:
            continue
        (ours.patch if patched else ours.unpatch)(model)
        compile_layers(model, compiled)
        step.rewind()
        ours.stats(reset=True)
        logits[name] = step.as_captured().float()
        rows[name] = ours.stats() if patched else {}
        if where.on_gpu:
            # The first sample captures the step, so it is taken while the model is this contender.
            step.rewind()
            clock({name: 0.0})
        if not compiled:
            rows[name]["eager_us"] = wall_time_us(step.eager, where.synchronize, step.rewind, _EAGER_TURNS)
    for name, time_us in times_us(clock, rows).items() if where.on_gpu else ():
        rows[name]["graph_us"] = time_us
    for name, row in rows.items():
        row["difference"] = float((logits[name] - logits["pytorch"]).norm() / logits["pytorch"].norm())
        for mode in ("eager", "graph"):
            if f"{mode}_us" in row:
                row[f"{mode}_speedup"] = rows["pytorch"][f"{mode}_us"] / row[f"{mode}_us"]
    return rows
