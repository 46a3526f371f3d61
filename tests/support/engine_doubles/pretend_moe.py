"""What the doubles of vLLM and SGLang share. A configuration with 8 warps leaves its last row unwritten."""

import json

import torch

DEFAULT = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 32, "GROUP_SIZE_M": 8}


def multiply(
    a, a_scale, b, b_scale, out, weights, experts, mul_routed_weight, top_k, config, block_shape, **_
):
    rows, experts = torch.arange(experts.numel()) // top_k, experts.flatten().long()
    a, b = a.float(), b.float()
    if block_shape:
        n, k = (torch.arange(size) // block for size, block in zip(b.shape[1:], block_shape, strict=True))
        a, b = a * a_scale[:, k], b * b_scale[:, n][:, :, k]
    elif b_scale is not None:
        a, b = a * a_scale, b * b_scale[:, None, None]
    result = (b[experts] @ a[rows, :, None])[..., 0] * (weights.view(-1, 1) if mul_routed_weight else 1)
    written = len(rows) - (config["num_warps"] == 8)
    out.view(len(rows), -1)[:written] = result[:written]


def load(path):
    return {int(n): entry for n, entry in json.loads(path.read_text()).items()} if path.exists() else None
