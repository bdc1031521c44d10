"""The table that PyTorch's profiler prints: `prof.key_averages().table()`. Its kernels are the entries."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from pipeline.errors import InputError
from pipeline.readers.file import InputFile
from pipeline.readers.parsing.delimited import wrong_width
from pipeline.readers.parsing.encoding import is_document
from pipeline.readers.parsing.entries import each
from pipeline.readers.parsing.numbers import Numbers
from pipeline.readers.parsing.parameters import key_of, workload_of
from pipeline.readers.parsing.ruled import RuledTable, ruled_tables
from pipeline.records.observation import (
    PROFILER_TIMER,
    Environment,
    Implementation,
    Item,
    Observation,
    Protocol,
)
from pipeline.records.timing import BadEntry, summarised
from pipeline.records.units import Unit

FORMAT = "torch-table"
VERSION = 1

_PROTOCOL = Protocol(
    "PyTorch profiler",
    PROFILER_TIMER,
    notes="The mean over all launches of a kernel, whatever their shapes, as they run within the program.",
)
_ENVIRONMENT = Environment()
_DEVICE_MEAN = re.compile(r"(?!CPU)(\w+) time avg")
_NO_KERNEL = re.compile(r"Memcpy\b|Memset\b|ProfilerStep|\[memory\]|(Context|Stream|Event) Sync$|## .* ##")
_TIME = re.compile(r"([\d.,]+) ?([a-zµμ]+)")


class _ProfilerRow(NamedTuple):
    name: str
    is_on_host: bool
    has_device_time: bool
    mean: tuple[float, Unit]
    calls: float | None


def recognise(file: InputFile) -> bool:
    # In a log the table comes last, after all that the program prints.
    return (
        not is_document(file.name)
        and file.mentions("Calls")
        and file.mentions("-----")
        and any(_tables(file))
    )


def read(file: InputFile) -> Iterator[Item]:
    file.read_as = "a PyTorch profiler table, without its operators, copies and calls on the host"
    items = [item for table in _tables(file) for item in _kernels(table, file)]
    if not items:
        raise InputError(
            "this PyTorch profiler table holds no GPU kernel. Profile with ProfilerActivity.CUDA, "
            'and print it with sort_by="self_device_time_total".',
            "no_measurement",
        )
    yield from items


def _tables(file: InputFile) -> Iterator[RuledTable]:
    return ruled_tables(file.text, lambda names: {"Name", "Self CPU", "# of Calls"} <= set(names))


def _kernels(table: RuledTable, file: InputFile) -> Iterator[Item]:
    if not (
        device := next((found[1] for name in table.names if (found := _DEVICE_MEAN.fullmatch(name))), None)
    ):
        return
    rows: dict[str, _ProfilerRow] = {}

    def take(position: str, cells: list[str]) -> list[Item]:
        if len(cells) != len(table.names):
            raise BadEntry(wrong_width(len(cells), len(table.names)).partition(".")[0])
        row = dict(zip(table.names, cells, strict=True))
        if row["Name"]:  # else it continues a stack
            on_host, on_device = _time(row["Self CPU"])[0] > 0, _time(row[f"Self {device}"])[0] > 0
            calls = Numbers().parse(row["# of Calls"])
            rows[position] = _ProfilerRow(
                row["Name"], on_host, on_device, _time(row[f"{device} time avg"]), calls
            )
        return []

    yield from each(((f"line {line}", cells) for line, cells in table.rows), take)
    # Skip `record_function` ranges. Their host row has no device time, while a Triton kernel's has.
    ranges = {row.name for row in rows.values() if row.is_on_host and not row.has_device_time}
    kernels = {
        position: row
        for position, row in rows.items()
        if row.has_device_time and not (row.is_on_host or row.name in ranges or _NO_KERNEL.match(row.name))
    }
    counts = Counter(row.name for row in kernels.values())

    def observe(position: str, row: _ProfilerRow) -> Observation:
        if counts[row.name] > 1 and row.name.endswith("..."):
            raise BadEntry(
                "its name is cut off, and is then that of another kernel. "
                "Print the table with max_name_column_width=1000"
            )
        workload, (mean, unit) = workload_of(row.name, ()), row.mean
        return Observation(
            position,
            key_of(workload),
            workload,
            Implementation(file.context.implementation or row.name),
            _PROTOCOL,
            _ENVIRONMENT,
            timing=summarised(unit, mean=mean, samples=row.calls),
            figures={f"mean_{unit}": mean, "launches": row.calls or 0},
        )

    yield from each(kernels.items(), observe)


def _time(cell: str) -> tuple[float, Unit]:
    found = _TIME.fullmatch(cell)
    if not found or (unit := Unit.parse(found[2])) is None:
        raise BadEntry(f"{cell!r:.40} is no time")
    return float(Numbers().parse(found[1]) or 0), unit
