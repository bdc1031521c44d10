"""A column's role is in the vocabulary, or is asked about. Answers take one line, and are remembered."""

import io
import json
import os
import pty
import subprocess
import tomllib
import zipfile

import pytest
import xlsxwriter

import pipeline
from pipeline.readers.plain_table.look_up import vocabulary
from tests.support.ledger import KLEDGER, ROOT
from tests.support.own_results import column
from tests.support.shared_files import shared
from tests.support.tables import asked, ingest, runs

SCAN = "op,version,n,ms\nscan,v1,4096,{}\nscan,v2,4096,0.03\n"
ANSWER = {"version": "implementation"}


def workbook(**sheets):
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "cells", "n"),
    [
        ("flavour", ("plain", "warp"), (8, 8)),
        ("flavour", ("0.25", "0.5"), (8, 8)),
        ("regs", ("32", "40"), (8, 8)),
        ("torch_version", ("2.4", "2.5.1"), (8, 8)),
        ("swizzled", ("true", "true"), (8, 16)),
        ("sanity", ("OK", "OK"), (8, 16)),
        ("lanes", ("4", "4"), (8, 16)),
        ("lanes", ("4", "8"), (8, 16)),
        ("extent", ("(8, 8)", "(16, 16)"), (8, 16)),
        ("version", ("v2", "v2"), (8, 16)),
        ("copy_ms", ("0.5", "0.7"), (8, 16)),
        ("model", ("qwen", "olmoe"), (8, 8)),
        ("cpu_ms", ("5", "7"), (8, 16)),
        ("kernel_p128_us", ("5", "7"), (8, 16)),
        ("block_size", ("16x16", "32x32"), (8, 16)),
        ("ConfigID", ("1.1", "1.2"), (8, 16)),
        ("triangle_type", ("lower", "lower"), (8, 16)),
        ("weights_as", ("int8", "int8"), (8, 16)),
        ("t", ("5.1175e-05", "0.52"), (8, 16)),
        ("length", ("0.00123456", "0.5"), (8, 16)),
        ("pool_size", ("64", "36"), (8, 16)),
        ("output_tokens", ("900", "750"), (8, 16)),
        ("num_warps", ("4", "8"), (8, 8)),
    ],
)
def test_a_column_that_could_change_a_run_is_asked_about(ledger, name, cells, n):
    file = ingest(ledger, f'op,n,mean_ms,{name}\nadd,{n[0]},1,"{cells[0]}"\nadd,{n[1]},2,"{cells[1]}"\n')
    assert (asked(file), runs(ledger)) == ([name], [])


def test_numbered_or_dated_rows_do_not_hide_a_column_that_tells_their_work_apart(ledger):
    text = "op,run,timestamp,flavour,time_ms\nadd,0,2026-01-01,plain,1\nadd,1,2026-01-02,warp,2\n"
    assert asked(ingest(ledger, text)) == ["flavour"]


def test_any_other_column_is_kept_outside_the_work_and_named(ledger):
    file = ingest(ledger, "op,n,mean_ms,drift,rack\nadd,8,1,0.25,north\nadd,16,2,0.75,south\n")
    manifest = json.loads(column(ledger, "manifest")[0])
    assert column(ledger, "parameters") == ['{"n":8}', '{"n":16}']
    assert manifest["spec"]["sourceNative"]["metrics"]["drift"] == 0.25
    assert manifest["metadata"]["labels"]["detail_rack"] == "north"
    assert file.read_as.endswith("metrics: drift; details: rack")


def test_a_whole_number_above_the_rows_is_asked_about_but_not_the_machine(ledger):
    document = {"lanes": 4, "system": {"cores": 8, "gpu": "L4"}, "rows": [{"op": "add", "mean_ms": 1}]}
    assert asked(ingest(ledger, document, "r/a.json")) == ["$.lanes"]
    ingest(ledger, document, "r/a.json", {"lanes": "parameter"})
    assert runs(ledger, "parameters", "gpu") == [('{"lanes":4}', "L4")]


def test_one_message_has_every_question(ledger):
    result = ledger.cli("ingest", ledger.write("monday.csv", "version,lanes,time\nv1,4,2\nv2,4,1\n"))
    lines = result.err.splitlines()
    assert lines[0].endswith("monday.csv: say what these columns are, as in --column version=ROLE")
    assert lines[1:3] == ["  version   v1, v2", "  lanes     4"]
    assert ("--set problem=" in result.err, "--set unit=" in result.err, result.status) == (True, True, 1)


