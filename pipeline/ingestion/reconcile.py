"""Decides whether a local file is known, grown, corrected or new, by the rules in docs/inputs.md.

Nothing is withdrawn unless it is plainly being corrected, or the user asks.
"""

import os
import platform
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile

from msgspec import structs

from pipeline.errors import InputError, RawFileError
from pipeline.ingestion import history
from pipeline.ingestion.admit import identified, stated_context
from pipeline.ingestion.history import FileChange, PathRecord, StoredPath, VersionEntries
from pipeline.ingestion.local_file import LocalFile
from pipeline.readers import reader_for
from pipeline.readers.file import AWAITED, MAPPING
from pipeline.records.context import Context
from pipeline.records.observation import Labels
from pipeline.records.resource import storable
from pipeline.store.receipts import Input
from pipeline.store.rows import Withdrawal
from pipeline.store.store import Store
from pipeline.store.survey import StoredInput

Settings = Mapping[str, str]

ASKED = "--replace was given"
MORE_CONTEXT = "a config file or a module that it uses is new or has changed"
NEW_READER = "this version of Kernel Ledger reads it differently"
_OTHER_SETTINGS = "its settings were corrected"
_UNFINISHED = "its last entry was unfinished"
_MEASURED_AGAIN = (
    "the entries that it had before count as measured again. "
    "If it is a log that grows, give each row its commit or time in a column."
)


@dataclass
class Change:
    """An input to add. If it can be read, the inputs in `replaces` are withdrawn."""

    input: Input
    replaces: Sequence[StoredInput] = ()
    reason: str = ""
    previous: VersionEntries | None = None  # of its path's newest version. None if repeats are not numbered
    older: set[str] = field(default_factory=set)  # ids of the versions before that, and of those it replaces
    grown_from: StoredInput | None = None  # that newest version, if this one holds all its entries
    is_rewritten: bool = False  # it lacks some entry of that version
    size: int = 0  # of its file, in bytes
    seen: set[str] | None = None  # ids of the versions that its path had when this was decided
    is_update: bool = False  # of a public file, whose unchanged runs count as known and not as replaced

    @property
    def left_shards(self) -> set[str]:
        """The other shards that lose an input to this change, because its collection changes."""
        return {earlier.shard for earlier in self.replaces} - {self.input.shard}

    def in_collection(self, name: str) -> "Change":
        """The change in this collection, with a new id even if its path has had these bytes before."""
        source = identified(self.input, name)
        if source.id in self.older:
            source = identified(self.input, name, after="".join(sorted(self.older)))
        return replace(self, input=source)


@dataclass
class Decision:
    """What to do with one file. With neither changes nor known inputs, it is skipped."""

    origin: str
    changes: list[Change] = field(default_factory=list)  # one has no id until its folder is named
    known: Sequence[StoredInput] = ()
    surplus: Sequence[StoredInput] = ()  # versions to withdraw although the file is known
    warnings: list[str] = field(default_factory=list)
    unread: str | None = None  # why a file that looks like data is skipped
    digest: str | None = None
    attached: Collection[str] = ()  # digests of the neighbours that were read with it


def reconcile(store: Store, file: LocalFile, record: PathRecord, *, replace: bool) -> Decision:
    """Decides about a file, and stores its blobs, which restores any that were lost. Raises InputError."""
    versions, settings = record.versions, file.settings(file.given)
    if not versions and "collection" not in settings and (fetched := file.fetched_twin()):
        return Decision(record.origin, known=[fetched])
    if elsewhere := record.versions_elsewhere(file.source.digest):
        original, context = elsewhere[-1], None
        with suppress(InputError):  # its config files may not have moved with it
            context = file.admit({**original.settings, **settings}).input.context
        moved = not os.path.lexists(original.origin)
        if _is_copy(settings, context, original, moved=False):
            with suppress(RawFileError):
                twins = [each for each in history.newest_version(elsewhere) if each.origin == original.origin]
                changes = [_copy_of(store, file, each, moved) for each in twins]
                return Decision(
                    record.origin,
                    changes,
                    warnings=[f"it is taken for a copy of {original.origin}."] * (not moved),
                )
        elif moved and _is_copy(settings, context, original, moved=True):
            versions = elsewhere
    return _decide_from_versions(store, file, record, versions, replace)


