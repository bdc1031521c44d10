"""Nsight Compute's `--csv`: a row per metric on the details page, and a row per launch on the raw page.

On stdout the table comes after, and between, any number of lines that the program and the profiler print.
"""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from pipeline.errors import InputError
from pipeline.readers.parsing.console import uncoloured
from pipeline.readers.profiles.ncu_result import DURATIONS, METRICS, KernelReport, MetricText

_KERNEL_COLUMN = re.compile(r"kernel[ _]name", re.IGNORECASE)
_RAW_METRIC = re.compile(r"[a-z][a-z0-9]*__\w+")
_NAMES_A_DURATION = re.compile(r"[\",;\t](Duration( \(gpu__\S+\))?|gpu__time_duration\.\w+)[\",;\t]")
_LABEL_AND_NAME = re.compile(r".+ \(([a-z][a-z0-9]*__\S+)\)")  # with --print-metric-name label-name
_SUMMARY = ("minimum", "maximum", "average")
_ADVICE = ("rule ", "estimated speedup")
_LAUNCH = ("id", "process id", "kernel name", "grid size", "block size", "device")


class _CsvHeader(NamedTuple):
    delimiter: str
    names: list[str]  # in lower case

    @property
    def figures(self) -> tuple[str, ...]:
        """The columns of a metric's value. The raw page has none."""
        return next((names for names in (("metric value",), _SUMMARY) if {*names} <= {*self.names}), ())


def has_header(text: str) -> bool:
    return _KERNEL_COLUMN.search(text) is not None and any(_header(line) for _, line in _lines(text))


def results(text: str) -> Iterator[KernelReport]:
    """Raises InputError if the text ends inside a row. Reports may follow one another."""
    lines, table = _lines(text), None
    for number, line in lines:
        position = f"line {number}"
        if header := _header(line):
            table = _CsvTable(header)
        elif table and not line.startswith("=="):
            if number == lines[-1][0] and not text.endswith(("\n", "\r")) and table.is_cut_off(line):
                raise InputError(
                    f"the file ends in the middle of {position}. It may still be being written. "
                    "If it is not, delete that line.",
                    "truncated",
                )
            if result := table.take(position, line):
                yield result


class _CsvTable:
    """Parses the rows under one header. A launch's first row creates its report, and later rows fill it."""

    def __init__(self, header: _CsvHeader) -> None:
        self._delimiter, self._names, self._figures = header.delimiter, header.names, header.figures
        # A metric's row omits the last columns, which are for advice. A cell in one means that the row is
        # damaged.
        self._width = len(self._names)
        while self._names[self._width - 1].startswith(_ADVICE):
            self._width -= 1
        self._opens_a_row = re.compile(rf'"?\s*\d+\s*"?\s*{self._delimiter}')
        self._units: dict[str, str] = {}
        self._launches: dict[tuple[str, ...], KernelReport] = {}

    def is_cut_off(self, line: str) -> bool:
        cells = _cells(line, self._delimiter)
        return line.startswith('"') if not cells else len(cells) < self._width and self._is_row(line)

    def take(self, position: str, line: str) -> KernelReport | None:
        cells = _cells(line, self._delimiter)
        return (self._take_metric if self._figures else self._take_launch)(position, line, cells)

    def _is_row(self, line: str) -> bool:
        return self._opens_a_row.match(line) is not None

    def _take_metric(self, position: str, line: str, cells: list[str]) -> KernelReport | None:
        row = dict(zip(self._names, cells, strict=False))
        metric = row.get("metric name", "").lower()
        metric = labelled[1] if (labelled := _LABEL_AND_NAME.fullmatch(metric)) else metric
        if _NAMES_A_DURATION.search(line) and (
            len(cells) < self._width or any(cells[self._width :]) or metric not in DURATIONS
        ):
            return self._damaged(position)
        if len(cells) < self._width or not (
            row.get("id", row.get("process id", row.get("invocations", ""))).isdigit() or metric in DURATIONS
        ):
            return None
        key = tuple(row.get(name, "") for name in _LAUNCH)
        value = MetricText(position, row.get("metric unit", ""), [row[name] for name in self._figures])
        if (held := self._launches.get(key)) and (metric not in METRICS or held.take(metric, value)):
            return None
        result = self._launches[key] = _result(position, row)
        result.take(metric, value)
        return result

    def _take_launch(self, position: str, line: str, cells: list[str]) -> KernelReport | None:
        if line.count(self._delimiter) < len(self._names) / 2 and not self._is_row(line) and line[0] != '"':
            return None
        if len(cells) < self._width or any(cells[self._width :]):
            return self._damaged(position) if any(cells) or '"' in line else None
        row = dict(zip(self._names, cells, strict=False))
        if not row["id"] and not row["kernel name"]:
            self._units = self._units or {name: unit for name, unit in row.items() if unit}
            return None
        result = _result(position, row)
        for metric in row.keys() & METRICS:
            result.take(metric, MetricText(position, self._units.get(metric, ""), [row[metric]]))
        return result

    def _damaged(self, position: str) -> KernelReport:
        return KernelReport(
            position, damage=f"its cells do not lie under the header's {len(self._names)} columns"
        )


def _lines(text: str) -> list[tuple[int, str]]:
    """The non-empty lines. Tabs are kept, because the row of units starts with empty cells."""
    lines = enumerate(re.split(r"\r*\n|\r", uncoloured(text)), 1)
    return [(number, line.strip(" ")) for number, line in lines if line.strip()]


def _header(line: str) -> _CsvHeader | None:
    if not _KERNEL_COLUMN.search(line):
        return None
    for delimiter in ",;\t":
        cells = (cell.lower() for cell in _cells(line, delimiter))
        header = _CsvHeader(delimiter, [cell if "__" in cell else cell.replace("_", " ") for cell in cells])
        while header.names and not header.names[-1]:  # a spreadsheet's empty columns
            header.names.pop()
        names = set(header.names)
        details = "metric name" in names and header.figures and names & {"id", "process id", "invocations"}
        raw = {"id", "process id"} <= names and any(map(_RAW_METRIC.match, names))
        if "kernel name" in names and (details or raw):
            return header
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    """Split a line into cells. The list is empty if a quote is never closed."""
    if line.count('"') % 2:
        return []
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        return []


def _result(position: str, row: dict[str, str]) -> KernelReport:
    return KernelReport(
        position,
        row["kernel name"],
        grid=row.get("grid size", ""),
        block=row.get("block size", ""),
        device=row.get("device", ""),
        process=row.get("process id", ""),
        gpu=row.get("device name", ""),
        time=row.get("kernel time", ""),
        invocations=row.get("invocations", ""),
    )
