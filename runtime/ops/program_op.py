"""An op that is measured by running the user's own build and benchmark commands."""

import re
import shlex
import tomllib
from collections.abc import Mapping, Sequence
from typing import Any

from tilepick.devices.description import Device
from tilepick.errors import InputError
from tilepick.kernel import Kernel
from tilepick.ops.file_op import FileOp
from tilepick.ops.problem import Problem, Variant

_HINTS = ("variants", "defaults", "group", "rules", "flops", "bytes_moved", "blocks", "files")
_REQUIRED = {
    "name": '"blur"',
    "sizes": '["rows", "width"]',
    "run": '"./blur {rows} {width}"',
    "time_us": '"took ([0-9.]+) us"',
    "config": "{BLOCK = [8, 64]}",
}
_KEYS = (*_REQUIRED, "build", "failures", "timeout", "build_timeout", "device", *_HINTS)
_STATUSES = ("unsupported", "wrong", "crashed")
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{(\w+)\}")
_OWN_PLACEHOLDERS = {"binary": "what build writes", "cache": "the value of --cache"}
_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_SHELL_WORDS = {"&&", "||", "|", ";", "&", ">", ">>", "<", "2>&1"}


class ProgramOp(FileOp):
    """What a TOML op file declares. Commands are split into words before any value is filled in."""

    runner = "tilepick.kernels.op_files.program_runner:ProgramRunner"

    def __init__(self, source: bytes) -> None:
        try:
            table = tomllib.loads(source.decode("utf-8-sig"))
        except ValueError as error:
            raise InputError(f"it is not TOML in UTF-8 ({error}); mend that line") from None
        self.name = table.get("name", "")
        if strangers := sorted(set(table) - set(_KEYS)):
            raise self.mistake(strangers[0], f"there is no such key; choose from {', '.join(_KEYS)}")
        for part in ("sizes", "config", "variants", "failures"):
            entries = table[part] if isinstance(table.get(part), dict) else ()
            # TOML gives a table every key below it. One that a command reads is meant to be there.
            if strays := [key for key in entries if key in _KEYS and f"{{{key}}}" not in str(table)]:
                raise self.mistake(strays[0], f"it is under [{part}]; move it above any [table]")
        if missing := [key for key in _REQUIRED if key not in table]:
            example = f"{missing[0]} = {_REQUIRED[missing[0]]}"
            raise self.mistake(missing[0], f"it is missing; add it above any [table], as in {example}")
        hints = {key: table[key] for key in _HINTS if key in table}
        for key in ("variants", "defaults", "failures"):
            if not isinstance(table.get(key, {}), dict):
                raise self.mistake(key, f"make it a table, under [{key}]")
        super().__init__(self.name, self._sizes(table["sizes"]), config=table["config"], **hints)
        known = ("binary", *self.problem.variant_fields, *self.declaration.config)
        for name, meaning in _OWN_PLACEHOLDERS.items():
            if name in (*known[1:], *self.problem.size_fields):
                raise self.mistake(name, f"that name stands for {meaning}; rename it")
        self.build_words = self._words("build", table["build"], known) if "build" in table else []
        known = (*known[not self.build_words :], *self.problem.size_fields, "cache")
        self.run_words = self._words("run", table["run"], known)
        building, running = (
            set(_PLACEHOLDER.findall(" ".join(w))) for w in (self.build_words, self.run_words)
        )
        if ("binary" in building) != ("binary" in running) or (
            "binary" not in building and building - running - {""}
        ):
            raise self.mistake("build", "configurations would overwrite each other; write and run {binary}")
        fields = (*self.problem.size_fields, *self.problem.variant_fields)
        self._untold = [name for name in fields if name not in building | running]
        self._built_for = [name for name in self.problem.variant_fields if name in building]
        if unused := [name for name in self.declaration.config if name not in building | running]:
            raise self.mistake(f"config {unused[0]}", f"no command uses it; put {{{unused[0]}}} in one")
        self.time_pattern = self._pattern("time_us", table["time_us"])
        if self.time_pattern.groups != 1:
            raise self.mistake("time_us", f"put the number in one group, as in {_REQUIRED['time_us']}")
        self.failures = {s: self._pattern(f"failures {s}", x) for s, x in table.get("failures", {}).items()}
        if strangers := sorted(set(self.failures) - set(_STATUSES)):
            raise self.mistake(f"failures {strangers[0]}", f"choose from {', '.join(_STATUSES)}")
        self.run_seconds, self.build_seconds = (self._seconds(table, k) for k in ("timeout", "build_timeout"))
        self.on_cpu = table.get("device") == "cpu"
        if table.get("device") not in (None, "cpu"):
            raise self.mistake("device", 'write "cpu", or leave it out for the GPU if there is one')

    def pool(self, device: Device, variant: Variant) -> list[Kernel]:
        """Return every configuration. A variant field that the build reads is part of a kernel."""
        fields = self.variant_values(variant)
        built, kernels = {name: fields[name] for name in self._built_for}, super().pool(device, variant)
        return [self.kernel({**kernel.traits, **built}) for kernel in kernels] if built else kernels

    def require_told(self, problem: Problem) -> None:
        """Refuse a problem that the program would not run. A field that no command has takes one value."""
        for name in self._untold:
            values: Sequence[object] = self._ranges.get(name) or [self.problem.defaults.get(name)]
            if len(values) > 1 or values[0] != getattr(problem, name):
                remedy = f"put {{{name}}} in the command, or give {name} just the value that the program uses"
                raise self.mistake("run", f"the program is not told {name}; {remedy}")

    def times_in(self, output: str) -> tuple[float, ...]:
        """Return the times in a program's output, or none if a match is not a number."""
        matches = list(self.time_pattern.finditer(output))
        for match in matches:
            start, end = match.span(1)
            for number in _NUMBER.finditer(output, max(start - 40, 0), end + 40):
                if any(number.start() < edge < number.end() for edge in (start, end)):
                    raise self.mistake("time_us", f"it takes {match[1]} out of {number[0]}; use ([0-9.e+-]+)")
        try:
            return tuple(float(match[1] or "") for match in matches)
        except ValueError:
            return ()

    def _sizes(self, sizes: Any) -> Any:
        """Read the sizes. TOML has no ranges, so one is a table of `from`, `to` and `step`."""
        if not isinstance(sizes, dict):
            return sizes
        for name, values in sizes.items():
            if isinstance(values, dict):
                ends = {"step": 1, **values}
                whole = all(type(end) is int and end > 0 for end in ends.values())
                if not whole or set(ends) != {"from", "to", "step"}:
                    raise self.mistake(name, "give a range as in {from = 64, to = 4096, step = 64}")
                sizes[name] = range(ends["from"], ends["to"] + 1, ends["step"])
        return sizes

    def _words(self, key: str, command: object, known: tuple[str, ...]) -> list[str]:
        try:
            words = shlex.split(command) if isinstance(command, str) else command
        except ValueError as error:
            raise self.mistake(key, f"it cannot be split into words ({error}); close its quotes") from None
        if not (isinstance(words, list) and words and all(isinstance(word, str) for word in words)):
            raise self.mistake(key, "give a command, as text or as a list of words")
        if isinstance(command, str) and (shell := _SHELL_WORDS.intersection(words)):
            raise self.mistake(key, f"no shell runs it, so {min(shell)} means nothing; put that in a script")
        if re.match(r"\w+=", words[0]):
            raise self.mistake(key, f"no shell runs it; write env {words[0]}")
        for word in words:
            if isinstance(command, str) and (dollar := re.search(r"\$(\{\w+\})", word)):
                raise self.mistake(key, f"no shell runs it, so the $ would stay; write {dollar[1]}")
            if strangers := set(_PLACEHOLDER.findall(word)) - {"", *known}:
                raise self.mistake(key, f"{{{min(strangers)}}} has no value; choose from {', '.join(known)}")
        return words

    def _pattern(self, key: str, text: Any) -> re.Pattern[str]:
        if text == "":
            raise self.mistake(key, "it is empty, so it matches any output; give text to look for")
        try:
            return re.compile(text, re.MULTILINE)
        except (re.error, TypeError) as error:
            raise self.mistake(key, f"it is not a regular expression ({error}); mend it") from None

    def _seconds(self, table: Mapping[str, Any], key: str) -> float | None:
        if key in table and not (type(table[key]) in (int, float) and 0 < table[key] <= 1e6):
            raise self.mistake(key, f"it is {table[key]!r}; give seconds, as in 60")
        return table.get(key)


def filled(words: list[str], values: Mapping[str, object]) -> list[str]:
    """Fill in a command's placeholders.

    Each value stays within its word, whatever it holds. Doubled braces stand for themselves.

    >>> filled(["-DKIND={KIND}", "{{x}}", "{fast}"], {"KIND": "a b; {c}", "fast": True})
    ['-DKIND=a b; {c}', '{x}', 'true']
    """

    def text(match: re.Match[str]) -> str:
        value = values.get(match[1], "") if match[1] else match[0][0]
        return str(value).lower() if isinstance(value, bool) else str(value)

    return [_PLACEHOLDER.sub(text, word) for word in words]
