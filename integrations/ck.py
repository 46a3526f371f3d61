"""Writes classic Composable Kernel instances as C++ with an `extern "C"` entry."""

import os
from pathlib import Path
from typing import Any

from tilepick.integrations._ck_instances import instance_name
from tilepick.integrations.export.ck_cpp import instance_source, library_source
from tilepick.selection.model_folder import ModelFolder
from tilepick.selection.select import selector_for
from tilepick.selection.selector import TreeSelector

__all__ = ["render_instance", "render_model"]


def render_instance(instance: Any, *, bias: str | None = None, prefix: str = "tilepick") -> str:
    """Return a source whose entry, `{prefix}_gemm`, runs one instance.

    An instance is a name, a `CKGemmOperation`, or Inductor's pair of `op` and `kBatch`. With `bias` as "row"
    or "column", the entry computes alpha · A · B + beta · bias.
    """
    return instance_source(instance_name(instance), bias, prefix)


def render_model(
    model: str | os.PathLike[str],
    *,
    dtype: object = None,
    layout: str | None = None,
    bias: str | None = None,
    prefix: str = "tilepick",
) -> str:
    """Return a source with a model's instances for one dtype and layout, whose entry runs the one that it
    picks.
    """
    folder = ModelFolder(Path(model))
    given = {"dtype": dtype, "layout": layout}
    variant = tuple(given.get(name) for name in folder.op.problem.variant_fields)
    selector = selector_for(folder.op, variant, folder.device, folder.path)
    assert isinstance(selector, TreeSelector)
    return library_source(selector, bias, prefix)
