"""Where questions read runs from: a store, a snapshot, or an exported dataset."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any, TypeVar, cast

import orjson
import polars as pl
from cachetools import LRUCache

from pipeline.dataset.folder import UNKNOWN_GPU, Dataset, gpu_in
from pipeline.dataset.tables import DatasetTable, tables
from pipeline.errors import LedgerError, StoreError
from pipeline.questions.retrying import read_again_if_overlapped
from pipeline.records.json_columns import joined_unless_null, quoted
from pipeline.records.observation import Flag
from pipeline.records.privacy import to_pass_on
from pipeline.shipped import SAMPLES
from pipeline.store import snapshots
from pipeline.store.columns import MEASUREMENTS, RUNS, WORK_FIELDS
from pipeline.store.copies import originals
from pipeline.store.derived import derived_again
from pipeline.store.store import CHECKSUMS_KEY, Part, Store
from pipeline.store.survey import StoredInput, Survey

T = TypeVar("T")
Wanted = Collection[str] | None

CENSUS = (
    *("collection", "source", "dataset_table", "gpu_name"),
    *("framework", "framework_version", "status", "flags"),
)
_LARGE = 100_000  # runs of one collection
# A cache of large collections' counts, so that a server counts one again only after it has changed.
_COUNTED: LRUCache[object, pl.DataFrame] = LRUCache(64)

# A snapshot hides home folders, so it spells the path in the second way.
_SAMPLE_FOLDERS = (f"{SAMPLES.resolve()}/", to_pass_on(f"{SAMPLES.resolve()}/"))


def is_sample(stored: StoredInput) -> bool:
    """Whether it is one of the sample files that come with the package."""
    return stored.origin.startswith(_SAMPLE_FOLDERS)


class RunSource(ABC):
    location: str
    inputs: list[StoredInput]
    snapshot: dict[str, str] | None = None  # its name and digest, if it is one

    @abstractmethod
    def is_current(self) -> bool:
        """Whether nothing has been written since it was opened."""

    def guarded(self, read: Callable[[], T]) -> T:
        """Calls `read`.

        A store retries it after an overlapping write, and names a damaged file if it fails.
        """
        return read()

    @abstractmethod
    def runs(self, collections: Wanted = None, tables: Wanted = None, gpus: Wanted = None) -> pl.LazyFrame:
        """The rows of the `runs` table, without copies, in these collections, dataset tables and GPUs."""

    @property
    @abstractmethod
    def collections(self) -> dict[str, int]:
        """The number of runs in each collection."""

    @property
    @abstractmethod
    def public(self) -> set[str]:
        """The collections that came from a public source."""

    @property
    @abstractmethod
    def kinds(self) -> set[tuple[str, str | None]]:
        """Each pair of a dataset table and a GPU that has runs."""

    @cached_property
    def samples(self) -> Counter[str]:
        """The number of runs in each collection that came from the package's sample files."""
        counts = Counter[str]()
        for each in filter(is_sample, self.inputs):
            counts[each.collection] += each.runs
        return +counts

    def run(self, digest: str) -> pl.LazyFrame:
        """Finds a run by the start of its digest, which is all that a dataset holds."""
        start = digest.removeprefix("sha256:")[:16]
        return self.runs().filter(pl.col("run_digest").str.starts_with(f"sha256:{start}")).head(2)

    @cached_property
    def census(self) -> pl.DataFrame:
        """For each combination of the CENSUS columns: its `runs`, and the `first` and `last` time."""
        return _counted(self.runs())

    def measurements(self, collections: Collection[str]) -> pl.LazyFrame:
        return pl.LazyFrame(MEASUREMENTS.empty)

    def specs(self, digests: Collection[str]) -> dict[str, dict[str, Any]]:
        """The `spec` of each of these manifests, by digest. A dataset has none."""
        return {}


def _narrowed(runs: pl.LazyFrame, **wanted: Wanted) -> pl.LazyFrame:
    filters = [pl.col(column).is_in(list(names)) for column, names in wanted.items() if names is not None]
    return runs.filter(filters) if filters else runs


