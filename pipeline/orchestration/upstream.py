"""KernelBench's timings, stage by stage. Each stage makes what it needs again from the store's raw/."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import dagster as dg
import msgspec
import polars as pl
import pyarrow as pa
from pydantic import Field

from pipeline.errors import LedgerError
from pipeline.ingestion import public
from pipeline.ingestion.convert import convert
from pipeline.ingestion.late_modules import attach_late_modules
from pipeline.orchestration import checks, metadata, source_steps
from pipeline.orchestration.fetching import FetchConfig, retrying
from pipeline.orchestration.holdings import Holdings
from pipeline.orchestration.rechecking import Faults
from pipeline.orchestration.resources import LedgerResource
from pipeline.orchestration.source_steps import StepResults
from pipeline.readers import kernelbench_upstream as reader
from pipeline.records.canonical import digest_bytes
from pipeline.sources.inbox import inbox_folder
from pipeline.sources.kernelbench import UPSTREAM
from pipeline.store import maintenance, verification
from pipeline.store.arrays import first_of_each
from pipeline.store.columns import RESOURCES, RUNS
from pipeline.store.receipts import Input, seal, unseal
from pipeline.store.rows import Converted, Rows
from pipeline.store.store import Store
from pipeline.store.survey import StoredInput
from pipeline.workers import Workers

STAGES = ("fetched", "normalised", "validated", "tables", "bundles")

_GROUP, _VERSION = "kernelbench", metadata.CODE_VERSION
_STAGED_AS = "staged as"
_COLUMNS = {"dagster/column_schema": metadata.column_schema(RUNS)}
# The schedule is daily: one missed day warns, and two fail.
_FRESHNESS = dg.FreshnessPolicy.time_window(fail_window=timedelta(hours=50), warn_window=timedelta(hours=26))


class UpstreamConfig(FetchConfig):
    history: bool = Field(
        default=False, description="Also take the versions that upstream has deleted or overwritten."
    )


@dg.asset(group_name=_GROUP, code_version=_VERSION, kinds={"github"})
def fetched(
    context: dg.AssetExecutionContext, config: UpstreamConfig, ledger: LedgerResource
) -> dg.MaterializeResult[None]:
    """One row per version of a timing file, kept in raw/ with the modules that it timed."""
    repo = config.repo or os.environ.get("KLEDGER_REPO") or UPSTREAM
    with (
        ledger.opened(context, "Fetching the repository") as opened,
        opened.writing() as store,
        retrying(context, config, "KernelBench"),
    ):
        pin, inputs = public.fetch_kernelbench(
            store, repo, config.revision or None, config.history, config.offline
        )
        about = {"pin": pin.sha, "repository": repo, _STAGED_AS: _stage(store, inputs)}
    return dg.MaterializeResult(metadata=_of_files(store, inputs) | about, data_version=_version_of(inputs))


@dg.multi_asset(
    specs=[
        source_steps.spec(
            "normalised",
            "One row per measurement in the fetched files, in nanoseconds, with its manifests.",
            {"python"},
            _GROUP,
            deps=[fetched],
        ),
        source_steps.spec(
            "validated",
            "One row per such measurement, checked before anything is published.",
            {"python"},
            _GROUP,
            deps=["normalised"],
        ),
    ],
    check_specs=checks.specs("validated", *checks.OF_DATA, blocking=True),
    can_subset=True,
)
def converted(context: dg.AssetExecutionContext, ledger: LedgerResource) -> StepResults:
    with ledger.opened(context, "Converting the files") as opened:
        held = ledger.holdings(opened)
        inputs = _staged(context, held)
        batches = convert((source, held.store.blobs.content_of(source)) for source in inputs)
        files = [(each, list(each.slices())) for batch in batches for each in batch]
        slices = [rows for _, own in files for rows in own]
        runs = pa.concat_tables([RUNS.empty, *(rows.runs for rows in slices)])
        rejected = Counter(reason for rows in slices for reason in rows.rejects["reason"].to_pylist())
        figures = metadata.of_runs(pl.DataFrame(runs).lazy()) | {"rejected": metadata.counts(rejected)}
        for stage in (stage for stage in STAGES if dg.AssetKey(stage) in context.selected_asset_keys):
            yield dg.MaterializeResult(
                asset_key=stage,
                metadata={"dagster/row_count": len(runs)} | figures | _COLUMNS,
                data_version=_version_of(inputs),
            )
        if wanted := [key.name for key in context.selected_asset_check_keys]:
            faults = vars(_faults(held.store, files))
            # A blocking check that fails ends the step, so those that pass go first.
            for name in sorted(wanted, key=lambda name: (bool(faults[name]), name)):
                yield checks.verdict("validated", name, faults[name])


@dg.asset(
    group_name=_GROUP,
    code_version=_VERSION,
    deps=["validated"],
    kinds={"parquet"},
    freshness_policy=_FRESHNESS,
    check_specs=checks.specs("tables", checks.FILES_READABLE),
)
def tables(context: dg.AssetExecutionContext, ledger: LedgerResource) -> StepResults:
    """One row per run of KernelBench's in the store's tables."""
    with ledger.opened(context) as opened, opened.writing() as store:
        inputs = _staged(context, ledger.holdings(opened))
        summary = public.commit_fetched(store, inputs, Workers(progress=opened.progress), bundles=False)
        for file in attach_late_modules(store, inbox_folder(ledger.inbox)):
            context.log.info(f"{file.origin}: its runs now have upstream's problem modules.")
        yield source_steps.materialized(
            ledger.holdings(opened), "tables", source_steps.took_in(context, summary) | _COLUMNS
        )
        yield checks.verdict("tables", checks.FILES_READABLE, checks.unreadable_files(summary))


@dg.asset(group_name=_GROUP, code_version=_VERSION, deps=[tables], kinds={"json"})
def bundles(context: dg.AssetExecutionContext, ledger: LedgerResource) -> dg.MaterializeResult[None]:
    """One row per closed JSON bundle of upstream's runs, in KernelIndex's format."""
    with ledger.opened(context) as opened, opened.writing() as store:
        held = ledger.holdings(opened)
        if not (collections := {each.collection for each in held.of("tables")}):
            raise LedgerError(f"{store.location} holds no runs of KernelBench's. Materialize tables first.")
        unbundled = collections & store.survey().unbundled
        maintenance.write_bundles(store, convert, Workers(progress=opened.progress), unbundled)
        return dg.MaterializeResult(metadata=_of_bundles(held), data_version=held.version("tables"))


@dg.asset_check(asset=bundles)
def published_intact(context: dg.AssetCheckExecutionContext, ledger: LedgerResource) -> dg.AssetCheckResult:
    """Upstream's tables and bundles, read back from the store, pass `kledger verify`."""
    with ledger.opened(context) as opened:
        held = ledger.holdings(opened)
        shards = [(held.store, shard) for shard in sorted({each.shard for each in held.of("tables")})]
        found = Workers(progress=opened.progress).map("Checking shards", verification.check_shard, shards)
        return checks.verdict(
            "bundles", "published_intact", (fault for each in found for fault in each.faults)
        )