def test_one_line_answers_them(ledger):
    path = ledger.write("scan.csv", "version,lanes,ways,time\nv1,4,2,2\n")
    answers = ["--column", "version=implementation", "--column", "*=parameter"]
    assert ledger.cli("ingest", path, *answers, "--set", "problem=scan", "--set", "unit=us").status == 0
    assert runs(ledger, "problem", "implementation", "parameters", "latency_ns") == [
        ("scan", "v1", '{"lanes":4,"ways":2}', 2000)
    ]


def test_a_wrong_role_is_wrong_usage(ledger):
    result = ledger.cli("ingest", ledger.write("a.csv", SCAN), "--column", "version=kernal")
    assert (result.status, '"kernal" is not a role' in result.err) == (2, True)


def test_an_answer_for_a_column_that_a_named_file_lacks_is_told(ledger):
    assert (
        "no column verison" in ingest(ledger, "op,mean_ms\nadd,1\n", columns={"verison": "label"}).warnings[0]
    )


def test_a_kledger_toml_holds_answers(ledger):
    ledger.write("kledger.toml", '[columns]\nversion = "implementation"\n')
    assert ingest(ledger, SCAN.format(0.09)).added == 2


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("implementation", ("add", "copy", "candidate", None)),
        ("baseline:memcpy", ("add", "memcpy", "baseline", None)),
        ("part", ("add", "add", "candidate", '{"part":"copy"}')),
        ("problem", ("copy", "copy", "candidate", None)),
        ("metric", None),
    ],
)
def test_a_column_of_times_is_what_its_answer_says(ledger, answer, expected):
    ingest(ledger, "op,mean_ms,copy_ms,copy_std_ms\nadd,1,2,0.1\n", columns={"copy_ms": answer})
    own, *others = runs(ledger, "problem", "implementation", "role", "parameters")
    assert (own[:2], others) == (("add", "add"), [expected] if expected else [])


def test_columns_of_other_names_can_be_times(ledger):
    ingest(ledger, "n,Mine,Theirs\n8,1.5,2.5\n", columns={"Mine,Theirs": "time"}, problem="add", unit="us")
    assert runs(ledger) == [("add", "mine", 1500), ("add", "theirs", 2500)]


def test_figures_that_are_answered_as_an_implementation_are_its_times(ledger):
    answers = {"Before": "baseline", "After": "implementation"}
    ingest(ledger, "op,Before,After\nadd,2.5,1.5\n", columns=answers, unit="us")
    assert runs(ledger) == [("add", "before", 2500), ("add", "after", 1500)]


def test_each_of_several_implementations_has_its_whole_name(ledger):
    text = "op,gpu_kernel_ms,cuBLAS (ms),fp8_e2e_ms,fp8_e2e_correct\nadd,1,2,3,false\n"
    ingest(ledger, text, columns={"fp8_e2e_ms": "implementation"})
    assert runs(ledger, "implementation", "parameters", "latency_ns") == [
        ("gpu", None, 1e6),
        ("cuBLAS", None, 2e6),
        ("fp8_e2e", None, None),
    ]


def test_an_operator_inside_an_object_is_asked_about(ledger):
    document = [{"op": "spmv", "setup": {"operator": "csr"}, "mean_ms": 1}]
    assert asked(ingest(ledger, document, "r/a.json")) == ["setup.operator"]


def test_a_kernel_that_names_a_library_is_no_problem(ledger):
    text = "kernel,n,mean_ms\nblend_naive,8,2\ncublas,8,1\n"
    assert "--set problem=" in ingest(ledger, text).error
    ingest(ledger, text, problem="gemm")
    assert runs(ledger) == [("gemm", "blend_naive", 2e6), ("gemm", "cublas", 1e6)]


def test_a_kernel_is_no_problem_beside_unknown_text_that_may_name_one(ledger):
    assert "--set problem=" in ingest(ledger, "job,kernel,n,mean_ms\nsoftmax,mine,8,2\n").error


