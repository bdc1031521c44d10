"""Parses a selector, such as `nightly/torch[dtype=bf16]@previous`, and finds its runs.

It is `COLLECTION`, `IMPLEMENTATION` or `COLLECTION/IMPLEMENTATION`, then any `[KEY=VALUE]`, then `@WHEN`.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time

import polars as pl

from pipeline.catalogue import gpus, types
from pipeline.catalogue.operations import KERNELBENCH, OTHER
from pipeline.errors import LedgerError, UsageError
from pipeline.questions.keys import work_field
from pipeline.questions.run_sources import RunSource
from pipeline.records.observation import BUILT_IN, LABEL_PREFIX
from pipeline.records.resource import token
from pipeline.render.wording import choices
from pipeline.store.columns import RUNS, WORK_FIELDS

_PREVIOUS = "previous"
_SHORTEST_COMMIT = 4
_CONDITIONS = re.compile(r"\[([\w.]+=[^\]]*)\]")
_OF_WORK = {field.name for field in WORK_FIELDS}
_COLUMNS = RUNS.names - {"flags", "labels", "work", "manifest"}
col = pl.col


class UnknownName(LedgerError):
    """No collection or implementation has this name."""


@dataclass(frozen=True, eq=False)
class Selector:
    text: str
    collection: str
    implementation: str | None = None
    until: datetime | None = None
    previous: bool = False
    commits: tuple[str, ...] = ()  # the spellings of the one commit that it names
    conditions: tuple[pl.Expr, ...] = ()
    tables: tuple[str, ...] | None = None  # the dataset tables that may hold its runs

    def rows(self, source: RunSource, *, of_every_commit: bool = False) -> pl.LazyFrame:
        """The selected runs. With `of_every_commit`, those of other commits too, for use as history."""
        filters = list(self.conditions)
        filters += [col("implementation") == self.implementation] if self.implementation is not None else []
        filters += [col("commit").is_in(self.commits)] if self.commits and not of_every_commit else []
        filters += [col("recorded_at") <= self.until] if self.until else []
        runs = source.runs([self.collection], self.tables)
        return runs.filter(filters) if filters else runs


def resolve(source: RunSource, text: str) -> Selector:
    """Parses a selector. A name that itself contains `@`, `/` or brackets is tried whole first."""
    pairs = [pair for group in _CONDITIONS.findall(text) for pair in re.split(r",\s*(?=[\w.]+=)", group)]
    bare = _CONDITIONS.sub("", text)
    readings = [(text, [], None), (text.rpartition("@")[0], [], text.rpartition("@")[2]), (bare, pairs, None)]
    readings.append((bare.rpartition("@")[0], pairs, bare.rpartition("@")[2]))
    readings = [each for each in readings if each[0] and not _CONDITIONS.search(each[2] or "")]
    # Collections are tried first, as finding an implementation means scanning every run.
    for find in (_in_collection, _implementation):
        for name, conditions, when in readings:
            if found := find(source, name):
                selector = Selector(text, *found)
                for key, _, value in (pair.partition("=") for pair in conditions):
                    selector = narrowed(source, selector, key, value)
                return selector if when is None else _at(source, selector, when)
    raise _unknown(source, readings[-1][0] if readings else text)


def _in_collection(source: RunSource, name: str) -> tuple[str, str | None] | None:
    collection, _, implementation = name.partition("/")
    if collection not in source.collections:
        return None
    if implementation and not has_any(source.runs([collection]).filter(implementation=implementation)):
        return None
    return collection, implementation or None


def _implementation(source: RunSource, name: str) -> tuple[str, str | None] | None:
    holders = values_of(source.runs().filter(implementation=name), col("collection"))
    if len(holders) > 1:
        options = choices(f"{holder}/{name}" for holder in holders)
        raise UsageError(f'several collections hold "{name}". Name one of: {options}.')
    return (holders[0], name) if holders else None


def _unknown(source: RunSource, name: str) -> UnknownName:
    collection, _, implementation = name.partition("/")
    if collection in source.collections:
        options = choices(values_of(source.runs([collection]), col("implementation")), implementation)
        return UnknownName(f'{collection} has no implementation "{implementation}". It has: {options}.')
    options = choices(source.collections, collection)
    return UnknownName(f'"{name}" is no collection or implementation. The collections are: {options}.')


def has_any(runs: pl.LazyFrame) -> bool:
    return not runs.select("status").head(1).collect(engine="streaming").is_empty()


def values_of(runs: pl.LazyFrame, value: pl.Expr) -> list[str]:
    held = runs.select(value.alias("value")).unique().collect(engine="streaming").to_series()
    return held.drop_nulls().cast(pl.String).to_list()


def gpus_named(source: RunSource, name: str) -> list[str]:
    """The GPUs with runs that `name` matches: `H100` matches every H100. Raises LedgerError if none does."""
    held = sorted({gpu for _, gpu in source.kinds if gpu})
    if not (fitting := gpus.matching(name, held)):
        raise LedgerError(f"no run is on a GPU named {name!r}. They are on: {choices(held, name)}.")
    return fitting


def tables_of(source: RunSource, operation: str) -> tuple[str, ...] | None:
    """The dataset tables that may hold this operation, or None (any) unless it has a table with runs."""
    return (operation, KERNELBENCH, OTHER) if any(table == operation for table, _ in source.kinds) else None


def narrowed(source: RunSource, selector: Selector, key: str, value: str) -> Selector:
    """Adds the condition `[key=value]` to a selector."""
    if key == "operation":
        selector = replace(selector, tables=tables_of(source, value))
    runs = selector.rows(source)
    if key != "commit":
        return replace(
            selector, conditions=(*selector.conditions, condition(runs, selector.collection, key, value))
        )
    if not (commits := spellings_of_commit(held := values_of(runs, col("commit")), value)):
        raise _none_has(selector.collection, key, value, held)
    return replace(selector, commits=tuple(commits))


def where(runs: pl.LazyFrame, whose: str, conditions: Mapping[str, object]) -> pl.LazyFrame:
    """Applies `--where`. Raises LedgerError, naming the runs as `whose`, if no run meets a condition."""
    as_written = runs.filter(True, *(value_of(key) == str(value) for key, value in conditions.items()))
    if not conditions or (conditions.keys().isdisjoint(("gpu", "commit")) and has_any(as_written)):
        return as_written
    for key, value in conditions.items():
        runs = runs.filter(condition(runs, whose, key, str(value)))
    return runs


def value_of(key: str) -> pl.Expr:
    """A run's value for `key`: the first of a label, a dimension or type, a column, and a parameter."""
    return pl.coalesce(_places_of(key))


