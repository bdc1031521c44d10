"""kime's tuning tables and tuning output: `gpu | rows inner columns | input output set|add | rank`."""

import math
import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from pipeline.errors import InputError
from pipeline.readers.file import InputFile
from pipeline.readers.parsing.console import numbered_lines
from pipeline.readers.parsing.entries import each
from pipeline.readers.parsing.numbers import Numbers
from pipeline.records.context import precision_name
from pipeline.records.observation import (
    Environment,
    Implementation,
    Item,
    Metric,
    Observation,
    Pick,
    Protocol,
    Status,
    Workload,
)
from pipeline.records.resource import present
from pipeline.records.timing import BadEntry, checked_ns
from pipeline.records.units import Unit

FORMAT = "kime"
VERSION = 1

TYPES = ("f16", "f32")

_LAYOUT = "gpu | rows inner columns | input output set|add | rank"
_TYPE = "|".join(TYPES)
_LINE = re.compile(
    r"(?P<gpu>[^|]*[^|\s])\s*\|\s*(?P<rows>\d{1,15})\s+(?P<inner>\d{1,15})\s+(?P<columns>\d{1,15})\s*"
    rf"\|\s*(?P<input>{_TYPE})\s+(?P<output>{_TYPE})\s+(?P<update>set|add)\s*\|\s*(?P<rank>\d{{1,9}})",
    re.IGNORECASE | re.ASCII,
)
_LOOKS_LIKE_AN_ENTRY = re.compile(r"\|\s*\d+\s+\d+\s+\d|\b(set|add)\s*\|\s*\d", re.IGNORECASE)
_TIMES = re.compile(r"\s*(?:(?P<rows>\d{1,15}) rows, )?us by rank:(?P<times>.*)", re.IGNORECASE)
_VERSION = r"[ :=]+v?(\d{1,6}(?:\.\d{1,6}){0,3})\b"
_DRIVER = re.compile(rf"\bdriver(?: version)?{_VERSION}", re.IGNORECASE)
_CUDA = re.compile(rf"(?<![-\w])CUDA(?: version)?{_VERSION}", re.IGNORECASE)
_CUBLASLT = re.compile(rf"cuBLASLt(?:\.so[.\d]*| version)?{_VERSION}", re.IGNORECASE)
_NO_VERSIONS = re.compile(r"versions unknown", re.IGNORECASE)

_PROTOCOL = Protocol(
    "kime tuning",
    "cuda_events",
    statistic="unspecified",
    family="kime_tuning",
    notes="The line does not name its statistic. kime's own is the best of five, timed inside a whole plan.",
)


class _Versions(NamedTuple):
    driver: str | None = None
    cuda: str | None = None
    cublaslt: str | None = None


class _Line(NamedTuple):
    entry: str
    comment: str
    versions: _Versions


def recognise(file: InputFile) -> bool:
    entries = (line.partition("#")[0].strip() for _, line in numbered_lines(file.head) if "|" in line)
    # A JSON file can quote a table.
    return any(_LINE.fullmatch(entry) and '"' not in entry for entry in entries)


def read(file: InputFile) -> Iterator[Item]:
    lines = list(_lines(file.text))
    if not lines:
        raise InputError(f'it has no line of the form "{_LAYOUT}".', "malformed")
    _check_complete(file.text, lines)
    cells = ((position, cell) for position, line in lines for cell in _times(line.comment)[1])
    numbers = Numbers.of(cells, file.context.decimal)

    def convert(position: str, line: _Line) -> list[Item]:
        pick = _pick(position, line)
        rows, times = _times(line.comment)
        ranks = ((f"{position}, rank {rank}", (rank, time)) for rank, time in enumerate(times))
        workload = _workload(pick, rows or pick.rows)
        return [
            pick,
            *each(ranks, lambda at, timed: _run(at, pick, workload, timed[0], numbers.parse(timed[1]))),
        ]

    return each(lines, convert)


