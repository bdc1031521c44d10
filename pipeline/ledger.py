"""`Ledger`: every operation on a store. The command line, Dagster and the Python API all call it."""

from __future__ import annotations

import inspect
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cache, wraps
from itertools import takewhile
from pathlib import Path
from traceback import walk_stack
from typing import TYPE_CHECKING, Any, get_type_hints

from pipeline import migrations
from pipeline.asking import Asked, Questions, as_list
from pipeline.dataset.folder import Dataset
from pipeline.errors import InputError, StoreError, UsageError
from pipeline.ingestion import spools
from pipeline.python_values import Results
from pipeline.questions.retrying import read_consistently
from pipeline.signatures import Mappings, StrPath, check, checked
from pipeline.store import maintenance, snapshots
from pipeline.store.blobs import Content
from pipeline.store.columns import TABLES
from pipeline.store.receipts import Input
from pipeline.store.rows import Converted, Outcome
from pipeline.store.snapshots import Snapshot
from pipeline.store.store import Location, Store, locate
from pipeline.store.survey import Survey
from pipeline.summary import Summary
from pipeline.workers import Progress, Workers, default_workers, start_workers

if TYPE_CHECKING:
    import polars as pl

    from pipeline.ingestion.checkout_results import Recorded
    from pipeline.ingestion.removal import Removal
    from pipeline.questions.run_sources import RunSource
    from pipeline.settings import Options
    from pipeline.sources.checkout import CheckoutState
    from pipeline.sources.folder import FoundFile
    from pipeline.sources.source_file import InMemory
    from pipeline.store.verification import Verification

# Ingestion, with its readers and Polars, is imported where it is needed: a question starts sooner without.
_PARALLEL_FROM_SEGMENTS = 32  # with fewer, starting worker processes costs more than it saves


