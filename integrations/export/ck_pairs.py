"""Writes a model's best kernels for each problem as the `--pairs` file of CK's GEMM benchmark."""

import json
import warnings
from collections.abc import Collection, Sequence

from tilepick.errors import InputError, NoKernelError, TilepickWarning
from tilepick.features.names.ck_tile_gemm import dispatcher_name
from tilepick.integrations.export.request import Request
from tilepick.kernel import Kernel
from tilepick.models.ranker import Ranker, load_ranker
from tilepick.ops.gemm.problem import Gemm
from tilepick.ops.problem import Problem

_SIGNATURE = r'\{\n  "\d+x\d+x\d+": \[\n'
_PLAIN_GEMMS = ("gemm", "gemm_universal")


def export(request: Request) -> None:
    pairs = ck_pairs(load_ranker(request.model.path), request.problems, request.top, request.deny)
    request.write(pairs, _SIGNATURE)


def ck_pairs(ranker: Ranker, problems: Sequence[Problem], top: int, denied: Collection[str] = ()) -> str:
    """`{"MxNxK": [names]}`, fastest first. The benchmark refuses a name that its dispatcher lacks."""
    if len({problem.variant for problem in problems}) > 1:
        raise InputError("CK's benchmark runs one dtype and layout; choose them with --dtype and --layout")
    pairs, left_out = {}, []
    for problem in problems:
        if not isinstance(problem, Gemm):
            raise InputError(f"CK's --pairs file is for gemm, and the model is for {problem.op}")
        try:
            kernels = [entry.kernel for entry in ranker.rank(problem)] if problem.batch == 1 else []
        except NoKernelError:
            kernels = []
        names = (dispatcher_name(k.name) for k in kernels if _is_dispatched(k) and k.name not in denied)
        if best := list(dict.fromkeys(names))[:top]:
            pairs[f"{problem.m}x{problem.n}x{problem.k}"] = best
        else:
            left_out.append(problem)
    if not pairs:
        raise InputError("the model has no tile GEMM kernel of CK's for any of the problems; choose another")
    if left_out:
        message = (
            f"left out {len(left_out)} problems that the model has no CK kernel for, such as {left_out[0]}"
        )
        warnings.warn(message, TilepickWarning, stacklevel=2)
    return json.dumps(pairs, indent=2) + "\n"


def _is_dispatched(kernel: Kernel) -> bool:
    traits = kernel.traits
    return traits.get("family") == "ck_tile" and traits["op"] in _PLAIN_GEMMS and traits["split_k"] == 1
