"""NVBench's `--json` output, in seconds. A state gives a run for its cold timing and one for its batch."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from pipeline.errors import InputError
from pipeline.readers.file import InputFile
from pipeline.readers.parsing.entries import each, finite, text_field
from pipeline.readers.parsing.error_text import status_of_error
from pipeline.readers.parsing.json_text import members
from pipeline.readers.parsing.parameters import key_of, workload_of
from pipeline.records.observation import (
    Environment,
    Implementation,
    Item,
    Metric,
    Observation,
    Protocol,
    Status,
)
from pipeline.records.resource import present, token
from pipeline.records.timing import BadEntry, Timing, summarised
from pipeline.records.units import Unit

FORMAT = "nvbench"
VERSION = 1

# Before 2022 a summary had a title in place of a tag.
_TAGS = {
    "Number of Samples (Cold)": "nv/cold/sample_size",
    "Average CPU Time (Cold)": "nv/cold/time/cpu/mean",
    "Average GPU Time (Cold)": "nv/cold/time/gpu/mean",
    "GPU Relative Standard Deviation (Cold)": "nv/cold/time/gpu/stdev/relative",
    "Element Throughput": "nv/cold/bw/item_rate",
    "Average Global Memory Throughput": "nv/cold/bw/global/bytes_per_second",
    "Number of Samples (Batch)": "nv/batch/sample_size",
    "Average GPU Time (Batch)": "nv/batch/time/gpu/mean",
}
_METRICS = {
    "time/cpu/mean": ("host_time", "s"),
    "bw/item_rate": ("throughput", "items_per_s"),
    "bw/global/bytes_per_second": ("bandwidth", "bytes_per_s"),
}
_NOTES = {
    "cold": "Each launch is timed alone, after L2 is flushed.",
    "batch": "Launches follow one another, and their total time is divided by their number.",
}
_ERROR = "Unexpected error"


def recognise(file: InputFile) -> bool:
    head = file.head
    return (
        head.lstrip().startswith("{")
        and '"benchmarks"' in head
        and ('"sm_version"' in head or '"axis_values"' in head)
    )


def read(file: InputFile) -> Iterator[Item]:
    document = file.json
    version = document.get("meta", {}).get("version", {}).get("nvbench", {}).get("string")
    devices = {device["id"]: _environment(device) for device in document["devices"]}
    protocols = {kind: _protocol(kind, version) for kind in _NOTES}
    implementation = cache(Implementation)

    def observe(position: str, entry: tuple[str, Any]) -> list[Item]:
        name, state = entry
        if state["device"] not in devices:
            raise BadEntry(f"its device {state['device']!r:.20} is not among the file's devices", "not_a_gpu")
        workload = workload_of(name, _values(state.get("axis_values")).items())
        code = implementation(file.context.implementation or name)

        def run(kind: str) -> Observation:
            key, environment = key_of(workload, kind), devices[state["device"]]
            return Observation(f"{position}, {kind}", key, workload, code, protocols[kind], environment)

        if state.get("is_skipped"):
            return [_failure(run("cold"), text_field(state, "skip_reason") or "no reason is given")]
        summaries = _summaries(state.get("summaries"))
        kinds = [kind for kind in _NOTES if f"nv/{kind}/time/gpu/mean" in summaries]
        if not kinds and "nv/cpu_only/time/cpu/mean" in summaries:
            raise BadEntry("it was timed on the CPU alone", "not_a_gpu")
        if not kinds:
            raise BadEntry("it has no GPU time", "no_measurement")
        timed = [(f"{position}, {kind}", kind) for kind in kinds]
        return list(each(timed, lambda _, kind: _measured(run(kind), kind, summaries, _noise_scale(state))))

    states = list(_states(document["benchmarks"]))
    if not states:
        raise InputError("it lists benchmarks but holds no results. Run them with --json.", "empty")
    return each(states, observe)


def _states(benchmarks: Any) -> Iterator[tuple[str, tuple[str, Any]]]:
    for number, benchmark in enumerate(benchmarks):
        states = benchmark.get("states") or []
        listed = [state for _, state in members(states)] if isinstance(states, dict) else states
        for index, state in enumerate(listed):
            yield f"benchmarks[{number}].states[{index}]", (benchmark.get("name"), state)


def _values(named: Any) -> dict[str, Any]:
    """Typed values by name. NVBench writes a list or an object, with numbers as text since mid-2021."""
    pairs = named.items() if isinstance(named, dict) else [(each["name"], each) for each in named or ()]
    return {name: _typed(each) for name, each in pairs}


def _typed(described: Mapping[str, Any]) -> Any:
    value, kind = described["value"], described["type"]
    if isinstance(value, str) and kind in ("int64", "float64"):
        with suppress(ValueError):
            return int(value) if kind == "int64" else float(value)
    return value


def _summaries(summaries: Any) -> dict[str, Any]:
    """Each summary's value by its tag."""
    titled: dict[str, Any] = summaries
    if not isinstance(summaries, dict):
        titled = {s.get("tag") or s["name"]: s.get("data") or s.get("values") for s in summaries or ()}
    return {_TAGS.get(title, title): _values(values).get("value") for title, values in titled.items()}


