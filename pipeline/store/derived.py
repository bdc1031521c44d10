"""The columns and flags of `runs` and `measurements` that follow from the others."""

from collections.abc import Callable, Collection, Mapping
from functools import lru_cache

import orjson
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.catalogue import gpus, sweeps
from pipeline.catalogue.bounds import L2_SPEEDUP
from pipeline.catalogue.describing import NEEDED, describe, flags_where
from pipeline.catalogue.flags import DERIVED_FLAGS, SUSPECT_FLAGS
from pipeline.catalogue.rules import sources_with_details
from pipeline.catalogue.work import WORK
from pipeline.gpu.findings import VARIED_COMPARATOR
from pipeline.gpu.weak_problems import weak_problems
from pipeline.records.frames import by_row, by_value
from pipeline.records.observation import Flag, Status
from pipeline.records.privacy import column_without_private
from pipeline.records.resource import ResourceText
from pipeline.records.units import standard_of
from pipeline.store import flat
from pipeline.store.arrays import with_column
from pipeline.store.columns import DERIVED, REAL, RUNS, TEXT, Table
from pipeline.store.shared import as_rows

_FLAGS = {"flags": pl.List(pl.String), "suspect": pl.Boolean, "below_memory_floor": pl.Boolean}
_OF_A_STORED_RUN = (
    *("input_id", "observed_at", "commit", "branch", "model", "labels", "role", "status", "problem_digest"),
    *("run_digest", "external_id", "workload_digest", "environment_digest", "implementation_digest"),
)
col = pl.col


def with_flags(runs: pl.DataFrame, measurements: pa.Table, owners: pl.Series) -> pl.DataFrame:
    """Merges each run's own `flags` with the catalogue's `doubts`, and sets `suspect`.

    `measurements` must have standard units. `owners` has the row of each measurement's run.
    """
    conditions = _of_weak_problems(runs) | _of_stated_rates(runs, measurements, owners)
    texts = runs.select("flags", flags_where(conditions, "doubts").alias("doubts"))
    return runs.with_columns(by_row(texts, _final, **_FLAGS))


@lru_cache(maxsize=1024)
def _final(own: str, doubts: str) -> tuple[list[str], bool, bool]:
    """A run's `flags`, `suspect` and `below_memory_floor`.

    An imported derived flag stays only if it holds.
    """
    flags = [flag for flag in own.split() if flag not in DERIVED_FLAGS]
    flags += [flag for flag in DERIVED_FLAGS if flag in doubts.split()]
    return flags, any(flag in SUSPECT_FLAGS for flag in flags), Flag.BELOW_MEMORY_FLOOR in flags


def _of_weak_problems(runs: pl.DataFrame) -> dict[Flag, pl.Expr]:
    if not runs["problem_digest"].count():
        return {}
    known, digest = weak_problems(), col("problem_digest")
    is_correct = col("status").is_in([Status.PASSED, Status.INCOMPLETE_EVIDENCE])
    weak = digest.is_in(list(known)) & col("role").ne_missing("baseline") & is_correct
    varied = col("manifest").str.contains(f'"comparator":"{VARIED_COMPARATOR}"', literal=True)
    is_constant = digest.is_in([key for key, found in known.items() if found.constant_output])
    return {Flag.PROBLEM_WEAK: weak, Flag.WORK_UNPROVEN: weak & (is_constant | ~varied)}


def _of_stated_rates(runs: pl.DataFrame, measurements: pa.Table, owners: pl.Series) -> dict[Flag, pl.Expr]:
    """Flags rates that the GPU cannot reach in any precision, since a stated rate does not name its own."""
    if not {"tflops", "gb_per_s"}.intersection(measurements["standard_unit"].unique().to_pylist()):
        return {}
    stated = pl.DataFrame(measurements.select(["standard_unit", "standard_value"])).with_columns(row=owners)

    def highest(unit: str) -> pl.Expr:
        own = stated.filter(standard_unit=unit).group_by("row").agg(col("standard_value").max())
        return pl.lit(pl.zeros(len(runs), eager=True).scatter(own["row"], own["standard_value"]))

    def limits(name: str | None) -> tuple[float | None, float | None]:
        gpu = gpus.resolve(name or "")
        return gpu.highest_limit, gpu.memory_bandwidth and gpu.memory_bandwidth * L2_SPEEDUP / 1e9

    most = by_row(runs.select("gpu"), limits, tflops=pl.Float64, gb_per_s=pl.Float64)
    untimed_product = col("latency_ns").is_null() & (col(f"{WORK}operation") == "gemm")
    return {
        Flag.ABOVE_COMPUTE_PEAK: untimed_product & (highest("tflops") > col("limit")),
        Flag.IMPOSSIBLE_RATE: (highest("tflops") > most["tflops"]) | (highest("gb_per_s") > most["gb_per_s"]),
    }


