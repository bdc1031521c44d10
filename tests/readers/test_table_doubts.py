"""Where a table may be read unasked, and that no row is lost."""

import json
import shlex

import pytest

from tests.support.own_results import column

HASHES = "run_name,kernel,mean_ms,notes\n#1,k,1,x\n#2,k,2,\n# a remark\n"
QUOTE = 'kernel,gpu,mean_ms,notes\na,L4,1,"warm\nb,L4,2,\nc,L4,3,{}\n'


def ingest(ledger, content, name="host/times.csv", **settings):
    (file,) = ledger.ingest(ledger.write(name, content), **settings).files
    return file


def parameters(ledger):
    return [json.loads(text or "{}") for text in column(ledger, "parameters")]


@pytest.mark.parametrize(
    ("content", "doubt"),
    [
        ("kernel,time_us,bw\nadd,1,116.58\nadd,2,58.29\n", "time the same work"),
        ("op,n,chunk,mean_ms\nscan,64,16,1\nscan,64,32,2\n", "chunk   16, 32"),
        ("case,mean_ms,n\nsmall,1,8\nlong,2,64\n", "case   small, long"),
        ("workload,impl,mean_ms\nsmall,a,1\nlong,a,2\n", "workload   small, long"),
        ("op,n,compile_p50_ms,candidate_p50_ms\nadd,8,6,4\n", "compile_p50_ms   6"),
        ("op,batch,n,mean_ms\nadd,0,8,1\nadd,1,8,2\nadd,2,8,3\n", "batch   0, 1, 2"),
        (
            "op,impl,bucket,mean_ms\na,k1,short,1\na,k2,short,2\na,k3,long,8\na,k4,long,9\n",
            "bucket   short, long",
        ),
        ("op,name,h,w,mean_us\nconv,c_8x8,8,8,1\nconv,c_9x9,9,9,2\n", "its names may hold sizes"),
        ("kernel,n,N,time_us\nadd,1,2,3\n", 'two columns "n" and "N"'),
        ("problem,elapsed_s,output_tokens\ndecode,12,5100\n", "duration of a job"),
        ("problem,elapsed_s\ndecode,7200\n", "duration of a job"),
        ("op,eager_ms,compile_ms\nadd,6,4\n", "compile_ms   4"),
        ({"add": {"n": 8, "mean_ms": 1}, "mul": {"n": 8, "mean_ms": 2}}, "@key   add, mul"),
        ({"a": [{"kernel": "k", "mean_ms": 1}], "b": [{"op": "k", "time_ms": 2}]}, "more times under $.b[*]"),
        ({"gpu": "L4", "n": 8, "of": {"add": {"mean_ms": 1}, "mul": {"mean_ms": 2}}}, "@key   add, mul"),
        ("NVIDIA L4,plain,256,0.84\n", "header is missing"),
    ],
)
@pytest.mark.parametrize("format", [None, "table"])
def test_a_doubt_refuses_the_file_and_points_to_inspect(ledger, content, doubt, format):
    error = ingest(ledger, content, format=format).error
    assert doubt in error
    assert "kledger inspect" in error


def test_results_nested_in_json_take_the_gpu_from_around_them(ledger):
    case = {"kernel": "add", "n": 8, "triton": {"samples": 30, "p50_ms": 0.5}}
    ingest(ledger, {"system": {"gpu": "NVIDIA L4"}, "seed": 1, "cases": [case]}, "a.json")
    assert ledger.table().select("gpu", "parameters", "samples").rows() == [("NVIDIA L4", '{"n":8}', 30)]


def test_a_list_of_trials_takes_its_kernel_from_around_it(ledger):
    trials = [{"iter": 0, "ms": 1}, {"iter": 1, "ms": 3}]
    ingest(ledger, {"kernel": "add", "shape": [8, 8], "timings": trials}, "a.json", format="table")
    assert ledger.table().select("problem", "parameters", "mean_ns").rows() == [
        ("add", '{"shape":"8x8"}', 2e6)
    ]


def test_a_markdown_table_is_read_when_its_file_is_named(ledger):
    file = ingest(
        ledger, "# Times\n\n| kernel | time (ms) |\n|---|--:|\n| add | 2 |\n| a | 1 | 5 |\n\nEnd.\n", "a.md"
    )
    assert (column(ledger, "latency_ns"), [reject.position for reject in file.rejects]) == ([2e6], ["line 6"])


