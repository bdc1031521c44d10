"""Makes a snapshot's files: copies the tables while others may write, and hides private text in them."""

import random
import time
from collections.abc import Collection
from dataclasses import replace

import pyarrow as pa

from pipeline.errors import StoreError
from pipeline.records import privacy
from pipeline.store import parquet
from pipeline.store.arrays import among, are_in, fingerprints_of, with_column
from pipeline.store.backends.objects import for_each
from pipeline.store.columns import (
    FLAT_TABLES,
    GPUS,
    IMPLEMENTATIONS,
    INDEX,
    INPUTS,
    MEASUREMENTS,
    REFERENCES,
    REJECTS,
    RESOURCES,
    RUNS,
    SAMPLES,
    SEGMENT_TABLES,
    SHARD_TABLES,
    TEXT,
    TUNING_PICKS,
    WITHDRAWALS,
    Table,
)
from pipeline.store.parquet import SHARED, Part
from pipeline.store.receipts import Log
from pipeline.store.rows import Convert
from pipeline.store.segments import OWN_REFERENCES, state_of
from pipeline.store.shard import Shard
from pipeline.store.shared import COMPANIONS, FIRST
from pipeline.store.store import FIRST_SHARD, Store
from pipeline.store.survey import ShardState, Survey, state_in

_ATTEMPTS = 50
_JSON_COLUMNS = ("parameters", "environment_metadata", "options", "settings", "context")


def copy_tables(store: Store, convert: Convert, folder: str, only: Collection[str]) -> None:
    """Copies each shard, or `only` these, as it stands between two of its writes."""
    copied: dict[str, int] = {}  # by shard, the last receipt that its copy reflects

    def is_to_copy(shard: str, head: int) -> bool:
        """Whether a shard is not yet copied, or must be again because runs have moved to or from it since."""
        if only and shard not in (FIRST_SHARD, *only):
            return False
        return shard not in copied or any(
            receipt.moved_from or any(each.shard != shard for each in receipt.inputs)
            for receipt in Log(store.objects, shard).between(copied[shard], head)
        )

    while shards := [shard for shard, head in store.shards().items() if is_to_copy(shard, head)]:
        copied |= {shard: _copy_shard(store, convert, folder, shard) for shard in shards}
    # Shared files only grow. So they are copied last, and `resources` after the tables made from it.
    with store.objects.lock(SHARED):
        for tables in (COMPANIONS, [RESOURCES]):
            keys = [part.key(table) for part in store.shared.parts() for table in tables]
            _copy(store, folder, [FIRST.key(GPUS), *keys], {})


def _copy_shard(store: Store, convert: Convert, folder: str, name: str) -> int:
    versions: dict[str, str] = {}
    marker, log = Part(name).key(INPUTS), Log(store.objects, name)
    for failures in range(_ATTEMPTS):
        with Shard(store, name, convert) as shard:
            file, version = store.table_files.whole(INPUTS, Part(name))
            if file is None or file.seq != log.head():
                shard.catch_up()
                file, version = store.table_files.whole(INPUTS, Part(name))
            segments = [Part(name, number) for number in state_in(file).segments]
            keys = [part.key(table) for part in segments for table in (*SEGMENT_TABLES, INDEX)]
            _copy(store, folder, [*keys, *(Part(name).key(table) for table in SHARD_TABLES)], versions)
            if (version, file.seq if file else 0) == (store.objects.version(marker), head := log.head()):
                return head
        time.sleep(random.uniform(0, 0.02 * failures))  # the store has no locks
    raise StoreError(f"{store.location} kept changing. Make the snapshot when the writes are done.")


def _copy(store: Store, folder: str, keys: list[str], copied: dict[str, str]) -> None:
    """Copies the files whose versions differ from those in `copied`, and updates that."""
    versions = zip(keys, for_each(store.objects, store.objects.version, keys), strict=True)
    changed = {key: version for key, version in versions if version and version != copied.get(key)}
    store.objects.copy({key: f"{folder}/{key}" for key in changed})
    copied |= changed


def leave_out_private(store: Store, folder: str, collections: Collection[str]) -> Survey:
    """Rewrites the copied files that hold private text, or rows of other collections than `collections`."""
    copy = _Copy(store, folder, collections)
    survey = copy.store.survey()
    if faults := survey.gaps or [f"{key} is damaged. Run kledger rebuild." for key in survey.unreadable]:
        raise StoreError(f"the store is incomplete, so no snapshot was made: {faults[0]}")
    for part in copy.store.table_files.parts(INPUTS):
        copy.edit_shard(part.shard, survey)
    copy.edit_shared(survey)
    return replace(copy.store.survey(), lagging=[])


