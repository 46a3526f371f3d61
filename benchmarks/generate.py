"""transformers' `generate` with and without `patch`, from cold caches, on prompts of many lengths."""

import math
import random
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from importlib import util
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import typer

from benchmarks._options import Model, Seed, count_of
from benchmarks._pytorch import place, serving_from
from tilepick.errors import DeviceError, unknown
from tilepick.kernels.workers.child import Child

# Each network's number of layers.
NETWORKS = {"llama-3-8b": 32, "qwen2.5-0.5b": 24}
CACHES, BATCHES = ("dynamic", "static"), (1, 16)
_SHORTEST, _LONGEST, _CPU_SHRINK = 8, 2048, 32
# The first request on a static cache compiles the whole model.
_SECONDS_A_CALL = 3600


def run(
    *,
    network: Annotated[str, typer.Option(help=f"{' or '.join(NETWORKS)}.")] = "llama-3-8b",
    layers: Annotated[int | None, count_of("layers it has, if not its own number")] = None,
    cache: Annotated[list[str] | None, typer.Option(help="dynamic or static. Default: both.")] = None,
    batch: Annotated[list[int] | None, typer.Option(min=1, help="Default: 1 and 16.")] = None,
    prompts: Annotated[int, count_of("prompt lengths")] = 8,
    new_tokens: Annotated[int, count_of("tokens to generate for each")] = 64,
    turns: Annotated[int, count_of("times each request is repeated")] = 3,
    model: Model = None,
    seed: Seed = 0,
) -> dict[str, Any]:
    """Each contender has a process and empty compiler caches of its own, and they take turns on each request.

    The weights are random. On a CPU sizes are 32 times smaller, and transformers compiles nothing.
    """
    where = place()
    if util.find_spec("transformers") is None:
        raise DeviceError("this suite runs transformers' model; run `pip install transformers`")
    if network not in NETWORKS:
        raise unknown("network", network, NETWORKS)
    if strange := set(cache or ()) - set(CACHES):
        raise unknown("cache", min(strange), CACHES)
    from benchmarks import _generating

    shrink, draw = 1 if where.on_gpu else _CPU_SHRINK, random.Random(seed)
    span = math.log(_SHORTEST), math.log(_LONGEST // shrink)
    lengths = [round(math.exp(draw.uniform(*span))) for _ in range(prompts)]
    result: dict[str, Any] = where.facts() | {"network": network, "prompt_lengths": lengths}
    with ExitStack() as stack, serving_from(model):
        servers = {name: _cold_process(stack) for name in ("pytorch", "tilepick")}
        for name, server in servers.items():
            settings = network, layers or NETWORKS[network], shrink, seed, name == "tilepick"
            result |= server.call(_SECONDS_A_CALL, _generating.start, *settings)
        for kind in cache or CACHES:
            for rows in batch or BATCHES:
                for server in servers.values():
                    server.call(_SECONDS_A_CALL, _generating.use_cache, kind, max(lengths) + new_tokens)
                requests = [(rows, length, new_tokens) for length in lengths]
                result[f"{kind} cache, batch {rows}"] = _compare(servers, requests, turns)
        return result | servers["tilepick"].call(_SECONDS_A_CALL, _generating.finish)


def _cold_process(stack: ExitStack) -> Child:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    caches = ("TILEPICK_HOME", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH")
    child = Child({name: str(folder / name) for name in caches})
    stack.callback(child.kill)
    return child


def _compare(
    servers: Mapping[str, Child], requests: Sequence[tuple[int, int, int]], turns: int
) -> dict[str, Any]:
    """A request is its batch, its prompts' length and its new tokens. Its first answer is kept apart."""
    from benchmarks._generating import answer

    answers: dict[str, list[list[tuple[float, Any]]]] = {name: [[] for _ in requests] for name in servers}
    for turn in range(1 + turns):
        for index, request in enumerate(requests):
            for name in sorted(servers, reverse=turn % 2 == 1):
                answers[name][index].append(servers[name].call(_SECONDS_A_CALL, answer, *request))
    tokens = sum(rows * new_tokens for rows, _, new_tokens in requests)
    result: dict[str, Any] = {
        name: {
            "first_seconds": [first[0] for first, *_ in own],
            "tokens_a_second": tokens / sum(median(seconds for seconds, _ in later) for _, *later in own),
            "same_tokens_each_time": all(each[1] == first[1] for first, *later in own for each in later),
        }
        for name, own in answers.items()
    }
    return result | {"speedup": result["tilepick"]["tokens_a_second"] / result["pytorch"]["tokens_a_second"]}
