"""Turns inputs into rows: reads the file, identifies its entries, and builds their manifests.

Small files are batched and a large one is sliced, so that an entry costs about the same in both.
"""

import dataclasses
import io
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from threading import Lock
from typing import IO, Any, Self

import numpy as np
import polars as pl
from msgspec.structs import replace

from pipeline.catalogue import sweeps
from pipeline.catalogue.describing import describe
from pipeline.errors import REFUSAL_LENGTH, InputError, StoreError
from pipeline.ingestion.tabulate import tabulate
from pipeline.readers import blaming_the_file, readers
from pipeline.readers.file import InputFile
from pipeline.readers.parsing.encoding import decompress
from pipeline.records.builder import Builder
from pipeline.records.entries import Entries, entries_from
from pipeline.records.identity import InputContext, identify, with_repeats
from pipeline.records.json_columns import members_of
from pipeline.records.observation import Observation, Pick, Reject
from pipeline.records.privacy import column_without_private
from pipeline.records.resource import storable
from pipeline.store.blobs import Content
from pipeline.store.kept_rows import KeptRows
from pipeline.store.receipts import Input
from pipeline.store.rows import Converted, Rows, size_of, slice_runs

_LARGEST_INTEGER = 2**53 - 1
_SLICE_BYTES = 24 * 2**20  # of entries, whose manifests take several times as much
_SLICES_HELD = 2
_SLICES_HELD_OF_A_PUBLIC_FILE = 16  # it is read as frames, which leaves more memory free

_TEXT_IN_MANIFESTS = (
    *("external_id", "benchmark", "problem", "suite", "implementation", "implementation_version", "mode"),
    *("author", "torch_title", "language", "gpu", "host", "commit", "branch", "model"),
)
_JSON_IN_MANIFESTS = (
    "parameters",
    "protocol",
    "environment",
    "labels",
    "host_labels",
    "source_file",
    "module",
    "correctness",
)

_Item = Entries | Observation | Reject


@dataclass(eq=False)
class ParsedInput(Converted):
    """An input's identified entries, from which its rows are built when they are asked for."""

    builder: Builder = field(default_factory=Builder)
    parts: list[pl.DataFrame | slice] = field(default_factory=list)  # all but the first few are in `spill`
    spill: "_SpillFile" = field(default_factory=lambda: _SpillFile())
    # For each part: `key`, `is_dated`, `subject` and `is_reference`.
    identities: list[pl.DataFrame] = field(default_factory=list)
    points: list[pl.DataFrame] = field(default_factory=list)  # of a large input: see `sweeps.points_of`
    built: Rows | None = None  # of a small input

    def slices(self) -> Iterator[Rows]:
        if len(self.parts) == 1:
            build([self])
        if self.built:
            yield self.built
            return
        slices = (tabulate([self.input], [len(each)], each, self.builder)[0] for each in self.entries())
        if pl.thread_pool_size() == 1:  # as in a worker, which has one core
            yield from slices
            return
        # The next slice is built while the last is written, which releases the GIL.
        with ThreadPoolExecutor(1) as background:
            building = background.submit(next, slices, None)
            while rows := building.result():
                building = background.submit(next, slices, None)
                yield rows
                del rows

    def entries(self) -> Iterator[pl.DataFrame]:
        """Its entries, part by part, with repeated measurements numbered.

        The column `key` is the measurement key as it was before `Input.repeats` were applied.
        """
        start, repeats = 0, self.input.repeats
        for part in self.parts:
            entries = part if isinstance(part, pl.DataFrame) else self.spill.read(part)
            if self.points:
                entries = sweeps.with_findings(entries, self._findings, start)
            if self._within_file is not None:
                entries = with_repeats(
                    entries, self._within_file.slice(start, len(entries)), within_file=True
                )
                entries = entries.with_columns(_number_of_key())
            if repeats:
                numbers = pl.when(_is_built()).then(
                    pl.col("measurement_key").replace_strict(repeats, default=0)
                )
                entries = with_repeats(entries, entries.select(numbers.fill_null(0)).to_series())
            start += len(entries)
            yield entries

    @cached_property
    def keys(self) -> pl.Series:
        """The `key` of each entry that is not a reject."""
        parts = self.identities if self._within_file is None else self.entries()
        return pl.concat([part["key"] for part in parts]).drop_nulls()

    @property
    def has_rejects(self) -> bool:
        return any(part["key"].has_nulls() for part in self.identities)

    @property
    def are_dated(self) -> bool:
        """Whether each entry states its own time."""
        return all((part["is_dated"] | part["key"].is_null()).all() for part in self.identities)

    @cached_property
    def _findings(self) -> pl.DataFrame:
        return sweeps.findings(pl.concat(self.points))

    @cached_property
    def _within_file(self) -> pl.Series | None:
        """For each entry, how many equal measurements come before it in the file."""
        every, key = pl.concat(self.identities), pl.col("key")
        hashes = np.sort(every["key"].drop_nulls().hash().to_numpy())  # far smaller than a hash table of them
        if self.input.repeats is None or (hashes[1:] != hashes[:-1]).all():
            return None
        # A file may repeat the reference's time beside each candidate. That is one measurement.
        is_own = ~pl.col("is_reference") & self.input.counts_equal_rows
        every = every.with_columns(is_new=is_own | key.ne_missing(key.shift().over("subject")))
        earlier = pl.col("is_new").cum_sum().over(key).cast(pl.Int64) - 1
        numbers = every.select(
            pl.when(pl.col("subject").is_not_null()).then(earlier).otherwise(0)
        ).to_series()
        return numbers if numbers.max() else None

    def having(self, *, warnings: Sequence[str] = (), repeats: Mapping[str, int]) -> Self:
        source = replace(self.input, repeats=repeats)
        built = self.built if source == self.input else None
        return dataclasses.replace(self, input=source, warnings=[*self.warnings, *warnings], built=built)

    def add(self, entries: pl.DataFrame, identities: pl.DataFrame) -> None:
        rejects = identities["key"].null_count()
        samples = int(entries["each"].list.len().sum()) if entries["each"].count() else 0
        self.sizes.append(size_of(len(entries) - rejects, rejects + samples))
        self.identities.append(identities)
        most = _SLICES_HELD_OF_A_PUBLIC_FILE if self.input.context.is_public else _SLICES_HELD
        self.parts.append(entries if len(self.parts) < most else self.spill.write(entries))


