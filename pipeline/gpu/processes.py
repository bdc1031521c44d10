"""Child processes that may crash or hang. Pausing or killing one also reaches its descendants."""

import importlib
import multiprocessing
import os
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from pipeline.gpu.variables import only_allowed_variables, remove_other_variables

_EXIT_SECONDS = 2
_PROCESSES = Path("/proc")
CAN_PAUSE = sys.platform == "linux" and _PROCESSES.is_dir()


class Child:
    """Runs `serve(connection, *arguments)` of `module`, in a session of its own and without credentials."""

    def __init__(self, module: str, *arguments: Any) -> None:
        context = _context()
        ours, theirs = context.Pipe()
        self.connection: Connection = ours
        self._process = context.Process(target=_run_child, args=(module, theirs, *arguments))
        with only_allowed_variables():
            self._process.start()
        theirs.close()

    def pause_descendants(self, paused: bool) -> None:
        """Stop or resume the child's descendants. The child runs on, to kill them if this process dies."""
        _signal_descendants(self._process.pid, signal.SIGSTOP if paused else signal.SIGCONT)

    def cause_of_exit(self) -> str:
        self._process.join(_EXIT_SECONDS)
        code = self._process.exitcode
        if code is not None and code < 0:
            return f"its process was ended by signal {-code} ({signal.strsignal(-code)})"
        return f"its process exited with code {code}"

    def kill(self) -> None:
        """Kill the child, from any thread. A thread that waits on `connection` then finds it closed."""
        _kill_session(self._process.pid)
        self._process.kill()

    def stop(self) -> None:
        # Closing the pipe lets an idle child exit cleanly and release its compilers' resources.
        self.connection.close()
        self._process.join(_EXIT_SECONDS)
        self.kill()
        self._process.join()


def _context() -> Any:
    """Prefer a fork server that has imported PyTorch, so that new children start quickly."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch"])
    return context


def _signal_descendants(leader: int, number: int) -> None:
    """Signal the rest of the leader's session. A process group would miss the compilers that Ninja starts."""
    signalled = {leader}
    # A process may start another between the listing and its signal.
    while found := set(_session(leader)) - signalled:
        for process in found:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(process, number)
        signalled |= found
        if number == signal.SIGCONT:
            return


def _session(leader: int) -> list[int]:
    members = []
    for entry in _PROCESSES.iterdir() if CAN_PAUSE else ():
        with suppress(OSError):
            if entry.name.isdecimal() and os.getsid(int(entry.name)) == leader:
                members.append(int(entry.name))
    return members


def _kill_session(leader: int) -> None:
    if sys.platform != "win32":
        _signal_descendants(leader, signal.SIGKILL)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    _kill_session(os.getpid())
    os._exit(1)


def _run_child(module: str, connection: Connection, *arguments: Any) -> None:
    # The fork server has every variable if other code in the parent started it first.
    remove_other_variables()
    if sys.platform != "win32":
        os.setsid()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # Standard output is for results, and measured code may print.
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    with suppress(EOFError, ConnectionError):
        importlib.import_module(module).serve(connection, *arguments)
