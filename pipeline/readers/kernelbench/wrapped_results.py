"""KernelBench's results as forks save them: in lists or lines, with the problem, level and model beside them.

A result is under `eval_result`, or its fields are mixed with the record's own.
"""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from pipeline.errors import InputError, UsageError
from pipeline.readers.file import InputFile
from pipeline.readers.kernelbench.failures import Failure, failure_before_harness
from pipeline.readers.parsing import json_lines
from pipeline.readers.parsing.console import plain_name
from pipeline.readers.parsing.json_text import members
from pipeline.records.context import parse_settings
from pipeline.records.observation import LABEL_PREFIX
from pipeline.records.timing import BadEntry

# These say when in a search or a training run a result came, and become labels.
TURNS = ("turn", "iteration", "round", "attempt", "step")

_WRAPPER = "eval_result"
_HEADERS = ("run_info", "config", "args", "settings", "meta", "metadata")
# The fields that may appear next to a result or in an enclosing object, each with its spellings.
_CONTEXT_FIELDS = {
    "problem_id": ("problem_id",),
    "problem_name": ("problem_name",),
    "reference_path": ("reference_path",),
    "level": ("level",),
    "sample_id": ("sample_id",),
    "model": ("model_name", "model"),
    "backend": ("backend",),
    "precision": ("precision",),
    "timing_method": ("timing_method",),
    "hardware": ("hardware", "gpu_name", "gpu"),
    "timestamp": ("timestamp",),
    "commit": ("commit",),
    "branch": ("branch",),
    "turn": ("turn", "turn_idx"),
    **{name: (name,) for name in TURNS[1:]},
}
_RENAMED = {
    "runtime_ms": "runtime",
    "ref_runtime_ms": "ref_runtime",
    "reference_runtime": "ref_runtime",
    "reference_runtime_ms": "ref_runtime",
    "reference_runtime_stats": "ref_runtime_stats",
}
_MODULE_NAME = re.compile(r'"problem_name"\s*:\s*"\d+_[^"]*\.py"')
_LEVEL_KEY = re.compile(r"level[ _-]?\d", re.IGNORECASE)
_RESULT_KEYS = frozenset(("compiled", "correctness", "runtime_stats"))
_KNOWN_FIELDS = {*chain(*_CONTEXT_FIELDS.values()), *_RENAMED, *_RENAMED.values()}


class Wrapped(NamedTuple):
    record: Any
    beside: Mapping[str, Any]  # the `_CONTEXT_FIELDS` that apply to it; the innermost value wins

    @property
    def inner(self) -> Any:
        """The harness's own part of the record, or None."""
        if type(self.record) is not dict:
            return None
        flat = "correctness" in self.record and _WRAPPER not in self.record
        return self.record if flat else self.record.get(_WRAPPER)

    @property
    def level(self) -> Any:
        in_path = re.search(r"(?:^|[/\\])(level\d)[/\\]", str(self.beside.get("reference_path")))
        return self.beside.get("level", in_path and in_path[1])

    def labels(self) -> dict[str, str]:
        """The labels in the form of `--set` settings, except the model. Raises BadEntry."""
        named = {
            name: str(value)
            for name, value in self.beside.items()
            if name in ("commit", "branch") or name.startswith(LABEL_PREFIX)
        }
        turns = {LABEL_PREFIX + name: str(self.beside[name]) for name in TURNS if name in self.beside}
        try:
            return turns | parse_settings(named)
        except UsageError as error:
            raise BadEntry(str(error).removesuffix(".")) from None

    def unread_fields(self) -> list[str]:
        """The numbers beside the result that no run keeps, such as a reward."""
        fields = self.record.items() if type(self.record) is dict else ()
        return [
            name
            for name, value in fields
            if type(value) in (int, float) and name not in _KNOWN_FIELDS and not name.startswith(LABEL_PREFIX)
        ]

    def problem(self) -> tuple[str, str | None]:
        """The problem's number, and its module's name if that is given. Raises BadEntry."""
        name = re.fullmatch(r"(?:.*[/\\])?((\d+)_[^/\\]*?)(?:\.py)?", str(self.beside.get("problem_name")))
        if (number := self.beside.get("problem_id", name and name[2])) is None:
            raise BadEntry("it has no problem_id")
        return str(number), f"{name[1]}.py" if name and name[2] == str(number) else None

    def result(self) -> tuple[dict[str, Any], Failure | None]:
        """The result under the harness's own names, and any failure stated around it. Raises BadEntry."""
        if type(record := json_lines.intact(self.record)) is not dict:
            raise BadEntry(f"expected a result, found {record!r:.40}")
        if (inner := self.inner) is None:
            if (failure := failure_before_harness(record)) is None:
                raise BadEntry("it has neither a result nor an error", "no_measurement")
            return {"compiled": False, "correctness": False}, failure
        result = {_RENAMED[name]: value for name, value in inner.items() if name in _RENAMED} | inner
        if result["correctness"] is True and not result.keys() & {"runtime", "runtime_stats"}:
            raise BadEntry("it is correct, but has neither runtime nor runtime_stats", "no_measurement")
        return result, failure_before_harness(inner) or failure_before_harness(record)


