"""Looks up what applying a mapping must know beyond its keys, so that applying never uses the vocabulary."""

import numpy as np
from numpy.typing import NDArray

from pipeline.readers.parsing.numbers import is_missing
from pipeline.readers.plain_table.load.grid import Grid
from pipeline.readers.plain_table.look_up import vocabulary
from pipeline.readers.plain_table.look_up.verdict_words import verdict_field
from pipeline.readers.plain_table.mapping import BASELINES, FieldFacts, FileMapping, fields_of

# These may number the nights of a log as well as samples.
_RUN_NUMBERS = ("run", "run_id")
_SUMMARY = r"(?i)^((grand |sub)?totals?|average|geomean|overall|geo(metric)?[ _-]?mean|summary)( \(.*\))?:?$"
_SUMMARY_OR_KERNEL = r"(?i)^(mean|avg|median|sum|min|max):?$"


def facts_of(mapping: FileMapping, grid: Grid, *, merges_repeats: bool = True) -> FieldFacts:
    times = [str(time.field) for timing in mapping.timing for time in timing.times().values()]
    judging = fields_of(mapping.passed) + [name for each in mapping.timing for name in fields_of(each.passed)]
    first = fields_of(mapping.implementation)[:1]
    kernel = next((name for name in first if vocabulary.role_of(grid.key(name)) == "kernel"), None)
    parameters = (
        mapping.parameters if isinstance(mapping.parameters, dict) else map(grid.key, mapping.parameters)
    )
    with_units = {name: vocabulary.unit_in_name(name) for name in (*times, *fields_of(mapping.ignore))}
    return FieldFacts(
        units={name: unit.value for name, unit in with_units.items() if unit},
        verdicts={name: verdict_field(grid.key(name)) for name in judging},
        kernel=kernel,
        versions=[key for key in parameters if "version" in key],
        numbers_runs=bool(mapping.sample) and grid.key(str(mapping.sample)) in _RUN_NUMBERS,
        merges_repeats=merges_repeats,
        baselines=sorted(BASELINES),
        summary_rows=summary_rows(
            grid, fields_of(mapping.problem), kernel, _parameter_fields(mapping)
        ).tolist(),
    )


def summary_rows(
    grid: Grid, problem: list[str], kernel: str | None, parameters: list[str]
) -> NDArray[np.int64]:
    """The rows whose first cell or problem is a word such as `Total`.

    `mean` and `max` are also kernels, so they count only in a column of sizes, or in a row with no parameter.
    """
    first = next((name for name in grid.names if grid.key(name)), grid.names[0])
    found = grid.matches(first, _SUMMARY)
    naming = [*problem, kernel] if problem and kernel else problem
    for place, name in enumerate(naming):
        if name != first and (matching := grid.matches(name, _SUMMARY)).any():
            others = problem if place == len(problem) else [each for each in problem if each != name]
            found[_lacking(grid, np.flatnonzero(matching), others)] = True
    if grid.delimiter and (doubtful := grid.matches(first, _SUMMARY_OR_KERNEL)).any():
        if grid.matches(first, r"^(\d|$)")[~doubtful].all() and grid.matches(first, r"^\d").any():
            found |= doubtful
        elif parameters:
            found[_lacking(grid, np.flatnonzero(doubtful), parameters)] = True
    return np.flatnonzero(found)


def _lacking(grid: Grid, rows: NDArray[np.int64], names: list[str]) -> list[int]:
    """Those of the rows in which all these fields are empty."""
    if not names:
        return list(rows)
    return [row for row, cells in grid.records(rows, names) if all(map(is_missing, cells.values()))]


def _parameter_fields(mapping: FileMapping) -> list[str]:
    given = mapping.parameters
    return fields_of(list(given.values()) if isinstance(given, dict) else list(given))
