"""Applies a mapping to a table, and gives its entries: a run for each result, or for each set of samples."""

import re
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.readers.file import InputFile
from pipeline.readers.parsing.console import plain_name
from pipeline.readers.parsing.numbers import is_missing, missing_cells
from pipeline.readers.parsing.parameters import Parameter, workload_columns
from pipeline.readers.plain_table.apply.batch import Batch
from pipeline.readers.plain_table.apply.kernelbench_rows import as_kernelbench
from pipeline.readers.plain_table.apply.readings import CellReader, Readings
from pipeline.readers.plain_table.apply.results import results_of
from pipeline.readers.plain_table.apply.row_timings import row_timings
from pipeline.readers.plain_table.apply.samples import SampleSets, bare_times
from pipeline.readers.plain_table.apply.subjects import Subjects
from pipeline.readers.plain_table.load.grid import Grid, Indexes
from pipeline.readers.plain_table.mapping import BARE, FieldFacts, FileMapping, fields_of, named_fields
from pipeline.records.entries import SLICE_ROWS, Entries, encoded, entries_of
from pipeline.records.frames import by_row, by_value
from pipeline.records.observation import UNCHECKED, Environment, Protocol, Status
from pipeline.records.resource import cut, token

STATISTIC_ASSUMED = "statistic_assumed"

_CELLS_AT_A_TIME = 1_000_000


class _Part(NamedTuple):
    batch: Batch
    subjects: pl.DataFrame
    parameters: list[Parameter]
    readings: Readings

    def hashes(self, *more: pl.Series, seed: int = 0) -> NDArray[np.uint64]:
        """A hash for each entry, of its subject, its protocol's family and the columns `more`."""
        stated = [each for _, *values in self.parameters for each in values if each is not None]
        family = self.batch.of_timing(lambda timing: timing.keys.family)
        return self.batch.frame([*self.subjects, *stated, family, *more]).hash_rows(seed).to_numpy()


