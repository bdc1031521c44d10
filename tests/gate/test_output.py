"""What the commands print, and what the Python functions give."""

import pytest
from markdown_it import MarkdownIt

import pipeline
from tests.support.nights import GATE, commit, measured, nights, wobbling

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture
def suite(ledger):
    measured(ledger, "main", {f"kernel{n}": 1.0 for n in range(1_100)})
    measured(ledger, "pr", {f"kernel{n}": 1.1 + n / 100 if n < 25 else 1.0 for n in range(1_100)})
    return ledger


def listed(text):
    return [
        line.strip("| ").split()[0] for line in text.splitlines() if line.strip("| ").startswith("kernel")
    ]


@pytest.mark.parametrize(("format", "start"), [("table", ""), ("markdown", "### ")])
def test_the_verdict_leads_and_the_largest_regressions_follow(suite, format, start):
    out = suite.cli("compare", "main", "pr", *GATE, "--format", format).out
    assert out.startswith(f"{start}FAIL: 25 regressions over 5% in 1,100 pairs.\n")
    assert listed(out) == [f"kernel{n}" for n in range(24, 4, -1)]
    assert "And 5 more regressions." in out


def test_all_lists_every_pair_in_straight_columns(suite):
    out = suite.cli("compare", "main", "pr", *GATE, "--all").out
    assert len(listed(out)) == 1_100
    assert len({line.index("×") for line in out.splitlines() if line.startswith("kernel")}) == 1


def test_doubts_of_every_pair_take_one_line(suite):
    [warning] = suite.cli("compare", "main", "pr").err.splitlines()
    assert "the timer is unknown" in warning and "the host may differ" not in warning
    assert "the host may differ" in suite.cli("compare", "main", "pr", "--all").err


def test_parameters_that_every_row_shares_do_not_widen_the_table(ledger):
    columns = "mean_ms,n," + ",".join(f"long_setting_{n}_size" for n in range(12))
    for name, ms in (("main", 1), ("pr", 2)):
        lines = (f"scan,{ms},{n}" + ",4096" * 12 for n in (8, 16))
        ledger.ingest(
            ledger.write(f"{name}/t.csv", "\n".join([f"kernel,{columns}", *lines, ""])),
            columns={"long_*": "parameter"},
        )
    out = ledger.cli("compare", "main", "pr", *GATE).out
    assert "scan n=16  " in out
    assert max(map(len, out.splitlines())) <= 120


def test_a_broken_row_is_named_with_its_implementation(ledger):
    header = "op,implementation,mean_ms,status\nadd,torch,1,ok\n"
    ledger.ingest(ledger.write("main/t.csv", header + "add,mine,1,ok\n"))
    ledger.ingest(ledger.write("pr/t.csv", header + "add,mine,,oom\n"))
    assert "add · mine" in ledger.cli("compare", "main", "pr", *GATE).err


def test_names_stay_text_in_markdown_and_in_a_notebook(ledger):
    nights(ledger, [{HOSTILE: ms} for ms in [1.0] * 4 + [2.0] * 4])
    store, first = ledger.store, f"nightly@{commit(1)}"
    answers = (
        pipeline.compare(first, "nightly", store=store),
        pipeline.regressions(store=store),
        pipeline.history(HOSTILE, store=store),
    )
    commands = (("compare", first, "nightly"), ("regressions",), ("history", HOSTILE))
    render = MarkdownIt("commonmark").enable("table").render
    pages = [answer._repr_html_() for answer in answers]
    pages += [render(ledger.cli(*command, "--format", "markdown").out) for command in commands]
    assert [("<table>" in page, "&lt;img" in page, "<img" in page) for page in pages] == [
        (True, True, False)
    ] * 6


def test_json_cannot_steer_a_terminal(ledger):
    for name in ("main", "pr"):
        measured(ledger, name, {"a\u202eb": 1.0})
    result = ledger.cli("compare", "main", "pr", "--json")
    assert ("\u202e" in result.out, result.json["pairs"][0]["problem"]) == (False, "a\u202eb")


def test_compare_gives_frames_and_the_commands_json(ledger):
    measured(ledger, "main", {"add": "1.0,10", "scan": "1.0,10", "gone": "1.0,10"}, "mean_ms,tflops")
    measured(ledger, "pr", {"add": "1.0,10", "scan": "2.0,5"}, "mean_ms,tflops")
    compared = pipeline.compare("main", "pr", fail_on_regression=5, store=ledger.store)
    assert not compared.passed
    assert compared.to_polars().select("problem", "speedup", "regression").rows() == [
        ("add", 1, False),
        ("scan", 0.5, True),
    ]
    assert compared.figures.filter("regression")["metric"].to_list() == ["latency", "throughput"]
    assert (compared.only_a["label"].to_list(), compared.only_b.height) == (["gone"], 0)
    assert compared.to_dict() == ledger.cli("compare", "main", "pr", *GATE, "--json").json


def test_a_comparison_of_nothing_does_not_pass(ledger):
    measured(ledger, "main", {"add": 1.0, "fold": 1.0})
    measured(ledger, "pr", {"scan": 1.0})
    compared = pipeline.compare("main", "pr", store=ledger.store)
    assert (compared.passed, compared.to_polars().height, compared.to_dict()["pairs"]) == (False, 0, [])


def test_regressions_gives_a_frame_and_takes_thresholds(ledger):
    nights(ledger, wobbling(*[1.0] * 4, *[1.1] * 4))
    found = pipeline.regressions("nightly", fail_on_regression=5, thresholds={"scan": 20}, store=ledger.store)
    assert found.passed
    assert found.to_polars().select("problem", "verdict", "first_bad_commit").rows() == [
        ("scan", "regression", commit(5))
    ]


@pytest.mark.parametrize("percent", [-1, float("nan"), "5", True])
def test_a_wrong_percentage_is_refused(ledger, percent):
    with pytest.raises(pipeline.LedgerError, match=r"must be a (percentage of 0 or more|number)"):
        pipeline.regressions(fail_on_regression=percent, store=ledger.store)
