"""`raw/blobs`: inputs as they arrived, named by their SHA-256.

A file that grew is stored as a "gain". That is one line, with an earlier blob's digest and the length of
their common start, and then the rest of the file.
"""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from cachetools import LRUCache

from pipeline.errors import RawFileError
from pipeline.records.canonical import digest_bytes
from pipeline.store.backends.objects import Objects, for_each
from pipeline.store.receipts import Input

PREFIX = "raw/blobs"
GAIN_SUFFIX = ".gain"
_CACHED_BYTES = 32 * 2**20
_GAIN_LINE = re.compile(rb"(sha256:[0-9a-f]{64}) (\d{1,12})\n")
_LEAST_SAVING = 4096
_SAMPLES = r'"rawSamples":\{"digest":"(?P<digest>[^"]+)"'


class Content(NamedTuple):
    """The bytes of an input and of its attachments."""

    data: bytes = b""
    attachments: Mapping[str, bytes] = {}
    kept_rows: bytes | None = None
    known_unread: int = 0  # where `data` is only a log's gain, the number of its other entries


def blob_key(digest: str) -> str:
    name = digest.removeprefix("sha256:")
    return f"{PREFIX}/{name[:2]}/{name}"


def digest_in(key: str) -> str:
    return f"sha256:{key.rpartition('/')[2].removesuffix(GAIN_SUFFIX)}"


def shared_length(earlier: bytes, later: bytes) -> int:
    """How many bytes are the same from the start."""
    length = min(len(earlier), len(later))
    differs = np.frombuffer(earlier, np.uint8, length) != np.frombuffer(later, np.uint8, length)
    return int(differs.argmax()) if differs.any() else length


