"""The write protocol of one shard: commit a receipt, apply it to the segments, then replace `inputs`."""

import random
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain
from typing import Any, Self, TypeVar

import pyarrow as pa

from pipeline.errors import RawFileError, StoreError
from pipeline.records.canonical import digest_bytes
from pipeline.records.observation import instant
from pipeline.store import bundles, withdrawals
from pipeline.store.arrays import counts_of
from pipeline.store.backends.objects import Conflict
from pipeline.store.columns import INPUTS, RUNS, SEGMENT_TABLES, SHARD_TABLES, TUNING_PICKS, Table
from pipeline.store.contents import ShardTables
from pipeline.store.parquet import Part, TableFile
from pipeline.store.receipts import LOST, Input, Log, Receipt, receipt_key
from pipeline.store.replay import Replay
from pipeline.store.rows import Convert, Converted, Outcome, segment_runs
from pipeline.store.segments import Ahead, Segments, Unsound, place
from pipeline.store.store import FIRST_SHARD, Store
from pipeline.store.survey import ShardState, StoredInput, state_in

# An input of this size may exhaust the memory of whoever finishes its write.
LARGE_BYTES = 256 * 1024

_ATTEMPTS = 200
_ABANDONED = "another command assumed that this one had died, and undid its write. Ingest the file again."

T = TypeVar("T")


class Overtaken(Exception):
    """Another writer has committed since the shard was looked at. Look again, and decide anew."""


