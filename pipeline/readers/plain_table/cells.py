"""What single cells of a plain table say: a time, a figure, a parameter or a verdict."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from pipeline.readers.parsing import json_text
from pipeline.readers.parsing.delimited import column_key
from pipeline.readers.parsing.error_text import status_of_error
from pipeline.readers.parsing.numbers import Numbers, is_missing, looks_numeric
from pipeline.records.observation import STATUSES, UNCHECKED, Status
from pipeline.records.timing import BadEntry
from pipeline.records.units import Unit

_WITH_UNIT = re.compile(r"(.*[\d.])\s*([^\W\d]+)")
# What follows a time in `1.5 ± 0.1 ms`, `1.5 ms +/- 20 us` and `1.5 (±3.1%)`.
_SPREAD = re.compile(r"(?P<own>(?<=s))? *\(?(Â?±|\+/-) *[\d.,]+ ?%?(?P<unit> ?[^\W\d]+)?\)?$")
FAILURE = re.compile(r"fail|err|crash|abort|exception|oom|time[d ]*out|out of memory", re.IGNORECASE)

UNKNOWN = "unknown"  # in place of a status, for a word that may be a pass or a failure
NO_TIME = "-1"  # in place of a time. `statuses` may say what it means

TRUE = frozenset(("true", "yes", "y", "t"))
FALSE = frozenset(("false", "no", "n", "f"))
PASSES = frozenset(
    ("ok", "pass", "passed", "success", "successful", "succeeded", "done", "completed", "correct")
)
# These are also settings, as in `padding=valid`.
MILD_PASSES = frozenset(("valid", "good", "match", "matched", "verified"))
FAILS = frozenset(("fail", "failed", "failure", "not_ok", "nok", "bad"))
MISMATCHES = frozenset(("incorrect", "wrong", "mismatch", "wrong_answer", "invalid"))
# These say that it ran, and nothing of its output.
_UNJUDGED = frozenset(
    (
        UNCHECKED,
        "unverified",
        "not_checked",
        "measured",
        "timed",
        "complete",
        "finished",
        "reference",
        "baseline",
    )
)
_CHECK = (
    "(correctness|numerics|numerical|accuracy|verify|verification|validation|tolerance|allclose|mismatch)"
)
_FAILED_CHECK = re.compile(f"{_CHECK}(_check|_test)?_fail(ed|ure)?|fail(ed|ure)?_{_CHECK}(_check|_test)?")
# These name a failure, and may still pass: `no errors`, `errors: 0`, `OK (err 1e-3)`, `max_abs_error=0`.
_MAY_BE_NO_FAILURE = re.compile(
    rf"^({'|'.join(PASSES)})_|(^|_)(0|zero|without)_(err|fail)|^no_(err|fail)|(^|_)(err|fail)[a-z]*_0(_|$)"
    r"|(^|_)(abs|rel|max|mean|absolute|relative|l2)_?err"
)
SKIPS = frozenset(("skip", "skipped", "unsupported"))
_TICKS = dict.fromkeys("\u2713\u2714\u2705", "pass") | dict.fromkeys("\u2717\u2718\u274c", "fail")


class VerdictField(Struct, frozen=True, omit_defaults=True):
    """How the cells of one field are read."""

    key: str  # for messages
    failure: str = Status.RUNTIME_ERROR  # what a `fail` in it means
    of_a_truth: str | None = None  # what a `false` means, if something else
    names_failures: bool = False  # true, or a number other than 0, is a failure
    takes_0_and_1: bool = True  # a status of 0 or 1 can be an exit code or a truth value

    @property
    def judges_output(self) -> bool:
        return self.failure == Status.INCORRECT_NUMERICAL


class CellTimes(NamedTuple):
    """A cell's times, with its own unit if it has one. An empty cell or a failure has no values."""

    values: list[float]
    unit: Unit | None = None
    failure: str | None = None
    listed: bool = False


def times_in(cell: str, numbers: Numbers) -> CellTimes:
    if cell.startswith("["):
        return CellTimes(json_text.parse(cell), listed=True)
    unit, cell = None, _SPREAD.sub(lambda match: match["unit"] or "" if match["own"] is None else "", cell)
    if (spelled := _WITH_UNIT.fullmatch(cell)) and (unit := Unit.parse(spelled[2])):
        cell = spelled[1]
    if FAILURE.search(cell):
        return CellTimes([], failure=status_of_error(cell) or Status.RUNTIME_ERROR)
    value = numbers.parse(cell)
    if value is None or math.isnan(value):  # pandas writes a missing value as NaN
        return CellTimes([])
    return (
        CellTimes([], failure=Status.RUNTIME_ERROR) if value in (math.inf, -1) else CellTimes([value], unit)
    )


