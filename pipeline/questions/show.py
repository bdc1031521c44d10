"""Finds a manifest by digest or external id, and the code that a run timed."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import LedgerError, UsageError
from pipeline.records.canonical import digest_bytes
from pipeline.records.observation import CodeFile
from pipeline.records.resource import ResourceText
from pipeline.store.columns import RESOURCES, RUNS, Table
from pipeline.store.store import Part, Store

_DIGEST_PREFIX = re.compile(r"(?:sha256:)?([0-9a-f]{4,64})")
_NAMED = 3  # candidates in a message
_OF_A_RECORD = ["run_digest", "manifest", "recorded_at", "observed_at", "environment_metadata"]

Candidates = dict[tuple[str, str], list[Part]]  # the files that hold each value, by column and value

# A capture holds the text of its kernels. Any other format's kernels are files of their own.
_CAPTURE_FORMAT = "capture"


def show(store: Store, name: str) -> dict[str, Any]:
    """Finds a manifest by a digest, an external id or a prefix, opening only the files that may hold it.

    A run is returned as `{run, protocol, environment}`. Of the runs that share an external id, it takes the
    newest. An imported copy of a stored run is found only by its digest.
    """
    by_id = _starting(store, RUNS, "external_id", name, store.parts_with_id(name))
    candidates = {key: parts for key, parts in by_id.items() if key[1] == name}
    if not candidates and (match := _DIGEST_PREFIX.fullmatch(name.lower())):
        parts = store.parts_with_digest(prefix := f"sha256:{match[1]}")
        candidates = _starting(
            store, RUNS, "run_digest", prefix, [part for part in parts if not part.is_shared]
        )
        candidates |= _starting(store, RESOURCES, "digest", prefix, parts)
    if not (candidates := candidates or by_id):
        raise LedgerError(f"no digest or external id in {store.location} starts with {name!r}.")
    if len(candidates) > 1:
        some = ", ".join(sorted(value for _, value in candidates)[:_NAMED])
        raise LedgerError(f"{name!r} is the start of several, such as {some}. Give more of it.")

    (((column, value), parts),) = candidates.items()
    if column == "digest":
        return _parsed(store.resources([value]), value)
    run = _newest(store, column, value, parts)
    manifest = orjson.loads(run["manifest"])
    protocol, environment = (manifest["spec"][f"{part}Digest"] for part in ("protocol", "environment"))
    held = store.resources([protocol, environment])
    return {
        "run": manifest,
        "protocol": _parsed(held, protocol),
        "environment": _parsed(held, environment) | {"metadata": orjson.loads(run["environment_metadata"])},
    }


def _starting(store: Store, table: Table, column: str, start: str, parts: Iterable[Part]) -> Candidates:
    """Finds the first few values of `column` in each file that begin with `start`."""
    found: Candidates = {}
    for part in parts:
        values = store.table_files.rows(table, part, [column])[0]
        for value in values.filter(pc.starts_with(values, start)).unique().sort()[:_NAMED].to_pylist():
            found.setdefault((column, value), []).append(part)
    return found


def _newest(store: Store, column: str, value: str, parts: list[Part]) -> dict[str, Any]:
    names = list(dict.fromkeys([*_OF_A_RECORD, column]))
    found = (store.table_files.rows_where(RUNS, part, names, column, value) for part in parts)
    runs: list[dict[str, Any]] = pa.concat_tables(found).to_pylist()
    if len(runs) > 1:
        from pipeline.store.copies import originals

        copies = originals(store)
        runs = [run for run in runs if run["run_digest"] not in copies]
    return sorted(runs, key=lambda run: (run["recorded_at"], run["observed_at"]))[-1]


def _parsed(held: dict[str, ResourceText], digest: str) -> dict[str, Any]:
    if digest not in held:
        raise LedgerError(f"the store lacks the resource {digest}. Run kledger rebuild.")
    manifest: dict[str, Any] = orjson.loads(held[digest][1])
    return manifest


class _NamedFile(NamedTuple):
    name: str
    digest: str


def source_of(store: Store, shown: dict[str, Any]) -> CodeFile:
    """The code that was timed. `shown` is what `show` returned for a run or an implementation."""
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


def _stated_source(implementation: dict[str, Any]) -> _NamedFile:
    source = implementation["spec"].get("source", {})
    if "contentDigest" not in source:
        raise LedgerError(
            f"no code came in with {implementation['metadata']['name']}. For a KernelBench run, ingest its "
            "folder with the level_*_kernel.py files in it; for a baseline, pass --problems DIR."
        )
    return _NamedFile(source.get("fileName", "a file"), source["contentDigest"])


def _captures(store: Store, implementation: str | None) -> list[str]:
    runs = store.scan("runs").filter(source=_CAPTURE_FORMAT)
    if implementation:
        runs = runs.filter(implementation_digest=implementation)
    return runs.select("input_digest").unique().collect()["input_digest"].to_list()
