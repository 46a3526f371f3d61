"""Names for a pool as large as that of CK's tile engine: 4,608 kernels."""

from itertools import product


def ck_names() -> list[str]:
    sides = (64, 128, 192, 256)
    return [
        f"gemm_universal_fp8_rcr_{pipeline}_{epilogue}_{scheduler}_False_False_False_{persistent}"
        f"_{m}x{n}x{k}_{warps}_{warp_tile}"
        for (pipeline, scheduler), epilogue, persistent, m, n, k, warps, warp_tile in product(
            (("mem", "interwave"), ("mem", "intrawave"), ("compv3", "intrawave"), ("compv4", "intrawave")),
            ("default", "cshuffle"),
            (False, True),
            sides,
            sides,
            (64, 128),
            ("1x4x1", "2x2x1", "4x1x1"),
            ("16x16x32", "16x16x64", "32x32x16"),
        )
    ]
