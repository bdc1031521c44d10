"""From the readings of a table's entries to their timing, figures and metrics."""

from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.readers.parsing.entries import ENTRY_ERRORS, reason_of
from pipeline.readers.plain_table.apply.batch import Batch
from pipeline.readers.plain_table.apply.readings import Floats, Readings, TimeColumn, time_figures
from pipeline.readers.plain_table.apply.row_timings import RowTiming
from pipeline.readers.plain_table.mapping import BARE
from pipeline.records.entries import timing_columns
from pipeline.records.frames import repeated
from pipeline.records.json_columns import with_canonical_numbers
from pipeline.records.observation import Reject
from pipeline.records.resource import token
from pipeline.records.timing import LONGEST_NS, Timing, checked_ns, sampled
from pipeline.records.units import Rate, Unit

_SUMMARY = ("mean", "median", "minimum", "maximum", "std")
_UNITS = {unit.scale: unit for unit in Unit}

Mask = NDArray[np.bool_]


def results_of(
    batch: Batch, readings: Readings, merged: Mapping[int, tuple[float, list[float]]]
) -> pl.DataFrame:
    """Columns of `Entries`, and `headline`, `is_assumed` and `is_sampled`.

    `merged` has, by the entry that comes first, the scale and the times of each set of rows that are samples.
    """
    size, alive = len(batch), batch.alive.to_numpy()
    listed = {
        row: (readings.times[BARE].scales[row], each) for row, each in readings.listed.items() if alive[row]
    }
    samples = (
        {row: each for row, each in {**listed, **merged}.items() if readings.times[BARE].stated[row]}
        if listed or merged
        else {}
    )
    is_sampled, is_merged = np.zeros(size, bool), np.zeros(size, bool)
    is_sampled[list(samples)] = is_merged[list(merged)] = True
    has_figures = readings.passed & alive & ~is_merged
    figures = [(names, np.where(has_figures, values, np.nan)) for names, values in readings.figures]
    figures += time_figures(readings.times, has_figures)
    is_summary = has_figures & ~is_sampled
    times, is_assumed = _by_statistic(batch.timings[0], readings, is_summary)
    timing = _timing(times, readings.count)
    metrics = [
        *_latencies(batch, times, timing["scale"].is_null().to_numpy()),
        *_metrics(batch, readings, is_summary),
    ]
    if samples:
        of_samples, totals = _of_samples(batch, samples)
        timing = of_samples.with_columns(pl.coalesce(name, timing[name]) for name in timing.columns)
        figures += totals
    is_mean = pl.col("mean").is_not_null()
    return timing.with_columns(
        figures=_as_object(figures, size),
        metrics=_as_list(metrics, size),
        headline=pl.when(is_mean)
        .then(pl.lit("mean"))
        .when(pl.col("scale").is_not_null())
        .then(pl.lit("median")),
        is_assumed=is_assumed,
        is_sampled=is_sampled,
    )


def _by_statistic(timing: RowTiming, readings: Readings, where: Mask) -> tuple[dict[str, TimeColumn], Mask]:
    """A bare time is what the mapping says, or else a mean, unless the row has a mean or a median."""
    times = {
        name: TimeColumn(values, np.where(where, scales, np.nan))
        for name, (values, scales) in readings.times.items()
    }
    if (bare := times.pop(BARE, None)) is None:
        return times, np.zeros(len(where), bool)
    is_lone = np.logical_and.reduce(
        [bare.stated, *(~times[name].stated for name in ("mean", "median") if name in times)]
    )
    said = (
        "mean" if timing.keys.calls else None if timing.statistic in ("sample", "total") else timing.statistic
    )
    other = times.get(said or "mean", TimeColumn(bare.values, np.full(len(where), np.nan)))
    times[said or "mean"] = TimeColumn(*(np.where(is_lone, *pair) for pair in zip(bare, other, strict=True)))
    return times, is_lone & (said is None)


def _timing(times: Mapping[str, TimeColumn], count: pl.Series) -> pl.DataFrame:
    """In the unit of the mean, or else of the median."""
    scale = np.full(len(count), np.nan)
    for name in (name for name in ("median", "mean") if name in times):
        scale = np.where(times[name].stated, times[name].scales, scale)
    columns = {"scale": scale}
    for name in (name for name in _SUMMARY if name in times):
        values, scales = times[name]
        columns[name] = np.where(scales == scale, values, values * scales / scale)
    timing = pl.DataFrame(columns, nan_to_null=True).with_columns(
        samples=count.set(pl.Series(np.isnan(scale)), None)
    )
    return timing if "mean" in timing else timing.with_columns(mean=pl.lit(None, pl.Float64))


