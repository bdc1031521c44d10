"""Arguments that several commands share. A command's flags are its function's parameters."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, CycloptsError, Parameter, validators

from pipeline.cli.output import print_error, progress
from pipeline.errors import UsageError

if TYPE_CHECKING:
    from pipeline.ledger import Ledger

_GAPS_LISTED = 5


def about(help: str, metavar: str | None = None, **more: Any) -> Parameter:
    return Parameter(help=help, metavar=metavar, **more)


StoreOption = Annotated[
    str | None, about("The store. By default $KLEDGER_STORE, else data/store.", "DIR|s3://…")
]
SnapshotOption = Annotated[str | None, about("Read this snapshot of the store.", "NAME")]
Json = Annotated[bool, about("Print the result as JSON.", show_default=False)]
WorkersOption = Annotated[
    int | None,
    about("Local processes. By default every core, for large work.", "N", validator=validators.Number(gt=0)),
]
Cluster = Annotated[str | None, about("Send the work to this Dask scheduler.", "ADDRESS")]
Inbox = Annotated[str | None, about("The drop folder. By default $KLEDGER_INBOX, else data/inbox.", "DIR")]
NoBundles = Annotated[bool, about("Write the tables only.", show_default=False)]
Shell = Literal["bash", "zsh", "fish"]
Texts = tuple[str, ...]

# The damage that this command has found in the store. If there is any, it exits 1 after its answer.
gaps: list[str] = []


def switch(help: str) -> Parameter:
    return about(help, show_default=False)


def repeated(help: str, metavar: str, **more: Any) -> Parameter:
    return about(f"{help} May be repeated.", metavar, show_default=False, **more)


def new_app(**options: Any) -> App:
    plain = Parameter(negative=(), json_list=False, json_dict=False)
    return App(
        "kledger",
        help_format="plaintext",
        default_parameter=plain,
        print_error=False,
        exit_on_error=False,
        **options,
    )


def parsed(app: App, words: Sequence[str]) -> "partial[Any]":
    """The command that `words` name, with its arguments. Raises UsageError."""
    # `--git` alone means the current folder.
    words = [
        "--git=." if word == "--git" and after.startswith("-") else word
        for word, after in pairwise([*words, "-"])
    ]
    try:
        command, bound, _ = app.parse_args(words)
    except CycloptsError as error:
        raise UsageError(" ".join(str(error).split())) from None
    return partial(command, *bound.args, **bound.kwargs)


def as_pairs(flag: str, texts: Iterable[str], *, may_be_empty: bool = False) -> dict[str, str]:
    pairs = [text.partition("=") for text in texts]
    for key, equals, value in pairs:
        if not key or not (equals if may_be_empty else value):
            raise UsageError(
                f"{flag}: expected KEY=VALUE, such as {'level=1' if may_be_empty else 'n=4096'}, "
                f"not {key + equals + value!r}."
            )
    return {key.strip(): value for key, _, value in pairs}


def asked_format(format: str | None, json: bool) -> str | None:
    """The output format. `--json` is short for `--format json`."""
    if json and format not in (None, "json"):
        raise UsageError(f"--json and --format {format} ask for different things. Give one of them.")
    return "json" if json else format


def ledger_to_read(store: str | None, snapshot: str | None) -> "Ledger":
    """A ledger for questions. On a damaged store it prints errors, and still answers."""
    # Polars would hold freed memory for 1.5 s, which adds a fifth to the peak of a large question.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:100,muzzy_decay_ms:0")
    from pipeline.ledger import Ledger

    return Ledger(store, workers=None, on_gaps=report_gaps).at(snapshot)


@contextmanager
def ledger_with_workers(store: str | None, workers: int | None, cluster: str | None) -> Iterator["Ledger"]:
    from pipeline.ledger import Ledger

    with progress() as report:
        yield Ledger(store, workers, cluster, report, quiet=True)


def report_gaps(found: Sequence[str]) -> None:
    if found and not gaps:
        gaps.extend(found)
        print_error("the store is incomplete, so an answer from it may be wrong.")
        for gap in found[:_GAPS_LISTED]:
            print_error(gap)
        if len(found) > _GAPS_LISTED:
            print_error(f"{len(found) - _GAPS_LISTED:,} more files are damaged. kledger verify lists all.")
