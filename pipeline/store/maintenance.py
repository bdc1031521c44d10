"""Keeping a store sound: finishing interrupted writes, and rebuilding."""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial

from pipeline.errors import OUT_OF_MEMORY, RawFileError, StoreError
from pipeline.records.canonical import digest_bytes
from pipeline.records.context import Context
from pipeline.store import bundles, withdrawals
from pipeline.store.columns import INDEX, INPUTS, SEGMENT_TABLES, SHARD_TABLES
from pipeline.store.parquet import Part
from pipeline.store.receipts import Input, Log, Refusal, shard_of
from pipeline.store.rows import Convert
from pipeline.store.shard import LARGE_BYTES, Shard
from pipeline.store.shared import COMPANIONS
from pipeline.store.store import FIRST_SHARD, Store
from pipeline.store.survey import Survey
from pipeline.workers import Workers, survives

_log = logging.getLogger("pipeline")
# A repair is long if it goes over more than one of these. A full segment takes about a second.
_FEW_SEGMENTS, _FEW_SHARDS = 8, 64


def recover(
    store: Store, convert: Convert, workers: Workers, *, mend: bool = True, to_write: bool = True
) -> Survey:
    """Finishes interrupted writes, and surveys the store. `mend` also remakes missing table files.

    Unless `to_write`, it starts no long repair, and reports the need for one in the survey's `gaps`.
    """
    if to_write and not store.is_dry_run and (store.last_erasure.pending or store.erasure().pending):
        erase(store, convert, workers, ())
    return _recover(store, convert, workers, mend, to_write)


def erase(store: Store, convert: Convert, workers: Workers, ids: Collection[str]) -> None:
    from pipeline.store import erasure  # few commands need it, or the snapshots that it imports

    erasure.erase(store, ids, partial(_recover, store, convert, workers, True, True))


def _recover(store: Store, convert: Convert, workers: Workers, mend: bool, may_be_long: bool) -> Survey:
    failures: dict[str, str | None] = {}
    survey = store.survey()
    try:
        missing = store.shared.missing() if mend or survey.lagging else []
        if _is_long_repair(store, survey, missing, mend):
            fault = f"{store.location}/{[*missing, *survey.unreadable, 'tables'][0]} is missing or damaged"
            if not may_be_long:
                survey.gaps.insert(0, f"{fault}, and making it again is slow. Run kledger rebuild.")
                return survey
            _log.warning("%s. Making it again from raw/, which may take long.", fault)
        if missing:
            _reset_shared_files(store, store.shared.unsound(check_bytes=False))
            store.shared.complete()
            survey = store.survey()
    except StoreError as error:
        failures[""] = str(error)
    # Finishing one shard can pass an input on to another.
    for _ in range(2):
        damaged = survey.damaged if mend else []
        if not (behind := {*survey.lagging, *damaged}):
            break
        # DuckDB takes a glob's columns from its first file, so that one gains new columns last.
        for shards in (sorted(behind - {FIRST_SHARD}), sorted(behind & {FIRST_SHARD})):
            tasks = [(shard, shard in damaged) for shard in shards]
            failures |= zip(
                shards, workers.map("Finishing", partial(_finish, store, convert), tasks), strict=True
            )
        store.objects.tidy()
        survey = store.survey()
    survey.gaps += filter(None, dict.fromkeys(failures.values()))
    return survey


def needs_long_repair(store: Store) -> bool:
    return _is_long_repair(store, store.survey(), store.shared.missing(), mend=True)


def _is_long_repair(store: Store, survey: Survey, missing: Sequence[str], mend: bool) -> bool:
    """Whether recovery would replay many shards or segments. `missing` are the keys of lost shared files.

    Finishing an interrupted write is never long, as it reads one receipt.
    """
    if missing and store.shared.unsound(check_bytes=False):
        replayed = set(survey.heads)
    else:
        replayed = {shard for shard in survey.lagging if Part(shard).key(INPUTS) in survey.unreadable}
        replayed.update(survey.damaged if mend else ())
    if len(replayed) > _FEW_SHARDS or len(missing) > _FEW_SEGMENTS * len(COMPANIONS):
        return True
    segments = 0
    for shard in replayed:
        receipts = Log(store.objects, shard).between(0, survey.heads[shard])
        segments += max((each.segments_of(i.id)[-1] for each in receipts for i in each.inputs), default=0)
        if segments > _FEW_SEGMENTS:
            return True
    return False


