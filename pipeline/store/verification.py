"""Rechecks a store: every byte, digest, reference and count. Each fault names its file."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from itertools import chain, islice

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import RawFileError, StoreError
from pipeline.records import documents
from pipeline.records.bundle_packing import bundle_name
from pipeline.records.manifest_checks import ManifestCheck, missing_faults
from pipeline.store import blobs, bundles, checksums, snapshots
from pipeline.store.arrays import counts_of
from pipeline.store.backends.objects import overlapped
from pipeline.store.blobs import sample_blobs
from pipeline.store.columns import (
    GPUS,
    IMPLEMENTATIONS,
    INDEX,
    INPUTS,
    REJECTS,
    RESOURCES,
    RUNS,
    SEGMENT_TABLES,
    SHARD_TABLES,
    TEXT,
    Table,
)
from pipeline.store.files import index_of
from pipeline.store.parquet import Part, TableFile
from pipeline.store.receipts import Log, receipt_key, shard_of
from pipeline.store.segments import Segments, Unsound
from pipeline.store.shared import COMPANIONS, FIRST
from pipeline.store.store import RESTORE_SNAPSHOT, Store
from pipeline.store.survey import SegmentState, state_in
from pipeline.workers import Workers

_FAULTS_A_CHECK = 20
_RECHECKS = 5
_WRITE_SECONDS = 1.0
_ONCE_A_SHARD = ((RUNS, "run_digest"), (RUNS, "measurement_key"), (RESOURCES, "digest"))
_KEY_BYTES = 16


@dataclass
class Verification:
    """What `verify` has checked and found."""

    faults: list[str] = field(default_factory=list)
    checked: Counter[str] = field(default_factory=Counter)
    blobs_needed: set[str] = field(default_factory=set)
    withdrawal_blobs: set[str] = field(default_factory=set)
    files: set[str] = field(default_factory=set)  # the derived files, and bundle folders, that belong there

    def extend(self, other: "Verification") -> None:
        self.faults += other.faults
        self.checked += other.checked
        self.blobs_needed |= other.blobs_needed
        self.withdrawal_blobs |= other.withdrawal_blobs
        self.files |= other.files

    def blame(self, store: Store, key: str, faults: Iterable[str]) -> None:
        some = islice(faults, _FAULTS_A_CHECK)
        self.faults += [f"{store.location}/{key}: {fault}. Run kledger rebuild." for fault in some]

    def read(self, store: Store, table: Table, part: Part) -> TableFile | None:
        """Reads a file and notes that it belongs in the store.

        If it is damaged, notes a fault and gives None.
        """
        self.files.add(part.key(table))
        file, version = store.table_files.whole(table, part)
        if file is None:
            self.blame(store, part.key(table), ["it is damaged" if version else "it is missing"])
        return file


def verify(store: Store, workers: Workers) -> Verification:
    held, derived = set(map(blobs.digest_in, store.objects.keys(blobs.PREFIX))), store.derived_keys()
    sizes = Counter[str](dict.fromkeys(store.shards(), 0))
    sizes.update(part.shard for part in store.table_files.parts(RESOURCES) if part.shard in sizes)
    findings = Verification(checked=Counter(blobs=len(held)))
    findings.read(store, GPUS, FIRST)
    for more in (
        *workers.map(
            "Checking resources", partial(_check_shared, store), [(p,) for p in store.shared.parts()]
        ),
        *workers.map("Checking tables", partial(check_shard, store), [(s,) for s, _ in sizes.most_common()]),
    ):
        findings.extend(more)
    # Nothing depends on the blobs of withdrawn inputs, except through a gain that is needed.
    needed = sorted(findings.blobs_needed)
    some_blobs = [(needed[start : start + 64],) for start in range(0, len(needed), 64)]
    findings.faults += chain(*workers.map("Checking raw inputs", partial(_blob_faults, store), some_blobs))
    findings.faults += [
        store.lost_withdrawals(blobs.blob_key(digest))
        for digest in sorted(findings.withdrawal_blobs)
        if not store.blobs.is_sound(digest)
    ]
    findings.faults += _faults_of_snapshots(store)
    for key in derived:  # a reader's glob would take a stray file in
        if not {key, key.rpartition("/")[0]} & findings.files:
            findings.blame(store, key, ["the store did not write it"])
    return findings


def _blob_faults(store: Store, digests: Sequence[str]) -> list[str]:
    faults = []
    for digest in digests:
        try:
            store.blobs.get(digest)
        except RawFileError as error:
            faults.append(str(error))
    return faults


def _check_shared(store: Store, part: Part) -> Verification:
    findings = Verification()
    companions = {table: findings.read(store, table, part) for table in COMPANIONS}
    if (file := findings.read(store, RESOURCES, part)) is None:
        return findings
    check, digests, repeats = ManifestCheck().add(file.rows), file.rows["digest"], []
    with suppress(StoreError):  # the damaged file is reported by itself
        wanted = pa.concat_arrays([pa.array(check.mentioned, TEXT), digests.combine_chunks()])
        found = store.shared.find(wanted, ["digest"])["digest"]
        repeats = [
            *repeat_faults(found, "digest"),
            *missing_faults(check.mentioned - set(found.to_pylist())),
        ]
    findings.blame(store, part.key(RESOURCES), [*check.invalid, *check.misnamed, *repeats])
    # The last file's companions may lag a writer, who finishes them before any run needs them.
    for table, companion in companions.items() if part != store.shared.parts()[-1] else ():
        if companion and companion.seq != len(file.rows):
            findings.blame(store, part.key(table), ["it does not match its file of resources"])
    findings.checked["resources"] += len(file.rows)
    return findings


def check_shard(store: Store, shard: str) -> Verification:
    """Checks a shard. One that is being written looks faulty, so it is checked again if it has changed."""
    log, marker = Log(store.objects, shard), Part(shard).key(INPUTS)
    findings = ShardCheck(store, shard).findings
    for _ in range(_RECHECKS):
        if not findings.faults:
            break
        with ExitStack() as locked:
            with suppress(StoreError):  # a read-only store has no writers to wait for
                locked.enter_context(store.objects.lock(shard))
            before = log.head(), store.objects.version(marker)
            findings = ShardCheck(store, shard).findings
            if findings.faults and store.objects.remote:
                time.sleep(_WRITE_SECONDS)
            if before == (log.head(), store.objects.version(marker)):
                break
    return findings


def verify_snapshot(snapshot: Store, hashes: dict[str, str] | None = None) -> Verification:
    """Checks a snapshot's files against SHA256SUMS.

    `hashes` caches checksums by file version, since the snapshots of one store share most of their files.
    """
    sums, objects = snapshots.checksums_in(snapshot.objects), snapshot.objects
    known, versions = {} if hashes is None else hashes, objects.versions("tables") | objects.versions("index")

    def is_damaged(key: str) -> bool:
        if key not in sums:
            stored = objects.get(key) if key.startswith("index/") else None
            return bool(stored and not checksums.is_intact(stored.data))
        if versions[key] not in known and (stored := objects.get(key)):
            known[versions[key]] = sha256(stored.data).hexdigest()
        return known.get(versions[key]) != sums[key]

    faults = [*snapshots.listing_faults(snapshot, described=True)] + [
        f"{snapshot.location}/{key} is damaged. {RESTORE_SNAPSHOT}"
        for key, damaged in zip(versions, overlapped(is_damaged, versions), strict=True)
        if damaged
    ]
    return Verification(faults, Counter(runs=sum(each.runs for each in snapshot.survey().inputs)))


def _faults_of_snapshots(store: Store) -> Iterator[str]:
    hashes: dict[str, str] = {}
    for name in snapshots.names(store):
        try:
            yield from verify_snapshot(Store(snapshots.locate(store, name)), hashes).faults
        except StoreError as error:
            yield str(error)


class ShardCheck:
    """Checks one shard's log, rows and bundles, a segment at a time. The result is in `findings`."""

    def __init__(self, store: Store, shard: str) -> None:
        self.findings = findings = Verification()
        self._store, self._shard = store, shard
        files = {table: findings.read(store, table, Part(shard)) for table in SHARD_TABLES}
        log, self._state = Log(store.objects, shard), state_in(files[INPUTS])
        head = max(log.head(), *(file.seq if file else 0 for file in files.values()))
        self._inputs = file.rows if (file := files[INPUTS]) else INPUTS.empty
        self._segments = Segments(store.table_files, shard, self._state.segments, head)
        self._counts: dict[Table, Counter[str]] = {RUNS: Counter(), REJECTS: Counter()}
        self._ends: dict[str, list[pa.Array]] = {column: [] for _, column in _ONCE_A_SHARD}

        collections = self._check_log(log, head)
        for table, file in files.items():
            if file and file.seq != head:
                self._blame(Part(shard).key(table), f"it does not reflect {receipt_key(shard, head)}")
        if files[INPUTS] is None:  # nothing says which segments there should be
            findings.files |= {
                key for key in store.derived_keys() if key.rpartition("/")[2].startswith(shard)
            }
        sound = [
            self._check_segment(Part(shard, n), state, head) for n, state in self._state.segments.items()
        ]
        if files[INPUTS] and all(sound):
            self._check_totals()
        for collection in sorted(collections):
            self._check_bundles(collection)

    def _blame(self, key: str, *faults: str) -> None:
        self.findings.blame(self._store, key, faults)

    def _check_log(self, log: Log, head: int) -> set[str]:
        """Checks the receipts, notes the blobs that they need, and gives the collections that they name."""
        collections: set[str] = set()
        needed: dict[str, list[str]] = {}  # blobs, by the input that needs them
        for seq in range(1, head + 1):
            try:
                receipt = log.read(seq)
            except StoreError as error:
                self.findings.faults.append(str(error))
                continue
            self.findings.withdrawal_blobs.update(receipt.withdrawn_runs.values())
            for key in receipt.withdrawn:
                needed.pop(key, None)
            for source in (source for source in receipt.inputs if source.shard == self._shard):
                needed[source.id] = source.blobs
                collections.add(source.collection)
        self.findings.checked["receipts"] = head
        self.findings.blobs_needed.update(*needed.values())
        return collections

    def _check_segment(self, part: Part, state: SegmentState, head: int) -> bool:
        """Checks a segment's files, manifests and index. False if one of its files cannot be read."""
        files = {table: self.findings.read(self._store, table, part) for table in (*SEGMENT_TABLES, INDEX)}
        for table, file in files.items():
            if file and not state.seq <= file.seq <= head:
                self._blame(part.key(table), f"it does not reflect {receipt_key(part.shard, state.seq)}")
        tables = {table: file.rows for table, file in files.items() if file}
        if len(tables) < len(files):
            return False
        runs, resources = tables[RUNS], tables[RESOURCES]
        for table in (RUNS, RESOURCES):
            check = ManifestCheck().add(tables[table])
            missing = self._missing(check.mentioned - set(resources["digest"].to_pylist()), state)
            self._blame(part.key(table), *check.invalid, *check.misnamed, *missing_faults(missing))
        described = resources.filter(pc.equal(resources["kind"], "ImplementationRevision"))["digest"]
        if not described.sort().equals(tables[IMPLEMENTATIONS][0].sort()):
            self._blame(part.key(IMPLEMENTATIONS), "it does not match its file of resources")
        if not tables[INDEX].equals(index_of(runs["run_digest"], resources["digest"])):
            self._blame(part.key(INDEX), "it does not match its segment")
        for table, counts in self._counts.items():
            counts += counts_of(tables[table]["input_id"])
        for table, column in _ONCE_A_SHARD:
            self._ends[column] += pc.utf8_slice_codeunits(tables[table][column], -_KEY_BYTES).chunks
        # An imported run's samples are wherever its publisher keeps them.
        measured = self._inputs.filter(pc.not_equal(self._inputs["format"], "kernelindex"))["input_id"]
        sampled = pc.and_(pc.is_in(runs["input_id"], measured), pc.is_valid(runs["samples"]))
        self.findings.blobs_needed |= sample_blobs(runs["manifest"].filter(sampled))
        self.findings.checked.update(runs=len(runs), resources=len(resources))
        return True

    def _missing(self, digests: set[str], state: SegmentState) -> set[str]:
        with suppress(StoreError, Unsound):  # the damaged file is reported by itself
            digests -= set(self._store.shared.find(pa.array(digests, TEXT), ["digest"])["digest"].to_pylist())
            lent = self._segments.resources(state.collections, pa.array(digests, TEXT), ["digest"])
            return digests - set(lent["digest"].to_pylist())
        return set()

    def _check_totals(self) -> None:
        key = Part(self._shard).key(RUNS)
        for table, column in _ONCE_A_SHARD:
            # Whole values are read again only where their ends are the same, to bound the memory.
            counts = pc.value_counts(pa.chunked_array(self._ends.pop(column), TEXT))
            if len(repeated := counts.filter(pc.greater(counts.field("counts"), 1)).field("values")):
                every = [rows[0] for rows in self._segments.read(table, self._state.segments, [column])]
                alike = [v.filter(pc.is_in(pc.utf8_slice_codeunits(v, -_KEY_BYTES), repeated)) for v in every]
                values = pa.chunked_array([each.combine_chunks() for each in alike], TEXT)
                self._blame(Part(self._shard).key(table), *repeat_faults(values, column))
        self._blame(key, *count_faults(self._inputs, self._counts[RUNS], self._counts[REJECTS]))
        strays = [name for name in self._inputs["collection"].to_pylist() if shard_of(name) != self._shard]
        self._blame(key, *(f"the collection {name} belongs to another shard" for name in strays))
        self.findings.checked.update(inputs=len(self._inputs))

    def _check_bundles(self, collection: str) -> None:
        self.findings.files.add(bundles.folder_of(collection))
        keys = self._store.bundle_keys(collection)
        self.findings.checked["bundles"] += len(keys)
        for key in keys:
            if (stored := self._store.objects.get(key)) is None or not key.endswith(bundle_name(stored.data)):
                self._blame(key, "it is damaged")
        complete = collection not in self._state.unbundled
        numbers = {*map(bundles.segment_of, keys), *(self._segments.of([collection]) if complete else ())}
        for number in () if self.findings.faults else sorted(numbers):
            with suppress(StoreError, Unsound):  # a shared file is damaged, or a writer is at work
                self._check_packed(collection, number, {k for k in keys if bundles.segment_of(k) == number})

    def _check_packed(self, collection: str, number: int, keys: set[str]) -> None:
        # Bundles that are byte for byte what the checked tables give need no closer look.
        packed = bundles.packed(self._store.shared, self._segments, collection, number)
        if {bundles.key_of(collection, number, bundle) for bundle in packed} == keys:
            return
        (runs,) = self._segments.read(RUNS, [number], ["collection", "run_digest"])
        waiting = set(runs.filter(pc.equal(runs["collection"], collection))["run_digest"].to_pylist())
        for key in sorted(keys):
            if stored := self._store.objects.get(key):
                self._blame(key, *_bundle_faults(stored.data, waiting))
        if waiting and collection not in self._state.unbundled:
            self._blame(bundles.folder_of(collection), f"{len(waiting)} runs are in no bundle")


