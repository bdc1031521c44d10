"""A store's objects as files in a folder."""

import os
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Any

from filelock import FileLock

from pipeline.errors import StoreError
from pipeline.store.backends.objects import Conflict, Stored, overlapped

_STAGING = ".kledger/staging"
_LOCKS = ".kledger/locks"
_ABANDONED_AFTER_SECONDS = 3600


class Disk:
    remote = False

    def __init__(self, location: str) -> None:
        self._root = Path(os.path.expanduser(location)).absolute()  # noqa: PTH111 (Path's raises)
        self.location = str(self._root)

    def get(self, key: str) -> Stored | None:
        with self._reporting("read"), suppress(FileNotFoundError), FileIO(self.address(key)) as file:
            return Stored(file.read(), _version(os.fstat(file.fileno())))
        return None

    def version(self, key: str) -> str | None:
        with self._reporting("read"), suppress(FileNotFoundError):
            return _version(os.stat(self.address(key)))  # noqa: PTH116 (a Path costs more than the call)
        return None

    def keys(self, prefix: str) -> list[str]:
        def refuse(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                raise error

        with self._reporting("read"):
            folders = os.walk(self._root / prefix, onerror=refuse)
            start = len(self.location.rstrip(os.sep)) + 1
            return sorted(
                f"{folder[start:]}/{name}".replace(os.sep, "/")
                for folder, _, names in folders
                for name in names
            )

    def versions(self, prefix: str) -> dict[str, str]:
        return {key: version for key in self.keys(prefix) if (version := self.version(key))}

    def copy(self, keys: Mapping[str, str]) -> None:
        # No file is ever changed in place, so a hard link keeps today's content.
        with self._reporting("write"):
            for key, second in keys.items():
                self._make_folder((self._root / second).parent)
                (self._root / second).unlink(missing_ok=True)
                (self._root / second).hardlink_to(self._root / key)
            overlapped(_sync_folder, {(self._root / second).parent for second in keys.values()})

    def put(self, objects: Mapping[str, bytes]) -> None:
        def write(key: str) -> Path:
            with self._staged(key, objects[key]) as staged:
                return staged.replace(self._root / key).parent

        with self._reporting("write"):
            overlapped(_sync_folder, set(overlapped(write, objects)))

    def create(self, key: str, data: bytes) -> bool:
        path = self._root / key
        with self._reporting("write"), self._staged(key, data) as staged:
            try:
                path.hardlink_to(staged)
            except FileExistsError:
                return False
            _sync_folder(path.parent)
        return True

    def replace(self, key: str, data: bytes, version: str | None) -> str:
        if self.version(key) != version:
            raise Conflict(key)
        self.put({key: data})
        return self.version(key) or ""

    def delete(self, keys: Iterable[str]) -> None:
        paths = [self._root / key for key in keys]
        with self._reporting("write"):
            for path in paths:
                path.unlink(missing_ok=True)
            for folder in {path.parent for path in paths}:
                with suppress(FileNotFoundError):
                    _sync_folder(folder)

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        # The system releases this kind of lock when its holder dies.
        lock = FileLock(self._root / _LOCKS / name)
        with self._reporting("write"):
            self._make_folder(self._root / _LOCKS)
            lock.acquire(poll_interval=0.01)
        try:
            yield
        finally:
            lock.release()

    def open(self, key: str, *, read_ahead: bool = True) -> AbstractContextManager[Any]:
        return (self._root / key).open("rb")

    def address(self, key: str) -> str:
        return f"{self.location}/{key}"

    def polars_options(self) -> dict[str, Any]:
        return {}

    def file_system(self) -> None:
        return None

    def tidy(self) -> None:
        for path in (self._root / key for key in self.keys(_STAGING)):
            with suppress(OSError):
                if path.stat().st_mtime < time.time() - _ABANDONED_AFTER_SECONDS:
                    path.unlink()

    @contextmanager
    def _staged(self, key: str, data: bytes) -> Iterator[Path]:
        """Writes and syncs the data in a temporary file, which no reader's glob matches."""
        staged = self._root / _STAGING / uuid.uuid4().hex
        self._make_folder(staged.parent)
        self._make_folder((self._root / key).parent)
        try:
            with staged.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            yield staged
        finally:
            staged.unlink(missing_ok=True)

    def _make_folder(self, folder: Path) -> None:
        if not folder.is_dir():
            self._make_folder(folder.parent)
            folder.mkdir(exist_ok=True)
            _sync_folder(folder.parent)

    @contextmanager
    def _reporting(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = (
                "a file is in the way of one of its folders" if isinstance(error, FileExistsError) else None
            )
            raise StoreError(
                f"cannot {verb} the store at {self.location}: {cause or error.strerror or error}. "
                "What it holds is unharmed. Fix that, and run the command again."
            ) from None


def _version(status: os.stat_result) -> str:
    return f"{status.st_ino}-{status.st_mtime_ns}-{status.st_size}"


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
