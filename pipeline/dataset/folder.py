"""The layout of an exported dataset, and reading one without its store."""

from collections.abc import Collection
from hashlib import sha256
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote, unquote

from pipeline.dataset.tables import GPUS, tables
from pipeline.errors import StoreError, UsageError
from pipeline.store.backends import open_objects
from pipeline.store.backends.objects import Objects
from pipeline.store.columns import Table
from pipeline.store.snapshots import checksums_in
from pipeline.store.store import CHECKSUMS_KEY

if TYPE_CHECKING:
    import polars as pl

GPUS_KEY = "gpus/gpus.parquet"
CARD_KEY = "README.md"
UNKNOWN_GPU = "unknown"
LOCAL = "local"  # the name of the file that has a GPU's runs from no public source

_LONGEST_NAME = 200


class DatasetPart(NamedTuple):
    """Identifies one Parquet file of the dataset."""

    table: str
    gpu: str
    owner: str  # a public collection, or LOCAL

    @property
    def key(self) -> str:
        return f"{self.table}/gpu={_as_name(self.gpu)}/{_as_name(self.owner)}.parquet"


def _as_name(text: str) -> str:
    """Escapes a name for a Hive-style path. One that is too long for a file system is hashed."""
    name = quote(text, safe=" ,")
    return name if len(name) <= _LONGEST_NAME else sha256(text.encode()).hexdigest()


def gpu_in(key: str) -> str:
    return unquote(key.split("/")[1].removeprefix("gpu="))


class Dataset:
    """A folder that `kledger export --format dataset` wrote. Use `Dataset.at`."""

    def __init__(self, objects: Objects) -> None:
        self.objects, self.location = objects, objects.location
        self._checksums = checksums_in(objects)
        self._checked: set[str] = set()
        # A damaged line of SHA256SUMS would hide its file.
        for key in objects.keys(""):
            is_of_a_table = key.partition("/")[0] in self.tables and key.endswith(".parquet")
            if is_of_a_table and key not in self._checksums:
                raise self._fault(key, f"not in {CHECKSUMS_KEY}")

    def _fault(self, key: str, fault: str) -> StoreError:
        return StoreError(
            f"{self.location}/{key} is {fault}, or the dataset is being written. Export or copy it again."
        )

    @classmethod
    def at(cls, location: str) -> "Dataset | None":
        """Opens the dataset at `location`, or returns None if there is none."""
        objects = open_objects(location)
        return cls(objects) if objects.version(GPUS_KEY) and objects.version(CHECKSUMS_KEY) else None

    @property
    def tables(self) -> dict[str, Table]:
        return {**tables(), GPUS.name: GPUS}

    def keys(self, table: str) -> list[str]:
        if table not in self.tables:
            held = dict.fromkeys(key.partition("/")[0] for key in self._checksums if "/" in key)
            raise UsageError(f'"{table}" is not a table of this dataset. It has {", ".join(held)}.')
        return [key for key in self._checksums if key.startswith(f"{table}/")]

    def owners(self, table: str) -> set[str]:
        """The public collections that have runs in this table."""
        return {unquote(key.rpartition("/")[2].removesuffix(".parquet")) for key in self.keys(table)} - {
            LOCAL
        }

    def files(self, table: str, gpus: Collection[str] | None = None) -> list[str]:
        """The addresses of a table's files. Raises StoreError if one is missing or fails its checksum."""
        keys = [key for key in self.keys(table) if gpus is None or gpu_in(key) in gpus]
        for key in set(keys) - self._checked:
            stored = self.objects.get(key)
            if stored is None or sha256(stored.data).hexdigest() != self._checksums[key]:
                raise self._fault(key, "damaged" if stored else "missing")
            self._checked.add(key)
        return list(map(self.objects.address, keys))

    def scan(self, table: str, gpus: Collection[str] | None = None) -> "pl.LazyFrame":
        import polars as pl

        files, empty = self.files(table, gpus), pl.DataFrame(self.tables[table].empty)
        if not files:
            return empty.lazy()
        rows = pl.scan_parquet(files, glob=False, hive_partitioning=False, **self.objects.polars_options())
        return rows.with_columns(pl.col("gpu").cast(pl.String))
