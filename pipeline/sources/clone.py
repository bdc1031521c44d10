"""A repository on disk, bare or not, read through git's plumbing. The work tree is never looked at."""

import io
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from pipeline.errors import SourceError
from pipeline.sources.repository import (
    MAX_FETCHED_BYTES,
    MAX_UNPACKED_BYTES,
    Blob,
    Cache,
    Commit,
    Tree,
    name_in_url,
    never_touched,
)

# Git sets these for its hooks, and they would point every call at another repository.
_REDIRECTING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_NAMESPACE")
_FILES_A_CALL = 32


class Clone:
    offline = False

    def __init__(self, folder: Path, cache: Cache, *, may_fetch: bool = True) -> None:
        """`may_fetch` lets a partial clone ask its remote for the objects that it lacks."""
        self.cache = cache
        self._folder = folder
        self._environment = {key: value for key, value in os.environ.items() if key not in _REDIRECTING} | {
            # A plain folder inside some other checkout must not pass for a clone.
            "GIT_CEILING_DIRECTORIES": str(folder.resolve().parent),
            "GIT_LITERAL_PATHSPECS": "1",
            "GIT_NO_REPLACE_OBJECTS": "1",
            "GIT_TERMINAL_PROMPT": "0",
        }
        if not may_fetch:
            self._environment |= {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
        self._parents: dict[tuple[str, str], list[Commit]] = {}
        self._contents: dict[str, bytes] = {}

        shallow = folder / os.fsdecode(self._git("rev-parse", "--git-path", "shallow").rstrip(b"\r\n"))
        self._cut_off = set(shallow.read_text().split()) if shallow.exists() else set()
        origin = self._git("config", "--default", "", "--get", "remote.origin.url")
        self.name = name_in_url(origin.decode(errors="replace").strip())

    def pin(self, revision: str | None, path: str) -> Commit:
        newest = self._git("rev-list", "--timestamp", "-1", self._resolve(revision), "--", path).split()
        if not newest:
            raise never_touched(self._folder, revision, path)
        commit = _commit(newest[0].decode(), newest[1].decode())
        self._require_parents(commit.sha)
        return commit

    def parents(self, commit: Commit, path: str) -> list[Commit]:
        self._require_parents(commit.sha)
        if (commit.sha, path) not in self._parents:
            # Without --topo-order git drops parents of a merge that is dated before its ancestors.
            options = ("--timestamp", "--parents", "--full-history", "--topo-order")
            listing = self._git("rev-list", *options, commit.sha, "--", path)
            rows = [line.split() for line in listing.decode().splitlines()]
            commits = {sha: _commit(timestamp, sha) for timestamp, sha, *_ in rows}
            for _, sha, *parents in rows:
                self._parents[sha, path] = [commits[parent] for parent in parents if parent in commits]
        return self._parents[commit.sha, path]

    def side_branches(self, pin: Commit, path: str) -> list[Commit]:
        """An empty list, as `parents` already follows every branch.

        Raises SourceError for a shallow clone.
        """
        if self._cut_off:
            for sha in self._git("rev-list", pin.sha).decode().split():
                self._require_parents(sha)
        return []

    def tree(self, commit: Commit, paths: Sequence[str]) -> Tree:
        listing = self._git("ls-tree", "-r", "-l", "-z", "--full-tree", commit.sha, "--", *paths)
        ids: dict[str, str] = {}
        sizes: dict[str, int] = {}
        for row in listing.decode(errors="replace").split("\0")[:-1]:
            details, path = row.split("\t", 1)
            mode, _, blob_id, size = details.split()
            if not mode.startswith("100"):
                continue
            if not size.isdigit():
                raise self._lacks(blob_id)
            ids[path] = blob_id
            if int(size) <= MAX_FETCHED_BYTES:
                sizes[blob_id] = int(size)
        if sum(sizes.values()) > MAX_UNPACKED_BYTES:
            raise SourceError(
                f"{self._folder}: {' and '.join(paths)} at commit {commit.sha[:12]} come to more than the "
                f"limit of {MAX_UNPACKED_BYTES // 2**20} MiB. Choose another --revision."
            )
        unread = [blob_id for blob_id in sizes if blob_id not in self._contents]
        self._contents |= zip(unread, self._read(unread), strict=True)
        return {path: Blob(blob_id, self._contents.get(blob_id)) for path, blob_id in ids.items()}

    def files(self, commit: Commit, folder: str) -> dict[str, str]:
        listing = self._git("ls-tree", "-r", "-z", "--full-tree", commit.sha, "--", folder)
        rows = (row.split("\t", 1) for row in listing.decode(errors="replace").split("\0")[:-1])
        return {path: details.split()[2] for details, path in rows if details.startswith("100")}

    def contents(self, commit: Commit, files: Mapping[str, str]) -> Iterator[bytes]:
        ids = list(files.values())
        for start in range(0, len(ids), _FILES_A_CALL):
            yield from self._read(ids[start : start + _FILES_A_CALL])

    def first_dates(self, commit: Commit, folder: str) -> dict[str, datetime]:
        options = ("--format=%ct %H", "--raw", "--no-abbrev", "--no-renames", "--no-show-signature", "--root")
        dates: dict[str, datetime] = {}
        written = commit
        for line in (
            self._git("log", *options, commit.sha, "--", folder).decode(errors="replace").splitlines()
        ):
            if line[:1].isdigit():
                written = _commit(*line.split())
            elif line.startswith(":") and written.sha not in self._cut_off:
                blob = line.split()[3]
                dates[blob] = min(written.committed_at, dates.get(blob, written.committed_at))
        return dates

    def _read(self, blob_ids: list[str]) -> Iterator[bytes]:
        if not blob_ids:
            return
        answer = io.BytesIO(self._git("cat-file", "--batch", "--buffer", stdin="\n".join(blob_ids) + "\n"))
        for blob_id in blob_ids:
            size = answer.readline().split()[-1]
            if not size.isdigit():
                raise self._lacks(blob_id)
            yield answer.read(int(size))
            answer.readline()

    def _resolve(self, revision: str | None) -> str:
        # A branch that was never checked out exists only under the remote's name.
        for name in (revision, f"origin/{revision}") if revision else ("HEAD",):
            found = self._run("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
            if found.returncode == 0 and found.stdout.strip().isalnum():
                return found.stdout.decode().strip()
        raise SourceError(
            f"{self._folder} has no commit {revision or 'HEAD'!r}. "
            "Check --revision, or run `git fetch` in the clone."
        )

    def _require_parents(self, sha: str) -> None:
        """Raises SourceError at a shallow clone's oldest commit, which seems to have written every file."""
        if sha in self._cut_off:
            raise SourceError(
                f"{self._folder} is a shallow clone, cut off at {sha[:12]}, so it cannot tell which commit "
                "wrote each file. Run `git fetch --unshallow` in it."
            )

    def _lacks(self, blob_id: str) -> SourceError:
        return SourceError(f"{self._folder} lacks the git object {blob_id}. Clone it again, in full.")

    def _git(self, *arguments: str, stdin: str = "") -> bytes:
        result = self._run(*arguments, stdin=stdin)
        if result.returncode != 0:
            complaint = result.stderr.decode(errors="replace").strip().partition("\n")[0]
            raise SourceError(
                f"{self._folder} cannot be read as a git clone ({complaint.removeprefix('fatal: ')}). "
                "Give --repo the top folder of a full clone, or OWNER/NAME."
            )
        return result.stdout

    def _run(self, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[bytes]:
        try:
            return subprocess.run(
                ["git", "-C", self._folder, *arguments],
                input=stdin.encode(),
                capture_output=True,
                env=self._environment,
                check=False,
            )
        except OSError as error:
            raise SourceError(
                f"Reading {self._folder} needs git, which did not start ({error.strerror}). "
                "Install git, or give --repo OWNER/NAME."
            ) from error


def _commit(timestamp: str, sha: str) -> Commit:
    return Commit(sha, datetime.fromtimestamp(int(timestamp), UTC))
