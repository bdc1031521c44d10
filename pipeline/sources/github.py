"""A repository on GitHub, through its lists of commits, and its tarballs or single files."""

import functools
import hashlib
from base64 import b64decode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import TypeVar
from urllib.parse import quote

import msgspec

from pipeline.errors import SourceError
from pipeline.sources.archive import read_archive
from pipeline.sources.cache import RepositoryCache
from pipeline.sources.client import WORKAROUNDS, Client, GarbledError, RateLimited, RefusedError
from pipeline.sources.listings import Listings
from pipeline.sources.repository import Blob, Cache, Commit, Tree, never_touched

_ABSENT = (404, 422)  # no such repository, no such commit
_EMPTY = 409

Shape = TypeVar("Shape")


class _TreeEntryJson(msgspec.Struct):
    path: str
    mode: str
    sha: str


class _TreeJson(msgspec.Struct):
    tree: list[_TreeEntryJson]
    truncated: bool


class _ContentsJson(msgspec.Struct):
    download_url: str | None = None


class _BlobJson(msgspec.Struct):
    content: str


class GitHub:
    def __init__(self, name: str, client: Client, cache: Cache, *, offline: bool = False) -> None:
        self.name: str | None = name
        self.cache = cache
        self.offline = offline
        self._client = client
        self._entries = RepositoryCache(cache, name)
        self._listings = functools.cache(functools.partial(Listings, client, self._entries, name))
        self._around_sha: tuple[str, str] | None = None

    def pin(self, revision: str | None, path: str) -> Commit:
        try:
            pin = self._listings(path).newest(revision)
        except RefusedError as error:
            if error.status == _EMPTY:
                raise SourceError(f"{self.name} on GitHub is empty. Push a commit, {WORKAROUNDS}.") from None
            if error.status not in _ABSENT:
                raise
            sought = f"{self.name} with a commit {revision!r}" if revision else self.name
            raise SourceError(
                f"GitHub shows no repository {sought}. Check the spelling, set GITHUB_TOKEN if it is "
                f"private, {WORKAROUNDS}."
            ) from None
        if pin is None:
            raise never_touched(self.name, revision, path)
        return pin

    def parents(self, commit: Commit, path: str) -> list[Commit]:
        return self._listings(path).parents(commit)

    def side_branches(self, pin: Commit, path: str) -> list[Commit]:
        return self._listings(path).side_branches(pin)

    def tree(self, commit: Commit, paths: Sequence[str]) -> Tree:
        saved = self._entries.load("tree", commit.sha, *paths, shape=dict[str, tuple[str, bytes | None]])
        if saved is not None:
            return {path: Blob(*blob) for path, blob in saved.items()}
        tree = self._download(commit.sha, paths)
        saved = {path: (blob.id, blob.data) for path, blob in tree.items()}
        self._entries.save("tree", commit.sha, *paths, value=saved)
        return tree

    def _download(self, sha: str, paths: Sequence[str]) -> Tree:
        """Downloads a commit's tarball.

        The API redirects to the archive host, and counts that as a call. So later downloads go there
        directly.
        """
        read = functools.partial(read_archive, sha=sha, paths=paths)
        if self._around_sha:
            # GitHub does not promise the form of that address, so the API stays the way to fall back on.
            with suppress(RefusedError):
                return self._client.get(sha.join(self._around_sha), read).value
        answer = self._client.get(f"{self._client.api_url}/repos/{self.name}/tarball/{sha}", read)
        before, found, after = answer.url.rpartition(sha)
        # A query signs the address of a private repository's archive, for that commit alone.
        self._around_sha = (before, after) if found and "?" not in answer.url else None
        return answer.value

    def files(self, commit: Commit, folder: str) -> dict[str, str]:
        saved = self._entries.load("files", commit.sha, folder, shape=dict[str, str])
        if saved is None:
            listing = self._ask(f"git/trees/{commit.sha}?recursive=1", _TreeJson)
            if listing.truncated:
                raise SourceError(
                    f"{self.name} has more files than GitHub lists at once. Name a clone of it."
                )
            regular = (entry for entry in listing.tree if entry.mode.startswith("100"))
            saved = {entry.path: entry.sha for entry in regular if entry.path.startswith(f"{folder}/")}
            self._entries.save("files", commit.sha, folder, value=saved)
        return saved

    def contents(self, commit: Commit, files: Mapping[str, str]) -> Iterator[bytes]:
        """Downloads files from the raw host, whose address one API call finds.

        Those downloads count as no calls.
        """
        if not files:
            return
        first = quote(next(iter(files)))
        address = self._ask(f"contents/{first}?ref={commit.sha}", _ContentsJson).download_url or ""
        # A query signs the address of a private repository's file, for that file alone.
        raw = address.removesuffix(first) if address.endswith(f"/{first}") else None
        for path, blob in files.items():
            try:
                if raw:
                    yield self._client.get(raw + quote(path), functools.partial(_checked, blob)).value
                    continue
            except RateLimited:
                if not self._client.has_token:  # without one, the API allows only 60 calls an hour
                    raise
                raw = None
            url = f"{self._client.api_url}/repos/{self.name}/git/blobs/{blob}"
            yield self._client.get(url, functools.partial(_unwrapped, blob)).value

    def first_dates(self, commit: Commit, folder: str) -> dict[str, datetime]:
        """No dates, as each would cost an API call."""
        return {}

    def _ask(self, endpoint: str, shape: type[Shape]) -> Shape:
        url = f"{self._client.api_url}/repos/{self.name}/{endpoint}"
        return self._client.get(url, functools.partial(_parsed, shape)).value


def _parsed(shape: type[Shape], body: bytes) -> Shape:
    try:
        return msgspec.json.decode(body, type=shape)
    except msgspec.DecodeError as error:
        raise GarbledError(f"its answer is not the expected JSON: {error}") from None


def _unwrapped(blob: str, body: bytes) -> bytes:
    try:
        return _checked(blob, b64decode(_parsed(_BlobJson, body).content))
    except ValueError:
        raise GarbledError("a file came damaged") from None


def _checked(blob: str, data: bytes) -> bytes:
    if hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest() != blob:
        raise GarbledError("a file came damaged")
    return data
