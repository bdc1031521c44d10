"""Kernel Tuner's cache files, and the T4 format of auto-tuning results.

A configuration is an implementation, such as `block_size_x=128`, so that `best` ranks them.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from math import isclose
from typing import Any, NamedTuple

from pipeline.errors import InputError
from pipeline.readers.file import InputFile
from pipeline.readers.parsing import json_text
from pipeline.readers.parsing.entries import each, finite, text_field
from pipeline.readers.parsing.moments import moment_in
from pipeline.readers.parsing.parameters import key_of, shortened, workload_of
from pipeline.records.observation import (
    Environment,
    Implementation,
    Item,
    Observation,
    Protocol,
    Status,
    Workload,
)
from pipeline.records.resource import token
from pipeline.records.timing import BadEntry, Timing, sampled, summarised
from pipeline.records.units import Unit

FORMAT = "kernel-tuner"
VERSION = 1

_PROTOCOL = Protocol("Kernel Tuner", family="auto_tuning")
_SKIPPED = ("InvalidConfig", "constraints")
_FAILURES = {
    "CompilationFailedConfig": Status.COMPILE_ERROR,
    "compile": Status.COMPILE_ERROR,
    "RuntimeFailedConfig": Status.RUNTIME_ERROR,
    "ErrorConfig": Status.RUNTIME_ERROR,
    "runtime": Status.RUNTIME_ERROR,
    "timeout": Status.TIMEOUT,
    "correctness": Status.INCORRECT_NUMERICAL,
}


class _Trial(NamedTuple):
    configuration: Mapping[str, Any]
    fault: Any  # None if it ran
    measured: Mapping[str, Any]  # its `time` is the mean of `times`
    times: Any
    timestamp: Any


def recognise(file: InputFile) -> bool:
    head = file.head
    is_cache = '"tune_params_keys"' in head or ('"cache"' in head and '"benchmark_time"' in head)
    is_t4 = all(f'"{key}"' in head for key in ("results", "configuration", "times", "invalidity"))
    return head.lstrip().startswith("{") and (is_cache or is_t4)


def read(file: InputFile) -> Iterator[Item]:
    document, problem = _document(file), file.context.problem or file.stem
    if "cache" in document:
        size = document.get("problem_size")
        sizes = [_normalised(each) for each in (size if isinstance(size, list) else [size])]
        values = {"problem_size": sizes[0] if len(sizes) == 1 else "x".join(map(str, sizes))}
        name, gpu = text_field(document, "kernel_name") or problem, text_field(document, "device_name")
        workload, unit = workload_of(name, values.items() if size else ()), Unit.MS
        entries = [(f"cache.{key}", entry) for key, entry in json_text.members(document["cache"])]
        keys = document["tune_params_keys"]
    else:
        workload, gpu, unit, keys = workload_of(problem, ()), None, _unit_of_t4(document, file), None
        entries = [(f"results[{index}]", entry) for index, entry in enumerate(document["results"])]
        file.read_as = (
            f"T4, which states neither kernel nor size; problem: {problem}. --set problem= names it"
        )
    environment = Environment(gpu)

    def observe(position: str, entry: Any) -> Observation:
        trial = _of_t4(entry) if keys is None else _of_cache(entry, keys)
        return _observed(position, trial, workload, environment, unit)

    return each(entries, observe)


def _document(file: InputFile) -> Any:
    """Parse the file. An unfinished cache ends with a comma and lacks its last two braces, so add them."""
    if (text := file.text.rstrip()).endswith("},"):
        with suppress(InputError):
            return json_text.parse(text.removesuffix(",") + "}}")
    return file.json


def _of_cache(entry: Mapping[str, Any], keys: list[str]) -> _Trial:
    time = entry.get("time")
    fault = entry.get("__error__") or (time if isinstance(time, str) and time.endswith("Config") else None)
    measured = {key: value for key, value in entry.items() if key not in keys and not key.endswith("_time")}
    configuration = {key: entry[key] for key in keys}
    return _Trial(configuration, fault, measured, entry.get("times"), entry.get("timestamp"))


def _of_t4(entry: Mapping[str, Any]) -> _Trial:
    fault = entry["invalidity"]
    if fault == "correct":
        fault = None if entry.get("correctness", 1) in (1, "1") else "correctness"
    measured = {each["name"]: each["value"] for each in entry.get("measurements", ())}
    times = entry["times"].get("runtimes")
    return _Trial(entry["configuration"], fault, measured, times, entry.get("timestamp"))


def _unit_of_t4(document: Mapping[str, Any], file: InputFile) -> Unit:
    stated = [(document.get("metadata") or {}).get("timeunit")]
    for result in document["results"][:1]:
        stated += [each.get("unit") for each in result.get("measurements", ()) if each["name"] == "time"]
    # Kernel Tuner long wrote "miliseconds".
    units = (Unit.parse(re.sub("(?i)^milis", "millis", str(each).strip())) for each in stated)
    return next(filter(None, units), None) or file.context.require_unit("it states no timeunit.")


def _observed(
    position: str, trial: _Trial, workload: Workload, environment: Environment, unit: Unit
) -> Observation:
    if trial.fault in _SKIPPED:
        raise BadEntry("the tuner did not run this configuration, which is invalid", "skipped")
    pairs = sorted(trial.configuration.items())
    name = shortened(" ".join(f"{key}={_normalised(value)}" for key, value in pairs) or "default")
    seen = Observation(
        position,
        key_of(workload, name),
        workload,
        Implementation(name),
        _PROTOCOL,
        environment,
        observed_at=moment_in(str(trial.timestamp)),
    )
    if trial.fault is not None:
        if trial.fault not in _FAILURES:
            raise BadEntry(f"{trial.fault!r:.40} is no known outcome")
        seen.status, seen.error = _FAILURES[trial.fault], str(trial.fault)
        return seen
    seen.timing = _timing(trial.measured.get("time"), trial.times, unit)
    others = {token(key): value for key, value in trial.measured.items() if key != "time"}
    seen.figures = finite({**others, f"mean_{unit}": seen.timing.mean})
    return seen


def _timing(mean: Any, times: Any, unit: Unit) -> Timing:
    """Use the samples only if they give the stated mean: published caches often keep just some of them."""
    if mean is None:
        return sampled(unit, times or [])
    stated = summarised(unit, mean=mean)
    whole = sampled(unit, times) if times else stated
    return whole if isclose(whole.mean or 0, mean, rel_tol=1e-5) else stated


def _normalised(value: Any) -> Any:
    """A parameter's value, with 64.0 and "64" read as 64, since tools that re-save JSON can change it."""
    if isinstance(value, json_text.Repeated):
        raise BadEntry("a parameter is given more than once")
    whole = re.fullmatch(r"(0|[1-9][0-9]{0,14})(\.0)?", str(value))
    return int(whole[1]) if whole else value
