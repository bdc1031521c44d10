"""Small operations on Arrow tables, and on digests as numbers."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


def with_column(rows: pa.Table, name: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    return rows.set_column(rows.schema.get_field_index(name), name, values)


def among(rows: pa.Table, column: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    wanted = pc.is_in(rows[column], values)
    return rows if pc.all(wanted).as_py() else rows.filter(wanted)  # a filter copies every row


def not_among(rows: pa.Table, column: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    return rows.filter(pc.invert(pc.is_in(rows[column], values))) if len(values) else rows


def first_of_each(rows: pa.Table, column: str) -> pa.Table:
    distinct = rows[column].unique()
    return rows if len(distinct) == len(rows) else rows.take(pc.index_in(distinct, rows[column]))


def counts_of(values: pa.Array | pa.ChunkedArray) -> Counter[str]:
    return Counter({each["values"]: each["counts"] for each in pc.value_counts(values).to_pylist()})


def prefixes_of(digests: pa.Array | pa.ChunkedArray) -> NDArray[np.uint32]:
    """The first 32 bits of each digest, which is what the index keeps."""
    return _as_numbers(digests, len("sha256:"), np.dtype(np.uint32))


def fingerprints_of(hashes: pa.Array | pa.ChunkedArray) -> NDArray[np.uint64]:
    """64 bits of each digest or key, as an integer."""
    return _as_numbers(hashes, -17, np.dtype(np.uint64))


def _as_numbers(hashes: pa.Array | pa.ChunkedArray, start: int, kind: np.dtype[Any]) -> NDArray[Any]:
    if not len(hashes):
        return np.empty(0, kind)
    width = 2 * kind.itemsize
    digits = pc.binary_slice(hashes.cast(pa.binary()), start, start + width).cast(pa.binary(width))
    joined = digits.combine_chunks() if isinstance(digits, pa.ChunkedArray) else digits
    text = joined.buffers()[1].to_pybytes()[: width * len(hashes)]
    return np.frombuffer(bytes.fromhex(text.decode()), kind.newbyteorder(">")).astype(kind)


def are_in(values: NDArray[Any], ordered: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether each value is in the sorted array `ordered`."""
    if not len(ordered):
        return np.zeros(len(values), bool)
    return np.asarray(ordered.take(ordered.searchsorted(values), mode="clip") == values)
