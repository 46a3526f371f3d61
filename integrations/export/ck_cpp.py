"""Writes classic CK instances as a C++ source with one `extern "C"` entry."""

from collections.abc import Mapping, Sequence
from importlib import resources
from string import Template

from tilepick.errors import InputError, unknown
from tilepick.features.split_k import without_split_k
from tilepick.integrations.export.c_header import c_header, check_prefix
from tilepick.integrations.export.ck_instance import BIASES, classic_instance, instance_type
from tilepick.integrations.export.request import Request, refuse
from tilepick.kernel import Kernel
from tilepick.selection.selector import TreeSelector

_SIGNATURE = r"/\* Written by tilepick: "
_OPERANDS = {"a": "const void *", "b": "const void *", "c": "void *"}
_SIZES = dict.fromkeys(("m", "n", "k", "lda", "ldb", "ldc"), "int64_t ")
_EPILOGUE = {"bias": "const void *", "ld_bias": "int64_t ", "alpha": "float ", "beta": "float "}
_BIAS_NOTES = {
    "row": "The bias is row-major. With ld_bias 0 it is one row of n values, added to every row of C.",
    "column": "The bias is column-major. With ld_bias 0 it is one column of m values, added to every column.",
}


def export(request: Request) -> None:
    if request.kernel is None:
        source = library_source(request.selector(), request.bias, request.prefix)
    else:
        refuse("to --kernel", request.given & {"model", "device", "deny"} | request.fields.given.keys())
        source = instance_source(request.kernel.strip(), request.bias, request.prefix)
    request.write(source, _SIGNATURE)


def instance_source(name: str, bias: str | None = None, prefix: str = "tilepick") -> str:
    """The entry runs this one instance, with the split-K that its name ends in."""
    check_prefix(prefix)
    kernel = classic_instance(name)
    body = f"    return {prefix}_instance_0(call, {kernel.traits['split_k']});"
    return _source([kernel], bias, prefix, "", body)


def library_source(selector: TreeSelector, bias: str | None = None, prefix: str = "tilepick") -> str:
    """The entry runs the instance that the selector picks. Denied kernels are left out."""
    kernels = [selector.kernel(i) for i in range(len(selector.names)) if i not in selector.denied]
    if not kernels:
        raise InputError("every kernel of the model is denied; leave at least one")
    if other := next((kernel for kernel in kernels if kernel.traits.get("family") != "ck_classic"), None):
        raise InputError(
            f"only classic CK instances can be written as C++, and the model has {other.name[:120]}; "
            "train on timings of classic instances alone, or use --format c"
        )
    if len(outputs := sorted({kernel.traits["out_dtype"] for kernel in kernels})) > 1:
        raise InputError(f"the model's instances write C as {' and '.join(outputs)}; train on one kind")
    numbers = _numbers(kernels)
    branches = (
        f'    if (!std::strcmp(pick, "{kernel.name}"))\n'
        f"        return {prefix}_instance_{numbers[own_name]}(call, {split_k});"
        for kernel in kernels
        for own_name, split_k in [without_split_k(kernel.name)]
    )
    body = [
        f"    const char *pick = {prefix}_select(m, n, k);",
        "    if (!pick) return hipErrorNotSupported;",
        *branches,
        "    return hipErrorNotSupported;",
    ]
    return _source(kernels, bias, prefix, c_header(selector, prefix), "\n".join(body))


def _numbers(kernels: Sequence[Kernel]) -> dict[str, int]:
    """Split-K is an argument, so kernels that differ only in it share an instance."""
    distinct = dict.fromkeys(without_split_k(kernel.name)[0] for kernel in kernels)
    return {name: number for number, name in enumerate(distinct)}


def _source(kernels: Sequence[Kernel], bias: str | None, prefix: str, selector: str, body: str) -> str:
    if bias not in (None, *BIASES):
        raise unknown("bias", bias, BIASES)
    traits, numbers = kernels[0].traits, _numbers(kernels)
    if bias and traits["out_dtype"] not in ("fp16", "bf16", "fp32"):
        raise InputError(f"CK cannot add a bias to a result in {traits['out_dtype']}; leave it out")
    parameters = _OPERANDS | _SIZES | (_EPILOGUE if bias else {}) | {"stream": "hipStream_t "}
    template = resources.files(__package__).joinpath("ck_template.cpp").read_text(encoding="utf-8")
    return Template(template).substitute(
        prefix=prefix,
        PREFIX=prefix.upper(),
        formula="alpha * A * B + beta * bias" if bias else "A * B",
        variant=f"A and B in {traits['dtype']}, C in {traits['out_dtype']}, layout {traits['layout']}",
        bias_note=f"\n * {_BIAS_NOTES[bias]} It has C's dtype." if bias else "",
        has_bias=int(bool(bias)),
        bias_is_row_major=str(bias == "row").lower(),
        last_part=len(numbers) - 1,
        row_major=", ".join(str(letter == "r").lower() for letter in traits["layout"]),
        parameters=_declared(parameters, ", "),
        members=_declared(parameters, ";\n    "),
        arguments=", ".join(parameters),
        instances="\n".join(_instance(name, number, bias, prefix) for name, number in numbers.items()),
        selector=selector,
        body=body,
    )


def _declared(parameters: Mapping[str, str], separator: str) -> str:
    return separator.join(kind + name for name, kind in parameters.items())


def _instance(name: str, number: int, bias: str | None, prefix: str) -> str:
    traits, part = classic_instance(name).traits, f"{prefix.upper()}_PART"
    signature = f"hipError_t {prefix}_instance_{number}(const {prefix}_call &call, int split_k)"
    vectors = ", ".join(str(traits[f"vec_{tensor}"]) for tensor in "abc")
    return (
        f"{signature};\n"
        f"#if !defined({part}) || {part} == {number}\n"
        f"using {prefix}_gemm_{number} = {instance_type(name, bias)};\n"
        f"{signature} {{ return {prefix}_launch<{prefix}_gemm_{number}, {vectors}>(call, split_k); }}\n"
        "#endif\n"
    )
