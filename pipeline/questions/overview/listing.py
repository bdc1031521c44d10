"""`runs`: a list of runs, with their times and flags."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from pipeline.catalogue.flags import MEANINGS, SUSPECT_FLAGS, noteworthy
from pipeline.errors import UsageError
from pipeline.questions import keys, selection
from pipeline.questions.figures import figures_of
from pipeline.questions.run_sources import RunSource
from pipeline.questions.runs import FAILED, has_flag, load, with_labels
from pipeline.render.answer import BLANK, Answer, Block, Cell, Figure, Sheet, link_to_run
from pipeline.render.wording import counted, duration, figure

_READ_WHOLE = 50_000  # the smallest collections are read whole, up to this many runs
_MOST_SAMPLED = 64  # the others are sampled, in up to this many groups
FRAME_COLUMNS = (
    *("collection", "label", "implementation", "framework", "framework_version", "model", "sample_id"),
    *("gpu", "precision", "status", "latency_ns", "ci95_low_ns", "ci95_high_ns", "suspect"),
    *("flags", *keys.METHOD, "file", "recorded_at", "run_digest"),
)
_HEADINGS = (
    *("Problem", "Implementation", "GPU", "Type", "Status", "Time"),
    *("Flags", "Collection", "File", "Method", "Run"),
)
col = pl.col


class Runs(Answer):
    """What `runs` returns.

    If over `limit` runs match, it has some of each collection, framework, status and flags.
    """

    def __init__(
        self,
        source: RunSource,
        selector: str | None,
        gpu: str | None,
        flag: str | None,
        where: Mapping[str, object],
        limit: int,
    ) -> None:
        if limit < 1:
            raise UsageError(f"--limit must be 1 or more, not {limit}.")
        named = {"suspect": has_flag(*SUSPECT_FLAGS), "failed": FAILED}
        if flag and flag not in {*named, *MEANINGS}:
            raise UsageError(
                f'"{flag}" is not a flag. The choices are: {", ".join([*named, *sorted(MEANINGS)])}.'
            )
        conditions = [named.get(flag, has_flag(flag))] if flag else []
        if gpu:
            conditions.append(col("gpu_name").is_in(selection.gpus_named(source, gpu)))
        chosen = None if selector is None else selection.resolve(source, selector)
        kinds = source.census.filter(
            True, *conditions, *[col("collection") == chosen.collection] if chosen else []
        )
        if (chosen and chosen.text != chosen.collection) or where:
            rows = (
                chosen.rows(source)
                if chosen
                else source.runs(
                    *(kinds[name].unique().to_list() for name in ("collection", "dataset_table"))
                )
            )
            self._total, rows = (
                None,
                selection.where(rows.filter(True, *conditions), selector or "the store", where).head(limit),
            )
        else:
            self._total, rows = (
                int(kinds["runs"].sum()),
                pl.concat(_samples(source, kinds, conditions, limit)),
            )
        runs = load(source, rows).reverse()
        turn = pl.int_range(pl.len()).over("collection", "framework", "status", col("flags").list.join(" "))
        self._is_whole = len(runs) < limit if self._total is None else self._total <= limit
        runs = (
            runs.sort(turn, ~col("suspect"), ~col("collection").is_first_distinct(), maintain_order=True)
            .head(limit)
            .sort("collection", "row")
            .drop("row")
            .with_row_index("row")
        )
        self._runs, self._figures = with_labels(runs), other_figures(source, runs)

    @property
    def headline(self) -> str:
        if self._is_whole:
            return f"{counted(len(self._runs), 'run')}."
        if self._total is None:
            return f"The first {counted(len(self._runs), 'run')} that fit. --limit lists more."
        return (
            f"{len(self._runs):,} of {self._total:,} runs: some of each collection, framework, "
            "status and set of flags."
        )

    def blocks(self, everything: bool = False) -> list[Block]:
        rows = list(map(self._cells, self._runs.iter_rows(named=True)))
        return [Sheet(_HEADINGS, rows).without_empty_columns()] if rows else []

    def _cells(self, run: dict[str, Any]) -> list[Cell]:
        version = run["framework_version"] if run["is_versioned"] else None
        sample = None if run["sample_id"] is None else f"#{run['sample_id']}"
        words = (
            run["framework"] if version and run["framework"] not in run["implementation"] else None,
            run["implementation"],
            version,
            run["model"],
            sample,
        )
        flags = ["suspect:"] * run["suspect"] + list(noteworthy(dict.fromkeys(run["flags"], 1)))
        return [
            link_to_run(run["label"], run["run_digest"]),
            " ".join(dict.fromkeys(filter(None, words))),
            *(run[name] or "" for name in ("gpu", "precision", "status")),
            time_cell(run) if run["latency_ns"] else self._figures.get(run["row"], BLANK),
            " ".join(flags),
            *(run["collection"], run["file"] or ""),
            ", ".join(filter(None, (run[name] for name in keys.METHOD))),
            Figure(run["run_digest"][7:19], None),
        ]

    def to_polars(self) -> pl.DataFrame:
        return self._runs.select(FRAME_COLUMNS).rename({"label": "problem"})

    def fields(self) -> dict[str, Any]:
        return {"total": self._total, "whole": self._is_whole, "runs": self.to_polars()}


def _samples(
    source: RunSource, kinds: pl.DataFrame, conditions: list[pl.Expr], limit: int
) -> Iterator[pl.LazyFrame]:
    sizes = kinds.group_by("collection").agg(col("runs").sum()).sort("runs", "collection")
    is_quick = col("collection").replace_strict(source.collections, default=0) <= _READ_WHOLE
    small = sizes.filter((col("runs").cum_sum() <= _READ_WHOLE) & (is_quick | (col("runs").sum() <= limit)))[
        "collection"
    ].to_list()
    yield source.runs(small, kinds["dataset_table"].unique().to_list()).filter(True, *conditions)
    others = (
        kinds.filter(~col("collection").is_in(small))
        .with_columns(suspect=has_flag(*SUSPECT_FLAGS))
        .sort("runs", descending=True, maintain_order=True)
    )
    others = others.unique(["collection", "framework", "suspect"], maintain_order=True).head(_MOST_SAMPLED)
    for name, table, framework, suspect in others.select(
        "collection", "dataset_table", "framework", "suspect"
    ).rows():
        own = source.runs([name], [table]).filter(
            col("framework").eq_missing(framework), *conditions, suspect=suspect
        )
        yield own.head(-(-limit // len(others)))


def other_figures(source: RunSource, runs: pl.DataFrame) -> dict[int, Figure]:
    """A rate or a size for each run that has no time, by its `row`."""
    figures = (
        figures_of(source, runs.filter(col("latency_ns").is_null()))
        .sort("kind", maintain_order=True)
        .unique("row", keep="first")
    )
    return {
        row: Figure(figure(value, unit), None)
        for row, value, unit in figures.select("row", "value", "unit").rows()
    }


def time_cell(run: dict[str, Any]) -> Figure:
    ends = run["ci95_low_ns"], run["ci95_high_ns"]
    return Figure(
        duration(run["latency_ns"]), run["latency_ns"], "–".join(map(duration, ends)) if all(ends) else ""
    )
