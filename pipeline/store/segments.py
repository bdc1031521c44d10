"""A shard's rows, in segments: groups of files with fixed names, which a write replaces one at a time.

An input's rows are in the segments that its receipt names. An edit removes its inputs' rows before it adds
any, so it can be repeated after a crash at any point.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.store import flat
from pipeline.store.arrays import among, are_in, fingerprints_of, first_of_each, not_among, prefixes_of
from pipeline.store.columns import (
    IMPLEMENTATIONS,
    INDEX,
    MEASUREMENTS,
    REJECTS,
    RESOURCES,
    RUNS,
    SAMPLES,
    SEGMENT_TABLES,
    TEXT,
    WITHDRAWALS,
    Table,
)
from pipeline.store.files import TableFiles, index_of
from pipeline.store.parquet import Part
from pipeline.store.receipts import Input
from pipeline.store.rows import segment_runs, size_of
from pipeline.store.survey import SegmentState

OWN_REFERENCES = ("implementation_digest", "project_digest")

_RUNS_A_LOOK_UP = 500_000
_OPERATION = r'"operation":\{"specDigest":"(?P<digest>[^"]+)"'

Tables = dict[Table, pa.Table]
_MOST_REWRITTEN_A_RUN = 8
_SLICES_A_SEGMENT = 2


class Unsound(Exception):
    """A file is lost or damaged, or is older or newer than the shard's `inputs` file says."""


class Ahead(Unsound):
    """A file reflects a later receipt than the one being applied. The argument is that receipt's number."""


@dataclass
class Edit:
    inputs_out: set[str] = field(default_factory=set)
    keys_out: set[str] = field(default_factory=set)  # of runs that another segment is about to take
    added: dict[Table, list[pa.Table]] = field(default_factory=dict)
    restated: list[pa.Table] = field(default_factory=list)  # runs whose flags replace those of equal keys

    def add(self, table: Table, rows: pa.Table) -> None:
        self.added.setdefault(table, []).append(rows)


