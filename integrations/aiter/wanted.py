"""Turns a user's files into the keys that each of aiter's tables should serve."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from tilepick.datagen.readers import column_name
from tilepick.datagen.workloads import aiter as workloads
from tilepick.datagen.workloads.aiter import Lookup
from tilepick.dtypes import DTYPE_SPELLINGS
from tilepick.errors import InputError, TilepickWarning
from tilepick.home import is_file
from tilepick.integrations.aiter.families import BF16, FAMILIES, Family, family_in
from tilepick.integrations.aiter.table import Key, Table

# With aiter's padding, rows at these serve every M up to the last.
LADDER = (1, 2, 4, 8, *range(16, 257, 16), *(m << doublings for doublings in range(7) for m in (384, 512)))
_TORCH_NAMES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32", "fp8": "float8_e4m3fn"}
_DTYPE_COLUMNS = ("dtype", "outdtype", "q_dtype_w")
# aiter's own tables are in the first of these folders, and it merges them into the second.
_AITERS_FOLDERS = ("configs", "aiter_configs")


def wanted_in(
    paths: Sequence[Path], families: Sequence[Family], tp: int | None, tokens: Sequence[int]
) -> dict[Family, list[Lookup]]:
    """Sort the files' look-ups by family. `families` applies to a file or a line that does not state one."""
    wanted: dict[Family, list[Lookup]] = defaultdict(list)
    has_model = False
    for path in paths:
        path = path / "config.json" if path.is_dir() else path
        if not is_file(path):
            raise InputError(f"{path} is not a file; check the path")
        if workloads.is_table(path):
            lookups = workloads.lookups_in_table(path)
        elif workloads.is_model(path):
            has_model, names = True, [family.name for family in families]
            lookups = _at_each(tokens or LADDER, workloads.lookups_of_model(path, tp or 1, names))
        else:
            lookups = workloads.lookups_in_log(path)
            _warn_of_unknown_tables(lookups)
            # The next prompt will have another length than any in the log.
            lookups += _at_each(tokens or LADDER, lookups)
        for family, own in _by_family(path, lookups, families).items():
            wanted[family] += own
    if tp and not has_model:
        raise InputError("--tp applies only to a model's config.json; leave it out")
    return {family: wanted[family] for family in FAMILIES.values() if family in wanted}


def _at_each(tokens: Sequence[int], lookups: Sequence[Lookup]) -> list[Lookup]:
    layers = dict.fromkeys(lookup._replace(sizes=lookup.sizes[1:]) for lookup in lookups)
    return [layer._replace(sizes=(m, *layer.sizes)) for layer in layers for m in tokens]


def _by_family(path: Path, lookups: Sequence[Lookup], given: Sequence[Family]) -> dict[Family, list[Lookup]]:
    if not lookups:
        raise InputError(
            f"{path} is not a table with the columns M, N and K, a log with aiter's `shape is M:…` lines, "
            "or a model's config.json"
        )
    by_family, left_out = defaultdict(list), Counter[str]()
    for lookup in lookups:
        name = Path(lookup.table).name
        stated = family_in(name) or (BF16 if "outdtype" in dict(lookup.conditions) else None)
        if lookup.sizes[3] > 1 or "batched" in name:
            left_out["are of a batched GEMM, whose tables are not filled"] += 1
        elif not (stated or given):
            left_out[f"do not say which table they are for; give --family, one of {', '.join(FAMILIES)}"] += 1
        else:
            for family in [stated] if stated else given:
                by_family[family].append(lookup)
    if not by_family:
        raise InputError(f"the shapes in {path} {next(iter(left_out))}")
    for why in left_out:
        warnings.warn(f"{path}: left out shapes that {why}", TilepickWarning, stacklevel=2)
    if unused := [family.name for family in given if family not in by_family]:
        raise InputError(f"{path} is for {next(iter(by_family)).name}, not {unused[0]}; leave out --family")
    return by_family


def _warn_of_unknown_tables(lookups: Sequence[Lookup]) -> None:
    named = {path for family in FAMILIES.values() for path in family.named_by_variable()}
    for table in sorted({Path(lookup.table) for lookup in lookups} - named):
        if table.is_absolute() and table.parent.name not in _AITERS_FOLDERS:
            warnings.warn(
                f"the log's server loaded {str(table)!a}; to keep its rows, "
                "set its AITER_CONFIG variable here too",
                TilepickWarning,
                stacklevel=2,
            )


def key_for(table: Table, lookup: Lookup, usual: Mapping[str, str]) -> Key:
    """Return the key of a look-up. `usual` has the cells of any columns that it does not state."""
    stated = dict(lookup.conditions)
    if lookup.dtype:
        stated["q_dtype_w" if "q_dtype_w" in table.conditions else "dtype"] = lookup.dtype
    row = dict(zip("MNKB", map(str, lookup.sizes), strict=True))
    for name in table.conditions:
        is_as_inputs = name == "outdtype" and name not in usual
        cell = stated.get(column_name(name)) or (row.get("dtype") if is_as_inputs else None)
        cell = cell or row.get(name) or usual.get(name, "False")
        row[name] = _torch_name(cell, table.card.arch) if name in _DTYPE_COLUMNS else cell
    return table.key_of(row)


def _torch_name(dtype: str, arch: str) -> str:
    """Spell a dtype as aiter does on an architecture."""
    name = dtype.removeprefix("torch.")
    plain = DTYPE_SPELLINGS.get(name.lower(), name)
    return f"torch.{_TORCH_NAMES.get(plain, plain)}{'uz' if plain == 'fp8' and arch == 'gfx942' else ''}"
