"""How one file would be read, for `kledger inspect`. It writes nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import orjson
import polars as pl
from msgspec.structs import replace

from pipeline.errors import InputError, LedgerError, UsageError
from pipeline.ingestion.admit import admit
from pipeline.ingestion.convert import read_one
from pipeline.ingestion.history import origin_of
from pipeline.ingestion.local_file import FolderSurroundings, Precedent, Precedents, Upstream
from pipeline.readers import blaming_the_file, recognise, table
from pipeline.readers.file import MAPPING, InputFile
from pipeline.readers.parsing.encoding import decompress
from pipeline.readers.plain_table.load.grid import Grid
from pipeline.readers.plain_table.look_up import selecting
from pipeline.readers.plain_table.look_up.mapping_text import mapping_toml, questions_toml, roles_of
from pipeline.records.context import Context
from pipeline.records.privacy import HIDDEN, is_secret
from pipeline.records.units import Unit
from pipeline.settings import Options
from pipeline.signatures import StrPath
from pipeline.sources.folder import read_file
from pipeline.sources.source_file import SourceFile
from pipeline.store.blobs import Content
from pipeline.store.receipts import Input
from pipeline.store.store import Location, Store

_LISTED = 5
_ANY_TIME = "2000-01-01T00:00:00.000Z"
_OF_A_RUN = (
    *("position", "problem", "implementation", "role", "parameters", "gpu", "status", "statistic"),
    *("latency_ns", "samples"),
)


@dataclass
class Inspection:
    origin: str
    format: str
    mapping_source: str | None = None  # "given", "proposed", or the name of a shipped mapping
    mapping: dict[str, Any] | None = None
    more_mappings: list[dict[str, Any]] = field(default_factory=list)  # for the rest of the file
    toml: str | None = None  # of them all
    questions: list[dict[str, Any]] = field(default_factory=list)
    fields: list[dict[str, Any]] = field(default_factory=list)
    run_count: int = 0
    runs: list[dict[str, Any]] = field(default_factory=list)  # the first few
    reject_count: int = 0
    rejects: list[dict[str, Any]] = field(default_factory=list)  # the first few
    warnings: list[str] = field(default_factory=list)
    error: str | None = None  # why ingestion would refuse it


def inspect(
    path: StrPath,
    store: Location,
    settings: Mapping[str, object],
    format: str | None,
    mapping: StrPath | None,
) -> Inspection:
    """Raises LedgerError if the file cannot be read, or has no rows that a mapping could name."""
    named = Path(path)
    if named.is_dir():
        raise UsageError(f"{named} is a folder. Name one file in it, or try kledger ingest --dry-run.")
    path = named.parent.resolve() / named.name
    options = Options.parse(settings, format, None, None, False).with_mapping(mapping, [(path, True)])
    try:
        source = SourceFile(str(path), path.name, path.parent.name, read_file(path))
        given = {**options.settings_above(path), **options.given, **options.mapping_for(path, is_data=True)}
        with Store.for_dry_run(store) as opened, blaming_the_file("results"):
            inputs = opened.survey().inputs if opened.exists() else []
            around = FolderSurroundings(path, opened, None, Upstream.among(inputs))
            precedents = Precedents(inputs).of(origin_of(path), given.get("collection"))
            return _inspect(source, {key: value for key, value in given.items() if value}, around, precedents)
    except InputError as error:
        raise LedgerError(f"{named}: {error}") from None


def _inspect(
    source: SourceFile, settings: dict[str, str], around: FolderSurroundings, precedents: Sequence[Precedent]
) -> Inspection:
    data = decompress(source.data or b"", in_proportion=True)
    facts = {MAPPING: settings[MAPPING]} if MAPPING in settings else {}
    plain = InputFile(source.name, data, Context.from_settings(settings, facts), precedents=precedents)
    reader = None if MAPPING in settings else recognise(plain)
    found = Inspection(source.origin, settings.get("format") or (reader or table).FORMAT)
    try:
        admitted, content, _ = admit(
            source, {**settings, "format": found.format}, around, precedents=precedents
        )
        if MAPPING in admitted.context.facts:
            for selected, grid in selecting.in_use(InputFile(source.name, data, admitted.context)):
                keys = {"parameters": [], "labels": {}, **msgspec.to_builtins(selected.fields)}
                keys = _with_unit(keys, selected, admitted.context.unit)
                _describe(found, selected.source, keys, mapping_toml(keys), grid)
            if not (reader or MAPPING in settings or "format" in settings):
                found.warnings.append(
                    "nothing shows that its times are kernels', so it is read only with this mapping."
                )
        _read(found, admitted, content)
    except selecting.Unanswered as error:
        found.error, found.questions = str(error), [each._asdict() for each in error.questions]
        for each in error.tables:
            _describe(
                found,
                selecting.PROPOSED,
                (each.mappings or [each.locating])[0],
                questions_toml(each),
                each.grid,
            )
    except InputError as error:
        if not found.toml:
            raise
        found.error = str(error)
    return found


def _with_unit(keys: dict[str, Any], selected: selecting.Selected, unit: str | None) -> dict[str, Any]:
    """So that the mapping needs no `--set unit=`."""
    for stated, timing in zip(keys["timing"], selected.fields.timing, strict=True):
        fields = [time.field for time in timing.times().values() if not time.unit]
        if Unit.parse(unit or "") and fields and selected.facts.units.keys().isdisjoint(fields):
            stated.setdefault("unit", unit)
    return keys


def _describe(found: Inspection, source: str, keys: dict[str, Any], toml: str, grid: Grid) -> None:
    """Adds one of the file's mappings."""
    if found.toml is None:
        found.mapping_source, found.mapping, found.toml = source, keys, toml
    else:
        found.more_mappings.append(keys)
        found.toml += f"\n\n{toml}"
    roles, listed = roles_of(keys, grid), {each["name"]: each["roles"] for each in found.fields}
    asked = {each["field"] for each in found.questions}
    for name in dict.fromkeys([*roles, *grid.outer_names]):
        own = ["?"] if name in asked else [role for role in roles.get(name, []) if role != "ignore"]
        if name in listed:
            listed[name] += [role for role in own if role not in listed[name]]
        elif (column := grid.column(name)) is not None:
            example = next(filter(None, column[:100].to_pylist()), "")
            found.fields.append(
                {"name": name, "roles": own, "example": HIDDEN if is_secret(name, example) else example[:200]}
            )


def _read(found: Inspection, source: Input, content: Content) -> None:
    context = replace(
        source.context, collection="inspected", observed_at=source.context.observed_at or _ANY_TIME
    )
    reading = read_one(replace(source, context=context), content)
    if reading.error:
        raise InputError(reading.error)
    for entries in reading.entries():
        rejects, runs = (
            entries.filter(pl.col("reject").is_not_null()),
            entries.filter(pl.col("reject").is_null()),
        )
        found.reject_count, found.run_count = found.reject_count + len(rejects), found.run_count + len(runs)
        found.rejects += (
            rejects.head(_LISTED - len(found.rejects))
            .select("position", reason="reject", message="message")
            .to_dicts()
        )
        found.runs += map(_run, runs.head(_LISTED - len(found.runs)).to_dicts())
    found.warnings += reading.warnings


def _run(entry: dict[str, Any]) -> dict[str, Any]:
    parameters = {**orjson.loads(entry["axes"] or "{}"), **orjson.loads(entry["parameters"] or "{}")}
    return {name: parameters if name == "parameters" else entry[name] for name in _OF_A_RUN}
