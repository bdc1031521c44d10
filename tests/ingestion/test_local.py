import gzip
import json
import os
import pickle
import re
from datetime import UTC, datetime

import polars as pl
import pytest

import pipeline
from pipeline.errors import MAX_FILE_BYTES
from tests.support.repository import RepositoryBuilder, problem
from tests.support.results import GPU, baseline, evaluation, files_below, snapshot, timeless

FILE = "lab/baseline_time_torch.json"


def test_the_api_ingests_a_path_and_gives_a_lazy_table(ledger):
    summary = pipeline.ingest(str(ledger.write(FILE, baseline())), store=ledger.store)
    runs = pipeline.table("runs", store=ledger.store)
    assert (summary.added, summary.errors, type(runs)) == (3, [], pl.LazyFrame)
    assert runs.select("collection", "gpu", "latency_ns").collect().row(0) == ("lab", GPU, 1_000_000)


def test_the_same_file_again_changes_no_byte(ledger):
    file = ledger.write(FILE, baseline() | {"level2": {"1_Op.py": None}})
    ledger.ingest(file)
    before = files_below(ledger.store)
    os.utime(file, (1e9, 1e9))
    again = ledger.ingest(file)
    assert (again.added, again.known, again.rejected) == (0, 3, {"no_measurement": 1})
    assert files_below(ledger.store) == before


def test_a_file_that_grew_adds_only_its_new_entries(ledger):
    ledger.ingest(ledger.write(FILE, baseline(3)))
    first = ledger.table()["run_digest"].to_list()
    grown = ledger.ingest(ledger.write(FILE, baseline(5)))
    assert (grown.added, grown.known) == (2, 3)
    assert ledger.table()["run_digest"].to_list()[:3] == first
    assert ledger.faults() == []


def test_a_folder_skips_what_is_no_result_and_keeps_no_copy(ledger):
    ledger.write(FILE, baseline())
    others = {
        "lab/train.py": "SECRET = 1\n",
        "lab/settings.json": {"api_key": "SECRET"},
        "lab/state.pkl": pickle.dumps("SECRET"),
        "lab/id_ed25519": "-----BEGIN KEY-----\nSECRET\n",
        "lab/.env": "TOKEN=SECRET\n",
        "lab/empty.log": "",
    }
    for name, content in others.items():
        ledger.write(name, content)
    os.mkfifo(ledger.folder / "lab/pipe")
    (ledger.folder / "lab/loop").symlink_to(ledger.folder / "lab")
    summary = ledger.ingest(ledger.folder / "lab")
    assert (summary.added, len(summary.skipped), summary.errors) == (3, 7, [])
    assert not any(b"SECRET" in data for data in files_below(ledger.store).values())


def test_a_store_inside_the_folder_is_not_taken_for_results(ledger):
    ledger.write(FILE, baseline())
    ledger.ingest(ledger.folder)
    again = ledger.ingest(ledger.folder)
    assert (len(again.files), again.skipped) == (1, [])


def test_a_named_file_that_is_no_result_says_why_and_is_not_kept(ledger):
    result = ledger.cli(
        "ingest", ledger.write("key.json", {"api_key": "SECRET"}), ledger.folder / "absent.csv"
    )
    assert result.status == 1
    assert "key.json: it is in none of the known formats" in result.err
    assert "absent.csv: there is no such file" in result.err
    assert not any(b"SECRET" in data for data in files_below(ledger.store).values())


@pytest.mark.parametrize(
    ("content", "reason", "words"),
    [
        (json.dumps(baseline(), indent=1)[:150], "truncated", "at line"),
        ("", "empty", "is empty"),
        (bytes(range(256)), "binary", "is binary"),
        ("[" * 100_000, "too_deep", "nested more than"),
        (gzip.compress(json.dumps(baseline()).encode())[:-12], "truncated", "cut off"),
        (None, "too_large", "over the limit"),
    ],
    ids=["cut", "empty", "binary", "deep", "cut-gzip", "large"],
)
@pytest.mark.parametrize("named", [True, False])
def test_a_damaged_file_is_an_error_that_costs_no_other(ledger, content, reason, words, named):
    good, bad = ledger.write(FILE, baseline()), ledger.write("lab/bad.json", content or "")
    if content is None:
        os.truncate(bad, MAX_FILE_BYTES + 1)
    result = ledger.cli("ingest", *([bad, good] if named else [good.parent]))
    assert (result.status, f"{bad}: " in result.err, words in result.err) == (1, True, True)
    assert [(row["reason"], row["position"]) for row in ledger.rows("rejects")] == [(reason, None)]
    assert (len(ledger.table()), ledger.faults()) == (3, [])


