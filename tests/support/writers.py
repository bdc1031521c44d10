"""Several writers at once on one store."""

import json
import subprocess
from collections import Counter

import pipeline
from tests.support.ledger import KLEDGER
from tests.support.results import evaluation, sweep

COLLECTIONS, FILES = 3, 4
RUNS_A_FILE = 10  # three small segments, written in two batches
RUNS = COLLECTIONS * FILES * RUNS_A_FILE


def start_writers(ledger):
    """Three command lines and one Dagster run. Each has most of the files, and all write the same shards."""
    files = [
        ledger.write(
            f"inbox/{n}/level1_{collection}/eval_results.json",
            evaluation(RUNS_A_FILE, n + 1 + collection / 10),
        )
        for n in range(FILES)
        for collection in range(COLLECTIONS)
    ]
    # The other folders share their names with each other, so the writers must agree on theirs.
    for file in files[::COLLECTIONS]:
        (file.parent / "kledger.toml").write_text('collection = "together"')
    store = ["--store", str(ledger.store), "--json"]
    # Each command line takes its files one by one, which makes for the most commits.
    script = "import sys, json, pipeline; print(json.dumps({'added': sum(pipeline.ingest(path, store=sys.argv[1]).added for path in sys.argv[2:])}))"  # noqa: E501
    commands = [
        [KLEDGER[0], "-c", script, str(ledger.store), *files[:-2]],
        [KLEDGER[0], "-c", script, str(ledger.store), *files[:1:-1]],
        [*KLEDGER, "ingest", *files[3:], "--workers", "2", *store],
        [*KLEDGER, "run", "--offline", "--inbox", ledger.folder / "inbox", *store],
    ]
    return [subprocess.Popen(c, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) for c in commands]


def check_writers(ledger, writers):
    results = [writer.communicate(timeout=300) for writer in writers]
    assert [writer.returncode for writer in writers] == [0] * 4, results
    runs = ledger.table()
    assert (len(runs), max(Counter(runs["measurement_key"]).values())) == (RUNS, 1)
    assert runs["collection"].n_unique() == 1 + FILES * (COLLECTIONS - 1)
    assert sum(json.loads(out)["added"] for out, _ in results) == RUNS
    assert ledger.faults() == []


def check_snapshots_beside_writers(ledger, files=8):
    """Each file has five runs, and is one commit."""
    ledger.ingest(ledger.write("first/a.csv", sweep(5)))
    script = "import sys, pipeline; [pipeline.ingest(path, store=sys.argv[1]) for path in sys.argv[2:]]"
    writers = []
    for name in "ab":
        paths = [ledger.write(f"{name}/{n}.csv", sweep(5, 5 * n + 1)) for n in range(files)]
        writers.append(subprocess.Popen([KLEDGER[0], "-c", script, str(ledger.store), *paths]))
    store, seen = pipeline.Ledger(ledger.store), []
    while any(writer.poll() is None for writer in writers):
        seen.append(store.snapshot(name := f"v{len(seen)}").runs)
        runs = store.at(name).query("SELECT run_digest FROM runs JOIN workloads USING (workload_digest)")
        assert runs["run_digest"].n_unique() == len(runs) == seen[-1]
    assert ([writer.returncode for writer in writers], ledger.faults()) == ([0, 0], [])
    assert seen == sorted(seen) and {runs % 5 for runs in seen} == {0}
    return seen