def _lines(text: str) -> Iterator[tuple[str, _Line]]:
    """The entries, each with the versions that the comments and banners above it name."""
    versions, gpu, fresh_versions = _Versions(), None, False
    numbered = numbered_lines(text)
    for number, line in numbered:
        entry, _, comment = line.partition("#")
        # A truncated last line may hold only the GPU's name.
        cut_off = gpu is not None and number == numbered[-1][0] and entry.partition("|")[0].strip() == gpu
        if _LOOKS_LIKE_AN_ENTRY.search(entry) or cut_off:
            name = entry.partition("|")[0].strip()
            if gpu not in (None, name) and not fresh_versions:
                versions = _Versions()  # another GPU's lines were tuned on another machine
            gpu, fresh_versions = name, False
            yield f"line {number}", _Line(entry.strip(), comment, versions)
        elif (named := _versions_in(line)) is not None:
            earlier = versions if fresh_versions else _Versions()
            versions = _Versions(*(new or old for new, old in zip(named, earlier, strict=True)))
            fresh_versions = True


def _versions_in(line: str) -> _Versions | None:
    driver, cuda, library = (
        found and found[1] for found in (p.search(line) for p in (_DRIVER, _CUDA, _CUBLASLT))
    )
    if library and library.isdigit() and len(library) >= 5:  # as cublasLtGetVersion gives it: 130100
        library = f"{int(library[:-4])}.{int(library[-4:-2])}.{int(library[-2:])}"
    return (
        _Versions(driver, cuda, library) if driver or cuda or library or _NO_VERSIONS.search(line) else None
    )


def _check_complete(text: str, lines: list[tuple[str, _Line]]) -> None:
    position, last = lines[-1]
    if not text.endswith(last.comment or last.entry):
        return
    # kime prints two decimals, so a time with fewer was truncated.
    times = _times(last.comment)[1]
    if not _LINE.fullmatch(last.entry) or (times and not re.fullmatch(r".*[.,]\d\d+|inf|NaN", times[-1])):
        raise InputError(
            f"the file ends in the middle of {position}. If that line is whole, end it with a line break.",
            "truncated",
        )


def _times(comment: str) -> tuple[int | None, list[str]]:
    """The rows that were timed, if stated, and the time of each rank."""
    found = _TIMES.match(comment)
    return (int(found["rows"] or 0) or None, found["times"].split()) if found else (None, [])


def _pick(position: str, line: _Line) -> Pick:
    if (found := _LINE.fullmatch(line.entry)) is None:
        raise BadEntry(f'it is not "{_LAYOUT}", with types {" or ".join(TYPES)}')
    rows, inner, columns = (int(found[name]) for name in ("rows", "inner", "columns"))
    if 0 in (rows, inner, columns):
        raise BadEntry("a size is 0", "impossible_value")
    types, adds = (found["input"].lower(), found["output"].lower()), found["update"].lower() == "add"
    return Pick(
        position, found["gpu"], rows, inner, columns, *types, adds, int(found["rank"]), *line.versions
    )


def _workload(pick: Pick, rows: int) -> Workload:
    """The GEMM that was timed. `rows` can differ from the rows at which kime ranked the algorithms."""
    parameters = present(
        output=precision_name(pick.output_type),
        update="add" if pick.accumulate else "set",
        ranked_rows=None if rows == pick.rows else str(pick.rows),
    )
    axes = {"rows": rows, "inner": pick.inner, "columns": pick.columns}
    return Workload("gemm", "gemm", axes, parameters, precision=precision_name(pick.input_type))


def _run(position: str, pick: Pick, workload: Workload, rank: int, microseconds: float | None) -> Observation:
    shape = "x".join(map(str, workload.axes.values()))
    seen = Observation(
        position,
        f"{shape}/{workload.precision}-{'-'.join(workload.parameters.values())}/rank{rank}",
        workload,
        ranked_algorithm(rank),
        _PROTOCOL,
        _environment(pick.gpu, _Versions(pick.driver, pick.cuda, pick.cublaslt)),
    )
    if microseconds is None or not math.isfinite(microseconds):
        seen.status, seen.error = Status.RUNTIME_ERROR, "This rank did not run."
    else:
        seen.metrics = [Metric("latency", "unspecified", "ns", checked_ns(Unit.US, microseconds))]
        seen.figures = {"time_us": microseconds}
    return seen


@cache
def ranked_algorithm(rank: int | None) -> Implementation:
    """The implementation for a rank. 0 is cuBLASLt's own choice, and None a GEMM that had no ranks."""
    name = "cublaslt" if rank is None else f"cublaslt-rank-{rank}"
    return Implementation(name, "candidate" if rank else "baseline", language="cuda")


@cache
def _environment(gpu: str, versions: _Versions) -> Environment:
    libraries = present(cublaslt=versions.cublaslt) or None
    return Environment(gpu, present(driver=versions.driver, cudaToolkit=versions.cuda, libraries=libraries))
