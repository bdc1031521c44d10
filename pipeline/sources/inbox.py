"""Tells the files of a drop folder that are complete from those still being written."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import psutil

from pipeline.sources.folder import FoundFile


def inbox_folder(given: str | None) -> Path:
    """The given folder, else KLEDGER_INBOX, else data/inbox."""
    return Path(os.path.realpath(given or os.environ.get("KLEDGER_INBOX") or "data/inbox"))


def settled(files: Sequence[FoundFile], quiet_seconds: float) -> list[FoundFile]:
    """The files that no process has open for writing, and that have not changed for `quiet_seconds`."""
    writing, latest = _open_for_writing() if files else set(), time.time() - quiet_seconds
    ready = []
    for file in files:
        with suppress(OSError):
            # Unlike the modification time, the change time cannot be carried over by a copy.
            quiet = not quiet_seconds or file.path.stat().st_ctime <= latest
            if quiet and str(file.path) not in writing:
                ready.append(file)
    return ready


def fingerprint(files: Sequence[FoundFile]) -> str:
    """A hash that changes whenever one of the files is added, removed or changed."""
    listing = sha256()
    for file in files:
        with suppress(OSError):
            status = file.path.stat()
            listing.update(b"%b\0%d\0%d\0" % (bytes(file.path), status.st_size, status.st_ctime_ns))
    return listing.hexdigest()


def _open_for_writing() -> set[str]:
    """The paths that this user's processes have open for writing. Only Linux shows that."""
    opened = (process.info["open_files"] or () for process in psutil.process_iter(["open_files"]))
    return {file.path for files in opened for file in files if getattr(file, "mode", "r") != "r"}
