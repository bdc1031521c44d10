"""The resources that many collections use, each kept once, with their flat tables.

They are in numbered files. Only the last one grows, until it is full, and no row is ever changed.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.records.resource import ResourceText, with_unique_name
from pipeline.store import flat, parquet
from pipeline.store.arrays import among, are_in, fingerprints_of, first_of_each, not_among, prefixes_of
from pipeline.store.backends.objects import Conflict, Objects
from pipeline.store.columns import FLAT_TABLES, GPUS, INDEX, RESOURCES, TEXT, Table
from pipeline.store.files import TableFiles, index_of
from pipeline.store.parquet import SHARED, Part
from pipeline.store.rows import segment_runs

# The tables that are made from a file of `resources`. Their `seq` is how many of its rows they cover.
COMPANIONS = (*FLAT_TABLES, INDEX)
FIRST = Part(SHARED)


def by_digest(rows: pa.Table) -> dict[str, ResourceText]:
    """Rows of `resources`, as a dict by digest."""
    texts = map(ResourceText, rows["kind"].to_pylist(), rows["manifest"].cast(pa.binary()).to_pylist())
    return dict(zip(rows["digest"].to_pylist(), texts, strict=True))


def as_rows(resources: dict[str, ResourceText]) -> pa.Table:
    return RESOURCES.from_rows([(digest, *resource) for digest, resource in resources.items()])


class SharedResources:
    def __init__(self, objects: Objects, files: TableFiles) -> None:
        self._objects, self._files = objects, files

    def parts(self) -> list[Part]:
        """The shared parts in order, including any whose file of `resources` is lost."""
        last = max([FIRST, *self._files.parts(flat.SHARED_ONLY)])
        while self._objects.version(Part(SHARED, last.segment + 1).key(RESOURCES)):
            last = Part(SHARED, last.segment + 1)
        return [Part(SHARED, number) for number in range(last.segment + 1)]

    def find(self, digests: pa.Array, columns: Sequence[str] = RESOURCES.schema.names) -> pa.Table:
        """The rows of those of these digests that are here. Raises StoreError for a damaged file."""
        return self._find(self.parts(), digests, columns)

    def holds(self, digests: pa.Array) -> pa.Array:
        """Whether each digest is here. Only an erasure removes rows, so a true answer stays true."""
        return pc.is_in(digests, self.find(digests, ["digest"])["digest"])

    def _find(self, parts: list[Part], digests: pa.Array, columns: Sequence[str]) -> pa.Table:
        found = [RESOURCES.empty.select(columns)]
        if len(digests):
            *full, last = parts  # the index of the last one may lag
            for part, may_be_here in (*self._files.holders(full, prefixes_of(digests)), (last, None)):
                wanted = digests if may_be_here is None else digests.filter(may_be_here)
                found.append(among(self._files.rows(RESOURCES, part, columns), "digest", wanted))
        return pa.concat_tables(found)

    def add(self, rows: pa.Table) -> None:
        """Adds the rows that are new. Also finishes what an earlier writer left undone."""
        while True:
            with self._objects.lock(SHARED), suppress(Conflict):
                parts = self.parts()
                last, count = parts[-1], self._complete(parts[-1])
                held = self._find(parts, rows["digest"].combine_chunks(), ["digest"])["digest"]
                if len(new := not_among(rows, "digest", held)):
                    # Similar manifests compress best side by side.
                    new = new.sort_by([("kind", "ascending"), ("manifest", "ascending")])
                    self._append(last, count, with_unique_names(first_of_each(new, "digest")))
                return

    def _append(self, last: Part, count: int, new: pa.Table) -> None:
        if count >= segment_runs():
            last, version = Part(SHARED, last.segment + 1), None
        else:
            file, version = self._files.whole(RESOURCES, last)
            if file is None:
                raise self._files.damaged(RESOURCES, last)
            if len(file.rows) != count:
                raise Conflict(SHARED)
            new = pa.concat_tables([file.rows, new])
        self._files.replace(RESOURCES, last, new, len(new), version)
        self._make_companions(last, COMPANIONS, new)

    def _complete(self, part: Part) -> int:
        """Brings the file's companions up to date. Gives its number of rows."""
        count = len(self._files.rows(RESOURCES, part, ["digest"]))
        footers = {table: self._files.columns(table, [part], [])[0] for table in COMPANIONS}
        if stale := [table for table, footer in footers.items() if footer is None or footer.seq < count]:
            self._make_companions(part, stale)
        return count

    def remake(self, tables: Sequence[Table], part: Part) -> None:
        """Makes these flat tables again, for one file of `resources`."""
        self._make_companions(part, tables, afresh=True)

    def _make_companions(
        self, part: Part, tables: Sequence[Table], resources: pa.Table | None = None, *, afresh: bool = False
    ) -> None:
        before = {table: self._files.whole(table, part) for table in tables}
        if resources is None:
            if (file := self._files.whole(RESOURCES, part)[0]) is None:
                raise self._files.damaged(RESOURCES, part)
            resources = file.rows
        for table, (old, version) in before.items():
            if old and old.seq > len(resources):  # another writer has gone further
                continue
            if table is INDEX:
                rows = index_of(resources["digest"])
            else:
                kept = None if afresh else old
                new = flat.rows_for(table, resources[kept.seq if kept else 0 :], self._operations)
                rows = pa.concat_tables([kept.rows, new]) if kept else new
            self._files.replace(table, part, rows, len(resources), version)

    def _operations(self, digests: set[str]) -> dict[str, ResourceText]:
        return by_digest(self.find(pa.array(digests, TEXT)))

    def used_by(self, references: Iterable[pa.Table]) -> NDArray[np.uint64]:
        """The sorted fingerprints of the resources here whose digests are in any column of these tables."""
        digests = (self._files.rows(RESOURCES, part, ["digest"])[0] for part in self.parts())
        held = np.sort(np.concatenate(list(map(fingerprints_of, digests))))
        is_used = np.zeros(len(held), bool)
        for column in (column for rows in references for column in rows.columns):
            wanted = np.sort(fingerprints_of(column.unique()))
            is_used[held.searchsorted(wanted[are_in(wanted, held)])] = True
        return held[is_used]

    def keep_only(self, used: NDArray[np.uint64]) -> None:
        """Removes every resource whose fingerprint is not in `used`. No writer may be at work."""
        with self._objects.lock(SHARED):
            for part in self.parts():
                file, version = self._files.whole(RESOURCES, part)
                if file is None:
                    raise self._files.damaged(RESOURCES, part)
                rows = file.rows.filter(are_in(fingerprints_of(file.rows["digest"]), used))
                if len(rows) < len(file.rows):
                    self._objects.delete(part.key(table) for table in COMPANIONS)
                    self._files.replace(RESOURCES, part, rows, len(rows), version)
        self.complete()

    def unsound(self, *, check_bytes: bool) -> dict[Part, str | None]:
        """The version of each file of `resources` that is lost or, with `check_bytes`, damaged."""
        parts, present = self.parts(), set(self._files.parts(RESOURCES))
        return {
            part: self._objects.version(part.key(RESOURCES))
            for part in parts
            if part not in present or (check_bytes and self._files.whole(RESOURCES, part)[0] is None)
        }

    def empty(self, part: Part, version: str | None) -> None:
        """Replaces a file by an empty one, unless another writer has changed it since `version`."""
        with self._objects.lock(SHARED), suppress(Conflict):
            if self._objects.version(part.key(RESOURCES)) == version:
                self._objects.delete(part.key(table) for table in COMPANIONS)
                self._files.replace(RESOURCES, part, RESOURCES.empty, 0, version)

    def keys(self) -> set[str]:
        return {
            FIRST.key(GPUS),
            *(part.key(table) for part in self.parts() for table in (RESOURCES, *COMPANIONS)),
        }

    def missing(self) -> list[str]:
        """The keys of the files that should be there, and are not."""
        parts = set(self.parts())
        lacking = {table: parts - set(self._files.parts(table)) for table in (RESOURCES, *COMPANIONS)}
        lacking[GPUS] = set() if self._objects.version(FIRST.key(GPUS)) else {FIRST}
        return [part.key(table) for table, own in lacking.items() for part in sorted(own)]

    def complete(self, *, afresh: bool = False) -> None:
        """Remakes the companions that are missing or stale, and with `afresh` also those that are damaged."""
        with self._objects.lock(SHARED), suppress(Conflict):
            # An index outlives a deleted tables/, and would be taken for that of the next file of its name.
            indexed = {part for part in self._files.parts(INDEX) if part.is_shared}
            self._objects.delete(part.key(INDEX) for part in indexed - set(self.parts()))
            for part in self.parts():
                for table in COMPANIONS if afresh else ():
                    if self._files.whole(table, part)[0] is None:
                        self._objects.delete([part.key(table)])
                self._complete(part)
        self.refresh_gpus()

    def refresh_gpus(self) -> None:
        file, _ = self._files.whole(GPUS, FIRST)
        if file is None or file.columns != GPUS.schema.names or not file.rows.equals(flat.gpus()):
            self._objects.put({FIRST.key(GPUS): parquet.encode(GPUS, flat.gpus(), 0)})


def with_unique_names(rows: pa.Table) -> pa.Table:
    """Rows of `resources`, with a unique name for each operation."""
    is_operation = pc.equal(rows["kind"], "OperationSpec").combine_chunks()
    if not is_operation.true_count:
        return rows
    renamed = [
        with_unique_name(digest, text) for digest, (_, text) in by_digest(rows.filter(is_operation)).items()
    ]
    texts = pc.replace_with_mask(
        rows["manifest"].combine_chunks(), is_operation, RESOURCES.columns[2].array(renamed)
    )
    return rows.set_column(2, "manifest", texts)
