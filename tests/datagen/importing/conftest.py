import pandas as pd
import pytest

from support.cli import result


@pytest.fixture
def command(tmp_path):
    def arguments(text, *options, device="mi355x", name="table.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return "import", tmp_path / name, "--data", tmp_path / "data", "--device", device, *options

    return arguments


@pytest.fixture
def imported(command, tmp_path):
    """The report, and some columns of all that is stored."""

    def stored(text, columns, *options, **named):
        (report,) = result(*command(text, *options, **named))
        rows = pd.read_parquet(tmp_path / "data")[columns.split()].round(3).astype(object)
        return report, rows.where(rows.notna(), None).to_numpy().tolist()

    return stored
