"""The tables of a workbook. A sheet may hold several, one above the other."""

import io
import zipfile
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from pipeline.errors import InputError
from pipeline.readers.parsing.delimited import Header
from pipeline.readers.parsing.encoding import unpacked_limit
from pipeline.readers.parsing.numbers import is_missing, looks_numeric
from pipeline.readers.plain_table.cells import FAILURE
from pipeline.readers.plain_table.load.document_tables import DocumentTable
from pipeline.readers.plain_table.load.grid import check_cells, out_of_proportion

_Row = tuple[int, list[str]]


def is_workbook(data: bytes) -> bool:
    return data.startswith(b"PK\x03\x04") and b"xl/workbook." in data


@lru_cache(maxsize=1)
def workbook_tables(data: bytes) -> list[DocumentTable]:
    """A table's heading is the line of text above it, else its sheet's name. Raises InputError."""
    found = [table for sheet, rows in _sheets(data) for table in _stacked(sheet, rows)]
    if not found:
        raise InputError("none of its sheets has a header with figures below it.", "empty")
    return [table._replace(number=number) for number, table in enumerate(found, 1)]


def _sheets(data: bytes) -> Iterator[tuple[str, list[_Row]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if sum(each.file_size for each in zipfile.ZipFile(io.BytesIO(data)).infolist()) > (
            limit := unpacked_limit(len(data))
        ):
            raise out_of_proportion(f"over {limit:,} bytes", len(data))
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
            check_cells(sheet.height * sheet.width, len(data))
            top, left = sheet.start or (0, 0)
            cells = [list(map(_text, row)) for row in sheet.to_python()]
            # A merged cell has its value in its first corner only.
            for (first, start), (last, end) in sheet.merged_cell_ranges or ():
                if 0 <= first - top < sheet.height and 0 <= start - left < sheet.width:
                    text = cells[first - top][start - left]
                    span = slice(start - left, start - left + 1 if looks_numeric(text) else end - left + 1)
                    for row in cells[first - top : last - top + 1]:
                        row[span] = [text] * len(row[span])
            yield name, list(enumerate(cells, top + 1))
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"the workbook is cut off or damaged ({error}).", "truncated") from None


def _text(value: Any) -> str:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e15 else repr(value)
    return str(value).strip()


def _stacked(sheet: str, rows: list[_Row]) -> Iterator[DocumentTable]:
    """A header is a row of text with figures below it, or two such rows, as of names and units."""
    filled = [row for row in rows if any(row[1])]
    heading, table = sheet, None
    upper: _Row = (-1, [])
    for (line, cells), below in zip(filled, [*(cells for _, cells in filled[1:]), []], strict=False):
        words = [cell for cell in cells if cell]
        is_text = not any(map(looks_numeric, words)) and not (table and any(map(FAILURE.match, words[1:2])))
        is_second = upper[0] == line - 1 and sum(map(bool, upper[1])) >= len(words) - 1
        if is_text and _heads(cells, below) and (is_second or len(set(words)) > 1):
            names = (
                [" ".join(dict.fromkeys(pair)).strip() for pair in zip(upper[1], cells, strict=True)]
                if is_second
                else cells
            )
            if table and is_second:
                table.rows.pop()
            yield from [table] if table else []
            table, heading = DocumentTable(0, heading, Header(line, "|", names), [], sheet), sheet
        elif is_text and len(set(words)) == 1:
            heading = words[0]
        else:
            upper = (line, cells) if is_text else upper
            if table:
                table.rows.append((line, cells))
    yield from [table] if table else []


def _heads(cells: list[str], below: list[str]) -> bool:
    return any(
        looks_numeric(value) and not is_missing(name) for name, value in zip(cells, below, strict=False)
    )
