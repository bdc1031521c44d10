"""The rows of delimited text."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import polars as pl

from pipeline.errors import InputError
from pipeline.readers.file import InputFile
from pipeline.readers.parsing import delimited
from pipeline.readers.parsing.delimited import Header, column_key
from pipeline.readers.parsing.numbers import is_missing, looks_numeric
from pipeline.readers.plain_table.cells import is_label
from pipeline.readers.plain_table.load.chunks import Chunks, remembered
from pipeline.readers.plain_table.load.grid import (
    Column,
    Grid,
    Indexes,
    as_column,
    check_cells,
    numbered_names,
    text_column,
)

_ROWS_AT_A_TIME = 16_384
_ROWS_TO_JUDGE_BY = 200
_CELLS_AT_A_TIME = 250_000
_STATED = re.compile(r"\b([A-Za-z]\w*) ?[=:] ?(\d+(?:\.\d+)?(?:x\d+)*)(?![\w:/.-])")  # in a title: n=4096


class _Lines(NamedTuple):
    numbers: Indexes  # of each row's line
    cells: Chunks  # with columns named by their place
    uneven: dict[int, int]  # how many cells a row has, where that is not the header's number


def delimited_grid(file: InputFile, header: Header, comment: str | None = None) -> Grid:
    """Lines that start with `comment` are no rows."""

    def load() -> _Lines:
        rows = delimited.data_rows(file.pieces(), header)
        if comment:
            rows = (row for row in rows if not row[1][0].lstrip().startswith(comment))
        return _lines(rows, header, len(file.data))

    grid = _grid_of(header, remembered(file, (header, comment), load))
    grid.header_line = header.line
    if not grid.size:
        raise InputError(f"it has no rows after its header at line {header.line}.", "empty")
    titles = list(islice(delimited.lines_of(file.head), max(header.line - 1, 0)))
    stated = {f"^.{name}": value for name, value in _STATED.findall("".join(titles))}
    grid.outer_names = list(stated)
    grid.add_columns({name: text_column([value] * grid.size) for name, value in stated.items()})
    for number, line in enumerate(titles, 1):
        cells = delimited.split_line(line, header.delimiter)
        if len(cells) > 2 and sum(map(looks_numeric, cells)) > 1:
            grid.warnings = [f"line {number} holds figures, but is above the header at line {header.line}."]
            break
    return grid


def read_grid(file: InputFile, is_header: delimited.IsHeader, expected: str) -> Grid:
    """For a reader of one tool's table.

    Raises InputError if it has no header or row, or two columns of a name.
    """
    if (header := delimited.find_header(next(file.pieces()), is_header)) is None:
        raise delimited.no_header(expected)
    if twice := [key for key, count in Counter(map(column_key, header.names)).items() if key and count > 1]:
        raise InputError(f'line {header.line} has two columns "{twice[0]}". Rename one.', "malformed")
    return delimited_grid(file, header)


def with_brackets_whole(file: InputFile, header: Header) -> Header:
    """`size(m,n)` is one name, though it lacks its quotes, if no row is wider than the header then is."""
    names = delimited.split_outside_brackets(header.delimiter.join(header.names), header.delimiter)
    if len(names) >= len(header.names):
        return header
    rows = islice(delimited.data_rows(file.pieces(), header), _ROWS_AT_A_TIME)
    return (
        header._replace(names=names)
        if max((len(row) for _, row in rows), default=0) == len(names)
        else header
    )


def grid_of_rows(header: Header, rows: Iterable[tuple[int, list[str]]]) -> Grid:
    return _grid_of(header, _lines(iter(rows), header, None))


def _grid_of(header: Header, read: _Lines) -> Grid:
    lines, width = read.numbers, len(header.names)
    # A row may leave out trailing cells, but not of a column of numbers: another may be the one lost.
    least = width
    while least > 1 and any(count < least for count in read.uneven.values()):
        if any(map(looks_numeric, read.cells.cells([str(least - 1)]).to_series().unique())):
            break
        least -= 1
    faults = {
        row: delimited.wrong_width(n, width) for row, n in read.uneven.items() if not least <= n <= width
    }
    if short := [row for row, n in read.uneven.items() if least <= n < width]:
        faults |= {
            row: delimited.wrong_width(read.uneven[row], width) for row in _shifted(read, short, width)
        }
    places = {name: str(place) for place, name in enumerate(numbered_names(header.names)) if name}
    names = list(places)
    if not header.names[0]:  # such as pandas' index, which has no role unless a mapping asks for it
        places["@unnamed"] = "0"

    def load_rows(rows: Indexes | None, wanted: Sequence[str]) -> dict[str, pl.Series]:
        cells = read.cells.cells([places[name] for name in wanted if name in places], rows)
        if faults and cells.width:
            faulty = np.isin(np.arange(len(lines)) if rows is None else rows, list(faults))
            cells = cells.select(pl.when(pl.Series(~faulty)).then(pl.all()).fill_null(""))
        return {name: cells[places[name]] for name in wanted if name in places}

    def load(name: str) -> Column | None:
        return as_column(load_rows(None, [name])[name]) if name in places else None

    grid = Grid(
        names, len(lines), load, lambda rows: "line " + pl.Series(lines[rows]).cast(pl.String), faults
    )
    grid.delimiter, grid.load_rows = header.delimiter, load_rows
    if len(read.uneven) == len(lines) > len(faults):
        reached = max(count for row, count in read.uneven.items() if row not in faults)
        grid.unreached = list(filter(None, header.names[reached:]))
    return grid


def _shifted(read: _Lines, short: list[int], width: int) -> set[int]:
    """The short rows that have words where every whole row has a number: they lack a cell in the middle."""
    whole = np.setdiff1d(np.arange(len(read.numbers)), list(read.uneven))[:_ROWS_TO_JUDGE_BY]
    usual = read.cells.cells(list(map(str, range(width))), whole)
    numeric = [column.name for column in usual if len(whole) and all(map(looks_numeric, column))]
    rows = read.cells.cells(numeric, np.array(short)).rows() if numeric else []
    return {
        row
        for row, cells in zip(short, rows, strict=False)
        if any(is_label(cell) and not is_missing(cell) for cell in cells)
    }


def _lines(rows: Iterator[tuple[int, list[str]]], header: Header, file_bytes: int | None) -> _Lines:
    width, chunks = len(header.names), Chunks()
    lines = [np.empty(0, np.int64)]
    uneven: dict[int, int] = {}
    while some := list(islice(rows, min(_ROWS_AT_A_TIME, _CELLS_AT_A_TIME // width))):
        if file_bytes is not None:
            check_cells((chunks.size + len(some)) * width, file_bytes)
        numbers, listed = zip(*some, strict=True)
        for row, cells in enumerate(listed, chunks.size) if set(map(len, listed)) != {width} else ():
            if len(cells) < width or any(map(str.strip, cells[width:])):
                uneven[row] = len(cells)
            cells[:] = cells[:width] + [""] * (width - len(cells))
        lines.append(np.array(numbers, np.int64))
        columns = enumerate(zip(*listed, strict=True))
        chunks.add(
            pl.DataFrame(
                [pl.Series(str(place), list(map(str.strip, cells)), pl.String) for place, cells in columns]
            )
        )
    return _Lines(np.concatenate(lines), chunks, uneven)


def likely_header(text: str) -> Header | None:
    """The first line that has as many cells as the one below it, whatever they are."""
    lines = [
        (number, line)
        for number, line in enumerate(islice(delimited.lines_of(text[: 2**17]), delimited.MAX_TITLE_LINES), 1)
        if any(character.isalnum() for character in line)
    ]
    for (number, line), (_, below) in zip(lines, lines[1:] or lines, strict=False):
        header = delimited.header_at(number, line)
        width = len(delimited.split_line(below, header.delimiter))
        if sum(map(bool, map(column_key, header.names))) > 1 and width == len(header.names):
            return header
    return None
