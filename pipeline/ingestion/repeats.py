"""Tells an entry that duplicates a stored run from a new measurement that happens to be equal.

A new one gets a repeat number, and with it a key of its own.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import TypeVar

import polars as pl
import pyarrow as pa

from pipeline.ingestion.convert import ParsedInput
from pipeline.ingestion.history import VersionEntries
from pipeline.ingestion.reconcile import Change
from pipeline.records.identity import repeat_keys
from pipeline.records.observation import Flag, Status
from pipeline.store.rows import Converted
from pipeline.store.shard import Shard

_SUBJECT = ("external_id", "implementation", "gpu", "precision", "commit", "branch", "model")
_COLUMNS = (*_SUBJECT, "labels", "measurement_key", "input_id", "flags", "observed_at", "status", "std_ns")
_IN_DOUBT = (
    "{:,} of its entries equal runs from another file of {}. "
    "Nothing shows that they are the same measurements, so both are kept."
)
_MAY_BE_EDITED = (
    "it was rewritten, so the {:,} of its times that did not change count as measured again. "
    "If it was only edited, ingest it with --replace."
)
Keys = TypeVar("Keys", pl.Series, pl.Expr)
col = pl.col


def number_repeated_measurements(
    shard: Shard, changes: Sequence[Change], converted: Sequence[Converted], leaving: Collection[str]
) -> list[Converted]:
    """Sets each input's `repeats`, for its entries that equal an earlier run but are new measurements.

    The runs of the inputs that are `leaving` do not count.
    """
    done, left_out = list(converted), [*leaving, *(change.input.id for change in changes)]
    parsed_inputs = {index: each for index, each in enumerate(done) if isinstance(each, ParsedInput)}
    if all(changes[index].previous is None for index in parsed_inputs):
        return done
    stored = _stored_keys(shard, list(parsed_inputs.values()), left_out)
    own = [parsed.keys.unique() for parsed in parsed_inputs.values()] if len(parsed_inputs) > 1 else []
    shared = (every := pl.concat([stored[:0], *own])).filter(every.is_duplicated())
    earlier: list[ParsedInput] = []
    for index in sorted(parsed_inputs, key=lambda index: done[index].input.context.observed_at or ""):
        parsed, previous = parsed_inputs[index], changes[index].previous
        is_rewritten = changes[index].is_rewritten
        if previous is not None and (
            previous.repeats or _has_other(parsed.keys, stored, previous, is_rewritten)
        ):
            runs = _EarlierRuns(shard, left_out, earlier, changes[index].older)
            done[index] = parsed = runs.numbered(parsed, previous, is_rewritten)
        if len(shared):
            stored = pl.concat([stored, parsed.keys.filter(parsed.keys.is_in(shared.implode()))])
        earlier.append(parsed)
    return done


def _has_other(keys: pl.Series, stored: pl.Series, previous: VersionEntries, is_rewritten: bool) -> bool:
    """Whether some entry equals a stored run, other than a row kept from the file's last version."""
    equal = keys.filter(keys.is_in(stored.implode())) if len(stored) else stored
    return bool(len(equal)) and (is_rewritten or not equal.is_in(previous.keys.implode()).all())


def _stored_keys(shard: Shard, parsed_inputs: Sequence[ParsedInput], left_out: Sequence[str]) -> pl.Series:
    """The measurement keys of these inputs that the shard already has, as integers."""

    def groups() -> Iterator[pl.DataFrame]:
        if small := [next(each.entries()) for each in parsed_inputs if len(each.parts) == 1]:
            yield pl.concat([entries.select("external_id", "measurement_key") for entries in small])
        yield from (entries for each in parsed_inputs if len(each.parts) > 1 for entries in each.entries())

    found = [pl.Series(dtype=pl.UInt128)]
    for entries in (
        groups() if shard.may_have_runs_of({each.input.collection for each in parsed_inputs}) else ()
    ):
        runs = entries.select("external_id", "measurement_key").to_arrow(compat_level=pl.CompatLevel.oldest())
        runs = runs.cast(pa.schema(dict.fromkeys(runs.column_names, pa.string())))
        held = pl.DataFrame(shard.runs_like(runs, "measurement_key", ["measurement_key", "input_id"]))
        found.append(_as_number(held.filter(~col("input_id").is_in(left_out))["measurement_key"]))
    return pl.concat(found)


def _as_number(keys: Keys) -> Keys:
    return keys.str.to_integer(base=16, dtype=pl.UInt128)


