"""The checks that source assets have, and how a check reports its faults."""

import re
from collections.abc import Iterable, Mapping

import dagster as dg

from pipeline.orchestration.metadata import for_the_ui
from pipeline.summary import Summary

FAULTS_KEY = "reasons"
OF_DATA = ("schema", "digests", "references", "counts")
FILES_READABLE, ENTRIES_USABLE, EDITS_SETTLED = "files_readable", "entries_usable", "edits_settled"
COMPLETE = "complete"

_MARKDOWN = re.compile(r"[\\`*\[<]")  # the UI reads a description as Markdown
_FAULTS_LISTED = 500
_DESCRIPTIONS = {
    "schema": "Every manifest, as the text that is stored, passes its JSON Schema.",
    "digests": "Every digest is that of its manifest's canonical form.",
    "references": "Every resource that a manifest mentions is there.",
    "counts": "Every entry of every file is a run, a pick, a duplicate or a reject.",
    FILES_READABLE: "Every data file could be read.",
    ENTRIES_USABLE: "No entry was rejected.",
    EDITS_SETTLED: "No file was edited and has its old figures in the store beside the new ones.",
    COMPLETE: "The store holds every file that upstream has of it.",
}
_WARNINGS = (ENTRIES_USABLE, EDITS_SETTLED, COMPLETE, "no_regressions")


def specs(asset: str, *names: str, blocking: bool = False) -> list[dg.AssetCheckSpec]:
    return [
        dg.AssetCheckSpec(name, asset=asset, description=_DESCRIPTIONS[name], blocking=blocking)
        for name in names
    ]


def verdict(
    asset: str, name: str, faults: Iterable[str], more: Mapping[str, int] | None = None
) -> dg.AssetCheckResult:
    """A check's result, which passes if there are no faults. Write each fault as `subject: what is wrong`."""
    found = [" ".join(for_the_ui(fault).splitlines()) for fault in dict.fromkeys(faults)]
    others = f" (and {len(found) - 1:,} more)" if len(found) > 1 else ""
    reasons = {FAULTS_KEY: "\n".join(found[:_FAULTS_LISTED])} if found else {}
    return dg.AssetCheckResult(
        asset_key=asset,
        check_name=name,
        passed=not found,
        severity=dg.AssetCheckSeverity.WARN if name in _WARNINGS else dg.AssetCheckSeverity.ERROR,
        description=_MARKDOWN.sub(r"\\\g<0>", found[0]) + others if found else None,
        metadata={"faults": len(found), **(more or {}), **reasons},
    )


def unreadable_files(summary: Summary) -> list[str]:
    unread = [f"{origin}: {reason}" for origin, reason in summary.unread.items()]
    return [*summary.errors, *unread, *summary.fruitless]


def keys_in(context: dg.SensorEvaluationContext) -> list[dg.AssetCheckKey]:
    return sorted(context.repository_def.asset_graph.asset_check_keys) if context.repository_def else []


def last_results(instance: dg.DagsterInstance, keys: list[dg.AssetCheckKey]) -> list[dg.AssetCheckEvaluation]:
    """The latest result of each of these checks that has run."""
    summaries = instance.event_log_storage.get_asset_check_summary_records(keys).values()
    records = (summary.last_completed_check_execution_record for summary in summaries)
    return [
        each.event.get_dagster_event().asset_check_evaluation_data for each in records if each and each.event
    ]
