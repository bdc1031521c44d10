"""KernelIndex's records, bundles and catalog exports, and so our own bundles. Manifests are kept as they are.

One entry is a run with the lines and manifests that it refers to. An export's other rows are the catalog's
bookkeeping, and are only counted. Anything else is rejected.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from pipeline.errors import InputError
from pipeline.readers import published, readers
from pipeline.readers.file import AWAITED, InputFile, Surroundings
from pipeline.readers.parsing import json_lines
from pipeline.readers.parsing.entries import each
from pipeline.records import validation
from pipeline.records.context import collection_name
from pipeline.records.documents import references
from pipeline.records.normal_form import normalise
from pipeline.records.observation import Item, Manifests, Observation, Reject
from pipeline.records.resource import Resource
from pipeline.records.timing import BadEntry

FORMAT = "kernelindex"
VERSION = 1

_EXPORT_LINE = re.compile(r'\{\s*"table"\s*:\s*"\w+"\s*,\s*"row"\s*:\s*\{')
_CONTAINER_KEY = re.compile(r'"(run|row|runs|projects|operations|workloads|implementations)"\s*:\s*[\[{]')
_WORKLOADS = ("WorkloadCase", "WorkloadSuite")
# By table of an export and section of a bundle: the kinds in it, and the column that states the digest.
_RESOURCES = {
    "projects": (("SoftwareProject",), None),
    "operations": (("OperationSpec",), "semanticDigest"),
    "workloads": (_WORKLOADS, "workloadDigest"),
    "implementations": (("ImplementationRevision",), "implementationDigest"),
}
_NORMALISED = ("BenchmarkRun", "BenchmarkProtocol", "ImplementationRevision")


def recognise(file: InputFile) -> bool:
    head = file.head
    if '"kernelindex.dev/' in head:
        return _CONTAINER_KEY.search(head) is not None
    return _EXPORT_LINE.match(head.lstrip()) is not None and '"slug"' in head


def gather(file: InputFile, around: Surroundings) -> InputFile:
    """Attach the resources that the file refers to but does not hold, taking them from the store."""
    contents = _contents(file.text)
    attachments, awaited = {}, []
    sought = sorted(contents.unresolved())
    for digest in sought:
        if (text := around.stored(digest)) is None:
            awaited.append(digest)
            continue
        attachments[digest], manifest = text, orjson.loads(text)
        sought += [other for other in references(manifest).values() if other not in sought]
        if manifest["kind"] == "ImplementationRevision" and (project := around.stored_project(digest)):
            attachments[f"project/{digest}"] = project
    facts = {"given_collection": file.context.collection, "terms": contents.terms, AWAITED: awaited}
    return file.having(attachments, {key: value for key, value in facts.items() if value})


def collections(file: InputFile) -> list[str]:
    return sorted({name or _default_collection(file) for name in _contents(file.text).runs}) or [FORMAT]


def read(file: InputFile) -> Iterator[Item]:
    contents, collection = _contents(file.text), file.context.collection
    runs = contents.runs.get(collection, [])
    if runs and file.context.facts.get("given_collection") not in (None, collection):
        file.warn("collection is not applied to published runs, which stay in their source's collection.")
    if collection == _default_collection(file):
        runs = runs + contents.runs.get(None, [])
    stored = {name: Resource.of(orjson.loads(text)) for name, text in file.attachments.items()}

    def find(name: str, what: str, *kinds: str) -> Resource:
        resource = contents.resources.get(name) or stored.get(name)
        if resource is None or resource.kind not in kinds:
            raise BadEntry(
                f"its {what} is neither intact in this file nor in the store. "
                "Ingest the bundle or source that holds it, then this file again",
                "missing_reference",
            )
        return resource

    def observe(position: str, entry: _RunEntry) -> Observation:
        if entry.retracted:
            raise BadEntry("the catalog has retracted it", "retracted")
        run = _resource(entry.record["run"], entry.digest, "BenchmarkRun")
        spec = run.manifest["spec"]
        protocol = contents.condition(entry.record["protocol"], spec["protocolDigest"], "BenchmarkProtocol")
        environment = contents.condition(
            entry.record["environment"], spec["environmentDigest"], "ExecutionEnvironment"
        )
        code = find(spec["implementationDigest"], "implementation", "ImplementationRevision")
        project = find(f"project/{code.digest}", "project", "SoftwareProject")
        workload = find(spec["workloadDigest"], "workload", *_WORKLOADS)
        operation = find(workload.manifest["spec"]["operationSpecDigest"], "operation", "OperationSpec")
        if code.manifest["spec"]["operation"]["specDigest"] != operation.digest:
            raise BadEntry(
                f"its workload is of the operation {operation.manifest['metadata']['name']}, but its "
                f"implementation {code.manifest['metadata']['name']} is declared for another",
                "operation_mismatch",
            )
        manifests = Manifests(run, code, project, workload, operation, protocol, environment)
        ours = spec.get("sourceNative", {}).get("source") in readers()
        flags = ("superseded",) if entry.row_id in contents.superseded else ()
        return published.observation(position, manifests, ours, flags)

    yield from each(((entry.position, entry) for entry in runs), observe)
    if collection == collections(file)[0]:
        yield from contents.rejects
        _account_for_bookkeeping(file, contents)


def _account_for_bookkeeping(file: InputFile, contents: "_Contents") -> None:
    counts = ", ".join(f"{count:,} {table:.40}" for table, count in contents.bookkeeping.most_common(20))
    if counts and not (contents.runs or contents.rejects):
        raise InputError(f"this export holds no kernel's run, only rows of other tables ({counts}).", "empty")
    if counts:
        file.warn(f"rows that are not part of a kernel's run are skipped: {counts}.")


class _RunEntry(NamedTuple):
    position: str
    record: Any
    # Only an export's rows have these.
    digest: str | None = None
    row_id: str | None = None
    retracted: bool = False


class _Contents:
    """A file's runs by collection, its checked resources, and the rejects that belong to no run."""

    def __init__(self, text: str) -> None:
        self.runs: dict[str | None, list[_RunEntry]] = defaultdict(list)
        self.resources: dict[str, Resource] = {}  # by digest; a project by `project/<implementation>`
        self.terms: dict[str, dict[str, str]] = {}  # licence and credit by source
        self.superseded: set[str] = set()
        self.bookkeeping: Counter[str] = Counter()  # an export's rows that no run needs, by table
        self._conditions: dict[tuple[str, str], Resource] = {}
        self._parts: list[tuple[str, str]] = []  # position, and the digest or row id by which it is used
        self._listed: list[tuple[str, str]] = []  # table and key of the rows that a catalog may hold unused
        self._used: set[str] = set()
        self._projects: dict[str, Resource] = {}  # by row id, or by bundle and name
        self._project_of: dict[str, str] = {}

        rejects = list(each(json_lines.records(_escape_odd_spaces(text)), self._take))
        for digest, key in self._project_of.items():
            if key in self._projects:
                self.resources[f"project/{digest}"] = self._projects[key]
        for digest in self._used & self.resources.keys():
            self._used.update(references(self.resources[digest].manifest).values())
            if project := self.resources.get(f"project/{digest}"):
                self._used.add(project.digest)
        self.bookkeeping.update(table for table, key in self._listed if key not in self._used)
        self.rejects = rejects + [
            Reject(position, "unreferenced", "no run in the file refers to it")
            for position, key in self._parts
            if key not in self._used
        ]

    def unresolved(self) -> set[str]:
        """The digests that records and bundles lack. An export is self-contained, so it is left out."""
        wanted = {
            digest
            for runs in self.runs.values()
            for run in runs
            if run.digest is None
            for digest in _referred_to(run.record)
        }
        held = [self.resources[digest].manifest for digest in wanted & self.resources.keys()]
        return wanted.union(*(references(manifest).values() for manifest in held)) - self.resources.keys()

    def condition(self, manifest: Any, digest: str, kind: str) -> Resource:
        """A validated protocol or environment. It is cached, because every run repeats its own."""
        key = digest, repr(manifest)
        if key not in self._conditions or self._conditions[key].kind != kind:
            self._conditions[key] = _resource(manifest, digest, kind)
        return self._conditions[key]

    def _take(self, position: str, document: Any) -> list[Item]:
        document = json_lines.intact(document)
        if "table" in document:
            self._take_row(position, document["table"], document["row"])
        elif "run" in document:
            self._take_run(_RunEntry(position, document))
        elif document.keys() & {"runs", *_RESOURCES}:
            return self._take_bundle(position, document)
        else:
            raise BadEntry("it is no record, bundle or row of an export")
        return []

    def _take_bundle(self, position: str, bundle: Mapping[str, Any]) -> list[Item]:
        def take_part(place: str, section: str, manifest: Any) -> Resource:
            resource = self._take_resource(section, manifest)
            self._parts.append((place, resource.digest))
            return resource

        def take(place: str, entry: tuple[str, Any]) -> list[Item]:
            section, item = entry
            if section == "runs":
                self._take_run(_RunEntry(place, item))
            elif section == "implementations":
                code = take_part(place, section, item["manifest"])
                self._project_of[code.digest] = f"{position}/{item['projectSlug']}"
            elif (resource := take_part(place, section, item)).kind == "SoftwareProject":
                self._projects[f"{position}/{resource.manifest['metadata']['name']}"] = resource
            return []

        entries = [
            (f"{position}, {section}[{index}]", (section, item))
            for section in (*_RESOURCES, "runs")
            for index, item in enumerate(bundle.get(section, ()))
        ]
        return list(each(entries, take))

    def _take_row(self, position: str, table: str, row: Mapping[str, Any]) -> None:
        if table == "benchmark_runs":
            self._used.update((row["id"], row.get("sourceId", "")))
            self.superseded.update(filter(None, [row.get("supersedesId")]))
            retracted = bool(row.get("retractedAt"))
            self._take_run(
                _RunEntry(position, row["manifest"], str(row["runDigest"]), str(row["id"]), retracted)
            )
        elif table in _RESOURCES:
            column = _RESOURCES[table][1]
            resource = self._take_resource(table, row["manifest"], column and str(row[column]))
            self._listed.append((table, resource.digest))
            if table == "projects":
                self._projects[row["id"]] = resource
            elif table == "implementations":
                self._project_of[resource.digest] = str(row["projectId"])
        elif table == "measurements":  # they repeat what their run's manifest holds
            self._parts.append((position, str(row["runId"])))
        elif table == "sources":
            policy = row.get("policy") or {}
            terms = {"licence": policy.get("license"), "credit": policy.get("attribution") or row.get("name")}
            self.terms[row["slug"]] = {key: text for key, text in terms.items() if isinstance(text, str)}
            self._listed.append((table, str(row["id"])))
        elif not table.startswith("serving_") and _referred_to(row.get("manifest")):
            raise BadEntry(f"it holds a run, but its table is {table!r:.40} and not benchmark_runs")
        else:
            self.bookkeeping[table] += 1

    def _take_resource(self, section: str, manifest: Any, digest: str | None = None) -> Resource:
        resource = _resource(manifest, digest, *_RESOURCES[section][0])
        return self.resources.setdefault(resource.digest, resource)

    def _take_run(self, run: _RunEntry) -> None:
        self._used.update(_referred_to(run.record))
        self.runs[_collection(run.record)].append(run)


