"""Turns records into the rows of an ordinary data folder, which `tilepick train` and the exports work on."""

import io
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tilepick.devices.description import Device
from tilepick.integrations.tuner.identity import Identity, digest, settings_in
from tilepick.integrations.tuner.problems import TunedProblem, is_size
from tilepick.integrations.tuner.records import Record
from tilepick.ops.declaration import free_name
from tilepick.ops.lookup import op_names
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem
from tilepick.selection.recordings import Recording

# An op needs a size, and a kernel may have no integer key.
_NO_SIZES = {"calls": 1}
_PRUNED = {"status": "unsupported", "reason": "early_config_prune dropped it"}


class Stated(NamedTuple):
    """A tuned problem as a problem of an op that has the kernel's name."""

    op: Op
    problem: Problem

    def recording(self, identity: Identity) -> Recording:
        fields = self.op.problem.size_fields, self.op.problem.variant_fields
        return Recording.named(f"{self.op.name}-{digest([identity.version, *fields])}")


def op_name(kernel: str) -> str:
    name = re.sub(r"\W", "_", kernel, flags=re.ASCII)
    return f"{name}_kernel" if name in op_names() else name


def stated(
    kernel: str, settings: Collection[str], problem: TunedProblem, others: Mapping[str, object] = {}
) -> Stated:
    """The op's fields are the key, and those of the problem's others for which `others` has a default."""
    values = problem.key | {name: x for name, x in problem.others.items() if name in others}
    sizes = {name: x for name, x in values.items() if is_size(x)}
    variant = {name: str(x).strip() or repr(x) for name, x in values.items() if name not in sizes}
    taken, names = {"dtype", *settings}, []
    for name in (*(sizes or _NO_SIZES), *variant):
        names.append(free_name(name, taken))
        taken.add(names[-1])
    count = len(sizes or _NO_SIZES)
    variants = [*names[count:], free_name("dtype", settings)]
    defaults = {field: others[name] for field, name in zip(names, sizes, strict=False) if name in others}
    op = Op(op_name(kernel), names[:count], variants=variants, defaults=defaults, config=sorted(settings))
    return Stated(op, op.make((sizes or _NO_SIZES).values(), (*variant.values(), problem.dtypes)))


def settings_of(record: Record) -> set[str]:
    return {
        setting for name in (*record.times, *record.failures, *record.pruned) for setting in settings_in(name)
    }


def add_part(records: Sequence[tuple[Record, Stated]], device: Device) -> None:
    """Writes records of one op as a new part.

    pyarrow would import pandas to read a list, but not to read JSON.
    """
    import pyarrow as pa
    import pyarrow.json

    from tilepick.datagen.store.disk import publish
    from tilepick.datagen.store.parts import encode, new_run_id, schema_with_header

    (first, shape), run = records[0], new_run_id()
    constants = {"op": shape.op.name, "device": device.name, "run": run}
    lines = "".join(json.dumps(row | constants) + "\n" for each in records for row in _rows(*each))
    schema = schema_with_header(shape.op, device)
    table = pyarrow.json.read_json(
        io.BytesIO(lines.encode()),
        pyarrow.json.ReadOptions(use_threads=False),
        pyarrow.json.ParseOptions(explicit_schema=schema),
    )
    folder = shape.recording(first.identity).data
    folder.mkdir(parents=True, exist_ok=True)
    publish(folder / f"{run}-00000.parquet", encode(pa.Table.from_arrays(table.columns, schema=schema)))


def _rows(record: Record, shape: Stated) -> Iterator[dict[str, Any]]:
    outcomes: dict[str, dict[str, Any]] = dict.fromkeys(record.pruned, _PRUNED)
    for name, time_us in record.times.items():
        reason = "its result is the pick's" if name in record.agreed else "not checked"
        reason = "its result differs from the pick's" if name in record.disagreed else reason
        outcomes[name] = {"status": "ok", "time_us": time_us, "reason": reason}
    outcomes |= {name: {"status": status, "reason": why} for name, (status, why) in record.failures.items()}
    versions = {"toolchain": record.identity.compiler, "source": record.identity.version}
    for name, outcome in outcomes.items():
        kernel = shape.op.kernel(settings_in(name))
        yield {
            "kernel": kernel.name,
            "traits": json.dumps(kernel.traits),
            **shape.problem.as_dict(),
            **versions,
            **outcome,
        }
