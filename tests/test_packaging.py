"""The package works away from the checkout. It borrows the test environment's dependencies."""

import json
import os
import subprocess
import sys

import pytest

import pipeline
from tests.support.deployment import deployment
from tests.support.ledger import ROOT, Ledger
from tests.support.repository import sample_repository

pytestmark = pytest.mark.long

SCHEDULES = """{ repositoriesOrError { ... on RepositoryConnection {
    nodes { schedules { scheduleState { status } } } } } }"""


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_runs_with_its_schemas_and_samples(way, tmp_path):
    if way == "wheel":
        python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
        (source,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        source = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is no git checkout")
    site = tmp_path / "site"
    python(
        "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "--target", site, source
    )

    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert python("-c", "from pipeline.shipped import SCHEMAS; print(SCHEMAS)", **options).startswith(
        str(site)
    )
    repo = sample_repository(tmp_path / "upstream")
    output = python(
        site / "bin/kledger", "run", "--repo", repo.path, "--samples", "--json", "--store", "s", **options
    )
    assert {file["format"] for file in json.loads(output)["files"]} == {"kernelbench", "capture"}
    python(site / "bin/kledger", "report", "--store", "s", **options)
    if way == "wheel":
        with deployment(Ledger(tmp_path), PYTHONPATH=site) as dagster:
            (repository,) = dagster.ask(SCHEDULES)["repositoriesOrError"]["nodes"]
        assert repository["schedules"] == [{"scheduleState": {"status": "RUNNING"}}]
        assert "telemetry" in (tmp_path / "dagster-home/dagster.yaml").read_text()


def test_the_package_has_its_version_and_lists_its_api():
    assert f"\n## {pipeline.__version__}\n" in (ROOT / "CHANGELOG.md").read_text()
    assert dir(pipeline) == sorted([*pipeline.__all__, "__version__"])
    assert all(callable(getattr(pipeline, name)) for name in pipeline.__all__)
