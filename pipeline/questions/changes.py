"""`changes`: the runs that were added or withdrawn between two states of a store."""

import polars as pl

from pipeline.questions.retrying import read_again_if_overlapped
from pipeline.store.columns import RUNS
from pipeline.store.store import Store

ADDED, WITHDRAWN = "added", "withdrawn"

_OF_A_RUN = ("run_digest", "collection", "external_id", "status", "latency_ns", "input_id")


def changes_between(before: Store, after: Store) -> pl.DataFrame:
    """One row for each run that was added or withdrawn, with the time of that in `at`.

    A run that came and went again is not listed. One whose digest changed in a rebuild is listed as both,
    with no `action`.
    """
    return read_again_if_overlapped(after, lambda: _changes(before, after))


def _changes(before: Store, after: Store) -> pl.DataFrame:
    old, new = (store.table_files.checksums(RUNS) for store in (before, after))
    differing = {part for part in {*old, *new} if old.get(part) != new.get(part)}
    described = {
        "gpu": pl.coalesce("gpu_name", "gpu"),
        "operation": pl.coalesce(pl.col("work").struct.field("operation"), "problem"),
    }
    then, now = (
        store.scan("runs", parts=differing).select(*_OF_A_RUN, "ingested_at", **described)
        for store in (before, after)
    )
    added = now.join(then, on="run_digest", how="anti", maintain_order="left").rename({"ingested_at": "at"})
    why = after.scan("withdrawals").sort("withdrawn_at").unique("run_digest", keep="last")
    withdrawn = (
        then.join(now, on="run_digest", how="anti", maintain_order="left")
        .drop("ingested_at")
        .join(
            why.select("run_digest", "action", "replaced_by", at="withdrawn_at"),
            on="run_digest",
            how="left",
            maintain_order="left",
        )
    )
    parts = [
        rows.select(pl.lit(name).alias("change"), pl.all())
        for name, rows in ((ADDED, added), (WITHDRAWN, withdrawn))
    ]
    return pl.concat(parts, how="diagonal").with_columns(**_times()).collect()


def _times() -> dict[str, pl.Expr]:
    """The old and new latency. If one run replaced another of the same external id, both rows get both."""
    is_added, name = pl.col("change") == ADDED, ("external_id", "gpu")
    is_pair = pl.col("external_id").is_not_null() & ((pl.len() == 2) & (is_added.sum() == 1)).over(name)

    def time_of(side: pl.Expr) -> pl.Expr:
        own = pl.when(side).then("latency_ns")
        return pl.when(is_pair).then(own.max().over(name)).otherwise(own)

    return {"old_latency_ns": time_of(~is_added), "new_latency_ns": time_of(is_added)}
