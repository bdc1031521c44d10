"""The store as the rest of the package sees it. Only `pipeline.store` touches its objects."""

import os
import re
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import msgspec
import pyarrow as pa

from pipeline.errors import RawFileError, StoreError, UsageError
from pipeline.records.resource import ResourceText
from pipeline.store import blobs, bundles, parquet, receipts
from pipeline.store.arrays import among, prefixes_of
from pipeline.store.backends import open_objects
from pipeline.store.backends.objects import Conflict, Objects, for_each
from pipeline.store.columns import (
    INDEX,
    INPUTS,
    RESOURCES,
    RUNS,
    SEGMENT_TABLES,
    SHARD_TABLES,
    TABLES,
    TEXT,
    Table,
)
from pipeline.store.files import TableFiles
from pipeline.store.parquet import Part
from pipeline.store.receipts import Input, shard_of
from pipeline.store.shared import SharedResources, by_digest
from pipeline.store.survey import SegmentState, StoredInput, Survey, state_in

if TYPE_CHECKING:
    import polars as pl

__all__ = ["FORMAT_VERSION", "Location", "Part", "Store", "locate"]

FORMAT_VERSION = 3
FORMAT_KEY = "raw/format.json"
# A snapshot has this file, and no raw/.
CHECKSUMS_KEY = "SHA256SUMS"
RESTORE_SNAPSHOT = "Restore it from another copy of the snapshot."
ERASURE_KEY = ".kledger/erasure.json"
REPORT_KEY = "report.html"
DEFAULT_LOCATION = "data/store"
# This shard has files from the start, so that every table's glob matches even while the table is empty.
FIRST_SHARD = "00"

_FORMAT_TEXT = b'{"store":"kernel-ledger","format":%d}\n'
_MIGRATING_TEXT = b'{"store":"kernel-ledger","format":%d,"migrating":true}\n'
_GIT_IGNORE = b"# Written by Kernel Ledger. Delete this file to keep the store in git.\n*\n"
_FOLDER_NAMES_KEY = ".kledger/folder-names.json"

Location = str | os.PathLike[str] | None


def locate(location: Location = None) -> str:
    """The given place, else KLEDGER_STORE, else data/store."""
    return os.fspath(location or os.environ.get("KLEDGER_STORE") or DEFAULT_LOCATION)


class Erasure(msgspec.Struct, frozen=True):
    """The last `remove --erase`."""

    id: str = ""
    pending: list[str] = []  # ids of the inputs that are not yet wholly erased


class Files(NamedTuple):
    """A table's files, for Polars or DuckDB to read."""

    addresses: list[str]  # paths or URLs
    require_sound: Callable[[Collection[str]], None]  # call it with the columns that the engine reads