class _SpillFile:
    """A temporary file, for the entries of a large input between their reading and their building."""

    def __init__(self) -> None:
        self._lock = Lock()

    @cached_property
    def _file(self) -> IO[bytes]:
        weakref.finalize(self, (file := tempfile.TemporaryFile()).close)  # noqa: SIM115
        return file

    def write(self, entries: pl.DataFrame) -> slice:
        entries.write_ipc(packed := io.BytesIO(), compression="lz4")
        try:
            with self._lock:
                start = self._file.seek(0, io.SEEK_END)
                return slice(start, start + self._file.write(packed.getbuffer()))
        except OSError as error:
            message = f"cannot write a temporary file: {error.strerror}. TMPDIR can name another folder."
            raise StoreError(message) from None

    def read(self, part: slice) -> pl.DataFrame:
        with self._lock:
            self._file.seek(part.start)
            return pl.read_ipc(self._file.read(part.stop - part.start))


def convert(inputs: Iterable[tuple[Input, Content]]) -> Iterator[list[Converted]]:
    """Reads and builds the inputs, in batches, and stores nothing. An unreadable file gets an `error`."""
    for batch in read(inputs):
        build(batch)
        yield batch


def read_one(source: Input, content: Content) -> ParsedInput:
    """Reads one input with the installed reader, even if a migration has kept its old rows."""
    ((parsed,),) = read([(source, content._replace(kept_rows=None))])
    assert isinstance(parsed, ParsedInput)
    return parsed


def read(
    inputs: Iterable[tuple[Input, Content]], builder: Builder | None = None
) -> Iterator[list[Converted]]:
    """As `convert`, but nothing is built until its rows are asked for."""
    builder, waiting = builder or Builder(), _SmallInputs()
    for source, content in inputs:
        if content.kept_rows is not None:
            yield from waiting.flush()
            yield [KeptRows.decode(source, content.kept_rows)]
            continue
        parsed, parts = _read(source, content, builder)
        del content
        if parsed.parts or waiting.count + _count(parts) > slice_runs():
            yield from waiting.flush()
        if parsed.parts:
            yield [parsed]
        else:
            waiting.add(parsed, parts)
        del parsed, parts
    yield from waiting.flush()


