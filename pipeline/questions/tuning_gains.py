"""`tuning gains`: each GEMM's picked rank against rank 0."""

from math import exp
from typing import Any

import polars as pl

from pipeline.questions.pairs import pair_up
from pipeline.questions.run_sources import RunSource, StoreSource
from pipeline.questions.runs import load
from pipeline.questions.selection import Selector
from pipeline.questions.sides import Side, with_occurrences
from pipeline.render import charts
from pipeline.render.answer import (
    ROWS_SHOWN,
    Answer,
    Block,
    Cell,
    Chart,
    Figure,
    Sheet,
    count,
    link_to_run,
    more,
)
from pipeline.render.charts import Axis
from pipeline.render.wording import counted, duration, ratio
from pipeline.store.columns import TUNING_PICKS

_RANK = r"/rank(\d{1,9})$"  # how both kime's runs and captures end their external ids
_GEMM = ("collection", "gpu", "rows", "inner", "columns", "input_type", "output_type", "accumulate")
_ROWS_SHOWN = 100
col = pl.col


class TuningGains(Answer):
    """What `tuning gains` returns."""

    def __init__(self, source: RunSource) -> None:
        picks = (
            source.store.scan(TUNING_PICKS.name).collect()
            if isinstance(source, StoreSource)
            else pl.DataFrame(TUNING_PICKS.empty)
        )
        picks = picks.sort("ingested_at").unique(_GEMM, keep="last").select(*_GEMM, picked="rank")
        runs = _ranks(source, picks["collection"].unique().to_list()).join(
            picks, on=_GEMM, maintain_order="left"
        )
        self._kept = runs.filter(picked=0).select(_GEMM).n_unique()
        side = Side(source, Selector("", ""), runs, runs["row"], runs)
        first, picked = (
            side.with_only(runs.filter(col("picked") > 0, col("rank") == rank)) for rank in (0, col("picked"))
        )
        paired = pair_up(first, picked, share=True, key=_GEMM)
        pairs = paired.with_runs(paired.frame.filter(~col("conflicts")), "suspect")
        gains = pairs.join(paired.speedups(pairs), on="pair")
        verdict = (
            pl.when(col("suspect_a") | col("suspect_b"))
            .then(pl.lit("suspect"))
            .when("tie")
            .then(pl.lit("tie"))
            .when("noise_known")
            .then(pl.lit("beyond noise"))
            .otherwise(pl.lit("noise unknown"))
        )
        about = picked.at(gains["row_b"], *_GEMM, "rank", "run_digest")
        self._gains = about.hstack(
            gains.select(speedup="ratio", verdict=verdict, latency_ns="b", rank_0_ns="a")
        ).sort(-col("speedup"), *_GEMM)

    @property
    def headline(self) -> str:
        sound = self._gains.filter(col("verdict") != "suspect")["speedup"]
        if not (total := len(sound) + self._kept):
            return "There are no timed tuning picks. kledger bench tune measures some."
        mean = (sound.log().sum() / total) if len(sound) else 0
        return (
            f"Another rank was picked for {counted(len(self._gains), 'GEMM')}, "
            f"and rank 0 kept for {self._kept:,}. Geometric mean speed-up of all: {ratio(exp(mean))}×."
        )

    def blocks(self, everything: bool = False) -> list[Block]:
        shown = self._named if everything else self._named.head(_ROWS_SHOWN)
        rows: list[list[Cell]] = [
            [
                *(link_to_run(row["name"], row["run_digest"]), row["collection"], row["gpu"]),
                *(Figure(f"{ratio(row['speedup'])}×", row["speedup"]), row["verdict"], count(row["rank"])),
                *(Figure(duration(row[name]), row[name]) for name in ("latency_ns", "rank_0_ns")),
            ]
            for row in shown.iter_rows(named=True)
        ]
        sheet = Sheet(
            (
                *("Rows × inner × columns", "Collection", "GPU", "Speed-up"),
                *("Verdict", "Picked rank", "Its time", "Rank 0"),
            ),
            rows,
        )
        caution = "The times that chose each pick also measure it here, which flatters a small gain."
        return [sheet, [*more(len(self._gains) - len(rows), "GEMMs"), caution]] if rows else []

    @property
    def _named(self) -> pl.DataFrame:
        update = pl.when("accumulate").then(pl.lit(" add")).otherwise(pl.lit(""))
        return self._gains.with_columns(name=pl.format("{}×{}×{} {}→{}{}", *_GEMM[2:7], update))

    def charts(self) -> list[Chart]:
        dots = self._named.head(ROWS_SHOWN).select("name", x="speedup", kind="verdict")
        return (
            [charts.ranges("The largest gains", dots, Axis("Speed-up over rank 0"), 1)] if len(dots) else []
        )

    def to_polars(self) -> pl.DataFrame:
        """A row for each GEMM whose pick is not rank 0."""
        return self._gains

    def fields(self) -> dict[str, Any]:
        return {"kept_rank_0": self._kept, "gains": self._gains}


def _ranks(source: RunSource, collections: list[str]) -> pl.DataFrame:
    """The newest run of each rank of each GEMM, where that has a time."""
    described = {
        "rank": col("external_id").str.extract(_RANK).cast(pl.Int64),
        "rows": pl.coalesce(map(_parameter, ("ranked_rows", "rows"))).cast(pl.Int64),
        **{name: _parameter(name).cast(pl.Int64) for name in ("inner", "columns")},
        "input_type": col("precision").str.replace("fp", "f"),
        "output_type": _parameter("output").str.replace("fp", "f"),
        "accumulate": _parameter("update") == "add",
    }
    rows = source.runs(collections, ["gemm"]).filter(
        col("external_id").str.contains(_RANK), col("source").is_in(["kime", "capture"])
    )
    runs = load(source, rows, *(value.alias(name) for name, value in described.items()))
    # kime does not name its statistic, so its times are in `measurements` and not in `latency_ns`.
    stated = (
        source.measurements(collections)
        .filter(metric="latency", statistic="unspecified", unit="ns")
        .select("run_digest", "value")
    )
    runs = with_occurrences(runs).join(stated.collect(), on="run_digest", how="left", maintain_order="left")
    runs = runs.with_columns(latency_ns=pl.coalesce("latency_ns", col("value").cast(pl.Int64)))
    return runs.unique([*_GEMM, "rank"], keep="last", maintain_order=True).drop_nulls("latency_ns")


def _parameter(name: str) -> pl.Expr:
    return col("parameters").str.json_path_match(f"$.{name}")
