"""Ingests files on this machine: decides on each, names their collections, and commits."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import compress
from operator import not_
from os import PathLike
from pathlib import Path
from typing import Any

from pipeline import python_values
from pipeline.errors import MAX_FILE_BYTES, OUT_OF_MEMORY, InputError, StoreError, UsageError
from pipeline.ingestion.admit import UNRECOGNISED, refuse
from pipeline.ingestion.commit import commit, withdraw
from pipeline.ingestion.convert import convert
from pipeline.ingestion.folder_names import folder_of, name_folders, short_name
from pipeline.ingestion.history import InputHistory, PathRecord
from pipeline.ingestion.local_file import LocalFile, Precedents, Upstream
from pipeline.ingestion.reconcile import ASKED, Change, Decision, reconcile, withdrawals
from pipeline.ingestion.saved_twice import fold_parts
from pipeline.readers.parsing.encoding import suffix_of
from pipeline.records.canonical import digest_bytes
from pipeline.records.observation import Reject
from pipeline.records.resource import storable
from pipeline.settings import Options
from pipeline.sources.folder import (
    DATA_SUFFIXES,
    FoundFile,
    find,
    is_archive,
    looks_like_data,
    may_hold_results,
    modified_at,
    read_file,
    total_size_reaches,
)
from pipeline.sources.source_file import InMemory, SourceFile
from pipeline.store import maintenance
from pipeline.store.columns import REJECTS
from pipeline.store.rows import Outcome
from pipeline.store.store import Store
from pipeline.store.survey import StoredInput, Survey
from pipeline.summary import Summary
from pipeline.workers import Workers, default_workers

_FILES_A_TASK = 32
_PARALLEL_FROM_BYTES = 16 * 2**20  # below this, starting worker processes costs more than it saves
_PARALLEL_FROM_FILES = 10_000  # the same, for files that look unchanged
_STORE_FOLDERS = ("raw", "tables", "index", "bundles", "snapshots", "cache", "dataset")

_FileRecord = tuple[FoundFile | InMemory, PathRecord]


def files_at(paths: Sequence[Path], store: str) -> list[FoundFile]:
    """The files at and below `paths`, without the store's own files."""
    return find(paths, [os.path.realpath(Path(store, part)) for part in (*_STORE_FOLDERS, ".gitignore")])


def processes_for(files: Sequence[FoundFile | InMemory]) -> int:
    is_large = total_size_reaches([file.path for file in files], _PARALLEL_FROM_BYTES)
    return min(default_workers(), len(files)) if is_large else 1


def ingest_files(
    store: Store, files: Sequence[FoundFile | InMemory], options: Options, workers: Workers, *, bundles: bool
) -> Summary:
    survey = _recovered(store, files, workers)
    history = InputHistory(survey.inputs, {} if options.restore else survey.removed)
    records = [(file, history.of(file if isinstance(file, InMemory) else file.path)) for file in files]
    precedents = Precedents(survey.inputs, with_inherited=not options.replace)
    deciding = partial(_decide_all, store, options, Upstream.among(survey.inputs), precedents)
    decisions = _decided(deciding, records, options, workers)
    parts = fold_parts(store, decisions, survey.inputs)
    _name_collections(store, decisions, survey)

    changes = [change for decision in decisions for change in decision.changes]
    outcomes = commit(store, changes, workers, bundles=bundles) + _known_outcomes(store, decisions)
    outcomes += _outcomes_of_parts(parts, outcomes, survey.inputs)
    # Whatever came of a file now, an earlier refusal of it is out of date.
    current = {change.input.id for change in changes}
    exhausted = {outcome.origin for outcome in outcomes if outcome.error == OUT_OF_MEMORY}
    taken = {decision.origin for decision in decisions if decision.changes or decision.known} | parts.keys()
    read = [
        decision for decision in decisions if decision.origin in taken and decision.origin not in exhausted
    ]
    outdated = [
        each for decision in read for each in history.refusals(decision.origin) if each.id not in current
    ]
    withdraw(store, [*outdated, *(each for decision in decisions for each in decision.surplus)], "replace")
    if bundles:
        known = {each.collection for decision in decisions for each in decision.known}
        maintenance.write_bundles(store, convert, workers, known & survey.unbundled)

    same_bytes = _same_bytes_warnings(changes, survey.inputs)
    warnings = {
        decision.origin: decision.warnings + same_bytes.get(decision.origin, []) for decision in decisions
    }
    for outcome in outcomes:
        outcome.warnings += warnings.pop(outcome.origin, [])
    skipped = [decision.origin for decision in decisions if decision.origin not in taken]
    attached = {digest for decision in decisions for digest in decision.attached}
    unread = {
        decision.origin: decision.unread
        for decision in decisions
        if decision.unread and decision.digest not in attached
    }
    return Summary(
        store.location, sorted(outcomes, key=lambda outcome: outcome.origin), skipped, unread=unread
    )


