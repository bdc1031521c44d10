"""Searches series for steps in a figure, kernels that now fail, and a newest point that is far off."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import exp, inf
from typing import Any

import polars as pl

from pipeline.catalogue.flags import SUSPECT_FLAGS
from pipeline.questions import keys
from pipeline.questions.comparability import software_changes
from pipeline.questions.figures import Kind
from pipeline.questions.gate_rules import GateRules, name_matches, names_in
from pipeline.questions.noise import RECENT_POINTS, expectations
from pipeline.questions.run_sources import RunSource
from pipeline.questions.runs import MTIME_ORDER_TOLERANCE, Statistic, with_labels
from pipeline.questions.selection import is_same_commit, refuse_previous, resolve
from pipeline.questions.series import (
    Series,
    SeriesRuns,
    Step,
    costs_of,
    cuts_of,
    steps_of,
    with_drifts_joined,
)
from pipeline.questions.sides import current_runs
from pipeline.questions.steps import MIN_POINTS

BROKEN = "broken"
_ABOUT_AS_LARGE = 1.25  # a step up to this many times as large as one already reported is the same change
_BATCH_RUNS = 150_000
CHANGE: dict[str, Any] = {
    **dict.fromkeys(("row_before", "row_after"), pl.UInt32),
    **dict.fromkeys(("verdict", "kind", "metric", "unit"), pl.String),
    **dict.fromkeys(("before", "after", "worse_percent"), pl.Float64),
    **dict.fromkeys(("points_before", "points_after", "shared_row"), pl.Int64),
    "suspicions": pl.List(pl.String),
    **dict.fromkeys(("accepted", "is_drift"), pl.Boolean),
}
col = pl.col


@dataclass
class SeriesFindings:
    """What the search found. Each list has one frame for each batch of runs.

    `unordered`, `missing`, `spikes` and `new_faults` hold the newest run of each affected series.
    """

    series: int = 0  # how many were long enough to test
    by_mtime: int = 0  # how many are ordered by their files' modification times
    changes: list[pl.DataFrame] = field(default_factory=list)  # the columns of CHANGE, `changes` and `limit`
    last_before: list[pl.DataFrame] = field(default_factory=list)  # for each change, the run before it
    first_after: list[pl.DataFrame] = field(default_factory=list)
    unordered: list[pl.DataFrame] = field(default_factory=list)  # their files were modified within minutes
    missing: list[pl.DataFrame] = field(default_factory=list)  # the newest measurement did not include them
    spikes: list[pl.DataFrame] = field(default_factory=list)  # far worse than usual, and not yet confirmed
    new_faults: list[pl.DataFrame] = field(default_factory=list)  # suspect, or failing from their first run


def search(
    source: RunSource, selector: str | None, rules: GateRules, statistic: Statistic | None
) -> SeriesFindings:
    """Searches the runs that `selector` names, or all runs."""
    found = SeriesFindings()
    for runs in _batches(source, selector):
        _search(
            source, SeriesRuns.read(source, runs, statistic=statistic, renamed=rules.renamed), rules, found
        )
    return found


def _batches(source: RunSource, text: str | None) -> Iterator[pl.LazyFrame]:
    """Splits the runs into one or more batches that fit in memory. No series is split."""
    selector = None if text is None else resolve(source, text)
    if selector:
        refuse_previous(selector)
    sizes = {
        name: size for name, size in source.collections.items() if not selector or name == selector.collection
    }
    small: list[list[str]] = [[]]
    for name in (name for name in sizes if sizes[name] <= _BATCH_RUNS):
        small += [[]] * (sum(sizes[each] for each in small[-1]) > _BATCH_RUNS)
        small[-1] = [*small[-1], name]
    for names in small:
        yield selector.rows(source) if selector and names else _measured_again(source.runs(names))
    for name in (name for name in sizes if sizes[name] > _BATCH_RUNS):
        yield from _long_series(source, name, selector.rows(source) if selector else source.runs([name]))


def _measured_again(runs: pl.LazyFrame) -> pl.LazyFrame:
    """Keeps the collections that were measured at several times, or that came in several files."""
    times, files = col("recorded_at"), col("input_id")
    several = runs.group_by("collection").agg(
        several=(times.min() != times.max()) | (files.first() != files.last())
    )
    return runs.filter(col("collection").is_in(several.filter("several").collect()["collection"].implode()))


def _long_series(source: RunSource, collection: str, runs: pl.LazyFrame) -> Iterator[pl.LazyFrame]:
    """Splits a large collection by task.

    Of a public collection, only series that are long enough to test are read, as it is not checked for
    missing runs.
    """
    if collection not in source.public:
        parts = -(-source.collections[collection] // _BATCH_RUNS)
        again = _measured_again(runs)
        yield from (again.filter(keys.task() % parts == part) for part in range(parts))
        return
    points = pl.struct(
        "framework_version", pl.when(col("framework_version").is_null()).then("recorded_at")
    ).n_unique()
    groups = runs.group_by("dataset_table", "framework").agg(points=points).collect(engine="streaming")
    for table, framework in (
        groups.filter(col("points") >= MIN_POINTS).sort(pl.all()).select("dataset_table", "framework").rows()
    ):
        own = runs.filter(col("dataset_table") == table, col("framework").eq_missing(framework))
        work = pl.struct(keys.task(), keys.types().alias("types")).hash()
        counts = (
            own.group_by(work.alias("work"))
            .len()
            .filter(col("len") >= MIN_POINTS)
            .collect(engine="streaming")
        )
        for _, batch in counts.sort("work").group_by(
            col("len").cum_sum() // _BATCH_RUNS, maintain_order=True
        ):
            yield own.filter(work.is_in(batch["work"].implode()))


def _search(source: RunSource, measured: SeriesRuns, rules: GateRules, found: SeriesFindings) -> None:
    """Adds the findings of one batch to `found`."""
    timeline, all_series = measured.timeline, measured.series()
    cut = [(series, cuts_of(series)) for series in all_series.iter_rows(named=True)]
    breaks, unordered = _breaks(measured)
    unordered |= {series["subject"] for series, cuts in cut if cuts is None}
    ordered = [(series, cuts or []) for series, cuts in cut if series["subject"] not in unordered]
    breaks = breaks.filter(~col("subject").is_in(pl.Series(list(unordered), dtype=pl.UInt64).implode()))
    rows = [
        {
            "row_before": good,
            "row_after": bad,
            "verdict": BROKEN,
            "points_after": failures,
            "suspicions": [],
            "accepted": False,
            "is_drift": False,
        }
        for good, bad, failures in breaks.select("row_good", "row", "len").rows()
    ]
    suspects, reported = (
        timeline.select("subject", "point", "flags").filter(timeline["suspect"]),
        dict[Any, float](),
    )
    stepped = [(series, cuts) for series, cuts in ordered if cuts]
    limits = rules.limits(timeline[pl.Series([series["rows"][-1] for series, _ in stepped], dtype=pl.UInt32)])
    for (series, cuts), limit in zip(stepped, limits, strict=True):
        steps = list(with_drifts_joined(list(steps_of(series, cuts)), limit))
        accepted = _accepted(series, steps, timeline, rules)
        rows += (
            _as_row(series, step, suspects) | {"accepted": step in accepted}
            for step in _without_duplicates(series, steps, reported)
        )
    changes = pl.DataFrame(rows, CHANGE)
    before, after = (with_labels(timeline[changes[name]]) for name in ("row_before", "row_after"))
    found.changes.append(changes.with_columns(_software_changes(source, before, after), rules.limits(after)))
    found.last_before.append(before)
    found.first_after.append(after)

    def counting(runs: pl.DataFrame, *, of_missing: bool = False) -> pl.DataFrame:
        return with_labels(runs).with_columns(counts=rules.limits(runs, of_missing=of_missing) < inf)

    is_newest = col("subject").is_last_distinct()
    found.unordered.append(
        counting(
            timeline.filter(
                is_newest, col("subject").is_in(pl.Series(list(unordered), dtype=pl.UInt64).implode())
            )
        )
    )
    own = timeline.filter(~col("collection").is_in(list(source.public)) | col("level").is_not_null())
    left = current_runs(own)
    found.missing.append(counting(timeline[left.filter("left_over")["row"]], of_missing=True))
    found.spikes.append(counting(timeline[pl.Series(_spikes(ordered, timeline, rules), dtype=pl.UInt32)]))
    current = timeline[left.filter(~col("other_version"))["row"]]
    first_points = timeline.group_by("line").agg(start=col("point").min())
    current = (
        current.join(first_points, on="line", maintain_order="left")
        .filter(col("point") > col("start"))
        .drop("start")
    )
    is_first = col("row").is_in(
        timeline.filter(pl.struct("line", "task", "implementation").is_first_distinct())["row"].implode()
    )
    found.new_faults.append(counting(current.filter(col("suspect") | (col("failed") & is_first))))
    found.series += len(set(all_series["subject"]) - unordered)
    found.by_mtime += len(
        {*all_series.filter("by_mtime")["subject"], *breaks.filter("by_mtime")["subject"]} - unordered
    )


def _as_row(series: Series, step: Step, suspects: pl.DataFrame) -> dict[str, Any]:
    flags = set()
    if len(suspects):
        around = series["point"][step.cut - step.points_before : step.last_cut + step.points_after]
        flags = set(suspects.filter(col("point").is_in(around), subject=series["subject"])["flags"].explode())
    return {
        **step._asdict(),
        **{name: series[name] for name in ("kind", "metric", "unit")},
        **{"row_before": series["rows"][step.cut - 1], "row_after": series["rows"][step.last_cut]},
        "is_drift": step.last_cut > step.cut,
        "shared_row": series["occurrence"],
        "suspicions": [flag for flag in SUSPECT_FLAGS if flag in flags],
    }


def _without_duplicates(series: Series, steps: list[Step], reported: dict[Any, float]) -> list[Step]:
    """Drops the steps that repeat one already reported, such as a rate's step that follows from its time's.

    The step of one row likewise repeats that of the median of the rows with its key. `reported` has the
    largest step so far, by subject, memory or speed, verdict and occurrence.
    """

    def key(step: Step, occurrence: int | None) -> tuple[Any, ...]:
        return series["subject"], series["kind"] == Kind.MEMORY, step.verdict, occurrence

    def is_new(step: Step) -> bool:
        largest = max(reported.get(key(step, each), 0) for each in (None, series["occurrence"]))
        return abs(step.worse_percent) > _ABOUT_AS_LARGE * largest

    new = list(filter(is_new, steps))
    for step in new:
        own = key(step, series["occurrence"])
        reported[own] = max(reported.get(own, 0), abs(step.worse_percent))
    return new


def _acceptances(series: Series, timeline: pl.DataFrame, rules: GateRules) -> Iterator[tuple[int, float]]:
    """For each `accept` entry that applies to this series: the index of its commit, and its percentage."""
    if rules.accept:
        runs = timeline[series["rows"]]
        for each in (
            each for each in rules.accept if name_matches(each.benchmark, names_in(runs.tail(1))[0])
        ):
            places = [
                n for n, commit in enumerate(runs["commit"]) if commit and is_same_commit(commit, each.after)
            ]
            yield from [(places[-1], each.slower_by)] if places else []


def _accepted(series: Series, steps: list[Step], timeline: pl.DataFrame, rules: GateRules) -> list[Step]:
    """The steps that `accept` allows: the first slowdown after each entry's commit, if it is small enough."""
    return [
        step
        for place, percent in _acceptances(series, timeline, rules)
        for step in [step for step in steps if step.cut > place and step.worse_percent > 0][:1]
        if step.worse_percent <= percent
    ]