def test_lists_of_sizes_and_times_are_a_run_for_each_item(ledger):
    document = {
        "flash": {"N": [8, 16], "ms": [1, 2], "tflops": [3.5, 4.5]},
        "naive": {"N": [8], "ms": [5], "tflops": [1.5]},
    }
    answers = {"@key": "implementation"}
    file = ingest(ledger, document, "r/a.json", answers, problem="attend")
    assert ("--set lists=N,ms,tflops" in file.error, asked(file)) == (True, [])
    ingest(ledger, document, "r/a.json", answers, problem="attend", lists="N,ms,tflops")
    assert runs(ledger, "implementation", "parameters", "latency_ns")[1:] == [
        ("flash", '{"n":16}', 2e6),
        ("naive", '{"n":8}', 5e6),
    ]


@pytest.mark.parametrize("settings", [{}, {"rows": "cases"}])
def test_rows_of_json_are_found_though_no_name_shows_a_time(ledger, settings):
    document = {"title": "mine", "cases": [{"op": "add", "quick": 1.5, "slow": 2.5}]}
    assert asked(ingest(ledger, document, "r/a.json", unit="us", **settings)) == ["quick", "slow"]
    ingest(ledger, document, "r/a.json", {"quick,slow": "implementation"}, unit="us", **settings)
    assert runs(ledger) == [("add", "quick", 1500), ("add", "slow", 2500)]


def test_a_size_in_a_title_is_asked_about(ledger):
    text = "spmv with n=4096, warmup=5\nop,method,mean_ms\nspmv,csr,1\n"
    assert asked(ingest(ledger, text)) == ["^.n"]
    ingest(ledger, text, columns={"n": "parameter"})
    assert column(ledger, "parameters") == ['{"n":4096}']


def test_a_heading_of_a_log_holds_for_the_rows_below_it(ledger):
    log, pattern = (
        "size 8\nup: 1 ms\ndown: 2 ms\nsize 16\nup: 3 ms\n",
        r"size (?P<{}>\d+)|(?P<op>\w+): (?P<ms>\S+)",
    )
    assert "name it _n" in ingest(ledger, log, "r/a.log", pattern=pattern.format("n")).error
    ingest(ledger, log, "r/a.log", pattern=pattern.format("_n"))
    assert column(ledger, "parameters") == ['{"n":8}', '{"n":8}', '{"n":16}']


def test_a_file_that_is_named_after_an_operation_alone_names_its_problem(ledger):
    assert "--set problem=" in ingest(ledger, "n,mean_ms\n8,1\n", "r/softmax_fused.csv").error
    ingest(ledger, "n,mean_ms\n8,1\n", "r/Softmax-results.csv")
    assert column(ledger, "problem") == ["softmax"]


def test_the_files_name_is_the_problem_if_the_user_says_so(ledger):
    ingest(ledger, "n,mean_ms\n8,1\n", "r/warp.csv", {"@file": "problem"})
    assert column(ledger, "problem") == ["warp"]


def test_a_failure_beside_several_candidates_is_asked_about(ledger):
    text = "op,triton_ms,cutlass_ms,torch_ms,correct\nadd,1,2,3,false\n"
    assert "verdict:cutlass or verdict:triton" in ingest(ledger, text).error
    ingest(ledger, text, columns={"correct": "verdict:triton"})
    assert column(ledger, "latency_ns") == [None, 2e6, 3e6]


def test_a_baseline_keeps_its_time_when_its_candidate_crashes(ledger):
    ingest(ledger, "op,triton_ms,torch_ms,error\nadd,,2,launch failed\n")
    assert runs(ledger, "status", "latency_ns") == [("runtime_error", None), ("passed", 2e6)]


def test_a_rate_beside_several_implementations_is_nobodys_measurement(ledger):
    ingest(ledger, "op,triton_ms,torch_ms,tflops\nadd,1,2,40.5\n")
    assert (len(runs(ledger)), ledger.rows("measurements")) == (2, [])


def test_bare_times_of_the_same_work_are_asked_about(ledger):
    text = "op,n,time_ms\nadd,8,1\nadd,8,3\n"
    assert "line 2 and line 3 time the same work" in ingest(ledger, text).error
    ingest(ledger, text, statistic="sample")
    assert runs(ledger, "latency_ns", "samples") == [(2e6, 2)]


def test_rows_with_their_own_moments_are_not_merged_unasked(ledger):
    ingest(ledger, "op,n,timestamp,time_ms\nadd,8,2026-01-01T10:00:01,1\nadd,8,2026-01-01T10:00:02,3\n")
    assert column(ledger, "latency_ns") == [1e6, 3e6]


