"""`pipeline.recorder`: appends each result to a spool file, from which another process stores it.

The program that measures runs no thread of ours and does not import Polars, so its timings are undisturbed.
"""

import json
import os
import subprocess
import sys
import threading
import warnings
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple, Self

from filelock import FileLock

from pipeline.errors import InputError, LedgerError, StoreError, UsageError
from pipeline.python_values import fields_of, json_line, required_fields_of
from pipeline.signatures import Mappings, StrPath, checked

_SCALARS = frozenset((str, int, float, bool, type(None)))
_ERRORS = {kind.__name__: kind for kind in (InputError, UsageError, StoreError)}


@checked
def recorder(
    collection: str,
    *,
    store: StrPath | None = None,
    settings: Mapping[str, object] | None = None,
    mapping: Mappings | None = None,
    columns: Mapping[str, str] | None = None,
    problems: StrPath | None = None,
    git: StrPath | None = None,
) -> "Recorder":
    """Records results into `collection` one at a time. Use it in a `with` block, and call its `add`.

    The other arguments are those of `ingest`. Several processes may record into one collection at once.
    """
    settings = {**(settings or {}), "collection": collection, **({"columns": columns} if columns else {})}
    return Recorder(
        {"store": store, "settings": settings, "mapping": mapping, "problems": problems, "git": git}
    )


class Recorder:
    """Records results one at a time. After `close`, `added` counts the runs and `rejected` the rejects."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self._session = _KeeperConnection(json_line({**arguments, "folder": Path.cwd()}))
        self._is_closed = False
        self.added = self.rejected = 0

    def add(self, result: Any = None, /, **more: Any) -> None:
        """Takes a dict with the columns of a table, or a KernelBench result with `problem_id=` and `level=`.

        Once it returns, the result is stored even if this process is killed.
        Raises LedgerError for a result with fields that cannot be read, and keeps the earlier ones.
        """
        if self._is_closed:
            raise UsageError("the recorder is closed. Call add inside its with block.")
        if self._session.pid != os.getpid():  # in a forked process
            self._session = _KeeperConnection(self._session.opening)
        self._session.add(more if result is None else {**required_fields_of(result), **more})

    def close(self) -> None:
        """Returns once every result is in the store. Warns of those that gave no run."""
        was_closed, self._is_closed = self._is_closed, True
        if was_closed or self._session.pid != os.getpid():
            return
        totals = self._session.close()
        self.added, self.rejected = totals["added"], totals["rejected"]
        for message in totals["warnings"]:
            warnings.warn(message, stacklevel=2)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Route(NamedTuple):
    """Where the results with one set of fields go, and what is added to them."""

    spool: FileIO
    blanks: Mapping[str, None]  # fields that the spool's mapping names, and these results lack
    time_field: str | None


class _KeeperConnection:
    """The spool files of one process, and the keeper process that reads them."""

    def __init__(self, opening: bytes) -> None:
        self.pid, self.opening = os.getpid(), opening
        self._routes: dict[tuple[Any, ...], _Route] = {}
        self._spools: dict[str, FileIO] = {}
        self._lock = threading.Lock()
        # In a session of its own, it outlives Ctrl-C and a kill of this process, and then stores the rest.
        self._keeper = subprocess.Popen(
            [sys.executable, "-P", "-m", "pipeline.recording.keeper"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,
        )
        try:
            self._writing = FileLock(self._ask(opening)["lock"], thread_local=False)
        except BaseException:
            self._keeper.communicate()
            raise

    def add(self, fields: dict[str, Any]) -> None:
        shape = _shape_of(fields)
        with self._lock:
            spool, blanks, time_field = self._routes.get(shape) or self._new_route(shape, fields)
            fields.update(blanks)
            if time_field:
                fields[time_field] = datetime.now(UTC).isoformat(timespec="milliseconds")
            _append(spool, json_line(fields))

    def close(self) -> dict[str, Any]:
        with self._lock:
            for spool in self._spools.values():
                spool.close()
            self._writing.release(force=True)
            try:
                return self._ask(json_line({"close": True}))
            finally:
                self._keeper.communicate()

    def _new_route(self, shape: tuple[Any, ...], fields: Mapping[str, Any]) -> _Route:
        plan = self._ask(json_line({"result": fields}))
        if (path := plan["spool"]) not in self._spools:
            try:
                self._writing.acquire()
                Path(path).write_text(plan["header"])
                self._spools[path] = FileIO(path, "a")
            except OSError as error:
                raise _unwritable(path, error) from None
        self._routes[shape] = _Route(self._spools[path], dict.fromkeys(plan["blanks"]), plan["time_field"])
        return self._routes[shape]

    def _ask(self, request: bytes) -> dict[str, Any]:
        assert self._keeper.stdin
        assert self._keeper.stdout
        mark = os.urandom(4).hex().encode()  # tells this answer from one to a call that Ctrl-C interrupted
        with suppress(BrokenPipeError):
            self._keeper.stdin.write(mark + b" " + request)
            self._keeper.stdin.flush()
        line = next((line for line in self._keeper.stdout if line.startswith(mark)), None)
        if line is None:
            raise StoreError(
                "the process that stores the recorder's results has ended. "
                "The next command on the store takes in those that were added."
            )
        answer: dict[str, Any] = json.loads(line.removeprefix(mark))
        if "error" in answer:
            raise _ERRORS.get(answer["kind"], LedgerError)(answer["error"])
        return answer


def _shape_of(fields: Mapping[str, Any]) -> tuple[Any, ...]:
    """The names and types of a result's fields. Results of one shape are read in the same way."""
    kinds = tuple(map(type, fields.values()))
    if _SCALARS.issuperset(kinds):
        return tuple(fields), kinds
    return tuple(fields), kinds, *(_shape_of(inner) for each in fields.values() if (inner := fields_of(each)))


def _append(spool: FileIO, line: bytes) -> None:
    written = 0
    try:
        while written < len(line):
            written += spool.write(line[written:])
    except OSError as error:
        spool.truncate(spool.seek(0, os.SEEK_END) - written)
        raise _unwritable(str(spool.name), error) from None


def _unwritable(path: str, error: OSError) -> StoreError:
    return StoreError(f"the result is not recorded, as {path} cannot be written: {error.strerror}.")
