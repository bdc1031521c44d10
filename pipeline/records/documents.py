"""Checks a document of the record format: a manifest, a `{run, protocol, environment}` or a bundle."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pipeline.records import validation
from pipeline.records.canonical import digest_of
from pipeline.records.normal_form import normalise

MAX_BUNDLE_BYTES = 262_144  # the most that KernelIndex takes

_SECTIONS = ("projects", "operations", "workloads", "implementations", "runs")
_RECORD_PARTS = ("run", "protocol", "environment")


class Checked(NamedTuple):
    place: str
    kind: str
    name: str
    digest: str


@dataclass
class DocumentCheck:
    manifests: list[Checked] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def references(manifest: dict[str, Any]) -> dict[str, str]:
    """The digests of other manifests that a valid one mentions, by field."""
    spec = manifest["spec"]
    if manifest["kind"] == "ImplementationRevision":
        return {"operation.specDigest": spec["operation"]["specDigest"]}
    fields = (
        "operationSpecDigest",
        "implementationDigest",
        "workloadDigest",
        "protocolDigest",
        "environmentDigest",
    )
    return {name: spec[name] for name in fields if name in spec}


def check(document: Any, size: int) -> DocumentCheck:
    """Validates a parsed document, and gives its manifests' digests. `size` is its length in bytes."""
    is_object = isinstance(document, dict) and "kind" not in document
    if is_object and "run" in document:
        return _check_record(document)
    if is_object and any(section in document for section in _SECTIONS):
        return _check_bundle(document, size)
    verdict = DocumentCheck()
    _check_manifest("", document, verdict)
    return verdict


def _check_manifest(place: str, manifest: Any, verdict: DocumentCheck) -> str | None:
    try:
        if not (errors := validation.errors(manifest)):
            digest = digest_of(normalise(manifest))
            verdict.manifests.append(Checked(place, manifest["kind"], manifest["metadata"]["name"], digest))
            return digest
    except ValueError as error:
        errors = [str(error)]
    verdict.errors += [f"{place}: {error}" if place else error for error in errors]
    return None


def _check_record(record: dict[str, Any]) -> DocumentCheck:
    verdict = DocumentCheck(errors=validation.bundle_errors({**{s: [] for s in _SECTIONS}, "runs": [record]}))
    verdict.errors = [error.replace("runs[0].", "", 1) for error in verdict.errors]
    if not verdict.errors:
        _check_run("", record, verdict)
    return verdict


def _check_run(prefix: str, record: dict[str, Any], verdict: DocumentCheck) -> None:
    digests = {part: _check_manifest(prefix + part, record[part], verdict) for part in _RECORD_PARTS}
    for part in _RECORD_PARTS[1:]:
        if digests[part] and record["run"]["spec"][f"{part}Digest"] != digests[part]:
            verdict.errors.append(f"{prefix}run: its {part}Digest is not that of its {part}, {digests[part]}")


def _check_bundle(bundle: dict[str, Any], size: int) -> DocumentCheck:
    verdict = DocumentCheck(errors=validation.bundle_errors(bundle))
    if verdict.errors:
        return verdict
    if size > MAX_BUNDLE_BYTES:
        verdict.errors.append(f"it has {size:,} bytes, and a bundle may have {MAX_BUNDLE_BYTES:,}")
    resources = dict(_resources(bundle))
    for place, manifest in resources.items():
        _check_manifest(place, manifest, verdict)
    for index, record in enumerate(bundle.get("runs", ())):
        _check_run(f"runs[{index}].", record, verdict)
        resources[f"runs[{index}].run"] = record["run"]

    held = {checked.digest for checked in verdict.manifests}
    for place, manifest in resources.items():
        missing = {name: digest for name, digest in references(manifest).items() if digest not in held}
        verdict.errors += [f"{place}: its {name} {missing[name]} is not in the bundle" for name in missing]
    named: dict[tuple[str, str], str] = {}
    for place, kind, name, digest in verdict.manifests:
        if named.setdefault((kind, name), digest) != digest:
            verdict.errors.append(f"{place}: another {kind} in the bundle is also named {name}")
    for index, entry in enumerate(bundle.get("implementations", ())):
        if ("SoftwareProject", entry["projectSlug"]) not in named:
            verdict.errors.append(
                f"implementations[{index}]: the bundle has no project {entry['projectSlug']}"
            )
    return verdict


def _resources(bundle: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for section in _SECTIONS[:3]:
        yield from ((f"{section}[{index}]", each) for index, each in enumerate(bundle.get(section, ())))
    for index, entry in enumerate(bundle.get("implementations", ())):
        yield f"implementations[{index}].manifest", entry["manifest"]
