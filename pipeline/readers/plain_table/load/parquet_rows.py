"""The rows of a Parquet file, whose few bytes can stand for very many cells."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.errors import MAX_FILE_BYTES, InputError, too_large
from pipeline.readers.file import InputFile
from pipeline.readers.parsing.encoding import unpacked_limit
from pipeline.readers.plain_table.load.chunks import Chunks, remembered
from pipeline.readers.plain_table.load.grid import (
    MAX_COLUMNS,
    Column,
    Grid,
    Indexes,
    as_column,
    check_cells,
    numbered_names,
    out_of_proportion,
    text_column,
)
from pipeline.readers.plain_table.load.json_rows import as_text

PARQUET = b"PAR1"
MAX_PARQUET_CELLS = 20_000_000

_ROWS_ALWAYS_ALLOWED = 20_000
_BYTES_ALWAYS_ALLOWED = 16 * 2**20
_ROWS_A_BYTE = 2
_ROWS_AT_A_TIME = 65_536
_SHARED_PREFIXES = "DELTA_BYTE_ARRAY"


def parquet_names(data: bytes) -> list[str]:
    with _blaming_the_data():
        return list(_flat(pq.ParquetFile(pa.BufferReader(data)).schema_arrow.empty_table()).column_names)


def parquet_grid(file: InputFile) -> Grid:
    places, chunks = remembered(file, PARQUET, lambda: _loaded(file.data))

    def load_rows(rows: Indexes | None, wanted: Sequence[str]) -> dict[str, pl.Series]:
        cells = chunks.cells([places[name] for name in wanted if name in places], rows)
        return {name: cells[places[name]] for name in wanted if name in places}

    def load(name: str) -> Column | None:
        return as_column(load_rows(None, [name])[name]) if name in places else None

    def positions(rows: Indexes) -> pl.Series:
        return "row " + pl.Series(rows + 1).cast(pl.String)

    return Grid(list(places), chunks.size, load, positions, nested=True, load_rows=load_rows)


def _loaded(data: bytes) -> tuple[dict[str, str], Chunks]:
    """The name that each field has among the chunks, and those."""
    with _blaming_the_data():
        parquet = pq.ParquetFile(pa.BufferReader(data))
        groups = [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]
        stored = [group.column(index) for group in groups for index in range(group.num_columns)]
        if sum(group.total_byte_size for group in groups) > MAX_FILE_BYTES:
            raise too_large("unpacked, the file")
        if sum(chunk.num_values for chunk in stored) > MAX_PARQUET_CELLS:
            raise InputError(f"it has over {MAX_PARQUET_CELLS:,} cells. Split it.", "too_large")
        _check_proportion(data, parquet, stored)
        names = numbered_names(_flat(parquet.schema_arrow.empty_table()).column_names)
        if len(names) > MAX_COLUMNS:
            raise InputError(f"it has over {MAX_COLUMNS:,} columns: it is no table of results.", "malformed")
        chunks = Chunks()
        for batch in parquet.iter_batches(_ROWS_AT_A_TIME, use_threads=False):
            batch.validate(full=True)
            columns = _flat(pa.table(batch)).columns
            chunks.add(
                pl.DataFrame([_as_text(column).alias(str(place)) for place, column in enumerate(columns)])
            )
    return {name: str(place) for place, name in enumerate(names) if name}, chunks


def _check_proportion(data: bytes, parquet: Any, chunks: list[Any]) -> None:
    check_cells(sum(chunk.num_values for chunk in chunks), len(data))
    if parquet.metadata.num_rows > (rows := max(_ROWS_ALWAYS_ALLOWED, _ROWS_A_BYTE * len(data))):
        raise out_of_proportion(f"over {rows:,} rows", len(data))
    room = limit = max(_BYTES_ALWAYS_ALLOWED, unpacked_limit(len(data)))
    too_much = out_of_proportion(f"over {limit:,} bytes of values", len(data))
    leaves = [parquet.schema.column(index) for index in range(len(parquet.schema))]
    widths = {leaf.path: leaf.length or 0 for leaf in leaves}
    room -= sum(widths[chunk.path_in_schema] * chunk.num_values for chunk in chunks)
    if room < 0 or sum(chunk.total_uncompressed_size for chunk in chunks) > limit:
        raise too_much
    # Text is measured before it is expanded: as a dictionary, or else a few rows at a time.
    prefixed = [chunk for chunk in chunks if _SHARED_PREFIXES in chunk.encodings]
    longest = max((chunk.total_uncompressed_size for chunk in prefixed), default=1)
    texts = {leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"}
    coded = texts - {chunk.path_in_schema for chunk in chunks if any("DELTA" in e for e in chunk.encodings)}
    measured = pq.ParquetFile(pa.BufferReader(data), read_dictionary=list(coded))
    batch_rows = max(1, min(_ROWS_AT_A_TIME, limit // max(longest, 1)))
    for group in range(parquet.num_row_groups if texts else 0):
        for batch in measured.iter_batches(batch_rows, [group], use_threads=False):
            if (room := room - sum(map(_text_bytes, batch.columns))) < 0:
                raise too_much


def _text_bytes(array: Any) -> int:
    kind = array.type
    if pa.types.is_dictionary(kind) and _is_text(kind.value_type):
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    if pa.types.is_struct(kind):
        return sum(map(_text_bytes, array.flatten()))
    if pa.types.is_nested(kind):
        return _text_bytes(array.values)
    return int(array.nbytes) if _is_text(kind) else 0


def _is_text(kind: Any) -> bool:
    return any(word in str(kind) for word in ("string", "binary")) and not pa.types.is_nested(kind)


def _flat(table: Any) -> Any:
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def _as_text(column: Any) -> pl.Series:
    if pa.types.is_nested(column.type) or pa.types.is_null(column.type):
        return pl.Series(text_column([as_text(value) for value in column.to_pylist()]))
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    kind = column.type
    if pa.types.is_duration(kind):
        texts = pl.Series(column.cast(pa.int64())).cast(pl.String) + f" {kind.unit}"
    elif (
        pa.types.is_timestamp(kind)
        or pa.types.is_float32(kind)
        or pa.types.is_integer(kind)
        or "string" in str(kind)
    ):
        # As text, 1.23 stays 1.23, and nanoseconds need no pandas.
        texts = pl.Series(column.cast(pa.string())).str.strip_chars()
    else:
        coded = column.combine_chunks().dictionary_encode(null_encoding="encode")
        texts = pl.Series(text_column(list(map(as_text, coded.dictionary.to_pylist())))).gather(
            np.asarray(coded.indices)
        )
    return texts.fill_null("")


@contextmanager
def _blaming_the_data() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, OverflowError, ValueError) as error:
        message = f"the Parquet data is cut off or damaged ({error}). Copy the file again."
        raise InputError(message, "truncated") from None
