"""Reads the dataset's tables directly from a store, with no export."""

from typing import TYPE_CHECKING

from pipeline.dataset.tables import tables
from pipeline.errors import StoreError
from pipeline.store.columns import RUNS
from pipeline.store.copies import originals
from pipeline.store.store import Part, Store

if TYPE_CHECKING:
    import polars as pl


def require_catalogue(store: Store) -> None:
    if any(each.kinds is None and each.collections for each in store.segments().values()):
        raise StoreError(
            f"{store.location} is of store format 2, which lacks the columns that the dataset is made from. "
            "Use its runs table, or a newer snapshot."
        )


def parts_of_table(store: Store, table: str) -> list[Part]:
    require_catalogue(store)
    return store.parts_where([table])


def scan(store: Store, table: str) -> "pl.LazyFrame":
    import polars as pl

    runs = store.scan(RUNS.name, parts=parts_of_table(store, table))
    if copies := list(originals(store)):
        runs = runs.filter(~pl.col("run_digest").is_in(copies))
    return tables()[table].of(runs)
