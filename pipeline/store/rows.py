"""What one input gives the tables, and what became of it there."""

import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import UsageError
from pipeline.records.observation import Pick, Reject, Status
from pipeline.store.blobs import Content
from pipeline.store.receipts import Input

_SEGMENT_RUNS = 8192
_SEGMENTS_A_SLICE = 2
_SMALL_ROWS_A_RUN = 16


@dataclass
class Rows:
    """An input, or a slice of a large one, before the runs that are already known are taken out."""

    runs: pa.Table
    measurements: pa.Table
    measurement_owners: pa.Array  # for each measurement, its run's row
    samples: pa.Table
    sample_owners: pa.Array
    rejects: pa.Table
    # These two may also hold the resources of other inputs that were built with it.
    own_resources: pa.Table  # stored in the collection's shard
    shared_resources: pa.Table
    evidence: list[bytes]  # blobs that its runs name

    @property
    def size(self) -> int:
        return size_of(len(self.runs), len(self.samples) + len(self.rejects))


@dataclass(eq=False)
class Converted(ABC):
    """An input that has been read. Its rows are made a slice at a time, so that memory stays bounded."""

    input: Input
    sizes: list[int] = field(default_factory=list)  # of the slices: see `size_of`
    picks: list[Pick] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: str | None = None  # why the whole file was refused; it is then the only reject
    read_as: str | None = None
    known_unread: int = 0  # entries that were not read, as an earlier version holds them

    @abstractmethod
    def slices(self) -> Iterator[Rows]:
        """Its rows, in one slice for each of `sizes`."""


# Gives the inputs in their order, as many at a time as may be held in memory together.
Convert = Callable[[Iterable[tuple[Input, Content]]], Iterator[list[Converted]]]


def size_of(runs: int, small_rows: int) -> int:
    """The cost of holding and writing rows, counted in runs. `small_rows` are samples and rejects."""
    return runs + small_rows // _SMALL_ROWS_A_RUN


def slice_runs() -> int:
    """The most entries that are built and written at once."""
    return _SEGMENTS_A_SLICE * segment_runs()


def segment_runs() -> int:
    """The size at which a segment is full."""
    text = os.environ.get("KLEDGER_SEGMENT_RUNS") or str(_SEGMENT_RUNS)
    if not text.isdecimal() or not int(text):
        raise UsageError(f"KLEDGER_SEGMENT_RUNS is {text!r}. Give a number of runs, such as {_SEGMENT_RUNS}.")
    return int(text)


class Withdrawal(NamedTuple):
    input_id: str
    origin: str
    collection: str
    runs: int
    reason: str

    def __str__(self) -> str:
        what = f"{self.input_id[:12]} of {self.origin}, with {self.runs:,} of the runs in {self.collection}"
        return f"it replaces the input {what}: {self.reason}."


@dataclass
class Outcome:
    """What became of one input."""

    origin: str
    format: str | None = None
    collection: str | None = None
    added: int = 0
    failed: int = 0  # of the added runs
    known: int = 0
    picks: int = 0
    rejects: list[Reject] = field(default_factory=list)
    flags: Counter[str] = field(default_factory=Counter)  # of the added runs
    warnings: list[str] = field(default_factory=list)
    error: str | None = None  # why the whole file was refused
    withdrawn: list[Withdrawal] = field(default_factory=list)  # the inputs that it took the place of
    read_as: str | None = None  # what a table's fields were taken for, where the user did not say

    @property
    def replaced(self) -> int:
        return sum(earlier.runs for earlier in self.withdrawn)

    @classmethod
    def of(cls, converted: Converted) -> Self:
        """The outcome of an input, before any of its runs are counted."""
        source, known = converted.input, len(converted.picks) + converted.known_unread
        return cls(source.origin, source.format, source.collection, known=known, error=converted.error)

    @classmethod
    def all_known(cls, converted: Converted) -> Self:
        outcome = cls.of(converted)
        for rows in converted.slices():
            outcome.count(rows, rows.runs.slice(0, 0))
        return outcome

    def count(self, rows: Rows, new_runs: pa.Table) -> None:
        self.added += len(new_runs)
        self.known += len(rows.runs) - len(new_runs)
        if len(rows.rejects) and not self.error:
            self.rejects += map(Reject, *(rows.rejects[name].to_pylist() for name in Reject._fields))
        if len(new_runs):
            self.failed += pc.sum(pc.not_equal(new_runs["status"], Status.PASSED)).as_py()
            flags = pc.value_counts(pc.list_flatten(new_runs["flags"])).to_pylist()
            self.flags.update({each["values"]: each["counts"] for each in flags})
