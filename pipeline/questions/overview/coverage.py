"""`coverage`: the runs of each operation on each GPU, and the KernelBench problems that passed."""

from collections.abc import Callable
from typing import Any

import polars as pl

from pipeline.catalogue.flags import SUSPECT_FLAGS
from pipeline.catalogue.operations import KERNELBENCH, OTHER
from pipeline.questions import keys
from pipeline.questions.run_sources import RunSource
from pipeline.questions.runs import FAILED, has_flag, in_one_spelling
from pipeline.questions.scoring.problems import with_problem_sets
from pipeline.render.answer import BLANK, Answer, Block, Cell, Link, Sheet, count, more
from pipeline.render.wording import counted, without_maker

_GPUS_SHOWN = 12
_ROWS_SHOWN = 40
col = pl.col


class Coverage(Answer):
    """What `coverage` returns."""

    def __init__(self, source: RunSource) -> None:
        census = source.census.with_columns(in_one_spelling(source.census["gpu_name"]))
        spelling = dict(zip(source.census["gpu_name"], census["gpu_name"], strict=True))
        runs, gpu = col("runs"), col("gpu_name").replace(spelling).alias("gpu")
        self._totals = census.select(
            runs=runs.sum(),
            failed=runs.filter(FAILED).sum(),
            suspect=runs.filter(has_flag(*SUSPECT_FLAGS)).sum(),
            gpus=col("gpu_name").drop_nulls().n_unique(),
            collections=col("collection").n_unique(),
            first=col("first").min().dt.to_string("%F"),
            last=col("last").max().dt.to_string("%F"),
        ).row(0, named=True)
        self._samples = dict(sorted(source.samples.items()))
        listed = census.filter(col("dataset_table") != OTHER).select(gpu, "runs", operation="dataset_table")
        others = (
            source.runs(tables=[OTHER])
            .group_by(gpu, operation=keys.work_field("operation"))
            .agg(runs=pl.len().cast(pl.Int64))
        )
        both = pl.concat([listed, others.collect(engine="streaming")], how="diagonal")
        self._operations = (
            both.group_by("operation", "gpu")
            .agg(runs.sum())
            .sort(-runs.sum().over("operation"), "operation", "gpu")
        )
        passed = source.runs(tables=[KERNELBENCH]).filter(status="passed")
        named = passed.select(
            "input_id", "level", "problem_id", "problem_digest", gpu, task=keys.task()
        ).unique()
        by_level = with_problem_sets(source, named.collect()).group_by("gpu", level="problem_set")
        self._levels = (
            by_level.agg(problems=col("task").n_unique())
            .select("level", "gpu", "problems")
            .sort("level", "gpu")
        )

    @property
    def headline(self) -> str:
        totals = self._totals
        if not totals["runs"]:
            return (
                "There are no runs yet. kledger run fetches KernelBench's, and kledger ingest adds your own."
            )
        return (
            f"{counted(totals['runs'], 'run')} on {counted(totals['gpus'], 'GPU')}, "
            f"in {counted(totals['collections'], 'collection')}, "
            f"from {totals['first']} to {totals['last']}. "
            f"{totals['failed']:,} failed and {totals['suspect']:,} are suspect."
        )

    def blocks(self, everything: bool = False) -> list[Block]:
        def linked(name: str) -> Cell:
            return name if name in (KERNELBENCH, "unknown") else Link(name, "best", {"operation": name})

        by_gpu = self._levels.select(column="level", row="gpu", value="problems")
        samples = (
            f"Sample data: {counted(sum(self._samples.values()), 'run')} in {', '.join(self._samples)} "
            "came with Kernel Ledger. Some of the samples fail or cheat on purpose."
        )
        return [
            [samples] * bool(self._samples),
            *_crossed(
                self._operations.select(row="operation", column="gpu", value="runs"),
                "Runs",
                "operation",
                "GPU",
                linked,
                everything,
            ),
            *_crossed(by_gpu, "KernelBench problems with a passed run", "GPU", "level", str, everything),
        ]

    def to_polars(self) -> pl.DataFrame:
        """A row for each operation and GPU."""
        return self._operations

    def fields(self) -> dict[str, Any]:
        return self._totals | {
            "operations": self._operations,
            "levels": self._levels,
            "samples": self._samples,
        }


def _crossed(
    cells: pl.DataFrame, title: str, row: str, column: str, name: Callable[[str], Cell], everything: bool
) -> list[Block]:
    """Pivots the columns `row`, `column` and `value` into a table of the fullest rows and columns."""
    if cells.is_empty():
        return []
    cells = cells.with_columns(col("row", "column").fill_null("unknown"))
    rows, columns = (
        cells.group_by(by).agg(col("value").sum()).sort("value", by, descending=[True, False])[by].to_list()
        for by in ("row", "column")
    )
    shown, across = (
        (rows, sorted(columns)) if everything else (rows[:_ROWS_SHOWN], sorted(columns[:_GPUS_SHOWN]))
    )
    values = {(each["row"], each["column"]): count(each["value"]) for each in cells.iter_rows(named=True)}
    body: list[list[Cell]] = [
        [name(each), *(values.get((each, other), BLANK) for other in across)] for each in shown
    ]
    notes = [*more(len(rows) - len(shown), f"{row}s"), *more(len(columns) - len(across), f"{column}s")]
    return [
        Sheet(
            [row[0].upper() + row[1:], *map(without_maker, across)], body, f"{title}, by {row} and {column}"
        ),
        notes,
    ]
