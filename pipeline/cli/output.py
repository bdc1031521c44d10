"""What commands print and save. Results go to stdout, the rest to stderr. Control characters are escaped."""

import json
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.errors import LedgerError, UsageError
from pipeline.render.tables import Rows, terminal_table
from pipeline.render.wording import printable

_STORES_OWN = ("raw", "tables", "index", "bundles", "snapshots", "dataset", ".kledger")


def say(line: str = "") -> None:
    print(printable(line))


def print_json(value: Any) -> None:
    text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False, default=str)
    if not text.replace("\n", "").isprintable():
        text = json.dumps(value, indent=2, allow_nan=False, default=str)
    print(text)


def print_table(headings: Sequence[str], rows: Rows, *, right: Collection[int] = ()) -> None:
    print(terminal_table(headings, rows, right=right))


def warn(message: str) -> None:
    print(f"warning: {printable(message)}", file=sys.stderr)


def print_error(message: str) -> None:
    print(f"error: {printable(message)}", file=sys.stderr)


@contextmanager
def progress() -> Iterator[Callable[[str, int, int], None] | None]:
    """A progress bar on stderr, if that is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Starting", total=None)
        yield lambda label, done, total: bar.update(task, description=label, completed=done, total=total)


def checked_destination(name: str, store: str) -> Path:
    """The path of `--output`, checked before the work starts. It may not be among the store's own files."""
    if "://" in name:
        raise UsageError(f"--output {name}: give a path on this machine.")
    path = Path(name).expanduser()
    if path.is_dir():
        raise UsageError(f"--output {name} is a folder. Name a file.")
    if not (nearest := next(each for each in path.absolute().parents if each.exists())).is_dir():
        raise UsageError(f"--output {name}: {nearest} is a file, not a folder. Name another path.")
    if any(path.resolve().is_relative_to(Path(store, own).resolve()) for own in _STORES_OWN):
        raise UsageError(f"--output {name} is among the store's own files. Name a file elsewhere.")
    return path


@contextmanager
def draft_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="kledger-") as folder:
        yield Path(folder, "draft")


def print_file(path: Path) -> None:
    with path.open("rb") as file:
        if sys.stdout.isatty():
            for line in file:
                say(line.decode().removesuffix("\n"))
        else:
            shutil.copyfileobj(file, sys.stdout.buffer)


def save(data: bytes, destination: Path) -> None:
    with draft_file() as draft:
        draft.write_bytes(data)
        deliver(draft, destination)


def deliver(draft: Path, destination: Path) -> None:
    """Moves a finished draft to its destination atomically, so that no partial file is ever seen there."""
    try:
        if destination.exists() and not destination.is_file():  # a pipe or a device cannot be replaced
            with draft.open("rb") as source, destination.open("wb") as sink:
                shutil.copyfileobj(source, sink)
            return
        target = destination.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        beside = target.with_name(f".kledger-{uuid.uuid4().hex}")
        try:
            shutil.move(draft, beside)
            beside.replace(target)
        finally:
            beside.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise LedgerError(f"cannot write {destination}: {error.strerror}.") from None
