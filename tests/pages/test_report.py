import re

import pytest

import pipeline
from pipeline.shipped import SAMPLES
from tests.support.ledger import Ledger
from tests.support.measured import evaluation
from tests.support.pages import text_of, views_in
from tests.support.public_gemms import NEW, OLD


@pytest.fixture(scope="module")
def page(mixed):
    return pipeline.Ledger(mixed.store).report()


@pytest.fixture
def command(mixed, capsys):
    return Ledger(mixed.folder, capsys).cli


def view(page, *start):
    return next(each for each in views_in(page) if each.words[: len(start)] == list(start))


def numbers_in(value):
    if isinstance(value, dict | list):
        return {
            n for each in (value.values() if isinstance(value, dict) else value) for n in numbers_in(each)
        }
    return {value} if isinstance(value, int | float) else set()


def test_every_section_has_an_answer(page):
    sections = re.findall(r'<section id="([^"]*)"', page)
    assert len(sections) == 12 and {each.section for each in views_in(page)} == set(sections)
    assert 'class="error"' not in page


def test_every_table_is_what_its_command_prints(page, command):
    for each in views_in(page):
        printed = [
            " ".join(line.split()) for line in command(*each.words).out.replace("/home/ada", "~").splitlines()
        ]
        rows = [" ".join(filter(None, row)) for table in each.tables for row in table]
        assert [row for row in rows if row not in printed] == [], each.words


def test_every_figure_is_in_its_commands_json(page, command):
    for markup in re.findall(r'class="card view".*?</code>', page, re.S):
        (each,) = views_in(markup)
        shown = set(map(float, re.findall(r'data-value="([^"]*)"', markup)))
        assert shown - numbers_in(command(*each.words, "--json").json) == set(), each.words


def test_the_leaderboard_has_every_model_however_many_collections_there_are(page):
    rows = view(page, "leaderboard").tables[0]
    assert (len(rows), rows[0][0]) == (62, "winner")


def test_a_section_that_is_cut_says_so_in_place(page):
    assert "These are 12 of 62." in text_of(
        re.search(r'id="correctness-and-fast_p">.*?</section>', page, re.S)[0]
    )


def test_coverage_goes_by_operation_and_gpu(page):
    coverage = view(page, "coverage")
    (gemms,) = (row for row in coverage.tables[0] if row[0] == "gemm")
    assert ("H200" in coverage.text, "23" in gemms) == (True, True)


def test_suspects_go_by_source_and_reason(page):
    assert ["kernelbench", "below_memory_floor", "1"] in view(page, "quality").tables[0]


def test_versions_are_compared_by_operation(page):
    assert view(page, "compare", OLD, NEW).tables[0][0][:3] == ["gemm", "11", "0.909×"]


def test_trends_name_a_step_and_a_kernel_that_broke(page):
    assert "+25.0% regression" in view(page, "regressions", "nightly").text
    assert "broken for 2 runs" in view(page, "regressions", "odd").text


def test_compiling_is_judged_for_each_problem(page):
    text = view(page, "compare", "H100_Modal/torch").text
    assert "2.00×" in text and "faster (suspect)" in text and "tie" in text


def test_a_console_sweep_shows_its_floats_and_never_its_integer_score(page):
    text = view(page, "sweeps").text
    assert "50.0 TFLOPS" in text and "7,777" not in text and "3 cells whose figure is a score" in text


def test_kimes_gains_are_its_picks_against_rank_0_with_noise_unknown(page):
    assert ["64×512×512 f16→f16", "tuned", "NVIDIA L4", "1.250×", "noise unknown"] in [
        row[:5] for row in view(page, "tuning", "gains").tables[0]
    ]


def test_each_source_shows_its_licence(page):
    assert "Apache-2.0" in view(page, "sources").text


def test_a_bounded_list_of_runs_keeps_each_collection_and_the_suspects(mixed):
    runs = pipeline.Ledger(mixed.store).runs(limit=200)
    assert set(runs.to_polars()["collection"]) == set(mixed.table()["collection"])
    assert runs.to_polars()["suspect"].sum() == 2 and runs.headline.startswith("200 of ")


def test_the_same_tables_give_the_same_page_with_no_folder_in_it(mixed, page):
    assert pipeline.Ledger(mixed.store).report() == page
    assert [text for text in (str(mixed.folder), "/home/ada") if text in page] == []


def test_an_empty_store_says_what_would_fill_each_section(ledger):
    (opened := pipeline.Ledger(ledger.store)).create()
    text = text_of(opened.report())
    assert [
        each
        for each in (
            "kledger run fetches",
            "kledger bench sweep",
            "kledger bench tune",
            "--set collection=nightly",
        )
        if each not in text
    ] == []


def test_the_samples_are_labelled_and_other_runs_are_not(ledger):
    ledger.ingest(SAMPLES / "captures/h100-triton.json", bundles=False)
    runs = len(ledger.table())
    evaluation(ledger, "mine", {1: 1.0}, model="mine")
    page = pipeline.Ledger(ledger.store).report()
    assert f"Sample data: {runs} runs in h100-triton came with" in view(page, "coverage").text
    (models,) = re.findall(r"Sample data that came with Kernel Ledger: ([^<]*)", page)
    assert "mine" not in models
    assert [row[0] for row in view(page, "sources").tables[0]] == ["Kernel Ledger's samples", "Local files"]
    titles = re.findall(r"<summary><b>(.*?)</b>", page)
    assert {title.endswith("(sample data)") for title in titles if "h100-triton" in title} == {True}
    assert "mine" in titles
