"""Checks the times of `Entries`, and converts them to whole nanoseconds."""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from pipeline.records.frames import by_row
from pipeline.records.observation import Status
from pipeline.records.timing import LONGEST_NS, ROUNDING, no_duration, under_a_nanosecond

_Z_95 = 1.96
_TIMES = ("mean", "median", "minimum", "maximum", "std", "p05", "p95")
_IMPOSSIBLE = "impossible_value"
_scale, _samples = pl.col("scale"), pl.col("samples")
_minimum, _maximum = pl.col("minimum"), pl.col("maximum")


def with_nanoseconds(entries: pl.DataFrame) -> pl.DataFrame:
    """Replaces the times by the columns of `runs`. An entry with an impossible time becomes a reject."""
    entries = _with_rejects(entries)
    is_timed = _scale.is_not_null() & pl.col("reject").is_null() & (pl.col("status") == Status.PASSED)
    # Polars divides by a constant by multiplying, which can round otherwise.
    with np.errstate(all="ignore"):
        half = _Z_95 * entries["std"].to_numpy() / np.sqrt(entries["samples"].to_numpy())
    entries = entries.with_columns(
        scale=pl.when(is_timed).then(_scale),
        statistic=pl.when(is_timed).then(_statistic()),
        half_interval=pl.Series(half, nan_to_null=True),
    )
    timed = pl.when(_scale.is_not_null())
    return entries.with_columns(
        *_interval(),
        latency_ns=_ns(pl.coalesce(pl.when(pl.col("statistic") == name).then(name) for name in _TIMES)),
        mean_ns=_ns(pl.col("mean")),
        median_ns=_ns(pl.col("median")),
        min_ns=_ns(_minimum).replace(0, None),  # a minimum of 0 is a timer that saw nothing
        max_ns=_ns(_maximum),
        std_ns=_ns(pl.col("std")),
        p05_ns=_ns(pl.col("p05")),
        p95_ns=_ns(pl.col("p95")),
        samples=timed.then(_samples).cast(pl.Int64),
        each=timed.then("each"),
    ).drop(*_TIMES, "scale", "interval", "half_interval")


def _ns(time: pl.Expr) -> pl.Expr:
    """A time in whole nanoseconds. Halves are rounded up."""
    return (time * _scale + 0.5).cast(pl.Int64, strict=False)


def _statistic() -> pl.Expr:
    by_default = pl.when(pl.col("mean").is_null()).then(pl.lit("median")).otherwise(pl.lit("mean"))
    return pl.col("statistic").fill_null(by_default)


def _interval() -> Iterator[pl.Expr]:
    """The 95% interval of a mean, clamped below at the minimum. A published run keeps the one it states."""
    mean, half = pl.col("mean"), pl.col("half_interval")
    low = pl.max_horizontal(mean - half, pl.min_horizontal(_minimum.fill_null(0), mean))
    has_one = (pl.col("statistic") == "mean") & half.is_not_null() & (_samples > 1)
    for index, (name, bound) in enumerate({"ci95_low_ns": low, "ci95_high_ns": mean + half}.items()):
        stated = pl.when(_scale.is_not_null()).then(pl.col("interval").list.get(index))
        yield (
            pl.when(pl.col("published").is_not_null()).then(stated).when(has_one).then(_ns(bound)).alias(name)
        )


def _with_rejects(entries: pl.DataFrame) -> pl.DataFrame:
    faults = list(_faults({name for name in (*_TIMES, "samples") if entries[name].count()}))
    first = pl.coalesce(pl.when(found).then(index) for index, (found, *_) in enumerate(faults))
    unjudged = _scale.is_not_null() & pl.col("reject").is_null()
    numbers = entries.select(pl.when(unjudged).then(first).alias("fault")).to_series()
    if not len(rows := numbers.is_not_null().arg_true()):
        return entries

    def explain(number: int, *values: float | None) -> tuple[str, str]:
        _, reason, message = faults[number]
        shown = (str(value).removesuffix(".0") for value in values)
        return reason, message(dict(zip((*_TIMES, "samples"), shown, strict=True)))

    faulty = entries.select(numbers, *_TIMES, "samples")[rows]
    found = by_row(faulty, explain, reject=pl.String, message=pl.String)
    return entries.with_columns(entries[each.name].clone().scatter(rows, each) for each in found)


def _faults(present: set[str]) -> Iterator[tuple[pl.Expr, str, Callable[[dict[str, str]], str]]]:
    """Each test, with its reason and its message. An entry gets the first that it fails."""

    def of_a_time(column: str, name: str) -> Iterator[tuple[pl.Expr, str, Callable[[dict[str, str]], str]]]:
        if column not in present:
            return
        time = pl.col(column)
        yield (
            ~((time >= 0) & (time * _scale <= LONGEST_NS)),
            _IMPOSSIBLE,
            lambda v: no_duration(name, v[column]),
        )
        if column in ("mean", "median"):
            yield _ns(time) == 0, _IMPOSSIBLE, lambda v: under_a_nanosecond(name, v[column])
            yield (
                time * ROUNDING < _minimum,
                _IMPOSSIBLE,
                lambda v: f"the {name} {v[column]} is below the minimum {v['minimum']}",
            )
            yield (
                time > _maximum * ROUNDING,
                _IMPOSSIBLE,
                lambda v: f"the {name} {v[column]} is above the maximum {v['maximum']}",
            )

    yield from of_a_time("minimum", "minimum")
    yield from of_a_time("maximum", "maximum")
    yield (
        _minimum > _maximum,
        _IMPOSSIBLE,
        lambda v: f"the minimum {v['minimum']} is above the maximum {v['maximum']}",
    )
    yield from of_a_time("mean", "mean")
    yield from of_a_time("median", "median")
    yield from of_a_time("std", "deviation")
    yield (
        ~((_samples > 0) & (_samples <= LONGEST_NS) & (_samples == _samples.floor())),
        _IMPOSSIBLE,
        lambda v: f"the number of samples is {v['samples']}",
    )
    headline = pl.when(_statistic() == "mean").then("mean").when(_statistic() == "median").then("median")
    yield (
        headline.otherwise(pl.coalesce("mean", "median")).is_null(),
        "no_measurement",
        lambda _: "it has no mean or median time",
    )
