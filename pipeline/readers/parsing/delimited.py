"""The lines and cells of CSV, TSV and their kin, as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

from pipeline.errors import InputError
from pipeline.readers.parsing.console import uncoloured
from pipeline.readers.parsing.numbers import looks_numeric
from pipeline.records.privacy import name_without_private

DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 50

_RULE = re.compile(r"[\s:=+|`-]*")  # a blank row, or Markdown's rules and fences
_IN_BRACKETS = re.compile(r'\([^()"]*\)|\[[^\[\]"]*\]')
_END = "\x00end"

IsHeader = Callable[[list[str]], bool]


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]  # as written, without the spaces around them


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """`Mean (ms)`, `mean_ms` and ` MEAN MS ` are all `mean_ms`."""
    return re.sub(r"[\W_]+", "_", name_without_private(name).lower()).strip("_")


def wrong_width(cells: int, width: int) -> str:
    hint = ". Quote a cell that holds the delimiter" if cells > width else ""
    return f"it has {cells} cells where the header has {width}{hint}"


@lru_cache(maxsize=2 * MAX_TITLE_LINES)  # each reader looks for its header in the same lines
def header_at(number: int, line: str, delimiters: str = DELIMITERS) -> Header:
    """The line as a header, under the delimiter that splits it most outside brackets, as in `(m, n);time`."""
    outside = _IN_BRACKETS.sub("()", line)
    mark = max(delimiters, key=lambda mark: len(split_line(outside, mark)))
    return Header(number, mark, split_line(line, mark))


def possible_headers(text: str, delimiters: str = DELIMITERS) -> Iterator[Header]:
    lines = enumerate(islice(lines_of(text[: 2**17]), MAX_TITLE_LINES), 1)
    return (header for number, line in lines if any((header := header_at(number, line, delimiters)).names))


def find_header(text: str, is_header: IsHeader) -> Header | None:
    """The first line that `is_header` accepts."""
    return next((header for header in possible_headers(text) if is_header(header.names)), None)


def no_header(expected: str) -> InputError:
    return InputError(f"none of its first {MAX_TITLE_LINES} lines is a header with {expected}.", "malformed")


def lines_of(text: str) -> Iterator[str]:
    return io.StringIO(uncoloured(text), newline=None)


def split_line(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        return []


def split_outside_brackets(line: str, delimiter: str) -> list[str]:
    """For text that lacks its quotes: `blend<float, 4>(int, int),2` has two cells."""
    cells: list[str] = []
    depth = 0
    for piece in line.rstrip("\n").split(delimiter):
        cells.append(cells.pop() + delimiter + piece if depth else piece)
        depth = max(depth + sum(map(piece.count, "([{<")) - sum(map(piece.count, ")]}>")), 0)
    return cells


def stripped(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells]


def data_rows(pieces: Iterable[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    """Each row's line and cells, from pieces of whole lines.

    Raises InputError for a stray quote, or if the text is cut off.
    """
    recent: list[str] = []  # lines, from that of the row being read or before
    first_recent, number, is_ended = 1, header.line + 1, True

    def lines() -> Iterator[list[str]]:
        nonlocal first_recent, is_ended
        for piece in pieces:
            done = min(number - first_recent, len(recent))
            first_recent, recent[:] = first_recent + done, recent[done:] + (more := list(lines_of(piece)))
            is_ended = piece.endswith(("\n", "\r"))
            yield more
        yield [_END]  # an open quote swallows the rest of the text, which shows as this not coming back alone

    every = islice(chain.from_iterable(lines()), header.line, None)
    reader = csv.reader(every, delimiter=header.delimiter, skipinitialspace=True)
    first_name, last_line, last_width = header.names[0], 0, len(header.names)
    shortest = last_width
    try:
        for cells in reader:
            end = header.line + reader.line_num
            if cells and cells[-1].endswith(_END):
                if cells != [_END]:
                    raise InputError(
                        f"a quote at line {number} is never closed. The file may be cut off.", "truncated"
                    )
                break
            if end > number and _swallows_rows(
                recent[number - first_recent : end + 1 - first_recent], header
            ):
                raise InputError(
                    f"a quote at line {number} is not closed on that line, and would swallow the rows up to "
                    f"line {end}. Close it or delete it.",
                    "malformed",
                )
            if len(cells) > len(header.names) and '"' not in (line := recent[number - first_recent]):
                joined = split_outside_brackets(line, header.delimiter)
                cells = joined if len(joined) == len(header.names) else cells
            if cells and (
                cells[0].isdigit()
                or not _may_open_no_row(cells[0], first_name)
                or is_row(stripped(cells), header)
            ):
                shortest, last_line, last_width = min(shortest, last_width), number, len(cells)
                yield number, cells
            number = end + 1
    except csv.Error as error:
        raise InputError(f"line {number} cannot be read: {error}.", "malformed") from None
    if last_width < shortest and not is_ended:
        raise InputError(
            f"the file ends in the middle of line {last_line}. It may still be being written. "
            "If it is not, delete that line.",
            "truncated",
        )


@lru_cache(maxsize=1024)
def _may_open_no_row(cell: str, first_name: str) -> bool:
    """A quick test that spares most rows `is_row`."""
    return (
        cell.lstrip().startswith("#")
        or bool(_RULE.fullmatch(cell))
        or column_key(cell) == column_key(first_name)
    )


def is_row(cells: list[str], header: Header) -> bool:
    """False for a blank row, a rule, a remark and a repeated header."""
    if all(map(_RULE.fullmatch, cells)):
        return False
    if cells[0].startswith("#"):
        filled, width = sum(map(bool, cells)), len(header.names)
        prose = (filled == 1 or len(cells) < width) and not any(map(looks_numeric, cells[1:]))
        if filled < width and prose:
            return False
    repeated = (column_key(cell) == column_key(name) for cell, name in zip(cells, header.names, strict=False))
    return len(cells) != len(header.names) or not all(repeated)


def _swallows_rows(lines: list[str], header: Header) -> bool:
    """Whether a record of several lines comes of a stray quote, and not of a cell with line breaks."""
    whole = [line.count(header.delimiter) == len(header.names) - 1 for line in lines]
    if len(header.names) > 2 and whole[0] and 2 * sum(whole[1:]) >= len(lines) - 1:
        return True
    try:
        trimmed = (re.sub(r'" +(?=\W|$)', '"', line) for line in lines)
        (cells,) = csv.reader(trimmed, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    except (csv.Error, ValueError):
        return True
    return len(cells) > len(header.names) or all(whole)