class Segments:
    """A shard's segments as of receipt `seq`.

    With `salvaging`, a file that cannot be read counts as empty.
    """

    def __init__(
        self,
        files: TableFiles,
        shard: str,
        states: dict[int, SegmentState],
        seq: int,
        *,
        salvaging: bool = False,
    ) -> None:
        self.states, self.seq = states, seq
        self._files, self._shard, self._salvaging = files, shard, salvaging

    def of(self, collections: Collection[str]) -> list[int]:
        return sorted(
            n for n, state in self.states.items() if any(c in collections for c in state.collections)
        )

    def read(self, table: Table, numbers: Iterable[int], columns: Sequence[str]) -> Iterator[pa.Table]:
        """These columns of each segment in turn."""
        for number in numbers:
            (file,) = self._files.columns(table, [Part(self._shard, number)], columns)
            yield (
                file.rows
                if self._usable(number, file.seq if file else None) and file
                else table.empty.select(columns)
            )

    def overlapping(self, runs: pa.Table) -> list[int]:
        """The segments that may hold one of these runs, going by their ranges of external ids."""
        ranges = [_id_range(batch["external_id"]) for batch in runs.select(["external_id"]).to_batches()]
        return [
            number
            for number, held in sorted(self.states.items())
            if held.collections
            and any(first <= held.last_id and held.first_id <= last for first, last in ranges)
        ]

    def holding(self, runs: pa.Table, columns: Sequence[str], by: Sequence[str]) -> pa.Table:
        """These columns, and `segment`, of the stored runs that equal one of `runs` in any column of `by`."""
        found = [RUNS.empty.select(columns).append_column("segment", pa.array([], pa.int64()))]
        numbers = self.overlapping(runs)
        if numbers and "external_id" not in by:
            wanted = np.sort(np.concatenate([fingerprints_of(runs[name]) for name in by]))
            numbers = [number for number in numbers if self._may_hold(number, wanted)]
        for number, rows in zip(
            numbers, self.read(RUNS, numbers, list(dict.fromkeys([*columns, *by]))), strict=True
        ):
            rows = rows.filter(reduce(pc.or_, (pc.is_in(rows[name], runs[name]) for name in by))).select(
                columns
            )
            found.append(rows.append_column("segment", pa.repeat(number, len(rows))))
        return pa.concat_tables(found)

    def _may_hold(self, number: int, fingerprints: NDArray[np.uint64]) -> bool:
        held = self._files.fingerprints(Part(self._shard, number))
        return (
            self._usable(number, held[0] if held else None)
            and held is not None
            and bool(are_in(fingerprints, held[1]).any())
        )

    def resources(
        self,
        collections: Collection[str],
        digests: pa.Array,
        columns: Sequence[str],
        first: int | None = None,
    ) -> pa.Table:
        """Finds these digests among the collections' own resources. It looks in segment `first` first."""
        found = [RESOURCES.empty.select(columns)]
        for rows in self.read(RESOURCES, [] if first is None else [first], columns):
            found.append(rows := among(rows, "digest", digests))
            digests = digests.filter(pc.invert(pc.is_in(digests, rows["digest"])))
        numbers = sorted({*self.of(collections), *self._lenders()} - {first}) if len(digests) else []
        if not self._salvaging:  # else the index may be as unsound as the rest
            parts = self._files.may_hold([Part(self._shard, n) for n in numbers], prefixes_of(digests))
            numbers = [part.segment for part in parts]
        for group in _in_groups(numbers, self.states):
            stored = list(self.read(RESOURCES, group, ["digest"]))
            same, start = pc.is_in(pa.concat_tables(stored)["digest"], digests), 0
            for number, own in zip(group, stored, strict=True):
                if pc.any(same[start : (start := start + len(own))]).as_py():
                    found += [
                        among(rows, "digest", digests) for rows in self.read(RESOURCES, [number], columns)
                    ]
        return pa.concat_tables(found)

    def salvage(self, numbers: Iterable[int]) -> dict[int, set[str]]:
        """Works out each segment's state from its files.

        Gives, by segment, the inputs that have rows in it.
        """
        inputs = {}
        for number in numbers:
            self.states[number] = SegmentState()
            (runs,) = self.read(
                RUNS, [number], ["external_id", "collection", "input_id", "dataset_table", "gpu_name"]
            )
            (rejects,) = self.read(REJECTS, [number], ["input_id"])
            self.states[number] = state_of(runs, 0, len(runs), lends=True)
            inputs[number] = {
                key for rows in (runs, rejects) for key in rows["input_id"].unique().to_pylist()
            }
        return inputs

    def edit(self, number: int, edit: Edit, order: pa.Array) -> None:
        """Applies an edit, with rows sorted by the input ids in `order`.

        It removes no resource: see `prune`.
        """
        tables, versions = self._load(number)
        runs = not_among(tables[RUNS], "input_id", pa.array(edit.inputs_out, TEXT))
        tables[RUNS] = runs = not_among(runs, "measurement_key", pa.array(edit.keys_out, TEXT))
        tables[REJECTS] = not_among(tables[REJECTS], "input_id", pa.array(edit.inputs_out, TEXT))
        for table in (MEASUREMENTS, SAMPLES):
            tables[table] = among(tables[table], "run_digest", runs["run_digest"])
        for rows in edit.added.get(WITHDRAWALS, ()):
            tables[WITHDRAWALS] = not_among(tables[WITHDRAWALS], "receipt", rows["receipt"].unique())
        for table, parts in edit.added.items():
            tables[table] = pa.concat_tables([tables[table], *parts])
        tables[RESOURCES] = first_of_each(tables[RESOURCES], "digest")
        for table in (RUNS, REJECTS):
            tables[table] = _in_order(tables[table], order)
        for restated in edit.restated:
            tables[RUNS] = _with_flags_of(restated, tables[RUNS])
        tables[WITHDRAWALS] = tables[WITHDRAWALS].sort_by("receipt")
        self._write(number, tables, versions, (*SEGMENT_TABLES, INDEX))

    def prune(self) -> None:
        """Removes the resources that no run refers to any more. Call it after all edits."""
        for number in self._lenders():
            (resources,) = self.read(RESOURCES, [number], RESOURCES.schema.names)
            if len(unused := self._unused(resources, [number, *self.states.keys() - {number}])):
                tables, versions = self._load(number)
                tables[RESOURCES] = not_among(tables[RESOURCES], "digest", unused["digest"])
                self._write(number, tables, versions, (IMPLEMENTATIONS, RESOURCES, INDEX))

    def _unused(self, resources: pa.Table, numbers: Sequence[int]) -> pa.Table:
        """The resources that no run of these segments refers to."""
        for number in numbers:
            if not len(resources):
                break
            # An implementation is of one operation. That column is tiny, so it says where to look.
            operations = pc.extract_regex(resources["manifest"], _OPERATION).combine_chunks()
            held = self._files.distinct(RUNS, Part(self._shard, number), "operation_digest")
            if held is None or operations.null_count or pc.any(pc.is_in(operations.field(0), held)).as_py():
                for column in next(self.read(RUNS, [number], OWN_REFERENCES)).columns:
                    resources = not_among(
                        resources, "digest", column.filter(pc.is_in(column, resources["digest"]))
                    )
        return resources

    def _lenders(self) -> list[int]:
        return [number for number, state in self.states.items() if state.lends]

    def _load(self, number: int) -> tuple[Tables, dict[Table, str | None]]:
        tables, versions = {}, {}
        for table in (*SEGMENT_TABLES, INDEX):
            file, versions[table] = self._files.whole(table, Part(self._shard, number))
            made_here = not file and table in (IMPLEMENTATIONS, INDEX)
            tables[table] = (
                file.rows
                if not made_here and self._usable(number, file.seq if file else None) and file
                else table.empty
            )
        return tables, versions

    def _usable(self, number: int, seq: int | None) -> bool:
        """Whether a segment's file, written as of `seq`, can be used.

        Raises Unsound if it should be and is not.

        `seq` is None for a file that cannot be read.
        """
        if seq is not None and seq > self.seq:
            raise Ahead(seq)
        # A segment that no state describes is new, though a killed writer may have begun it.
        if not self._salvaging and number in self.states and (seq is None or seq < self.states[number].seq):
            raise Unsound
        return seq is not None

    def _write(
        self, number: int, tables: Tables, versions: dict[Table, str | None], which: Sequence[Table]
    ) -> None:
        runs, resources = tables[RUNS], tables[RESOURCES]
        described = among(tables[IMPLEMENTATIONS], "implementation_digest", resources["digest"])
        new = flat.implementations(not_among(resources, "digest", described["implementation_digest"]))
        tables[IMPLEMENTATIONS] = pa.concat_tables([described, new])
        tables[INDEX] = index_of(runs["run_digest"], resources["digest"])
        for table in which:
            self._files.replace(table, Part(self._shard, number), tables[table], self.seq, versions[table])
        used = pa.chunked_array([runs[name].unique() for name in OWN_REFERENCES], TEXT)
        size = size_of(len(runs), len(tables[SAMPLES]) + len(tables[REJECTS]))
        seq = self.seq if RUNS in which else self.states[number].seq
        self.states[number] = state_of(runs, seq, size, lends=len(not_among(resources, "digest", used)) > 0)


