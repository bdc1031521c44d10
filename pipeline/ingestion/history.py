"""The stored versions of each path, followed through moves, and how a file compares with them."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from itertools import compress, takewhile
from pathlib import Path

import polars as pl
from msgspec.structs import replace

from pipeline.errors import InputError, RawFileError
from pipeline.ingestion.convert import read_one
from pipeline.readers.parsing.encoding import decompress
from pipeline.records.observation import instant
from pipeline.records.resource import storable
from pipeline.sources.source_file import InMemory, SourceFile
from pipeline.store.blobs import Content
from pipeline.store.receipts import Input
from pipeline.store.store import Store
from pipeline.store.survey import StoredInput


class FileChange(Enum):
    """How a file compares with the newest stored version of its path."""

    SAME_BYTES = auto()
    HOLDS_ALL = auto()  # every entry of that version, and perhaps more
    FINISHES = auto()  # it starts with that version's bytes, whose last entry has changed
    OTHER = auto()


@dataclass(frozen=True)
class StoredPath:
    """The stored versions of a path, and how the file that is there now compares with the newest."""

    versions: Sequence[StoredInput] = ()  # oldest first
    newest: Sequence[StoredInput] = ()  # the last version, which has an input for each collection and path
    relation: FileChange = FileChange.OTHER
    rewritten: bool = False  # the file's modification time has changed since that version

    @property
    def untouched(self) -> bool:
        return self.relation is FileChange.SAME_BYTES and not self.rewritten


@dataclass(frozen=True)
class VersionEntries:
    """The entries of one version of a file."""

    keys: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.UInt128))  # distinct measurement keys
    repeats: Mapping[str, int] = field(default_factory=dict)
    picks: frozenset[tuple[object, ...]] = frozenset()
    are_dated: bool = False  # each states its own time

    @property
    def count(self) -> int:
        return len(self.keys) + len(self.picks)

    def are_among(self, others: "VersionEntries") -> bool:
        return self.picks <= others.picks and self.keys.is_in(others.keys.implode()).all()

    def repeats_of(self, others: "VersionEntries") -> dict[str, int]:
        """The repeat numbers that `others` have for these entries."""
        own = pl.Series([int(key, 16) for key in others.repeats], dtype=pl.UInt128).is_in(self.keys.implode())
        return dict(compress(others.repeats.items(), own))


_NO_ENTRIES = VersionEntries()


@dataclass
class PathRecord:
    """The stored inputs that matter when deciding about one path."""

    origin: str
    versions: Sequence[StoredInput]
    copies: Sequence[StoredInput]  # the inputs that were copied from it
    namesakes: Sequence[StoredInput]  # for a new path, the inputs with its file name and folder name
    refusals: Sequence[StoredInput]
    removed: Sequence[str | None]  # digests that the user has removed, which the inbox must not take in again

    def versions_elsewhere(self, digest: str | None) -> list[StoredInput]:
        """If a namesake at another path has had these bytes, that path's versions up to that one."""
        twins = [each for each in self.namesakes if each.digest == digest]
        if not twins:
            return []
        versions = InputHistory(self.namesakes, {}).versions(twins[-1].origin)
        return versions[: versions.index(twins[-1]) + 1]


