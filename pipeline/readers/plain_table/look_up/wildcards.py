"""Spells a mapping's fields as one file does, and expands each `*` to the fields that it matches."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from pipeline.readers.parsing.console import plain_name
from pipeline.readers.plain_table.load.grid import Grid
from pipeline.readers.plain_table.mapping import (
    CENTRES,
    TIME_KEYS,
    FileMapping,
    Keys,
    fields_in,
    named_fields,
    with_fields_renamed,
    wrong_mapping,
)

_OF_A_WORKLOAD = ("problem", "parameters", "precision", "gpu")
_FIELDS_LISTED = 60


def fit(
    mapping: FileMapping, grid: Grid, warn: Callable[[str], None], *, shipped: bool = False
) -> FileMapping:
    """Raises InputError for a field that the file lacks. A `shipped` mapping names more than one file has."""

    def find(key: str, name: str, optional: bool = shipped) -> list[str]:
        if key == "parameters" and name == "*":
            return [name]
        if not _has_wildcard(name, grid):
            if found := grid.find(name):
                return [found]
        elif matching := [each for each, _ in _captures(name, grid)]:
            return matching
        if key.endswith("metrics") and not optional:
            warn(f'the mapping\'s metrics names "{name}", which the file lacks.')
        elif not optional and key != "ignore":
            raise wrong_mapping(f'the mapping\'s {key} names "{name}", which the file lacks. {listed(grid)}')
        return []

    keys = with_fields_renamed(given := msgspec.to_builtins(mapping), find)
    keys["timing"] = []
    taken_by_rows = {name for _, name in fields_in(keys)}
    for timing in given["timing"]:
        expanded = list(_expanded(timing, grid, taken_by_rows))
        for each in expanded or [timing]:
            # `*-accuracy` may exist for only some of the implementations that `*-latency` finds.
            optional = shipped or bool(expanded) or each.get("optional", False)
            fitted = with_fields_renamed(each, lambda key, name: find(f"timing.{key}", name, optional))  # noqa: B023
            if _lead(fitted) and (
                each.keys().isdisjoint(TIME_KEYS) or not fitted.keys().isdisjoint(TIME_KEYS)
            ):
                keys["timing"].append(fitted)
    if not keys["timing"]:
        raise wrong_mapping(f"the file has none of the times that the mapping's timing names. {listed(grid)}")
    try:
        fitted_mapping = msgspec.convert(keys, FileMapping)
    except msgspec.ValidationError as error:
        raise wrong_mapping(f"the mapping does not fit the file: {error}. {listed(grid)}") from None
    if isinstance(given := keys.get("parameters"), list) and "*" in given:
        taken = {name for _, name in named_fields(fitted_mapping)}
        rest = [name for name in grid.names if name not in taken]
        return msgspec.structs.replace(fitted_mapping, parameters=[*(n for n in given if n != "*"), *rest])
    return fitted_mapping


def for_each_column(mapping: FileMapping, grid: Grid) -> list[FileMapping]:
    """Where the names of the time columns state a problem, a parameter or a precision, a mapping for each."""
    keys = msgspec.to_builtins(mapping)
    starred = [_has_wildcard(_lead(timing) or "", grid) for timing in keys["timing"]]
    if not any(starred) or all(_filled(keys.get(key), "") == keys.get(key) for key in _OF_A_WORKLOAD):
        return [mapping]
    if not all(starred) or "*" in keys.get("parameters", ()):
        raise wrong_mapping(
            'the mapping takes a text from the "*" of its times, so each timing needs a "*", '
            "and parameters must name their fields."
        )
    taken = {
        found
        for _, name in fields_in({**keys, "timing": []})
        for found in ([each for each, _ in _captures(name, grid)] if "*" in name else [grid.find(name) or ""])
    }
    each_column = [
        keys
        | {key: _filled(keys[key], text) for key in _OF_A_WORKLOAD if key in keys}
        | {"timing": [_with_text(timing, text)]}
        for timing in keys["timing"]
        for text in _texts_of_star(timing, grid, taken)
    ]
    return msgspec.convert(each_column, list[FileMapping]) or [mapping]


def _filled(value: Any, text: str) -> Any:
    """With `text` for each `*` in a fixed text."""
    if isinstance(value, dict):
        is_text = isinstance(value.get("text"), str)
        return (
            _with_text(value, text) if is_text else {key: _filled(each, text) for key, each in value.items()}
        )
    return [_filled(each, text) for each in value] if isinstance(value, list | tuple) else value


def listed(grid: Grid) -> str:
    names = [*grid.names, *grid.outer_names]
    more = f" and {len(names) - _FIELDS_LISTED:,} more" if len(names) > _FIELDS_LISTED else ""
    return f"Its fields are {', '.join(names[:_FIELDS_LISTED])}{more}."


def _lead(timing: Keys) -> str | None:
    """The field that makes a timing a run."""
    for key in (*CENTRES, "minimum"):
        if key in timing:
            return str(timing[key]["field"] if isinstance(timing[key], dict) else timing[key])
    return next(iter(timing.get("metrics", ())), None)


def _expanded(timing: Keys, grid: Grid, taken: set[str]) -> Iterator[Keys]:
    """A timing for each field that its `*` matches. That text then stands for every `*` in it."""
    return (_with_text(timing, text) for text in _texts_of_star(timing, grid, taken))


def _texts_of_star(timing: Keys, grid: Grid, taken: set[str]) -> list[str]:
    """A `*` alone passes over the fields that are `taken` for another role."""
    if not (lead := _lead(timing)) or not _has_wildcard(lead, grid):
        return []
    return [text for name, text in _captures(lead, grid) if text and not (lead == "*" and name in taken)]


def _with_text(value: Any, text: str) -> Any:
    if isinstance(value, dict):
        return {k.replace("*", text): v if k == "pattern" else _with_text(v, text) for k, v in value.items()}
    if isinstance(value, list):
        return [_with_text(each, text) for each in value]
    return value.replace("*", text) if isinstance(value, str) else value


def _has_wildcard(name: str, grid: Grid) -> bool:
    return "*" in name and "[*]" not in name and not name.startswith(("$", "^")) and name not in grid.names


def _captures(wildcard: str, grid: Grid) -> Iterator[tuple[str, str]]:
    pattern = re.compile("(.*)".join(map(re.escape, wildcard.split("*"))), re.IGNORECASE)
    matches = ((name, pattern.fullmatch(name) or pattern.fullmatch(plain_name(name))) for name in grid.names)
    return ((name, match[1]) for name, match in matches if match)
