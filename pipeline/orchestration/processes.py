"""Keeps a run's status and its process in step, where Dagster's own launcher does not.

A process ends when its run is marked as ended, and a run is marked as failed when its process has died.
"""

import os
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import dagster as dg
import psutil

from pipeline.workers import repeated

Status = dg.DagsterRunStatus

_PROCESS_TAG = "kledger/process"
_UNNOTED_FOR_SECONDS = 120  # a live run tags itself with its process long before this
_LOOK_EVERY_SECONDS = 0.5
# Terminate sends its own interrupt first, so ours waits. A step that is waiting to retry ignores both, so the
# process then exits.
_INTERRUPT_AFTER_LOOKS, _EXIT_AFTER_LOOKS = 2, 8


@contextmanager
def watched(instance: dg.DagsterInstance, run: dg.DagsterRun) -> Iterator[None]:
    """Tags `run` with this process, and stops the process if the run is cancelled or marked as ended."""
    if instance.is_ephemeral or not instance.get_run_by_id(run.run_id):
        yield
        return
    # A step that is done again adds only what the store lacks, so a run that died simply starts over.
    tags = {_PROCESS_TAG: f"{run.run_id} {_identity(os.getpid())}", "dagster/retry_strategy": "ALL_STEPS"}
    instance.add_run_tags(run.run_id, tags)
    looks = 0

    def look() -> None:
        nonlocal looks
        now = instance.get_run_by_id(run.run_id)
        looks += now is None or now.is_finished or now.status == Status.CANCELING
        if looks == _INTERRUPT_AFTER_LOOKS:
            os.kill(os.getpid(), signal.SIGINT)
        elif looks >= _EXIT_AFTER_LOOKS:
            kill_all(psutil.Process().children(recursive=True))
            if now and not now.is_finished:
                instance.report_run_canceled(now)
            os._exit(1)  # the store survives a crash at any point

    with repeated(look, _LOOK_EVERY_SECONDS):
        yield


def kill_all(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def at_work(instance: dg.DagsterInstance) -> list[dg.DagsterRun]:
    """Our runs that have started, and not ended."""
    records = instance.get_run_records(dg.RunsFilter(statuses=[Status.STARTED, Status.CANCELING]))
    return [record.dagster_run for record in records if _noted(record.dagster_run)]


def pid_of(run: dg.DagsterRun) -> int | None:
    """The id of the run's process, or None if it runs on another machine."""
    host, pid, _ = (_noted(run) or "::").rsplit(":", 2)
    return int(pid) if host == socket.gethostname() else None


def end_dead_runs(instance: dg.DagsterInstance, location: str | None) -> int:
    """Ends the runs whose process on this machine has died, and returns their number."""
    started = instance.get_run_records(dg.RunsFilter(statuses=[Status.STARTED, Status.CANCELING]))
    dead = [record.dagster_run.run_id for record in started if _is_dead(record, location)]
    runs = [run for run in map(instance.get_run_by_id, dead) if run and not run.is_finished]
    for run in runs:
        if run.status == Status.CANCELING:
            instance.report_run_canceled(run)
        else:
            instance.report_run_failed(run, "Its process has died. What it had stored is safe.")
    return len(runs)


def _noted(run: dg.DagsterRun) -> str | None:
    """The process in the run's tag. A retry inherits its parent run's tags, so the run id must match."""
    run_id, _, identity = run.tags.get(_PROCESS_TAG, "").partition(" ")
    return identity if run_id == run.run_id else None


def _is_dead(record: dg.RunRecord, location: str | None) -> bool:
    run = record.dagster_run
    if noted := _noted(run):
        return (pid := pid_of(run)) is not None and _identity(pid) != noted
    origin = run.remote_job_origin and run.remote_job_origin.repository_origin.code_location_origin
    ours = origin is not None and origin.location_name == location
    return ours and time.time() - (record.start_time or time.time()) > _UNNOTED_FOR_SECONDS


def _identity(pid: int) -> str:
    """`host:pid:start time` of a process, or empty if it is gone.

    The start time guards against reused pids.
    """
    with suppress(psutil.NoSuchProcess):
        if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
            return f"{socket.gethostname()}:{pid}:{process.create_time() - psutil.boot_time():.1f}"
    return ""
