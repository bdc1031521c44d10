"""Fetches and ingests public sources: KernelBench's timings, and the optional catalogs."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pipeline import readers
from pipeline.errors import InputError, SourceError, StoreError
from pipeline.ingestion.admit import admit, identified, refuse
from pipeline.ingestion.commit import commit, withdraw
from pipeline.ingestion.convert import convert
from pipeline.ingestion.local import known_outcomes
from pipeline.ingestion.local_file import FolderSurroundings, Upstream
from pipeline.ingestion.reconcile import NEW_READER, Change, withdrawals
from pipeline.readers import kernelbench_upstream as reader
from pipeline.records.canonical import digest_bytes
from pipeline.records.context import PAST_COMMIT, Context
from pipeline.records.observation import instant
from pipeline.sources import Commit, catalogs, kernelbench, open_repository, pinned
from pipeline.sources.cache import RepositoryCache
from pipeline.sources.catalogs import Catalog
from pipeline.sources.repository import MAX_FETCHED_BYTES, Oversized, Repository, github_origin
from pipeline.sources.source_file import SourceFile
from pipeline.store import maintenance
from pipeline.store.receipts import Input
from pipeline.store.rows import Outcome
from pipeline.store.store import Store
from pipeline.store.survey import StoredInput, Survey
from pipeline.summary import Summary
from pipeline.workers import Progress, Workers, default_workers, repeated

_USUAL_BYTES = 2**18  # a fetched file's size is not known until it is read
_PARALLEL_FROM_FILES = 100  # with fewer, starting worker processes costs more than it saves
_STORING = "Storing files"
_COUNT_EVERY_SECONDS = 4


def fetch_kernelbench(
    store: Store, repo: str, revision: str | None, history: bool, offline: bool
) -> tuple[Commit, list[Input]]:
    """Stores the timing files as blobs. Gives the pin, and an input for each file. Raises SourceError."""
    with open_repository(repo, store, offline=offline) as repository:
        snapshot = kernelbench.fetch(repository, revision, history)
    # The pin's files go first, so that history gives the same rows with or without an earlier plain run.
    files = [
        _source_file(snapshot, file) for file in sorted(snapshot.files, key=lambda file: not file.in_pin)
    ]
    as_of = instant(snapshot.pin.committed_at)
    inputs = [
        identified(replace(_admitted(store, file)[0], flags_as_of=as_of), file.collection) for file in files
    ]
    for large in snapshot.oversized:
        file = SourceFile(
            github_origin(snapshot.repository, large.commit, large.path), large.path, "kernelbench"
        )
        inputs.append(refuse(file, InputError(large.message, "too_large")))
    return snapshot.pin, inputs


def fetch_catalog(
    store: Store,
    name: str,
    repo: str | None = None,
    revision: str | None = None,
    offline: bool = False,
    only: Sequence[str] = (),
    progress: Progress | None = None,
) -> tuple[Commit, list[Input]]:
    """Stores a catalog's files as blobs. Gives the pin, and an input for each file and collection.

    Raises SourceError.
    """
    catalog = catalogs.named(name)
    with open_repository(repo or catalog.repository, store, offline=offline) as repository:
        if catalog.patterns:
            return _fetch_file_by_file(store, catalog, repository, revision, only, progress)
        pin, files = catalogs.fetch_whole(catalog, repository, revision)
    return pin, [source for file, too_large in files for source in _inputs_of(store, pin, file, too_large)]


def listed_files(store: Store, name: str) -> list[str]:
    """All the data files that a catalog had at its last fetch, including those that a filter left out."""
    return RepositoryCache(store, name).load("data-files", shape=list[str]) or []


def processes_for(inputs: Sequence[Input]) -> int:
    """How many workers to use: at most one per core, as each takes almost a gigabyte."""
    shards = len({each.shard for each in inputs})
    return min(default_workers() - 1, shards) if len(inputs) >= _PARALLEL_FROM_FILES else 1


def _followed(survey: Survey, name: str, only: Sequence[str]) -> list[StoredInput]:
    """The stored inputs that a fetch of this catalog replaces."""
    catalog = catalogs.named(name)
    paths = {each.id: path for each in survey.inputs if (path := catalog.path_in(each.origin))}
    wanted = set(pinned.matching(list(paths.values()), only) if only and catalog.patterns else paths.values())
    current = (each for each in survey.inputs if PAST_COMMIT not in each.context.facts)
    return [each for each in current if paths.get(each.id) in wanted]


def commit_fetched(
    store: Store,
    inputs: Sequence[Input],
    workers: Workers,
    *,
    bundles: bool,
    catalog: str | None = None,
    only: Sequence[str] = (),
) -> Summary:
    """Stores fetched inputs, and reads again any that an older reader had stored.

    They replace what the store had of `catalog`, or of its files that match `only`.
    """
    survey = maintenance.recover(store, convert, Workers())
    earlier = _followed(survey, catalog, only) if catalog else []
    held = {each.id: each for each in survey.inputs}
    stored = {source.id: held.get(_read_again(source).id) or held.get(source.id) for source in inputs}
    current = {each.id for each in stored.values() if each}
    outdated: dict[tuple[str, str], list[StoredInput]] = defaultdict(list)
    for each in (each for each in earlier if each.id not in current):
        outdated[_place(each)].append(each)
    changes, known = {}, {}
    for source in inputs:
        if (same := stored[source.id]) and same.reader_version == source.reader_version:
            known[source.id] = same
            continue
        leaving = [*outdated.pop(_place(source), ()), *filter(None, [same])]
        reason = NEW_READER if same else "upstream has changed the file"
        changes[source.id] = Change(
            _successor(store, source, same, leaving),
            leaving,
            reason,
            size=_USUAL_BYTES,
            is_update=bool(leaving),
        )
    outcomes = dict(zip(changes, _commit(store, list(changes.values()), workers, bundles), strict=True))
    gone = [each for group in outdated.values() for each in group]
    lost = withdraw(store, gone, "remove")
    if bundles:
        wanted = {each.collection for each in known.values()} & survey.unbundled
        maintenance.write_bundles(store, convert, Workers(), wanted | {each.collection for each in gone})
    by_id = known_outcomes(store, list(known.values()))
    outcomes |= {key: by_id[each.id] for key, each in known.items()}
    files = [dataclasses.replace(outcomes[each.id], origin=each.origin) for each in inputs]
    deleted = [
        each._replace(runs=lost[each.input_id]) for each in withdrawals(gone, "upstream no longer has it")
    ]
    return Summary(store.location, files, deleted=[each for each in deleted if each.runs])


def _commit(store: Store, changes: Sequence[Change], workers: Workers, bundles: bool) -> list[Outcome]:
    """`commit`, with progress counted in stored files, since one task may hold millions of runs."""
    if not (progress := workers.progress) or not changes:
        return commit(store, changes, workers, bundles=bundles)
    ids, watched = {change.input.id for change in changes}, Store(store.location)

    def report() -> None:
        with suppress(StoreError):  # the writer reports what is wrong with the store
            progress(_STORING, sum(each.id in ids for each in watched.survey().inputs), len(ids))

    progress(_STORING, 0, len(ids))
    with repeated(report, _COUNT_EVERY_SECONDS):
        return commit(store, changes, dataclasses.replace(workers, progress=None), bundles=bundles)


def _place(source: Input | StoredInput) -> tuple[str, str]:
    """The input's collection and its path in the repository, which all versions of a file share."""
    is_past = PAST_COMMIT in source.context.facts  # such a version replaces no other
    return source.collection, source.origin if is_past else source.origin.split(":", 2)[-1]


