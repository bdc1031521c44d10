"""A full disk, a read-only store, and syncing."""

import os
import resource
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.results import baseline, evaluation, files_below, read

pytestmark = pytest.mark.usefixtures("small_segments")


@contextmanager
def small_disk(folder):
    folder.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", folder], capture_output=True
    ).returncode:
        pytest.skip("this user may not mount a small file system")
    try:
        yield lambda options: subprocess.run(["mount", "-o", f"remount,{options}", folder], check=True)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def one_line(result, words):
    (line,) = result.err.splitlines()
    return result.status == 1 and line.startswith("error: cannot write the store") and words in line


@pytest.mark.parametrize("room", [0, 40_000, 110_000, 200_000, 500_000])
def test_a_full_disk_is_one_line_and_no_damage(ledger, room):
    large = ledger.write("level1_a/more/eval_results.json", evaluation(80, 2.0))
    with small_disk(ledger.folder / "disk") as remount:
        ledger.store = ledger.folder / "disk/store"
        ledger.ingest(ledger.write("level1_a/eval_results.json", evaluation(2)))
        free = os.statvfs(ledger.store)
        ledger.write("disk/ballast", bytes(free.f_bavail * free.f_frsize - room))
        assert one_line(
            ledger.cli("ingest", large, "--set=collection=level1_a", "--set=level=1"), "No space left"
        )
        seen = read(ledger.store, "runs", "run_digest")  # a large input arrives a segment at a time
        assert 2 <= len(seen) == len(set(seen)) <= 82
        remount("size=16m")
        assert ledger.faults() == []
        ledger.ingest(large, collection="level1_a", level=1)
        assert (len(ledger.table()), ledger.faults()) == (82, [])


def test_a_write_that_is_cut_short_is_one_line_and_no_damage(ledger):
    ledger.ingest(ledger.write("a/baseline_time_torch.json", baseline()))
    file = ledger.write("a/baseline_time_torch.json", baseline(4))
    result = ledger.process(
        "ingest", file, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
    )
    assert one_line(result, "File too large")
    assert (ledger.faults(), len(ledger.table())) == ([], 4)


def test_a_read_only_store_refuses_writes_in_one_line_and_still_answers(ledger):
    file = ledger.write("a/baseline_time_torch.json", baseline())
    with small_disk(ledger.folder / "disk") as remount:
        ledger.store = ledger.folder / "disk/store"
        ledger.ingest(file)
        before = files_below(ledger.store)
        remount("ro")
        new = ledger.write("b/baseline_time_torch.json", baseline(2))
        for command in (["ingest", new], ["remove", file], ["rebuild"]):
            assert one_line(ledger.cli(*command), "Read-only")
        for command in (["verify"], ["show", "a/torch/level1/1"], ["query", "SELECT count(*) FROM runs"]):
            assert ledger.cli(*command).status == 0
        assert files_below(ledger.store) == before


def test_every_file_and_folder_is_synced_before_ingestion_returns(ledger, monkeypatch):
    synced, fsync = set(), os.fsync

    def recording(descriptor):
        fsync(descriptor)
        synced.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", recording)
    ledger.ingest(ledger.write("a/baseline_time_torch.json", baseline()))
    written = [path for part in ("raw", "tables", "bundles") for path in Path(ledger.store, part).rglob("*")]
    assert len(written) > 20
    assert [path for path in written if path.stat().st_ino not in synced] == []
