"""Which runs a receipt withdraws. They are listed in a blob before it is committed, so `rebuild` has them."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from pipeline.records.canonical import digest_bytes
from pipeline.store import parquet
from pipeline.store.arrays import among, are_in, fingerprints_of, with_column
from pipeline.store.columns import RUNS, TEXT, TIME, WITHDRAWALS
from pipeline.store.contents import segments_in
from pipeline.store.parquet import Part
from pipeline.store.receipts import Input, Receipt
from pipeline.store.segments import Segments
from pipeline.store.store import Store

_FROM_RUNS = [name for name in WITHDRAWALS.schema.names if name in RUNS.schema.names]


def listed(
    segments: Segments,
    gone: Sequence[Mapping[str, Any]],
    arriving: Sequence[Input],
    remaining: Iterable[pa.Table],
) -> Iterable[tuple[int, pa.Table]]:
    """Rows of `withdrawals` for each segment that loses runs. `gone` are rows of `inputs`.

    `remaining` are the runs of the inputs that stay or arrive, in the order of reading. Those are not lost.
    """
    keys, digests = [np.empty(0, np.uint64)], [np.empty(0, np.uint64)]
    for runs in remaining:
        keys.append(fingerprints_of(runs["measurement_key"]))
        digests.append(fingerprints_of(runs["run_digest"]))
    staying = np.sort(np.concatenate(digests)[np.unique(np.concatenate(keys), return_index=True)[1]])
    by_origin = {origin: each.id for each in arriving for origin in (each.copied_from, each.origin)}
    # A fetched file's origin names its commit.
    by_name = {(each.collection, each.name): each.id for each in arriving if each.context.is_public}

    def successor(row: Mapping[str, Any]) -> str | None:
        return by_origin.get(row["origin"]) or by_name.get((row["collection"], row["name"]))

    for number in sorted({number for row in gone if row["runs"] for number in segments_in(row)}):
        own = [row for row in gone if number in segments_in(row)]
        ids = pa.array([row["input_id"] for row in own], TEXT)
        runs = among(next(segments.read(RUNS, [number], _FROM_RUNS)), "input_id", ids)
        if len(runs := runs.filter(~are_in(fingerprints_of(runs["run_digest"]), staying))):
            of_input = pc.index_in(runs["input_id"], ids)
            columns = {name: runs[name] for name in _FROM_RUNS} | {
                "origin": pa.array([row["origin"] for row in own], TEXT).take(of_input),
                "replaced_by": pa.array(map(successor, own), TEXT).take(of_input),
            }
            arrays = [columns.get(each.name, pa.nulls(len(runs), each.type)) for each in WITHDRAWALS.columns]
            yield number, pa.table(arrays, schema=WITHDRAWALS.schema)


def listed_again(store: Store, shard: str, receipt: Receipt, segments: Iterable[int]) -> Receipt:
    """The receipt, with its lists for these segments remade from their rows of `withdrawals`, if any."""
    blobs = dict(receipt.withdrawn_runs)
    for number in segments:
        file = store.table_files.whole(WITHDRAWALS, Part(shard, number))[0]
        rows = among(file.rows if file else WITHDRAWALS.empty, "receipt", pa.array([receipt.seq]))
        blobs.pop(number, None)
        if len(rows):
            blobs[number] = digest_bytes(blob := encode(rows))
            store.blobs.put({blobs[number]: blob})
    return replace(receipt, withdrawn_runs=blobs)


def encode(rows: pa.Table) -> bytes:
    return parquet.encode(WITHDRAWALS, rows, 0)


def read(blob: bytes, receipt: Receipt) -> pa.Table:
    """The rows of `withdrawals` in one of a receipt's blobs."""
    rows = parquet.read_columns(WITHDRAWALS, pa.BufferReader(blob), None).rows
    when = pa.scalar(datetime.fromisoformat(receipt.written_at), TIME)
    for name, value in (("action", receipt.action), ("withdrawn_at", when), ("receipt", receipt.seq)):
        rows = with_column(rows, name, pa.repeat(value, len(rows)))
    return rows
