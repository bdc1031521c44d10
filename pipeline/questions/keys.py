"""The two keys that every question uses: the work that a run did, and the method that timed it.

Runs with the same work compete. Their times may be compared unless their methods are known to differ.
"""

import polars as pl

from pipeline.catalogue.operations import dimensions, operations

# The columns of `runs.load` that make up each key. `task` is the work without its types and version.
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
    """A hash of the work: an operation's dimensions, a KernelBench problem, or a name and parameters."""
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
    """A hash that is equal for repeated measurements of one benchmark, of which the newest counts."""
    return pl.struct("line", "task", "spelling", "implementation", "model", "sample_id", *CONDITIONS).hash()


def series() -> pl.Expr:
    """A hash that is equal for the runs of one series, over commits or a framework's versions."""
    inputs = pl.when(~col("is_versioned")).then("workload")
    same = ("line", *WORK, "spelling", "lineage", "model", "sample_id", "gpu_name", "family", *METHOD)
    return pl.struct(*same, inputs, "time_statistic").hash()
