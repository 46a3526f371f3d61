"""Which model a candidate has to match, and which kernels it may name."""

import numpy as np

from tilepick.errors import InputError
from tilepick.kernel import Kernel
from tilepick.models.dataset import Dataset
from tilepick.models.ranker import load_pool
from tilepick.models.training.vendor import vendor_rows
from tilepick.pipelines.retired import retired_among
from tilepick.selection.locate import default_model
from tilepick.selection.model_folder import ModelFolder


def default_for(data: Dataset) -> ModelFolder | None:
    return next(
        filter(None, (default_model(data.op, data.device, variant) for variant in data.variants)), None
    )


def of_same_kernels(model: ModelFolder, data: Dataset) -> bool:
    """Whether a model shares a kernel, or one of the op's kernel sources, with the data.

    After an op file is edited, its kernels are other ones under the same names.
    """
    ours, theirs = data.provenance.get("source"), model.manifest.get("provenance", {}).get("source")
    if data.op.is_declared and ours and theirs and set(ours) != set(theirs) and "+" not in ours[0]:
        return False

    def kind(kernel: Kernel) -> object:
        family = kernel.traits.get("family")
        return family if data.op.source_of(family) else kernel.name

    kinds = set(map(kind, data.kernels))
    return any(kind(kernel) in kinds for variant in model.variants for kernel in load_pool(model, variant))


def without_retired(data: Dataset) -> Dataset:
    """Drops the rows of kernels that have left the pool."""
    # Imported timings are of kernels built elsewhere, whatever their names.
    if not data.provenance.get("driver"):
        return data
    keep = np.ones(len(data), bool)
    for variant in data.variants:
        retired = set(retired_among(data.kernels, data.op, data.device, variant))
        problems = np.array([problem.variant == variant for problem in data.problems])
        kernels = np.array([kernel.name in retired for kernel in data.kernels])
        keep &= ~(problems[data.problem_index] & kernels[data.kernel_index])
    if not keep.any():
        raise InputError("none of the measured kernels is in the pool any more; run `tilepick datagen`")
    return data.with_rows(keep)


def with_own_timings(data: Dataset) -> Dataset:
    """Drops the problems that only the vendor's library has run, where no other pick can be judged."""
    timed = np.zeros(len(data.problems), bool)
    timed[data.problem_index[~vendor_rows(data) & ~np.isnan(data.time_us)]] = True
    if not timed.any():
        raise InputError(
            "--no-vendor needs timings of other kernels than the vendor's; run `tilepick datagen`"
        )
    return data.with_problems(timed)
