"""A store written by a release opens, whole, in every later one. These archives are never made anew.

format-1.zip holds an upstream with its history, a run folder that grew, a table that was corrected into
another collection, a tuning pick, a refused file and a removed one. format-2.zip has the same kinds, and also
several segments, a log stored by its gains, a sweep with no bundles, a mapping, samples and a snapshot.
format-3.zip is that store migrated, with answered tables, a workbook, a log, recorded results and an erasure.
"""

import errno
import json
import math
import shutil
import signal
import zipfile
from functools import cache
from pathlib import Path

import msgspec
import polars as pl
import pytest

import pipeline
from pipeline.ingestion.admit import identified
from pipeline.store import receipts
from pipeline.store.columns import TABLES
from tests.support.doomed import doomed
from tests.support.ledger import Ledger
from tests.support.repository import sample_repository
from tests.support.results import baseline, files_below, read

pytestmark = pytest.mark.long

ROWS = {
    "format-1.zip": {"runs": 16, "measurements": 14, "inputs": 10, "rejects": 3, "tuning_picks": 1},
    "format-2.zip": {
        "resources": 212,
        "implementations": 26,
        "runs": 274,
        "measurements": 20,
        "samples": 6,
        "rejects": 3,
        "withdrawals": 4,
        "tuning_picks": 3,
        "inputs": 16,
        "workloads": 148,
        "environments": 5,
    },
}
RESOURCE_TABLES = ("resources", "implementations", "workloads", "environments")
ANY_QUESTION = ["query", "SELECT 1"]
of_format_1 = pytest.mark.parametrize("released", ["format-1.zip"], indirect=True)
of_format_2 = pytest.mark.parametrize("released", ["format-2.zip"], indirect=True)


def unpack(name, ledger):
    with zipfile.ZipFile(Path(__file__).with_name(name)) as archive:
        archive.extractall(ledger.store)


@pytest.fixture(params=ROWS)
def released(request, ledger):
    unpack(request.param, ledger)
    tables = {
        name: pl.read_parquet(ledger.store / f"tables/{name}/*.parquet") for name in ROWS[request.param]
    }
    assert {name: len(rows) for name, rows in tables.items()} == ROWS[request.param]
    if request.param == "format-1.zip":
        # The migration flags what its evaluations assumed, and gives its tables the mapping that they lacked.
        assumed = pl.col("flags").list.concat(pl.lit(["precision_assumed", "timer_assumed"])).list.sort()
        flags = pl.when(source="kernelbench-eval").then(assumed).otherwise("flags")
        tables["runs"], tables["inputs"] = (
            tables["runs"].with_columns(flags),
            tables["inputs"].drop("context"),
        )
    else:
        # The catalogue gives a floor to runs that had none.
        tables["runs"] = tables["runs"].drop("floor_ns")
        # A table's mapping gains what was looked up from its fields' names.
        tables["inputs"] = tables["inputs"].drop("context")
    return tables


def holds_all_of(ledger, tables):
    """Later versions may add columns, but every released one keeps its values."""
    return all(
        sorted(map(str, ledger.table(name).select(rows.columns).rows())) == sorted(map(str, rows.rows()))
        for name, rows in tables.items()
    )


def test_it_opens_whole_and_rebuilds_to_the_same_rows(ledger, released):
    assert (holds_all_of(ledger, released), ledger.faults()) == (True, [])
    assert ledger.cli("rebuild").status == 0
    assert (holds_all_of(ledger, released), ledger.faults()) == (True, [])


def test_it_knows_its_measurements_again_and_takes_new_writes(ledger, released):
    assert ledger.sync(sample_repository(ledger.folder / "upstream").path, history=True).added == 0
    assert ledger.ingest(ledger.write("lab/baseline_time_torch.json", baseline(2))).added == 2
    assert ledger.cli("remove", "--collection", "search").status == 0
    assert (len(ledger.table()), ledger.faults()) == (len(released["runs"]) + 2 - 3, [])


def test_a_dry_run_and_a_wrong_command_change_no_byte(ledger, released):
    file, before = ledger.write("lab/a.json", baseline()), files_below(ledger.store)
    assert ledger.cli("ingest", file, "--dry-run").status == 0
    assert ledger.cli("ingest", file, "--set", "colour=red").status == 2
    assert files_below(ledger.store) == before


@pytest.mark.parametrize(
    "command",
    [["query", "FROM runs"], ["remove", "--collection", "search"], ["rebuild"], ["ingest", "{file}"]],
)
def test_the_first_command_migrates_it_and_says_so_and_no_later_one_does(ledger, released, command):
    file = ledger.write("new/baseline_time_torch.json", baseline(2))
    first = ledger.forked(*(word.format(file=file) for word in command))
    assert (first.status, "Migrating" in first.err) == (0, True)
    assert json.loads((ledger.store / "raw/format.json").read_text()) == {
        "store": "kernel-ledger",
        "format": 3,
    }
    for name, table in TABLES.items():
        schemas = {tuple(pl.read_parquet_schema(file)) for file in ledger.store.glob(f"tables/{name}/*")}
        assert schemas == {tuple(table.schema.names)}
    before = files_below(ledger.store)
    assert (ledger.cli("query", "FROM runs").status, files_below(ledger.store)) == (0, before)


@pytest.fixture
def read_only(monkeypatch):
    """As root may write anywhere, permissions cannot make one."""

    def refuse(*_):
        raise PermissionError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr("os.fsync", refuse)


