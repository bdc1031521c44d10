"""A verdict that may be a pass or a failure is asked about, and never taken for a pass."""

import tomllib

import pytest

import pipeline

TUNED = "op,kernel,status,mean_ms\nscan,a,ok,3\nscan,b,KEEP,2\nscan,c,REJECT,1\n"
MEANINGS = "keep:passed,reject:incorrect_numerical"
MAPPING = {"problem": "op", "implementation": "kernel", "passed": "status", "timing": [{"mean": "mean_ms"}]}


def ingest(ledger, content=TUNED, name="host/times.csv", **settings):
    (file,) = ledger.ingest(ledger.write(name, content), **settings).files
    return file


def outcomes(ledger):
    return sorted(ledger.table().select("implementation", "status", "latency_ns").rows())


@pytest.mark.parametrize(
    ("content", "words"), [(TUNED, "KEEP, REJECT."), ("kernel,status,mean_ms\na,0,1\nb,1,1\n", "0, 1.")]
)
def test_unknown_words_are_asked_about(ledger, content, words):
    file = ingest(ledger, content)
    assert (file.added, words in file.error, "--set 'statuses=" in file.error) == (0, True, True)


@pytest.mark.parametrize("word", ["measured", "Reference"])
def test_a_word_that_only_says_that_it_ran_is_unchecked(ledger, word):
    ingest(ledger, f"kernel,status,mean_ms\nadd,{word},1\n")
    assert [(run["status"], "unchecked" in run["flags"]) for run in ledger.rows()] == [("passed", True)]


@pytest.mark.parametrize("statuses", [MEANINGS, "KEEP:passed, *:incorrect_numerical"])
def test_one_setting_answers(ledger, statuses):
    ingest(ledger, statuses=statuses)
    assert outcomes(ledger) == [
        ("a", "passed", 3e6),
        ("b", "passed", 2e6),
        ("c", "incorrect_numerical", None),
    ]


def test_a_collection_remembers_the_words_and_asks_only_of_a_new_one(ledger):
    ingest(ledger, statuses=MEANINGS)
    assert ingest(ledger, TUNED.replace("scan", "sort"), "host/other.csv").added == 3
    later = TUNED.replace("scan", "topk") + "topk,d,drifts,1\n"
    assert "failures: drifts." in ingest(ledger, later, "host/third.csv").error
    assert ingest(ledger, later, "host/third.csv", statuses="drifts:unchecked").added == 4


def test_under_a_mapping_an_unknown_word_is_a_reject(ledger):
    path = ledger.write("host/times.csv", TUNED)
    quiet = pipeline.Ledger(ledger.store, quiet=True)
    (file,) = quiet.ingest(path, mapping=MAPPING).files
    assert (file.added, [each.reason for each in file.rejects]) == (1, ["unknown_verdict"] * 2)
    quiet.ingest(path, mapping=MAPPING, settings={"statuses": MEANINGS})
    assert [status for _, status, _ in outcomes(ledger)] == ["passed", "passed", "incorrect_numerical"]


def test_the_mapping_that_inspect_prints_takes_the_answer(ledger):
    path = ledger.write("host/times.csv", TUNED)
    printed = ledger.cli("inspect", path).out
    assert tomllib.loads(printed)["mapping"][0]["statuses"] == "?"
    answered = printed.replace('statuses = "?"', 'statuses = { keep = "passed", reject = "skipped" }')
    assert ledger.cli("ingest", path, "--mapping", ledger.write("mapping.toml", answered)).status == 0
    assert outcomes(ledger) == [("a", "passed", 3e6), ("b", "passed", 2e6)]


@pytest.mark.parametrize(("statuses", "cause"), [("keep", "with their meanings"), ("keep:good", "none of")])
def test_a_wrong_answer_is_refused(ledger, statuses, cause):
    with pytest.raises(pipeline.LedgerError, match=cause):
        ingest(ledger, statuses=statuses)
