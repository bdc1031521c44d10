"""Gives the table files of earlier formats the current columns. Each keeps its `seq` and its values."""

from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import RawFileError, StoreError
from pipeline.records.resource import ResourceText
from pipeline.store import bundles, derived, flat
from pipeline.store.arrays import among, with_column
from pipeline.store.backends.objects import Conflict
from pipeline.store.columns import (
    ENVIRONMENTS,
    IMPLEMENTATIONS,
    INDEX,
    INPUTS,
    MEASUREMENTS,
    RESOURCES,
    RUNS,
    SAMPLES,
    SEGMENT_TABLES,
    TEXT,
    TIME,
    WITHDRAWALS,
    WORKLOADS,
    Table,
)
from pipeline.store.files import index_of
from pipeline.store.parquet import Part, TableFile
from pipeline.store.rows import Converted, size_of
from pipeline.store.segments import Segments, Unsound, kinds_in, state_of
from pipeline.store.shared import FIRST, by_digest, with_unique_names
from pipeline.store.store import Store
from pipeline.store.survey import SegmentState, ShardState
from pipeline.workers import Workers

_NEW_IN_FORMAT_2 = (IMPLEMENTATIONS, SAMPLES, WITHDRAWALS, INDEX)


def is_of_format_1(inputs: TableFile) -> bool:
    return "segment" not in inputs.columns


def has_format_1_files(store: Store) -> bool:
    """Whether some shard is still of format 1, as after an interrupted migration to format 2."""
    files = store.table_files.columns(INPUTS, store.table_files.parts(INPUTS), [])
    return any(is_of_format_1(file) for file in files if file)


def shards_largest_first(store: Store) -> list[str]:
    sizes = Counter(part.shard for part in store.table_files.parts(RUNS))
    return sorted(store.shards(), key=lambda shard: -sizes[shard])


def migrate_shared(store: Store, workers: Workers) -> None:
    """Gives operations unique names, and remakes the flat tables with the catalogue's names."""
    file, version = store.table_files.whole(RESOURCES, FIRST)
    if file and file.seq != len(file.rows):
        store.table_files.replace(RESOURCES, FIRST, with_unique_names(file.rows), len(file.rows), version)
    if not store.shared.unsound(check_bytes=False):  # else recovery makes them anew from raw/
        with suppress(StoreError):  # `verify` reports a damaged file
            store.shared.complete()
            remake = partial(_rename_in_flat_tables, store)
            workers.map("Naming workloads", remake, [(part,) for part in store.shared.parts()])


def _rename_in_flat_tables(store: Store, part: Part) -> None:
    with suppress(Conflict):  # another command has just done it
        store.shared.remake((WORKLOADS, ENVIRONMENTS), part)


def migrate_format_1(
    store: Store,
    shard: str,
    inputs: TableFile,
    state: ShardState,
    read: Callable[[dict[str, Any]], Converted],
) -> None:
    """Gives a shard of format 1 the tables, columns and state that it lacks.

    `read` converts an input, given its row of `inputs`.
    """
    part, listed = Part(shard), inputs.rows.to_pylist()
    files = {table: store.table_files.whole(table, part) for table in (*SEGMENT_TABLES, INDEX)}
    tables = {table: file.rows if file else table.empty for table, (file, _) in files.items()}
    runs, resources = tables[RUNS], tables[RESOURCES]
    state.segments = {0: state_of(runs, inputs.seq, size_of(len(runs), 0), lends=False)}
    if not all(file for table, (file, _) in files.items() if table not in _NEW_IN_FORMAT_2):
        return  # recovery finds that files are lacking, and makes them anew from raw/
    times = pa.array([row["ingested_at"] for row in listed], TIME)
    runs = with_column(
        runs, "ingested_at", times.take(pc.index_in(runs["input_id"], inputs.rows["input_id"]))
    )
    tables[MEASUREMENTS] = derived.with_standard_units(tables[MEASUREMENTS])
    tables |= {
        RUNS: derived.derived_again(runs, tables[MEASUREMENTS], store.resources),
        SAMPLES: _samples(runs, listed, read),
        IMPLEMENTATIONS: flat.implementations(resources),
        INDEX: index_of(runs["run_digest"], resources["digest"]),
    }
    for table, (file, version) in files.items():
        store.table_files.replace(table, part, tables[table], file.seq if file else inputs.seq, version)
    _rename_operations_in_bundles(store, shard, state)


def _samples(
    runs: pa.Table, inputs: list[dict[str, Any]], read: Callable[[dict[str, Any]], Converted]
) -> pa.Table:
    # Only a timing that was made from samples has percentiles.
    sampled = runs.select(["run_digest", "input_id"]).filter(pc.match_substring(runs["manifest"], '"p05":'))
    samples, ids = [SAMPLES.empty], set(sampled["input_id"].to_pylist())
    for row in (row for row in inputs if row["input_id"] in ids):
        own = among(sampled, "input_id", pa.array([row["input_id"]], TEXT))["run_digest"]
        with suppress(RawFileError):  # `verify` reports it, and `rebuild` gives the samples once it is mended
            samples += [among(rows.samples, "run_digest", own) for rows in read(row).slices()]
    return pa.concat_tables(samples)


def _rename_operations_in_bundles(store: Store, shard: str, state: ShardState) -> None:
    segments = Segments(store.table_files, shard, state.segments, store.shards()[shard])
    for collection in set(state.segments[0].collections) - state.unbundled:
        with suppress(StoreError, Unsound):
            packed = bundles.packed(store.shared, segments, collection, 0)
            bundles.synchronise(
                store.objects, collection, 0, packed, set(store.bundle_keys(collection)), False
            )


def derive_again(store: Store, part: Part, state: SegmentState, known: dict[str, ResourceText]) -> None:
    """Gives a segment's runs the catalogue's columns, and updates its state to match.

    `known` caches resources by digest, which spares the next segments a search of the whole store.
    """

    def find(digests: Collection[str]) -> dict[str, ResourceText]:
        if not known.keys() >= set(digests):
            own, _ = store.table_files.whole(RESOURCES, part)
            known.update(by_digest(among(own.rows, "digest", pa.array(digests, TEXT))) if own else {})
            known.update(store.resources(set(digests) - known.keys()))
        return {digest: known[digest] for digest in digests if digest in known}

    file, version = store.table_files.whole(RUNS, part)
    measurements, _ = store.table_files.whole(MEASUREMENTS, part)
    if file and measurements:
        if file.columns == RUNS.schema.names:
            runs = file.rows
        else:
            runs = derived.derived_again(file.rows, measurements.rows, find)
            store.table_files.replace(RUNS, part, runs, file.seq, version, file.state)
        state.kinds = kinds_in(runs)


def rewrite(store: Store, table: Table, part: Part, change: Callable[[pa.Table], pa.Table]) -> None:
    file, version = store.table_files.whole(table, part)
    if file:
        store.table_files.replace(table, part, change(file.rows), file.seq, version, file.state)
