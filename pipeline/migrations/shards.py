"""Migrates one shard: its receipts, its segments, and last its `inputs`, which marks it done."""

from contextlib import suppress
from typing import Any

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from pipeline.errors import RawFileError, StoreError
from pipeline.ingestion.convert import read_one
from pipeline.migrations import old_readers, table_mappings, tables
from pipeline.records.resource import ResourceText
from pipeline.store.backends.objects import Conflict
from pipeline.store.columns import INPUTS
from pipeline.store.parquet import Part
from pipeline.store.receipts import LOST, Input, Log, Receipt, receipt_key
from pipeline.store.rows import Converted
from pipeline.store.store import Store
from pipeline.store.survey import StoredInput, state_in


def migrate_shard(store: Store, shard: str) -> None:
    with store.objects.lock(shard):
        while True:
            with suppress(Conflict):  # where the store has no locks, another command may be at it too
                return _migrate(store, shard)


def _migrate(store: Store, shard: str) -> None:
    inputs, version = store.table_files.whole(INPUTS, Part(shard))
    if inputs and inputs.columns == INPUTS.schema.names:
        return
    log = _Receipts(store, shard)
    for seq, source in log.live():
        with suppress(RawFileError):
            log.amend(seq, table_mappings.with_mapping(store, source))
    if inputs is None:  # recovery makes the tables from raw/
        return

    def read(row: dict[str, Any]) -> Converted:
        source = log.input(row["receipt"], row["input_id"])
        return read_one(source, store.blobs.content_of(source))

    state = state_in(inputs)
    if tables.is_of_format_1(inputs):
        tables.migrate_format_1(store, shard, inputs, state, read)
    known: dict[str, ResourceText] = {}
    for number, segment in state.segments.items():
        with suppress(StoreError):  # `verify` reports a damaged file of resources
            tables.derive_again(store, Part(shard, number), segment, known)
    rows = [row | {"segment": row["segment"] or 0, "segments": 1} for row in inputs.rows.to_pylist()]
    stored = list(map(StoredInput.from_row, rows))
    old_readers.flag_early_evaluations(store, stored)
    keeper = old_readers.RowKeeper(store, stored, lambda each: log.input(each.receipt, each.id))
    for row, each in zip(rows, stored, strict=True):
        with suppress(RawFileError):  # `verify` reports it
            log.amend(each.receipt, source := keeper.kept_if_read_differently(each))
            row |= {"kept_rows": source.kept_rows, "context": msgspec.json.encode(source.context).decode()}
    store.table_files.replace(
        INPUTS, Part(shard), pa.Table.from_pylist(rows, INPUTS.schema), inputs.seq, version, state.encode()
    )


class _Receipts:
    """A shard's log, whose inputs can be amended."""

    def __init__(self, store: Store, shard: str) -> None:
        self._store, self._shard, log = store, shard, Log(store.objects, shard)
        self._receipts: dict[int, Receipt] = {each.seq: each for each in log.between(0, log.head())}

    def live(self) -> list[tuple[int, Input]]:
        """The inputs that are not withdrawn, each with the number of its receipt."""
        found: dict[str, tuple[int, Input]] = {}
        for seq, receipt in self._receipts.items():
            for key in receipt.withdrawn:
                found.pop(key, None)
            for source in receipt.inputs:
                found.setdefault(source.id, (seq, source))
        return list(found.values())

    def input(self, seq: int, input_id: str) -> Input:
        if (receipt := self._receipts.get(seq)) is None or receipt.action == LOST:
            raise RawFileError(self._store.location, receipt_key(self._shard, seq))
        return next(source for source in receipt.inputs if source.id == input_id)

    def amend(self, seq: int, source: Input) -> None:
        receipt = self._receipts[seq]
        if source not in receipt.inputs:
            inputs = tuple(source if each.id == source.id else each for each in receipt.inputs)
            self._receipts[seq] = receipt = replace(receipt, inputs=inputs)
            Log(self._store.objects, self._shard).rewrite(receipt)
