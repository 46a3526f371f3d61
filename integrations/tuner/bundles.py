"""A bundle: the records of any kernels, cards and compilers as one file.

It is gzipped JSON, and never code.
"""

import gzip
import hashlib
import json
import zlib
from collections.abc import Iterable
from pathlib import Path

from tilepick.errors import InputError
from tilepick.home import write_atomically
from tilepick.integrations.tuner.records import Record

FORMAT = 1
_KIND = "tilepick bundle"
_MOST_BYTES = 1 << 30


def write_bundle(path: Path, records: Iterable[Record]) -> list[Record]:
    """Returns the records that it wrote, each once.

    Their order stays, as a later one overrides an earlier.
    """
    distinct = {_text(record.to_json()): record for record in records}
    stored = [record.to_json() for record in distinct.values()]
    content = {"kind": _KIND, "format": FORMAT, "sha256": _checksum(stored), "records": stored}
    write_atomically(path, gzip.compress(_text(content).encode(), mtime=0))
    return list(distinct.values())


def read_bundle(path: Path) -> list[Record]:
    try:
        with gzip.open(path) as file:
            content = json.loads(file.read(_MOST_BYTES))
        if not isinstance(content, dict) or content.get("kind") != _KIND:
            raise ValueError("it does not say that it is one")
        if content.get("format") != FORMAT:
            raise InputError(f"{path} has format {content.get('format')}, not {FORMAT}; upgrade tilepick")
        if content.get("sha256") != _checksum(content.get("records")):
            raise ValueError("its checksum is wrong")
        return [Record.from_json(record) for record in content["records"]]
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"there is no bundle at {path}; `tilepick bundle` writes one") from None
    except (OSError, EOFError, ValueError, TypeError, RecursionError, zlib.error) as error:
        raise InputError(
            f"{path} is damaged, or is no bundle ({error}); `tilepick bundle` writes one"
        ) from None


def _checksum(records: object) -> str:
    return hashlib.sha256(_text(records).encode()).hexdigest()


def _text(stored: object) -> str:
    return json.dumps(stored, separators=(",", ":"))
