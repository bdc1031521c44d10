"""Fixtures for every test: no test reaches a real host, or a store or inbox of the person who runs it."""

import gc
import os
import shutil
import tempfile
from pathlib import Path

import polars as pl
import pytest

from pipeline.workers import default_workers
from tests.support import forks
from tests.support.ledger import Ledger, closed_port

_IN_MEMORY = Path("/dev/shm")


def pytest_configure(config):
    gc.set_threshold(200_000)  # as `kledger` does
    # A store syncs every file that it writes. In a container, this folder is often small or runs no programs.
    if (
        "TMPDIR" not in os.environ
        and os.access(_IN_MEMORY, os.W_OK)
        and shutil.disk_usage(_IN_MEMORY).free > 4 * 2**30
        and not os.statvfs(_IN_MEMORY).f_flag & os.ST_NOEXEC
    ):
        os.environ["TMPDIR"] = tempfile.tempdir = str(_IN_MEMORY)
    if hasattr(config, "workerinput"):
        # A worker of pytest-xdist has one core. The commands that it starts keep all of Polars' threads.
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("POLARS_MAX_THREADS", "1")
            pl.Config.reload_env_vars()
            pl.thread_pool_size()  # starts the thread
        forks.start_server()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, as some tests mostly wait for a server."""
    return default_workers()


def pytest_collection_modifyitems(items):
    """The longest files go first, so that no worker is left to end one alone."""
    items.sort(key=lambda item: not item.get_closest_marker("long"))


def pytest_collection_finish():
    gc.freeze()  # so that no garbage collection walks the imported modules again


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path_factory):
    for name in list(os.environ):
        if name.startswith(("KLEDGER_", "AWS_", "DAGSTER_")) or name == "GITHUB_TOKEN":
            monkeypatch.delenv(name)
    scratch = tmp_path_factory.getbasetemp()
    monkeypatch.setenv("KLEDGER_GITHUB_API_URL", f"http://127.0.0.1:{closed_port()}")
    monkeypatch.setenv("KLEDGER_STORE", str(scratch / "default-store"))
    monkeypatch.setenv("KLEDGER_INBOX", str(scratch / "default-inbox"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(scratch / "no-aws-settings"))
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")


@pytest.fixture
def small_segments(_isolated, monkeypatch):
    """So that a few runs already lie in several segments, and are written in several batches."""
    monkeypatch.setenv("KLEDGER_SEGMENT_RUNS", "4")


@pytest.fixture
def ledger(tmp_path, capsys):
    return Ledger(tmp_path, capsys)
