"""The sensors that watch the inbox, the store and the runs' processes."""

import time

import dagster as dg

from pipeline.ledger import Ledger
from pipeline.orchestration import checks, jobs, metadata, mirroring, processes
from pipeline.orchestration.resources import LedgerResource
from pipeline.sources.inbox import fingerprint, inbox_folder
from pipeline.store.store import FORMAT_KEY, Store

RETRY_SECONDS = 120.0

_ON = dg.DefaultSensorStatus.RUNNING

automation_sensor = dg.AutomationConditionSensorDefinition(
    "automation_sensor",
    target=dg.AssetSelection.groups("ledger", "answers"),
    default_status=_ON,
    minimum_interval_seconds=5,
    description="Brings the tables' assets, the dataset and the report up to date after any source.",
)


@dg.sensor(job=jobs.inbox_job, minimum_interval_seconds=5, default_status=_ON)
def inbox_sensor(context: dg.SensorEvaluationContext, ledger: LedgerResource) -> dg.SensorResult:
    """Ingests the inbox when a file in it has come, changed or gone, or the store is another one."""
    last = next(iter(context.instance.get_run_records(dg.RunsFilter(job_name=jobs.inbox_job.name), 1)), None)
    if last and not last.dagster_run.is_finished:
        return dg.SensorResult(skip_reason="The last run has not ended. The next takes all that came since.")
    files, state = ledger.inbox_files(jobs.QUIET_SECONDS), ""
    if files:
        Ledger(ledger.store).create()
        state = f"{fingerprint(files)} {_identity(Store(ledger.store))}"
    # A bad file fails only a check. A run fails when the store cannot be read or written.
    retry = last and last.dagster_run.is_failure and (last.end_time or 0) < time.time() - RETRY_SECONDS
    being_written = not files and ledger.inbox_files(0)
    if being_written or (state == (context.cursor or "").strip() and not retry):
        return dg.SensorResult(skip_reason=f"Nothing new in {inbox_folder(ledger.inbox)}.")
    return dg.SensorResult([jobs.inbox_run()], cursor=state or " ")


def _identity(store: Store) -> str:
    """Identifies a store. It changes if the store is deleted and created again in the same place."""
    return f"{store.location} {store.objects.version(FORMAT_KEY)}"


@dg.sensor(minimum_interval_seconds=5, default_status=_ON)
def store_sensor(context: dg.SensorEvaluationContext, ledger: LedgerResource) -> dg.SensorResult:
    """Makes the sources' assets show what the store holds, whoever wrote to it."""
    store, instance = Store(ledger.store), context.instance
    heads = store.shards() if store.exists() else {}
    state = metadata.data_version([_identity(store), *heads.items()]).value
    if state == context.cursor:
        return dg.SensorResult(skip_reason="The store has not changed.")
    if processes.at_work(instance):
        return dg.SensorResult(skip_reason="A run is at work on the store.")
    if not heads and not mirroring.shown(instance):
        return dg.SensorResult(skip_reason=f"There is no store at {store.location} yet.")
    (opened := Ledger(ledger.store)).create()
    changed = mirroring.mirror(instance, ledger.holdings(opened), checks.keys_in(context))
    said = f"Updated {', '.join(changed)}." if changed else "The sources' assets are up to date."
    return dg.SensorResult(skip_reason=said, cursor=state)


@dg.sensor(minimum_interval_seconds=10, default_status=_ON)
def crash_sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """Marks runs whose process has died as failed. `run_retries` in dagster.yaml then starts them again."""
    origin = context.code_location_origin
    count = processes.end_dead_runs(context.instance, origin.location_name if origin else None)
    return dg.SensorResult(skip_reason=f"Runs whose process had died: {count}.")
