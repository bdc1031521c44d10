"""A file on this machine, and what bears on reading it: settings, nearby files and earlier mappings."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

from cachetools import LRUCache, cached
from msgspec.structs import replace

from pipeline.errors import MAX_FILE_BYTES, InputError, RawFileError, too_large
from pipeline.ingestion.admit import Admitted, admit
from pipeline.ingestion.folder_names import folder_of
from pipeline.readers import kernelbench_upstream
from pipeline.readers.file import MAPPING, ProblemModules
from pipeline.readers.parsing.encoding import suffix_of
from pipeline.records.context import Context
from pipeline.records.observation import instant
from pipeline.records.resource import storable
from pipeline.settings import Options
from pipeline.sources.folder import (
    DATA_SUFFIXES,
    FoundFile,
    files_in,
    given_module_folders,
    modified_at,
    modules_in,
    read_file,
    read_neighbour,
    written_at,
)
from pipeline.sources.kernelbench import PROBLEM_FOLDER, TIMING_FOLDER
from pipeline.sources.source_file import InMemory, SourceFile
from pipeline.store.receipts import Input
from pipeline.store.store import Store
from pipeline.store.survey import StoredInput

Precedent = tuple[str, Mapping[str, Any]]  # a file's name, and the mapping that its receipt keeps

_KEPT_OF_A_COLLECTION = 200


class Precedents:
    """The mappings of each collection's earlier tables, so that a nightly job is not asked twice."""

    def __init__(self, inputs: Sequence[StoredInput] = (), *, with_inherited: bool = True) -> None:
        """`with_inherited` includes the mappings that a migration from store format 2 wrote."""
        self._by_collection: dict[str, list[Precedent]] = defaultdict(list)
        self._of_folder: dict[str, str] = {}
        for each in sorted(inputs, key=lambda each: each.ingested_at):
            used = each.context.facts.get(MAPPING)
            if each.error or not isinstance(used, dict):
                continue
            if with_inherited if used.get("is_inherited") else used.get("answers"):
                own = self._by_collection[each.collection]
                own[:] = [*own[1 - _KEPT_OF_A_COLLECTION :], (each.name, used)]
                if "collection" not in each.settings:
                    self._of_folder[folder_of(each.origin)] = each.collection

    def of(self, origin: str, collection: str | None) -> Sequence[Precedent]:
        """The precedents for a file: those of `collection`, or else of its folder's collection."""
        return self._by_collection.get(collection or self._of_folder.get(folder_of(origin), ""), ())


class Upstream(NamedTuple):
    """What the store holds of KernelBench's own files."""

    files: Mapping[str | None, StoredInput] = {}  # by digest
    newest: StoredInput | None = None  # one whose attachments hold the modules of the newest pin

    @classmethod
    def among(cls, inputs: Sequence[StoredInput]) -> Self:
        own = [each for each in inputs if each.format == kernelbench_upstream.FORMAT]
        facts = {each.id: each.context.facts_as(kernelbench_upstream.UpstreamFacts) for each in own}
        pinned = sorted(
            (each for each in own if facts[each.id].in_pin), key=lambda each: facts[each.id].pin.time
        )
        return cls({each.digest: each for each in own}, pinned[-1] if pinned else None)

    def file_at(self, path: Path, digest: str | None) -> StoredInput | None:
        """The fetched input with this digest, if `path` is in a checkout or its host's folder."""
        fetched = self.files.get(digest)
        in_place = fetched and (
            f"/{TIMING_FOLDER}/" in path.as_posix() or path.parent.name == fetched.collection
        )
        return fetched if in_place else None


class FolderSurroundings:
    """What a reader's `gather` can see around a local file: see `Surroundings`."""

    def __init__(self, file: Path, store: Store, problems: str | None, upstream: Upstream) -> None:
        self._folder = file.parent
        self._store = store
        self._problems = problems
        self._upstream = upstream

    @property
    def folders(self) -> tuple[str, ...]:
        return tuple(reversed(self._folder.parts[1:]))

    def names(self, folder: str = ".") -> list[str]:
        return files_in(self._folder / folder)

    def read(self, path: str) -> bytes | None:
        return read_neighbour(self._folder / path)

    def problems(self, level: str) -> ProblemModules:
        if self._problems:
            folders = given_module_folders(Path(self._problems), level)
        else:
            folders = [each / level for each in _checkouts_around(self._folder, self._store)]
        for folder in folders:
            if modules := _modules_in(folder, self._store):
                return ProblemModules(modules, assumed=False)
        pinned = _pinned_modules(self._store, self._upstream.newest) if self._upstream.newest else {}
        prefix = f"{kernelbench_upstream.PINNED}{level}/"
        modules = {
            name.removeprefix(prefix): data for name, data in pinned.items() if name.startswith(prefix)
        }
        return ProblemModules(modules, assumed=bool(modules))

    def stored(self, digest: str) -> bytes | None:
        found = self._store.resources([digest])
        return found[digest].text if found else None

    def stored_project(self, implementation_digest: str) -> bytes | None:
        runs = self._store.scan("runs").filter(implementation_digest=implementation_digest)
        projects = runs.select("project_digest").head(1).collect()["project_digest"]
        return self.stored(projects[0]) if len(projects) else None


