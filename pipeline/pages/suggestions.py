"""Suggests questions to ask of a store, and values for their arguments. Answers do not depend on it."""

from collections.abc import Iterator
from itertools import pairwise
from math import log2
from typing import Any, NamedTuple

import orjson
import polars as pl

from pipeline.catalogue.operations import KERNELBENCH, OTHER, operations
from pipeline.questions.best.finding import Matches, Search
from pipeline.questions.keys import work_field
from pipeline.questions.run_sources import RunSource
from pipeline.questions.runs import version_order

_RUNS_SAMPLED = 30_000
_USUAL_SIZE = 12  # as a power of two
col = pl.col


class Shapes(NamedTuple):
    values: dict[str, list[str]]  # by dimension or parameter, and `precision`
    example: dict[str, Any]  # the arguments of `best` for a shape that was measured
    curve: str | None  # a size along which that shape was swept


def shapes_of(source: RunSource, operation: str) -> Shapes:
    """An operation's measured shapes, from a sample of its runs. Raises LedgerError if it has none."""
    found = Matches.of(source, Search(operation, (), {}, None))
    listed = operations()[found.operation] if found.operation else None
    sizes = [work_field(name) for name in listed.dimensions] if listed else [col("parameters")]
    runs = found.runs.filter(col("latency_ns") > 0, ~col("suspect"), *[col("level").is_null()] * (not listed))
    rows = runs.select(*sizes, precision=work_field("dtype")).head(_RUNS_SAMPLED).collect(engine="streaming")
    if not listed and len(rows):
        parameters = [orjson.loads(text or "{}") | {"precision": dtype} for text, dtype in rows.rows()]
        rows = pl.DataFrame(parameters, infer_schema_length=None, strict=False)
    rows = rows.select(
        each for each in rows if each.count() and not each.dtype.is_nested() and not each.dtype.is_float()
    )
    values = {each.name: each.drop_nulls().unique().sort().cast(pl.String).to_list() for each in rows}
    numbers = [each.name for each in rows if each.dtype.is_integer() and each.n_unique() > 1]
    curve = (
        listed.curve
        if listed and listed.curve in numbers
        else max(numbers, key=lambda name: len(values[name]), default=None)
    )
    example = {}
    for name in sorted(values, key=lambda name: (name != "precision", name == curve)):
        counts = dict(rows[name].value_counts().rows())
        example[name] = value = max(
            sorted(counts, key=str), key=lambda each: (counts[each] > max(counts.values()) / 2, _merit(each))
        )
        rows = rows.filter(col(name).eq_missing(value))
    where = {
        name: "none" if example[name] is None else orjson.dumps(example[name]).decode().strip('"')
        for name in values
        if name != "precision"
    }
    return Shapes(
        values, {"operation": operation, "precision": example.get("precision"), "where": where}, curve
    )


def _merit(value: object) -> float:
    """How good a value is as an example. Most sweeps have bf16, and powers of two near 4096."""
    if type(value) is not int or value < 1:
        return value in ("bf16", None)
    return -abs(log2(value) - _USUAL_SIZE) - 100 * (value.bit_count() > 1)


def held_operations(source: RunSource) -> list[str]:
    """The operations that have runs, those of the catalogue first."""
    held = {table for table, _ in source.kinds} - {KERNELBENCH, OTHER}
    return [*(name for name in operations() if name in held), *sorted(held - operations().keys())]


class Release(NamedTuple):
    collection: str
    framework: str
    version: str
    runs: int

    @property
    def selector(self) -> str:
        return f"{self.collection}[framework={self.framework},framework_version={self.version}]"


def releases(source: RunSource) -> list[Release]:
    """The versions of each framework in each public collection, oldest first."""
    named = source.census.filter(
        col("collection").is_in(list(source.public)), col("dataset_table") != KERNELBENCH
    )
    rows = (
        named.group_by("collection", "framework", "framework_version")
        .agg(col("runs").sum())
        .drop_nulls()
        .rows()
    )
    return sorted(map(Release._make, rows), key=lambda each: (*each[:2], version_order(each.version)))


def upgrades(source: RunSource) -> Iterator[tuple[Release, Release]]:
    """Pairs each version with the next, skipping any with under a tenth of the runs of the largest."""
    every = releases(source)
    for key in dict.fromkeys(each[:2] for each in every):
        own = [each for each in every if each[:2] == key]
        full = [each for each in own if 10 * each.runs > max(other.runs for other in own)]
        yield from pairwise(full)
