"""A file's rows as columns of text, whatever its container. Work on whole columns keeps large files cheap."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.errors import InputError
from pipeline.readers.parsing.delimited import column_key
from pipeline.readers.parsing.numbers import POINT, Numbers
from pipeline.records.timing import BadEntry

MAX_COLUMNS = 1000
FILE_FIELD = "@file"

Column: TypeAlias = Any  # an Arrow array of text, with no nulls
Indexes = NDArray[np.int64]

_CELLS_ALWAYS_ALLOWED = 1_000_000
_CELLS_A_BYTE = 50
_CELLS_KEPT = 1_000_000
_ROWS_AT_A_TIME = 4096
_NUMBERS_TO_JUDGE_BY = 200
_WORDS_TO_JUDGE_BY = 10_000
_ROLELESS_OBJECTS = ("params", "parameters", "config", "args", "metrics")
# Within each of these, all cells say the same of the decimal mark.
_NUMBER_SHAPES = [
    shape.replace("_", mark)
    for mark in (r"\.", ",")
    for shape in (r"^[1-9]\d{0,2}_\d{3}$", r"^(0_\d+|\d+_(\d\d?|\d{4,})|\d{4,}_\d+)$")
]


class KeyedRow(NamedTuple):
    cells: dict[str, str]
    fault: str | None

    def intact(self) -> dict[str, str]:
        """Its cells by key. Raises BadEntry if they may not lie under their headers."""
        if self.fault:
            raise BadEntry(self.fault)
        return self.cells


@dataclass
class Grid:
    names: list[str]  # of the fields, each once
    size: int
    load: Callable[[str], Column | None]  # also knows fields that lie outside the rows
    positions: Callable[[Indexes], pl.Series]  # where in the file some rows are
    faults: dict[int, str] = field(default_factory=dict)  # rows that cannot be read. Their cells are empty
    nested: bool = False  # a dot in a name steps into an object
    delimiter: str | None = None  # None where numbers are typed, and so have a decimal point
    outer_names: list[str] = field(default_factory=list)  # fields outside the rows, such as `$.gpu`
    stem: str = ""
    header_line: int | None = None
    unreached: list[str] = field(default_factory=list)  # the header's last names, if no row reaches them
    warnings: list[str] = field(default_factory=list)
    # Loads some rows of some fields, and not their whole columns. It leaves out the fields that it lacks.
    load_rows: Callable[[Indexes, Sequence[str]], dict[str, pl.Series]] = lambda rows, names: {}
    _columns: dict[str, Column | None] = field(default_factory=dict)

    def key(self, name: str) -> str:
        """What a field is called as a parameter or a metric."""
        return nested_key(name) if self.nested else column_key(name)

    def find(self, name: str) -> str | None:
        """The field as the file spells it. Case and punctuation may differ, and `#2` is the second field."""
        if name in self.names:
            return name
        if re.fullmatch(r"#[1-9]\d{0,3}", name):
            return self.names[int(name[1:]) - 1] if int(name[1:]) <= len(self.names) else None
        alike = [each for each in self.names if letters_of(each) == letters_of(name)]
        if len(alike) == 1 and not name.startswith(("$", "^", "@")):
            return alike[0]
        return None if self.column(name) is None else name

    def column(self, name: str) -> Column:
        if name not in self._columns:
            is_file = name == FILE_FIELD
            if self.size * len(self._columns) > _CELLS_KEPT:
                self._columns.clear()
            self._columns[name] = text_column([self.stem] * self.size) if is_file else self.load(name)
        return self._columns[name]

    def add_columns(self, columns: Mapping[str, Column]) -> None:
        """Fields that the file's rows do not hold themselves, such as the heading above them."""
        load, load_rows = self.load, self.load_rows
        self.load = lambda name: columns[name] if name in columns else load(name)
        self.load_rows = lambda rows, names: load_rows(rows, [name for name in names if name not in columns])
        self._columns.clear()

    def position(self, row: int) -> str:
        return str(self.positions(np.array([row]))[0])

    def cells(self, rows: Indexes, names: Sequence[str]) -> dict[str, pl.Series]:
        """`rows` are in order."""
        loaded = self.load_rows(rows, names)
        if FILE_FIELD in names:
            loaded[FILE_FIELD] = pl.repeat(self.stem, len(rows), eager=True)
        return {
            name: loaded[name] if name in loaded else pl.Series(self.column(name).take(rows))
            for name in names
        }

    def records(self, rows: Indexes, names: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
        for start in range(0, len(rows), _ROWS_AT_A_TIME):
            some = rows[start : start + _ROWS_AT_A_TIME]
            cells = [column.to_list() for column in self.cells(some, names).values()]
            for row, *own in zip(some.tolist(), *cells, strict=True):
                yield row, dict(zip(names, own, strict=True))

    def keyed_rows(self) -> Iterator[tuple[str, KeyedRow]]:
        """Each row's position and cells, for a reader that takes a row at a time."""
        rows, keys = np.arange(self.size), list(map(self.key, self.names))
        for position, (row, cells) in zip(self.positions(rows), self.records(rows, self.names), strict=True):
            yield position, KeyedRow(dict(zip(keys, cells.values(), strict=True)), self.faults.get(row))

    def named(self, keys: Iterable[str]) -> list[str]:
        """The fields that have these keys."""
        wanted = set(keys)
        return [name for name in self.names if self.key(name) in wanted]

    def distinct(self, name: str) -> list[str]:
        """Enough of a field's words and numbers to judge it by."""
        cells = pc.unique(self.column(name))
        numeric = pc.match_substring_regex(cells, r"^-?[\d.,]+(e[+-]?\d+)?$")
        numbers = cells.filter(numeric)[:_NUMBERS_TO_JUDGE_BY]
        return [*cells.filter(pc.invert(numeric))[:_WORDS_TO_JUDGE_BY].to_pylist(), *numbers.to_pylist()]

    def matches(self, name: str, pattern: str) -> NDArray[np.bool_]:
        return _matches(self.column(name), pattern)

    def kinds(self, names: Iterable[str]) -> Indexes:
        """A number for each row, which is the same for rows that agree in these fields."""
        kinds, count = np.zeros(self.size, np.int64), 1
        for coded in (self.column(name).dictionary_encode() for name in names):
            if count * len(coded.dictionary) > 2**62:
                kinds, count = np.unique(kinds, return_inverse=True)[1], self.size
            kinds = kinds * len(coded.dictionary) + coded.indices.to_numpy()
            count *= len(coded.dictionary)
        return np.asarray(pa.array(kinds).dictionary_encode().indices.to_numpy(), np.int64)

    def numbers(self, names: Iterable[str], decimal: str | None) -> Numbers:
        """How to read numbers, judged by the fields that hold figures. Raises InputError if ambiguous."""
        if self.delimiter is None:
            return Numbers()
        # Spreadsheets choose `;` where the decimal mark is a comma, so there `1.234` can be a thousand.
        usual = None if self.delimiter == ";" else POINT
        names = list(names)
        if decimal or (usual and not any(map(self._may_have_commas, names))):
            return Numbers(decimal or usual)
        telling = sorted(cell for name in names for cell in self._telling_cells(name))
        positions = self.positions(np.array([row for row, _ in telling], np.int64))
        return Numbers.of(zip(positions, (cell for _, cell in telling), strict=True), None, usual)

    def _may_have_commas(self, name: str) -> bool:
        """Whether a cell has a comma, or points that group digits."""
        column = self.column(name)
        text = bytes(column.buffers()[2] or b"")
        return b"," in text or (b"." in text and bool(pc.max(pc.count_substring(column, ".")).as_py() > 1))

    def _telling_cells(self, name: str) -> Iterator[tuple[int, str]]:
        marked = self.matches(name, "[.,]")
        for shape in _NUMBER_SHAPES:
            marked[np.flatnonzero(self.matches(name, shape))[1:]] = False
        return ((row, cells[name]) for row, cells in self.records(np.flatnonzero(marked), [name]))


@lru_cache(maxsize=4096)
def letters_of(name: str) -> str:
    return re.sub(r"[^\w%*]|_", "", name.lower())


def nested_key(name: str) -> str:
    return column_key(flat_name(name))


def flat_name(name: str) -> str:
    """`latency.mean_ms` is `latency_mean_ms`, and `params.n` is just `n`."""
    *objects, last = name.split(".")
    return "_".join([*(each for each in objects if each not in _ROLELESS_OBJECTS), last])


def as_column(cells: pl.Series) -> Column:
    return cells.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest()).cast(pa.string())


