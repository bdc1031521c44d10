"""Withdraws the inputs that a user names, and no others."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pipeline.errors import LedgerError, UsageError
from pipeline.ingestion.commit import withdraw
from pipeline.ingestion.convert import convert
from pipeline.ingestion.folder_names import release_names
from pipeline.ingestion.history import InputHistory, newest_version
from pipeline.ingestion.reconcile import Change, of_other_machines
from pipeline.records.canonical import digest_bytes
from pipeline.store import erasure, maintenance
from pipeline.store.receipts import Input
from pipeline.store.store import Store
from pipeline.store.survey import StoredInput
from pipeline.workers import Workers

_BEGUN_KEY = "removal.json"


@dataclass(frozen=True)
class RemovalRequest:
    """The arguments of `kledger remove`."""

    targets: Sequence[str]
    collections: Sequence[str]
    newest: bool
    all_machines: bool
    erase: bool


@dataclass
class Removal:
    inputs: list[StoredInput]
    runs_kept: int = 0  # of those inputs' runs, how many stay because another input holds them too
    dry_run: bool = False
    machines: list[str] = field(default_factory=list)  # other machines, whose inputs of those paths stay
    snapshots: list[str] = field(default_factory=list)  # those that still hold what was erased
    copies: list[str] = field(default_factory=list)  # origins of other inputs with the bytes of an erased one


class _Begun(msgspec.Struct):
    """A `remove --newest` in progress, so that running it again after a kill removes no further version."""

    request: str  # a digest
    ids: set[str]
    known: set[str | None]  # the digests that its paths had


def remove(store: Store, request: RemovalRequest, workers: Workers) -> Removal:
    """Withdraws what the request names. If a target or a collection matches no input, nothing is removed."""
    interrupted = store.erasure().pending if request.erase else []
    live = {each.id: each for each in maintenance.recover(store, convert, workers).inputs}
    every = [live.get(each.id, each) for each in erasure.every_input(store)] if request.erase else []
    try:
        inputs = list(live.values()) if request.newest or not request.erase else every
        removal = _chosen(store, inputs, request)
    except LedgerError:
        if not interrupted:
            raise
        removal = Removal([])
    if request.newest:
        removal.inputs = _as_begun(store, request, removal.inputs, every or list(live.values()))
    leaving = [each for each in removal.inputs if each.id in live]
    withdraw(store, leaving, "remove", list(_followers(store, leaving, list(live.values()))))

    after = maintenance.recover(store, convert, workers).inputs
    before = {each.id: each.runs for each in live.values()}
    removal.runs_kept = sum(each.runs - before.get(each.id, each.runs) for each in after)
    release_names(
        store, {each.collection for each in removal.inputs} - {i.collection for i in after if i.format}
    )
    if request.erase:
        # A correction of the settings leaves the same bytes in an input that was withdrawn.
        digests, ids = {each.digest for each in removal.inputs} - {None}, {i.id for i in removal.inputs}
        ids |= {each.id for each in every if each.digest in digests and each.id not in live}
        removal.copies = sorted({each.origin for each in after if each.digest in digests})
        removal.snapshots = erasure.snapshots_holding(store, [*ids, *interrupted])
        if not store.is_dry_run:
            maintenance.erase(store, convert, workers, ids)
    if request.newest:
        store.uncache(_BEGUN_KEY)
    return removal


def _chosen(store: Store, inputs: Sequence[StoredInput], request: RemovalRequest) -> Removal:
    chosen, machines = list[StoredInput](), set[str]()
    for target in request.targets:
        found = _at_path(inputs, target, newest=False)
        others = {} if request.all_machines else of_other_machines(store, found)
        if found and all(each.id in others for each in found):
            raise LedgerError(
                f"{target} was ingested on {', '.join(sorted(set(others.values())))}, "
                "and not on this machine, so nothing was removed. Add --all-machines to remove that."
            )
        own = _at_path([each for each in inputs if each.id not in others], target, request.newest)
        chosen += own or _by_digest(inputs, target, request.newest)
        machines.update(others.values())
    for collection in request.collections:
        if not (own := [each for each in inputs if each.collection == collection]):
            raise LedgerError(f"the store has no collection {collection!r}. Nothing was removed.")
        chosen += own
    return Removal(list({each.id: each for each in chosen}.values()), machines=sorted(machines))


def _as_begun(
    store: Store, request: RemovalRequest, chosen: list[StoredInput], inputs: Sequence[StoredInput]
) -> list[StoredInput]:
    """The inputs that the same command chose before it was killed, or else `chosen`, which it then notes."""
    name = digest_bytes(repr((request, Path.cwd())).encode())
    known = {each.digest for target in request.targets for each in _at_path(inputs, target, newest=False)}
    with suppress(msgspec.DecodeError):
        begun = msgspec.json.decode(store.cached(_BEGUN_KEY) or b"", type=_Begun)
        if begun.request == name and known <= begun.known:
            return [each for each in inputs if each.id in begun.ids]
    store.cache(_BEGUN_KEY, msgspec.json.encode(_Begun(name, {each.id for each in chosen}, known)))
    return chosen


def _followers(
    store: Store, leaving: Sequence[StoredInput], inputs: Sequence[StoredInput]
) -> Iterator[Input]:
    """Inputs that link a moved file to its older versions, if it loses all those at its new path."""
    history, ids = InputHistory(inputs, {}), {each.id for each in leaving}
    for origin in {each.origin for each in leaving if each.copied_from} - {i.copied_from for i in leaving}:
        staying = [each for each in history.versions(origin) if each.id not in ids]
        for each in newest_version(staying):
            if each.origin == staying[-1].origin != origin:
                moved = replace(
                    store.input(each), origin=origin, copied_from=each.origin, moved=True, gain=None
                )
                yield Change(moved, older=ids).in_collection(each.collection).input


def _at_path(inputs: Sequence[StoredInput], target: str, newest: bool) -> list[StoredInput]:
    """The inputs of the files at or below `target`. A file that has moved is found by both of its paths."""
    places = {
        target,
        os.path.realpath(target),
        str(Path(os.path.realpath(Path(target).parent), Path(target).name)),
    }
    below = tuple(place.rstrip(os.sep) + os.sep for place in places)
    named = {
        each.origin: None
        for each in inputs
        if target and (each.origin in places or each.origin.startswith(below))
    }
    for each in inputs:
        if each.moved and each.copied_from in named and not os.path.lexists(str(each.copied_from)):
            named[each.origin] = None
    history = InputHistory(inputs, {})
    if newest:
        return [
            each
            for origin in named
            for each in newest_version(history.versions(origin)) or history.refusals(origin)
        ]
    return [each for origin in named for each in history.versions(origin) + history.refusals(origin)]


def _by_digest(inputs: Sequence[StoredInput], target: str, newest: bool) -> list[StoredInput]:
    found = []
    if match := re.fullmatch(r"(?:sha256:)?([0-9a-f]{6,64})", target):
        found = [each for each in inputs if (each.digest or "").startswith(f"sha256:{match[1]}")]
        found = found or [each for each in inputs if each.id.startswith(match[1])]
    if len({each.digest for each in found}) > 1:
        raise LedgerError(f"{target} is the start of several inputs' digests. Give more of it.")
    if not found:
        raise LedgerError(
            f"no input has the path or digest {target!r}, so nothing was removed. See the inputs table."
        )
    if newest:
        raise UsageError("--newest takes the last version of a path, so it does not go with a digest.")
    return found
