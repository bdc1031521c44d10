import gzip
import shutil
import signal
from pathlib import Path

import dagster as dg
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from pipeline.dataset import writing
from pipeline.definitions import defs
from pipeline.ingestion import convert, public
from pipeline.orchestration import fetching, local
from pipeline.orchestration.resources import LedgerResource
from pipeline.sources.catalogs import CATALOGS
from pipeline.store.columns import TABLES
from tests.support.dagster_runs import RESULTS, failed_checks, failures, materialized
from tests.support.github import GitHubServer, spent_limit
from tests.support.public_gemms import add_own_gemms
from tests.support.repository import SCALE, SOFTMAX, timing_file
from tests.support.results import baseline, held

STAGES = ["fetched", "normalised", "validated", "tables", "bundles"]
OPTIONAL = {"gpu_benchmarks", "h100_samples", "liger_kernel", "kernelindex", "aiconfigurator", "aiter"}
SOURCES = {"tables", "local_files", *OPTIONAL}
SYSTEMS = {f"aiconfigurator_{system}" for system in CATALOGS["aiconfigurator"].parts}
DATA_CHECKS = {"schema", "digests", "references", "counts"}
DOWN = {"retry": False}


@pytest.fixture
def upstream(repo, monkeypatch):
    monkeypatch.setenv("KLEDGER_REPO", str(repo.path))


def test_the_asset_graph():
    graph = defs.resolve_asset_graph()
    nodes = {node.key.to_user_string(): node for node in graph.asset_nodes}
    assert {
        name: (node.group_name, {key.path[0] for key in node.parent_keys}) for name, node in nodes.items()
    } == {
        **{stage: ("kernelbench", set(STAGES[:index][-1:])) for index, stage in enumerate(STAGES)},
        **{source: ("sources", set()) for source in SOURCES - {"tables"}},
        **dict.fromkeys(SYSTEMS, ("aiconfigurator", set())),
        "aiconfigurator": ("aiconfigurator", SYSTEMS),
        "dataset": ("answers", {"runs"}),
        **dict.fromkeys(TABLES, ("ledger", SOURCES)),
        "report": ("answers", set(TABLES)),
    }
    assert all(node.description.startswith("One row per") and node.code_version for node in nodes.values())
    for name in SOURCES - {"tables"} | SYSTEMS | {"validated"}:
        assert {key.name for key in nodes[name].check_keys} >= DATA_CHECKS
    assert nodes["tables"].freshness_policy is not None


def test_each_stage_shows_its_rows_columns_and_a_preview_and_nothing_is_pickled(dagster, ledger, repo):
    run = dagster.run(fetched={"repo": str(repo.path), "history": True})
    assert (run.success, failed_checks(run)) == (True, {})
    shown = [dagster.shown(stage) for stage in STAGES]
    assert [each["dagster/row_count"] for each in shown] == [5, 12, 12, 12, 3]
    assert all(each["preview"].records and each["dagster/column_schema"].columns for each in shown)
    assert "H100_Modal" in (ledger.store / "report.html").read_text()
    assert [event for event in run.all_events if event.is_handled_output or event.is_loaded_input] == []


def test_the_figures_are_of_the_whole_table_on_every_run(dagster, ledger, upstream):
    dagster.materialize(*STAGES[:4])
    dagster.materialize("tables", "runs")
    for asset in ("tables", "runs"):
        shown = dagster.shown(asset)
        assert (shown["flagged"], shown["rejected"]) == ({"problem_changed": 4}, {"no_measurement": 1})
    assert (dagster.shown("tables")["runs added"], dagster.shown("tables")["dagster/row_count"]) == (0, 9)

    ledger.write("inbox/lab/baseline_time_torch.json", baseline())
    dagster.run("inbox_job")
    for name, table in TABLES.items():
        shown = dagster.shown(name)
        assert next(iter(shown.items())) == ("dagster/row_count", len(ledger.table(name)))
        assert [column.name for column in shown["dagster/column_schema"].columns] == table.schema.names
        assert list(Path(shown["path"]).glob("*.parquet"))
    assert (
        dagster.shown("runs")["dagster/row_count"],
        dagster.shown("runs")["rows gained since last time"],
    ) == (12, 3)


