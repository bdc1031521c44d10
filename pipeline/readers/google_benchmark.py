"""Google Benchmark's JSON and CSV. A benchmark's repetitions and their aggregates are together one run."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from statistics import fmean
from typing import Any

from pipeline.errors import InputError
from pipeline.readers.file import InputFile
from pipeline.readers.parsing.delimited import column_key, find_header
from pipeline.readers.parsing.encoding import is_document
from pipeline.readers.parsing.entries import each, finite, text_field
from pipeline.readers.parsing.error_text import status_of_error
from pipeline.readers.parsing.moments import moment_in
from pipeline.readers.parsing.numbers import Numbers, looks_numeric
from pipeline.readers.parsing.parameters import key_of, workload_of
from pipeline.readers.plain_table.load.grid import KeyedRow
from pipeline.readers.plain_table.load.text_rows import read_grid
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
from pipeline.records.resource import token
from pipeline.records.timing import BadEntry, sampled, summarised
from pipeline.records.units import Unit

FORMAT = "google-benchmark"
VERSION = 1

Row = Mapping[str, Any]

_LIST = re.compile(r'"benchmarks"\s*:\s*\[')
_COLUMNS = frozenset(("name", "iterations", "real_time", "cpu_time", "bytes_per_second", "items_per_second"))
_TEXTS = ("name", "label", "error_message")
_SUFFIX = re.compile(r"(.+)_(mean|median|stddev|cv|min|max)")
_OPTION = re.compile(r"(manual|real|process)_time|(min_time|min_warmup_time|iterations|repeats):.*")
_ARGUMENT = re.compile(r"(?:(.+):)?(-?\d{1,18})")
_BOOKKEEPING = ("family_index", "per_family_instance_index", "repetitions", "repetition_index", "threads")
_RATES = {"bytes_per_second": ("bandwidth", "bytes_per_s"), "items_per_second": ("throughput", "items_per_s")}
_NANOSECONDS = {unit: unit.to_ns(1) for unit in Unit}


@dataclass
class _Benchmark:
    """Consecutive rows of one name."""

    name: Any
    places: list[int] = field(default_factory=list)  # of its rows
    repetitions: list[Row] = field(default_factory=list)
    aggregates: dict[str, Row] = field(default_factory=dict)


def recognise(file: InputFile) -> bool:
    head = file.head
    timed = '"real_time"' in head and '"cpu_time"' in head
    listed = (timed or '"mhz_per_cpu"' in head) and _LIST.search(head) is not None
    return (listed and head.lstrip().startswith("{")) or _is_csv(file)


def _is_csv(file: InputFile) -> bool:
    is_likely = "items_per_second" in file.head.lower() and not is_document(file.name)
    return is_likely and find_header(file.head, _is_header) is not None


def _is_header(names: list[str]) -> bool:
    return _COLUMNS.issubset(map(column_key, names))


def read(file: InputFile) -> Iterator[Item]:
    if not _is_csv(file):
        rows = file.json["benchmarks"]
        if not isinstance(rows, list) or not rows:
            raise ValueError("its list of benchmarks is empty")
        return _runs(file, rows, file.json.get("context") or {}, _position_in_json)
    table = read_grid(file, _is_header, "the columns name and real_time")
    numbers = table.numbers(table.named(["real_time", "cpu_time"]), file.context.decimal)
    rows, positions = [], []

    def take(position: str, cells: KeyedRow) -> list[Item]:
        rows.append(_as_in_json(cells.intact(), numbers))
        positions.append(position)
        return []

    if not (rejects := list(each(table.keyed_rows(), take))) and not rows:
        raise InputError("it has no rows.", "empty")
    return chain(_runs(file, rows, {}, lambda places: positions[places[0]]) if rows else (), rejects)


def _position_in_json(places: list[int]) -> str:
    return f"benchmarks[{places[0]}{f'-{places[-1]}' if len(places) > 1 else ''}]"


def _as_in_json(cells: Mapping[str, str], numbers: Numbers) -> Row:
    row: dict[str, Any] = {
        key: numbers.parse(cell) if key not in _TEXTS and looks_numeric(cell) else cell
        for key, cell in cells.items()
        if cell
    }
    row["error_occurred"] = cells.get("error_occurred", "").lower() == "true"
    if "error_message" in row and "real_time" not in row and not row["error_occurred"]:
        row |= {"skipped": True, "skip_message": row["error_message"]}
    return row


def _runs(
    file: InputFile, rows: list[Any], context: Row, position_of: Callable[[list[int]], str]
) -> Iterator[Item]:
    if not any(isinstance(row, dict) and "time_unit" in row for row in rows):
        file.context.require_unit("no row has a time_unit.")
    # Google Benchmark records no GPU, but a program can add one to the context.
    environment = Environment(text_field(context, "gpu_name") or text_field(context, "gpu"))
    version, observed_at = text_field(context, "library_version"), moment_in(str(context.get("date")))
    implementation = cache(Implementation)

    def observe(position: str, benchmark: _Benchmark) -> list[Item]:
        if not isinstance(benchmark.name, str):
            raise BadEntry("expected an object with a name")
        if not benchmark.repetitions and benchmark.aggregates.keys() & {"BigO", "RMS"}:
            raise BadEntry("it is a fit of complexity over other rows, not a timing", "no_measurement")
        workload, manual = _workload(benchmark.name), "manual_time" in benchmark.name.split("/")

        def run() -> Observation:
            code = implementation(file.context.implementation or str(workload.name))
            key = key_of(workload, "manual_time" if manual else "real_time")
            seen = Observation(position, key, workload, code, _protocol(manual, version), environment)
            # A wall clock around host code does not measure a GPU, even if the user names one.
            seen.observed_at, seen.flags = observed_at, () if manual else ("host_timed",)
            return seen

        failed = [row for row in benchmark.repetitions if row.get("error_occurred")]
        timed = [
            row for row in benchmark.repetitions if not row.get("error_occurred") and not row.get("skipped")
        ]
        made: list[Item] = [_failure(run(), failed[0])] if failed else []
        if timed or (benchmark.aggregates and not benchmark.repetitions):
            made += each([(position, timed)], lambda *_: _measured(run(), file, timed, benchmark.aggregates))
        if not made:
            raise BadEntry(
                f"the benchmark skipped it: {benchmark.repetitions[0].get('skip_message')}", "skipped"
            )
        return made

    return each(((position_of(benchmark.places), benchmark) for benchmark in _benchmarks(rows)), observe)


def _benchmarks(rows: list[Any]) -> list[_Benchmark]:
    names = {row["name"] for row in rows if isinstance(row, dict) and isinstance(row.get("name"), str)}
    found: list[_Benchmark] = []
    for index, row in enumerate(rows):
        name, aggregate = _identify(row, names)
        current = found[-1] if found and name is not None and found[-1].name == name else None
        # The same name can be registered twice.
        if current and (aggregate in current.aggregates if aggregate else _starts_anew(row, current)):
            current = None
        if current is None:
            found.append(current := _Benchmark(name))
        current.places.append(index)
        if aggregate:
            current.aggregates[aggregate] = row
        else:
            current.repetitions.append(row)
    return found


def _starts_anew(row: Row, current: _Benchmark) -> bool:
    return bool(current.aggregates) or row.get("repetition_index") == 0


def _identify(row: Any, names: set[str]) -> tuple[str | None, str | None]:
    """The benchmark that a row belongs to, and which aggregate it is, if any."""
    if not isinstance(row, dict) or not isinstance(name := row.get("name"), str):
        return None, None
    if row.get("run_type") == "iteration":
        return name, None
    if row.get("run_type") == "aggregate" or name.endswith(("_BigO", "_RMS")):
        base, _, suffix = name.rpartition("_")
        return str(row.get("run_name", base)), str(row.get("aggregate_name", suffix))
    # CSV and old JSON have no run_type. An aggregate `X_mean` always has an `X_stddev`, unlike a benchmark
    # `BM_mean`.
    if (split := _SUFFIX.fullmatch(name)) and {f"{split[1]}_mean", f"{split[1]}_stddev"} <= names:
        return split[1], split[2]
    return name, None


def _workload(name: str) -> Workload:
    words: list[str] = []
    arguments: list[tuple[str, int]] = []
    for part in name.split("/"):
        if words and (argument := _ARGUMENT.fullmatch(part)):
            arguments.append((argument[1] or f"arg{len(arguments)}", int(argument[2])))
        elif not words or not _OPTION.fullmatch(part):
            words.append(part)
    return workload_of("/".join(words), arguments)


def _measured(
    seen: Observation, file: InputFile, rows: list[Row], aggregates: Mapping[str, Row]
) -> Observation:
    """Add the timing and metrics. Repetitions are the samples, and aggregates are used only without them."""
    if not rows and "mean" not in aggregates:
        raise BadEntry("it has neither repetitions nor their mean", "no_measurement")
    basis = rows or [aggregates["mean"]]
    if len(units := {_unit(file, row) for row in basis}) > 1:
        raise BadEntry("its repetitions are in different units")
    unit, times = units.pop(), [row["real_time"] for row in basis]
    # `cv` is a ratio, whatever its time_unit says.
    stated = {
        name: row.get("real_time")
        for name, row in aggregates.items()
        if name != "cv" and row.get("aggregate_unit") != "percentage"
    }

    numbers = [finite(row) for row in basis]
    shared = [name for name in numbers[0] if name not in _BOOKKEEPING and all(name in n for n in numbers)]
    means = {name: fmean(each[name] for each in numbers) for name in shared}
    seen.metrics = [
        Metric(metric, "mean", per, means[name]) for name, (metric, per) in _RATES.items() if name in means
    ]
    if "cpu_time" in means:
        seen.metrics.append(Metric("cpu_time", "mean", "ns", means["cpu_time"] * _NANOSECONDS[unit]))
    if 0 < (mean_ns := means.get("real_time", 0) * _NANOSECONDS[unit]) < 1 and min(times) > 0:
        seen.metrics.append(Metric("latency", "mean", "ns", mean_ns))  # a Timing cannot hold under 1 ns
    elif len(rows) > 1:
        seen.timing = sampled(unit, times)
    elif rows:
        seen.timing = summarised(unit, mean=times[0], samples=rows[0].get("iterations"))
    else:
        count = aggregates["mean"].get("repetitions") or None
        seen.timing = summarised(
            unit, mean=times[0], median=stated.get("median"), std=stated.get("stddev"), samples=count
        )

    figures = {f"{name}_{unit}" if name in ("real_time", "cpu_time") else name: means[name] for name in means}
    figures |= finite({f"real_time_{name}_{unit}": value for name, value in stated.items()})
    seen.figures = {token(name): value for name, value in figures.items()}
    return seen


def _unit(file: InputFile, row: Row) -> Unit:
    if (written := text_field(row, "time_unit")) is None:
        return file.context.require_unit("it has no time_unit.")
    if (unit := Unit.parse(written)) is None:
        raise BadEntry(f'its time_unit "{written:.40}" is no unit of time', "unit_missing")
    return unit


def _failure(seen: Observation, row: Row) -> Observation:
    seen.error = text_field(row, "error_message")
    seen.status = status_of_error(seen.error or "") or Status.RUNTIME_ERROR
    return seen


@cache
def _protocol(manual: bool, version: str | None) -> Protocol:
    return Protocol(
        "Google Benchmark",
        None if manual else "host_clock",
        family="google_benchmark_manual_time" if manual else "google_benchmark_real_time",
        notes="The benchmark reports its own times."
        if manual
        else "The wall clock around the benchmark's loop.",
        version=version,
        repository="https://github.com/google/benchmark",
    )
