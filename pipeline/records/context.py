"""What is known about an input from outside its entries."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime
from hashlib import sha256
from typing import Any, TypeVar

import msgspec

from pipeline.errors import InputError, UsageError
from pipeline.records.observation import BUILT_IN, LABEL_PREFIX, SKIPPED, STATUSES, UNCHECKED, Labels, instant
from pipeline.records.privacy import name_without_private
from pipeline.records.resource import NAME_LENGTH, cut, token
from pipeline.records.units import Rate, Unit

_PRECISIONS = {
    "float16": "fp16",
    "f16": "fp16",
    "half": "fp16",
    "bfloat16": "bf16",
    "float32": "fp32",
    "f32": "fp32",
    "float": "fp32",
    "float64": "fp64",
    "f64": "fp64",
    "double": "fp64",
}
_FLOAT_WIDTHS = ("4", "6", "8", "16", "24", "32", "64", "80", "128")

# The fact that names a recorder's batch. Its entries are never taken for duplicates of equal runs.
RECORDED = "recorded"
# The fact that marks a public file as fetched with --history. It stays when upstream changes the file.
PAST_COMMIT = "past_commit"
COLUMN_PREFIX = "column."
COLUMN_ROLES = (
    *("problem", "implementation", "parameter", "verdict", "label", "metric", "ignore", "detail"),
    *("time", "mean", "median", "minimum", "maximum", "std", "baseline", "part", "size"),
    *("gpu", "precision", "unit", "date", "count", "sample", "error", "level", "problem_id", "sample_id"),
)

Shape = TypeVar("Shape")


class Context(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The settings that `--set` takes, and `facts`: JSON values that a reader gathered for itself."""

    collection: str | None = None
    gpu: str | None = None
    level: str | None = None
    precision: str | None = None
    timer: str | None = None
    unit: str | None = None
    implementation: str | None = None
    observed_at: str | None = None
    decimal: str | None = None  # "point" or "comma"
    statistic: str | None = None  # what a table's column of bare times holds
    ignore: str | None = None  # a table's columns to leave out, joined by commas
    problem: str | None = None  # of a table that names none
    statuses: str | None = None  # what a table's verdict words mean, as `word_meanings` reads it
    rows: str | None = None  # this and the next five find a table's rows, as a mapping's keys do
    lists: str | None = None
    table: str | None = None
    pattern: str | None = None
    header: str | None = None
    split: str | None = None
    columns: Mapping[str, str] = {}  # the role of a table's columns, from the settings `column.NAME`
    labels: Mapping[str, str] = {}  # by setting: `commit`, `label.turn`
    time_assumed: bool = False  # `observed_at` is only the file's commit date or modification time
    facts: Mapping[str, Any] = {}

    @classmethod
    def from_settings(cls, settings: Mapping[str, str], facts: Mapping[str, Any]) -> "Context":
        labels = Labels.from_settings(settings).as_settings()
        others: dict[str, Any] = {
            key: settings[key] for key in _SETTINGS.keys() & settings.keys() - labels.keys()
        }
        columns = {
            key.removeprefix(COLUMN_PREFIX): role
            for key, role in settings.items()
            if key.startswith(COLUMN_PREFIX)
        }
        return cls(**others, columns=columns, labels=labels, facts=facts)

    @property
    def is_public(self) -> bool:
        """Whether the input was fetched from a public repository, and is no local file."""
        return "repository" in self.facts

    def facts_as(self, shape: type[Shape]) -> Shape:
        """The facts as a struct of type `shape`. Those that it has no field for are left out."""
        return msgspec.convert(self.facts, shape)

    def require_unit(self, problem: str) -> Unit:
        """The unit that the user gave. Without one, the file is refused with `problem` and the remedy."""
        if self.unit is None or (unit := Unit.parse(self.unit)) is None:
            raise InputError(f"{problem} Pass --set unit=ms (or ns, us, s).", "unit_missing")
        return unit


def level_name(text: str) -> str:
    """`1`, `level1`, `Level 1` and `level_1` are all `level1`; `tk` is `level_tk`."""
    bare = re.sub(r"^level[ _-]*", "", text.strip().lower())
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,30}", bare):
        raise ValueError("expected a level such as 1 or level2")
    return f"level{int(bare)}" if bare.isdigit() else f"level_{bare}"


def precision_name(text: str) -> str:
    """A dtype as records spell it: `torch.float16` and `half` are `fp16`."""
    name = token(text.strip().removeprefix("torch."))
    return _PRECISIONS.get(name, name)


def collection_name(text: str) -> str:
    """`text` with no slash, since a collection is the first part of its runs' external ids.

    Every export has the name, so private text in it is hidden. A hash then keeps two such names apart.
    """
    text = re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]", "_", text.strip())
    if (hidden := name_without_private(text)) != text:
        text = f"{sha256(text.encode()).hexdigest()[:8]}-{hidden}"
    return cut(text.replace("/", "_"), NAME_LENGTH) or "unnamed"


def _unit(text: str) -> str:
    if (unit := Unit.parse(text) or Rate.parse(text)) is None:
        raise ValueError("expected ns, us, ms or s, or a rate such as TFLOPS or GB/s")
    return unit.value


def _precision(text: str) -> str:
    """The precision's standard name. New types keep appearing, so only an impossible width is refused."""
    name = precision_name(text)
    if (width := re.fullmatch(r"(?:fp|bf|tf|f|b?float)(\d+)", name)) and width[1] not in _FLOAT_WIDTHS:
        raise ValueError(f"no floating type has {width[1]} bits; expected one such as fp32, fp16 or bf16")
    return name


