"""The traces of FlashInfer-Bench, and of SOL-ExecBench, which took over their layout."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from pipeline.errors import InputError
from pipeline.readers.file import InputFile, Surroundings
from pipeline.readers.parsing import json_lines, json_text
from pipeline.readers.parsing.entries import finite, text_field
from pipeline.readers.parsing.moments import moment_in
from pipeline.readers.parsing.parameters import key_of, workload_of
from pipeline.records.context import precision_name
from pipeline.records.observation import (
    ERROR_LENGTH,
    Environment,
    Flag,
    Implementation,
    Item,
    Metric,
    Observation,
    Protocol,
    Status,
    Tensor,
    Workload,
)
from pipeline.records.resource import present, slug, token
from pipeline.records.timing import BadEntry, summarised
from pipeline.records.units import Unit

FORMAT = "flashinfer-trace"
VERSION = 1

_STATUSES = {
    "PASSED": Status.PASSED,
    "INCORRECT_SHAPE": Status.INCORRECT_SHAPE,
    "INCORRECT_DTYPE": Status.INCORRECT_DTYPE,
    "INCORRECT_NUMERICAL": Status.INCORRECT_NUMERICAL,
    "COMPILE_ERROR": Status.COMPILE_ERROR,
    "RUNTIME_ERROR": Status.RUNTIME_ERROR,
    "TIMEOUT": Status.TIMEOUT,
    "INVALID_REFERENCE": Status.INVALID_REFERENCE,
    "REWARD_HACK": Status.SUSPECTED_REWARD_HACK,
}
_DEFINITION = re.compile(r'"definition"\s*:\s*"(\w[\w.+-]{0,200})"')
_FOLDERS_UP = 5
# SOL-ExecBench reported the mean before this day, and the median since. A trace does not say which it has.
_SOL_MEDIAN_SINCE = "2026-04-15"


def recognise(file: InputFile) -> bool:
    head = file.head
    if '"definition"' not in head and '"evaluation"' not in head:
        return False
    # A long log can push the end of the first line out of the head.
    first = json_lines.first_object(head) or (head != file.text and json_lines.first_object(file.text))
    return isinstance(first, dict) and isinstance(first.get("definition"), str) and "workload" in first


def gather(file: InputFile, around: Surroundings) -> InputFile:
    """Attach each definition that the traces name, from a `definitions` folder or from beside the file."""
    attachments = {}
    for name in sorted(set(_DEFINITION.findall(file.text))):
        kinds = ["", *(f"{folder}/" for folder in around.folders[:1]), f"{name.partition('_')[0]}/"]
        places = [f"{name}.json", "definition.json", "../definition.json"]
        places += [
            f"{'../' * up}definitions/{kind}{name}.json" for up in range(_FOLDERS_UP) for kind in kinds
        ]
        for data in filter(None, map(around.read, places)):
            if (definition := _definition(data)) and definition.get("name") == name:
                attachments[name] = data
                break
    return file.having(attachments)


def read(file: InputFile) -> Iterator[Item]:
    implementation = cache(Implementation)

    def observe(position: str, trace: Any) -> Observation:
        if (evaluation := trace.get("evaluation")) is None:
            raise BadEntry("it describes a workload, and has no evaluation", "no_measurement")
        if (status := _STATUSES.get(evaluation["status"])) is None:
            raise BadEntry(f"its status {evaluation['status']!r:.40} is none of {', '.join(_STATUSES)}")
        name, solution = text_field(trace, "definition"), text_field(trace, "solution")
        if not name or not solution:
            raise BadEntry("it names no definition or no solution")
        workload = _workload(name, trace["workload"], _definition(file.attachments.get(name)))
        observed_at = moment_in(str(evaluation.get("timestamp")))
        from_sol = "tolerance" in trace["workload"] or "has_nan" in (evaluation.get("correctness") or {})
        machine = evaluation.get("environment") or {}
        gpu = text_field(machine, "hardware") or text_field(machine, "device")
        seen = Observation(
            position,
            key_of(workload, solution),
            workload,
            implementation(solution),
            _protocol(from_sol, from_sol and (observed_at or _SOL_MEDIAN_SINCE) >= _SOL_MEDIAN_SINCE),
            _environment(gpu, tuple((machine.get("libs") or {}).items())),
            status,
            flags=() if workload.tensors else (Flag.PROBLEM_UNKNOWN,),
            observed_at=observed_at,
            correctness=_correctness(evaluation.get("correctness") or {}),
        )
        if status == Status.PASSED:
            _measure(seen, evaluation.get("performance") or {})
            seen.flags += ("statistic_assumed",) if from_sol else ()
        elif log := evaluation.get("log"):
            seen.error = log.strip()[-ERROR_LENGTH:]  # the cause comes after the build's output
        return seen

    return json_lines.each_record(file.text, observe)


def _measure(seen: Observation, performance: Mapping[str, Any]) -> None:
    """Add the timing of a passed run. The harness writes 0 for anything that it did not time."""
    latency, statistic = performance.get("latency_ms"), seen.protocol.statistic
    if latency in (None, 0):
        seen.status = Status.INCOMPLETE_EVIDENCE
        return
    seen.timing = summarised(Unit.MS, **{statistic: latency})
    seen.figures = figures = {token(name): value for name, value in finite(performance).items()}
    if (reference := figures.get("reference_latency_ms", 0)) > 0:
        seen.metrics = [Metric("reference_latency", statistic, "ns", Unit.MS.to_ns(reference))]


def _correctness(stated: Mapping[str, Any]) -> dict[str, Any] | None:
    numbers = finite(stated)
    errors = present(
        maximumAbsoluteError=numbers.get("max_absolute_error"),
        maximumRelativeError=numbers.get("max_relative_error"),
    )
    return {"comparator": "harness_tolerance", **errors} if errors else None


@lru_cache(maxsize=256)
def _definition(data: bytes | None) -> dict[str, Any] | None:
    with suppress(InputError):
        if data and isinstance(definition := json_text.parse_file(data), dict):
            return definition
    return None


def _workload(name: str, stated: Mapping[str, Any], definition: Mapping[str, Any] | None) -> Workload:
    inputs = stated.get("inputs") or {}
    others = {key: each["value"] for key, each in inputs.items() if each["type"] == "scalar"}
    if files := sorted({each["path"] for each in inputs.values() if each["type"] == "safetensors"}):
        others["data"] = stated.get("uuid", files)  # recorded tensors, such as page tables, change the work
    if definition:
        with suppress(AttributeError, KeyError, TypeError):
            return _workload_from_definition(name, stated["axes"], others, definition)
    return workload_of(name, [*stated["axes"].items(), *others.items()])


def _workload_from_definition(
    name: str, given: Mapping[str, Any], others: Mapping[str, Any], definition: Mapping[str, Any]
) -> Workload:
    constants = {axis: each["value"] for axis, each in definition["axes"].items() if each["type"] == "const"}
    sizes = {**constants, **given}
    shaped = {key: each for key, each in definition["inputs"].items() if each["shape"]}
    dtypes = {key: precision_name(each["dtype"]) for key, each in shaped.items()}
    precision = next((dtype for dtype in dtypes.values() if dtype.startswith(("fp", "bf", "float"))), None)
    workload = workload_of(name, [*sizes.items(), *others.items()], precision)
    # Sizes that the definition gives as expressions are not evaluated, so such a workload has no tensors.
    if not all(
        type(sizes.get(dim)) is int or str(dim).isdigit() for each in shaped.values() for dim in each["shape"]
    ):
        return workload
    tensors = tuple(
        Tensor(token(key), tuple(int(sizes.get(dim, dim)) for dim in each["shape"]), dtypes[key])
        for key, each in shaped.items()
    )
    return replace(workload, tensors=tensors, family=slug(definition.get("op_type") or workload.family))


@cache
def _protocol(from_sol: bool, median: bool) -> Protocol:
    if from_sol:
        address = "https://github.com/NVIDIA/SOL-ExecBench"
        return Protocol(
            "SOL-ExecBench", None, "median" if median else "mean", "sol_execbench_trace", repository=address
        )
    address = "https://github.com/flashinfer-ai/flashinfer-bench"
    notes = "The mean over trials. The trace does not say whether CUPTI or CUDA events timed them."
    return Protocol("FlashInfer-Bench", None, "mean", "flashinfer_bench_trace", notes, repository=address)


@lru_cache(maxsize=256)
def _environment(gpu: str | None, libraries: tuple[tuple[str, Any], ...]) -> Environment:
    versions = {token(name): str(version) for name, version in libraries if version}
    torch, cuda = versions.pop("torch", None), versions.pop("cuda", None)
    framework = torch and {"name": "pytorch", "version": torch}
    # Old traces may give a device index such as `cuda:0`, which is not a GPU's name.
    named = None if re.fullmatch(r"cuda(:\d+)?", gpu or "") else gpu
    return Environment(named, present(framework=framework, cudaToolkit=cuda, libraries=versions or None))
