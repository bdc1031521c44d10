"""Where the rows of a file are, when no mapping says."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import msgspec
import numpy as np

from pipeline.errors import InputError, UsageError
from pipeline.readers.file import InputFile
from pipeline.readers.parsing import delimited, json_lines
from pipeline.readers.parsing.delimited import column_key
from pipeline.readers.parsing.encoding import is_document
from pipeline.readers.parsing.numbers import is_missing, looks_numeric
from pipeline.readers.plain_table.cells import FAILURE
from pipeline.readers.plain_table.load import containers
from pipeline.readers.plain_table.load.document_tables import (
    DocumentTable,
    by_header,
    numbers_of,
    places_of,
    tables_grid,
)
from pipeline.readers.plain_table.load.grid import MAX_COLUMNS, flat_name
from pipeline.readers.plain_table.load.json_rows import VALUE_FIELD, documents, flattened, json_grid, step
from pipeline.readers.plain_table.load.log_rows import LINE_WITH_A_TIME, lines_with_times, log_grid
from pipeline.readers.plain_table.load.parquet_rows import parquet_grid, parquet_names
from pipeline.readers.plain_table.load.splitting import split_fields
from pipeline.readers.plain_table.load.text_rows import delimited_grid, likely_header, with_brackets_whole
from pipeline.readers.plain_table.load.workbook_tables import is_workbook
from pipeline.readers.plain_table.look_up.questions import Answers, LookedUp, OpenQuestion
from pipeline.readers.plain_table.look_up.vocabulary import (
    WORDS,
    problem_of_file,
    role_of,
    show_kernel_timings,
    times_among,
    unit_in_name,
)
from pipeline.readers.plain_table.mapping import (
    BARE,
    TIME_KEYS,
    FileMapping,
    fields_in,
    parse_mapping,
    wrong_mapping,
)

# The settings that find rows, with the key of a mapping that each stands for.
SETTINGS = {
    "rows": "rows",
    "lists": "lists",
    "table": "table",
    "pattern": "pattern",
    "header": "columns",
    "split": "split",
}

# The ledger's own tables, and Google Benchmark's CSV, whose aggregates and ratios look like times.
_NOT_PLAIN = ({"run_digest"}, {"real_time", "cpu_time", "time_unit"})
_ITEMS_TO_JUDGE_BY = 50
_DEPTH_SEARCHED = 8
_ROWS_TO_FIND_A_FIGURE = 4
_ROWS_SEARCHED = 1000
_LINE_WITH_A_FIGURE = r"^(?P<line>.*\d.*)"
_AND_THE_PROBLEM = "If no field names the problem, add --set problem=NAME."
_FRACTION_FIRST = re.compile(r"~?\d+[.,]\d")  # as in `0.31 / 40.2`
_A_TIME = re.compile(r"\d[.,]\d+ ?(?:[nuµμm]?s|[nuµμm]?sec(?:onds?)?)\b")


class _Nested(NamedTuple):
    path: str
    names: list[str]


def holds_results(file: InputFile) -> bool:
    """Whether the names of its fields, or its own name beside a time, show a table of kernel timings."""
    if containers.is_parquet(file):
        return _are_of_results(list(map(flat_name, parquet_names(file.data))))
    if is_workbook(file.data):
        return file.named or any(_is_header(table.header.names) for table in containers.tables_of(file))
    if is_document(file.name):
        return file.named and quotes_results(file)
    if containers.is_json(file):
        if _are_of_results(list(map(flat_name, containers.first_record_names(file)))):
            return True
        try:
            nested = _nested_rows(roots := _roots(file))
            if problem_of_file(file.stem) and (
                nested or has_times(list(map(flat_name, _record_names(roots))))
            ):
                return True
            return any(show_kernel_timings(each.names) for each in nested)
        except InputError:
            return False
    if (header := delimited.find_header(file.head, _is_header)) is None:
        if problem_of_file(file.stem) and not containers.is_log(file):
            return any(has_times(line.names) for line in islice(delimited.possible_headers(file.head), 1))
        return "---" in file.head and any(
            _is_header(each.header.names) for each in _tables_in(file) if each.is_ruled
        )
    # A sentence can read as a header, but more sentences follow it.
    below = "".join(file.head.splitlines()[header.line :]).strip()
    figures = re.search(rf"\d|{re.escape(header.delimiter) * 2}", below)  # a failed row's cell is empty
    return bool(not below or (header.delimiter in below and figures)) and _are_of_results(header.names)


def quotes_results(file: InputFile) -> bool:
    return "|" in file.head and any(_is_header(table.header.names) for table in containers.tables_of(file))


def locate_rows(file: InputFile, located: FileMapping | None, answers: Answers) -> list[LookedUp]:
    """Each of its tables, with the keys that find it. Raises InputError if it has none."""
    located = _with_settings(located or FileMapping(), answers)
    split, located = located.split, msgspec.structs.replace(located, split={})
    keys = {key: value for key, value in located.locating().items() if value and key != "files"}
    if containers.is_parquet(file):
        found = [LookedUp(parquet_grid(file))]
    elif tables := _tables_in(file, located):
        found = _in_document(
            containers.numbered_tables(tables, located) if located.table else tables, located
        )
    elif keys.keys() == {"lists"}:
        found = [_in_json(file)]
        located = msgspec.structs.replace(located, rows=found[0].locating.get("rows"))
        found[0].grid = containers.mapped_grid(file, located, [], None)
        found[0].locating |= keys
    elif keys:
        grid = containers.mapped_grid(file, located, [], None)
        # The path names the list of rows, and not its items.
        if grid.names == [VALUE_FIELD] and grid.matches(VALUE_FIELD, r"^\[\{").all():
            keys["rows"] += "[*]"
            grid = containers.mapped_grid(file, parse_mapping(keys), [], None)
        found = [LookedUp(grid, keys)]
    else:
        found = [_in_json(file) if containers.is_json(file) else _in_text(file)]
    if not any(each.grid.size for each in found):
        raise InputError("it has no rows.", "empty")
    if (
        len(found) == 1
        and len(faults := found[0].grid.faults) == found[0].grid.size
        and not found[0].grid.names
    ):
        if containers.is_log(file) and lines_with_times(file.head):  # such as printed Python dicts
            return [_in_log(file.text)]
        raise InputError(f"{faults[0]}.", "malformed")
    for each in found:
        each.grid.stem = file.stem
    for name, template in split.items():
        # Of a document's tables, only some may have the field.
        for each in [each for each in found if each.grid.find(name)] or found:
            split_fields(each.grid, {name: template})
            each.locating.setdefault("split", {})[name] = template
    return [each for each in found if each.grid.size]


def check_for_another_table(found: LookedUp) -> None:
    """Raises InputError at a second header, whose rows would be read under the first one's names."""
    grid = found.grid
    times = [
        name
        for keys in found.mappings
        for key, name in fields_in(keys)
        if key.removeprefix("timing.") in TIME_KEYS
    ]
    if not times or grid.header_line is None:
        return
    suspects = np.flatnonzero(~grid.matches(times[0], r"^[-+.,]*\d")[:-1])
    for row, record in islice(grid.records(suspects, grid.names), _ROWS_SEARCHED):
        words = {name: cell for name, cell in record.items() if not is_missing(cell)}
        if row == 0 or len(words) < 2 or any(map(looks_numeric, words.values())):
            continue
        ((_, below),) = grid.records(np.array([row + 1]), grid.names)
        over_figures = [
            cell for name, cell in words.items() if looks_numeric(below[name]) and not FAILURE.search(cell)
        ]
        if len(set(over_figures)) > 1 or any(role_of(cell) in (BARE, "metric") for cell in over_figures):
            raise InputError(
                f"{grid.position(row)} is the header of another table. Save each as a file of its own, "
                "or the sheet as a workbook.",
                "malformed",
            )


