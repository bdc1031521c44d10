"""Tables that could be read as a wrong number: logs, verdicts, totals and columns that are no workload."""

import json

import pytest

from tests.support.own_results import column

DAYS = ("2026-12-01", "2026-12-02", "2026-12-03")


def ingest(ledger, text, **settings):
    (file,) = ledger.ingest(ledger.write("host/times.csv", text), **settings).files
    return file


def log(name, cells):
    rows = (f"add,{time},{cell}\n" for time, cell in zip((10, 11, 30), cells, strict=False))
    return f"op,time_us,{name}\n{''.join(rows)}"


def said(file):
    return " ".join(file.warnings)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("timestamp", DAYS),
        ("date", ("12/1/2026", "12/2/2026", "12/3/2026")),
        ("date,time", ("2026-12-01,09:00", "2026-12-01,12:00", "2026-12-01,15:00")),
        ("run,date", [f"{n},{day}" for n, day in enumerate(DAYS)]),
        ("iteration,date", [f"0,{day}" for day in DAYS]),
        ("notes", ("before", "after", "")),
    ],
)
def test_rows_of_different_occasions_are_a_run_each(ledger, name, cells):
    ingest(ledger, log(name, cells))
    assert sorted(column(ledger, "latency_ns")) == [10_000, 11_000, 30_000]


def test_a_nightly_log_gains_one_run_a_night(ledger):
    assert [ingest(ledger, log("date", DAYS[:nights])).added for nights in (1, 2, 3)] == [1, 1, 1]


@pytest.mark.parametrize("start", ["2026-12-01T10:00:0", "12/1/2026 10:00:0", "179611920000"])
def test_rows_seconds_apart_are_merged_with_a_warning(ledger, start):
    file = ingest(ledger, log("timestamp", [f"{start}{n}" for n in (1, 2, 3)]))
    assert column(ledger, "latency_ns") == [17_000] and "statistic=sample" in said(file)


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        (log("date", DAYS), {"statistic": "sample"}),
        (log("iteration,date", [f"{n},{day}" for n, day in enumerate(DAYS)]), {}),
        (log("notes", "abc"), {"statistic": "sample", "ignore": "notes"}),
    ],
)
def test_stated_samples_are_merged_without_a_warning(ledger, text, settings):
    assert not ingest(ledger, text, **settings).warnings
    assert column(ledger, "latency_ns") == [17_000]


@pytest.mark.parametrize(
    ("name", "cells"),
    [("trial", "010"), ("run_id", "aab"), ("date", (DAYS[0], DAYS[0], DAYS[1])), ("notes", "aab")],
)
def test_each_sitting_of_samples_is_a_run(ledger, name, cells):
    ingest(ledger, log(name, cells), statistic="sample")
    assert sorted(column(ledger, "latency_ns")) == [10_500, 30_000]


@pytest.mark.parametrize(
    ("name", "good", "bad", "status"),
    [
        ("Pass", "TRUE", "FALSE", "runtime_error"),
        ("allclose", "True", "False", "incorrect_numerical"),
        ("is_correct", "1", "0", "incorrect_numerical"),
        ("result", "PASS", "FAIL", "runtime_error"),
        ("check", "\u2713", "\u2717", "incorrect_numerical"),
        ("failed", "no", "yes", "runtime_error"),
        ("mismatches", "0", "17", "incorrect_numerical"),
        ("exit_code", "0", "-11", "runtime_error"),
        ("oom", "false", "true", "resource_exceeded"),
    ],
)
def test_a_verdict_is_known_by_its_name(ledger, name, good, bad, status):
    ingest(ledger, log(name, (good, bad)))
    assert [(run["status"], run["latency_ns"]) for run in ledger.rows()] == [
        ("passed", 10_000),
        (status, None),
    ]
    assert not any(json.loads(parameters or "{}") for parameters in column(ledger, "parameters"))


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("pass", ("fwd", "bwd")),
        ("causal", ("true", "false")),
        ("padding", ("valid", "same")),
        ("model", ("bloom", "terra")),
        ("notes", ("fine", "wrong output")),
    ],
)
def test_a_setting_is_no_verdict(ledger, name, cells):
    ingest(ledger, log(name, cells))
    assert column(ledger, "status") == ["passed"] * 2


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("sanity", ("OK", "ERROR")),
        ("test", ("PASS", "FAIL")),
        ("verify", ("true", "false")),
    ],
)
def test_a_column_that_may_be_a_verdict_is_asked_about(ledger, name, cells):
    assert f"--column {name}=" in ingest(ledger, log(name, cells)).error
    ingest(ledger, log(name, cells), columns={name: "verdict"})
    assert column(ledger, "latency_ns") == [10_000, None]


def test_a_verdict_on_one_implementation_spares_the_others(ledger):
    ingest(ledger, "op,triton_ms,cutlass_ms,triton_ok\nadd,1,2,false\n")
    assert column(ledger, "latency_ns") == [None, 2e6]


@pytest.mark.parametrize("settings", [{}, {"statistic": "mean"}])
def test_the_total_of_a_loop_is_divided_by_its_calls(ledger, settings):
    file = ingest(ledger, "kernel,iters,total_ms\nsaxpy,1000,12.0\nscan,,5\nfill,0,5\n", **settings)
    assert [(run["latency_ns"], run["samples"]) for run in ledger.rows()] == [(12_000, None)]
    assert len(file.rejects) == 2 and "ignore=iters" in said(file)