def test_equal_rows_are_a_run_each(ledger):
    text = "op,n,mean_ms\nadd,8,1\nadd,8,1\n"
    assert [ingest(ledger, each).added for each in (text, text, text + "add,8,1\n")] == [2, 0, 1]


def test_a_secret_is_kept_only_in_raw(ledger):
    ingest(
        ledger,
        [{"op": "add", "mean_ms": 1, "HF_TOKEN": "sesame", "env": {"HOME": "sesame"}, "tokens": 8}],
        "r/a.json",
    )
    assert column(ledger, "parameters") == ['{"tokens":8}']
    assert all("sesame" not in str(ledger.rows(table)) for table in ("runs", "resources", "inputs"))


def test_a_collection_remembers_its_answers(ledger):
    ingest(ledger, SCAN.format(0.09), "monday/a.csv", ANSWER, collection="nightly")
    assert ingest(ledger, SCAN.format(0.08), "tuesday/b.csv", collection="nightly").added > 0
    assert asked(ingest(ledger, SCAN.format(0.07), "elsewhere/a.csv")) == ["version"]


def test_a_problem_is_remembered_only_for_a_file_of_the_same_name(ledger):
    ingest(ledger, "n,took\n8,1 ms\n", "r/scan_2026-01-01.csv", {"took": "time"}, problem="scan")
    assert ingest(ledger, "n,took\n8,2 ms\n", "r/scan_2026-01-02.csv").added == 1
    assert "--set problem=" in ingest(ledger, "n,took\n8,3 ms\n", "r/blend_2026-01-02.csv").error


def test_another_answer_corrects_the_runs(ledger):
    ingest(ledger, SCAN.format(0.09), columns={"version": "parameter"})
    assert ingest(ledger, SCAN.format(0.09), columns=ANSWER).replaced == 2
    assert column(ledger, "implementation") == ["v1", "v2"]


def test_rebuild_does_not_depend_on_the_vocabulary(ledger, monkeypatch):
    ingest(ledger, "kernel,n,mean_ms,min_us,failed\nadd,8,1,900,no\nmul,8,1,900,yes\n")
    before = ledger.rows()
    for name in ("role_of", "time_name", "unit_in_name"):
        monkeypatch.delattr(vocabulary, name)
    assert (ledger.cli("rebuild").status, ledger.rows()) == (0, before)


def test_a_terminal_is_prompted_and_can_keep_the_answers(ledger):
    paths = [ledger.write(f"r/{name}.csv", SCAN.format(time)) for name, time in (("a", 1), ("b", 2))]
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"kernal\nimplementation\ny\nn\n")
    command = [*KLEDGER, "ingest", paths[0].parent, "--store", ledger.store]
    done = subprocess.run(command, stdin=terminal, stderr=terminal, stdout=subprocess.PIPE, timeout=120)
    os.close(terminal), os.close(keyboard)
    (kept,) = tomllib.loads((ledger.folder / "r/kledger.toml").read_text())["mapping"]
    assert (done.returncode, kept["files"], kept["implementation"]) == (0, "a.csv", "version")
    assert set(column(ledger, "implementation")) == {"v1", "v2"} and len(runs(ledger)) >= 3


def test_the_catalogues_dimensions_and_their_aliases_are_parameters():
    listed = tomllib.loads((ROOT / "pipeline/catalogue/operations.toml").read_text())
    operations = [each for group in listed.values() for each in group.values() if "dimensions" in each]
    aliases = {alias for each in operations for own in each["dimensions"].values() for alias in own}
    names = {*listed["dimensions"], *filter(str.isidentifier, filter(str.islower, aliases))}
    others = {name for name in names if vocabulary.role_of(name) != "parameter"}
    assert len(names) > 50 and others == {"bytes", "chunk"}  # also the bytes moved, and a kernel's tile


def test_no_name_has_two_roles():
    names = [
        name
        for role in vocabulary.DATA["roles"].values()
        for key in ("usual", "names")
        for name in role.get(key, "").split()
    ]
    assert len(names) == len(set(names))


def test_a_workbook_gives_the_runs_that_its_csv_does(ledger):
    ingest(ledger, "kernel,n,mean_ms,correct\nadd,8,0.25,true\nmul,8,1,false\n")
    rows = [
        ["A title"],
        [],
        ["kernel", "n", "mean_ms", "correct"],
        ["add", 8, 0.25, True],
        ["mul", 8, 1, False],
    ]
    again = ingest(ledger, workbook(Sheet1=rows), "r/times.xlsx")
    both = runs(ledger, "external_id", "status", "latency_ns")
    assert (again.error, len(both), both[:2]) == (None, 4, both[2:])


