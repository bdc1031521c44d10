"""A mapping: what the fields of a table or of JSON records mean. docs/mappings.md explains each key."""

import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from pipeline.errors import InputError, UsageError
from pipeline.readers.plain_table.cells import VerdictField
from pipeline.records.context import check_meanings, column_role
from pipeline.records.observation import BUILT_IN
from pipeline.records.units import Unit

UNANSWERED = "?"
BARE = "time"  # in place of a statistic, where none is named
CENTRES = ("mean", "median", BARE)
TIME_KEYS = (BARE, "mean", "median", "minimum", "maximum", "std")
BASELINES = frozenset(("baseline", "reference", "ref", "torch", "pytorch", "eager", "torch_eager"))
MAX_DETAILS = 20
_LOCATING = ("files", "rows", "table", "lists", "pattern", "columns", "delimiter", "comment", "split")
# A mapping with no timing has only those keys and these, and leaves the rest to the vocabulary.
_ANSWERING = ("roles", "unit", "statistic")
_OF_FIELDS = (
    *("problem", "implementation", "parameters", "precision", "gpu", "timer", "observed_at", "sample"),
    *("level", "problem_id", "sample_id", "details"),
    *("notes", "passed", "error", "metrics", "samples", "calls", "ignore", *TIME_KEYS),
)

Keys = dict[str, Any]  # a mapping or a timing, as TOML gives it
Rename = Callable[[str, str], list[str]]  # from a key and a field that it names, to the fields in its place
Name = Annotated[str, Meta(min_length=1, max_length=1000)]
TableNumber = Annotated[int, Meta(ge=1)]
LabelName = Annotated[str, Meta(pattern="^[a-z][a-z0-9_]{0,39}$")]


