"""The few operations that the store needs of a disk or a bucket."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

Argument = TypeVar("Argument")
T = TypeVar("T")


class Conflict(Exception):
    """Another writer changed the object first. Read it again and retry."""


class Stored(NamedTuple):
    data: bytes
    version: str


class Objects(Protocol):
    """A key-value store of bytes.

    A write is atomic, and durable once it returns. Failures are StoreErrors.
    """

    location: str
    remote: bool

    def get(self, key: str) -> Stored | None: ...

    def version(self, key: str) -> str | None:
        """A text that changes whenever the object does. None if there is no such object."""

    def keys(self, prefix: str) -> list[str]:
        """Every key below the folder `prefix`, sorted."""

    def versions(self, prefix: str) -> dict[str, str]:
        """The version of every object below the folder `prefix`, by key."""

    def put(self, objects: Mapping[str, bytes]) -> None: ...

    def copy(self, keys: Mapping[str, str]) -> None:
        """Copies objects within the store. `keys` maps each source to its destination."""

    def create(self, key: str, data: bytes) -> bool:
        """Writes only if the key is free, and says whether it was."""

    def replace(self, key: str, data: bytes, version: str | None) -> str:
        """Writes if the object is still at `version`, or else raises Conflict. Gives the new version.

        A `version` of None means that there must be no such object. Call it under `lock`.
        """

    def delete(self, keys: Iterable[str]) -> None: ...

    def lock(self, name: str) -> AbstractContextManager[object]:
        """Keeps other writers out. On S3 it does nothing, and conditional writes take its place."""

    def open(self, key: str, *, read_ahead: bool = True) -> AbstractContextManager[Any]:
        """Opens an object for reading in parts. Raises OSError. On S3, `read_ahead` saves requests."""

    def address(self, key: str) -> str:
        """A path or a URL, for a query engine."""

    def polars_options(self) -> dict[str, Any]:
        """What `scan_parquet` needs to read an address."""

    def file_system(self) -> "AbstractFileSystem | None":
        """What DuckDB needs to read an address."""

    def tidy(self) -> None:
        """Deletes the temporary files that killed writers left."""


def for_each(objects: Objects, read: Callable[[Argument], T], arguments: Iterable[Argument]) -> list[T]:
    """`map`, with the reads overlapped where they cross a network."""
    return overlapped(read, arguments) if objects.remote else list(map(read, arguments))


def overlapped(work: Callable[[Argument], T], arguments: Iterable[Argument]) -> list[T]:
    """`map`, for work that waits on a disk or a network."""
    arguments = list(arguments)
    if len(arguments) < 2:
        return [work(argument) for argument in arguments]
    with ThreadPoolExecutor(8) as threads:
        return list(threads.map(work, arguments))
