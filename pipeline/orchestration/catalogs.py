"""The optional upstreams: an asset for each, and one for each part of a large one."""

import os
from dataclasses import replace
from typing import Any

import dagster as dg
from pydantic import Field

from pipeline.errors import UsageError
from pipeline.ingestion import public
from pipeline.ledger import Ledger
from pipeline.orchestration import checks, choosing, source_steps
from pipeline.orchestration.fetching import FetchConfig, retrying
from pipeline.orchestration.holdings import Holdings, asset_name
from pipeline.orchestration.resources import LedgerResource
from pipeline.orchestration.source_steps import StepResults
from pipeline.sources.catalogs import CATALOGS, Catalog
from pipeline.summary import Summary

EVERYTHING = ["*"]


class CatalogConfig(FetchConfig):
    enabled: bool = Field(default=False, description='Take it in under "Materialize all" too.')
    filter: list[str] = Field(
        default=[],
        description="For aiconfigurator and aiter: patterns of paths below the data folder, such as "
        "l40s/gemm/**, or * for all. Empty for those of KLEDGER_SOURCE_FILTER.",
    )
    bundles: bool = Field(default=False, description="For aiconfigurator and aiter: write bundles too.")
    history: bool = Field(default=False, description="For liger-kernel: every earlier version too.")


def _specs(catalog: Catalog) -> list[dg.AssetSpec]:
    name, kinds = asset_name(catalog.name), {"github", "parquet"}
    parts = [
        source_steps.spec(
            asset_name(name, part), f"One row per run of {name}'s system {part}. Optional.", kinds, name
        )
        for part in catalog.parts
    ]
    description = f"One row per run in {catalog.path} of {catalog.repository}. Optional."
    if parts:
        description += (
            " Materialize a system's own asset to take it in. This one updates the systems that are held, "
            "or takes the files that match the launchpad's filter."
        )
    return [*parts, source_steps.spec(name, description, kinds, name if parts else "sources", deps=parts)]


def _asset(catalog: Catalog) -> dg.AssetsDefinition:
    name = asset_name(catalog.name)
    parts = {asset_name(name, part): part for part in catalog.parts}
    of_each = (*checks.OF_DATA, checks.FILES_READABLE)
    check_specs = [spec for part in parts for spec in checks.specs(part, *of_each, checks.COMPLETE)]

    @dg.multi_asset(
        name=name,
        specs=_specs(catalog),
        check_specs=check_specs + checks.specs(name, *of_each),
        can_subset=True,
    )
    def take_in(
        context: dg.AssetExecutionContext, config: CatalogConfig, ledger: LedgerResource
    ) -> StepResults:
        selected, by_name = (
            {key.path[0] for key in context.selected_asset_keys},
            choosing.asks_by_name(context),
        )
        named_parts = [part for asset, part in parts.items() if by_name and asset in selected]
        if selected == {name, *parts}:  # "Materialize all" on the group does not ask for every system
            named_parts = []
        taken: dict[str, dict[str, Any]] = {}
        with ledger.opened(context) as opened:
            is_scheduled = name in choosing.scheduled_sources()
            if named_parts or (name in selected and (by_name or config.enabled or is_scheduled)):
                only = _patterns(catalog, config, named_parts, is_scheduled, ledger.holdings(opened))
                pin, summary = _take_in(context, catalog, config, opened, only)
                taken[name] = source_steps.took_in(context, summary) | {"pin": pin}
                for asset, part in parts.items():
                    if own := _of_part(summary, catalog.collection_of(part)):
                        taken[asset] = source_steps.figures_of(own) | {"pin": pin}
            why_not = f"Not asked for. Materialize it by itself, or add {catalog.name} to KLEDGER_SOURCES."
            yield from source_steps.results(context, opened, ledger.holdings(opened), taken, why_not)

    return take_in


def _patterns(
    catalog: Catalog, config: CatalogConfig, parts: list[str], is_scheduled: bool, held: Holdings
) -> list[str]:
    """The patterns of the files to ingest. All of a source with parts is taken only on explicit request."""
    if parts and config.filter:
        raise UsageError(f"a filter goes with {catalog.name} itself, and not with the assets of its systems.")
    if parts:
        return [f"/{part}/**" for part in parts]
    if (
        (given := config.filter or choosing.words_of("KLEDGER_SOURCE_FILTER"))
        or is_scheduled
        or not catalog.parts
    ):
        return given
    if paths := [str(catalog.path_in(each.origin)) for each in held.of(asset_name(catalog.name))]:
        return sorted({f"/{path.partition('/')[0]}/**" for path in paths})
    raise UsageError(
        f"{catalog.name} has millions of runs, so say which you want. Materialize the asset of a system "
        f"({', '.join(catalog.parts)}), or give the launchpad a filter, such as l40s/gemm/**, or * for all."
    )


def _take_in(
    context: dg.AssetExecutionContext,
    catalog: Catalog,
    config: CatalogConfig,
    ledger: Ledger,
    only: list[str],
) -> tuple[str, Summary]:
    repo = config.repo or os.environ.get(f"KLEDGER_REPO_{asset_name(catalog.name).upper()}")
    with ledger.writing() as store:
        with retrying(context, config, catalog.name):
            revision = config.revision or None
            past = (
                public.fetch_history(store, catalog.name, repo, revision, config.offline)
                if config.history
                else []
            )
            pin, inputs = public.fetch_catalog(
                store, catalog.name, repo, revision, config.offline, only, ledger.progress
            )
        inputs = past + inputs
        with ledger.pool(public.processes_for(inputs)) as workers:
            bundles = catalog.bundles or config.bundles
            return pin.sha, public.commit_fetched(
                store, inputs, workers, bundles=bundles, catalog=catalog.name, only=only
            )


def _of_part(summary: Summary, collection: str) -> Summary | None:
    files = [each for each in summary.files if each.collection == collection]
    deleted = [each for each in summary.deleted if each.collection == collection]
    return replace(summary, files=files, deleted=deleted) if files or deleted else None


assets = list(map(_asset, CATALOGS.values()))
