"""The formats of `tilepick export`. A new one is a module here and a row in `EXPORTERS`."""

from typing import NamedTuple

from tilepick.errors import InputError, unknown
from tilepick.integrations.export.request import Request, refuse
from tilepick.integrations.moe.engines import ENGINES
from tilepick.plugins import loaded


class Exporter(NamedTuple):
    function: str  # "module:name" within this package; it takes a Request, and is imported only when used
    takes: tuple[str, ...]  # the options that it uses, besides --out, --op, --device and the op's fields
    needs: tuple[str, ...] = ()
    writes_folder: bool = False


_MODEL = ("model", "deny")
_SHAPES = ("shapes", "tp", "tokens", "context")
_ENGINE = Exporter(
    "engine_files:export", ("model", "shapes", "tp", "tokens", "fuse_shared"), ("shapes",), writes_folder=True
)

EXPORTERS = {
    "c": Exporter("c_header:export", (*_MODEL, "prefix")),
    "python": Exporter("python_file:export", _MODEL),
    "csv": Exporter("csv_table:export", (*_MODEL, *_SHAPES)),
    "aiter": Exporter("aiter:export", (*_MODEL, *_SHAPES, "tables"), needs=("shapes",)),
    **dict.fromkeys(ENGINES, _ENGINE),
    "ck-cpp": Exporter("ck_cpp:export", (*_MODEL, "prefix", "kernel", "bias")),
    "ck-pairs": Exporter("ck_pairs:export", (*_MODEL, *_SHAPES, "top")),
    "ck-results": Exporter("ck_results:export_timings", ("data",), needs=("data",)),
    "ck-build-results": Exporter("ck_results:export_builds", ("data",), needs=("data",)),
}


def run_exporter(request: Request) -> None:
    """Checks the request against its format's row, and runs that exporter."""
    if not (exporter := EXPORTERS.get(request.format)):
        raise unknown("format", request.format, EXPORTERS)
    for name in exporter.needs:
        if name not in request.given:
            raise InputError(f"--format {request.format} needs --{name}")
    others = {name for other in EXPORTERS.values() for name in other.takes} - set(exporter.takes)
    refuse(f"to --format {request.format}", request.given & others)
    if request.out.is_dir() and not exporter.writes_folder:
        raise InputError(f"{request.out} is a folder; give --out the name of a file")
    loaded(f"{__name__}.{exporter.function}")(request)
