"""Home folders and credentials stay out of all that is made to be passed on."""

import os
import zipfile
from pathlib import Path

import pytest

import pipeline
from pipeline.readers import readers
from tests.support.ledger import Ledger
from tests.support.planting import HOME, PASSWORD, SAMPLES, TOKEN, planted, traces
from tests.support.results import baseline, held, read, sweep

PLANTS = int(os.environ.get("PLANTS", "12"))  # files of each format
SEED = int(os.environ.get("SEED", "0"))
TABLE = f"op,gpu,rows,mean_ms\n{HOME}/k.py,NVIDIA L4,8,1.5\n"


def passed_on(ledger):
    """Makes one of each, and gives the private text in them."""
    out = ledger.folder / "out"
    for command in (
        ["snapshot", "v1"],
        ["export", "--format", "dataset", "-o", out / "dataset"],
        ["export", "-o", out / "bundles"],
        ["export", "-o", out / "frozen-bundles", "--snapshot", "v1"],
        ["report", "-o", out / "report.html"],
    ):
        out.mkdir(exist_ok=True)
        assert ledger.cli(*command).status == 0, command
    for bundles in ("bundles", "frozen-bundles"):
        other = Ledger(ledger.folder, store=ledger.folder / f"{bundles}-store")
        assert (other.ingest(out / bundles).errors, other.rows("rejects")) == ([], [])
    return "\n".join(traces(ledger.store / "snapshots") + traces(out))


def test_what_is_planted_in_every_format_is_in_nothing_that_is_passed_on(ledger):
    assert SAMPLES.keys() == readers().keys() - {"aiconfigurator", "aiter", "kernelbench"}  # only fetched
    for format, (name, text) in SAMPLES.items():
        copies = enumerate([text, *planted(text, PLANTS, SEED)])
        files = [ledger.write(f"{HOME[1:]}/{format}/{number}/{name}", copy) for number, copy in copies]
        options = {"format": format, "settings": {"collection": format}, "columns": {"*": "parameter"}}
        summary = pipeline.ingest(files, store=ledger.store, **options)
        assert summary.added + summary.picks > 0, format
    ledger.ingest(removed := ledger.write(f"{HOME[1:]}/old/times.csv", TABLE))
    ledger.cli("remove", removed)
    assert traces(ledger.store / "raw")
    assert passed_on(ledger) == ""
    assert ledger.faults() == []


def test_a_new_run_has_no_private_text_in_its_digest_or_its_bundle(ledger):
    settings = {"label.source": f"{HOME}/run.sh", "label.hf_token": PASSWORD, "branch": TOKEN}
    ledger.ingest(ledger.write("lab/times.csv", TABLE), **settings)
    ((labels, branch, name),) = held(ledger, "labels", "branch", "problem")
    assert (labels, branch, name) == ({"source": "~/run.sh", "hf_token": "[hidden]"}, "[hidden]", "~/k.py")
    assert traces(ledger.store / "bundles") == traces(ledger.store / "tables/runs") == []


def test_no_collection_is_named_after_a_home_folder_or_a_token(ledger):
    for number, folder in enumerate([HOME[1:], "lab", f"{HOME[1:]}/lab"], 1):
        ledger.ingest(ledger.write(f"{folder}/times.csv", sweep(1, number)))
    assert ledger.ingest(ledger.write(f"{HOME[1:]}/cut.json", "{")).errors
    for number, name in enumerate([f"{HOME}/run", "/home/link/run", TOKEN], 4):
        ledger.ingest(ledger.write(f"set/{number}.csv", sweep(1, number)), collection=name)
    collections = set(ledger.table()["collection"])
    assert (len(collections), collections > {"home", "lab"}) == (6, True)
    assert passed_on(ledger) == ""


def test_the_store_itself_keeps_the_paths_that_remove_needs(ledger):
    ledger.ingest(file := ledger.write(f"{HOME[1:]}/lab/baseline_time_torch.json", baseline()))
    ledger.cli("snapshot", "v1")
    frozen = pipeline.table("inputs", store=ledger.store, snapshot="v1").collect()
    assert (ledger.table("inputs")["origin"][0], frozen["origin"][0]) == (str(file), f"~/lab/{file.name}")


@pytest.fixture
def earlier(ledger):
    """The digests in a store of f552598's. It has a log that grew, and a table with a token."""
    with zipfile.ZipFile(Path(__file__).with_name("private-text.zip")) as archive:
        archive.extractall(ledger.store)
    return sorted(read(ledger.store, "runs", "run_digest"))


def test_an_upgrade_changes_no_digest_and_what_is_passed_on_is_clean_all_the_same(ledger, earlier):
    assert held(ledger, "run_digest") == earlier
    assert traces(ledger.store / "tables/runs")
    assert passed_on(ledger) == ""


def test_after_an_upgrade_replace_and_erase_take_private_text_out_of_the_runs(ledger, earlier):
    log = ledger.write("lab/times.csv", f"{TABLE}plain,NVIDIA L4,8,2.5\n".replace("op,", "kernel,"))
    ledger.ingest(log)  # which has moved here
    assert ledger.cli("ingest", log, "--replace", "--column", "kernel=problem").status == 0
    assert ledger.cli("remove", "--collection", "env", "--erase").status == 0
    assert held(ledger, "problem") == [("plain",), ("~/k.py",)]
    assert [trace for trace in traces(ledger.store) if PASSWORD in trace] == []


def test_no_snapshot_is_made_of_a_collection_whose_stored_name_holds_a_credential(ledger, monkeypatch):
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("pipeline.records.context.name_without_private", str)
        ledger.ingest(ledger.write("a/times.csv", "op,mean_ms\nadd,1\n"), collection=TOKEN)
    ledger.ingest(ledger.write("lab/times.csv", "op,mean_ms\nadd,2\n"))
    refused = ledger.cli("snapshot", "v1")
    assert (refused.status, "holds a credential" in refused.err) == (1, True)
    assert ledger.cli("snapshot", "v1", "--collection", "lab").status == 0
    assert traces(ledger.store / "snapshots") == []