class Shard:
    """Writes to one shard. Each method first finishes what an earlier writer left undone.

    On disk, a `with` block holds the shard's lock across calls. After `inputs`, `runs_like` or
    `may_have_runs_of`, the next `commit` raises Overtaken if another writer has committed in between.
    """

    def __init__(self, store: Store, name: str, convert: Convert) -> None:
        self._store, self.name, self._convert = store, name, convert
        self._ready: dict[str, Converted] = {}  # by input id
        self._versions: dict[Table, str | None] = {}
        self._outcomes: dict[str, Outcome] = {}
        self._arrived: set[str] = set()
        self._distrusted = False  # a segment is not what `inputs` says it is
        self._contested: set[str] = set()  # collections whose bundles a failed attempt may have left stale
        self._lock: AbstractContextManager[object] | None = None
        self._looked_at: Replay | None = None
        self.runs_withdrawn = Counter[str]()  # by input id, the runs that the last commit removed for good

    def __enter__(self) -> Self:
        self._store.require_writable()
        self._lock = self._store.objects.lock(self.name)
        self._lock.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        lock, self._lock, self._looked_at = self._lock, None, None
        if lock:
            lock.__exit__(None, None, None)

    def may_have_runs_of(self, collections: Collection[str]) -> bool:
        """Whether any segment has runs of these collections."""
        return bool(self._retry_on_conflict(lambda: self._look().segments.of(collections)))

    def _look(self) -> Replay:
        self._looked_at = self._looked_at or self._caught_up()
        return self._looked_at

    def inputs(self) -> Mapping[str, Mapping[str, Any]]:
        """Its rows of `inputs`, by id."""
        return self._retry_on_conflict(self._look).contents.inputs

    def successors(self, stored: StoredInput) -> Sequence[Input]:
        """The inputs that were added by the receipt that withdrew `stored`."""
        later = self._log().between(stored.receipt, self._log().head())
        return next((each.inputs for each in reversed(later) if stored.id in each.withdrawn), ())

    def runs_like(self, runs: pa.Table, by: str, columns: Sequence[str]) -> pa.Table:
        """These columns of the stored runs that equal one of `runs` in the column `by`."""
        return self._retry_on_conflict(
            lambda: self._look().segments.holding(runs, columns, [by]).select(columns)
        )

    def commit(
        self,
        inputs: Sequence[Converted],
        withdrawn: Collection[str],
        *,
        bundles: bool,
        action: str = "add",
        most_bytes: int = 0,
    ) -> dict[str, Outcome]:
        """Withdraws inputs by id, and adds others. Gives the outcome of each input that was new.

        `most_bytes` is the size of the largest of their files.
        """
        is_large = most_bytes >= LARGE_BYTES or sum(sum(each.sizes) for each in inputs) > segment_runs()
        own: list[Receipt] = []
        self._ready.update({each.input.id: each for each in inputs})

        def attempt() -> None:
            replay = self._looked_at or self._caught_up()
            if not own and (receipt := self._receipt(replay, withdrawn, bundles, action)):
                self._store.require_no_erasure()
                if self._versions[INPUTS] is None and is_large:
                    replay = self._publish(replay)  # shows `abandon` that the receipt was never finished
                if not self._log().append(receipt):
                    raise Conflict(self.name)
                if self._store.objects.remote:  # no lock has kept an erasure from starting meanwhile
                    self._store.require_no_erasure()
                own.append(receipt)
                self._looked_at = None
                replay = self._applied(replay, [receipt])
            if bundles:
                self._bundle(replay, {each.input.collection for each in inputs})

        try:
            self._retry_on_conflict(attempt)
        finally:
            self._looked_at = None
            self._ready.clear()
        # What other writers committed is theirs to report, and they may have been first to apply our receipt.
        outcomes = {key: self._outcomes[key] for key in self._arrived}
        committed = {source.id for receipt in own for source in receipt.inputs}
        for each in (each for each in inputs if each.input.id in committed):
            outcome = self._outcomes.get(each.input.id) or self._as_listed(each)
            outcomes |= {each.input.id: outcome} if outcome else {}
        for source in self._abandoned(own[0]) if committed else ():
            outcomes[source.id] = Outcome(source.origin, source.format, source.collection, error=_ABANDONED)
        return outcomes

    def _abandoned(self, receipt: Receipt) -> list[Input]:
        """The inputs of our receipt that another command has undone, having taken this one for dead."""
        if not self._store.objects.version(receipt_key(self.name, receipt.seq + 1)):
            return []
        undone = {
            (key, each.origin)
            for later in self._log().between(receipt.seq, self._log().head())
            for each in later.inputs
            if each.refusal and each.refusal.reason == "out_of_memory"
            for key in later.withdrawn
        }
        return [source for source in receipt.inputs if (source.id, source.origin) in undone]

    def catch_up(self, bundled: Collection[str] = (), *, afresh: bool = False) -> None:
        """Finishes the log, and writes the bundles that ingestion left out of these collections."""
        self._distrusted = afresh
        self._retry_on_conflict(lambda: self._bundle(self._caught_up(), bundled))

    def unfinished(self) -> list[Receipt]:
        """The receipts that the tables do not reflect yet. Empty if the `inputs` file cannot be read."""
        file, _ = self._store.table_files.whole(INPUTS, Part(self.name))
        return self._log().between(file.seq, self._log().head()) if file else []

    def abandon(self, refusals: Mapping[str, Input]) -> None:
        """Takes back unfinished inputs, by id, and puts a refusal in the place of each.

        The inputs that they were to replace stay. On S3 their writer may still be alive, so the decision goes
        into the `inputs` file first. Either that write or the writer's own fails, so a write that has
        reported success is never undone.
        """

        def attempt() -> None:
            replay, log = self._load()[0], self._log()
            receipts = log.between(replay.contents.seq, log.head())
            if given_up := {
                each.id: each.origin for r in receipts for each in r.inputs if each.id in refusals
            }:
                rows = (
                    replay.contents.inputs.get(key)
                    for receipt in receipts
                    if receipt.action != "remove"
                    for key in receipt.withdrawn
                )
                restored = [
                    log.input(row["receipt"], row["input_id"])
                    for row in rows
                    if row and row["origin"] in given_up.values()
                ]
                places = {source.id: replay.contents.inputs[source.id] for source in restored}
                replay.state.undoing = Receipt(
                    0,
                    "replace",
                    instant(datetime.now(UTC)),
                    (*restored, *(refusals[key] for key in given_up)),
                    tuple(given_up),
                    receipts[-1].bundles,
                    segments={key: row["segment"] for key, row in places.items()},
                    spans={key: row["segments"] for key, row in places.items()},
                )
                self._write_table(INPUTS, replay.contents, replay.state.encode())
                replay = self._load()[0]
            self._replay_all(replay)

        self._retry_on_conflict(attempt)

    def rebuild(self, *, bundles: bool) -> None:
        """Remakes the shard's tables and bundles from raw/ alone."""

        def attempt() -> None:
            replay, _ = self._load()
            receipts = self._log().between(0, self._log().head())
            lost = replay.contents.seq == len(receipts) and self._lost_from_raw(receipts)
            if lost and self._is_whole(replay.state):  # the tables are better than what raw/ gives
                raise RawFileError(self._store.location, lost)
            self._replay_all(replay, rebuilding_bundles=bundles)

        self._retry_on_conflict(attempt)

    def _retry_on_conflict(self, attempt: Callable[[], T]) -> T:
        self._store.require_writable()
        objects, marker = self._store.objects, Part(self.name).key(INPUTS)
        with nullcontext() if self._lock else objects.lock(self.name):
            for failures in range(_ATTEMPTS):
                try:
                    return attempt()
                except Conflict:
                    time.sleep(random.uniform(0, 0.05 * min(failures + 1, 40)))
                except Unsound:  # or another writer has gone further
                    self._distrusted = objects.version(marker) == self._versions[INPUTS]
                if self._looked_at:
                    self._looked_at = None
                    raise Overtaken
        raise StoreError(f"other writers keep changing {objects.location}. Run the command again.")

    def _log(self) -> Log:
        return Log(self._store.objects, self.name)

    def _load(self) -> tuple[Replay, bool]:
        """The shard as its `inputs` file has it, and whether new receipts can be applied on top of that."""
        files: dict[Table, TableFile | None] = {}
        for table in reversed(SHARD_TABLES):
            files[table], self._versions[table] = self._store.table_files.whole(table, Part(self.name))
        inputs, picks = files[INPUTS], files[TUNING_PICKS]
        seq, state = inputs.seq if inputs else 0, state_in(inputs)
        if state.undoing:
            self._log().append_once(state.undoing, after=seq)
            state.undoing = None
        contents = ShardTables(
            inputs.rows if inputs else INPUTS.empty, picks.rows if picks else TUNING_PICKS.empty, seq
        )
        if picks and picks.seq > seq and len(picks.rows):  # picks cannot be counted a second time
            picks = None
        sound = bool(inputs and picks and picks.seq >= seq) and not any(
            map(self._store.is_sound, state.gaps.values())
        )
        return self._replay(contents, state, seq), sound

    def _replay(
        self, contents: ShardTables, state: ShardState, seq: int, *, salvaging: bool = False
    ) -> Replay:
        segments = Segments(self._store.table_files, self.name, state.segments, seq, salvaging=salvaging)
        return Replay(self._store, self._log(), self._convert, self._ready, contents, state, segments)

    def _caught_up(self) -> Replay:
        """The shard with its whole log applied.

        It goes one receipt at a time, so overlapping writers agree.
        """
        (replay, sound), head = self._load(), self._log().head()
        if not (head or any(self._versions.values()) or self.name == FIRST_SHARD or self._has_runs()):
            return replay  # a new shard
        if not sound or self._distrusted or replay.contents.seq > head:
            return self._replay_all(replay)
        receipts = self._log().between(replay.contents.seq, head)
        # An input that was abandoned must not be read.
        added = {source.id for receipt in receipts for source in receipt.inputs}
        if any(
            key in added and key not in replay.contents.inputs
            for receipt in receipts
            for key in receipt.withdrawn
        ):
            return self._replay_all(replay)
        for receipt in receipts:
            replay = self._applied(replay, [receipt])
        return replay

    def _has_runs(self) -> bool:
        return self._store.objects.version(Part(self.name).key(RUNS)) is not None

    def _applied(self, replay: Replay, receipts: Sequence[Receipt]) -> Replay:
        published = replay.contents.seq
        replay.segments.seq += len(receipts)
        replay.apply(receipts, published)
        return self._publish(replay)

    def _replay_all(self, old: Replay, rebuilding_bundles: bool | None = None) -> Replay:
        """Replays the whole log over whatever the files still hold."""
        log, published = self._log(), old.contents.seq
        stored = {part.segment for table in SEGMENT_TABLES for part in self._parts(table)}
        if self.name == FIRST_SHARD:
            stored.add(0)
        head, old.contents.seq = log.head(), 0
        replay = self._replay(old.contents, old.state, head, salvaging=True)
        try:
            if published > head:
                raise Ahead(published)
            replay.apply(log.between(0, head), published if rebuilding_bundles is None else 0, stored)
        except Ahead as ahead:
            if log.head() > head:
                raise Conflict(self.name) from None
            raise StoreError(
                f"{self._store.location}/{receipt_key(self.name, ahead.args[0])} is missing, and the tables "
                "hold the only copy of its runs. Restore it, or give them up by deleting "
                f"tables/*/{self.name}*.parquet."
            ) from None
        if rebuilding_bundles is not None:
            replay.changed = dict.fromkeys(replay.changed, rebuilding_bundles)
            replay.shrunk = set(replay.changed)
        self._contested |= {name for name, wanted in replay.changed.items() if wanted}
        self._distrusted = False
        return self._publish(replay, mend=rebuilding_bundles is not None)

    def _parts(self, table: Table) -> list[Part]:
        return [part for part in self._store.table_files.parts(table) if part.shard == self.name]

    def _lost_from_raw(self, receipts: Sequence[Receipt]) -> str | None:
        """The key of a receipt or a blob that a rebuild would need and cannot read."""
        needed: dict[str, Input] = {}
        for receipt in receipts:
            if receipt.action == LOST:
                return receipt_key(self.name, receipt.seq)
            for key in receipt.withdrawn:
                needed.pop(key, None)
            needed |= {source.id: source for source in receipt.inputs if source.shard == self.name}
        try:
            for source in needed.values():
                self._store.blobs.content_of(source)
        except RawFileError as error:
            return error.key
        return None

    def _is_whole(self, state: ShardState) -> bool:
        parts = [Part(self.name, number) for number in state.segments]
        return all(
            self._store.table_files.whole(table, part)[0] for table in SEGMENT_TABLES for part in parts
        )

    def _receipt(
        self, replay: Replay, withdrawn: Collection[str], bundles: bool, action: str
    ) -> Receipt | None:
        held = replay.contents.inputs
        gone = [held[key] for key in withdrawn if key in held]
        new = [each for each in self._ready.values() if each.input.id not in held]
        if not gone and not new:
            return None
        here = [each for each in new if each.input.shard == self.name]
        return Receipt(
            replay.contents.seq + 1,
            "replace" if gone and action == "add" else action,
            instant(datetime.now(UTC)),
            tuple(each.input for each in new),
            tuple(row["input_id"] for row in gone),
            bundles,
            withdrawn_runs=self._keep_withdrawals(replay, gone, new * (action != "remove"), here)
            if gone
            else {},
            **place([(each.input, each.sizes) for each in here], replay.state.segments, gone),
        )

    def _keep_withdrawals(
        self,
        replay: Replay,
        gone: Sequence[dict[str, Any]],
        new: Sequence[Converted],
        here: Sequence[Converted],
    ) -> dict[int, str]:
        ids, kept = {row["input_id"] for row in gone}, {}
        read_again = chain.from_iterable(replay.converted(replay.to_read_again(ids), ids, note_gaps=False))
        remaining = (rows.runs for each in chain(read_again, here) for rows in each.slices())
        self.runs_withdrawn = Counter()
        for number, rows in withdrawals.listed(
            replay.segments, gone, [each.input for each in new], remaining
        ):
            self.runs_withdrawn += counts_of(rows["input_id"])
            kept[number] = digest_bytes(blob := withdrawals.encode(rows))
            self._store.blobs.put({kept[number]: blob})
        return kept

    def _as_listed(self, converted: Converted) -> Outcome | None:
        if (row := self._load()[0].contents.inputs.get(converted.input.id)) is None:
            return None
        counts = {"added": row["runs"], "picks": row["picks"], "known": row["duplicates"]}
        return replace(Outcome.all_known(converted), warnings=converted.warnings, **counts)

    def _bundle(self, replay: Replay, collections: Collection[str]) -> None:
        if wanted := replay.state.unbundled.intersection(collections):
            replay.changed = dict.fromkeys(wanted, True)
            self._publish(replay)

    def _publish(self, replay: Replay, mend: bool = False) -> Replay:
        """Writes bundles, forwards moved inputs, and replaces `inputs`. Gives the shard as it then is."""
        contents, state = replay.contents, replay.state
        self._outcomes |= replay.outcomes
        self._arrived |= replay.arrived
        self._write_bundles(replay, mend)
        for receipt in replay.moves:
            self._forward(receipt)
        # `inputs` goes last, as its `seq` tells the next command that nothing is left to do.
        self._write_table(TUNING_PICKS, contents)
        self._write_table(INPUTS, contents, state.encode())
        self._contested = set()
        return self._replay(contents, state, contents.seq)

    def _write_table(self, table: Table, contents: ShardTables, footer: bytes = b"{}") -> None:
        """Raises Conflict if another writer has replaced the file since it was loaded."""
        self._versions[table] = self._store.table_files.replace(
            table, Part(self.name), contents.table(table), contents.seq, self._versions[table], footer
        )

    def _write_bundles(self, replay: Replay, mend: bool) -> None:
        objects, unbundled, segments = self._store.objects, replay.state.unbundled, replay.segments
        throughout = self._contested | unbundled
        for collection, wanted in (dict.fromkeys(self._contested - unbundled, True) | replay.changed).items():
            if not wanted and collection not in replay.shrunk:
                unbundled.add(collection)
                continue
            # Listed before the segments are read, so that no newer writer's bundle is taken for a stale one.
            held = objects.keys(bundles.folder_of(collection))
            if not wanted:
                objects.delete(held)
                unbundled.add(collection)
                continue
            self._contested.add(collection)
            everywhere = {*segments.of([collection]), *map(bundles.segment_of, held)}
            for number in sorted(everywhere if collection in throughout else everywhere & replay.edited):
                packed = bundles.packed(self._store.shared, segments, collection, number)
                own = {key for key in held if bundles.segment_of(key) == number}
                bundles.synchronise(objects, collection, number, packed, own, mend)
            unbundled.discard(collection)

    def _forward(self, receipt: Receipt) -> None:
        """Forwards the inputs of a receipt that belong to other shards to their logs."""
        mark = f"{self.name}/{receipt.seq}"
        for shard in {source.shard for source in receipt.inputs} - {self.name}:
            inputs = tuple(source for source in receipt.inputs if source.shard == shard)
            sizes = [(each, ready.sizes if (ready := self._ready.get(each.id)) else [1]) for each in inputs]
            states = state_in(self._store.table_files.whole(INPUTS, Part(shard))[0]).segments
            passed = Receipt(
                0,
                receipt.action,
                receipt.written_at,
                inputs,
                (),
                receipt.bundles,
                mark,
                **place(sizes, states, ()),
            )
            Log(self._store.objects, shard).append_once(passed)
