"""The two keys, defined once: the same work, and measured the same way.

Runs with one work key are rivals. Their times may be divided unless their methods are known to differ.
"""

import polars as pl

from pipeline.catalogue.operations import dimensions, operations

# What `runs.load` gives for each part of the two keys. `task` is the work apart from its types and version.
WORK = ("task", "types", "problem_digest")
METHOD = ("timer", "launch", "cache", "scope")
# The work's types, with where and how it was timed. An unknown one agrees with any value.
CONDITIONS = ("gpu_name", "types", "family", *METHOD)

col = pl.col


def work_field(field: str) -> pl.Expr:
    return col("work").struct.field(field)


def is_catalogued() -> pl.Expr:
    return col("dataset_table").is_in(list(operations()))


def shape() -> pl.Expr:
    """An operation of the catalogue with its dimensions."""
    return pl.struct(work_field(name) for name in ("operation", *dimensions())).hash()


def task() -> pl.Expr:
    """An operation's dimensions; or a KernelBench problem; or else a problem's name and parameters."""
    numbered = pl.struct("level", "problem_id", pl.when(col("problem_id").is_null()).then("problem"))
    named = pl.struct(pl.coalesce("problem", "workload_digest"), "parameters", work_field("settings"))
    return (
        pl.when(col("level").is_not_null())
        .then(numbered.hash())
        .when(is_catalogued())
        .then(shape())
        .otherwise(named.hash())
    )


def types() -> pl.Expr:
    """`bf16`, with any type that its name does not imply: `bf16 kv=fp8`, `int4_wo fp16×int4`."""
    activation, weight, kv = (work_field(f"{name}_dtype") for name in ("activation", "weight", "kv"))
    return pl.concat_str(
        work_field("dtype"),
        pl.when(weight != activation).then(activation + "×" + weight),
        pl.when(kv != activation).then("kv=" + kv),
        separator=" ",
        ignore_nulls=True,
    ).replace("", None)


def benchmark() -> pl.Expr:
    """Equal for measurements of one thing, of which the newest stands.

    `line` is a collection, or one branch.
    """
    return pl.struct("line", "task", "spelling", "implementation", "model", "sample_id", *CONDITIONS).hash()


def series() -> pl.Expr:
    """Equal for the measurements of one thing that may be set beside each other, over commits or versions."""
    inputs = pl.when(~col("is_versioned")).then("workload")
    same = ("line", *WORK, "spelling", "lineage", "model", "sample_id", "gpu_name", "family", *METHOD)
    return pl.struct(*same, inputs, "time_statistic").hash()
