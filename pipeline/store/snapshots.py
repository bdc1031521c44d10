"""`snapshots/NAME`: the tables as they stood, as plain Parquet with a description.

Its digest is the SHA-256 of its SHA256SUMS, which lists every table file. That is written last.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from typing import NamedTuple

import orjson

from pipeline.errors import LedgerError, StoreError, UsageError
from pipeline.records.canonical import digest_bytes
from pipeline.records.observation import instant
from pipeline.records.privacy import name_without_private
from pipeline.store import checksums, croissant
from pipeline.store.backends.objects import Objects, overlapped
from pipeline.store.columns import TABLES
from pipeline.store.receipts import shard_of
from pipeline.store.rows import Convert
from pipeline.store.store import CHECKSUMS_KEY, RESTORE_SNAPSHOT, Store
from pipeline.store.survey import Survey

PREFIX = "snapshots"

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
# Only a folder with this file may be cleared. Any other that lacks SHA256SUMS has lost it.
_UNFINISHED = "UNFINISHED"
_DESCRIPTION_CHECKSUM = f"{croissant.KEY}.sha256"


class Snapshot(NamedTuple):
    name: str
    location: str
    digest: str
    created_at: str
    runs: int


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise UsageError(
            f"{name!r} is not a valid name for a snapshot. Use letters, digits, '.', '_' and '-', as in v1.0."
        )


def names(store: Store) -> list[str]:
    """The names of the finished snapshots, including any that has lost files since."""
    return [name for name, files in _folders(store).items() if not _is_unfinished(files)]


def _folders(store: Store) -> dict[str, set[str]]:
    folders: dict[str, set[str]] = {}
    for _, name, *path in (key.split("/", 2) for key in store.objects.keys(PREFIX)):
        if path:
            folders.setdefault(name, set()).update(path)
    return folders


def _is_unfinished(files: Collection[str]) -> bool:
    return _UNFINISHED in files and CHECKSUMS_KEY not in files


def locate(store: Store, name: str) -> str:
    check_name(name)
    location = f"{store.location}/{PREFIX}/{name}"
    if store.objects.version(f"{PREFIX}/{name}/{CHECKSUMS_KEY}"):
        return location
    if name in (others := names(store)):
        raise StoreError(
            f"{location}/{CHECKSUMS_KEY} is missing. Restore it, or run this in that folder and then "
            f"kledger verify: LC_ALL=C sh -c 'sha256sum tables/*/*.parquet' > {CHECKSUMS_KEY}"
        )
    remedy = f"It has: {', '.join(others)}." if others else "Make one with kledger snapshot NAME."
    raise LedgerError(f"{store.location} has no snapshot {name}. {remedy}")


def citation(store: Store) -> dict[str, str] | None:
    """The name and digest of a store that is a snapshot."""
    sums = store.objects.get(CHECKSUMS_KEY) if store.frozen else None
    return sums and {"name": store.location.rpartition("/")[2], "digest": digest_bytes(sums.data)}


def listed(store: Store) -> tuple[list[Snapshot], list[str]]:
    """The snapshots, oldest first, and an error for each one that cannot be listed."""
    found, faults = [], []
    for name in names(store):
        try:
            snapshot = Store(locate(store, name))
            found.append(Snapshot(name, snapshot.location, *_summary(snapshot.objects)))
        except StoreError as error:
            faults.append(str(error))
    return sorted(found, key=lambda snapshot: snapshot.created_at), faults


def _summary(objects: Objects) -> croissant.Identity:
    """Reads a snapshot's description. Raises StoreError if it is damaged, or does not match SHA256SUMS."""
    about, stated, sums = map(objects.get, (croissant.KEY, _DESCRIPTION_CHECKSUM, CHECKSUMS_KEY))
    summary = about and croissant.identity_in(about.data)
    if not about or not summary or (stated and stated.data != _checksum_line(about.data)):
        raise StoreError(
            f"{objects.location}/{croissant.KEY} is {'damaged' if about else 'missing'}. {RESTORE_SNAPSHOT}"
        )
    if not sums or digest_bytes(sums.data) != summary.digest:
        raise StoreError(f"{objects.location}/{CHECKSUMS_KEY} is damaged. {RESTORE_SNAPSHOT}")
    return summary


def _checksum_line(description: bytes) -> bytes:
    return f"{sha256(description).hexdigest()}  {croissant.KEY}\n".encode()


