"""Preserves the rows that an earlier version's readers stored, since those readers are not kept."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from pipeline.errors import InputError, RawFileError, StoreError
from pipeline.ingestion.convert import ParsedInput, read_one
from pipeline.migrations.tables import rewrite
from pipeline.readers import kernelbench_eval, kernelindex, readers
from pipeline.readers.parsing.encoding import decompress
from pipeline.records.canonical import digest_bytes
from pipeline.records.observation import Flag, Pick
from pipeline.records.privacy import column_without_private, may_be_private
from pipeline.store.arrays import among, first_of_each, not_among, with_column
from pipeline.store.columns import MEASUREMENTS, REFERENCES, REJECTS, RUNS, SAMPLES, TEXT, TUNING_PICKS, Table
from pipeline.store.kept_rows import KeptRows
from pipeline.store.receipts import Input
from pipeline.store.shared import as_rows
from pipeline.store.store import Store
from pipeline.store.survey import StoredInput

_NOT_READ = ("ingested_at", "input_id", "input_digest")


def flag_early_evaluations(store: Store, inputs: Sequence[StoredInput]) -> None:
    """Flags the precision and the timer that version 1 of the `kernelbench-eval` reader assumed."""
    early = [each for each in inputs if (each.format, each.reader_version) == (kernelbench_eval.FORMAT, 1)]
    default_timer = pl.col("input_id").is_in([each.id for each in early if "timer" not in each.settings])
    configured = {each.id: each.context.precision for each in early if "precision" not in each.settings}
    # A result with another precision than its configuration's has stated its own.
    default_precision = pl.col("precision") == pl.col("input_id").replace_strict(
        configured, default=None, return_dtype=pl.String
    )

    def flagged(runs: pa.Table) -> pa.Table:
        frame = pl.DataFrame(runs.select(["input_id", "precision", "flags"]))
        for flag, holds in ((Flag.PRECISION_ASSUMED, default_precision), (Flag.TIMER_ASSUMED, default_timer)):
            more = pl.col("flags").list.concat(pl.lit(flag.value)).list.unique().list.sort()
            frame = frame.with_columns(flags=pl.when(holds).then(more).otherwise("flags"))
        return with_column(runs, "flags", pa.array(frame["flags"].to_list(), runs["flags"].type))

    for part in {part for each in early for part in each.parts}:
        rewrite(store, RUNS, part, flagged)


class RowKeeper:
    """Keeps the rows of a shard's inputs as blobs, where `rebuild` would otherwise change them."""

    def __init__(
        self, store: Store, inputs: Sequence[StoredInput], source_of: Callable[[StoredInput], Input]
    ) -> None:
        self._store, self._inputs, self._source_of = store, inputs, source_of
        self._keys = cache(lambda stored_id: self._read(next(e for e in inputs if e.id == stored_id)).keys)
        self._private = _with_private_text(store, inputs)

    def kept_if_read_differently(self, stored: StoredInput) -> Input:
        """The input, with `kept_rows` if the installed reader would give other rows. Raises RawFileError.

        A public source is left as it is, since its next run reads it again.
        """
        source, reader = self._source_of(stored), readers().get(stored.format or "")
        if not reader or source.kept_rows or source.context.is_public:
            return source
        if (
            stored.reader_version == reader.VERSION
            and stored.id not in self._private
            and not self._may_be_private(source)
        ):
            return source
        try:
            runs, today = self._store.rows_of(RUNS, [stored]), self._read(stored)
            if stored.id not in self._private and _is_the_same(stored, runs, today):
                return source
            data = self._kept(stored, source, runs, today).encode()
        except RawFileError:
            raise
        except StoreError:  # its rows are damaged, so there is nothing to keep
            return source
        self._store.blobs.put({digest_bytes(data): data})
        return replace(source, kept_rows=digest_bytes(data), gain=None)

    def _may_be_private(self, source: Input) -> bool:
        """Whether the file may hold private text.

        Once that is part of a metric's name, the rows do not show it.
        """
        with suppress(InputError):
            return may_be_private(
                decompress(self._store.blobs.get(str(source.digest))).decode(errors="ignore")
            )
        return False

    def _read(self, stored: StoredInput) -> ParsedInput:
        source = self._source_of(stored)
        return read_one(source, self._store.blobs.content_of(source))

    def _kept(self, stored: StoredInput, source: Input, own: pa.Table, today: ParsedInput) -> KeptRows:
        """The input's rows, with the runs that it duplicated, in case their first input is removed."""
        holders, runs = [stored], own
        duplicates = stored.entries - stored.runs - stored.picks - stored.rejects
        if duplicates:
            before = self._inputs[: self._inputs.index(stored)]
            holders += (
                earlier := [each for each in before if each.collection == stored.collection and each.runs]
            )
            within = [each.id for each in earlier if self._is_within(each, today)]
            keys = pa.array([key for entries in today.entries() for key in entries["measurement_key"]], TEXT)
            others = self._store.rows_of(RUNS, earlier)
            repeated = pc.or_(
                pc.is_in(others["input_id"], pa.array(within, TEXT)),
                pc.is_in(others["measurement_key"], keys),
            )
            runs = pa.concat_tables([others.filter(repeated)[:duplicates], own])
        runs = with_column(runs, "input_digest", pa.repeat(pa.scalar(stored.digest, TEXT), len(runs)))
        digests = {digest for name in REFERENCES for digest in runs[name].unique().to_pylist()}
        shared = self._store.shared.find(pa.array(digests, TEXT))
        picks = self._store.rows_of(TUNING_PICKS, [stored]).select(Pick._fields).to_pylist()
        tables = {
            "runs": runs,
            "measurements": self._of_runs(MEASUREMENTS, holders, runs),
            "samples": self._of_runs(SAMPLES, holders, runs),
            "rejects": self._store.rows_of(REJECTS, [stored]),
            "own_resources": not_among(as_rows(self._store.resources(digests)), "digest", shared["digest"]),
            "shared_resources": shared,
        }
        unread = duplicates - (len(runs) - len(own))
        return KeptRows(
            source,
            picks=[Pick(**pick) for pick in picks],
            error=stored.error,
            known_unread=unread,
            tables=tables,
        )

    def _is_within(self, earlier: StoredInput, today: ParsedInput) -> bool:
        """Whether a file grew from an earlier one, or is its copy."""
        keys = self._keys(earlier.id)
        return bool(len(keys)) and bool(keys.is_in(today.keys.implode()).all())

    def _of_runs(self, table: Table, holders: Sequence[StoredInput], runs: pa.Table) -> pa.Table:
        parts = sorted({part for each in holders for part in each.parts})
        found = (self._store.table_files.rows(table, part, table.schema.names) for part in parts)
        return among(pa.concat_tables(found), "run_digest", runs["run_digest"])


