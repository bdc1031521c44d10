"""The checksums in a table file's footer.

One covers the whole file. Another covers the footer, which lists one more for each column of each row group,
so that a question checks only what it reads. Parquet's own page checksums would not do: they leave out the
footer and the pages' headers, and neither Polars nor DuckDB looks at them.
"""

import io
from collections.abc import Collection, Iterable, Iterator
from hashlib import sha256
from itertools import groupby
from typing import IO

import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

OF_FILE = "kledger.sha256"

_OF_FOOTER, _OF_COLUMNS = "kledger.footer", "kledger.columns"
_BLANKS = {OF_FILE: b"0" * 64, _OF_FOOTER: b"0" * 16}
_BETWEEN = ""  # stands for the bytes that belong to no column, such as Bloom filters
_WIDEST_RANGE = [2**32, 2**32, 2**32]

Ranges = dict[str, list[list[int]]]  # by column: the start, end and checksum of each row group


def placeholders(columns: Iterable[str], row_groups: int) -> dict[str, bytes]:
    """Footer entries that reserve room for the checksums, which `filled` then writes."""
    widest = {name: [_WIDEST_RANGE] * row_groups for name in columns if row_groups}
    widest[_BETWEEN] = [_WIDEST_RANGE] * (row_groups + 1)
    listed = b"{}".ljust(len(orjson.dumps(widest)))
    return {_OF_COLUMNS: listed, _OF_FOOTER: _BLANKS[_OF_FOOTER], OF_FILE: _BLANKS[OF_FILE]}


def filled(written: pa.Buffer) -> bytes:
    """The file with its checksums in place. One that covers itself is computed over its placeholder."""
    data, view = bytearray(written), memoryview(written)
    footer = len(data) - _footer_length(data)
    ranges: Ranges = {}
    for name, start, end in _spans(pq.read_metadata(pa.BufferReader(written)), footer):
        ranges.setdefault(name, []).append([start, end, _checksum(view[start:end])])
    start, listed = _columns_start(data), orjson.dumps(ranges)
    data[start : start + len(listed)] = listed
    data[_place(data, _OF_FOOTER)] = xxh3_64_hexdigest(data[footer:]).encode()
    data[_place(data, OF_FILE)] = sha256(data).hexdigest().encode()
    return bytes(data)


def is_intact(data: bytes) -> bool:
    """Whether the whole file matches its checksum."""
    place, view = _place(data, OF_FILE), memoryview(data)
    checksum = sha256(view[: place.start])
    checksum.update(_BLANKS[OF_FILE])
    checksum.update(view[place.stop :])
    return checksum.hexdigest().encode() == data[place]


def are_sound(file: IO[bytes], columns: Collection[str], row_groups: Collection[int] | None = None) -> bool:
    """Whether the footer and these columns match their checksums. Raises OSError."""
    size = file.seek(0, io.SEEK_END)
    length = _footer_length(_read(file, max(size - 8, 0), size))
    footer = bytearray(_read(file, size - length, size) if length <= size else b"")
    stated = footer[_place(footer, _OF_FOOTER)]
    for key, blank in _BLANKS.items():
        footer[_place(footer, key)] = blank
    if xxh3_64_hexdigest(footer).encode() != stated:  # as in a file of store format 2
        return is_intact(_read(file, 0, size))
    start = _columns_start(footer)
    ranges: Ranges = orjson.loads(footer[start : footer.index(b"}", start) + 1])
    wanted = [
        each
        for name in ranges.keys() & columns
        for group, each in enumerate(ranges[name])
        if row_groups is None or group in row_groups
    ]
    # In order, as a bucket's file reads ahead.
    return all(
        _checksum(_read(file, start, end)) == checksum
        for start, end, checksum in sorted([*wanted, *ranges[_BETWEEN]])
    )


def _spans(metadata: pq.FileMetaData, footer: int) -> Iterator[tuple[str, int, int]]:
    """The byte range of each column chunk and of each gap between them, up to the footer."""
    done = 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        chunks = map(group.column, range(group.num_columns))
        for name, own in groupby(chunks, lambda chunk: chunk.path_in_schema.partition(".")[0]):
            fields = list(own)
            start = fields[0].dictionary_page_offset or fields[0].data_page_offset
            if start > done:
                yield _BETWEEN, done, start
            yield name, start, (done := start + sum(field.total_compressed_size for field in fields))
    if done < footer:
        yield _BETWEEN, done, footer


def _checksum(data: bytes | memoryview) -> int:
    return xxh3_64_intdigest(data) % 2**32


def _read(file: IO[bytes], start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def _footer_length(data: bytes | bytearray) -> int:
    """The length of the footer, including the last eight bytes of the file."""
    return int.from_bytes(data[-8:-4], "little") + 8


def _place(data: bytes | bytearray, key: str) -> slice:
    # In Thrift, the key is followed by a field mark and the value's length.
    mark = key.encode() + bytes([0x18, length := len(_BLANKS[key])])
    start = data.rfind(mark) + len(mark)
    return slice(start, start + length)


def _columns_start(data: bytes | bytearray) -> int:
    start = data.rindex(_OF_COLUMNS.encode() + b"\x18") + len(_OF_COLUMNS) + 1
    while data[start] & 0x80:  # skips the length, which is a varint
        start += 1
    return start + 1