def _spikes(ordered: list[tuple[Series, list[int]]], timeline: pl.DataFrame, rules: GateRules) -> list[int]:
    """The rows of newest points that exceed both threshold and noise, and that no step explains yet."""
    if rules.percent is None:
        return []
    tested = [(series, cuts) for series, cuts in ordered if series["occurrence"] is None]
    costs = [costs_of(series)[-RECENT_POINTS:] for series, _ in tested]
    newest = pl.Series([series["rows"][-1] for series, _ in tested], dtype=pl.UInt32)
    rows, limits = set(), rules.limits(timeline[newest])
    expected = expectations([each[:-1] for each in costs], newest.n_unique())
    for (series, cuts), own, each, limit in zip(tested, costs, expected, limits, strict=True):
        accepted = [
            percent
            for place, percent in _acceptances(series, timeline, rules)
            if all(cut <= place for cut in cuts)
        ]
        over_usual = own[-1] / own[-2] / (each.usual or 1)
        is_confirmed = (
            bool(cuts) and cuts[-1] == len(series["rows"]) - 2 and own[-1] / own[-2] < 1 + limit / 100
        )
        if over_usual > max(1 + max([limit, *accepted]) / 100, exp(each.allowance or 0)) and not is_confirmed:
            rows.add(series["rows"][-1])
    return sorted(rows)