def known_outcomes(store: Store, inputs: Sequence[StoredInput]) -> dict[str, Outcome]:
    """The outcomes of stored inputs that have been ingested again, by input id."""
    rejects: dict[str, list[Reject]] = defaultdict(list)
    with suppress(StoreError):  # `verify` reports a damaged file
        rows = store.rows_of(
            REJECTS, [each for each in inputs if each.rejects and not each.error], Reject._fields
        )
        for position, reason, message, input_id in zip(*rows.to_pydict().values(), strict=True):
            rejects[input_id].append(Reject(position, reason, message))
    return {
        each.id: Outcome(
            each.origin,
            each.format,
            each.collection,
            known=each.entries - each.rejects,
            rejects=rejects[each.id],
            error=each.error,
        )
        for each in inputs
    }


def _decided(
    deciding: Callable[[Sequence[_FileRecord]], list[Decision]],
    records: Sequence[_FileRecord],
    options: Options,
    workers: Workers,
) -> list[Decision]:
    """A decision for each file, in order. Files that look unchanged are not worth starting workers for."""

    def decided_by(by: Workers, some: Sequence[_FileRecord]) -> Iterator[Decision]:
        tasks = [some[start : start + _FILES_A_TASK] for start in range(0, len(some), _FILES_A_TASK)]
        return iter(by.map_groups("Reading", deciding, tasks, _refused_for_memory, near=True))

    are_few = len(records) < _PARALLEL_FROM_FILES
    quick = [are_few and _is_quick(file, record, options) for file, record in records]
    here = decided_by(Workers(), list(compress(records, quick)))
    apart = decided_by(workers, list(compress(records, map(not_, quick))))
    return [next(here if is_quick else apart) for is_quick in quick]


def _is_quick(file: FoundFile | InMemory, record: PathRecord, options: Options) -> bool:
    """Whether the file will be skipped, or probably be known. Its bytes are compared all the same."""
    if isinstance(file, InMemory) or options.replace:
        return False
    if not record.versions:
        return not file.named and not may_hold_results(file.path.name, suffix_of(file.path.name))
    with suppress(OSError):
        last = record.versions[-1]
        return last.modified_at == modified_at(file.path) and options.given.items() <= last.options.items()
    return False


def _decide_all(
    store: Store,
    options: Options,
    upstream: Upstream,
    precedents: Precedents,
    files: Sequence[_FileRecord],
) -> list[Decision]:
    return [
        _decide(
            store,
            LocalFile(store, options, upstream, precedents, found, record.origin),
            record,
            options.replace,
        )
        for found, record in files
    ]


def _decide(store: Store, file: LocalFile, record: PathRecord, replace: bool) -> Decision:
    """Decides about one file. If it is unreadable it is refused, unless it was only found in a folder.

    Such a file is skipped, except for a damaged one with a data suffix.
    """
    skipped, source = Decision(record.origin), file.source
    if not file.named and not may_hold_results(file.path.name, file.suffix):
        return skipped
    if not file.named and is_archive(file.path.name):
        return Decision(record.origin, unread="it is an archive. Unpack it to have its files read.")
    try:
        file.load()
        if source.digest in record.removed and source.digest not in [
            each.digest for each in record.versions[-1:]
        ]:
            return skipped
        return reconcile(store, file, record, replace=replace)
    except InputError as error:
        damaged = error.reason in ("binary", "empty", "too_large", "truncated", "not_a_file")
        no_result = error.reason == UNRECOGNISED or (damaged and file.suffix not in DATA_SUFFIXES)
        if file.named or not no_result:
            return _refused(source, error)
        if looks_like_data(file.path.name, file.suffix, source.data):
            skipped.unread, skipped.digest = str(error), source.digest
        return skipped


def _refused_for_memory(file: _FileRecord) -> Decision:
    path, record = file[0].path, file[1]
    return _refused(
        SourceFile(record.origin, storable(path.name)), InputError(OUT_OF_MEMORY, "out_of_memory")
    )


def _refused(source: SourceFile, error: InputError) -> Decision:
    source.collection = source.collection or short_name(folder_of(source.origin))
    return Decision(source.origin, [Change(refuse(source, error))])


