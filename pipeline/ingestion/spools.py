"""The spool files to which recorders append, and how their lines get into the store exactly once.

A recorder has a folder of spools. A spool has a header line, and then one result per line. Any process may
store the new lines as a batch. It first writes the batch's byte range beside the spool, so that after a kill
the same batch is ingested again and found to be known.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout
from msgspec import Struct

from pipeline.errors import LedgerError, StoreError
from pipeline.records.context import RECORDED
from pipeline.sources.source_file import InMemory
from pipeline.store import maintenance
from pipeline.store.store import Store

SUFFIX = ".jsonl"
FILE_NAME = "recorded.jsonl"
_BATCH_BYTES = 16 * 2**20


class SpoolHeader(Struct):
    folder: str  # where the recorder ran
    settings: dict[str, str]


class _Range(Struct):
    """The byte range of a spool's last batch. Once that is stored, `start` equals `end`."""

    start: int = 0
    end: int = 0


def root_of(store: Store) -> Path:
    """The folder of all spools. For a store on S3, which cannot append, it is on the recording machine."""
    if store.objects.remote:
        import platformdirs

        name = sha256(store.location.encode()).hexdigest()[:16]
        return platformdirs.user_state_path("kledger") / "spools" / name
    return Path(store.location, ".kledger", "spools")


def store_all(store: Store) -> None:
    """Stores what recorders have added. If this command cannot write, that is left for a later one."""
    if (folders := sorted(root_of(store).glob("*"))) and maintenance.needs_long_repair(store):
        return  # storing would start that repair, which a question must not do
    for folder in folders:
        with suppress(LedgerError):
            SpoolFolder(folder).store_new(store)


class SpoolFolder:
    """The spools of one recorder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.writing_lock = folder / "writing"  # the recorder holds it from before it makes its first spool
        self.refused = folder.parent.parent / "refused" / folder.name

    def store_new(self, store: Store) -> None:
        """Stores the new lines, and deletes the folder once its recorder has ended. Raises StoreError."""
        try:
            if not self._spools():
                return
            with FileLock(self.folder / "storing"):
                has_ended = not self._spools() or self._has_ended()
                # What a busy recorder adds meanwhile is left for the next time.
                sizes = {spool: spool.stat().st_size for spool in self._spools()}
                while batches := dict(self._next_batches(sizes)):
                    self._store(store, batches)
                if has_ended:
                    for spool in self._spools():  # first, as a spool with no range would be stored again
                        spool.unlink()
                    shutil.rmtree(self.folder, ignore_errors=True)
        except OSError as error:
            if self._spools():  # else another process has just deleted the folder
                raise StoreError(f"cannot use the recorder's files in {self.folder}: {error}.") from None

    def _spools(self) -> list[Path]:
        return sorted(self.folder.glob(f"*{SUFFIX}"))

    def _has_ended(self) -> bool:
        with suppress(Timeout), FileLock(self.writing_lock, blocking=False):
            return True
        return False

    def _next_batches(self, sizes: dict[Path, int]) -> Iterator[tuple[Path, InMemory]]:
        for spool in (spool for spool in sizes if _range_of(spool).start < sizes[spool]):
            with spool.open("rb") as file:
                if not (first_line := file.readline()).endswith(b"\n"):
                    continue
                last = _range_of(spool)
                start = file.seek(max(last.start, len(first_line)))
                data = (
                    file.read(last.end - start)
                    if start < last.end
                    else _whole_lines(file.readlines(_BATCH_BYTES))
                )
                written_at = datetime.fromtimestamp(os.fstat(file.fileno()).st_mtime, UTC)
            if data:
                _note(spool, _Range(start, start + len(data)))
                header = msgspec.json.decode(first_line, type=SpoolHeader)
                name = f"{self.folder.name}-{spool.stem}-{start}"
                origin = f"recorder:{header.settings['collection']}/{name}"
                folder, facts = Path(header.folder), {RECORDED: name}
                yield spool, InMemory(origin, folder, FILE_NAME, data, written_at, header.settings, facts)

    def _store(self, store: Store, batches: dict[Path, InMemory]) -> None:
        from pipeline.ingestion.local import ingest_files
        from pipeline.settings import Options
        from pipeline.workers import Workers

        store.shared.refresh_gpus()
        summary = ingest_files(
            store, list(batches.values()), Options(restore=False), Workers(), bundles=False
        )
        refused = {each.origin for each in summary.files if each.error}
        for spool, batch in batches.items():
            if batch.origin in refused:
                self.refused.mkdir(parents=True, exist_ok=True)
                (self.refused / f"{batch.facts[RECORDED]}{SUFFIX}").write_bytes(batch.data)
            end = _range_of(spool).end
            _note(spool, _Range(end, end))


def _whole_lines(lines: list[bytes]) -> bytes:
    """The lines, without a last one that is still being written or that a kill cut off."""
    data = b"".join(lines)
    return data[: data.rfind(b"\n") + 1]


def _range_of(spool: Path) -> _Range:
    with suppress(FileNotFoundError):
        return msgspec.json.decode(spool.with_suffix(".range").read_bytes(), type=_Range)
    return _Range()


def _note(spool: Path, stored: _Range) -> None:
    with spool.with_suffix(".new").open("wb") as file:
        file.write(msgspec.json.encode(stored))
        file.flush()
        os.fsync(file.fileno())
    spool.with_suffix(".new").replace(spool.with_suffix(".range"))
