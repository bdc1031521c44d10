"""The rows of JSON and JSON lines: the records themselves, or what a JSONPath selects in them."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from pipeline.errors import InputError
from pipeline.readers.file import InputFile
from pipeline.readers.parsing import json_lines
from pipeline.readers.parsing.json_text import MAX_NESTING, Repeated
from pipeline.readers.plain_table.load.chunks import Chunks, remembered
from pipeline.readers.plain_table.load.grid import (
    MAX_COLUMNS,
    Column,
    Grid,
    Indexes,
    as_column,
    check_cells,
    nested_key,
    text_column,
)
from pipeline.readers.plain_table.mapping import wrong_mapping
from pipeline.records.resource import storable

if TYPE_CHECKING:
    from jsonpath import CompoundJSONPath, JSONPath, JSONPathMatch

KEY_FIELD, VALUE_FIELD = "@key", "@value"

_LARGE = 2**20
_PLAIN = frozenset((str, int, float))
_NESTING = frozenset((dict, Repeated))
_SIZE = re.compile(r"(0|[1-9][0-9]{0,14})(\.0)?")
_OUTER = re.compile(r"(\^+)\.?(.+)")
_OUTER_NAMES_LISTED = 200


class _Row(NamedTuple):
    position: str
    value: Any
    root: Any
    holders: tuple[tuple[Any, Any], ...] = ()  # the key and value of each object around it, nearest first
    key: Any = None


def documents(file: InputFile) -> list[tuple[int, Any]]:
    """Each JSON value of the file with its line."""
    if re.match(r'\s*\[\s*[\["\d]', file.head):
        try:
            return [(1, file.json)]
        except InputError:
            pass  # a log line such as `[ 50%]` opens the same way
    return json_lines.values(file.text)


def json_grid(
    file: InputFile, path: str | None, columns: Sequence[str] | None = None, lists: Sequence[str] = ()
) -> Grid:
    """`columns` names the items of rows that are lists.

    The fields `lists` have an item for each of several rows.
    """
    parsed = cache(lambda: _parsed(file, path, columns, lists))
    if path or columns or lists or len(file.data) < _LARGE:
        return parsed()
    chunks, spellings, faults = remembered(file, "records", lambda: _in_chunks(file))

    def load_rows(rows: Indexes | None, wanted: Sequence[str]) -> dict[str, pl.Series]:
        own = {name: [f".{each}" for each in spellings[name]] for name in wanted if name in spellings}
        cells = chunks.cells([each for names in own.values() for each in names], rows)
        return {
            name: cells.select(pl.coalesce(map(cells.get_column, names[::-1])).fill_null("")).to_series()
            for name, names in own.items()
        }

    def load(name: str) -> Column | None:
        return as_column(load_rows(None, [name])[name]) if name in spellings else parsed().load(name)

    def positions(rows: Indexes) -> pl.Series:
        distinct, places = np.unique(rows, return_inverse=True)
        return chunks.cells(["position"], distinct).to_series().gather(places)

    return Grid(list(spellings), chunks.size, load, positions, dict(faults), True, load_rows=load_rows)


def _in_chunks(file: InputFile) -> tuple[Chunks, dict[str, list[str]], dict[int, str]]:
    """The records of a large file, whose objects would take ten times its size if they were kept."""
    is_in_lines = file.head.startswith("{") and json_lines.is_whole(file.head.partition("\n")[0])
    chunks, faults, shapes = Chunks(), dict[int, str](), dict[tuple[str, ...], None]()
    for listed in (
        json_lines.records_in_pieces(file.pieces()) if is_in_lines else [json_lines.records(file.text)]
    ):
        records = _records([value for _, value in listed], None, False, faults, chunks.size)
        shapes |= (own := dict.fromkeys(map(tuple, records)))
        check_cells((chunks.size + len(records)) * len(_spellings(shapes)), len(file.data))
        cells = {"position": pl.Series([position for position, _ in listed], dtype=pl.String)}
        for name in {name: None for shape in own for name in shape}:
            values = [record.get(name) for record in records]
            column = pl.Series(_as_column(values))
            cells[f".{storable(name)}"] = (
                column.set(pl.Series([name not in each for each in records]), None)
                if len(own) > 1
                else column
            )
        chunks.add(pl.DataFrame(cells))
    return chunks, _spellings(shapes), faults


def _parsed(file: InputFile, path: str | None, columns: Sequence[str] | None, lists: Sequence[str]) -> Grid:
    if path:
        rows = list(_selected(documents(file), path))
    else:
        rows = [_Row(position, record, record) for position, record in json_lines.records(file.text)]
    rows = [each for row in rows for each in _unzipped(row, lists)] if lists else rows
    faults: dict[int, str] = {}
    records = _records([row.value for row in rows], columns, bool(path), faults)
    spellings = _spellings(dict.fromkeys(map(tuple, records)))
    check_cells(len(rows) * len(spellings), len(file.data))

    def load(name: str) -> Column | None:
        if name in spellings:
            cells = [record.get(name) for record in records]
            for other in spellings[name][1:]:
                cells = [record.get(other, cell) for record, cell in zip(records, cells, strict=True)]
        else:
            looked_up: dict[int, Any] = {}
            cells = [_outside(row, name, looked_up) for row in rows]
            if all(cell is None for cell in cells):
                return None
        return _as_column(cells)

    outer = _outer_names(rows[0]) if path and rows else []
    positions = pl.Series([storable(row.position) for row in rows], dtype=pl.String)
    return Grid(list(spellings), len(rows), load, positions.gather, faults, True, None, outer)


def _unzipped(row: _Row, lists: Sequence[str]) -> list[_Row]:
    record = dict(flattened(row.value)) if isinstance(row.value, dict) else {}
    own = {name: record[name] for name in lists if isinstance(record.get(name), list)}
    if len(set(map(len, own.values()))) > 1:
        raise wrong_mapping(f"{row.position}: its lists {', '.join(own)} differ in length.")
    return [
        row._replace(
            position=f"{row.position}, item {number}", value=record | dict(zip(own, items, strict=True))
        )
        for number, items in enumerate(zip(*own.values(), strict=True), 1)
    ] or [row]


def _records(
    values: list[Any], columns: Sequence[str] | None, selected: bool, faults: dict[int, str], first: int = 0
) -> list[dict[str, Any]]:
    """A value that is no record gives an empty one, and a fault under its row's number."""
    records = []
    for row, value in enumerate(values, first):
        try:
            is_flat = type(value) is dict and _NESTING.isdisjoint(map(type, value.values()))
            records.append(value if is_flat else _record(value, columns, selected))
        except ValueError as error:
            records.append({})
            faults[row] = str(error)
    return records


