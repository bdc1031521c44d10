"""`bundles/`: a folder of packed runs for each collection. Each segment's runs are packed apart."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.records import bundle_packing
from pipeline.records.bundle_packing import bundle_name, collection_prefix
from pipeline.store.arrays import among
from pipeline.store.backends.objects import Objects
from pipeline.store.columns import REFERENCES, RUNS, TEXT
from pipeline.store.segments import OWN_REFERENCES, Segments
from pipeline.store.shared import SharedResources, by_digest

PREFIX = "bundles"
_WRITE_AT_ONCE = 32
_SEGMENT = re.compile(r"/(\d{6})-[0-9a-f]{32}\.json$")


def folder_of(collection: str) -> str:
    return f"{PREFIX}/{collection_prefix(collection)}"


def key_of(collection: str, segment: int, bundle: bytes) -> str:
    return f"{folder_of(collection)}/{f'{segment:06d}-' if segment else ''}{bundle_name(bundle)}"


def segment_of(key: str) -> int:
    return int(match[1]) if (match := _SEGMENT.search(key)) else 0


def packed(shared: SharedResources, segments: Segments, collection: str, segment: int) -> Iterator[bytes]:
    """The bundles of a collection's runs in one segment. A run that has lost a resource is left out."""
    if segment not in segments.of([collection]):
        return iter(())
    pa.default_memory_pool().release_unused()
    (runs,) = segments.read(RUNS, [segment], ["collection", *bundle_packing.COLUMNS])
    if segments.states[segment].collections != [collection]:
        runs = runs.filter(pc.equal(runs["collection"], collection))
    own = pa.chunked_array([runs[name].unique() for name in OWN_REFERENCES], TEXT).combine_chunks()
    resources = by_digest(
        segments.resources([collection], own, ["digest", "kind", "manifest"], first=segment)
    )
    lacking = {digest for name in REFERENCES for digest in runs[name].unique().to_pylist()} - resources.keys()
    found = shared.find(pa.array(lacking, TEXT))
    pa.default_memory_pool().release_unused()
    resources |= by_digest(found)
    for column in REFERENCES if lacking - resources.keys() else ():
        runs = among(runs, column, pa.array(resources, TEXT))
    return bundle_packing.pack(runs, resources)


def synchronise(
    objects: Objects, collection: str, segment: int, bundles: Iterator[bytes], held: set[str], mend: bool
) -> None:
    """Writes a segment's bundles, and deletes its others.

    `held` are the keys of those that it has now. They are not written again, unless `mend`.
    """

    def write(some: list[bytes]) -> set[str]:
        named = {key_of(collection, segment, bundle): bundle for bundle in some}
        objects.put({key: bundle for key, bundle in named.items() if mend or key not in held})
        return set(named)

    stale = set(held)
    # Some are hashed and written while the next are packed.
    with ThreadPoolExecutor(1) as background:
        writing = background.submit(write, [])
        while some := list(islice(bundles, _WRITE_AT_ONCE)):
            stale -= writing.result()
            writing = background.submit(write, some)
        objects.delete(stale - writing.result())
