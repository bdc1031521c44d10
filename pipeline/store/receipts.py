"""`raw/log`: the numbered receipts of each shard. Creating the next one is the store's commit."""

import re
from collections.abc import Mapping
from datetime import datetime
from hashlib import sha256

import msgspec
from msgspec import Struct

from pipeline.errors import RawFileError, StoreError
from pipeline.records.context import Context
from pipeline.store.backends.objects import Objects, for_each

PREFIX = "raw/log"
LOST = "lost"  # the action of a receipt that stands in for one that cannot be read

_KEY = re.compile(rf"{PREFIX}/([0-9a-f]{{2}})/(\d+)\.json")
_ENVELOPE = re.compile(rb'\{"receipt":(.*),"sha256":"[0-9a-f]{64}"\}\n', re.DOTALL)


def shard_of(collection: str) -> str:
    return sha256(collection.encode()).hexdigest()[:2]


class Refusal(Struct, frozen=True):
    reason: str
    message: str


class Gain(Struct, frozen=True):
    """The part of a grown log to read: its header and its new bytes give exactly its new runs."""

    since: str  # the id of the earlier version, which holds all its other entries
    known: int  # how many those are
    header: int  # bytes
    start: int

    def of(self, data: bytes) -> bytes:
        return data[: self.header] + data[self.start :]


class Input(Struct, frozen=True, forbid_unknown_fields=True):
    """All that is needed to read a file again, with the blobs that it names."""

    id: str
    digest: str | None  # None for a file that was refused unread
    origin: str
    name: str
    format: str | None
    reader_version: int | None
    context: Context
    options: Mapping[str, str] = {}
    settings: Mapping[str, str] = {}
    attachments: Mapping[str, str] = {}
    refusal: Refusal | None = None  # such a file has no blob
    flags_as_of: str | None = None  # if set, its flags replace those that known runs got from older inputs
    modified_at: datetime | None = None
    copied_from: str | None = None
    moved: bool = False  # no file was left at `copied_from`
    # By key, how many earlier measurements equal an entry. With None, equal entries are always one run.
    repeats: Mapping[str, int] | None = None
    counts_equal_rows: bool = False  # an entry that equals the one before it is a run too
    gain: Gain | None = None
    written_at: str | None = None  # of a public file: the date of the commit that first held its bytes
    kept_rows: str | None = None  # a blob that stands in for reading the file: see `kept_rows.py`
    # If set, the commit and branch that the file is given are not in the key of an entry with its own time.
    dated_once: bool = False
    machine: str | None = None  # the one that has a local file at `origin`

    @property
    def blobs(self) -> list[str]:
        """The digests of the blobs that it is read from."""
        return (
            [] if self.refusal else [*filter(None, [self.digest, self.kept_rows]), *self.attachments.values()]
        )

    @property
    def collection(self) -> str:
        return str(self.context.collection)

    @property
    def shard(self) -> str:
        return shard_of(self.collection)


class Receipt(Struct, frozen=True, forbid_unknown_fields=True):
    """Withdraws some of a shard's inputs, then adds others.

    An input of another shard is one whose collection has changed. Once its old runs are gone, it is forwarded
    to that shard's log, in a receipt whose `moved_from` names this one.
    """

    seq: int
    action: str  # add, replace or remove
    written_at: str
    inputs: tuple[Input, ...] = ()
    withdrawn: tuple[str, ...] = ()
    bundles: bool = True
    moved_from: str | None = None
    segments: Mapping[str, int] = {}  # where each input's rows go, by id: segment 0 unless it says otherwise
    withdrawn_runs: Mapping[int, str] = {}  # by segment, the blob that has its rows of `withdrawals`
    spans: Mapping[str, int] = {}  # for an input that fills several segments in a row, how many

    def segments_of(self, input_id: str) -> range:
        first = self.segments.get(input_id, 0)
        return range(first, first + self.spans.get(input_id, 1))


def seal(body: bytes) -> bytes:
    """A receipt's JSON in its envelope, which is part of the stored format."""
    return b'{"receipt":%b,"sha256":"%b"}\n' % (body, sha256(body).hexdigest().encode())


def unseal(data: bytes) -> bytes | None:
    """The JSON inside the envelope. None if its checksum does not match."""
    match = _ENVELOPE.fullmatch(data)
    return match[1] if match and seal(match[1]) == data else None


def receipt_key(shard: str, seq: int) -> str:
    return f"{PREFIX}/{shard}/{seq:08d}.json"


def heads(objects: Objects, shard: str = "") -> dict[str, int]:
    """The number of the last receipt of each shard, or of one."""
    matches = map(_KEY.fullmatch, objects.keys(f"{PREFIX}/{shard}".rstrip("/")))
    return {match[1]: int(match[2]) for match in matches if match}


class Log:
    def __init__(self, objects: Objects, shard: str) -> None:
        self._objects = objects
        self.shard = shard

    def head(self) -> int:
        return heads(self._objects, self.shard).get(self.shard, 0)

    def append(self, receipt: Receipt) -> bool:
        """Commits the receipt. False if another writer has taken its number."""
        return self._objects.create(receipt_key(self.shard, receipt.seq), seal(msgspec.json.encode(receipt)))

    def append_once(self, receipt: Receipt, after: int = 0) -> None:
        """Appends the receipt under the next free number, unless the log has it above number `after`."""

        def identity(each: Receipt) -> tuple[object, ...]:
            return each.moved_from, each.written_at, each.withdrawn

        later = self.between(after, self.head())
        while identity(receipt) not in map(identity, later):
            self.append(msgspec.structs.replace(receipt, seq=after + len(later) + 1))
            later += self.between(after + len(later), self.head())

    def rewrite(self, receipt: Receipt) -> None:
        """Overwrites a receipt. Only for a change after which a replay gives the same runs."""
        self._objects.put({receipt_key(self.shard, receipt.seq): seal(msgspec.json.encode(receipt))})

    def between(self, after: int, last: int) -> list[Receipt]:
        """The receipts after number `after`, up to `last`. One that cannot be read has the action LOST."""

        def read_or_lost(seq: int) -> Receipt:
            try:
                return self.read(seq)
            except RawFileError:
                return Receipt(seq, LOST, "")

        return for_each(self._objects, read_or_lost, range(after + 1, last + 1))

    def input(self, seq: int, input_id: str) -> Input:
        return next(source for source in self.read(seq).inputs if source.id == input_id)

    def read(self, seq: int) -> Receipt:
        stored = self._objects.get(key := receipt_key(self.shard, seq))
        try:
            body = stored and unseal(stored.data)
            if body and (receipt := msgspec.json.decode(body, type=Receipt)).seq == seq:
                return receipt
        except msgspec.ValidationError:
            raise StoreError(
                "a newer version of Kernel Ledger has written to the store. Upgrade this one."
            ) from None
        raise RawFileError(self._objects.location, key, missing=stored is None)
