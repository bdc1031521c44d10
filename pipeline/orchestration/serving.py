"""Runs Dagster's web server and daemon for `kledger ui`, and stops them with all that they started."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import dagster as dg
import psutil
import yaml

from pipeline.errors import UsageError
from pipeline.orchestration import processes
from pipeline.shipped import DAGSTER_SETTINGS, WORKSPACE

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def prepare_home(home: Path) -> None:
    """Copies our dagster.yaml into DAGSTER_HOME, or adds the missing sections to the one that is there."""
    home.mkdir(parents=True, exist_ok=True)
    if not (path := home / DAGSTER_SETTINGS.name).exists():
        shutil.copyfile(DAGSTER_SETTINGS, path)
    try:
        own = yaml.safe_load(text := path.read_text()) or {}
    except yaml.YAMLError as error:
        raise UsageError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if lacking := {
        key: value for key, value in yaml.safe_load(DAGSTER_SETTINGS.read_text()).items() if key not in own
    }:
        path.write_text(f"{text.rstrip()}\n{yaml.safe_dump(lacking, sort_keys=False)}")


def serve(home: Path, host: str, port: int, variables: Mapping[str, str]) -> int:
    """Runs Dagster until it ends or a signal stops it, and returns the exit status."""
    command = [sys.executable, "-m", "dagster", "dev", "-w", str(WORKSPACE), "-h", host, "-p", str(port)]
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    status = 0
    with tempfile.TemporaryDirectory(prefix="kledger-", ignore_cleanup_errors=True) as scratch:
        environment = {**os.environ, **variables, "DAGSTER_HOME": str(home), "TMPDIR": scratch}
        # In a session of its own, Ctrl-C does not reach Dagster, which would wait for its runs to finish.
        dagster = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, start_new_session=True)
        with suppress(KeyboardInterrupt):
            status = dagster.wait()
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        killed = _kill_session(dagster.pid)
        dagster.wait()
    with dg.DagsterInstance.from_config(str(home)) as instance:
        for run in (run for run in processes.at_work(instance) if processes.pid_of(run) in killed):
            if "dagster/sensor_name" in run.tags and run.status == dg.DagsterRunStatus.STARTED:
                instance.report_run_failed(
                    run, "kledger ui was stopped. The run is done again when it starts."
                )
            else:
                instance.report_run_canceled(run, "kledger ui was stopped. What the run had stored is safe.")
    return status


def _kill_session(leader: int) -> set[int]:
    """Kills Dagster and all its descendants, and returns their pids.

    The store and its history survive that.
    """
    family: list[psutil.Process] = []
    with suppress(psutil.NoSuchProcess):
        family = psutil.Process(leader).children(recursive=True)
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)
    processes.kill_all(family)  # a measurement has a process group of its own
    return {process.pid for process in family}
