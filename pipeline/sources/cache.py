"""A checksummed cache of what was fetched from a repository, which also serves `--offline`."""

import hashlib
import json
import sys
from collections.abc import Mapping
from typing import TypeVar

import msgspec

from pipeline.errors import SourceError
from pipeline.sources.repository import Cache, Commit

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Shape = TypeVar("Shape")

# Part of every checksum, so that entries of an unknown layout count as absent.
_LAYOUT = b"kledger-cache-2"
_CHECKSUM_BYTES = 32
_SHORTEST_SHA = 4


class RepositoryCache:
    """One repository's part of the cache."""

    def __init__(self, cache: Cache, name: str) -> None:
        self._cache = cache
        self._prefix = name.lower().replace("/", "--")

    def load(self, kind: str, *identity: str, shape: type[Shape]) -> Shape | None:
        """The value, or None if it is absent or damaged."""
        key = self._key(kind, identity)
        entry = self._cache.cached(key) or b""
        checksum, packed = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        if checksum == _checksum(_LAYOUT, key, packed):
            return msgspec.msgpack.decode(zstd.decompress(packed), type=shape)
        return None

    def save(self, kind: str, *identity: str, value: object) -> None:
        key = self._key(kind, identity)
        packed = zstd.compress(msgspec.msgpack.encode(value))
        entry = _checksum(_LAYOUT, key, packed) + packed
        if self._cache.cached(key) != entry:
            self._cache.cache(key, entry)

    def _key(self, kind: str, identity: tuple[str, ...]) -> str:
        return f"{self._prefix}/{kind}-{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]}"


class OfflineResults:
    """The results of fetching one path, by pin, and the pin that each revision last resolved to."""

    def __init__(self, cache: Cache, name: str, path: str) -> None:
        self._entries = RepositoryCache(cache, name)
        self._name = name
        self._path = path

    def remember(self, revision: str | None, pin: Commit, results: Mapping[str, object]) -> None:
        for kind, result in results.items():
            self._entries.save(kind, self._path, pin.sha, value=result)
        pins = self._pins() | {revision or "HEAD": pin.sha, pin.sha: pin.sha}
        self._entries.save("pins", self._path, value=pins)

    def recall(self, revision: str | None, kind: str, shape: type[Shape]) -> Shape:
        pins = self._pins()
        wanted = revision or "HEAD"
        shas = {sha for sha in pins.values() if len(wanted) >= _SHORTEST_SHA and sha.startswith(wanted)}
        sha = pins.get(wanted) or (shas.pop() if len(shas) == 1 else None)
        result = self._entries.load(kind, self._path, sha, shape=shape) if sha else None
        if result is None:
            raise SourceError(
                f"The store has no intact {kind} of {self._path} in {self._name} at {wanted}. "
                "Run once without --offline, or give a local clone with --repo PATH."
            )
        return result

    def _pins(self) -> dict[str, str]:
        return self._entries.load("pins", self._path, shape=dict[str, str]) or {}


def _checksum(layout: bytes, key: str, packed: bytes) -> bytes:
    return hashlib.sha256(layout + key.encode() + packed).digest()
