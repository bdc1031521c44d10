"""The UI in a real browser, and the daemon, on SQLite and on PostgreSQL.

Dagster takes a quarter of a minute to start, so the tests of `kledger ui` share one, and its store.
"""

import os
import re
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import dagster as dg
import psutil
import pytest

from pipeline.store.receipts import shard_of
from pipeline.store.store import Store
from tests.support.browser import chromium, visit
from tests.support.deployment import deployment
from tests.support.ledger import Ledger
from tests.support.public_gemms import three_systems
from tests.support.repository import sample_repository
from tests.support.results import baseline, read
from tests.support.servers import eventually, free_ports, need, running

pytestmark = pytest.mark.long

ASSETS = """{ assetNodes { assetKey { path } assetMaterializations(limit: 1) { runId } assetChecksOrError {
    ... on AssetChecks { checks { name executionForLatestMaterialization { status } } } } } }"""
FORCE = (
    """mutation { terminateRun(runId: "%s", terminatePolicy: MARK_AS_CANCELED_IMMEDIATELY) { __typename } }"""
)
SYNCED = """{ assetNodeOrError(assetKey: {path: ["aiconfigurator"]}) { ... on AssetNode { staleStatus } } }"""
STALLED = "Storing files: 0 of 2"
PATIENCE_MS = 90_000


@pytest.fixture(scope="module")
def shared():
    with ExitStack() as stack:
        yield SimpleNamespace(stack=stack, dagster=None, browser=stack.enter_context(chromium()))


@pytest.fixture
def ui(shared, _isolated, tmp_path_factory):
    """Started by the first test that needs it, so that it has a test's environment."""
    if shared.dagster is None or shared.dagster.process.poll() is not None:
        shared.ledger = ledger = Ledger(tmp_path_factory.mktemp("ui"))
        clones = {
            "KLEDGER_REPO": ledger.folder / "upstream",
            "KLEDGER_REPO_AICONFIGURATOR": three_systems(ledger.folder / "aiconfigurator").path,
        }
        shared.dagster = shared.stack.enter_context(deployment(ledger, **clones))
    return shared


@pytest.fixture
def page(ui):
    with visit(ui.browser, "about:blank") as tab:
        tab.page.set_default_timeout(PATIENCE_MS)
        yield tab.page


def materialize_all(ui, page, selection=""):
    """Presses the button, and gives the run's id."""
    page.goto(f"{ui.dagster.url}/asset-groups" + (f"~{selection}/" if selection else ""))
    page.get_by_role("button", name="Materialize all").click()
    page.get_by_text("Launched run").wait_for()
    return page.locator("a[href^='/runs/']").last.get_attribute("href").rpartition("/")[2]


def wait_for_text(ui, page, path, *texts):
    page.goto(f"{ui.dagster.url}{path}")
    for text in texts:
        page.get_by_text(text).first.wait_for()


@contextmanager
def stalled(ui, system):
    """A run of this system that cannot write, as the test holds its shard. Gives its id and its process."""
    with Store.open(ui.ledger.store, create=True).objects.lock(shard_of(f"aiconfigurator-{system}")):
        run = ui.dagster.launch(f"aiconfigurator_{system}")
        eventually(lambda: STALLED in ui.dagster.log(run), what="the run's progress")
        yield run, psutil.Process(int(re.search(r"pid: (\d+)", " ".join(ui.dagster.log(run)))[1]))


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_an_outage_turns_only_its_own_source_red_and_the_results_follow_the_rest(ui, page):
    assert ui.dagster.ended(materialize_all(ui, page)) == "FAILURE"
    eventually(lambda: ui.dagster.rows("report") is not None, what="the report")
    page.set_viewport_size({"width": 1280, "height": 2800})
    page.goto(f"{ui.dagster.url}/assets")
    for status, count in (("Never materialized", 16), ("Failed", 5)):
        page.get_by_text(status, exact=True).nth(count - 1).wait_for()
        assert page.get_by_text(status, exact=True).count() == count
    checks = {
        asset["assetKey"]["path"][0]
        for asset in ui.dagster.ask(ASSETS)["assetNodes"]
        for check in asset["assetChecksOrError"]["checks"]
        if (check["executionForLatestMaterialization"] or {}).get("status") == "EXECUTION_FAILED"
    }
    assert checks == {"validated", "tables", "bundles"}


def test_the_pages_after_materialize_all(ui, page):
    sample_repository(ui.ledger.folder / "upstream")
    assert ui.dagster.ended(materialize_all(ui, page)) == "SUCCESS"
    assert [ui.dagster.rows(asset) for asset in ("tables", "liger_kernel", "h100_samples")] == [9, None, None]
    shown = (f"{ui.ledger.store}/tables/runs", "problem_changed", "no_measurement", "latency_ns")
    wait_for_text(ui, page, "/assets/runs", *shown)


