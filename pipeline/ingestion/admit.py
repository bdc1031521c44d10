"""Turns a file into an `Input`: finds its format and context, and gives it an id. Stores nothing."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from pipeline import readers
from pipeline.errors import REFUSAL_LENGTH, InputError
from pipeline.readers import blaming_the_file, kernelbench_upstream, table
from pipeline.readers.file import MAPPING, InputFile, Surroundings
from pipeline.readers.parsing import json_lines, json_text
from pipeline.readers.parsing.encoding import decompress, suffix_of
from pipeline.readers.plain_table.load.workbook_tables import is_workbook
from pipeline.records.canonical import canonical, digest_bytes
from pipeline.records.context import PAST_COMMIT, Context, collection_name
from pipeline.records.resource import storable
from pipeline.sources.source_file import SourceFile
from pipeline.store.blobs import Content
from pipeline.store.receipts import Input, Refusal

UNRECOGNISED = "unrecognised"

_NOT_STATED = ("facts", "observed_at", "time_assumed", "assumed_levels", "level_sizes", MAPPING)
_attachment_digest = lru_cache(maxsize=1024)(digest_bytes)  # thousands of inputs attach the same modules


class Admitted(NamedTuple):
    input: Input  # still without an id, and without a collection unless the settings or the reader name one
    content: Content
    spans: list[str]  # the collections of a file that holds several


def admit(
    file: SourceFile,
    settings: Mapping[str, str],
    around: Surroundings,
    *,
    named: bool = True,
    known_format: str | None = None,
    precedents: Sequence[tuple[str, Mapping[str, Any]]] = (),
) -> Admitted:
    """Chooses the file's reader, and lets it gather its context. Raises InputError."""
    named_format = settings.get(
        "format", table.FORMAT if MAPPING in settings else file.format or known_format
    )
    mapping = {MAPPING: settings[MAPPING]} if MAPPING in settings and named_format == table.FORMAT else {}
    context = Context.from_settings(settings, {**file.facts, **mapping})
    data = decompress(file.data or b"", in_proportion=True)
    read = InputFile(file.name, data, context, file.attachments, named=named, precedents=precedents)
    reader = readers.reader_for(named_format) if named_format else _recognise(read)
    with blaming_the_file(reader.FORMAT):
        read = gather(read, around) if (gather := getattr(reader, "gather", None)) else read
        read = prepare(read, around) if (prepare := getattr(reader, "prepare", None)) else read
        spans = split(read) if (split := getattr(reader, "collections", None)) else []
        context = (read.having(facts={"collections": len(spans)}) if len(spans) > 1 else read).context
        # Raises ValueError for a value that a receipt could not hold.
        canonical([msgspec.to_builtins(context), list(read.attachments)])
    source = Input("", file.digest, file.origin, file.name, reader.FORMAT, reader.VERSION, context)
    source = replace(source, settings=settings, attachments=attachment_digests(read.attachments))
    return Admitted(source, Content(file.data or b"", read.attachments), spans)


def attachment_digests(attachments: Mapping[str, bytes]) -> dict[str, str]:
    return {name: _attachment_digest(data) for name, data in attachments.items()}


def refuse(file: SourceFile, error: InputError) -> Input:
    """An input that only records why a file was refused. The file itself is not kept."""
    refusal = Refusal(error.reason, storable(str(error), REFUSAL_LENGTH))
    return identified(
        Input("", file.digest, file.origin, file.name, None, None, Context(), refusal=refusal),
        file.collection,
    )


def identified(source: Input, collection: str, after: str | None = None) -> Input:
    """The input with its collection and its id.

    `after` goes into the id, to tell this input from an earlier one that is otherwise equal.
    """
    collection, facts = collection_name(collection), source.context.facts
    # The id leaves out the upstream commit, so that a newer commit with the same file adds no input.
    identity: list[Any]
    if source.refusal:
        identity = [source.origin, source.digest, source.refusal.message]
    elif source.format == kernelbench_upstream.FORMAT:
        identity = [source.origin, source.digest, source.attachments, facts["changed"]]
    elif source.context.is_public:
        identity = [
            facts["repository"],
            source.digest,
            collection,
            *(facts[key] for key in ("path", PAST_COMMIT) if key in facts),
        ]
    else:
        identity = [source.origin, source.digest, collection, source.settings, stated_context(source.context)]
    input_id = digest_bytes(canonical([*identity, after] if after else identity)).removeprefix("sha256:")[:24]
    return replace(source, id=input_id, context=replace(source.context, collection=collection))


def stated_context(context: Context) -> dict[str, Any]:
    """The context without what depends on the day of ingestion, or on what the store held then."""
    flat = {**context.facts, **msgspec.to_builtins(context)}
    return {key: value for key, value in flat.items() if key not in _NOT_STATED}


def _recognise(file: InputFile) -> readers.Reader:
    with blaming_the_file("results"):
        if reader := readers.recognise(file):
            return reader
    # Say what is wrong with a damaged file, rather than that no reader knows it.
    # Parquet is binary when it is sound, and the table reader has already refused any that is not.
    text = "" if file.data.startswith(b"PAR1") or is_workbook(file.data) else file.text
    if suffix_of(file.name) == ".json" and not json_lines.is_whole(text.lstrip().partition("\n")[0]):
        json_text.parse(text)
    with blaming_the_file("results"):
        remedy = table.why_not(file) or "If it is one, pass --format."
    raise InputError(f"it is in none of the known formats. {remedy}", UNRECOGNISED)
