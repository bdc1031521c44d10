"""A table file: plain Parquet, whose footer holds the store's bookkeeping and checksums."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.store import checksums
from pipeline.store.columns import INDEX, RUNS, Table

SHARED = "shared"  # takes the place of a shard in the names of files that belong to none

_KEY = re.compile(rf"(?:tables/)?\w+/([0-9a-f]{{2}}|{SHARED})(?:_(\d{{6}}))?\.parquet")
_STATE = "kledger.state"
ROW_GROUP = 32_768
_INDEX_ROW_GROUP = 4096  # the index is sorted, so a look-up reads one group


class TableFile(NamedTuple):
    rows: pa.Table
    seq: int  # the last receipt that it reflects
    state: bytes  # JSON
    columns: list[str]  # as it was written. `rows` has nulls for any that it lacks
    checksum: bytes


class Part(NamedTuple):
    """Names one segment of a shard, which has one file in each table."""

    shard: str
    segment: int = 0

    @property
    def is_shared(self) -> bool:
        return self.shard == SHARED

    def key(self, table: Table) -> str:
        name = f"{self.shard}_{self.segment:06d}" if self.segment else self.shard
        return f"{folder_of(table)}/{name}.parquet"


def folder_of(table: Table) -> str:
    return INDEX.name if table is INDEX else f"tables/{table.name}"


def part_of(key: str) -> Part | None:
    """None for a file that the store did not name."""
    match = _KEY.fullmatch(key)
    return Part(match[1], int(match[2] or 0)) if match else None


def encode(table: Table, rows: pa.Table, seq: int, state: bytes = b"{}") -> bytes:
    return _encode(table, rows, seq, state) if len(rows) else _encode_empty(table, seq, state)


@lru_cache(maxsize=64)
def _encode_empty(table: Table, seq: int, state: bytes) -> bytes:
    return _encode(table, table.empty, seq, state)


def _encode(table: Table, rows: pa.Table, seq: int, state: bytes) -> bytes:
    repeating = [column.name for column in table.columns if not column.unique]
    repeating += [f"{column.name}.{field.name}" for column in table.columns for field in column.fields]
    # With this filter, a join from `workloads` passes over the row groups that lack its digest.
    bloom = {"workload_digest": {"ndv": max(min(len(rows), ROW_GROUP), 1), "fpp": 0.05}}
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        table.schema,
        compression="zstd",
        use_dictionary=repeating,
        write_statistics=[*repeating, "external_id", "prefix"],
        bloom_filter_options=bloom if table is RUNS else None,
        write_page_checksum=True,
        store_schema=False,
    ) as writer:
        group = _INDEX_ROW_GROUP if table is INDEX else ROW_GROUP
        if len(rows):  # some readers fail on a row group with no rows
            writer.write_table(rows, row_group_size=group)
        places = checksums.placeholders(table.schema.names, -(-len(rows) // group))
        writer.add_key_value_metadata({"seq": str(seq), _STATE: state, **places})
    return checksums.filled(sink.getvalue())


def decode(table: Table, data: bytes, columns: Sequence[str] | None = None) -> TableFile | None:
    """Reads a whole file's bytes. None if they do not match its checksum."""
    return _read(table, _open(pa.BufferReader(data)), columns, None) if checksums.is_intact(data) else None


def read_columns(
    table: Table, source: Any, columns: Sequence[str] | None, groups: Sequence[int] | None = None
) -> TableFile:
    """Reads, and checks, only these columns. Damage raises OSError."""
    _require_sound(source, table.schema.names if columns is None else columns, groups)
    return _read(table, _open(source), columns, groups)


def _read(
    table: Table, file: pq.ParquetFile, columns: Sequence[str] | None, groups: Sequence[int] | None
) -> TableFile:
    footer, written = file.metadata.metadata, file.schema_arrow.names
    wanted = table.schema.names if columns is None else columns
    present = [name for name in wanted if name in written]
    rows = file.read_row_groups(range(file.num_row_groups) if groups is None else groups, present, False)
    fields = [table.schema.field(name) for name in wanted]
    arrays = [rows[f.name] if f.name in written else pa.nulls(len(rows), f.type) for f in fields]
    rows = pa.Table.from_arrays(arrays, schema=pa.schema(fields))
    state, checksum = footer[_STATE.encode()], footer[checksums.OF_FILE.encode()]
    return TableFile(rows, int(footer[b"seq"]), state, written, checksum)


def has_prefix_between(source: Any, least: int, greatest: int) -> bool:
    """Whether a file of the index has a prefix in this range. Reads only the row groups that may."""
    _require_sound(source, [])
    file = _open(source)
    ranges = (file.metadata.row_group(n).column(0).statistics for n in range(file.num_row_groups))
    groups = [n for n, held in enumerate(ranges) if not held or (held.min <= greatest and least <= held.max)]
    _require_sound(source, ["prefix"], groups)
    prefixes = file.read_row_groups(groups, use_threads=False)[0].to_numpy()
    return bool(((least <= prefixes) & (prefixes <= greatest)).any())


def dictionary_of(source: Any, column: str) -> pa.Array:
    _require_sound(source, [column])
    file = _open(source, read_dictionary=[column])
    chunks = file.read([column], use_threads=False)[0].chunks
    return pa.chunked_array([chunk.dictionary for chunk in chunks], pa.string()).unique()


def _require_sound(source: Any, columns: Sequence[str], groups: Sequence[int] | None = None) -> None:
    if not checksums.are_sound(source, columns, groups):
        raise OSError("the file is damaged")


def _open(source: Any, read_dictionary: list[str] | None = None) -> pq.ParquetFile:
    # With `pre_buffer`, a thread of Arrow's reads `source` and frees the bytes later. That takes the GIL,
    # and so aborts the process if Python has begun to exit by then.
    return pq.ParquetFile(source, read_dictionary=read_dictionary, pre_buffer=False)
