"""Row counts, column schemas, previews, versions and messages, as Dagster's UI shows them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Any

import dagster as dg
import polars as pl

from pipeline import __version__
from pipeline.catalogue.flags import noteworthy
from pipeline.readers import readers
from pipeline.store.columns import Table
from pipeline.store.store import FORMAT_VERSION, Store

PREVIEW_ROWS = 10
# A reader's version is raised whenever the same input would give other runs.
CODE_VERSION = f"{__version__}-{FORMAT_VERSION}-{sum(each.VERSION for each in readers().values())}"

_RUN_PREVIEW = ("external_id", "status", "latency_ns", "gpu", "flags")
_LONGEST_CELL = 300

_IN_TOML = "in a kledger.toml beside the file"
_REWRITES = (
    (r"--set (\w+)=([\w,/-]*\w)?", rf'\1 = "\2" {_IN_TOML}'),
    (r"([Pp])ass (?=\w+ = )", r"\1ut "),
    (r"pass to --mapping", f"put {_IN_TOML}"),
    (r"--replace\b", "the launchpad's replace"),
    (r"([Pp])ass --(?:format|mapping)(?: table| FILE)?", rf"\1ut a [[mapping]] {_IN_TOML}"),
    (r"--mapping(?: FILE)?", f"a [[mapping]] {_IN_TOML}"),
    (r"--source-filter", "the filter"),
    (r"--(repo|revision|offline|history|cluster)\b(?: PATH)?", r"the launchpad's \1"),
)


def data_version(parts: Iterable[object]) -> dg.DataVersion:
    return dg.DataVersion(sha256(repr(sorted(map(str, parts))).encode()).hexdigest()[:16])


def column_schema(table: Table) -> dg.TableSchema:
    return dg.TableSchema([dg.TableColumn(c.name, str(c.type), c.meaning) for c in table.columns])


def as_table(rows: Sequence[Mapping[str, Any]]) -> dg.TableMetadataValue:
    """Table metadata from one or more rows."""
    cells = [{name: _cell(value) for name, value in row.items()} for row in rows]
    whole = {name: all(type(row[name]) in (int, type(None)) for row in cells) for name in cells[0]}
    schema = dg.TableSchema.from_name_type_dict({name: "int" if whole[name] else "string" for name in whole})
    return dg.MetadataValue.table([dg.TableRecord(row) for row in cells], schema)


def listing(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The row count, schema and preview of an asset that consists of these rows."""
    if not rows:
        return {"dagster/row_count": 0}
    table = as_table(rows[:PREVIEW_ROWS])
    return {"dagster/row_count": len(rows), "dagster/column_schema": table.schema, "preview": table}


def of_runs(runs: pl.LazyFrame) -> dict[str, Any]:
    """The flag counts and preview of an asset that consists of these runs."""
    flagged = noteworthy(count_values(runs.select(pl.col("flags").explode().drop_nulls())))
    return {"flagged": counts(flagged)} | preview(runs.select(_RUN_PREVIEW))


def preview(rows: pl.LazyFrame) -> dict[str, Any]:
    first = rows.head(PREVIEW_ROWS).collect(engine="streaming").to_dicts()
    return {"preview": as_table(first)} if first else {}


def count_values(column: pl.LazyFrame) -> dict[str, int]:
    return dict(column.group_by(pl.all()).len().collect(engine="streaming").rows())


def counts(numbers: Mapping[str, int]) -> dg.JsonMetadataValue:
    return dg.MetadataValue.json(dict(Counter(numbers).most_common()))


def location(store: Store, folder: str) -> dict[str, Any]:
    place = f"{store.location}/{folder}"
    return {"path": dg.MetadataValue.path(place), "dagster/uri": place}


def _cell(value: Any) -> str | int | None:
    if value is None or type(value) is int:
        return value
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}…"


def for_the_ui(message: str) -> str:
    """Rewrites the command-line flags in a message as launchpad settings, or as keys of kledger.toml."""
    for pattern, replacement in _REWRITES:
        message = re.sub(pattern, replacement, message)
    return message
