"""Finds whether each row ran and was right. A column that may say so is understood, or stops the import."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from tilepick.datagen.readers._columns import numbers
from tilepick.datagen.readers._roles import ERROR_RATIO
from tilepick.datagen.readers._tables import Table
from tilepick.errors import InputError
from tilepick.kernels.runner import FAILURES

# aiter's tuner rejects a result with a larger share of wrong values.
MAX_ERROR = 0.05
# An error of unknown scale is in doubt when it is this many times that of another kernel.
_OUTLIER = 20
# Besides "ok" and the failures, a cell may say that the row failed but not how, or may not be understood.
_OK, _FAILED, _UNCLEAR = "ok", "failed", "unclear"

_OF = (
    r"(?:(?:is|has|was|did|all|any|num|n|outputs?|results?|tests?|run|build|compile|launch|exit|ref|reference"
    r"|numerics?|numerical|accuracy|correctness|check|verify|verification|validation|kernel|cuda|hip|runtime"
    r"|sanity|tolerance)_)*"
)
_DETAIL = "status|result|flag|msg|message|text|type|reason|code|count"
_AFTER = rf"(?:_(?:{_DETAIL}|ok|pass|passed|check|ref|reference|torch|baseline))?"
# Columns that are true or "passed" for a good row: those about its result, and those about its run.
_IS_RIGHT = re.compile(
    rf"{_OF}(?:correct(?:ness)?|verif(?:y|ied|ication)|validat(?:e|ed|ion)|all_?close|match(?:es|ed)?"
    rf"|accura(?:te|cy)|passed|numerics|check){_AFTER}"
)
_HAS_RUN = re.compile(
    rf"{_OF}(?:status|result|outcome|verdict|disposition|ok|pass|success(?:ful)?|succeeded|valid|supported"
    rf"|compiled){_AFTER}"
)
# Columns that are false, 0 or empty for a good row.
_FAULTS = (
    r"err(?:ors?)?|exception|fail(?:s|ed|ures?)?|wrong|incorrect|mismatch(?:es|ed)?|invalid|crash(?:ed)?"
    r"|time(?:d_?)?out|oom|skipped|unsupported|nans?|infs?|bad|broken|diverged?|corrupt(?:ed)?"
)
_HAS_FAULT = re.compile(rf"{_OF}(?:{_FAULTS}|exit_?(?:code|status)|ret(?:urn)?_?code|rc)(?:_(?:{_DETAIL}))?")
# As a truth value, such a column may say no more than whether checking was switched on.
_SWITCH = re.compile(r"(?:^|_)(?:check|checked|verify|validate)$|^check_")
_MAY_BE_VERDICT = re.compile(
    rf"(?:^|_)(?:{_FAULTS}|correct|verif|valid|match|(?:all)?close|accura|ok|pass(?:ed|es)|good|sane|agree"
    r"|equal|identical|same|right|work|consistent|success|check|tol|tolerance|finite)"
    r"(?:e?d|e?s|y|te|cy|ly|ness|ful|ied|ication|ated?|ation|ity)?(?!\w*_(?:time|[mun]?s)$)(?:_|$)"
)
_ERROR_SIZE = re.compile(
    r"(?!.*(?:std|time|_[mun]s$))(?:\w*_|max|abs|rel)*"
    r"(?:err|errors?|diff|difference|rmse|mse|mae|ulps?|mismatch\w*|max_rel|max_abs)(?:\d|_\w*)?"
)
_SIMILARITY = re.compile(r"(?:^|_)(?:cos|cosine|cossim|similarity|accuracy|match\w*|pcc|correct\w*)(?:_|$)")

_TOLERANCES = ("tol", "tolerance", "threshold")
_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1"), True)
_TRUTHS |= dict.fromkeys(("false", "f", "no", "n", "0"), False)
_SILENT = re.compile(
    r"|none|null|n ?a|n/a|[-\u2013\u2014]+|on|off|(?:not |un)(?:verified|checked|validated|tested)"
    r"|(?:no|0|zero) (?:errors?|failures?|mismatch(?:es)?)(?: found)?"
)
_GOOD = re.compile(
    r"(?:ok(?:ay)?|pass(?:ed)?|(?:cuda|hip)?success(?:ful)?|succeeded|valid|correct|good|done|completed?"
    r"|finished|converged|verified|match(?:es|ed)?)\b|[\u2713\u2714\u2705]"
)
_FAILURE_WORDS = {
    "wrong": r"mismatch|incorrect|wrong|inaccurate|diverge|differ|corrupt|\bnans?\b"
    r"|not (?:close|equal|correct|match)|(?:verif|validat|check|accuracy|numeric)\w* (?:fail|error)",
    "timeout": r"timed? ?out|\bhang|\bhung",
    "build_failed": r"(?:build|compil\w*) ?(?:fail|error)|failed to (?:build|compile)",
    "unsupported": r"(?:un|not )supported|invalid|skip|\boom\b|out ?of ?(?:memory|resources)|not run",
    "crashed": r"crash|segfault|segmentation|illegal|abort|killed",
    _FAILED: r"fail|error|exception|\bbad\b|\bnok\b|not (?:ok|valid|pass)|[\u2717\u2718\u274c]",
}
# These words make a verdict of a column, whatever it is called.
_ALARMS = (
    r"fail(?:s|ed|ure)?|mismatch(?:es|ed)?|incorrect|wrong|crash(?:ed)?|timeout|timed out|oom|error|invalid"
    r"|unsupported|bad|nok|diverged|differs?|inaccurate|corrupt(?:ed)?|segfault|aborted|killed|hung"
    r"|[\u2717\u2718\u274c]"
)
_PASSES = ("ok", "pass", "passed", "correct", "good", "success")
_NAMES_AND_RECORDS = ("kernel", "original", "traits", "suspect", "toolchain", "driver", "source", "run")


def may_be_verdict(name: str) -> bool:
    is_named = any(kind.fullmatch(name) for kind in (_IS_RIGHT, _HAS_RUN, _HAS_FAULT, _ERROR_SIZE))
    return is_named or bool(_MAY_BE_VERDICT.search(name) or _SIMILARITY.search(name))


def error_ratios(table: Table) -> dict[str, pd.Series]:
    """Read the columns that give the share of a result that is wrong. A bare `err` may not."""
    found = {}
    for name in filter(ERROR_RATIO.fullmatch, table.frame):
        has_percent = table.frame[name].dropna().astype(str).str.endswith("%").any()
        if has_percent or "ratio" in name or "cu_num" in table.frame:
            values = _shares(table, name)
            # A spreadsheet may drop the sign, and leave shares above 1.
            is_percent = "ratio" not in name and not has_percent and values.max() > 1
            found[name] = values / 100 if is_percent else values
    return found


class Verdicts:
    """Holds each row's `status` and `reason`, as the table's columns state them.

    `timed` marks the rows that have a time, and `problems` numbers each row's problem. What is not
    understood in the `settled` columns is passed over, since the user has said what to do about them.
    """

    def __init__(
        self,
        table: Table,
        timed: pd.Series,
        problems: pd.Series,
        max_error: float | None,
        settled: Collection[str],
    ) -> None:
        self._table, self._timed, self._problems, self._max_error = table, timed, problems, max_error
        self.status = pd.Series(_OK, table.frame.index, object)
        self.reason = pd.Series(None, table.frame.index, object)
        # Rows that a column about their result has passed, so that the size of their error is no matter.
        self._vouched = pd.Series(False, table.frame.index)
        self._doubts: dict[str, pd.Series] = {}
        self._outliers: dict[str, pd.Series] = {}
        ratios = error_ratios(table)
        for name in table.frame:
            if name in ratios:
                self._limit(name, ratios[name])
                table.used.add(name)
            elif name not in {*_NAMES_AND_RECORDS, *table.used} and self._read(name):
                table.used.add(name)
        self._refuse_doubts(settled)

    def _read(self, name: str) -> bool:
        """Take in what a column says, and tell whether it is a verdict and nothing else."""
        column = self._table.frame[name].dropna()
        if pd.api.types.is_numeric_dtype(column) and not may_be_verdict(name):
            return False
        words = _words(column)
        said = set(words.unique())
        is_named = any(kind.fullmatch(name) for kind in (_IS_RIGHT, _HAS_RUN, _HAS_FAULT))
        is_truth = bool(said & set(_TRUTHS)) and all(x in _TRUTHS or _SILENT.fullmatch(x) for x in said)
        is_size = bool(_ERROR_SIZE.fullmatch(name) or _SIMILARITY.search(name))
        if is_truth and (not is_named or _SWITCH.search(name)):
            if not (is_size and said <= {"0", "1"}):
                self._doubt_truths(name, words.map(_TRUTHS).dropna())
                return False
        elif is_truth:
            return self._read_named(name, words)
        if (is_named or is_size) and (values := self._numbers(name)) is not None:
            return self._read_numbers(name, values, words)
        # An attention table's `pass` may be forward or backward.
        if is_named and (name != "pass" or any(_meaning(word) != _UNCLEAR for word in said)):
            return self._read_named(name, words)
        return self._read_unnamed(name, words)

    def _read_named(self, name: str, words: pd.Series) -> bool:
        if "status" in name and not _HAS_FAULT.fullmatch(name) and words.isin(["0", "1"]).all():
            return self._read_codes(name, words)
        meanings = words.map({word: _meaning_under(name, word) for word in words.unique()})
        self._fail(name, meanings)
        self._doubts[name] = meanings == _UNCLEAR
        if _IS_RIGHT.fullmatch(name):
            passed = [
                word for word in words[meanings == _OK].unique() if word in _TRUTHS or _GOOD.match(word)
            ]
            self._vouched[words.index[words.isin(passed)]] = True
        return True

    def _read_codes(self, name: str, codes: pd.Series) -> bool:
        """Read a status that is a number. Success may be 0 or 1, and only the times can show which."""
        timed = codes[self._timed[codes.index]]
        if timed.nunique() == 1 and timed.iloc[0] in ("0", "1"):
            self._fail(name, (codes == timed.iloc[0]).map({True: _OK, False: _FAILED}))
        else:
            self._fail(name, pd.Series(_UNCLEAR, codes.index))
            self._doubts[name] = timed != ("1" if set(timed) == {"0", "1"} else "0")
        return True

    def _read_numbers(self, name: str, values: pd.Series, words: pd.Series) -> bool:
        is_whole = bool((values.dropna() % 1 == 0).all())
        if "timeout" in name:  # a limit
            return False
        if _HAS_FAULT.fullmatch(name) and is_whole and name not in ("err", "error"):  # a count or a code
            self._fail(name, (values.dropna() == 0).map({True: _OK, False: _fault_named(name)}))
        elif "status" in name:
            self._read_codes(name, words)
        elif _ERROR_SIZE.fullmatch(name):
            self._judge_error(name, values.abs(), words)
        elif _SIMILARITY.search(name) or _IS_RIGHT.fullmatch(name):
            self._judge_error(name, 1 - values / (100 if values.max() > 1.5 else 1), words)
        else:
            return False
        return True

    def _judge_error(self, name: str, errors: pd.Series, words: pd.Series) -> None:
        """Judge an error whose tolerance only the user knows."""
        # NaN is the error of a result that holds one, and also of one that was not checked.
        is_nan = (words == "nan").reindex(errors.index, fill_value=False) & errors.notna().any()
        if self._max_error is not None:
            self._limit(name, errors.mask(is_nan, np.inf))
            return
        self._limit(name, errors.where(np.isinf(errors)))
        rivals = errors.groupby(self._problems)
        usual = rivals.transform("min").where(rivals.transform("count") > 1, errors.median())
        # A relative error has a known scale, and so has one beside its tolerance.
        limit = MAX_ERROR if re.search("rel|norm", name) else np.fmax(MAX_ERROR, _OUTLIER * usual)
        stated = (self._numbers(other) for other in _TOLERANCES if other in self._table.frame)
        self._outliers[name] = is_nan | (errors > next((x for x in stated if x is not None), limit))

    def _read_unnamed(self, name: str, words: pd.Series) -> bool:
        """Read a column that only its words show to be a verdict, as `failed` does under `atol`."""
        distinct = words.drop_duplicates()
        alarms = distinct[distinct.str.contains(rf"(?:^|\W)(?:{_ALARMS})(?:\W|$)")]
        if not (alarms := [word for word in alarms if not _SILENT.fullmatch(word)]):
            # Where some rows say that they passed, any other word may say that a row did not.
            if distinct.isin(_PASSES).any():
                self._doubts[name] = words.map({word: _meaning(word) != _OK for word in distinct})
            return False
        others = [word for word in distinct if word not in alarms]
        are_clear = all(re.fullmatch(_ALARMS, word) for word in alarms) and all(
            _meaning(word) == _OK or re.match(r"\d", word) for word in others
        )
        if are_clear and words.isin(alarms).sum() < len(self.status):
            self._fail(name, words[words.isin(alarms)].map(_meaning))
            return True
        self._doubts[name] = words.isin(alarms)
        return False

    def _doubt_truths(self, name: str, truths: pd.Series) -> None:
        if _MAY_BE_VERDICT.search(name) and (truths.nunique() > 1 or not _SWITCH.search(name)):
            self._doubts[name] = truths == bool(re.search(rf"(?:^|_)(?:{_FAULTS})", name))

    def _numbers(self, name: str) -> pd.Series | None:
        try:
            return _shares(self._table, name)
        except InputError:
            return None

    def _limit(self, name: str, errors: pd.Series) -> None:
        limit = MAX_ERROR if self._max_error is None else self._max_error
        # A tuner gives a kernel that did not run the largest error there is.
        wrong = (errors > limit) & self._timed & (self.status == _OK)
        self.status[wrong], self.reason[wrong] = "wrong", f"{self._table.header(name)} is over {limit:g}"

    def _fail(self, name: str, meanings: pd.Series) -> None:
        """Record failures. A kernel that has a time and failed all the same gave a wrong result."""
        timed = self._timed[meanings.index]
        failed = meanings[(meanings != _OK) & ~((meanings == _UNCLEAR) & timed)].astype(object)
        failed = failed.mask((failed == _FAILED) & timed[failed.index], "wrong")
        failed = failed.where(failed.isin(FAILURES), "unsupported")[self.status[failed.index] != "wrong"]
        cells = self._table.frame[name][failed.index].astype(str).astype(object)
        self.status[failed.index] = failed
        self.reason[failed.index] = f"{self._table.header(name)} is " + cells.str.lower().str[:200]

    def _refuse_doubts(self, settled: Collection[str]) -> None:
        table, would_count = self._table, (self.status == _OK) & self._timed
        outliers = {name: rows & ~self._vouched for name, rows in self._outliers.items()}
        for name, rows in (*self._doubts.items(), *outliers.items()):
            doubted = rows.reindex(would_count.index, fill_value=False) & would_count
            if name not in settled and doubted.any():
                line, header = doubted.idxmax(), table.header(name)
                remedy = (
                    "give --max-error the largest that is right"
                    if name in outliers
                    else f"make it a status of ok or wrong, pass --config {header} if it is a setting"
                )
                raise table.error(
                    line,
                    f"{header} is {str(table.frame[name][line])!r}, which may mean that the row failed; "
                    f"{remedy}, or --ignore {header} if it is no verdict",
                )


def _words(column: pd.Series) -> pd.Series:
    codes, distinct = pd.factorize(column)
    text = distinct.astype(str).str.lower().str.replace("_", " ").str.removesuffix(".0").str.strip(" .!")
    return pd.Series(text.to_numpy(object)[codes], column.index, object)


def _meaning(word: str) -> str:
    if _SILENT.fullmatch(word):
        return _OK
    failure = next((status for status, words in _FAILURE_WORDS.items() if re.search(words, word)), None)
    if _GOOD.match(word):
        return _UNCLEAR if failure else _OK
    return failure or _UNCLEAR


def _meaning_under(name: str, word: str) -> str:
    """Return what a cell means in a column whose name shows it to be a verdict."""
    if _HAS_FAULT.fullmatch(name):
        if word in _TRUTHS:
            return _fault_named(name) if _TRUTHS[word] else _OK
        # Any other text is an error message.
        return _OK if word == "nan" else _FAILED if _meaning(word) == _UNCLEAR else _meaning(word)
    meaning = {True: _OK, False: _FAILED}[_TRUTHS[word]] if word in _TRUTHS else _meaning(word)
    if word == "nan":
        return _UNCLEAR
    if _IS_RIGHT.fullmatch(name):
        # It is the check that was skipped or not run.
        if re.fullmatch("skip(?:ped)?|not run", word):
            return _OK
        return "wrong" if meaning == _FAILED else meaning
    return "unsupported" if meaning == _FAILED and re.search("supported|compiled", name) else meaning


def _fault_named(name: str) -> str:
    meaning = _meaning(name.replace("_", " "))
    return meaning if meaning in FAILURES else _FAILED


def _shares(table: Table, name: str) -> pd.Series:
    """Read a column of numbers, any of which may be a percentage."""
    text = table.frame[name].dropna().astype(str)
    values = numbers(replace(table, frame=text.str.rstrip("% ").to_frame(name)), name)
    return values.mask(text.str.endswith("%"), values / 100).reindex(table.frame.index)
