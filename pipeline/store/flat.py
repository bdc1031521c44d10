"""The flat tables: what the manifests of workloads, implementations and environments say, as columns."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import msgspec
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.catalogue.gpus import listed, peaks, resolve
from pipeline.records import hardware
from pipeline.records.resource import ResourceText
from pipeline.store.columns import ARITHMETICS, ENVIRONMENTS, GPUS, IMPLEMENTATIONS, TEXT, WORKLOADS, Table

# This table has only shared files, so listing its folder is the quick way to find those.
SHARED_ONLY = WORKLOADS


FindOperations = Callable[[set[str]], Mapping[str, ResourceText]]


def rows_for(table: Table, resources: pa.Table, find_operations: FindOperations) -> pa.Table:
    """The rows that these rows of `resources` give one flat table."""
    if table is WORKLOADS:
        return _workloads(resources, find_operations)
    return implementations(resources) if table is IMPLEMENTATIONS else _environments(resources)


def _manifests(resources: pa.Table, *kinds: str) -> list[tuple[str, bytes]]:
    own = resources.filter(pc.is_in(resources["kind"], pa.array(kinds, TEXT)))
    return list(zip(own["digest"].to_pylist(), own["manifest"].cast(pa.binary()).to_pylist(), strict=True))


class _Revision(msgspec.Struct, gc=False):
    """The fields of an ImplementationRevision that the table needs."""

    class Metadata(msgspec.Struct, gc=False):
        name: str
        title: str = ""
        labels: dict[str, str] = {}

    class Spec(msgspec.Struct, gc=False, rename="camel"):
        callable: dict[str, Any]
        project_revision: dict[str, Any]
        source: dict[str, Any] = {}

    metadata: Metadata
    spec: Spec


def implementations(resources: pa.Table) -> pa.Table:
    rows, decode = [], msgspec.json.Decoder(_Revision).decode
    for digest, text in _manifests(resources, "ImplementationRevision"):
        metadata, spec = msgspec.structs.astuple(decode(text))
        title, called = metadata.title or metadata.name, spec.callable
        if name := metadata.labels.get("implementation"):
            # Our builder wrote it: `projectRevision` is the collection, and `symbol` is "<title> <version>".
            symbol = called.get("symbol", "")
            version = symbol[len(title) + 1 :] if symbol.startswith(f"{title} ") else None
        else:
            version = spec.project_revision.get("version") or spec.project_revision.get("commit")
        rows.append((digest, name or title, version, called["language"], spec.source.get("contentDigest")))
    return IMPLEMENTATIONS.from_rows(rows)


def _environments(resources: pa.Table) -> pa.Table:
    rows = []
    for digest, text in _manifests(resources, "ExecutionEnvironment"):
        spec = orjson.loads(text)["spec"]
        gpu, software = spec["hardware"], spec.get("software", {})
        name = hardware.driver_name(gpu["product"], gpu.get("formFactor")) or resolve(gpu["product"]).name
        described = [name, gpu["vendor"], gpu["architecture"]]
        framework = software.get("framework", {})
        versions = [
            software.get("driver"),
            software.get("cudaToolkit"),
            *map(framework.get, ("name", "version")),
        ]
        rows.append((digest, *(None if each == hardware.UNKNOWN else each for each in described), *versions))
    return ENVIRONMENTS.from_rows(rows)


def _workloads(resources: pa.Table, find_operations: FindOperations) -> pa.Table:
    parts = [WORKLOADS.empty]
    for batch in resources.to_batches(16_384):
        if cases := _manifests(pa.table(batch), "WorkloadCase", "WorkloadSuite"):
            from pipeline.store import workloads  # it needs Polars, which a question may do without

            parts.append(workloads.rows_of(cases, find_operations))
    return pa.concat_tables(parts)


@cache
def gpus() -> pa.Table:
    def row(name: str, gpu: hardware.Hardware) -> tuple[Any, ...]:
        rates = dict(sorted(peaks(gpu).items()))
        return (
            *(name, gpu.vendor, gpu.product, gpu.form_factor, gpu.architecture),
            *(gpu.memory_bandwidth, gpu.l2_bytes),
            [(precision, float(peak.tflops)) for precision, peak in rates.items()],
            [(precision, peak.source) for precision, peak in rates.items()],
            *(peak.tflops if (peak := rates.get(each)) else None for each in ARITHMETICS),
        )

    return GPUS.from_rows([row(name, gpu) for name, gpu in listed().items()])
