"""Finds the code that a run timed, among the files that came in with it."""

from typing import Any, NamedTuple

import orjson
import polars as pl

from pipeline.errors import LedgerError, UsageError
from pipeline.questions.show import show
from pipeline.records.canonical import digest_bytes
from pipeline.records.observation import CodeFile
from pipeline.store.store import Store

# A capture holds the text of its kernels. Any other format's kernels are files of their own.
_CAPTURE_FORMAT = "capture"


class _Stated(NamedTuple):
    name: str
    digest: str


def source_of(store: Store, shown: dict[str, Any]) -> CodeFile:
    """`shown` is what `show` gave for a run, or for an implementation."""
    manifest = shown.get("run", shown)
    if manifest["kind"] not in ("BenchmarkRun", "ImplementationRevision"):
        raise UsageError(f"--source needs a run, and this is a {manifest['kind']}.")
    if store.frozen:
        raise UsageError("a snapshot holds no code. Ask the store that it was taken from.")
    implementation = manifest["spec"].get("implementationDigest")
    stated = _stated_source(show(store, implementation) if implementation else manifest)
    if store.blobs.is_sound(stated.digest):
        return CodeFile(stated.name, store.blobs.get(stated.digest))
    for capture in _captures(store, implementation):
        text = orjson.loads(store.blobs.get(capture)).get("sources", {}).get(stated.digest, "").encode()
        if digest_bytes(text) == stated.digest:
            return CodeFile(stated.name, text)
    raise LedgerError(
        f"the run timed {stated.name} ({stated.digest}), but the store lacks that file. An imported record "
        "names its code and does not hold it. For any other run, kledger verify looks for damage."
    )


def _stated_source(implementation: dict[str, Any]) -> _Stated:
    source = implementation["spec"].get("source", {})
    if "contentDigest" not in source:
        raise LedgerError(
            f"no code came in with {implementation['metadata']['name']}. For a KernelBench run, ingest its "
            "folder with the level_*_kernel.py files in it; for a baseline, pass --problems DIR."
        )
    return _Stated(source.get("fileName", "a file"), source["contentDigest"])


def _captures(store: Store, implementation: str | None) -> list[str]:
    runs = store.scan("runs").filter(source=_CAPTURE_FORMAT)
    if implementation:
        runs = runs.filter(pl.col("implementation_digest") == implementation)
    return runs.select("input_digest").unique().collect()["input_digest"].to_list()
