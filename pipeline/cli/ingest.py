"""`kledger ingest`."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pipeline.cli.arguments import (
    Cluster,
    Json,
    NoBundles,
    StoreOption,
    Texts,
    WorkersOption,
    about,
    as_pairs,
    ledger_with_workers,
    repeated,
    switch,
)
from pipeline.cli.output import print_error, warn
from pipeline.cli.summary import print_summary
from pipeline.errors import TO_KEEP_ANSWERS, UsageError
from pipeline.render.wording import counted, printable

if TYPE_CHECKING:
    from pipeline.summary import Summary


Format = Annotated[
    str | None, about("Read as this format. By default it is recognised by content.", "FORMAT")
]
SettingsOption = Annotated[
    Texts,
    repeated(
        "Context that the files lack: collection, gpu, level, precision, timer, unit, implementation, "
        "observed_at, commit, branch, model or label.NAME; for a table also problem, decimal, statistic, "
        "statuses, ignore, split, and rows, lists, table, header or pattern to find its rows. "
        "Other values for an unchanged file "
        "replace its runs.",
        "KEY=VALUE",
        name="--set",
    ),
]
Columns = Annotated[
    Texts,
    repeated(
        "What a table's column is: problem, implementation, parameter, verdict, label, metric, ignore, "
        "time and more. NAME may be several with commas, or have a *. A lone * is every column that "
        "would be asked about.",
        "NAME=ROLE",
        name="--column",
    ),
]
MappingFile = Annotated[
    str | None, about("TOML that says what a table's fields mean: see kledger inspect.", "FILE")
]


def ingest(
    *paths: Annotated[str, about("A file, a folder to search, or - for stdin.", required=True)],
    format: Format = None,
    settings: SettingsOption = (),
    columns: Columns = (),
    mapping: MappingFile = None,
    git: Annotated[
        str | None,
        about("Take the commit, its time and the branch from this checkout, or the current one.", "[DIR]"),
    ] = None,
    replace: Annotated[bool, switch("Withdraw the earlier versions of these files.")] = False,
    problems: Annotated[str | None, about("The KernelBench problem modules that were timed.", "DIR")] = None,
    dry_run: Annotated[bool, switch("Say what would happen, and write nothing.")] = False,
    strict: Annotated[bool, switch("Exit 1 if an entry or a data file is not taken.")] = False,
    no_bundles: NoBundles = False,
    workers: WorkersOption = None,
    cluster: Cluster = None,
    store: StoreOption = None,
    json: Json = False,
) -> int:
    """Add local files and folders of results to the store."""
    if is_stdin := "-" in paths:
        if len(paths) > 1:
            raise UsageError("- reads stdin, and goes with no other path.")
        if sys.stdin is None or sys.stdin.isatty():
            raise UsageError("- reads stdin, and nothing is piped into it.")
    given = settings_of(settings, columns)
    with ledger_with_workers(store, workers, cluster) as ledger:
        ingest = partial(
            ledger.ingest,
            format=format,
            mapping=mapping,
            problems=problems,
            git=git,
            replace=replace,
            dry_run=dry_run,
            bundles=not no_bundles,
        )
        summary = ingest(sys.stdin.buffer if is_stdin else paths, settings=given)
        asking = [file.origin for file in summary.files if (file.error or "").endswith(TO_KEEP_ANSWERS)]
        if (
            asking
            and not (json or dry_run or mapping)
            and all(each and each.isatty() for each in (sys.stdin, sys.stderr))
        ):
            from pipeline.cli.prompting import answers_for
            from pipeline.inspection import inspect

            for path, answers in answers_for(
                asking, lambda path, more: inspect(path, store, {**given, **more}, format, None)
            ):
                others = [file for file in summary.files if file.origin != path]
                summary.files = others + ingest(path, settings={**given, **answers}).files
    if not summary.files and not summary.unread:
        warn("no results were found. Name a file directly to see why it is not read.")
    _note_guesses(summary)
    print_summary(summary, json)
    named = {f"{os.path.realpath(Path(path).parent)}{os.sep}{Path(path).name}: " for path in paths}
    for line in (
        fruitless := [line for line in summary.fruitless if is_stdin or line.startswith(tuple(named))]
    ):
        print_error(line)
    not_taken = summary.rejected or summary.unread or summary.fruitless
    return int(bool(summary.errors or fruitless or (strict and not_taken)))


def settings_of(settings: Texts, answers: Texts) -> dict[str, str]:
    """Merges `--set` and `--column`. NAME=ROLE is split at the last =, as a column's name may have one."""
    if wrong := [each for each in answers if not each.rpartition("=")[0]]:
        raise UsageError(f"--column: expected NAME=ROLE, such as version=implementation, not {wrong[0]!r}.")
    roles = dict(f"column.{each}".rpartition("=")[::2] for each in answers)
    return as_pairs("--set", settings, may_be_empty=True) | roles


def _note_guesses(summary: "Summary") -> None:
    """Prints one note for each way in which tables were read, however many files were read that way."""
    origins: dict[str, list[str]] = {}
    for file in summary.files:
        if file.read_as and not file.error:
            origins.setdefault(file.read_as, []).append(file.origin)
    for read_as, (first, *others) in origins.items():
        more = f" and {counted(len(others), 'other file')}" if others else ""
        print(printable(f"note: {first}{more}: read as {read_as}."), file=sys.stderr)