def test_a_refusal_goes_once_the_file_can_be_read(ledger):
    file = ledger.write("run/eval_results.json", evaluation())
    assert "--set level=" in ledger.ingest(file).errors[0]
    assert ledger.ingest(file, level=2, collection="elsewhere").added == 3
    assert (ledger.rows("rejects"), len(ledger.rows("inputs"))) == ([], 1)


def test_rejects_exit_0_unless_strict(ledger):
    file = ledger.write(FILE, baseline() | {"level2": {"1_Op.py": {"mean": -4, "std": 1}}})
    plain = ledger.cli("ingest", file)
    assert (plain.status, "1 impossible_value" in plain.out) == (0, True)
    assert ledger.cli("ingest", file, "--strict").status == 1


def test_a_dry_run_tells_the_truth_and_writes_nothing(ledger):
    file = ledger.write(FILE, baseline())
    assert ledger.cli("ingest", file, "--dry-run", "--json").json["added"] == 3
    assert not ledger.store.exists()
    ledger.ingest(file)
    before = files_below(ledger.store)
    told = ledger.cli("ingest", ledger.write(FILE, baseline(5)), "--dry-run", "--json").json
    assert (told["added"], told["known"], files_below(ledger.store)) == (2, 3, before)


def test_set_wins_over_the_nearest_kledger_toml_which_wins_over_those_above(ledger):
    ledger.write("kledger.toml", 'precision = "fp16"\ncollection = "top"\ntimer = "host clock"\n')
    ledger.write("lab/kledger.toml", 'precision = "bfloat16"\ncollection = "near"\n')
    ledger.ingest(ledger.write(FILE, baseline(1)), collection="given")
    assert ledger.table().select("collection", "precision", "timer").row(0) == ("given", "bf16", "host_clock")


def test_a_wrong_kledger_toml_refuses_the_results_below_it_only(ledger):
    ledger.write("in/a/kledger.toml", 'gpus = "H100"\n')
    ledger.write("in/a/notes.txt", "no results here\n")
    for host in "ab":
        ledger.write(f"in/{host}/baseline_time_torch.json", baseline())
    summary = ledger.ingest(ledger.folder / "in")
    assert summary.added == 3
    assert ["kledger.toml" in error and '"gpus" is not a setting' in error for error in summary.errors] == [
        True
    ]


@pytest.mark.parametrize("option", ["--set=unit=days", "--set=colour=red", "--set=level", "--format=xml"])
def test_a_wrong_option_is_a_usage_error(ledger, option):
    assert ledger.cli("ingest", ledger.write(FILE, baseline()), option).status == 2
    assert not ledger.store.exists()


def test_what_an_entry_states_is_kept_and_the_user_is_told(ledger):
    result = ledger.cli("ingest", ledger.write(FILE, baseline()), "--set", "gpu=Tesla T4")
    assert f"gpu=Tesla T4 is not applied to entries that state {GPU}" in result.err
    assert set(ledger.table()["gpu"]) == {GPU}


def test_a_file_is_dated_by_its_commit_else_by_its_modification_time(ledger):
    repo = RepositoryBuilder(ledger.folder / "repo")
    sha = repo.commit(
        {f"{host}/baseline_time_torch.json": json.dumps(baseline(1)) for host in ("kept", "edited")}
    )
    os.utime(ledger.write("repo/edited/baseline_time_torch.json", baseline(1, 2.0)), (1e9, 1e9))
    ledger.ingest(repo.path)
    rows = {row["collection"]: row for row in ledger.rows()}
    assert rows["kept"]["observed_at"] == repo.dates[sha]
    assert rows["edited"]["observed_at"] == datetime.fromtimestamp(1e9, UTC)
    assert all("time_assumed" in row["flags"] for row in rows.values())


