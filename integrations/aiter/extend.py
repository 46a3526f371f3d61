"""Adds rows to what aiter loads, without changing the row that it finds for any problem that had one."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tilepick.datagen.readers import column_name, is_of_one_run
from tilepick.errors import InputError
from tilepick.integrations.aiter.families import Family, family_of_rows
from tilepick.integrations.aiter.predictions import remember_predictions, without_predictions
from tilepick.integrations.aiter.table import Card, Key, Row, Table, is_predicted, read_file, read_table
from tilepick.integrations.aiter.wins import kernel_of
from tilepick.integrations.outputs import update_output

NO_KERNEL = "no kernel in the tables is known to run them"
WOULD_HIDE = "a row for them would hide a measured one from a smaller M"


@dataclass
class Written:
    """This says what became of the wanted keys, and what else the file holds."""

    rows_kept: int = 0
    rows_added: int = 0
    measured: int = 0
    predicted: int = 0
    left: dict[Key, str] = field(default_factory=dict)  # to aiter's default, and why
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Extension:
    """An extension is a table to be written. Its sources are listed in order of precedence.

    The rows that `out` holds already come just after `loaded`, but tilepick's own predictions last.
    """

    out: Path
    loaded: Table  # what aiter loads today
    offered: Sequence[Sequence[Row]]  # further sources of measured rows, taken where they change nothing
    picks: Mapping[Key, Row] = field(default_factory=dict)  # for each new key, a row of its kernel
    denied: Collection[str] = ()  # kernels whose earlier predictions are dropped

    def write(self, wanted: Sequence[Key]) -> Written:
        written = Written()
        update_output(self.out, lambda old: self._merged(bool(old), wanted, written).text().encode())
        return written

    def measured(self) -> Table:
        """Return the table with no predictions. Raise if that would lose a row of `out`."""
        return self._measured(self._old_file(self.out.is_file() and self.out.stat().st_size > 0), Written())

    def _old_file(self, exists: bool) -> tuple[list[str], list[Row]]:
        if not exists:
            return [], []
        header, rows = read_file(self.out)
        ours, card = self.loaded, self.loaded.card
        is_another = ours.family and family_of_rows(rows) not in (None, ours.family)
        if is_another or set(Table(None, header, card).conditions) != set(ours.conditions):
            raise InputError(f"{self.out} is a table of another of aiter's GEMMs; give another --out")
        return header, rows

    def _measured(self, old: tuple[list[str], list[Row]], written: Written) -> Table:
        loaded, (header, rows) = self.loaded, old
        table = Table.merged(
            loaded.family, [(loaded.columns, list(loaded.rows.values())), (header, [])], loaded.card
        )
        own: dict[Key, Row] = {}
        for row in map(table.completed, without_predictions(self.out, rows)[0]):
            if own.setdefault(key := table.key_of(row), row) != row:
                raise InputError(
                    f"{self.out} has two rows for {_sizes(key)}, and aiter takes only one; "
                    "remove the other, or give another --out"
                )
        for key, row in own.items():
            if _holds(table, key, row) and _spelling(table.rows[key]) == _spelling(row):
                table.put(key, table.rows[key] | {name: row[name] for name in header})
            elif loaded.would_change(key):
                raise InputError(
                    f"{self.out} has a row for {_sizes(key)} that aiter "
                    f"does not run today; to keep it, name the file in its AITER_CONFIG variable first, "
                    "or if it came from an older aiter, delete it"
                )
            else:
                table.put(key, row)
        passed_over = sum(_add_harmless(table, source) for source in self.offered)
        if passed_over:
            written.notes.append(
                f"left out {passed_over} measured rows, as aiter runs other rows for them today"
            )
        return table

    def _merged(self, exists: bool, wanted: Sequence[Key], written: Written) -> Table:
        old = self._old_file(exists)
        measured = self._measured(old, written)
        table, reasons = measured.copy(), {}
        for key, example in self.picks.items():
            if measured.would_change(key):
                reasons[key] = WOULD_HIDE
            else:
                _put_prediction(table, key, example)
                written.rows_added += 1
        self._keep_predictions(table, measured, without_predictions(self.out, old[1])[1], written)
        remember_predictions(self.out, (row for key, row in table.rows.items() if key not in measured.rows))
        written.rows_kept = len(table.rows) - written.rows_added
        for key in wanted:
            if not (row := table.serving(key)):
                written.left[key] = reasons.get(key, NO_KERNEL)
            elif is_predicted(row):
                written.predicted += 1
            else:
                written.measured += 1
        return table

    def _keep_predictions(
        self, table: Table, measured: Table, earlier: Sequence[Row], written: Written
    ) -> None:
        dropped = Counter[str]()
        for row in map(table.completed, earlier):
            if (key := table.key_of(row)) in table.rows:
                continue
            if measured.would_change(key):
                dropped["hid a measured row"] += 1
            elif _kernel_name(table, row) in self.denied:
                dropped["named a denied kernel"] += 1
            else:
                _put_prediction(table, key, row)
        written.notes += [f"dropped {count} earlier predictions that {why}" for why, count in dropped.items()]


def start_from(family: Family, configs: Path | None, out: Path, card: Card) -> tuple[Table, Table]:
    """Return the table that aiter loads in this environment, and the one that it ships."""
    shipped_paths = family.shipped(configs) if configs else []
    if configs and out.resolve().is_relative_to(configs.resolve()):
        raise InputError(f"{out} is among aiter's own tables; give --out a place outside {configs}")
    shipped = read_table(family, shipped_paths, card)
    if not (named := family.named_by_variable()):
        return shipped, shipped
    files = [(shipped.columns, list[Row]())]
    for path in named:
        header, rows = read_file(path)
        if (other := family_of_rows(rows)) not in (None, family):
            raise InputError(f"{family.variable} names {path}, a table of {other and other.name}; correct it")
        # Predictions in the file that is being written yield to measured rows, and to newer predictions.
        is_out = path.resolve() == out.resolve()
        files.append((header, without_predictions(out, rows)[0] if is_out else rows))
    return Table.merged(family, files, card), shipped


def _add_harmless(table: Table, rows: Sequence[Row]) -> int:
    """Add the rows that change no look-up that the table serves now, and count those that would."""
    keyed = {table.key_of(row): row for row in map(table.completed, rows)}
    new = {key: row for key, row in keyed.items() if not _holds(table, key, row)}
    harmless = {key: row for key, row in new.items() if not table.would_change(key)}
    for key, row in harmless.items():
        table.put(key, row)
    return len(new) - len(harmless)


def _holds(table: Table, key: Key, row: Row) -> bool:
    return key in table.rows and _kernel_name(table, table.rows[key]) == _kernel_name(table, row)


def _put_prediction(table: Table, key: Key, example: Row) -> None:
    """A prediction gets no time, which marks it, and lets a measured row outrank it in aiter's merge."""
    example = table.completed(table.sharing_kernel(key) or example)
    card, sizes = key.line.card, {"M": key.m, "N": key.line.n, "K": key.line.k}
    cells = {"gfx": card.arch, "cu_num": card.units, **sizes, **dict(key.line.conditions)}
    row = {
        name: "" if is_of_one_run(column_name(name)) else str(cells.get(name, cell))
        for name, cell in example.items()
    }
    table.put(key, row)


def _sizes(key: Key) -> str:
    return f"M={key.m}, N={key.line.n}, K={key.line.k}"


def _kernel_name(table: Table, row: Row) -> str:
    return kernel_of(table.family, row).name


def _spelling(row: Row) -> tuple[str | None, ...]:
    return tuple(map(row.get, ("libtype", "kernelId", "solidx", "kernelName")))
