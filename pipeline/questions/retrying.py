"""Retries a read that overlapped a write. Writers replace table files in place, so reads are not isolated."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from pipeline.errors import LedgerError, StoreError
from pipeline.store.store import Store

if TYPE_CHECKING:
    from pipeline.questions.run_sources import RunSource

T = TypeVar("T")

_ATTEMPTS = 8


def read_again_if_overlapped(store: Store, read: Callable[[], T]) -> T:
    """Calls `read`, and retries if it fails while a table is changing, as a torn read can raise anything."""
    for _ in range(_ATTEMPTS):
        before = store.table_versions()
        try:
            return read()
        except Exception as error:
            if store.table_versions() == before:
                if not isinstance(error, LedgerError):
                    store.require_sound_tables()
                raise
    raise StoreError(f"{store.location} kept changing while it was read. Try again when the write is done.")


def read_consistently(opened: Callable[[], "RunSource"], read: Callable[["RunSource"], T]) -> T:
    """Calls `read`, and retries if the source changed meanwhile, even if the read succeeded.

    If the source never stops changing, the last attempt's result is returned.
    """
    for attempt in range(_ATTEMPTS):
        source = opened()
        try:
            answer = source.guarded(lambda: read(source))  # noqa: B023
        except Exception:
            if source.is_current() or attempt + 1 == _ATTEMPTS:
                raise
        else:
            if source.is_current():
                break
    return answer
