"""A folder of any repository at its pin: the newest commit that touched it.

A small folder is fetched whole. A large one is listed, so that its files can be fetched one by one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache

import pathspec

from pipeline.errors import SourceError
from pipeline.sources.cache import OfflineResults, RepositoryCache
from pipeline.sources.repository import Commit, Oversized, Repository
from pipeline.sources.versions import FileHistory


@dataclass(frozen=True)
class Pinned:
    repository: str
    """OWNER/NAME."""
    pin: Commit
    files: Mapping[str, bytes] = field(repr=False)
    """By path from the repository's root, in order."""
    oversized: list[Oversized] = field(default_factory=list)


def fetch(repository: Repository, path: str, revision: str | None = None, *, upstream: str) -> Pinned:
    """The files at or below `path`.

    `upstream` is the OWNER/NAME for a clone whose origin is not on GitHub.
    """
    name = repository.name or upstream
    results = OfflineResults(repository.cache, name, path)
    if repository.offline:
        pin, contents = results.recall(revision, "file-set", tuple[Commit, dict[str, bytes | None]])
    else:
        pin = repository.pin(revision, path)
        contents = {file: blob.data for file, blob in sorted(repository.tree(pin, (path,)).items())}
        if not contents:
            raise SourceError(
                f"{name} has no file at {path} as of commit {pin.sha[:12]}. Choose an earlier --revision."
            )
        results.remember(revision, pin, {"file-set": [pin, contents]})
    return _pinned(name, pin, contents)


def fetch_versions(repository: Repository, path: str, revision: str | None, *, upstream: str) -> list[Pinned]:
    """For each commit up to the pin, oldest first, the files below `path` that it wrote."""
    name = repository.name or upstream
    results = OfflineResults(repository.cache, name, path)
    if repository.offline:
        commits = results.recall(revision, "history", list[tuple[Commit, dict[str, bytes | None]]])
    else:
        pin, tree = repository.pin(revision, path), cache(lambda commit: repository.tree(commit, (path,)))
        written: dict[Commit, dict[str, bytes | None]] = {}
        versions = FileHistory(repository, path, tree).up_to(pin)
        for commit, file in sorted(versions, key=lambda v: (v.commit.committed_at, v.commit.sha, v.path)):
            written.setdefault(commit, {})[file] = tree(commit)[file].data
        results.remember(revision, pin, {"history": (commits := list(written.items()))})
    return [_pinned(name, commit, contents) for commit, contents in commits]


def _pinned(name: str, pin: Commit, contents: Mapping[str, bytes | None]) -> Pinned:
    files = {file: data for file, data in contents.items() if data is not None}
    return Pinned(name, pin, files, [Oversized(file, pin) for file in contents if file not in files])


def listing(
    repository: Repository, name: str, folder: str, revision: str | None
) -> tuple[Commit, dict[str, str]]:
    """The pin, and git's id of each file, by its path below `folder`."""
    results = OfflineResults(repository.cache, name, folder)
    if repository.offline:
        return results.recall(revision, "listing", tuple[Commit, dict[str, str]])
    pin = repository.pin(revision, folder)
    files = {
        path.removeprefix(f"{folder}/"): blob for path, blob in sorted(repository.files(pin, folder).items())
    }
    if not files:
        raise SourceError(
            f"{name} has no file at {folder} as of commit {pin.sha[:12]}. Choose an earlier --revision."
        )
    results.remember(revision, pin, {"listing": [pin, files]})
    return pin, files


def dates(repository: Repository, name: str, folder: str, pin: Commit) -> dict[str, datetime]:
    """`Repository.first_dates`, cached, as it takes seconds for a long history."""
    entries = RepositoryCache(repository.cache, name)
    if not (found := entries.load("dates", folder, pin.sha, shape=dict[str, datetime])):
        entries.save("dates", folder, pin.sha, value=(found := repository.first_dates(pin, folder)))
    return found


def matching(paths: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """The paths that match patterns like those of a .gitignore: `l40s/gemm/**`, `*.csv`, `!*untuned*`."""
    try:
        return list(pathspec.GitIgnoreSpec.from_lines(patterns).match_files(paths))
    except ValueError as error:
        raise SourceError(f"--source-filter: {error}.") from None
