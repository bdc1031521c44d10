"""What the benchmark calls of the RightNow CLI return. Its `avg_time_ms` is a median."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from math import isfinite
from typing import Any, NamedTuple

from pipeline.errors import InputError
from pipeline.readers.file import InputFile
from pipeline.readers.parsing import json_lines
from pipeline.readers.parsing.console import plain_name, uncoloured
from pipeline.readers.parsing.entries import each, finite, text_field
from pipeline.readers.parsing.error_text import status_of_error
from pipeline.readers.parsing.json_text import members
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
from pipeline.records.timing import BadEntry, summarised
from pipeline.records.units import Unit

FORMAT = "rightnow"
VERSION = 1

# Other harnesses use `avg_time_ms` for a real mean, so a file is recognised only by all of these keys.
STANDALONE_KEYS = ("avg_time_ms", "min_time_ms", "max_time_ms", "std_dev_ms", "success")
_COMPARISON = re.compile(r'"baseline_time_ms"\s*:\s*(Infinity|null)|"(speedup|full_results)"')
_OPENS_JSON = re.compile(r"^\s*[{[]", re.MULTILINE)

# The keys under which users, and the CLI's cache and report, nest a result.
_WRAPPERS = frozenset(("benchmark", "benchmarks", "result", "results", "detailed_results", "kernels"))
_METADATA_KEYS = frozenset(("meta", "metadata", "summary", "config", "environment"))
_LABELS = {
    "kernel": ("kernel_name", "kernel", "name"),
    "operation": ("operation",),
    "gpu": ("gpu", "gpu_name", "hardware"),
    "precision": ("precision", "dtype"),
}
_MAX_DEPTH = 8

_TORCH = Implementation("torch", "baseline", "torch", language="python")
_KERNEL_TIMER, _TORCH_TIMER = (
    Protocol("RightNow CLI", timer, statistic="median", family="rightnow_benchmark")
    for timer in ("cuda_events", "host_clock")
)


class _LabelledResult(NamedTuple):
    result: Any
    labels: Mapping[str, str]


def recognise(file: InputFile) -> bool:
    if '"avg_time_ms"' not in file.head or not _OPENS_JSON.search(head := uncoloured(file.head)):
        return False
    standalone = all(f'"{key}"' in head for key in STANDALONE_KEYS)
    return standalone or ('"baseline_time_ms"' in head and _COMPARISON.search(head) is not None)


def read(file: InputFile) -> Iterator[Item]:
    found = [each for at, record in json_lines.records(file.text) for each in _search(at, record, {}, 0)]
    if not any(_is_result(entry.result) for _, entry in found):
        raise InputError("it holds no object with avg_time_ms.", "malformed")
    if file.context.unit not in (None, Unit.MS):
        file.warn(f"unit={file.context.unit} is not applied: RightNow writes milliseconds.")
    environment = cache(Environment)
    unnamed = Counter[str]()

    def observe(position: str, entry: _LabelledResult) -> list[Item]:
        result, labels = json_lines.intact(entry.result), entry.labels
        if not _is_result(result):
            raise BadEntry(f"expected an object with avg_time_ms, found {result!r:.40}")
        if (name := labels.get("kernel") or labels.get("operation")) is None:
            # Nothing says that two unnamed results are of one kernel, so they are kept apart.
            unnamed[file.stem] += 1
            name = file.stem if unnamed[file.stem] == 1 else f"{file.stem} #{unnamed[file.stem]}"
        details = result.get("full_results") or {}
        size, precision = text_field(details, "problem_size"), labels.get("precision")
        workload = Workload(
            labels.get("operation", name),
            parameters=present(problem_size=size and cut(size, 100)),
            precision=precision and precision_name(precision),
        )
        stem = "/".join(filter(None, dict.fromkeys([workload.name, name, size, workload.precision])))
        code = Implementation(file.context.implementation or name, language="cuda")
        gpu = environment(labels.get("gpu"))
        kernel = Observation(position, stem, workload, code, _KERNEL_TIMER, gpu)
        baseline = Observation(f"{position}, baseline", f"{stem}/torch", workload, _TORCH, _TORCH_TIMER, gpu)
        items = list(each([(position, kernel)], lambda _, seen: _time_kernel(seen, result, details)))
        if not _is_untimed(result.get("baseline_time_ms")):
            items += each([(baseline.position, baseline)], lambda _, seen: _time_torch(seen, result, details))
        return items

    return each(found, observe)


def _is_result(value: Any) -> bool:
    return isinstance(value, dict) and any(key in value for key in STANDALONE_KEYS[:4])


def _search(
    position: str, value: Any, labels: Mapping[str, str], depth: int
) -> Iterator[tuple[str, _LabelledResult]]:
    """Each result under `value`, and any other value in a result's place, which is rejected later."""
    if isinstance(value, dict):
        labels = {**labels, **_labels_in(value)}
    children = [] if _is_result(value) or depth == _MAX_DEPTH else list(_children(value))
    if not children:
        yield position, _LabelledResult(value, labels)
    for step, name, child in children:
        named = {**labels, "kernel": cut(name, 100)} if name else labels
        if name and "kernel" in labels:  # a map of maps: operations, then their kernels
            named = {"operation": labels["kernel"], **named}
        yield from _search(f"{position}, {step}", child, named, depth + 1)


