"""The rates in docs/performance.md come from here: run this file with `pytest -s` to print them."""

from datetime import UTC, datetime

import numpy as np
import pytest

import pipeline
from tests.support.hand_made import holding, run
from tests.support.nights import GATE, commit, measured, nights, table, wobbling

pytestmark = pytest.mark.long

BENCHMARKS = 20


def noisy(rng, *shape):
    return rng.normal(1, 0.03, (*shape, BENCHMARKS))


def rows(times):
    return {f"kernel{number}": round(float(ms), 5) for number, ms in enumerate(times)}


@pytest.mark.parametrize("length", [10, 30])
def test_noise_seldom_fails_a_gate_and_a_fifth_more_time_nearly_always_does(length):
    """Each trial is a comparison of its own, through the engine."""
    rng, trials, false, caught = np.random.default_rng(length), 150, 0, 0
    for _ in range(trials):
        past, new = noisy(rng, length), noisy(rng)
        series = [("main", day, times) for day, times in enumerate(past, 1)]
        series += [("same", 31, new), ("slow", 31, new * [1.2, *[1] * (BENCHMARKS - 1)])]
        held = holding(
            *(
                run(
                    collection=name,
                    recorded_at=datetime(2026, 1, day, tzinfo=UTC),
                    problem_id=number,
                    latency_ns=round(ms * 1e6),
                )
                for name, day, times in series
                for number, ms in enumerate(times)
            )
        )
        false += not held.compare("main", "same", fail_on_regression=5).passed
        caught += held.compare("main", "slow", fail_on_regression=5).verdict == "fail"
    print(f"{length} nights: {false / trials:.1%} fail unchanged, and {caught / trials:.1%} when slowed")
    assert (false < 0.03 * trials, caught > 0.95 * trials) == (True, True)


def test_seeded_pull_requests_pass_when_unchanged_and_fail_when_slowed(ledger):
    rng, requests = np.random.default_rng(1), range(20)
    nights(ledger, list(map(rows, noisy(rng, 30))), collection="main")
    for number in requests:
        slowed = noisy(rng) * np.where(np.arange(BENCHMARKS) == number, 1.2, 1)
        ledger.write(f"requests/same{number}/times.csv", table(rows(noisy(rng))))
        ledger.write(f"requests/slow{number}/times.csv", table(rows(slowed)))
    ledger.ingest(ledger.folder / "requests", bundles=False)

    def failures(kind):
        gates = (
            pipeline.compare("main", f"{kind}{n}", fail_on_regression=5, store=ledger.store) for n in requests
        )
        return sum(not gate.passed for gate in gates)

    assert failures("same") <= 1
    assert failures("slow") >= 19


@pytest.mark.parametrize(
    ("history", "ms", "status"),
    [
        pytest.param([1.0] * 10, 1.07, 1, id="a quiet series keeps the threshold"),
        pytest.param([1.0, 1.04, 0.97, 1.03, 0.96] * 2, 1.08, 0, id="a noisy one is allowed its noise"),
        pytest.param([2.0] * 8 + [1.0] * 3, 1.2, 1, id="the level is that since the last step"),
        pytest.param([2.0] * 9 + [1.0], 2.0, 1, id="undoing last night's gain fails"),
        pytest.param([1.0] * 9 + [2.0], 2.0, 0, id="last night's loss is not B's"),
        pytest.param([1.0] * 5 + [9.0] + [1.0] * 5, 1.2, 1, id="one bad night is no noise"),
    ],
)
def test_b_is_held_to_the_level_and_noise_of_a_history(ledger, history, ms, status):
    nights(ledger, wobbling(*history), collection="main")
    measured(ledger, "pr", {"scan": ms})
    assert ledger.cli("compare", "main", "pr", *GATE).status == status


def test_a_named_commit_has_the_commits_before_it_as_its_history(ledger):
    nights(ledger, wobbling(*[1.0] * 7, *[5.0] * 3), collection="main")
    measured(ledger, "pr", {"scan": 1.0})
    [figure] = ledger.cli("compare", f"main@{commit(7)}", "pr", "--json").json["pairs"][0]["figures"]
    assert (figure["points"], figure["usual"]) == (7, pytest.approx(1_000_300))


@pytest.mark.parametrize(("levels", "found"), [((1, 1.03, 1.06, 1.09), [9]), ((1, 1.022, 1.045), [])])
def test_small_steps_fail_once_they_add_up_to_more_than_the_threshold(ledger, levels, found):
    nights(ledger, [{"scan": ms + night % 2 / 1e4} for ms in levels for night in range(6)])
    result = ledger.cli("regressions", "--fail-on-regression", "5", "--json")
    failing = [step for step in result.json["steps"] if step["regression"]]
    assert ([round(step["worse_percent"]) for step in failing], result.status) == (found, len(found))
    assert [(step["last_good_commit"], step["first_bad_commit"]) for step in failing] == [
        (commit(6), commit(19))
    ] * len(found)
