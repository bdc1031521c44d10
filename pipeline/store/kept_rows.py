"""The rows of an input, kept as a blob because the installed reader would read its file differently.

A migration makes such blobs, so that `rebuild` gives what was stored and no old reader is needed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.records.observation import Pick
from pipeline.store import parquet
from pipeline.store.arrays import with_column
from pipeline.store.columns import MEASUREMENTS, REJECTS, RESOURCES, RUNS, SAMPLES, TEXT
from pipeline.store.receipts import Input
from pipeline.store.rows import Converted, Rows

_TABLES = {
    "runs": RUNS,
    "measurements": MEASUREMENTS,
    "samples": SAMPLES,
    "rejects": REJECTS,
    "own_resources": RESOURCES,
    "shared_resources": RESOURCES,
}


class _Encoded(msgspec.Struct):
    tables: dict[str, bytes]  # as Parquet
    picks: list[Pick]
    known_unread: int
    error: str | None


@dataclass(eq=False)
class KeptRows(Converted):
    tables: dict[str, pa.Table] = field(default_factory=dict)  # by their names in `Rows`

    def encode(self) -> bytes:
        tables = {name: parquet.encode(table, self.tables[name], 0) for name, table in _TABLES.items()}
        return msgspec.msgpack.encode(_Encoded(tables, self.picks, self.known_unread, self.error))

    @classmethod
    def decode(cls, source: Input, data: bytes) -> "KeptRows":
        """The rows in a blob, as those of `source`, which may be a copy of the input that they came from."""
        blob = msgspec.msgpack.decode(data, type=_Encoded)
        tables = {
            name: parquet.read_columns(_TABLES[name], pa.BufferReader(each), None).rows
            for name, each in blob.tables.items()
        }
        for name, column, value in (
            ("runs", "input_id", source.id),
            ("rejects", "input_id", source.id),
            ("rejects", "origin", source.origin),
        ):
            tables[name] = with_column(
                tables[name], column, pa.repeat(pa.scalar(value, TEXT), len(tables[name]))
            )
        kept = cls(source, picks=blob.picks, error=blob.error, known_unread=blob.known_unread, tables=tables)
        kept.sizes = [next(kept.slices()).size]
        return kept

    def slices(self) -> Iterator[Rows]:
        def owners(name: str) -> pa.Array:
            return pc.index_in(
                self.tables[name]["run_digest"], self.tables["runs"]["run_digest"]
            ).combine_chunks()

        yield Rows(
            **self.tables,
            measurement_owners=owners("measurements"),
            sample_owners=owners("samples"),
            evidence=[],
        )