def test_totals_of_several_loops_are_samples_of_one_call(ledger):
    ingest(ledger, "kernel,iters,total_ms\nsaxpy,1000,12\nsaxpy,100,1.4\n", statistic="sample")
    assert [(run["latency_ns"], run["samples"]) for run in ledger.rows()] == [(13_000, 2)]


@pytest.mark.parametrize(
    ("text", "statistic", "ns"),
    [
        (f"kernel,{header}\nsaxpy,1000,12\n", *answer)
        for header in ("trials,total_ms", "iters,elapsed_ms", "iters,wall_time_ms")
        for answer in (("total", 12_000), ("mean", 12e6))
    ]
    + [
        (f"op,kernel,n,{header}\nscan,warp,64,1000,2\n", *answer)
        for header in ("Iterations (N),GPU Time (s)", "bench_iters,time_s", "loops,exec_time_s")
        for answer in (("total", 2e6), ("mean", 2e9))
    ],
)
def test_a_doubtful_total_is_asked_about(ledger, text, statistic, ns):
    assert "--set statistic=total" in ingest(ledger, text).error
    ingest(ledger, text, statistic=statistic)
    assert column(ledger, "latency_ns") == [ns]


def test_parts_and_their_total_are_runs_that_name_their_part(ledger):
    ingest(ledger, "kernel,iters,fwd_ms,bwd_ms,total_ms\nattn,100,1,2,3\n")
    runs = {json.loads(run["parameters"])["part"]: run["latency_ns"] for run in ledger.rows()}
    assert runs == {"fwd": 1e6, "bwd": 2e6, "total": 3e6}


def test_a_column_can_name_an_implementation_and_a_part(ledger):
    ingest(ledger, "op,triton_fwd_ms,torch_fwd_ms\nattn,1,2\n")
    runs = [(run["implementation"], json.loads(run["parameters"])) for run in ledger.rows()]
    assert runs == [("triton", {"part": "fwd"}), ("torch", {"part": "fwd"})]


@pytest.mark.parametrize("ignore", ["pid, Host (name)", ["host_name", "pid"]])
def test_ignored_columns_are_no_part_of_the_workload(ledger, ignore):
    text = "op,impl,n,pid,host_name,mean_us\nadd,a,8,32,x,1\nadd,b,8,40,y,2\n"
    assert not ingest(ledger, text, ignore=ignore).warnings
    assert list(map(json.loads, column(ledger, "parameters"))) == [{"n": 8}] * 2


def test_ignoring_a_column_that_is_not_there_is_told(ledger):
    assert "rges" in said(ingest(ledger, "op,regs,mean_us\nadd,32,1\n", ignore="rges"))


def test_a_table_in_which_every_kernel_failed_is_still_a_table(ledger):
    ledger.ingest(ledger.write("r/a.csv", "kernel,mean_ms,status\nadd,,oom\n").parent)
    assert ledger.table()["status"].to_list() == ["resource_exceeded"]


@pytest.mark.parametrize(
    "text",
    [
        "op,n,iters,latency_ms\nscan,64,100,2\n",
        "op,n,iters,ms_per_iter\nscan,64,100,2\n",
        "op,n,iters,time_ms,std_ms\nscan,64,100,2,0.1\n",
        "op,n,trials,time_ms\nscan,64,100,2\n",
        "op,iterations,time_ms\nscan,100,2\n",
    ],
)
def test_the_time_of_one_call_is_read_at_once_beside_a_count(ledger, text):
    ingest(ledger, text)
    assert [(run["latency_ns"], run["samples"]) for run in ledger.rows()] == [(2e6, 100)]


@pytest.mark.parametrize(
    ("columns", "settings"), [({"batch": "sample"}, {}), ({"batch": "ignore"}, {"statistic": "sample"})]
)
def test_rows_said_to_be_samples_are_one_run_beside_a_count(ledger, columns, settings):
    text = "op,n,batch,repetitions,time_ms\nscan,64,0,20,1\nscan,64,1,20,2\nscan,64,2,20,3\n"
    ingest(ledger, text, columns=columns, **settings)
    assert [(run["latency_ns"], run["samples"]) for run in ledger.rows()] == [(2e6, 3)]


@pytest.mark.parametrize("name", ["buffer_bytes", "bytes"])
def test_a_number_of_bytes_may_be_the_size_of_the_work(ledger, name):
    text = f"op,kernel,{name},mean_ms\ncopy,a,4096,1\ncopy,b,4096,2\n"
    assert f"--column {name}=" in ingest(ledger, text).error
    ingest(ledger, text, columns={name: "parameter"})
    assert [json.loads(each) for each in column(ledger, "parameters")] == [{name: 4096}] * 2


def test_a_baseline_beside_each_candidate_gives_no_warning(ledger):
    file = ingest(ledger, "op,kernel,n,mean_ms,ref_ms\nscan,a,64,1,3\nscan,b,64,2,3\n")
    assert (file.added, list(file.warnings)) == (4, [])


def test_a_count_may_be_written_as_times(ledger):
    ingest(ledger, "op,n,samples,mean_ms\nscan,64,480x,2\n")
    assert column(ledger, "samples") == [480]


def test_a_total_is_divided_by_a_count_above_its_rows(ledger):
    rows = [{"op": "scan", "n": 64, "total_ms": 200}, {"op": "scan", "n": 128, "total_ms": 400}]
    path = ledger.write("a.json", {"config": {"warmup_iters": 5, "iters": 100}, "results": rows})
    (file,) = ledger.ingest(path).files
    assert (column(ledger, "latency_ns"), "is divided by" in said(file)) == ([2e6, 4e6], True)
