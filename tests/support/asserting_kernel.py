"""A Triton kernel that fails a device-side assert. It poisons its context, and writes nothing."""

import triton
import triton.language as tl


@triton.jit
def asserts(m):
    tl.device_assert(m < 0, "this kernel always fails")