def test_stacked_tables_and_sheets_are_each_read_by_their_own_header(ledger):
    stacked = [["gemm"], ["m", "time_ms"], [8, 1], [16, "OOM"], ["conv"], ["w", "h", "time_us"], [8, 8, 2]]
    content = workbook(first=stacked, scan=[["n", "time_ms"], [8, 3]])
    assert asked(ingest(ledger, content, "r/a.xlsx")) == ["@sheet"]
    ingest(ledger, content, "r/a.xlsx", {"@sheet": "ignore"})
    assert runs(ledger, "problem", "latency_ns") == [
        ("gemm", 1e6),
        ("gemm", None),
        ("conv", 2000),
        ("scan", 3e6),
    ]


def test_a_workbooks_header_may_have_a_row_of_units(ledger):
    ingest(ledger, workbook(a=[["op", "n", "mean"], ["", "", "us"], ["add", 8, 2.5]]), "r/a.xlsx")
    assert runs(ledger, "problem", "parameters", "latency_ns") == [("add", '{"n":8}', 2500)]


def test_numbers_that_a_workbook_holds_as_text_may_have_decimal_commas(ledger):
    ingest(ledger, workbook(a=[["op", "mean_ms"], ["add", "0,25"], ["mul", "12,125"]]), "r/a.xlsx")
    assert column(ledger, "latency_ns") == [250_000, 12_125_000]


def test_a_damaged_or_inflated_workbook_is_refused(ledger):
    sound = workbook(a=[["kernel", "time_ms"], ["add", 1]])
    with zipfile.ZipFile(inflated := io.BytesIO(sound), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding", b" " * 50_000_000)
    assert "cut off or damaged" in ingest(ledger, sound[:-200], "r/a.xlsx").error
    assert "the limit for a file" in ingest(ledger, inflated.getvalue(), "r/b.xlsx").error


def test_any_layout_of_kernelbench_results_can_be_scored(ledger):
    rows = [("alpha", 1, 1.0, True), ("alpha", 2, 4.0, True), ("beta", 1, 1.0, False)]
    listed = [
        {
            "lvl": 1,
            "task": task,
            "model": model,
            "kernel_ms": ms,
            "torch_ms": 2.0,
            "correct": correct,
            "gpu": "L4",
        }
        for model, task, ms, correct in rows
    ]
    ingest(ledger, listed, "r/all.json", {"lvl": "level", "task": "problem_id"})
    assert runs(ledger, "level", "problem_id", "role").count(("level1", 1, "baseline")) >= 1
    score = pipeline.score("r[model=alpha]", baseline="r", store=ledger.store).to_dict()
    assert (score["denominator"], score["correct"], score["fast_p"]["1.5"]) == ("all of level1", 2, 0.01)


@pytest.mark.parametrize(
    ("case", "flags", "expected"),
    [
        ("cuda-column-hides-triton/t.json", "--column @key=problem", {("silu", "cuda"), ("gelu", "triton")}),
        ("version-is-the-kernel/scan.csv", "--column version=implementation", {("scan", "thrust")}),
        ("pytest-backend-and-device/saved.json", "", {("blur", "cupy"), ("blur", "scipy")}),
        (
            "json-keyed-by-size/norm.json",
            "--column @key=parameter:n --set problem=norm --set unit=ms",
            {("norm", "mine")},
        ),
        ("residual-as-parameter/a/lu.json", "--set problem=lu --column name=ignore", {("lu", "lu_plain")}),
    ],
)
def test_a_shared_case_takes_at_most_one_line_of_answers(ledger, case, flags, expected):
    assert ledger.cli("ingest", shared(f"cases/{case}"), *flags.split()).status == 0
    assert expected <= set(runs(ledger, "problem", "implementation"))


def test_a_long_list_of_questions_is_printed_whole_with_a_line_each(ledger):
    names = [f"a_rather_long_name_of_knob_{letter}{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]
    path = ledger.write("lab/times.csv", f"op,mean_ms,{','.join(names)}\nadd,1{',123456' * len(names)}\n")
    lines = ledger.cli("ingest", path).err.splitlines()
    assert [line.split()[0] for line in lines[1 : len(names) + 1]] == names
    assert lines[-1].endswith("run kledger inspect.")
