"""Hashes an op file's code without running it, so that a pick can tell that the file has been edited."""

import ast
import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from glob import glob
from pathlib import Path

from tilepick.home import home, is_file, write_atomically
from tilepick.ops.file_op import FileOp
from tilepick.ops.program_op import ProgramOp, filled
from tilepick.ops.source_files import sources_behind
from tilepick.syntax import module_tree, spelt

# These choose what is measured or help a model. They change no timing.
_NOT_CODE = {"sizes", "config", "variants", "sample", "rules", "group", "flops", "bytes_moved", "blocks"}


def version_of(file: Path, files: Sequence[Path]) -> str:
    """Return the version of an op file that lists `files`.

    Comments, layout, and the ranges of sizes and settings can change without changing it.
    """
    if file.suffix.lower() == ".toml":
        op = ProgramOp(file.read_bytes())
        commands = (op.build_words, op.run_words, op.time_pattern.pattern)
        checks = sorted((status, pattern.pattern) for status, pattern in op.failures.items())
        named = [path for path in (*_named(file.parent, op), *files) if is_file(path)]
        parts, words = [repr((commands, checks)).encode(), *_contents(named)], op.build_words
    else:
        trees, named = modules_behind(file), list(files)
        parts = [*map(_code, trees.values()), *_contents(named)]
        words = [text for tree in trees.values() for text in _paths_in(tree)]
    further = [path for path in sources_behind(file.parent, words, named) if path not in named]
    for script in [path for path in (*named, *further) if path.suffix == ".py" and path != file]:
        with suppress(SyntaxError, ValueError):
            further += [path for path in modules_behind(script) if path != script]
    return hashlib.sha256(b"\0".join([*parts, *_contents(further)])).hexdigest()[:12]


def remember_measured(op: FileOp, version: str) -> None:
    """Note in tilepick's home where a version was measured. Data and models keep no path."""
    with suppress(OSError):
        write_atomically(_record(version), json.dumps([str(path) for path in (op.file, *op.files)]).encode())


def edited_file(op: object, version: str) -> Path | None:
    """Return the op's file, or else the one in which `version` was measured here, if it is another now."""
    if isinstance(op, FileOp) and op.file:
        file, files = op.file, op.files
    else:
        try:
            file, *files = map(Path, json.loads(_record(version).read_bytes()))
        except (OSError, ValueError):
            return None
    try:
        return file if version_of(file, files) != version else None
    except OSError:  # it has been moved or removed, which says nothing of its code
        return None
    except (SyntaxError, ValueError):
        return file


def _record(version: str) -> Path:
    return home() / "op-files" / f"{hashlib.sha256(version.encode()).hexdigest()[:16]}.json"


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


def modules_behind(file: Path) -> dict[Path, ast.Module]:
    """The file, and the modules beside it that it imports, directly or through each other."""
    trees: dict[Path, ast.Module] = {}

    def visit(module: Path) -> None:
        trees[module] = module_tree(module.read_bytes())
        for name in sorted(imports_in(trees[module])):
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


def imports_in(tree: ast.AST) -> set[str]:
    """A relative one begins with its dots."""
    names: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            stem = "." * node.level + (f"{node.module}." if node.module else "")
            names.update(stem + alias.name for alias in node.names)
    return names
