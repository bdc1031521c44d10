"""Describes a snapshot or a dataset in Croissant 1.0: its tables, columns, sources, licences and credit."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import orjson
import pyarrow as pa

from pipeline.store.columns import Column, Table
from pipeline.store.survey import StoredInput

KEY = "croissant.json"

_UNSTATED = "Not stated"
_CROISSANT_TERMS = (
    "citeAs column equivalentProperty extract field fileProperty fileObject fileSet format includes "
    "isLiveDataset jsonPath key md5 parentField path recordSet references regex repeated replace "
    "samplingRate separator source subField transform"
)
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
} | {term: f"cr:{term}" for term in _CROISSANT_TERMS.split()}


def describe(
    name: str, digest: str, created_at: str, inputs: Sequence[StoredInput], patterns: Mapping[Any, str]
) -> dict[str, Any]:
    """The content of croissant.json. `patterns` has the glob of each table's files."""
    sources = _sources(inputs)
    checksums = {
        "@type": "cr:FileObject",
        "@id": "checksums",
        "name": "SHA256SUMS",
        "contentUrl": "SHA256SUMS",
    }
    return {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": f"kernel-ledger-{name.removeprefix('snapshot ')}",
        "description": "GPU kernel timings, with units, provenance and digests. Durations are nanoseconds.",
        "identifier": digest,
        "url": f"urn:{digest}",
        "version": "1.0.0",
        "creator": {"@type": "sc:Organization", "name": "Kernel Ledger"},
        "citeAs": f"Kernel Ledger {name}, {digest}",
        "dateCreated": created_at,
        "datePublished": created_at[:10],
        "size": _size(sum(each.runs for each in inputs)),
        "license": sorted({source["license"] for source in sources}) or [_UNSTATED],
        "isBasedOn": sources,
        "distribution": [
            checksums | {"encodingFormat": "text/plain", "sha256": digest.removeprefix("sha256:")},
            *(_files(table.name, pattern) for table, pattern in patterns.items()),
        ],
        "recordSet": list(map(_records, patterns)),
    }


class Identity(NamedTuple):
    digest: str
    created_at: str
    runs: int


def identity_in(text: bytes) -> Identity | None:
    """The digest, date and number of runs that a croissant.json states. None if it is damaged."""
    with suppress(KeyError, TypeError, ValueError):
        about = orjson.loads(text)
        return Identity(str(about["identifier"]), str(about["dateCreated"]), int(about["size"]["value"]))
    return None


def _size(runs: int) -> dict[str, Any]:
    return {"@type": "sc:QuantitativeValue", "value": runs, "unitText": "runs"}


def _sources(inputs: Sequence[StoredInput]) -> list[dict[str, Any]]:
    runs: Counter[tuple[str | None, str, str | None]] = Counter()
    for each in (each for each in inputs if each.runs or each.picks):
        facts = each.context.facts
        runs[facts.get("repository"), facts.get("licence", _UNSTATED), facts.get("credit")] += each.runs
    return [
        {
            "@type": "sc:CreativeWork",
            "name": repository or "Local files",
            "license": licence,
            "size": _size(count),
        }
        | ({"url": f"https://github.com/{repository}", "creditText": credit} if repository else {})
        for (repository, licence, credit), count in runs.most_common()
    ]


def _files(table: str, pattern: str) -> dict[str, Any]:
    return {
        "@type": "cr:FileSet",
        "@id": f"{table}-files",
        "name": f"{table}-files",
        "encodingFormat": "application/x-parquet",
        "includes": pattern,
    }


def _records(table: Table) -> dict[str, Any]:
    return {
        "@type": "cr:RecordSet",
        "@id": table.name,
        "name": table.name,
        "description": f"One row per {table.one_row_per}.",
        "field": [_field(table, column) for column in table.columns],
    }


def _field(table: Table, column: Column) -> dict[str, Any]:
    """A column as a field.

    A struct has a subfield for each of its fields, and a map has `key` and `value`.
    """
    name, kind = f"{table.name}/{column.name}", column.type
    source = {"fileSet": {"@id": f"{table.name}-files"}, "extract": {"column": column.name}}
    parts = {f"$.{each.name}": each for each in column.fields}
    if pa.types.is_map(kind):
        parts = {
            "$[0]": Column("key", kind.key_type, "A name."),
            "$[1]": Column("value", kind.item_type, "Its value."),
        }
    subfields = [
        _described(f"{name}/{each.name}", each, source | {"transform": {"jsonPath": path}})
        for path, each in parts.items()
    ]
    if not subfields:
        return _described(name, column, source)
    field = {"@type": "cr:Field", "@id": name, "name": column.name, "description": column.meaning}
    return field | {"subField": subfields} | ({"repeated": True} if pa.types.is_map(kind) else {})


def _described(name: str, column: Column, source: dict[str, Any]) -> dict[str, Any]:
    kind, field = column.type, {}
    while pa.types.is_list(kind):
        kind, field = kind.value_type, {"repeated": True}
    types = {
        "sc:Integer": pa.types.is_integer,
        "sc:Float": pa.types.is_floating,
        "sc:Boolean": pa.types.is_boolean,
        "sc:Date": pa.types.is_timestamp,
    }
    return {
        "@type": "cr:Field",
        "@id": name,
        "name": column.name,
        "description": column.meaning + (f" Unit: {column.unit}." if column.unit else ""),
        "dataType": next((name for name, fits in types.items() if fits(kind)), "sc:Text"),
        "source": source,
    } | field
