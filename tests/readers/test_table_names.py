"""The problem and the implementation come from known names alone, and names that hold sizes can be parted."""

import pytest

from tests.support.own_results import column
from tests.support.tables import asked, ingest, runs


def kernels(*names, more=",gflops"):
    rows = "".join(f"{name},8,{number}{',2' * bool(more)}\n" for number, name in enumerate(names, 1))
    return f"kernel,n,mean_ms{more}\n{rows}"


@pytest.mark.parametrize(
    ("name", "text", "problems"),
    [
        ("a.csv", kernels("blend", "mix"), ["blend", "mix"]),
        ("a.csv", kernels("blur_x", "blur_y", more=""), ["blur_x", "blur_y"]),
        ("attention.csv", kernels("softmax", "matmul"), ["softmax", "matmul"]),
        ("softmax.csv", kernels("two_pass", "mine"), ["softmax"] * 2),
        ("reduction_2026-03-05.csv", kernels("reduce0_plain", "reduce3_first_add"), ["reduction"] * 2),
        ("a.csv", kernels("01_sgemm_naive", "sgemm_tiled_32", "cuBLAS"), ["sgemm"] * 3),
        ("fp8_gemm_bench.csv", "n,mean_ms\n8,1\n", ["fp8_gemm"]),
        ("02_softmax/results/README.csv", "n,mean_ms\n8,1\n", ["softmax"]),
        ("a.csv", "kind,impl,n,mean_ms\ngemm,mine,8,1\n", ["gemm"]),
    ],
)
def test_a_problem_is_taken_from_known_names(ledger, name, text, problems):
    assert ingest(ledger, text, f"r/{name}").error is None
    assert column(ledger, "problem") == problems


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", kernels("gemm_mine", "gemm_yours")),
        ("a.csv", kernels("kernel1", "kernel2")),
        ("a.csv", kernels("0", "10")),
        ("a.csv", kernels("2 sums", "3 sums")),
        ("gemm/monday.csv", "n,mean_ms\n8,1\n"),
        ("a.csv", kernels("mine", "yours", more=",speedup_vs_cpu")),
        ("gemm.csv", kernels("naive_fwd", "naive_bwd")),
        ("gemm.csv", kernels("gemm_naive", "softmax_naive")),
        ("gemm_4096.csv", "impl,batch,mean_ms\nmine,8,1\n"),
    ],
)
def test_kernels_that_may_be_implementations_need_a_problem(ledger, name, text):
    assert "--set problem=" in ingest(ledger, text, f"r/{name}").error


def test_a_kernel_is_asked_about_where_the_file_and_the_times_name_all_else(ledger):
    assert asked(ingest(ledger, "n,kernel,custom_ms,cublas_ms\n8,fast_64,1,2\n", "r/gemm.csv")) == ["kernel"]


def test_the_name_of_a_suite_is_not_the_problem_of_its_operations(ledger):
    rows = [{"kernel": name, "n": 8, "triton_us": 1} for name in ("softmax", "rope")]
    ingest(ledger, {"env": {"time": "2026-03-05T08:00:00"}, "benchmark": "all", "rows": rows}, "r/a.json")
    assert runs(ledger) == [("softmax", "triton", 1000), ("rope", "triton", 1000)]


def test_keys_that_the_vocabulary_knows_need_no_answer(ledger):
    times = {"naive": {"us": 2.5}, "cublas": {"us": 1.5}}
    ingest(ledger, {shape: {"fp16": times, "fp32": times} for shape in ("8x8", "16x16")}, "r/gemm.json")
    found = runs(ledger, "parameters", "precision", "implementation", "latency_ns")
    assert (len(found), found[-1]) == (8, ('{"shape":"16x16"}', "fp32", "cublas", 1500))


def test_a_name_with_two_meanings_is_settled_by_cells_that_the_vocabulary_knows(ledger):
    ingest(ledger, "op,stage,mode,type,cuda,mean_ms\nadd,naive,fwd,half,12.0,1\nadd,tiled,bwd,half,12.0,2\n")
    assert runs(ledger, "implementation", "parameters", "precision")[1] == ("tiled", '{"pass":"bwd"}', "fp16")


def test_cells_with_a_unit_of_time_are_no_version(ledger):
    ingest(ledger, "op,CUDA Runtime,Triton Runtime\nadd,0.5 ms,0.25 ms\n")
    assert runs(ledger) == [("add", "cuda", 500_000), ("add", "triton", 250_000)]


