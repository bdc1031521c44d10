"""What a git repository offers the sources, whether it is a clone on disk or lives on GitHub."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from pipeline.errors import SourceError

MAX_FETCHED_BYTES = 64 * 2**20
MAX_UNPACKED_BYTES = 2**30

NAME = r"[A-Za-z0-9][A-Za-z0-9_-]*/(?!\.\.?$)[A-Za-z0-9._-]+?"
_GITHUB_URL = re.compile(rf"(?:\w+://)?(?:[^@/]+@)?github\.com[:/]({NAME})(?:\.git)?/?")


class TransientSourceError(SourceError):
    """A failure that is worth a retry. `retry_after` is the wait in seconds, if the server named one."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


@dataclass(frozen=True)
class Commit:
    sha: str
    committed_at: datetime
    """The committer date, in UTC."""


@dataclass(frozen=True)
class Blob:
    id: str
    """Equal for equal content, within one repository."""
    data: bytes | None
    """None for a file past MAX_FETCHED_BYTES."""


Tree = Mapping[str, Blob]
"""Regular files, by their path from the repository's root."""


@dataclass(frozen=True)
class Oversized:
    """A file that was left out for its size. `path` is from the repository's root."""

    path: str
    commit: Commit

    @property
    def message(self) -> str:
        return (
            f"{self.path} at commit {self.commit.sha[:12]} is over the limit of "
            f"{MAX_FETCHED_BYTES // 2**20} MiB a file, and was left out."
        )


class Cache(Protocol):
    """Somewhere to keep bytes between runs. Keys are safe relative paths, and `cache` overwrites."""

    def cached(self, key: str) -> bytes | None: ...

    def cache(self, key: str, data: bytes) -> None: ...


class Repository(Protocol):
    name: str | None
    """OWNER/NAME, or None for a clone whose origin is not on GitHub."""
    cache: Cache
    offline: bool
    """Whether only the cache may answer."""

    def pin(self, revision: str | None, path: str) -> Commit:
        """The newest commit at or before `revision` (default: the tip) that touched `path`."""

    def parents(self, commit: Commit, path: str) -> list[Commit]:
        """For each parent of a commit, the newest commit at or before it that touched `path`.

        `commit` must come from `pin`, `parents` or `side_branches`.
        """

    def side_branches(self, pin: Commit, path: str) -> list[Commit]:
        """More ancestors of the pin that touched `path`, which `parents` may never lead to."""

    def tree(self, commit: Commit, paths: Sequence[str]) -> Tree:
        """The files at or under `paths`."""

    def files(self, commit: Commit, folder: str) -> dict[str, str]:
        """Git's id of each file below `folder`, by its path. No content is fetched."""

    def contents(self, commit: Commit, files: Mapping[str, str]) -> Iterator[bytes]:
        """The bytes of these files, in order. `files` is a part of what `files()` gave."""

    def first_dates(self, commit: Commit, folder: str) -> dict[str, datetime]:
        """By git's blob id, when a file below `folder` first had that content. It may leave any out."""


def github_origin(repository: str, commit: Commit, path: str) -> str:
    return f"github:{repository}@{commit.sha}:{path}"


def is_within(file: str, path: str) -> bool:
    return file == path or file.startswith(path + "/")


def name_in_url(url: str) -> str | None:
    """OWNER/NAME, if `url` is the address of a repository on GitHub."""
    match = _GITHUB_URL.fullmatch(url)
    return match[1] if match else None


def never_touched(where: object, revision: str | None, path: str) -> SourceError:
    return SourceError(
        f"{where} has no {path} at or before {revision or 'its newest commit'}. Check --repo and --revision."
    )
