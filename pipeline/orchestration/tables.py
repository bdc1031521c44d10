"""One asset for each of the store's tables. The sources write the rows; these describe the whole."""

import warnings
from functools import partial
from typing import Any

import dagster as dg
import polars as pl
from dagster import AutomationCondition as When

from pipeline.orchestration import metadata
from pipeline.orchestration.holdings import PARTS, SOURCES, Holdings
from pipeline.orchestration.resources import LedgerResource
from pipeline.questions.retrying import read_again_if_overlapped
from pipeline.store.columns import REJECTS, RUNS, TABLES, Table

_PREVIEW_COLUMNS = {
    "inputs": ("origin", "format", "collection", "runs", "duplicates", "rejects", "error"),
    "rejects": ("origin", "position", "reason", "message"),
}

# Refreshes an asset after its dependencies. Dagster's eager() would wait for all of them to exist, and
# ignores one that was updated in a run that also planned this asset, even if that run then failed or was
# stopped.
_UPDATED_ELSEWHERE = (When.any_deps_updated() | When.initial_evaluation()).since(When.newly_requested())
_LEFT_BEHIND = When.any_deps_match(When.newly_updated()).since(When.newly_requested() | When.newly_updated())

FOLLOWS_ITS_DEPS = (
    (_UPDATED_ELSEWHERE | _LEFT_BEHIND)
    & When.any_deps_match(~When.missing() | When.will_be_requested())
    & ~When.in_progress()
).with_label("follows whichever dependencies succeeded")


def _asset(table: Table) -> dg.AssetsDefinition:
    @dg.op(name=f"describe_{table.name}", ins={"sources": dg.In(dg.Nothing)}, out=dg.Out(dg.Nothing))
    def describe(context: dg.OpExecutionContext, ledger: LedgerResource) -> dg.Output[None]:
        with ledger.opened(context, "Counting the rows") as opened:
            held = ledger.holdings(opened, whole=True)
            figures = read_again_if_overlapped(held.store, partial(_figures, context.instance, held, table))
        with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
            return dg.Output(None, metadata=figures, data_version=held.version())

    # Dagster skips a step if any of its inputs yields nothing, which a skipped source does. So all sources
    # feed one input, and the step is skipped only if none of them yields anything.
    @dg.graph_asset(
        name=table.name,
        description=f"One row per {table.one_row_per}.",
        ins={name: dg.AssetIn(name, dagster_type=dg.Nothing) for name in SOURCES if name not in PARTS},
        group_name="ledger",
        code_version=metadata.CODE_VERSION,
        kinds={"parquet"},
        metadata={"dagster/column_schema": metadata.column_schema(table)},
        automation_condition=FOLLOWS_ITS_DEPS,
    )
    def after_the_sources(**sources: Any) -> Any:
        return describe(sources=list(sources.values()))

    return after_the_sources


def _figures(instance: dg.DagsterInstance, held: Holdings, table: Table) -> dict[str, Any]:
    rows = held.store.scan(table.name)
    figures: dict[str, Any] = {"dagster/row_count": (count := rows.select(pl.len()).collect().item())}
    last = instance.get_latest_materialization_event(dg.AssetKey(table.name))
    before = last.asset_materialization.metadata if last and last.asset_materialization else {}
    place = metadata.location(held.store, f"tables/{table.name}")
    if before.get("path") == place["path"]:
        figures["rows gained since last time"] = count - before["dagster/row_count"].value
    if table in (RUNS, REJECTS):
        figures["rejected"] = held.rejected(held.inputs)
    figures |= place | {"dagster/column_schema": metadata.column_schema(table)}
    if table is not RUNS:
        return figures | metadata.preview(rows.select(_PREVIEW_COLUMNS.get(table.name, table.schema.names)))
    figures["by source"] = metadata.counts(metadata.count_values(rows.select("source")))
    return figures | held.samples() | metadata.of_runs(rows)


assets = list(map(_asset, TABLES.values()))
