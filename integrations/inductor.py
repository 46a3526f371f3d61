"""Lets PyTorch Inductor autotune only a model's best Triton GEMM configurations or CK instances."""

import os
import warnings
from collections.abc import Callable, Collection, Iterable
from functools import wraps
from importlib import import_module
from typing import Any, TypeVar

from tilepick.dtypes import canonical_dtype
from tilepick.errors import InputError, NoKernelError, TilepickWarning, unknown
from tilepick.integrations._ck_instances import best_instances, kernel_of, written_dtype
from tilepick.integrations._configs import DEFAULT_TOP, check_top
from tilepick.models import Ranker, load_ranker
from tilepick.ops.gemm.problem import Gemm, output_dtype

__all__ = ["install_ck_ranking", "install_triton_ranking", "top_ck_instances"]

_Instance = TypeVar("_Instance")
_ModelLike = Ranker | str | os.PathLike[str]
_DEFAULT_CK_TOP = 10
_GenOps = Callable[[Any], list[Any]]
_CK_TEMPLATES = (
    ("ck_universal_gemm_template", "CKGemmTemplate", "ck_max_profiling_configs"),
    ("ck_tile_universal_gemm_template", "CKTileGemmTemplate", "ck_tile_max_profiling_configs"),
)


def top_ck_instances(
    instances: Iterable[_Instance],
    problem: Gemm,
    model: _ModelLike,
    top: int = _DEFAULT_CK_TOP,
    *,
    out_dtype: object = None,
    symbolic: Collection[str] = (),
) -> list[_Instance]:
    """Return the `top` instances that fit the problem, fastest first by the model; empty if none fits.

    An instance is a classic name, a `CKGemmOperation`, a `CKTileGemmOperation`, or Inductor's pair of `op`
    and `kBatch`. `model` is a folder or a loaded ranker.

    `out_dtype` is C's, by default the problem's (fp16 for 8-bit floats). `symbolic` names
    the sizes, such as "m", that are unknown until run time: they pass every check, and the problem's values
    for them serve only to rank. Raises NoKernelError if the model lacks the problem's dtype and layout.
    """
    check_top(top)
    if not isinstance(problem, Gemm):
        raise InputError(f"the problem must be a tilepick.Gemm, not {problem!r}")
    for size in symbolic:
        if size not in Gemm.size_fields:
            raise unknown("symbolic size", size, Gemm.size_fields)
    written = canonical_dtype(out_dtype) if out_dtype else output_dtype(problem.dtype)
    offered = [instance for instance in instances if written_dtype(kernel_of(instance)) == written]
    return best_instances(offered, problem, _ranker(model), top, symbolic)


def install_ck_ranking(model: _ModelLike, top: int | None = None) -> Callable[[], None]:
    """Makes Inductor's two CK GEMM templates, classic and tile, use the model. Returns an undo function.

    An instance must pass Inductor's filter and CK's own checks. `top` defaults to Inductor's
    `rocm.ck_max_profiling_configs` or `rocm.ck_tile_max_profiling_configs`, or to 10. Where the model cannot
    rank a problem, Inductor chooses as before, after a warning.
    """
    if top is not None:
        check_top(top)
    try:
        templates = {
            getattr(import_module(f"torch._inductor.codegen.rocm.{module}"), name): setting
            for module, name, setting in _CK_TEMPLATES
        }
    except ImportError as error:
        raise InputError(f"Inductor's CK template is missing ({error}); install PyTorch for ROCm") from error
    ranker = _ranker(model)
    originals = {kind: getattr(kind.gen_ops, "_tilepick_original", kind.gen_ops) for kind in templates}
    for kind, setting in templates.items():
        kind.gen_ops = _ranked(originals[kind], setting, ranker, top)

    def uninstall() -> None:
        for kind, original in originals.items():
            kind.gen_ops = original

    return uninstall


def _ranked(original: _GenOps, setting: str, ranker: Ranker, top: int | None) -> _GenOps:
    """Wrap a template's `gen_ops` to rank its instances.

    `setting` is the size of the template's random sample. Without one, it lists all that fit.
    """
    from torch._inductor import config

    @wraps(original)
    def gen_ops(template: Any) -> list[Any]:
        count = top or getattr(config.rocm, setting) or _DEFAULT_CK_TOP
        with config.patch({f"rocm.{setting}": None}):
            fitting = original(template)
        if not fitting:
            return []
        try:
            problem, symbolic = _problem(template)
            return best_instances(fitting, problem, ranker, count, symbolic)
        except (InputError, NoKernelError) as error:
            warnings.warn(f"Inductor samples CK instances itself: {error}", TilepickWarning, stacklevel=2)
            return original(template)

    gen_ops.__dict__["_tilepick_original"] = original
    return gen_ops


def install_triton_ranking(
    model: str | os.PathLike[str] | None = None, top: int = DEFAULT_TOP
) -> Callable[[], None]:
    """Makes max-autotune try only the `top` best of its Triton GEMM configurations. Returns an undo function.

    It replaces Inductor's choices handler, so call it in the thread that compiles. `model` is a folder, by
    default the one that `select_kernel` uses. ATen and other back ends remain candidates. Where the model
    cannot rank a problem, Inductor tries everything, after a warning.
    """
    check_top(top)
    try:
        from tilepick.integrations._inductor_choices import install
    except ImportError as error:
        raise InputError(f"Inductor is missing ({error}); run `pip install torch`") from error
    return install(model, top)


def _ranker(model: _ModelLike) -> Ranker:
    return model if isinstance(model, Ranker) else load_ranker(model)


def _problem(template: Any) -> tuple[Gemm, list[str]]:
    """Return a template's problem, and the names of its symbolic sizes."""
    a, b, c = (node.get_layout() for node in (*template.input_nodes[:2], template.output_node))
    sizes = {"m": a.size[-2], "n": b.size[-1], "k": a.size[-1], "batch": c.size[0] if len(c.size) == 3 else 1}
    symbolic = [name for name, size in sizes.items() if not (isinstance(size, int) or size.is_Integer)]
    m, n, k, batch = (_traced(size) if name in symbolic else int(size) for name, size in sizes.items())
    layout = "".join("r" if tensor.stride[-1] == 1 else "c" for tensor in (a, b, c))
    return Gemm(m, n, k, batch, a.dtype, layout), symbolic


def _traced(size: Any) -> int:
    """Return the value that a symbolic size had when the graph was traced."""
    from torch._inductor.virtualized import V

    sizes = V.graph.sizevars
    hint = getattr(sizes, "optimization_hint", None) or sizes.size_hint  # the older name
    return int(hint(size, fallback=4096))