def write_bundles(store: Store, convert: Convert, workers: Workers, collections: set[str]) -> None:
    """Writes the bundles of these collections that ingestion left out."""
    shards = [(Shard(store, name, convert), collections) for name in sorted(set(map(shard_of, collections)))]
    workers.map("Bundling", Shard.catch_up, shards)


def rebuild(store: Store, convert: Convert, workers: Workers, *, with_bundles: bool) -> Survey:
    """Remakes tables and bundles from raw/, with no network and no look at the original files."""
    store.require_writable()
    for shard in store.shards():
        _mend_withdrawal_blobs(store, shard)
    _reset_shared_files(store, store.shared.unsound(check_bytes=True))
    store.shared.complete(afresh=True)
    derived = store.derived_keys()
    for shards in (sorted(store.shards().keys() - {FIRST_SHARD}), [FIRST_SHARD]):
        tasks = [(Shard(store, name, convert),) for name in shards]
        workers.map("Rebuilding", partial(Shard.rebuild, bundles=with_bundles), tasks)
    survey = recover(store, convert, workers)
    own = _table_keys(store, survey)
    folders = {bundles.folder_of(each.collection) for each in survey.inputs}
    if not survey.gaps:
        store.objects.delete(k for k in derived if k not in own and k.rpartition("/")[0] not in folders)
    return survey


def _mend_withdrawal_blobs(store: Store, shard: str) -> None:
    """Remakes lost lists of withdrawn runs from the `withdrawals` table, or else drops them and warns."""
    log = Log(store.objects, shard)
    for receipt in log.between(0, log.head()):
        if lost := [n for n, blob in receipt.withdrawn_runs.items() if not store.blobs.is_sound(blob)]:
            with store.objects.lock(shard):
                log.rewrite(mended := withdrawals.listed_again(store, shard, log.read(receipt.seq), lost))
            if len(mended.withdrawn_runs) < len(receipt.withdrawn_runs):
                _log.warning(
                    "The list of the runs that were withdrawn at %s is lost, so the withdrawals table lacks "
                    "them. No stored run is affected.",
                    receipt.written_at,
                )


def _table_keys(store: Store, survey: Survey) -> set[str]:
    """Every file of tables/ and index/ that the store has written."""
    keys = {part.key(table) for part in survey.segments for table in (*SEGMENT_TABLES, INDEX)}
    return keys | {Part(s).key(table) for s in store.shards() for table in SHARD_TABLES} | store.shared.keys()


def _reset_shared_files(store: Store, shared: Mapping[Part, str | None]) -> None:
    """Empties these shared files, for the shards to fill again.

    Every shard's `inputs` file is deleted first, so that all are replayed even if this command is killed.
    """
    for shard in store.shards() if shared else ():
        with store.objects.lock(shard):
            store.objects.delete([Part(shard).key(INPUTS)])
    for part, version in shared.items():
        store.shared.empty(part, version)


def _finish(store: Store, convert: Convert, name: str, damaged: bool) -> str | None:
    """Brings a shard's tables up to its log. Returns an error's message, so that other shards can go on."""
    shard = Shard(store, name, convert)
    try:
        receipts = [] if damaged or store.is_dry_run else shard.unfinished()
        unfinished = [source for receipt in receipts for source in receipt.inputs if not source.refusal]
        # Whatever killed their writer could kill this process too, so another one finishes large inputs.
        if not (suspects := [source for source in unfinished if _is_large(store, source)]):
            try:
                shard.catch_up(afresh=damaged)
            except BaseException as error:  # a panic in Polars is not an Exception
                if isinstance(error, StoreError | KeyboardInterrupt | SystemExit) or not (
                    suspects := unfinished
                ):
                    raise
        if suspects and not survives(_catch_up, store, name, convert):
            Shard(store, name, convert).abandon({source.id: _refused(source) for source in suspects})
    except StoreError as error:
        return str(error)
    return None


def _is_large(store: Store, source: Input) -> bool:
    with suppress(RawFileError):
        return len(store.blobs.get(str(source.digest))) >= LARGE_BYTES
    return False


def _catch_up(store: Store, shard: str, convert: Convert) -> None:
    Shard(store, shard, convert).catch_up()


def _refused(source: Input) -> Input:
    refusal, context = Refusal("out_of_memory", OUT_OF_MEMORY), Context(source.collection)
    own_id = digest_bytes(f"abandoned {source.id}".encode())[-len(source.id) :]
    return Input(own_id, source.digest, source.origin, source.name, None, None, context, refusal=refusal)
