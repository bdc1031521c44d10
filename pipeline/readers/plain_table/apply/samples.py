"""Which rows with one bare time are samples of one run."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.readers.file import InputFile
from pipeline.readers.parsing.console import plain_name
from pipeline.readers.parsing.moments import typed_moment
from pipeline.readers.parsing.numbers import is_missing
from pipeline.readers.plain_table.apply.readings import Floats, Readings
from pipeline.readers.plain_table.apply.row_timings import RowTiming
from pipeline.readers.plain_table.load.grid import Column, Grid, Indexes
from pipeline.readers.plain_table.mapping import BARE, FieldFacts, FileMapping, fields_of
from pipeline.records.timing import LONGEST_NS

_LONGEST_PAUSE_S = 60
_CLOCK = re.compile(r"(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,]\d+)?)?")
_UNIX_TIME = r"^1\d{9}((\d{3}){1,3}|\.\d+)?$"


def bare_times(readings: Readings) -> NDArray[np.bool_]:
    """The entries with one possible time, and nothing to say that it sums up several."""
    bare, others = readings.times[BARE], [times for name, times in readings.times.items() if name != BARE]
    nanoseconds = bare.values * bare.scales  # NaN for a list
    is_single = (readings.count.fill_null(1) == 1).to_numpy()
    is_possible = (nanoseconds >= 0.5) & (nanoseconds <= LONGEST_NS)
    return np.asarray(np.logical_and.reduce([is_possible, is_single, *(~times.stated for times in others)]))


class SampleSets:
    """Groups entries into sets of samples. `rows` are entries: a table's row has one for each timing.

    Samples are held in arrays, since a file may have millions.
    """

    def __init__(
        self, file: InputFile, mapping: FileMapping, facts: FieldFacts, grid: Grid, timings: list[RowTiming]
    ) -> None:
        self._file, self._mapping, self._grid, self._timings = file, mapping, grid, timings
        self._noted: list[pl.DataFrame] = []
        self._sets: dict[int, Indexes] = {}  # by their first entry
        self._lone = np.zeros(grid.size * len(timings), bool)  # sets of one sample
        self.absorbed = self._lone.copy()  # the entries of a set, but for its first
        self._values = self._scales = np.empty(0)
        self._numbers_samples = bool(mapping.sample) and not facts.numbers_runs
        self._merges_repeats = facts.merges_repeats

    def note(
        self,
        entries: Indexes,
        kinds: list[NDArray[np.uint64]],
        subjects: NDArray[np.uint64],
        values: Floats,
        scales: Floats,
    ) -> None:
        """Takes in some entries. Those with the same two hashes in `kinds` differ only in their time."""
        if not len(self._values):
            self._values, self._scales = np.zeros(len(self._lone)), np.zeros(len(self._lone), np.float32)
        self._values[entries], self._scales[entries] = values, scales
        noted = {"entry": entries.astype(np.uint32), "kind": kinds[0], "check": kinds[1].astype(np.uint32)}
        self._noted.append(pl.DataFrame(noted | ({"subject": subjects} if self._mapping.notes else {})))

    def settle(self) -> None:
        """Call it once every entry has been noted."""
        noted, self._noted = pl.concat(self._noted), []
        self._warn_of_notes(noted)
        for said in {timing.statistic for timing in self._timings if timing.may_be_samples}:
            own = [timing.number for timing in self._timings if timing.statistic == said]
            alike = noted.filter((pl.col("entry") % len(self._timings)).is_in(own))
            is_shared = alike["kind"].is_duplicated()
            groups = (
                alike.filter(is_shared)
                .sort("entry")
                .group_by("kind", "check", maintain_order=True)
                .agg("entry")
            )
            entries = groups["entry"].explode(empty_as_null=False).to_numpy().astype(np.int64)
            several = (
                np.split(entries, groups["entry"].list.len().cum_sum().to_numpy()[:-1]) if len(groups) else []
            )
            self._take(several, alike["entry"].filter(~is_shared).to_numpy(), said)

    def starting_at(self, entries: Indexes) -> dict[int, tuple[float, list[float]]]:
        """The unit's scale and the samples of each set that starts at one of `entries`, by place."""
        found = {}
        starts = np.isin(entries, np.fromiter(self._sets, np.int64)) | self._lone[entries]
        for place in np.flatnonzero(starts).tolist():
            own = self._sets.get(entry := int(entries[place]), [entry])
            scales, values = self._scales[own].astype(float), self._values[own]
            found[place] = (
                scales[0],
                np.where(scales == scales[0], values, values * scales / scales[0]).tolist(),
            )
        return found

    def _take(self, alike: list[Indexes], single: Indexes, said: str | None) -> None:
        """Finds the sets among rows that are alike but for their time. Any other row is a result."""
        stated: list[Indexes] = []
        unstated: list[Indexes] = []
        for rows in alike:
            index = None if self._index is None else self._index[rows]
            numbered = index is not None and bool(index.any() and (index[1:] != index[:-1]).all())
            sittings = self._sittings(rows)
            if (said == "sample" or (numbered and self._numbers_samples)) and len(sittings) == len(rows):
                sittings = [rows]
            for sitting in sittings:
                sets = self._rounds(sitting) if numbered else self._by_index(sitting)
                (stated if numbered or said == "sample" else unstated).extend(sets)
        self._lone[single] = said == "sample" or (self._index is not None and self._index[single] > 0)
        if self._merges_repeats and (merged := [rows for rows in unstated if len(rows) > 1]):
            self._warn_of_merging(merged[0], said)
            # A dated row stays what it was, whatever is appended to its log later.
            stated += [rows for rows in unstated if len(rows) > 1 or not self._dated[rows[0]]]
            self._lone[single] |= ~self._dated[single]
        for rows in stated:
            self._sets[int(rows[0])], self.absorbed[rows[1:]] = rows, True

    @cached_property
    def _index(self) -> Indexes | None:
        name = self._mapping.sample
        return _index_codes(self._grid.column(name)).repeat(len(self._timings)) if name else None

    @cached_property
    def _stamps(self) -> Column | None:
        stamps = [self._grid.column(name) for name in fields_of(self._mapping.observed_at)]
        return pc.utf8_trim_whitespace(pc.binary_join_element_wise(*stamps, " ")) if stamps else None

    @cached_property
    def _dated(self) -> NDArray[np.bool_]:
        if self._stamps is None:
            return np.zeros(len(self._lone), bool)
        return np.asarray(pc.not_equal(self._stamps, "")).repeat(len(self._timings))

    @cached_property
    def _moments(self) -> tuple[Indexes, Floats]:
        days, seconds = _moments(self._stamps, partial(typed_moment, date_format=self._mapping.date_format))
        return days.repeat(len(self._timings)), seconds.repeat(len(self._timings))

    def _warn_of_notes(self, noted: pl.DataFrame) -> None:
        notes = [self._grid.key(name) for name in fields_of(self._mapping.notes)]
        if notes and noted["kind"].n_unique() > noted["subject"].n_unique():
            self._file.warn(
                f"rows that differ only in {', '.join(notes)} are separate runs. "
                f"If they are samples of one, pass --set ignore={','.join(notes)}."
            )

    def _warn_of_merging(self, rows: Indexes, said: str | None) -> None:
        remedy = "Pass --set statistic=sample if they are, or statistic=mean to keep each row as a run."
        if said == "total":  # another statistic would leave the totals undivided
            remedy = 'If they are, number them in a column "trial". If not, give each its timestamp.'
        first, second = map(self._grid.position, (rows[:2] // len(self._timings)).tolist())
        self._file.warn(
            f"rows that repeat a kernel and shape, such as {first} and {second}, "
            f"are merged as samples of one run. {remedy}"
        )

    def _sittings(self, rows: Indexes) -> list[Indexes]:
        """Splits the rows wherever the measuring paused."""
        if self._stamps is None or len(rows) == 1:
            return [rows]
        days, seconds = self._moments
        rows = rows[np.lexsort((seconds[rows], days[rows]))]
        paused = (np.diff(days[rows]) != 0) | (np.diff(seconds[rows]) > _LONGEST_PAUSE_S)
        return np.split(rows, np.flatnonzero(paused) + 1)

    def _rounds(self, rows: Indexes) -> Iterator[Indexes]:
        """Splits the rows wherever their numbering starts again."""
        assert self._index is not None
        index, start = self._index[rows], 0
        if not (index[1:] > index[:-1]).all():
            seen: set[int] = set()
            for at, number in enumerate(index.tolist()):
                if number and number in seen:
                    yield rows[start:at]
                    start, seen = at, set()
                seen.add(number)
        yield rows[start:]

    def _by_index(self, rows: Indexes) -> list[Indexes]:
        """Splits the rows by their index: one that stays the same from row to row numbers a run."""
        if self._index is None:
            return [rows]
        rows = rows[np.argsort(self._index[rows], kind="stable")]
        return np.split(rows, np.flatnonzero(np.diff(self._index[rows])) + 1)


def _index_codes(column: Column) -> Indexes:
    """Equal for equal cells, and 0 for an empty one."""
    if pc.all(pc.match_substring_regex(column, r"^(0|[1-9]\d{0,14})$")).as_py():
        return np.asarray(column.cast(pa.int64()).to_numpy() + 1, np.int64)
    coded, codes = column.dictionary_encode(), {"": 0}
    names = ("" if is_missing(cell) else plain_name(cell) for cell in coded.dictionary.to_pylist())
    own = np.array([codes.setdefault(name, len(codes)) for name in names], np.int64)
    return np.asarray(own[np.asarray(coded.indices)], np.int64)


def _moments(stamps: Column, moment: Callable[[str], str | None]) -> tuple[Indexes, NDArray[np.float64]]:
    """For each row, a code for what cannot be read of its date, and the seconds that the rest gives."""
    readable = np.zeros(len(stamps), np.int64)
    if pc.all(pc.match_substring_regex(stamps, _UNIX_TIME)).as_py():
        seconds = pc.replace_substring_regex(stamps, r"^(\d{10})\d+$", r"\1").cast(pa.float64())
        return readable, np.floor(seconds.to_numpy() * 1000) / 1000
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            stamps[:1].cast(pa.timestamp("us", zone))  # a failing cast is slow on a whole column
            return readable, stamps.cast(pa.timestamp("us", zone)).cast(pa.int64()).to_numpy() // 1000 / 1000
    coded = stamps.dictionary_encode()
    days, seconds = zip(*(_when(stamp, moment) for stamp in coded.dictionary.to_pylist()), strict=True)
    ranks, rows = {day: rank for rank, day in enumerate(sorted(set(days)))}, np.asarray(coded.indices)
    return np.array([ranks[day] for day in days], np.int64)[rows], np.array(seconds, np.float64)[rows]


def _when(stamp: str, moment: Callable[[str], str | None]) -> tuple[str, float]:
    if not stamp:
        return "", 0
    if found := moment(stamp[:10] if re.match(_UNIX_TIME, stamp) and "." not in stamp else stamp):
        return "", datetime.fromisoformat(found).timestamp()
    if clock := _CLOCK.search(stamp):
        hours, minutes, seconds = map(int, clock.groups("0"))
        return stamp.replace(clock[0], ""), hours * 3600 + minutes * 60 + seconds
    return stamp, 0
