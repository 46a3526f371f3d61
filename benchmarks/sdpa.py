"""`attention` beside PyTorch's default SDPA: with tilepick's kernels always, and as it serves by default."""

from collections.abc import Sequence
from functools import partial
from statistics import geometric_mean
from typing import Annotated, Any

from benchmarks._attention_calls import MASKED, PLAIN, AttentionCall, attention_calls
from benchmarks._options import Model, Seed, count_of
from benchmarks._pytorch import place, serving_from
from tilepick.errors import DeviceError


def run(
    *, problems: Annotated[int, count_of("calls to draw")] = 270, model: Model = None, seed: Seed = 0
) -> dict[str, Any]:
    where = place()
    if not where.on_gpu:
        raise DeviceError("this suite needs a GPU that PyTorch can use; run `tilepick doctor`")
    from benchmarks._attention_race import every_call_served, is_served

    calls = attention_calls(problems, seed)
    with every_call_served(calls, model):
        rows = [_row(call) for call in calls]
    with serving_from(model):
        rows = [row | {"served": is_served(call)} for call, row in zip(calls, rows, strict=True)]
    facts = where.facts() | {"dtype": "bfloat16 and float16"}
    return facts | {"problems": dict(zip(map(str, calls), rows, strict=True))} | summary(rows)


def _row(call: AttentionCall) -> dict[str, Any]:
    from torch.nn.functional import scaled_dot_product_attention

    from benchmarks._attention_race import Form, race

    group = call.heads // call.kv_heads
    theirs: Form = partial(scaled_dot_product_attention, **call.options())
    forms = {"as given": theirs}
    if group > 1 and call.kind in MASKED:
        # What transformers does with a mask. PyTorch's time is that of its better form.
        forms["repeated"] = lambda q, k, v: theirs(
            q, k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
        )
    raced = race(call, forms)
    return {
        "kind": call.kind,
        "time_us": raced.time_us,
        "pytorch_us": min(raced.peers_us.values()),
        "error": max(raced.errors.values()),
        "bound": raced.bound,
    }


def summary(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Speed-ups by kind of call. By default, a call that is left to PyTorch counts as 1."""
    groups = {kind: [row for row in rows if row["kind"] == kind] for kind in (*PLAIN, *MASKED)}
    result = {}
    for name, group in (groups | {"all": list(rows)}).items():
        always = [row["pytorch_us"] / row["time_us"] for row in group]
        default = [ratio if row["served"] else 1 for ratio, row in zip(always, group, strict=True)]
        if group:
            result[name] = {
                "calls": len(group),
                "served": sum(row["served"] for row in group),
                "always": {"geomean": geometric_mean(always), "worst": min(always)},
                "default": {"geomean": geometric_mean(default), "worst": min(default)},
            }
    return result