class _Keys(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class FieldOrText(_Keys, frozen=True):
    """A fixed `text`, or a `field`: the part of it that matches `pattern`, or a time in `unit`."""

    field: Name | None = None
    text: Name | None = None
    pattern: Name | None = None
    unit: Name | None = None

    def __post_init__(self) -> None:
        if (self.field is None) == (self.text is None):
            raise ValueError("expected either field or text")
        _check_pattern(self.pattern)
        _check_unit(self.unit)

    def applied_to(self, text: str) -> str:
        """With a pattern: its group that matched, else the whole match, else nothing."""
        if self.pattern is None:
            return text
        return match[match.lastindex or 0] if (match := re.search(self.pattern, text)) else ""


Fields = Name | list[Name] | None
Values = Name | FieldOrText | list[Name | FieldOrText] | None
Time = Name | FieldOrText | None
Metrics = dict[Name, str] | list[Name] | None


class TimingMapping(_Keys, frozen=True):
    """One run of each row."""

    implementation: Values = None
    role: Literal["candidate", "baseline"] | None = None
    time: Time = None
    mean: Time = None
    median: Time = None
    minimum: Time = None
    maximum: Time = None
    std: Time = None
    percentiles: dict[Name, Name | FieldOrText] = {}
    unit: Name | FieldOrText | None = None
    statistic: Literal["mean", "median", "minimum", "sample"] | None = None
    samples: Name | None = None
    calls: Name | None = None
    part: Name | None = None
    family: Name | None = None
    cache: Literal["cold", "warm"] | None = None
    passed: Fields = None
    error: Fields = None
    metrics: Metrics = None
    optional: bool = False
    zero_fails: bool = False

    def __post_init__(self) -> None:
        _check_unit(self.unit.text if isinstance(self.unit, FieldOrText) else self.unit)
        if any(value.field is None for value in self.times().values()):
            raise ValueError("a time is a field, and cannot be fixed text")
        if self.calls and not self.time:
            raise ValueError("calls divides time, so time must name the total")
        if self.times().keys().isdisjoint((*CENTRES, "minimum")) and (self.times() or not self.metrics):
            raise ValueError("expected time, mean, median or minimum, or else metrics alone")

    def times(self) -> dict[str, FieldOrText]:
        """By statistic."""
        named = {key: getattr(self, key) for key in TIME_KEYS} | self.percentiles
        return {statistic: values_of(value)[0] for statistic, value in named.items() if value}


class FileMapping(_Keys, frozen=True):
    """What the fields of one kind of file mean."""

    files: Fields = None
    rows: Name | None = None
    lists: list[Name] | None = None
    table: TableNumber | list[TableNumber] | None = None
    pattern: Name | None = None
    columns: list[Name] | None = None
    delimiter: Annotated[str, Meta(pattern=r'^[^"\r\n]$')] | None = None
    comment: Name | None = None
    split: dict[Name, Name] = {}
    roles: dict[Name, Name] = {}
    unit: Name | None = None
    statistic: Literal["mean", "median", "minimum", "sample", "total"] | None = None
    skip: dict[Name, Name] = {}
    problem: Values = None
    implementation: Values = None
    parameters: list[Name] | dict[Name, Name | FieldOrText] = []
    level: Values = None
    problem_id: Values = None
    sample_id: Values = None
    precision: Values = None
    gpu: Values = None
    timer: Values = None
    harness: Name | None = None
    observed_at: Fields = None
    date_format: Name | None = None
    labels: dict[LabelName, Name | FieldOrText] = {}
    sample: Name | None = None
    notes: Fields = None
    details: Fields = None
    passed: Fields = None
    statuses: dict[str, Name] = {}
    error: Fields = None
    metrics: Metrics = None
    flags: list[Literal["host_timed", "unchecked"]] = []
    ignore: Fields = None
    timing: Annotated[list[TimingMapping], Meta(max_length=1000)] = []

    def __post_init__(self) -> None:
        if not self.timing and any(
            getattr(self, key)
            for key in self.__struct_fields__
            if key not in (*_LOCATING, *_ANSWERING, "problem", "statuses")
        ):
            raise ValueError("it has no [[mapping.timing]], which names the field of times")
        if self.timing and (key := next((key for key in _ANSWERING if getattr(self, key)), None)):
            raise ValueError(
                f"{key} is for a mapping with no [[mapping.timing]]. A timing has keys of its own"
            )
        if (self.level or self.sample_id) and not self.problem_id:
            raise ValueError("level and sample_id need problem_id, the number of a KernelBench problem")
        if len(fields_of(self.details)) > MAX_DETAILS:
            raise ValueError(f"details names over {MAX_DETAILS} fields")
        _check_unit(self.unit)
        for role in self.roles.values():
            column_role(role)
        for pattern in (*self.skip.values(), self.pattern, *map(template_pattern, self.split.values())):
            _check_pattern(pattern)
        if self.pattern and not re.compile(self.pattern).groupindex:
            raise ValueError("pattern names no field. Write each as a group, such as (?P<time_ms>[0-9.]+)")
        if self.pattern and (self.rows or self.table or self.columns or self.delimiter or self.comment):
            raise ValueError(
                "pattern finds the rows alone: delete rows, table, columns, delimiter and comment"
            )
        check_meanings(self.statuses)

    def locating(self) -> dict[str, Any]:
        """The keys that find its rows."""
        return {key: getattr(self, key) for key in _LOCATING}

    def table_numbers(self) -> list[int]:
        return [self.table] if isinstance(self.table, int) else self.table or []

    def label_settings(self) -> dict[str, FieldOrText]:
        """By the setting that each label stands for."""
        return {
            name if name in BUILT_IN else f"label.{name}": values_of(value)[0]
            for name, value in self.labels.items()
        }


class MappingFile(_Keys, frozen=True):
    """A file for `kledger ingest --mapping`. A kledger.toml may hold the same key."""

    mapping: list[FileMapping]


class FieldFacts(Struct, frozen=True, omit_defaults=True):
    """What was looked up about one file beside its mapping. The receipt keeps both."""

    units: dict[str, str] = {}  # of time, by field
    verdicts: dict[str, VerdictField] = {}
    kernel: str | None = None  # the field that names the problem of a row that names no other
    versions: list[str] = []  # parameters that stay text, so that 2.10 is not 2.1
    numbers_runs: bool = False  # the field `sample` may number whole runs, and not their samples
    merges_repeats: bool = True  # bare times of the same work are samples, though nothing says so
    baselines: list[str] = []  # the implementations that are baselines, where a timing gives no role
    summary_rows: list[int] = []  # rows such as `Total`, counted from 0


def values_of(given: Values | Fields) -> list[FieldOrText]:
    listed = given if isinstance(given, list) else [given] if given else []
    return [FieldOrText(field=each) if isinstance(each, str) else each for each in listed]


def fields_of(given: Values | Fields) -> list[str]:
    return [value.field for value in values_of(given) if value.field]


def units_of(metrics: Metrics) -> dict[str, str]:
    """The unit of each metric's field. Empty for one that has none."""
    return dict.fromkeys(metrics, "") if isinstance(metrics, list) else metrics or {}


def named_fields(mapping: FileMapping) -> list[tuple[str, str]]:
    """Each key that names a field, with that field."""
    return fields_in(msgspec.to_builtins(mapping))


def fields_in(keys: Keys) -> list[tuple[str, str]]:
    found: list[tuple[str, str]] = []

    def note(key: str, name: str) -> list[str]:
        found.append((key, name))
        return [name]

    with_fields_renamed(keys, note)
    for timing in keys.get("timing", ()):
        with_fields_renamed(timing, lambda key, name: note(f"timing.{key}", name))
    return list(dict.fromkeys(found))


def with_fields_renamed(keys: Keys, rename: Rename) -> Keys:
    """A copy of a mapping or a timing, in which each field is replaced by those that `rename` gives."""
    renamed: Keys = {}
    for key, given in keys.items():
        value = given
        if isinstance(given, dict) and key in ("metrics", "skip"):
            value = {found: given[name] for name in given for found in rename(key, name)}
        elif isinstance(given, dict) and key in ("labels", "percentiles", "parameters"):
            value = {name: found for name in given for found in _values(key, given[name], rename)[:1]}
        elif isinstance(given, list) and key in _OF_FIELDS:
            value = [found for each in given for found in _values(key, each, rename)]
        elif key in _OF_FIELDS or (key == "unit" and isinstance(given, dict)):
            found = _values(key, given, rename)
            value = found if len(found) > 1 else found[0] if found else None
        if value is not None:
            renamed[key] = value
    return renamed


def _values(key: str, value: str | Keys, rename: Rename) -> list[Any]:
    if isinstance(value, str):
        return rename(key, value)
    return [value | {"field": name} for name in rename(key, value["field"])] if "field" in value else [value]


def template_pattern(template: str) -> str:
    """The regular expression for a template such as `{impl} n={n}`. Raises ValueError if it has no part."""
    texts = re.split(r"\{(\w+)\}", template)
    if len(texts) == 1:
        raise ValueError(f'"{template}" names no part. Write each in braces, as in {{impl}} n={{n}}')
    return "".join(f"(?P<{text}>.+?)" if place % 2 else re.escape(text) for place, text in enumerate(texts))


def parse_mapping(given: object) -> FileMapping:
    """Raises UsageError, naming the key."""
    if key := next(_unanswered(given, ""), None):
        raise UsageError(f"{key} still needs an answer. See the line above it that starts with # ANSWER.")
    try:
        return msgspec.convert(given, FileMapping)
    except msgspec.ValidationError as error:
        fault, _, place = str(error).replace("`", '"').partition(' - at "$')
        place = place.strip('".')
        if unknown := re.fullmatch('Object contains unknown field "(.*)"', fault):
            shape = (
                TimingMapping
                if re.fullmatch(r"timing\[\d+\]", place)
                else FieldOrText
                if place
                else FileMapping
            )
            fault = f'"{unknown[1]}" is no key. The keys are {", ".join(shape.__struct_fields__)}'
        raise UsageError(f"{place}: {fault}." if place else f"{fault}.") from None


def wrong_mapping(message: str) -> InputError:
    return InputError(message, "bad_mapping")


def _unanswered(given: Any, place: str) -> Iterator[str]:
    if given == UNANSWERED:
        yield place
    elif isinstance(given, dict):
        for key, value in given.items():
            yield from _unanswered(value, f"{place}.{key}" if place else key)
    elif isinstance(given, list):
        for index, value in enumerate(given):
            yield from _unanswered(value, f"{place}[{index}]")


def _check_pattern(pattern: str | None) -> None:
    try:
        re.compile(pattern or "")
    except re.error as error:
        raise ValueError(f'"{pattern}" is no regular expression ({error})') from None


def _check_unit(unit: str | None) -> None:
    if unit not in (None, "*") and Unit.parse(str(unit)) is None:
        raise ValueError(f'unit is "{unit}". Expected ns, us, ms, s or {{ field = "NAME" }}')
