"""Whether a field's cells look like verdicts. That confirms what its name says, or leads to a question."""

import re
from collections.abc import Iterable, Mapping

from pipeline.readers.parsing.error_text import status_of_error
from pipeline.readers.plain_table.cells import (
    FAILS,
    FALSE,
    MILD_PASSES,
    MISMATCHES,
    PASSES,
    SKIPS,
    TRUE,
    UNKNOWN,
    VerdictField,
    truth_in,
    verdict_in,
    verdict_under,
    verdict_word,
)
from pipeline.readers.plain_table.look_up.vocabulary import WORDS
from pipeline.records.observation import STATUSES, Status

_FAILURE_WORD = re.compile(
    r"(^|_)(fail(s|ed|ure)?|[a-z]*error|crash(ed)?|oom|timeout|timed_out|incorrect|wrong|mismatch)(_|$)"
)

_OF_OUTPUT = re.compile(r"correct|close|match|valid|verif|check|wrong")


def verdict_field(key: str) -> VerdictField:
    return VerdictField(
        key,
        Status.INCORRECT_NUMERICAL if judges_output(key) else Status.RUNTIME_ERROR,
        Status.COMPILE_ERROR if judges_compiling(key) else status_of_error(key),
        not WORDS["verdicts.bad"].isdisjoint(key.split("_")),
        not key.endswith(("status", "result")),
    )


def judges_compiling(key: str) -> bool:
    return re.search(r"(^|_)(compiled|compil(e|ation)_(ok|passed|success|successful))$", key) is not None


def judges_output(key: str) -> bool:
    return _OF_OUTPUT.search(key) is not None


def are_verdicts(key: str, cells: Iterable[str]) -> bool:
    """Whether the cells confirm a name that is made of verdict words, such as `is_correct`."""
    field, words = verdict_field(key), _words(cells)
    if not words.isdisjoint(TRUE | FALSE | MILD_PASSES | MISMATCHES | PASSES | FAILS | STATUSES):
        return True
    return all(truth_in(field, word) is not None or _is_a_verdict(word) for word in words)


def are_verdict_words(cells: Iterable[str]) -> bool:
    return all(map(_is_a_verdict, words := _words(cells))) and not words.isdisjoint(PASSES | FAILS)


def may_be_verdicts(cells: Iterable[str]) -> bool:
    """Whether a column with an unknown name must be asked about, as its cells may be verdicts."""
    words = _words(cells)
    return (
        any(map(_is_a_verdict, words))
        or not words.isdisjoint(("true", "false", "yes", "no"))
        or (bool(words) and words <= TRUE | FALSE | MILD_PASSES)
    )


def all_pass(key: str, cells: Iterable[str]) -> bool:
    field = verdict_field(key)
    return all(verdict_word(cell) not in SKIPS and verdict_in(field, cell) == Status.PASSED for cell in cells)


def unknown_words(key: str, cells: Iterable[str], statuses: Mapping[str, str]) -> list[str]:
    """The cells of a verdict that neither the vocabulary nor `statuses` gives a meaning."""
    field, judged = verdict_field(key), (cell for cell in cells if verdict_word(cell) not in SKIPS)
    return [cell for cell in judged if verdict_under(statuses, field, cell) == UNKNOWN]


def _is_a_verdict(word: str) -> bool:
    is_listed = word in PASSES | FAILS | SKIPS | MISMATCHES | STATUSES
    return is_listed or (word.count("_") < 3 and _FAILURE_WORD.search(word) is not None)


def _words(cells: Iterable[str]) -> set[str]:
    return set(map(verdict_word, cells)) - {""}
