"""Builds recipes in parallel and keeps the binaries on disk."""

import hashlib
import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import joblib

from tilepick._device import Device
from tilepick._errors import DeviceError
from tilepick._home import home, write_atomically
from tilepick.kernels._binary import Binary, Recipe
from tilepick.kernels._family import Progress

_LONGEST_REASON = 2000


def build_all(
    recipes: Sequence[Recipe], device: Device, jobs: int, progress: Progress | None = None
) -> list[Binary | str]:
    """For each recipe its binary, or the compiler's message. Failures are tried again by the next run."""
    paths = [_cache_path(recipe, device) for recipe in recipes]
    results: dict[int, Binary | str] = {}

    def outcomes() -> Iterator[tuple[int, Binary | str]]:
        cached = [_read(path) for path in paths]
        yield from ((index, binary) for index, binary in enumerate(cached) if binary)
        # Pools list their largest tiles last, and those take longest to compile: start with them.
        missing = [index for index, binary in enumerate(cached) if not binary][::-1]
        # Kernels that differ only in their arguments share a recipe, which is compiled once.
        sharing: dict[Path, list[int]] = {}
        for index in missing:
            sharing.setdefault(paths[index], []).append(index)
        if missing:
            parallel = joblib.Parallel(min(jobs, len(missing)), return_as="generator_unordered", batch_size=1)
            tasks = (joblib.delayed(_compile)(i, recipes[i], device, paths[i]) for i, *_ in sharing.values())
            for first, outcome in parallel(tasks):
                yield from ((index, outcome) for index in sharing[paths[first]])

    for index, outcome in outcomes():
        results[index] = outcome
        if progress:
            progress()
    return [results[index] for index in range(len(recipes))]


def build_one(recipe: Recipe, device: Device) -> Binary:
    """A binary that tilepick cannot work without."""
    (outcome,) = build_all([recipe], device, jobs=1)
    if isinstance(outcome, str):
        raise DeviceError(f"{recipe.toolchain()} cannot build for {device}: {outcome}")
    return outcome


def _cache_path(recipe: Recipe, device: Device) -> Path:
    key = "\n".join([repr(recipe), recipe.source_version(), recipe.toolchain(), recipe.target(device)])
    return home() / "kernels" / hashlib.sha256(key.encode()).hexdigest()[:32]


def _compile(index: int, recipe: Recipe, device: Device, path: Path) -> tuple[int, Binary | str]:
    try:
        binary = recipe.compile(device)
    except Exception as error:  # compilers raise many kinds, and each is an outcome to record
        # Triton wraps an error once for each enclosing call; only the innermost says what is wrong.
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        return index, f"{type(cause).__name__}: {cause}"[-_LONGEST_REASON:]
    header = asdict(binary)
    image = header.pop("image")
    write_atomically(path, zlib.compress(json.dumps(header).encode() + b"\n" + image))
    return index, binary


def _read(path: Path) -> Binary | None:
    """None for an entry that is absent or damaged; zlib's checksum finds the damage."""
    try:
        header, _, image = zlib.decompress(path.read_bytes()).partition(b"\n")
        return Binary(image, **json.loads(header))
    except (OSError, zlib.error, ValueError, TypeError):
        return None
