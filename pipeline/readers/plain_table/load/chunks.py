"""A large table's cells, compressed some rows at a time, so that they take less memory than their file."""

import io
from collections.abc import Callable, Sequence
from threading import Lock
from typing import Any, TypeVar

import numpy as np
import polars as pl
from cachetools import LRUCache
from numpy.typing import NDArray

from pipeline.readers.file import InputFile

Loaded = TypeVar("Loaded")

_BYTES_UNPACKED = 16 * 2**20
_LEAST_REMEMBERED = 64 * 1024
_remembered = LRUCache[tuple[object, ...], Any](1)
_lock = Lock()


class Chunks:
    """Columns of text. A chunk need not have every column."""

    def __init__(self) -> None:
        self.size = 0
        self._starts: list[int] = []
        self._chunks: list[tuple[pl.DataFrame | bytes, set[str]]] = []
        self._bytes = 0

    def add(self, cells: pl.DataFrame) -> None:
        self._starts.append(self.size)
        self.size += len(cells)
        self._bytes += int(cells.estimated_size()) + 16 * len(cells) * cells.width
        if self._bytes > _BYTES_UNPACKED:
            cells.write_parquet(packed := io.BytesIO(), compression_level=1, statistics=False)
            self._chunks.append((packed.getvalue(), set(cells.columns)))
        else:
            self._chunks.append((cells, set(cells.columns)))

    def cells(self, names: Sequence[str], rows: NDArray[np.int64] | None = None) -> pl.DataFrame:
        """`rows` are in order. Null where a chunk lacks a column."""
        found, ends = [pl.DataFrame(schema=dict.fromkeys(names, pl.String))], [*self._starts[1:], self.size]
        for (chunk, own), start, end in zip(self._chunks, self._starts, ends, strict=False):
            wanted = None if rows is None else rows[slice(*rows.searchsorted([start, end]))] - start
            if wanted is not None and not len(wanted):
                continue
            frame = pl.DataFrame(height=end - start)
            if present := [name for name in names if name in own]:
                frame = (
                    pl.DataFrame([chunk[name] for name in present])
                    if isinstance(chunk, pl.DataFrame)
                    else pl.read_parquet(chunk, columns=present)
                )
            if absent := [name for name in names if name not in own]:
                frame = frame.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
            found.append(frame if wanted is None or len(wanted) == len(frame) else frame[wanted])
        return pl.concat(found, how="diagonal", rechunk=True)


def remembered(file: InputFile, key: object, load: Callable[[], Loaded]) -> Loaded:
    """A large file is loaded when it is admitted, and again when it is read. This spares the second time."""
    if len(file.data) < _LEAST_REMEMBERED:
        return load()
    identity = hash(file.data), len(file.data), repr(key)
    with _lock:
        if identity not in _remembered:
            _remembered.clear()
            _remembered[identity] = load()
        loaded: Loaded = _remembered[identity]
    return loaded
