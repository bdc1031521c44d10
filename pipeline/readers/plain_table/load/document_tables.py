"""The tables of a document: Markdown's own, and those that programs print to a console."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from pipeline.readers.parsing.console import uncoloured
from pipeline.readers.parsing.delimited import Header
from pipeline.readers.parsing.ruled import ruled_tables
from pipeline.readers.plain_table.load.grid import Grid, text_column
from pipeline.readers.plain_table.load.text_rows import grid_of_rows

HEADING_FIELD, SHEET_FIELD = "@heading", "@sheet"

_EMPHASIS = re.compile(r"(\*\*|`)(.+?)\1|^\*([^*]+)\*$")
_CELL_BORDER = re.compile(r"(?<!\\)\|")
# A title, then a data frame: an indented header, and rows that start with their number or with pandas' dots.
_PRINTED = re.compile(r"^(\S.*): *\n( +\S.*\n0 .*(?:\n(?:\d+|\.\.+) .*)*)", re.MULTILINE)


class DocumentTable(NamedTuple):
    number: int
    heading: str  # the last one above it
    header: Header
    rows: list[tuple[int, list[str]]]
    sheet: str = ""  # of a workbook
    is_ruled: bool = False  # printed, with dashes below its header


_Found = tuple[str, Header, list[tuple[int, list[str]]]]


@lru_cache(maxsize=1)
def document_tables(text: str, *, is_markdown: bool) -> list[DocumentTable]:
    """Markdown's tables are numbered first, then Triton's, then those with a rule of dashes."""
    text = re.sub(r"\r\n?", "\n", uncoloured(text))
    found = [*(_in_markdown(text) if is_markdown else ()), *_printed(text)]
    tables = [DocumentTable(number, *table) for number, table in enumerate(found, 1)]
    return tables + [
        DocumentTable(n, *table, is_ruled=True) for n, table in enumerate(_ruled(text), len(found) + 1)
    ]


def by_header(tables: Iterable[DocumentTable]) -> list[list[DocumentTable]]:
    alike: dict[tuple[str, ...], list[DocumentTable]] = {}
    for table in tables:
        alike.setdefault(tuple(table.header.names), []).append(table)
    return list(alike.values())


def numbers_of(tables: Sequence[DocumentTable]) -> int | list[int]:
    """As a mapping's `table`."""
    return tables[0].number if len(tables) == 1 else [table.number for table in tables]


def places_of(tables: Sequence[DocumentTable]) -> str:
    more = f" and {len(tables) - 20:,} more" if len(tables) > 20 else ""
    return ", ".join(f"{table.number} (line {table.header.line})" for table in tables[:20]) + more


def tables_grid(tables: Sequence[DocumentTable]) -> Grid:
    """Of tables that have the same header."""
    grid = grid_of_rows(tables[0].header, [(at, list(cells)) for table in tables for at, cells in table.rows])
    outer = {HEADING_FIELD: [table.heading for table in tables for _ in table.rows]}
    positions = grid.positions
    if tables[0].sheet:
        sheets = pl.Series([table.sheet for table in tables for _ in table.rows], dtype=pl.String)
        outer[SHEET_FIELD] = sheets.to_list()
        grid.positions = lambda rows: sheets.gather(rows) + ", " + positions(rows).str.replace("line", "row")
    grid.add_columns({name: text_column(cells) for name, cells in outer.items()})
    # Where each heading is only its sheet's name, one of the two is enough to ask about.
    grid.outer_names = [HEADING_FIELD] if outer.get(SHEET_FIELD) == outer[HEADING_FIELD] else list(outer)
    return grid


def _in_markdown(text: str) -> Iterator[_Found]:
    from markdown_it import MarkdownIt

    lines, heading = text.split("\n"), ""
    tokens = MarkdownIt().enable("table").disable("inline").parse(text)
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            heading = tokens[index + 1].content
        elif token.type == "table_open" and token.map:
            start, end = token.map
            # The parser drops a row's surplus cells, which must make it a reject.
            rows = [(number + 1, _cells(lines[number])) for number in range(start + 2, end)]
            yield heading, Header(start + 1, "|", _cells(lines[start])), [row for row in rows if any(row[1])]


def _cells(line: str) -> list[str]:
    cells = _CELL_BORDER.split(line.lstrip("> \t").strip().removeprefix("|").removesuffix("|"))
    return [_EMPHASIS.sub(r"\2\3", cell.strip()).replace("\\|", "|") for cell in cells]


def _ruled(text: str) -> Iterator[_Found]:
    """Such a table ends at a blank line or its last row. Its heading is the last words above it."""
    lines, start = text.split("\n"), 0
    for line, names, below in (
        ruled_tables(text, lambda names: len(names) > 1 and all(names)) if "---" in text else ()
    ):
        rows = [row for number, row in enumerate(below, line + 2) if row[0] == number]
        while rows and len(rows[-1][1]) != len(names):
            rows.pop()
        if rows and not re.search("[|\t]", lines[line - 1]):
            titles = (each.strip(" =-#*:") for each in reversed(lines[start : line - 1]))
            yield next(filter(None, titles), ""), Header(line, " ", names), rows
            start = rows[-1][0]


def _printed(text: str) -> Iterator[_Found]:
    """Triton's tables. Cells are aligned right, so a column ends where a word ends in every line."""
    line, counted = 2, 0
    for match in _PRINTED.finditer(text):
        line, counted = line + text.count("\n", counted, match.start()), match.start()
        lines = [each.rstrip() for each in match[2].split("\n")]
        word_ends = ({word.end() for word in re.finditer(r"\S+", each)} for each in lines)
        ends = sorted(set.intersection(*word_ends))
        if len(ends) > 1 and all(len(each) == ends[-1] for each in lines):
            spans = list(pairwise([len(lines[-1].split()[0]), *ends]))
            header, *rows = ([each[start:end].strip() for start, end in spans] for each in lines)
        else:  # it was edited, so a row that has lost a cell is a reject
            header, *rows = (re.split(r"\s{2,}", each)[1:] for each in lines)
        if len(header) > 1:
            yield match[1], Header(line, " ", header), list(enumerate(rows, line + 1))