def _counted(runs: pl.LazyFrame) -> pl.DataFrame:
    groups = runs.group_by(*CENSUS[:-1], pl.col("flags").list.join(" "))
    counts = groups.agg(
        runs=pl.len().cast(pl.Int64), first=pl.col("recorded_at").min(), last=pl.col("recorded_at").max()
    )
    flags = pl.col("flags").replace("", None).str.split(" ").fill_null([])
    return counts.collect(engine="streaming").sort(CENSUS).with_columns(flags)


class StoreSource(RunSource):
    def __init__(self, store: Store, survey: Survey) -> None:
        self.snapshot = snapshots.citation(store)
        self.store, self.survey, self.location, self.inputs = store, survey, store.location, survey.inputs
        self._specs: dict[str, dict[str, Any]] = {}
        self._derived: dict[Part, pl.DataFrame] = {}

    def is_current(self) -> bool:
        return self.store.frozen or self.store.shards() == self.survey.heads

    def guarded(self, read: Callable[[], T]) -> T:
        try:
            return read()
        except Exception as error:
            if isinstance(error, LedgerError) and not isinstance(error, StoreError):
                raise
        return read_again_if_overlapped(self.store, read)

    def runs(self, collections: Wanted = None, tables: Wanted = None, gpus: Wanted = None) -> pl.LazyFrame:
        runs = self._scan(self._parts(collections, tables, gpus))
        runs = _narrowed(runs, collection=collections, dataset_table=tables, gpu_name=gpus)
        runs = runs.filter(~pl.col("flags").list.contains(Flag.COPY.value))
        return runs.filter(~pl.col("run_digest").is_in(self._copies)) if self._copies else runs

    def run(self, digest: str) -> pl.LazyFrame:
        parts = [part for part in self.store.parts_with_digest(digest) if part in self.survey.segments]
        return self._scan(parts).filter(run_digest=digest)

    def _scan(self, parts: list[Part]) -> pl.LazyFrame:
        if any(self.survey.segments[part].kinds is None for part in parts):
            return pl.concat([self._of_format_2(part) for part in parts]).lazy()
        return self.store.scan(RUNS.name, parts=parts)

    def _parts(self, collections: Wanted, tables: Wanted = None, gpus: Wanted = None) -> list[Part]:
        def fits(table: str, gpu: str | None) -> bool:
            return (tables is None or table in tables) and (gpus is None or gpu in gpus)

        return [
            part
            for part, each in self.survey.segments.items()
            if any(collections is None or name in collections for name in each.collections)
            and (each.kinds is None or any(fits(*kind) for kind in each.kinds))
        ]

    def _of_format_2(self, part: Part) -> pl.DataFrame:
        """Reads a segment of a format 2 snapshot, which cannot be migrated, and derives the newer columns."""
        if part not in self._derived:
            runs, measurements = (
                self.store.table_files.rows(t, part, t.schema.names) for t in (RUNS, MEASUREMENTS)
            )
            self._derived[part] = pl.DataFrame(derived_again(runs, measurements, self.store.resources))
        return self._derived[part]

    @cached_property
    def _copies(self) -> list[str]:
        return (
            list(originals(self.store)) if any(each.format == "kernelindex" for each in self.inputs) else []
        )

    @cached_property
    def collections(self) -> dict[str, int]:
        counts = Counter[str]()
        for each in self.inputs:
            counts[each.collection] += each.runs
        return dict(sorted((+counts).items()))

    @cached_property
    def public(self) -> set[str]:
        return {each.collection for each in self.inputs if each.context.is_public}

    @cached_property
    def kinds(self) -> set[tuple[str, str | None]]:
        segments = [each for each in self.survey.segments.values() if each.collections]
        if any(each.kinds is None for each in segments):
            return set(self.runs().select("dataset_table", "gpu_name").unique().collect().rows())
        return {kind for each in segments for kind in each.kinds or ()}

    @cached_property
    def census(self) -> pl.DataFrame:
        large = [name for name, runs in self.collections.items() if runs > _LARGE]
        found = [_counted(self.runs(self.collections.keys() - large))]
        for name in large:
            state = (
                self.location,
                name,
                *((part, self.survey.segments[part].seq) for part in self._parts([name])),
            )
            found.append(
                _COUNTED[state]
                if state in _COUNTED
                else _COUNTED.setdefault(state, _counted(self.runs([name])))
            )
        return pl.concat(found)

    def measurements(self, collections: Collection[str]) -> pl.LazyFrame:
        return self.store.scan(MEASUREMENTS.name, parts=self._parts(collections))

    def specs(self, digests: Collection[str]) -> dict[str, dict[str, Any]]:
        new = set(digests) - self._specs.keys()
        held = self.store.resources(new) if new else {}
        if missing := new - held.keys():
            raise StoreError(f"the store lacks the resource {min(missing)}. Run kledger rebuild.")
        self._specs |= {digest: orjson.loads(text)["spec"] for digest, (_, text) in held.items()}
        return {digest: self._specs[digest] for digest in digests}


