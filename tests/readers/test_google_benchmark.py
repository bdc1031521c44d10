import json
from datetime import UTC, datetime

import pytest

from tests.support.mutation import check_mutations

NAME = "BM_copy/rows:64/8/min_time:0.100/manual_time"


def row(time, name=NAME, unit="us", **fields):
    return {"name": name, "iterations": 70, "real_time": time, "cpu_time": 99.0, "time_unit": unit, **fields}


def aggregate(statistic, time):
    return row(
        time,
        f"{NAME}_{statistic}",
        run_type="aggregate",
        run_name=NAME,
        aggregate_name=statistic,
        repetitions=3,
    )


def report(*rows, **context):
    return {
        "context": {"date": "2026-01-02T03:04:05+02:00", "mhz_per_cpu": 3000, **context},
        "benchmarks": rows,
    }


REPETITIONS = [row(time, bytes_per_second=1e9) for time in (10.0, 11.0, 15.0)]
STATISTICS = {"mean": 12.0, "median": 11.0, "stddev": 2.6458, "cv": 0.22}
AGGREGATES = [aggregate(*pair) for pair in STATISTICS.items()]
SUFFIXED = [row(time, f"{NAME}_{name}") for name, time in STATISTICS.items()]


@pytest.mark.parametrize("rows", [REPETITIONS, REPETITIONS + AGGREGATES, REPETITIONS + SUFFIXED, AGGREGATES])
def test_repetitions_and_their_aggregates_are_one_run(ledger, rows):
    summary = ledger.ingest(ledger.write("out.json", report(*rows)))

    [run] = ledger.rows()
    assert (run["latency_ns"], run["median_ns"], run["std_ns"], run["samples"]) == (12_000, 11_000, 2646, 3)
    assert (run["problem"], run["parameters"]) == ("BM_copy", '{"arg1":8,"rows":64}')
    assert run["observed_at"] == datetime(2026, 1, 2, 1, 4, 5, tzinfo=UTC)
    assert not summary.rejected
    assert "cv" not in "".join(json.loads(run["manifest"])["spec"]["sourceNative"]["metrics"])


def test_each_row_has_its_own_unit_and_a_name_may_end_in_mean(ledger):
    ledger.ingest(ledger.write("out.json", report(row(2, "BM_row", "ms"), row(0.5, "BM_row_mean", "s"))))
    assert ledger.table().select("problem", "latency_ns").rows() == [
        ("BM_row", 2_000_000),
        ("BM_row_mean", 500_000_000),
    ]


def test_a_name_that_is_registered_twice_is_two_runs(ledger):
    ledger.ingest(
        ledger.write("out.json", report(row(1.0, repetition_index=0), row(9.0, repetition_index=0)))
    )
    assert ledger.table()["latency_ns"].to_list() == [1000, 9000]


def test_a_time_of_the_host_does_not_pass_for_a_gpus(ledger):
    ledger.ingest(ledger.write("a/out.json", report(row(1.0, "BM_fib"), row(2.0))))
    ledger.ingest(ledger.write("b/out.json", report(row(1.0, "BM_fib"))), gpu="NVIDIA L4")
    ledger.ingest(ledger.write("c/out.json", report(row(2.0), gpu_name="Tesla T4")))
    assert ledger.table().sort("collection", "latency_ns").select("gpu", "timer", "flags").rows() == [
        (None, "host_clock", ["hardware_unknown", "host_timed"]),
        (None, None, ["hardware_unknown"]),
        ("NVIDIA L4", "host_clock", ["host_timed"]),
        ("Tesla T4", None, []),
    ]


def test_an_error_is_a_failure_and_no_sample(ledger):
    failed = row(0.0, error_occurred=True, error_message="no device")
    ledger.ingest(ledger.write("out.json", report(row(4.0), failed)))
    assert ledger.table().select("status", "latency_ns", "error").rows() == [
        ("runtime_error", None, "no device"),
        ("passed", 4000, None),
    ]


def test_rows_that_are_no_timings_are_rejects(ledger):
    fit = {"name": "BM_sort_BigO", "run_type": "aggregate", "real_coefficient": 3.5, "time_unit": "ns"}
    rows = [row(0.0, "BM_a", skipped=True, skip_message="needs two GPUs"), fit, row(float("nan"), "BM_b"), 7]
    ledger.ingest(ledger.write("out.json", report(*rows)))
    assert ledger.table("rejects").select("position", "reason").rows() == [
        ("benchmarks[0]", "skipped"),
        ("benchmarks[1]", "no_measurement"),
        ("benchmarks[2]", "impossible_value"),
        ("benchmarks[3]", "malformed_entry"),
    ]


def test_a_time_under_a_nanosecond_is_a_measurement_and_a_nan_counter_is_dropped(ledger):
    ledger.ingest(ledger.write("out.json", report(row(0.3, unit="ns", ratio=float("nan"), hits=7.0))))
    [run] = ledger.rows()
    assert run["latency_ns"] is None
    assert ledger.table("measurements").filter(metric="latency")["value"].to_list() == [0.3]
    figures = json.loads(run["manifest"])["spec"]["sourceNative"]["metrics"]
    assert figures == {"iterations": 70, "real_time_ns": 0.3, "cpu_time_ns": 99, "hits": 7}


def test_a_file_with_no_unit_asks_for_one(ledger):
    path = ledger.write(
        "out.json", report({"name": "BM_old", "real_time": 30, "cpu_time": 30}, date="06/07/18")
    )
    assert "--set unit=" in ledger.ingest(path).errors[0]
    ledger.ingest(path, unit="ns")
    [run] = ledger.rows()
    assert (run["latency_ns"], "time_assumed" in run["flags"]) == (30, True)


def test_a_schema_of_the_format_is_no_result(ledger):
    ledger.write("docs/schema.json", {"properties": {"benchmarks": {"required": ["real_time", "cpu_time"]}}})
    assert ledger.ingest(ledger.folder / "docs").files == []


def test_damaged_files_are_accounted_for(ledger):
    text = json.dumps(report(*REPETITIONS[:2], *AGGREGATES[:2], row(3.0, "BM_b")), indent=1)
    check_mutations(ledger, "out.json", text, "google-benchmark")


CSV = f"""Run on (8 X 3000 MHz CPU s)
name,iterations,real_time,cpu_time,time_unit,bytes_per_second,items_per_second,label,error_occurred,error_message
"{NAME}_mean",3,12.0,99,us,1e+09,,,,
"{NAME}_median",3,11.0,99,us,1e+09,,,,
"{NAME}_stddev",3,2.5,1,us,0,,,,
"{NAME}_cv",3,0.2,0.01,us,0,,,,
"BM_broken/8",,,,,,,,true,"out of memory"
"BM_absent/8",,,,,,,,false,"needs two GPUs"
"BM_scan/8",70,3.5,4,ms,,,"warm",,
"""


def test_in_csv_a_deviation_is_no_run(ledger):
    (file,) = ledger.ingest(ledger.write("lab/out.csv", CSV)).files
    assert sorted(ledger.table().select("problem", "status", "latency_ns", "median_ns", "std_ns").rows()) == [
        ("BM_broken", "resource_exceeded", None, None, None),
        ("BM_copy", "passed", 12_000, 11_000, 2_500),
        ("BM_scan", "passed", 3_500_000, None, None),
    ]
    assert [(reject.position, reject.reason) for reject in file.rejects] == [("line 8", "skipped")]


def test_damaged_csv_is_accounted_for(ledger):
    check_mutations(ledger, "out.csv", CSV, "google-benchmark")
