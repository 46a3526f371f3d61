"""Reads what a CK kernel uses from the code object inside its executable or library."""

import hashlib
import json
import re
import shutil
import struct
import subprocess
import tempfile
import warnings
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from tilepick.errors import TilepickWarning
from tilepick.home import home, write_atomically
from tilepick.kernels.ck.rocm import rocm_folder
from tilepick.kernels.toolchains.hsaco import kernel_resources
from tilepick.kernels.toolchains.opcodes import TRAIT_PREFIX

# clang's offload bundles, one for each source file, each on a page of its own.
_BUNDLE, _COMPRESSED, _ALIGNMENT = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB", 4096
# After the magic, by version: the version, the method, the whole size, the unpacked size and a hash.
_HEADERS = {2: struct.Struct("<4xHHII8x"), 3: struct.Struct("<4xHHQQ8x")}
_ZSTD = 1
_ENTRY = struct.Struct("<QQQ")
_FUNCTION = re.compile(r"^[0-9a-f]+ <(\S+)>:$", re.MULTILINE)
_TOOL_SECONDS = 300


class CodeObjects:
    def __init__(self, arch: str, compiler: Path | None) -> None:
        self._arch, self._compiler = arch, compiler

    def resources(self, binary: Path) -> dict[str, int]:
        """Return what a binary uses, or nothing if it cannot be read, which is no reason not to time it.

        A binary holds a kernel for each way that its loop can end. The main one stands for all.
        """
        stat = binary.stat()
        key = f"{binary.resolve()} {stat.st_size} {stat.st_mtime_ns} {self._arch}"
        cached = home() / "ck/resources" / hashlib.sha256(key.encode()).hexdigest()[:32]
        with suppress(OSError, ValueError):
            return dict(json.loads(cached.read_bytes()))
        try:
            kernels = [
                k for image in code_objects(binary.read_bytes(), self._arch) for k in self._kernels(image)
            ]
        except (OSError, ValueError, KeyError, struct.error, zlib.error, subprocess.SubprocessError) as error:
            message = f"the registers and instructions of CK's kernels cannot be read ({str(error)[:200]})"
            warnings.warn(message, TilepickWarning, stacklevel=1)
            return {}
        if not kernels:
            return {}
        main = max(kernels, key=_prominence)
        write_atomically(cached, json.dumps(main).encode())
        return main

    def _kernels(self, image: bytes) -> Iterator[dict[str, int]]:
        with tempfile.NamedTemporaryFile() as file:
            file.write(image)
            file.flush()
            notes = _output(self._tools / "llvm-readelf", "--notes", file.name)
            listing = _output(self._tools / "llvm-objdump", "--disassemble", file.name)
        _, *parts = _FUNCTION.split(listing)
        code = dict(zip(parts[::2], parts[1::2], strict=True))
        for metadata in re.split(r"^  - ", notes, flags=re.MULTILINE):
            if name := re.search(r"\.symbol: +'?([^\s']+)\.kd\b", metadata):
                lds = re.findall(r"\.group_segment_fixed_size: +(\d+)", metadata)
                yield kernel_resources(code[name[1]], metadata) | {"shared_bytes": int(lds[0])}

    @cached_property
    def _tools(self) -> Path:
        """Return the folder of LLVM's tools. Those of the compiler come first, as they know its targets."""
        places: list[str | Path | None] = [rocm_folder() / "llvm/bin/llvm-objdump", "llvm-objdump"]
        if self._compiler:
            with suppress(OSError, subprocess.SubprocessError):
                places.insert(0, _output(self._compiler, "-print-prog-name=llvm-objdump").strip())
        for place in filter(None, places):
            if found := shutil.which(place):
                return Path(found).resolve().parent
        raise FileNotFoundError("there is no llvm-objdump; set ROCM_PATH")


def _prominence(used: dict[str, int]) -> tuple[int, ...]:
    """Rank a binary's kernels.

    The main loop's kernel multiplies and loads the most. Of two that do, the shorter has no atomics.
    """
    matrix, loads, total = (used[TRAIT_PREFIX + kind] for kind in ("matrix", "buffer_loads", "total"))
    return matrix, loads, -total


def code_objects(binary: bytes, arch: str) -> Iterator[bytes]:
    for start in range(0, len(binary), _ALIGNMENT):
        if binary.startswith(_COMPRESSED, start):
            yield from _for_arch(_unpacked(binary[start:]), arch)
        elif binary.startswith(_BUNDLE, start):
            yield from _for_arch(binary[start:], arch)


def _unpacked(content: bytes) -> bytes:
    if content[4] not in _HEADERS:
        raise ValueError(f"their bundles are compressed in version {content[4]} of clang's format")
    header = _HEADERS[content[4]]
    _, method, end, size = header.unpack_from(content)
    packed = content[header.size : end]
    return pa.decompress(packed, size, "zstd", asbytes=True) if method == _ZSTD else zlib.decompress(packed)


def _for_arch(bundle: bytes, arch: str) -> Iterator[bytes]:
    (count,), place = struct.unpack_from("<Q", bundle, len(_BUNDLE)), len(_BUNDLE) + 8
    for _ in range(count):
        offset, size, length = _ENTRY.unpack_from(bundle, place)
        place += _ENTRY.size + length
        # As in hipv4-amdgcn-amd-amdhsa--gfx942:xnack-.
        if bundle[place - length : place].partition(b":")[0].endswith(f"-{arch}".encode()):
            yield bundle[offset : offset + size]


def _output(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=_TOOL_SECONDS).stdout