class Store:
    """Reads a store. Make one with `Store.open`, and write its tables through `Shard`."""

    def __init__(self, location: Location = None, objects: Objects | None = None) -> None:
        self.objects = objects or open_objects(locate(location))
        self._opening = uuid.uuid4().hex
        self.location = self.objects.location
        self.format = FORMAT_VERSION
        self.frozen = False  # it is a snapshot
        self.is_migrating = False  # it names the current format, but some files may be of an earlier one
        self.is_dry_run = objects is not None
        self.last_erasure = Erasure()  # as of its opening
        self.blobs = blobs.Blobs(self.objects)
        self.table_files = TableFiles(self.objects)
        self.shared = SharedResources(self.objects, self.table_files)

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker opens the store once for all the tasks of a command, and keeps its caches between them.
        return _reopen, (self.location, self._opening)

    @classmethod
    def open(cls, location: Location = None, *, create: bool = False) -> Self:
        store = cls(location)
        if not store.exists():
            if not create:
                raise StoreError(
                    f"there is no store at {store.location}. Run kledger run or kledger ingest first."
                )
            # Files there would be taken for strays and deleted. Another writer may be just ahead, though.
            keys = (key for folder in ("raw", "tables", "bundles") for key in store.objects.keys(folder))
            if (foreign := next(keys, None)) and not store.exists():
                raise StoreError(
                    f"{store.location} is not a store, as it lacks {FORMAT_KEY}, but it holds {foreign}. "
                    "Choose another place."
                )
            # The folder is hidden from git only if it holds nothing of the user's.
            folder = Path(store.location)
            if not store.objects.remote and all(each.name == ".kledger" for each in folder.glob("*")):
                store.objects.create(".gitignore", _GIT_IGNORE)
            store.objects.create(FORMAT_KEY, _FORMAT_TEXT % FORMAT_VERSION)
        return store

    @classmethod
    @contextmanager
    def for_dry_run(cls, location: Location) -> Iterator[Self]:
        """The store, or an empty one, with every write sent to a temporary folder."""
        from pipeline.store.backends.dry_run import Overlay

        with TemporaryDirectory(prefix="kledger-") as folder:
            store = cls(objects=Overlay(open_objects(locate(location)), open_objects(folder)))
            store.exists()
            yield store

    def exists(self) -> bool:
        """Whether there is a store or a snapshot here.

        Also reads its format, and raises StoreError if too new.
        """
        if (stored := self.objects.get(FORMAT_KEY)) is None:
            self.frozen = all(map(self.objects.version, (CHECKSUMS_KEY, Part(FIRST_SHARD).key(INPUTS))))
            if self.frozen:
                self.table_files.remedy = RESTORE_SNAPSHOT
            return self.frozen
        self.format = int(match[1]) if (match := re.search(rb'"format": ?(\d{1,9})', stored.data)) else 0
        if self.format > FORMAT_VERSION:
            raise StoreError(
                f"{self.location}/{FORMAT_KEY} names store format {self.format}, and this version of "
                f"Kernel Ledger reads up to format {FORMAT_VERSION}. Upgrade it."
            )
        self.is_migrating = stored.data == _MIGRATING_TEXT % self.format
        if not self.format or not (self.is_migrating or stored.data == _FORMAT_TEXT % self.format):
            raise RawFileError(self.location, FORMAT_KEY, missing=False)
        self.last_erasure = self.erasure()
        return True

    @property
    def may_lack_columns(self) -> bool:
        """Whether its tables may be those of format 2, which are read with nulls for the newer columns."""
        return self.frozen or self.format < FORMAT_VERSION

    def require_writable(self) -> None:
        if self.frozen:
            raise StoreError(f"{self.location} is a snapshot, which cannot be changed. Name a store instead.")
        if self.format < FORMAT_VERSION:
            raise StoreError(f"{self.location} is of store format {self.format}, and could not be migrated.")

    def name_format(self, *, migrating: bool) -> None:
        """Writes the current format into raw/format.json, after which earlier versions refuse the store."""
        self.objects.put({FORMAT_KEY: (_MIGRATING_TEXT if migrating else _FORMAT_TEXT) % FORMAT_VERSION})
        self.format, self.is_migrating = FORMAT_VERSION, migrating

    def shards(self) -> dict[str, int]:
        """Every shard, with the number of its last receipt."""
        tables = (RUNS, *SHARD_TABLES)  # its log may be lost
        with_tables = {part.shard: 0 for table in tables for part in self.table_files.parts(table)}
        return {FIRST_SHARD: 0} | with_tables | receipts.heads(self.objects)

    def survey(self) -> Survey:
        survey = Survey(self.location, heads := self.shards())
        files = for_each(self.objects, lambda shard: self.table_files.whole(INPUTS, Part(shard)), heads)
        present = set(self.objects.keys("tables"))  # after `inputs`, which a writer replaces last
        for shard, (file, version) in zip(heads, files, strict=True):
            state = state_in(file)
            segments = {Part(shard, number): each for number, each in state.segments.items()}
            expected = [part.key(table) for part in segments for table in SEGMENT_TABLES]
            expected += [Part(shard).key(table) for table in SHARD_TABLES]
            lacking = [key for key in expected if key not in present]
            lacking += [Part(shard).key(INPUTS)] * bool(version and not file)
            if version is None or (file and file.seq < heads[shard]):
                survey.lagging.append(shard)
            if (version and lacking) or any(map(self.is_sound, state.gaps.values())):
                survey.damaged.append(shard)
            survey.unreadable += lacking
            survey.inputs += map(StoredInput.from_row, file.rows.to_pylist() if file else ())
            survey.segments |= segments
            survey.unbundled |= state.unbundled
            survey.gaps += sorted({self._gap(owner, key) for owner, key in state.gaps.items()})
            survey.lost_blobs |= set(map(blobs.digest_in, state.gaps.values()))
            for origin, digests in state.removed.items():
                survey.removed.setdefault(origin, []).extend(digests)
        survey.inputs.sort(key=lambda stored: stored.ingested_at)
        return survey

    def _gap(self, owner: str, key: str) -> str:
        return (
            self.lost_withdrawals(key)
            if owner == blobs.digest_in(key)
            else str(RawFileError(self.location, key))
        )

    def lost_withdrawals(self, key: str) -> str:
        return f"{self.location}/{key}, a list of withdrawn runs, is missing or damaged. Run kledger rebuild."

    def erasure(self) -> Erasure:
        stored = self.objects.get(ERASURE_KEY)
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(stored.data if stored else b"", type=Erasure)
        return Erasure()

    def require_no_erasure(self) -> None:
        """Raises StoreError if an erasure has begun since the store was opened.

        It may have deleted blobs and resources that this command relies on.
        """
        if (erasure := self.erasure()).pending or erasure != self.last_erasure:
            raise StoreError(f"kledger remove --erase has run on {self.location} meanwhile. Run this again.")

    def is_sound(self, key: str) -> bool:
        """Whether a blob or a receipt is there and intact."""
        if key.startswith(blobs.PREFIX):
            return self.blobs.is_sound(blobs.digest_in(key))
        return bool((stored := self.objects.get(key)) and receipts.unseal(stored.data))

    def input(self, stored: StoredInput) -> Input:
        """The full record of a stored input, from its receipt."""
        return receipts.Log(self.objects, stored.shard).input(stored.receipt, stored.id)

    def machines(self, inputs: Collection[StoredInput]) -> dict[str, str]:
        """By id, the machine that each was ingested on, where its receipt says so."""
        ids, found = {each.id for each in inputs}, dict[str, str]()
        for shard, seq in {(each.shard, each.receipt) for each in inputs}:
            with suppress(RawFileError):
                sources = receipts.Log(self.objects, shard).read(seq).inputs
                found |= {each.id: each.machine for each in sources if each.id in ids and each.machine}
        return found

    def rows_of(self, table: Table, inputs: Sequence[StoredInput], columns: Sequence[str] = ()) -> pa.Table:
        """The rows that came from these inputs, read from their segments alone."""
        names = list(dict.fromkeys([*(columns or table.schema.names), "input_id"]))
        parts = {
            part
            for each in inputs
            for part in (each.parts if table in SEGMENT_TABLES else [Part(each.shard)])
        }
        own = pa.array([each.id for each in inputs], pa.string())
        found = (among(self.table_files.rows(table, part, names), "input_id", own) for part in sorted(parts))
        return pa.concat_tables([table.empty.select(names), *found])

    def _segments(self, shards: Collection[str]) -> Iterator[tuple[Part, SegmentState]]:
        parts = [Part(shard) for shard in sorted(shards)]
        for part, file in zip(
            parts, self.table_files.columns(INPUTS, parts, ["collection", "runs"]), strict=True
        ):
            yield from ((Part(part.shard, n), segment) for n, segment in state_in(file).segments.items())

    def parts_of(self, collections: Collection[str]) -> list[Part]:
        """The segments that have runs of these collections."""
        segments = self._segments(set(map(shard_of, collections)))
        return [
            part for part, segment in segments if any(name in collections for name in segment.collections)
        ]

    def parts_where(self, tables: Collection[str], gpus: Collection[str] | None = None) -> list[Part]:
        """The segments that may have runs of these tables of the dataset, on these GPUs."""
        return [
            part
            for part, each in self.segments().items()
            if (each.kinds is None and each.collections)
            or any(t in tables and (gpus is None or gpu in gpus) for t, gpu in each.kinds or ())
        ]

    def segments(self) -> dict[Part, SegmentState]:
        return dict(self._segments([part.shard for part in self.table_files.parts(INPUTS)]))

    def parts_with_id(self, start: str) -> list[Part]:
        """The segments that may hold a run whose external id starts so."""
        segments = self.segments().items()
        return [part for part, each in segments if each.first_id[: len(start)] <= start <= each.last_id]

    def parts_with_digest(self, start: str) -> list[Part]:
        """The files that may hold a run or a resource whose digest starts so."""
        least, greatest = prefixes_of(pa.array([start + fill * 8 for fill in "0f"], TEXT)).tolist()
        return self.table_files.may_hold_between(self.table_files.parts(RESOURCES), least, greatest)

    def table_keys(self, table: str) -> list[str]:
        return [part.key(TABLES[table]) for part in self._parts(table)]

    def _parts(self, table: str) -> list[Part]:
        if table not in TABLES:
            raise UsageError(f'"{table}" is not a table. The tables are {", ".join(TABLES)}.')
        return self.table_files.parts(TABLES[table])

    def files(self, table: str, parts: Collection[Part] | None = None) -> "Files":
        """A table's Parquet files, or its files among `parts`, with their footers checked."""
        if not (held := self._parts(table)):
            raise StoreError(f"{self.location}/tables/{table} is missing. {self.table_files.remedy}")
        chosen = held if parts is None else sorted(set(held).intersection(parts))
        files = Files(
            [self.objects.address(part.key(TABLES[table])) for part in chosen],
            partial(self.table_files.require_sound, TABLES[table], chosen),
        )
        files.require_sound([])
        return files

    def scan(
        self, table: str, *, collections: Collection[str] | None = None, parts: Collection[Part] | None = None
    ) -> "pl.LazyFrame":
        """A table as a lazy frame. Collecting it raises StoreError if a column that it needs is damaged.

        `collections` or `parts` choose the files to read, and do not filter the rows in them.
        """
        import polars as pl
        from polars.io.plugins import register_io_source

        files = self.files(table, parts if collections is None else self.parts_of(collections))
        empty = pl.DataFrame(TABLES[table].empty)
        if not files.addresses:
            return empty.lazy()

        def check(columns: list[str] | None, *_: object) -> Iterator[pl.DataFrame]:
            files.require_sound(empty.columns if columns is None else columns)
            return iter(())

        rows = pl.scan_parquet(
            files.addresses,
            glob=False,
            hive_partitioning=False,
            schema=empty.schema,
            missing_columns="insert",
            **self.objects.polars_options(),
        )
        # Polars tells each source of a union which columns the query needs. This one has no rows.
        return pl.concat([register_io_source(check, schema=empty.schema, is_pure=True), rows])

    def resources(self, digests: Collection[str]) -> dict[str, ResourceText]:
        """Those of these resources that the store holds."""
        found = by_digest(self.shared.find(pa.array(digests, TEXT)))
        if len(missing := pa.array(set(digests) - found.keys(), TEXT)):
            own = [part for part in self.table_files.parts(RESOURCES) if not part.is_shared]
            for part in self.table_files.may_hold(own, prefixes_of(missing)):
                found |= by_digest(
                    among(self.table_files.rows(RESOURCES, part, RESOURCES.schema.names), "digest", missing)
                )
        return found

    def table_versions(self) -> dict[str, str]:
        """The version of every table file, by key."""
        return self.objects.versions("tables")

    def require_sound_tables(self) -> None:
        for table in TABLES.values():
            for part in self.table_files.parts(table):
                if self.table_files.whole(table, part)[0] is None:
                    raise self.table_files.damaged(table, part)

    def derived_keys(self) -> list[str]:
        """The keys of all Parquet files and bundles, including any that the store did not write."""
        folders = ("tables", parquet.folder_of(INDEX))
        tables = [key for folder in folders for key in self.objects.keys(folder) if key.endswith(".parquet")]
        return tables + [key for key in self.objects.keys(bundles.PREFIX) if key.endswith(".json")]

    def bundle_keys(self, collection: str) -> list[str]:
        return [key for key in self.objects.keys(bundles.folder_of(collection)) if key.endswith(".json")]

    def update_folder_names(self, update: Callable[[dict[str, str]], dict[str, str]]) -> dict[str, str]:
        """Atomically updates the collection names that folders claim, so that all writers agree."""
        while True:
            with self.objects.lock("folder-names"), suppress(Conflict):
                stored, claimed = self.objects.get(_FOLDER_NAMES_KEY), {}
                with suppress(msgspec.DecodeError):  # `inputs` has all but the newest claims
                    claimed = msgspec.json.decode(stored.data if stored else b"{}", type=dict[str, str])
                if (names := update(claimed)) != claimed:
                    self.objects.replace(
                        _FOLDER_NAMES_KEY, msgspec.json.encode(names), stored and stored.version
                    )
                return names

    def cached(self, key: str) -> bytes | None:
        """An entry of `cache/`, which may be deleted at any time."""
        return stored.data if (stored := self.objects.get(f"cache/{key}")) else None

    def cache(self, key: str, data: bytes) -> None:
        self.objects.put({f"cache/{key}": data})

    def uncache(self, key: str) -> None:
        self.objects.delete([f"cache/{key}"])

    def save_report(self, page: bytes) -> None:
        self.objects.put({REPORT_KEY: page})


@lru_cache(maxsize=2)
def _reopen(location: str, opening: str) -> Store:
    store = Store(location)
    store.exists()
    return store
