"""Properties of the readers of shape files, logs and model configs."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.gemm import GEMM
from support.properties import SIZES, seeded, spoilt
from support.workloads import LLAMA
from tilepick import Gemm, InputError
from tilepick.datagen.workloads import WorkloadSettings, read_workload

FILES = [
    "m,n,k,a_t,b_t\n1760,16,1760,false,true\n",
    "[aiter] shape is M:72, N:512, K:7168, dtype=torch.bfloat16\n",
    "rocblas-bench -f gemm_ex --transposeA T -m 1024 \\\n -n 512 -k 64 --a_type f16_r --b_type f16_r\n",
    "GemmTunableOp_Half_TN,tn_4096_72_11008,Default,0.1\n",
    "tilepick-problem gemm m=1 n=4096 k=512 batch=1 dtype=fp16 layout=rcr\n",
    json.dumps(LLAMA, indent=1),
]
DTYPES = {"fp16": "fp16", "half": "fp16", "torch.float16": "fp16", "F16_R": "fp16", "bfloat16": "bf16"}


def problems(path):
    return [Gemm(**entry) for entry in read_workload(path, GEMM, WorkloadSettings()).entries.values()]


@pytest.mark.parametrize("text", FILES, ids=lambda text: text[:8])
@seeded(40)
@given(st.data())
def test_a_damaged_file_gives_problems_or_one_message(tmp_path_factory, text, data):
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_text(data.draw(spoilt(text, [*'09.,-_=:"[{ \n\\é', "1e999", "9" * 5000, "null"])), "utf-8")
    try:
        assert problems(path)
    except InputError as error:
        assert str(path) in str(error) and len(str(error)) < 2000


@seeded(40)
@given(
    st.lists(st.tuples(SIZES, SIZES, SIZES, st.sampled_from(list(DTYPES))), min_size=1, max_size=4), st.data()
)
def test_any_mix_of_ways_to_save_a_table_gives_the_same_problems(tmp_path_factory, rows, data):
    def one_of(*choices):
        return data.draw(st.sampled_from(choices))

    delimiter, space, newline = one_of(",", ";", "\t", "|"), one_of("", " "), one_of("\n", "\r\n", "\r")
    whole = one_of("{}", "{}.0", '"{}"', "{}" if delimiter == "," else "{},0")
    order, case = data.draw(st.permutations(range(4))), one_of(str.lower, str.upper, str.title)
    table = [[case(name) for name in ("m", "n", "k", "dtype")]]
    table += [[*map(whole.format, sizes), dtype] for *sizes, dtype in rows]
    lines = [(delimiter + space).join(row[index] for index in order) for row in table]
    text = one_of("", f"Shapes, March{newline}") + (newline * one_of(1, 2)).join(lines) + one_of("", newline)
    path = tmp_path_factory.getbasetemp() / "saved"
    path.write_bytes(text.encode(one_of("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")))
    expected = (Gemm(*sizes, dtype=DTYPES[dtype]) for *sizes, dtype in rows)
    assert problems(path) == list(dict.fromkeys(expected))