class AppliedMapping:
    """An entry is one timing of one row. They are numbered row by row, and read some rows at a time."""

    def __init__(self, file: InputFile, mapping: FileMapping, facts: FieldFacts, grid: Grid) -> None:
        self._file, self._mapping, self._facts, self._grid = file, mapping, facts, grid
        self._timings = timings = row_timings(mapping, facts, grid, file)
        measured = [name for each in timings for name in (*each.time_fields, *each.metrics)]
        # A time that is left out, as it repeats another, may still settle the decimal mark.
        measured += [name for name in fields_of(mapping.ignore) if name in facts.units]
        numbers = grid.numbers(dict.fromkeys(measured), file.context.decimal)
        self._subjects, self._reader = (
            Subjects(file, mapping, facts, grid, timings, numbers),
            CellReader(file, mapping, timings, numbers),
        )
        named = (name for key, name in named_fields(mapping) if key != "ignore")
        self._fields = list(dict.fromkeys(named))
        self._faulty = np.array(sorted(grid.faults), np.int64)
        self._keys: list[tuple[NDArray[np.uint64], Indexes]] = []  # of the results, with their entries
        self._unitless: str | None = None
        self._is_timed = False

    def entries(self) -> Iterator[Entries]:
        """Raises InputError if no time has a unit."""
        rows, width = np.arange(self._grid.size), len(self._timings)
        sets, read = SampleSets(self._file, self._mapping, self._facts, self._grid, self._timings), []
        if any(timing.may_be_samples for timing in self._timings):
            for some in self._slices(rows):
                for part in (read := list(self._read(some))):
                    self._note_samples(part, sets)
            sets.settle()
            rows = np.flatnonzero(~sets.absorbed.reshape(-1, width).all(axis=1))
        if read and len(self._slices(np.arange(self._grid.size))) == 1:
            yield self._entries(np.arange(self._grid.size), read, sets)
        else:
            yield from (self._entries(some, list(self._read(some)), sets) for some in self._slices(rows))
        if self._unitless and not self._is_timed:
            self._file.context.require_unit(self._unitless)
        self._warn_of_shared_keys()

    def _slices(self, rows: Indexes) -> list[Indexes]:
        most = max(1, min(SLICE_ROWS // len(self._timings), _CELLS_AT_A_TIME // len(self._fields)))
        return np.array_split(rows, -(-len(rows) // most))

    def _read(self, rows: Indexes) -> Iterator[_Part]:
        cells = self._grid.cells(rows, self._fields)
        for _, alike in groupby(sorted(self._timings, key=lambda each: each.shape), lambda each: each.shape):
            batch = Batch(cells, rows, list(alike))
            batch.leave_out(pl.Series(np.isin(batch.rows, self._faulty)))
            self._leave_out_skipped(batch)
            subjects, parameters = self._subjects.of(batch)
            yield _Part(batch, subjects, parameters, self._reader.read(batch))

    def _leave_out_skipped(self, batch: Batch) -> None:
        if batch.timings[0].keys.optional:
            blank = map(
                missing_cells, batch.nth_cells(lambda timing: timing.time_fields or list(timing.metrics))
            )
            batch.leave_out(pl.select(pl.all_horizontal(blank)).to_series())
        for name, pattern in self._mapping.skip.items():
            told = by_value(batch.cells(name), partial(_why_skipped, name, pattern))
            batch.reject(told.is_not_null(), "skipped", told)

    def _numbers(self, batch: Batch) -> Indexes:
        return np.asarray(batch.rows * len(self._timings) + batch.numbers)

    def _note_samples(self, part: _Part, sets: SampleSets) -> None:
        if not part.batch.timings[0].may_be_samples:
            return
        notes = [part.batch.cells(name) for name in fields_of(self._mapping.notes)]
        notes = [each.set(missing_cells(each), "") for each in notes]
        own, times = bare_times(part.readings) & part.batch.alive.to_numpy(), part.readings.times[BARE]
        kinds = [part.hashes(*notes, seed=seed)[own] for seed in (0, 1)]
        subjects = part.hashes()[own] if notes else kinds[0]
        sets.note(self._numbers(part.batch)[own], kinds, subjects, times.values[own], times.scales[own])

    def _entries(self, rows: Indexes, parts: list[_Part], sets: SampleSets) -> Entries:
        width, grid = len(self._timings), self._grid
        frames = [self._runs(part, sets) for part in parts]
        lost = {
            row: ("malformed_entry", grid.faults[row]) for row in rows[np.isin(rows, self._faulty)].tolist()
        }
        if all(timing.keys.optional for timing in self._timings):  # a row with no time must still be counted
            counted = [
                part.batch.rows[(part.batch.alive | part.batch.reasons.is_not_null()).to_numpy()]
                for part in parts
            ]
            lost = (
                dict.fromkeys(
                    np.setdiff1d(rows, np.concatenate(counted)).tolist(), ("no_measurement", "it has no time")
                )
                | lost
            )
        if lost:
            rejects = pl.DataFrame(list(lost.values()), ["reject", "message"], orient="row")
            at = np.array(list(lost))
            frames.append(
                entries_of(rejects.with_columns(position=grid.positions(at))).with_columns(entry=at * width)
            )
        entries = (frames[0] if len(frames) == 1 and width == 1 else pl.concat(frames).sort("entry")).drop(
            "entry"
        )
        if self._unitless is None and len(unitless := entries.filter(reject="unit_missing")):
            self._unitless = f"{unitless['position'][0]}: {unitless['message'][0]}."
        return Entries(entries)

    def _runs(self, part: _Part, sets: SampleSets) -> pl.DataFrame:
        """The runs and rejects of a part, each with its entry's number."""
        batch, subjects, parameters, readings = part
        numbers, mapping = self._numbers(batch), self._mapping
        self._is_timed |= any(
            (each.stated & batch.alive.to_numpy()).any() for each in readings.times.values()
        )
        batch.leave_out(pl.Series(sets.absorbed[numbers]))
        index = batch.nulls()
        if mapping.sample:
            index = by_value(
                batch.cells(mapping.sample), lambda cell: None if is_missing(cell) else plain_name(cell)
            )
        merged = sets.starting_at(numbers)
        alone = batch.alive.to_numpy(writable=True)
        alone[list(merged)] = False
        if len(self._timings) > 1:  # a baseline's time stands beside each of its candidates
            alone &= (
                (batch.of_timing(lambda timing: timing.keys.role) != "baseline").fill_null(True).to_numpy()
            )
        self._keys.append((part.hashes(index, readings.stamp)[alone], numbers[alone]))
        results = results_of(batch, readings, merged)
        variant = [
            subjects["implementation"],
            *(
                batch.of_timing(lambda timing: timing.keys.part),
                batch.of_timing(lambda timing: timing.keys.family),
            ),
            *(subjects["precision"], subjects["timer"]),
            by_value(index.set(results["is_sampled"], None), lambda text: text and cut(text, 40)),
        ]
        of_timing = pl.DataFrame(
            {"number": batch.numbers, "timer": subjects["timer"], "statistic": results["headline"]}
        )
        doubts = {
            UNCHECKED: readings.unchecked & (readings.status == Status.PASSED),
            STATISTIC_ASSUMED: results["is_assumed"],
        }
        flags = [
            pl.lit(" ".join(mapping.flags)),
            *(pl.when(holds).then(pl.lit(flag)) for flag, holds in doubts.items()),
        ]
        by_name = by_value(subjects["implementation"], lambda name: name and self._role_of(name))
        columns = results.with_columns(
            *workload_columns(subjects["problem"], parameters, *map(pl.lit, variant)),
            *subjects.select(
                "implementation", "commit", "branch", "model", "labels", workload_precision="precision"
            ),
            *by_row(of_timing, self._protocol, protocol=pl.String),
            position=self._positions(numbers),
            reject=batch.reasons,
            message=batch.messages,
            role=batch.of_timing(lambda timing: timing.keys.role).fill_null(by_name),
            environment=by_value(subjects["gpu"], lambda gpu: encoded(_environment(gpu))),
            status=readings.status,
            error=readings.error,
            flags=pl.concat_str(flags, separator=" ", ignore_nulls=True),
            observed_at=readings.observed_at,
            details=self._subjects.details(batch),
        )
        if mapping.problem_id:
            columns = as_kernelbench(
                self._file, columns, subjects.select("level", "problem_id", "sample_id", "named")
            )
            batch.reject(columns["reject"].is_not_null(), columns["reject"], columns["message"])
        return (
            entries_of(columns).with_columns(entry=numbers).filter(batch.alive | batch.reasons.is_not_null())
        )

    def _role_of(self, implementation: str) -> str:
        return "baseline" if token(implementation) in self._facts.baselines else "candidate"

    def _protocol(self, number: int, timer: str | None, statistic: str | None) -> tuple[str]:
        keys = self._timings[number].keys
        family = token(keys.family or f"table {keys.part or ''}")
        return (
            encoded(
                _protocol(
                    self._mapping.harness or "unknown", timer, statistic or "unspecified", family, keys.cache
                )
            ),
        )

    def _positions(self, numbers: Indexes) -> pl.Series:
        rows, timings = np.divmod(numbers, len(self._timings))
        names = pl.Series([f", {each.name}" if each.name else "" for each in self._timings])
        return (
            self._grid.positions(rows) + names.gather(timings) if any(names) else self._grid.positions(rows)
        )

    def _warn_of_shared_keys(self) -> None:
        keys, numbers = (np.concatenate(each) for each in zip(*self._keys, strict=True))
        ordered = np.sort(keys)
        if (shared := np.isin(keys, ordered[1:][ordered[1:] == ordered[:-1]])).any():
            alike = np.sort(numbers[keys == keys[shared][numbers[shared].argmin()]])
            first, second = self._positions(alike[:2])
            self._file.warn(
                f"{len(alike):,} rows share a key, such as {first} and {second}, so a column may be "
                "missing. Each is kept as a run. "
                "Add what tells them apart: a parameter, a trial or a timestamp."
            )


def _why_skipped(name: str, pattern: str, cell: str) -> str | None:
    return f"the mapping skips rows whose {name} is {cell!r:.60}" if re.search(pattern, cell) else None


@lru_cache(maxsize=4096)
def _protocol(harness: str, timer: str | None, statistic: str, family: str, cache: str | None) -> Protocol:
    return Protocol(harness, timer, statistic, family=family, cache=cache)


_environment: Any = lru_cache(maxsize=256)(Environment)