class _EarlierRuns:
    """The runs that a shard holds, or is about to."""

    def __init__(
        self, shard: Shard, left_out: Sequence[str], before: Sequence[ParsedInput], older: set[str]
    ) -> None:
        self._shard, self._left_out, self._before = shard, left_out, before
        self._older_versions = list(older)  # ids of the inputs that this file's path had before

    def numbered(self, parsed: ParsedInput, previous: VersionEntries, is_rewritten: bool) -> ParsedInput:
        """The input with its repeat numbers, and warnings where they are in doubt.

        `previous` are the entries of its path's newest version. They are duplicates, unless the file was
        rewritten and they may have been measured again.
        """
        found, differs = [], False
        is_kept = _as_number(col("key")).is_in(previous.keys.implode())
        is_again = is_kept & _may_be_measured_again(parsed, is_kept) if is_rewritten else pl.lit(False)
        known: dict[str, int] = {}
        for rows in parsed.slices():
            entries, earlier = _described(rows.runs), self._like(rows.runs)
            known |= {key: previous.repeats[key] for key in entries["key"] if key in previous.repeats}
            fresh = entries.with_columns(is_again=is_again).filter(~is_kept | col("is_again"))
            fresh = _with_equals(fresh.unique("key", keep="first"), earlier)
            differs |= fresh.filter(~col("is_current"))["subject"].is_in(earlier["subject"].implode()).any()
            differs |= (~fresh["is_current"] & (fresh["equals"] > 0)).any()
            found.append(fresh.filter(col("equals") > 0).drop("subject", "time"))
        equal = pl.concat(found).unique("key", keep="first", maintain_order=True)
        current = equal.filter("is_current", ~col("is_again"))
        is_copy = not differs and int(current["passed"].sum()) + int(current["has_spread"].sum()) > 1
        other_file = ~col("last_input").is_in(self._older_versions) & ~col("is_again")
        same = col("is_current") & (col("is_dated") | (other_file & (col("has_spread") | is_copy)))
        doubtful = len(equal.filter(col("is_current") & other_file & ~same))
        numbers = equal.select("key", col("equals") - same.cast(pl.Int64)).filter(col("equals") > 0)
        warnings = [_IN_DOUBT.format(doubtful, parsed.input.collection)] * bool(doubtful)
        if again := len(equal.filter("is_again", "passed")):
            warnings.append(_MAY_BE_EDITED.format(again))
        return parsed.having(warnings=warnings, repeats=known | dict(numbers.sort("key").iter_rows()))

    def _like(self, runs: pa.Table) -> pl.DataFrame:
        """The earlier runs with the external id of one of these, numbered by time in `order`."""
        stored = _described(self._shard.runs_like(runs, "external_id", _COLUMNS))
        found, ids = [stored.filter(~col("input_id").is_in(self._left_out))], pl.Series(runs["external_id"])
        if before := [rows.runs.select(_COLUMNS) for each in self._before for rows in each.slices()]:
            found.append(_described(pa.concat_tables(before), among=ids))
        earlier = pl.concat(found).unique("key", keep="first", maintain_order=True)
        return earlier.sort("time", maintain_order=True).with_row_index("order")


def _may_be_measured_again(parsed: ParsedInput, is_kept: pl.Expr) -> pl.Expr:
    """Which rows of a rewritten file may be new measurements, although they are unchanged.

    An equal date or deviation proves that a row was only kept. If one row is proven so, the file's failures
    are taken to be kept too.
    """
    is_proven = col("is_dated") | col("has_spread")
    keeps_rows = any(len(_described(rows.runs).filter(is_kept & is_proven)) for rows in parsed.slices())
    return ~is_proven & (col("passed") | (not keeps_rows))


def _described(runs: pa.Table, among: pl.Series | None = None) -> pl.DataFrame:
    frame, is_dated = (
        pl.DataFrame(runs.select(_COLUMNS)),
        ~col("flags").list.contains(Flag.TIME_ASSUMED.value),
    )
    frame = frame if among is None else frame.filter(col("external_id").is_in(among.implode()))
    subject = pl.struct(*_SUBJECT, col("labels").map.entries(), pl.when(is_dated).then("observed_at"))
    return frame.select(
        "input_id",
        key="measurement_key",
        subject=subject.struct.json_encode(),  # what was measured, and when if that is stated
        time="observed_at",
        is_dated=is_dated,
        passed=col("status") == Status.PASSED,
        has_spread=col("std_ns").is_not_null(),
    )


def _with_equals(fresh: pl.DataFrame, earlier: pl.DataFrame) -> pl.DataFrame:
    """Adds `equals`, the number of earlier runs that equal each entry, and describes the last of those.

    `last_input` is its input. It `is_current` unless the same benchmark has given another result since.
    """
    last = earlier.select(repeat="key", last_input="input_id", last_order="order", last_subject="subject")
    chains: list[pl.DataFrame] = []
    keys = fresh["key"]
    while not chains or len(keys):
        numbers = pl.repeat(len(chains), len(keys), dtype=pl.Int64, eager=True)
        step = pl.DataFrame({"key": keys, "repeat": repeat_keys(keys, numbers), "equals": numbers + 1})
        chains.append(step.join(last, on="repeat"))
        keys = chains[-1]["key"]
    fresh = fresh.join(pl.concat(chains).unique("key", keep="last"), on="key", how="left")
    later = earlier.select(
        last_subject="subject", later_input="input_id", later_order="order", later_time="time"
    )
    superseded = fresh.join(later, on="last_subject").filter(
        col("later_order") > col("last_order"),
        col("later_input") != col("last_input"),
        col("later_time") <= col("time"),
    )
    return fresh.with_columns(
        col("equals").fill_null(0),
        is_current=col("equals").is_not_null() & ~col("key").is_in(superseded["key"].implode()),
    ).drop("repeat", "last_order", "last_subject")
