"""Which commit wrote each version of the files in a folder."""

from collections.abc import Callable
from typing import NamedTuple

from pipeline.sources.repository import Commit, Repository, Tree


class Version(NamedTuple):
    """A version of a file: the commit that first had this content, and its path there."""

    commit: Commit
    path: str


class FileHistory:
    def __init__(self, repository: Repository, folder: str, tree: Callable[[Commit], Tree]) -> None:
        """`tree` gives the folder's files at a commit, and is asked for the same commit many times."""
        self._repository = repository
        self._folder = folder
        self._tree = tree

    def origin(self, commit: Commit, path: str) -> Version:
        """Where the content that `path` has at `commit` was written."""
        while inherited := self._inherited(commit, path):
            commit, path = inherited
        return Version(commit, path)

    def up_to(self, pin: Commit) -> set[Version]:
        """Every version that the pin or an ancestor of it wrote."""
        versions: set[Version] = set()
        seen: set[Commit] = set()
        waiting = [*self._repository.side_branches(pin, self._folder), pin]
        while waiting:
            commit = waiting.pop()
            if commit in seen:
                continue
            seen.add(commit)
            waiting += self._repository.parents(commit, self._folder)
            versions.update(
                Version(commit, path) for path in self._tree(commit) if not self._inherited(commit, path)
            )
        return versions

    def _inherited(self, commit: Commit, path: str) -> tuple[Commit, str] | None:
        """The parent that already had this file's content, and its path there."""
        tree = self._tree(commit)
        blob = tree[path]
        # GitHub lists only the parent that gave a merge the whole folder. Preferring that parent keeps
        # a clone's answer the same when both sides wrote the same content.
        parents = sorted(
            self._repository.parents(commit, self._folder), key=lambda parent: self._tree(parent) != tree
        )
        for parent in parents:
            if self._tree(parent).get(path) == blob:
                return parent, path
        for parent in parents:
            for old_path, old_blob in sorted(self._tree(parent).items()):
                if old_blob == blob and tree.get(old_path) != blob:
                    return parent, old_path
        return None