def test_an_answer_adds_to_the_column_that_already_names_the_implementation(ledger):
    text = "op,impl,tile,mean_ms\nadd,mine,8,1\nadd,mine,16,2\n"
    ingest(ledger, text, columns={"tile": "implementation"})
    assert column(ledger, "implementation") == ["mine tile 8", "mine tile 16"]


def test_a_column_that_repeats_another_is_not_asked_about(ledger):
    ingest(ledger, "op,benchmark,n,mean_ms\nadd,add,8,1\n")
    assert runs(ledger) == [("add", "add", 1e6)]


def test_a_count_or_a_rate_with_a_statistic_in_its_name_is_no_time(ledger):
    ingest(ledger, "op,mean,max_iter,items_per_second_p50\nadd,1,500,2.5\n", unit="ms")
    assert runs(ledger, "parameters", "latency_ns", "max_ns") == [('{"max_iter":500}', 1e6, None)]


def test_parameters_with_greek_names_stay_apart(ledger):
    ingest(ledger, "op,α,Δn,mean_ms\nadd,1,2,1\n", columns={"*": "parameter"})
    assert column(ledger, "parameters") == ['{"alpha":1,"delta_n":2}']


def test_a_gpu_is_found_inside_any_object(ledger):
    ingest(ledger, [{"op": "add", "extra": {"device_name": "NVIDIA L4"}, "mean_ms": 1}], "r/a.json")
    assert column(ledger, "gpu") == ["NVIDIA L4"]


def test_a_size_above_the_rows_does_not_double_their_own(ledger):
    ingest(ledger, {"batch": 8, "rows": [{"op": "add", "batch": 8, "ms_per_batch": 1}]}, "r/a.json")
    assert column(ledger, "parameters") == ['{"batch":8}']


def test_a_size_inside_an_unknown_object_is_asked_about(ledger):
    row = {"op": "add", "input": {"rows": 8}, "launch": {"rows": 4}, "mean_ms": 1}
    assert asked(ingest(ledger, [row], "r/a.json")) == ["launch.rows"]


def test_a_launch_setting_that_tells_no_rows_apart_is_no_part_of_the_work(ledger):
    ingest(ledger, "op,n,num_warps,mean_ms\nadd,8,4,1\nadd,16,8,2\n")
    assert column(ledger, "parameters") == ['{"n":8}', '{"n":16}']


def test_a_swept_figure_with_the_name_of_a_metric_is_asked_about(ledger):
    text = "op,n,keep_ratio,mean_ms\n" + "".join(f"add,{n},{r},1\n" for n in (8, 16) for r in (0.25, 0.5))
    assert asked(ingest(ledger, text)) == ["keep_ratio"]


def test_a_setting_that_is_answered_as_the_implementation_keeps_its_name(ledger):
    ingest(ledger, "op,fused,mean_ms\nadd,true,1\nadd,false,2\n", columns={"fused": "implementation"})
    assert column(ledger, "implementation") == ["fused true", "fused false"]


def test_the_cpus_time_is_another_implementation_beside_a_speedup(ledger):
    ingest(ledger, "op,n,cpu_ms,gpu_ms,speedup\nadd,8,4,2,2.0\n")
    assert runs(ledger) == [("add", "cpu", 4e6), ("add", "gpu", 2e6)]


def test_eager_times_are_asked_about_where_pytorch_has_rows_of_its_own(ledger):
    assert asked(ingest(ledger, "op,n,backend,eager_ms\nadd,8,torch,2\nadd,8,triton,1\n")) == ["eager_ms"]


@pytest.mark.parametrize("template", ["n={n} {impl}", "{impl}_{n}"])
def test_sizes_in_names_are_asked_about_and_can_be_parted(ledger, template):
    names = [template.format(n=n, impl=impl) for n in (512, 1024) for impl in ("plain", "warp")]
    text = "name,mean_ms,gflops\n" + "".join(f"{name},1,2\n" for name in [*names, "other"])
    assert "--set 'split=name:" in ingest(ledger, text, problem="scan").error
    file = ingest(ledger, text, problem="scan", split=f"name:{template}")
    assert runs(ledger, "implementation", "parameters")[1:3] == [
        ("warp", '{"n":512}'),
        ("plain", '{"n":1024}'),
    ]
    assert [each.position for each in file.rejects] == ["line 6"]
    before = ledger.rows()
    assert (ledger.cli("rebuild").status, ledger.rows()) == (0, before)


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ("nom:{a}", "the file lacks"),
        ("name:a", "names no part"),
        ("name:{a}!", "no cell"),
        ("name:{n}", "that name"),
    ],
)
def test_a_template_that_does_not_fit_is_refused(ledger, split, message):
    assert message in ingest(ledger, "name,n,mean_ms\nadd,8,1\n", split=split).error


