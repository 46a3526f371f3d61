"""Lists what the columns of other people's tables mean, by their names as `column_name` spells them."""

import re
from collections.abc import Iterable
from itertools import takewhile

# Where a row was measured.
ARCHITECTURES = ("gfx", "arch", "gcn_arch_name", "gpu_arch", "architecture", "gpu_architecture")
CARDS = (
    *("device", "device_name", "device_model", "gpu", "gpu_name", "gpu_model", "gpu_type"),
    *("card", "card_name", "hardware", "accelerator"),
)
UNIT_COUNTS = ("cu_num", "cus", "num_cu", "num_cus", "cu_count", "compute_units", "num_sms", "sm_count")

# Features do arithmetic on these, so text in one is a mistake rather than a category.
NUMERIC_TRAITS = (
    *("tile_m", "tile_n", "tile_k", "num_warps", "num_stages", "split_k"),
    *("registers", "spills", "shared_bytes"),
)
# Rows that differ in one of these are of different kernels, whatever their names.
SETTINGS = ("tile_m", "tile_n", "tile_k", "num_warps", "num_stages", "split_k", "solution_index")
# The function that a tuner tuned. An op holds the configurations of one.
TUNED_KERNEL = "tuned_kernel"
# Stands for an `epilogue` column that holds a kernel's trait, so that it is not read as the problem's field.
KERNELS_EPILOGUE = "kernels_epilogue"

STRIDES = ("lda", "ldb", "ldc", "ldd", "stride_a", "stride_b", "stride_c", "stride_d")
# These hold plain numbers, so a spreadsheet's 4,096 in one is 4096.
NUMBERS = (*NUMERIC_TRAITS, *STRIDES, *UNIT_COUNTS, "alpha", "beta", "kernel_id", "solidx", "solution_index")
# In aiter's tables, these follow the columns by which a row is looked up.
_AITERS_KERNEL = ("libtype", "kernel_id", "solidx", "split_k", "us", "kernel")

# The share of a result's values that are wrong, in aiter's tables.
ERROR_RATIO = re.compile(r"err(?:or)?_?ratio|err\d?")
# Results of a run, and its labels. They differ between true repeats, and say nothing of a kernel.
_OF_ONE_RUN = re.compile(
    r"(?:\w+_)?(?:us|ms|ns|sec|seconds|[gt]flops|gb_s|gbps|bw|bandwidth|err|error|std|stddev|time|date)\d?"
    r"|err_?ratio|[ar]tol|min|max|mean|median|cv|p\d\d|watts|power(?:_w)?|temp(?:erature)?(?:_c)?|timestamp"
    r"|soltimes|samples|hot_iters|iters_per_sample|rel_iqr"
    r"|(?:run|rep|repeat|repetition|iter|iteration|trial|sample|round|row)(?:_id|_idx|_no|_number)?"
    r"|(?:\w+_)?(?:freq|[ms]clk)"
    r"|id|idx|index|no|seed|rank|notes?|comments?|remarks?|host(?:name)?|unnamed_\d+"
)


def key_columns(names: Iterable[str]) -> list[str]:
    """Return the columns by which aiter looks a row up, besides its device."""
    keys = takewhile(lambda name: name not in _AITERS_KERNEL, names)
    return [name for name in keys if name not in (*ARCHITECTURES, *UNIT_COUNTS) and not is_of_one_run(name)]


def is_of_one_run(name: str) -> bool:
    return bool(_OF_ONE_RUN.fullmatch(name))
