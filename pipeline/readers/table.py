"""Tables and JSON records, read by a mapping: delimited text, Markdown, JSON, Parquet, workbooks and logs."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec

from pipeline.errors import InputError
from pipeline.readers.file import MAPPING, InputFile, Surroundings
from pipeline.readers.kernelbench.problems import attach_modules
from pipeline.readers.plain_table.apply.entries import AppliedMapping
from pipeline.readers.plain_table.apply.kernelbench_rows import levels_in
from pipeline.readers.plain_table.look_up import locating, selecting
from pipeline.readers.plain_table.look_up.questions import COLUMN
from pipeline.readers.plain_table.look_up.shipped import shipped_for
from pipeline.readers.plain_table.mapping import values_of
from pipeline.records.entries import Entries

FORMAT = "table"
VERSION = 4
FALLBACK = True

_LARGEST_EXPLAINED = 8 * 2**20


def recognise(file: InputFile) -> bool:
    return shipped_for(file) is not None or locating.holds_results(file) or selecting.is_spoken_of(file)


def prepare(file: InputFile, around: Surroundings) -> InputFile:
    selected = selecting.select(file, around.folders)
    file = file.having(facts={MAPPING: msgspec.to_builtins(selected)})
    if not any(each.fields.problem_id for each in (selected, *selected.more)):
        return file
    stated = [file.context.level] if file.context.level else []
    for each, grid in selecting.in_use(file):
        for value in values_of(each.fields.level):
            stated += map(value.applied_to, grid.distinct(value.field)) if value.field else [str(value.text)]
    if not stated:
        raise InputError("its mapping has no level. Add that key, or pass --set level=1.", "level_missing")
    return attach_modules(file, around, sorted(levels_in(stated)))


def read(file: InputFile) -> Iterator[Entries]:
    used = selecting.in_use(file)
    file.read_as = " | ".join(filter(None, (selecting.read_as(each) for each, _ in used))) or None
    if not any(grid.size for _, grid in used):
        raise InputError("it has no rows.", "empty")
    for each, grid in used:
        for warning in (*each.warnings, *grid.warnings):
            file.warn(warning)
        if grid.size:
            yield from AppliedMapping(file, each.fields, each.facts, grid).entries()


def why_not(file: InputFile) -> str | None:
    """Why a file that looks like a table is not recognised as one of results, and what to do.

    Raises Unanswered for one that is named outright.
    """
    if not file.named and locating.quotes_results(file):
        return "A table in a document is read only if the file is named outright."
    if len(file.data) > _LARGEST_EXPLAINED:
        return "If it is a table of results, pass --format table."
    try:
        selecting.select(replace(file, warnings={}))
    except selecting.Unanswered as error:
        keys = {each.key for each in error.questions}
        if file.named and (
            "time" not in keys or COLUMN in keys
        ):  # else it has no figure that could be a time
            raise
        doubt = next(
            (each.doubt.partition(". ")[0] for each in error.questions if each.reason == "malformed"), ""
        )
        if "pattern" in keys:
            return "It has lines with times, which a pattern can read. Run kledger inspect on it."
        return f"As a table, {doubt or 'it has open questions'}. Run kledger inspect on it."
    except InputError:
        return None
    return "Nothing shows that its times are those of kernels. If they are, pass --format table."