@pytest.mark.parametrize("rule", ["-" * 34, "------   ----   ---------   ------"])
def test_a_log_may_print_its_table_with_a_rule_of_dashes(ledger, rule):
    rows = "naive     512        1.50     20.5\ntiled     512        0.25    123.0\n"
    ingest(
        ledger, f"Starting\nKernel      N   Time (ms)   GFLOPS\n{rule}\n{rows}Done in 2.5 s\n", "r/gemm.log"
    )
    assert runs(ledger) == [("gemm", "naive", 1.5e6), ("gemm", "tiled", 250_000)]


@pytest.mark.parametrize("cell", ["1.5 ± 0.1 us", "1.5 us +/- 20 ns", "0.0015 (±3.1%)"])
def test_a_time_may_be_followed_by_its_spread(ledger, cell):
    ingest(ledger, f"op,mean_ms\nadd,{cell}\n")
    assert column(ledger, "latency_ns") == [1500]


def test_a_shape_in_brackets_needs_no_quotes(ledger):
    ingest(ledger, "op,shape,mean_ms\nadd,(8, 16),1\n")
    assert runs(ledger, "parameters", "latency_ns") == [('{"shape":"8x16"}', 1e6)]


def test_a_verdict_that_starts_with_wrong_is_a_failure(ledger):
    ingest(ledger, "op,mean_ms,status\nadd,1,WRONG-on-zeros\n")
    assert column(ledger, "status") == ["incorrect_numerical"]


def test_a_log_whose_unit_stands_apart_asks_for_a_pattern(ledger):
    text = "Unit: nanoseconds\n expr min mean\n gpu 372 407.2\n"
    assert "--set 'pattern=" in ingest(ledger, text, "r/a.txt").error


def test_a_document_of_one_line_that_is_no_json_is_refused_for_that(ledger):
    assert "JSON" in ingest(ledger, '{"cases": [{"op": "add", "mean_ms": 1}],}\n', "r/a.json").error


def test_columns_may_hold_the_times_at_the_sizes_that_they_are_named_after(ledger):
    text = "impl,batch,512,1024\nmine,2,0.5,1.5\n"
    assert asked(ingest(ledger, text, problem="add", unit="us")) == ["512", "1024"]
    ingest(ledger, text, columns={"*": "size:n"}, problem="add", unit="us")
    assert runs(ledger, "implementation", "parameters", "latency_ns") == [
        ("mine", '{"batch":2,"n":512}', 500),
        ("mine", '{"batch":2,"n":1024}', 1500),
    ]


def test_a_star_answers_for_columns_that_may_be_times(ledger):
    ingest(ledger, "op,quick,slow\nadd,0.5,1.5\n", columns={"*": "implementation"}, unit="us")
    assert runs(ledger) == [("add", "quick", 500), ("add", "slow", 1500)]


def test_a_nested_verdict_on_compiling_gives_a_compile_error(ledger):
    row = {"op": "add", "mean_ms": None, "eval": {"correct": False, "compiled": False}}
    ingest(ledger, [row], "r/a.json", {"eval.compiled,eval.correct": "verdict"})
    assert column(ledger, "status") == ["compile_error"]


def test_a_name_that_ends_in_seconds_is_a_time_unless_it_is_a_rate(ledger):
    assert asked(ingest(ledger, "op,n,arith_mean_s,tok_s,gflops\nadd,8,0.5,2.5,3.5\n")) == ["arith_mean_s"]
    ingest(ledger, "op,n,torch_s,triton_s\nadd,8,0.5,0.25\n")
    assert runs(ledger) == [("add", "torch", 5e8), ("add", "triton", 2.5e8)]


def test_unknown_figures_beside_rates_alone_may_be_the_times(ledger):
    assert asked(ingest(ledger, "op,n,took,gflops\nadd,8,0.5,3.5\n")) == ["took"]


def test_a_short_row_whose_cells_have_moved_is_a_reject(ledger):
    file = ingest(ledger, "op,n,mean_ms,gflops,host,notes\nadd,8,1,9,ada,x\nadd,16,2,9,ada\nadd,3,9,ada,x\n")
    assert (column(ledger, "latency_ns"), [each.position for each in file.rejects]) == (
        [1e6, 2e6],
        ["line 4"],
    )
