"""`kledger gate`, in a real git repository."""

import os

import numpy as np
import pytest

import pipeline
from tests.support.nights import table
from tests.support.repository import RepositoryBuilder, git

pytestmark = pytest.mark.long

USUAL = {"add": 1.0, "scan": 2.0, "norm": 3.0, "rope": 4.0}


class Project:
    def __init__(self, ledger):
        self.ledger, self.repo, self.changes = ledger, RepositoryBuilder(ledger.folder / "library"), 0
        self.checkout = self.repo.path

    def commit(self, **files):
        self.changes += 1
        self.repo.commit(
            {f"kernel{self.changes}.py": "code", ".gitignore": "results\n"}
            | {name.replace("_", "."): text for name, text in files.items()}
        )
        return self.head

    @property
    def head(self):
        return self.repo.git("rev-parse", "HEAD").strip()

    def gate(self, rows=USUAL, *flags, columns="mean_ms"):
        """Measures into a fresh folder, as a job would."""
        (folder := self.checkout / "results").mkdir(exist_ok=True)
        (folder / "times.csv").write_text(rows if isinstance(rows, str) else table(rows, columns))
        return self.ledger.cli("gate", folder, "--git", self.checkout, *flags)

    def on_main(self, *nights, **options):
        """Gives the last one's result."""
        return [self.commit() and self.gate(rows, **options) for rows in nights][-1]

    def on_branch(self, rows, *flags, start="main", files=None, **options):
        self.repo.git("checkout", "-qB", "change", start)
        self.commit(**files or {})
        result = self.gate(rows, *flags, **options)
        self.repo.git("checkout", "-q", "main")
        return result

    def as_pull_request(self, depth):
        """Checks out what GitHub does: a merge of the branch into main, detached."""
        self.repo.git("checkout", "-qB", "merged", "main")
        self.repo.git("merge", "-q", "--no-ff", "-m", "Merge", "change")
        self.checkout = self.ledger.folder / "runner"
        git(self.ledger.folder, "init", "-q", "runner")
        git(self.checkout, "fetch", "-q", f"--depth={depth}", f"file://{self.repo.path}", "merged")
        git(self.checkout, "checkout", "-q", "--detach", "FETCH_HEAD")


@pytest.fixture
def project(ledger):
    return Project(ledger)


def verdict(result):
    word = result.out.partition(":")[0]
    assert result.status == (word != "PASS"), result
    return word


def wobbling(nights, spread=0.005, seed=0, **levels):
    rng = np.random.default_rng(seed)
    return [
        {name: round(ms * rng.normal(1, spread), 5) for name, ms in (USUAL | levels).items()}
        for _ in range(nights)
    ]


def lines_to_add(result):
    return result.out[result.out.index("[gate]") :]


def test_with_no_history_it_records_and_passes(project):
    assert project.on_main(USUAL).out.startswith("PASS: recorded, with nothing to compare.")
    assert project.ledger.table().select("collection", "commit").unique().rows() == [("main", project.head)]


def test_history_on_another_gpu_is_none(project):
    project.on_main(USUAL)
    result = project.on_branch(table(USUAL | {"add": 9.0}).replace("L4", "H200"))
    assert result.out.startswith("PASS: recorded, with nothing to compare.")


def test_no_change_a_rerun_and_a_rebase_pass(project):
    assert verdict(project.on_main(USUAL, USUAL)) == verdict(project.gate(USUAL | {"add": 1.01})) == "PASS"
    assert verdict(project.on_branch(USUAL)) == "PASS"
    faster = USUAL | {"scan": 1.0}
    project.on_main(faster)
    project.repo.git("rebase", "-q", "main", "change")
    assert [verdict(project.gate(rows)) for rows in (faster, USUAL, faster)] == ["PASS", "FAIL", "PASS"]


@pytest.mark.parametrize(
    ("main_now", "own", "expected"), [(1.0, 2.0, "PASS"), (1.0, 2.5, "FAIL"), (4.0, 2.5, "FAIL")]
)
def test_a_branch_is_held_to_its_own_base_wherever_main_has_moved(project, main_now, own, expected):
    project.on_main(USUAL)
    base = project.head
    project.on_main(*[USUAL | {"scan": main_now}] * 2)
    result = project.on_branch(USUAL | {"scan": own}, start=base)
    assert (verdict(result), f"A: main@{base[:10]}" in result.out) == (expected, True)


