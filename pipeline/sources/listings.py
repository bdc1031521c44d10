"""The history of one path, pieced together from GitHub's lists of commits.

`commits?sha=X&path=P` is `git log X -- P`. Each entry has its true parents, which are mostly not listed.
A merge that took all of P from one parent is left out, and so is all that only its other parents lead to.
"""

import itertools
import json
import logging
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import urlencode

from pipeline.errors import SourceError
from pipeline.sources.cache import RepositoryCache
from pipeline.sources.client import WORKAROUNDS, Client, GarbledError, Response
from pipeline.sources.repository import Commit

# With a call for each archive besides, these keep KernelBench's history within 60 calls.
MAX_GRAPH_PAGES = 10
MAX_SIDE_BRANCHES = 32

_log = logging.getLogger(__name__)


class _Listed(NamedTuple):
    commit: Commit
    parents: list[str]


@dataclass
class _Known:
    """The cached history. Each dict is keyed by a commit's sha."""

    newest: dict[str, Commit | None] = field(default_factory=dict)
    parents: dict[str, list[str]] = field(default_factory=dict)
    branch_tips: dict[str, tuple[list[str], bool]] = field(default_factory=dict)


class Listings:
    """Answers questions about one path's history.

    Answers are cached at once, so an interrupted fetch resumes.
    """

    def __init__(self, client: Client, entries: RepositoryCache, name: str, path: str) -> None:
        self._client = client
        self._entries = entries
        self._name = name
        self._path = path
        self._known = known = entries.load("listings", path, shape=_Known) or _Known()
        self._newest, self._parents, self._branch_tips = known.newest, known.parents, known.branch_tips

    def newest(self, revision: str | None) -> Commit | None:
        """The newest commit at or before `revision` that touched the path."""
        if revision in self._newest:
            return self._newest[revision]
        listing = self._page(sha=revision, path=self._path).value
        for commit, parents in listing:
            self._newest[commit.sha] = commit
            self._parents[commit.sha] = parents
        # Up to the first merge a listing is one line of descent. After it, branches interleave.
        # The parent of a page's last entry stays unknown, and asking for it gives the next page.
        for entry, older in itertools.pairwise(listing):
            if len(entry.parents) != 1:
                break
            self._newest[entry.parents[0]] = older.commit
        newest = listing[0].commit if listing else None
        if revision and _is_sha(revision):
            self._newest[revision] = newest
        self._save()
        return newest

    def parents(self, commit: Commit) -> list[Commit]:
        return self._newest_of(self._parents[commit.sha])

    def side_branches(self, pin: Commit) -> list[Commit]:
        if pin.sha not in self._branch_tips:
            self._branch_tips[pin.sha] = self._find_branch_tips(pin)
            self._save()
        tips, complete = self._branch_tips[pin.sha]
        if not complete:
            _log.warning(
                "%s has too many merged branches to search them all through the API: a version of a file "
                "in %s that an old merge discarded may be missing. A local clone (--repo PATH) has them all.",
                self._name,
                self._path,
            )
        return self._newest_of(tips)

    def _newest_of(self, shas: list[str]) -> list[Commit]:
        return [commit for sha in shas if (commit := self.newest(sha))]

    def _find_branch_tips(self, pin: Commit) -> tuple[list[str], bool]:
        """The tips of merged branches that a listing may have skipped, and whether no likely one is left out.

        A listing that reaches a commit with one parent goes on to that parent. So only a commit whose
        children are all merges can begin a stretch of history that no listing shows.
        """
        graph, whole = self._graph(pin)
        merges = [entry for entry in graph if len(entry.parents) > 1]
        merge_shas = {merge.commit.sha for merge in merges}
        reached = {entry.parents[0] for entry in graph if len(entry.parents) == 1}
        tips = list(dict.fromkeys(sha for merge in merges for sha in merge.parents if sha not in reached))

        # The likely ones are ordinary commits that were merged when the path already existed.
        since_path = set(self._parents)
        for commit, parents in reversed(graph):
            if since_path.intersection(parents):
                since_path.add(commit.sha)
        merged_since = {sha for merge in merges if merge.commit.sha in since_path for sha in merge.parents}
        likely = merged_since - merge_shas

        tips.sort(key=lambda sha: sha not in likely)
        return tips[:MAX_SIDE_BRANCHES], whole and likely.isdisjoint(tips[MAX_SIDE_BRANCHES:])

    def _graph(self, pin: Commit) -> tuple[list[_Listed], bool]:
        """The pin's ancestors, newest first, and whether that is all of them."""
        page = self._page(sha=pin.sha)
        graph = list(page.value)
        for _ in range(MAX_GRAPH_PAGES - 1):
            if page.next_page:
                page = self._client.get(page.next_page, _read_listing)
                graph += page.value
        return graph, page.next_page is None

    def _page(self, **filters: str | None) -> Response[list[_Listed]]:
        query = urlencode({key: value for key, value in filters.items() if value} | {"per_page": "100"})
        return self._client.get(f"{self._client.api_url}/repos/{self._name}/commits?{query}", _read_listing)

    def _save(self) -> None:
        self._entries.save("listings", self._path, value=self._known)


def _read_listing(body: bytes) -> list[_Listed]:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise GarbledError("its answer was not whole JSON") from error
    try:
        if not isinstance(document, list):
            raise TypeError
        return [
            _Listed(
                Commit(_sha(entry["sha"]), _utc(entry["commit"]["committer"]["date"])),
                [_sha(parent["sha"]) for parent in entry["parents"]],
            )
            for entry in document
        ]
    except (KeyError, TypeError, ValueError) as error:
        raise SourceError(
            f"The GitHub API's answer is not a list of commits. Check KLEDGER_GITHUB_API_URL, {WORKAROUNDS}."
        ) from error


def _is_sha(text: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", text) is not None


def _sha(text: str) -> str:
    if not _is_sha(text):
        raise ValueError(text)
    return text


def _utc(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    if moment.tzinfo is None:
        raise ValueError(text)
    return moment.astimezone(UTC)
