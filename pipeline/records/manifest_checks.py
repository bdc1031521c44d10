"""Checks stored manifests against their schemas and digests, and collects what they refer to."""

from dataclasses import dataclass, field
from hashlib import sha256

import orjson
import pyarrow as pa

from pipeline.records import validation
from pipeline.records.canonical import digest_of
from pipeline.records.documents import references
from pipeline.records.observation import Manifests


@dataclass
class ManifestCheck:
    """The faults found in rows of `runs` or `resources`. The rows' first column must be the digest."""

    invalid: list[str] = field(default_factory=list)
    misnamed: list[str] = field(default_factory=list)
    mentioned: set[str] = field(default_factory=set)  # the digests that must be those of stored resources

    def add(self, rows: pa.Table) -> "ManifestCheck":
        for part in rows.to_batches(max_chunksize=8192):
            texts = part["manifest"].cast(pa.binary()).to_pylist()
            for digest, text in zip(part[0].to_pylist(), texts, strict=True):
                self._check(digest, text)
        for column in {f"{part}_digest" for part in Manifests._fields[1:]} & set(rows.column_names):
            self.mentioned.update(rows[column].unique().to_pylist())
        return self

    def _check(self, digest: str, text: bytes) -> None:
        manifest = orjson.loads(text)
        if errors := validation.errors(manifest):
            self.invalid += [f"{digest} is invalid: {error}" for error in errors]
        else:
            self.mentioned.update(references(manifest).values())
        # Most manifests are canonical as orjson writes them, which spares the slow way.
        hashed = {key: manifest.get(key) for key in ("apiVersion", "kind", "spec")}
        quick = sha256(orjson.dumps(hashed, option=orjson.OPT_SORT_KEYS)).hexdigest()
        if quick != digest[7:] and (actual := digest_of(hashed)) != digest:
            self.misnamed.append(f"the manifest stored as {digest} has the digest {actual}")


def missing_faults(digests: set[str]) -> list[str]:
    return [f"the resource {digest} is referred to, but missing" for digest in sorted(digests)]
