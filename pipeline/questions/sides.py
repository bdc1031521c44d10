"""One side of a comparison: the newest run of each benchmark that a selector names, and its history."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import polars as pl

from pipeline.errors import LedgerError, UsageError
from pipeline.questions.figures import figures_of
from pipeline.questions.run_sources import RunSource
from pipeline.questions.runs import MTIME_ORDER_TOLERANCE, labels_in
from pipeline.questions.selection import Selector

# The columns needed to choose the current runs. Others are fetched from `timeline` by `row` when needed.
_TO_CHOOSE = (
    *("row", "benchmark", "occurrence", "line", "version", "commit", "branch", "input_id", "recorded_at"),
    *("duplicates", "external", "task", "implementation", "gpu_name", "model", "problem_digest", "types"),
)
col = pl.col


@dataclass(frozen=True, eq=False)
class Side:
    source: RunSource
    selector: Selector
    timeline: pl.DataFrame  # with the runs of every commit, even if the selector names one
    history: pl.Series  # the rows of it that the selector names
    current: pl.DataFrame  # of those, the newest of each benchmark: see `current_runs`

    @classmethod
    def of(
        cls, source: RunSource, selector: Selector, timeline: pl.DataFrame, together: Collection[str] = ()
    ) -> Self:
        """Builds a side from the result of `runs.load`. `together` is passed to `with_occurrences`."""
        history = (timeline := with_occurrences(timeline, together)).select(_TO_CHOOSE)
        if selector.commits:
            history = history.filter(col("commit").is_in(selector.commits))
        if selector.previous:
            history = _without_newest(history)
        if history.is_empty():
            raise LedgerError(f"{selector.text} has no runs: nothing in it was measured that early.")
        for message in ambiguous_newest(timeline, history).values():
            raise UsageError(message)
        return cls(source, selector, timeline, history["row"], current_runs(history))

    def with_only(self, runs: pl.DataFrame) -> Self:
        """A copy of this side that has only these runs, all of them current."""
        runs = runs.drop("row").with_row_index("row")
        return replace(self, timeline=runs, history=runs["row"], current=runs.select("row"))

    @property
    def text(self) -> str:
        return self.selector.text

    def at(self, rows: pl.Series, *columns: str) -> pl.DataFrame:
        """These rows of the timeline. A null gives a row of nulls."""
        return (self.timeline.select(columns) if columns else self.timeline)[rows]

    def runs(self, *columns: str) -> pl.DataFrame:
        """The current runs, with these columns or all."""
        return self.at(self.current["row"], *columns)

    @cached_property
    def figures(self) -> pl.DataFrame:
        return figures_of(self.source, self.timeline)


def with_occurrences(timeline: pl.DataFrame, together: Collection[str] = ()) -> pl.DataFrame:
    """Numbers, as `occurrence`, the rows of one measurement that share a key, so that all are kept.

    Rows are of one measurement if they have the same time and version. For the files named in `together`,
    times within minutes are enough.
    """

    def as_before(column: str) -> pl.Expr:
        return col(column) == col(column).shift()

    loose = col("by_mtime") & col("file").is_in(list(together))
    soon = loose & loose.shift() & (col("recorded_at").diff() < MTIME_ORDER_TOLERANCE)
    goes_on = (as_before("benchmark") & as_before("version") & (as_before("recorded_at") | soon)).fill_null(
        False
    )
    numbered = (
        timeline.select("row", "benchmark", "version", "recorded_at", "by_mtime", "file", "input_id")
        .filter(col("benchmark").is_duplicated())
        .sort("benchmark", "row")
        .with_columns(session=(~goes_on).cum_sum())
        .filter(col("session").is_duplicated())
        .with_columns(place=col("row").rank("ordinal").over("session", "input_id"))
        .with_columns(place=pl.struct("file", "place").rank("dense"))
        .select("row", occurrence=col("place").rank("dense").over("session").cast(pl.Int64) - 1)
    )
    zeros = pl.zeros(len(timeline), pl.Int64, eager=True)
    return timeline.with_columns(occurrence=zeros.scatter(numbered["row"], numbered["occurrence"]))


def newest(history: pl.DataFrame) -> pl.DataFrame:
    """The newest run of each benchmark and `occurrence`."""
    latest = history.filter(pl.struct("benchmark", "occurrence").hash().is_last_distinct())
    # A newer run also replaces an older one with its external id, unless their GPUs, models or types differ.
    same = ["line", "external", "task", "implementation", "occurrence"]
    namesakes = latest.filter(col("external").is_not_null() & col("external").is_duplicated())
    if namesakes["input_id"].n_unique() < 2:
        return latest
    namesakes = namesakes.select(*same, "row", "input_id", "gpu_name", "model", "problem_digest", "types")

    def differs(column: str) -> pl.Expr:
        return (col(column) != col(f"{column}_new")).fill_null(False)

    replaced = namesakes.join(namesakes, on=same, nulls_equal=True, suffix="_new").filter(
        col("row") < col("row_new"),
        differs("input_id") & ~differs("gpu_name") & ~differs("model"),
        differs("problem_digest") | ~differs("types"),
    )
    return latest.join(replaced, on="row", how="anti", maintain_order="left")


def current_runs(history: pl.DataFrame) -> pl.DataFrame:
    """The `row` of each benchmark's newest run, marked if its line's newest measurement did not include it:

    - `other_version`: it is of another commit or branch, or of other labels that were measured again.
    - `left_over`: the same, or other runs of its file were measured again and it was not.
    """
    history = history.select(_TO_CHOOSE)
    runs = newest(history)
    if len(runs) == len(history) and history["version"].n_unique() == 1:
        return runs.select("row", other_version=False, left_over=False)
    replaced = history.join(runs, on="row", how="anti")
    latest = history.group_by("line").agg(col("version", "commit", "branch").last().name.prefix("last_"))
    runs = runs.join(latest, on="line", maintain_order="left")

    def differs(column: str) -> pl.Expr:
        return (col(column) != col(f"last_{column}")).fill_null(False)

    def partly_replaced(*columns: str) -> pl.Expr:
        group = pl.struct("line", *columns).hash()
        return group.is_in(replaced.select(group).to_series().implode())

    other_version = differs("commit") | differs("branch") | (differs("version") & partly_replaced("version"))
    old = partly_replaced("input_id", "recorded_at") & ~col("other_version")
    # An unchanged entry is not stored again. So old runs are left over only if they outnumber the duplicates
    # in the newer files.
    repeats = col("duplicates").filter(~col("old") & col("input_id").is_first_distinct()).sum()
    unexplained = (col("old").sum() > repeats).over("line")
    return (
        runs.with_columns(other_version=other_version)
        .with_columns(old=old)
        .select("row", "other_version", left_over=col("other_version") | (col("old") & unexplained))
    )


def _without_newest(history: pl.DataFrame) -> pl.DataFrame:
    """The history for `@previous`: without all runs of the newest commit, or else the newest measurement."""
    commits = history["commit"].drop_nulls()
    if commits.n_unique() > 1 and history["commit"][-1] is not None:
        return history.filter(col("commit").ne_missing(commits[-1]))
    return history.join(current_runs(history).filter(~col("other_version")), on="row", how="anti").sort("row")


def ambiguous_newest(timeline: pl.DataFrame, history: pl.DataFrame) -> dict[str, str]:
    """An error message for each collection whose newest runs have one time, and differ only in labels."""
    if history["version"].n_unique() == 1:
        return {}
    latest = history.select(_TO_CHOOSE).filter(
        col("recorded_at") == col("recorded_at").last().over("benchmark")
    )
    rivals = timeline[latest.filter(col("version").n_unique().over("benchmark") > 1)["row"]]
    messages = {}
    for (collection,), runs in rivals.group_by("collection", maintain_order=True):
        versions = runs.filter(col("benchmark") == col("benchmark").last()).unique(
            "version", maintain_order=True
        )
        theirs, mine = _version_labels(versions.tail(2))
        name = next(key for key in mine | theirs if mine.get(key) != theirs.get(key))
        example = f"{collection}[{name}={mine.get(name) or theirs.get(name)}]"
        messages[collection] = (
            f"{collection} holds runs of one time that differ in {name}. Name one, as in {example}."
        )
    return messages


def _version_labels(runs: pl.DataFrame) -> Sequence[dict[str, str]]:
    rows = runs.select("commit", "branch", "labels").rows()
    return [{"commit": commit, "branch": branch, **labels_in(labels)} for commit, branch, labels in rows]
