"""Tables as people save them give the values of a clean file, or a message with the line and the cause."""

import gzip
import json

import pandas as pd
import pytest
from hypothesis import given

from support.properties import seeded, spoilt
from tilepick import Gemm, InputError
from tilepick.datagen.importing import Choices, read_file
from tilepick.datagen.workloads import WorkloadSettings, read_workload
from tilepick.devices.presets import PRESETS
from tilepick.ops.lookup import get_op

GEMM, VARIANT = get_op("gemm"), ("fp16", "rcr", "none")
CLEAN = "kernel,m,n,k,dtype,time_us\nsmäll,1,4096,11008,fp16,31.25\nlarge,2048,8192,512,bf16,1250.5\n"
ROWS = [["smäll", 1, 4096, 11008, "fp16", 31.25], ["large", 2048, 8192, 512, "bf16", 1250.5]]
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")

SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("4096", "4.096").replace("1250", "1.250"),
    "thousands commas": CLEAN.replace("11008", '"11,008"').replace("1250.5", '"1,250.5"'),
    "thousands spaces": EUROPEAN.replace("11008", "11\u202f008").replace("1250", "1 250"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "Windows 1252": CLEAN.encode("cp1252"),
    "marks that cannot be seen": CLEAN.replace("large", "lar\u200bge\u00a0"),
    "decomposed accent": CLEAN.replace("ä", "a\u0308"),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "header spelling": "Kernel Name, M , N , K ,DType,Time (µs)\n" + BODY,
    "column order": "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
    "spaces": CLEAN.replace(",", " , "),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,\n   \n"),
    "title": "GEMM timings, March\n\n" + CLEAN,
    "sep line": "sep=;\n" + EUROPEAN,
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "whole numbers with a point": CLEAN.replace("4096", "4096.0"),
    "exponent": CLEAN.replace("31.25", "3.125E+01"),
    "dtype names": CLEAN.replace("fp16", "f16_r").replace("bf16", "torch.bfloat16"),
    "milliseconds": CLEAN.replace("time_us", "time_ms")
    .replace("31.25", ".03125")
    .replace("1250.5", "1.2505"),
    "comment": CLEAN + '# one, two, three, four, five, six, seven, eight, "nine\n',
    "code fence": f"```csv\n{CLEAN}```\n",
    "colour codes": CLEAN.replace("large", "\x1b[32mlarge\x1b[0m"),
    "total row": CLEAN + "Total,2049,12288,11520,,1281.75\nAverage,1024.5,6144,5760,,640.9\n",
    "joined files": CLEAN.replace("large", f"\ufeff{HEADER}\nlarge"),
}