def build(batch: Iterable[Converted]) -> None:
    """Builds the rows of the small inputs among these, all at once."""
    small = [
        each for each in batch if isinstance(each, ParsedInput) and len(each.parts) == 1 and not each.built
    ]
    if small:
        frames = [next(parsed.entries()) for parsed in small]
        sources, counts = [parsed.input for parsed in small], list(map(len, frames))
        for parsed, rows in zip(
            small,
            tabulate(sources, counts, pl.concat(frames, how="diagonal", rechunk=True), small[0].builder),
            strict=True,
        ):
            parsed.built = rows


class _SmallInputs:
    """Small inputs that have been read, and wait to be identified together."""

    def __init__(self) -> None:
        self._parsed_inputs: list[ParsedInput] = []
        self._parts: list[_Item] = []
        self._counts: list[int] = []
        self.count = 0

    def add(self, parsed: ParsedInput, parts: list[_Item]) -> None:
        self._parsed_inputs.append(parsed)
        self._parts += parts
        self._counts.append(_count(parts))
        self.count += self._counts[-1]

    def flush(self) -> Iterator[list[Converted]]:
        if parsed_inputs := self._parsed_inputs:
            entries, identities = _identified(_as_entries(self._parts), self._counts, parsed_inputs)
            entries, start = sweeps.with_findings(entries, sweeps.findings(sweeps.points_of(entries))), 0
            for parsed, count in zip(parsed_inputs, self._counts, strict=True):
                parsed.add(entries.slice(start, count), identities.slice(start, count))
                start += count
            self._parsed_inputs, self._parts, self._counts, self.count = [], [], [], 0
            yield list(parsed_inputs)


def _read(source: Input, content: Content, builder: Builder) -> tuple[ParsedInput, list[_Item]]:
    """Runs the input's reader. A small input's entries are returned, and a large one's are in its `parts`."""
    parsed = ParsedInput(source, known_unread=content.known_unread, builder=builder)
    try:
        if source.refusal:
            raise InputError(source.refusal.message, source.refusal.reason)
        if source.format not in readers():
            raise StoreError(
                f"the store holds a file of format {source.format}, which this version lacks. Upgrade it."
            )
        with blaming_the_file(source.format):
            file = InputFile(source.name, decompress(content.data), source.context, content.attachments)
            parts = _take(readers()[source.format].read(file), parsed)
        parsed.warnings, parsed.read_as = [*file.warnings, *parsed.warnings], file.read_as
    except InputError as error:
        parsed = ParsedInput(source, error=storable(str(error), REFUSAL_LENGTH), builder=builder)
        parts = [Reject("", error.reason, str(error))]
    return parsed, parts


def _take(items: Iterable[_Item | Pick], parsed: ParsedInput) -> list[_Item]:
    """Adds the items to `parsed` a slice at a time. If all fit in one slice, it returns them instead."""
    parts: list[_Item] = []
    count, most = 0, slice_runs()
    for item in items:
        if isinstance(item, Pick):
            if (fault := _fault_of(item)) is None:
                parsed.picks.append(item)
                continue
            item = Reject(item.position, "invalid_record", fault)
        more = len(item) if isinstance(item, pl.DataFrame) else 1
        if count + more > most and parts:
            _add_slices(parsed, parts)
            parts, count = [], 0
        parts.append(item)
        count += more
    is_heavy = sum(part.estimated_size() for part in parts if isinstance(part, pl.DataFrame)) > _SLICE_BYTES
    if parsed.parts or count > most or is_heavy:
        _add_slices(parsed, parts)
        return []
    return parts