def has_times(names: list[str]) -> bool:
    return any(each.unit or len(names) > 1 for each in times_among(names[:MAX_COLUMNS]))


def _tables_in(file: InputFile, located: FileMapping | None = None) -> list[DocumentTable]:
    """A rule of dashes is common in logs, so a table that has one counts only if it has times."""
    tables = containers.tables_of(file, located)
    if located and located.table:
        return tables
    return [each for each in tables if not each.is_ruled or _shows_times(each)]


def _shows_times(table: DocumentTable) -> bool:
    if table.is_ruled and any(map(_A_TIME.search, table.header.names)):  # a row that stands above a rule
        return False
    return has_times(table.header.names) or any(
        _A_TIME.search(cell) for _, row in table.rows[:5] for cell in row
    )


def _with_settings(located: FileMapping, answers: Answers) -> FileMapping:
    keys: dict[str, Any] = {
        key: answers.settings[name] for name, key in SETTINGS.items() if name in answers.settings
    }
    for key in keys.keys() & {"columns", "lists"}:
        keys[key] = [name.strip() for name in next(csv.reader([keys[key]]))]
    if "split" in keys:
        keys["split"] = dict([keys["split"].partition(":")[::2]])
    if "table" in keys:
        keys["table"] = list(map(int, keys["table"].split(",")))
    try:
        return parse_mapping(keys | msgspec.to_builtins(located)) if keys else located
    except UsageError as error:
        raise wrong_mapping(str(error)) from None


