"""Applies the catalogue to a frame of runs, whether they are being ingested or are stored."""

from functools import lru_cache
from typing import Any

import orjson
import polars as pl

from pipeline.catalogue import rules, work
from pipeline.catalogue.bounds import LEAST_LAUNCH_NS, with_bounds
from pipeline.catalogue.operations import KERNELBENCH, OTHER
from pipeline.catalogue.work import TYPE_COLUMNS, WORK
from pipeline.records.frames import by_row, by_value, distinct, from_tuples
from pipeline.records.observation import Flag

# The columns that `describe` reads. `parameters`, `tensors` and `environment` are JSON, and `flags` are
# separated by spaces.
NEEDED = (
    *("source", "problem", "parameters", "tensors", "level", "environment", "latency_ns", "cache", "flags"),
    *rules.DETAILS,
)
_ALWAYS: dict[str, Any] = {
    **dict.fromkeys((f"{WORK}operation", f"{WORK}dtype", *TYPE_COLUMNS.values()), pl.String),
    **dict.fromkeys((f"{WORK}flops", "read", "written"), pl.Float64),
    "is_empty": pl.Boolean,
}
_MATCH_COLUMNS: dict[str, Any] = {
    "name": pl.String,
    "recipe": pl.UInt32,
    "is_copy": pl.Boolean,
    **dict.fromkeys(rules.METHOD, pl.String),
}
col = pl.col


def describe(runs: pl.DataFrame) -> pl.DataFrame:
    """Returns each run's work, method, bounds and rates, and in `doubts` the flags that follow from them.

    A dimension gets a column only if some run has it. `x`, `curve`, `kind` and `limit` are for the checks
    that follow, such as those of `sweeps`.
    """
    runs = runs.select(NEEDED)
    matches, recipes = _rule_matches(runs)
    described = with_bounds(
        runs.hstack(_work(runs, matches["recipe"], recipes)).hstack(matches.drop("recipe"))
    )
    time, framework = (
        col("latency_ns"),
        by_row(runs.select("environment"), _framework, name=pl.String, of=pl.String),
    )
    doubts = {
        Flag.BELOW_MEMORY_FLOOR: time < col("floor_ns"),
        Flag.BELOW_LAUNCH_TIME: time < LEAST_LAUNCH_NS,
        Flag.ABOVE_COMPUTE_PEAK: col(f"{WORK}flops") / time / 1e3 > col("limit"),
        Flag.EMPTY_WORK: col("is_empty") & time.is_not_null(),
        Flag.COPY: col("is_copy"),
    }
    return described.with_columns(
        pl.coalesce(f"{WORK}operation", "name"),
        dataset_table=pl.when(col("level").is_not_null())
        .then(pl.lit(KERNELBENCH))
        .otherwise(col("dataset_table").fill_null(OTHER)),
        framework=pl.coalesce("framework", framework["name"]),
        framework_version=pl.when(col("framework").is_null() | (col("framework") == framework["name"]))
        .then(framework["of"])
        .otherwise(pl.coalesce("framework_version", "version")),
        doubts=flags_where(doubts),
    ).drop(*NEEDED, "name", "is_copy", "is_empty")


def work_of(workloads: pl.DataFrame) -> pl.DataFrame:
    """Describes the work of rows that have `problem`, `parameters`, `tensors` and `precision`, but no source.

    Rely only on the operation's name and a GEMM's sizes, as other dimensions depend on the source.
    """
    details = (pl.lit(None, pl.String).alias(name) for name in rules.DETAILS if name != "precision")
    # A name that no general rule knows is tried with aiconfigurator's rules.
    sources = by_value(
        workloads["problem"],
        lambda name: None if rules.match_rules(None, name).recipe.operations else rules.AICONFIGURATOR,
    )
    runs = workloads.with_columns(*details, source=sources)
    matches, recipes = _rule_matches(runs)
    return _work(runs, matches["recipe"], recipes)


def flags_where(conditions: dict[Flag, pl.Expr], *first: str) -> pl.Expr:
    """Joins with spaces the flags in the columns `first`, and then those whose conditions hold."""
    holding = (pl.when(holds).then(pl.lit(flag.value)) for flag, holds in conditions.items())
    return pl.concat_str(*first, *holding, separator=" ", ignore_nulls=True)


def _rule_matches(runs: pl.DataFrame) -> tuple[pl.DataFrame, list[rules.Recipe]]:
    recipes: dict[rules.Recipe, int] = {}
    has_details = col("source").is_in(rules.sources_with_details())
    contexts, places = distinct(
        runs.select("source", "problem", pl.when(has_details).then(col(rules.DETAILS))),
        ("source", "problem", *rules.DETAILS),
    )
    found = (rules.match_rules(*context) for context in contexts.iter_rows())
    rows = [(f.name, recipes.setdefault(f.recipe, len(recipes)), f.is_copy, *f.method) for f in found]
    return from_tuples(rows, _MATCH_COLUMNS)[places], list(recipes)


def _work(runs: pl.DataFrame, numbers: pl.Series, recipes: list[rules.Recipe]) -> pl.DataFrame:
    needs_names = pl.Series([recipe != rules.Recipe() for recipe in recipes], dtype=pl.Boolean).gather(
        numbers
    )
    names = work.signatures(runs.select(pl.when(needs_names).then("parameters")).to_series())
    rows = runs.select("parameters", "tensors", "precision", number=numbers, names=names).with_row_index(
        "row"
    )
    kinds, places = distinct(rows, ["number", "names"])
    groups = rows.with_columns(kind=places).partition_by("kind") if len(kinds) > 1 else [rows][: len(kinds)]
    parts = [
        part
        for group, (number, signature) in zip(groups, kinds.iter_rows(), strict=True)
        for part in work.describe(group, recipes[number], signature)
    ]
    schema = _ALWAYS | {"row": pl.UInt32, "dataset_table": pl.String}
    found = pl.concat([*parts, pl.DataFrame(schema=schema)], how="diagonal")
    return (found.sort("row") if len(parts) > 1 else found).drop("row")


@lru_cache(maxsize=1024)
def _framework(environment: str | None) -> tuple[str | None, str | None]:
    stated = orjson.loads(environment or "{}").get("software", {}).get("framework", {})
    return stated.get("name"), stated.get("version")
