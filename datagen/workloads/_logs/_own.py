"""Reads the log that tilepick's runtime keeps of the problems that it is asked about."""

import re

from tilepick.datagen.workloads._logs._numbers import size
from tilepick.datagen.workloads.workload import Fields, Record
from tilepick.errors import InputError
from tilepick.ops.lookup import get_op
from tilepick.selection.problem_log import PREFIX

MARK = re.compile(rf"{PREFIX}\s+(?=\w)")


def parse(record: str) -> Record:
    _, name, *pairs = record.split()
    problem = get_op(name).problem
    stated = {key: problem.defaults[key] for key in problem.optional_fields}
    stated |= {key: value for key, _, value in (pair.partition("=") for pair in pairs)}
    # A full disk cuts a line short. The variant comes last, so a cut size cannot pass for a smaller one.
    if missing := [key for key in problem.size_fields + problem.variant_fields if key not in stated]:
        raise InputError(f"{missing[0]} is missing")
    fields: Fields = {key: size(key, stated[key]) for key in problem.size_fields}
    return Record(name, fields | {key: stated[key] for key in problem.variant_fields})