def take(store: Store, convert: Convert, survey: Survey, name: str, collections: Collection[str]) -> Snapshot:
    """Makes a snapshot of these collections, or of the whole store if none are given."""
    from pipeline.store.freezing import copy_tables, leave_out_private

    objects, folder = store.objects, f"{PREFIX}/{name}"
    if survey.gaps:
        raise StoreError(f"the store is incomplete, so no snapshot was made: {survey.gaps[0]}")
    if unknown := set(collections) - {each.collection for each in survey.inputs}:
        raise LedgerError(f"the store has no collection {min(unknown)!r}, so no snapshot was made.")
    # An earlier release may have stored such a name. It decides the shard, so a snapshot cannot change it.
    for private in collections or {each.collection for each in survey.inputs}:
        if name_without_private(private) != private:
            raise LedgerError(
                f"the name of the collection {private!r} holds a credential, so no snapshot was made. "
                "Choose the others with --collection, or ingest its files again with --set collection=NAME."
            )
    with objects.lock(PREFIX):
        # S3 has no locks, so another command may be making a snapshot of another name.
        clear_unfinished(store, name if objects.remote else None)
        if objects.keys(folder):
            raise LedgerError(
                f"{store.location} has a snapshot {name}, which never changes. Choose another name."
            )
        objects.put({f"{folder}/{_UNFINISHED}": b""})
        try:
            copy_tables(store, convert, folder, set(map(shard_of, collections)))
            snapshot = _finish(store, name, leave_out_private(store, folder, collections))
        except BaseException:
            with suppress(StoreError):
                if not objects.version(f"{folder}/{CHECKSUMS_KEY}"):
                    _clear(objects, folder)
            raise
        objects.delete([f"{folder}/{_UNFINISHED}"])
    return snapshot


def clear_unfinished(store: Store, only: str | None = None) -> None:
    """Deletes the snapshots that killed commands left unfinished. Call it under the lock named PREFIX."""
    for name, files in _folders(store).items():
        if only in (None, name) and _is_unfinished(files):
            _clear(store.objects, f"{PREFIX}/{name}")


def _clear(objects: Objects, folder: str) -> None:
    marker = f"{folder}/{_UNFINISHED}"
    objects.delete(key for key in objects.keys(folder) if key != marker)
    objects.delete([marker])


def _finish(store: Store, name: str, survey: Survey) -> Snapshot:
    objects, folder = store.objects, f"{PREFIX}/{name}"

    def checksum_line(key: str) -> str:
        stored, within = objects.get(key), key.removeprefix(f"{folder}/")
        if stored is None or not checksums.is_intact(stored.data):
            raise StoreError(
                f"{store.location}/{within} is damaged, so no snapshot was made. Run kledger rebuild."
            )
        return f"{sha256(stored.data).hexdigest()}  {within}\n"

    sums = "".join(overlapped(checksum_line, objects.keys(f"{folder}/tables"))).encode()
    runs = sum(each.runs for each in survey.inputs)
    snapshot = Snapshot(name, survey.location, digest_bytes(sums), instant(datetime.now(UTC)), runs)
    patterns = {table: f"tables/{table.name}/*.parquet" for table in TABLES.values()}
    about = croissant.describe(
        f"snapshot {name}", snapshot.digest, snapshot.created_at, survey.inputs, patterns
    )
    text = orjson.dumps(about, option=orjson.OPT_INDENT_2) + b"\n"
    objects.put(
        {f"{folder}/{croissant.KEY}": text, f"{folder}/{_DESCRIPTION_CHECKSUM}": _checksum_line(text)}
    )
    if not objects.create(f"{folder}/{CHECKSUMS_KEY}", sums):
        raise LedgerError(
            f"another writer has just made the snapshot {name}. Run kledger verify --snapshot {name}."
        )
    return snapshot


def checksums_in(objects: Objects) -> dict[str, str]:
    """What SHA256SUMS says, by key."""
    text = stored.data.decode(errors="replace") if (stored := objects.get(CHECKSUMS_KEY)) else ""
    return {key: expected for expected, _, key in (line.partition("  ") for line in text.splitlines())}


def survey_of(snapshot: Store) -> Survey:
    """Surveys a snapshot. Its `gaps` name files that are missing, extra or plainly damaged."""
    survey = snapshot.survey()
    survey.gaps = [*listing_faults(snapshot)] or [
        f"{snapshot.location}/{key} is damaged. {RESTORE_SNAPSHOT}" for key in survey.unreadable
    ]
    return survey


def listing_faults(snapshot: Store, *, described: bool = False) -> Iterator[str]:
    """Where a snapshot's files differ from its list. With `described`, a lost description is a fault too."""
    if described or snapshot.objects.version(croissant.KEY):
        try:
            _summary(snapshot.objects)
        except StoreError as error:
            yield str(error)
    listed = set(checksums_in(snapshot.objects))
    present = {key for key in snapshot.objects.keys("tables") if key.endswith(".parquet")}
    for key in sorted(listed ^ present):
        fault = f"missing. {RESTORE_SNAPSHOT}" if key in listed else f"not in {CHECKSUMS_KEY}. Delete it."
        yield f"{snapshot.location}/{key} is {fault}"
