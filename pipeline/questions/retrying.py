"""Repeats a read that a write spoilt. A writer replaces table files under their names, with no snapshot."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from pipeline.errors import LedgerError, StoreError
from pipeline.store.store import Store

if TYPE_CHECKING:
    from pipeline.questions.run_sources import RunSource

T = TypeVar("T")

_ATTEMPTS = 8


def read_again_if_overlapped(store: Store, read: Callable[[], T]) -> T:
    """A torn read can fail in any way, so what counts is whether a table changed meanwhile."""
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
    """What was read while the source changed is read again. The last attempt stands if it did not fail."""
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
