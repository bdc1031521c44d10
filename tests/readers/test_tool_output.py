"""Profilers' and tuners' output that is no plain table. The figures are made up."""

import json

import pytest

NSYS = """\
Processing [a.sqlite] with [cuda_gpu_trace.py]...
Start (ns),Duration (ns),CorrId,GrdX,GrdY,GrdZ,BlkX,BlkY,BlkZ,Bytes (MB),Device,Ctx,Strm,Name
500,9100,101,,,,,,,0.262,NVIDIA L4 (0),1,7,[CUDA memcpy Host-to-Device]
1000,20000,110,64,1,1,256,1,1,,NVIDIA L4 (0),1,7,"blend(float *, int)"
1090,20200,113,64,1,1,256,1,1,,NVIDIA L4 (0),1,7,"blend(float *, int)"
1180,40000,116,128,1,1,256,1,1,,NVIDIA L4 (0),1,7,"blend(float *, int)"
"""
TRITONBENCH = """\
Running gemm
    (M, N)       mine-latency    mine-accuracy     vendor-latency
----------  -----------------  ---------------  -----------------
    (8, 8)  0.012000 (±3.10%)                1  1.015000 (±2.00%)
  (16, 16)  0.045000 (±1.50%)                0           CUDA OOM
  (32, 32)           CUDA OOM                   0.050000 (±1.20%)
   average             0.0285              0.5             0.5325
Wrote 3 results in 20 s
"""
CACHE = {
    "device_name": "NVIDIA L4",
    "kernel_name": "blend",
    "problem_size": [1024, 512],
    "tune_params_keys": ["block", "tile"],
    "cache": {
        "64,1": {"block": 64, "tile": 1, "time": 0.2, "times": [0.1, 0.3], "compile_time": 474.5},
        "64,2": {"block": 64, "tile": 2, "time": 0.13, "times": [0.5]},
        "128,1": {"block": 128, "tile": 1, "time": "CompilationFailedConfig"},
        "128,2": {"block": 128, "tile": 2, "__error__": "RuntimeFailedConfig"},
        "4096,1": {"block": 4096, "tile": 1, "time": "InvalidConfig"},
    },
}
TUNED = [
    ("block=128 tile=1", "compile_error", None, None),
    ("block=128 tile=2", "runtime_error", None, None),
    ("block=64 tile=1", "passed", 200_000, 2),
    ("block=64 tile=2", "passed", 130_000, None),
]


def runs(ledger, *columns):
    return ledger.table().select(columns).sort(columns).rows()


def profile(*rows):
    def line(*cells):
        return f"{cells[0]:>24}" + "".join(f"  {cell:>13}" for cell in cells[1:]) + "  \n"

    rule = line("-" * 24, *["-" * 13] * 4)
    header = line("Name", "Self CPU", "Self CUDA", "CUDA time avg", "# of Calls")
    return (
        f"step 1\n{rule}{header}{rule}{''.join(line(*row) for row in rows)}{rule}Self CPU time total: 1ms\n"
    )


def test_launches_of_an_nsys_trace_are_samples_by_kernel_and_shape(ledger):
    summary = ledger.ingest(ledger.write("trace.csv", NSYS))
    assert runs(ledger, "latency_ns", "samples", "parameters", "gpu", "timer", "problem") == [
        (20_100, 2, '{"block":"256x1x1","grid":"64x1x1"}', "NVIDIA L4", "profiler", "blend(float *, int)"),
        (40_000, 1, '{"block":"256x1x1","grid":"128x1x1"}', "NVIDIA L4", "profiler", "blend(float *, int)"),
    ]
    assert "without its copies" in summary.files[0].read_as


def test_only_the_kernels_of_a_profiler_table_are_runs(ledger):
    text = profile(
        ("aten::gelu", "31.000us", "8.200us", "4.100us", 2),
        ("gelu_kernel", "0.000us", "8.200us", "4.100us", 2),
        ("triton_add", "9.000us", "3.600ms", "1.200ms", 3),
        ("triton_add", "0.000us", "3.600ms", "1.200ms", 3),
        ("my_range", "50.000us", "0.000us", "3.608ms", 1),
        ("my_range", "0.000us", "3.700ms", "3.700ms", 1),
        ("Memcpy HtoD (Pinned)", "0.000us", "5.000us", "5.000us", 1),
        ("cudaLaunchKernel", "7.000us", "0.000us", "0.000us", 5),
    )
    assert not ledger.ingest(ledger.write("train.log", text)).rejected
    assert runs(ledger, "problem", "latency_ns", "samples", "timer") == [
        ("gelu_kernel", 4100, 2, "profiler"),
        ("triton_add", 1_200_000, 3, "profiler"),
    ]


