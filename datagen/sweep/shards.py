"""Shares problems among the jobs of an array."""

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

from tilepick.errors import InputError
from tilepick.ops.problem import Problem


class Shard(NamedTuple):
    number: int
    total: int

    def share_of(self, problems: Iterable[Problem]) -> list[Problem]:
        """Keeps this shard's problems. Each is placed by itself, so jobs agree even if their lists differ."""
        return [problem for problem in problems if _hash(problem) % self.total == self.number]


def parse_shard(text: str) -> Shard:
    match = re.fullmatch("([0-9]{1,9})/([0-9]{1,9})", text.strip())
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"--shard is {text!r}; give I/N with I from 0 to N-1, as in 0/8")
    return Shard(int(match[1]), int(match[2]))


def _hash(problem: Problem) -> int:
    return int.from_bytes(hashlib.sha256(f"shard {problem}".encode()).digest()[:8])
