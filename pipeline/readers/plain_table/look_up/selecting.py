"""Which mappings a file is read by: the user's, a shipped one, its collection's or the vocabulary's."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.readers.file import MAPPING, InputFile
from pipeline.readers.parsing.delimited import column_key
from pipeline.readers.plain_table.load.containers import is_log, mapped_grid, numbered_tables, tables_of
from pipeline.readers.plain_table.load.document_tables import (
    HEADING_FIELD,
    DocumentTable,
    by_header,
    numbers_of,
    places_of,
)
from pipeline.readers.plain_table.load.grid import FILE_FIELD, Grid
from pipeline.readers.plain_table.look_up import locating
from pipeline.readers.plain_table.look_up.field_facts import facts_of
from pipeline.readers.plain_table.look_up.questions import Answers, LookedUp, refusal, shift_doubt
from pipeline.readers.plain_table.look_up.roles import look_up
from pipeline.readers.plain_table.look_up.shipped import fit_shipped, shipped_for
from pipeline.readers.plain_table.look_up.wildcards import fit, for_each_column
from pipeline.readers.plain_table.mapping import (
    FieldFacts,
    FieldOrText,
    FileMapping,
    fields_of,
    named_fields,
    values_of,
    wrong_mapping,
)
from pipeline.records.context import word_meanings

GIVEN, PROPOSED = "given", "proposed"

_ANSWERING = ("problem", "statistic", *locating.SETTINGS)
_NAMES_TOLD = 12


class Selected(Struct, frozen=True, omit_defaults=True):
    """What a receipt keeps, so that no later vocabulary changes how the file is read."""

    source: str  # GIVEN, PROPOSED, or the name of a shipped mapping
    fields: FileMapping  # fitted to the file
    header_line: int | None = None
    warnings: list[str] = []
    more: "list[Selected]" = []  # for its other tables, lists or columns
    facts: FieldFacts = FieldFacts()
    header: list[str] = []  # the keys of the table's fields
    answers: Answers = Answers()
    # Store format 2 made this mapping. Its collection keeps it, so that its series go on.
    is_inherited: bool = False


class Unanswered(InputError):
    def __init__(self, tables: Sequence[LookedUp]) -> None:
        self.tables = tables
        self.questions = list({each[:3]: each for table in tables for each in table.questions}.values())
        numbered = [_numbers_and_heading(each) for each in tables if "table" in each.locating]
        hint = f"Its tables with times are {'; '.join(numbered)}. --set table=N,M reads only those."
        error = refusal(self.questions, [hint] * (len(numbered) > 1))
        super().__init__(str(error), error.reason)


def _numbers_and_heading(found: LookedUp) -> str:
    numbers = str(found.locating["table"]).strip("[]").replace(" ", "")
    heading = next(iter(found.grid.distinct(HEADING_FIELD)), "")
    return f"{numbers} ({heading:.40})" if heading else numbers


def select(file: InputFile, folders: Sequence[str] = ()) -> Selected:
    """Raises InputError for a mapping that does not fit, and Unanswered for open questions."""
    if given := given_mappings(file):
        first, *more = _of_given(file, given, folders)
    elif shipped := shipped_for(file):
        found = LookedUp(grid := grid_for(file, shipped.mapping))
        found.answers = _answers(file, grid)
        if inherited := _inherited(file, grid):
            return inherited
        mapping = fit_shipped(shipped, found, file.warn)
        if found.questions:
            raise Unanswered([found])
        return _selected(file, shipped.name, mapping, found)
    else:
        first, *more = _looked_up(file, None, folders)
    return replace(first, more=[*first.more, *more])


def is_spoken_of(file: InputFile) -> bool:
    """Whether answers, given now or for an earlier file of its collection, are about this file."""
    if not (file.precedents or file.context.columns or _answers(file, None).settings.keys() - {"statistic"}):
        return False
    if file.named and file.context.columns:
        return True
    with suppress(InputError):
        for found in locating.locate_rows(file, None, _answers(file, None)):
            answers, grid = _answers(file, found.grid), found.grid
            if _inherited(file, grid) or any(
                answers.role_of(name, grid.key(name), is_open=False) for name in grid.names
            ):
                return True
            may_be_results = locating.has_times(grid.names) and (
                not is_log(file) or "pattern" in answers.settings
            )
            if answers.settings.keys() - {"statistic"} and (file.named or may_be_results):
                return True
    return False


def given_mappings(file: InputFile) -> list[FileMapping]:
    """The user's own mappings. Until a file is admitted, its facts hold them as JSON."""
    given = msgspec.json.decode(file.context.facts.get(MAPPING) or "[]")
    return msgspec.convert(given if isinstance(given, list) else [given], list[FileMapping])


