"""Runs jobs in a child process, so that a crash, a hang or a corrupt CUDA context cannot end the suite."""

import importlib
import time
from functools import partial
from multiprocessing.connection import Connection
from typing import NamedTuple

from pipeline.gpu.builds import Builds
from pipeline.gpu.failures import CANDIDATE_CRASHED, failed, outcome_of, timed_out
from pipeline.gpu.jobs import Job, Json, NoDeviceError, Settings
from pipeline.gpu.processes import Child

_START_SECONDS = 300


class _JobReply(NamedTuple):
    outcomes: list[Json]
    usable: bool = False  # whether the process that sent it can take another job


class Worker:
    """Measures on one device. It starts its process on demand, and replaces it after any failure.

    That process never loads a candidate. Each candidate runs in a second process, which the first one judges.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._child: Child | None = None
        self._used = False
        self._interrupted = False

    def start(self) -> tuple[Json, str | None]:
        """Start a process, and return its environment and the identity of its GPU."""
        self.stop()
        self._child = child = Child(__name__, self.settings)
        self._used = False
        try:
            started = child.connection.poll(_START_SECONDS)
            greeting = child.connection.recv() if started else "PyTorch did not start in time."
        except (EOFError, OSError):
            greeting = f"PyTorch could not start: {child.cause_of_exit()}."
        if isinstance(greeting, str):
            self.stop()
            raise NoDeviceError(greeting)
        environment, identity = greeting
        return environment, identity

    def measure(self, job: Job, timeout: float, builds: Builds) -> list[Json]:
        if self._child is None or (job.isolated and self._used):
            self.start()
        assert self._child is not None
        if self._interrupted:
            return []
        self._used = True
        candidate = None
        if "candidate" in job.sources:
            candidate = Child("pipeline.gpu.device.candidate", self.settings, builds.variables(job))
        try:
            outcomes, usable = self._await_reply(self._child, job, candidate, timeout, builds)
        finally:
            builds.pause(self, False)
            if candidate:
                candidate.stop()
        if job.isolated or not usable or any("error" in outcome for outcome in outcomes):
            self.stop()
        return outcomes

    def interrupt(self) -> None:
        """Make a `measure` in another thread return."""
        self._interrupted = True
        if child := self._child:
            child.kill()

    def stop(self) -> None:
        child, self._child = self._child, None
        if child:
            child.stop()

    def _await_reply(
        self, child: Child, job: Job, candidate: Child | None, timeout: float, builds: Builds
    ) -> _JobReply:
        deadline = time.monotonic() + timeout
        try:
            child.connection.send((job, candidate and candidate.connection))
            while child.connection.poll(max(deadline - time.monotonic(), 0)):
                message: _JobReply | bool = child.connection.recv()
                if isinstance(message, bool):  # a request to pause or resume the builds
                    builds.pause(self, message)
                    child.connection.send(None)
                elif candidate and message.outcomes[0].get("error") == CANDIDATE_CRASHED:
                    return _JobReply([_crashed(candidate)])
                else:
                    return message
        except (EOFError, OSError):
            return _JobReply([_crashed(child)])
        return _JobReply([timed_out(timeout)])


def _crashed(child: Child) -> Json:
    return failed("runtime_error", f"The measurement crashed: {child.cause_of_exit()}.")


def serve(connection: Connection, settings: Settings) -> None:
    """The child's main loop: describe the device, then run each job that arrives."""

    def pause_builds(paused: bool) -> None:
        connection.send(paused)
        connection.recv()

    try:
        from pipeline.gpu.device.runner import JobRunner

        runner = JobRunner(settings, pause_builds)
    except NoDeviceError as error:
        connection.send(str(error))
        return
    except Exception as error:
        connection.send(f"PyTorch could not use {settings.device}. {outcome_of(error)['error']}")
        return
    connection.send((runner.environment, runner.identity))
    while True:
        job, candidate = connection.recv()
        try:
            measure = importlib.import_module(f"pipeline.gpu.device.{job.module}").measure
            outcomes = runner.run(partial(measure, connection=candidate) if candidate else measure, job)
        except (Exception, SystemExit) as error:
            outcomes = [outcome_of(error)]
        if candidate:
            candidate.close()
        connection.send(_JobReply(outcomes, runner.is_usable()))
