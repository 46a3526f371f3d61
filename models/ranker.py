"""The full model, for ranking any list of candidates."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tilepick.errors import InputError, NoKernelError
from tilepick.features.derived import Derived, DerivedOp
from tilepick.features.matrix import Encoder
from tilepick.features.names import describe, parse_name
from tilepick.kernel import Kernel
from tilepick.models import format_1
from tilepick.models.network import Network
from tilepick.models.predictor import Predictor
from tilepick.models.shortlists.predictor import ShortlistPredictor
from tilepick.models.winners.predictor import WinnerPredictor
from tilepick.ops.problem import Problem, Variant
from tilepick.selection.model_folder import ModelFolder
from tilepick.selection.overrides import Overrides
from tilepick.selection.selector import TreeSelector

RANKER_FILE = "ranker.json.gz"
_ENCODER_FIELDS = ("trait_columns", "variant_columns", "signatures", "problem_names", "pair_names")


@dataclass(frozen=True)
class Ranked:
    """A kernel and what the model predicts for it."""

    kernel: Kernel
    time_us: float
    tflops: float


class Ranker:
    """A ranker orders any list of candidates for a problem. Get one from `load_ranker`."""

    def __init__(self, predictor: Predictor, pools: Mapping[Variant, Sequence[Kernel]]) -> None:
        self._predictor, self._pools = predictor, pools
        self._known = {variant: {kernel.name: kernel for kernel in pool} for variant, pool in pools.items()}

    def rank(self, problem: Problem, candidates: Iterable[str | Kernel] | None = None) -> list[Ranked]:
        """Return the candidates that can run the problem, fastest first; by default, the model's own kernels.

        A kernel that the model never saw is ranked from the traits in its name, or from those of a Kernel.
        Raises NoKernelError when no candidate can run the problem.
        """
        op = self._predictor.encoder.op
        if not isinstance(problem, op.problem):
            raise InputError(f"this model ranks kernels for a {op.problem.__name__} problem, not {problem!r}")
        if problem.variant not in self._pools:
            known = ", ".join(map(problem.label, self._pools))
            raise NoKernelError(f"the model has no {problem.label(problem.variant)} kernels; it has {known}")
        if isinstance(candidates, str):
            raise InputError("candidates must be a list of names, not one name")
        offered = self._pools[problem.variant] if candidates is None else candidates
        kernels = list(
            {k.name: k for k in (self._kernel(item, problem.variant) for item in offered)}.values()
        )
        able = [kernel for kernel in kernels if kernel.supports(problem)]
        if not able:
            why = f"; {kernels[0].name}, for one: {kernels[0].refusal(problem)}" if kernels else ""
            raise NoKernelError(f"none of {len(kernels)} candidates can run {problem}{why}")
        (times,) = self._predictor.times_us(problem.variant, np.array([problem.sizes]), able)
        megaflops = op.flops(problem) / 1e6
        ranked = [
            Ranked(kernel, time, megaflops / time) for kernel, time in zip(able, times.tolist(), strict=True)
        ]
        return sorted(ranked, key=lambda entry: entry.time_us)

    def _kernel(self, candidate: str | Kernel, variant: Variant) -> Kernel:
        if isinstance(candidate, Kernel):
            return candidate
        if candidate in self._known[variant]:
            return self._known[variant][candidate]
        if parse_name(str(candidate)):
            return describe(candidate, device=self._predictor.encoder.device)
        raise InputError(
            f"{candidate!r} is not in the model and its name has no traits; pass a tilepick.Kernel"
        )


def load_predictor(folder: ModelFolder) -> Predictor:
    from lightgbm import Booster

    with folder.reading(RANKER_FILE):
        stored = json.loads(folder.read(RANKER_FILE))
        if folder.manifest["format"] == 1:
            stored |= format_1.column_names(folder.fields.stored, stored)
        columns = (stored[name] for name in _ENCODER_FIELDS)
        op = DerivedOp(folder.op, Derived(*stored["derived"])) if stored.get("derived") else folder.op
        encoder = Encoder(op, folder.device, *columns)
        score, scale = (Booster(model_str=stored[name]) for name in ("score", "scale"))
        base = Predictor(encoder, score, scale, Network.from_json(stored["network"]), stored["network_share"])
        if "shortlists" in stored:
            return ShortlistPredictor.from_json(base, stored["shortlists"])
        return WinnerPredictor.from_json(base, stored["winners"]) if "winners" in stored else base


def load_pool(folder: ModelFolder, variant: Variant) -> list[Kernel]:
    selector = TreeSelector(folder, variant, "model", Overrides())
    return [selector.kernel(index) for index in range(len(selector.names))]


def trained_groups(folder: ModelFolder) -> set[tuple[int, ...]]:
    """Return the groups, such as (n, k) pairs, that a model has seen and so cannot be scored on."""
    columns = [folder.op.problem.size_fields.index(name) for name in folder.op.group_fields]
    with folder.reading(RANKER_FILE):
        seen = set(map(tuple, json.loads(folder.read(RANKER_FILE))["earlier_groups"]))
    for variant in folder.variants:
        measured = TreeSelector(folder, variant, "model", Overrides()).measured
        seen |= {tuple(sizes[column] for column in columns) for sizes in measured}
    return seen


def load_ranker(folder: str | os.PathLike[str]) -> Ranker:
    """Opens the model that `tilepick train` wrote to a folder."""
    opened = ModelFolder(Path(folder))
    return Ranker(
        load_predictor(opened), {variant: load_pool(opened, variant) for variant in opened.variants}
    )