@pytest.mark.parametrize("nights", [1, 8])
def test_on_main_the_commit_that_causes_a_step_fails_and_later_ones_name_it(project, nights):
    project.on_main(*wobbling(nights))
    first, *later = wobbling(3, seed=1, scan=2.6)
    assert verdict(project.on_main(first)) == verdict(project.gate(first)) == "FAIL"
    guilty = project.head
    for rows in later:
        result = project.on_main(rows)
        assert (
            verdict(result),
            "Standing from earlier commits: scan (+" in result.out,
            guilty[:10] in result.out,
        ) == ("PASS", True, True)


@pytest.mark.parametrize("host", [1.3, 1.6])
@pytest.mark.parametrize("nights", [3, 10])
def test_one_night_on_a_slow_host_hides_no_slow_change(project, nights, host):
    project.on_main(*wobbling(nights), {name: ms * host for name, ms in USUAL.items()})
    assert verdict(project.on_branch(USUAL | {"scan": 2.6})) != "PASS"
    assert verdict(project.on_branch(USUAL)) == "PASS"


def test_medians_are_judged_where_outliers_swamp_the_means(project):
    columns = "mean_ms,median_ms,std_ms,samples"
    project.on_main({"scan": "5.0,1.0,20,100"}, columns=columns)
    assert verdict(project.on_branch({"scan": "5.1,1.5,20,100"}, columns=columns)) == "FAIL"
    assert (
        verdict(project.on_branch({"scan": "5.1,1.5,20,100"}, "--statistic", "mean", columns=columns))
        == "CANNOT JUDGE"
    )


def test_noise_that_could_hide_twice_the_threshold_gives_no_verdict(project):
    project.on_main(*wobbling(10, spread=0.2))
    result = project.on_branch(USUAL)
    assert (verdict(result), "raise the threshold" in " ".join(result.out.split())) == ("CANNOT JUDGE", True)


WITHOUT_SCAN = {name: ms for name, ms in USUAL.items() if name != "scan"}
FAULTS = {"missing": WITHOUT_SCAN, "suspect": USUAL | {"scan": 0.000002}, "failing": USUAL | {"scan": None}}


@pytest.mark.parametrize("rows", [*FAULTS.values(), USUAL | {"new": None}], ids=[*FAULTS, "new and failing"])
def test_a_missing_suspect_or_failing_row_fails(project, rows):
    project.on_main(USUAL)
    assert verdict(project.on_branch(rows)) == "FAIL"


@pytest.mark.parametrize("rows", FAULTS.values(), ids=FAULTS)
def test_an_incomplete_run_never_becomes_the_reference(project, rows):
    assert verdict(project.on_main(USUAL, rows)) == "FAIL"
    assert [verdict(project.on_branch(USUAL | {"scan": ms})) for ms in (2.0, 2.6)] == ["PASS", "FAIL"]


def test_a_rerun_that_lost_a_row_fails(project):
    project.on_main(USUAL, USUAL)
    assert verdict(project.gate({name: ms + 0.001 for name, ms in WITHOUT_SCAN.items()})) == "FAIL"


@pytest.mark.parametrize("measured_before", [False, True])
def test_an_empty_or_absent_folder_fails(project, measured_before):
    project.commit()
    if measured_before:
        project.gate()
    (empty := project.ledger.folder / "empty").mkdir()
    assert [
        verdict(project.ledger.cli("gate", folder, "--git", project.checkout))
        for folder in (empty, empty / "absent")
    ] == ["FAIL"] * 2


def test_a_file_that_was_not_measured_again_does_not_pass_for_the_new_commit(project):
    project.on_main(USUAL)
    old = project.head
    project.commit()
    assert (
        verdict(project.ledger.cli("gate", project.checkout / "results", "--git", project.checkout)) == "FAIL"
    )
    assert set(project.ledger.table()["commit"]) == {old}


