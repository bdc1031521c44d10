"""Reads and writes capture files (schemas/capture.schema.json). The file is saved after every result.

An audit is written in the same way under another format name. It has no timings, and is not ingested.
"""

import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from pipeline.errors import InputError, LedgerError, UsageError
from pipeline.gpu.jobs import Job, Json

FORMAT = "kernel-ledger-capture"
AUDIT_FORMAT = "kernel-ledger-audit"
VERSION = 1


def load(path: Path) -> Json:
    try:
        document: Json = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read as a capture ({error}). Name another file.") from error
    stated = isinstance(document, dict) and (document.get("format"), document.get("version"))
    if stated not in ((FORMAT, VERSION), (AUDIT_FORMAT, VERSION)):
        raise InputError(f"{path}: is not a capture of version {VERSION}. Name another file.")
    return document


class Capture:
    def __init__(self, path: Path, document: Json) -> None:
        self.path = path
        self._document = document

    @classmethod
    def open(cls, path: Path, heading: Json) -> Self:
        """Resume the capture at `path`, or start one. `heading` has the fields that all results share."""
        if path.exists():
            document = load(path)
            _require_same(path, document, heading)
        elif heading["command"] == "audit":
            document = {"format": AUDIT_FORMAT, "version": VERSION, **heading, "results": []}
        else:
            document = {"format": FORMAT, "version": VERSION, **heading, "sources": {}, "results": []}
        capture = cls(path, document)
        capture._save()
        return capture

    def holds(self, job: Job) -> bool:
        """Whether this job was already measured. Editing a source file makes it a new job."""
        return any(job.subject.items() <= result.items() for result in self._document["results"])

    def add(self, job: Job, outcomes: list[Json]) -> list[Json]:
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        results = [{"id": job.id, **job.subject, "observed_at": now, **outcome} for outcome in outcomes]
        if "sources" in self._document:
            self._document["sources"] |= {source.digest: source.text for source in job.sources.values()}
        self._document["results"] += results
        self._save()
        return results

    def _save(self) -> None:
        partial = self.path.with_name(f".{self.path.name}.partial")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("w", encoding="utf-8") as file:
                file.write(_text(self._document))
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.path)
        except OSError as error:
            raise LedgerError(f"{self.path}: {error.strerror}. Name another --output.") from error


def _require_same(path: Path, document: Json, heading: Json) -> None:
    for key, now in heading.items():
        then = document.get(key)
        if then == now:
            continue
        if isinstance(then, dict):
            key = min(name for name in then.keys() | now.keys() if then.get(name) != now.get(name))
            then, now = then.get(key), now.get(key)
        raise UsageError(
            f"{path}: was measured with {key} {then}, and this run has {now}. Name another --output."
        )


def _text(document: Json) -> str:
    """JSON with one result per line. Indenting every sample would triple the file's size."""
    fields = [f'"{key}": {json.dumps(value)}' for key, value in document.items() if key != "results"]
    results = [json.dumps(result, separators=(",", ":"), allow_nan=False) for result in document["results"]]
    return "{\n" + ",\n".join(fields) + ',\n"results": [\n' + ",\n".join(results) + "\n]\n}\n"