def this_machine() -> str:
    return storable(os.environ.get("KLEDGER_MACHINE") or platform.node())


def of_other_machines(store: Store, inputs: Collection[StoredInput]) -> dict[str, str]:
    """The inputs that another machine ingested, as machine names by input id.

    The same path on another machine is another file.
    """
    return {key: name for key, name in store.machines(inputs).items() if name != this_machine()}


def withdrawals(inputs: Iterable[StoredInput], reason: str) -> list[Withdrawal]:
    return [Withdrawal(each.id, each.origin, each.collection, each.runs, reason) for each in inputs]


def _copy_of(store: Store, file: LocalFile, original: StoredInput, moved: bool) -> Change:
    """Records a copy or a move of a stored file. It adds no runs, but gives the new path a history."""
    file.keep_bytes()
    # What a kledger.toml said at the old place stays in force.
    left_behind = {key: value for key, value in original.settings.items() if key not in file.from_toml}
    options = {**left_behind, **original.options}
    source = structs.replace(
        store.input(original),
        options=options,
        settings=file.settings(options),
        origin=file.source.origin,
        copied_from=original.origin,
        moved=moved,
        gain=None,
        machine=this_machine(),
        modified_at=file.modified_at,
    )
    return Change(source, size=file.size).in_collection(original.collection)


def _decide_from_versions(
    store: Store, file: LocalFile, record: PathRecord, versions: Sequence[StoredInput], replace: bool
) -> Decision:
    """Decides about a file, given the stored `versions` of its path."""
    if len(versions) > 1 or (versions and versions[-1].digest != file.source.digest):
        _mend_earlier_versions(store, file, versions)
    held, entries = history.compare_with_stored(store, versions, file.source, file.modified_at)
    unchanged, given = held.relation is FileChange.SAME_BYTES, file.given
    if held.untouched and "commit" in versions[-1].settings and not replace:
        given = file.given_without_git()  # it was measured at its own commit
    options, warnings = _options_in_force(given, file.from_toml, held)
    known = Decision(
        record.origin,
        known=[each for each in held.newest if each.origin == versions[-1].origin],
        warnings=warnings,
    )
    as_before = unchanged and file.settings(options) == versions[-1].settings
    is_whole = as_before and len(held.newest) >= versions[-1].context.facts.get("collections", 1)
    if is_whole and not replace and not hasattr(reader_for(str(versions[-1].format)), "gather"):
        file.keep_bytes()
        return known
    try:
        source, content, spans = file.admit(
            options, versions[-1].format if as_before and not replace else None
        )
    except InputError:
        if not as_before:
            raise
        file.keep_bytes()
        return known  # a config file has been deleted, but the store has what it said
    store.blobs.keep(source, content, versions[-1].digest if versions else None)
    known.attached = set(source.attachments.values())
    new_context = bool(versions) and _has_new_context(source, held)
    if (
        is_whole
        and not new_context
        and not _is_new_measurement(source, held)
        and not (replace and _has_new_reader(source, held))
    ):
        known.surplus = _of_this_machine(
            store, versions[: -len(held.newest)] if replace else [], known.warnings
        )
        return known

    if unchanged:
        entries = history.entries_of(store, versions[-1]) or entries
    reason = _why_replaced(source, held, new_context, replace, warnings) if versions else ""
    if not reason and held.relation is FileChange.HOLDS_ALL and _is_new_measurement(source, held):
        warnings += [_MEASURED_AGAIN] * (not entries.are_dated)
    replaces = _withdrawn(store, record, held, entries, reason, warnings)
    source = structs.replace(
        source,
        options=options,
        modified_at=file.modified_at,
        repeats={},
        dated_once=True,
        machine=this_machine(),
        counts_equal_rows=True,
    )
    source = file.dated(source, versions[-1].context if unchanged and replaces else None)
    source, collection = _continuing(source, held)
    leaving = {each.id for each in replaces}
    if earlier := [each for each in versions if each.origin != source.origin and each.id not in leaving]:
        source = structs.replace(source, copied_from=earlier[-1].origin, moved=True)
    older = {each.id for each in versions} - ({each.id for each in held.newest} - leaving)
    # A refusal by an older reader must not share its id with a new reading of the same bytes.
    older |= {each.id for each in record.refusals if each.kept_rows}
    changes, seen = [], {each.id for each in record.versions}
    # If a file has several collections, the first also replaces those that it no longer has.
    for name in spans or [collection or ""]:
        own = [each for each in replaces if each.collection == name or each.collection not in spans]
        replaces = [each for each in replaces if each.collection != name and each.collection in spans]
        grew = held.relation is FileChange.HOLDS_ALL and not own and not spans
        change = Change(
            source, own, reason, entries, older, versions[-1] if grew else None, size=file.size, seen=seen
        )
        change.is_rewritten = bool(versions) and held.relation is FileChange.OTHER and not reason
        changes.append(change.in_collection(name) if name else change)
    return Decision(record.origin, changes, warnings=warnings, attached=known.attached)