class Blobs:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        # Attachments that are known to be in the store. Thousands of inputs attach the same few modules.
        self._attached = LRUCache[str, bytes](_CACHED_BYTES, getsizeof=len)
        self._last = ("", b"")  # versions of a grown file are read in order, each from the one before

    def get(self, digest: str) -> bytes:
        stored = self._objects.get(blob_key(digest))
        data = stored.data if stored else self._grown(digest)
        if data is None or digest_bytes(data) != digest:
            key = blob_key(digest) + GAIN_SUFFIX * (not stored and self.has(digest))
            raise RawFileError(self._objects.location, key, missing=not self.has(digest))
        self._last = (digest, data) if len(data) < _CACHED_BYTES else ("", b"")
        return data

    def has(self, digest: str) -> bool:
        return any(self._objects.version(blob_key(digest) + suffix) for suffix in ("", GAIN_SUFFIX))

    def is_sound(self, digest: str) -> bool:
        self._last = ("", b"")
        with suppress(RawFileError):
            return self.get(digest) is not None
        return False

    def _grown(self, digest: str) -> bytes | None:
        gains: dict[str, tuple[int, bytes]] = {}  # newest first
        while (stored := self._objects.get(blob_key(digest) + GAIN_SUFFIX)) and digest not in gains:
            if not (line := _GAIN_LINE.match(stored.data)):
                return None
            gains[digest], digest = (int(line[2]), stored.data[line.end() :]), line[1].decode()
            whole = None if digest == self._last[0] else self._objects.get(blob_key(digest))
            if whole or digest == self._last[0]:
                data = bytearray(whole.data if whole else self._last[1])
                for length, gained in reversed(gains.values()):
                    data[length:] = gained
                return bytes(data)
        return None

    def put(self, blobs: Mapping[str, bytes], earlier: str | None = None) -> None:
        """Stores each blob under its digest, and replaces a damaged copy.

        A blob that grew from the blob `earlier` is stored as a gain.
        """
        held = for_each(self._objects, self._objects.get, list(map(blob_key, blobs)))
        new, stale = {}, []
        for (digest, data), old in zip(blobs.items(), held, strict=True):
            gain_key = blob_key(digest) + GAIN_SUFFIX
            if not old and len(data) > _LEAST_SAVING and self._objects.version(gain_key):
                if not self.is_sound(digest):
                    new[blob_key(digest)] = data
                    stale.append(gain_key)
            elif not old and earlier and (gain := self._gain(earlier, data)):
                new[gain_key] = gain
            elif not old or old.data != data:
                new[blob_key(digest)] = data
        if new:
            self._objects.put(new)
            self._objects.delete(stale)

    def _gain(self, earlier: str, data: bytes) -> bytes | None:
        with suppress(RawFileError):
            length = shared_length(before := self.get(earlier), data)
            # A gain's file is longer than its base, so gains never form a cycle.
            if len(data) > len(before) and length > max(_LEAST_SAVING, len(before) // 2):
                return b"%b %d\n%b" % (earlier.encode(), length, data[length:])
        return None

    def mend_from(self, data: bytes, digests: Collection[str]) -> None:
        """Restores those of these blobs that are the start of `data`, a later version of their file."""
        starts, checksum, start = {}, sha256(), 0
        for end in (*(line.end() for line in re.finditer(rb"(?=\r?\n)|\n", data)), len(data)):
            checksum.update(data[start:end])
            if (digest := f"sha256:{checksum.hexdigest()}") in digests:
                starts[digest] = end
            start = end
        for digest in digests:
            stored = self._objects.get(blob_key(digest) + GAIN_SUFFIX)
            line = stored and _GAIN_LINE.match(stored.data)
            gained = data[: int(line[2])] + stored.data[line.end() :] if stored and line else b""
            for candidate in (data[: starts.get(digest, 0)], gained):
                if digest_bytes(candidate) == digest and not self.is_sound(digest):
                    self.put({digest: candidate})

    def is_gain(self, digest: str) -> bool:
        return self._objects.version(blob_key(digest) + GAIN_SUFFIX) is not None

    def keep_only(self, digests: Collection[str]) -> None:
        """Deletes every other blob. No writer may be at work."""
        doomed = []
        for key in self._objects.keys(PREFIX):
            if (digest := digest_in(key)) not in digests:
                doomed.append(key)
            elif key.endswith(GAIN_SUFFIX) and (stored := self._objects.get(key)):
                line = _GAIN_LINE.match(stored.data)
                if line and line[1].decode() not in digests:
                    with suppress(RawFileError):  # else it is lost already
                        self._objects.put({blob_key(digest): self.get(digest)})
                    doomed.append(key)
        self._objects.delete(doomed)
        self._attached.clear()
        self._last = ("", b"")

    def content_of(self, source: Input) -> Content:
        if source.refusal or source.digest is None:
            return Content()
        found = {
            digest: self._attached[digest]
            for digest in source.attachments.values()
            if digest in self._attached
        }
        missing = sorted(set(source.attachments.values()) - found.keys())
        found |= self._cached(dict(zip(missing, for_each(self._objects, self.get, missing), strict=True)))
        attachments = {name: found[digest] for name, digest in source.attachments.items()}
        return Content(
            self.get(source.digest), attachments, self.get(source.kept_rows) if source.kept_rows else None
        )

    def keep(self, source: Input, content: Content, earlier: str | None = None) -> None:
        """Stores the blobs of an input."""
        new = {
            d: content.attachments[name] for name, d in source.attachments.items() if d not in self._attached
        }
        self.put(new)
        self.put({str(source.digest): content.data}, earlier)
        self._cached(new)

    def _cached(self, blobs: dict[str, bytes]) -> dict[str, bytes]:
        with suppress(ValueError):  # one is larger than the whole cache
            self._attached.update(blobs)
        return blobs


def sample_blobs(manifests: pa.ChunkedArray) -> set[str]:
    """The digests of the blobs that hold these runs' samples."""
    return {each["digest"] for each in pc.extract_regex(manifests, _SAMPLES).drop_null().to_pylist()}
