"""GEMMs for comparing with other libraries."""

from collections.abc import Collection

from tilepick.datagen.shapes import ShapeRequest
from tilepick.datagen.shapes.gemm import wide
from tilepick.datagen.shapes.sampling import log_uniform
from tilepick.ops.estimate import roofline_us
from tilepick.ops.gemm.problem import Gemm

_LARGEST_M = 16384
_LONGEST_US = 5000


def unseen_gemms(
    request: ShapeRequest, count: int, seen: Collection[tuple[int, ...]], step: int = 1
) -> list[Gemm]:
    """m is log-uniform. (n, k) are drawn as for the `wide` set, are multiples of `step`, and are not `seen`.

    Where a problem would take too long its (n, k) is drawn again, so that large m keep their share.
    """
    rng, problems = request.generator(), []
    rng.seed(rng.random())  # `wide` starts from the same state
    pairs = ((p.as_dict()["n"], p.as_dict()["k"]) for p in wide(request))
    for _ in range(count):
        m = log_uniform(rng, 1, _LARGEST_M)
        for n, k in pairs:
            problem = Gemm(m, n, k, 1, *request.variant)
            affordable = roofline_us(request.op, request.device, problem) <= _LONGEST_US
            if affordable and not (n % step or k % step) and (n, k) not in seen:
                problems.append(problem)
                break
    return problems