class DatasetSource(RunSource):
    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.location, self.inputs = dataset, dataset.location, []
        self._version = dataset.objects.version(CHECKSUMS_KEY)

    def is_current(self) -> bool:
        return self.dataset.objects.version(CHECKSUMS_KEY) == self._version

    def runs(self, collections: Wanted = None, tables: Wanted = None, gpus: Wanted = None) -> pl.LazyFrame:
        held = sorted({table for table, _ in self.kinds if tables is None or table in tables})
        frames = [_as_runs(self.dataset.scan(name, gpus), name) for name in held]
        return _narrowed(pl.concat(frames) if frames else pl.LazyFrame(RUNS.empty), collection=collections)

    @cached_property
    def collections(self) -> dict[str, int]:
        return dict(self.runs().group_by("collection").len().sort("collection").collect().rows())

    @cached_property
    def public(self) -> set[str]:
        return {owner for name in tables() for owner in self.dataset.owners(name)}

    @cached_property
    def kinds(self) -> set[tuple[str, str | None]]:
        found = {(name, gpu_in(key)) for name in tables() for key in self.dataset.keys(name)}
        return {(name, None if gpu == UNKNOWN_GPU else gpu) for name, gpu in found}


def _as_runs(rows: pl.LazyFrame, name: str) -> pl.LazyFrame:
    """Converts a dataset's table to the columns of `runs`. Those that the dataset lacks are null."""
    table, schema = tables()[name], pl.DataFrame(RUNS.empty).schema
    given = {source: pl.col(column) for column, source in table.sources.items()}
    given = {"work.operation": pl.lit(name)} | given
    gpu, time, statistic = pl.col("gpu").replace(UNKNOWN_GPU, None), pl.col("latency_ns"), pl.col("statistic")
    fields = {each.name: given.get(f"work.{each.name}", pl.lit(None)) for each in WORK_FIELDS}
    given |= {
        "work": pl.struct(
            fields[field.name].cast(field.dtype).alias(field.name)
            for field in cast(pl.Struct, schema["work"]).fields
        ),
        "parameters": _parameters(table),
        "run_digest": "sha256:" + pl.col("run"),
        "flags": pl.col("flags").str.split(" ").fill_null([]),
        "gpu": gpu,
        "gpu_name": gpu,
        "precision": pl.col("dtype"),
        "dataset_table": pl.lit(name),
        **{f"{each}_ns": pl.when(statistic == each).then(time) for each in ("mean", "median")},
    }
    return rows.select(
        given.get(column, pl.lit(None)).cast(kind).alias(column) for column, kind in schema.items()
    )


def _parameters(table: DatasetTable) -> pl.Expr:
    members = [
        joined_unless_null(
            [f'"{name}":', *(quoted(pl.col(name)) if is_text else [pl.col(name).cast(pl.String)])]
        )
        for name, is_text in sorted((column.name, column.type == "string") for column in table.columns)
        if table.sources[name].startswith("parameters.")
    ]
    return "{" + pl.concat_str(members, separator=",", ignore_nulls=True) + "}" if members else pl.lit(None)
