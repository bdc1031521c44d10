import pytest

from tests.support.hand_made import holding, run
from tests.support.measured import baseline, evaluation, modules
from tests.support.repository import SCALE, RepositoryBuilder, problem, timing_file, timing_path

NUMBERS = range(1, 13)
ADVICE = "old probably timed older, smaller problems: 12 of its 12 runs"


@pytest.mark.parametrize(
    ("flags", "below", "total", "advised"),
    [
        (["problem_assumed"], 5, 100, 1),
        (["problem_assumed"], 4, 100, 0),
        (["problem_assumed"], 2, 2, 0),
        ([], 9, 9, 0),
    ],
)
def test_only_many_assumed_runs_below_the_floor_point_to_older_problems(flags, below, total, advised):
    runs = [run(problem_id=n, flags=flags + ["below_memory_floor"] * (n < below)) for n in range(total)]
    assert len(holding(*runs).compare("lab", "lab").to_dict()["advice"]) == advised


def test_a_collection_of_older_problems_gets_no_speedup_and_is_told_to_give_its_problems(ledger):
    upstream = RepositoryBuilder(ledger.folder / "upstream")
    upstream.commit({f"KernelBench/level1/{n}_Op.py": problem(2**14, 2**14) for n in NUMBERS})
    upstream.commit({timing_path(): timing_file({SCALE: 2.0})})
    ledger.sync(upstream.path)
    baseline(ledger, "old", dict.fromkeys(NUMBERS, 0.01))
    evaluation(ledger, "new", dict.fromkeys(NUMBERS, 2.0))
    score = ("score", "new", "--baseline", "old")
    for command in (score, ("compare", "old", "new")):
        refused = ledger.cli(*command)
        text = refused.out + refused.err
        assert refused.status == 1 and ADVICE in text and "--problems DIR" in text
    assert ledger.cli("compare", "old", "new", "--json").json["verdicts"]["incomparable"] == 12
    board = ledger.cli("leaderboard", "new", "--baseline", "old", "--json").json
    assert board["rows"][0]["fast_p"] is None and any(ADVICE in note for note in board["notes"])
    assert ledger.cli(*score, "--force", "--json").json["advice"][0].startswith(ADVICE)
    for command in ((*score, "--force"), ("compare", "old", "new")):
        text = ledger.cli(*command).out
        assert text.count("below_memory_floor") == 10 and "And 2 more " in text
        assert ledger.cli(*command, "--all").out.count("below_memory_floor") == 12

    baseline(ledger, "old", dict.fromkeys(NUMBERS, 0.01), problems=modules(ledger, NUMBERS))
    assert "the problem changed" in ledger.cli("score", "new", "--baseline", "old").err