def _are_of_results(names: list[str]) -> bool:
    keys = set(map(column_key, names))
    return not any(marks <= keys for marks in _NOT_PLAIN) and _is_header(names)


def _is_header(names: list[str]) -> bool:
    return (
        1 < len(names) <= MAX_COLUMNS and not any(map(_A_TIME.search, names)) and show_kernel_timings(names)
    )


def _holds_figures(cells: list[str]) -> bool:
    return any(looks_numeric(re.sub(r" ?[nuµμm]?s$", "", cell)) for cell in cells)


def _in_text(file: InputFile) -> LookedUp:
    text = next(file.pieces())
    named = delimited.find_header(text, _is_header) or delimited.find_header(
        text,
        lambda names: has_times(names) and not (_holds_figures(names) or any(map(_A_TIME.search, names))),
    )
    if named and (_is_header(named.names) or not containers.is_log(file) or _heads_figures(text, named)):
        return LookedUp(delimited_grid(file, with_brackets_whole(file, named)))
    header = likely_header(text) or _lone_column(text)
    if named or ((header is None or _is_prose(text, header)) and lines_with_times(file.head)):
        return _in_log(file.text)
    if header is None:
        raise delimited.no_header("a column of times, such as mean_ms")
    # A header such as `kernel,512,1024` holds figures too.
    if not _holds_figures(header.names) or any(
        role_of(name) in ("problem", "kernel", "implementation") for name in header.names
    ):
        return LookedUp(delimited_grid(file, header))
    names = [f"column_{number}" for number in range(1, len(header.names) + 1)]
    doubt = (
        f"its header is missing: line {header.line} already holds figures. "
        f"Name its {len(names)} columns in order, "
        "as in --set header=kernel,n,time_ms. " + _AND_THE_PROBLEM
    )
    grid = delimited_grid(file, header._replace(line=0, names=names))
    return LookedUp(grid, questions=[OpenQuestion("header", doubt, reason="malformed")])


def _heads_figures(text: str, header: delimited.Header) -> bool:
    """Whether one of the next lines is a row of its width, with a figure in it."""
    lines = islice(delimited.lines_of(text), header.line, header.line + _ROWS_TO_FIND_A_FIGURE)
    rows = (delimited.split_line(line, header.delimiter) for line in lines)
    return any(len(cells) == len(header.names) and _holds_figures(cells) for cells in rows)


def _lone_column(text: str) -> delimited.Header | None:
    """The first line, if the file holds one figure a line."""
    lines = list(delimited.possible_headers(text))
    return lines[0] if lines and all(len(e.names) == 1 and _holds_figures(e.names) for e in lines) else None


