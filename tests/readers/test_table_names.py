"""A field takes its role from names that the vocabulary knows, and any doubt is a question."""

import pytest

from tests.support.own_results import column
from tests.support.tables import asked, ingest, runs


def kernels(*names, more=",gflops"):
    rows = "".join(f"{name},8,{number}{',2' * bool(more)}\n" for number, name in enumerate(names, 1))
    return f"kernel,n,mean_ms{more}\n{rows}"


@pytest.mark.parametrize(
    ("name", "text", "problems"),
    [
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
        ("a.csv", kernels("blend", "mix")),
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


def test_a_name_that_ends_in_seconds_is_a_time_unless_it_is_a_rate(ledger):
    assert asked(ingest(ledger, "op,n,arith_mean_s,tok_s,gflops\nadd,8,0.5,2.5,3.5\n")) == ["arith_mean_s"]
    ingest(ledger, "op,n,torch_s,triton_s\nadd,8,0.5,0.25\n")
    assert runs(ledger) == [("add", "torch", 5e8), ("add", "triton", 2.5e8)]


def test_unknown_figures_beside_rates_alone_may_be_the_times(ledger):
    assert asked(ingest(ledger, "op,n,took,gflops\nadd,8,0.5,3.5\n")) == ["took"]


def test_a_unit_and_an_operation_above_the_rows_need_no_answer(ledger):
    sizes = {"8": {"mean": 1.5}, "16": {"mean": 2.5}}
    document = {"meta": {"unit": "us"}, "results": {"softmax": {"triton": sizes, "torch": sizes}}}
    ingest(ledger, document, "r/a.json", {"@key": "parameter:n"})
    assert runs(ledger)[0] == ("softmax", "triton", 1500)
