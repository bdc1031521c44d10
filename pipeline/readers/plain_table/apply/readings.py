"""What each entry of a table measured: its verdict, times, figures and date."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.readers.file import InputFile
from pipeline.readers.parsing.console import plain_name
from pipeline.readers.parsing.entries import ENTRY_ERRORS, reason_of
from pipeline.readers.parsing.error_text import status_of_error
from pipeline.readers.parsing.moments import typed_moments
from pipeline.readers.parsing.numbers import Numbers, is_missing, looks_numeric, missing_cells
from pipeline.readers.plain_table import cells
from pipeline.readers.plain_table.apply.batch import Batch
from pipeline.readers.plain_table.apply.row_timings import RowTiming
from pipeline.readers.plain_table.cells import NO_TIME, UNKNOWN, VerdictField, verdict_under, verdict_word
from pipeline.readers.plain_table.mapping import BARE, CENTRES, FileMapping, fields_of
from pipeline.records.frames import by_row, by_value
from pipeline.records.observation import ERROR_LENGTH, SKIPPED, UNCHECKED, Status
from pipeline.records.resource import cut, token
from pipeline.records.timing import BadEntry
from pipeline.records.units import Unit

Floats = NDArray[np.float64]  # NaN where there is no value
_FAULT = {"reason": pl.String, "message": pl.String}


class TimeColumn(NamedTuple):
    """One statistic of each entry."""

    values: Floats
    scales: Floats  # nanoseconds in their unit, wherever there is a time or a list of them

    @property
    def stated(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.scales)


@dataclass
class Readings:
    status: pl.Series
    unchecked: pl.Series
    error: pl.Series
    times: dict[str, TimeColumn] = field(default_factory=dict)  # by statistic; only of passed entries
    listed: dict[int, list[Any]] = field(default_factory=dict)  # by entry, the samples that one cell lists
    figures: list[tuple[pl.Series, Floats]] = field(default_factory=list)  # each with its name
    metrics: list[Floats] = field(default_factory=list)  # in the order of `RowTiming.metrics`
    count: pl.Series = field(default_factory=pl.Series)
    divided: NDArray[np.bool_] = field(default_factory=lambda: np.empty(0, bool))  # from a loop's total
    stamp: pl.Series = field(default_factory=pl.Series)  # date and time as written, readable or not
    observed_at: pl.Series = field(default_factory=pl.Series)

    @property
    def passed(self) -> NDArray[np.bool_]:
        return (self.status == Status.PASSED).to_numpy()

    def is_measured(self) -> NDArray[np.bool_]:
        own = [self.times[name].stated for name in (*CENTRES, "minimum") if name in self.times]
        return np.asarray(np.logical_or.reduce([np.zeros(len(self.status), bool), *own]))


def _verdicts(
    statuses: Mapping[str, str], stated: Iterable[tuple[VerdictField, str]]
) -> tuple[list[str], bool]:
    """The statuses that a row's `(field, cell)` state, and whether it is unchecked. Raises BadEntry."""
    found, silent, unchecked = [], [], False
    for column, cell in stated:
        verdict = verdict_under(statuses, column, cell)
        if verdict == SKIPPED:
            raise BadEntry(f"its {column.key} is {cell}: it was not run", "skipped")
        if verdict == UNKNOWN:
            raise BadEntry(
                f"its {column.key} is {cell!r:.40}, which may be a pass or a failure. "
                "Say which, as in --set statuses=WORD:passed",
                "unknown_verdict",
            )
        if verdict == UNCHECKED:
            unchecked = True
        elif verdict:
            found.append(verdict)
        elif column.judges_output or not column.names_failures:
            silent.append(column)
    return found, unchecked or any(not found or each.judges_output for each in silent)