def test_a_data_version_changes_with_the_data_alone(dagster, ledger):
    def version():
        dagster.materialize("local_files", "runs")
        return dagster.instance.get_latest_materialization_event(
            dg.AssetKey("runs")
        ).asset_materialization.tags

    empty, again = version(), version()
    ledger.write("inbox/lab/baseline_time_torch.json", baseline())
    assert empty["dagster/data_version"] == again["dagster/data_version"] != version()["dagster/data_version"]


@pytest.mark.parametrize("asset", [*STAGES, "local_files", "runs", "dataset", "report"])
def test_an_asset_alone_leaves_a_new_store_sound_or_says_what_comes_first(dagster, ledger, upstream, asset):
    dagster.materialize(*STAGES[:3])
    shutil.rmtree(ledger.store)
    said = failures(dagster.materialize(asset))
    first = dict.fromkeys(STAGES[1:4], "Materialize fetched first") | {"bundles": "Materialize tables first"}
    assert [first[asset] in message for message in said.values()] == [True] * (asset in first)
    assert not ledger.store.exists() or (len(ledger.table()), ledger.faults()) == (0, [])


def test_the_stages_can_be_materialized_one_run_each(dagster, ledger, upstream):
    assert [materialized(dagster.materialize(stage)) for stage in STAGES] == [{stage} for stage in STAGES]
    assert (len(ledger.table()), ledger.faults()) == (9, [])


def test_a_stage_works_from_raw_in_a_store_that_the_command_line_filled(dagster, ledger, repo):
    ledger.cli("run", "--repo", repo.path)
    shutil.rmtree(ledger.store / "cache")
    assert [dagster.materialize(stage).success for stage in ("bundles", "validated", "tables")] == [True] * 3
    assert (dagster.shown("validated")["dagster/row_count"], ledger.faults()) == (9, [])


def rewritten(rows, old, new):
    manifests = pa.array([text.replace(old, new) for text in rows.runs["manifest"].to_pylist()])
    rows.runs = rows.runs.set_column(rows.runs.schema.get_field_index("manifest"), "manifest", manifests)


def without_its_protocol(rows):
    rows.shared_resources = rows.shared_resources.filter(
        pc.not_equal(rows.shared_resources["kind"], "BenchmarkProtocol")
    )


HARMS = {
    "schema": lambda rows: rewritten(rows, '"name":"', '"name":"K'),
    "digests": lambda rows: rewritten(rows, '"samples":100', '"samples":99'),
    "references": without_its_protocol,
    "counts": lambda rows: setattr(rows, "rejects", rows.rejects[:0]),
}


def make_faulty(monkeypatch, harm):
    """No input makes the builder err, so a fault in it is the one way to see these checks fail."""

    def faulty(*arguments, sound=convert.tabulate):
        for rows in (built := sound(*arguments)):
            harm(rows)
        return built

    monkeypatch.setattr(convert, "tabulate", faulty)


@pytest.mark.parametrize("check", HARMS)
def test_a_failed_check_stops_publication(ledger, repo, monkeypatch, check):
    make_faulty(monkeypatch, HARMS[check])
    result = ledger.cli("run", "--repo", repo.path)
    assert (result.status, result.err.count("error:"), f"the check {check} failed" in result.err) == (
        1,
        1,
        True,
    )
    assert (len(ledger.table()), list(ledger.store.glob("bundles/**/*.json"))) == (0, [])


@pytest.mark.parametrize("check", ["schema", "digests", "references"])
def test_a_sources_checks_read_the_store_and_fail_until_it_is_mended(dagster, ledger, monkeypatch, check):
    with monkeypatch.context() as patch:
        make_faulty(patch, HARMS[check])
        ledger.ingest(ledger.write("lab/baseline_time_torch.json", baseline()), bundles=False)
    for _ in range(2):
        assert list(failed_checks(dagster.materialize("local_files"))) == [f"local_files.{check}"]