def text_column(cells: Sequence[str]) -> Column:
    try:
        return pa.array(cells, pa.string())
    except UnicodeError:  # JSON can hold half of a surrogate pair
        return pa.array([re.sub("[\ud800-\udfff]", "?", cell) for cell in cells], pa.string())


def numbered_names(names: Sequence[str]) -> list[str]:
    """The second column `Samples` is `Samples#2`. A column with no name keeps none."""
    seen: dict[str, int] = {}
    numbered = []
    for name in names:
        seen[name] = seen.get(name, 0) + 1
        numbered.append(f"{name}#{seen[name]}" if name and seen[name] > 1 else name)
    return numbered


def check_cells(cells: int, file_bytes: int) -> None:
    """Raises InputError where a small file stands for a vast table."""
    if cells > (limit := max(_CELLS_ALWAYS_ALLOWED, _CELLS_A_BYTE * file_bytes)):
        raise out_of_proportion(f"over {limit:,} cells", file_bytes)


def out_of_proportion(what: str, file_bytes: int) -> InputError:
    return InputError(
        f"it holds {what}, the limit for a file of {file_bytes:,} bytes. Split it, or save it as full CSV.",
        "too_large",
    )


def _matches(column: Column, pattern: str) -> NDArray[np.bool_]:
    return np.array(pc.match_substring_regex(column, pattern).to_numpy(zero_copy_only=False))
