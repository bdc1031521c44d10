"""The figures by which runs are compared: times, rates and memory."""

from enum import StrEnum

import orjson
import polars as pl

from pipeline.questions.run_sources import RunSource
from pipeline.records.units import standard_of


class Kind(StrEnum):
    """The kinds of figure. A run's headline figure is of the first kind that it has."""

    TIME = "time"
    RATE = "rate"  # the only kind of which more is better
    MEMORY = "memory"


LATENCY = "latency"
KINDS = pl.Enum([kind.value for kind in Kind])
# Figures are compared only if they agree in all of these. `nth` tells apart two columns of one metric.
FIGURE_KEY = ("kind", "metric", "nth", "statistic", "unit")
AS_A_TIME = {
    "kind": pl.lit(Kind.TIME.value, KINDS),
    "metric": pl.lit(LATENCY),
    "nth": pl.lit(0, pl.Int64),
    "unit": pl.lit("ns"),
}

_PREFERRED = ("median", "mean", "unspecified", "p50", "minimum")
_SIZE = "bytes|[kmg]i?b"
_MEMORY = "(?:^|_)(?:mem|memory|vram)(?:_|$)"
_NOT_USE = "free|avail|total|capacity|limit|bandwidth|bw"
_TABLE_COLUMN = rf'"(?<metric>\w*(?:mem|vram)\w*)_(?<unit>{_SIZE})":(?<value>[0-9.eE+-]+)'
_COLUMNS = ("row", *FIGURE_KEY, "value")
col = pl.col


def figures_of(source: RunSource, timeline: pl.DataFrame) -> pl.DataFrame:
    """A row for each figure of each run that did not fail: `row`, FIGURE_KEY and `value`."""
    sound = timeline.select(
        "row", "failed", "collection", "input_id", "run_digest", "time_ns", "time_statistic"
    )
    sound = sound.filter(~col("failed"))
    times = sound.filter(col("time_ns") > 0).select(
        "row", **AS_A_TIME, statistic="time_statistic", value=col("time_ns").cast(pl.Float64)
    )
    return pl.concat([times.select(_COLUMNS), _other_figures(source, sound)])


def _other_figures(source: RunSource, sound: pl.DataFrame) -> pl.DataFrame:
    """Rates, memory, and times that are not in `latency_ns`.

    Of a metric's statistics, the most central is kept.
    """
    metric, unit = col("metric"), col("unit")
    is_memory = metric.str.contains(_MEMORY) & ~metric.str.contains(_NOT_USE)
    kind = (
        pl.when(metric.is_in(["throughput", "bandwidth"]) | unit.str.contains("_per_s(ec|econd)?$"))
        .then(pl.lit(Kind.RATE.value, KINDS))
        .when(is_memory & unit.str.contains(f"^({_SIZE})$"))
        .then(pl.lit(Kind.MEMORY.value, KINDS))
        .when(metric == LATENCY)
        .then(pl.lit(Kind.TIME.value, KINDS))
    )
    preference = col("statistic").replace_strict(
        {name: place for place, name in enumerate(_PREFERRED)}, default=len(_PREFERRED)
    )
    measured = source.measurements(sound["collection"].unique().to_list())
    stored = (
        measured.select("run_digest", "metric", "statistic", "unit", "value")
        .filter(kind.is_not_null())
        .collect()
    )
    found = (
        pl.concat([stored, _memory_columns(source, sound, stored)])
        .join(sound.select("run_digest", "row", "time_ns"), on="run_digest", maintain_order="left")
        .with_columns(kind=kind, nth=pl.lit(0, pl.Int64))
        .filter(col("kind").is_not_null(), (metric != LATENCY) | col("time_ns").is_null())
        .filter(col("value") > 0, col("value").is_finite())
    )
    if found.select(pl.struct("row", "metric").is_duplicated().any()).item():
        found = (
            found.sort(preference, "statistic", maintain_order=True)
            .filter(col("statistic") == col("statistic").first().over("row", "metric"))
            .with_columns(nth=pl.int_range(pl.len()).over("row", "metric"))
        )
    return found.select(_COLUMNS)


def _memory_columns(source: RunSource, sound: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """Reads columns such as `peak_memory_mb` from the manifests of runs that came from plain tables.

    They are in the `measurements` table only if a mapping made them metrics.
    """
    ids = set(sound["input_id"].unique())
    tables = [each for each in source.inputs if each.format == "table" and each.id in ids]
    tables = [
        each
        for each in tables
        if any(word in orjson.dumps(each.context.facts).lower() for word in (b"mem", b"vram"))
    ]
    if not tables:
        return stored.clear()
    records = source.runs({each.collection for each in tables}).filter(
        col("input_id").is_in([t.id for t in tables])
    )
    found = (
        records.select("run_digest", found=col("manifest").str.extract_all(_TABLE_COLUMN))
        .explode("found")
        .select("run_digest", col("found").str.extract_groups(_TABLE_COLUMN).struct.unnest())
        .select(
            *("run_digest", "metric"),
            statistic=pl.lit("unspecified"),
            unit="unit",
            value=col("value").cast(pl.Float64, strict=False),
        )
        .collect()
    )
    named: list[str | pl.Expr] = ["run_digest", pl.format("{}_{}", "metric", "unit")]
    return found.join(stored, left_on=named, right_on=["run_digest", "metric"], how="anti")


def in_one_unit(*figures: pl.DataFrame) -> list[pl.DataFrame]:
    """Converts each metric that these frames hold in several units to its standard unit."""
    units = pl.concat(each.select("metric", "unit").unique() for each in figures).unique()
    mixed = units.filter(col("metric").is_duplicated()).rows()
    standards = [(*own, *standard) for own in mixed if (standard := standard_of(*own))]
    if not standards:
        return list(figures)
    columns = {"metric": pl.String, "unit": pl.String, "standard": pl.String, "scale": pl.Float64}
    scales = pl.DataFrame(standards, columns, orient="row")
    return [
        each.join(scales, on=["metric", "unit"], how="left", maintain_order="left")
        .with_columns(unit=pl.coalesce("standard", "unit"), value=col("value") * col("scale").fill_null(1))
        .select(_COLUMNS)
        for each in figures
    ]


def as_cost(value: pl.Expr) -> pl.Expr:
    """Inverts a rate, so that less is better for every kind of figure."""
    return pl.when(col("kind") == Kind.RATE.value).then(1 / value).otherwise(value)
