"""Options that several commands take."""

import re
import time
from pathlib import Path
from typing import Annotated

import typer

from tilepick.errors import InputError, unknown
from tilepick.ops.lookup import is_op_file, op_names, open_op
from tilepick.ops.op import Op
from tilepick.selection.model_folder import ModelFolder
from tilepick.selection.resolve import resolve_op

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
OpName = Annotated[str, typer.Option("--op", help="gemm, fmha, or the file that declares an op of your own.")]
ModelsOp = Annotated[
    str | None, typer.Option("--op", help="An op's name or file. Default: that of --model, or else gemm.")
]
Data = Annotated[Path, typer.Option("--data", help="The data folder.")]
Model = Annotated[Path, typer.Option("--model", help="The model folder.")]
Backend = Annotated[
    str | None,
    typer.Option(
        help="Whose kernels to run. Default: triton on a GPU, else cpu. torch adds torch.mm to those."
    ),
]
DeviceName = Annotated[
    str | None, typer.Option("--device", help="A card such as h100, cuda:0, or a description file.")
]
StoredDevice = Annotated[str | None, typer.Option("--device", help="Which device, if the data has several.")]
Budget = Annotated[str | None, typer.Option(help="Stop after this long, as in 90s, 5m or 2h.")]
Jobs = Annotated[
    int | None,
    typer.Option("--jobs", "--num_build_jobs", min=1, help="Parallel builds. Default: one a core."),
]
BuildTimeout = Annotated[float | None, typer.Option(help="Seconds that one build may take. Default: 600.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Seeds every random choice.")]
Vendor = Annotated[
    bool, typer.Option(help="Let the vendor's library be a pick. If not, learn where it is faster.")
]
CkRecipe = Annotated[
    bool, typer.Option("--ck-recipe", help="Also score CK's LightGBM recipe, which is slow.")
]
FuseShared = Annotated[
    bool,
    typer.Option(
        "--fuse-shared", help="For fused MoE: the engine runs shared experts among the routed ones."
    ),
]
AiterTables = Annotated[
    Path | None, typer.Option("--tables", help="aiter's configs/ folder. Default: the installed aiter's.")
]

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}


def deadline_after(budget: str | None) -> float | None:
    seconds = seconds_in(budget)
    return None if seconds is None else time.monotonic() + seconds


def seconds_in(budget: str | None) -> float | None:
    if budget is None:
        return None
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([smh]?)", budget.strip())
    if not match or not float(match[1]):
        raise InputError(f"--budget is {budget!r}; give a positive duration such as 90s, 5m or 2h")
    return float(match[1]) * _SECONDS[match[2]]


def job_count(jobs: int | None) -> int:
    import joblib

    return jobs or joblib.cpu_count()


def op_of_model(text: str | None, model: Path | None, device: str | None = None) -> Op:
    """Find the op for a command that asks a model. An op's name stands for the model last trained for it."""
    if text is None:
        return ModelFolder(model).op if model else open_op("gemm")
    if is_op_file(text):
        return open_op(text)
    try:
        return resolve_op(text, device, model)
    except InputError:
        if model or device:
            raise
        raise unknown("op", text, [*op_names(), "an op file", "or one that has a model here"]) from None


def refuse(where: str, **given: object) -> None:
    """Raises for the first option that was given."""
    for name, value in given.items():
        if value is not None and value is not False:
            raise InputError(f"--{name.replace('_', '-')} does not apply {where}; leave it out")
