"""tilepick's attention kernels beside SDPA's FlashAttention and cuDNN back ends, on real models' heads."""

import random
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated, Any

from benchmarks._attention_calls import HEADS, AttentionCall
from benchmarks._options import Model, Seed, count_of
from benchmarks._pytorch import place
from tilepick.devices.discovery import local_device
from tilepick.errors import DeviceError
from tilepick.ops.fmha import OP
from tilepick.selection.select import select_for

_PEERS = {"flash": "FLASH_ATTENTION", "cudnn": "CUDNN_ATTENTION"}
_HEADLINE = AttentionCall("causal", "bfloat16", 4, 32, 8, 128, 4096, 4096)
_PROMPTS, _MOST_TOKENS = (512, 1024, 2048, 4096, 8192, 16384), 16384
_CACHES, _DECODE_BATCHES = (512, 2048, 8192, 32768), (1, 8, 64)


def run(
    *,
    problems: Annotated[int | None, count_of("calls of prefill, and of decode. Default: all")] = None,
    model: Model = None,
    seed: Seed = 0,
) -> dict[str, Any]:
    where = place()
    import torch

    if not (where.on_gpu and torch.version.cuda):
        raise DeviceError("this suite needs an NVIDIA GPU that PyTorch can use; run `tilepick doctor`")
    from benchmarks._attention_race import every_call_served

    sets = {name: calls[:problems] for name, calls in calls_by_set(seed).items()}
    with every_call_served([call for calls in sets.values() for call in calls], model):
        rows = {name: {str(call): _row(call, model) for call in calls} for name, calls in sets.items()}
    return where.facts() | {
        "dtype": "bfloat16",
        "cudnn": torch.backends.cudnn.version(),
        "picks": ", ".join(sorted({row["source"] for own in rows.values() for row in own.values()})),
        "problems": rows,
        **{name: summary(list(rows[name].values())) for name in sets},
    }


def calls_by_set(seed: int) -> dict[str, list[AttentionCall]]:
    """Every model at every length, shuffled. A prompt's batch is drawn."""
    rng, models = random.Random(seed), [heads for heads in HEADS if heads[-1] >= 64]
    prefill = []
    for kind, heads, length in product(("causal", "full"), models, _PROMPTS):
        batch = rng.choice([batch for batch in (1, 2, 4, 8, 16) if batch * length <= _MOST_TOKENS])
        prefill.append(AttentionCall(kind, "bfloat16", batch, *heads, length, length))
    steps = product(_DECODE_BATCHES, models, _CACHES)
    decode = [AttentionCall("decode", "bfloat16", batch, *heads, 1, keys) for batch, heads, keys in steps]
    decode = [call for call in decode if call.has_a_small_cache]
    rng.shuffle(prefill)
    rng.shuffle(decode)
    return {"prefill": prefill, "decode": decode, "headline": [_HEADLINE]}


def summary(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Speed-ups over each peer, on the problems that the peer can run. A wrong pick does not count."""
    timed = [row for row in rows if row["status"] == "ok"]
    result: dict[str, Any] = {"problems": len(rows), "failed": len(rows) - len(timed)}
    if timed:
        result["peak_tflops"] = max(row["tflops"] for row in timed)
    for peer in _PEERS:
        ratios = [row[f"{peer}_us"] / row["time_us"] for row in timed if row[f"{peer}_us"]]
        result[f"over_{peer}"] = {"compared": len(ratios)}
        if ratios:
            result[f"over_{peer}"] |= {
                "geomean": geometric_mean(ratios),
                "worst": min(ratios),
                "best": max(ratios),
            }
    return result


def _row(call: AttentionCall, model: Path | None) -> dict[str, Any]:
    from benchmarks._attention_race import is_served, race

    pick = select_for(OP, call.problem, local_device(), model)
    row: dict[str, Any] = {"kernel": pick.name, "source": pick.source}
    if not is_served(call):
        return row | {"status": "not run"}
    raced = race(call, {peer: partial(_sdpa, backend, call) for peer, backend in _PEERS.items()})
    agrees = all(error <= raced.bound for error in raced.errors.values())
    return row | {
        "status": "wrong" if not agrees else "ok" if raced.errors else "not checked",
        "time_us": raced.time_us,
        "tflops": OP.flops(call.problem) / raced.time_us / 1e6,
        **{f"{peer}_us": raced.peers_us.get(peer) for peer in _PEERS},
        **{f"{peer}_error": each for peer, each in raced.errors.items()},
    }


def _sdpa(backend: str, call: AttentionCall, *operands: Any) -> Any:
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.functional import scaled_dot_product_attention

    with sdpa_kernel(getattr(SDPBackend, backend)):
        return scaled_dot_product_attention(*operands, **call.options())
