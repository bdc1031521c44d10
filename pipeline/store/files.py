"""Reading and replacing table files, and finding the ones that hold a digest."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from cachetools import LRUCache
from numpy.typing import NDArray

from pipeline.errors import StoreError
from pipeline.store import checksums, parquet
from pipeline.store.arrays import are_in, fingerprints_of, prefixes_of
from pipeline.store.backends.objects import Objects, for_each
from pipeline.store.columns import INDEX, RUNS, Table
from pipeline.store.parquet import Part, TableFile

_CACHED_BYTES = 40 * 2**20
_UNREADABLE = (OSError, KeyError, TypeError, ValueError, pa.ArrowException)


def index_of(*digests: pa.ChunkedArray) -> pa.Table:
    return pa.table([np.sort(np.concatenate([prefixes_of(each) for each in digests]))], schema=INDEX.schema)


class TableFiles:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self.remedy = "Run kledger rebuild."
        self._cache = LRUCache[tuple[object, ...], TableFile](
            _CACHED_BYTES, lambda file: file.rows.nbytes + 1
        )
        self._fingerprints = LRUCache[tuple[object, ...], tuple[int, NDArray[np.uint64]]](
            _CACHED_BYTES, lambda held: held[1].nbytes + 1
        )
        self._sound: dict[tuple[Table, Part], set[str]] = {}  # the columns that `require_sound` has checked

    def parts(self, table: Table) -> list[Part]:
        """The parts that have a file of this table."""
        return sorted(filter(None, map(parquet.part_of, self._objects.keys(parquet.folder_of(table)))))

    def whole(self, table: Table, part: Part) -> tuple[TableFile | None, str | None]:
        """Reads a file, checks every byte, and gives it with its version.

        It is None if missing or damaged.
        """
        stored = self._objects.get(part.key(table))
        return (parquet.decode(table, stored.data), stored.version) if stored else (None, None)

    def columns(self, table: Table, parts: Iterable[Part], names: Sequence[str]) -> list[TableFile | None]:
        """Reads these columns of each file, through a cache. None for a file that is missing or damaged."""
        parts = list(parts)
        versions = for_each(self._objects, self._objects.version, [part.key(table) for part in parts])
        keys = [(table.name, *each, *names) for each in zip(parts, versions, strict=True)]
        found = {key: self._cache.get(key) for key in keys}
        present = zip(keys, parts, versions, strict=True)
        unread = {key: part for key, part, version in present if version and found[key] is None}
        read = for_each(self._objects, lambda part: self._read(table, part, names), unread.values())
        for key, file in zip(unread, read, strict=True):
            found[key] = file
            if file and file.rows.nbytes < _CACHED_BYTES // 4:
                self._cache[key] = file
        return [found[key] for key in keys]

    def require_sound(self, table: Table, parts: Iterable[Part], columns: Collection[str]) -> None:
        """Checks these columns before Polars or DuckDB reads them. Raises StoreError for damage."""

        def check(part: Part) -> None:
            known = self._sound.get((table, part))
            if known is not None and known.issuperset(columns):
                return
            is_sound = False
            with suppress(OSError), self._objects.open(part.key(table), read_ahead=False) as file:
                is_sound = checksums.are_sound(file, set(columns).difference(known or ()))
            if not is_sound and self.whole(table, part)[0] is None:  # else a writer has just replaced it
                raise self.damaged(table, part)
            self._sound[table, part] = set(columns).union(known or ())

        for_each(self._objects, check, parts)

    def fingerprints(self, part: Part) -> tuple[int, NDArray[np.uint64]] | None:
        """The `seq` of a file of `runs`, and the sorted fingerprints of its keys and digests.

        None if it cannot be read.
        """
        key = part, self._objects.version(part.key(RUNS))
        if (held := self._fingerprints.get(key)) is None:
            if (file := self._read(RUNS, part, ["measurement_key", "run_digest"])) is None:
                return None
            held = self._fingerprints[key] = (
                file.seq,
                np.sort(np.concatenate(list(map(fingerprints_of, file.rows.columns)))),
            )
        return held

    def _read(self, table: Table, part: Part, names: Sequence[str]) -> TableFile | None:
        with suppress(*_UNREADABLE), self._objects.open(part.key(table)) as file:
            return parquet.read_columns(table, file, names)
        # A writer may have replaced it during the read. This call also raises if the store is unreachable.
        stored = self._objects.get(part.key(table))
        return stored and parquet.decode(table, stored.data, names)

    def rows(self, table: Table, part: Part, names: Sequence[str]) -> pa.Table:
        """As `columns`, but raises StoreError for damage."""
        if (file := self.columns(table, [part], names)[0]) is None:
            raise self.damaged(table, part)
        return file.rows

    def rows_where(self, table: Table, part: Part, names: Sequence[str], column: str, value: str) -> pa.Table:
        """The rows where `column` equals `value`, from only the row groups that have one.

        `names` has `column`.
        """
        at = np.flatnonzero(pc.equal(self.rows(table, part, [column])[0], value).fill_null(False))
        with suppress(*_UNREADABLE), self._objects.open(part.key(table)) as file:
            rows = parquet.read_columns(table, file, names, np.unique(at // parquet.ROW_GROUP).tolist()).rows
            if len(rows := rows.filter(pc.equal(rows[column], value))) == len(at):
                return rows
        rows = self.rows(table, part, names)  # a writer has replaced the file
        return rows.filter(pc.equal(rows[column], value))

    def distinct(self, table: Table, part: Part, column: str) -> pa.Array | None:
        """The dictionary of a column, which has at least all its values. None if the file cannot be read."""
        with suppress(*_UNREADABLE), self._objects.open(part.key(table)) as file:
            return parquet.dictionary_of(file, column)
        return None

    def checksums(self, table: Table) -> dict[Part, object]:
        """The checksum of each file of a table, from its footer. An unreadable file's equals no other."""
        parts = self.parts(table)
        return {
            p: file.checksum if file else object()
            for p, file in zip(parts, self.columns(table, parts, []), strict=True)
        }

    def damaged(self, table: Table, part: Part) -> StoreError:
        return StoreError(f"{self._objects.location}/{part.key(table)} is damaged. {self.remedy}")

    def may_hold(self, parts: Sequence[Part], prefixes: NDArray[np.uint32]) -> list[Part]:
        """The parts that may have a run or a resource whose digest starts with one of these."""
        return [part for part, _ in self.holders(parts, prefixes)]

    def holders(
        self, parts: Sequence[Part], prefixes: NDArray[np.uint32]
    ) -> Iterator[tuple[Part, NDArray[np.bool_]]]:
        """As `may_hold`, with a mask for each part of the prefixes that it may have."""
        if not parts:
            return
        order = np.argsort(prefixes)  # sorted values are looked up far more quickly
        ordered, places = prefixes[order], np.argsort(order)
        for part, index in zip(parts, self.columns(INDEX, parts, ["prefix"]), strict=True):
            found = are_in(ordered, index.rows["prefix"].to_numpy()) if index else np.ones(len(order), bool)
            if found.any():
                yield part, found[places]

    def may_hold_between(self, parts: Sequence[Part], least: int, greatest: int) -> list[Part]:
        """As `may_hold`, for one range of prefixes, with only that part of each index read."""

        def matches(part: Part) -> bool:
            with suppress(*_UNREADABLE), self._objects.open(part.key(INDEX)) as file:
                return parquet.has_prefix_between(file, least, greatest)
            return True

        return list(compress(parts, for_each(self._objects, matches, parts)))

    def replace(
        self, table: Table, part: Part, rows: pa.Table, seq: int, version: str | None, state: bytes = b"{}"
    ) -> str:
        """Writes a file, and gives its new version. Raises Conflict if it is no longer at `version`."""
        return self._objects.replace(part.key(table), parquet.encode(table, rows, seq, state), version)