def _as_column(values: list[Any]) -> Column:
    if _PLAIN.issuperset(map(type, values)):
        return text_column(list(map(str.strip, map(str, values))))
    return text_column([as_text(_with_whole_sizes(value)) for value in values])


def flattened(record: Mapping[str, Any], depth: int = MAX_NESTING) -> Iterator[tuple[str, Any]]:
    """`{"latency": {"mean_ms": 1}}` has the field `latency.mean_ms`."""
    for name, value in record.items():
        if isinstance(value, dict) and depth:
            yield from ((f"{name}.{inner}", item) for inner, item in flattened(value, depth - 1))
        else:
            yield name, value


def as_text(value: Any) -> str:
    if isinstance(value, (list, dict, bool)):
        return json.dumps(value, default=str)
    return "" if value is None else str(value).strip()


def _with_whole_sizes(value: Any) -> Any:
    """Tools that re-save JSON can turn the shape [64, 64] into [64.0, 64.0] or ["64", "64"]."""
    if type(value) is not list:
        return value
    return [int(size[1]) if (size := _SIZE.fullmatch(str(n))) else _with_whole_sizes(n) for n in value]


def step(key: str) -> str:
    """The JSONPath step to an object's key."""
    return f".{key}" if re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) else f"[{json.dumps(key)}]"


def _record(value: Any, columns: Sequence[str] | None, selected: bool) -> dict[str, Any]:
    if isinstance(json_lines.intact(value), list) and columns:
        if len(value) != len(columns):
            raise ValueError(f"it has {len(value)} items where columns names {len(columns)}")
        value = dict(zip(columns, value, strict=True))
    elif selected and not isinstance(value, dict):
        value = {VALUE_FIELD: value}
    if not isinstance(value, dict):
        raise ValueError(f"expected an object, found {value!r:.40}")
    record: dict[str, Any] = {}
    for name, item in flattened(value):
        if isinstance(item, Repeated) or name in record:
            raise ValueError(f"its {name} is given more than once")
        record[name] = item
    return record