def test_a_stored_resource_that_refers_to_a_missing_one_fails_the_check(dagster, ledger, monkeypatch):
    """Every resource that the runs themselves refer to is there."""
    missing = "sha256:" + "0" * 64

    def with_unknown_operation(rows):
        resources = rows.shared_resources
        manifests = pc.replace_substring_regex(
            resources["manifest"], r'("operationSpecDigest":")[^"]+', rf"\1{missing}"
        )
        place = resources.schema.get_field_index("manifest")
        rows.shared_resources = resources.set_column(place, "manifest", manifests)

    with monkeypatch.context() as patch:
        make_faulty(patch, with_unknown_operation)
        ledger.ingest(ledger.write("lab/baseline_time_torch.json", baseline()), bundles=False)
    faults = failed_checks(dagster.materialize("local_files"))
    assert faults["local_files.references"] == f"the resource {missing} is referred to, but missing"


def test_the_checks_cover_every_run_that_was_added_and_no_run_twice(dagster, ledger):
    def checked():
        results = dagster.materialize("local_files").get_asset_check_evaluations()
        return {each.metadata["runs checked"].value for each in results if each.check_name in DATA_CHECKS}

    for name in "ab":
        rows = "".join(f"{name},{n},{n}\n" for n in range(1, 16_001))
        ledger.write(f"inbox/lab/{name}.csv", f"kernel,n,mean_ms\n{rows}")
    assert checked() == {32_000}
    ledger.write("inbox/lab/c.csv", "kernel,mean_ms\nadd,2\n")
    assert checked() == {1}


def test_an_outage_fails_its_own_source_brings_no_samples_and_holds_up_no_other(dagster, ledger):
    ledger.write("inbox/lab/baseline_time_torch.json", baseline())
    dagster.due()
    run = dagster.run(fetched=DOWN, kernelindex=DOWN | {"enabled": True})
    assert set(failures(run)) == {"fetched", "kernelindex"}
    assert "launchpad" in failures(run)["fetched"] and "--" not in failures(run)["fetched"]
    assert [event for event in run.all_events if event.is_step_up_for_retry] == []
    assert (materialized(run), len(ledger.table())) == ({"local_files"}, 3)
    assert dagster.due() == RESULTS


def test_ctrl_c_during_the_fetch_ends_the_command_before_the_next_source(ledger, monkeypatch):
    ledger.write("inbox/lab/baseline_time_torch.json", baseline())
    monkeypatch.setattr(public, "fetch_kernelbench", lambda *_: signal.raise_signal(signal.SIGINT))
    result = ledger.cli("run", "--inbox", ledger.folder / "inbox")
    assert (result.status, len(ledger.table())) == (130, 0)


def test_a_check_that_is_run_by_itself_reads_every_run_and_writes_none(dagster, ledger):
    ledger.write("inbox/lab/baseline_time_torch.json", baseline())
    dagster.materialize("local_files")
    ledger.write("inbox/lab/more.csv", "kernel,mean_ms\nadd,2\n")
    selection = dg.AssetSelection.checks(dg.AssetCheckKey(dg.AssetKey("local_files"), "counts"))
    run = dg.materialize(
        [local.local_files],
        selection=selection,
        resources={"ledger": LedgerResource()},
        instance=dagster.instance,
    )
    (check,) = run.get_asset_check_evaluations()
    assert (check.metadata["runs checked"].value, materialized(run), len(ledger.table())) == (3, set(), 3)


def test_the_samples_come_when_asked_for_and_are_labelled(dagster, ledger, monkeypatch):
    monkeypatch.setattr(local, "SAMPLES", next(local.SAMPLES.rglob("*sweep*.json")))
    dagster.materialize("h100_samples", "local_files", "runs", "dataset")
    count = len(ledger.table())
    assert dagster.rows("h100_samples", "local_files") == [count, 0]
    assert [dagster.shown(asset)["of which samples"] for asset in ("runs", "dataset")] == [count] * 2


def test_the_fetch_is_retried_after_a_failure_that_may_pass_and_after_no_other(dagster, repo, monkeypatch):
    monkeypatch.setattr(fetching, "RETRY_AFTER_SECONDS", (0, 0, 0))
    with GitHubServer(repo.path) as server:
        server.use(monkeypatch).fail(*[503] * 4)
        run = dagster.materialize("fetched")
        assert (run.success, run.retry_attempts_for_node("fetched")) == (True, 1)
        run = dagster.materialize("fetched", fetched={"revision": "no-such-branch"})
        assert (run.success, run.retry_attempts_for_node("fetched")) == (False, 0)


