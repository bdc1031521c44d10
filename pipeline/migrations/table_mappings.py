"""Gives each stored table a mapping that leaves nothing to be looked up when it is read again."""

from contextlib import suppress

import msgspec
from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.readers import blaming_the_file, table
from pipeline.readers.file import MAPPING, InputFile
from pipeline.readers.parsing.encoding import decompress
from pipeline.readers.plain_table.load.grid import FILE_FIELD
from pipeline.readers.plain_table.look_up import selecting
from pipeline.readers.plain_table.look_up.field_facts import facts_of
from pipeline.readers.plain_table.look_up.questions import Answers
from pipeline.readers.plain_table.look_up.selecting import GIVEN, Selected, Unanswered
from pipeline.readers.plain_table.look_up.vocabulary import role_of, time_name
from pipeline.readers.plain_table.look_up.wildcards import fit
from pipeline.readers.plain_table.mapping import BARE, FileMapping, fields_of
from pipeline.records.observation import UNCHECKED
from pipeline.store.receipts import Input
from pipeline.store.store import Store


def with_mapping(store: Store, source: Input) -> Input:
    if source.format != table.FORMAT or "header" in source.context.facts.get(MAPPING, ()):
        return source
    content = store.blobs.content_of(source)
    with suppress(InputError), blaming_the_file(table.FORMAT):
        file = InputFile(source.name, decompress(content.data), source.context)
        if MAPPING not in source.context.facts:
            file.having(facts={MAPPING: msgspec.to_builtins(_of_format_1(file))})
        ignored = Answers(dict.fromkeys(filter(None, (source.context.ignore or "").split(",")), "ignore"))
        first, *more = (
            replace(
                each,
                fields=(mapping := _lenient(fit(each.fields, grid, file.warn))),
                facts=facts_of(mapping, grid),
                header=selecting.header_of(grid),
                answers=ignored,
                is_inherited=each.source != GIVEN,
                more=[],
            )
            for each, grid in selecting.in_use(file)
        )
        facts = {**source.context.facts, MAPPING: msgspec.to_builtins(replace(first, more=more))}
        return replace(source, context=replace(source.context, facts=facts))
    return source


def _lenient(mapping: FileMapping) -> FileMapping:
    """Earlier formats stored a row with an unknown verdict as an unchecked run."""
    return replace(mapping, statuses={"*": UNCHECKED} | mapping.statuses)


def _of_format_1(file: InputFile) -> Selected:
    """That format kept no mapping. Each question gets the answer that its reader assumed."""
    context = replace(file.context, statuses=f"*:{UNCHECKED}")
    try:
        selecting.select(InputFile(file.name, file.data, context))
    except Unanswered as error:
        keys = {each.key for each in error.questions}
        columns = {each.field: _assumed_role(each.field) for each in error.questions if each.field}
        columns |= {"*": "parameter"} | ({FILE_FIELD: "problem"} if "problem" in keys else {})
        statistic = context.statistic or ("sample" if "statistic" in keys else None)
        context = replace(context, columns=columns, statistic=statistic)
    if details := fields_of(selecting.select(InputFile(file.name, file.data, context)).fields.details):
        context = replace(context, columns={**context.columns, **dict.fromkeys(details, "parameter")})
    return selecting.select(InputFile(file.name, file.data, context))


def _assumed_role(field: str) -> str:
    if role_of(field) != BARE or not (named := time_name(field)):
        return "parameter"
    return "implementation" if named.subject else BARE
