"""Converts and commits changes, shard by shard, withdrawing the inputs that they replace."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from typing import Any

import orjson
import polars as pl
import pyarrow as pa
from msgspec import structs

from pipeline.errors import OUT_OF_MEMORY, InputError, RawFileError
from pipeline.ingestion.admit import refuse
from pipeline.ingestion.convert import ParsedInput, build, convert, read, read_one
from pipeline.ingestion.reconcile import Change, withdrawals
from pipeline.ingestion.repeats import number_repeated_measurements
from pipeline.records.builder import Builder
from pipeline.sources.source_file import SourceFile
from pipeline.store import maintenance
from pipeline.store.blobs import Content
from pipeline.store.receipts import Gain, Input
from pipeline.store.rows import Converted, Outcome, slice_runs
from pipeline.store.shard import Overtaken, Shard
from pipeline.store.store import Store
from pipeline.store.survey import StoredInput
from pipeline.workers import Workers

_BYTES_A_TASK = 6 * 2**20
_FEWEST_LOOKED_UP = 1000  # fewer workloads are quicker to build again than to look up in the store
_OUTDATED = "another command has just stored it under other settings. Run this again to replace those."
_FEWEST_KNOWN = 16  # a shorter log is quicker to read whole


def commit(store: Store, changes: Sequence[Change], workers: Workers, *, bundles: bool) -> list[Outcome]:
    """Stores the changes, and gives the outcome of each. On return they are durable and in the tables."""
    work = partial(_commit, store, bundles)
    outcomes: dict[str, Outcome] = {}
    failed = partial(_refuse_for_memory, store)
    finish = partial(maintenance.recover, store, convert, Workers())
    moving = [change for change in changes if change.left_shards]
    for tasks, by in (([[change] for change in moving], Workers()), (_tasks(changes), workers)):
        made = by.map_groups("Storing", work, tasks, failed, before_retry=finish)
        outcomes |= zip((change.input.id for task in tasks for change in task), made, strict=True)
    return [outcomes[change.input.id] for change in changes]


def withdraw(
    store: Store, inputs: Iterable[StoredInput], action: str, followers: Sequence[Input] = ()
) -> Counter[str]:
    """Withdraws inputs. Gives, by input id, the number of runs that no other input also holds.

    Each of the `followers` is added in the same receipt that withdraws an input of its path.
    """
    lost: Counter[str] = Counter()
    by_shard: dict[str, list[StoredInput]] = defaultdict(list)
    for stored in inputs:
        by_shard[stored.shard].append(stored)
    for name, own in by_shard.items():
        sources = [source for source in followers if any(each.origin == source.origin for each in own)]
        added = chain(*convert((source, store.blobs.content_of(source)) for source in sources))
        shard = Shard(store, name, convert)
        shard.commit(list(added), [each.id for each in own], bundles=False, action=action)
        lost += shard.runs_withdrawn
    return lost


def _tasks(changes: Sequence[Change]) -> list[list[Change]]:
    """Groups changes into tasks. A shard is in one task, and a task has enough small files to batch."""
    by_shard: dict[str, list[Change]] = defaultdict(list)
    for change in (change for change in changes if not change.left_shards):
        by_shard[change.input.shard].append(change)
    tasks: list[list[Change]] = []
    size = _BYTES_A_TASK
    # The largest first, so that no worker is left with one at the end.
    for own in sorted(by_shard.values(), key=lambda own: -sum(change.size for change in own)):
        if size >= _BYTES_A_TASK:
            tasks.append([])
            size = 0
        tasks[-1] += own
        size += sum(change.size for change in own)
    return tasks


def _commit(store: Store, bundles: bool, changes: Sequence[Change]) -> list[Outcome]:
    outcomes: list[Outcome] = []
    # The blobs are read back from this store, so no row is committed without them.
    contents = ((change.input, store.blobs.content_of(change.input)) for change in changes)
    for batch in read(contents, Builder(partial(_are_stored, store))):
        pairs = list(zip(changes[len(outcomes) :], batch, strict=False))
        build(each for change, each in pairs if not change.grown_from)
        for _, own in groupby(pairs, lambda pair: pair[0].input.shard):
            outcomes += _commit_to_shard(store, bundles, *zip(*own, strict=True))
        batch.clear()  # so that it is freed before the next is read
        del pairs, own
    return outcomes


def _are_stored(store: Store, digests: pl.Series) -> pl.Series:
    if len(digests) < _FEWEST_LOOKED_UP:
        return pl.repeat(False, len(digests), eager=True)
    wanted = digests.to_arrow(compat_level=pl.CompatLevel.oldest()).cast(pa.string())
    return pl.Series(store.shared.holds(wanted))


class _Outdated(Exception):
    """Another command has just stored some of these paths. The argument is the ids of our changes to them."""


def _commit_to_shard(
    store: Store, bundles: bool, changes: Sequence[Change], converted: Sequence[Converted]
) -> list[Outcome]:
    try:
        return list(_commit_together(store, bundles, changes, converted))
    except _Outdated as outdated:
        (ids,) = outdated.args
    rest = [pair for pair in zip(changes, converted, strict=True) if pair[0].input.id not in ids]
    made = iter(_commit_to_shard(store, bundles, *zip(*rest, strict=True)) if rest else ())
    return [
        Outcome(each.origin, each.format, each.collection, error=_OUTDATED) if each.id in ids else next(made)
        for each in (change.input for change in changes)
    ]


def _require_current(shard: Shard, changes: Sequence[Change]) -> None:
    """Raises _Outdated if another command has corrected one of these files since it was compared."""
    held = shard.inputs()
    by_content: dict[tuple[str, str | None], list[Mapping[str, Any]]] = defaultdict(list)
    for row in held.values():
        by_content[row["origin"], row["input_digest"]] += [] if row["error"] else [row]

    def is_outdated(change: Change) -> bool:
        source = change.input
        for earlier in (each for each in change.replaces if each.shard == shard.name and each.id not in held):
            rivals = {each.id for each in shard.successors(earlier) if each.origin == source.origin}
            if rivals and source.id not in rivals:
                return True
        return change.seen is not None and any(
            row["input_id"] not in change.seen and orjson.loads(row["settings"]) != source.settings
            for row in by_content[source.origin, source.digest]
        )

    if ids := {change.input.id for change in changes if change.input.id not in held and is_outdated(change)}:
        raise _Outdated(ids)


def _commit_together(
    store: Store, bundles: bool, changes: Sequence[Change], converted: Sequence[Converted]
) -> Iterator[Outcome]:
    ready = list(map(_refused_if_empty, changes, converted))
    replaced = [
        () if each.error and not change.is_update else change.replaces
        for change, each in zip(changes, ready, strict=True)
    ]
    leaving = [earlier for group in replaced for earlier in group]
    ids, shard = [earlier.id for earlier in leaving], Shard(store, changes[0].input.shard, convert)
    final: list[Converted] = []

    def decided() -> list[Converted]:
        numbered = number_repeated_measurements(shard, changes, ready, ids)
        final[:] = map(partial(_only_new_lines, store), changes, numbered)
        return final

    def commit_to(committing: Shard, inputs: Callable[[], list[Converted]]) -> dict[str, Outcome]:
        most_bytes = max(change.size for change in changes)
        while True:
            with committing, suppress(Overtaken):
                _require_current(committing, changes)
                return committing.commit(inputs(), ids, bundles=bundles, most_bytes=most_bytes)

    if elsewhere := [earlier.shard for earlier in leaving if earlier.shard != changes[0].input.shard]:
        # The input moves to another collection. The old shard commits the move, and forwards the input.
        withdraw(store, (earlier for earlier in leaving if earlier.shard != elsewhere[-1]), "replace")
        while not final:
            with shard, suppress(Overtaken):
                decided()
        commit_to(Shard(store, elsewhere[-1], convert), lambda: final)
    made = commit_to(shard, decided)
    for change, each, group in zip(changes, final, replaced, strict=True):
        outcome = made.get(each.input.id) or Outcome.all_known(each)
        outcome.withdrawn, outcome.read_as = withdrawals(group, change.reason), each.read_as
        if outcome.error and not each.error:  # its receipt was abandoned
            outcome.withdrawn = []
        yield _as_update(outcome, shard.runs_withdrawn) if change.is_update else outcome


def _as_update(outcome: Outcome, gone: Mapping[str, int]) -> Outcome:
    """The outcome of a public file's update, in which unchanged runs count as known and not as added."""
    unchanged = min(outcome.added, sum(each.runs - gone.get(each.input_id, 0) for each in outcome.withdrawn))
    withdrawn = [
        each._replace(runs=gone[each.input_id]) for each in outcome.withdrawn if gone.get(each.input_id)
    ]
    added = outcome.added - unchanged
    flags = Counter({flag: min(count, added) for flag, count in outcome.flags.items() if added})
    known, failed = outcome.known + unchanged, min(outcome.failed, added)
    return replace(outcome, added=added, failed=failed, known=known, withdrawn=withdrawn, flags=flags)