class _Copy:
    """A snapshot in the making."""

    def __init__(self, store: Store, folder: str, collections: Collection[str]) -> None:
        self.store = Store(f"{store.location}/{folder}")
        self._original, self._folder = store, folder
        self._collections = pa.array(collections, TEXT) if collections else None

    def edit_shard(self, shard: str, survey: Survey) -> None:
        inputs = [each for each in survey.inputs if each.shard == shard]
        is_mixed = self._collections is not None and any(
            not len(self._chosen(pa.table({"collection": [name]}))) for name in {i.collection for i in inputs}
        )
        # What came from a public source is not searched, as it may be millions of runs.
        local = {part for each in inputs if not each.context.is_public for part in each.parts}
        states = {part: state for part, state in survey.segments.items() if part.shard == shard}
        used = []
        for part in states:
            for table in (REJECTS, WITHDRAWALS):
                self._edit(table, part, self._chosen(self._read(table, part)))
            if is_mixed or part in local:
                runs = self._edit(RUNS, part, self._chosen(self._read(RUNS, part)))
                states[part] = state_of(runs, states[part].seq, len(runs), lends=states[part].lends)
                used += [runs[name].unique() for name in OWN_REFERENCES]
                for table in (MEASUREMENTS, SAMPLES):
                    self._edit(table, part, among(self._read(table, part), "run_digest", runs["run_digest"]))
        for part in states if is_mixed or local else ():
            for table in (RESOURCES, IMPLEMENTATIONS):
                rows = self._read(table, part)
                digests = pa.chunked_array(used, TEXT) if is_mixed else rows[0]
                self._edit(table, part, among(rows, table.columns[0].name, digests))
        self._edit(TUNING_PICKS, Part(shard), self._chosen(self._read(TUNING_PICKS, Part(shard))))
        # The rest of a shard's state is left out, as it has the paths of removed files.
        state = ShardState(segments={part.segment: each for part, each in states.items()})
        self._edit(INPUTS, Part(shard), self._chosen(self._read(INPUTS, Part(shard))), state.encode())

    def edit_shared(self, survey: Survey) -> None:
        used = None
        if self._collections is not None:
            files = self.store.table_files
            used = self.store.shared.used_by(files.rows(RUNS, part, REFERENCES) for part in survey.segments)
        for table in (RESOURCES, *FLAT_TABLES):
            for part in (part for part in self.store.table_files.parts(table) if part.is_shared):
                rows = self._read(table, part)
                self._edit(
                    table, part, rows if used is None else rows.filter(are_in(fingerprints_of(rows[0]), used))
                )

    def _chosen(self, rows: pa.Table) -> pa.Table:
        return rows if self._collections is None else among(rows, "collection", self._collections)

    def _read(self, table: Table, part: Part) -> pa.Table:
        """Reads a copied file, and remembers it for the `_edit` that must follow."""
        if (file := self.store.table_files.whole(table, part)[0]) is None:
            raise StoreError(
                f"{self._original.location}/{part.key(table)} is damaged, so no snapshot was made. "
                "Run kledger rebuild."
            )
        self._file = file
        return file.rows

    def _edit(self, table: Table, part: Part, rows: pa.Table, state: bytes = b"{}") -> pa.Table:
        """Writes the rows without private text. If nothing changes, the file stays a link to the store's."""
        clean = _without_private(rows)
        if clean is not rows or len(rows) != len(self._file.rows) or state != self._file.state:
            data = parquet.encode(table, clean, self._file.seq, state)
            self._original.objects.put({f"{self._folder}/{part.key(table)}": data})
        return clean


def _without_private(rows: pa.Table, within: str = "") -> pa.Table:
    """The rows with private text hidden, or the same object if they have none.

    `collection` is left as it is, since it decides the shard. `snapshots.take` checks it.
    """
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        is_searched = len(rows) and name != "collection" and not name.endswith("digest")
        if is_searched and (clean := _column_without_private(within + name, column)) is not column:
            rows = with_column(rows, name, clean)
    return rows


def _column_without_private(name: str, column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    import polars as pl

    if pa.types.is_struct(column.type):
        fields = pa.Table.from_struct_array(column)
        return (
            column if (clean := _without_private(fields, f"{name}.")) is fields else clean.to_struct_array()
        )
    if column.type == pa.map_(TEXT, TEXT):
        entries = pl.Series(column).map.entries().explode(empty_as_null=False).struct.unnest()
        pairs = (entries["key"] + "=" + entries["value"]).unique()
        if privacy.column_to_pass_on(pairs) is pairs:
            return column
        maps = [own and [(k, privacy.value_to_pass_on(k, v)) for k, v in own] for own in column.to_pylist()]
        return pa.array(maps, column.type)
    if column.type != TEXT:
        return column
    texts = pl.Series(column)
    if name == "manifest":
        cleaned = privacy.manifests_to_pass_on(texts)
    else:
        cleaned = privacy.column_to_pass_on(texts, is_json=name in _JSON_COLUMNS)
    return column if cleaned is texts else cleaned.to_arrow(compat_level=pl.CompatLevel.oldest()).cast(TEXT)