def test_modules_come_from_problems_then_the_checkout_then_upstream(ledger):
    upstream = RepositoryBuilder(ledger.folder / "upstream")
    timed = json.dumps(baseline(1))
    upstream.commit(
        {"KernelBench/level1/1_Op.py": problem(1), "results/timing/up/baseline_time_torch.json": timed}
    )
    ledger.ingest(ledger.write("early/baseline_time_torch.json", timed))
    ledger.sync(upstream.path)
    ledger.write("fork/KernelBench/level1/1_Op.py", problem(2))
    ledger.write("mine/level1/1_Op.py", problem(3))
    ledger.ingest(
        *(ledger.write(f"{host}/baseline_time_torch.json", timed) for host in ("late", "fork/inside"))
    )
    ledger.ingest(ledger.write("fork/given/baseline_time_torch.json", timed), problems=ledger.folder / "mine")
    found = {
        row["collection"]: (
            json.loads(row["parameters"] or "{}").get("rows"),
            set(row["flags"]) - {"time_assumed"},
        )
        for row in ledger.rows()
    }
    assert found == {
        "up": (1, set()),
        "early": (None, {"problem_unknown"}),
        "late": (1, {"problem_assumed"}),
        "inside": (2, set()),
        "given": (3, set()),
    }
    before = snapshot(ledger)
    ledger.cli("rebuild")
    assert snapshot(ledger) == before


def test_odd_file_names_are_stored_and_printed_harmlessly(ledger):
    name = os.fsdecode(b"l\xffb \x1b[31m/baseline_time_torch.json")
    result = ledger.cli("ingest", ledger.write(name, baseline()))
    assert (result.status, "\x1b" in result.out + result.err) == (0, False)
    assert (len(ledger.table()), ledger.faults()) == (3, [])


def test_worker_processes_give_the_same_rows(ledger):
    for number in range(20):
        ledger.write(f"in/level1_{number}/eval_results.json", evaluation(scale=number + 1))
    assert ledger.process("ingest", "in", "--workers", 2, "--json").json["added"] == 60
    parallel = timeless(ledger, ["runs", "resources", "measurements"])
    ledger.store = ledger.folder / "serial"
    ledger.ingest(ledger.folder / "in")
    assert timeless(ledger, ["runs", "resources", "measurements"]) == parallel


def test_a_format_is_not_forced_on_whatever_else_lies_in_a_folder(ledger):
    ledger.write("r/a.csv", "kernel,mean_ms\ncopy,1.5\n")
    ledger.write("r/id_ed25519", "SECRET\n")
    assert ledger.ingest(ledger.folder / "r", format="table").errors == []
    assert not any(b"SECRET" in data for data in files_below(ledger.store).values())


def test_a_spreadsheet_is_told_to_become_a_csv(ledger):
    assert "save it as CSV" in ledger.ingest(ledger.write("r/times.xlsx", b"PK\x03\x04\x14\x00")).errors[0]


def test_a_data_file_in_a_folder_that_is_not_read_is_named_and_fails_strict(ledger):
    ledger.write("runs/good.csv", "kernel,mean_ms\nadd,2\n")
    for name, text in {"README.md": "Results.\n", "run_config.json": "{}"}.items():
        ledger.write(f"runs/{name}", text)
    assert ledger.cli("ingest", ledger.folder / "runs", "--strict").status == 0
    for name, text in {"other.json": '{"a": 1}', "notes.txt": "add took 2.5 ms\n"}.items():
        ledger.write(f"runs/{name}", text)
    plain, strict = (ledger.cli("ingest", ledger.folder / "runs", *flags) for flags in ([], ["--strict"]))
    assert (plain.status, strict.status) == (0, 1)
    assert re.findall(r"(\w+\.\w+) is not read: it is in none", plain.err) == ["notes.txt", "other.json"]


def test_a_named_file_that_gives_no_run_exits_1(ledger):
    file = ledger.write("r/a.csv", "kernel,mean_ms\nadd,0\n")
    assert ledger.cli("ingest", file.parent).status == 0
    result = ledger.cli("ingest", file)
    assert (result.status, f"error: {file}: it gave no run (line 2" in result.err) == (1, True)


def test_the_summary_names_each_collection_however_many_files_there_are(ledger):
    for number in range(1, 23):
        ledger.write(f"in/{'ab'[number % 2]}/{number}.csv", f"kernel,mean_ms\nadd,{number}\n")
    lines = ledger.cli("ingest", ledger.folder / "in").out.splitlines()
    assert lines[:2] == ["11 runs added to collection a", "11 runs added to collection b"]
