"""Reads a source's runs back from the store, and checks them. Workers import this, so it avoids Dagster."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from pipeline import __version__
from pipeline.ledger import Ledger
from pipeline.records.manifest_checks import ManifestCheck, missing_faults
from pipeline.store.arrays import among, counts_of
from pipeline.store.columns import INPUTS, REFERENCES, REJECTS, RUNS, TEXT
from pipeline.store.shared import as_rows
from pipeline.store.store import Part, Store
from pipeline.store.survey import StoredInput
from pipeline.store.verification import count_faults
from pipeline.workers import default_workers

_PASSED_KEY = f"checked/{__version__}.json"
_SEGMENTS_A_TASK = 4
_RESOURCES_A_TASK = 100_000
_PARALLEL_FROM_TASKS = 8


@dataclass
class Faults:
    """The faults that each check found. The fields are named after the checks."""

    schema: list[str] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)
    references: list[str] = field(default_factory=list)
    counts: list[str] = field(default_factory=list)

    def add_manifests(self, tables: Sequence[pa.Table], resources: set[str]) -> None:
        """Checks rows of `runs` or `resources`. The argument `resources` has the digests that exist."""
        found = ManifestCheck()
        for rows in tables:
            found.add(rows)
        self.schema += found.invalid
        self.digests += found.misnamed
        self.references += missing_faults(found.mentioned - resources)


def unchecked(store: Store, inputs: Sequence[StoredInput]) -> list[StoredInput]:
    """The inputs that have not passed the checks yet. One that failed is checked again until it is fixed."""
    passed = _passed(store)
    return [each for each in inputs if passed.get(each.id) != each.runs]


def recheck(ledger: Ledger, store: Store, inputs: Sequence[StoredInput]) -> Faults:
    faults = Faults()
    if not inputs:
        return faults
    ids: dict[Part, list[str]] = defaultdict(list)
    for each in inputs:
        for part in each.parts:
            ids[part].append(each.id)
    segments = sorted(ids.items())
    tasks = [(segments[at : at + _SEGMENTS_A_TASK],) for at in range(0, len(segments), _SEGMENTS_A_TASK)]
    with ledger.pool(default_workers() - 1 if len(tasks) >= _PARALLEL_FROM_TASKS else 1) as workers:
        checked = workers.map("Checking batches of runs", partial(_check_runs, store), tasks)
        # Many runs share a workload, which is checked once.
        needed = pa.chunked_array([digests for _, _, digests in checked], TEXT).unique()
        batches = [
            (needed[at : at + _RESOURCES_A_TASK].to_pylist(),)
            for at in range(0, len(needed), _RESOURCES_A_TASK)
        ]
        of_resources = workers.map("Checking batches of resources", partial(_check_resources, store), batches)
    for found in (*(found for found, _, _ in checked), *(found for found, _ in of_resources)):
        for name, listed in vars(found).items():
            getattr(faults, name).extend(listed)
    mentioned = pa.chunked_array([digests for _, digests in of_resources], TEXT).unique()
    faults.references += missing_faults(
        set(mentioned.filter(pc.invert(pc.is_in(mentioned, needed))).to_pylist())
    )
    runs = sum((counted for _, counted, _ in checked), Counter[str]())
    rejects = counts_of(store.rows_of(REJECTS, inputs, ["input_id"])["input_id"])
    faults.counts += count_faults(store.rows_of(INPUTS, inputs), runs, rejects)

    passed = _passed(store)
    for each in inputs:
        passed[each.id] = None if any(vars(faults).values()) else each.runs
    store.cache(_PASSED_KEY, msgspec.json.encode(passed))
    return faults


def _passed(store: Store) -> dict[str, int | None]:
    """By input id, the number of runs that it had when it passed."""
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(store.cached(_PASSED_KEY) or b"{}", type=dict[str, int | None])
    return {}


def _check_runs(
    store: Store, segments: Sequence[tuple[Part, list[str]]]
) -> tuple[Faults, Counter[str], pa.Array]:
    """Returns the runs' faults, their number by input, and the digests that they refer to."""
    columns = ["run_digest", "manifest", "input_id", *REFERENCES]
    runs = pa.concat_tables(
        among(store.table_files.rows(RUNS, part, columns), "input_id", pa.array(ids, TEXT))
        for part, ids in segments
    )
    found = ManifestCheck().add(runs)
    needed = pa.array(found.mentioned, TEXT)
    return Faults(found.invalid, found.misnamed), counts_of(runs["input_id"]), needed


def _check_resources(store: Store, digests: list[str]) -> tuple[Faults, pa.Array]:
    """Returns the resources' faults, and the digests that they refer to, which may be in another batch."""
    resources = store.resources(digests)
    found = ManifestCheck().add(as_rows(resources))
    faults = Faults(found.invalid, found.misnamed, missing_faults(set(digests) - resources.keys()))
    return faults, pa.array(found.mentioned, TEXT)
