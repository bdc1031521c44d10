"""Runs a list of jobs into a capture file, on one device or several."""

import getpass
import importlib.util
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pipeline.errors import UsageError
from pipeline.gpu.builds import Builds
from pipeline.gpu.capture import Capture
from pipeline.gpu.jobs import Job, Json, NoDeviceError, Settings
from pipeline.gpu.summary import progress
from pipeline.gpu.worker import Worker


def require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise NoDeviceError(
            'Measuring needs PyTorch. Run pip install torch, or pip install ".[gpu]" in the checkout.'
        )


def run_suite(
    plan: Callable[[Json], list[Job]], devices: list[Settings], heading: Json, path: Path, timeout: float
) -> None:
    """Measure the jobs that `plan` returns for this environment, skipping those already in `path`."""
    require_torch()
    workers = [Worker(settings) for settings in devices]
    with ExitStack() as cleanup:
        for worker in workers:
            cleanup.callback(worker.stop)
        environments, identities = zip(*(worker.start() for worker in workers), strict=True)
        environment = _shared_environment(environments, devices)
        jobs = plan(environment)
        # Lock in sorted order, or two suites could deadlock.
        for identity in sorted(filter(None, identities)):
            cleanup.enter_context(_lock_gpu(identity))
        capture = Capture.open(path, heading | {"environment": environment})
        _Suite(jobs, capture, environment, timeout).run(workers)


class _Suite:
    def __init__(self, jobs: list[Job], capture: Capture, environment: Json, timeout: float) -> None:
        self._capture = capture
        self._timeout = timeout
        self._total = len(jobs)
        self._reported = 0
        self._lock = threading.Lock()
        self._ended = False
        # A baseline and its candidates form a group, which is timed on one device.
        groups: dict[str, list[Job]] = {}
        for job in jobs:
            if capture.holds(job):
                self._report(job, "already measured")
            else:
                groups.setdefault(job.subject.get("baseline", job.id), []).append(job)
        self._groups = deque(groups.values())
        self._builds = Builds([job for group in self._groups for job in group], environment, timeout)

    def run(self, workers: list[Worker]) -> None:
        with ThreadPoolExecutor(len(workers)) as pool:
            try:
                for finished in as_completed([pool.submit(self._work, worker) for worker in workers]):
                    finished.result()
            except BaseException:
                with self._lock:
                    self._ended = True
                for worker in workers:
                    worker.interrupt()
                raise
            finally:
                self._builds.close()

    def _work(self, worker: Worker) -> None:
        while group := self._next_group():
            for job in group:
                failure = self._builds.failure(job)
                if self._ended:
                    return
                outcomes = [failure] if failure else worker.measure(job, self._timeout, self._builds)
                with self._lock:
                    # A job that was interrupted has no result.
                    if not self._ended:
                        self._report(job, progress(self._capture.add(job, outcomes)))

    def _next_group(self) -> list[Job]:
        with self._lock:
            return self._groups.popleft() if self._groups else []

    def _report(self, job: Job, message: str) -> None:
        self._reported += 1
        print(f"[{self._reported}/{self._total}] {job.id}: {message}", file=sys.stderr, flush=True)


def _shared_environment(environments: tuple[Json, ...], devices: list[Settings]) -> Json:
    first = environments[0]
    for other, settings in zip(environments, devices, strict=True):
        for key in first | other:
            if first.get(key) != other.get(key):
                raise UsageError(
                    f"{devices[0].device} has {key} {first.get(key)}, and {settings.device} has "
                    f"{other.get(key)}. One capture holds one kind of GPU, so use them in separate commands."
                )
    return first


@contextmanager
def _lock_gpu(identity: str) -> Iterator[None]:
    """Wait for any other suite on this GPU, because two at once would disturb each other's timings."""
    import filelock  # comes with PyTorch

    lock = filelock.FileLock(Path(tempfile.gettempdir(), f"kledger-{getpass.getuser()}-{identity}.lock"))
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        print("Another benchmark is using this GPU. Waiting for it to end.", file=sys.stderr, flush=True)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