@of_format_2
def test_questions_read_a_read_only_one_as_it_is(ledger, released, read_only):
    counted = ledger.cli("query", "SELECT count(*) AS inputs, count(kept_rows) AS kept FROM inputs", "--json")
    assert (counted.status, counted.json) == (0, [{"inputs": 16, "kept": 0}])
    assert holds_all_of(ledger, released)
    assert ledger.cli("report", "-o", ledger.folder / "report.html").status == 0


@of_format_1
def test_a_read_only_one_of_format_1_is_refused_with_the_remedy(ledger, released, read_only):
    refused = ledger.cli("query", "FROM runs")
    assert (refused.status, "a copy that can be written to" in refused.err) == (1, True)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """For an archive: how many changes its migration makes, and how many inputs then have kept rows."""

    @cache
    def migrate(name):
        unpack(name, trial := Ledger(tmp_path_factory.mktemp("trial")))
        changes = int(doomed(trial, 0, ANY_QUESTION).stdout.split()[-1])
        return changes, trial.table("inputs")["kept_rows"].count()

    return migrate


@pytest.mark.parametrize("share", [0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99])
def test_a_migration_that_is_killed_loses_no_run_and_is_finished_by_the_next_command(
    ledger, released, share, undisturbed, request
):
    changes, kept = undisturbed(request.node.callspec.params["released"])
    assert doomed(ledger, math.ceil(share * changes), ANY_QUESTION).returncode == -signal.SIGKILL
    assert len(read(ledger.store, "runs", "run_digest")) == len(released["runs"])
    assert (holds_all_of(ledger, released), ledger.faults()) == (True, [])
    assert ledger.table("inputs")["kept_rows"].count() == kept


def test_its_tables_are_made_anew_from_raw_alone(ledger, released):
    shutil.rmtree(ledger.store / "tables")
    # The shared resources that only withdrawn runs used are not made again.
    remade = {name: rows for name, rows in released.items() if name not in RESOURCE_TABLES}
    remade["runs"] = remade["runs"].drop("flags", "manifest")  # today's reader notes what it assumes
    assert (holds_all_of(ledger, remade), ledger.faults()) == (True, [])


@of_format_1
def test_its_receipts_are_written_the_same_way_today(ledger, released):
    for path in ledger.store.glob("raw/log/*/*.json"):
        body = receipts.unseal(path.read_bytes())
        assert receipts.seal(body) == path.read_bytes()
        again = msgspec.json.encode(msgspec.json.decode(body, type=receipts.Receipt))
        for newer in (
            b',"counts_equal_rows":false',
            b',"modified_at":null,"copied_from":null,"moved":false,"repeats":null,"gain":null',
            b',"written_at":null,"kept_rows":null,"dated_once":false,"machine":null',
            b',"segments":{},"withdrawn_runs":{},"spans":{}',
        ):
            again = again.replace(newer, b"")
        assert again == body


@of_format_1
def test_its_inputs_get_the_same_ids_today(ledger, released):
    bodies = [receipts.unseal(path.read_bytes()) for path in ledger.store.glob("raw/log/*/*.json")]
    inputs = [each for body in bodies for each in msgspec.json.decode(body, type=receipts.Receipt).inputs]
    for source in inputs:
        as_admitted = msgspec.structs.replace(source.context, collection=source.settings.get("collection"))
        assert identified(msgspec.structs.replace(source, context=as_admitted), source.collection) == source
    assert len(inputs) > 10


@of_format_2
def test_its_snapshot_still_opens_and_gives_what_changed_since(ledger, released):
    assert pipeline.Ledger(ledger.store).at("v1").verify().faults == []
    changes = ledger.cli("changes", "--since", "v1", "--json").json
    assert (len(changes["added"]), len(changes["withdrawn"])) == (7, 2)


@of_format_2
def test_every_context_keeps_what_it_stated(ledger, released):
    def holds(new, old):
        return (
            all(key in new and holds(new[key], old[key]) for key in old)
            if isinstance(old, dict)
            else new == old
        )

    stored = pl.read_parquet(ledger.store / "tables/inputs/*.parquet").select("input_id", "context").rows()
    now = dict(ledger.table("inputs").select("input_id", "context").rows())
    assert all(holds(msgspec.json.decode(now[id]), msgspec.json.decode(context)) for id, context in stored)


@of_format_2
def test_a_collection_keeps_its_mapping_until_it_is_replaced(ledger, released):
    path = ledger.write("tonight/log.csv", "kernel,n,gpu,date,mean_ms\nnaive,8,L4,2027-01-01,1\n")
    assert "--set problem=" in ledger.ingest(path, collection="nightly", replace=True).errors[0]
    assert ledger.ingest(path, collection="nightly").added == 1
    assert ledger.table().filter(problem="naive")["collection"].to_list() == ["nightly"]


def test_a_store_of_format_3_opens_whole_and_is_made_anew_from_raw(ledger):
    unpack("format-3.zip", ledger)
    tables = {
        name: pl.read_parquet(ledger.store / f"tables/{name}/*.parquet") for name in ROWS["format-2.zip"]
    }
    assert (len(tables["runs"]), holds_all_of(ledger, tables), ledger.faults()) == (285, True, [])
    assert pipeline.Ledger(ledger.store).at("v2").verify().faults == []
    shutil.rmtree(ledger.store / "tables")
    assert ledger.cli("rebuild").status == 0
    remade = {name: rows for name, rows in tables.items() if name not in RESOURCE_TABLES}
    assert (holds_all_of(ledger, remade), ledger.faults()) == (True, [])