def _noise_scale(state: Mapping[str, Any]) -> float | None:
    """The factor that turns the relative deviation into a ratio, or None if it is unknown.

    Until March 2021 the deviation was in percent. Only the default of `max_noise` reveals that.
    """
    if "description" not in state:
        return 1
    return {0.5: 0.01, 0.005: 1.0}.get(state.get("max_noise", 0))


def _measured(seen: Observation, kind: str, summaries: Mapping[str, Any], scale: float | None) -> Observation:
    prefix = f"nv/{kind}/"
    stated = {tag.removeprefix(prefix): value for tag, value in summaries.items() if tag.startswith(prefix)}
    numbers = finite(stated)
    seen.timing = _timing(stated, numbers, scale)
    seen.figures = {token(tag): value for tag, value in numbers.items()}
    seen.metrics = [
        Metric(metric, "mean", unit, numbers[tag])
        for tag, (metric, unit) in _METRICS.items()
        if tag in numbers
    ]
    return seen


def _timing(stated: Mapping[str, Any], numbers: Mapping[str, float], scale: float | None) -> Timing:
    std, noise = numbers.get("time/gpu/stdev/absolute"), numbers.get("time/gpu/stdev/relative")
    if std is None and noise is not None and scale and "time/gpu/mean" in numbers:
        std = noise * scale * numbers["time/gpu/mean"]
    return summarised(
        Unit.S,
        mean=stated["time/gpu/mean"],
        median=numbers.get("time/gpu/median"),
        minimum=numbers.get("time/gpu/min"),
        maximum=numbers.get("time/gpu/max"),
        std=std,
        samples=stated.get("sample_size"),
    )


def _failure(seen: Observation, reason: str) -> Observation:
    """A failed run for a state that threw, which NVBench also marks as skipped. Rejects a real skip."""
    if not reason.startswith(_ERROR):
        raise BadEntry(f"the benchmark skipped it: {reason}", "skipped")
    seen.status, seen.error = status_of_error(reason) or Status.RUNTIME_ERROR, reason
    return seen


def _environment(device: Mapping[str, Any]) -> Environment:
    settings = present(eccEnabled=device.get("ecc_state"))
    return Environment(text_field(device, "name"), {}, settings, device.get("global_memory_size"))


def _protocol(kind: str, version: str | None) -> Protocol:
    return Protocol(
        "NVBench",
        "cuda_events",
        family=f"nvbench_{kind}",
        notes=_NOTES[kind],
        cache="cold" if kind == "cold" else "warm",
        version=version,
        repository="https://github.com/NVIDIA/nvbench",
    )
