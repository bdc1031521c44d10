"""The console report of a VRAM sweep: a block of diagnostics, then a figure by GiB held and dtype."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pipeline.errors import InputError
from pipeline.readers.file import InputFile
from pipeline.readers.parsing.console import numbered_lines, uncoloured
from pipeline.readers.parsing.entries import each
from pipeline.readers.parsing.error_text import status_of_error
from pipeline.readers.parsing.numbers import Numbers, looks_numeric
from pipeline.records.context import precision_name
from pipeline.records.observation import (
    Environment,
    Implementation,
    Item,
    Metric,
    Observation,
    Protocol,
    Status,
    Workload,
)
from pipeline.records.resource import cut, present
from pipeline.records.timing import BadEntry

FORMAT = "vram-sweep"
VERSION = 1

COLD_START = "cold_start"

_MATMUL_SIZE = 4096
_DIAGNOSTICS = "SYSTEM DIAGNOSTICS"
_HEADER = re.compile(r"^[| \t]*VRAM \(?Gi?B\)?[ \t]*\|[ \t]*(U?INT|B?FP?|TF)\d", re.IGNORECASE | re.MULTILINE)
_FACT = re.compile(r"(OS|GPU|VRAM|Backend)\s*:\s*(.+)", re.IGNORECASE)
_BACKEND = re.compile(r"Torch (\S{1,50})(?: / (\d[\d.]{0,20})$)?", re.IGNORECASE)
_FAILED = re.compile(r"oom|err(or)?|fail(ed)?", re.IGNORECASE)

_TORCH = Implementation("torch", "baseline", "torch", language="python")
_PROTOCOL = Protocol(
    "VRAM sweep script",
    "host_clock",
    family="vram_sweep_report",
    notes="No warm-up, and other work inside the timed loop, so figures are far below the GPU's own.",
    measurement={"warmupIterations": 0, "measuredIterations": 15},
)


class _SweepRow(NamedTuple):
    position: str
    cells: list[str]


@dataclass
class _SweepReport:
    """One run of the script. A log can hold several."""

    line: int
    facts: dict[str, str] = field(default_factory=dict)
    dtypes: list[str] = field(default_factory=list)
    rows: list[_SweepRow] = field(default_factory=list)
    closed: bool = False

    @cached_property
    def environment(self) -> Environment:
        return _environment(self.facts)


def recognise(file: InputFile) -> bool:
    head = uncoloured(file.head).replace("\r\n", "\n").replace("\r", "\n")
    # Diagnostics without a table are recognised too, so that the report is refused as truncated.
    return bool(
        _HEADER.search(head) or re.search(rf"^{_DIAGNOSTICS}\s+OS +:.*\nCPU +:.*\nGPU +:", head, re.M)
    )


def read(file: InputFile) -> Iterator[Item]:
    reports = _reports(file.text)
    _check_complete(reports)
    cells = ((row.position, cell) for report in reports for row in report.rows for cell in row.cells)
    numbers = Numbers.of(cells, file.context.decimal)
    for report in reports:
        if not report.rows:
            file.warn(f"the report at line {report.line} has no table: that sweep did not finish.")
        yield from _runs(report, numbers)


def _reports(text: str) -> list[_SweepReport]:
    reports: list[_SweepReport] = []
    for number, line in numbered_lines(text):
        header = _HEADER.match(line)
        if line.upper() == _DIAGNOSTICS or (header and (not reports or reports[-1].dtypes)):
            reports.append(_SweepReport(number))
        if not reports or (report := reports[-1]).closed:
            continue
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        if header:
            report.dtypes = [precision_name(cell) for cell in cells[1:]]
        elif not report.dtypes:
            if fact := _FACT.fullmatch(line):
                report.facts[fact[1].lower()] = fact[2]
        elif line.startswith("===") and report.rows:
            report.closed = True
        elif any(map(looks_numeric, cells)):
            report.rows.append(_SweepRow(f"line {number}", cells))
    return reports


def _check_complete(reports: list[_SweepReport]) -> None:
    if not reports:
        raise InputError('it has no table headed "VRAM GB | INT8 | ...".', "malformed")
    last = reports[-1]
    if not any(report.rows for report in reports):
        cause = f"the report at line {last.line} ends before the rows of its table"
    elif last.rows and not last.closed and not _is_whole(last.rows[-1].cells, last.dtypes):
        cause = f"the table ends in the middle of {last.rows[-1].position}"
    else:
        return
    raise InputError(f"{cause}. The sweep may still be running.", "truncated")


def _is_whole(cells: list[str], dtypes: list[str]) -> bool:
    """Whether the last row is complete: it has every cell, and the last one has its four decimals."""
    return len(cells) > len(dtypes) and re.search(r"\d[.,]\d{4}$|[a-zA-Z]$", cells[-1]) is not None


def _runs(report: _SweepReport, numbers: Numbers) -> Iterator[Item]:
    def cells_of(position: str, row: _SweepRow) -> list[Item]:
        if len(row.cells) != len(report.dtypes) + 1:
            raise BadEntry(f"it has {len(row.cells)} cells where the header has {len(report.dtypes) + 1}")
        held = numbers.parse(row.cells[0])
        if held is None or not 0 <= held < math.inf:
            raise BadEntry(f"{row.cells[0]!r:.40} is no amount of memory")

        def observe(at: str, cell: tuple[str, str]) -> Observation:
            seen = _observe(at, held, cell[0], report.environment)
            seen.flags = (COLD_START,) if row is report.rows[0] else ()
            return _with_figure(seen, cell[1], numbers)

        cells = zip(report.dtypes, row.cells[1:], strict=True)
        return list(each(((f"{position}, {cell[0]}", cell) for cell in cells), observe))

    return each(((row.position, row) for row in report.rows), cells_of)


def _observe(position: str, held: float, dtype: str, environment: Environment) -> Observation:
    parameters = {"held_gib": f"{held:g}"}
    if "int" in dtype:
        workload = Workload("multiply_add", "other", {}, parameters, precision=dtype)
    else:
        workload = Workload("matmul", "gemm", {"size": _MATMUL_SIZE}, parameters, precision=dtype)
    return Observation(
        position, f"{workload.name}/{dtype}/{held:g}GiB", workload, _TORCH, _PROTOCOL, environment
    )


def _with_figure(seen: Observation, cell: str, numbers: Numbers) -> Observation:
    value = None if _FAILED.fullmatch(cell) else numbers.parse(cell)
    if not value or not math.isfinite(value):
        seen.status = status_of_error(cell) or Status.RUNTIME_ERROR
        seen.error = f'The cell reads "{cell}": it failed, and the report gives no message.'
    elif value < 0:
        raise BadEntry(f"the figure {cell} is negative", "impossible_value")
    elif seen.workload.name == "matmul":
        seen.metrics, seen.figures = [Metric("throughput", "mean", "tflops", value)], {"tflops": value}
    else:
        # The script divides a made-up operation count by the time, so this is a score, not a throughput.
        seen.metrics, seen.figures = [Metric("elementwise_score", "mean", "score", value)], {"score": value}
    return seen


def _environment(facts: Mapping[str, str]) -> Environment:
    backend = _BACKEND.match(facts.get("backend", ""))
    memory = re.fullmatch(r"([1-9]\d{0,4})[.,](\d{1,2}) Gi?B", facts.get("vram", ""))
    software = present(
        operatingSystem=cut(facts.get("os", ""), 200) or None,
        framework=backend and {"name": "pytorch", "version": backend[1]},
        cudaToolkit=backend[2] if backend and "rocm" not in backend[1] else None,
    )
    memory_bytes = round(float(f"{memory[1]}.{memory[2]}") * 2**30) if memory else None
    return Environment(facts.get("gpu"), software, memory_bytes=memory_bytes)