def _why_replaced(
    source: Input, held: StoredPath, new_context: bool, replace: bool, warnings: list[str]
) -> str:
    """Why the file replaces its path's newest version. Empty if both are to be kept."""
    last, relation = held.newest[-1], held.relation
    same_settings, anew = source.settings == last.settings, _is_new_measurement(source, held)
    if replace and _has_new_reader(source, held):
        return ASKED
    if relation is FileChange.SAME_BYTES and same_settings and not anew and not new_context:
        return ""  # a killed command stored only some of its collections
    if replace:
        return ASKED
    if anew or relation is FileChange.OTHER:
        return ""
    if new_context:
        return MORE_CONTEXT
    if relation is FileChange.SAME_BYTES:
        return _OTHER_SETTINGS
    if not same_settings:
        warnings.append(
            "it grew and has other settings, so its earlier version stays. --replace withdraws that."
        )
        return ""
    return NEW_READER if last.kept_rows else _UNFINISHED if relation is FileChange.FINISHES else ""


def _withdrawn(
    store: Store,
    record: PathRecord,
    held: StoredPath,
    entries: VersionEntries,
    reason: str,
    warnings: list[str],
) -> list[StoredInput]:
    """What a correction withdraws: the newest version, those that it grew from, and their copies."""
    replaces = list(held.newest) if reason else []
    if reason == ASKED:
        # The versions that this file holds are its own, whichever machine ingested them.
        staying = held.versions[: -len(replaces)]
        is_held = held.relation is not FileChange.OTHER
        within = (
            [*history.grown_from(store, staying, held.newest[-1], entries), *replaces]
            if is_held and of_other_machines(store, held.versions)
            else []
        )
        ids = {each.id for each in within}
        replaces = (
            _of_this_machine(store, [each for each in held.versions if each.id not in ids], warnings) + within
        )
    elif reason not in ("", _UNFINISHED) and (staying := held.versions[: -len(replaces)]):
        replaces[:0] = history.grown_from(store, staying, held.newest[-1], entries)
        if sum(each.runs + each.picks for each in replaces) < entries.count:
            warnings.append(
                "an earlier version shares some of its entries, and stays under its old settings. "
                "--replace withdraws it."
            )
    contents = {(each.digest, each.collection) for each in replaces}
    return replaces + [each for each in record.copies if (each.digest, each.collection) in contents]


def _of_this_machine(store: Store, versions: Sequence[StoredInput], warnings: list[str]) -> list[StoredInput]:
    """The versions that this machine ingested. Warns of the others."""
    if others := of_other_machines(store, versions):
        names = ", ".join(sorted(set(others.values())))
        warnings.append(
            f"what {names} ingested from this path stays. To withdraw it, use kledger remove --all-machines."
        )
    return [each for each in versions if each.id not in others]


def _mend_earlier_versions(store: Store, file: LocalFile, versions: Sequence[StoredInput]) -> None:
    """Restores damaged blobs of a log's earlier versions, from the start of the file."""
    blobs, data = store.blobs, file.source.data or b""
    try:
        blobs.get(str(versions[-1].digest))  # and with it every version that is stored as a gain
        for digest in takewhile(lambda digest: not blobs.is_gain(digest), (str(i.digest) for i in versions)):
            if not data.startswith(blobs.get(digest)):
                break
    except RawFileError:
        blobs.mend_from(data, dict.fromkeys(str(each.digest) for each in versions))


