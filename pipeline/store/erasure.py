"""`remove --erase`: deletes every trace of withdrawn inputs from the store.

The inputs' ids are recorded first. From then on no writer commits, and the next one finishes an erasure that
was killed. Every step can be repeated.
"""

import uuid
from collections.abc import Callable, Collection, Iterator

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from pipeline.store import snapshots, withdrawals
from pipeline.store.arrays import among, not_among
from pipeline.store.blobs import sample_blobs
from pipeline.store.columns import INPUTS, REFERENCES, RUNS, TEXT, TUNING_PICKS, WITHDRAWALS
from pipeline.store.contents import ShardTables
from pipeline.store.parquet import Part
from pipeline.store.receipts import Log, Receipt
from pipeline.store.store import ERASURE_KEY, REPORT_KEY, Erasure, Store
from pipeline.store.survey import StoredInput, Survey, state_in

# Deleted whole: the next run makes the dataset again, and staging holds what killed writers left.
_DISPOSABLE = ("dataset", ".kledger/staging")


def every_input(store: Store) -> list[StoredInput]:
    """Every input that a receipt names, withdrawn or not, oldest first. Their counts are 0."""
    contents = ShardTables(INPUTS.empty, TUNING_PICKS.empty, 0)
    for shard in store.shards():
        for receipt in _receipts(store, shard):
            for source in receipt.inputs:
                contents.begin(source, receipt)
    return sorted(map(StoredInput.from_row, contents.inputs.values()), key=lambda each: each.ingested_at)


def erase(store: Store, ids: Collection[str], recover: Callable[[], Survey]) -> None:
    """Erases these withdrawn inputs. With no `ids`, it only finishes an interrupted erasure."""
    with store.objects.lock("erasure"):
        if pending := {*ids, *store.erasure().pending}:
            _record(store, pending)
            for number in range(256):  # waits for writers that began before the erasure was recorded
                with store.objects.lock(f"{number:02x}"):
                    pass
            survey = recover()
            gone = pending - {each.id for each in survey.inputs}  # one may have been ingested again
            for shard in survey.heads:
                with store.objects.lock(shard):
                    _erase_from_shard(store, shard, gone)
            runs = (store.table_files.rows(RUNS, part, REFERENCES) for part in survey.segments)
            store.shared.keep_only(store.shared.used_by(runs))
            store.blobs.keep_only(set(_blobs_in_use(store, survey)))
            store.objects.delete([REPORT_KEY, *(k for each in _DISPOSABLE for k in store.objects.keys(each))])
            with store.objects.lock(snapshots.PREFIX):
                snapshots.clear_unfinished(store)
            _record(store, ())
        store.last_erasure = store.erasure()


def snapshots_holding(store: Store, ids: Collection[str]) -> list[str]:
    def holds(name: str) -> bool:
        files, wanted = Store(f"{store.location}/{snapshots.PREFIX}/{name}").table_files, pa.array(ids, TEXT)
        return any(
            file is None or len(among(file.rows, "input_id", wanted))
            for table in (INPUTS, WITHDRAWALS)
            for file in files.columns(table, files.parts(table), ["input_id"])
        )

    return list(filter(holds, snapshots.names(store)))


def _record(store: Store, pending: Collection[str]) -> None:
    store.objects.put({ERASURE_KEY: msgspec.json.encode(Erasure(uuid.uuid4().hex, sorted(pending)))})


def _receipts(store: Store, shard: str) -> list[Receipt]:
    """All of a shard's receipts.

    Raises RawFileError if one is lost, as its blobs would be taken for unused.
    """
    log = Log(store.objects, shard)
    return [each if each.written_at else log.read(each.seq) for each in log.between(0, log.head())]


def _erase_from_shard(store: Store, shard: str, ids: set[str]) -> None:
    """Removes the inputs from the tables, and last from the receipts, so that a kill brings none back."""
    files, log = store.table_files, Log(store.objects, shard)
    receipts = [
        receipt
        for receipt in _receipts(store, shard)
        if ids & {*receipt.withdrawn, *(each.id for each in receipt.inputs)}
    ]
    if not receipts:
        return
    for part in {Part(shard, number) for receipt in receipts for number in receipt.withdrawn_runs}:
        file, version = files.whole(WITHDRAWALS, part)
        if file is None:
            raise files.damaged(WITHDRAWALS, part)
        files.replace(WITHDRAWALS, part, not_among(file.rows, "input_id", pa.array(ids)), file.seq, version)
    inputs, version = files.whole(INPUTS, Part(shard))
    if inputs is None:
        raise files.damaged(INPUTS, Part(shard))
    state = state_in(inputs)
    for source in (each for receipt in receipts for each in receipt.inputs if each.id in ids):
        if staying := [digest for digest in state.removed.pop(source.origin, ()) if digest != source.digest]:
            state.removed[source.origin] = staying
    state.unbundled &= set(pc.unique(inputs.rows["collection"]).to_pylist())
    files.replace(INPUTS, Part(shard), inputs.rows, inputs.seq, version, state.encode())
    for receipt in receipts:
        without = replace(
            receipt,
            inputs=tuple(each for each in receipt.inputs if each.id not in ids),
            withdrawn=tuple(key for key in receipt.withdrawn if key not in ids),
            segments={key: value for key, value in receipt.segments.items() if key not in ids},
            spans={key: value for key, value in receipt.spans.items() if key not in ids},
        )
        log.rewrite(withdrawals.listed_again(store, shard, without, receipt.withdrawn_runs))


def _blobs_in_use(store: Store, survey: Survey) -> Iterator[str]:
    for shard in survey.heads:
        for receipt in _receipts(store, shard):
            yield from receipt.withdrawn_runs.values()
            for source in receipt.inputs:
                yield from source.blobs
    for part in survey.segments:
        if store.table_files.rows(RUNS, part, ["samples"])[0].drop_null():
            yield from sample_blobs(store.table_files.rows(RUNS, part, ["manifest"])[0])
