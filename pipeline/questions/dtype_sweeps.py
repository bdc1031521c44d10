"""`sweeps`: each type's rate against the memory held, from `kledger bench sweep` and from console reports."""

from typing import Any

import polars as pl

from pipeline.catalogue.flags import noteworthy
from pipeline.catalogue.operations import OTHER
from pipeline.questions.run_sources import RunSource
from pipeline.questions.runs import load
from pipeline.questions.selection import resolve, value_of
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
from pipeline.render.wording import counted, figure

# Only these units are rates. A console report gives integer types a score from a made-up operation count.
_UNITS = ["tflops", "tops"]
# Sweeps that differ in any of these are never in one chart.
_SWEEP = ("collection", "source", "gpu_name", "family", "problem", "size")
_SWEEPS_SHOWN = 6
col = pl.col


class Sweeps(Answer):
    """What `sweeps` returns."""

    def __init__(self, source: RunSource, selector: str | None) -> None:
        own = source.collections.keys() - source.public
        rows = (
            source.runs(own, ["gemm", OTHER]) if selector is None else resolve(source, selector).rows(source)
        )
        rows = rows.filter(col("parameters").str.contains('"held_gib"', literal=True))
        runs = load(
            source,
            rows,
            value_of("held_gib").cast(pl.Float64, strict=False).alias("held_gib"),
            value_of("size").alias("size"),
        )
        rates = source.measurements(runs["collection"].unique().to_list()).filter(
            col("unit").is_in(_UNITS), metric="throughput"
        )
        runs = runs.unique([*_SWEEP, "precision", "held_gib"], keep="last").filter(
            col("held_gib").is_finite()
        )
        runs = runs.join(
            rates.select("run_digest", "unit", rate="value").collect(), on="run_digest", how="left"
        )
        self._cells = runs.sort(*_SWEEP, "precision", "held_gib").select(
            *_SWEEP, "precision", "held_gib", "status", "rate", "unit", "suspect", "flags", "run_digest"
        )
        self._sweeps = [each for each in self._cells.partition_by(_SWEEP) if each["rate"].count()]

    @property
    def headline(self) -> str:
        return (
            f"{counted(len(self._sweeps), 'sweep')} of types."
            if self._sweeps
            else "There is no sweep of types. kledger bench sweep measures one."
        )

    def blocks(self, everything: bool = False) -> list[Block]:
        blocks: list[Block] = []
        for cells in self._sweeps if everything else self._sweeps[:_SWEEPS_SHOWN]:
            steps = sorted(set(cells["held_gib"]))[: None if everything else ROWS_SHOWN]
            rows: list[list[Cell]] = []
            for own in cells.partition_by("precision"):
                by_step = {cell["held_gib"]: _cell(cell) for cell in own.iter_rows(named=True)}
                rows.append(
                    [
                        link_to_run(own["precision"][0] or "unknown", own["run_digest"][0]),
                        *(by_step.get(step, BLANK) for step in steps),
                    ]
                )
            blocks.append(Sheet(["Type", *(f"{step:g} GiB held" for step in steps)], rows, _title(cells)))
        scores = len(self._cells.filter(col("rate").is_null(), status="passed"))
        notes = [
            f"Left blank: {scores:,} cells whose figure is a score of the script's own, not a rate."
        ] * bool(scores)
        return [*blocks, [*more(len(self._sweeps) - len(blocks), "sweeps"), *notes]]

    def charts(self) -> list[Chart]:
        found = []
        for cells in self._sweeps[:_SWEEPS_SHOWN]:
            points = (
                cells.filter(~col("suspect"))
                .drop_nulls("rate")
                .select(x="held_gib", y="rate", line=col("precision").fill_null("unknown"))
            )
            rate = "TFLOPS" + " (TOPS for integers)" * ("tops" in cells["unit"])
            found.append(
                charts.lines(_title(cells), points, Axis("Memory held (GiB)"), Axis(rate, zero=True))
            )
        return found

    def to_polars(self) -> pl.DataFrame:
        """A row for the newest run of each cell."""
        return self._cells.rename({"gpu_name": "gpu"})

    def fields(self) -> dict[str, Any]:
        return {"cells": self.to_polars()}


def _title(cells: pl.DataFrame) -> str:
    collection, _, gpu, _, problem, size = cells.select(_SWEEP).row(0)
    return " · ".join(filter(None, [collection, gpu, problem, size and f"size {size}"]))


def _cell(cell: dict[str, Any]) -> Figure:
    if cell["rate"] is None:
        return BLANK if cell["status"] == "passed" else Figure(cell["status"], None)
    return Figure(
        figure(cell["rate"], cell["unit"]),
        cell["rate"],
        ", ".join(noteworthy(dict.fromkeys(cell["flags"], 1))),
    )