def test_a_file_that_cannot_be_read_fails(project):
    project.on_main(USUAL)
    project.ledger.write("library/results/more.json", '{"cut": ')
    assert verdict(project.on_branch(USUAL)) == "FAIL"


def test_a_row_that_already_fails_at_the_base_is_named_and_no_failure(project):
    project.on_main(USUAL, USUAL | {"scan": None})
    result = project.on_branch(USUAL | {"scan": None})
    assert (verdict(result), "Already failing in A: scan." in result.out) == ("PASS", True)


def test_a_parameter_that_keeps_a_row_from_pairing_is_named(project):
    project.on_main({"scan": "2.0,4096"}, columns="mean_ms,n")
    result = project.on_branch({"scan": "2.0,0"}, columns="mean_ms,n")
    assert (verdict(result), "another n" in result.err) == ("FAIL", True)


def test_the_lines_that_it_prints_accept_one_step_and_no_more(project):
    project.on_main(*wobbling(2))
    slower = USUAL | {"scan": 2.5}
    intent = {"kledger_toml": lines_to_add(project.on_branch(slower))}
    project.on_main(USUAL)
    assert [verdict(project.on_branch(rows, files=intent)) for rows in (USUAL | {"scan": 3.0}, slower)] == [
        "FAIL",
        "PASS",
    ]
    project.repo.git("merge", "-q", "--no-ff", "-m", "Merge", "change")
    assert verdict(project.gate(slower)) == verdict(project.on_main(slower)) == "PASS"
    assert verdict(project.on_branch(USUAL | {"scan": 2.9})) == "FAIL"


def test_a_renamed_benchmark_keeps_its_history(project):
    project.on_main(USUAL)
    renamed = WITHOUT_SCAN | {"prefix_sum": 2.0}
    intent = {"kledger_toml": lines_to_add(project.on_branch(renamed))}
    assert 'renamed = { "scan" = "prefix_sum" }' in intent["kledger_toml"]
    assert [verdict(project.on_branch(renamed | {"prefix_sum": ms}, files=intent)) for ms in (2.0, 2.5)] == [
        "PASS",
        "FAIL",
    ]


def test_a_retired_benchmark_is_not_missed(project):
    intent = lines_to_add(project.on_main(USUAL, WITHOUT_SCAN))
    project.commit(kledger_toml=intent)
    assert (intent.split(), verdict(project.gate(WITHOUT_SCAN))) == (
        ["[gate]", "retired", "=", '["scan"]'],
        "PASS",
    )


def test_kledger_toml_sets_the_threshold(project):
    project.on_main(USUAL)
    assert (
        verdict(project.on_branch(USUAL | {"scan": 2.3}, files={"kledger_toml": "[gate]\nthreshold = 20"}))
        == "PASS"
    )
    wrong = project.on_branch(USUAL, files={"kledger_toml": "[gate]\ntreshold = 20"})
    assert (wrong.status, "treshold" in wrong.err) == (2, True)


def test_a_baselines_rows_fail_nothing_and_show_that_the_host_moved(project):
    def rows(own, torch):
        return f"op,impl,gpu,mean_ms\nscan,mine,NVIDIA L4,{own}\nscan,torch,NVIDIA L4,{torch}\n"

    project.on_main(rows(1.0, 2.0))
    assert verdict(project.on_branch(rows(1.0, 3.0))) == "PASS"
    both = project.on_branch(rows(1.5, 3.0))
    assert (verdict(both), "the host's speed probably changed" in both.out) == ("FAIL", True)


def test_a_dirty_checkout_is_held_to_its_commit_and_joins_no_history(project):
    project.on_main(USUAL)
    (project.checkout / "kernel1.py").write_text("an experiment")
    assert verdict(project.gate(USUAL | {"scan": 9.0})) == "FAIL"
    (project.checkout / "kernel1.py").write_text("a better one")
    assert verdict(project.gate(USUAL | {"scan": 1.0})) == "PASS"
    project.repo.git("checkout", "-q", ".")
    assert verdict(project.on_branch(USUAL)) == "PASS"
    assert project.ledger.table().filter(collection="main").height == len(USUAL)


