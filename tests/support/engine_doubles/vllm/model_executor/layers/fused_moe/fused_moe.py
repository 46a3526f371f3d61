import os
from pathlib import Path

from pretend_moe import DEFAULT, load, multiply


def _prepare_expert_assignment(chosen, config, tokens, top_k, experts, expert_map):
    return None, chosen, None


def invoke_fused_moe_triton_kernel(a, b, out, a_scale, b_scale, weights, rows, experts, count, **named):
    multiply(a, a_scale, b, b_scale, out, weights, experts, **named)


def get_default_config(*_):
    return DEFAULT | {"SPLIT_K": 1, "num_warps": 4, "num_stages": 3}


def get_config_file_name(experts, width, dtype, block):
    return f"E={experts},N={width},{dtype}{block[0] if block else ''}.json"


def get_moe_configs(experts, width, dtype, block_n, block_k, down_moe):
    folder = os.environ.get("VLLM_TUNED_CONFIG_FOLDER")
    return (
        load(Path(folder, get_config_file_name(experts, width, dtype, block_n and [block_n])))
        if folder and not down_moe
        else None
    )