def _breaks(measured: SeriesRuns) -> tuple[pl.DataFrame, set[int]]:
    """Returns the first failure of each subject that now fails, and the subjects whose order is unknown."""
    failures = measured.failures.filter(col("row_good") == col("row_good").max().over("row"))
    by_chance = pl.all_horizontal(
        "by_mtime",
        "by_mtime_good",
        col("input_id") != col("input_id_good"),
        (col("moment") - col("moment_good")).abs() < MTIME_ORDER_TOLERANCE,
    )
    breaks = failures.filter(col("row") > col("row_good")).group_by("subject", "row_good")
    return breaks.agg(col("row").min(), col("by_mtime").any(), pl.len()), set(
        failures.filter(by_chance)["subject"]
    )


def _software_changes(source: RunSource, before: pl.DataFrame, after: pl.DataFrame) -> pl.Series:
    specs = source.specs(
        {*before["environment_digest"].drop_nulls(), *after["environment_digest"].drop_nulls()}
    )

    def software(runs: pl.DataFrame) -> Iterator[dict[str, Any]]:
        for digest, framework, version, is_versioned in runs.select(
            "environment_digest", "framework", "framework_version", "is_versioned"
        ).rows():
            yield specs.get(digest, {}).get("software", {}) | ({framework: version} if is_versioned else {})

    return pl.Series("changes", map(software_changes, software(before), software(after)), pl.List(pl.String))