@pytest.fixture
def save(tmp_path):
    def write(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def read(path):
    return read_file(path, GEMM, VARIANT, PRESETS["h100"], Choices())


def values(path):
    return read(path).rows[HEADER.split(",")].round(6).to_numpy().tolist()


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(save, form):
    path = save(SAVED[form])
    assert values(path) == ROWS
    entries = read_workload(path, GEMM, WorkloadSettings()).entries.values()
    assert [Gemm(**entry) for entry in entries] == [Gemm(1, 4096, 11008), Gemm(2048, 8192, 512, dtype="bf16")]


def test_an_epilogue_column_is_the_problems_unless_it_is_a_setting(save):
    def rows(first, second):
        return read(save(f"kernel,m,n,k,epilogue,time_us\na,1,2,3,{first},5\nb,1,2,3,{second},6\n")).rows

    assert rows("bias", "SwiGLU")["epilogue"].tolist() == ["bias", "swiglu"]
    for settings in (["cshuffle", "default"], ["tma", "nosmem"], [0, 1]):
        found = rows(*settings)
        assert found["epilogue"].tolist() == ["none", "none"]
        assert [json.loads(traits)["epilogue"] for traits in found["traits"]] == settings
    with pytest.raises(InputError, match="line 3: unknown epilogue 'tma'"):
        rows("none", "tma")
    with pytest.raises(InputError, match="line 2: unknown epilogue 'relu'"):
        rows("relu", "relu")


def test_rows_timed_in_other_ways_are_not_repeats(save):
    def rows(column, first, second):
        return read(save(f"kernel,m,n,k,{column},time_us\na,1,2,3,{first},5\na,1,2,3,{second},6\n")).rows

    assert rows("timing_method", "Network", "CHAIN")["timing_method"].tolist() == ["network", "chain"]
    assert rows("cache", "Warm", "Cold")["cache"].tolist() == ["warm", "cold"]
    with pytest.raises(InputError, match="timing_method"):
        rows("timing_method", "events", "cupti")


def test_parquet_with_categories_padding_and_an_index(tmp_path):
    frame = pd.DataFrame(ROWS, columns=HEADER.upper().split(","))
    frame = frame.assign(KERNEL=(frame["KERNEL"] + " ").astype("category"), N=["4,096", "8,192"])
    frame.astype({"N": "category"}).set_index("M").to_parquet(tmp_path / "table")
    assert values(tmp_path / "table") == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("2048", "0"), "line 3: m is '0'"),
        (CLEAN.replace("2048", "-4"), "line 3: m is '-4'"),
        (CLEAN.replace("2048", "20.5"), "line 3: m is '20.5'"),
        (CLEAN.replace("2048", "1e30"), "line 3: m is '1e30'"),
        (CLEAN.replace("2048", ""), "line 3: m is empty"),
        ("title\n" + CLEAN.replace("large,2048", "\n# note\nlarge,x"), "line 6: m is 'x'"),
        (CLEAN.replace("2048", "2.000"), "line 3: m .* could be thousands"),
        (
            EUROPEAN.replace("31,25", "31,250").replace("1250,5", "1,250"),
            "line 2: .* thousands or a fraction",
        ),
        (CLEAN.replace("31.25", "31,25"), "line 2: it has more values"),
        (CLEAN.replace("31.25", "about 31"), "line 2: time_us is 'about 31'"),
        (CLEAN.replace("bf16", "int3"), "line 3: unknown dtype 'int3'"),
        (CLEAN.replace("smäll", '"two\nlines"').replace("2048", "0"), "line 4: m is '0'"),
        (CLEAN.replace("large", ""), "line 3: the kernel has no name"),
        ("title\n" + CLEAN.replace("large", '"large'), "line 4: a quoted value never ends"),
        (CLEAN.replace("31.25", "31,25,7,8"), "line 2: it has more values"),
        (CLEAN.replace("31.25", "31" + "," * 500_000 + "1"), "line 2: it has more values"),
        (CLEAN.replace("large", "x" * 10_001), "line 3: the kernel's name has over 10000"),
        (CLEAN.replace("bf16", "x" * 100_000), r"line 3: unknown dtype 'x{,200}\.\.\.x{,200}'; choose"),
        (pd.DataFrame(dict.fromkeys(map(str, range(1001)), ())).to_parquet(), "over 1000 columns"),
        (CLEAN.replace("time_us", "time"), "no time column"),
        (CLEAN.replace("kernel", "name"), "no kernel column"),
        (CLEAN.replace("dtype", "M"), "two columns that both mean m"),
        ("m,n,k,kernel,us\n1,2,3,a,1\n#REF!,2,3,a,1\n", "line 3: m is '#REF!'"),
        ("kernel,m,n,k,us,tile_m\na,1,2,3,1,64 rows\n", "line 2: tile_m is '64 rows'"),
        ("kernel,m,n,k,us,device\na,1,2,3,1,left\na,1,2,3,2,right\n", "line 3: device is 'right'"),
        ("m,n,k,kernel,us\n1,2,3,a,1\nm,k,n,kernel,us\n1,2,3,a,1\n", "line 3: this header differs"),
        ('kernel,m,n,k,us,traits\na,1,2,3,1,"{""tile_m"": [1]}"\n', "line 2: traits must be"),
        ("kernel,m,n,k,us,traits\na,1,2,3,1," + "[" * 100_000, "line 2: traits must be"),
        (CLEAN + "x" * 2**20, "line 4: field larger than"),
        (CLEAN + "\n" * 5000 + "\0\0", "line 5004: it holds a NUL"),
        (HEADER + ",x" * 1000 + "\n", "over 1000 columns"),
        (HEADER, "a header but no rows"),
        ("", "no header"),
        ("token,expert,us\n1,2,3\n", "needs --op NAME and --sizes"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x06\0\0\0", "no header"),
        (b"PAR1 and then nothing", "damaged parquet"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_doubtful_table_is_refused_with_its_cause(save, content, message):
    path = save(content)
    with pytest.raises(InputError, match=message) as error:
        read(path)
    assert str(path) in str(error.value)


@pytest.mark.parametrize("column", ["time_us", "tflops"])
def test_impossible_times_never_become_labels(save, column):
    cells = ["nan", "inf", "-inf", "-3", "0", "", "n/a", "1e-300", "1e300", "2.5"]
    results = read(save(f"kernel,m,n,k,{column}\n" + "".join(f"k{cell},8,8,8,{cell}\n" for cell in cells)))
    assert results.rows["kernel"].tolist() == ["k2.5"]
    assert results.skipped == {"no positive, finite time": 9}


def test_a_rounded_time_gives_way_to_a_finer_rate(save):
    table = (
        "kernel,m,n,k,batch,avg_time_ms,tflops\na,1000,1000,1000,2,0.0,812.25\nb,1000,1000,1000,2,0.01,400.5"
    )
    assert read(save(table)).rows["time_us"].tolist() == pytest.approx([4000 / 812.25, 4000 / 400.5])


def test_columns_constant_for_each_kernel_are_its_traits(save):
    table = "kernel,m,n,k,us,TileM,fused,mode,grid\n"
    table += "a,1,8,8,1,64.0,TRUE,sum,300\nvendor,1,8,8,3,,,,305\na,2,8,8,2,64,true,sum,310\n"
    results = read(save(table))
    first, vendor, _ = results.rows["traits"]
    assert (json.loads(first), vendor) == ({"tile_m": 64, "fused": True, "mode": "sum"}, None)
    assert results.notes[0].startswith("ignored grid: not constant for each kernel")


def test_a_line_that_starts_with_a_hash_is_not_lost_if_it_may_be_a_row(save):
    def kernels(*rows):
        results = read(save("\n".join(["kernel,m,n,k,us", "#name,rows,cols,depth,time", *rows])))
        return list(results.rows["kernel"]), results.skipped

    assert kernels("#1,8,8,8,1", "#2,8,8,8,2", "# 3,8,8,8,3") == (["#1", "#2"], {})
    assert kernels('"#1",8,8,8,1', "a,8,8,8,2", "#a,9,8,8,2") == (["#1", "a"], {"commented out": 1})
    with pytest.raises(InputError, match="line 4: it starts with '#1', and may be a remark or a row"):
        kernels("a,8,8,8,2", "#1,8,8,8,1")
    assert list(read(save("m,n,k,kernel,us\n8,8,8,a,1\n#9,8,8,b,1\n")).rows["kernel"]) == ["a"]


def test_leading_zeros_keep_a_column_as_text(save):
    rows = read(save("kernel,m,n,k,us,pads\na,1,8,8,1,0011\nb,1,8,8,2,1100\nc,1,8,8,3,\n")).rows
    assert list(rows["traits"]) == ['{"pads": "0011"}', '{"pads": "1100"}', None]


def test_failures_keep_a_reason_and_lose_their_time(save):
    table = "kernel,m,n,k,us,status,verified\na,8,8,8,1,OK,yes\nb,8,8,8,1,ok,False\nc,8,8,8,1,timeout,\n"
    results = read(save(table))
    assert results.rows["status"].tolist() == ["ok", "wrong", "timeout"]
    assert results.rows["time_us"].notna().tolist() == [True, False, False]
    assert results.rows["reason"].tolist()[1:] == ["verified is false", "status is timeout"]


def test_a_name_that_states_its_variant_beats_the_default(save):
    rows = read(save("kernel,m,n,k,us\ncpu_gemm_fp32_rrr_axpy_1x32x32_b8x32_v8,8,8,8,1\nother,8,8,8,1")).rows
    assert rows[["dtype", "layout"]].to_numpy().tolist() == [["fp32", "rrr"], ["fp16", "rcr"]]


@seeded(60)
@given(spoilt(CLEAN, list(',;\t"\n .-#e019é')))
def test_a_damaged_table_is_read_sanely_or_refused(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_text(text, encoding="utf-8")
    try:
        rows = read(path).rows
    except InputError as error:
        assert str(path) in str(error)
    else:
        assert (rows[["m", "n", "k", "time_us"]] > 0).all(axis=None)
