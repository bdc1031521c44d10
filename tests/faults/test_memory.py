"""A write that fails for want of memory, or in any other way, costs only its own file."""

import os
import sys
import threading
from contextlib import nullcontext

import pytest

import pipeline
from pipeline.errors import OUT_OF_MEMORY
from pipeline.store.receipts import Log, Receipt
from tests.support.ledger import ROOT
from tests.support.results import held, sweep

# Python imports this in every process, so the fault follows the file into workers and later commands.
FAULT = """
import os, signal
from pipeline.store.segments import Segments

def edit(self, number, edit, order, original=Segments.edit):
    for table, parts in edit.added.items():
        if table.name == "runs" and any(666_000 in rows["latency_ns"].to_pylist() for rows in parts):
            {}
    original(self, number, edit, order)

Segments.edit = edit
"""
KILLED, EXHAUSTED = "os.kill(os.getpid(), signal.SIGKILL)", "raise MemoryError"
LARGE = sweep(1, 666) + "\n" * 300_000


def with_fault(ledger, fault):
    """The environment of commands in which the run of 666 µs cannot be written."""
    folder = ledger.write("fault/sitecustomize.py", FAULT.format(fault)).parent
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)])}


def count(ledger, **options):
    result = ledger.process("query", "SELECT count(*) AS n FROM runs", "--json", **options)
    assert result.status == 0, result.err
    return result.json[0]["n"]


@pytest.mark.parametrize(("fault", "workers"), [(KILLED, 2), (EXHAUSTED, 1)], ids=["worker", "MemoryError"])
def test_the_other_files_of_the_command_are_stored(ledger, fault, workers):
    ledger.write("lab/a.csv", sweep(2))
    bad = ledger.write("lab/b.csv", LARGE)
    result = ledger.process("ingest", "lab", "--workers", workers, env=with_fault(ledger, fault))
    assert (result.status, f"{bad}: {OUT_OF_MEMORY}" in result.err) == (1, True)
    assert held(ledger, "latency_ns") == [(1000,), (2000,)]
    assert ledger.table("rejects").select("origin", "reason").rows() == [(str(bad), "out_of_memory")]
    assert (ledger.ingest(bad).added, ledger.rows("rejects")) == (1, [])


@pytest.mark.parametrize(("fault", "text"), [(KILLED, LARGE), ("1 / 0", sweep(1, 666))], ids=["kill", "bug"])
def test_a_write_that_no_command_can_finish_is_abandoned_and_its_earlier_version_stays(ledger, fault, text):
    ledger.ingest(ledger.write("lab/a.csv", sweep(2)))
    file, environment = ledger.write("lab/a.csv", text), with_fault(ledger, fault)
    assert ledger.process("ingest", file, "--replace", env=environment).status != 0
    assert count(ledger, env=environment) == 2
    assert held(ledger, "latency_ns") == [(1000,), (2000,)]
    assert ledger.table("rejects")["reason"].to_list() == ["out_of_memory"]


def test_the_first_write_of_a_collection_can_be_abandoned_too(ledger):
    ledger.ingest(ledger.write("lab/a.csv", sweep(2)))
    environment = with_fault(ledger, KILLED)
    assert ledger.process("ingest", ledger.write("new/a.csv", LARGE), env=environment).status != 0
    assert (count(ledger, env=environment), ledger.faults()) == (2, [])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's data")
def test_a_file_that_is_too_large_for_a_real_limit_leaves_the_store_usable_under_it(ledger):
    import resource

    def limited():
        resource.setrlimit(resource.RLIMIT_DATA, (1_400_000 * 1024,) * 2)

    variables = {"POLARS_MAX_THREADS": "1", "OMP_NUM_THREADS": "1", "RUST_BACKTRACE": "0"}
    options = {"preexec_fn": limited, "env": os.environ | variables}
    ledger.ingest(ledger.write("lab/a.csv", sweep(2)))
    ledger.process("ingest", ledger.write("big/a.csv", sweep(200_000, 10)), "--no-bundles", **options)
    assert count(ledger, **options) in (2, 200_002)  # how much it needs depends on the machine
    assert ledger.process("ingest", ledger.write("lab/b.csv", sweep(1, 3)), **options).status == 0
    assert ledger.faults() == []


def test_a_writer_whose_receipt_another_command_abandons_reports_an_error(ledger, monkeypatch):
    """As on S3, where no lock shows that a writer is alive."""
    ledger.ingest(ledger.write("lab/a.csv", sweep(2)))
    monkeypatch.setattr("pipeline.store.backends.disk.Disk.lock", lambda *_: nullcontext())
    monkeypatch.setattr("pipeline.store.maintenance.survives", lambda *_: False)

    def append(log, receipt, original=Log.append):
        is_appended = original(log, receipt)
        if not receipt.withdrawn:
            assert len(ledger.table()) == 2
        return is_appended

    monkeypatch.setattr(Log, "append", append)
    result = ledger.cli("ingest", file := ledger.write("lab/b.csv", LARGE))
    assert (result.status, f"error: {file}: another command" in result.err) == (1, True)
    monkeypatch.setattr(Log, "append", append.__defaults__[0])
    assert (len(held(ledger, "run_digest")), ledger.ingest(file).added) == (2, 1)


def test_a_write_that_has_reported_success_is_not_abandoned_by_a_slower_command(ledger, monkeypatch):
    """With no locks, as on S3. The writer finishes just after a question has decided to undo its write."""
    ledger.ingest(ledger.write("lab/a.csv", sweep(2)))
    monkeypatch.setattr("pipeline.store.backends.disk.Disk.lock", lambda *_: nullcontext())
    monkeypatch.setattr("pipeline.store.maintenance.survives", lambda *_: False)
    has_decided, has_reported = threading.Event(), threading.Event()
    question = threading.Thread(target=ledger.table)

    def append(log, receipt, original=Log.append):
        is_appended = original(log, receipt)
        if not receipt.withdrawn:
            question.start()
            assert has_decided.wait(60)
        return is_appended

    def receipt(*fields, **named):
        if threading.current_thread() is question:
            has_decided.set()
            has_reported.wait(60)
        return Receipt(*fields, **named)

    monkeypatch.setattr(Log, "append", append)
    monkeypatch.setattr("pipeline.store.shard.Receipt", receipt)
    summary = ledger.ingest(ledger.write("lab/b.csv", LARGE))
    has_reported.set()
    question.join()
    assert (summary.added, len(ledger.table()), ledger.faults()) == (1, 3, [])


def test_a_write_that_overlaps_an_erasure_fails_and_can_be_run_again(ledger, monkeypatch):
    """With no locks, as on S3. The erasure deletes the writer's blob, which no receipt names yet."""
    ledger.ingest(erased := ledger.write("old/a.csv", sweep(2)))
    monkeypatch.setattr("pipeline.store.backends.disk.Disk.lock", lambda *_: nullcontext())
    monkeypatch.setattr("pipeline.store.backends.disk.Disk.remote", True)

    def append(log, receipt, original=Log.append):
        monkeypatch.setattr(Log, "append", original)
        pipeline.Ledger(ledger.store).remove(erased, erase=True)
        return original(log, receipt)

    monkeypatch.setattr(Log, "append", append)
    result = ledger.cli("ingest", file := ledger.write("lab/b.csv", sweep(1, 5)))
    assert (result.status, "Run this again" in result.err) == (1, True)
    assert (ledger.ingest(file).errors, held(ledger, "latency_ns"), ledger.faults()) == ([], [(5000,)], [])
