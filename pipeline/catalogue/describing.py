"""Applies the catalogue to a frame of runs, whether they are being ingested or are stored."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import orjson
import polars as pl

from pipeline.catalogue import rules, work
from pipeline.catalogue.bounds import LEAST_FLOPS, LEAST_LAUNCH_NS, with_bounds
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
# Edits to the parameters of a run that is only bounded. `4K` is 4,000 or 4,096, so it is at least 4,000.
_AT_LEAST = {
    r'":"(\d{1,6})[kK]"': '":${1}000',
    r'":"(\d{1,6})M"': '":${1}000000',
    r'"(?:sizes?|problem_size|dims|mnk)":("\d+x)': '"shape":${1}',
}
col = pl.col


def describe(runs: pl.DataFrame) -> pl.DataFrame:
    """Returns each run's work, method, bounds and rates, and in `doubts` the flags that follow from them.

    A dimension gets a column only if some run has it. `x`, `curve`, `kind` and `limit` are for the checks
    that follow, such as those of `sweeps`.
    """
    runs = runs.select(NEEDED)
    matches, recipes = _rule_matches(runs)
    found = _with_least_flops(_work(runs, matches["recipe"], recipes), runs, matches["recipe"], recipes)
    described = with_bounds(runs.hstack(found).hstack(matches.drop("recipe")))
    time, framework = (
        col("latency_ns"),
        by_row(runs.select("environment"), _framework, name=pl.String, of=pl.String),
    )
    doubts = {
        Flag.BELOW_MEMORY_FLOOR: time < col("floor_ns"),
        Flag.BELOW_LAUNCH_TIME: time < LEAST_LAUNCH_NS,
        Flag.ABOVE_COMPUTE_PEAK: col(LEAST_FLOPS) / time / 1e3 > col("limit"),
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
    ).drop(*NEEDED, "name", "is_copy", "is_empty", LEAST_FLOPS)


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


def why_undescribed(runs: pl.DataFrame) -> pl.Series:
    """For each run in `other` that names an operation of the catalogue, what keeps it from being one.

    `runs` have `dataset_table`, `source`, `problem`, `parameters`, `settings` and `precision`.
    """

    def as_parameters(settings: str | None) -> str:
        pairs = (pair.partition("=") for pair in (settings or "").split())
        return orjson.dumps(
            {key: int(text) if text.isdecimal() and len(text) < 16 else text for key, _, text in pairs}
        ).decode()

    is_other = col("dataset_table") == OTHER
    runs = runs.select(
        *(pl.lit(None, pl.String).alias(name) for name in ("tensors", *rules.DETAILS) if name != "precision"),
        col("source", "precision").cast(pl.String),
        pl.when(is_other).then(col("problem", "parameters", "settings").cast(pl.String)),
    )
    # A dataset has a run's parameters only as its settings.
    runs = runs.with_columns(col("parameters").fill_null(by_value(runs["settings"], as_parameters)))
    matches, recipes = _rule_matches(runs)
    why = pl.repeat(None, len(runs), dtype=pl.String, eager=True).alias("undescribed")
    for part in _by_plan(work.why_undescribed, runs, matches["recipe"], recipes):
        why.scatter(part["row"], part["why"])
    return why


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


def _with_least_flops(
    found: pl.DataFrame, runs: pl.DataFrame, numbers: pl.Series, recipes: list[rules.Recipe]
) -> pl.DataFrame:
    """Adds the FLOPs that bound each run. A run that names an operation may have them and no description."""
    found = found.with_columns(col(f"{WORK}flops").alias(LEAST_FLOPS))
    names_one = pl.Series([bool(recipe.operations) for recipe in recipes], dtype=pl.Boolean).gather(numbers)
    if (rows := (names_one & found["dataset_table"].is_null()).arg_true()).is_empty():
        return found
    parameters = col("parameters")
    for pattern, replacement in _AT_LEAST.items():
        parameters = parameters.str.replace_all(pattern, replacement)
    lenient = [recipe._replace(at_least=True) for recipe in recipes]
    least = _work(runs[rows].with_columns(parameters), numbers[rows], lenient).rename(
        {f"{WORK}flops": LEAST_FLOPS}
    )
    return found.with_columns(
        found[name].clone().scatter(rows, least[name]) for name in (LEAST_FLOPS, *TYPE_COLUMNS.values())
    )


def _work(runs: pl.DataFrame, numbers: pl.Series, recipes: list[rules.Recipe]) -> pl.DataFrame:
    parts = _by_plan(work.describe, runs, numbers, recipes)
    schema = _ALWAYS | {"row": pl.UInt32, "dataset_table": pl.String}
    found = pl.concat([*parts, pl.DataFrame(schema=schema)], how="diagonal")
    return (found.sort("row") if len(parts) > 1 else found).drop("row")


def _by_plan(
    apply: Callable[[pl.DataFrame, rules.Recipe, str | None], Iterator[pl.DataFrame]],
    runs: pl.DataFrame,
    numbers: pl.Series,
    recipes: list[rules.Recipe],
) -> list[pl.DataFrame]:
    """Calls `apply` for each group of runs that share a recipe and the names of their parameters."""
    needs_names = pl.Series([recipe != rules.Recipe() for recipe in recipes], dtype=pl.Boolean).gather(
        numbers
    )
    names = work.signatures(runs.select(pl.when(needs_names).then("parameters")).to_series())
    rows = runs.select("parameters", "tensors", "precision", number=numbers, names=names).with_row_index(
        "row"
    )
    kinds, places = distinct(rows, ["number", "names"])
    groups = rows.with_columns(kind=places).partition_by("kind") if len(kinds) > 1 else [rows][: len(kinds)]
    return [
        part
        for group, (number, signature) in zip(groups, kinds.iter_rows(), strict=True)
        for part in apply(group, recipes[number], signature)
    ]


@lru_cache(maxsize=1024)
def _framework(environment: str | None) -> tuple[str | None, str | None]:
    stated = orjson.loads(environment or "{}").get("software", {}).get("framework", {})
    return stated.get("name"), stated.get("version")
