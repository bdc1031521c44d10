"""Writes the dataset of a store, and on later calls only the files whose runs have changed."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256

import msgspec
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline import __version__
from pipeline.catalogue.flags import SUSPECT_FLAGS
from pipeline.dataset import card
from pipeline.dataset.folder import GPUS_KEY, LOCAL, UNKNOWN_GPU, DatasetPart
from pipeline.dataset.live import require_catalogue
from pipeline.dataset.tables import GPUS, tables
from pipeline.errors import UsageError
from pipeline.records.canonical import digest_bytes
from pipeline.records.observation import Flag
from pipeline.records.privacy import column_to_pass_on
from pipeline.store import flat
from pipeline.store.backends import open_objects
from pipeline.store.backends.objects import Objects
from pipeline.store.columns import RUNS, Table
from pipeline.store.copies import originals
from pipeline.store.derived import as_arrow
from pipeline.store.receipts import seal, unseal
from pipeline.store.store import CHECKSUMS_KEY, Part, Store
from pipeline.store.survey import Survey
from pipeline.workers import Progress

_STATE_KEY = ".kledger/dataset.json"
_ROW_GROUP = 131_072
# A file is rewritten if any of these columns changes in its runs. The others follow from `input_id`.
_CHANGE_COLUMNS = (
    *("input_id", "latency_ns", "recorded_at", "bound_ns", "share_of_roofline", "launch", "scope"),
)
col = pl.col


class Contribution(msgspec.Struct, array_like=True, frozen=True):
    """What one input, in one segment of the store, contributes to one file of the dataset."""

    part: DatasetPart
    checksum: int
    input_id: str
    runs: int
    suspects: dict[str, int]  # by flag
    unflagged: int  # runs that are under their bound and not suspect; a check requires 0


class _Written(msgspec.Struct, array_like=True):
    made_from: str  # a digest of its contributions
    version: str | None
    sha256: str
    size: int


class _State(msgspec.Struct):
    selection: str = ""
    segments: dict[
        str, tuple[str, list[Contribution]]
    ] = {}  # by key, with the segment's version when it was read
    files: dict[str, _Written] = {}


@dataclass(frozen=True)
class Exported:
    location: str
    runs: Mapping[str, int]  # by table
    suspects: Mapping[str, int]  # by flag
    unflagged: int
    size: int  # in bytes
    files: list[str]
    rewritten: list[str]


def write_dataset(
    store: Store,
    survey: Survey,
    location: str,
    wanted: Mapping[str, Collection[object]] | None = None,
    before: datetime | None = None,
    progress: Progress | None = None,
) -> Exported:
    """Writes or updates the dataset at `location`.

    `wanted` has the values that a run may have, by column, and `before` is a limit on `recorded_at`.
    """
    require_catalogue(store)
    objects = open_objects(location)
    if not objects.version(_STATE_KEY) and any(not key.startswith(".kledger/") for key in objects.keys("")):
        raise UsageError(f"{objects.location} is in use. Name a new or empty folder, or that of a dataset.")
    copies = sorted(originals(store))
    public = sorted({each.collection for each in survey.inputs if each.context.is_public})
    conditions = [~col("flags").list.contains(Flag.COPY.value), *selection_filters(wanted or {}, before)]
    conditions += [~col("run_digest").is_in(copies)] * bool(copies)
    owner = pl.when(col("collection").is_in(public)).then("collection").otherwise(pl.lit(LOCAL))
    place = {"table": col("dataset_table"), "place": col("gpu_name").fill_null(UNKNOWN_GPU), "owner": owner}

    def runs_in(segments: Collection[Part]) -> pl.LazyFrame:
        return store.scan(RUNS.name, parts=segments).filter(conditions).with_columns(**place)

    with objects.lock("dataset"):
        selection = digest_bytes(repr((__version__, wanted, before, copies, public)).encode())
        state = _state_in(objects)
        known = state.segments if state.selection == selection else {}
        segments = {part.key(RUNS): part for part, each in survey.segments.items() if each.collections}
        versions = store.objects.versions(f"tables/{RUNS.name}")
        state.selection, state.segments = selection, {}
        for done, (key, segment) in enumerate(segments.items(), 1):
            is_known = key in known and known[key][0] == versions[key]
            state.segments[key] = (
                known[key] if is_known else (versions[key], _contributions(runs_in([segment])))
            )
            if progress:
                progress("Reading the runs", done, len(segments))
        by_part: dict[DatasetPart, list[tuple[Part, Contribution]]] = defaultdict(list)
        for key, (_, contributions) in state.segments.items():
            for each in contributions:
                by_part[each.part].append((segments[key], each))

        rewritten = []
        for done, (part, own) in enumerate(sorted(by_part.items(), key=lambda item: item[0]), 1):
            made_from = digest_bytes(msgspec.json.encode([__version__, sum(s.checksum for _, s in own)]))
            old = state.files.get(part.key)
            if not old or old.made_from != made_from or not _is_as_written(objects, part.key, old):
                runs = runs_in({segment for segment, _ in own}).filter(
                    table=part.table, place=part.gpu, owner=part.owner
                )
                state.files[part.key] = _put(objects, part.key, _encode_runs(part, runs), made_from)
                rewritten.append(part.key)
            if progress:
                progress("Writing the dataset", done, len(by_part))
        keys = sorted(part.key for part in by_part)
        state.files = {key: state.files[key] for key in keys}
        contributions = [each for own in by_part.values() for _, each in own]
        exported = Exported(
            objects.location,
            _summed({each.part.table: each.runs} for each in contributions),
            _summed(each.suspects for each in contributions),
            sum(each.unflagged for each in contributions),
            sum(each.size for each in state.files.values()),
            keys,
            rewritten,
        )
        _describe(
            objects, state, exported, survey, _summed({each.input_id: each.runs} for each in contributions)
        )
        stale = (key for name in tables() for key in objects.keys(name) if key not in state.files)
        objects.delete([key for key in stale if key.endswith(".parquet") and "/gpu=" in key])
        objects.put({_STATE_KEY: seal(msgspec.json.encode(state))})
    return exported


def selection_filters(wanted: Mapping[str, Collection[object]], before: datetime | None) -> list[pl.Expr]:
    columns = {"operation": col("work").struct.field("operation")}
    filters = [columns.get(name, col(name)).is_in(list(values)) for name, values in wanted.items()]
    return filters if before is None else [*filters, col("recorded_at") < before]


def _state_in(objects: Objects) -> _State:
    """Reads the last write's state.

    A new folder gets an empty one, so that a killed write can be repeated.
    """
    if (stored := objects.get(_STATE_KEY)) is None:
        objects.put({_STATE_KEY: b"{}"})
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(unseal(stored.data if stored else b"") or b"{}", type=_State)
    return _State()


def _contributions(runs: pl.LazyFrame) -> list[Contribution]:
    checksum = (pl.struct(*_CHANGE_COLUMNS, col("flags").list.join(" ")).hash() // 2**32).sum()
    groups = runs.group_by("table", "place", "owner", "input_id", maintain_order=True).agg(
        checksum.alias("checksum"),
        pl.len(),
        ((col("latency_ns") < col("bound_ns")) & ~col("suspect")).sum().alias("unflagged"),
        col("flags").filter("suspect").explode(empty_as_null=False).value_counts(),
    )
    return [
        Contribution(
            DatasetPart(table, gpu, owner),
            checksum,
            input_id,
            count,
            {each["flags"]: each["count"] for each in flags if each["flags"] in SUSPECT_FLAGS},
            unflagged,
        )
        for table, gpu, owner, input_id, checksum, count, unflagged, flags in groups.collect().iter_rows()
    ]


def _encode_runs(part: DatasetPart, runs: pl.LazyFrame) -> bytes:
    table = tables()[part.table]
    rows = table.of(runs).with_columns(gpu=pl.lit(part.gpu)).collect()
    texts = rows.select(pl.col(pl.String)).drop("run")
    rows = rows.with_columns(map(column_to_pass_on, texts)).sort(table.order)
    return _encode(table, as_arrow(table, rows))


def _encode(table: Table, rows: pa.Table) -> bytes:
    # Arrow's readers take a folder's `gpu=` for a dictionary, and refuse a column of another type beside it.
    gpu = rows.schema.get_field_index("gpu")
    rows = rows.set_column(gpu, "gpu", rows["gpu"].dictionary_encode())
    encodings = {"run": "DELTA_LENGTH_BYTE_ARRAY", "latency_ns": "BYTE_STREAM_SPLIT"}
    encodings = {name: encoding for name, encoding in encodings.items() if name in table.names}
    pq.write_table(
        rows,
        sink := pa.BufferOutputStream(),
        row_group_size=_ROW_GROUP,
        compression="zstd",
        use_dictionary=[name for name in rows.column_names if name not in encodings],
        column_encoding=encodings,
        write_page_checksum=True,
    )
    return bytes(sink.getvalue())


def _is_as_written(objects: Objects, key: str, written: _Written) -> bool:
    """Whether a file is unchanged.

    On S3 its version shows that; on a disk it is hashed, as it may be damaged.
    """
    if objects.remote:
        return objects.version(key) == written.version
    return bool((stored := objects.get(key)) and sha256(stored.data).hexdigest() == written.sha256)


def _put(objects: Objects, key: str, data: bytes, made_from: str) -> _Written:
    objects.put({key: data})
    return _Written(made_from, objects.version(key), sha256(data).hexdigest(), len(data))


def _describe(
    objects: Objects, state: _State, exported: Exported, survey: Survey, runs: Mapping[str, int]
) -> None:
    """Writes the GPU table, the card and the checksums, if they have changed. `runs` are by input id."""
    gpus = _encode(GPUS, flat.gpus().select(GPUS.schema.names))
    hashes = {key: each.sha256 for key, each in state.files.items()} | {GPUS_KEY: sha256(gpus).hexdigest()}
    checksums = "".join(f"{hashes[key]}  {key}\n" for key in sorted(hashes)).encode()
    inputs = [
        msgspec.structs.replace(each, runs=runs[each.id], picks=0)
        for each in survey.inputs
        if each.id in runs
    ]
    files = {GPUS_KEY: gpus} | card.files(digest_bytes(checksums), exported.runs, exported.suspects, inputs)
    for key, data in (files | {CHECKSUMS_KEY: checksums}).items():
        if (stored := objects.get(key)) is None or stored.data != data:
            objects.put({key: data})


def _summed(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for each in counts:
        total.update(each)
    return dict(total.most_common())
