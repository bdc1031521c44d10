"""The mappings that come with Kernel Ledger, and the files that each is for."""

import re
import tomllib
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.readers.file import InputFile
from pipeline.readers.parsing import delimited
from pipeline.readers.plain_table.load import containers
from pipeline.readers.plain_table.load.document_tables import DocumentTable
from pipeline.readers.plain_table.load.grid import letters_of
from pipeline.readers.plain_table.look_up.fields import IGNORE, TableField, fields_of_table
from pipeline.readers.plain_table.look_up.questions import LookedUp
from pipeline.readers.plain_table.look_up.wildcards import fit
from pipeline.readers.plain_table.mapping import FileMapping, fields_of, parse_mapping, values_of

# Columns that people add to a tool's own.
_ADDED = {"gpu": "gpu", "notes": ["notes", "remarks", "comment"]}
_GROUPED = re.compile(r"\d{1,3}(\.\d{3})*")  # a whole number, where the decimal mark is a comma
_ADDRESS = " at 0x[0-9a-fA-F]+>"


class Shipped(NamedTuple):
    name: str
    header: list[str]
    delimiter: str | None
    first: list[str]
    others: list[str]
    case_id: str | None
    mapping: FileMapping


@cache
def shipped_mappings() -> list[Shipped]:
    listed = tomllib.loads(files(__package__).joinpath("shipped.toml").read_text("utf-8"))["mapping"]
    return [
        Shipped(
            keys.pop("name"),
            keys.pop("header", []),
            keys.pop("written_with", None),
            keys.pop("first", ["*"]),
            keys.pop("others", ["*"]),
            keys.pop("case_id", None),
            parse_mapping(_ADDED | keys),
        )
        for keys in listed
    ]


def shipped_for(file: InputFile) -> Shipped | None:
    if containers.is_parquet(file) or containers.is_markdown(file):
        return None
    if containers.is_json(file):
        of_json = (each for each in shipped_mappings() if each.mapping.rows)
        return next((each for each in of_json if all(f'"{key}"' in file.head for key in each.header)), None)
    of_text = [each for each in shipped_mappings() if not each.mapping.rows]
    for line in delimited.possible_headers(file.head):
        if len(line.names) > 1 and (found := next((e for e in of_text if _announces(line, e)), None)):
            return found
    for found in (each for each in of_text if each.delimiter):
        if tables := [each for each in _ruled_tables(file) if _announces(each.header, found)]:
            if len(tables) > 1:
                raise InputError(
                    f"it has {len(tables)} of {found.name}'s tables, which do not name their operators. "
                    "Save each in a file that is named after its operator.",
                    "malformed",
                )
            return found._replace(mapping=replace(found.mapping, table=tables[0].number))
    return None


def _ruled_tables(file: InputFile) -> list[DocumentTable]:
    is_likely = containers.is_log(file) and file.mentions("---")
    return [each for each in containers.tables_of(file) if each.is_ruled] if is_likely else []


def fit_shipped(shipped: Shipped, found: LookedUp, warn: Callable[[str], None]) -> FileMapping:
    """The mapping for this file. What its `*` takes for parameters is looked up: users add columns."""
    grid, answers = found.grid, found.answers
    grid.names = [
        name for name in grid.names if answers.role_of(name, grid.key(name), is_open=False) != IGNORE
    ]
    mapping = fit(shipped.mapping, grid, warn, shipped=True)
    if not any("*" in name for name in shipped.mapping.parameters):
        return mapping
    fields = {each.name: each for each in fields_of_table(grid, answers)}
    taken: dict[str | None, list[Any]] = {}
    for name in mapping.parameters:
        taken.setdefault(
            _role_among_parameters(fields[name], shipped, found)
            if name in fields and name not in shipped.mapping.parameters
            else "parameter",
            [],
        ).append(name)
    telling = [*taken.get("parameter", ()), *fields_of(mapping.problem), *fields_of(mapping.implementation)]
    telling += [*fields_of(mapping.gpu), *fields_of(mapping.observed_at), *fields_of(mapping.sample)]
    for name in taken.get(None, ()):
        telling += [name] * bool(grid.kinds([*telling, name]).max() > grid.kinds(telling).max())
    kept = [name for name in mapping.parameters if name in telling]
    if shipped.case_id and "object" in taken:
        kept += filter(None, [grid.find(shipped.case_id)])
    keys: dict[str, Any] = {"parameters": kept}
    if "problem" in taken:  # the tool's own name for it still keeps two tests of one operation apart
        keys = {
            "problem": taken["problem"],
            "parameters": {"test": values_of(mapping.problem)[0]} | {grid.key(name): name for name in kept},
        }
    if shipped.case_id and not mapping.gpu:
        taken.setdefault(
            "gpu",
            [
                each.name
                for each in fields.values()
                if each.role == "gpu" and not each.is_outer and each.name not in kept
            ][:1],
        )
    for role in ("implementation", "precision", "gpu"):
        keys |= {role: [*values_of(getattr(mapping, role)), *taken[role]]} if taken.get(role) else {}
    return replace(mapping, **keys)


def _role_among_parameters(field: TableField, shipped: Shipped, found: LookedUp) -> str | None:
    """The role of a field that `*` took. None for a figure: a parameter only if it tells rows apart."""
    if field.is_answered:
        return field.role
    if not shipped.case_id:  # the tool has named its own
        is_grouped = field.grid.delimiter == ";" and all(map(_GROUPED.fullmatch, field.cells))
        return (
            None
            if field.role == "metric"
            or (field.role != "parameter" and field.is_fractional and len(field.cells) > 1 and not is_grouped)
            else "parameter"
        )
    if field.grid.matches(field.name, _ADDRESS).any():
        return "object"
    if field.role in ("problem", "implementation", "precision") and (
        field.role != "problem" or field.grid.matches(field.name, ".").all()
    ):
        return field.role
    is_open = field.role in ("kernel", "ambiguous") or (
        field.role is None and not field.is_numeric and {*field.cells} - {"true", "false"}
    )
    if is_open and not (answer := found.answers.columns.get("*")):
        found.ask_of(field.name)
    return answer if is_open else IGNORE if field.role == IGNORE and field.cells else "parameter"


def _announces(line: delimited.Header, shipped: Shipped) -> bool:
    """Whether this line is the tool's header, or for a tool that writes none, one of its comments."""
    if not shipped.header:
        return line.names[0] == shipped.mapping.comment
    if line.delimiter != shipped.delimiter and not _is_among(line.names[0], shipped.first):
        return False
    own = (name for name in line.names[1:] if name.lower() not in ("", _ADDED["gpu"], *_ADDED["notes"]))
    if shipped.others != ["*"] and not all(_is_among(name, shipped.others) for name in own):
        return False
    return all(
        any(fnmatchcase(name.lower(), wanted.lower()) for name in line.names)
        if "*" in wanted
        else letters_of(wanted) in map(letters_of, line.names)
        for wanted in shipped.header
    )


def _is_among(name: str, patterns: list[str]) -> bool:
    return "*" in patterns or any(fnmatchcase(name, pattern) for pattern in patterns)