def test_means_beside_a_speedup_need_only_their_unit(ledger):
    text = "seqs,new_mean,new_std,base_mean,base_std,speedup\n1,0.021,0.002,0.034,0.001,1.6\n"
    assert "--set unit=" in ingest(ledger, text).error
    ingest(ledger, text, unit="ms", problem="attend")
    assert ledger.table().select("implementation", "mean_ns").rows() == [("new", 21_000), ("base", 34_000)]


def test_a_time_that_is_no_run_is_named(ledger):
    assert "metrics: compile_ms" in ingest(ledger, "kernel,mean_ms,compile_ms\nadd,1,2\n").read_as


@pytest.mark.parametrize("cell", ["fail", "the judge found no error in it"])
def test_a_named_verdict_wins_over_a_guessed_one(ledger, cell):
    ingest(ledger, f"kernel,correct,mean_ms,other\nadd,true,1,{cell}\n", columns={"*": "detail"})
    assert (column(ledger, "latency_ns"), parameters(ledger)) == ([1e6], [{}])


@pytest.mark.parametrize(("name", "passed"), [("correct", "pass"), ("status", "pass"), ("mismatches", 0)])
def test_an_empty_verdict_is_unchecked(ledger, name, passed):
    ingest(ledger, f"kernel,{name},mean_ms\nadd,,1\nmul,{passed},1\n")
    assert ["unchecked" in flags for flags in column(ledger, "flags")] == [True, False]


def test_the_gpus_time_beside_another_implementations_is_named_however_it_is_spelled(ledger):
    ingest(ledger, "op,n,CPUTime(ms),GPUTime(ms)\nscan,8,9,1\n", columns={"CPUTime(ms)": "implementation"})
    assert sorted(ledger.table().select("implementation", "latency_ns").rows()) == [
        ("cpu", 9e6),
        ("gpu", 1e6),
    ]


def test_none_is_a_name_where_the_implementation_has_no_other(ledger):
    ingest(ledger, "op,variant,mean_ms\nscan,none,2\nscan,fused,1\n")
    ingest(ledger, "op,kernel,variant,mean_ms\nscan,warp,None,2\n", name="host/other.csv")
    assert sorted(column(ledger, "implementation")) == ["fused", "none", "warp"]


def test_rows_that_share_a_key_are_all_kept_with_a_warning(ledger):
    file = ingest(ledger, "op,m,mean_ms\nscan,64,1\nscan,64,4\nscan,64,16\n")
    assert (file.added, file.warnings[0].startswith("3 rows share a key")) == (3, True)


@pytest.mark.parametrize(
    "date", ["5 Mar 2026", "March 5 2026 8:40 AM", "Thu Mar 5 08:40:00 2026", "1772700000000", "2026/3/5"]
)
def test_a_date_is_read_as_it_is_typed(ledger, date):
    ingest(ledger, f"kernel,date,mean_ms\nadd,{date},1\n")
    assert str(column(ledger, "observed_at")[0].date()) == "2026-03-05"


def test_a_row_that_starts_with_a_hash_is_a_row(ledger):
    file = ingest(ledger, HASHES, columns={"run_name": "label"})
    assert (file.added, file.rejects) == (2, [])


@pytest.mark.parametrize("last", ['"cold"', 'cold"'])
def test_a_stray_quote_is_an_error_that_names_its_line(ledger, last):
    assert "a quote at line 2" in ingest(ledger, QUOTE.format(last)).error


def test_a_second_table_is_not_read_under_the_first_ones_header(ledger):
    text = "kernel,n,time_ms\nadd,8,1.5\n\nkernel,n,bandwidth\nadd,8,900\n"
    assert "line 4 is the header of another table" in ingest(ledger, text).error


@pytest.mark.parametrize("text", ["kernel,n,mean_ms\nmean,8,1\nMean,,1\n", "n,op,mean_ms\n8,a,1\navg,a,1\n"])
def test_a_row_of_means_is_no_run(ledger, text):
    file = ingest(ledger, text)
    assert (file.added, [reject.reason for reject in file.rejects]) == (1, ["summary_row"])


def test_cells_with_a_unit_of_time_are_times_whatever_their_column(ledger):
    ingest(ledger, "op,Torch,Mine\nadd,2.50 ms,310.25 us\n", format="table")
    assert column(ledger, "latency_ns") == [2_500_000, 310_250]