def _bundle_faults(bundle: bytes, waiting: set[str]) -> list[str]:
    """What is wrong with a bundle. Also removes its runs from `waiting`."""
    verdict = documents.check(orjson.loads(bundle), len(bundle))
    held = {checked.digest for checked in verdict.manifests if checked.kind == "BenchmarkRun"}
    if held - waiting:
        verdict.errors.append("it holds runs that are withdrawn, or that another bundle holds")
    waiting -= held
    return verdict.errors


def repeat_faults(values: pa.ChunkedArray, what: str) -> Iterator[str]:
    counts = pc.value_counts(values)
    for each in counts.filter(pc.greater(counts.field("counts"), 1)).to_pylist():
        yield f"{what} {each['values']} is there {each['counts']} times"


def count_faults(inputs: pa.Table, runs: Counter[str], rejects: Counter[str]) -> Iterator[str]:
    """Checks that each input's counts add up, and match `runs` and `rejects`: those tables' rows by input."""
    held = {"runs": runs.copy(), "rejects": rejects.copy()}
    for row in inputs.to_pylist():
        if row["entries"] != row["runs"] + row["picks"] + row["duplicates"] + row["rejects"]:
            yield f"the counts of {row['origin']} do not add up to its {row['entries']} entries"
        for name, counts in held.items():
            if (count := counts.pop(row["input_id"], 0)) != row[name]:
                yield f"{row['origin']} gave {row[name]} {name}, but the table has {count}"
    yield from (
        f"{name} has rows of the unknown input {key}" for name, counts in held.items() for key in counts
    )
