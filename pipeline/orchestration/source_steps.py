"""How every source's step ends: with what the store now holds of it, and with its checks."""

from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

import dagster as dg

from pipeline.ledger import Ledger
from pipeline.orchestration import checks, metadata, rechecking
from pipeline.orchestration.holdings import SOURCES, Holdings
from pipeline.orchestration.metadata import for_the_ui
from pipeline.summary import Summary

StepResults = Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]

# `kledger run` sets this, to print what the run's sources took in.
whole_run: ContextVar[Summary | None] = ContextVar("whole_run", default=None)


def spec(name: str, description: str, kinds: set[str], group: str = "sources", **more: Any) -> dg.AssetSpec:
    return dg.AssetSpec(
        name,
        description=description,
        kinds=kinds,
        group_name=group,
        code_version=metadata.CODE_VERSION,
        skippable=True,
        **more,
    )


def took_in(context: dg.AssetExecutionContext, summary: Summary) -> dict[str, Any]:
    """Logs the warnings of a step's ingestion, and returns its counts as metadata."""
    if collected := whole_run.get():
        collected.extend(summary)
    for file in summary.files:
        for message in file.warnings + [str(earlier) for earlier in file.withdrawn]:
            context.log.warning(f"{file.origin}: {for_the_ui(message)}")
    return figures_of(summary)


def figures_of(summary: Summary) -> dict[str, Any]:
    this_run = {
        "runs added": summary.added,
        "runs replaced": summary.replaced,
        "already known": summary.known,
    }
    return {"runs added": summary.added, "this run": dg.MetadataValue.json(this_run)}


def materialized(held: Holdings, asset: str, more: Mapping[str, Any]) -> dg.MaterializeResult[None]:
    return dg.MaterializeResult(
        asset_key=asset, metadata=held.figures(asset) | dict(more), data_version=held.version(asset)
    )


def results(
    context: dg.AssetExecutionContext,
    ledger: Ledger,
    held: Holdings,
    taken: Mapping[str, Mapping[str, Any]],
    why_not: str = "",
    faults: Mapping[str, Iterable[str]] | None = None,
) -> StepResults:
    """Yields the materializations and check results that end a source's step.

    `taken` has extra metadata for each asset that the step ingested, and `why_not` says why the others were
    skipped. `faults` has the faults of the checks that the step made itself, by check name.
    """
    selected = [name for name in SOURCES if dg.AssetKey(name) in context.selected_asset_keys]
    absent = [name for name in selected if name not in taken and not held.of(name)]
    if set(selected) - taken.keys():
        context.log.info(why_not)
    # If the run fails, Dagster shows every asset that it planned and did not materialize as failed. Wiping
    # the skipped assets prevents that.
    context.instance.wipe_assets(list(map(dg.AssetKey, absent)))
    for name in selected:
        if name in absent:
            context.log_event(dg.AssetObservation(name, why_not, metadata={"not taken in": why_not}))
        else:
            yield materialized(held, name, taken.get(name, {"not taken in": why_not}))
    for name in (name for name in SOURCES if name not in absent):
        if wanted := {key.name for key in context.selected_asset_check_keys if key.asset_key.path == [name]}:
            # Checks that are run without their asset look at everything again.
            inputs = rechecking.unchecked(held.store, held.of(name)) if selected else held.of(name)
            found = vars(rechecking.recheck(ledger, held.store, inputs))
            checked = {"runs checked": sum(each.runs for each in inputs)}
            for check in sorted(wanted):
                if check in found:
                    yield checks.verdict(name, check, found[check], checked)
                elif faults and check in faults:
                    yield checks.verdict(name, check, faults[check])
                elif check == checks.COMPLETE:
                    yield completeness(held, name)
                else:
                    refused = (f"{each.origin}: {each.error}" for each in held.of(name) if each.error)
                    yield checks.verdict(name, check, refused)


def completeness(held: Holdings, asset: str) -> dg.AssetCheckResult:
    lacking = (f"{path}: it is not held. Materialize {asset} to take it in." for path in held.lacking(asset))
    return checks.verdict(asset, checks.COMPLETE, lacking)
