"""Series: the figures of one benchmark over repeated measurements, and the steps in them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from math import prod
from statistics import median
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from pipeline.questions import keys
from pipeline.questions.figures import FIGURE_KEY, Kind, figures_of, in_one_unit
from pipeline.questions.pairs import rounding_ns
from pipeline.questions.run_sources import RunSource
from pipeline.questions.runs import MTIME_ORDER_TOLERANCE, load
from pipeline.questions.sides import with_occurrences
from pipeline.questions.steps import MIN_POINTS, Values, find_steps

# A failed run seldom states its GPU or method, so it is matched by these, and joins every series that it does
# not contradict.
_ALWAYS_STATED = ("line", "task", "spelling", "lineage", "model", "sample_id")
col = pl.col

Series = dict[str, Any]  # a row of `SeriesRuns.series`


@dataclass(frozen=True, eq=False)
class SeriesRuns:
    """Runs in time order, each with a `subject` that identifies its series, and a `point` in that series."""

    timeline: pl.DataFrame
    figures: pl.DataFrame

    @classmethod
    def read(cls, source: RunSource, runs: pl.LazyFrame, **options: Any) -> Self:
        """Loads `runs`, passing `options` to `runs.load`."""
        # Files with equal modification times, as after unpacking, are still separate measurements.
        session = pl.struct(
            "moment", "recorded_at", "commit", file=pl.when("by_mtime").then("input_id")
        ).hash()
        point = pl.when("is_versioned").then(col("framework_version").hash()).otherwise(session)
        branch = pl.when(col("branch").drop_nulls().n_unique().over("collection") > 1).then("branch")
        timeline = with_occurrences(load(source, runs, apart=branch, **options))
        timeline = timeline.with_columns(subject=keys.series(), point=col("row").min().over(point))
        return cls(timeline, *in_one_unit(figures_of(source, timeline)))

    def series(self, fewest_points: int = MIN_POINTS) -> pl.DataFrame:
        """A row for each figure of each subject, with lists in time order. A point is the median of its runs.

        Where several rows of a file share a key, each also gets a series of its own, numbered by
        `occurrence`. The series of their medians has a null there.
        """
        columns = (
            *("row", "subject", "point", "occurrence"),
            *("run_digest", "significant_digits", "by_mtime", "moment"),
        )
        runs = (
            self.timeline.select(columns)
            .filter(pl.len().over("subject") >= fewest_points)
            .join(self.figures, on="row")
        )
        shared = runs.filter(col("occurrence").max().over("subject") > 0)
        key = ["subject", "occurrence", *FIGURE_KEY]
        points = (
            pl.concat([runs.with_columns(occurrence=pl.lit(None, pl.Int64)), shared])
            .sort("run_digest")
            .group_by(*key, "point")
            .agg(
                col("row", "by_mtime", "moment").first(),
                col("value").median(),
                col("significant_digits").min(),
                runs=pl.len(),
            )
            .sort("point")
        )
        # Whether only close modification times put a point after the one before it.
        unsure = col("by_mtime") & col("by_mtime").shift() & (col("moment").diff() < MTIME_ORDER_TOLERANCE)
        rounding = rounding_ns(col("typical"), col("digits")) / col("typical")
        return (
            points.group_by(key, maintain_order=True)
            .agg(
                *("point", "runs"),
                rows="row",
                values="value",
                typical=col("value").median(),
                digits=col("significant_digits").min(),
                by_mtime=col("by_mtime").any(),
                unsure=unsure.fill_null(False),
            )
            .filter(col("values").list.len() >= fewest_points)
            .with_columns(rounding=pl.when(col("kind") == Kind.TIME.value).then(rounding).otherwise(0))
            .sort("subject", col("occurrence").fill_null(-1), "kind", col("metric") != "throughput", "nth")
        )

    @cached_property
    def failures(self) -> pl.DataFrame:
        """Each failed run's `row`, once for each `subject` that it agrees with.

        The columns that end in `_good` are of that subject's newest run that did not fail.
        """
        columns = [
            *_ALWAYS_STATED,
            *keys.CONDITIONS,
            "occurrence",
            "row",
            "point",
            "moment",
            "by_mtime",
            "input_id",
        ]
        failed = self.timeline.select(columns).filter(self.timeline["failed"])
        good = self.timeline.select("subject", *columns).filter(~self.timeline["failed"] & bool(len(failed)))
        good = good.unique(["subject", "occurrence"], keep="last")
        agrees = ((col(name) == col(f"{name}_good")).fill_null(True) for name in keys.CONDITIONS)
        return failed.join(good, on=[*_ALWAYS_STATED, "occurrence"], nulls_equal=True, suffix="_good").filter(
            agrees
        )


def costs_of(series: Series) -> Values:
    """The series' values, with a rate inverted so that less is better."""
    values = np.array(series["values"])
    return 1 / values if series["kind"] == Kind.RATE else values


def cuts_of(series: Series) -> list[int] | None:
    """The index of the first point after each step. None if its order is unknown."""
    values, unsure = series["values"], series["unsure"]
    if 2 * sum(unsure) >= max(len(values) - 1, 1):
        return None
    cuts = find_steps(costs_of(series), series["rounding"])
    return None if any(unsure[cut] for cut in cuts) else cuts


class Step(NamedTuple):
    """A lasting change of a figure. `before` and `after` are the medians of the stretches around it."""

    cut: int  # the index of the first point after it
    last_cut: int  # the same, unless it joins several small steps
    before: float
    after: float
    points_before: int
    points_after: int
    worse_percent: float  # how much more time or memory the same work takes
    verdict: str


def steps_of(series: Series, cuts: list[int]) -> Iterator[Step]:
    """The step at each cut. A slowdown is `recovered` if three quarters of it have since been made up."""
    values = series["values"]
    for (start, cut), (_, end) in pairwise(pairwise([0, *cuts, len(values)])):
        levels = median(values[start:cut]), median(values[cut:end]), median(values[cuts[-1] :])
        before, after, latest = (1 / each if series["kind"] == Kind.RATE else each for each in levels)
        recovered = latest <= before + (after - before) / 4
        verdict = "improvement" if after <= before else "recovered" if recovered else "regression"
        yield Step(cut, cut, *levels[:2], cut - start, end - cut, (after / before - 1) * 100, verdict)


def with_drifts_joined(steps: list[Step], limit: float) -> Iterator[Step]:
    """Joins consecutive regressions that are each within `limit` percent, if together they exceed it."""
    for is_small, group in groupby(
        steps, lambda step: step.verdict == "regression" and step.worse_percent <= limit
    ):
        own = list(group)
        worse = (prod(1 + step.worse_percent / 100 for step in own) - 1) * 100
        if is_small and worse > limit:
            yield own[-1]._replace(
                cut=own[0].cut, before=own[0].before, points_before=own[0].points_before, worse_percent=worse
            )
        else:
            yield from own
