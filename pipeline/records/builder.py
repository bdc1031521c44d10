"""The one builder: from identified entries to runs and the resources that they refer to.

Each distinct resource is built once, and every manifest is hashed and validated.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import orjson
import polars as pl

from pipeline.records import json_columns, manifests
from pipeline.records.canonical import API_VERSION
from pipeline.records.entries import IMPLEMENTATION
from pipeline.records.frames import distinct, from_tuples, sha256_of
from pipeline.records.identity import decoded
from pipeline.records.json_columns import joined
from pipeline.records.observation import Environment, Manifests, Protocol
from pipeline.records.resource import Resource, named, slug
from pipeline.records.validation import errors, text_checker

MAX_MANIFEST_BYTES = 36_000  # so that a run and the six manifests it refers to fit in one bundle
RESOURCE = dict.fromkeys(("digest", "kind", "manifest"), pl.String)

_PYTORCH = Resource(
    "SoftwareProject",
    named("pytorch", "PyTorch"),
    {
        "name": "PyTorch",
        "kind": "library",
        "repository": "https://github.com/pytorch/pytorch",
        "host": {"kind": "github", "id": "pytorch/pytorch"},
    },
)
_RESOURCE_AND_FAULT = (*RESOURCE, "fault")
_NAMES = ("title", "slug", "manifest_name")


class Built(NamedTuple):
    """The built runs, and the resources that they refer to."""

    # With `manifest`, `parameters`, `measurements`, `environment_metadata`, a digest for each kind of
    # manifest, and the `fault` of any that is invalid.
    entries: pl.DataFrame
    resources: pl.DataFrame  # each once, with `owner`: the one collection whose runs can refer to it, if any


class _Resources(NamedTuple):
    """Distinct resources of one kind. `places` has, for each run, the row of its resource."""

    rows: pl.DataFrame
    places: pl.Series

    def __call__(self, *columns: str, **renamed: str) -> pl.DataFrame:
        return self.rows.select(*columns, **renamed)[self.places]


@dataclass(frozen=True)
class Builder:
    # Says which of some workload digests are already stored. Those workloads are not built again.
    is_stored: Callable[[pl.Series], pl.Series] | None = None

    def build(self, identified: pl.DataFrame) -> Built:
        is_published = identified["published"].is_not_null()
        if not is_published.any():
            return self._build(identified)
        if is_published.all():
            return _imported(identified)
        own, imported = (
            self._build(identified.filter(~is_published)),
            _imported(identified.filter(is_published)),
        )
        order = pl.concat([(~is_published).arg_true(), is_published.arg_true()]).arg_sort()
        entries = pl.concat([own.entries.select(imported.entries.columns), imported.entries])[order]
        return Built(
            entries,
            pl.concat([own.resources, imported.resources]).unique(
                "digest", keep="first", maintain_order=True
            ),
        )

    def _build(self, entries: pl.DataFrame) -> Built:
        operation, case = self._workloads(entries)
        code = _made(entries, (*IMPLEMENTATION, "collection"), manifests.codes)
        pairs, places = distinct(
            pl.DataFrame({"code": code.places, "operation": operation.places}), ["code", "operation"]
        )
        of_operation = operation.rows.select(*_NAMES, "module", "module_url", operation_digest="digest")
        revisions = manifests.revisions(code.rows[pairs["code"]].hstack(of_operation[pairs["operation"]]))
        own = pl.when(pl.col("torch_title").is_null()).then("collection")
        parts = {
            "implementation": _Resources(
                _with_manifest(revisions, "ImplementationRevision").with_columns(owner=own), places
            ),
            "project": _from_objects(entries.select(owner=own), _project),
            "workload": case,
            "operation": operation,
            "protocol": _from_objects(
                entries.select("protocol"), lambda text: decoded(text, Protocol).resource
            ),
            "environment": _from_objects(
                entries.select("environment"), lambda text: decoded(text, Environment).resource
            ),
        }
        collection = _made(
            entries,
            ["collection"],
            lambda rows: rows.select(collection_slug=json_columns.slug(pl.col("collection"))),
        )
        runs = entries.with_columns(
            *(part(**{f"{name}_digest": "digest"}).to_series() for name, part in parts.items()),
            *operation("title", "slug"),
            *code("code_title", "code_slug"),
            *collection("collection_slug"),
            *case("parameters"),
            *parts["environment"](environment_metadata="metadata"),
        )
        runs = _with_manifest(manifests.runs(runs), "BenchmarkRun").rename({"digest": "run_digest"})
        faults = [part("fault").to_series() for part in parts.values() if part.rows["fault"].count()]
        resources = pl.concat(
            [part.rows.select(*_RESOURCE_AND_FAULT, pl.col("^owner$")) for part in parts.values()],
            how="diagonal",
        )
        return Built(
            runs.with_columns(fault=pl.coalesce("fault", *faults)),
            resources.filter(pl.col("fault").is_null(), pl.col("manifest").is_not_null())
            .drop("fault")
            .filter(pl.col("digest").is_first_distinct()),
        )

    def _workloads(self, entries: pl.DataFrame) -> tuple[_Resources, _Resources]:
        entries = entries.with_columns(axis_names=manifests.axis_names(pl.col("axes")))
        operation = _made(
            entries,
            manifests.OPERATION_COLUMNS,
            lambda rows: _with_manifest(manifests.operations(rows), "OperationSpec"),
        )
        rows, places = distinct(entries.with_columns(operation=operation.places), manifests.CASE_COLUMNS)
        of_operation = operation.rows.select(*_NAMES, "parameters", operation_digest="digest")
        rows = rows.hstack(of_operation[rows["operation"]])
        cases = manifests.cases(rows)
        cases = cases.with_columns(digest=_digests(cases, "WorkloadCase"))
        is_new = (
            ~self.is_stored(cases["digest"]) if self.is_stored else pl.repeat(True, len(cases), eager=True)
        )
        sealed = _with_manifest(manifests.with_case_metadata(cases.filter(is_new)), "WorkloadCase")
        row = pl.select(pl.when(is_new).then(is_new.cum_sum() - 1)).to_series()
        cases = cases.select("parameters", "digest").hstack(sealed.select("kind", "manifest", "fault")[row])
        return operation, _Resources(cases, places)


def _made(entries: pl.DataFrame, columns: Any, make: Callable[[pl.DataFrame], pl.DataFrame]) -> _Resources:
    rows, places = distinct(entries, columns)
    return _Resources(make(rows), places)


def _hashed(kind: str) -> json_columns.Template:
    return [f'"apiVersion":"{API_VERSION}","kind":"{kind}","spec":', pl.col("spec"), "}"]


def _digests(frame: pl.DataFrame, kind: str) -> pl.Series:
    return "sha256:" + sha256_of(frame.select(joined(["{", *_hashed(kind)])).to_series())


def _with_manifest(frame: pl.DataFrame, kind: str) -> pl.DataFrame:
    """Turns `metadata` and `spec` into `manifest`, with its `digest` and any `fault`."""
    manifest = frame.select(joined(['{"metadata":', pl.col("metadata"), ",", *_hashed(kind)])).to_series()
    return frame.drop("metadata", "spec").with_columns(
        digest=frame["digest"] if "digest" in frame else _digests(frame, kind),
        kind=pl.lit(kind),
        manifest=manifest,
        fault=_faults(manifest, kind),
    )


def _faults(texts: pl.Series, kind: str) -> pl.Series:
    listed = texts.cast(pl.Binary).to_list()
    with suppress(ValueError):
        if (texts.str.len_bytes() <= MAX_MANIFEST_BYTES).all() and all(map(text_checker(kind), listed)):
            return texts.clear(len(texts))
    return pl.Series([_fault(text, kind) for text in listed], dtype=pl.String)


def _fault(text: bytes, kind: str) -> str | None:
    if len(text) > MAX_MANIFEST_BYTES:
        return f"its {kind} is over the limit of {MAX_MANIFEST_BYTES:,} bytes"
    try:
        if text_checker(kind)(text):
            return None
        return f"its {kind} is invalid: {'; '.join(errors(orjson.loads(text))[:3])}"
    except ValueError as error:
        return f"its {kind} has no canonical JSON form: {error}"


def _from_objects(column: pl.DataFrame, make: Callable[[Any], Resource]) -> _Resources:
    """Builds resources one by one in Python, for the kinds of which there are few."""
    values, places = distinct(column, column.columns)
    rows = [_row(make, value) for value in values.to_series()]
    return _Resources(
        values.hstack(from_tuples(rows, dict.fromkeys((*_RESOURCE_AND_FAULT, "metadata"), pl.String))), places
    )


def _row(make: Callable[[Any], Resource], value: Any) -> tuple[str | None, ...]:
    try:
        made = make(value)
    except (TypeError, ValueError) as error:
        return None, None, None, str(error), None
    return (
        made.digest,
        made.kind,
        made.text.decode(),
        _fault(made.text, made.kind),
        made.metadata_text.decode(),
    )


@lru_cache(maxsize=256)
def _project(collection: str | None) -> Resource:
    if collection is None:
        return _PYTORCH
    return Resource("SoftwareProject", named(slug(collection), collection), {"name": collection})


def _imported(entries: pl.DataFrame) -> Built:
    """Takes published manifests as they are. Their reader has validated them."""
    published = entries["published"].struct.unnest()
    parts = {name: published[name].struct.unnest() for name in Manifests._fields}
    sizes = [
        pl.when(part["manifest"].str.len_bytes() > MAX_MANIFEST_BYTES).then(
            "its " + part["kind"] + f" is over the limit of {MAX_MANIFEST_BYTES:,} bytes"
        )
        for part in parts.values()
    ]
    entries = entries.with_columns(
        *(part["digest"].alias(f"{name}_digest") for name, part in parts.items()),
        published["environment_metadata"],
        manifest=parts.pop("run")["manifest"],
        measurements=published["metrics"],
        fault=pl.coalesce(sizes),
    )
    resources = pl.concat([part.hstack([entries["collection"]]) for part in parts.values()])
    rows = resources.unique(["digest", "collection"], keep="first", maintain_order=True)
    owners = [
        collection if _belongs_to(collection, kind, text) else None
        for _, kind, text, collection in rows.iter_rows()
    ]
    rows = rows.drop("collection").with_columns(owner=pl.Series(owners, dtype=pl.String))
    return Built(entries, rows.unique(["digest", "owner"], keep="first", maintain_order=True))


def _belongs_to(collection: str, kind: str, text: str) -> bool:
    """Whether it is a resource that the builder would have made for this collection alone."""
    if kind == "ImplementationRevision":
        return bool(orjson.loads(text)["spec"]["projectRevision"] == {"version": collection})
    return kind == "SoftwareProject" and orjson.loads(text)["spec"] == {"name": collection}
