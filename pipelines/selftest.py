"""Proves that a machine can measure: builds, launches, verifies and times a few kernels of each kind."""

from collections.abc import Iterator, Sequence
from contextlib import closing

from tilepick.datagen.shapes import ShapeRequest, problems_in
from tilepick.datagen.sweep.pools import spread
from tilepick.errors import DeviceError
from tilepick.kernel import Kernel
from tilepick.kernels.backends import open_runner
from tilepick.kernels.runner import Build, Measurement, Runner, Timing
from tilepick.ops.estimate import roofline_us
from tilepick.ops.lookup import get_op, op_names
from tilepick.ops.op import Op, variant_in_each_dtype
from tilepick.ops.problem import Problem, Variant
from tilepick.pipelines.doctor import Finding

# The first dtype gets the most; the others only have to show that their format is right.
_KERNELS, _KERNELS_OF_OTHER_DTYPES = 6, 2
# Enough work to span several tiles and steps, and little enough for one CPU core.
_FLOPS = 3e7
# Datasheet rates are rough and caches help, but no true time is this far below the roofline.
_IMPOSSIBLE_SPEEDUP = 20


def selftest(backend: str | None, jobs: int) -> Iterator[Finding]:
    """Yield a finding for each op in each dtype that the device has kernels for."""
    for op in map(get_op, op_names()):
        if backend == "torch" and not op.vendor_prefix:
            continue
        try:
            with closing(open_runner(op, backend)) as runner:
                for index, variant in enumerate(_variants(runner)):
                    kernels = spread(runner.pool(variant), _KERNELS_OF_OTHER_DTYPES if index else _KERNELS)
                    yield _try(runner, variant, kernels, jobs)
        except (DeviceError, MemoryError) as error:
            yield Finding(f"{op.name} selftest", False, True, str(error))


def _variants(runner: Runner) -> list[Variant]:
    variants = variant_in_each_dtype(runner.op, runner.device).values()
    return [variant for variant in variants if runner.pool(variant)]


def _try(runner: Runner, variant: Variant, kernels: Sequence[Kernel], jobs: int) -> Finding:
    subject = f"{runner.op.name} {variant[runner.op.problem.variant_fields.index('dtype')]} selftest"
    try:
        return Finding(subject, True, True, _prove(runner, variant, kernels, jobs))
    except DeviceError as error:
        return Finding(subject, False, True, " ".join(str(error).split()))


def _prove(runner: Runner, variant: Variant, kernels: Sequence[Kernel], jobs: int) -> str:
    # A tile that is too large for this device is no fault of the machine.
    builds = [build for build in runner.build(kernels, jobs) if build.status != "unsupported"]
    for build in builds:
        _require_ok(build.kernel.name, build)
    candidates = problems_in(None, [ShapeRequest(runner.op, variant, runner.device)])
    results: list[Measurement] = []
    for problem, able in _cover(runner.op, candidates, [build.kernel for build in builds]):
        floor = roofline_us(runner.op, runner.device, problem) / _IMPOSSIBLE_SPEEDUP
        for result in runner.measure(problem, able, Timing()):
            _require_ok(f"{result.kernel} on {problem}", result)
            if (result.time_us or 0) < floor:
                raise DeviceError(f"{result.kernel} was timed at {result.time_us:.2g} µs; the timer is wrong")
            results.append(result)
    if not results:
        raise DeviceError(f"no kernel fits {runner.device}; `tilepick build` says why")
    times = [result.time_us or 0 for result in results]
    return (
        f"{len({result.kernel for result in results})} kernels built, verified and timed: "
        f"{min(times):.1f} to {max(times):.1f} µs, error up to {max(r.error or 0 for r in results):.1g}"
    )


def _require_ok(what: str, outcome: Build | Measurement) -> None:
    if outcome.status != "ok":
        raise DeviceError(f"{what}: {outcome.status}, {outcome.reason}")


def _cover(
    op: Op, problems: Sequence[Problem], kernels: Sequence[Kernel]
) -> Iterator[tuple[Problem, list[Kernel]]]:
    """Yield modest problems, each with the kernels that can run it, until every kernel has had one."""
    waiting = set(kernels)
    for problem in sorted(problems, key=lambda p: max(op.flops(p) / _FLOPS, _FLOPS / op.flops(p))):
        if any(kernel.supports(problem) for kernel in waiting):
            able = [kernel for kernel in kernels if kernel.supports(problem)]
            waiting -= set(able)
            yield problem, able
