"""Local results: the inbox, and the samples."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import dagster as dg
from pydantic import Field

from pipeline.errors import UsageError
from pipeline.ingestion.history import InputHistory, entries_of, newest_version
from pipeline.ingestion.local import files_at, ingest_files, processes_for
from pipeline.ledger import Ledger
from pipeline.orchestration import checks, choosing, metadata, source_steps
from pipeline.orchestration.holdings import Holdings
from pipeline.orchestration.metadata import for_the_ui
from pipeline.orchestration.resources import LedgerResource
from pipeline.orchestration.source_steps import StepResults
from pipeline.settings import Options
from pipeline.shipped import SAMPLES
from pipeline.sources.folder import FoundFile
from pipeline.sources.inbox import inbox_folder
from pipeline.store.survey import StoredInput
from pipeline.summary import Summary

_ROWS_LISTED = 500


class LocalConfig(dg.Config):
    replace: list[str] = Field(
        default=[],
        description="Files or folders of the inbox that were corrected, such as lab/results.csv. "
        "The runs of their earlier versions are withdrawn.",
    )
    quiet_seconds: float = Field(default=0.0, description="Leave files that changed more recently than this.")


@dg.multi_asset(
    specs=[
        source_steps.spec(
            "local_files",
            "One row per run from a local file. It takes in the inbox, and its file checks look only there.",
            {"parquet"},
        )
    ],
    check_specs=checks.specs(
        "local_files", *checks.OF_DATA, checks.FILES_READABLE, checks.ENTRIES_USABLE, checks.EDITS_SETTLED
    ),
    can_subset=True,
)
def local_files(
    context: dg.AssetExecutionContext, config: LocalConfig, ledger: LedgerResource
) -> StepResults:
    with ledger.opened(context) as opened:
        files, only_checks = ledger.inbox_files(config.quiet_seconds), not context.selected_asset_keys
        corrected = _named(files, config.replace, inbox_folder(ledger.inbox))
        summary = _ingest(opened, [file for file in files if file not in corrected], dry_run=only_checks)
        if corrected:
            summary.extend(_ingest(opened, corrected, replace=True, dry_run=only_checks))
        held, figures = ledger.holdings(opened), source_steps.took_in(context, summary)
        rewritten = list(_rewritten(held, files))
        for title, rows in (
            ("not taken from the inbox", _needing_attention(summary)),
            ("rewritten", rewritten),
        ):
            figures |= {title: metadata.as_table(rows[:_ROWS_LISTED])} if rows else {}
        faults = {
            checks.FILES_READABLE: checks.unreadable_files(summary),
            checks.ENTRIES_USABLE: [
                f"{file.origin}: {each.position}: {each.message} ({each.reason})"
                for file in summary.files
                for each in file.rejects
            ],
            checks.EDITS_SETTLED: [
                f"{row['file']}: it was edited, and its old figures are still in the store. If they were "
                f"wrong, materialize local_files with {row['if it was a correction']} in the launchpad."
                for row in rewritten
                if row["entries unchanged"] >= row["entries changed or gone"]  # a few may be equal by chance
            ],
        }
        yield from source_steps.results(context, opened, held, {"local_files": figures}, faults=faults)


@dg.multi_asset(
    specs=[
        source_steps.spec(
            "h100_samples",
            "One row per run of the H100 samples in the package. Some fail or cheat on purpose. Optional.",
            {"parquet"},
        )
    ],
    check_specs=checks.specs("h100_samples", *checks.OF_DATA),
    can_subset=True,
)
def h100_samples(context: dg.AssetExecutionContext, ledger: LedgerResource) -> StepResults:
    with ledger.opened(context) as opened:
        taken = {}
        if context.selected_asset_keys and (
            choosing.asks_by_name(context) or "h100_samples" in choosing.scheduled_sources()
        ):
            taken["h100_samples"] = source_steps.took_in(
                context, _ingest(opened, files_at([SAMPLES], opened.location))
            )
        why_not = "Not asked for. Materialize it by itself, or start kledger ui with --samples."
        yield from source_steps.results(context, opened, ledger.holdings(opened), taken, why_not)


def _ingest(
    ledger: Ledger, files: Sequence[FoundFile], *, replace: bool = False, dry_run: bool = False
) -> Summary:
    """Ingests files. One that `kledger remove` withdrew is skipped until it changes."""
    if dry_run:
        ledger = Ledger(ledger.store)  # other processes cannot see a dry run's store
    with ledger.writing(dry_run) as store, ledger.pool(processes_for(files), cluster=bool(files)) as workers:
        return ingest_files(
            store, files, Options(replace=replace, restore=False), workers, bundles=not dry_run
        )


def _named(files: Sequence[FoundFile], names: Sequence[str], inbox: Path) -> list[FoundFile]:
    found = []
    for name in names:
        if not (own := [file for file in files if name and file.path.is_relative_to(inbox / name)]):
            raise UsageError(f'replace: {inbox} has no file at "{name}". Nothing was changed.')
        found += own
    return list(dict.fromkeys(found))


def _rewritten(held: Holdings, files: Sequence[FoundFile]) -> Iterator[dict[str, Any]]:
    """The files whose new version lacks entries of the previous one.

    The store takes such a file for a new measurement, but it may have been a correction.
    """
    history = InputHistory(held.inputs, {})
    for file in files:
        versions = history.of(file.path).versions
        newest = newest_version(versions)
        previous = newest_version(versions[: -len(newest)]) if newest else []
        # A log that only grew has all its earlier entries as duplicates, and need not be read again.
        duplicates = sum(each.entries - each.runs - each.picks - each.rejects for each in newest)
        if sum(each.entries - each.picks - each.rejects for each in previous) <= duplicates:
            continue
        old, new = (_entry_keys(held, inputs) for inputs in (previous, newest))
        if old - new:
            name = file.path.relative_to(held.inbox) if file.path.is_relative_to(held.inbox) else file.path
            yield {
                "file": str(file.path),
                "entries unchanged": len(old & new),
                "entries changed or gone": len(old - new),
                "if it was a correction": f'replace: ["{name}"]',
            }


def _entry_keys(held: Holdings, version: Sequence[StoredInput]) -> set[int]:
    entries = (entries_of(held.store, each) for each in version)
    return {key for each in entries if each for key in each.keys}


def _needing_attention(summary: Summary) -> list[dict[str, Any]]:
    """Lists refused files, then unread ones, rejected entries, and files that hold no results."""
    rows = [
        *((file.origin, None, "refused", file.error) for file in summary.files if file.error),
        *((origin, None, "not read", reason) for origin, reason in summary.unread.items()),
        *((file.origin, *reject) for file in summary.files for reject in file.rejects),
        *(
            (origin, None, "skipped", "it holds no results.")
            for origin in summary.skipped
            if origin not in summary.unread
        ),
    ]
    return [
        {"file": origin, "position": position, "reason": reason, "message": for_the_ui(message)}
        for origin, position, reason, message in rows
    ]
