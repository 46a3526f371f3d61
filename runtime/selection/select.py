"""The run-time entry points, and the caches behind them."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tilepick.devices.lookup import DeviceLike
from tilepick.errors import InputError, unknown
from tilepick.kernel import Kernel, Pick
from tilepick.locks import ForkSafeLock
from tilepick.ops.fmha.problem import Attention
from tilepick.ops.gemm.problem import Gemm
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem
from tilepick.selection.locate import MODEL_VARIABLE, ModelLike
from tilepick.selection.overrides import Overrides
from tilepick.selection.problem_log import log_picks
from tilepick.selection.resolve import resolve_op, resolve_selector
from tilepick.selection.selector import Selector

_MOST_SELECTORS = 64
# Sizes that the two ops' own functions have no argument for take their defaults.
_OTHER_GEMM_SIZES = tuple(Gemm.defaults[name] for name in Gemm.size_fields[4:])
_OTHER_ATTENTION_SIZES = tuple(Attention.defaults[name] for name in Attention.size_fields[7:])

# os.environ.get takes longer than the whole of a cached pick, so read the dict behind it where there is one.
_environment: Any = getattr(os.environ, "_data", os.environ)
_MODEL_KEY: Any = getattr(os.environ, "encodekey", str)(MODEL_VARIABLE)


class _State:
    """The caches are replaced whole when pins change, so a pick in flight leaves no stale answer behind."""

    def __init__(self, overrides: Overrides, warned: set[str]) -> None:
        self.overrides, self.warned = overrides, warned
        self.selectors: dict[Any, Selector] = {}
        self.ops: dict[Any, Op] = {}


_state = _State(Overrides(), set())
_lock = ForkSafeLock()


def select_kernel(
    m: int,
    n: int,
    k: int,
    *,
    dtype: str | None = None,
    layout: str | None = None,
    batch: int = 1,
    epilogue: str | None = None,
    device: DeviceLike | None = None,
    model: ModelLike | None = None,
) -> Pick:
    """Return the fastest kernel that can compute C[m, n] = A[m, k] · B[k, n].

    `dtype` and `layout` default to fp16 and rcr, or to the model's own where it has just one. `epilogue` is
    as for `Gemm`. `device` is a preset or a description file, and defaults to this machine's. `model` is a
    folder; it defaults to $TILEPICK_MODEL, then the model last trained for the device, then the shipped one,
    then an estimate.

    Raises NoKernelError when no kernel in the pool can run the problem.

    >>> select_kernel(4096, 4096, 4096, device="h100").traits["tile_m"] >= 128
    True
    """
    # `select`, unrolled for the usual case, which takes a fraction of its time.
    try:
        selector = _state.selectors[
            "gemm", (dtype, layout, epilogue), device, model, _environment.get(_MODEL_KEY)
        ]
    except (KeyError, TypeError):
        pass
    else:
        answer = selector.answer
        if (
            pick := answer(m, n, k, batch, *_OTHER_GEMM_SIZES)
            if _OTHER_GEMM_SIZES
            else answer(m, n, k, batch)
        ):
            return pick
    return select(
        "gemm",
        m=m,
        n=n,
        k=k,
        batch=batch,
        dtype=dtype,
        layout=layout,
        epilogue=epilogue,
        device=device,
        model=model,
    )


def select_attention_kernel(
    batch: int,
    heads: int,
    seqlen_q: int,
    seqlen_k: int,
    head_dim: int,
    *,
    kv_heads: int | None = None,
    v_dim: int | None = None,
    causal: bool | str | None = None,
    dtype: str | None = None,
    layout: str | None = None,
    device: DeviceLike | None = None,
    model: ModelLike | None = None,
) -> Pick:
    """Return the fastest kernel that can compute forward attention.

    `kv_heads` defaults to `heads`, and `v_dim` to `head_dim`. `causal` is False, "top_left" (PyTorch's
    `is_causal`) or "bottom_right" (FlashAttention's `causal`, and the meaning of True). `causal`, `dtype` and
    `layout` default to False, fp16 and bshd, or to the model's own where it has just one. `device` and
    `model` are as for `select_kernel`.

    Raises NoKernelError when no kernel in the pool can run the problem.

    >>> select_attention_kernel(1, 32, 1, 65536, 128, kv_heads=8, device="h100").traits["split_blocks"] > 0
    True
    """
    kv = heads if kv_heads is None else kv_heads
    v = head_dim if v_dim is None else v_dim
    sizes, variant = (
        (batch, heads, seqlen_q, seqlen_k, head_dim, kv, v, *_OTHER_ATTENTION_SIZES),
        (dtype, causal, layout),
    )
    if type(heads) is type(kv) is int and kv > 0 and not heads % kv:
        try:
            selector = _state.selectors["fmha", variant, device, model, _environment.get(_MODEL_KEY)]
        except (KeyError, TypeError):
            pass
        else:
            if pick := selector.answer(*sizes):
                return pick
    fields = dict(zip(Attention.size_fields, sizes, strict=True))
    return select("fmha", **fields, dtype=dtype, mask=causal, layout=layout, device=device, model=model)


def select(
    op: Op | str, /, *, device: DeviceLike | None = None, model: ModelLike | None = None, **fields: object
) -> Pick:
    """Return the fastest kernel of any op for the problem with these fields. Its `config` has its settings.

    A variant field that is left out takes the model's only value, or else its default. `device` and `model`
    are as for `select_kernel`.

    >>> select("gemm", m=16, n=4096, k=4096, dtype="bf16", device="h100").config["dtype"]
    'bf16'
    """
    kind = _op_for(op, device, model).problem
    variant = tuple([fields.pop(name, None) for name in kind.variant_fields])
    sizes: Any = tuple([fields.pop(name, kind.defaults.get(name)) for name in kind.size_fields])
    if fields:
        raise unknown(f"{kind.op} field", min(fields), kind.size_fields + kind.variant_fields)
    # Before the cache is asked: 64.0 and True equal ints as keys, but are not sizes.
    if all(type(size) is int for size in sizes):
        with suppress(KeyError, TypeError):
            return _state.selectors[_key(op, variant, device, model)].picks[sizes]
    sizes = kind.checked_sizes(sizes)
    selector = selector_for(op, variant, device, model)
    return selector.picks.get(sizes) or selector.pick(sizes)


def select_for(op: Op, problem: Problem, device: DeviceLike | None, model: ModelLike | None) -> Pick:
    """Pick for a problem through the public function, so that what is scored is what users get."""
    return select(op, **problem.as_dict(), device=device, model=model)


def _op_for(op: Op | str, device: DeviceLike | None, model: ModelLike | None) -> Op:
    if isinstance(op, Op):
        return op
    ops, key = _state.ops, (op, device, model, _environment.get(_MODEL_KEY))
    try:
        return ops[key]
    except KeyError:
        if len(ops) >= _MOST_SELECTORS:
            ops.clear()
        with _lock:
            return ops.setdefault(key, resolve_op(op, device, model))
    except TypeError:
        return resolve_op(op, device, model)


def _key(op: Op | str, variant: Sequence[object], device: object, model: object) -> tuple[object, ...]:
    # Two declarations of one op are equal as ops, and may still differ in their fields.
    return op if isinstance(op, str) else op.problem, variant, device, model, _environment.get(_MODEL_KEY)


def selector_for(
    op: Op | str, variant: Sequence[object], device: DeviceLike | None, model: ModelLike | None
) -> Selector:
    state, key = _state, _key(op, variant, device, model)
    try:
        return state.selectors[key]
    except KeyError:
        hashable = True
    except TypeError:
        hashable = False
    with _lock:
        selector = resolve_selector(
            resolve_op(op, device, model), variant, device, model, state.overrides, state.warned
        )
        log_picks(selector)
        if len(state.selectors) >= _MOST_SELECTORS:
            state.selectors.clear()
        return state.selectors.setdefault(key, selector) if hashable else selector


def generation() -> object:
    """Return a value that changes whenever picks may have, for callers that keep what they were told."""
    return _state, _environment.get(_MODEL_KEY)


def pin(problem: Problem, kernel: str | Kernel) -> None:
    """Makes a kernel the pick for one problem, in this process. The pick fails if it cannot run it."""
    if not isinstance(problem, Problem):
        raise InputError(f"pin takes a problem, such as tilepick.Gemm(m, n, k), not {problem!r}")
    _add(Overrides(pinned={problem: _name(kernel)}))


def deny(kernel: str | Kernel) -> None:
    """Keeps a kernel from being picked, in this process."""
    _add(Overrides(denied=frozenset([_name(kernel)])))


def reset() -> None:
    """Drops pins, denials and cached picks. Models are read from disk again when next needed."""
    global _state
    with _lock:
        _state = _State(Overrides(), set())


def forget_models() -> None:
    """Drop cached models and picks, but keep pins and denials."""
    _add(Overrides())


def _add(overrides: Overrides) -> None:
    global _state
    with _lock:
        _state = _State(overrides.on_top_of(_state.overrides), _state.warned)


def _name(kernel: str | Kernel) -> str:
    if not isinstance(kernel, str | Kernel):
        raise InputError(f"a kernel or its name is wanted, not {kernel!r}")
    return kernel if isinstance(kernel, str) else kernel.name
