from pretend_moe import multiply

padding_size, _use_aiter = 0, False


def invoke_fused_moe_kernel(a, b, bias, out, a_scale, b_scale, zeros, weights, chosen, *rows, **named):
    if b_scale is not None and not named["block_shape"]:
        a = (a / a_scale).to(b.dtype)
    multiply(a, a_scale, b, b_scale, out, weights, chosen, **named)