def in_use(file: InputFile) -> list[tuple[Selected, Grid]]:
    """Each mapping that an admitted file is read by, with its rows."""
    first = msgspec.convert(file.context.facts[MAPPING], Selected)
    grids: dict[str, Grid] = {}
    used = []
    for each in (first, *first.more):
        if (place := repr((each.fields.locating(), each.header_line))) not in grids:
            grids[place] = grid_for(file, each.fields, each.header_line)
        used.append((each, grids[place]))
    return used


def grid_for(file: InputFile, mapping: FileMapping, header_line: int | None = None) -> Grid:
    return mapped_grid(file, mapping, [name for _, name in named_fields(mapping)], header_line)


def header_of(grid: Grid) -> list[str]:
    return sorted(set(map(grid.key, grid.names)))


def read_as(selected: Selected) -> str | None:
    """One line on what was taken for what. None for the user's own mapping."""
    if selected.source == GIVEN:
        return None
    mapping = selected.fields
    code = [mapping.implementation, *(timing.implementation for timing in mapping.timing)]
    problem = [*values_of(mapping.problem_id), *values_of(mapping.problem)]
    taken = {
        "time": [str(time.field) for timing in mapping.timing for time in timing.times().values()],
        "problem": [v.field or str(v.text) for v in problem if v.field != FILE_FIELD] or ["the file's name"],
        "implementation": [value.field or str(value.text) for each in code for value in values_of(each)],
        "parameters": [*mapping.parameters, *("part" for timing in mapping.timing if timing.part)],
    }
    if selected.source == PROPOSED:
        others = {
            "count of samples or calls": [
                name for each in mapping.timing for name in filter(None, [each.samples or each.calls])
            ],
            "precision": mapping.precision,
            "gpu": mapping.gpu,
            "labels": fields_of(list(mapping.labels.values())),
            "verdict": mapping.passed,
            "metrics": list(mapping.metrics or ()),
            "details": mapping.details,
            "not read": mapping.ignore,
        }
        for role, names in ((role, fields_of(each)) for role, each in others.items() if each):
            taken[role] = names[:_NAMES_TOLD] + [f"{len(names) - _NAMES_TOLD:,} more"] * (
                len(names) > _NAMES_TOLD
            )
    roles = "; ".join(f"{role}: {', '.join(dict.fromkeys(names)) or 'none'}" for role, names in taken.items())
    return roles if selected.source == PROPOSED else f"{selected.source}; {roles}"


def _answers(file: InputFile, grid: Grid | None, located: FileMapping | None = None) -> Answers:
    """The answers given now, and then those that its collection has for the same fields.

    A problem or a path of rows holds only for a file of the same name, less its dates and numbers.
    """
    columns: dict[str, str] = {}
    settings: dict[str, str] = {}
    statuses: dict[str, str] = {}
    for name, earlier in _precedents(file):
        fits = grid is not None and set(earlier.header) <= set(header_of(grid))
        if fits:
            columns |= earlier.answers.columns
            statuses |= earlier.answers.statuses
        if _without_numbers(name) == _without_numbers(file.name) and (fits or grid is None):
            settings |= earlier.answers.settings
    context = file.context
    given = dict.fromkeys(filter(None, (context.ignore or "").split(",")), "ignore") | dict(context.columns)
    settings |= {key: value for key in _ANSWERING if (value := getattr(context, key))}
    if located:
        given |= located.roles
        statuses |= located.statuses
        settings |= {"statistic": located.statistic} if located.statistic else {}
        if texts := [value.text for value in values_of(located.problem) if value.text]:
            settings["problem"] = " ".join(texts)
        given |= dict.fromkeys(fields_of(located.problem), "problem")
    # The first answer that names a field counts.
    columns = given | {name: role for name, role in columns.items() if name not in given}
    return Answers(columns, settings, statuses | word_meanings(context.statuses))


def _precedents(file: InputFile) -> Iterator[tuple[str, Selected]]:
    for name, stored in file.precedents:
        first = msgspec.convert(stored, Selected)
        yield from ((name, each) for each in (first, *first.more))


def _without_numbers(name: str) -> str:
    return re.sub(r"(?<![a-z\d])(\d+|\d{8}t\d+z?)(_|$)", "", column_key(name))


def _inherited(file: InputFile, grid: Grid) -> Selected | None:
    """The mapping of store format 2 that the collection has for these fields, if no answer is new."""
    if file.context.columns or file.context.problem:
        return None
    last = [each for _, each in _precedents(file) if each.header == header_of(grid)][-1:]
    if not last or not last[0].is_inherited or last[0].answers.columns != _answers(file, None).columns:
        return None
    with suppress(InputError):
        mapping = fit(last[0].fields, grid, file.warn)
        mapping = replace(mapping, statuses=mapping.statuses | word_meanings(file.context.statuses))
        return replace(
            last[0], fields=mapping, header_line=grid.header_line, more=[], facts=facts_of(mapping, grid)
        )
    return None


