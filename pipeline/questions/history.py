"""`history`: one kernel's figures over commits, time or a framework's versions."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import polars as pl

from pipeline.errors import UsageError
from pipeline.questions import selection
from pipeline.questions.comparison import SET_A_TIME
from pipeline.questions.figures import AS_A_TIME, KINDS
from pipeline.questions.keys import work_field
from pipeline.questions.names import names_of
from pipeline.questions.run_sources import RunSource
from pipeline.questions.runs import natural_order, with_labels
from pipeline.questions.selection import UnknownName, has_any, refuse_previous, resolve, tables_of
from pipeline.questions.series import SeriesRuns, cuts_of, steps_of
from pipeline.render import charts
from pipeline.render.answer import (
    BLANK,
    ROWS_SHOWN,
    Answer,
    Block,
    Cell,
    Chart,
    Figure,
    Sheet,
    link_to_run,
    more,
)
from pipeline.render.charts import Axis
from pipeline.render.wording import choices, counted, figure, short_commit, time_unit, unit_name

_MOST_RUNS = 200_000
_SERIES_SHOWN = 4
_POINTS_SHOWN = 30
_BAR_WIDTH = 20
_HEADINGS = ("Commit", "Version", "Time (UTC)", "Value", "Change", "", "Note")
_OF_A_SERIES = ("collection", "problem", "implementation", "gpu", "precision", "metric", "unit", "unordered")
_OF_A_POINT = (
    *("commit", "branch", "framework_version", "time", "status", "value", "latency_ns", "change_percent"),
    *("step", "runs", "suspect", "by_mtime", "run_digest"),
)
_POINTS: dict[str, Any] = {
    **{"series": pl.Int64, "kind": KINDS, "metric": pl.String, "unit": pl.String, "unordered": pl.Boolean},
    "shared_row": pl.Int64,  # the row's number among those with its key; null for their median
    **{"row": pl.UInt32, "value": pl.Float64, "runs": pl.Int64, "step": pl.String},
}
col = pl.col


class _Point(NamedTuple):
    place: int
    row: int
    value: float | None = None
    runs: int = 1
    step: str | None = None


def history(source: RunSource, name: str, where: Mapping[str, object]) -> "History":
    runs = selection.where(_named(source, name), name, where)
    counts = dict(runs.group_by("collection").len().collect(engine="streaming").rows())
    if sum(counts.values()) > _MOST_RUNS:
        options = choices(f"{collection}/{name}" for collection in counts)
        remedy = f"Name one of: {options}." if len(counts) > 1 else "Pick a shape with --where KEY=VALUE."
        raise UsageError(f'"{name}" has {sum(counts.values()):,} runs. {remedy}')
    return History(name, _points(SeriesRuns.read(source, runs)))


def _named(source: RunSource, name: str) -> pl.LazyFrame:
    """The runs that `name` means: a selector, or else a problem, an operation or an implementation."""

    def called(runs: pl.LazyFrame, own: str) -> pl.LazyFrame | None:
        runs = runs.filter(_is_called(own))
        return runs if has_any(runs) else None

    def selected() -> pl.LazyFrame:
        refuse_previous(selector := resolve(source, name))
        return selector.rows(source)

    collection, slash, rest = name.partition("/")
    if (
        slash
        and collection in source.collections
        and (runs := called(source.runs([collection], tables_of(source, rest)), rest)) is not None
    ):
        return runs
    if any(name.startswith(each) for each in source.collections):
        with suppress(UnknownName):
            return selected()
    return selected() if (runs := called(source.runs(tables=tables_of(source, name)), name)) is None else runs


def _is_called(name: str) -> pl.Expr:
    """Filters by implementation, problem or operation. A problem may have its level, and may lack `.py`."""
    level, _, problem = name.rpartition("/")
    named = (col("implementation") == name) | col("problem").is_in([name, f"{name}.py"])
    named |= (work_field("operation") == name) & col("level").is_null()
    return (
        named | (col("problem").is_in([problem, f"{problem}.py"]) & (col("level") == level))
        if level
        else named
    )


def _points(measured: SeriesRuns) -> pl.DataFrame:
    """A row for each point of each series, oldest first: _POINTS and its run's columns.

    `step` is the verdict of a change that starts there. A failure is a point with no `value`.
    """
    timeline, all_series = measured.timeline, measured.series(fewest_points=1)
    failures: dict[tuple[int, int | None], list[_Point]] = {}
    for subject, occurrence, place, row in measured.failures.select(
        "subject", "occurrence", "point", "row"
    ).rows():
        for key in ((subject, None), (subject, occurrence)):
            failures.setdefault(key, []).append(_Point(place, row))
    rows: list[tuple[Any, ...]] = []
    for number, series in enumerate(all_series.iter_rows(named=True)):
        cuts = cuts_of(series)
        steps = {step.cut: step.verdict for step in steps_of(series, cuts or [])}
        passes = zip(series["point"], series["rows"], series["values"], series["runs"], strict=True)
        points = [_Point(*point, steps.get(index)) for index, point in enumerate(passes)]
        points += failures.get((series["subject"], series["occurrence"]), [])
        points.sort(key=lambda point: point[:2])
        last_good = max(index for index, point in enumerate(points) if point.value is not None)
        if cuts is not None and last_good + 1 < len(points):
            points[last_good + 1] = points[last_good + 1]._replace(step="broken")
        about = (number, series["kind"], series["metric"], series["unit"], cuts is None, series["occurrence"])
        rows += ((*about, *point[1:]) for point in points)
    table = pl.DataFrame(rows, _POINTS, orient="row")
    # Runs that never had a figure are still shown, with their statuses.
    rest = timeline.join(table, on="row", how="anti").filter(
        ~col("subject").is_in(all_series["subject"].implode())
    )
    rest = rest.select(
        "row",
        **AS_A_TIME,
        series=col("subject").rank("dense").cast(pl.Int64) + len(all_series),
        unordered=False,
        runs=pl.lit(1, pl.Int64),
    )
    table = pl.concat([table, rest.drop("nth")], how="diagonal").join(
        with_labels(timeline), on="row", maintain_order="left"
    )
    order = (
        col("collection"),
        natural_order(col("label")),
        col("lineage"),
        col("gpu_name"),
        col("types"),
        col("launch"),
    )
    first = [each.first().over("series") for each in order]
    return table.sort(*first, "series", maintain_order=True).with_columns(series=col("series").rle_id())


class History(Answer):
    """What `history` returns."""

    def __init__(self, name: str, points: pl.DataFrame) -> None:
        value = col("value")
        self._name = name
        self._points = points.with_columns(
            time="moment",
            latency_ns=pl.when(col("unit") == "ns").then(value),
            change_percent=((value / value.forward_fill().shift() - 1) * 100).over("series"),
        )
        # Each series is named after a run that passed if it has one, as a failure may not state its
        # conditions.
        subjects = self._points.sort("series", "failed", maintain_order=True).filter(
            col("series").is_first_distinct()
        )
        named = subjects.with_columns(occurrence="shared_row", implementation="lineage")
        subjects = subjects.with_columns(names_of(named, units=named["line"] + named["metric"]))
        self._subjects = subjects.join(
            self._points.group_by("series").len(), on="series", maintain_order="left"
        )

    def to_polars(self) -> pl.DataFrame:
        """A row for each point, oldest first within each `series`."""
        return self._points.with_columns(problem="label").select("series", *_OF_A_SERIES, *_OF_A_POINT)

    def fields(self) -> dict[str, Any]:
        points = (
            self._points.with_columns(col("time").dt.to_string("%+"))
            .group_by("series")
            .agg(points=pl.struct(_OF_A_POINT))
        )
        about = self._subjects.with_columns(problem="label").select("series", *_OF_A_SERIES)
        series = about.join(points, on="series", maintain_order="left").drop("series")
        return {"name": self._name, "warnings": self.warnings(), "series": series}

    @property
    def headline(self) -> str:
        steps = self._points.drop_nulls("step").unique(["row", "step"]).group_by("step").len().sort("step")
        parts = [f"{len(self._subjects):,} series", counted(len(self._points), "point")]
        parts += (
            f"{n:,} {step}" if step in ("broken", "recovered") else counted(n, step)
            for step, n in steps.rows()
        )
        return f"{self._name}: {', '.join(parts)}."

    def _shown(self, everything: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Returns the series to show that have several points, and those that have one.

        Unless `everything`, it keeps only each subject's headline figure, and other figures with a step of
        their own. Of those it takes the longest few.
        """
        if everything:
            return self._subjects.filter(col("len") > 1), self._subjects.filter(len=1)
        first_of_subject = ~col("failed") & col("subject").is_first_distinct()
        own_step = col("step").is_not_null() & pl.struct("row", "step").is_first_distinct()
        worth = self._points.filter(first_of_subject | col("failed").all().over("series") | own_step)[
            "series"
        ]
        shown = self._subjects.filter(col("series").is_in(worth.implode()))
        several = shown.filter(col("len") > 1).sort("len", descending=True, maintain_order=True)
        return several.head(_SERIES_SHOWN).sort("series"), shown.filter(len=1).head(ROWS_SHOWN)

    def blocks(self, everything: bool = False) -> list[Block]:
        several, once = self._shown(everything)
        blocks: list[Block] = []
        for subject in several.iter_rows(named=True):
            points = self._points.filter(series=subject["series"])
            listed = points if everything else points.tail(_POINTS_SHOWN)
            largest = listed.select(col("value").max()).item()
            rows = [_cells(point, largest) for point in listed.iter_rows(named=True)]
            blocks.append(
                Sheet(_HEADINGS, rows, f"{_title(subject)} · {subject['metric']}").without_empty_columns()
            )
            blocks.append(more(len(points) - len(listed), "before these"))
        if len(once):
            rows = [
                [_title(point), *_cells(point, point["value"])[1:4]] for point in once.iter_rows(named=True)
            ]
            blocks.append(Sheet(("Measured once", *_HEADINGS[1:4]), rows).without_empty_columns())
        if hidden := len(self._subjects) - len(several) - len(once):
            blocks.append([f"And {hidden:,} more series. --all lists them, and --where KEY=VALUE picks."])
        return blocks

    def warnings(self, everything: bool = False) -> list[str]:
        several = self._points.filter(pl.len().over("series") > 1)
        if several["unordered"].any():
            return [f"files were modified within minutes, so their order is unknown. {SET_A_TIME}"]
        return [f"the order rests on the files' modification times. {SET_A_TIME}"] * several["by_mtime"].any()

    def charts(self) -> list[Chart]:
        return list(self._charts())

    def _charts(self) -> Iterator[Chart]:
        """A chart for each series shown. A failure is drawn at the last value before it."""
        for subject in self._shown(False)[0].iter_rows(named=True):
            points = self._points.filter(series=subject["series"])
            if not points["value"].count():
                continue
            unit, scale = (
                time_unit(points.select(col("value").max()).item())
                if subject["unit"] == "ns"
                else (unit_name(subject["unit"]), 1)
            )
            x = col("framework_version") if subject["is_versioned"] else col("time").dt.to_string("%+")
            rows = points.select(
                x=x,
                y=col("value").forward_fill().backward_fill() / scale,
                line=pl.when("failed").then(pl.lit("failed")).otherwise(pl.lit("passed")),
                note=pl.coalesce("step", pl.when("suspect").then(pl.lit("suspect"))),
            )
            axis = (
                Axis("Version", kind="ordinal")
                if subject["is_versioned"]
                else Axis("Time (UTC)", kind="temporal")
            )
            yield charts.lines(_title(subject), rows, axis, Axis(f"{subject['metric']} ({unit})", zero=True))


def _title(subject: dict[str, Any]) -> str:
    gpu = None if (subject["gpu"] or "") in subject["name"] else subject["gpu"]
    framework = (
        subject["lineage"] if subject["is_versioned"] and subject["lineage"] not in subject["name"] else None
    )
    return " · ".join(filter(None, [subject["line"], subject["name"], framework, gpu]))


def _cells(point: dict[str, Any], largest: float) -> list[Cell]:
    time = link_to_run(f"{point['time']:%Y-%m-%d %H:%M}", point["run_digest"])
    when: list[Cell] = [
        short_commit(point["commit"] or ""),
        point["framework_version"] if point["is_versioned"] else "",
        time,
    ]
    notes = [
        point["step"],
        point["suspect"] and "suspect",
        point["runs"] > 1 and f"median of {point['runs']:,}",
    ]
    note = "; ".join(filter(None, notes))
    if (value := point["value"]) is None:
        return [*when, Figure(point["status"], None), BLANK, "", note]
    change = point["change_percent"]
    figures = (
        Figure(figure(value, point["unit"]), value),
        BLANK if change is None else Figure(f"{change:+,.1f}%", change),
    )
    return [*when, *figures, "█" * round(_BAR_WIDTH * value / largest), note]
