from pipeline.gpu import summary

GEMM = {"rows": 8, "inner": 16, "columns": 32, "input": "fp16", "output": "fp32", "update": "add"}


def test_speed_up_and_rates_follow_from_the_mean():
    reference = {"id": "a", "status": "passed", "samples_ns": [3000, 5000]}
    kernel = {"id": "b", "status": "passed", "samples_ns": [1000], "baseline": "a", "bytes": 2_000_000}
    _, row = summary.summarise({"results": [reference, kernel]})
    assert (row["speedup"], row["gb_per_s"]) == (4, 2000)


def test_a_speed_up_is_against_the_baseline_of_the_same_version_of_the_problem():
    results = [
        {"id": name, "status": "passed", "problem": {"digest": digest}, "samples_ns": [time], **more}
        for digest, time in (("before_edit", 1000), ("after_edit", 9000))
        for name, more in (("eager", {}), ("kernel", {"baseline": "eager"}))
    ]
    assert [row.get("speedup") for row in summary.summarise({"results": results})] == [None, 1, None, 1]


def test_tuning_is_printed_as_a_kime_table():
    ranks = [
        {"samples_ns": [9000]},
        {"status": "incorrect_numerical"},
        {"samples_ns": [7250], "picked": True},
    ]
    results = [{"gemm": GEMM, "rank": rank, **fields} for rank, fields in enumerate(ranks)]
    results.append({"id": "x", "gemm": GEMM | {"rows": 9}, "status": "timeout", "error": "Too\nslow."})
    heading = {
        "command": "tune",
        "environment": {"name": "GPU", "cuda": "13.0"},
        "protocol": {"cache": "cold"},
    }
    assert summary.lines(heading | {"results": results})[1:] == [
        "GPU | 8 16 32 | f16 f32 add | 2    # 8 rows, us by rank: 9.00 inf 7.25",
        "# GPU | 9 16 32 | f16 f32 add: timeout: Too slow.",
    ]
