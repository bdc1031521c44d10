"""Packs runs into closed JSON bundles, by joining the manifests' stored text. Stores hold these bytes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from hashlib import sha256
from typing import NamedTuple

import pyarrow as pa

from pipeline.records.documents import MAX_BUNDLE_BYTES
from pipeline.records.resource import ResourceText, digest_suffixed, name_in, renamed, slug

_SECTIONS = (b"projects", b"operations", b"workloads", b"implementations", b"runs")
_FRAME = 100  # the braces and section names around the manifests


class _Run(NamedTuple):
    run_digest: str
    manifest: bytes
    project_digest: str
    operation_digest: str
    workload_digest: str
    implementation_digest: str
    protocol_digest: str
    environment_digest: str
    environment_metadata: bytes


COLUMNS = _Run._fields  # those of `runs` that `pack` reads


def with_metadata(text: bytes, metadata: bytes) -> bytes:
    """A manifest's stored text, with its metadata replaced."""
    return text[: len(b'{"metadata":')] + metadata + text[text.index(b',"apiVersion":"kernelindex.dev/') :]


def pack(runs: pa.Table, resources: Mapping[str, ResourceText]) -> Iterator[bytes]:
    """Packs these rows of `runs` in order, so that appending rows changes only the last bundle."""
    bundle = _Bundle(resources)
    for part in runs.select(_Run._fields).to_batches(max_chunksize=8192):
        columns = [
            (part[name].cast(pa.binary()) if kind is bytes else part[name]).to_pylist()
            for name, kind in _Run.__annotations__.items()
        ]
        for run in map(_Run, *columns):
            if not bundle.add(run):
                yield bundle.text()
                bundle = _Bundle(resources)
                bundle.add(run)
    if len(runs):
        yield bundle.text()


class _Bundle:
    def __init__(self, resources: Mapping[str, ResourceText]) -> None:
        self._resources = resources
        self._texts: dict[str, bytes] = {}  # by digest, under the names that they have in this bundle
        self._names: dict[str, set[bytes]] = defaultdict(set)  # by kind
        self._sections: list[list[bytes]] = [[] for _ in _SECTIONS]
        self._size = _FRAME

    def add(self, run: _Run) -> bool:
        """Adds a run and its resources. False if they do not fit, after which only `text` may be called."""
        texts, entries = self._texts, []
        for section, digest in enumerate(run[2:5]):
            if digest not in texts:
                entries.append((section, self._admit(digest)))
        if run.implementation_digest not in texts:
            project = name_in(texts[run.project_digest])
            entry = b'{"projectSlug":"%b","manifest":%b}' % (project, self._admit(run.implementation_digest))
            entries.append((3, entry))
        protocol = texts.get(run.protocol_digest) or self._admit(run.protocol_digest)
        environment = texts.get(run.environment_digest) or self._admit(
            run.environment_digest, run.environment_metadata
        )
        text = self._uniquely_named("BenchmarkRun", run.run_digest, run.manifest)
        entries.append((4, b'{"run":%b,"protocol":%b,"environment":%b}' % (text, protocol, environment)))

        for _, entry in entries:
            self._size += len(entry) + 1
        if self._size > MAX_BUNDLE_BYTES:
            return False
        for section, entry in entries:
            self._sections[section].append(entry)
        return True

    def text(self) -> bytes:
        sections = zip(_SECTIONS, self._sections, strict=True)
        return b"{%b}\n" % b",".join(b'"%b":[%b]' % (name, b",".join(entries)) for name, entries in sections)

    def _admit(self, digest: str, metadata: bytes | None = None) -> bytes:
        kind, text = self._resources[digest]
        text = with_metadata(text, metadata) if metadata else text
        self._texts[digest] = text = self._uniquely_named(kind, digest, text)
        return text

    def _uniquely_named(self, kind: str, digest: str, text: bytes) -> bytes:
        name, taken = name_in(text), self._names[kind]
        if name in taken:
            text = renamed(text, name := digest_suffixed(name, digest))
        taken.add(name)
        return text


def bundle_name(bundle: bytes) -> str:
    """A name made from the content, so that damage shows and an unchanged bundle is not written again."""
    return f"{sha256(bundle).hexdigest()[:32]}.json"


def collection_prefix(collection: str) -> str:
    """The name of the folder of a collection's bundles. It also begins the names of exported ones."""
    return f"{slug(collection)[:60]}-{sha256(collection.encode()).hexdigest()[:8]}"