def _read_again(source: Input) -> Input:
    return identified(source, source.collection, after=str(source.reader_version))


def _successor(
    store: Store, source: Input, same: StoredInput | None, leaving: Sequence[StoredInput]
) -> Input:
    """The input to store in the place of `leaving`.

    It keeps their date, so unchanged rows keep their digests.
    """
    if same:
        return replace(store.input(same), id=_read_again(source).id, reader_version=source.reader_version)
    if leaving and (first := leaving[0].context.observed_at) and source.context.time_assumed:
        written_at = source.written_at or source.context.observed_at
        return replace(source, context=replace(source.context, observed_at=first), written_at=written_at)
    return source


def _fetch_file_by_file(
    store: Store,
    catalog: Catalog,
    repository: Repository,
    revision: str | None,
    only: Sequence[str],
    progress: Progress | None,
) -> tuple[Commit, list[Input]]:
    """Fetches only the files that are not yet in raw/, so that an interrupted fetch resumes."""
    name = repository.name or catalog.repository
    pin, ids = pinned.listing(repository, name, catalog.path, revision)
    every = pinned.matching(list(ids), catalog.patterns)
    if not (paths := pinned.matching(every, only) if only else every):
        example = f" It has such files as {every[0]}." if every else ""
        raise SourceError(
            f"no data file below {catalog.path} matches {' or '.join(only or catalog.patterns)}.{example}"
        )
    RepositoryCache(store, catalog.name).save("data-files", value=every)
    stored, lost = RepositoryCache(store, name), store.survey().lost_blobs
    digests = stored.load("digests", catalog.path, shape=dict[str, str]) or {}  # by git's id
    digests = {
        blob: digest for blob, digest in digests.items() if digest not in lost and store.blobs.has(digest)
    }
    wanted = {f"{catalog.path}/{path}": ids[path] for path in paths if ids[path] not in digests}
    if wanted and repository.offline:
        raise SourceError(f"the store has not fetched {next(iter(wanted))}. Run once without --offline.")
    too_large = set()
    try:
        contents = zip(wanted.values(), repository.contents(pin, wanted), strict=True)
        for done, (blob, data) in enumerate(contents, 1):
            if len(data) > MAX_FETCHED_BYTES:
                too_large.add(blob)
            else:
                store.blobs.put({(digest := digest_bytes(data)): data})
                digests[blob] = digest
            if progress:
                progress("Fetching files", done, len(wanted))
    finally:
        if wanted:
            stored.save("digests", catalog.path, value=digests)
    inputs, dates = [], pinned.dates(repository, name, catalog.path, pin)
    for path in paths:
        origin, collection = github_origin(name, pin, f"{catalog.path}/{path}"), catalog.collection_of(path)
        if ids[path] in too_large:
            error = InputError(Oversized(f"{catalog.path}/{path}", pin).message, "too_large")
            inputs.append(refuse(SourceFile(origin, path, collection), error))
        else:
            context = _dated(Context(facts=catalog.facts(name) | {"path": path}), pin)
            version, written = readers.version_for(catalog.format, path), dates.get(ids[path])
            source = Input("", digests[ids[path]], origin, path, catalog.format, version, context)
            source = replace(source, written_at=written and instant(written))
            inputs.append(identified(source, collection))
    return pin, inputs


