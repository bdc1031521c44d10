"""Tables whose cells, columns or lines are laid out in other ways than one result to a row."""

import pytest

from tests.support.own_results import column
from tests.support.tables import asked, ingest, runs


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


def test_a_short_row_whose_cells_have_moved_is_a_reject(ledger):
    file = ingest(ledger, "op,n,mean_ms,gflops,host,notes\nadd,8,1,9,ada,x\nadd,16,2,9,ada\nadd,3,9,ada,x\n")
    assert (column(ledger, "latency_ns"), [each.position for each in file.rejects]) == (
        [1e6, 2e6],
        ["line 4"],
    )


def test_blank_cells_below_an_implementation_are_asked_about(ledger):
    file = ingest(ledger, "Kernel,n,mean_us\nnaive,8,100\n,16,800\n", "r/gemm.csv")
    assert (asked(file), "empty at line 3" in file.error) == (["Kernel"], True)


def test_a_column_of_units_that_contradicts_a_name_is_asked_about(ledger):
    assert asked(ingest(ledger, "kernel,time_ms,unit\nadd,100,us\n")) == ["unit"]
    assert ingest(ledger, "kernel,time_ms,unit\nadd,100,ms\n").added == 1


def test_columns_may_be_the_samples_of_one_run(ledger):
    ingest(ledger, "op,n,run1_ms,run2_ms\nadd,8,1,3\nadd,16,2,4\n", columns={"run*": "sample"})
    assert runs(ledger, "implementation", "latency_ns", "samples") == [("add", 2e6, 2), ("add", 3e6, 2)]


def test_printed_python_dicts_ask_for_a_pattern(ledger):
    assert "--set 'pattern=" in ingest(ledger, "{'op': 'add', 'time_ms': 0.1}\n" * 2, "r/a.txt").error
