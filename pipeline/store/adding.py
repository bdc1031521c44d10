"""Turns a batch of converted inputs into edits of segments, leaving out what the shard already holds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.store.arrays import among, fingerprints_of, first_of_each, not_among, with_column
from pipeline.store.columns import MEASUREMENTS, REFERENCES, REJECTS, RESOURCES, RUNS, SAMPLES, TEXT, TIME
from pipeline.store.receipts import Receipt
from pipeline.store.rows import Converted, Rows
from pipeline.store.segments import OWN_REFERENCES, Edit, Segments

_IDENTITY = ("measurement_key", "run_digest")


class Piece(NamedTuple):
    """One slice of an input, and the receipt that says which segment it goes to."""

    converted: Converted
    receipt: Receipt
    number: int  # among its input's slices
    rows: Rows

    @property
    def segment(self) -> int:
        return self._segment_of(self.number)

    @property
    def is_last(self) -> bool:
        return self.number == len(self.converted.sizes) - 1

    @property
    def fills_its_segment(self) -> bool:
        """Whether its input's next slice goes to another segment."""
        return not self.is_last and self._segment_of(self.number + 1) != self.segment

    def _segment_of(self, number: int) -> int:
        segments = self.receipt.segments_of(self.converted.input.id)
        return segments[number * len(segments) // len(self.converted.sizes)]


class BatchEditor:
    """Adds one batch of pieces to `edits`.

    `is_settled(input id, segment)` says whether that input's stored rows there count as duplicates. They do
    not if the input is being withdrawn or read again.
    """

    def __init__(
        self,
        segments: Segments,
        batch: Sequence[Piece],
        is_settled: Callable[[str, int], bool],
        edits: Mapping[int, Edit],
    ) -> None:
        self._segments, self._edits = segments, edits
        runs = pa.concat_tables(piece.rows.runs for piece in batch)
        self._matches = held = self._unsettled = segments.holding(
            runs, [*_IDENTITY, "input_id"], by=_IDENTITY
        )
        if len(held):
            settled = pa.array(
                list(map(is_settled, held["input_id"].to_pylist(), held["segment"].to_pylist()))
            )
            held, self._unsettled = held.filter(settled), held.filter(pc.invert(settled))
        self._new = iter(_first_seen(runs, held, [len(piece.rows.runs) for piece in batch]))
        self._collections = {piece.converted.input.collection for piece in batch}
        self._added: dict[int, list[tuple[Rows, pa.Table]]] = {}  # by segment, with the runs that are new
        self.moving: dict[int, set[str]] = {}  # by segment, the keys that must leave it before any edit

    def add(self, piece: Piece) -> pa.Table:
        """Adds the piece's new runs, and returns them. Call it for each piece of the batch, in order."""
        edit, rows = self._edits[number := piece.segment], piece.rows
        runs, measurements, samples = rows.runs, rows.measurements, rows.samples
        if (new := next(self._new)) is not None:
            runs = runs.filter(new)
            measurements = measurements.filter(new.take(rows.measurement_owners))
            samples = samples.filter(new.take(rows.sample_owners))
        written_at = pa.scalar(datetime.fromisoformat(piece.receipt.written_at), TIME)
        edit.add(RUNS, with_column(runs, "ingested_at", pa.repeat(written_at, len(runs))))
        for table, part in ((MEASUREMENTS, measurements), (SAMPLES, samples), (REJECTS, rows.rejects)):
            edit.add(table, part)
        self._added.setdefault(number, []).append((rows, runs))
        if len(self._unsettled):
            elsewhere = self._unsettled.filter(pc.not_equal(self._unsettled["segment"], number))
            for name in _IDENTITY:
                for run in among(elsewhere, name, runs[name]).to_pylist():
                    self.moving.setdefault(run["segment"], set()).add(run["measurement_key"])
        return runs

    def restate_flags(self, rows: Rows, segment: int) -> None:
        """Replaces the flags of stored runs by those that the same runs have in `rows`."""
        holders = among(self._matches, "measurement_key", rows.runs["measurement_key"])["segment"]
        for number in {segment, *self._added, *holders.unique().to_pylist()}:
            self._edits[number].restated.append(rows.runs.select(["measurement_key", "flags"]))

    def place_resources(self) -> pa.Table:
        """Adds each of a collection's own resources to the first segment that uses it.

        Returns the shared ones.
        """
        own = {
            number: _used_by(
                [runs for _, runs in added], [rows.own_resources for rows, _ in added], OWN_REFERENCES
            )
            for number, added in sorted(self._added.items())
        }
        wanted = pa.concat_tables([RESOURCES.empty, *own.values()])["digest"].combine_chunks()
        held = self._segments.resources(self._collections, wanted, ["digest"])
        for number, resources in own.items():
            self._edits[number].add(RESOURCES, new := not_among(resources, "digest", held["digest"]))
            held = pa.concat_tables([held, new.select(["digest"])])
        every = [each for added in self._added.values() for each in added]
        return _used_by([runs for _, runs in every], [rows.shared_resources for rows, _ in every], REFERENCES)


def _first_seen(runs: pa.Table, held: pa.Table, lengths: Sequence[int]) -> Iterator[pa.Array | None]:
    """For each piece, a mask of the runs whose key and digest are both new. None if all are."""
    prints = np.sort(np.concatenate([fingerprints_of(runs[name]) for name in _IDENTITY]))
    if not len(held) and (prints[1:] != prints[:-1]).all():
        yield from [None] * len(lengths)
        return
    keys, digests = (set(held[name].to_pylist()) for name in _IDENTITY)
    unseen = []
    for key, digest in zip(*(runs[name].to_pylist() for name in _IDENTITY), strict=True):
        unseen.append(is_new := key not in keys and digest not in digests)
        if is_new:
            keys.add(key)
            digests.add(digest)
    new, start = pa.array(unseen, pa.bool_()), 0
    for length in lengths:
        yield new[start : (start := start + length)]


def _used_by(runs: Sequence[pa.Table], resources: Sequence[pa.Table], columns: Sequence[str]) -> pa.Table:
    """The distinct resources that these columns of the runs refer to."""
    tables, used = list({id(each): each for each in resources}.values()), pa.concat_tables(runs)
    digests = pa.chunked_array([chunk for name in columns for chunk in used[name].chunks], TEXT)
    found = among(pa.concat_tables(tables), "digest", digests)
    return found if len(tables) == 1 else first_of_each(found, "digest")