def _add_slices(parsed: ParsedInput, parts: Sequence[_Item]) -> None:
    entries = _as_entries(parts)
    slices = max(-(-len(entries) // slice_runs()), -(-int(entries.estimated_size()) // _SLICE_BYTES))
    for some in entries.iter_slices(-(-len(entries) // slices)) if len(entries) else ():
        identified, identities = _identified(Entries(some), [len(some)], [parsed])
        parsed.points.append(sweeps.points_of(identified, sum(map(len, parsed.identities))))
        parsed.add(identified, identities)


def _count(parts: Sequence[_Item]) -> int:
    return sum(len(part) if isinstance(part, pl.DataFrame) else 1 for part in parts)


def _as_entries(parts: Sequence[_Item]) -> Entries:
    frames: list[pl.DataFrame] = []
    for is_frame, alike in groupby(parts, lambda part: isinstance(part, pl.DataFrame)):
        listed: list[Any] = list(alike)
        frames += listed if is_frame else [entries_from(listed)]
    return Entries(pl.concat(frames, rechunk=len(frames) > 1) if frames else entries_from([]))


def _identified(
    entries: Entries, counts: Sequence[int], parsed_inputs: Sequence[ParsedInput]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The entries with their keys and the catalogue's columns, and their rows of `ParsedInput.identities`."""

    def context_of(parsed: ParsedInput) -> InputContext:
        def warn(message: str) -> None:
            parsed.warnings += [message] * (message not in parsed.warnings)

        source = parsed.input
        return InputContext(
            str(source.format), source.name, source.context, warn, source.written_at, source.dated_once
        )

    identified = identify(entries, counts, list(map(context_of, parsed_inputs))).with_columns(
        _number_of_key()
    )
    identified = _without_private(identified, [not each.input.context.is_public for each in parsed_inputs])
    described = identified.drop("subject", "is_dated").hstack(describe(_as_runs(identified)))
    return described, identified.select(
        "key",
        "is_dated",
        pl.when(_is_built()).then("subject"),
        is_reference=(pl.col("role") == "baseline") & pl.col("level").is_not_null(),
    )


def _without_private(identified: pl.DataFrame, are_local: list[bool]) -> pl.DataFrame:
    """Hides private text in entries of local files, as it could not be hidden once it is in a digest.

    Measurement keys are made before this, from the original text.
    """
    if not any(are_local):
        return identified
    is_local, cleaned = pl.Series(are_local)[identified["input"]], []
    for column in identified.select(*_TEXT_IN_MANIFESTS, *_JSON_IN_MANIFESTS):
        clean = column_without_private(column, is_json=column.name in _JSON_IN_MANIFESTS)
        cleaned += [] if clean is column else [clean.zip_with(is_local, column)]
    return identified.with_columns(cleaned)


def _as_runs(identified: pl.DataFrame) -> pl.DataFrame:
    """The entries with the columns that the catalogue expects of a run."""
    members = pl.concat_str(members_of(pl.col("axes", "parameters")), separator=",", ignore_nulls=True)
    runs = identified.with_columns(
        parameters=("{" + members + "}").replace("{}", None), version="implementation_version"
    )
    if not identified["published"].count():
        return runs

    def published(part: str, path: str) -> pl.Expr:
        return pl.col("published").struct.field(part).struct.field("manifest").str.json_path_match(path)

    # As the builder writes it: the implementation's title, and then its version.
    symbol, title = (
        published("implementation", "$.spec.callable.symbol"),
        published("implementation", "$.metadata.title") + " ",
    )
    return runs.with_columns(
        version=pl.coalesce(
            "version", pl.when(symbol.str.starts_with(title)).then(symbol.str.strip_prefix(title))
        ),
        tensors=pl.coalesce(published("workload", "$.spec.tensors"), "tensors"),
        environment=pl.coalesce(published("environment", "$.spec"), "environment"),
    )


def _number_of_key() -> pl.Expr:
    """The measurement key as an integer, which takes a third of the memory. Null for a reject."""
    key = pl.when(pl.col("reject").is_null()).then("measurement_key")
    return key.str.to_integer(base=16, dtype=pl.UInt128).alias("key")


def _is_built() -> pl.Expr:
    return pl.col("reject").is_null() & pl.col("published").is_null()


def _fault_of(pick: Pick) -> str | None:
    if not all(0 < size <= _LARGEST_INTEGER for size in (pick.rows, pick.inner, pick.columns, pick.rank + 1)):
        return "a size or the rank is out of range"
    if any(isinstance(value, str) and storable(value) != value for value in pick):
        return "a name is too long, or is not valid text"
    return None
