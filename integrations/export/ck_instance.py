"""Spells a classic CK instance's name as the C++ type that it stands for."""

import re

from tilepick.errors import InputError
from tilepick.features.names import ck_classic
from tilepick.kernel import Kernel

BIASES = ("row", "column")

_TYPES = {
    "Row": "ck::tensor_layout::gemm::RowMajor",
    "Col": "ck::tensor_layout::gemm::ColumnMajor",
    "F16": "ck::half_t",
    "BF16": "ck::bhalf_t",
    "F32": "float",
    "F8": "ck::f8_t",
    "BF8": "ck::bf8_t",
    "PassThrough": "ck::tensor_operation::element_wise::PassThrough",
}
_ENUMS = {
    "GemmSpecialization": "ck::tensor_operation::device::GemmSpecialization",
    "BlockGemmPipelineScheduler": "ck::BlockGemmPipelineScheduler",
    "BlockGemmPipelineVersion": "ck::BlockGemmPipelineVersion",
}
_ENUM_VALUE = re.compile(f"({'|'.join(_ENUMS)})([A-Za-z0-9]+)")
_NUMBERS = re.compile(r"(?:0|[1-9][0-9]{0,5})(?:x(?:0|[1-9][0-9]{0,5}))*")
_C_VECTOR = "cshuffleblocktransferscalarpervectornperblock"
_OPTIONAL = ("acomputedtype", "bcomputedtype")


def _transfer(tensor: str, side: str) -> list[str]:
    stems = [f"threadclusterlengths{tensor}k0{side}{tensor}k1", "threadclusterarrangeorder", "srcaccessorder"]
    stems += ["srcvectordim", "srcscalarpervector", f"dstscalarpervector{tensor}k1"]
    return [*(f"{tensor}blocktransfer{stem}" for stem in stems), f"{tensor}blockldsextra{side}"]


# The parameters of CK's template, in its order.
FIELDS = (
    *(f"{tensor}layout{'s' * (tensor == 'ds')}" for tensor in ("a", "b", "ds", "c")),
    *(f"{tensor}elementdtype{'s' * (tensor == 'ds')}" for tensor in ("a", "b", "ds", "c")),
    *("accdtype", "cshuffledtype", "aelementwiseop", "belementwiseop", "celementwiseop"),
    *("gemmspecialization", "blocksize", "mperblock", "nperblock", "kperblock", "ak1", "bk1"),
    *("mperxdl", "nperxdl", "mxdlperwave", "nxdlperwave"),
    *_transfer("a", "m"),
    *_transfer("b", "n"),
    *("cshufflemxdlperwavepershuffle", "cshufflenxdlperwavepershuffle"),
    *("cshuffleblocktransferclusterlengthsmblockmperblocknblocknperblock", _C_VECTOR),
    *("blockgemmpipelinescheduler", "blockgemmpipelineversion", *_OPTIONAL),
)


def classic_instance(name: str) -> Kernel:
    """The kernel of this name, if it is one that can be written as C++."""
    kernel = ck_classic.parse(name)
    if kernel is None or kernel.traits["op"] != "gemm" or not re.fullmatch(r"\w+", name, re.ASCII):
        raise InputError(
            f"{name[:80]!r} is not a classic CK GEMM instance; "
            "their names start with ck_devicegemm_multid_xdl_shuffle_v3_"
        )
    fields = ck_classic.stated_fields(name)
    if odd := set(fields) ^ set(FIELDS):
        field = min(odd)
        fault = f"has an unknown field, {field}" if field in fields else f"lacks the field {field}"
        raise InputError(f"the instance's name {fault}; give it whole, as ck4inductor spells it")
    if fields["dslayouts"] or fields["dselementdtypes"] or fields["celementwiseop"] != "PassThrough":
        raise InputError("the instance has an epilogue already; give the plain one, and ask for a bias")
    return kernel


def instance_type(name: str, bias: str | None = None) -> str:
    """A bias has C's dtype. It is added before the product is rounded, so the shuffle widens."""
    kernel, fields = classic_instance(name), ck_classic.stated_fields(name)
    spelt = {
        field: _spelt(field, fields[field])
        for field in FIELDS
        if not field.startswith("ds") and not (field in _OPTIONAL and fields[field] == "None")
    }
    if "bcomputedtype" in spelt:
        spelt.setdefault("acomputedtype", spelt["celementdtype"])
    vector = kernel.traits["vec_c"]
    spelt |= {
        "dslayouts": "ck::Tuple<>",
        "dselementdtypes": "ck::Tuple<>",
        _C_VECTOR: f"ck::Sequence<{vector}>",
    }
    if bias:
        spelt |= {
            "dslayouts": f"ck::Tuple<{_TYPES['Row' if bias == 'row' else 'Col']}>",
            "dselementdtypes": f"ck::Tuple<{spelt['celementdtype']}>",
            "cshuffledtype": spelt["accdtype"],
            "celementwiseop": "ck::tensor_operation::element_wise::Bilinear",
            _C_VECTOR: f"ck::Sequence<{vector}, {vector if bias == 'row' else 1}>",
        }
    arguments = ",\n".join(f"    /* {field} */ {spelt[field]}" for field in FIELDS if field in spelt)
    return f"ck::tensor_operation::device::DeviceGemmMultiD_Xdl_CShuffle_V3<\n{arguments}>"


def _spelt(field: str, text: str) -> str:
    """Only what is recognised gets through, so a name cannot smuggle in code."""
    if text in _TYPES:
        return _TYPES[text]
    if text in ("True", "False"):
        return text.lower()
    if match := _ENUM_VALUE.fullmatch(text):
        return f"{_ENUMS[match[1]]}::{match[2]}"
    if _NUMBERS.fullmatch(text):
        return f"ck::Sequence<{text.replace('x', ', ')}>" if "x" in text else text
    raise InputError(f"an instance whose {field} is {text[:40]!r} cannot be written as C++; choose another")