def _spellings(shapes: Collection[tuple[str, ...]]) -> dict[str, list[str]]:
    """Each field's names, from the keys of the records.

    `Mean` and `mean` are one field, unless some record has both.
    """
    key_of = cache(nested_key)
    clashes = {
        shape: [key for key, count in Counter(map(key_of, shape)).items() if key and count > 1]
        for shape in shapes
    }
    apart = {key for keys in clashes.values() for key in keys}
    fields: dict[tuple[str, str], list[str]] = {}
    for name in {name: None for shape in clashes for name in shape if name}:
        fields.setdefault((key_of(name), name if key_of(name) in {*apart, ""} else ""), []).append(name)
    if len(fields) > MAX_COLUMNS:
        raise InputError(
            f"its records have over {MAX_COLUMNS:,} different keys: it is no table.", "malformed"
        )
    return {names[0]: names for names in fields.values()}


def _selected(values: list[tuple[int, Any]], path: str) -> Iterator[_Row]:
    for line, root in values:
        where = f"line {line}, " if len(values) > 1 else ""
        if isinstance(root, json_lines.BadLine):
            yield _Row(f"line {line}", root, None)
            continue
        for match in _matches(path, root, "rows"):
            holders, inner = [], match
            while inner.parent is not None:
                inner = inner.parent
                if isinstance(inner.obj, dict):
                    holders.append((_key_of(inner), inner.obj))
            steps = "".join(step(part) if isinstance(part, str) else f"[{part}]" for part in match.parts)
            yield _Row(where + (steps.removeprefix(".") or "$"), match.obj, root, (*holders,), _key_of(match))


def _key_of(match: "JSONPathMatch") -> Any:
    """For an item of a list, the list's key."""
    return next((part for part in reversed(match.parts) if isinstance(part, str)), None)


def _outside(row: _Row, name: str, looked_up: dict[int, Any]) -> Any:
    """A field that is no plain key of the row. `looked_up` spares a search for each row of one object."""
    key, start = row.key, row.root if name.startswith("$") else row.value
    if outer := _OUTER.fullmatch(name):
        if len(outer[1]) > len(row.holders):
            return None
        (key, start), name = row.holders[len(outer[1]) - 1], outer[2]
    if name == KEY_FIELD:
        return key
    if not isinstance(start, dict | list):
        return None
    if id(start) not in looked_up:
        own, _, rest = name.partition("[")
        path = name if name.startswith("$") else "$" + "".join(map(step, filter(None, own.split("."))))
        path += f"[{rest}" if rest and not name.startswith("$") else ""
        try:
            found = [match.obj for match in _matches(path, start, "field")]
        except InputError:
            found = []  # a name such as `time [ms]` is no path
        several = "*" in name or ".." in name or len(found) > 1
        looked_up[id(start)] = None if not found else found if several else found[0]
    return looked_up[id(start)]


def _outer_names(row: _Row) -> list[str]:
    """The single values around the first row."""
    names = [KEY_FIELD]
    for level, (key, holder) in enumerate(row.holders, 1):
        prefix = "$" if holder is row.root else "^" * level
        names += [f"{prefix}.{KEY_FIELD}"] * (key is not None)
        inner = row.holders[level - 2][1] if level > 1 else row.value
        beside = {name: value for name, value in holder.items() if not _alike(value, inner)}
        names += [
            f"{prefix}.{name}"
            for name, value in flattened(beside)
            if not (isinstance(value, list) and any(isinstance(item, dict) for item in value))
        ]
    return names[:_OUTER_NAMES_LISTED]


def _alike(one: Any, other: Any) -> bool:
    """An object beside the row's own, with many of its keys, holds other rows."""
    if not (isinstance(one, dict) and isinstance(other, dict)):
        return False
    return 3 * len(one.keys() & other.keys()) >= max(min(len(one), len(other)), 1)


def _matches(path: str, value: Any, key: str) -> list["JSONPathMatch"]:
    from jsonpath import JSONPathError

    try:
        # The library would parse text as JSON.
        return list(_compiled(path).finditer(value)) if isinstance(value, dict | list) else []
    except JSONPathError as error:
        raise wrong_mapping(f'the mapping\'s {key} = "{path}" is no JSONPath: {error.args[0]}.') from None


@cache
def _compiled(path: str) -> "JSONPath | CompoundJSONPath":
    import jsonpath

    return jsonpath.compile(path)
