"""The assets that are made from the tables: the dataset and the report, with their checks."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import dagster as dg
import polars as pl

from pipeline.dataset.folder import Dataset
from pipeline.dataset.writing import Exported, write_dataset
from pipeline.ledger import Ledger
from pipeline.orchestration import checks, metadata
from pipeline.orchestration.holdings import Holdings
from pipeline.orchestration.resources import LedgerResource
from pipeline.orchestration.source_steps import StepResults
from pipeline.orchestration.tables import FOLLOWS_ITS_DEPS
from pipeline.questions.retrying import read_consistently
from pipeline.questions.run_sources import RunSource, StoreSource
from pipeline.render.wording import figure
from pipeline.sources.inbox import inbox_folder
from pipeline.store.columns import RUNS, TABLES

# Each of these steps may take a gigabyte. dagster.yaml lets one at a time run, whichever run it is in.
_POOL = "kledger_answers"


@dg.asset(
    group_name="answers",
    code_version=metadata.CODE_VERSION,
    kinds={"parquet"},
    deps=[RUNS.name],
    automation_condition=FOLLOWS_ITS_DEPS,
    pool=_POOL,
    check_specs=[
        dg.AssetCheckSpec(
            "counts",
            asset="dataset",
            description="Its files have as many rows as the store has runs, less copies.",
        ),
        dg.AssetCheckSpec(
            "bounds",
            asset="dataset",
            description="Every run that is quicker than its GPU allows is marked suspect.",
        ),
    ],
)
def dataset(context: dg.AssetExecutionContext, ledger: LedgerResource) -> StepResults:
    """One row per run, in a table for each operation and a folder for each GPU, at dataset/ in the store."""
    with ledger.opened(context) as opened:

        def write(source: RunSource) -> tuple[Holdings, Exported, list[str]]:
            assert isinstance(source, StoreSource)
            store, survey = source.store, source.survey
            written = write_dataset(store, survey, f"{store.location}/dataset", progress=opened.progress)
            held = Holdings(store, survey.inputs, inbox_folder(ledger.inbox))
            return held, written, list(_miscounted(source, written))

        held, written, miscounted = read_consistently(opened.source, write)
    figures = {
        "dagster/row_count": sum(written.runs.values()),
        **metadata.location(held.store, "dataset"),
        "size": f"{written.size / 1e6:,.2f} MB",
        "bytes": written.size,
        "files": len(written.files),
        "files rewritten": len(written.rewritten),
        "rows by table": metadata.counts(written.runs),
        "suspects by reason": metadata.counts(written.suspects),
        **held.samples(),
    }
    unflagged = (
        f"{written.location}: {written.unflagged:,} runs are under their bound, and not marked suspect."
    )
    yield dg.MaterializeResult(
        metadata=figures,
        data_version=held.version(),
        check_results=[
            checks.verdict("dataset", "counts", miscounted),
            checks.verdict(
                "dataset", "bounds", [f"{unflagged} Run kledger rebuild."] * bool(written.unflagged)
            ),
        ],
    )


def _miscounted(source: RunSource, written: Exported) -> Iterator[str]:
    """Compares the files' row counts with the store's, independently of the code that wrote the files."""
    expected = Counter(metadata.count_values(source.runs().select("dataset_table")))
    folder = Dataset.at(written.location)
    for table in sorted({*expected, *written.runs}):
        rows = folder.scan(table).select(pl.len()).collect().item() if folder else 0
        if rows != expected[table]:
            yield f"{table}: it has {rows:,} rows, and the store has {expected[table]:,} such runs."


@dg.asset(
    group_name="answers",
    code_version=metadata.CODE_VERSION,
    kinds={"html"},
    deps=list(TABLES),
    automation_condition=FOLLOWS_ITS_DEPS,
    pool=_POOL,
)
def report(context: dg.AssetExecutionContext, ledger: LedgerResource) -> dg.MaterializeResult[None]:
    """One row per run in a single HTML page that works offline, kept in the store as report.html."""
    with ledger.opened(context, "Writing the report") as opened:
        held = ledger.holdings(opened, whole=True)
        held.store.save_report(page := opened.report().encode())
    figures = {"dagster/row_count": sum(each.runs for each in held.inputs), "bytes": len(page)}
    return dg.MaterializeResult(
        metadata=figures | metadata.location(held.store, "report.html"), data_version=held.version()
    )


class _OwnCollections(Ledger):
    """The store without its public sources, whose regressions the user cannot fix."""

    def source(self) -> RunSource:
        store, survey = self.open_whole()
        public = StoreSource(store, survey).public
        own = [each for each in survey.inputs if each.collection not in public]
        return StoreSource(store, replace(survey, inputs=own))


@dg.asset_check(asset=report, pool=_POOL)
def no_regressions(context: dg.AssetCheckExecutionContext, ledger: LedgerResource) -> dg.AssetCheckResult:
    """No series of your own runs has changed for the worse and stayed there, or now fails."""
    with ledger.opened(context, "Looking for regressions") as opened:
        changes = _OwnCollections(opened.store).regressions().to_polars()
    faults = (
        f"{change['collection']}/{change['problem']} on {change['gpu'] or 'an unknown GPU'} since "
        f"{change['since']:%F %R}: "
        + (
            "it fails"
            if change["verdict"] == "broken"
            else (
                f"it went from {figure(change['before'], change['unit'])} to "
                f"{figure(change['after'], change['unit'])}"
            )
        )
        for change in changes.filter("regression").iter_rows(named=True)
    )
    return checks.verdict("report", "no_regressions", faults)
