"""Applies receipts to a shard's segments, and to its contents in memory."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby

import pyarrow as pa

from pipeline.errors import RawFileError
from pipeline.records.canonical import digest_bytes
from pipeline.store import withdrawals
from pipeline.store.adding import BatchEditor, Piece
from pipeline.store.blobs import Content
from pipeline.store.columns import TEXT, WITHDRAWALS
from pipeline.store.contents import ShardTables, segments_in
from pipeline.store.receipts import LOST, Input, Log, Receipt, receipt_key
from pipeline.store.rows import Convert, Converted, Outcome, slice_runs
from pipeline.store.segments import Edit, Segments
from pipeline.store.store import Store
from pipeline.store.survey import ShardState

Added = dict[str, tuple[Receipt, Input]]  # by input id


class Replay:
    """Applies receipts to the segments, and notes what is left for the writer to do.

    An input that cannot be read from raw/ keeps whatever rows it has, and is noted in `state.gaps`.
    """

    def __init__(
        self,
        store: Store,
        log: Log,
        convert: Convert,
        ready: Mapping[str, Converted],
        contents: ShardTables,
        state: ShardState,
        segments: Segments,
    ) -> None:
        self.contents, self.state, self.segments = contents, state, segments
        self.outcomes: dict[str, Outcome] = {}  # by input id
        self.arrived: set[str] = set()  # those of these inputs that another shard forwarded
        self.changed: dict[str, bool] = {}  # collections whose runs changed, and whether bundles are wanted
        self.shrunk: set[str] = set()  # collections that lost an input
        self.edited: set[int] = set()  # segments
        self.moves: list[Receipt] = []  # receipts with inputs for other shards
        self._store, self._log, self._convert = store, log, convert
        self._ready = ready  # by id, the inputs that the writer has already converted
        self._edits: dict[int, Edit] = defaultdict(Edit)  # those that are waiting to be made
        self._unsettled: set[str] = set()  # inputs that are withdrawn, or yet to be read
        self._filled: set[tuple[str, int]] = set()  # of those inputs, the segments that have their new rows
        self._counted: dict[str, Outcome] = {}  # by input id, its slices so far

    def apply(
        self, receipts: Sequence[Receipt], published: int, stored: Collection[int] | None = None
    ) -> None:
        """Applies the receipts that follow `contents.seq`.

        Those up to `published` already have their bundles.

        To replay the whole log, give `stored`: the segments that have any file.
        """
        contents, state, afresh = self.contents, self.state, stored is not None
        if afresh:
            state.removed, state.flags_as_of, state.gaps = {}, {}, {}
        added, gone = self._net_effect(receipts, published)
        if stored is None:
            for key in gone & contents.inputs.keys():
                for number in segments_in(contents.inputs[key]):
                    self._edits[number].inputs_out.add(key)
            added = self.to_read_again(gone) | added
            for name in {contents.inputs[key]["collection"] for key in gone & contents.inputs.keys()}:
                state.flags_as_of.pop(name, None)
        else:
            gone = self._clear_strays(stored, added, gone, any(each.action == LOST for each in receipts))
        self._unsettled = gone | added.keys()
        contents.drop(gone, added.keys())
        for receipt in receipts:
            self._record_withdrawals(receipt)
        for converted in self.converted(added, gone):
            for batch in _in_batches(converted, added):
                self._add(batch, published, afresh)
                batch.clear()
                self._make_edits()
        for number in set(stored or ()) - self.edited:
            self._edits.setdefault(number, Edit())
        self._make_edits()
        self.segments.prune()
        contents.seq = self.segments.seq

    def _net_effect(self, receipts: Sequence[Receipt], published: int) -> tuple[Added, set[str]]:
        """The inputs that these receipts add and do not withdraw again, and the ids that they withdraw."""
        added: Added = {}
        gone: set[str] = set()
        held = self.contents.inputs if self.contents.seq else {}
        for receipt in receipts:
            if receipt.action == LOST:
                key = receipt_key(self._log.shard, receipt.seq)
                self.state.gaps[key] = key
            for key in receipt.withdrawn:
                if key in added:
                    source = added.pop(key)[1]
                    self._withdraw(receipt, source.origin, source.digest, source.collection, published)
                elif (row := held.get(key)) and key not in gone:
                    self._withdraw(receipt, row["origin"], row["input_digest"], row["collection"], published)
                gone.add(key)
                self.state.gaps.pop(key, None)
            for source in receipt.inputs:
                is_held = source.id in added or (source.id in held and source.id not in gone)
                if source.shard == self._log.shard and not is_held:
                    added[source.id] = receipt, source
                    if receipt.action != "remove":
                        self.state.removed.pop(source.origin, None)
            if receipt.seq > published and any(source.shard != self._log.shard for source in receipt.inputs):
                self.moves.append(receipt)
        return added, gone

    def _withdraw(
        self, receipt: Receipt, origin: str, digest: str | None, collection: str, published: int
    ) -> None:
        if receipt.action == "remove":
            self.state.removed.setdefault(origin, []).append(digest)
        if receipt.seq > published:
            self.shrunk.add(collection)
            self._change(collection, collection not in self.state.unbundled)

    def _clear_strays(self, stored: Collection[int], added: Added, gone: set[str], lost: bool) -> set[str]:
        """Marks for removal the rows that the log does not put in their segment.

        Gives the ids that are gone.
        """
        self.segments.states.clear()
        found = self.segments.salvage(stored)
        if not lost:  # else an input that the log does not show may be that of the lost receipt
            gone = gone | self.contents.input_ids().union(*found.values()) - added.keys()
        for number, ids in found.items():
            own = {key for key in ids & added.keys() if number in added[key][0].segments_of(key)}
            if strays := (ids & (gone | added.keys())) - own:
                self._edits[number].inputs_out |= strays
        return gone

    def to_read_again(self, gone: Collection[str]) -> Added:
        """The inputs to read again when these go: those with duplicates, picks or restated flags."""
        again, read = {}, cache(self._log.read)
        collections = {row["collection"] for key, row in self.contents.inputs.items() if key in gone}
        past_a_gone_one: set[str] = set()  # collections
        for key, row in self.contents.inputs.items():
            name = row["collection"]
            repeats = row["duplicates"] and name in past_a_gone_one
            if key in gone:
                past_a_gone_one.add(name)
            elif name in collections and (repeats or row["picks"] or name in self.state.flags_as_of):
                try:
                    receipt = read(row["receipt"])
                    again[key] = receipt, next(source for source in receipt.inputs if source.id == key)
                except RawFileError as error:
                    self.state.gaps[key] = error.key
        return again

    def converted(
        self, added: Added, gone: Collection[str], *, note_gaps: bool = True
    ) -> Iterator[list[Converted]]:
        """Converts the added inputs, except those with lost blobs.

        Of a grown log, it may read only the gain.
        """
        read: set[str] = set()

        def holds_its_rest(key: str) -> bool:
            is_stored = key in self.contents.inputs and key not in gone and key not in self.state.gaps
            return key in read or (is_stored and key not in added)

        def contents(inputs: Iterable[tuple[Receipt, Input]]) -> Iterator[tuple[Input, Content]]:
            for receipt, source in inputs:
                try:
                    content = self._store.blobs.content_of(source)
                except RawFileError as error:
                    if note_gaps:
                        self.state.gaps[source.id] = error.key
                        self._unsettled.discard(source.id)
                        self.contents.add_unread(source, receipt)
                    continue
                if note_gaps:
                    self.contents.begin(source, receipt)
                if source.gain and holds_its_rest(source.gain.since):
                    content = content._replace(
                        data=source.gain.of(content.data), known_unread=source.gain.known
                    )
                read.add(source.id)
                yield source, content

        def is_ready(entry: tuple[Receipt, Input]) -> bool:
            # Another writer's receipt may hold the same file with another time.
            source, ready = entry[1], self._ready.get(entry[1].id)
            return (
                ready is not None
                and ready.input == source
                and (not source.gain or holds_its_rest(source.gain.since))
            )

        for ready, inputs in groupby(added.values(), is_ready):
            if not ready:
                yield from self._convert(contents(inputs))
                continue
            converted = []
            for receipt, source in inputs:
                read.add(source.id)
                self.contents.begin(source, receipt)
                converted.append(self._ready[source.id])
            yield converted

    def _add(self, batch: Sequence[Piece], published: int, afresh: bool) -> None:
        def is_settled(key: str, segment: int) -> bool:
            return key not in self._unsettled or (key, segment) in self._filled

        editor = BatchEditor(self.segments, batch, is_settled, self._edits)
        for piece in batch:
            converted, receipt, number, rows = piece
            source = converted.input
            if not number:
                self._counted[source.id] = Outcome.of(converted)
                for segment in receipt.segments_of(source.id):
                    self._edits[segment].inputs_out.add(source.id)
            if source.flags_as_of and source.flags_as_of >= self.state.flags_as_of.get(source.collection, ""):
                self.state.flags_as_of[source.collection] = source.flags_as_of
                editor.restate_flags(rows, piece.segment)
            self._store.blobs.put({digest_bytes(data): data for data in rows.evidence})
            self._counted[source.id].count(rows, editor.add(piece))
            self._filled.add((source.id, piece.segment))
            if piece.is_last:
                self._finish(converted, receipt, published, afresh)
        self._store.shared.add(editor.place_resources())
        # A run leaves one file before it enters another, so that no reader sees it twice.
        for segment, keys in editor.moving.items():
            self._edit(segment, Edit(keys_out=keys))

    def _finish(self, converted: Converted, receipt: Receipt, published: int, afresh: bool) -> None:
        source = converted.input
        self.contents.finish(converted, receipt, outcome := self._counted.pop(source.id))
        self._unsettled.discard(source.id)
        if afresh:  # the installed readers may give other digests than the ones that its bundles hold
            self._change(
                source.collection, receipt.seq <= published and source.collection not in self.state.unbundled
            )
        if receipt.seq > published:
            self.outcomes[source.id] = outcome
            self.arrived.update([source.id] if receipt.moved_from else [])
            if outcome.added:
                self._change(source.collection, receipt.bundles)

    def _record_withdrawals(self, receipt: Receipt) -> None:
        for number, digest in receipt.withdrawn_runs.items():
            try:
                self._edits[number].add(WITHDRAWALS, withdrawals.read(self._store.blobs.get(digest), receipt))
            except RawFileError as error:
                (held,) = self.segments.read(WITHDRAWALS, [number], ["receipt"])
                if receipt.seq not in held["receipt"].unique().to_pylist():
                    self.state.gaps[digest] = error.key

    def _make_edits(self) -> None:
        """Writes the pending edits, except to segments that still wait for a slice of a large input."""
        waiting = {
            n
            for key in self._counted
            for n in segments_in(self.contents.inputs[key])
            if (key, n) not in self._filled
        }
        for number in sorted(self._edits.keys() - waiting):
            self._edit(number, self._edits.pop(number))

    def _edit(self, number: int, edit: Edit) -> None:
        self.segments.edit(number, edit, pa.array(self.contents.inputs, TEXT))
        self.edited.add(number)

    def _change(self, collection: str, bundles: bool) -> None:
        self.changed[collection] = self.changed.get(collection, False) or bundles


def _in_batches(converted: Sequence[Converted], added: Added) -> Iterator[list[Piece]]:
    """The inputs' slices, in batches that fit in memory."""
    batch: list[Piece] = []
    size = 0
    for each in converted:
        receipt = added[each.input.id][0]
        for number, rows in enumerate(each.slices()):
            batch.append(Piece(each, receipt, number, rows))
            size += rows.size
            del rows
            # Slices that go to one segment are written together.
            if batch[-1].fills_its_segment or (batch[-1].is_last and size >= slice_runs()):
                yield batch
                batch, size = [], 0
    if batch:
        yield batch