def _instant(text: str) -> str:
    try:
        return instant(datetime.fromisoformat(text))
    except (ValueError, OverflowError):
        raise ValueError("expected a time such as 2026-03-05 or 2026-03-05T08:38:15Z") from None


def _name(text: str) -> str:
    if cut(text, 200) != text or not text.isprintable():
        raise ValueError("expected at most 200 printable characters")
    return text


def commit_name(text: str) -> str:
    """A hash in lower case. Any other name of a revision, such as a tag, stays as it is."""
    if " " in _name(text):
        raise ValueError("expected a commit such as 3f2a9c1")
    return text.lower() if re.fullmatch(r"[0-9a-fA-F]+", text) else text


def _columns(text: str) -> str:
    names = {name.strip().lower() for name in text.split(",")} - {""}
    if not names or not text.isprintable():
        raise ValueError("expected names of columns, such as regs,temp_c")
    return ",".join(sorted(names))


def _table_numbers(text: str) -> str:
    if not re.fullmatch(r"[1-9]\d{0,3}(,[1-9]\d{0,3})*", text):
        raise ValueError("expected the numbers of tables, such as 2 or 1,3")
    return text


def word_meanings(text: str | None) -> dict[str, str]:
    """Reads the setting `statuses`, which is written `WORD:STATUS,WORD:STATUS`."""
    pairs = (each.rpartition(":") for each in (text.split(",") if text else ()))
    return {word.strip(): status.strip().lower() for word, _, status in pairs}


def check_meanings(statuses: Mapping[str, str]) -> None:
    known = sorted({*STATUSES, UNCHECKED, SKIPPED})
    if wrong := [status for status in statuses.values() if status not in known]:
        raise ValueError(f'statuses has "{wrong[0]}", which is none of {", ".join(known)}')


def _statuses(text: str) -> str:
    if "" in (meanings := word_meanings(text)):
        raise ValueError("expected words with their meanings, such as keep:passed,drop:incorrect_numerical")
    check_meanings(meanings)
    return text


def column_role(text: str) -> str:
    """Checks a column's role, which is written `ROLE` or `ROLE:NAME`."""
    role, colon, name = text.partition(":")
    if role.lower() not in COLUMN_ROLES:
        raise ValueError(f'"{role}" is not a role. The roles are {", ".join(COLUMN_ROLES)}')
    return f"{role.lower()}{colon}{name and _name(name)}"


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"expected {', '.join(choices[:-1])} or {choices[-1]}")
        return text.lower()

    return parse


_SETTINGS: dict[str, Callable[[str], str]] = {
    "collection": collection_name,
    "gpu": _name,
    "level": level_name,
    "precision": _precision,
    "timer": token,
    "unit": _unit,
    "implementation": _name,
    "observed_at": _instant,
    "decimal": _one_of("point", "comma"),
    "statistic": _one_of("mean", "median", "minimum", "sample", "total"),
    "ignore": _columns,
    "problem": _name,
    "statuses": _statuses,
    "rows": str,
    "lists": str,
    "table": _table_numbers,
    "pattern": str,
    "header": str,
    "split": str,
    "commit": commit_name,
    "branch": _name,
    "model": _name,
}
SETTING_KEYS = (*_SETTINGS, f"{LABEL_PREFIX}NAME")
_LABEL_NAME = re.compile(r"[a-z][a-z0-9_]{0,39}")


def parse_settings(given: Mapping[str, object], *, may_be_empty: bool = False) -> dict[str, str]:
    """Checks the keys and values of `--set` or a kledger.toml, and gives each value its one spelling."""
    settings = {}
    for key, value in _flattened(given).items():
        parse = _parser_of(key)
        text = "" if value is None or isinstance(value, list | dict) else str(value).strip()
        if key == "ignore" and isinstance(value, list):
            text = ",".join(map(str, value))
        try:
            if not text and not (may_be_empty and value == ""):
                raise ValueError("expected one value")
            settings[key] = text and parse(text)
        except ValueError as error:
            raise UsageError(f"{key}={value}: {error}.") from None
    return settings


def _flattened(given: Mapping[str, object]) -> dict[str, object]:
    """Turns the TOML tables `label` and `columns` into the keys `label.NAME` and `column.NAME`."""
    flat = dict(given)
    if isinstance(labels := flat.get("label"), Mapping):
        del flat["label"]
        flat |= {f"{LABEL_PREFIX}{name}": value for name, value in labels.items()}
    if isinstance(columns := flat.get("columns"), Mapping):
        del flat["columns"]
        flat |= {f"{COLUMN_PREFIX}{name}": role for name, role in columns.items()}
    return flat


def _parser_of(key: str) -> Callable[[str], str]:
    if key in _SETTINGS:
        return _SETTINGS[key]
    if key.startswith(COLUMN_PREFIX):
        return column_role
    if not key.startswith(LABEL_PREFIX):
        raise UsageError(f'"{key}" is not a setting. The settings are {", ".join(SETTING_KEYS)}.')
    name = key.removeprefix(LABEL_PREFIX)
    if name in BUILT_IN:
        raise UsageError(f"{key}: {name} is a setting of its own. Write {name}=.")
    if not _LABEL_NAME.fullmatch(name):
        raise UsageError(f"{key}: a label's name has up to 40 of a-z, 0-9 or _, as in label.turn.")
    return _name