def _is_prose(text: str, header: delimited.Header) -> bool:
    """Whether most lines are not as wide as the header, or it has a time amid words."""
    widths = [len(line.names) for line in delimited.possible_headers(text, header.delimiter)]
    amid_words = any(_A_TIME.search(name) and not _holds_figures([name]) for name in header.names)
    is_alone = len(widths) == 1 and any(map(_A_TIME.search, header.names))
    return amid_words or is_alone or 2 * widths.count(len(header.names)) < len(widths)


def _in_log(text: str) -> LookedUp:
    grid = log_grid(text, LINE_WITH_A_TIME if lines_with_times(text) else _LINE_WITH_A_FIGURE)
    doubt = (
        f"it is no table, but {grid.position(0)} holds a time. "
        "Give a regular expression for one result, with a "
        "named group for each field, as in "
        r"--set 'pattern=(?P<kernel>\w+) n=(?P<n>\d+): (?P<time_ms>\S+) ms'. "
        "Name the groups as columns are named (op, impl, status), and any other parameter param_NAME. "
        "A group such as _n, in an alternative of its own, is a heading for the rows below it. "
        f"{_AND_THE_PROBLEM} If the same work is timed more than once, add --set statistic=sample (or mean)."
    )
    return LookedUp(grid, questions=[OpenQuestion("pattern", doubt, reason="malformed")])


def _in_document(tables: list[DocumentTable], located: FileMapping) -> list[LookedUp]:
    """The tables that hold times, by their names or their cells. If none does, all of them."""
    timed = [table for table in tables if located.table or _shows_times(table)] or tables
    is_alone = len(tables) == 1 and not (located.table or tables[0].is_ruled)
    found = [
        LookedUp(tables_grid(alike), {} if is_alone else {"table": numbers_of(alike)})
        for alike in by_header(timed)
    ]
    if others := [each for each in tables if each not in timed and _has_a_figure(each)]:
        found[0].warnings.append(
            f"these tables have figures but name no time, and are not read: {places_of(others)}."
        )
    return found


def _has_a_figure(table: DocumentTable) -> bool:
    return any(_holds_figures(row) or any(map(_FRACTION_FIRST.match, row)) for _, row in table.rows)


def _in_json(file: InputFile) -> LookedUp:
    nested = sorted(_nested_rows(roots := _roots(file)), key=lambda each: not show_kernel_timings(each.names))
    lists = {each.path.replace("[*]", "") for each in nested}  # a list of rows is no time, whatever its name
    own = [
        flat_name(name)
        for name in _record_names(roots)
        if f"$.{name}" not in lists and not _is_of_the_machine(name)
    ]
    if not nested and not times_among(own) and len(roots) == 1:  # the user will say which fields are times
        nested = list(_lists_of_objects(roots[0], "$", _DEPTH_SEARCHED))
    if not nested or _outranks(own, nested[0]):
        found, others = LookedUp(json_grid(file, None)), [each for each in nested if each.path.endswith("]")]
    else:
        found, others = LookedUp(json_grid(file, nested[0].path), {"rows": nested[0].path}), nested[1:]
    if others:
        first = found.locating.get("rows", "$[*]" if file.head.lstrip().startswith("[") else "$")
        # An answer about `@key` or `^.n` holds for both paths only if their rows lie equally deep.
        both = (
            f", or --set 'rows={first} | {others[0].path}' for both."
            if first.count(".*") == others[0].path.count(".*")
            else ". To read several, write a mapping for each."
        )
        doubt = (
            f"it may have more times under {', '.join(each.path for each in others[:10])}. "
            f"Say where its rows are, as in --set 'rows={first}'{both}"
        )
        found.questions.append(OpenQuestion("rows", doubt))
    return found


def _lists_of_objects(value: Any, path: str, depth: int) -> Iterator[_Nested]:
    for key, inner in value.items() if isinstance(value, dict) and depth else ():
        if isinstance(inner, list) and (names := _names(inner[:_ITEMS_TO_JUDGE_BY])):
            yield _Nested(f"{path}{step(key)}[*]", names)
        yield from _lists_of_objects(inner, path + step(key), depth - 1)


