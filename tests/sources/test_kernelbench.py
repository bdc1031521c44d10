import json
from datetime import UTC

import pytest

from pipeline.errors import SourceError
from pipeline.sources import Commit
from pipeline.sources.kernelbench import UPSTREAM
from pipeline.sources.repository import MAX_FETCHED_BYTES
from tests.support.fetching import fetch, fetch_both_ways, writers
from tests.support.github import GitHubServer
from tests.support.ledger import kernelbench_clone
from tests.support.repository import (
    COMPILED,
    EAGER,
    FUSED,
    SCALE,
    SOFTMAX,
    problem,
    problem_path,
    timing_path,
)

PIN = "423217d9fda91e0c2d67e4a43bf62f96f6d104f1"


def test_the_pin_is_the_newest_commit_that_touched_the_timings(sample):
    snapshot = fetch_both_ways(sample.path)
    assert snapshot.repository == UPSTREAM
    assert snapshot.pin == Commit(sample.shas["pin"], sample.dates[sample.shas["pin"]])
    assert snapshot.pin.committed_at.tzinfo is UTC


@pytest.mark.parametrize(("revision", "pin"), [("resize", "merge"), ("side", "side"), ("first", "first")])
def test_a_revision_moves_the_pin_back(sample, revision, pin):
    assert fetch_both_ways(sample.path, sample.shas[revision][:9]).pin.sha == sample.shas[pin]


def test_each_file_names_the_commit_and_path_that_first_held_it(sample):
    assert writers(fetch_both_ways(sample.path)) == [
        ("baseline_time_lab.json", sample.shas["first"], True),
        (f"T4_modal/{EAGER}", sample.shas["side"], True),
        (f"H100_Modal/{EAGER}", sample.shas["overwrite"], True),
        (f"H100_Modal/{COMPILED}", sample.shas["overwrite"], True),
    ]


def test_history_adds_the_overwritten_version(sample):
    overwritten, *rest = fetch_both_ways(sample.path, history=True).files
    assert rest == fetch(sample.path).files
    assert (overwritten.commit.sha, overwritten.in_pin) == (sample.shas["first"], False)
    assert json.loads(overwritten.data)["level1"]["1_Scale_rows.py"]["mean"] == 0.11


def test_a_file_comes_with_the_modules_of_its_own_commit(sample):
    snapshot = fetch_both_ways(sample.path)
    assert set(snapshot.modules) == {SCALE, SOFTMAX, FUSED}
    assert snapshot.modules[SCALE] == problem(rows=4096).encode()
    assert {file.modules[SCALE] for file in snapshot.files} == {problem().encode()}


def test_links_and_files_of_other_kinds_are_left_out(repo):
    repo.commit({timing_path("é host"): "{}", "results/timing_old/a.json": "1", "KernelBench/x.py": ""})
    (repo.path / "results/timing/link.json").symlink_to("../timing_old/a.json")
    repo.commit({"results/timing/notes.txt": "", problem_path("level1/notes.md"): ""})
    snapshot = fetch_both_ways(repo.path, history=True)
    assert [file.path for file in snapshot.files] == [f"é host/{EAGER}"]
    assert snapshot.modules == {}


def test_an_oversized_file_is_reported_and_costs_no_other(repo, cache):
    huge = bytes(MAX_FETCHED_BYTES + 1)
    repo.commit({timing_path("big"): huge, timing_path(): "{}", problem_path(SCALE): problem()})
    snapshot = fetch_both_ways(repo.path)
    assert [file.path for file in snapshot.files] == [f"H100_Modal/{EAGER}"]
    assert list(snapshot.modules) == [SCALE]
    assert [file.path for file in snapshot.oversized] == [timing_path("big")]
    assert "64 MiB" in snapshot.oversized[0].message
    assert fetch(repo.path, cache) == fetch(cache=cache, offline=True)


def test_a_repository_without_timings_is_refused(repo, monkeypatch):
    repo.commit({"README.md": ""})
    with GitHubServer(repo.path) as server:
        server.use(monkeypatch)
        for spec in (repo.path, UPSTREAM):
            with pytest.raises(SourceError, match="has no results/timing"):
                fetch(spec)


@pytest.mark.parametrize("signed_archives", [False, True])
@pytest.mark.parametrize(("history", "files", "budget"), [(False, 4, 10), (True, 46, 60)])
def test_upstream_comes_whole_within_the_budget(
    monkeypatch, caplog, cache, signed_archives, history, files, budget
):
    clone = kernelbench_clone()
    snapshot = fetch(clone, revision=PIN, history=history)
    assert (snapshot.pin.sha, len(snapshot.files)) == (PIN, files)
    untied = [
        name
        for file in snapshot.files
        for level, entries in json.loads(file.data).items()
        for name, entry in entries.items()
        if entry and f"{level}/{name}" not in file.modules
    ]
    assert len(untied) == (14 if history else 0)

    with GitHubServer(clone, snapshot.repository, private=signed_archives) as server:
        server.use(monkeypatch)
        assert fetch(snapshot.repository, cache, PIN, history) == snapshot
        assert server.api_calls <= budget
    assert not caplog.records