def _options_in_force(
    given: Settings, from_toml: Settings, held: StoredPath
) -> tuple[dict[str, str], list[str]]:
    """The given options over those of the last version, and a warning if some of those no longer apply.

    An empty value unsets an option.
    """
    earlier = held.newest[-1].options if held.newest else {}
    carried = {} if held.relation is FileChange.OTHER else earlier
    if held.newest and _measured_anew({**from_toml, **carried, **given}, held):
        carried = {key: value for key, value in carried.items() if key not in _time_and_labels(carried)}
    options = {key: value for key, value in {**carried, **given}.items() if value}
    gone = [key for key in earlier if key not in {*carried, *given}]
    lapsed = ", ".join("its --mapping" if key == MAPPING else f"{key}={earlier[key]}" for key in gone)
    return options, [f"it holds other measurements than before, so {lapsed} no longer applies."] * bool(
        lapsed
    )


def _continuing(source: Input, held: StoredPath) -> tuple[Input, str | None]:
    """The input, and its collection if that is known.

    A file that kept its entries stays in its collection.
    """
    if held.relation is FileChange.OTHER:
        return source, source.context.collection
    last = held.newest[-1]
    if last.origin == source.origin:
        source = structs.replace(source, copied_from=last.copied_from, moved=bool(last.moved))
    else:
        source = structs.replace(source, copied_from=last.origin, moved=True)
    by_default = None if "collection" in last.settings else last.collection
    return source, source.context.collection or by_default


def _is_copy(settings: Settings, context: Context | None, original: StoredInput, *, moved: bool) -> bool:
    """Whether a file with the bytes of `original` also has its settings.

    One that has `moved` may have more.
    """
    before = stated_context(original.context) | {"format": original.format, **original.settings}
    now = (stated_context(context) if context else {}) | dict(settings)
    unsettled = {"labels", "overruled", AWAITED}  # the first two repeat what the settings say
    return all(before.get(key, now[key] if moved else None) == now[key] for key in now.keys() - unsettled)


def _has_new_reader(source: Input, held: StoredPath) -> bool:
    last = held.newest[-1]
    return bool(last.kept_rows) or (source.format, source.reader_version) != (
        last.format,
        last.reader_version,
    )


def _is_new_measurement(source: Input, held: StoredPath) -> bool:
    """Whether the file is a new measurement, and not a correction: see `_measured_anew`.

    Another model counts too.
    """
    models = {held.newest[-1].context.facts.get("model"), source.context.facts.get("model")} - {None}
    return _measured_anew(source.settings, held) or (held.rewritten and len(models) > 1)


def _time_and_labels(settings: Settings) -> dict[str, str]:
    """The settings that say when, and of what code, a measurement was taken."""
    time = {"observed_at": settings["observed_at"]} if settings.get("observed_at") else {}
    return time | Labels.from_settings({key: value for key, value in settings.items() if value}).as_settings()


def _measured_anew(settings: Settings, held: StoredPath) -> bool:
    """Whether the file was rewritten, and is given another collection, time, commit or label."""
    last = held.newest[-1]
    own_collection = last.settings.get("collection", last.collection)
    other_collection = (settings.get("collection") or own_collection) != own_collection
    return held.rewritten and (
        other_collection or not _time_and_labels(settings).items() <= last.settings.items()
    )


def _has_new_context(source: Input, held: StoredPath) -> bool:
    """Whether a config file, module or manifest that the file uses has appeared or changed.

    Deleting one does not change runs that are already stored.
    """
    before, now = held.newest[-1].context, source.context
    if source.settings != held.newest[-1].settings or _is_new_measurement(source, held):
        return False
    old, new = ({**stated_context(context), "collection": None} for context in (before, now))
    if now.facts.get("level_sizes", {}).keys() - before.facts.get("level_sizes", {}).keys():
        return old.keys() <= new.keys()
    return old != new and (old.keys() <= new.keys() or old.get(AWAITED) != new.get(AWAITED))
