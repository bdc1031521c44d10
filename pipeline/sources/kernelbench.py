"""KernelBench's committed timing files, each with the problem modules of the commit that wrote it."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from pipeline.sources.cache import OfflineResults
from pipeline.sources.repository import Commit, Oversized, Repository, Tree, is_within
from pipeline.sources.versions import FileHistory, Version

UPSTREAM = "ScalingIntelligence/KernelBench"
CREDIT = "KernelBench, by Anne Ouyang, Simon Guo, Azalia Mirhoseini and contributors"
TIMING_FOLDER = "results/timing"
PROBLEM_FOLDER = "KernelBench"

_MODULE = re.compile(rf"{PROBLEM_FOLDER}/[^/]+/[^/]+\.py")


@dataclass(frozen=True)
class TimingFile:
    """One version of a timing file."""

    path: str
    """Relative to results/timing, where this version was first written."""
    data: bytes = field(repr=False)
    commit: Commit
    """The commit that wrote this version."""
    in_pin: bool
    modules: Mapping[str, bytes] = field(repr=False)
    """By names such as `level1/1_X.py`, as they stood at `commit`."""


@dataclass(frozen=True)
class Timings:
    """What one fetch of KernelBench gives."""

    repository: str
    """OWNER/NAME. A clone whose origin is not on GitHub is taken for UPSTREAM."""
    pin: Commit
    modules: Mapping[str, bytes] = field(repr=False)
    """As they stand at the pin."""
    files: list[TimingFile]
    """Oldest first."""
    oversized: list[Oversized] = field(default_factory=list)
    """Timing files and modules that were left out for their size."""


def fetch(repository: Repository, revision: str | None = None, history: bool = False) -> Timings:
    """The timing files in the pin or, with `history`, every version of one up to the pin."""
    name = repository.name or UPSTREAM
    results = OfflineResults(repository.cache, name, TIMING_FOLDER)
    if repository.offline:
        return results.recall(revision, "history" if history else "copy", Timings)

    pin = repository.pin(revision, TIMING_FOLDER)
    reader = _TimingsReader(repository, name, pin)
    snapshots = {"copy": reader.snapshot(history=False)}
    if history:
        snapshots["history"] = reader.snapshot(history=True)
    results.remember(revision, pin, snapshots)
    return snapshots["history" if history else "copy"]


class _TimingsReader:
    def __init__(self, repository: Repository, name: str, pin: Commit) -> None:
        self._repository = repository
        self._name = name
        self._pin = pin
        self._tree = functools.cache(lambda commit: repository.tree(commit, (TIMING_FOLDER, PROBLEM_FOLDER)))
        self._timings = functools.cache(self._read_timings)
        self._modules = functools.cache(self._read_modules)

    def snapshot(self, history: bool) -> Timings:
        versions = FileHistory(self._repository, TIMING_FOLDER, self._timings)
        pinned = {versions.origin(self._pin, path) for path in self._timings(self._pin) if _is_timing(path)}
        pinned_contents = {self._content(version) for version in pinned}
        wanted = versions.up_to(self._pin) if history else pinned

        files: list[TimingFile] = []
        oversized: list[Oversized] = []
        for version in sorted(wanted, key=lambda v: (v.commit.committed_at, v.commit.sha, v.path)):
            commit, path = version
            if not _is_timing(path) and version not in pinned:
                continue
            data = self._timings(commit)[path].data
            if data is None:
                oversized.append(Oversized(path, commit))
                continue
            in_pin = self._content(version) in pinned_contents
            relative = path.removeprefix(TIMING_FOLDER + "/")
            files.append(TimingFile(relative, data, commit, in_pin, self._modules(commit)))

        for commit in dict.fromkeys([*(file.commit for file in files), self._pin]):
            oversized += self._oversized_modules(commit)
        return Timings(self._name, self._pin, self._modules(self._pin), files, oversized)

    def _content(self, version: Version) -> tuple[str, str]:
        return version.path, self._timings(version.commit)[version.path].id

    def _read_timings(self, commit: Commit) -> Tree:
        return {path: blob for path, blob in self._tree(commit).items() if is_within(path, TIMING_FOLDER)}

    def _read_modules(self, commit: Commit) -> dict[str, bytes]:
        return {
            path.removeprefix(PROBLEM_FOLDER + "/"): blob.data
            for path, blob in sorted(self._tree(commit).items())
            if blob.data is not None and _MODULE.fullmatch(path)
        }

    def _oversized_modules(self, commit: Commit) -> list[Oversized]:
        return [
            Oversized(path, commit)
            for path, blob in sorted(self._tree(commit).items())
            if blob.data is None and _MODULE.fullmatch(path)
        ]


def _is_timing(path: str) -> bool:
    return path.lower().endswith(".json")
