"""Where tasks run: in this process, in local processes, or on a Dask cluster."""

import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from pipeline.errors import LedgerError, UsageError

Item = TypeVar("Item")
T = TypeVar("T")
Progress = Callable[[str, int, int], None]  # takes a label, the number done, and the total

_OUT_OF_MEMORY = object()
_PRELOADED = ["jsonschema_rs", "msgspec", "numpy", "polars", "pyarrow.compute", "pyarrow.parquet"]
_CONNECT_SECONDS = 10
_MOST_BY_DEFAULT = 16


class _Processes:
    """A pool of local processes, which can be started again after one has died."""

    def __init__(self, count: int) -> None:
        self._count, self._others = count, set(multiprocessing.active_children())
        self.executor = self._started()

    def _started(self) -> Executor:
        # Arrow's threads do not survive a fork, so workers are forked from a server that has never used
        # Arrow.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_PRELOADED)
        return ProcessPoolExecutor(self._count, context, _start_worker, (dict(os.environ),))

    def restart(self) -> None:
        self.executor.shutdown()
        self.executor = self._started()

    def kill(self) -> None:
        for worker in set(multiprocessing.active_children()) - self._others:
            worker.kill()


@dataclass
class Workers:
    """Runs tasks. Local `processes` can read this machine's files; a `cluster` can read only the store."""

    processes: _Processes | None = None
    cluster: Executor | None = None
    progress: Progress | None = None

    def map(
        self, label: str, work: Callable[..., T], tasks: Sequence[tuple[Any, ...]], *, near: bool = False
    ) -> list[T]:
        """Calls `work(*task)` for each task. With `near`, it needs local files and stays off the cluster."""
        results = self._results(label, work, tasks, near)
        if any(result is _OUT_OF_MEMORY for result in results):
            raise LedgerError("a worker process died, perhaps for want of memory. Run the command again.")
        return results

    def map_groups(
        self,
        label: str,
        work: Callable[[Sequence[Item]], list[T]],
        groups: Sequence[Sequence[Item]],
        failed: Callable[[Item], T],
        *,
        near: bool = False,
        before_retry: Callable[[], object] = lambda: None,
    ) -> list[T]:
        """Calls `work` on each group, and returns one result for each item.

        A group that runs out of memory is retried in halves, down to the single item at fault. That item gets
        the result `failed(item)`, so the others are not lost.
        """

        def retried(group: Sequence[Item]) -> list[T]:
            before_retry()
            (result,) = self._results(label, work, [(group,)], near, apart=True)
            if result is not _OUT_OF_MEMORY:
                return list(result)
            if len(group) > 1:
                return retried(group[: len(group) // 2]) + retried(group[len(group) // 2 :])
            before_retry()
            return [failed(group[0])]

        results = self._results(label, work, [(group,) for group in groups], near, apart=True)
        pairs = zip(groups, results, strict=True)
        return [
            each
            for group, result in pairs
            for each in (retried(group) if result is _OUT_OF_MEMORY else result)
        ]

    def _results(
        self,
        label: str,
        work: Callable[..., Any],
        tasks: Sequence[tuple[Any, ...]],
        near: bool,
        apart: bool = False,
    ) -> list[Any]:
        """Runs the tasks.

        With `apart`, even a single task goes to a worker, so that its crash is survived.
        """
        processes = self.processes if len(tasks) > 1 or apart else None
        executor = (not near and self.cluster) or (processes and processes.executor)
        if not executor:
            results = []
            for task in tasks:
                results.append(_unless_out_of_memory(partial(work, *task)))
                self._report(label, len(results), len(tasks))
            return results
        futures = [executor.submit(work, *task) for task in tasks]
        try:
            for done, future in enumerate(as_completed(futures), 1):
                _unless_out_of_memory(future.result)
                self._report(label, done, len(tasks))
        finally:
            for future in futures:
                future.cancel()
        if processes and any(isinstance(future.exception(), BrokenExecutor) for future in futures):
            processes.restart()
        return [_unless_out_of_memory(future.result) for future in futures]

    def _report(self, label: str, done: int, total: int) -> None:
        if self.progress:
            self.progress(label, done, total)


def _unless_out_of_memory(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except (MemoryError, BrokenExecutor):
        return _OUT_OF_MEMORY


def survives(work: Callable[..., None], *arguments: Any) -> bool:
    """Runs `work` in a process of its own. Returns False if that dies or runs out of memory."""
    command = [sys.executable, "-P", "-c", f"from {__name__} import _work_alone; _work_alone()"]
    # Polars can hang for good if it runs out of memory while it prints a backtrace.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "RUST_BACKTRACE": "0"}
    done = subprocess.run(
        command, input=pickle.dumps((work, arguments)), capture_output=True, env=environment
    )
    if done.returncode == 0 and done.stdout:
        raise pickle.loads(done.stdout)
    return done.returncode == 0


def _work_alone() -> None:
    work, arguments = pickle.load(sys.stdin.buffer)
    try:
        work(*arguments)
    except LedgerError as error:
        pickle.dump(error, sys.stdout.buffer)


@contextmanager
def repeated(action: Callable[[], object], seconds: float) -> Iterator[None]:
    """Calls `action` at this interval, in a thread, until the block ends."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(seconds):
            action()

    (thread := threading.Thread(target=repeat, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def default_workers() -> int:
    """The number of cores plus one, as each worker spends some time waiting for the disk to sync."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores + 1, _MOST_BY_DEFAULT)


@contextmanager
def start_workers(
    count: int | None = None, cluster: str | None = None, progress: Progress | None = None
) -> Iterator[Workers]:
    """Starts `count` local processes, and connects to `cluster`. With no count, work runs in this process."""
    if count is not None and count < 1:
        raise UsageError(f"--workers {count}: expected 1 or more.")
    with _processes(count) as processes, _cluster(cluster) as far:
        yield Workers(processes, far, progress)


@contextmanager
def _processes(count: int | None) -> Iterator[_Processes | None]:
    if count is None:
        yield None
        return
    processes = _Processes(count)
    try:
        yield processes
    except Exception:
        raise
    except BaseException:  # an interruption, which must not wait for tasks that may take minutes
        processes.kill()
        raise
    finally:
        processes.executor.shutdown()


def _start_worker(environment: dict[str, str]) -> None:
    """Sets up a worker process, which exits when its parent does, even if the parent is killed."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(1)

    os.environ.clear()
    os.environ.update({"POLARS_MAX_THREADS": "1", **environment})  # the workers have a core each
    if polars := sys.modules.get("polars"):  # the fork server has imported it, so it has read the old value
        polars.Config.reload_env_vars()
    gc.set_threshold(200_000)  # building runs makes many objects and little garbage
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()


@contextmanager
def _cluster(address: str | None) -> Iterator[Executor | None]:
    if not address:
        yield None
        return
    try:
        import distributed
    except ImportError:
        raise LedgerError(
            '--cluster needs the "cluster" extra: pip install ".[cluster]" in the checkout.'
        ) from None
    dask: Any = distributed
    try:
        client = dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise LedgerError(f"no Dask scheduler answers at {address}. Check --cluster.") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=6 * _CONNECT_SECONDS)
        except TimeoutError:
            raise LedgerError(f"the Dask scheduler at {address} has no workers.") from None
        try:
            yield client.get_executor(pure=False)
        except dask.KilledWorker:
            raise LedgerError("workers keep dying on one task, perhaps for want of memory.") from None