def stages_in(held: Holdings) -> dict[str, dict[str, Any]]:
    """The metadata of each stage, for runs that reached the store outside this Dagster instance."""
    figures = dict.fromkeys(STAGES[1:4], held.figures("tables") | _COLUMNS)
    bundled = _of_bundles(held)
    return (
        {"fetched": _of_files(held.store, held.of("tables"))}
        | figures
        | ({"bundles": bundled} if bundled["dagster/row_count"] else {})
    )


def _of_files(store: Store, inputs: Sequence[Input | StoredInput]) -> dict[str, Any]:
    rows = [{"file": each.name, "collection": each.collection, "digest": each.digest} for each in inputs]
    return metadata.listing(rows) | metadata.location(store, "raw/blobs")


def _of_bundles(held: Holdings) -> dict[str, Any]:
    collections = sorted({each.collection for each in held.of("tables")})
    rows = [{"collection": name, "file": key} for name in collections for key in held.store.bundle_keys(name)]
    return metadata.listing(rows) | metadata.location(held.store, "bundles")


def _version_of(inputs: Sequence[Input]) -> dg.DataVersion:
    return metadata.data_version(each.id for each in inputs)


def _stage(store: Store, inputs: Sequence[Input]) -> str:
    """Keeps fetched inputs in the store's cache for the later stages, and gives their name there."""
    sealed = seal(msgspec.json.encode(inputs))
    for name in ("latest", digest := digest_bytes(sealed)[-16:]):
        store.cache(f"staged/{name}.json", sealed)
    return digest


def _staged(context: dg.AssetExecutionContext, held: Holdings) -> list[Input]:
    """The inputs that `fetched` staged in this run, else its latest ones, else upstream's stored inputs."""
    name = "latest"
    for record in context.instance.fetch_materializations(fetched.key, limit=10).records:
        if record.run_id == context.run.run_id and record.asset_materialization:
            name = str(record.asset_materialization.metadata[_STAGED_AS].value)
    if text := unseal(held.store.cached(f"staged/{name}.json") or b""):
        return msgspec.json.decode(text, type=list[Input])
    if not (stored := held.of("tables")):
        raise LedgerError(f"nothing has been fetched into {held.store.location}. Materialize fetched first.")
    return list(map(held.store.input, stored))


def _faults(store: Store, files: Sequence[tuple[Converted, list[Rows]]]) -> Faults:
    slices = [rows for _, own in files for rows in own]
    parts = {id(part): part for rows in slices for part in (rows.shared_resources, rows.own_resources)}
    resources = first_of_each(pa.concat_tables([RESOURCES.empty, *parts.values()]), "digest")
    faults = Faults(counts=list(_miscounted(store, files)))
    faults.add_manifests([resources, *(rows.runs for rows in slices)], set(resources["digest"].to_pylist()))
    return faults


def _miscounted(store: Store, files: Sequence[tuple[Converted, list[Rows]]]) -> Iterator[str]:
    """Compares each file's runs and rejects with a count of its entries that is independent of the reader."""
    for each, slices in (file for file in files if not file[0].error):
        given = sum(len(rows.runs) + len(rows.rejects) for rows in slices)
        if (entries := len(reader.problems_in(store.blobs.get(str(each.input.digest))))) != given:
            yield f"{each.input.origin}: it has {entries} entries, but gave {given}"