def test_two_systems_are_taken_in_a_third_is_stopped_and_the_pages_say_what_is_held(ui, page):
    chosen = materialize_all(ui, page, "key:aiconfigurator_h100_sxm or key:aiconfigurator_l40s")
    with stalled(ui, "h200_sxm") as (run, process):
        wait_for_text(ui, page, f"/runs/{run}", STALLED)
        page.get_by_role("button", name="Terminate").click()
        page.get_by_role("button", name="Terminate 1 run").click()
        eventually(lambda: is_gone(process), what="the process to end")
    assert [ui.dagster.ended(each) for each in (chosen, run)] == ["SUCCESS", "CANCELED"]
    eventually(lambda: ui.dagster.rows("dataset") == len(ui.ledger.table()), what="the dataset")
    wait_for_text(ui, page, "/assets/dataset", f"{ui.ledger.store}/dataset", '"gemm": 8')
    wait_for_text(ui, page, "/assets/aiconfigurator", "what is held")
    held = [ui.dagster.rows(f"aiconfigurator{part}") for part in ("", "_h100_sxm", "_l40s", "_h200_sxm")]
    assert (held, ui.ledger.faults()) == ([8, 4, 4, None], [])
    assert ui.dagster.ask(SYNCED)["assetNodeOrError"] == {"staleStatus": "FRESH"}


def test_a_run_whose_process_is_killed_is_started_again_and_one_that_is_forced_to_end_stays_ended(ui):
    with stalled(ui, "h200_sxm") as (run, process):
        process.kill()
        again = eventually(
            lambda: [
                each["id"] for each in ui.dagster.runs("__ASSET_JOB", "STARTED") if each["parentRunId"] == run
            ],
            what="the run to be started again",
        )[0]
        pid = eventually(lambda: re.search(r"in process \(pid: (\d+)", " ".join(ui.dagster.log(again))))[1]
        process = psutil.Process(int(pid))
        ui.dagster.ask(FORCE % again)
        eventually(lambda: is_gone(process), what="the process to end")
    assert [ui.dagster.ended(each) for each in (run, again)] == ["FAILURE", "CANCELED"]
    assert "aiconfigurator-h200_sxm" not in ui.ledger.table()["collection"]


def test_a_bad_file_in_the_inbox_is_named_and_the_report_follows_the_command_line(ui, page):
    ui.ledger.write("inbox/mine/times.csv", "kernel,mean_ms\nadd,0\n")
    assert ui.dagster.finished_run("inbox_job")["status"] == "SUCCESS"
    ui.ledger.ingest(ui.ledger.write("by_hand/baseline_time_torch.json", baseline()))
    eventually(lambda: "by_hand" in (ui.ledger.store / "report.html").read_text(), what="the report")
    checks = "/assets/local_files?view=checks&checkDetail=files_readable"
    wait_for_text(ui, page, checks, "mine/times.csv: it gave no run (line 2")


def test_ctrl_c_ends_every_process_and_cancels_the_run_with_no_traceback(ui):
    log = ui.ledger.folder / "dagster.log"
    with stalled(ui, "h200_sxm") as (run, _):
        family, printed = psutil.Process(ui.dagster.process.pid).children(recursive=True), log.stat().st_size
        os.killpg(ui.dagster.process.pid, signal.SIGINT)
        assert ui.dagster.process.wait(60) == 0
        eventually(lambda: all(map(is_gone, family)), 10, "the processes to end")
    with dg.DagsterInstance.from_config(str(ui.ledger.folder / "dagster-home")) as instance:
        assert instance.get_run_by_id(run).status == dg.DagsterRunStatus.CANCELED
    assert (b"Traceback" in log.read_bytes()[printed:], ui.ledger.faults()) == (False, [])


def test_a_port_that_is_taken_is_one_line(ledger):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = ledger.cli("ui", "--port", taken.getsockname()[1])
    assert (result.status, result.err.count("\n"), "--port" in result.err) == (2, 1, True)


@contextmanager
def postgres():
    """A server of its own. Gives its URL."""
    initdb, server, ready = need("initdb"), need("postgres"), need("pg_isready")
    pytest.importorskip("dagster_postgres")
    user = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root
    (port,) = free_ports(1)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        data = f"{folder}/data"
        setup = [initdb, "--auth=trust", "--username=dagster", "--encoding=UTF8", "--no-sync", data]
        subprocess.run(setup, check=True, capture_output=True, cwd=folder, **user)
        command = [server, "-D", data, "-p", port, "-h", "127.0.0.1", "-k", data]
        with running(command, f"{folder}/log", cwd=folder, **user):
            probe = [ready, "--quiet", "--host=127.0.0.1", f"--port={port}", "--username=dagster"]
            eventually(lambda: subprocess.run(probe).returncode == 0, what="PostgreSQL")
            yield f"postgresql+psycopg2://dagster@127.0.0.1:{port}/postgres"


def test_the_schedule_and_the_inbox_work_as_services_on_postgresql(ledger, repo):
    storage = "storage:\n  postgres:\n    postgres_url:\n      env: DAGSTER_POSTGRES_URL\n"
    environment = {"KLEDGER_REPO": repo.path, "KLEDGER_SCHEDULE": "* * * * *"}
    ledger.write("inbox/lab/baseline_time_torch.json", baseline())
    with (
        postgres() as url,
        deployment(ledger, storage, as_services=True, DAGSTER_POSTGRES_URL=url, **environment) as dagster,
    ):
        assert dagster.finished_run("inbox_job")["status"] == "SUCCESS"
        scheduled = dagster.finished_run("main_job")
    assert scheduled["status"] == "SUCCESS"
    assert {"key": "dagster/schedule_name", "value": "daily_schedule"} in scheduled["tags"]
    assert dict(read(ledger.store, "runs", "source, count(*) OVER (PARTITION BY source)")) == {
        "kernelbench": 9,
        "kernelbench-baseline": 3,
    }
    assert list((ledger.folder / "dagster-home").rglob("*.db")) == []
