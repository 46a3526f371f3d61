"""Which of aiter's tables a checkpoint's layers are looked up in."""

import json

import pytest

from tilepick.datagen.workloads.aiter import lookups_of_model

pytestmark = pytest.mark.filterwarnings("ignore:.*model_type")

SIZES = {"hidden_size": 1024, "num_attention_heads": 8, "intermediate_size": 4096, "vocab_size": 32000}
FP8_BY_ROW = {("a8w8", "fp8"), ("a8w8_bpreshuffle", "fp8")}


def compressed(kind, bits, **more):
    operand = {"type": kind, "num_bits": bits, **more}
    return {"config_groups": {"group_0": {"weights": operand, "input_activations": operand}}}


def quark(dtype, **more):
    return {"weight": {"dtype": dtype, **more}, "input_tensors": {"dtype": dtype, **more}}


@pytest.mark.parametrize(
    ("scheme", "tables", "bf16_layers"),
    [
        (None, set(), 5),
        ({"quant_method": "fp8", "ignored_layers": ["lm_head"]}, FP8_BY_ROW, 1),
        (compressed("int", 8) | {"ignore": ["re:.*self_attn.*"]}, {("a8w8", "int8")}, 5),
        (
            compressed("float", 8, block_structure=[128, 128]),
            {("a8w8_blockscale", "fp8"), ("a8w8_blockscale_bpreshuffle", "fp8")},
            1,
        ),
        (
            {
                "global_quant_config": quark("fp4", group_size=32),
                "layer_quant_config": {"*attn*": quark("fp8_e4m3")},
            },
            {("a4w4", "fp4"), *FP8_BY_ROW},
            1,
        ),
    ],
)
def test_the_format_gives_the_tables(tmp_path, scheme, tables, bf16_layers):
    (tmp_path / "config.json").write_text(json.dumps(SIZES | {"quantization_config": scheme}))
    lookups = lookups_of_model(tmp_path / "config.json", tp=1)
    assert {(each.table, each.dtype) for each in lookups} == {("bf16", "bf16"), *tables}
    assert sum(each.table == "bf16" for each in lookups) == bf16_layers


def test_a_format_that_aiter_has_no_gemm_for_is_named(tmp_path):
    (tmp_path / "config.json").write_text(
        json.dumps(SIZES | {"quantization_config": compressed("float", 4, group_size=16)})
    )
    with pytest.warns(match="only bf16 is filled"):
        assert {each.table for each in lookups_of_model(tmp_path / "config.json", tp=1)} == {"bf16"}