def test_an_unmeasured_base_gives_way_to_its_nearest_measured_ancestor_by_name(project):
    project.on_main(USUAL)
    measured, skipped = project.head, project.commit()
    result = project.on_branch(USUAL | {"scan": 2.5})
    assert (
        verdict(result),
        f"The base, {skipped[:10]}, was never" in result.out,
        f"A: main@{measured[:10]}" in result.out,
    ) == ("FAIL", True, True)


def test_base_chooses_another_commit(project):
    project.on_main(USUAL | {"scan": 1.0})
    first = project.head
    project.on_main(USUAL)
    assert [verdict(project.on_branch(USUAL, *flags)) for flags in ((), ("--base", first[:8]))] == [
        "PASS",
        "FAIL",
    ]


@pytest.mark.parametrize(("ms", "expected"), [(2.0, "PASS"), (2.5, "FAIL")])
def test_a_merge_commit_at_depth_one_is_held_to_its_first_parent(project, ms, expected):
    project.on_main(USUAL | {"scan": 4.0})
    project.on_branch(USUAL | {"scan": 4.0})
    project.on_main(USUAL)
    project.as_pull_request(depth=1)
    assert verdict(project.gate(USUAL | {"scan": ms})) == expected


def test_a_shallow_clone_whose_base_was_never_measured_gives_no_verdict(project):
    project.on_main(USUAL)
    project.on_branch(USUAL)
    project.commit()
    project.as_pull_request(depth=1)
    result = project.gate(USUAL | {"scan": 9.0})
    assert (verdict(result), "fetch-depth: 0" in result.err) == ("CANNOT JUDGE", True)


def test_where_the_files_name_no_gpu_it_records_this_machines(project, monkeypatch):
    project.ledger.write("bin/nvidia-smi", "#!/bin/sh\necho NVIDIA H200\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{project.ledger.folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
    project.ledger.write("library/results/named.csv", table({"add": 1.0}))
    assert project.on_main("kernel,mean_ms\nscan,2\n").err == ""
    assert dict(project.ledger.table().select("problem", "gpu").rows()) == {
        "scan": "NVIDIA H200",
        "add": "NVIDIA L4",
    }


def test_outside_a_checkout_nothing_is_stored(ledger):
    result = ledger.cli("gate", ledger.write("results/times.csv", table(USUAL)), "--git", ledger.folder)
    assert (result.status, "not a git checkout" in result.err, ledger.store.exists()) == (2, True, False)


def test_python_gives_what_the_command_prints(project):
    project.on_main(USUAL)
    printed = project.on_main(USUAL | {"scan": 2.5}) and project.gate(USUAL | {"scan": 2.5}, "--json").json
    gated = pipeline.gate(project.checkout / "results", git=project.checkout, store=project.ledger.store)
    assert (gated.passed, gated.verdict, gated.to_dict()) == (False, "fail", printed)


def test_git_ignores_a_new_store_but_not_a_dataset_or_a_folder_of_the_users(ledger):
    (project := Project(ledger)).commit()
    ledger.store = project.checkout / "data/store"
    assert project.gate().status == 0
    assert ledger.cli("snapshot", "v1").status == 0
    assert (project.repo.git("status", "--porcelain"), ledger.faults()) == ("", [])

    assert ledger.cli("export", "--format", "dataset", "-o", project.checkout / "dataset").status == 0
    notes = ledger.write("library/mixed/notes.txt", "mine")
    pipeline.Ledger(notes.parent).create()
    untracked = project.repo.git("status", "--porcelain", "-uall")
    assert "dataset/README.md" in untracked and "mixed/notes.txt" in untracked


def test_the_tally_counts_as_the_verdict_does(ledger):
    (project := Project(ledger)).on_main(USUAL)
    result = project.on_branch({"add": 1.5, "scan": 2.02, "norm": 2.97, "rope": 2.0})
    assert result.out.startswith("FAIL: 1 regression over 5%")
    assert "4 pairs: 1 regressed, 1 faster, 2 within the threshold or the noise." in result.out


def test_a_path_that_is_not_there_is_named_as_it_was_typed(ledger, monkeypatch):
    (project := Project(ledger)).commit()
    monkeypatch.chdir(project.checkout)
    assert "\nnope: there is no such file" in ledger.cli("gate", "nope").out
