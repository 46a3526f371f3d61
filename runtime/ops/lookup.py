"""Finds an op: by name, in the file that declares it, or from what a folder keeps of it."""

import sys
import zlib
from functools import cache, partial
from pathlib import Path
from types import ModuleType

from tilepick.errors import InputError, unknown
from tilepick.ops.declaration import Declaration
from tilepick.ops.file_op import described
from tilepick.ops.op import Op, declared_op
from tilepick.plugins import loaded

_BUILT_IN = {"fmha": "tilepick.ops.fmha:OP", "gemm": "tilepick.ops.gemm:OP"}


def op_names() -> list[str]:
    """Return the names of the built-in ops."""
    return list(_BUILT_IN)


@cache
def get_op(name: str) -> Op:
    """Return a built-in op."""
    if name not in _BUILT_IN:
        raise unknown("op", name, _BUILT_IN)
    return loaded(_BUILT_IN[name])


def stored_op(declaration: Declaration) -> Op:
    """Return the op that a folder is for. A declared one comes without the means to measure it."""
    return get_op(declaration.name) if declaration.name in _BUILT_IN else declared_op(declaration)


def is_op_file(text: str) -> bool:
    return text.lower().endswith((".py", ".toml"))


def open_op(text: str) -> Op:
    """Open what --op names: a built-in op, the `OP` of a Python file, which is run, or a TOML file."""
    if not is_op_file(text):
        if text not in _BUILT_IN:
            raise unknown("op", text, [*_BUILT_IN, "or a FILE.py or FILE.toml that declares one"])
        return get_op(text)
    path = Path(text).resolve()
    try:
        op = _declared_in(path, path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {text} ({error.strerror}); check the path") from error
    if op.name in _BUILT_IN:
        raise InputError(f"{text}: {op.name} is one of tilepick's own ops; give yours another name")
    return op


@cache
def _declared_in(path: Path, source: bytes) -> Op:
    from tilepick.ops.program_op import ProgramOp

    try:
        op = ProgramOp(source) if path.suffix.lower() == ".toml" else _run(path, source)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    op.file, op.reopen = path, partial(open_op, str(path))
    return op


def _run(path: Path, source: bytes) -> Op:
    # Registered under a name that every process agrees on, so that what it defines can be pickled.
    module = ModuleType(f"_tilepick_op_{zlib.crc32(bytes(path)):08x}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    # Last, so that a file beside it never stands in for an installed package.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        install = "install that package, or " if isinstance(error, ModuleNotFoundError) else ""
        raise InputError(f"it raised {described(error, path)}; {install}mend that line") from error
    if not isinstance(op := getattr(module, "OP", None), Op):
        raise InputError("it declares no op; add `OP = tilepick.TorchOp(...)`, as docs/measuring.md shows")
    return op