class InputHistory:
    """The stored inputs, indexed by path."""

    def __init__(self, inputs: Sequence[StoredInput], removed: Mapping[str, Sequence[str | None]]) -> None:
        self._removed, self._order = removed, {each.id: place for place, each in enumerate(inputs)}
        self._by_origin: dict[str, list[StoredInput]] = defaultdict(list)
        self._copies: dict[str | None, list[StoredInput]] = defaultdict(list)
        self._by_names: dict[tuple[str, ...], list[StoredInput]] = defaultdict(list)
        for stored in inputs:
            self._by_origin[stored.origin].append(stored)
            if not stored.error and not stored.origin.startswith("github:"):
                self._copies[stored.copied_from].append(stored)
                self._by_names[_names(stored.origin)].append(stored)

    def of(self, file: Path | InMemory) -> PathRecord:
        origin = file.origin if isinstance(file, InMemory) else origin_of(file)
        versions = self.versions(origin)
        namesakes = () if versions else self._by_names[_names(origin)]
        return PathRecord(
            origin,
            versions,
            self._copies[origin],
            namesakes,
            self.refusals(origin),
            self._removed.get(origin, ()),
        )

    def refusals(self, origin: str) -> list[StoredInput]:
        return [stored for stored in self._by_origin[origin] if stored.error]

    def versions(self, origin: str) -> list[StoredInput]:
        """A path's inputs, oldest first, including those of the paths that the file has moved from."""
        found: list[StoredInput] = []
        place: str | None = origin
        while place:
            own = [each for each in self._by_origin[place] if not each.error]
            own = [each for each in own if not found or self._order[each.id] < self._order[found[0].id]]
            found, place = own + found, own[0].copied_from if own and own[0].moved else None
        return found


def origin_of(path: Path) -> str:
    return storable(str(path), 4096)


def newest_version(versions: Sequence[StoredInput]) -> list[StoredInput]:
    """The inputs of the last version: one for each of its collections, and for each path that it had."""

    def is_same(earlier: StoredInput) -> bool:
        last = versions[-1]
        collection = last.collection if "collections" in last.context.facts else earlier.collection
        return (earlier.digest, replace(earlier.context, collection=collection)) == (
            last.digest,
            last.context,
        )

    return list(takewhile(is_same, reversed(versions)))[::-1]


def compare_with_stored(
    store: Store, versions: Sequence[StoredInput], file: SourceFile, modified_at: datetime
) -> tuple[StoredPath, VersionEntries]:
    """Compares the file with its path's newest version.

    Also gives that version's entries, if bytes differ.
    """
    if not versions:
        return StoredPath(), _NO_ENTRIES
    last, relation, entries, data = versions[-1], FileChange.OTHER, _NO_ENTRIES, file.data or b""
    if last.digest == file.digest:
        relation = FileChange.SAME_BYTES
    else:
        with suppress(RawFileError, InputError):
            decompress(data, in_proportion=True)
            content = store.blobs.content_of(source := store.input(last))
            entries = _entries(source, content)
            if entries.are_among(_entries(source, content._replace(data=data))):
                relation = FileChange.HOLDS_ALL
            elif data.startswith(content.data):
                relation = FileChange.FINISHES
    rewritten = modified_at != last.modified_at
    if last.modified_at is None:  # an old input: its `observed_at` is the only record of that time
        redated = last.context.time_assumed and last.context.observed_at != instant(modified_at)
        rewritten = redated or modified_at > last.ingested_at
    return StoredPath(versions, newest_version(versions), relation, rewritten), entries


def entries_of(store: Store, stored: StoredInput) -> VersionEntries | None:
    """The entries of a stored input. None if its blob cannot be read."""
    try:
        return _entries(source := store.input(stored), store.blobs.content_of(source))
    except RawFileError:
        return None


def grown_from(
    store: Store, earlier: Sequence[StoredInput], last: StoredInput, entries: VersionEntries
) -> list[StoredInput]:
    """The versions just before `last` whose entries are all among its `entries`."""

    def is_within(stored: StoredInput, following: StoredInput) -> bool:
        with suppress(RawFileError):
            if (gain := store.input(following).gain) and gain.since == stored.id:
                return True
        own = entries_of(store, stored) if stored.collection == last.collection else None
        return own is not None and own.are_among(entries) and own.repeats == own.repeats_of(entries)

    found = [last]
    for stored in takewhile(lambda stored: is_within(stored, found[-1]), reversed(earlier)):
        found.append(stored)
    return found[:0:-1]


def _entries(source: Input, content: Content) -> VersionEntries:
    parsed = read_one(replace(source, repeats={}), content)
    picks = frozenset(pick[1:] for pick in parsed.picks)
    return VersionEntries(parsed.keys.unique(), source.repeats or {}, picks, parsed.are_dated)


def _names(origin: str) -> tuple[str, ...]:
    return tuple(origin.rsplit(os.sep, 2)[-2:])