def derived_again(
    runs: pa.Table, measurements: pa.Table, find: Callable[[Collection[str]], Mapping[str, ResourceText]]
) -> pa.Table:
    """Stored runs with their derived columns computed again. `find` gives resources by their digests."""
    names = [name for name in dict.fromkeys((*NEEDED, *_OF_A_STORED_RUN)) if name in runs.column_names]
    frame = pl.DataFrame(
        runs.select([*names, *["manifest"] * (runs["problem_digest"].null_count < len(runs))])
    )

    def from_spec(digests: pl.Series, *keys: str) -> pl.Series:
        found = find(digests.drop_nulls().unique().to_list())
        specs = {digest: orjson.loads(text)["spec"] for digest, (_, text) in found.items()}
        parts = {digest: spec.get(keys[0]) if keys else spec for digest, spec in specs.items()}
        return by_value(
            digests, lambda digest: orjson.dumps(parts[digest]).decode() if parts.get(digest) else None
        )

    # Looking up the millions of workloads of the sources that the catalogue describes would add nothing.
    is_described = col("source").is_in(["aiconfigurator", "aiter"])
    cases = frame.select(pl.when(~is_described).then("workload_digest")).to_series()
    versioned = frame.filter(col("source").is_in(sources_with_details()))["implementation_digest"].unique()
    versions = pl.DataFrame(flat.implementations(as_rows(dict(find(versioned.to_list())))))
    frame = frame.with_columns(
        col("flags").list.join(" "),
        # Format 2 stored these whole layers under the name of their kernel.
        problem=pl.coalesce(
            col("external_id").str.extract(r"^aiconfigurator-.*?/(wideep_\w+_mla)/"), "problem"
        ),
        input="input_id",
        labels=col("labels").map.entries(),
        tensors=from_spec(cases, "tensors"),
        environment=from_spec(frame["environment_digest"]),
        version=col("implementation_digest").replace_strict(
            versions["implementation_digest"], versions["version"], default=None, return_dtype=pl.String
        ),
    )
    # The catalogue makes slugs of these, in which a home folder could no longer be found.
    frame = frame.with_columns(map(column_without_private, frame.select("problem", "gpu")))
    frame = frame.hstack(describe(frame))
    frame = sweeps.with_findings(frame, sweeps.findings(sweeps.points_of(frame)))
    owners = pl.Series(pc.index_in(measurements["run_digest"], runs["run_digest"]))
    known = owners.is_not_null()
    frame = with_flags(frame, measurements.filter(known.to_arrow()), owners.filter(known))
    derived = as_arrow(RUNS, frame.select(name for name in frame.columns if name.split(".")[0] in DERIVED))
    for name in DERIVED:
        runs = with_column(runs, name, derived[name])
    return runs


def as_arrow(table: Table, frame: pl.DataFrame) -> pa.Table:
    """A frame as rows of `table`. A missing column is null, and `work.m` is the field `m` of `work`."""
    if not len(frame):
        return table.empty
    present = [column for column in frame if column.name.split(".")[0] in table.names and column.count()]
    given = pl.DataFrame(present).to_arrow(compat_level=pl.CompatLevel.oldest())
    columns = dict(zip(given.column_names, given.columns, strict=True))

    arrays = [_array(columns, field.name, field.type, len(frame)) for field in table.schema]
    return pa.Table.from_arrays(arrays, schema=table.schema)


def _array(columns: Mapping[str, pa.ChunkedArray], name: str, kind: pa.DataType, rows: int) -> pa.Array:
    if pa.types.is_struct(kind):
        fields = [_array(columns, f"{name}.{field.name}", field.type, rows) for field in kind]
        return pa.StructArray.from_arrays(fields, fields=list(kind))
    if name not in columns:
        return pa.nulls(rows, kind)
    column = columns[name].cast(kind)
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def with_standard_units(measurements: pa.Table) -> pa.Table:
    pairs = pc.binary_join_element_wise(measurements["metric"], measurements["unit"], " ")
    distinct = pairs.unique()
    standards = [standard_of(*pair.split(" ")) or (None, None) for pair in distinct.to_pylist()]
    units, scales = (
        pa.array([each[part] for each in standards], kind).take(pc.index_in(pairs, distinct))
        for part, kind in enumerate((TEXT, REAL))
    )
    measurements = with_column(measurements, "standard_unit", units)
    return with_column(measurements, "standard_value", pc.multiply(measurements["value"], scales))