def test_kernels_whose_cut_names_are_equal_are_not_taken_for_one(ledger):
    rows = [("void elementwise<4, a...", "0.000us", time, time, 1) for time in ("1.000us", "9.000us")]
    summary = ledger.ingest(ledger.write("prof.txt", profile(*rows)))
    assert (summary.added, summary.rejected.total()) == (0, 2)
    assert "max_name_column_width" in summary.files[0].rejects[0].message


def test_a_profiler_table_with_no_kernel_says_how_to_get_them(ledger):
    text = profile(("aten::gelu", "31.000us", "0.000us", "0.000us", 2))
    assert "ProfilerActivity.CUDA" in ledger.ingest(ledger.write("prof.txt", text)).errors[0]


def test_tritonbenchs_console_table_is_read_as_its_csv_is(ledger):
    assert ledger.ingest(ledger.write("gemm.log", TRITONBENCH)).rejected == {"summary_row": 2}
    assert runs(ledger, "implementation", "parameters", "status", "latency_ns") == [
        ("mine", '{"m_n":"16x16"}', "incorrect_numerical", None),
        ("mine", '{"m_n":"32x32"}', "resource_exceeded", None),
        ("mine", '{"m_n":"8x8"}', "passed", 12_000),
        ("vendor", '{"m_n":"16x16"}', "resource_exceeded", None),
        ("vendor", '{"m_n":"32x32"}', "passed", 50_000),
        ("vendor", '{"m_n":"8x8"}', "passed", 1_015_000),
    ]


def test_a_log_with_two_of_tritonbenchs_tables_is_refused(ledger):
    assert "2 of tritonbench's tables" in ledger.ingest(ledger.write("all.log", TRITONBENCH * 2)).errors[0]


def test_rocprofs_names_need_no_quotes_and_its_other_rows_are_no_kernels(ledger):
    others = ["ncclAllReduce", "MEMORY_ALLOCATION_ALLOCATE", "SCRATCH_MEMORY_ALLOC", "<barrier packet>"]
    kernels = ["ncclDevKernel_Generic", "void blend<float, 4>(float*, int)", "zero(int, int) [clone .kd]"]
    rows = "".join(f"{name},2,90000,45000,9.5\n" for name in others + kernels)
    summary = ledger.ingest(
        ledger.write("a.csv", f'"Name","Calls","TotalDurationNs","AverageNs","Percentage"\n{rows}')
    )
    assert runs(ledger, "problem", "latency_ns") == [(name, 45_000) for name in kernels]
    assert summary.rejected == {"skipped": 4}


@pytest.mark.parametrize("is_closed", [True, False])
def test_each_configuration_in_a_tuners_cache_is_an_implementation(ledger, is_closed):
    text = json.dumps(CACHE) if is_closed else json.dumps(CACHE).removesuffix("}}") + ","
    assert ledger.ingest(ledger.write("cache.json", text)).rejected == {"skipped": 1}
    assert runs(ledger, "implementation", "status", "latency_ns", "samples") == TUNED
    assert set(runs(ledger, "problem", "parameters", "gpu")) == {
        ("blend", '{"problem_size":"1024x512"}', "NVIDIA L4")
    }


def test_caches_of_different_sizes_do_not_pair(ledger):
    ledger.ingest(ledger.write("a/c.json", CACHE), ledger.write("b/c.json", CACHE | {"problem_size": 64}))
    assert ledger.cli("compare", "a", "b", "--json").json["pairs"] == []


def test_t4_results_are_read_in_the_unit_that_they_state(ledger):
    results = [
        {"configuration": {"block": 64}, "times": {"runtimes": [1, 3]}, "invalidity": "correct"},
        {"configuration": {"block": 128}, "times": {}, "invalidity": "correctness"},
    ]
    assert "--set unit=" in ledger.ingest(ledger.write("bare.json", {"results": results})).errors[0]
    document = {"metadata": {"timeunit": "miliseconds"}, "results": results}
    ledger.ingest(ledger.write("t4.json", document), problem="blend")
    assert set(runs(ledger, "problem")) == {("blend",)}
    assert runs(ledger, "implementation", "status", "latency_ns") == [
        ("block=128", "incorrect_numerical", None),
        ("block=64", "passed", 2_000_000),
    ]