def _children(value: Any) -> Iterator[tuple[str, str | None, Any]]:
    """The parts that should hold results, each as (step in the position, kernel name, value)."""
    if isinstance(value, list):
        yield from ((f"item {index}", None, item) for index, item in enumerate(value, 1))
    elif isinstance(value, dict):
        parts = [(key, part) for key, part in members(value) if part is None or isinstance(part, dict | list)]
        wrapped = [(key, part) for key, part in parts if key in _WRAPPERS]
        if wrapped:
            yield from ((key, None, part) for key, part in wrapped)
        else:
            yield from (
                (key, key, part) for key, part in parts if key not in _METADATA_KEYS or _is_result(part)
            )


def _labels_in(holder: Mapping[str, Any]) -> dict[str, str]:
    if isinstance(kernel := holder.get("kernel"), dict):
        holder = {**kernel, **holder}
    return {
        label: cut(plain_name(holder[key]), 100)
        for label, keys in _LABELS.items()
        for key in reversed(keys)
        if isinstance(holder.get(key), str) and plain_name(holder[key])
    }


def _is_untimed(value: Any) -> bool:
    """Whether a time is missing. The CLI writes Infinity, which strict JSON writers make null or text."""
    return value in (None, "Infinity", "inf", "NaN") or (type(value) is float and not isfinite(value))


def _time_kernel(seen: Observation, result: Mapping[str, Any], details: Mapping[str, Any]) -> Observation:
    median, success = result["avg_time_ms"], result.get("success")
    if success is not None and type(success) is not bool:
        raise BadEntry(f"its success is {success!r:.40}, not true or false")
    if success is False or _is_untimed(median):
        seen.error = str(result.get("error") or "") or None
        failure = status_of_error(seen.error or "") or Status.RUNTIME_ERROR
        seen.status = Status.INCOMPLETE_EVIDENCE if success else failure
        return seen
    seen.timing = summarised(
        Unit.MS,
        median=median,
        minimum=result.get("min_time_ms"),
        maximum=result.get("max_time_ms"),
        std=result.get("std_dev_ms", details.get("kernel_std_ms")),
    )
    figures = {key: result.get(key) for key in (*STANDALONE_KEYS[:4], "speedup", "throughput_gbps")}
    seen.figures = finite(figures | {key: details.get(key) for key in ("kernel_std_ms", "tflops")})
    # The CLI writes a throughput of 0 where it has worked out none.
    seen.metrics = [
        Metric(metric, "median", unit, seen.figures[key])
        for key, metric, unit in (
            ("throughput_gbps", "bandwidth", "gb_per_s"),
            ("tflops", "throughput", "tflops"),
        )
        if seen.figures.get(key, 0) > 0
    ]
    return seen


def _time_torch(seen: Observation, result: Mapping[str, Any], details: Mapping[str, Any]) -> Observation:
    median, std = result["baseline_time_ms"], details.get("baseline_std_ms")
    seen.timing = summarised(Unit.MS, median=median, std=std)
    seen.figures = finite({"baseline_time_ms": median, "baseline_std_ms": std})
    return seen