def _looked_up(file: InputFile, located: FileMapping | None, folders: Sequence[str]) -> list[Selected]:
    tables = locating.locate_rows(file, located, _answers(file, None, located))
    is_one_of_several = len(tables) > 1 or isinstance(tables[0].locating.get("table"), list)
    selected = []
    for found in tables:
        if not located and (inherited := _inherited(file, found.grid)):
            return [inherited]
        found.answers, found.folders = _answers(file, found.grid, located), folders
        if all(each.key not in ("header", "pattern") for each in found.questions):  # roles go by names
            look_up(
                found, located.unit if located else None, file.context, is_one_of_several=is_one_of_several
            )
            locating.check_for_another_table(found)
    if any(found.questions for found in tables):
        raise Unanswered(tables)
    for found in tables:
        selected += [
            _selected(file, PROPOSED, msgspec.convert(keys, FileMapping), found) for keys in found.mappings
        ]
    if file.named:
        names = [
            (name, each.grid.key(name))
            for each in tables
            for name in (*each.grid.names, *each.grid.outer_names)
        ]
        if unused := _answers(file, None, located).unused([*names, (FILE_FIELD, ""), ("@unnamed", "")]):
            selected[0].warnings.append(f"it has no column {', '.join(unused)}, so that answer is not used.")
    return selected


def _selected(file: InputFile, source: str, mapping: FileMapping, found: LookedUp) -> Selected:
    grid, warnings = found.grid, list(found.warnings)
    if said := found.answers.settings.get("problem"):
        if set(fields_of(mapping.problem)) <= {FILE_FIELD} and not any(
            v.text for v in values_of(mapping.problem)
        ):
            mapping = replace(mapping, problem=FieldOrText(text=said))
        elif file.context.problem and fields_of(mapping.problem):
            warnings.append(f"problem={said} is not applied to rows that state their own.")
    mapping = replace(mapping, statuses=mapping.statuses | found.answers.statuses)
    facts = facts_of(mapping, grid, merges_repeats=found.merges_repeats)
    return Selected(source, mapping, grid.header_line, warnings, [], facts, header_of(grid), found.answers)


def _of_given(file: InputFile, mappings: list[FileMapping], folders: Sequence[str]) -> list[Selected]:
    """In a document, a mapping with no `table` takes those that it fits and that no other has taken."""
    selected: list[Selected] = []
    taken = {number for mapping in mappings for number in mapping.table_numbers()}
    unread: list[DocumentTable] = []
    for number, mapping in enumerate(mappings, 1):
        with _naming_the_mapping(number if len(mappings) > 1 else None):
            tables = tables_of(file, mapping)
            if not mapping.timing:
                selected += _looked_up(file, mapping, folders)
            elif tables and mapping.table:
                for alike in by_header(numbered_tables(tables, mapping)):
                    selected += _fitted(file, replace(mapping, table=numbers_of(alike)))
            elif tables:
                selected += _of_tables_that_fit(file, mapping, [t for t in tables if t.number not in taken])
                taken.update(table for each in selected for table in each.fields.table_numbers())
                unread = [table for table in tables if table.number not in taken]
            else:
                selected += _fitted(file, mapping)
    if unread:
        selected[0].warnings.append(
            f"no mapping fits these tables, so they are not read: {places_of(unread)}."
        )
    return selected


def _of_tables_that_fit(file: InputFile, mapping: FileMapping, tables: list[DocumentTable]) -> list[Selected]:
    selected: list[Selected] = []
    for alike in by_header(tables):
        with suppress(InputError):
            selected += _fitted(file, replace(mapping, table=numbers_of(alike)))
    if not selected:
        _fitted(file, mapping)  # names the field that the likeliest table lacks
        raise wrong_mapping("other mappings take every table that the mapping fits. Give it a key table.")
    return selected


def _fitted(file: InputFile, mapping: FileMapping) -> list[Selected]:
    grid, selected = grid_for(file, mapping), []
    settings = {"problem": file.context.problem} if file.context.problem else {}
    said = Answers(settings=settings, statuses=word_meanings(file.context.statuses))
    for each in for_each_column(mapping, grid):
        found = LookedUp(grid, warnings=[shift_doubt(grid)] if grid.unreached else [], answers=said)
        found.mappings = [msgspec.to_builtins(fitted := fit(each, grid, found.warnings.append))]
        locating.check_for_another_table(found)
        selected.append(replace(_selected(file, GIVEN, fitted, found), answers=Answers()))
    return selected


@contextmanager
def _naming_the_mapping(number: int | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if number is None or isinstance(error, Unanswered):
            raise
        raise InputError(f"mapping {number}: {error}", error.reason) from None
