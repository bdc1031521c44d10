"""The real KernelBench, against what KernelIndex publishes for it."""

import json
import os

import jsonschema_rs
import polars as pl
import pytest

from pipeline.readers.kernelbench.problems import problem
from pipeline.store.store import Store
from tests.support.building import manifests_of
from tests.support.github import GitHubServer
from tests.support.ledger import Ledger, kernelbench_clone
from tests.support.results import snapshot, timeless
from tests.support.shared_files import shared

pytestmark = pytest.mark.long

PIN = "423217d9fda91e0c2d67e4a43bf62f96f6d104f1"
LASTING = ["runs", "resources", "measurements", "rejects"]
RECORD = "H100_Modal/torch-compile-inductor/level2/59_Matmul_Swish_Scaling.py"


def run(ledger, way, *flags):
    """Gives the summary, and the number of API calls."""
    clone, flags = (
        kernelbench_clone(),
        ["--revision", PIN, "--json", *flags],
    )
    with GitHubServer(clone) as server:
        environment = os.environ | server.environment
        result = ledger.forked("run", *flags, *(["--repo", clone] if way == "clone" else []), env=environment)
        assert result.status == 0, result.err
        return result.json, server.api_calls


@pytest.fixture(scope="module", params=["clone", "http"])
def plain(request, tmp_path_factory):
    ledger = Ledger(tmp_path_factory.mktemp("plain"))
    ledger.way = request.param
    ledger.summary, ledger.calls = run(ledger, ledger.way)
    return ledger


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    ledger = Ledger(tmp_path_factory.mktemp("history"))
    ledger.summary, ledger.calls = run(ledger, "http", "--history")
    return ledger


def manifests(ledger):
    tables = (
        ledger.table().select("run_digest", "manifest"),
        ledger.table("resources").select("digest", "manifest"),
    )
    return {digest: json.loads(text) for table in tables for digest, text in table.rows()}


def lines(path):
    return [json.loads(line) for line in shared(path).read_text().splitlines()]


def test_a_thousand_runs_and_no_rejects(plain):
    summary = plain.summary
    assert (summary["added"], summary["rejected"], summary["flagged"]) == (1000, {}, {"problem_changed": 10})
    assert plain.calls <= 10
    dropped = plain.table().filter(pl.col("external_id").str.contains(r"level1/93_|level2/(8|13)_"))
    assert dropped["flags"].to_list() == [[]] * 12


def test_manifests_and_digests_are_those_of_kernelindex(plain):
    ours, theirs = manifests(plain), lines("reference/kernelbench-manifests.jsonl")
    assert sum(line["manifest"]["kind"] == "BenchmarkRun" for line in theirs) == 488
    assert [ours.get(line["digest"]) for line in theirs] == [line["manifest"] for line in theirs]


def test_every_problems_tensors_are_the_true_ones(plain):
    """From the modules at the pin, which the store keeps even where every run timed an older one."""
    blobs, stored = Store.open(plain.store).blobs, manifests(plain)
    timed = dict(plain.table().select("problem_digest", "workload_digest").rows())
    problems = lines("reference/problem-inputs.jsonl")
    for true in problems:
        digest = f"sha256:{true['sha256']}"
        operation, case = manifests_of(problem(*true["problem"].split("/"), blobs.get(digest)))
        tensors = {
            each["name"]: case["spec"]["tensors"][each["name"]] for each in operation["spec"]["inputs"]
        }
        expected = [
            t | {"dtype": t["dtype"].replace("float", "fp")} for t in true["inputs"] if t.get("shape")
        ]
        assert list(tensors.values()) == expected, true["problem"]
        assert digest not in timed or stored[timed[digest]]["spec"]["tensors"] == tensors
    assert len(problems) == 250


def test_show_gives_the_published_record(plain):
    assert plain.forked("show", RECORD).json == json.loads(shared("reference/record.json").read_text())


def test_a_second_run_adds_nothing_and_history_then_gives_what_it_gives_alone(plain, history):
    second, calls = run(plain, plain.way)
    assert (second["added"], second["known"], calls <= 2) == (0, 1000, True)
    assert run(plain, plain.way, "--history")[0]["added"] == 10_353
    assert timeless(plain, LASTING) == timeless(history, LASTING)


def test_history_brings_back_every_version(history):
    runs = history.table()
    assert (len(history.summary["files"]), len(runs), history.calls <= 60) == (46, 11_353, True)
    assert history.summary["rejected"] == {"no_measurement": 17}
    assert (runs["gpu"].n_unique(), runs["problem_digest"].null_count()) == (10, 14)
    assert history.forked("show", RECORD).json == json.loads(shared("reference/record.json").read_text())


def test_rebuild_gives_the_same_rows(history):
    before = snapshot(history)
    assert history.forked("rebuild").status == 0
    assert (snapshot(history), history.faults()) == (before, [])


def test_every_manifest_passes_kernelindexs_schemas(history):
    schemas = [json.loads(path.read_text()) for path in shared("reference/kernelindex-schemas").iterdir()]
    validators = {schema["title"]: jsonschema_rs.validator_for(schema) for schema in schemas}
    written = list(manifests(history).values())
    for path in history.store.glob("bundles/**/*.json"):
        bundle = json.loads(path.read_bytes())
        written += bundle["projects"] + bundle["operations"] + bundle["workloads"]
        written += [entry["manifest"] for entry in bundle["implementations"]]
        written += [manifest for record in bundle["runs"] for manifest in record.values()]
    assert len(written) > 50_000
    assert [each for each in written if not validators[each["kind"]].is_valid(each)] == []