def recognise(file: InputFile) -> bool:
    head = file.head
    if not ('"problem_id"' in head or '"problem_name"' in head or f'"{_WRAPPER}"' in head):
        return False
    text = file.text
    if not ('"compiled"' in text and '"correctness"' in text):
        return _holds_only_failures(file)
    try:
        records = entries(text)
    except InputError:  # reading will say what is wrong with it
        return head.lstrip()[:1] in "{[" and (f'"{_WRAPPER}"' in text or '"runtime_stats"' in text)
    return _holds_only_failures(file) or any(
        is_result(each.record) and each.beside.keys() & {"problem_id", "problem_name"} for _, each in records
    )


def _holds_only_failures(file: InputFile) -> bool:
    """Whether every record failed before the harness ran, and has a level and a module's name."""
    if not (_MODULE_NAME.search(file.head) and '"level"' in file.head):
        return False
    try:
        records = [each for _, each in entries(file.text)]
    except InputError:
        return False
    return all(
        type(each.record) is dict and each.level and failure_before_harness(each.record) for each in records
    )


@lru_cache(maxsize=1)
def entries(text: str) -> list[tuple[str, Wrapped]]:
    """Every record with its position. Cached for `recognise`, `gather` and `read`. Raises InputError."""
    return [entry for position, value in json_lines.records(text) for entry in _walk(position, value, {})]


def _walk(position: str, value: Any, above: Mapping[str, Any]) -> Iterator[tuple[str, Wrapped]]:
    if type(value) is not dict:
        yield position, Wrapped(value, above)
        return
    beside = {**above, **_stated_in(value)}
    if is_result(value) or not _holds_results(value):
        yield position, Wrapped(value, beside)
        return
    by_name = any(map(is_result, value.values()))
    for key, child in members(value):
        numbered = {"problem_id": key} if key.isdigit() and "problem_id" not in beside else {}
        if _LEVEL_KEY.fullmatch(key) or (key.isdigit() and position.endswith(", levels")):
            numbered = {"level": key}
        if type(child) is list and _holds_results(child):
            for index, item in enumerate(child):
                yield from _walk(f"{position}, {key}[{index}]", item, beside | numbered)
        elif _holds_results(child) or (
            by_name and type(child) is dict and (numbered or "problem_id" in child)
        ):
            yield from _walk(f"{position}, {key}", child, beside | numbered)


def is_result(value: Any) -> bool:
    if type(value) is not dict:
        return False
    inner = value.get(_WRAPPER)
    return value.keys() >= _RESULT_KEYS or (type(inner) is dict and "correctness" in inner)


def _holds_results(value: Any) -> bool:
    children = value.values() if type(value) is dict else value if type(value) is list else ()
    return is_result(value) or any(map(_holds_results, children))


def _normalised(value: str | float) -> str | float:
    """Tidy a name, and read 3.0 as 3, since tools that re-save JSON can change it."""
    if isinstance(value, str):
        return plain_name(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _stated_in(record: dict[str, Any]) -> dict[str, Any]:
    inner = record.get(_WRAPPER)
    of_result = [inner, inner.get("metadata")] if type(inner) is dict else []
    labels = {name: (name,) for name in record if name.startswith(LABEL_PREFIX)}
    return {
        name: _normalised(part[spelling])
        for part in (*(record.get(header) for header in _HEADERS), record, *of_result)
        if type(part) is dict
        for name, spellings in (_CONTEXT_FIELDS | labels if labels else _CONTEXT_FIELDS).items()
        for spelling in reversed(spellings)
        if type(part.get(spelling)) in (str, int, float) and part[spelling] != ""
    }