def is_label(cell: str) -> bool:
    """Whether a cell holds a word, such as `channels_last`, and no figure or failure."""
    return cell[:1].isalpha() and cell.lower() not in ("nan", "inf", "infinity") and not FAILURE.search(cell)


def figure_in(cell: str, numbers: Numbers) -> float | None:
    """A figure beside the time, or None if the cell is no finite number. Its run is kept either way."""
    with suppress(BadEntry):
        value = numbers.parse(cell.removesuffix("%").removesuffix("x"))
        return value if value is not None and math.isfinite(value) else None
    return None


@lru_cache(maxsize=4096)
def parameter_in(cell: str, numbers: Numbers) -> str | float:
    """A number has one spelling, as has a shape: `(128, 256)` and `128 x 256` are `128x256`."""
    if cell.lower() in ("true", "false"):
        return cell.lower()
    if re.fullmatch(r"[(\[]\d+(, ?\d+)+[)\]]|\d+( ?[xX\u00d7] ?\d+)+", cell):
        return "x".join(re.findall(r"\d+", cell))
    value = figure_in(cell, numbers) if looks_numeric(cell) else None
    return cell if value is None else value


@lru_cache(maxsize=1024)
def verdict_in(field: VerdictField, cell: str) -> str | None:
    """The status that a cell states, if any."""
    word = verdict_word(cell)
    if not word:
        return None
    if word in STATUSES:
        return word
    if word in _UNJUDGED:
        return UNCHECKED
    if (truth := truth_in(field, word)) is not None:
        return Status.PASSED if truth != field.names_failures else field.of_a_truth or field.failure
    if word in PASSES | MILD_PASSES:
        return Status.PASSED
    if word in FAILS:
        return field.failure
    if word in MISMATCHES or word.startswith(("wrong_", "incorrect_", "mismatch_")):
        return Status.INCORRECT_NUMERICAL
    if word in SKIPS:
        if field.judges_output:  # only the check was skipped
            return None
        raise BadEntry(f"its {field.key} is {cell}: it was not run", "no_measurement")
    if FAILURE.search(cell) and (word.startswith("fail") or not _MAY_BE_NO_FAILURE.search(word)):
        return _failure_in(cell)
    return UNKNOWN


def _failure_in(cell: str) -> str:
    is_of_output = _FAILED_CHECK.fullmatch(verdict_word(cell))
    return status_of_error(cell) or (Status.INCORRECT_NUMERICAL if is_of_output else Status.RUNTIME_ERROR)


def verdict_under(statuses: Mapping[str, str], field: VerdictField, cell: str) -> str | None:
    """As `verdict_in`, with the meanings of a mapping's own words. `*` stands for all unknown ones."""
    own = {verdict_word(word): status for word, status in statuses.items()}
    verdict = own.get(verdict_word(cell)) or verdict_in(field, cell)
    if verdict != UNKNOWN:
        return verdict
    other = statuses.get("*", UNKNOWN)
    # An unchecked run passes, and `*:unchecked` does not say that `max error exceeded` did.
    return _failure_in(cell) if other == UNCHECKED and FAILURE.search(cell) else other


def truth_in(field: VerdictField, word: str) -> bool | None:
    if word in TRUE | FALSE:
        return word in TRUE
    if field.names_failures:  # a count of them, or an exit code
        return word != "0" if re.fullmatch(r"-?\d+", word) else None
    return {"1": True, "0": False}.get(word) if field.takes_0_and_1 else None


@lru_cache(maxsize=1024)
def verdict_word(cell: str) -> str:
    """A verdict's cell in one spelling. Empty where it says nothing."""
    if is_missing(cell) or cell.lower() == "nan":
        return ""
    cell = re.sub(r"^(-?\d+)[.,]0+$", r"\1", cell)  # a spreadsheet may write 1 as `1,0` or `1.00`
    if re.fullmatch(r"-?[\d.]+", cell):
        return cell
    return column_key(cell) or _TICKS.get(cell[0], cell)
