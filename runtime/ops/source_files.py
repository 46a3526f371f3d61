"""Finds the sources that an op file's commands or code lead to, such as included headers."""

import os
import re
from collections.abc import Iterable, Iterator
from glob import glob
from pathlib import Path

from tilepick.home import is_file

_C_LIKE = {".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl"}
_C_LIKE |= {".cl", ".tpp", ".def", ".s", ".ptx"}
_SCRIPTS = {".sh", ".bash", ".py", ".mk", ".cmake"}
_BUILD_FILES = {"make": ("GNUmakefile", "Makefile", "makefile"), "cmake": ("CMakeLists.txt",)}
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*(?:include\w*|embed|define[ \t]+\w+)[ \t]*["<]([^">\n]+)', re.MULTILINE)
_PATH = re.compile(r"[\w./*+-]+")
_SEARCHED = re.compile(r"""(?<![\w-])(?:-[ICLS]|-isystem|-iquote|--include-path)[ ="']*([\w./+-]+)""")
_LIBRARY = re.compile(r"(?<![\w-])-l([\w.+-]+)")


def sources_behind(folder: Path, words: Iterable[str], files: Iterable[Path]) -> list[Path]:
    """Follow some words and files to the sources that they name, directly or through each other.

    A C file names what it includes. A command, a script or a Makefile names each source that it mentions.
    Names are looked up beside the file that has them, in `folder`, and wherever an option such as -I points.
    """
    searched, found = {folder: None}, dict.fromkeys(files)

    def named_in(text: str, beside: Path, is_c: bool) -> Iterator[Path]:
        if not is_c:
            searched.update((beside / name, None) for name in _SEARCHED.findall(text))
        names = _INCLUDE.findall(text) if is_c else _mentions(text)
        for name in dict.fromkeys(names):
            for place in (beside, *searched):
                matches = sorted(glob(name, root_dir=place)) if "*" in name else [name]  # noqa: PTH207
                yield from (Path(os.path.normpath(place / x)) for x in matches if is_file(place / x))

    found |= dict.fromkeys(named_in(" ".join(words), folder, False))
    queue = list(found)
    for path in queue:
        is_c = path.suffix.lower() in _C_LIKE
        if is_c or _is_script(path):
            text = path.read_text(errors="replace")
            new = [x for x in dict.fromkeys(named_in(text, path.parent, is_c)) if x not in found]
            found |= dict.fromkeys(new)
            queue += new
    return list(found)


def _mentions(text: str) -> Iterator[str]:
    for word in _PATH.findall(text):
        path = Path(word)
        if path.suffix.lower() in _C_LIKE | _SCRIPTS:
            yield word
        elif path.suffix == ".o":
            yield from (str(path.with_suffix(suffix)) for suffix in sorted(_C_LIKE))
        else:
            yield from _BUILD_FILES.get(word, ())
    yield from (f"lib{name}{suffix}" for name in _LIBRARY.findall(text) for suffix in (".a", ".so"))


def _is_script(path: Path) -> bool:
    if path.suffix.lower() in _SCRIPTS or any(path.name in names for names in _BUILD_FILES.values()):
        return True
    with path.open("rb") as file:
        return file.read(2) == b"#!"