def state_of(runs: pa.Table, seq: int, size: int, *, lends: bool) -> SegmentState:
    collections = sorted(runs["collection"].unique().to_pylist())
    return SegmentState(seq, size, collections, *_id_range(runs["external_id"]), lends, kinds_in(runs))


def kinds_in(runs: pa.Table) -> list[tuple[str, str | None]] | None:
    if runs["dataset_table"].null_count:
        return None
    return [
        (table, gpu)
        for table in sorted(runs["dataset_table"].unique().to_pylist())
        for gpu in runs["gpu_name"].filter(pc.equal(runs["dataset_table"], table)).unique().sort().to_pylist()
    ]


def _id_range(ids: pa.Array | pa.ChunkedArray) -> tuple[str, str]:
    ends = pc.min_max(ids.fill_null("")).as_py()
    return ends["min"] or "", ends["max"] or ""


def _in_groups(numbers: Sequence[int], states: dict[int, SegmentState]) -> Iterator[list[int]]:
    """Groups segments so that one hash look-up covers as many as fit in memory."""
    group: list[int] = []
    size = 0
    for number in numbers:
        group.append(number)
        if (size := size + states[number].size) > _RUNS_A_LOOK_UP:
            yield group
            group, size = [], 0
    if group:
        yield group


def _in_order(rows: pa.Table, inputs: pa.Array) -> pa.Table:
    places = pc.index_in(rows["input_id"], inputs).fill_null(len(inputs))
    in_order = pc.all(pc.less_equal(places[:-1], places[1:]), min_count=0).as_py()
    return rows if in_order else rows.take(pc.sort_indices(places))


def _with_flags_of(restated: pa.Table, runs: pa.Table) -> pa.Table:
    if not len(runs) or not len(restated):
        return runs
    position = pc.index_in(runs["measurement_key"], restated["measurement_key"])
    flags = pc.coalesce(restated["flags"].take(position), runs["flags"].cast(restated["flags"].type))
    return runs.set_column(RUNS.schema.get_field_index("flags"), "flags", flags)


def place(
    inputs: Sequence[tuple[Input, Sequence[int]]],
    states: Mapping[int, SegmentState],
    gone: Sequence[Mapping[str, Any]],
) -> dict[str, Any]:
    """Chooses the segments of new inputs, as the `segments` and `spans` of their receipt.

    `inputs` come with the sizes of their slices. `gone` are the rows of `inputs` that the receipt withdraws.
    """
    last, full, places = max(states, default=0), segment_runs(), {}
    filled = states[last].size if last in states else 0
    spans: dict[str, int] = {}
    replaced = {row["origin"]: row for row in gone}
    for source, sizes in inputs:
        size, earlier = sum(sizes), replaced.pop(source.origin, None)
        spans[source.id] = span = -(-len(sizes) // _SLICES_A_SEGMENT)
        # A correction goes where its last version was, so that one rename swaps their runs.
        if earlier and size <= earlier["entries"] + full and span <= earlier["segments"]:
            places[source.id] = earlier["segment"]
            continue
        # Joining a segment rewrites it, which must not cost many times what the input adds.
        if filled and (filled + size > full or filled > max(full // 4, _MOST_REWRITTEN_A_RUN * size)):
            last, filled = last + 1, 0
        places[source.id] = last
        last, filled = last + span - 1, filled + size
    return {"segments": places, "spans": {key: span for key, span in spans.items() if span > 1}}
