"""Liger-Kernel's benchmark table. A row is a median with its 20th and 80th percentiles, of time or memory."""

from collections.abc import Iterator
from functools import cache
from math import isfinite
from typing import Any

from pipeline.readers.file import InputFile
from pipeline.readers.parsing import json_text
from pipeline.readers.parsing.delimited import column_key, find_header
from pipeline.readers.parsing.entries import each
from pipeline.readers.parsing.moments import moment_in
from pipeline.readers.parsing.numbers import looks_numeric
from pipeline.readers.parsing.parameters import key_of, workload_of
from pipeline.readers.plain_table.load.grid import KeyedRow
from pipeline.readers.plain_table.load.text_rows import read_grid
from pipeline.records import hardware
from pipeline.records.context import precision_name
from pipeline.records.observation import Environment, Implementation, Item, Metric, Observation, Protocol
from pipeline.records.resource import token
from pipeline.records.timing import BadEntry, summarised
from pipeline.records.units import Unit

FORMAT = "liger-csv"
VERSION = 2

_FIGURES = {"p20": "y_value_20", "median": "y_value_50", "p80": "y_value_80"}
_REQUIRED = (
    "kernel_name",
    "kernel_provider",
    "metric_name",
    "metric_unit",
    "x_name",
    "x_value",
    "y_value_50",
)
_REPOSITORY = "https://github.com/linkedin/Liger-Kernel"


def recognise(file: InputFile) -> bool:
    return "provider" in file.head.lower() and find_header(file.head, _is_header) is not None


def read(file: InputFile) -> Iterator[Item]:
    table = read_grid(file, _is_header, f"the columns {', '.join(_REQUIRED)}")
    numbers = table.numbers(table.named(_FIGURES.values()), file.context.decimal)

    def observe(position: str, cells: KeyedRow) -> Observation:
        row = cells.intact()
        stated = {name: numbers.parse(row.get(column, "")) for name, column in _FIGURES.items()}
        figures = _checked({name: value for name, value in stated.items() if value is not None})
        metric, passes = row["metric_name"].lower(), row.get("kernel_operation_mode", "").lower()
        gpu, version = row.get("gpu_name") or None, row.get("liger_version") or None
        if not row["kernel_name"] or not row["kernel_provider"]:
            raise BadEntry("it names no kernel or no provider")

        values = _configuration(row.get("extra_benchmark_config_str", ""))
        dtype = values.pop("dtype") if isinstance(values.get("dtype"), str) else None
        x = row["x_value"]
        values[row["x_name"]] = numbers.parse(x) if looks_numeric(x) else x
        values |= {"pass": passes} if passes else {}
        workload = workload_of(row["kernel_name"], sorted(values.items()), dtype and precision_name(dtype))
        seen = Observation(
            position,
            key_of(workload, row["kernel_provider"], metric, workload.precision or ""),
            workload,
            _provider(row["kernel_provider"], version),
            _protocol(metric, passes, gpu),
            _environment(gpu, version),
            observed_at=moment_in(row.get("timestamp", "")),
        )
        if row.get("timestamp") and seen.observed_at is None:
            file.warn("a timestamp that is not written as 2026-03-05 08:38:15 is not used.")
        _measure(seen, metric, row["metric_unit"], figures)
        return seen

    return each(table.keyed_rows(), observe)


def _is_header(names: list[str]) -> bool:
    return set(_REQUIRED) <= set(map(column_key, names))


def _checked(figures: dict[str, float]) -> dict[str, float]:
    if not isfinite(figures.get("median", float("nan"))):
        raise BadEntry("it has no finite median", "no_measurement")
    values = list(figures.values())
    if not all(map(isfinite, values)) or min(values) < 0 or values != sorted(values):
        raise BadEntry(f"its percentiles {values} are not in order from zero up", "impossible_value")
    return figures


def _measure(seen: Observation, metric: str, unit_name: str, figures: dict[str, float]) -> None:
    if metric == "speed" and (unit := Unit.parse(unit_name)):
        seen.timing = summarised(unit, median=figures["median"])
        spread = [name for name in figures if name != "median"]
        seen.metrics = [Metric("latency", name, "ns", unit.to_ns(figures[name])) for name in spread]
        label = unit.value
    elif metric == "memory" and unit_name.lower() in ("mb", "mib"):
        label = "mib"  # what Liger calls MB is bytes over 2^20
        seen.metrics = [Metric("peak_memory", name, label, value) for name, value in figures.items()]
    else:
        raise BadEntry(f'"{metric}" in "{unit_name}" is neither a time nor memory in MB', "unit_missing")
    seen.figures = {f"{name}_{label}": value for name, value in figures.items()}


def _configuration(cell: str) -> dict[str, Any]:
    values = json_text.parse(cell) if cell else {}
    if not isinstance(values, dict):
        raise BadEntry("its extra_benchmark_config_str is no JSON object")
    return values


@cache
def _provider(name: str, version: str | None) -> Implementation:
    if name.lower().startswith("liger"):
        return Implementation(name, "candidate", version=version)
    return Implementation(name, "baseline")


@cache
def _protocol(metric: str, passes: str, gpu: str | None) -> Protocol:
    timed = metric == "speed"
    # Triton's do_bench uses the device's own events, which are CUDA events only on NVIDIA and AMD.
    with_cuda = timed and hardware.lookup(gpu or "").vendor in ("nvidia", "amd")
    return Protocol(
        "Liger-Kernel benchmark scripts",
        "cuda_events" if with_cuda else None,
        "median",
        family=token(f"liger {metric} {passes}"),
        notes="Timed by Triton's do_bench." if timed else "The peak of PyTorch's allocator.",
        cache="cold" if timed else None,
        repository=_REPOSITORY,
    )


@cache
def _environment(gpu: str | None, version: str | None) -> Environment:
    return Environment(gpu, {"libraries": {"liger_kernel": version}} if version else {})
