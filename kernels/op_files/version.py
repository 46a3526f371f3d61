"""Says which version of an op file's code a timing belongs to."""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from glob import glob
from pathlib import Path

from tilepick.home import is_file
from tilepick.kernels.op_files.sources import sources_behind
from tilepick.kernels.toolchains.versions import spelt
from tilepick.ops.file_op import FileOp
from tilepick.ops.program_op import ProgramOp, filled
from tilepick.syntax import module_tree

# These choose what is measured or help a model. They change no timing.
_NOT_CODE = {"sizes", "config", "variants", "sample", "rules", "group", "flops", "bytes_moved", "blocks"}


def source_version(op: FileOp) -> str:
    """Comments, layout, and the ranges of sizes and settings can change without making timings stale."""
    assert op.file
    if not op.version:
        op.version = _digest(op.file, op)
    return op.version


def libraries(op: FileOp) -> str:
    """The versions of PyTorch and of whatever else a Python file and its modules import, in this process."""
    assert op.file
    imported = (name for tree in _modules(op.file).values() for name in _imports(tree))
    names = {"torch", *(name.partition(".")[0] for name in imported)}
    names -= {"tilepick", *sys.stdlib_module_names}
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in sorted(names)}
    return ", ".join(f"{name} {version}" for name, version in versions.items() if version)


def _digest(file: Path, op: FileOp) -> str:
    if isinstance(op, ProgramOp):
        commands = (op.build_words, op.run_words, op.time_pattern.pattern)
        checks = sorted((status, pattern.pattern) for status, pattern in op.failures.items())
        named = [path for path in (*_named(file.parent, op), *op.files) if is_file(path)]
        parts, words = [repr((commands, checks)).encode(), *_contents(named)], op.build_words
    else:
        trees, named = _modules(file), op.files
        parts = [*map(_code, trees.values()), *_contents(named)]
        words = [text for tree in trees.values() for text in _paths_in(tree)]
    further = [path for path in sources_behind(file.parent, words, named) if path not in named]
    for script in [path for path in (*named, *further) if path.suffix == ".py" and path != file]:
        with suppress(SyntaxError, ValueError):
            further += [path for path in _modules(script) if path != script]
    return hashlib.sha256(b"\0".join([*parts, *_contents(further)])).hexdigest()[:12]


def _paths_in(tree: ast.Module) -> Iterator[str]:
    """Yield the strings that may name a source which the code compiles, or a folder of headers."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(text := node.value, str):
            words = text.split() if "#include" in text or len(text.split()) == 1 else []
            yield from (word for word in words if not word.endswith(".py"))


def _named(folder: Path, op: ProgramOp) -> Iterator[Path]:
    """What the commands may name. A full path outside the folder, such as a compiler's, is the machine's."""
    # A program that is built is no source.
    for word in op.build_words + op.run_words[bool(op.build_words) :]:
        if not word.startswith("/") or Path(word).resolve().is_relative_to(folder):
            yield folder / word
    # As in {KIND}.cu, where a setting chooses the source.
    wildcards = dict.fromkeys((*op.declaration.config, *op.problem.variant_fields), "*")
    for word, pattern in zip(op.build_words, filled(op.build_words, wildcards), strict=True):
        if pattern != word and "{binary}" not in word and Path(pattern).suffix[1:].isalpha():
            yield from (folder / name for name in sorted(glob(pattern, root_dir=folder)))  # noqa: PTH207


def _contents(paths: Iterable[Path]) -> list[bytes]:
    return [path.read_bytes() for path in paths if is_file(path)]


def _modules(file: Path) -> dict[Path, ast.Module]:
    """The file, and the modules beside it that it imports, directly or through each other."""
    trees: dict[Path, ast.Module] = {}

    def visit(module: Path) -> None:
        trees[module] = module_tree(module.read_bytes())
        for name in sorted(_imports(trees[module])):
            dots = len(name) - len(name.lstrip("."))
            place = module.parents[:dots][-1] if dots else file.parent
            # Importing a.b runs a too.
            for part in name[dots:].split("."):
                place /= part
                for found in (place.with_suffix(".py"), place / "__init__.py"):
                    if found.is_file() and found not in trees:
                        visit(found)

    visit(file)
    return trees


def _code(tree: ast.Module) -> bytes:
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("TorchOp"):
            node.args, node.keywords = [], [word for word in node.keywords if word.arg not in _NOT_CODE]
    return spelt(tree).encode()


def _imports(tree: ast.AST) -> set[str]:
    """A relative one begins with its dots."""
    names: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            stem = "." * node.level + (f"{node.module}." if node.module else "")
            names.update(stem + alias.name for alias in node.names)
    return names
