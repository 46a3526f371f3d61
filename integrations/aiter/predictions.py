"""Remembers which rows of a table are tilepick's predictions, since a user's own row may lack a time too."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tilepick.home import write_atomically
from tilepick.integrations.aiter.table import Row, is_predicted
from tilepick.integrations.outputs import record_of

_TELLING = ("cu_num", "M", "N", "K", "kernelName", "kernelId", "solidx", "splitK")


def remember_predictions(path: Path, rows: Iterable[Row]) -> None:
    # Without the record, they are only kept as if they were the user's.
    with suppress(OSError):
        write_atomically(_record(path), "\n".join(map(_identity, rows)).encode())


def without_predictions(path: Path, rows: Iterable[Row]) -> tuple[list[Row], list[Row]]:
    """Return the other rows of the table at `path`, and then those that tilepick predicted."""
    known = set()
    with suppress(OSError):
        known = set(_record(path).read_text(encoding="utf-8").splitlines())
    others, predictions = list[Row](), list[Row]()
    for row in rows:
        (predictions if is_predicted(row) and _identity(row) in known else others).append(row)
    return others, predictions


def _record(path: Path) -> Path:
    return record_of(path).with_suffix(".predictions")


def _identity(row: Row) -> str:
    return ",".join(row.get(name, "") for name in _TELLING)
