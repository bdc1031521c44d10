"""Reports to Dagster the writes that happened outside it, such as those of `kledger ingest`.

The events are materializations, as the UI says "Never materialized" of an asset that has only observations.
"""

from collections.abc import Iterator

import dagster as dg

from pipeline.orchestration import checks, metadata, source_steps, upstream
from pipeline.orchestration.holdings import FOLDERS, PARTS, SOURCES, Holdings

_VERSION_TAG = "dagster/data_version"


def shown(instance: dg.DagsterInstance) -> dict[str, dg.AssetMaterialization]:
    """The newest materialization of each source that has one."""
    events = {asset: instance.get_latest_materialization_event(dg.AssetKey(asset)) for asset in SOURCES}
    return {
        asset: found for asset, event in events.items() if event and (found := event.asset_materialization)
    }


def mirror(instance: dg.DagsterInstance, held: Holdings, check_keys: list[dg.AssetCheckKey]) -> list[str]:
    """Updates the source assets to match the store. Returns the names of those that it changed."""
    before = shown(instance)
    versions = {asset: (each.tags or {}).get(_VERSION_TAG) for asset, each in before.items()}
    outdated = {
        asset
        for asset in SOURCES
        if versions.get(asset) != held.version(asset).value and (asset in before or held.of(asset))
    }
    # Only a wipe makes Dagster show an asset as absent, or drops the results of another store's checks.
    place = metadata.location(held.store, "tables/runs")["path"]
    wiped = {
        asset
        for asset in outdated & before.keys()
        if not held.of(asset) or before[asset].metadata.get("path") != place
    }
    instance.wipe_assets([dg.AssetKey(asset) for asset in {*wiped, *upstream.STAGES * ("tables" in wiped)}])

    due = {asset for asset in outdated | set(map(_whole_of, outdated)) if held.of(asset)}
    if wiped - due:  # no automation condition notices a wipe
        due.add("local_files")
    results = checks.last_results(instance, check_keys)
    for asset in (asset for asset in SOURCES if asset in due):
        for event in _materializations(held, asset):
            instance.report_runless_asset_event(event)
        # The UI shows only the checks that came after the newest materialization.
        standing: dict[str, dg.AssetCheckEvaluation | dg.AssetCheckResult] = {
            each.check_name: each
            for each in results
            if each.asset_key.path == [asset] and (asset not in outdated or not each.passed)
        }
        if asset in PARTS:
            standing[checks.COMPLETE] = source_steps.completeness(held, asset)
        for name, result in standing.items():
            evaluation = dg.AssetCheckEvaluation(
                dg.AssetKey(asset),
                name,
                result.passed,
                result.metadata,
                severity=result.severity,
                description=result.description,
            )
            instance.report_runless_asset_event(evaluation)
    return sorted(due | wiped)


def _whole_of(asset: str) -> str:
    """The asset of the whole catalog for one of its parts, and any other asset itself."""
    return FOLDERS[asset][0].name if asset in PARTS else asset


def _materializations(held: Holdings, asset: str) -> Iterator[dg.AssetMaterialization]:
    tags = {_VERSION_TAG: held.version(asset).value}
    if parts := [part for part in PARTS if part != asset == _whole_of(part)]:
        # With no provenance, Dagster calls it unsynced for each part that is not held.
        tags["dagster/code_version"] = metadata.CODE_VERSION
        for part in parts:
            tags[f"dagster/input_data_version/{part}"] = held.version(part).value if held.of(part) else "NULL"
            tags[f"dagster/input_event_pointer/{part}"] = "NULL"
    stages = upstream.stages_in(held) if asset == "tables" else {asset: held.figures(asset)}
    for name, figures in stages.items():
        yield dg.AssetMaterialization(name, "As found in the store.", figures, tags=tags)
