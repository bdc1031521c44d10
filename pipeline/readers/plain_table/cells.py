"""What single cells of a plain table say: a time, a figure or a parameter."""

import math
import re
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from pipeline.readers.parsing import json_text
from pipeline.readers.parsing.error_text import status_of_error
from pipeline.readers.parsing.numbers import Numbers, looks_numeric
from pipeline.records.observation import Status
from pipeline.records.timing import BadEntry
from pipeline.records.units import Unit

_WITH_UNIT = re.compile(r"(.*[\d.])\s*([^\W\d]+)")
FAILURE = re.compile(r"fail|err|crash|abort|exception|oom|time[d ]*out|out of memory", re.IGNORECASE)


class Times(NamedTuple):
    """A cell's times, with the unit if the cell has its own. None at all where it is empty or a failure."""

    values: list[float]
    unit: Unit | None = None
    failure: str | None = None
    listed: bool = False


def times_in(cell: str, numbers: Numbers) -> Times:
    if cell.startswith("["):
        return Times(json_text.parse(cell), listed=True)
    unit = None
    if (spelled := _WITH_UNIT.fullmatch(cell)) and (unit := Unit.parse(spelled[2])):
        cell = spelled[1]
    if FAILURE.search(cell):
        return Times([], failure=status_of_error(cell) or Status.RUNTIME_ERROR)
    value = numbers.parse(cell)
    if value is None or math.isnan(value):  # pandas writes a missing value as NaN
        return Times([])
    return Times([], failure=Status.RUNTIME_ERROR) if value in (math.inf, -1) else Times([value], unit)


def is_label(cell: str) -> bool:
    """Whether a cell holds a word, such as `channels_last`, and no figure or failure."""
    return cell[:1].isalpha() and cell.lower() not in ("nan", "inf", "infinity") and not FAILURE.search(cell)


def figure_in(cell: str, numbers: Numbers) -> float | None:
    """A figure beside the time. One that is no finite number costs nothing else."""
    with suppress(BadEntry):
        value = numbers.parse(cell.removesuffix("%").removesuffix("x"))
        return value if value is not None and math.isfinite(value) else None
    return None


@lru_cache(maxsize=4096)
def parameter_in(cell: str, numbers: Numbers) -> str | float:
    """A number has one spelling, as has a shape: `(128, 256)` and `128 x 256` are `128x256`."""
    if cell.lower() in ("true", "false"):
        return cell.lower()
    if re.fullmatch(r"[(\[]\d+(, ?\d+)+[)\]]|\d+( ?[xX\u00d7] ?\d+)+", cell):
        return "x".join(re.findall(r"\d+", cell))
    value = figure_in(cell, numbers) if looks_numeric(cell) else None
    return cell if value is None else value
