"""A score's denominator: the whole level, unless all its runs were configured with one subset."""

from typing import Any, Literal, NamedTuple

import polars as pl

from pipeline.errors import LedgerError
from pipeline.questions.run_sources import RunSource

Over = Literal["attempted", "common", "level"]

_KERNELBENCH_LEVELS = {"level1": 100, "level2": 100, "level3": 50, "level4": 20}
_FACTS: dict[str, Any] = {
    "input_id": pl.String,
    "level": pl.String,
    "modules": pl.Int64,
    "subset": pl.List(pl.Int64),
}
col = pl.col


class Denominator(NamedTuple):
    count: int  # type: ignore[assignment]
    basis: str  # how it was chosen, in words
    results: pl.DataFrame  # the results of the problems that it counts


def with_problem_sets(source: RunSource, runs: pl.DataFrame) -> pl.DataFrame:
    """Adds each run's configured `subset`, its `problem_set` and that set's `size`, where they are known.

    The set is the run's level. A problem that is numbered beyond its level, as the samples are, is in a set
    such as `level1 extras`.
    """
    facts = {each.id: each.context.facts for each in source.inputs}
    rows = [
        (
            id,
            level,
            facts[id].get("level_sizes", {}).get(level),
            sorted(facts[id].get("subset") or ()) or None,
        )
        for id, level in runs.select("input_id", "level").unique().drop_nulls().rows()
        if id in facts
    ]
    published = col("level").replace_strict(_KERNELBENCH_LEVELS, default=None, return_dtype=pl.Int64)
    is_extra = (
        published.is_not_null() & (col("problem_id") > pl.max_horizontal(published, "modules"))
    ).fill_null(False)
    own_modules = pl.when(col("problem_digest").is_not_null()).then("modules")
    return runs.join(
        pl.DataFrame(rows, _FACTS, orient="row"), on=["input_id", "level"], how="left", maintain_order="left"
    ).with_columns(
        problem_set=pl.when(is_extra).then(col("level") + " extras").otherwise("level"),
        size=pl.when(is_extra).then(own_modules).otherwise(pl.coalesce("modules", published)),
    )


def denominator_of(results: pl.DataFrame, baselines: pl.DataFrame | None, over: Over | None) -> Denominator:
    """The denominator of one problem set, given the results of all entries in it."""
    name, attempted = results["problem_set"][0], results["task"].unique()
    if over == "attempted":
        return Denominator(len(attempted), "those attempted", results)
    if over == "common":
        common = results.filter(col("entry").n_unique().over("task") == col("entry").n_unique())
        if common.is_empty():
            raise LedgerError(
                f"no problem of {name} was attempted by all. Name fewer, or use --over attempted."
            )
        return Denominator(common["task"].n_unique(), "those that all of them attempted", common)
    subsets = results.unique("input_id")["subset"].unique().to_list()
    if over is None and len(subsets) == 1 and (subset := subsets[0]):
        inside = results.filter(col("problem_id").is_in(subset))
        return Denominator(len(set(subset)), f"the configured subset of {name}", inside)
    run = (
        attempted
        if baselines is None
        else attempted.append(baselines.filter(problem_set=name)["task"]).unique()
    )
    size = results.select(col("size").max()).item() or 0
    return Denominator(
        max(size, len(run)), f"{'all of' if size >= len(run) else 'those that were run in'} {name}", results
    )