def _latencies(batch: Batch, times: Mapping[str, TimeColumn], untimed: Mask) -> Iterator[pl.Series]:
    """A timing must have a mean or a median, so a lone minimum is a measurement, as percentiles are."""
    for name, (values, scales) in times.items():
        own = ~np.isnan(scales) & (untimed | (name not in _SUMMARY)) & ((values != 0) | (name == "minimum"))
        if not own.any():
            continue
        nanoseconds = values * scales + 0.5
        unusual = np.flatnonzero(own & ~((nanoseconds >= 1) & (nanoseconds < LONGEST_NS))).tolist()
        _each(batch, {row: partial(checked_ns, _UNITS[scales[row]], float(values[row])) for row in unusual})
        figures = pl.Series(np.where(own, np.floor(nanoseconds), np.nan), nan_to_null=True)
        yield _opening("latency", token(name), "ns") + figures.cast(pl.String) + "}"


def _metrics(batch: Batch, readings: Readings, where: Mask) -> Iterator[pl.Series]:
    """A figure with a unit is also a measurement."""

    def opening(number: int, timing: RowTiming) -> str | None:
        name, unit = list(timing.metrics.items())[number]
        if rate := Rate.parse(unit):
            return _opening(rate.metric, "unspecified", rate.value)
        spelled = token(unit.replace("/", " per ").replace("%", "percent"))
        return _opening(timing.figure_keys[name], "unspecified", spelled) if unit else None

    def has_a_rate(number: int, timing: RowTiming) -> bool:
        return Rate.parse(list(timing.metrics.values())[number]) is not None

    for number, values in enumerate(readings.metrics):
        is_rate = batch.of_timing(partial(has_a_rate, number), pl.Boolean)
        figures = np.where(where & ((values > 0) | ~is_rate.to_numpy()), values, np.nan)
        if (openings := batch.of_timing(partial(opening, number))).count():
            yield openings + pl.Series(figures, nan_to_null=True).cast(pl.String) + "}"


@cache
def _opening(metric: str, statistic: str, unit: str) -> str:
    return f'{{"metric":"{metric}","statistic":"{statistic}","unit":"{unit}","value":'


def _of_samples(
    batch: Batch, samples: Mapping[int, tuple[float, list[Any]]]
) -> tuple[pl.DataFrame, list[tuple[pl.Series, Floats]]]:
    timings: dict[int, Timing] = _each(
        batch, {row: partial(sampled, _UNITS[scale], values) for row, (scale, values) in samples.items()}
    )
    scales, totals, firsts, counts = np.full((4, len(batch)), np.nan)
    for row in timings:
        scales[row], values = samples[row]
        totals[row], firsts[row], counts[row] = sum(values), values[0], len(values)
    figures = [
        *time_figures(
            {"total": TimeColumn(totals, scales), "first": TimeColumn(firsts, scales)}, ~np.isnan(scales)
        )
    ]
    figures.append((pl.repeat("samples", len(batch), eager=True), counts))
    return timing_columns([timings.get(row) for row in range(len(batch))]), figures


def _each(batch: Batch, calls: Mapping[int, Any]) -> dict[int, Any]:
    """Makes a call for each of some entries, and rejects those for which it raises."""
    results, rejects = {}, {}
    for row, call in calls.items():
        try:
            results[row] = call()
        except ENTRY_ERRORS as error:
            rejects[row] = Reject("", *reason_of(error))
    if rejects:
        reasons, messages = (
            batch.nulls().scatter(list(rejects), [each[n] for each in rejects.values()]) for n in (1, 2)
        )
        batch.reject(reasons.is_not_null(), reasons, messages)
    return results


def _as_object(figures: list[tuple[pl.Series, Floats]], size: int) -> pl.Series:
    """JSON with its members sorted. Of two figures with one name, the later counts."""
    by_name: dict[str, Floats] = {}
    for names, values in figures:
        stated = ~np.isnan(values)
        own = names.filter(stated).unique()
        for name in own:
            here = stated if len(own) == 1 else stated & (names == name).fill_null(False).to_numpy()
            by_name[name] = np.where(here, values, by_name.get(name, np.nan))
    members = [
        f'"{name}":' + pl.Series(by_name[name], nan_to_null=True).cast(pl.String) for name in sorted(by_name)
    ]
    return _enclosed("{", members, "}", size)


def _as_list(metrics: list[pl.Series], size: int) -> pl.Series:
    return _enclosed("[", metrics, "]", size)


def _enclosed(opening: str, members: list[pl.Series], closing: str, size: int) -> pl.Series:
    if not members:
        return repeated(None, size, pl.String)
    listed = pl.concat_str(members, separator=",", ignore_nulls=True).replace("", None)
    return with_canonical_numbers(pl.select(opening + listed + closing).to_series())
