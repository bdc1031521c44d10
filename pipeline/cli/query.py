"""`kledger query`."""

import shutil
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from pipeline.cli.arguments import Json, SnapshotOption, StoreOption, about, asked_format, ledger_to_read
from pipeline.cli.output import checked_destination, deliver, draft_file, print_file, print_table, say, warn
from pipeline.errors import UsageError
from pipeline.render.wording import counted, printable

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

_FILE_FORMATS = ("csv", "json", "parquet")
_MOST_ROWS = 500
_LONGEST_CELL = 120
_PIPE_WIDTH = 400
_WRAPPED_WIDTH = 18
_PLAN_COLUMNS = ["explain_key", "explain_value"]


class _Head(NamedTuple):
    """The start of a result, as text."""

    names: list[str]
    numbers: list[int]  # the indexes of the numeric columns
    rows: list[list[str]]


def query(
    sql: Annotated[str, about("The query, or - to read it from standard input.", allow_leading_hyphen=True)],
    /,
    *,
    format: Annotated[
        Literal["table", "csv", "json", "parquet"] | None,
        about("By default the suffix of --output, else table."),
    ] = None,
    output: Annotated[str | None, about("Save the result here.", "FILE", alias="-o")] = None,
    store: StoreOption = None,
    snapshot: SnapshotOption = None,
    json: Json = False,
) -> int:
    """Answer a question in SQL.

    The SQL is DuckDB's. Each operation has a table, such as gemm, and runs has every run.
    "SHOW TABLES" lists all, and "DESCRIBE gemm" the columns of one.
    """
    from pipeline.questions.query import run_query
    from pipeline.render.result_files import WRITERS

    chosen = _format(asked_format(format, json), output)
    sql = _piped_sql() if sql == "-" else sql
    opened = ledger_to_read(store, snapshot).readable()
    if chosen == "table":
        _print_head(run_query(opened, sql, _head))
        return 0

    destination = output and checked_destination(output, opened.location)
    # Nothing is shown until the result is whole: the query may fail halfway, or have to start again.
    with draft_file() as draft:
        run_query(opened, sql, partial(WRITERS[chosen], path=draft))
        if destination:
            deliver(draft, destination)
        else:
            print_file(draft)
    return 0


def _format(asked: str | None, output: str | None) -> str:
    if output is None:
        if asked == "parquet" and sys.stdout.isatty():
            raise UsageError("Parquet is not for a terminal. Add --output FILE.")
        return asked or "table"
    format = asked or Path(output).suffix.lower().removeprefix(".")
    if format not in _FILE_FORMATS:
        raise UsageError(
            f"--output {output} needs --format csv, json or parquet, or one of those as its suffix."
        )
    return format


def _piped_sql() -> str:
    from pipeline.readers.parsing.encoding import decode

    return decode(sys.stdin.buffer.read())


def _head(result: "DuckDBPyRelation") -> _Head:
    from pipeline.render.result_files import as_text, is_number

    rows = as_text(result).limit(_MOST_ROWS + 1).fetchall()
    numbers = [index for index, kind in enumerate(result.types) if is_number(kind.id)]
    return _Head(
        result.columns, numbers, [["NULL" if cell is None else cell for cell in row] for row in rows]
    )


def _print_head(head: _Head) -> None:
    if head.names == _PLAN_COLUMNS:
        for line in "\n".join(plan for _, plan in head.rows).splitlines():
            say(line)
        return

    whole = [[printable(cell) for cell in row] for row in head.rows[:_MOST_ROWS]]
    # A lone column, such as a manifest, was asked for in order to be read.
    rows = whole if len(head.names) == 1 else [[_cut(cell) for cell in row] for row in whole]
    if _fits(head.names, rows):
        print_table(head.names, rows, right=head.numbers)
    else:
        rows = rows[: max(_MOST_ROWS // len(head.names), 1)]
        for number, row in enumerate(rows, 1):
            print_table([f"Row {number}", ""], zip(head.names, row, strict=True))
            say()

    if len(rows) < len(head.rows):
        warn(f"the result is cut after {counted(len(rows), 'row')}. --format csv or json gives it all.")
    elif rows != whole:
        warn("long values are cut at …. --format csv or json gives them whole.")


def _cut(cell: str) -> str:
    return cell if len(cell) <= _LONGEST_CELL else cell[: _LONGEST_CELL - 1] + "…"


def _fits(names: list[str], rows: list[list[str]]) -> bool:
    """Whether a table would be readable. On a terminal, wide cells wrap."""
    widths = [max(map(len, column)) + 2 for column in zip(names, *rows, strict=True)]
    if len(names) == 1 or not rows:
        return True
    if not sys.stdout.isatty():
        return sum(widths) <= _PIPE_WIDTH
    return sum(min(width, _WRAPPED_WIDTH) for width in widths) <= shutil.get_terminal_size().columns
