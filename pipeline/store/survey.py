"""What a store holds, from one look at every shard's `inputs` file and log."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

import msgspec
from msgspec import Struct

from pipeline.records.context import Context
from pipeline.store.parquet import Part, TableFile
from pipeline.store.receipts import Receipt, shard_of


class StoredInput(Struct, frozen=True, rename={"id": "input_id", "digest": "input_digest"}):
    """A row of `inputs`."""

    id: str
    digest: str | None
    origin: str
    name: str
    format: str | None
    reader_version: int | None
    collection: str
    options: Mapping[str, str]
    settings: Mapping[str, str]
    context: Context
    entries: int
    runs: int
    picks: int
    rejects: int
    error: str | None
    receipt: int
    ingested_at: datetime
    modified_at: datetime | None
    copied_from: str | None
    moved: bool | None
    segment: int
    segments: int | None  # None in a snapshot of store format 2
    kept_rows: str | None

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> Self:
        parsed = {name: msgspec.json.decode(row[name]) for name in ("options", "settings", "context")}
        return msgspec.convert({**row, **parsed}, cls)

    @property
    def shard(self) -> str:
        return shard_of(self.collection)

    @property
    def parts(self) -> list[Part]:
        return [Part(self.shard, self.segment + number) for number in range(self.segments or 1)]


class SegmentState(Struct):
    """What a writer must know of a segment without opening it."""

    seq: int = 0  # the receipt as of which it was last written
    size: int = 0  # see `rows.size_of`
    collections: list[str] = []
    first_id: str = ""  # the range of its runs' external ids
    last_id: str = ""
    lends: bool = False  # it holds resources that only other segments use
    # The `dataset_table` and `gpu_name` of its runs. None in a snapshot of store format 2.
    kinds: list[tuple[str, str | None]] | None = None


class ShardState(Struct):
    """Bookkeeping that lives in the footer of a shard's `inputs` file."""

    unbundled: set[str] = set()  # collections whose bundles lag their runs
    removed: dict[str, list[str | None]] = {}  # withdrawn digests by origin
    flags_as_of: dict[str, str] = {}  # by collection
    gaps: dict[str, str] = {}  # keys of unreadable files in raw/, by the input or receipt that needs them
    segments: dict[int, SegmentState] = {}
    undoing: Receipt | None = None  # must be in the log before anything more is applied: see `Shard.abandon`

    def encode(self) -> bytes:
        return msgspec.json.encode(msgspec.to_builtins(self, str_keys=True, order="sorted"))


def state_in(inputs: TableFile | None) -> ShardState:
    return msgspec.json.decode(inputs.state, type=ShardState) if inputs else ShardState()


@dataclass
class Survey:
    location: str
    heads: dict[str, int] = field(default_factory=dict)  # the number of each shard's last receipt
    inputs: list[StoredInput] = field(default_factory=list)  # oldest first
    removed: dict[str, list[str | None]] = field(default_factory=dict)  # withdrawn digests by origin
    unbundled: set[str] = field(default_factory=set)  # collections
    segments: dict[Part, SegmentState] = field(default_factory=dict)
    lagging: list[str] = field(default_factory=list)  # shards whose tables are behind their log
    damaged: list[str] = field(default_factory=list)  # shards that lack a table, or rows of one
    unreadable: list[str] = field(default_factory=list)  # keys of table files that are missing or damaged
    gaps: list[str] = field(default_factory=list)  # why the tables may lack runs; empty if they are whole
    lost_blobs: set[str] = field(default_factory=set)  # the digests among those gaps
