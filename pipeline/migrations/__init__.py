"""Brings a store of an earlier format to the current one, once. No other code knows those formats.

`raw/format.json` names the current format from the start, which keeps earlier versions out, and says that the
migration is under way until it is done. Every step can be repeated, so the next command finishes a migration
that was killed.
"""

import logging
from functools import partial

from pipeline.errors import StoreError
from pipeline.store.store import FORMAT_VERSION, Store
from pipeline.workers import Workers

_log = logging.getLogger("pipeline")
_INPUTS_NAMED = 10


def is_needed(store: Store) -> bool:
    return not store.frozen and (store.format < FORMAT_VERSION or store.is_migrating)


def must_stay_as_it_is(store: Store) -> bool:
    """Whether the store is of format 2 and read-only, so that questions read it without migrating it.

    It finds out by trying to mark the store as migrating.
    """
    if store.format >= FORMAT_VERSION:
        return False
    try:
        store.name_format(migrating=True)
    except StoreError as error:
        from pipeline.migrations import tables

        if store.format == 1 or tables.has_format_1_files(store):
            raise StoreError(
                f"it must be migrated first, so give a copy that can be written to: {error}"
            ) from None
        return True
    return False


def migrate(store: Store, workers: Workers) -> None:
    from pipeline.migrations import tables  # these import every reader
    from pipeline.migrations.shards import migrate_shard

    copy = "a temporary copy of " if store.is_dry_run else ""
    _log.warning("Migrating %s%s to store format %d.", copy, store.location, FORMAT_VERSION)
    store.name_format(migrating=True)
    with store.objects.lock("migration"):
        if not store.exists() or not store.is_migrating:  # another command has done it meanwhile
            return
        tables.migrate_shared(store, workers)
        shards = [(shard,) for shard in tables.shards_largest_first(store)]
        workers.map("Migrating", partial(migrate_shard, store), shards)
        store.name_format(migrating=False)
    if kept := list(dict.fromkeys(each.origin for each in store.survey().inputs if each.kept_rows)):
        more = f" and {len(kept) - _INPUTS_NAMED:,} more" if len(kept) > _INPUTS_NAMED else ""
        _log.warning(
            "This version would read these files differently, so their runs are kept as they are: %s%s. "
            "They have kept_rows in the inputs table, and kledger ingest --replace reads them anew.",
            ", ".join(map(ascii, kept[:_INPUTS_NAMED])),
            more,
        )