def _recovered(store: Store, files: Sequence[FoundFile | InMemory], workers: Workers) -> Survey:
    """Surveys the store, after restoring any lost blob that is among these files."""
    survey = maintenance.recover(store, convert, workers)
    if not survey.gaps:
        return survey
    for file in files:
        with suppress(InputError):
            digest = digest_bytes(data := file.data if isinstance(file, InMemory) else read_file(file.path))
            if digest in survey.lost_blobs:
                store.blobs.put({digest: data})
    return maintenance.recover(store, convert, workers)


def _name_collections(store: Store, decisions: Sequence[Decision], survey: Survey) -> None:
    """Puts each change that has no collection yet into that of its folder."""
    inputs = [change.input for decision in decisions for change in decision.changes]
    folders = {folder_of(source.origin) for source in inputs if not source.id}
    names = name_folders(store, folders, [*survey.inputs, *(source for source in inputs if source.id)])
    told = {stored.collection for stored in survey.inputs if stored.format}
    for decision in (
        decision for decision in decisions if decision.changes and not decision.changes[0].input.id
    ):
        name, short = names[folder_of(decision.origin)], short_name(folder_of(decision.origin))
        decision.changes = [change.in_collection(name) for change in decision.changes]
        if name != short and name not in told:
            told.add(name)
            decision.warnings.append(
                f"the name {short} is also in use for other files, so this folder's collection is {name}. "
                f"To merge them on purpose, pass --set collection={short}."
            )


def _outcomes_of_parts(
    parts: Mapping[str, tuple[str, int]], outcomes: Sequence[Outcome], stored: Sequence[StoredInput]
) -> list[Outcome]:
    wholes: dict[str, Outcome | StoredInput] = {each.origin: each for each in stored if not each.error}
    wholes |= {each.origin: each for each in outcomes if not each.error}
    return [
        Outcome(origin, whole.format, whole.collection, known=count, read_as=f"a part of {whole.origin}")
        if (whole := wholes.get(place))
        else Outcome(origin, error=f"its results are in {place}, which could not be stored.")
        for origin, (place, count) in parts.items()
    ]


def _same_bytes_warnings(changes: Sequence[Change], inputs: Sequence[StoredInput]) -> dict[str, list[str]]:
    leaving = {earlier.id for change in changes for earlier in change.replaces}
    first = {
        each.digest: (each.origin, each.collection)
        for each in inputs
        if not each.error and each.id not in leaving
    }
    warnings = {}
    for source in (change.input for change in changes if change.previous is not None):
        origin, collection = first.setdefault(source.digest, (source.origin, source.collection))
        if origin != source.origin:
            warnings[source.origin] = [
                f"the same bytes are in collection {collection}, from {origin}. "
                "If both are one measurement, withdraw one of them with kledger remove."
            ]
    return warnings


def _known_outcomes(store: Store, decisions: Sequence[Decision]) -> list[Outcome]:
    outcomes = known_outcomes(store, [each for decision in decisions for each in decision.known])
    return [
        replace(
            outcomes[each.id],
            origin=decision.origin,
            warnings=[],
            withdrawn=withdrawals(decision.surplus if each is decision.known[0] else (), ASKED),
        )
        for decision in decisions
        for each in decision.known
    ]


def paths_or_bytes(given: Any, options: Options) -> list[Any] | InMemory:
    """The argument of `ingest` as a list of paths, or as an in-memory file. Raises UsageError otherwise."""
    if isinstance(given, str | PathLike):
        return [given]
    if python_values.is_frame(given):
        return _as_file("python", python_values.frame_bytes(given), options)
    if hasattr(type(given), "read"):
        data = given.read(MAX_FILE_BYTES + 1)
        return _as_file("stdin", data.encode() if isinstance(data, str) else data, options)
    is_one = python_values.fields_of(given) is not None
    if not is_one and not isinstance(given, Iterable):
        raise UsageError(f"ingest takes paths, a frame or a list of dicts, not {given!r:.60}.")
    items = [given] if is_one else list(given)
    if all(isinstance(each, str | PathLike) for each in items):
        return items
    return _as_file("python", python_values.json_lines(items), options)


def _as_file(kind: str, data: bytes, options: Options) -> InMemory:
    """The data as a file named for its collection, so that `remove` and `--replace` work as for a path."""
    name = "results.jsonl" if kind == "python" and data.startswith(b"{") else "results"
    folder = Path.cwd()
    said = options.given.get("collection") or options.settings_above(folder / name).get("collection")
    collection = said or kind
    return InMemory(f"{kind}:{collection}", folder, name, data, datetime.now(UTC), {"collection": collection})
