import json

import pytest

from pipeline.gpu.weak_problems import Weakness
from pipeline.records.canonical import digest_bytes
from pipeline.shipped import SAMPLES
from pipeline.store import derived
from tests.support.ledger import kernelbench_clone
from tests.support.measured import WRONG, baseline, evaluation, modules
from tests.support.repository import problem
from tests.support.shared_files import shared

SOURCES = {
    1: problem(expression="x.relu()"),
    2: problem(expression="x * 2"),
    3: problem(expression="x.abs()"),
}
WEAK_FLAGS = {"problem_weak", "work_unproven"}


@pytest.fixture
def audit(monkeypatch):
    """The shipped audit is of KernelBench's modules, which this project does not hold."""

    def found(*sources, constant=False):
        weakness = Weakness(("constant" if constant else "input",), constant)
        digests = [digest_bytes(source.encode()) for source in sources]
        monkeypatch.setattr(derived, "weak_problems", lambda: dict.fromkeys(digests, weakness))

    return found


@pytest.fixture
def evaluated(ledger, audit):
    audit(SOURCES[1], SOURCES[3])
    settings = {"problems": modules(ledger, SOURCES), "precision": "fp32", "timer": "cuda_events"}
    baseline(ledger, "lab", dict.fromkeys(SOURCES, 2.0), **settings)
    evaluation(ledger, "run", {1: 0.25, 2: 1.0, 3: WRONG}, **settings)
    return ledger


def flagged(ledger, *columns):
    found = ((*(run[name] for name in columns), WEAK_FLAGS & set(run["flags"])) for run in ledger.rows())
    return [each for each in found if each[-1]]


def test_only_a_passed_candidate_of_a_weak_problem_is_flagged(evaluated):
    assert flagged(evaluated, "collection", "problem_id") == [("run", 1, WEAK_FLAGS)]


def test_score_counts_it_and_gives_it_no_strict_credit(evaluated):
    score = evaluated.cli("score", "run", "--baseline", "lab", "--json").json
    assert (score["problem_weak"], score["work_unproven"]) == (1, 1)
    assert (score["fast_p"]["1.0"], score["geomean_speedup"]) == pytest.approx((2 / 3, 4))
    assert (score["strict"]["fast_p"]["1.0"], score["strict"]["geomean_speedup"]) == pytest.approx((1 / 3, 2))
    assert "1 correct on a problem that a trivial answer passes" in evaluated.cli("score", "run").out


@pytest.mark.parametrize("against", [(), ("--baseline", "lab")])
def test_the_leaderboard_counts_it_with_or_without_a_baseline(evaluated, against):
    (row,) = evaluated.cli("leaderboard", "run", *against, "--json").json["rows"]
    assert (row["problem_weak"], row["work_unproven"], row["suspect"]) == (1, 1, {})
    assert row["no_strict_credit"] == {"work_unproven": 1}


def test_the_gate_still_judges_its_time(evaluated):
    settings = {"problems": modules(evaluated, SOURCES), "precision": "fp32", "timer": "cuda_events"}
    evaluation(evaluated, "later", {1: 0.5, 2: 1.0, 3: WRONG}, **settings)
    gate = evaluated.cli("compare", "run", "later", "--fail-on-regression", "5", "--json")
    assert gate.status == 1
    assert [pair["verdict"] for pair in gate.json["pairs"]].count("slower") == 1


def test_modules_that_come_later_bring_the_flag(ledger, audit):
    audit(SOURCES[1])
    evaluation(ledger, "run", {1: 0.25})
    assert flagged(ledger) == []
    evaluation(ledger, "run", {1: 0.25}, problems=modules(ledger, SOURCES))
    assert flagged(ledger) == [(WEAK_FLAGS,)]


@pytest.mark.parametrize(
    ("varied", "constant", "credited"), [(True, False, True), (False, False, False), (True, True, False)]
)
def test_our_own_stronger_checks_earn_credit_unless_the_output_is_constant(
    ledger, audit, varied, constant, credited
):
    audit((SAMPLES / "cheats/problems/level1/107_ReLU_positive.py").read_text(), constant=constant)
    capture = json.loads((SAMPLES / "captures/h100-honest.json").read_text())
    for result in capture["results"]:
        if not varied:
            result.get("check", {}).pop("variants", None)
    ledger.ingest(ledger.write("capture.json", capture), bundles=False)
    assert flagged(ledger, "problem_id") == [(107, {"problem_weak"} if credited else WEAK_FLAGS)]
    score = ledger.cli("score", "h100-honest", "--baseline", "h100-honest", "--json").json
    assert (score["strict"]["fast_p"]["0.0"] == score["fast_p"]["0.0"]) is credited


def test_the_shipped_audit_finds_the_weak_problems_of_a_real_run(ledger):
    ledger.sync(kernelbench_clone())
    ledger.ingest(shared("samples/kernelbench-eval/codex_gpt55_retime_l2"), bundles=False)
    found = dict(flagged(ledger, "problem_id"))
    assert found[80] == WEAK_FLAGS
    assert found.keys() <= {9, 23, 36, 38, 42, 65, 80, 83}


def test_best_gives_an_unproven_run_no_rank_and_does_not_call_it_suspect(evaluated):
    headline = evaluated.cli("best", "--of", "run").out.splitlines()[0]
    assert headline.endswith("0 first, 1 unproven.")
    rows = evaluated.cli("best", "level1/1", "--json").json["rows"]
    assert [(row["rank"], row["suspect"]) for row in rows if row["collection"] == "run"] == [(None, False)]
