"""The backend of a dry run, which leaves the real store unchanged."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from pipeline.store.backends.objects import Objects, Stored


class Overlay:
    """Writes to `above`, and reads from `below` whatever has not been written there."""

    def __init__(self, below: Objects, above: Objects) -> None:
        self.location, self.remote = below.location, below.remote
        self._below, self._above = below, above
        self._touched: set[str] = set()

    def _layer(self, key: str) -> Objects:
        return self._above if key in self._touched else self._below

    def get(self, key: str) -> Stored | None:
        return self._layer(key).get(key)

    def version(self, key: str) -> str | None:
        return self._layer(key).version(key)

    def open(self, key: str, *, read_ahead: bool = True) -> AbstractContextManager[Any]:
        return self._layer(key).open(key, read_ahead=read_ahead)

    def address(self, key: str) -> str:
        if self._layer(key).remote:  # one query cannot mix files with URLs
            self.copy({key: key})
        return self._layer(key).address(key)

    def polars_options(self) -> dict[str, Any]:
        return {}

    def file_system(self) -> None:
        return None

    def versions(self, prefix: str) -> dict[str, str]:
        below = self._below.versions(prefix)
        return {key: below[key] for key in below.keys() - self._touched} | self._above.versions(prefix)

    def copy(self, keys: Mapping[str, str]) -> None:
        self.put({second: stored.data for key, second in keys.items() if (stored := self.get(key))})

    def keys(self, prefix: str) -> list[str]:
        return sorted({*self._below.keys(prefix)} - self._touched | {*self._above.keys(prefix)})

    def put(self, objects: Mapping[str, bytes]) -> None:
        self._above.put(objects)
        self._touched.update(objects)

    def create(self, key: str, data: bytes) -> bool:
        if free := self.version(key) is None:
            self.put({key: data})
        return free

    def replace(self, key: str, data: bytes, version: str | None) -> str:
        self.put({key: data})
        return self.version(key) or ""

    def delete(self, keys: Iterable[str]) -> None:
        doomed = list(keys)
        self._above.delete(doomed)
        self._touched.update(doomed)

    def lock(self, name: str) -> AbstractContextManager[object]:
        return nullcontext()

    def tidy(self) -> None:
        """Does nothing, since the temporary folder is deleted as a whole."""