class CellReader:
    def __init__(
        self, file: InputFile, mapping: FileMapping, timings: list[RowTiming], numbers: Numbers
    ) -> None:
        self._file, self._mapping, self._timings, self._numbers = file, mapping, timings, numbers

    def read(self, batch: Batch) -> Readings:
        """Rejects the entries that cannot be read."""
        first, readings = batch.timings[0], self._judged(batch)
        readings.metrics = list(map(self._figures, batch.nth_cells(lambda timing: list(timing.metrics))))
        readings.figures = [
            (batch.of_timing(partial(_figure_key, number)), figures)
            for number, figures in enumerate(readings.metrics)
        ]
        for statistic in first.times:
            self._time(batch, readings, statistic)
        passed = pl.Series(readings.passed)
        if first.times:
            batch.reject(passed & pl.Series(~readings.is_measured()), "no_measurement", "it has no time")
        else:
            has_none = ~np.logical_or.reduce([figures > 0 for figures in readings.metrics])
            batch.reject(passed & pl.Series(has_none), "no_measurement", "it has no figure")
        for times in readings.times.values():
            times.scales[~readings.passed] = np.nan
        readings.count = self._counts(batch)
        readings.divided = np.zeros(len(batch), bool)
        if first.keys.calls:
            _divide(batch, readings)
        self._date(batch, readings)
        return readings

    def _judged(self, batch: Batch) -> Readings:
        def judge(number: int | None, *texts: str) -> tuple[str | None, bool, str | None]:
            if number is None:
                return Status.PASSED, False, None
            keys = [key for _, key in self._timings[number].verdicts]
            verdicts, unchecked = _verdicts(self._mapping.statuses, zip(keys, texts, strict=False))
            error = next((text for text in texts[len(keys) :] if not is_missing(text)), None)
            if error and (looks_numeric(error) or error.lower() in ("false", "nan")):
                error = None  # a distance from the reference, or no error
            failure = next((verdict for verdict in verdicts if verdict != Status.PASSED), None)
            if failure == Status.RUNTIME_ERROR or (error and not verdicts):
                failure = status_of_error(error or "") or Status.RUNTIME_ERROR
            return failure or Status.PASSED, unchecked, error and cut(error, ERROR_LENGTH)

        texts = batch.nth_cells(lambda timing: [*(name for name, _ in timing.verdicts), *timing.errors])
        numbers = pl.Series(batch.numbers).set(~batch.alive, None)
        found = _tried(
            batch, [numbers, *texts], judge, status=pl.String, unchecked=pl.Boolean, error=pl.String
        )
        return Readings(found["status"].fill_null(Status.PASSED), found["unchecked"], found["error"])

    def _figures(self, texts: pl.Series) -> Floats:
        plain = self._numbers.plain(texts)
        others = texts.set(plain.is_not_null(), "")
        return plain.fill_null(
            by_value(others, lambda cell: cells.figure_in(cell, self._numbers), pl.Float64)
        ).to_numpy()

    def _time(self, batch: Batch, readings: Readings, statistic: str) -> None:
        texts = batch.text_of_timing(lambda timing: timing.times[statistic][0])
        fields = batch.of_timing(lambda timing: timing.times[statistic][0].field)
        is_read = pl.Series(readings.passed) & batch.alive
        plain = self._numbers.plain(texts)
        plain = plain.set(plain.fill_null(0) <= 0, None)
        parse = cache(partial(cells.times_in, numbers=self._numbers))

        def unusual(cell: str | None, zero_fails: bool) -> tuple[Any, ...]:
            values, unit, failure, listed = cells.CellTimes([]) if cell is None else parse(cell)
            if failure and verdict_word(str(cell)) == NO_TIME:
                failure = self._mapping.statuses.get(NO_TIME, failure)
                if failure in (SKIPPED, UNCHECKED, Status.PASSED):
                    raise BadEntry(f"its time is {NO_TIME}: it was not timed", "skipped")
            failure = Status.RUNTIME_ERROR if zero_fails and values == [0] else failure
            value = None if listed or not values else float(values[0])
            return value, unit and unit.scale, failure, listed and bool(values)

        others = [
            texts.set(plain.is_not_null() | ~is_read, None),
            batch.of_timing(lambda each: each.keys.zero_fails, pl.Boolean),
        ]
        found = _tried(
            batch, others, unusual, value=pl.Float64, scale=pl.Float64, failure=pl.String, listed=pl.Boolean
        )
        values, listed = plain.fill_null(found["value"]), found["listed"].fill_null(False)
        if statistic in CENTRES and (failed := found["failure"].is_not_null()).any():
            readings.status = found["failure"].fill_null(readings.status)
            told = ("Its " + fields + ' is "' + texts + '".').set(~failed, None)
            readings.error = readings.error.fill_null(
                by_value(told, lambda text: text and cut(text, ERROR_LENGTH))
            )
            is_read &= ~failed
        if statistic != BARE:
            batch.reject(listed, "malformed_entry", "its " + fields + " is a list")
        has_time = is_read & batch.alive & (values.is_not_null() | listed)
        scales = found["scale"].fill_null(
            batch.of_timing(lambda s: (unit := s.times[statistic][1]) and unit.scale, pl.Float64)
        )
        if (unitless := has_time & scales.is_null()).any():
            scales = scales.fill_null(self._scales(batch, unitless))
            unitless &= scales.is_null() & batch.alive
            is_spare = unitless & pl.Series(readings.is_measured()) & (statistic not in CENTRES)
            for name in fields.filter(is_spare).unique(maintain_order=True):
                self._file.warn(f'the column "{name}" states no unit, so it is not used. Pass --set unit=.')
            batch.reject(unitless & ~is_spare, "unit_missing", 'its "' + fields + '" has no unit')
        readings.times[statistic] = TimeColumn(
            values.to_numpy(writable=True), scales.set(~has_time, None).to_numpy(writable=True)
        )
        if statistic == BARE:
            rows = (listed & has_time).arg_true()
            readings.listed = {
                row: parse(cell).values for row, cell in zip(rows, texts.gather(rows), strict=True)
            }

    def _scales(self, batch: Batch, unitless: pl.Series) -> pl.Series:
        """Nanoseconds in each entry's unit, from the row's field of units or else the setting."""

        def scale(cell: str | None) -> tuple[float | None]:
            if cell is None or is_missing(cell):
                return (unit.scale if (unit := Unit.parse(self._file.context.unit or "")) else None,)
            if (unit := Unit.parse(plain_name(cell))) is None:
                raise BadEntry(f"its unit is {plain_name(cell)!r:.40}, which is no unit of time")
            return (unit.scale,)

        stated = batch.cells_of_timing(lambda timing: timing.unit_field).set(~unitless, None)
        return _tried(batch, [stated], scale, scale=pl.Float64)["scale"]

    def _counts(self, batch: Batch) -> pl.Series:
        def count(cell: str) -> tuple[float | None]:
            number = None if is_missing(cell) else self._numbers.parse(plain_name(cell).removesuffix("x"))
            return (None if number is None else float(number),)

        texts = batch.cells_of_timing(lambda timing: timing.keys.calls or timing.keys.samples)
        plain = self._numbers.plain(texts)
        return plain.fill_null(
            _tried(batch, [texts.set(plain.is_not_null(), "")], count, count=pl.Float64)["count"]
        )

    def _date(self, batch: Batch, readings: Readings) -> None:
        readings.stamp = readings.observed_at = batch.nulls()
        if not (stamps := [batch.cells(name) for name in fields_of(self._mapping.observed_at)]):
            return
        date_format = self._mapping.date_format
        readings.stamp = pl.select(pl.concat_str(stamps, separator=" ").str.strip_chars()).to_series()
        is_dated = batch.alive & ~missing_cells(stamps[0])
        readings.observed_at = typed_moments(
            (readings.stamp if date_format else stamps[0]).set(~is_dated, None), date_format
        )
        unread = stamps[0].filter(is_dated & readings.observed_at.is_null())
        for ambiguous in unread.str.contains(r"^\d\d?[/.-]\d\d?[/.-]\d\d").unique(maintain_order=True):
            self._file.warn(
                "a date such as 03/05/2026 is not used: which is the day? Write 2026-03-05, or give "
                'a mapping date_format = "%d/%m/%Y" or "%m/%d/%Y" (see kledger inspect).'
                if ambiguous
                else "a date that is not written as 2026-03-05 or 2026-03-05T08:38:15Z is not used. "
                "A mapping's date_format can say how it is written."
            )


