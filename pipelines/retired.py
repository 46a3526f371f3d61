"""Finds kernels that a model or a data folder names, and that tilepick's pools no longer have."""

import warnings
from collections.abc import Iterable, Sequence

from tilepick.devices.description import Device
from tilepick.errors import TilepickWarning
from tilepick.kernel import Kernel
from tilepick.ops.op import Op
from tilepick.ops.problem import Variant
from tilepick.selection.model_folder import ModelFolder
from tilepick.selection.overrides import Overrides
from tilepick.selection.selector import TreeSelector

_SHOWN = 3


def retired_among(kernels: Iterable[Kernel], op: Op, device: Device, variant: Variant) -> list[str]:
    """Name the kernels that have left the pool.

    Kernels of other families, such as CK's or a vendor library, never were in the pool.
    """
    pool = op.pool(device, variant)
    names, families = {kernel.name for kernel in pool}, {kernel.traits.get("family") for kernel in pool}
    return [k.name for k in kernels if k.traits.get("family") in families and k.name not in names]


def retired_in(
    model: ModelFolder, variants: Sequence[Variant] | None = None, op: Op | None = None
) -> list[str]:
    """Name a model's kernels that have left the pool.

    `op` is for a declared op, whose pool only its file knows.
    """
    retired = []
    for variant in variants or model.variants:
        selector = TreeSelector(model, variant, "model", Overrides())
        kernels = map(selector.kernel, range(len(selector.names)))
        retired += retired_among(kernels, op or model.op, model.device, variant)
    return retired


def retirement_notice(model: ModelFolder, retired: Sequence[str]) -> str:
    shown = ", ".join(retired[:_SHOWN]) + (f" and {len(retired) - _SHOWN} more" if retired[_SHOWN:] else "")
    return (
        f"{model.path} names kernels that are no longer in the pool ({shown}); "
        "`tilepick nightly` trains a model without them"
    )


def warn_of_retired(
    model: ModelFolder, variants: Sequence[Variant] | None = None, op: Op | None = None
) -> list[str]:
    if retired := retired_in(model, variants, op):
        warnings.warn(retirement_notice(model, retired), TilepickWarning, stacklevel=1)
    return retired