def _is_of_the_machine(name: str) -> bool:
    """Such as `env.time`, which is a time of day."""
    return name.partition(".")[0].lower() in WORDS["json.machine"] and not unit_in_name(name)


def _record_names(roots: list[Any]) -> list[str]:
    records = [
        each for root in roots for each in (root if isinstance(root, list) else [root])[:_ITEMS_TO_JUDGE_BY]
    ]
    return list({name: None for each in records if isinstance(each, dict) for name, _ in flattened(each)})


def _outranks(own: list[str], nested: _Nested) -> bool:
    """Whether the file's own records, which have these fields, are likelier to be its rows."""
    has_own_time = any(not each.subject for each in times_among(own))
    if show_kernel_timings(own):
        is_of_a_document = not nested.path.startswith("$[*]") and any(
            not each.subject for each in times_among(nested.names)
        )
        return has_own_time or not (nested.path.endswith(".*") or is_of_a_document)
    return has_own_time and not show_kernel_timings(nested.names)


def _roots(file: InputFile) -> list[Any]:
    """The document, or the first of the JSON lines."""
    first_lines = file.head.split("\n", _ITEMS_TO_JUDGE_BY)[:-1]
    is_lines = len(first_lines) > 1 and all(
        line[:1] == "{" and json_lines.is_whole(line) for line in first_lines
    )
    values = json_lines.values("\n".join(first_lines)) if is_lines else documents(file)
    return [value for _, value in values if not isinstance(value, json_lines.BadLine)][:_ITEMS_TO_JUDGE_BY]


def _nested_rows(roots: list[Any]) -> list[_Nested]:
    """The lists and maps of objects with times in them, other than the file's own records."""
    # The lines of JSON lines are records, so an object in one is a part of it.
    found = _search(roots, "$", 0, maps=len(roots) == 1)
    return [nested for nested in found if nested.path != "$[*]"]


def _search(values: list[Any], path: str, depth: int, *, maps: bool) -> Iterator[_Nested]:
    """`values` are some of what `path` selects. With `maps`, an object of like objects is a set of rows."""
    if depth > _DEPTH_SEARCHED:
        return
    objects = [value for value in values if isinstance(value, dict)]
    if items := [item for value in values if isinstance(value, list) for item in value[:_ITEMS_TO_JUDGE_BY]]:
        times = times_among(names := _names(items))
        yield from [_Nested(f"{path}[*]", names)] * bool(times)
        yield from _search(items[:_ITEMS_TO_JUDGE_BY], f"{path}[*]", depth + 1, maps=maps and not times)
    if objects and maps and all(map(_is_map, objects)):
        members = [item for value in objects for item in value.values()][:_ITEMS_TO_JUDGE_BY]
        deeper = list(_search(members, f"{path}.*", depth + 1, maps=True))
        times = times_among(names := _names(members))
        own_times = any(not each.subject for each in times)
        yield from ([_Nested(f"{path}.*", names)] if own_times or (times and not deeper) else deeper)
        return
    for key in list({key: None for value in objects for key in value})[:MAX_COLUMNS]:
        inner = [value[key] for value in objects if isinstance(value.get(key), dict | list)]
        yield from _search(inner, path + step(key), depth + 1, maps=maps) if inner else ()


def _is_map(value: dict[str, Any]) -> bool:
    """Whether its keys are names of things, as they hold values of one shape."""
    members = [item[0] if isinstance(item, list) and item else item for item in value.values() if item]
    if len(members) < 2 or not all(isinstance(item, dict) for item in members):
        return False
    if len({type(item) for item in value.values() if item}) > 1:  # a header beside a list of rows
        return False
    shared = Counter(key for item in members for key in item).most_common(1)
    nests = all(isinstance(inner, dict) for item in members for inner in item.values())
    return nests or (bool(shared) and 2 * shared[0][1] > len(members))


def _names(records: list[Any]) -> list[str]:
    names = {
        flat_name(name): None for each in records if isinstance(each, dict) for name, _ in flattened(each)
    }
    return list(names)[:MAX_COLUMNS]
