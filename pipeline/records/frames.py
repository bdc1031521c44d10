"""Doing work once for each distinct value of some columns, and hashing a column."""

from collections.abc import Callable, Iterable
from hashlib import sha256
from typing import Any

import polars as pl

_FEW_ROWS = 64  # up to which calling a function for every row is quicker than finding the distinct ones


def repeated(value: Any, length: int, dtype: Any = None) -> pl.Series:
    """As `pl.repeat`, but with no query, which costs a small table more than its work."""
    return pl.Series([value], dtype=dtype).new_from_index(0, length)


def distinct(frame: pl.DataFrame, columns: Iterable[str]) -> tuple[pl.DataFrame, pl.Series]:
    """The distinct rows of these columns in order of first appearance, and each row's index among them."""
    frame = frame.select(columns)
    if len(frame) < 2:
        return frame, repeated(0, len(frame), pl.UInt32)
    varying = [column.name for column in frame if _varies(column)]
    if not varying:
        return frame.head(1), repeated(0, len(frame), pl.UInt32)
    numbered = frame.select(varying).with_row_index("#")
    first = numbered.select(pl.col("#").first().over(varying)).to_series()
    is_first = first == numbered["#"]
    return frame.filter(is_first), (is_first.cum_sum() - 1).gather(first)


def _varies(column: pl.Series) -> bool:
    if column.has_nulls():
        return column.null_count() < len(column)
    return not (column == column.head(1)).all()


def by_value(column: pl.Series, function: Callable[[Any], Any], dtype: Any = pl.String) -> pl.Series:
    """`function` of each value, called once for each distinct one, unless they are few."""
    if len(column) <= _FEW_ROWS:
        return pl.Series(column.name, list(map(function, column.to_list())), dtype)
    values, places = distinct(column.to_frame(), [column.name])
    return pl.Series(column.name, list(map(function, values.to_series().to_list())), dtype).gather(places)


def by_row(frame: pl.DataFrame, function: Callable[..., tuple[Any, ...]], **schema: Any) -> pl.DataFrame:
    """`function` of each row, as in `by_value`. It returns a tuple that fits `schema`."""
    if len(frame) <= _FEW_ROWS:
        return from_tuples(list(map(function, *(column.to_list() for column in frame))), schema)
    rows, places = distinct(frame, frame.columns)
    results = list(map(function, *(column.to_list() for column in rows)))
    return from_tuples(results, schema)[places]


def from_tuples(rows: list[tuple[Any, ...]], schema: dict[str, Any]) -> pl.DataFrame:
    columns = zip(*rows, strict=True) if rows else [()] * len(schema)
    return pl.DataFrame(
        [
            pl.Series(name, values, dtype)
            for (name, dtype), values in zip(schema.items(), columns, strict=True)
        ]
    )


def replaced_where(column: pl.Series, mask: pl.Series, function: Callable[[Any], Any]) -> pl.Series:
    """The column, with `function` of its value in the few rows that `mask` marks."""
    if not mask.any():
        return column
    rows = mask.arg_true()
    return column.clone().scatter(rows, by_value(column.gather(rows), function, column.dtype))


def sha256_of(texts: pl.Series) -> pl.Series:
    """The hash of each text, in hexadecimal."""
    return pl.Series([sha256(text).hexdigest() for text in texts.cast(pl.Binary).to_list()], dtype=pl.String)
