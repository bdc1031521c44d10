"""Results that a loop records one at a time."""

import shutil
import subprocess
import sys
import textwrap

import pydantic
import pytest

import pipeline
from tests.support.results import held, read

SCAN = {"op": "scan", "kernel": "v2", "n": 4096, "mean_ms": 0.31}


class KernelExecResult(pydantic.BaseModel):
    compiled: bool = True
    correctness: bool = False
    metadata: dict = {}
    runtime: float = -1.0
    runtime_stats: dict = {}


def program(ledger, body):
    opening = f"import os, signal, sys, psutil, pipeline\nstore, result = {str(ledger.store)!r}, {SCAN!r}\n"
    return subprocess.Popen([sys.executable, "-c", opening + textwrap.dedent(body)], stderr=subprocess.PIPE)


def test_every_result_is_a_run_of_its_own_and_a_question_sees_it_at_once(ledger):
    with pipeline.recorder("search", store=ledger.store, settings={"gpu": "NVIDIA L4"}) as recorder:
        for _ in range(3):
            recorder.add(SCAN)
            recorder.add(op="sort", kernel="v1", time_ms=2.0)
        assert len(ledger.table()) == 6
        recorder.add(SCAN, **{"label.step": 7})
        recorder.add({"op": "scan", "kernel": "v3", "n": 4096, "status": "compile_error"})
    assert recorder.added == 8
    assert held(ledger, "implementation", "status", "latency_ns", "gpu") == [
        *[("v1", "passed", 2_000_000, "NVIDIA L4")] * 3,
        *[("v2", "passed", 310_000, "NVIDIA L4")] * 4,
        ("v3", "compile_error", None, "NVIDIA L4"),
    ]
    assert not any("time_assumed" in flags for flags in ledger.table()["flags"])
    assert list((ledger.store / ".kledger/spools").iterdir()) == []


def test_kernelbench_results_are_scored_by_their_step(ledger):
    wrong = KernelExecResult(metadata={"runtime_error": ValueError("bad launch")})
    right = KernelExecResult(correctness=True, runtime=1.5, runtime_stats={"mean": 1.5, "std": 0.1})
    with pipeline.recorder("policy", store=ledger.store) as recorder:
        with pytest.raises(pipeline.LedgerError, match="no problem_id"):
            recorder.add(wrong, level=1)
        recorder.add(wrong, level=1, problem_id=4, step=0)
        recorder.add({"level": 1, "problem_id": 4, "label.step": 1, "eval_result": right})
    runs = [(run["labels"], run["problem_id"], run["error"], run["latency_ns"]) for run in ledger.rows()]
    assert sorted(runs, key=str) == [
        ({"step": "0"}, 4, "bad launch", None),
        ({"step": "1"}, 4, None, 1_500_000),
    ]


def test_a_result_that_cannot_be_read_fails_in_add_and_a_later_bad_time_is_a_reject(ledger):
    recorder = pipeline.recorder("search", store=ledger.store)
    with pytest.raises(pipeline.LedgerError, match=r"is not recorded: .*unit"):
        recorder.add({"op": "scan", "kernel": "v2", "mean": 0.31})
    recorder.add(SCAN)
    recorder.add(SCAN | {"mean_ms": 0.0})
    with pytest.warns(UserWarning, match="1 of the recorded results gave no run"):
        recorder.close()
    assert (recorder.added, recorder.rejected) == (1, 1)
    with pytest.raises(pipeline.LedgerError, match="closed"):
        recorder.add(SCAN)


def test_a_wrong_setting_fails_before_the_loop_starts(ledger):
    with pytest.raises(pipeline.LedgerError, match='"gpus" is not a setting'):
        pipeline.recorder("search", store=ledger.store, settings={"gpus": "L4"})


def test_forked_processes_record_together_and_none_imports_polars(ledger):
    body = """
        with pipeline.recorder("search", store=store) as recorder:
            recorder.add(result)
            child = os.fork()
            for _ in range(50):
                recorder.add(result)
            if child:
                os.waitpid(child, 0)
                assert "polars" not in sys.modules
                assert len(pipeline.table(store=store).collect()) == 101
                recorder.add(result)
        """
    with program(ledger, body) as running:
        assert (running.stderr.read(), running.wait()) == (b"", 0)
    assert len(read(ledger.store, "runs")) == 102


def test_a_killed_program_has_its_results_stored_with_no_further_command(ledger):
    body = """
        recorder = pipeline.recorder("search", store=store)
        recorder.add(result)
        os.kill(os.getpid(), signal.SIGKILL)
        """
    with program(ledger, body) as running:
        assert running.stderr.read() == b""  # ends when the process beside it does
    assert read(ledger.store, "runs", "latency_ns") == [(310_000,)]


def test_results_outlive_a_kill_of_every_process_and_are_stored_once(ledger):
    body = """
        recorder = pipeline.recorder("search", store=store)
        for _ in range(3):
            recorder.add(result)
        for process in (*psutil.Process().children(), psutil.Process()):
            process.kill()
        """
    with program(ledger, body) as running:
        running.wait()
    (spool,) = ledger.store.glob(".kledger/spools/*/*.jsonl")
    spool.write_bytes(spool.read_bytes() + b'{"op":"scan","kernel":"v2","n":40')
    shutil.copytree(spool.parent, copy := ledger.folder / "as before storing")
    assert len(ledger.table()) == 3
    shutil.copytree(copy, spool.parent)  # as if that command had been killed before it tidied up
    assert (len(held(ledger, "run_digest")), len(ledger.table("rejects"))) == (3, 0)


def test_an_unknown_field_is_asked_about_in_add_and_answered_with_columns(ledger):
    result = {"op": "scan", "n": 4096, "mean_ms": 0.31}
    with pipeline.recorder("search", store=ledger.store, columns={"version": "implementation"}) as recorder:
        recorder.add(result, version="v1")
        with pytest.raises(pipeline.LedgerError, match=r"(?s)op, n, mean_ms, tile is not recorded.*columns="):
            recorder.add(result, tile=4)
        recorder.add(result, version="v2")
    assert sorted(ledger.table()["implementation"]) == ["v1", "v2"]