# Each command opens its own `Store`, so with that in the key, these caches last for one command.
@lru_cache(maxsize=256)
def _modules_in(folder: Path, store: Store) -> Mapping[str, bytes]:
    return modules_in(folder)


@lru_cache(maxsize=256)
def _checkouts_around(folder: Path, store: Store) -> list[Path]:
    """The `KernelBench` folders in this folder and in those above it, nearest first."""
    above = [] if folder.parent == folder else _checkouts_around(folder.parent, store)
    return [own, *above] if os.path.isdir(own := folder / PROBLEM_FOLDER) else above  # noqa: PTH112 (Path's raises)


@cached(LRUCache(2), key=lambda store, stored: (store, stored.id))
def _pinned_modules(store: Store, stored: StoredInput) -> Mapping[str, bytes]:
    with suppress(RawFileError):
        return store.blobs.content_of(store.input(stored)).attachments
    return {}


class LocalFile:
    def __init__(
        self,
        store: Store,
        options: Options,
        upstream: Upstream,
        precedents: Precedents,
        found: FoundFile | InMemory,
        origin: str,
    ) -> None:
        self._store, self._options, self._upstream = store, options, upstream
        self._precedents = precedents
        self._in_memory = found if isinstance(found, InMemory) else None
        self.path, self.named = found.path, isinstance(found, InMemory) or found.named
        self.suffix = suffix_of(self.path.name)
        self.source = SourceFile(origin, storable(self.path.name))
        self.from_toml: Mapping[str, str] = {}

    def load(self) -> None:
        """Reads the file's bytes and modification time. Raises InputError."""
        if held := self._in_memory:
            if len(held.data) > MAX_FILE_BYTES:
                raise too_large("it")
            self.source.data, self.source.facts, self.modified_at = held.data, held.facts, held.written_at
            self.source.collection = held.settings.get("collection", held.origin)
        else:
            self.source.data = read_file(self.path)
            self.modified_at = modified_at(self.path)
        self.size = len(self.source.data)

    @cached_property
    def given(self) -> dict[str, str]:
        """The options that the command gives this file. Raises InputError for a wrong kledger.toml."""
        is_data = self.named or self.suffix in DATA_SUFFIXES
        try:
            self.from_toml = self._options.settings_above(self.path)
        except InputError:
            if not is_data:
                self.admit({})  # raises first for a file that holds no results, which is then skipped
            raise
        given = self._options.for_file(self.from_toml) | self._options.mapping_for(self.path, is_data=is_data)
        given |= self._in_memory.settings if self._in_memory else {}
        # A format is not forced on whatever else lies in a folder.
        forced = is_data or self.suffix in (".txt", ".log", ".out")
        return {key: value for key, value in given.items() if forced or key != "format"}

    def given_without_git(self) -> dict[str, str]:
        return dict(self._options.without_git(self.given, self.from_toml))

    def settings(self, options: Mapping[str, str]) -> dict[str, str]:
        return {key: value for key, value in {**self.from_toml, **options}.items() if value}

    def admit(self, options: Mapping[str, str], known_format: str | None = None) -> Admitted:
        around = FolderSurroundings(self.path, self._store, options.get("problems"), self._upstream)
        settings = self.settings(options)
        precedents = self._precedents.of(self.source.origin, settings.get("collection"))
        if self._in_memory:  # it has no file name to match, so any earlier mapping may apply
            precedents = [("", used) for _, used in precedents]
        return admit(
            self.source, settings, around, named=self.named, known_format=known_format, precedents=precedents
        )

    def fetched_twin(self) -> StoredInput | None:
        """The input that was fetched from KernelBench and is this same file, if any."""
        return self._upstream.file_at(self.path, self.source.digest)

    def keep_bytes(self) -> None:
        self._store.blobs.put({str(self.source.digest): self.source.data or b""})

    def dated(self, source: Input, corrected: Context | None) -> Input:
        """The input with an `observed_at`. If none is set, it is when the file was written.

        `corrected` is the context of the version that it corrects, whose assumed date is kept.
        """
        if source.context.observed_at:
            return source
        time = corrected.observed_at if corrected and corrected.time_assumed else None
        time = time or instant(
            self.modified_at if self._in_memory else written_at(self.path, self.source.data or b"")
        )
        return replace(source, context=replace(source.context, observed_at=time, time_assumed=True))