def test_a_cell_may_still_have_line_breaks(ledger):
    assert ingest(ledger, 'kernel,mean_ms,error\na,,"failed:\nline 1, column 2"\nb,1,\n').added == 2


@pytest.mark.parametrize(
    ("columns", "cells", "samples"),
    [
        ("time_ms,launches", "2,4", None),
        ("mean_ms,launches", "2,4", None),
        ("time_ms,calls", "2,4", None),
        ("mean_ms,calls", "2,4", 4),
        ("time_ms,launches,reps", "2,4,50", 50),
        ("total_ms,launches", "8,4", None),
    ],
)
def test_a_count_of_launches_is_no_number_of_samples(ledger, columns, cells, samples):
    ingest(ledger, f"kernel,{columns}\nadd,{cells}\n")
    assert ledger.table().select("latency_ns", "samples").rows() == [(2_000_000, samples)]
    assert parameters(ledger) == [{}]


def test_a_name_with_commas_in_brackets_is_one_column(ledger):
    ingest(ledger, 'kernel,tile(m,n),mean_ms,layout\nadd,"8,4",2,a\n', columns={"*": "parameter"})
    assert (column(ledger, "latency_ns"), parameters(ledger)) == (
        [2_000_000],
        [{"tile_m_n": "8,4", "layout": "a"}],
    )


def test_rows_that_all_end_before_the_header_does_are_a_doubt(ledger):
    file = ingest(ledger, "kernel,m,n,mean_ms,tflops\nadd,8,2.5,40.25\n")
    assert 'every row ends before the column "tflops"' in file.error


def test_rows_may_all_leave_out_their_notes(ledger):
    assert ingest(ledger, "kernel,mean_ms,notes\nadd,2.5\n").added == 1


def test_a_column_of_moments_dates_its_rows_whatever_its_name(ledger):
    ingest(ledger, "kernel,mean_ms,job,taken_utc\nadd,2,20260305T080000Z,2026-03-05T08:00:09Z\n")
    assert (parameters(ledger), column(ledger, "observed_at")[0].second) == ([{}], 9)


def test_a_line_that_states_a_time_is_no_header(ledger):
    text = "gemm with n=8 : 0.54 ms, 25.5 TFlops\nerror threshold: 0.001, passed\n"
    (file,) = ledger.ingest(ledger.write("a.txt", text), format="table").files
    assert "it is no table, but line 1 holds a time" in file.error


def test_a_gpu_is_found_beside_rows_that_share_one_key_with_it(ledger):
    system = {"gpu": "NVIDIA L4", "triton": "3.1", "python": "3.12", "driver": "580"}
    case = {"kernel": "add", "n": 8, "dtype": "fp16", "triton": {"p50_ms": 1}}
    ingest(ledger, {"system": system, "cases": [case]}, "a.json")
    assert column(ledger, "gpu") == ["NVIDIA L4"]


@pytest.mark.parametrize("shape", [[64, 8], [64.0, 8.0], ["64", "8"]])
def test_a_shape_has_one_spelling(ledger, shape):
    ingest(ledger, [{"kernel": "add", "shape": shape, "mean_ms": 1}], "a.json")
    assert parameters(ledger) == [{"shape": "64x8"}]


def test_full_width_digits_are_numbers(ledger):
    ingest(ledger, "kernel,n,mean_ms\nadd,\uff16\uff14,\uff12\uff0e\uff15\n")
    assert (column(ledger, "latency_ns"), parameters(ledger)) == ([2_500_000], [{"n": 64}])


def test_a_verdict_on_one_of_several_outputs_fails_the_run(ledger):
    correctness = {"values": {"passed": True}, "indices": {"passed": False}}
    ingest(ledger, [{"kernel": "top", "mean_ms": 1, "correctness": correctness}], "a.json")
    assert (column(ledger, "status"), parameters(ledger)) == (["incorrect_numerical"], [{}])


def test_times_answered_with_different_statistics_are_one_run(ledger):
    answers = {"Méd(ms)": "mean", "Mín(ms)": "minimum", "Máx(ms)": "maximum"}
    ingest(ledger, "op,kernel,Méd(ms),Mín(ms),Máx(ms)\nscan,warp,2,1,4\n", columns=answers)
    (run,) = ledger.rows()
    assert [run[key] for key in ("implementation", "latency_ns", "min_ns", "max_ns")] == [
        "warp",
        2e6,
        1e6,
        4e6,
    ]


