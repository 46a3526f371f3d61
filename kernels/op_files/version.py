"""Says which version of an op file's code a timing belongs to."""

import sys

from tilepick.ops.file_op import FileOp
from tilepick.ops.version import imports_in, modules_behind, version_of


def source_version(op: FileOp) -> str:
    """Return the version that an op's file had when this process first asked."""
    assert op.file
    if not op.version:
        op.version = version_of(op.file, op.files)
    return op.version


def libraries(op: FileOp) -> str:
    """The versions of PyTorch and of whatever else a Python file and its modules import, in this process."""
    assert op.file
    imported = (name for tree in modules_behind(op.file).values() for name in imports_in(tree))
    names = {"torch", *(name.partition(".")[0] for name in imported)}
    names -= {"tilepick", *sys.stdlib_module_names}
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in sorted(names)}
    return ", ".join(f"{name} {version}" for name, version in versions.items() if version)
