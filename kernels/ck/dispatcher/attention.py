"""Forward attention through dispatcher/python/fmha_utils.py."""

import json
import math
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tilepick.devices.description import Device
from tilepick.features.names import ck_fmha
from tilepick.kernel import Kernel, Rule
from tilepick.kernels.ck.dispatcher.bridge import Case, Launch, normal_values, rows_to_check
from tilepick.kernels.ck.dispatcher.checkout import Checkout
from tilepick.kernels.harness.encoding import Array
from tilepick.kernels.ops.fmha.operands import measuring_scale, shapes
from tilepick.kernels.ops.fmha.oracle import ORACLE
from tilepick.ops.fmha.problem import Attention
from tilepick.ops.problem import Variant

_MASK_TYPES = {"none": 0, "top_left": 1, "bottom_right": 2}
_PLAIN = {"mode": "batch", "bias": "no", **dict.fromkeys(("lse", "dropout", "logits", "sink"), False)}
_SCORES_AT_ONCE = 1 << 24


class AttentionBridge:
    dtypes: Sequence[str] = ("fp16", "bf16", "fp32")
    defaults: Mapping[str, str] = {"layout": "bhsd"}  # as in CK's own results

    def configs(self, ck: Checkout, arch: str, variant: Variant, sweep: dict[str, Any] | None) -> list[Any]:
        dtype, mask, _ = variant
        given = sweep or {}
        # CK lists one causal kernel, as top_left. The same code serves both alignments, under either name.
        fixed = _PLAIN | {"data_type": dtype, "mask": "no" if mask == "none" else "top_left"}
        traits = given.get("trait_config", {}) | {name: {"values": [value]} for name, value in fixed.items()}
        sizes = [tuple(pair) for pair in given["restrict_hdims"]] if "restrict_hdims" in given else None
        with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            json.dump({"variant": "fwd", "trait_config": traits}, file)
            file.flush()
            listed = ck.module("fmha.instance_gen").expand_sweep(
                file.name, arch, 0, mode="rules", restrict_hdims=sizes
            )
        return [replace(config, mask=mask) for config in listed] if mask == "bottom_right" else listed

    def pool(self, kernels: list[Kernel]) -> list[Kernel]:
        """Add rules on head sizes.

        A padded kernel runs any smaller head, but like CK we leave that to the smallest size that can.

        One kernel is spared the rule, so that even a small spread of the pool covers every head size.
        """
        plain = [kernel for kernel in kernels if not ck_fmha.beyond_plain_attention(kernel.traits)]
        padded = [kernel for kernel in plain if all(kernel.traits[pad] for pad in ck_fmha.PADS)]
        general, sizes = max(padded, key=_head, default=None), sorted(set(map(_head, padded)))

        def narrowed(kernel: Kernel) -> Kernel:
            own = _head(kernel)
            rules = [
                Rule(f"(head_dim > {q}) + (v_dim > {v}) > 0", "CK has kernels for smaller heads")
                for q, v in sizes
                if q <= own[0] and v <= own[1] and (q, v) != own
            ]
            return replace(kernel, rules=(*kernel.rules, *rules))

        return [kernel if kernel is general else narrowed(kernel) for kernel in plain]

    def build(self, ck: Checkout, config: Any, scratch: Path) -> Path | str:
        (result,) = ck.module("fmha_utils").setup_multiple_fmha_dispatchers(
            [config], output_dir=scratch, max_workers=1
        )
        # Its own message is the first 200 characters, which seldom reach the compiler's error.
        logs = "".join(log.read_text(errors="replace") for log in sorted(scratch.rglob("*.o.err")))
        return Path(result.library_path) if result.success else logs or str(result.error)

    def case(self, problem: Attention, device: Device, rng: np.random.Generator) -> Case:
        p = problem
        q, k, v = (normal_values(shape, p.dtype, device, rng) for shape in shapes(p)[:3])
        # CK scales by 1/√head_dim whatever it is told, so the rest of the measuring scale goes into Q.
        q *= round(measuring_scale(p) * math.sqrt(p.head_dim))
        flops = 2 * p.batch * p.heads * p.seqlen_q * p.seqlen_k * (p.head_dim + p.v_dim)
        rows = rows_to_check(p.seqlen_q, flops, rng)
        stored = [np.ascontiguousarray(_swapped(tensor, p)) for tensor in (q, k, v)]
        return Case(stored, rows, _attention(p, q, k, v, rows), ORACLE.outputs(p)["o"].tolerance)

    def launch(self, ck: Checkout, library: Path, arch: str, problem: Attention, case: Case) -> Launch:
        p, utils = problem, ck.module("fmha_utils")
        runner = utils.FmhaRunner.from_library(str(library), arch)
        result = runner.run(
            *case.inputs,
            utils.FmhaProblem(p.batch, p.heads, p.kv_heads, p.seqlen_q, p.seqlen_k, p.head_dim, p.v_dim),
            mask_type=_MASK_TYPES[p.mask],
            window_right=-1 if p.mask == "none" else 0,
            data_type=p.dtype,
            perm=int(p.layout == "bhsd"),
        )
        runner.cleanup()
        if not result.success:
            return Launch(None, status="crashed", reason=result.error)
        # It gives the array bhsd's shape, whichever order the kernel wrote it in.
        return Launch(_swapped(result.output.reshape(ORACLE.outputs(p)["o"].shape), p), result.time_ms)


def _head(kernel: Kernel) -> tuple[int, int]:
    return kernel.traits["hdim_q"], kernel.traits["hdim_v"]


def _swapped(tensor: Array, p: Attention) -> Array:
    """Transpose a tensor from bhsd to the problem's layout, or back."""
    return tensor.swapaxes(1, 2) if p.layout == "bshd" else tensor


def _attention(p: Attention, q: Array, k: Array, v: Array, rows: Array) -> Array:
    """Compute attention in bhsd, for some queries of every head. A query that sees no key gives zeros."""
    output = np.empty((p.batch, p.heads, len(rows), p.v_dim), np.float32)
    group, keys = p.heads // p.kv_heads, np.arange(p.seqlen_k)
    step = max(_SCORES_AT_ONCE // (group * p.seqlen_k), 1)
    for start in range(0, len(rows), step):
        queries = rows[start : start + step]
        visible = keys <= queries[:, None] + p.diagonal
        for sequence, head in np.ndindex(p.batch, p.kv_heads):
            heads = slice(head * group, (head + 1) * group)
            scores = q[sequence, heads][:, queries] @ k[sequence, head].T / math.sqrt(p.head_dim)
            scores = np.where(visible, scores, np.float32(-1e30))
            weights = np.exp(scores - scores.max(axis=-1, keepdims=True)) * visible
            totals = np.maximum(weights.sum(axis=-1, keepdims=True), 1)
            output[sequence, heads, start : start + step] = weights @ v[sequence, head] / totals
    return output