def fetch_history(
    store: Store, name: str, repo: str | None, revision: str | None, offline: bool
) -> list[Input]:
    """An input for every past version of a catalog's files, oldest first. Raises SourceError."""
    catalog = catalogs.named(name)
    with open_repository(repo or catalog.repository, store, offline=offline) as repository:
        versions = catalogs.fetch_versions(catalog, repository, revision)
    return [source for version in versions for source in _inputs_of(store, *version)]


def _inputs_of(store: Store, pin: Commit, file: SourceFile, too_large: Oversized | None) -> list[Input]:
    if too_large:
        return [refuse(file, InputError(too_large.message, "too_large"))]
    try:
        source, spans = _admitted(store, file)
    except InputError as error:
        return [refuse(file, error)]
    inputs = []
    for collection in spans or [file.collection]:
        context = replace(source.context, facts=catalogs.credited(source.context.facts, collection))
        inputs.append(identified(replace(source, context=_dated(context, pin)), collection))
    return inputs


def _dated(context: Context, pin: Commit) -> Context:
    return replace(context, observed_at=instant(pin.committed_at), time_assumed=True)


def _admitted(store: Store, file: SourceFile) -> tuple[Input, list[str]]:
    # A fetched file has no neighbours on this machine, and these formats ask for none.
    source, content, spans = admit(file, {}, FolderSurroundings(Path(file.name), store, None, Upstream()))
    store.blobs.keep(source, content)
    return source, spans


def _source_file(snapshot: kernelbench.Timings, file: kernelbench.TimingFile) -> SourceFile:
    """A timing file with its commit and the modules that it timed."""
    timed: list[str] = []
    with suppress(InputError):  # converting the file will say what is wrong with it
        timed = [name for name in reader.problems_in(file.data) if name.isprintable()]
    modules = {name: file.modules[name] for name in timed if name in file.modules}
    changed = [
        name for name in timed if name not in snapshot.modules or snapshot.modules[name] != modules.get(name)
    ]
    if file.in_pin:
        modules |= {reader.PINNED + name: data for name, data in snapshot.modules.items()}
    written, pin = (
        reader.Revision(each.sha, instant(each.committed_at)) for each in (file.commit, snapshot.pin)
    )
    facts = reader.UpstreamFacts(
        snapshot.repository, "MIT", kernelbench.CREDIT, file.path, written, pin, file.in_pin, changed
    )
    origin = github_origin(snapshot.repository, file.commit, f"{kernelbench.TIMING_FOLDER}/{file.path}")
    host, _ = reader.host_and_mode(file.path)
    return SourceFile(origin, file.path, host, file.data, reader.FORMAT, msgspec.to_builtins(facts), modules)
