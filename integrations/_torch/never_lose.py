"""Which calls are left to PyTorch for speed. Attention's limits come from `python -m benchmarks sdpa`."""

import json
import os
from collections.abc import Callable, Iterator
from enum import Enum

from tilepick.devices.description import Device
from tilepick.devices.presets import PRESETS
from tilepick.kernel import Kernel, Pick
from tilepick.ops.fmha import OP
from tilepick.ops.fmha.problem import Attention
from tilepick.ops.op import Op
from tilepick.ops.problem import Sizes
from tilepick.selection.locate import SHIPPED
from tilepick.selection.model_folder import ModelFolder
from tilepick.selection.select import selector_for
from tilepick.selection.selector import Selector, TreeSelector
from tilepick.selection.vendor import VENDOR_FILE, VendorComparison, vendor_comparison

_NO_MODEL, _OTHER_GPU = "no trained model", "not compared with PyTorch on this GPU"
_SLOWER, _FAR = "PyTorch is expected to be faster", "outside the measured sizes"
_UNSURE = "PyTorch may be faster"

# Triton's kernels start sooner than cuDNN's, which run faster once started.
_MOST_PREFILL_FLOPS = 6e9
# Many short sequences take few FLOPs, and their time goes on reading Q and writing O.
_MOST_QUERY_ELEMENTS = 6e6
# Pairs of head_dim and v_dim.
_COMPARED_HEADS = {(size, size) for size in range(32, 257, 16)} | {(192, 128)}


class Fallback(Enum):
    """What PyTorch would run for a call, where the call's variant does not say."""

    USUAL = "the vendor's kernel for the variant"
    PER_TENSOR = "its plain fp8 kernel, which takes a scale for each tensor and beats that for rows"
    SLOW = "nothing that could beat a pick"


def always() -> bool:
    return os.environ.get("TILEPICK_ALWAYS", "") not in ("", "0")


def is_compared(device: Device) -> bool:
    """Whether our kernels have been timed beside PyTorch's on this chip."""
    return device.same_chip(PRESETS["h100"])


class SpeedCheck:
    """Judges one selector's picks by what its model has learned of the vendor's library."""

    def __init__(self, selector: Selector, device: Device, fallback: Fallback = Fallback.USUAL) -> None:
        self._folder = folder = selector.folder if isinstance(selector, TreeSelector) else None
        self._comparison: VendorComparison | None = None
        self._refusal: str | None = None
        self._plain: Selector | None = None
        self._takes_all = fallback is Fallback.SLOW or always()
        if not self._takes_all and folder and _may_pick_vendor(folder):
            self._takes_all, variant = True, selector.op.overridden_by(selector.variant)
            # A variant borrows only tilepick's own kernels, so its picks cannot show where the vendor wins.
            if selector.variant not in folder.variants and variant in folder.variants:
                self._plain = selector_for(selector.op, variant, device, folder.path)
        if self._takes_all:
            return
        own_chip = bool(folder and folder.device.same_chip(device))
        if folder and own_chip:
            plain = [("fp8", *selector.variant[1:])] if fallback is Fallback.PER_TENSOR else []
            found = (
                vendor_comparison(other, variant)
                for variant in (*plain, selector.variant)
                for other in _compared(selector.op, folder, device)
            )
            self._comparison = next(filter(None, found), None)
        if self._comparison:
            return
        if device.vendor == "cpu":
            self._takes_all = True
        elif folder is None:
            self._refusal = _NO_MODEL
        elif not (own_chip and (is_compared(device) or VENDOR_FILE in folder.manifest["files"])):
            self._refusal = _OTHER_GPU

    def why_pytorch(self, sizes: Sizes, pick: Pick) -> str | None:
        if self._plain and (first := next(self._plain.candidates(sizes), None)) is not None:
            return _SLOWER if self._plain.op.is_vendors(self._plain.kernel(first)) else None
        if (comparison := self._comparison) is None:
            return self._refusal or (_FAR if pick.extrapolated and not self._takes_all else None)
        is_winner = pick.source == "measured" and comparison.folder is self._folder
        speedup = (comparison.of_winner(sizes) if is_winner else None) or comparison.of_pick(sizes)
        if speedup is None:
            return _FAR
        return None if speedup.is_safe else _SLOWER if speedup.expected < 1 else _UNSURE


def _compared(op: Op, folder: ModelFolder, device: Device) -> Iterator[ModelFolder]:
    """Yield the models that may hold a comparison with the vendor.

    A model that was tuned without the vendor's timings goes by those of the shipped one for its chip.
    """
    yield folder
    shipped = (ModelFolder(path, op) for path in sorted(SHIPPED.glob(f"*-{op.name}")))
    yield from (other for other in shipped if other.device.same_chip(device))


def _may_pick_vendor(folder: ModelFolder) -> bool:
    """Say whether a model may pick the vendor's library, and so says by its picks what is left to PyTorch."""
    if VENDOR_FILE in folder.manifest["files"]:
        return False
    for name in folder.selector_files.values():
        with folder.reading(name):
            kernels = map(Kernel, json.loads(folder.read(name))["kernels"]["names"])
            if any(map(folder.op.is_vendors, kernels)):
                return True
    return False


def why_pytorch(device: Device, p: Attention, has_ranges: bool, pick: Pick) -> str | None:
    """Say why an attention call is left to PyTorch.

    The CPU's kernels are for trying things out, so they take every call.
    """
    if device.vendor == "cpu" or always():
        return None
    if not is_compared(device):
        return _OTHER_GPU
    if pick.source == "analytical":
        return _NO_MODEL
    if (p.head_dim, p.v_dim) not in _COMPARED_HEADS:
        return "not compared with PyTorch at this head size"
    if p.mask == "top_left" and p.seqlen_q != p.seqlen_k:
        return "not compared with PyTorch for is_causal with unequal lengths"
    # PyTorch computes what a mask hides, and has no cuDNN kernel for a diagonal that misses the top left.
    skips_more = has_ranges or (p.mask == "bottom_right" and p.seqlen_q != p.seqlen_k)
    if skips_more or p.seqlen_q == 1:
        return None
    # The CUDA kernel beats cuDNN at every size, unless it multiplies padding.
    if [pick.traits.get(name) for name in ("family", "tile_d", "tile_v")] == ["cuda", p.head_dim, p.v_dim]:
        return None
    queries = p.batch * p.heads * p.seqlen_q * p.head_dim
    small = OP.flops(p) <= _MOST_PREFILL_FLOPS and queries <= _MOST_QUERY_ELEMENTS
    return None if small else _SLOWER


# By op, the rule that decides where no model has learned how fast the vendor's library is.
FIXED_RULES: dict[str, Callable[..., str | None]] = {OP.name: why_pytorch}
