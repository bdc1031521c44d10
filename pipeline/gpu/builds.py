"""Builds the candidates' C++ and CUDA extensions in parallel, before they are measured."""

import hashlib
import os
import re
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from pipeline.gpu.failures import failed, timed_out
from pipeline.gpu.jobs import Job, Json
from pipeline.gpu.processes import CAN_PAUSE, Child

_BUILDS_AN_EXTENSION = re.compile(r"\bcpp_extension\b")
# The peak memory of nvcc and the C++ compiler together, when they compile PyTorch's headers.
_BYTES_PER_BUILD = 5 * 2**30
_POLL_SECONDS = 0.25


class Builds:
    """Starts building at once, in the order of `jobs`. A candidate that is skipped builds when it loads."""

    def __init__(self, jobs: list[Job], environment: Json, timeout: float) -> None:
        self._environment = environment
        self._timeout = timeout
        self._changed = threading.Condition()
        self._running: set[Child] = set()
        self._paused_by: set[object] = set()
        self._closed = False
        self._pool = ThreadPoolExecutor(_builds_at_once() if CAN_PAUSE else 1)
        self._builds: dict[str, Future[Json | None]] = {}
        for job in jobs if CAN_PAUSE else ():
            source = job.sources.get("candidate")
            if source and source.digest not in self._builds and _BUILDS_AN_EXTENSION.search(source.text):
                self._builds[source.digest] = self._pool.submit(self._build, job)

    def variables(self, job: Job) -> dict[str, str]:
        """The environment variables that give the job's candidate its own cached build folder."""
        variables = {}
        if capability := self._environment.get("compute_capability"):
            variables["TORCH_CUDA_ARCH_LIST"] = os.environ.get("TORCH_CUDA_ARCH_LIST") or f"{capability}+PTX"
        versions = [self._environment.get(name) for name in ("torch", "cuda", "python")]
        key = hashlib.sha256(repr([job.sources["candidate"].digest, versions, variables]).encode())
        return variables | {"TORCH_EXTENSIONS_DIR": str(_cache() / key.hexdigest()[:32])}

    def failure(self, job: Job) -> Json | None:
        """Wait for the job's build, and return its outcome if it failed."""
        source = job.sources.get("candidate")
        build = self._builds.get(source.digest) if source else None
        return build.result() if build else None

    def pause(self, worker: object, paused: bool) -> None:
        """Stop or resume the compilers for one worker. They stay stopped while any worker asks for it."""
        with self._changed:
            before = bool(self._paused_by)
            self._paused_by = self._paused_by | {worker} if paused else self._paused_by - {worker}
            if bool(self._paused_by) != before:
                for child in self._running:
                    child.pause_descendants(not before)
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            for child in self._running:
                child.kill()
            self._changed.notify_all()
        self._pool.shutdown()

    def _build(self, job: Job) -> Json | None:
        with self._changed:
            self._changed.wait_for(lambda: self._closed or not self._paused_by)
            if self._closed:
                return None
            child = Child("pipeline.gpu.device.builder", job, self.variables(job))
            # Wait until the building process exists, or `pause` could miss it.
            with suppress(EOFError, OSError):
                child.connection.recv()
            self._running.add(child)
        try:
            return self._outcome(child)
        except (EOFError, OSError):
            return None
        finally:
            with self._changed:
                self._running.remove(child)
                child.kill()
            child.stop()

    def _outcome(self, child: Child) -> Json | None:
        seconds = 0.0
        while not child.connection.poll(_POLL_SECONDS):
            seconds += 0 if self._paused_by else _POLL_SECONDS
            if seconds > self._timeout:
                return timed_out(self._timeout)
        return failed("compile_error", child.connection.recv_bytes().decode(errors="replace"))


def _cache() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("TORCH_EXTENSIONS_DIR") or home / "torch_extensions").absolute() / "kledger"


def _builds_at_once() -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(min(len(os.sched_getaffinity(0)), memory // _BYTES_PER_BUILD), 1)
