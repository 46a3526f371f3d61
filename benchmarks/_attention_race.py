"""Times tilepick's `attention` beside other forms of one call, as a network runs them."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks._attention_calls import AttentionCall
from benchmarks._environment import variable_set
from benchmarks._network_race import network_us, replay_of
from benchmarks._pytorch import serving_from
from tilepick.integrations import torch as ours
from tilepick.selection.select import forget_models

# From Q, K and V to the output.
Form = Callable[..., Any]


class Raced(NamedTuple):
    time_us: float
    peers_us: dict[str, float]
    differences: dict[str, float]  # the norm of ours less the peer's, over that of the peer's


@contextmanager
def every_call_served(calls: Sequence[AttentionCall], model: Path | None) -> Iterator[None]:
    """With the calls' kernels built side by side."""
    try:
        with serving_from(model), variable_set("TILEPICK_ALWAYS", "1"):
            forget_models()
            layer = torch.nn.Linear(8, 8, device="cuda", dtype=torch.bfloat16)
            ours.warm_up(layer, [], attention=[call.problem for call in calls])
            yield
    finally:
        forget_models()


def is_served(call: AttentionCall) -> bool:
    ours.stats(reset=True)
    ours.attention(*call.operands()[0], **call.options())
    return bool(ours.stats()["run"])


def race(call: AttentionCall, peers: Mapping[str, Form]) -> Raced:
    """A peer that refuses the call is left out."""
    operands, forms = call.operands(), dict[str, Form](tilepick=partial(ours.attention, **call.options()))

    def result(form: Form) -> Any:
        # The first queries may be padding, for which cuDNN's result means nothing.
        return form(*operands[0])[:, :, call.queries // 4 :].float()

    own, differences = result(forms["tilepick"]), {}
    for name, form in peers.items():
        with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
            theirs = result(form)
            forms[name], differences[name] = form, float((own - theirs).norm() / theirs.norm())
    replays = {name: [replay_of(partial(_launch, form), operands)] for name, form in forms.items()}
    times = network_us(replays, len(operands))
    return Raced(times.pop("tilepick"), times, differences)


def _launch(form: Form, operands: Sequence[Any]) -> Any:
    return form(*operands)
