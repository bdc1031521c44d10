"""Which optional sources a run takes in: those of KLEDGER_SOURCES, and those that it asks for by name."""

import os

import dagster as dg

from pipeline.errors import UsageError
from pipeline.orchestration.holdings import asset_name
from pipeline.sources.catalogs import CATALOGS

OPTIONAL = [*map(asset_name, CATALOGS), "h100_samples"]


def words_of(variable: str) -> list[str]:
    return os.environ.get(variable, "").replace(",", " ").split()


def scheduled_sources() -> list[str]:
    """The assets of the sources in KLEDGER_SOURCES. Raises UsageError for an unknown name."""
    for name in (names := words_of("KLEDGER_SOURCES")):
        if asset_name(name) not in OPTIONAL:
            raise UsageError(
                f'KLEDGER_SOURCES names "{name}", which is not a source. '
                f"There are {', '.join(CATALOGS)} and h100-samples."
            )
    return list(dict.fromkeys(map(asset_name, names)))


def selected_assets(context: dg.AssetExecutionContext) -> set[str]:
    """The assets selected in the whole run, and not only in this step."""
    return {key.to_user_string() for key in context.job_def.asset_layer.selected_asset_keys}


def asks_by_name(context: dg.AssetExecutionContext) -> bool:
    """Whether the user picked the assets. "Materialize all" is not taken as a request for 24 million runs."""
    names = selected_assets(context)
    return "gpu_benchmarks" not in names and not names.issuperset(OPTIONAL)
