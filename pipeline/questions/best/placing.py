"""`best --of`: ranks each run of a collection among public times for its work, and on the roofline."""

from typing import Any

import polars as pl

from pipeline.catalogue import gpus
from pipeline.catalogue.describing import why_undescribed
from pipeline.catalogue.flags import SUSPECT_FLAGS
from pipeline.catalogue.operations import KERNELBENCH, OTHER, dimensions, operations
from pipeline.errors import LedgerError, UsageError
from pipeline.questions import keys
from pipeline.questions.best.best import implementation_name
from pipeline.questions.best.finding import Matches, Search
from pipeline.questions.best.ranking import RATES, load_with_rates, median_runs, unranked_counts
from pipeline.questions.best.roofline import rooflines
from pipeline.questions.comparability import PERMANENT_DOUBTS, judge
from pipeline.questions.keys import work_field
from pipeline.questions.names import names_of
from pipeline.questions.pairs import Pairs
from pipeline.questions.run_sources import RunSource
from pipeline.questions.runs import flags_among, in_reading_order
from pipeline.questions.selection import resolve
from pipeline.questions.sides import Side
from pipeline.records.observation import Flag
from pipeline.render.answer import BLANK, Answer, Block, Cell, Chart, Figure, Sheet, link_to_run, more
from pipeline.render.wording import counted, duration, ratio, shortened

_MOST_RUNS = 100_000
_ROWS_SHOWN = 50
_OF_THE_BEST = ("implementation", "collection", "framework_version", "latency_ns", "run_digest")
_HEADINGS = ("Run", "Time", "Of roofline", "Rank", "Best public", "Speed-up", "Its implementation", "Note")
col = pl.col


class Placed(Answer):
    """What `best --of` returns. `frame` has a row for each run, and `why` explains a missing `rank`."""

    def __init__(self, source: RunSource, of: str, search: Search) -> None:
        self._of, selector = of, resolve(source, of)
        rows = Matches.of(source, search, selector.rows(source)).exact
        runs = load_with_rates(
            source,
            rows.head(_MOST_RUNS + 1),
            *(work_field(name).alias(f"size {name}") for name in dimensions()),
        )
        if len(runs) > _MOST_RUNS:
            raise UsageError(
                f"{of} has over {_MOST_RUNS:,} runs. Name an operation, or choose with --where KEY=VALUE."
            )
        if runs.is_empty():
            raise LedgerError(f"no run of {of} is of {search}.")
        side = Side.of(source, selector, runs)
        own = side.with_only(in_reading_order(side.runs()))
        public = own.with_only(
            median_runs(_public_runs(source, own), *keys.WORK, "gpu_name", *keys.METHOD).filter(
                ~col("unranked")
            )
        )
        options = (
            own.timeline.filter(~col("failed"))
            .select("task", row_b="row")
            .join(public.timeline.select("task", row_a="row"), on="task")
        )
        places, judgements = judge(
            own, public, options.select(row_a="row_b", row_b="row_a"), across_gpus=False
        )
        paired = Pairs(
            public,
            own,
            options.with_columns(judgement=places).with_row_index("pair"),
            judgements,
            (places.clear(),) * 2,
        )
        # A run that states no type or GPU conflicts with nothing, but it is unclear whom it competes with, so
        # it gets no rank.
        frame = paired.with_runs(paired.frame, "types", "gpu_name").with_columns(
            conflicts=paired.judged(lambda each: len(each.conflicts), pl.Int64),
            reason=paired.judged(lambda each: "; ".join(each.conflicts), pl.String),
        )
        stated = (
            col("gpu_name_a").is_not_null()
            & col("gpu_name_b").is_not_null()
            & (
                (col("types_a") == col("types_b"))
                | pl.lit(own.timeline["level"].is_not_null()).gather(col("row_b"))
            )
        )
        rivals = frame.filter(stated, conflicts=0)
        rivals = rivals.join(paired.speedups(rivals), on="pair").sort("ratio", "row_a")
        best = rivals.group_by("row_b").agg(
            col("row_a", "judgement", "ratio").first(), rivals=pl.len(), rank=1 + (col("ratio") < 1).sum()
        )
        closest = (
            frame.filter(col("conflicts") > 0)
            .sort("conflicts", "reason")
            .group_by("row_b")
            .agg(col("reason").first())
        )
        placed = own.timeline.join(best, left_on="row", right_on="row_b", how="left", maintain_order="left")
        placed = placed.join(closest, left_on="row", right_on="row_b", how="left", maintain_order="left")
        self._doubts = paired.tally(best, lambda each: each.doubts)
        self._best = public.at(placed["row_a"])
        self._rows = placed.with_columns(why_undescribed(placed)).with_columns(
            *(self._best[name].alias(f"best_{name}") for name in _OF_THE_BEST),
            rank=pl.when(~col("unranked")).then("rank"),
            speedup=pl.when(~col("unranked")).then("ratio"),
            why=_why(source),
        )

    @property
    def frame(self) -> pl.DataFrame:
        return self.to_polars()

    def to_polars(self) -> pl.DataFrame:
        return self._rows.select(
            *(
                col("label").alias("problem"),
                "operation",
                "workload",
                "implementation",
                "gpu",
                "precision",
                "status",
                "latency_ns",
            ),
            *(
                *RATES,
                "suspect",
                "flags",
                "rank",
                "rivals",
                "speedup",
                *(f"best_{name}" for name in _OF_THE_BEST),
                "why",
                "run_digest",
            ),
        )

    def fields(self) -> dict[str, Any]:
        return {"of": self._of, "unverified": self._doubts, "rows": self.frame}

    @property
    def headline(self) -> str:
        ranks = self._rows["rank"]
        parts = [
            f"{ranks.count():,} of {counted(len(ranks), 'run')} ranked among public times",
            f"{(ranks == 1).sum():,} first",
        ]
        return f"{self._of}: {', '.join(parts + unranked_counts(self._rows))}."

    def blocks(self, everything: bool = False) -> list[Block]:
        shown = self._rows if everything else self._rows.head(_ROWS_SHOWN)
        names = names_of(shown, whole=everything).to_list()
        named = zip(
            names if everything else shortened(names),
            shown.iter_rows(named=True),
            self._best.iter_rows(named=True),
            strict=False,
        )
        reasons = self._rows.slice(len(shown))["why"].drop_nulls().value_counts(sort=True).head(10).rows()
        notes = [
            *more(len(self._rows) - len(shown), "runs"),
            *(f"Of those, {number:,} have no rank: {why}." for why, number in reasons),
        ]
        return [Sheet(_HEADINGS, [_cells(*each) for each in named]).without_empty_columns(), notes]

    def warnings(self, everything: bool = False) -> list[str]:
        doubts = [
            f"{why} ({number:,})"
            for why, number in self._doubts.items()
            if everything or why not in PERMANENT_DOUBTS
        ]
        return [f"unverified: {'; '.join(doubts)}."] * bool(doubts)

    def charts(self) -> list[Chart]:
        columns = ("gpu_name", "activation_dtype", *RATES[:2], "line")
        own = self._rows.with_columns(
            line=pl.when("suspect")
            .then(pl.lit("Suspect"))
            .when("unranked")
            .then(pl.lit("Unproven"))
            .otherwise(col("implementation").fill_null(self._of))
        )
        best = self._best.with_columns(own["gpu_name"], line=pl.lit("Best public"))
        return rooflines(pl.concat([own.select(columns), best.select(columns)]))


