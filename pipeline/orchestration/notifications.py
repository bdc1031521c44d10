"""Tells the addresses in KLEDGER_NOTIFY, once, of a failed scheduled run, a failed check or a regression."""

import json
import os
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Any

import dagster as dg

from pipeline.errors import LedgerError, UsageError
from pipeline.orchestration.checks import COMPLETE, FAULTS_KEY, keys_in, last_results
from pipeline.records.privacy import to_pass_on

_RECENT = timedelta(days=1)
_FAULTS_A_CHECK = 10


def addresses() -> dict[str, Any]:
    """An Apprise client for each address, keyed by a digest. Addresses hold secrets, so never quote them."""
    if not (setting := os.environ.get("KLEDGER_NOTIFY", "").strip()):
        return {}
    try:
        from apprise import Apprise
    except ImportError:
        raise LedgerError(
            'KLEDGER_NOTIFY needs the "notify" extra: pip install ".[notify]" in the checkout.'
        ) from None
    if not (apprise := Apprise()).add(setting):
        raise UsageError(
            "KLEDGER_NOTIFY holds an address that Apprise does not know. One looks like mailto://… or json://…."
        )
    servers: list[Any] = list(apprise)
    return {_digest(server.url()): Apprise(server) for server in servers}


@dg.sensor(minimum_interval_seconds=10, default_status=dg.DefaultSensorStatus.RUNNING)
def notification_sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """Sends one message for what has newly gone wrong. A fault is told again only after it has gone away."""
    if not (receivers := addresses()):
        return dg.SensorResult(skip_reason="KLEDGER_NOTIFY is not set.")
    failed, checks = _failed_scheduled_runs(context.instance), dict(_latest_checks(context))
    standing = [*failed, *(_subject(check, fault) for check in checks for fault in checks[check])]
    before: dict[str, list[str]] = json.loads(context.cursor or "{}")  # what each address has been told of
    told, said = {}, []
    for number, (address, apprise) in enumerate(receivers.items(), 1):
        known = set(before.get(address, ()))
        lines = [
            line
            for key, run in failed.items()
            if key not in known
            for line in _failure_lines(context.instance, run)
        ]
        for check, faults in checks.items():
            if new := [fault for fault in faults if _subject(check, fault) not in known]:
                lines += [f"The check {check} failed:", *(f"- {fault}" for fault in new[:_FAULTS_A_CHECK])]
                lines += [f"- and {len(new) - _FAULTS_A_CHECK:,} more"] * (len(new) > _FAULTS_A_CHECK)
        lines = list(map(to_pass_on, lines))
        told[address] = standing
        if lines and apprise.notify(
            "\n".join(lines), f"Kernel Ledger: {lines[0].rstrip(':')}", "failure", "text"
        ):
            said.append(f"Notified address {number}.")
        elif lines:  # the next tick tries this address again
            told[address] = sorted(known.intersection(standing))
            said.append(f"A notification could not be delivered to address {number} of KLEDGER_NOTIFY.")
            context.log.warning(said[-1])
    return dg.SensorResult(skip_reason=" ".join(said) or "Nothing new.", cursor=json.dumps(told))


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:12]


def _subject(check: str, fault: str) -> str:
    """A key for a fault that leaves out its figures, which change from night to night for one regression."""
    return _digest(f"{check} {fault.partition(': ')[0].partition(' since ')[0]}")


def _failed_scheduled_runs(instance: dg.DagsterInstance) -> dict[str, dg.DagsterRun]:
    failed = dg.RunsFilter(
        statuses=[dg.DagsterRunStatus.FAILURE],
        tags={"dagster/schedule_name": "daily_schedule"},
        updated_after=datetime.now(UTC) - _RECENT,
    )
    return {run.run_id: run for run in instance.get_runs(failed)}


def _failure_lines(instance: dg.DagsterInstance, run: dg.DagsterRun) -> Iterator[str]:
    yield f"The scheduled run {run.run_id[:8]} of {run.job_name} failed:"
    events = instance.all_logs(run.run_id, dg.DagsterEventType.STEP_FAILURE)
    for event in (entry.get_dagster_event() for entry in events):
        failure = event.step_failure_data
        cause = failure.error and (failure.error.cause or failure.error).message.strip()
        said = failure.user_failure_data.description if failure.user_failure_data else cause
        yield f"- {event.step_key}: {said}"
    if not events:
        yield from (
            f"- {entry.get_dagster_event().message}"
            for entry in instance.all_logs(run.run_id, dg.DagsterEventType.RUN_FAILURE)
        )


def _latest_checks(context: dg.SensorEvaluationContext) -> Iterator[tuple[str, list[str]]]:
    """Each check that has a result, with its faults."""
    for result in last_results(context.instance, keys_in(context)):
        if result.check_name != COMPLETE:  # a filter or Terminate is the user's own doing
            faults = result.metadata.get(FAULTS_KEY)
            name = f"{result.check_name} of {result.asset_key.to_user_string()}"
            yield name, str(faults.value).splitlines() if faults else []