def _with_private_text(store: Store, inputs: Sequence[StoredInput]) -> set[str]:
    """The ids of the inputs whose runs may have private text in their digests."""

    def are_private(manifests: pl.Series) -> pl.Series:
        return column_without_private(manifests, is_json=True) != manifests

    built = [i for i in inputs if not i.context.is_public and i.format != kernelindex.FORMAT]
    ids: set[str] = set()
    for part in {part for each in built for part in each.parts}:
        with suppress(StoreError):  # its rows are damaged, so there is nothing to keep
            runs = pl.DataFrame(store.table_files.rows(RUNS, part, ["input_id", "manifest", *REFERENCES]))
            digests = {digest for name in REFERENCES for digest in runs[name].unique()}
            resources = pl.DataFrame(as_rows(store.resources(digests)))
            private = resources["digest"].filter(are_private(resources["manifest"])).implode()
            is_private = pl.any_horizontal(are_private(runs["manifest"]), pl.col(REFERENCES).is_in(private))
            ids.update(runs.filter(is_private)["input_id"])
    collections = {each.collection for each in built if each.id in ids}
    return {
        each.id
        for each in built
        if each.id in ids or (each.collection in collections and each.entries > each.runs + each.rejects)
    }


def _is_the_same(stored: StoredInput, runs: pa.Table, today: ParsedInput) -> bool:
    slices = list(today.slices())
    built = pa.concat_tables(rows.runs for rows in slices)
    rejects = sum(len(rows.rejects) for rows in slices)
    if (len(built) + len(today.picks) + rejects, rejects, bool(today.error)) != (
        stored.entries,
        stored.rejects,
        bool(stored.error),
    ):
        return False
    built = among(first_of_each(built, "measurement_key"), "measurement_key", runs["measurement_key"])
    old, new = (
        pl.DataFrame(each.drop_columns(list(_NOT_READ))).sort("measurement_key") for each in (runs, built)
    )
    return old.equals(new)