def _figure_key(number: int, timing: RowTiming) -> str:
    return list(timing.figure_keys.values())[number]


def _tried(
    batch: Batch, columns: list[pl.Series], read: Callable[..., tuple[Any, ...]], **schema: Any
) -> pl.DataFrame:
    """Calls `read` once for each distinct row of `columns`. Where it raises, the entry is rejected."""

    def attempt(*values: Any) -> tuple[Any, ...]:
        try:
            return *read(*values), None, None
        except ENTRY_ERRORS as error:
            return *[None] * len(schema), *reason_of(error)

    found = by_row(batch.frame(columns), attempt, **schema, **_FAULT)
    batch.reject(found["reason"].is_not_null(), found["reason"], found["message"])
    return found


def time_figures(
    times: dict[str, TimeColumn], where: NDArray[np.bool_]
) -> Iterator[tuple[pl.Series, Floats]]:
    """Each time as a figure, named as in `mean_ms`."""
    for statistic, (values, scales) in times.items():
        names = {unit.scale: token(f"{statistic}_{unit}") for unit in Unit}
        yield (
            pl.Series(scales).replace_strict(names, default=None),
            np.where(where & ~np.isnan(scales), values, np.nan),
        )


def _divide(batch: Batch, readings: Readings) -> None:
    """Turns a loop's total into the time of one call. The loop was timed once, so it has no samples."""
    total, calls = readings.times[BARE], readings.count.to_numpy()
    with np.errstate(invalid="ignore"):
        is_whole = (calls >= 1) & (calls % 1 == 0)
    message = "its time is a loop's total, but it gives no whole number of calls"
    batch.reject(pl.Series(total.stated & ~is_whole), "malformed_entry", message)
    readings.divided = divided = total.stated & is_whole
    named = {
        "total" if statistic == BARE else statistic: times for statistic, times in readings.times.items()
    }
    readings.figures += time_figures(named, divided)
    readings.figures.append((pl.repeat("calls", len(batch), eager=True), np.where(divided, calls, np.nan)))
    total.values[divided] /= calls[divided]
    for row in (row for row in readings.listed if divided[row]):
        try:
            readings.listed[row] = [value / float(calls[row]) for value in readings.listed[row]]
        except TypeError:
            continue  # `sampled` will say which is no number
    for times in (times for times in readings.times.values() if times is not total):
        times.scales[divided] = np.nan
    readings.count = readings.count.set(pl.Series(divided), None)
