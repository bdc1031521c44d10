"""The jobs, and the daily schedule."""

import os
from functools import partial

import dagster as dg

from pipeline.errors import UsageError
from pipeline.orchestration import choosing, upstream
from pipeline.orchestration.local import LocalConfig
from pipeline.store.columns import TABLES

QUIET_SECONDS = 5.0

_DAILY = "17 3 * * *"
_RESULTS = [*TABLES, "dataset", "report"]
_INBOX = ["local_files", *_RESULTS]
_ALWAYS = [*upstream.STAGES, *_INBOX]

main_job = dg.define_asset_job(
    "main_job",
    dg.AssetSelection.assets(*_ALWAYS, *choosing.OPTIONAL),
    description="Takes in KernelBench, the inbox and KLEDGER_SOURCES, and writes the dataset and the report.",
)
inbox_job = dg.define_asset_job(
    "inbox_job",
    dg.AssetSelection.assets(*_INBOX),
    description="Ingests the inbox, and writes the dataset and the report.",
)
report_job = dg.define_asset_job(
    "report_job",
    dg.AssetSelection.assets(*_RESULTS),
    description="Describes the tables, and writes the dataset and the report.",
)
JOBS = [main_job, inbox_job, report_job]


def _request(assets: list[str]) -> dg.RunRequest:
    """Requests a run of these assets by name, which is the only way that automation conditions notice it."""
    config = dg.RunConfig({"local_files": LocalConfig(quiet_seconds=QUIET_SECONDS)})
    return dg.RunRequest(run_config=config, asset_selection=list(map(dg.AssetKey, assets)))


def inbox_run() -> dg.RunRequest:
    return _request(_INBOX)


def _daily_run(context: dg.ScheduleEvaluationContext) -> dg.RunRequest:
    """Requests only the sources that will be tried, so that no other is shown as running or failed."""
    cron_setting()
    try:
        optional = choosing.scheduled_sources()
    except UsageError:
        optional = choosing.OPTIONAL  # their steps fail with the message, and the rest of the run is done
    return _request([*_ALWAYS, *optional])


_schedule = partial(
    dg.ScheduleDefinition,
    name="daily_schedule",
    job=main_job,
    execution_fn=_daily_run,
    execution_timezone="UTC",
    default_status=dg.DefaultScheduleStatus.RUNNING,
)


def cron_setting() -> str:
    """The cron schedule in KLEDGER_SCHEDULE, or the default. Raises UsageError if it is invalid."""
    cron = os.environ.get("KLEDGER_SCHEDULE") or _DAILY
    try:
        _schedule(cron_schedule=cron)
    except dg.DagsterInvalidDefinitionError:
        raise UsageError(
            f'KLEDGER_SCHEDULE is "{cron}", which is not a cron schedule. Write it as in "{_DAILY}".'
        ) from None
    return cron


def daily_schedule() -> dg.ScheduleDefinition:
    """The schedule. An invalid KLEDGER_SCHEDULE fails its ticks, and does not stop the rest from loading."""
    try:
        return _schedule(cron_schedule=cron_setting())
    except UsageError as error:
        return _schedule(cron_schedule=_DAILY, description=str(error))
