"""Names of CK's attention kernels, from its code generator and from its dispatcher, and what each can run."""

import re
from collections.abc import Mapping
from typing import Any

from tilepick.dtypes import ITEM_BYTES
from tilepick.kernel import Kernel, Rule, Trait, multiple_of
from tilepick.ops.naming import SIZE, match_traits

# CK's names for the masks that tilepick has. Its "causal" is aligned top-left.
MASKS = {"no": "none", "top_left": "top_left", "causal": "top_left", "bottom_right": "bottom_right"}
_VECTOR_BYTES = 16
PADS = ("pad_s", "pad_sk", "pad_d", "pad_dv")
# A kernel with one of these takes or gives more than Q, K, V and O, and CK refuses it without them.
_EXTRAS = ("bias", "lse", "dropout", "logits", "sink", "skip", "qscale", "paged_kv", "rope")


def _sizes(stem: str, *axes: str) -> str:
    return "x".join(f"(?P<{stem}_{axis}>{SIZE})" for axis in axes)


_OP = r"fmha_(?P<op>[a-z]+(?:_[a-z]+){0,4})"
_KIND = r"(?P<dtype>[a-z]+[0-9][a-z0-9]{0,12})_(?P<mode>batch|group)"
_HEAD = rf"(?P<hdim_q>{SIZE})(?:x(?P<hdim_v>{SIZE}))?"
_PIPELINE = r"(?P<pipeline>[a-z][a-z0-9_]{0,60}?)"
_TILE = _sizes("tile", "m0", "n0", "k0", "n1", "k1", "k0max")
_FIRST, _SECOND = ("m0", "n0", "k0"), ("m1", "n1", "k1")
_GENERATED = re.compile(
    rf"{_OP}_d{_HEAD}_{_KIND}_b{_TILE}_r{_sizes('warp', *_FIRST)}_r{_sizes('warp', *_SECOND)}"
    rf"_w{_sizes('warp_tile', *_FIRST)}_w{_sizes('warp_tile', *_SECOND)}(?:_o(?P<occupancy>{SIZE}))?"
    rf"_{_PIPELINE}_v(?P<v_layout>[rc])_(?:npad|p(?P<pad_s>s)?(?P<pad_sk>sk)?(?P<pad_d>d)?(?P<pad_dv>dv)?)"
    r"(?P<rest>(?:_[a-z0-9]+){0,30})",
    re.ASCII,
)
_DISPATCHED = re.compile(
    rf"{_OP}_{_KIND}_h{_HEAD}_{_PIPELINE}_t{_TILE}(?:\.(?P<tile_tag>\w{{1,40}}?))?"
    rf"(?:_w{_sizes('warp_tile', *_FIRST)})?_pad{''.join(f'(?P<{pad}>[01])' for pad in PADS)}"
    r"(?P<rest>(?:_[a-z]+=[\w=-]{1,300})?)",
    re.ASCII,
)
# Words of a generated name that are one value of a flag, and the dispatcher's short keys.
_VALUES = {"alibi": "bias", "pertensor": "qscale", "blockscale": "qscale", "mc": "mask", "mg": "mask"}
_KEYS = {"drop": "dropout", "qs": "qscale", "pkv": "paged_kv", "bpc": "occupancy"}


def parse(name: str) -> Kernel | None:
    traits: dict[str, Any]
    if match := _GENERATED.fullmatch(name):
        traits = match_traits(match) | _flags(match["rest"])
        traits["num_warps"] = traits["warp_m0"] * traits["warp_n0"] * traits["warp_k0"]
    elif match := _DISPATCHED.fullmatch(name):
        traits = match_traits(match) | _settings(match["rest"])
    else:
        return None
    traits = dict.fromkeys(_EXTRAS, False) | traits | {pad: bool(traits.get(pad)) for pad in PADS}
    del traits["rest"]
    traits.setdefault("hdim_v", traits["tile_n1" if match.re is _GENERATED else "hdim_q"])
    # The names that the attention op's features read.
    shared = {"tile_m": "tile_m0", "tile_n": "tile_n0", "tile_d": "hdim_q", "tile_v": "hdim_v"}
    traits |= {ours: traits[theirs] for ours, theirs in shared.items()} | {"family": "ck_fmha"}
    return Kernel(name, traits, tuple(_rules(traits)))


def beyond_plain_attention(traits: Mapping[str, Any]) -> str | None:
    """Return what makes a kernel's job another one than tilepick's Attention describes, if anything does."""
    if traits["op"] != "fwd":
        return f"fmha_{traits['op']}"
    if traits["mode"] != "batch":
        return f"{traits['mode']} mode"
    if traits.get("v_layout") == "c":
        return "a column-major V"
    return next((extra for extra in _EXTRAS if traits[extra]), None)


def _flags(words: str) -> dict[str, Trait]:
    flags: dict[str, Trait] = {}
    unknown = []
    for word in words.split("_")[1:]:
        flag = word.removeprefix("n")
        if word in _VALUES:
            flags[_VALUES[word]] = word
        elif flag in (*_EXTRAS, "mask", "trload"):
            flags[flag] = flag == word
        else:
            unknown.append(word)
    # A masked kernel takes its alignment at launch, so only an unmasked one has a `mask` to match.
    flags["masked"] = flags.pop("mask", False)
    if not flags["masked"]:
        flags["mask"] = "none"
    return flags | ({"suffix": "_".join(unknown)} if unknown else {})


def _settings(text: str) -> dict[str, Trait]:
    _, *parts = re.split("_([a-z]+)=", text)
    stated = {_KEYS.get(key, key): value for key, value in zip(parts[::2], parts[1::2], strict=True)}
    mask = stated.pop("mask", "no")
    settings: dict[str, Trait] = {"mask": MASKS.get(mask, mask), "masked": mask != "no"}
    for key, value in stated.items():
        if key in _EXTRAS:
            settings[key] = {"no": False, "0": False, "1": True}.get(value, value)
        elif key == "occupancy" and re.fullmatch(SIZE, value):  # -1 leaves it to CK
            settings[key] = int(value)
        elif key != "occupancy":
            # Kept apart from the traits that the rest of the name states.
            settings[f"option_{key}"] = value
    return settings


def _rules(traits: Mapping[str, Any]) -> list[Rule]:
    rules, pipeline = [], traits["pipeline"]
    if extra := beyond_plain_attention(traits):
        rules.append(Rule("batch < 1", f"it is built for {extra}"))
    for size, limit, pad in (("head_dim", "hdim_q", "pad_d"), ("v_dim", "hdim_v", "pad_dv")):
        if traits[pad]:
            rules.append(Rule(f"{size} <= {traits[limit]}", "a head must fit its tile"))
        else:
            rules.append(Rule(f"{size} == {traits[limit]}", "it does not pad heads"))
        if pipeline == "qr_async":
            vector = _VECTOR_BYTES // ITEM_BYTES.get(traits["dtype"], 1)
            rules += multiple_of(size, vector, "its loads are vectors")
    if not traits["pad_s"] and not pipeline.startswith("qr_async"):
        rules += multiple_of("seqlen_q", traits["tile_m0"], "it does not pad queries")
    if not traits["pad_sk"] and not pipeline.startswith("qr_async_trload"):
        rules += multiple_of("seqlen_k", traits["tile_n0"], "it does not pad keys")
    return rules
