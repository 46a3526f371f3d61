"""Writes the table that aiter loads today, with a model's imported winners and its picks for new shapes."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tilepick.datagen.workloads import aiter as workloads
from tilepick.datagen.workloads.aiter import Lookup
from tilepick.errors import InputError, NoKernelError
from tilepick.home import is_file
from tilepick.integrations.aiter.candidates import Candidates, by_group
from tilepick.integrations.aiter.extend import Extension, start_from
from tilepick.integrations.aiter.families import family_of_rows, given_configs, installed_configs
from tilepick.integrations.aiter.report import NOT_RUN, left_lines, loading_lines
from tilepick.integrations.aiter.table import Card, Key, Row, Table
from tilepick.integrations.aiter.wanted import key_for
from tilepick.integrations.aiter.wins import Win, kernel_of
from tilepick.integrations.export.request import Request
from tilepick.models.originals import Original, load_originals
from tilepick.ops.problem import Problem
from tilepick.selection.model_folder import ModelFolder
from tilepick.selection.select import select_for, selector_for

_ALONE = "Do not name it in an AITER_CONFIG variable: it would replace aiter's own tables, which it lacks"


def export(request: Request) -> None:
    model, say = request.model, request.say
    every = load_originals(model)
    if not (originals := [original for original in every if original.kernel not in request.deny]):
        raise InputError(f"{model.path} holds no rows of aiter's; import a table of aiter's and train on it")
    headers = [set(original.row) for original in originals]
    if odd := set.union(*headers) - set.intersection(*headers):
        raise InputError(
            f"only some tables behind {model.path} had the column {min(odd)}; import only tables that agree"
        )
    family = family_of_rows([original.row for original in every])
    configs = given_configs(request.tables) if request.tables else installed_configs()
    if request.tables and not family:
        raise InputError(f"the kernels of {model.path} show none of aiter's GEMM tables; leave out --tables")
    imported = Table(family, list(originals[0].row), Card.of(model.device))
    loaded, shipped = (
        start_from(family, configs, request.out, imported.card) if family else (imported, imported)
    )
    if not loaded.columns:
        loaded = imported
    elif set(loaded.conditions) != set(imported.conditions):
        raise InputError(f"{model.path} is of tables with other columns than this aiter's; import this one's")
    extension = Extension(
        request.out,
        loaded,
        offered=[list(shipped.rows.values()), [original.row for original in originals if original.won]],
        denied={kernel_of(family, o.row).name for o in every if o.kernel in request.deny},
    )
    measured = extension.measured()
    wanted = _wanted(request, measured, originals)
    unserved = {key: problem for key, problem in wanted.items() if not measured.serving(key)}
    written = replace(extension, picks=_picks(model, measured, originals, unserved)).write(list(wanted))
    say(f"wrote {request.out}: {written.rows_kept} rows kept, and {written.rows_added} added")
    say(f"{written.measured} shapes are served by measured rows, and {written.predicted} by predicted ones")
    for line in (*left_lines(written), *written.notes, NOT_RUN):
        say(line)
    if family and shipped.rows:
        say("\n".join(loading_lines([(family, request.out)])))
    else:
        say(_ALONE + "; give --tables aiter's configs/ folder" * bool(family))


def _wanted(request: Request, table: Table, originals: Sequence[Original]) -> dict[Key, Problem]:
    """Give each problem a key for each set of conditions that --shapes states, or else for the usual one."""
    assert request.shapes
    with warnings.catch_warnings():
        # Columns such as `bias` are no part of a problem, but the table goes by them.
        warnings.filterwarnings("ignore", ".*: ignored the columns ")
        problems = request.problems
    stated = defaultdict(list)
    for path in map(Path, [request.shapes] if is_file(Path(request.shapes)) else request.shapes.split(",")):
        if is_file(path):
            with warnings.catch_warnings(action="ignore"):
                read = workloads.lookups_in_table if workloads.is_table(path) else workloads.lookups_in_log
                for lookup in read(path):
                    stated[lookup.sizes].append(lookup)
    seen = Counter(
        (o.problem.variant, table.key_of(table.completed(o.row)).line.conditions) for o in originals
    )
    usual = {variant: dict(conditions) for (variant, conditions), _ in reversed(seen.most_common())}
    wanted = {}
    for problem in problems:
        dtype = problem.variant[0]
        own = [lookup for lookup in stated[problem.sizes] if lookup.dtype in (None, dtype)]
        for lookup in own or [Lookup(problem.sizes, "")]:
            if problem.sizes[3] == 1 or "B" in table.conditions:
                wanted[key_for(table, lookup._replace(dtype=dtype), usual.get(problem.variant, {}))] = problem
    return wanted


def _picks(
    model: ModelFolder, table: Table, originals: Sequence[Original], unserved: dict[Key, Problem]
) -> dict[Key, Row]:
    """Return for each key a row of the first kernel in the model's ranking that may run it."""
    wins = [
        Win(table.key_of(table.completed(o.row)), kernel_of(table.family, o.row), o.row) for o in originals
    ]
    names = {original.kernel: win.kernel.name for original, win in zip(originals, wins, strict=True)}
    picks = {}
    for group, keys in by_group(unserved).items():
        candidates = Candidates(table, group, wins, model.device)
        columns = {kernel.name: column for column, kernel in enumerate(candidates.kernels)}
        for key, valid in zip(keys, candidates.valid(keys), strict=True):
            ranked = (columns.get(names.get(name, "")) for name in _ranking(model, unserved[key]))
            if (best := next((c for c in ranked if c is not None and valid[c]), None)) is not None:
                picks[key] = candidates.row_of(best)
    return picks


def _ranking(model: ModelFolder, problem: Problem) -> Iterator[str]:
    try:
        yield select_for(model.op, problem, model.device, model.path).name
    except NoKernelError:
        return
    selector = selector_for(model.op, problem.variant, model.device, model.path)
    yield from (selector.names[index] for index in selector.candidates(problem.sizes))