@lru_cache(maxsize=1)
def _contents(text: str) -> _Contents:
    """Cached, because a file is gathered, and then read once for each of its collections."""
    return _Contents(text)


def _escape_odd_spaces(text: str) -> str:
    """Escape the Unicode spaces that the JSON lines parser would remove, as they affect a digest."""
    if not any(mark in text for mark in "\xa0\u200b\ufeff"):
        return text
    return re.sub(
        r'"(?:[^"\\\n]|\\.)*+"',
        lambda string: re.sub("[\xa0\u200b\ufeff]", lambda mark: f"\\u{ord(mark[0]):04x}", string[0]),
        text,
    )


def _resource(manifest: Any, digest: str | None, *kinds: str) -> Resource:
    """Raises BadEntry unless it is valid, of one of these kinds, and has the digest stated for it."""
    if errors := validation.errors(manifest):
        raise BadEntry(f"its {kinds[0]} is invalid: {'; '.join(errors[:3])}", "invalid_record")
    if (kind := manifest["kind"]) not in kinds:
        raise BadEntry(f"expected a {kinds[0]}, found a {kind}", "invalid_record")
    resource = Resource.of(normalise(manifest) if kind in _NORMALISED else manifest)
    if digest not in (None, resource.digest):
        raise BadEntry(f"its {kind} hashes to {resource.digest}, not to {digest}", "digest_mismatch")
    return resource


def _referred_to(record: Any) -> list[str]:
    match record:
        case {"run": {"spec": {"workloadDigest": str(workload), "implementationDigest": str(code)}}}:
            return [workload, code]
    return []


def _collection(record: Any) -> str | None:
    """The collection that our own reader would give the run. Duplicates are only found within one."""
    with suppress(AttributeError, KeyError, TypeError):
        native = record["run"]["spec"]["sourceNative"]
        folder, slash, _ = native.get("externalId", "").partition("/")
        return collection_name(folder if slash and native["source"] in readers() else native["source"])
    return None


def _default_collection(file: InputFile) -> str:
    return str(file.context.facts.get("given_collection", FORMAT))
