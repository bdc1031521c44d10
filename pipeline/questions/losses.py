"""The figures of each pair, and how much worse B is in each than A's history predicts."""

from typing import Any

import numpy as np
import polars as pl

from pipeline.questions import keys
from pipeline.questions.figures import AS_A_TIME, FIGURE_KEY, Kind, as_cost, in_one_unit
from pipeline.questions.gate_rules import DEFAULT_THRESHOLD, GateRules, name_matches, names_in
from pipeline.questions.noise import RECENT_POINTS, Expectation, expectations
from pipeline.questions.pairs import Pairs
from pipeline.questions.runs import Statistic
from pipeline.questions.selection import is_same_commit
from pipeline.questions.steps import MIN_POINTS, Z_95
from pipeline.records.frames import from_tuples

_COLUMNS = ("pair", *FIGURE_KEY, "a", "b", "ratio", "low", "high", "noise_known", "tie")
_SAME_FIGURE = ["kind", "metric", "nth", "unit"]
col = pl.col


def figures_of_pairs(paired: Pairs, statistic: Statistic | None) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A row for each figure of each pair. A `ratio` above 1 means that B is better.

    A pair's first figure is its `headline`. The second frame has `pair` and `lost`: the metrics of A that B
    lacks, or has in a unit that cannot be converted.
    """
    pairs = paired.frame.filter(~col("conflicts"))
    times = paired.speedups(pairs, statistic).with_columns(**AS_A_TIME)
    of_a, of_b = in_one_unit(paired.a.figures, paired.b.figures)
    a, b, ratio, is_rate = col("a"), col("b"), col("ratio"), col("kind") == Kind.RATE.value

    def end(name: str) -> pl.Expr:
        """One end of the ratio's interval.

        A rate is computed from the time, so it has the time's uncertainty.
        """
        return pl.when(is_rate).then(ratio * col(name) / col("of_time")).fill_null(ratio).alias(name)

    wanted = (
        pairs.select("pair", "row_a", "row_b")
        .join(of_a.rename({"row": "row_a", "value": "a"}), on="row_a")
        .filter((col("kind") != Kind.TIME.value) | ~col("pair").is_in(times["pair"].implode()))
    )
    others = (
        wanted.join(of_b.rename({"row": "row_b", "value": "b"}), on=["row_b", *FIGURE_KEY])
        .join(times.select("pair", "low", "high", "noise_known", of_time="ratio"), on="pair", how="left")
        .with_columns(ratio=pl.when(is_rate).then(b / a).otherwise(a / b))
        .with_columns(end("low"), end("high"), noise_known=is_rate & col("noise_known").fill_null(False))
        .with_columns(tie=(col("low") <= 1) & (col("high") >= 1))
    )
    lost = wanted.join(others, on=["pair", "metric", "nth"], how="anti")
    lost = lost.group_by("pair").agg(lost=col("metric").unique().sort().str.join(" or "))
    figures = pl.concat([times.select(_COLUMNS), others.select(_COLUMNS)])
    if len(others):
        figures = figures.sort("pair", "kind", col("metric") != "throughput", "metric", "nth")
    return figures.with_columns(headline=col("pair").is_first_distinct()), lost


def with_losses(figures: pl.DataFrame, paired: Pairs, rules: GateRules) -> pl.DataFrame:
    """Adds the columns that a gate decides by to `figures`, which have each pair's threshold as `limit`.

    - `points`, `usual` and `noise_percent`: the length of A's history, its usual level, and its noise.
    - `worse_percent`: how much more time or memory B takes than `usual`, or else than A.
    - `regression`: whether that exceeds the limit, and what the interval and the noise explain.
    - `too_noisy` and `is_between`: reasons why a regression may have gone unseen.
    """
    series = _histories(paired).join(figures, on=["pair", *_SAME_FIGURE], how="semi")
    tests = series.select("pair", col("kind") == Kind.MEMORY.value).n_unique() if len(series) else 1
    expected = expectations([costs.to_numpy() for costs in series["costs"]], tests)
    series = series.hstack(from_tuples(list(expected), dict.fromkeys(Expectation._fields, pl.Float64)))
    series = series.with_columns(points=col("costs").list.len())
    figures = figures.join(series, on=["pair", *_SAME_FIGURE], how="left", maintain_order="left")
    if rules.accept:
        figures = figures.with_columns(_accepted_limits(figures, paired, rules))

    # All are logarithms of a cost relative to A's own run. `new` is B, `usual` is the level of A's history,
    # and `rerun` is A's commit, which differs from A's run if the commit was measured several times.
    new, rerun, limit = -col("ratio").log(), col("rerun").log(), (1 + col("limit") / 100).log()
    usual, noise, noise_of_newest = col("usual").log() + rerun, col("allowance"), col("allowance_of_newest")
    clearly = pl.max_horizontal(noise, pl.when(col("limit").is_finite() & (col("limit") > 0)).then(limit), 0)
    has_level = col("points") >= MIN_POINTS
    jumped = (rerun - usual > pl.max_horizontal(clearly, np.log1p(DEFAULT_THRESHOLD / 100))).fill_null(False)
    jumped &= col("runs") == 1
    # A was measured on a slow host if most of its benchmarks jumped at once, and B is back at the usual
    # level.
    timed = col("headline") & col("usual").is_not_null()
    was_the_host = ((jumped & timed).sum() >= pl.max_horizontal(2, timed.sum() / 2)) & (
        jumped & (new - usual <= clearly)
    ).any()
    by_usual = ((has_level & ((rerun - usual).abs() <= noise)) | (jumped & was_the_host)).fill_null(False)
    figures = figures.with_columns(
        level=pl.when(by_usual).then(usual).otherwise(rerun.fill_null(0)),
        allowed=pl.when(by_usual).then(noise).otherwise(noise_of_newest),
        is_shown=by_usual | has_level | (rerun != 0),
        is_between=(jumped & ~by_usual & (new - usual > clearly) & (rerun - new > clearly)).fill_null(False),
    )
    is_rate, level, b = col("kind") == Kind.RATE.value, col("level").exp(), col("b")
    reference = (
        pl.when(col("level") == 0)
        .then("a")
        .otherwise(col("a") * pl.when(is_rate).then(1 / level).otherwise(level))
    )
    worse = pl.when(is_rate).then((reference - b) * 100 / b).otherwise((b - reference) * 100 / reference)
    noise_percent = (col("allowed").exp() - 1) * 100
    certain = (col("high") * level < 1) & (worse > noise_percent.fill_null(0))
    spread = pl.coalesce(
        Z_95 * col("deviation"), pl.when("noise_known").then((col("high") / col("low")).log() / 2)
    )
    return figures.with_columns(
        usual=pl.when("is_shown").then(reference),
        points=pl.when("is_shown").then("points"),
        noise_percent=noise_percent,
        worse_percent=worse,
        regression=certain & (worse > col("limit")),
        too_noisy=(
            (col("limit") > 0)
            & (spread > (1 + 2 * col("limit") / 100).log())
            & (worse > -noise_percent.fill_null(0))
            & (col("tie") | col("deviation").is_not_null())
        ).fill_null(False),
    ).drop(*Expectation._fields[1:], "level", "allowed", "is_shown", "rerun", "runs")


def _histories(paired: Pairs) -> pl.DataFrame:
    """For each figure of each pair, the recent `costs` of A's series on its branch, ending with A's commit.

    A commit that was measured several times is one point: the lower median of its `runs`, as a busy host only
    adds time. `rerun` is that point's cost divided by that of A's own run.
    """
    past = paired.a.timeline.select(
        "row", "branch", "commit", "suspect", series=pl.struct(keys.series(), "occurrence").hash()
    )
    past = past.filter(col("series").is_duplicated())
    own = paired.frame.select("pair", "row_b", row="row_a").join(past.filter(~col("suspect")), on="row")
    earlier = own.join(past, on="series", suffix="_then")
    is_b = paired.a.timeline["run_digest"].gather(earlier["row_then"]) == paired.b.timeline[
        "run_digest"
    ].gather(earlier["row_b"])
    earlier = earlier.filter(
        col("row_then") <= col("row"),
        ~col("suspect_then"),
        (col("row_then") == col("row")) | ~is_b,
        (col("branch_then") == col("branch")).fill_null(True),
    )
    (figures, _), cost = in_one_unit(paired.a.figures, paired.b.figures), as_cost(col("value"))
    return (
        earlier.join(figures, left_on="row_then", right_on="row")
        .sort("row_then")
        .group_by(
            "pair",
            *_SAME_FIGURE,
            "commit_then",
            pl.when(col("commit_then").is_null()).then("row_then").alias("alone"),
        )
        .agg(col("row_then").last(), cost=cost.quantile(0.5, "lower"), newest=cost.last(), runs=pl.len())
        .sort("row_then")
        .group_by("pair", *_SAME_FIGURE)
        .agg(
            col("runs").last(),
            costs=col("cost").tail(RECENT_POINTS),
            commits=col("commit_then").tail(RECENT_POINTS),
            rerun=(col("cost") / col("newest")).last(),
        )
        .sort("pair", *_SAME_FIGURE)
    )


def _accepted_limits(figures: pl.DataFrame, paired: Pairs, rules: GateRules) -> pl.Series:
    """Each figure's limit, raised to an `accept` entry's `slower_by` until that slowdown has happened."""
    runs = paired.with_runs(paired.frame, "commit")
    names, own_commits = names_in(paired.b.at(runs["row_b"])), runs["commit_a"]

    def limit_of(figure: dict[str, Any]) -> float:
        costs, commits = figure["costs"] or [1], figure["commits"] or [own_commits[figure["pair"]]]
        limits = [figure["limit"]]
        margin = max(1 + figure["limit"] / 100, np.exp(figure["allowance_of_newest"] or 0))
        for each in (each for each in rules.accept if name_matches(each.benchmark, names[figure["pair"]])):
            for place in (
                n for n, commit in enumerate(commits) if commit and is_same_commit(commit, each.after)
            ):
                above = np.array(costs[place:]) > costs[place] * margin
                limits += [] if above[-1] or (above[1:] & above[:-1]).any() else [each.slower_by]
        return float(max(limits))

    return pl.Series("limit", map(limit_of, figures.iter_rows(named=True)), pl.Float64)