def test_a_long_rate_limit_ends_the_run_and_says_when_to_try_again(dagster, repo, monkeypatch):
    with GitHubServer(repo.path) as server:
        server.use(monkeypatch).fail(spent_limit(50 * 60))
        run = dagster.materialize("fetched")
    assert (run.retry_attempts_for_node("fetched"), "50 minutes" in failures(run)["fetched"]) == (0, True)


def test_materialize_all_takes_no_optional_source_and_says_why(dagster, upstream):
    run = dagster.materialize()
    assert (run.success, materialized(run)) == (True, {*STAGES, "local_files", *RESULTS})
    said = {
        event.asset_key.path[0]: event.event_specific_data.asset_observation.description
        for event in run.get_asset_observation_events()
    }
    assert {asset for asset, text in said.items() if text.startswith("Not asked")} == OPTIONAL | SYSTEMS


def test_a_catalog_that_is_asked_for_by_name_has_its_runs_and_checks(dagster, repo, monkeypatch):
    header = "kernel_name,kernel_provider,metric_name,metric_unit,x_name,x_value,y_value_50,gpu_name\n"
    table = f"{CATALOGS['liger-kernel'].path}/all_benchmark_data.csv"
    repo.commit({table: f"{header}norm,liger,speed,ms,H,64,0.5,NVIDIA L4\n"})
    monkeypatch.setenv("KLEDGER_REPO_LIGER_KERNEL", str(repo.path))
    run = dagster.materialize("liger_kernel", "runs")
    assert {check.check_name for check in run.get_asset_check_evaluations() if check.passed} == {
        *DATA_CHECKS,
        "files_readable",
    }
    assert dagster.rows("liger_kernel", "runs") == [1, 1]
    assert ["time_assumed" in dagster.shown(asset)["flagged"] for asset in ("liger_kernel", "runs")] == [
        False
    ] * 2


def test_the_dataset_shows_its_tables_size_place_and_suspects(dagster, ledger):
    add_own_gemms(ledger)
    run, shown = dagster.materialize("dataset"), dagster.shown("dataset")
    assert {(each.check_name, each.passed) for each in run.get_asset_check_evaluations()} == {
        ("counts", True),
        ("bounds", True),
    }
    files = list((ledger.store / "dataset").glob("*/gpu=*/*.parquet"))
    assert (shown["path"], shown["bytes"]) == (
        f"{ledger.store}/dataset",
        sum(f.stat().st_size for f in files),
    )
    assert (shown["dagster/row_count"], shown["rows by table"]) == (5, {"gemm": 4, "other": 1})
    assert shown["suspects by reason"]["above_compute_peak"] == 1


def test_the_datasets_checks_fail_if_it_loses_a_row_or_an_impossible_time_is_unmarked(
    dagster, ledger, monkeypatch
):
    add_own_gemms(ledger)
    encode, shares = writing._encode_runs, writing._contributions
    monkeypatch.setattr(writing, "_encode_runs", lambda part, runs: encode(part, runs.head(3)))
    monkeypatch.setattr(writing, "_contributions", lambda runs: shares(runs.with_columns(suspect=False)))
    faults = failed_checks(dagster.materialize("dataset"))
    assert faults["dataset.counts"] == "gemm: it has 3 rows, and the store has 4 such runs."
    assert "1 runs are under their bound" in faults["dataset.bounds"]


def test_an_edited_figure_is_noticed_and_the_launchpad_can_withdraw_the_wrong_run(dagster, ledger):
    for time in (30, 3):
        ledger.write("inbox/lab/times.csv", f"kernel,mean_ms\nadd,2\nmul,{time}\n")
        faults = failed_checks(dagster.materialize("local_files"))
    assert 'replace: ["lab/times.csv"]' in faults["local_files.edits_settled"]
    assert (
        "Nothing was changed"
        in failures(dagster.materialize("local_files", local_files={"replace": ["x"]}))["local_files"]
    )
    assert failed_checks(dagster.materialize("local_files", local_files={"replace": ["lab/times.csv"]})) == {}
    assert sorted(ledger.table()["latency_ns"]) == [2_000_000, 3_000_000]


