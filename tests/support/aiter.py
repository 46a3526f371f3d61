"""Small tables in aiter's format, and a plain restatement of how aiter looks a problem up in one."""

import pandas as pd

HEADER = "gfx,cu_num,M,N,K,libtype,kernelId,splitK,us,kernelName,tflops,bw,errRatio"
NAME = "a8w8_blockscale_tuned_gemm.csv"
VARIABLE = "AITER_CONFIG_GEMM_A8W8_BLOCKSCALE"
MI300X, MI355X = ("gfx942", 304), ("gfx950", 256)


def kernel(tile_m):
    return f"a8w8_blockscale_1x128x128_256x{tile_m}x64x128_16x16_1x1_intrawave_v1"


def winning_tile(m, n):
    return 16 if m * n <= 2**17 else 128


def row(m, n, k, card=MI300X, tile=None, us="5.50"):
    tile = tile or winning_tile(m, n)
    return f"{card[0]},{card[1]},{m},{n},{k},ck,{tile // 16},0,{us},{kernel(tile)},1.0,2.0,0.0"


def write(path, rows, header=HEADER):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([header, *rows, ""]))
    return path


def looked_up(paths, card, problems):
    """The row that aiter finds for each (M, N, K), or None."""
    table = pd.concat(map(pd.read_csv, paths)).set_index(["gfx", "cu_num", "M", "N", "K"]).to_dict("index")
    found = {}
    for m, n, k in problems:
        step = 16 if m <= 256 else 32 if m <= 1024 else 64 if m <= 4096 else 128
        coarse = 8192 if m > 8192 and n > 4096 else 2 ** (m - 1).bit_length()
        keys = [(*card, tried, n, k) for tried in (m, -(-m // step) * step, coarse)]
        found[m, n, k] = next((table[key] for key in keys if key in table), None)
    return found
