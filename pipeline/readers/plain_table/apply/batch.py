"""Some rows of a table, with an entry for each row and timing, as columns."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from pipeline.readers.plain_table.apply.row_timings import RowTiming
from pipeline.readers.plain_table.load.grid import Indexes
from pipeline.readers.plain_table.mapping import FieldOrText
from pipeline.records.frames import by_value, repeated


class Batch:
    """The entries of the first timing come first. All its timings have the same `shape`."""

    def __init__(self, cells: dict[str, pl.Series], rows: Indexes, timings: Sequence[RowTiming]) -> None:
        self.timings, self._cells, self._size = timings, cells, len(rows)
        self.rows = np.tile(rows, len(timings))  # of the table, for each entry
        self.numbers = np.array([each.number for each in timings]).repeat(len(rows))  # of each entry's timing
        self._places = pl.Series(np.arange(len(timings), dtype=np.uint32).repeat(len(rows)))
        self.reasons = self.messages = self.nulls()
        self.alive = repeated(True, len(self))  # neither rejected nor left out

    def __len__(self) -> int:
        return len(self.rows)

    def nulls(self, dtype: Any = pl.String) -> pl.Series:
        return repeated(None, len(self), dtype)

    def cells(self, field: str) -> pl.Series:
        return self.cells_of_timing(lambda _: field)

    def cells_of_timing(self, field: Callable[[RowTiming], str | None]) -> pl.Series:
        """The cells of the field that `field` gives for each timing. Empty where it gives none."""
        return self.text_of_timing(
            lambda timing: FieldOrText(field=name) if (name := field(timing)) else FieldOrText(text="")
        )

    def nth_cells(self, fields: Callable[[RowTiming], Sequence[str]]) -> list[pl.Series]:
        """A column for the first of each timing' fields, one for the second, and so on."""
        listed = {timing.number: fields(timing) for timing in self.timings}
        return [
            self.cells_of_timing(partial(lambda place, timing: listed[timing.number][place], place))
            for place in range(len(listed[self.timings[0].number]))
        ]

    def text(self, value: FieldOrText) -> pl.Series:
        return self.text_of_timing(lambda _: value)

    def text_of_timing(self, value: Callable[[RowTiming], FieldOrText]) -> pl.Series:
        parts = [self._text(value(timing)) for timing in self.timings]
        return parts[0] if len(parts) == 1 else pl.concat(parts, rechunk=True)

    def _text(self, value: FieldOrText) -> pl.Series:
        texts = self._cells[value.field] if value.field else repeated(value.text, self._size)
        return texts if value.pattern is None else by_value(texts, value.applied_to)

    def of_timing(self, value: Callable[[RowTiming], Any], dtype: Any = pl.String) -> pl.Series:
        if len(self.timings) == 1:
            return repeated(value(self.timings[0]), len(self), dtype)
        return pl.Series(list(map(value, self.timings)), dtype=dtype).gather(self._places)

    def frame(self, columns: Sequence[pl.Series]) -> pl.DataFrame:
        return pl.DataFrame({str(number): column for number, column in enumerate(columns)})

    def reject(self, which: pl.Series, reason: str | pl.Series, message: str | pl.Series) -> None:
        """An entry keeps the first reason that it is given."""
        if which.any() and (which := which.fill_null(False) & self.alive).any():
            self.reasons, self.messages = pl.select(
                reasons=pl.when(which).then(pl.lit(reason)).otherwise(self.reasons),
                messages=pl.when(which).then(pl.lit(message)).otherwise(self.messages),
            )
            self.leave_out(which)

    def leave_out(self, which: pl.Series) -> None:
        self.alive = self.alive & ~which