def _places_of(key: str) -> list[pl.Expr]:
    if key in BUILT_IN or key == "gpu":
        return [col("gpu_name" if key == "gpu" else key)]
    label = col("labels").map.get(key.removeprefix(LABEL_PREFIX))
    if key.startswith(LABEL_PREFIX):
        return [label]
    name = "dtype" if key == "precision" else key.lower()
    own = [work_field(name)] if name in _OF_WORK else [col(name)] if name in _COLUMNS else []
    if name in ("framework", "framework_version", "operation", "dtype"):
        return [*own, label]
    unset = own[0].is_null() if own else pl.lit(True)  # only these rows' parameters are searched
    parameter = pl.when(unset).then("parameters").str.extract(rf'[{{,]"{token(key)}":"?((?:[^",}}\\]|\\.)*)')
    setting = pl.when(unset).then(work_field("settings")).str.extract(rf"(?:^| ){token(key)}=(\S*)")
    return [label, *(each.cast(pl.String) for each in own), parameter, setting]


def condition(runs: pl.LazyFrame, whose: str, key: str, wanted: str) -> pl.Expr:
    """A filter for `key=wanted`. Raises LedgerError, listing the choices, if none of `runs` meets it."""
    places = {str(number): place for number, place in enumerate(_places_of(key))}
    found = runs.select(**places).unique().collect(engine="streaming")
    # A condition on one plain column lets the scan skip most of the files.
    giving = found.select(
        pl.coalesce(pl.when(col(name).is_not_null()).then(pl.lit(name)) for name in places)
    ).to_series()
    used = [place for name, place in places.items() if name in giving]
    value = used[0] if len(used) == 1 else value_of(key)
    held = found.select(pl.coalesce(pl.all())).to_series().drop_nulls().unique().to_list()
    if key == "gpu":
        fitting = gpus.matching(wanted, held)
    elif key == "commit":
        fitting = spellings_of_commit(held, wanted)
    else:
        spellings = (
            {wanted, types.short_name(wanted)} if key == "precision" or key.endswith("dtype") else {wanted}
        )
        fitting = [each for each in held if each in spellings]
    if fitting:
        return value.is_in(fitting)
    # The source's own name for an operation.
    if key == "operation" and wanted in values_of(runs, col("problem")):
        return col("problem") == wanted
    raise _none_has(whose, key, wanted, held)


def _none_has(whose: str, key: str, wanted: str, held: list[str]) -> LedgerError:
    name = key.removeprefix(LABEL_PREFIX)
    return LedgerError(f'no run of {whose} has the {name} "{wanted}". They have: {choices(held, wanted)}.')


def is_same_commit(a: str, b: str) -> bool:
    """Whether two names mean one commit. Either may be an abbreviated hash."""
    short, long = sorted((a.lower(), b.lower()), key=len)
    is_hash = len(short) >= _SHORTEST_COMMIT and re.fullmatch(r"[0-9a-f]+", long)
    return a == b or bool(is_hash and long.startswith(short))


def spellings_of_commit(held: list[str], name: str) -> list[str]:
    found = [commit for commit in held if is_same_commit(commit, name)]
    if not all(is_same_commit(commit, max(found, key=len)) for commit in found):
        raise UsageError(f"{name} is the start of several commits: {choices(found)}. Give more of it.")
    return found


def _at(source: RunSource, selector: Selector, when: str) -> Selector:
    """Applies `@WHEN`. It is tried as a commit before a time, as the start of a hash can be all digits."""
    if when == _PREVIOUS:
        return replace(selector, previous=True)
    held = values_of(selector.rows(source), col("commit"))
    if not spellings_of_commit(held, when) and (moment := _moment(when)):
        return replace(selector, until=moment)
    if not held:
        raise UsageError(
            f'{selector.text}: after "@" comes "{_PREVIOUS}", or a time such as 2026-03-05 or '
            "2026-03-05T08:38:15Z. A commit works too, "
            "for runs that were ingested with --git or --set commit=."
        )
    return narrowed(source, selector, "commit", when)


def _moment(when: str) -> datetime | None:
    """Parses a time, in UTC unless it has a zone. A date means the end of that day."""
    try:
        try:
            moment = datetime.combine(date.fromisoformat(when), time.max)
        except ValueError:
            moment = datetime.fromisoformat(when)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def refuse_previous(selector: Selector) -> None:
    if selector.previous:
        raise UsageError(
            f"{selector.text}: a series has no @previous. To end it early, give a time after the @."
        )