def _refused_if_empty(change: Change, converted: Converted) -> Converted:
    """Refuses a correction that would replace runs by nothing. A public file follows upstream even so."""
    if change.is_update:
        return converted
    if converted.error or converted.picks or not any(each.runs or each.picks for each in change.replaces):
        return converted
    if any(len(rows.runs) for rows in converted.slices()):
        return converted
    rejects = next(converted.slices()).rejects[:1].to_pylist()
    cause = "".join(f" ({reject['position']}: {reject['message']})" for reject in rejects)
    message = f"none of its entries can be used{cause}, so its earlier version stays."
    return _refusal(change.input, InputError(message, "no_measurement"))


def _refusal(source: Input, error: InputError) -> ParsedInput:
    return read_one(refuse(SourceFile(source.origin, source.name, source.collection), error), Content())


def _refuse_for_memory(store: Store, change: Change) -> Outcome:
    refusal = _refusal(change.input, InputError(OUT_OF_MEMORY, "out_of_memory"))
    if not any(
        each.origin == change.input.origin and each.error == OUT_OF_MEMORY for each in store.survey().inputs
    ):
        Shard(store, change.input.shard, convert).commit([refusal], (), bundles=False)
    return Outcome.of(refusal)


def _only_new_lines(store: Store, change: Change, whole: Converted) -> Converted:
    """Cuts a log that grew down to its header and new lines, if those give exactly its new entries.

    Neither this write nor a rebuild then has to build its earlier entries again.
    """
    earlier, previous, source = change.grown_from, change.previous, whole.input
    if not (earlier and previous and isinstance(whole, ParsedInput)) or len(previous.keys) < _FEWEST_KNOWN:
        return whole
    if whole.has_rejects or earlier.rejects or whole.picks or earlier.collection != source.collection:
        return whole
    if len(whole.keys) - len(previous.keys) > slice_runs():
        return whole
    is_new = ~pl.col("key").is_in(previous.keys.implode())
    gained = pl.concat([entries.filter(is_new) for entries in whole.entries()], how="diagonal")
    with suppress(RawFileError):
        before, content = store.blobs.get(str(earlier.digest)), store.blobs.content_of(source)
        # A table needs its header line, and JSON lines have none.
        for header in (before.find(b"\n") + 1, 0) if content.data.startswith(before) else ():
            gain = Gain(earlier.id, len(whole.keys) - len(gained), header, len(before))
            part = read_one(
                structs.replace(source, gain=gain),
                content._replace(data=gain.of(content.data), known_unread=gain.known),
            )
            is_same = not part.picks and _are_alike(pl.concat(part.entries(), how="diagonal"), gained)
            if is_same and not any(len(rows.rejects) for rows in part.slices()):
                return replace(part, warnings=whole.warnings, read_as=whole.read_as)
    return whole


def _are_alike(a: pl.DataFrame, b: pl.DataFrame) -> bool:
    both = pl.concat([a, b], how="diagonal").drop("position", "input")
    return both[: len(a)].equals(both[len(a) :])
