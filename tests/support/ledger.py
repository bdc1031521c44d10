"""A store in a temporary folder, driven as a user would drive it."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import pipeline
from pipeline.cli.main import main
from pipeline.ingestion import public
from pipeline.workers import Workers
from tests.support.forks import forked
from tests.support.servers import free_ports

ROOT = Path(__file__).parents[2]
KLEDGER = [sys.executable, "-m", "pipeline"]


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Ledger:
    def __init__(self, folder, capsys=None, store=None):
        self.folder = folder
        self.store = store or folder / "store"
        self._capsys = capsys

    def write(self, path, content):
        """Saves a file: bytes or text as they are, anything else as JSON."""
        path = self.folder / path
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, bytes | str) else json.dumps(content, indent=2)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def ingest(self, *paths, format=None, problems=None, bundles=True, replace=False, **settings):
        options = {"format": format, "problems": problems, "bundles": bundles, "replace": replace}
        return pipeline.Ledger(self.store, quiet=True).ingest(paths, settings=settings, **options)

    def sync(self, repo, revision=None, history=False):
        """Takes in an upstream repository, without starting Dagster."""
        with pipeline.Ledger(self.store).writing() as store:
            _, inputs = public.fetch_kernelbench(store, str(repo), revision, history, offline=False)
            return public.commit_fetched(store, inputs, Workers(), bundles=True)

    def follow(self, catalog, repo=None, *, bundles=False, only=(), **options):
        """Takes in an optional upstream, without starting Dagster. Gives the pin and the summary."""
        with pipeline.Ledger(self.store).writing() as store:
            pin, inputs = public.fetch_catalog(store, catalog, repo and str(repo.path), only=only, **options)
            return pin, public.commit_fetched(
                store, inputs, Workers(), bundles=bundles, catalog=catalog, only=only
            )

    def table(self, name="runs"):
        return pipeline.table(name, store=self.store).collect()

    def rows(self, name="runs"):
        return self.table(name).to_dicts()

    def faults(self):
        """What `verify` finds."""
        return pipeline.Ledger(self.store).verify().faults

    def cli(self, *arguments, store=True):
        """Runs `kledger` in this process, on this store."""
        self._capsys.readouterr()
        try:
            status = main(self._arguments(arguments, store))
        except SystemExit as exit:
            status = exit.code
        return Result(status, *self._capsys.readouterr())

    def process(self, *arguments, store=True, **options):
        """Runs `kledger` as a process of its own."""
        command = [*KLEDGER, *self._arguments(arguments, store)]
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=300, cwd=self.folder, **options
        )
        return Result(done.returncode, done.stdout, done.stderr)

    def forked(self, *arguments, env=None):
        """As `process`, but without the time that Python takes to start."""
        done = forked("pipeline", *self._arguments(arguments, True), cwd=self.folder, env=env)
        return Result(done.returncode, done.stdout, done.stderr)

    def _arguments(self, arguments, store):
        return [*map(str, arguments), *(["--store", str(self.store)] if store else [])]


def closed_port():
    return free_ports(1)[0]


def closed_port_url():
    return f"http://127.0.0.1:{closed_port()}"


def kernelbench_clone():
    """The clone that KERNELBENCH_CLONE names. Skips the test without one."""
    if not (clone := os.environ.get("KERNELBENCH_CLONE")):
        pytest.skip("KERNELBENCH_CLONE does not name a clone of KernelBench")
    return Path(clone)