@dataclass
class Ledger(Questions):
    """The store at `store`, else at KLEDGER_STORE, else at data/store.

    `workers` is the number of local processes; None uses every core for large work. `cluster` is the address
    of a Dask scheduler. Asking a damaged store raises LedgerError, unless `on_gaps` is given: that is then
    called with the damage, and the question is answered from what is left. With `quiet`, what `ingest`
    could not read is only in its summary, for a caller that reports that itself.
    """

    store: Location = None
    workers: int | None = 1
    cluster: str | None = None
    progress: Progress | None = None
    on_gaps: Callable[[Sequence[str]], None] | None = None
    quiet: bool = False

    def __post_init__(self) -> None:
        for name, annotation in get_type_hints(Ledger).items():
            check(name, getattr(self, name), annotation)

    @checked
    def ingest(
        self,
        paths: StrPath | Iterable[StrPath] | Results,
        *,
        settings: Mapping[str, object] | None = None,
        format: str | None = None,
        mapping: Mappings | None = None,
        columns: Mapping[str, str] | None = None,
        problems: StrPath | None = None,
        git: StrPath | None = None,
        replace: bool = False,
        dry_run: bool = False,
        bundles: bool = True,
    ) -> Summary:
        """Ingests files and folders. An unreadable one is in the summary's `errors`, and gives a warning.

        In the place of paths it takes a Polars or pandas frame, an Arrow table, a list of dicts or a stream.
        If that cannot be read, or gives no run, it raises LedgerError.
        `settings` are the keys of `--set`, `columns` gives the role of a table's columns by name, and
        `mapping` is a TOML file or its keys as a dict. The other arguments are the flags of `kledger ingest`.
        """
        from pipeline.ingestion.local import paths_or_bytes
        from pipeline.settings import Options

        options = Options.parse(
            {**(settings or {}), **({"columns": columns} if columns else {})}, format, problems, git, replace
        )
        if not isinstance(given := paths_or_bytes(paths, options), list):
            options = options.with_mapping(mapping, [(given.path, True)])
            summary = self._ingest([given], options, dry_run=dry_run, bundles=bundles)
            if (refusals := summary.errors + summary.fruitless) and not self.quiet:
                raise InputError(refusals[0])
            rejects = (each for file in summary.files for each in file.rejects)
            self._warn([f"{given.origin}, {each.position}: {each.message}" for each in rejects])
            return summary
        files, missing = self._found(given)
        summary = self._ingest(files, options.with_mapping(mapping, files), dry_run=dry_run, bundles=bundles)
        summary.files += missing
        unread = [f"{origin}: {reason}" for origin, reason in summary.unread.items()]
        nothing = [f"{path}: no results were found." for path in given if not summary.files]
        self._warn(summary.errors + summary.fruitless + unread or nothing)
        return summary

    def _warn(self, faults: Sequence[str]) -> None:
        """Emits one Python warning, at the line that called into this package."""
        if faults and not self.quiet:
            modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
            own = takewhile(lambda name: name.startswith("pipeline."), modules)
            more = f" The summary has {len(faults) - 1:,} more." * (len(faults) > 1)
            warnings.warn(f"not ingested: {faults[0]}{more}", stacklevel=len(list(own)) + 1)

    def _found(self, paths: StrPath | Iterable[StrPath]) -> tuple[list[FoundFile], list[Outcome]]:
        """Returns the files at these paths, and an error for each path that does not exist."""
        from pipeline.ingestion.history import origin_of
        from pipeline.ingestion.local import files_at

        named = list(map(Path, as_list(paths)))
        missing = [path for path in named if not os.path.lexists(path)]
        errors = [Outcome(origin_of(path), error="there is no such file or folder.") for path in missing]
        return files_at([path for path in named if path not in missing], self.location), errors

    def _ingest(
        self,
        files: Sequence[FoundFile | InMemory],
        options: Options,
        *,
        dry_run: bool = False,
        bundles: bool = True,
    ) -> Summary:
        from pipeline.ingestion.local import ingest_files, processes_for

        with (
            self.writing(dry_run) as store,
            nullcontext(Workers())
            if dry_run
            else self.pool(processes_for(files), cluster=bool(files)) as workers,
        ):
            summary = ingest_files(store, files, options, workers, bundles=bundles and not dry_run)
        summary.dry_run = dry_run
        return summary

    def _record(
        self,
        results: Sequence[str],
        git: StrPath,
        place: CheckoutState,
        settings: Mapping[str, object],
        mapping: Mappings | None,
    ) -> Recorded:
        from pipeline.ingestion.checkout_results import record
        from pipeline.settings import Options

        files, missing = self._found(results)
        options = Options.parse(settings, None, None, git, replace=False).with_mapping(mapping, files)
        self.create()
        recorded = record(files, options, place, self._open_to_write()[1].inputs, self._ingest)
        recorded.faults.extend(f"{each.origin}: {each.error}" for each in missing)
        return recorded

    @checked
    def remove(
        self,
        targets: StrPath | Iterable[StrPath] = (),
        *,
        collections: str | Iterable[str] = (),
        newest: bool = False,
        all_machines: bool = False,
        erase: bool = False,
        dry_run: bool = False,
    ) -> Removal:
        """Withdraws inputs by path, folder, digest or id, and whole collections.

        A path names what this machine ingested from it, unless `all_machines`. `erase` also takes every trace
        of the inputs out of the store, even if they were withdrawn before.
        """
        from pipeline.ingestion import removal

        named, whole = as_list(targets), as_list(collections)
        if not named and not whole:
            raise UsageError("say what to remove: a path, an input's digest or --collection NAME.")
        if newest and whole:
            raise UsageError(
                "--newest takes the last version of a path, so it does not go with --collection."
            )
        Store.open(self.store)
        with self.writing(dry_run) as store:
            request = removal.RemovalRequest(named, whole, newest, all_machines, erase)
            removed = removal.remove(store, request, Workers(progress=self.progress))
        removed.dry_run = dry_run
        return removed

    @checked
    def rebuild(self, *, bundles: bool = True) -> Survey:
        """Remakes tables and bundles from raw/. The survey's `gaps` name what could not be read."""
        store = self._migrated(Store.open(self.store))
        with self._pool_over(store) as workers:
            return maintenance.rebuild(store, convert, workers, with_bundles=bundles)

    def verify(self) -> Verification:
        """Finishes interrupted writes, and rechecks every byte, digest, reference and count."""
        from pipeline.store import verification

        if (store := self._to_read()).frozen:
            return verification.verify_snapshot(store)
        with self._pool_over(store) as workers:
            with suppress(StoreError):  # the checks will say what is in the way
                maintenance.recover(store, convert, workers, mend=False)
            return verification.verify(store, workers)

    @checked
    def snapshot(self, name: str, *, collections: str | Iterable[str] = ()) -> Snapshot:
        """Freezes the tables, or only these collections, in `snapshots/NAME` of the store."""
        snapshots.check_name(name)
        store, survey = self._open_to_write()
        return snapshots.take(store, convert, survey, name, as_list(collections))

    def snapshots(self) -> list[Snapshot]:
        found, faults = snapshots.listed(Store.open(self.store))
        self._require_no_gaps(faults)
        return found

    @checked
    def at(self, snapshot: str | None) -> Ledger:
        """Returns a read-only ledger of this snapshot, or this ledger itself for None."""
        return (
            self
            if snapshot is None
            else replace(self, store=snapshots.locate(Store.open(self.store), snapshot))
        )

    @checked
    def changes(self, since: str, *, until: str | None = None) -> pl.DataFrame:
        """The runs that were added or withdrawn since a snapshot, up to another one or to now."""
        from pipeline.questions.changes import changes_between

        return changes_between(self.at(since).open_whole()[0], self.at(until).open_whole()[0])

    def create(self) -> None:
        """Makes an empty store, with all its tables, unless there is one."""
        if not Store(self.store).exists():
            maintenance.recover(Store.open(self.store, create=True), convert, Workers())

    def open(self) -> tuple[Store, Survey]:
        """Opens the store for reading, and finishes interrupted writes.

        The survey's `gaps` list any damage.
        """
        if (store := self._to_read()).frozen:
            return store, snapshots.survey_of(store)
        return store, maintenance.recover(store, convert, Workers(), to_write=False)

    def open_whole(self) -> tuple[Store, Survey]:
        """As `open`, but raises LedgerError if damage to the store may have left rows out."""
        store, survey = self.open()
        if store.frozen and survey.gaps:  # a part of it is not what its digest cites
            raise StoreError(survey.gaps[0])
        self._require_no_gaps(survey.gaps)
        return store, survey

    def _require_no_gaps(self, gaps: Sequence[str]) -> None:
        if gaps and self.on_gaps:
            self.on_gaps(gaps)
        elif gaps:
            raise StoreError(f"the store is incomplete: {gaps[0]}")

    def readable(self) -> Store | Dataset:
        """Opens the location as a dataset if it is one, and otherwise as `open_whole` does."""
        return Dataset.at(locate(self.store)) or self.open_whole()[0]

    @checked
    def query(self, sql: str) -> pl.DataFrame:
        """The result of DuckDB SQL that only reads, with each table as a view."""
        from pipeline.questions.query import run_query

        frame: pl.DataFrame = run_query(self.readable(), sql, lambda result: result.pl())
        return frame

    def source(self) -> RunSource:
        """Opens the store or dataset for questions to read."""
        from pipeline.questions.run_sources import DatasetSource, StoreSource

        dataset = Dataset.at(locate(self.store))
        return DatasetSource(dataset) if dataset else StoreSource(*self.open_whole())

    def _ask(self, question: Callable[[RunSource], Asked]) -> Asked:
        def answer(source: RunSource) -> Asked:
            (found := question(source)).snapshot = source.snapshot
            return found

        return read_consistently(self.source, answer)

    def report(self) -> str:
        """One HTML page about the store, which works offline."""
        from pipeline.pages.report import render_report

        return read_consistently(self.source, render_report)

    @property
    def location(self) -> str:
        return locate(self.store)

    @checked
    def table(self, name: str = "runs", *, allow_incomplete: bool = False) -> pl.LazyFrame:
        """A table of the store, such as `runs`, or of the dataset, such as `gemm`.

        For a damaged store it raises LedgerError, unless `allow_incomplete`.
        """
        from pipeline.dataset import live
        from pipeline.dataset.tables import tables

        if dataset := Dataset.at(self.location):
            return dataset.scan(name)
        if name not in tables() and name not in TABLES:
            raise UsageError(
                f'"{name}" is not a table. The tables are {", ".join(TABLES)}, '
                f"and for each operation {', '.join(tables())}."
            )
        store, _ = self.open() if allow_incomplete else self.open_whole()
        return live.scan(store, name) if name in tables() else store.scan(name)

    def _migrated(self, store: Store) -> Store:
        """Migrates the store if need be, and stores recorded results that are still waiting.

        Raises StoreError if the store cannot be written to.
        """
        if migrations.is_needed(store):
            with nullcontext(Workers()) if store.is_dry_run else self._pool_over(store) as workers:
                migrations.migrate(store, workers)
        store.require_writable()
        if not store.is_dry_run:
            spools.store_all(store)
        return store

    def _to_read(self) -> Store:
        store = Store.open(self.store)
        return store if store.frozen or migrations.must_stay_as_it_is(store) else self._migrated(store)

    def _open_to_write(self) -> tuple[Store, Survey]:
        store = self._migrated(Store.open(self.store))
        return store, maintenance.recover(store, convert, Workers(progress=self.progress))

    @contextmanager
    def writing(self, dry_run: bool = False) -> Iterator[Store]:
        """Opens the store for writing. It is created or migrated if need be."""
        with (
            Store.for_dry_run(self.store)
            if dry_run
            else nullcontext(Store.open(self.store, create=True)) as store
        ):
            self._migrated(store)
            if not dry_run:
                store.shared.refresh_gpus()
            yield store

    def pool(self, by_default: int, *, cluster: bool = True) -> AbstractContextManager[Workers]:
        """Starts `workers` local processes, or `by_default` of them if that is None."""
        count = self.workers or by_default
        return start_workers(None if count == 1 else count, self.cluster if cluster else None, self.progress)

    def _pool_over(self, store: Store) -> AbstractContextManager[Workers]:
        return self.pool(default_workers() if len(store.table_keys("runs")) >= _PARALLEL_FROM_SEGMENTS else 1)


def convert(inputs: Iterable[tuple[Input, Content]]) -> Iterator[list[Converted]]:
    from pipeline.ingestion.convert import convert

    return convert(inputs)


@cache
def as_function(name: str) -> Callable[..., Any]:
    """Wraps a `Ledger` method as a function that also takes the ledger's arguments, such as `store`."""
    method = getattr(Ledger, name)
    own = [inspect.Parameter("store", inspect.Parameter.KEYWORD_ONLY, default=None)]
    for each, default in (
        {"workers": 1, "cluster": None, "progress": None}.items()
        if name in ("ingest", "gate")
        else [("snapshot", None)]
    ):
        own.append(own[0].replace(name=each, default=default))

    @wraps(method)
    def function(*leading: Any, **named: Any) -> Any:
        chosen = {each.name: named.pop(each.name, each.default) for each in own}
        snapshot = chosen.pop("snapshot", None)
        return method(Ledger(**chosen).at(snapshot), *leading, **named)

    signature = inspect.signature(method)
    function.__signature__ = signature.replace(parameters=[*signature.parameters.values(), *own][1:])  # type: ignore[attr-defined]
    function.__module__, function.__qualname__ = "pipeline", name
    return function