def test_times_answered_with_one_statistic_are_a_run_each(ledger):
    ingest(ledger, "op,left_ms,right_ms\nscan,2,1\n", columns={"*_ms": "median"})
    assert column(ledger, "implementation") == ["left", "right"]


def test_a_time_with_unknown_words_is_asked_about_though_one_means_no_run(ledger):
    file = ingest(ledger, "op,n,mean_ms,index_build_ms,triton_compile_ms\nscan,8,2,1,900\n")
    assert "index_build_ms" in file.error and "triton_compile_ms" not in file.error


def test_an_unread_table_with_two_figures_a_cell_is_named(ledger):
    text = "| op | mean_ms |\n|-|-|\n| scan | 2 |\n\n| Version | S=128 |\n|-|-|\n| v0 | 0.11 / 40.3 |\n"
    assert "are not read: 2 (line 5)" in ingest(ledger, text, "a.md").warnings[0]


def test_rows_of_different_depths_are_not_offered_as_one_table(ledger):
    times = {"a": {"mean_ms": 1}, "b": {"mean_ms": 2}}
    error = ingest(ledger, {"step": {"1": times, "8": times}, "loop": times, "n": 4}, "a.json").error
    assert "write a mapping for each" in error and " | " not in error


@pytest.mark.parametrize(
    ("word", "status"),
    [
        ("correctness_failed", "incorrect_numerical"),
        ("Verification failed", "incorrect_numerical"),
        ("FAIL (accuracy)", "incorrect_numerical"),
        ("launch_failed", "runtime_error"),
    ],
)
def test_a_failed_check_of_the_output_is_no_runtime_error(ledger, word, status):
    ingest(ledger, f"op,mean_ms,status\nscan,2,{word}\n")
    assert column(ledger, "status") == [status]


@pytest.mark.parametrize(
    ("meaning", "statuses", "rejects"), [("skipped", ["passed"], 1), ("timeout", ["passed", "timeout"], 0)]
)
def test_a_time_of_minus_one_is_asked_about_where_no_verdict_explains_it(ledger, meaning, statuses, rejects):
    text = "op,n,cublas_ms,naive_ms\ngemm,64,2,-1.000000\n"
    assert "--set statuses=-1:skipped" in ingest(ledger, text).error
    file = ingest(ledger, text, statuses=f"-1:{meaning}")
    assert (column(ledger, "status"), len(file.rejects)) == (statuses, rejects)


@pytest.mark.parametrize("word", ["max_abs_error=0", "no errors", "errors: 0", "0 failed", "OK (err 1e-3)"])
def test_a_verdict_that_only_mentions_errors_is_asked_about(ledger, word):
    text = f"op,mean_ms,status\nscan,2,{word}\n"
    assert "may be passes or failures" in ingest(ledger, text).error
    ingest(ledger, text, statuses="*:passed")
    assert column(ledger, "latency_ns") == [2e6]


@pytest.mark.parametrize("word", ["FAIL (max_err 0.3)", "CUDA error 700", "error: no kernel image"])
def test_a_verdict_that_states_an_error_is_a_failure(ledger, word):
    ingest(ledger, f"op,mean_ms,status\nscan,2,{word}\n")
    assert column(ledger, "status") == ["runtime_error"]


def test_an_exponent_is_no_further_digit(ledger):
    ingest(ledger, "op,n,mean_ms\ngemm 512³,2¹⁰,2\n")
    assert (column(ledger, "problem"), parameters(ledger)) == (["gemm 512^3"], [{"n": "2¹⁰"}])


def test_the_example_of_an_answer_is_one_word_in_a_shell(ledger):
    example = ingest(ledger, "op,Ada's size,mean_ms\nscan,4,2\n").error.splitlines()[0].partition("as in ")[2]
    assert shlex.split(example) == ["--column", "Ada's size=ROLE"]


def test_calling_unknown_verdicts_unchecked_clears_none_that_mentions_an_error(ledger):
    text = "op,mean_ms,status\nscan,2,max error exceeded\nsort,3,KEEP\n"
    ingest(ledger, text, statuses="*:unchecked")
    assert column(ledger, "status") == ["runtime_error", "passed"]
