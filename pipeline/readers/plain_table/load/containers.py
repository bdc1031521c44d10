"""Finds a file's container and its header, and gives its rows as a grid."""

import re
from collections.abc import Callable, Sequence
from itertools import islice

from pipeline.errors import InputError
from pipeline.readers.file import InputFile
from pipeline.readers.parsing import delimited, json_lines
from pipeline.readers.parsing.console import uncoloured
from pipeline.readers.parsing.delimited import Header
from pipeline.readers.parsing.encoding import suffix_of
from pipeline.readers.plain_table.load.document_tables import DocumentTable, document_tables, tables_grid
from pipeline.readers.plain_table.load.grid import MAX_COLUMNS, Grid, letters_of
from pipeline.readers.plain_table.load.json_rows import flattened, json_grid
from pipeline.readers.plain_table.load.log_rows import log_grid
from pipeline.readers.plain_table.load.parquet_rows import PARQUET, parquet_grid
from pipeline.readers.plain_table.load.splitting import split_fields
from pipeline.readers.plain_table.load.text_rows import delimited_grid, likely_header, with_brackets_whole
from pipeline.readers.plain_table.load.workbook_tables import is_workbook, workbook_tables
from pipeline.readers.plain_table.mapping import FileMapping, wrong_mapping

_RECORDS_TO_JUDGE_BY = 20  # the first may be a failure, with no time
_LOGS = (".txt", ".log", ".out", "")
_OBJECT_LINE = re.compile(r"^ {0,2}\{.*", re.MULTILINE)


def is_parquet(file: InputFile) -> bool:
    return file.data.startswith(PARQUET)


def is_markdown(file: InputFile) -> bool:
    return suffix_of(file.name) in (".md", ".markdown")


def is_log(file: InputFile) -> bool:
    return suffix_of(file.name) in _LOGS


def is_json(file: InputFile) -> bool:
    opens = re.match(r'\s*(\{|\[\s*[{\["])', file.head) is not None
    return opens or json_lines.first_object(file.head) is not None


def first_record_names(file: InputFile) -> list[str]:
    """The fields of the JSON records that the file starts with."""
    lines = islice(_OBJECT_LINE.finditer(uncoloured(file.head)), _RECORDS_TO_JUDGE_BY)
    records = [json_lines.first_object(text) or {} for text in (file.head, *(line[0] for line in lines))]
    return list({name: None for record in records for name, _ in flattened(record)})


def tables_of(file: InputFile, mapping: FileMapping | None = None) -> list[DocumentTable]:
    """Those of a workbook, a document or a console log.

    None if the mapping says that its rows are laid out otherwise.
    """
    if is_workbook(file.data):
        return workbook_tables(file.data)
    if is_parquet(file) or (mapping and mapping.pattern):
        return []
    is_laid_out = mapping and (mapping.rows or mapping.columns or mapping.delimiter)
    if not is_markdown(file) and (is_laid_out or not is_log(file)):
        return []
    # A log may hold delimited text beside a ruled table, so a whole mapping must give such a table's number.
    takes_ruled = not (mapping and mapping.timing) or bool(mapping and mapping.table)
    tables = document_tables(file.text, is_markdown=is_markdown(file))
    return [each for each in tables if takes_ruled or not each.is_ruled]


def numbered_tables(tables: list[DocumentTable], mapping: FileMapping) -> list[DocumentTable]:
    """Those that the mapping's `table` names. Raises InputError."""
    if (last := max(mapping.table_numbers())) > len(tables):
        raise wrong_mapping(f"the mapping's table is {last}, but the document has {len(tables)}.")
    return [tables[number - 1] for number in sorted(set(mapping.table_numbers()))]


def mapped_grid(
    file: InputFile, mapping: FileMapping, fields: Sequence[str], header_line: int | None
) -> Grid:
    """The rows that a mapping speaks of. An unknown header is the line with most of its `fields`."""
    score = _scorer(fields)
    if is_parquet(file):
        grid = parquet_grid(file)
    elif mapping.pattern:
        grid = log_grid(file.text, mapping.pattern)
    elif tables := tables_of(file, mapping):
        grid = tables_grid(numbered_tables(tables, mapping) if mapping.table else _likeliest(tables, score))
    elif mapping.rows or is_json(file):
        if not is_json(file) and not file.text.lstrip().startswith("["):
            raise wrong_mapping("the mapping has rows, a JSONPath, but the file is no JSON. Delete that key.")
        grid = json_grid(file, mapping.rows, mapping.columns, mapping.lists or ())
        if mapping.rows and not grid.size:
            keys = ", ".join(first_record_names(file)[:60])
            raise wrong_mapping(
                f"the mapping's rows = \"{mapping.rows}\" selects nothing. The file's fields are {keys}."
            )
    else:
        header = _header(file, mapping, score, header_line)
        header = max(with_brackets_whole(file, header), header, key=score)
        grid = delimited_grid(file, header, mapping.comment)
    grid.stem = file.stem
    split_fields(grid, mapping.split)
    return grid


def _scorer(fields: Sequence[str]) -> Callable[[Header], int]:
    wanted = {letters_of(name) for name in fields} - {"*"}
    patterns = [
        re.compile(".+".join(map(re.escape, name.split("*"))))
        for name in fields
        if "*" in name and name != "*"
    ]

    def score(header: Header) -> int:
        matched = sum(any(map(pattern.fullmatch, header.names)) for pattern in patterns)
        return len(wanted.intersection(map(letters_of, header.names))) + matched

    return score


def _header(
    file: InputFile, mapping: FileMapping, score: Callable[[Header], int], known: int | None
) -> Header:
    lines = list(delimited.possible_headers(next(file.pieces()), mapping.delimiter or delimited.DELIMITERS))
    if mapping.columns:
        rows = [line for line in lines if not (mapping.comment and line.names[0].startswith(mapping.comment))]
        first = next((line for line in rows if _has_width(line, len(mapping.columns))), None)
        if first is None and rows:
            raise wrong_mapping(
                f"the mapping's columns has {len(mapping.columns)} names, "
                f"but line {rows[0].line} has {len(rows[0].names)} cells."
            )
        if first is None:
            raise InputError("it has no rows.", "empty")
        return Header(0, first.delimiter, mapping.columns)
    if header := next((line for line in lines if line.line == known and score(line)), None):
        return header
    best = max((line for line in lines if len(line.names) <= MAX_COLUMNS), key=score, default=None)
    if best and not score(best):
        widest = max(lines, key=lambda line: len(line.names))
        best = widest if mapping.delimiter else likely_header(file.head) or widest
    if best is None:
        raise delimited.no_header("the mapping's fields")
    return best


def _has_width(line: Header, width: int) -> bool:
    return len(line.names) >= width and not any(line.names[width:])


def _likeliest(tables: list[DocumentTable], score: Callable[[Header], int]) -> list[DocumentTable]:
    best = max(tables, key=lambda table: score(table.header)).header
    return [table for table in tables if table.header.names == best.names]