def _public_runs(source: RunSource, own: Side) -> pl.DataFrame:
    """The public runs of the same work as `own`, on GPUs that may be the same."""
    runs = own.timeline.filter(col("dataset_table") != OTHER)
    mine = runs["gpu_name"].drop_nulls().unique()
    same = [gpu for _, gpu in source.kinds if gpu and any(gpus.may_be_the_same(gpu, each) for each in mine)]
    collections, found = source.public - {own.selector.collection}, [source.runs(collections=())]
    for (table,), of_table in runs.group_by("dataset_table"):
        sizes = {name: of_table[f"size {name}"].unique() for name in dimensions() if table != KERNELBENCH}
        # These cheap filters only save hashing most of the rows.
        near = (
            work_field(name).is_in(values.to_list())
            for name, values in sizes.items()
            if not values.has_nulls()
        )
        rows = source.runs(collections, [table], same).filter(col("latency_ns") > 0, *near)
        found.append(
            rows.filter(
                (keys.shape() if table in operations() else keys.task()).is_in(of_table["task"].implode())
            )
        )
    return load_with_rates(source, pl.concat(found))


def _why(source: RunSource) -> pl.Expr:
    """The reason why a run has no rank, or null if it has one."""
    reasons = (
        (col("failed"), pl.format("it failed ({})", "status")),
        (
            col("suspect"),
            pl.concat_str(
                "suspect: " + flags_among(SUSPECT_FLAGS).list.join(", "),
                "undescribed",
                separator="; ",
                ignore_nulls=True,
            ),
        ),
        (col("unranked"), pl.lit(f"its work is unproven ({Flag.WORK_UNPROVEN})")),
        (col("rank").is_not_null(), pl.lit("")),
        (col("latency_ns").is_null(), pl.lit("it has no time")),
        (
            col("dataset_table") == OTHER,
            col("undescribed").fill_null("the catalogue has no such operation"),
        ),
        (col("gpu_name").is_null(), pl.lit("it names no GPU")),
        (col("types").is_null() & col("level").is_null(), pl.lit("it names no type")),
        (col("reason").is_not_null(), "the public times were measured differently: " + col("reason")),
        (
            pl.lit(not source.public),
            pl.lit("the store has no public runs. Add some with kledger run --source aiconfigurator"),
        ),
        (
            pl.lit(True),
            pl.format(
                "no trusted public run has this {} on {}",
                pl.when(col("level").is_null()).then(pl.lit("shape")).otherwise(pl.lit("problem")),
                "gpu_name",
            ),
        ),
    )
    return pl.coalesce(pl.when(holds).then(text) for holds, text in reasons).replace("", None)


def _cells(name: str, row: dict[str, Any], best: dict[str, Any]) -> list[Cell]:
    share, speedup = row["share_of_roofline"], row["speedup"]
    return [
        link_to_run(name, row["run_digest"]),
        Figure(duration(row["latency_ns"]), row["latency_ns"]),
        BLANK if share is None else Figure(f"{share:.0%}", share),
        Figure(f"{row['rank']:,} of {row['rivals'] + 1:,}", row["rank"]) if row["rank"] else BLANK,
        Figure(duration(best["latency_ns"]), best["latency_ns"]),
        Figure(f"{ratio(speedup)}×", speedup) if speedup else BLANK,
        link_to_run(implementation_name(best), best["run_digest"]) if best["run_digest"] else "",
        row["why"] or "",
    ]
