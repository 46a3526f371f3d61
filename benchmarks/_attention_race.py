"""Times tilepick's `attention` beside other forms of one call, as a network runs them."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks._attention_calls import AttentionCall
from benchmarks._pytorch import always_serving, serving_from
from benchmarks._timing import launches_of, timer, times_us
from tilepick.integrations import torch as ours
from tilepick.kernels.measuring.torch_answer import Answer, bound_for

# From Q, K and V to the output.
Form = Callable[..., Any]


class Raced(NamedTuple):
    time_us: float
    peers_us: dict[str, float]
    errors: dict[str, float]  # of our result, with each peer's for the reference
    bound: float


@contextmanager
def every_call_served(calls: Sequence[AttentionCall], model: Path | None) -> Iterator[None]:
    """With the calls' kernels built side by side."""
    with serving_from(model), always_serving(True):
        layer = torch.nn.Linear(8, 8, device="cuda", dtype=torch.bfloat16)
        ours.warm_up(layer, [], attention=[call.problem for call in calls])
        yield


def is_served(call: AttentionCall) -> bool:
    ours.stats(reset=True)
    ours.attention(*call.operands()[0], **call.options())
    return bool(ours.stats()["run"])


def race(call: AttentionCall, peers: Mapping[str, Form]) -> Raced:
    """A peer that refuses the call is left out."""
    operands, forms = call.operands(), dict[str, Form](tilepick=partial(ours.attention, **call.options()))

    def result(form: Form) -> Any:
        # The first queries may be padding, for which cuDNN's result means nothing.
        return form(*operands[0])[:, :, call.queries // 4 :]

    own, errors = result(forms["tilepick"]), {}
    for name, form in peers.items():
        with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
            errors[name], forms[name] = Answer([result(form)]).error([own]), form
    clock = timer("cuda").clock({name: launches_of(form, operands) for name, form in forms.items()})
    times = times_us(clock, forms)
    return Raced(times.pop("tilepick"), times, errors, bound_for(operands[0], [own]))
