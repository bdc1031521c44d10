"""Local files: finding, reading and dating them, and reading the files beside them."""

import hashlib
import os
import re
import stat
import subprocess
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from pipeline.errors import MAX_FILE_BYTES, InputError, too_large

# In a folder, a damaged file with one of these suffixes is an error. Any other damaged file is skipped.
DATA_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".xlsx")
# In a folder, these are not read as results: code can quote results, and a key must not be copied.
_NEVER_RESULTS = (
    *(".py", ".pyc", ".ipynb", ".cu", ".cuh", ".c", ".cc", ".cpp", ".h", ".hpp", ".rs", ".sh", ".so", ".o"),
    *(".toml", ".yaml", ".yml", ".ini", ".cfg", ".env", ".pem", ".key"),
    *(".pkl", ".pickle", ".pt", ".pth", ".ckpt", ".safetensors", ".npy", ".npz", ".bin"),
    *(".tmp", ".part", ".partial", ".crdownload", ".swp"),
)
# A time with its unit, or a table's heading with one.
_TIMES = re.compile(rb"\d ?(?:[mun]|\xc2\xb5)s\b|[(\[_](?:[mun]|\xc2\xb5)s\b")
_SKIPPED_FOLDERS = ("__pycache__", "node_modules", "site-packages")
MAX_NEIGHBOUR_BYTES = 16 * 2**20


class FoundFile(NamedTuple):
    path: Path
    named: bool  # the user named it, and it was not just found in a folder


def find(paths: Collection[Path], leaving_out: Collection[str] = ()) -> list[FoundFile]:
    """The named files, and those below the named folders, each once. Hidden folders are skipped."""
    found: dict[Path, FoundFile] = {}
    for path in paths:
        # The folder's links are resolved but not the file's, whose name and neighbours carry meaning.
        if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for an impossible name)
            for file in _walk(path.resolve(), leaving_out):
                found.setdefault(file, FoundFile(file, named=False))
        else:
            file = Path(os.path.realpath(path.parent)) / path.name
            found[file] = FoundFile(file, named=True)
    return list(found.values())


def _walk(folder: Path, leaving_out: Collection[str]) -> Iterator[Path]:
    unreadable: list[OSError] = []
    seen: set[str] = set()
    for parent, folders, files in os.walk(folder, onerror=unreadable.append, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen or real in leaving_out:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(
            name for name in folders if not name.startswith(".") and name not in _SKIPPED_FOLDERS
        )
        yield from (Path(real, name) for name in sorted(files) if f"{real}{os.sep}{name}" not in leaving_out)
    # A folder that cannot be listed is given as a file, so that `read_file` reports it.
    yield from (Path(error.filename) for error in unreadable)


def may_hold_results(name: str, suffix: str) -> bool:
    return not name.startswith(".") and suffix not in _NEVER_RESULTS


def is_archive(name: str) -> bool:
    return re.search(r"\.(zip|7z|rar|tgz|tar(\.(gz|bz2|xz|zst))?)$", name, re.IGNORECASE) is not None


def looks_like_data(name: str, suffix: str, data: bytes | None) -> bool:
    """Whether a user would expect to be told that it was not read: a data file, or text with times in it."""
    if suffix in DATA_SUFFIXES:
        return not re.search(r"config|settings", name, re.IGNORECASE)
    return suffix in (".md", ".txt", ".log", ".out") and _TIMES.search((data or b"")[:65536]) is not None


def total_size_reaches(paths: Sequence[Path], size: int) -> bool:
    for path in paths:
        with suppress(OSError):
            size -= path.stat().st_size
        if size <= 0:
            return True
    return False


def read_file(path: Path) -> bytes:
    """The file's bytes. Raises InputError if it cannot be read, or is over the size limit."""
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            os.scandir(path).close()  # a folder that could not be listed raises its own cause
        if not stat.S_ISREG(status.st_mode):
            raise InputError("it is not a regular file. Save it as one.", "not_a_file")
        if status.st_size > MAX_FILE_BYTES:
            raise too_large()
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}.") from None


def modified_at(path: Path) -> datetime:
    return datetime.fromtimestamp(path.stat().st_mtime, UTC)


def written_at(path: Path, data: bytes) -> datetime:
    """The date of the commit that wrote this content, else the file's modification time."""
    return _committed_at(path, data) or modified_at(path)


def _committed_at(path: Path, data: bytes) -> datetime | None:
    if not any((folder / ".git").exists() for folder in path.parents):
        return None
    log = ["log", "-1", "-m", "--no-show-signature", "--format=%ct", "--raw", "--no-abbrev", "--no-renames"]
    try:
        command = ["git", "--literal-pathspecs", "-C", str(path.parent), *log, "--", path.name]
        answer = subprocess.run(command, capture_output=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    match = re.match(rb"(\d+)\s+:\d+ \d+ \w+ (\w+)", answer)
    blob = b"blob %d\0%b" % (len(data), data)
    if match and match[2].decode() in (hashlib.sha1(blob).hexdigest(), hashlib.sha256(blob).hexdigest()):
        return datetime.fromtimestamp(int(match[1]), UTC)
    return None


def files_in(folder: Path) -> list[str]:
    try:
        return sorted(entry.name for entry in os.scandir(folder) if entry.is_file())
    except (OSError, ValueError):
        return []


def read_neighbour(path: Path) -> bytes | None:
    try:
        return path.read_bytes() if path.is_file() and path.stat().st_size <= MAX_NEIGHBOUR_BYTES else None
    except (OSError, ValueError):
        return None


def modules_in(folder: Path) -> dict[str, bytes]:
    names = [name for name in files_in(folder) if re.fullmatch(r"\d.*\.py", name) and name.isprintable()]
    return {name: data for name in names if (data := read_neighbour(folder / name)) is not None}


def given_module_folders(problems: Path, level: str) -> list[Path]:
    """Where a level's modules may be in the folder that `--problems` names."""
    # A folder of modules is this level's, unless its name says that it is another's.
    itself = [problems] if problems.name == level or not problems.name.startswith("level") else []
    return [problems / "KernelBench" / level, problems / level, *itself]
