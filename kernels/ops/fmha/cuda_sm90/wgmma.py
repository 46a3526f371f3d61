"""Writes attention's two WGMMAs as functions, since C++ cannot write an operand list of any length."""

from tilepick.ops.fmha.cuda import CudaAttention

PTX_TYPES = {"fp16": "f16", "bf16": "bf16"}


def wgmma_header(a: CudaAttention) -> str:
    kind = PTX_TYPES[a.dtype]
    scores = _function(
        "wgmma_scores", a.tile_n, kind, a_in_registers=bool(a.q_in_registers), transposed=False
    )
    return scores + _function("wgmma_values", a.tile_v, kind, a_in_registers=True, transposed=True)


def _function(name: str, n: int, kind: str, a_in_registers: bool, transposed: bool) -> str:
    """accum = a · b, plus accum if `add`. B is `transposed` if its contiguous axis is n."""
    count = n // 2
    accum = ", ".join(f'"+f"(accum[{index}])' for index in range(count))
    if a_in_registers:
        declared, given = "const u32 *a", ", ".join(f'"r"(a[{index}])' for index in range(4))
        a, transposes = _registers(count + 2, 4), f"{transposed:d}"
    else:
        declared, given, a, transposes = "u64 a", '"l"(a)', f"%{count + 2}", f"0, {transposed:d}"
    return f"""
inline void {name}(float (&accum)[{count}], {declared}, u64 b, int add) {{
    asm volatile(
        "{{ .reg .pred add; setp.ne.b32 add, %{count + 1}, 0;"
        "wgmma.mma_async.sync.aligned.m64n{n}k16.f32.{kind}.{kind}"
        " {_registers(0, count)}, {a}, %{count}, add, 1, 1, {transposes}; }}"
        : {accum} : "l"(b), "r"(add), {given});
}}
"""


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{first + index}" for index in range(count)) + "}"
