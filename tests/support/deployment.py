"""Dagster's web server and daemon, started by `kledger ui` or as two services."""

import os
import shutil
from contextlib import ExitStack, contextmanager

from tests.support.ledger import KLEDGER, ROOT
from tests.support.servers import LOOPBACK, eventually, free_ports, need, running

_PAUSE = 1  # between questions, which take the CPU from the run that is awaited
_RUNS = """{ runsOrError { ... on Runs { results { id status jobName parentRunId tags { key value } } } } }"""
_LOADED = """{ repositoriesOrError { ... on RepositoryConnection { nodes { name } } } }"""
_LAUNCH = """mutation { launchRun(executionParams: {selector: {repositoryLocationName: "kernel-ledger",
    repositoryName: "__repository__", jobName: "__ASSET_JOB", assetSelection: [{path: ["%s"]}]
}}) { ... on LaunchRunSuccess { run { id } } } }"""
_LOG = """{ logsForRun(runId: "%s") {
    ... on EventConnection { events { ... on MessageEvent { message } } } } }"""
_ROWS = """{ assetNodeOrError(assetKey: {path: ["%s"]}) { ... on AssetNode { assetMaterializations(limit: 1) {
    metadataEntries { label ... on IntMetadataEntry { intValue } } } } } }"""


class Deployment:
    def __init__(self, url):
        self.url = url

    def ask(self, query):
        return LOOPBACK.post(f"{self.url}/graphql", json={"query": query}).json()["data"]

    def runs(self, job, *statuses):
        """Newest first."""
        runs = self.ask(_RUNS)["runsOrError"]["results"]
        return [run for run in runs if run["jobName"] == job and run["status"] in statuses]

    def finished_run(self, job):
        """Waits for a run of this job to end, and gives it."""
        return eventually(lambda: self.runs(job, "SUCCESS", "FAILURE"), 240, f"a run of {job}", _PAUSE)[0]

    def run(self, run_id):
        return next(run for run in self.ask(_RUNS)["runsOrError"]["results"] if run["id"] == run_id)

    def ended(self, run_id):
        """Waits for it to end, and gives its status."""
        eventually(
            lambda: self.run(run_id)["status"] in ("SUCCESS", "FAILURE", "CANCELED"),
            what="the run",
            pause=_PAUSE,
        )
        return self.run(run_id)["status"]

    def launch(self, asset):
        """As its Materialize button does. Gives the run's id."""
        return self.ask(_LAUNCH % asset)["launchRun"]["run"]["id"]

    def log(self, run_id):
        return [event.get("message", "") for event in self.ask(_LOG % run_id)["logsForRun"]["events"]]

    def rows(self, asset):
        """The row count that it shows, or None."""
        for event in self.ask(_ROWS % asset)["assetNodeOrError"]["assetMaterializations"]:
            return next(e["intValue"] for e in event["metadataEntries"] if e["label"] == "dagster/row_count")
        return None


@contextmanager
def deployment(ledger, more_settings="", as_services=False, **environment):
    home = ledger.folder / "dagster-home"
    if more_settings:
        home.mkdir()
        shutil.copy(ROOT / ".dagster/dagster.yaml", home)
        with (home / "dagster.yaml").open("a") as settings:
            settings.write(more_settings)
    (port,) = free_ports(1)
    environment |= {
        "DAGSTER_HOME": home,
        "KLEDGER_STORE": ledger.store,
        "KLEDGER_INBOX": ledger.folder / "inbox",
    }
    address = ["--host", "127.0.0.1", "--port", port]
    commands = [[*KLEDGER, "ui", *address]]
    if as_services:
        code = ["-m", "pipeline.definitions"]
        commands = [[need("dagster-webserver"), *code, *address], [need("dagster-daemon"), "run", *code]]
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    with ExitStack() as stack:
        started = Deployment(f"http://127.0.0.1:{port}")
        for command in commands:
            started.process = stack.enter_context(
                running(command, ledger.folder / "dagster.log", cwd=ledger.folder, env=variables)
            )
            eventually(lambda: started.ask(_LOADED)["repositoriesOrError"].get("nodes"), what="Dagster")
        yield started