def test_a_log_that_grows_or_is_measured_again_is_no_edit(dagster, ledger):
    for rows in ("add,2\n", "add,2\nmul,3\n", "add,2.1\nmul,3.1\n"):
        ledger.write("inbox/lab/times.csv", f"kernel,mean_ms\n{rows}")
        assert failed_checks(dagster.materialize("local_files")) == {}
    assert [
        row.data["entries changed or gone"] for row in dagster.shown("local_files")["rewritten"].records
    ] == [2]


def test_mended_rows_and_deleted_files_no_longer_count_as_rejected(dagster, ledger):
    def rejected():
        dagster.materialize("local_files", "runs")
        return [dagster.shown(asset)["rejected"] for asset in ("local_files", "runs")]

    mended, deleted = (ledger.write(f"inbox/lab/{n}.csv", f"kernel,mean_ms\n{n},2\nmul,0\n") for n in "ab")
    assert rejected() == [{"impossible_value": 2}] * 2
    mended.write_text("kernel,mean_ms\na,2\nmul,3\n")
    deleted.unlink()
    assert rejected() == [{}, {}]


def test_inbox_files_that_are_not_taken_are_named_until_they_are_gone(dagster, ledger):
    files = {
        "cut.json": '{"level1": {"1_',
        "results.tar.gz": gzip.compress(b"packed"),
        "misspelt.csv": "kernel,tme\nadd,2\n",
        "rejected.csv": "kernel,mean_ms\nadd,0\n",
        "unitless.csv": "kernel,mean\nadd,2\n",
    }
    for name, text in (files | {"good.csv": "kernel,mean_ms\nadd,2\n"}).items():
        ledger.write(f"inbox/lab/{name}", text)
    run = dagster.materialize("local_files")
    faults = failed_checks(run)
    assert (run.success, len(ledger.table())) == (True, 1)
    assert {
        Path(line.partition(": ")[0]).name for line in faults["local_files.files_readable"].splitlines()
    } == set(files)
    assert "rejected.csv: line 2: " in faults["local_files.entries_usable"]
    listed = [record.data for record in dagster.shown("local_files")["not taken from the inbox"].records]
    assert ("line 2", "impossible_value") in [(row["position"], row["reason"]) for row in listed]
    assert 'unit = "ms" in a kledger.toml' in str(listed)
    assert "results.tar.gz: it is an archive. Unpack it" in faults["local_files.files_readable"]
    assert " --" not in str(listed) + str(faults)

    shutil.rmtree(ledger.folder / "inbox/lab")
    assert failed_checks(dagster.materialize("local_files")) == {}


@pytest.mark.parametrize("still_there", [True, False])
def test_a_file_stored_during_an_outage_gets_its_modules_when_upstream_arrives(
    dagster, ledger, repo, still_there
):
    for times in ({SCALE: 7.0}, {SCALE: 7.0, SOFTMAX: 8.0}):
        file = ledger.write("inbox/mine/baseline_time_torch.json", timing_file(times))
        dagster.materialize("local_files")
    before = ledger.table().select("measurement_key", "observed_at")
    if not still_there:
        file.unlink()
    dagster.materialize(*STAGES, fetched={"repo": str(repo.path)})
    assert ledger.table().filter(collection="mine").select(before.columns).equals(before)
    assert [flags for name, flags in held(ledger, "collection", "flags") if name == "mine"] == [
        ["problem_assumed", "time_assumed"]
    ] * 2
    dagster.materialize("local_files")
    assert dagster.shown("local_files")["this run"]["runs replaced"] == 0


def test_the_tables_and_the_report_are_red_for_an_incomplete_store(dagster, ledger):
    ledger.ingest(ledger.write("lab/baseline_time_torch.json", baseline()))
    for folder in ("raw/blobs", "tables"):
        shutil.rmtree(ledger.store / folder)
    assert "incomplete" in failures(dagster.run("report_job"))["runs.describe_runs"]


def test_a_files_name_stays_text_in_a_checks_description(dagster, ledger):
    ledger.write("inbox/![a](b) <i>.json", "{")
    (failed,) = (
        check
        for check in dagster.materialize("local_files").get_asset_check_evaluations()
        if not check.passed
    )
    assert r"!\[a](b) \<i>.json" in failed.description
