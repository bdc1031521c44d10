"""Captures from `kledger bench`. They hold samples only, and every statistic is derived here."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from functools import cache
from math import prod
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import jsonschema_rs

from pipeline.errors import InputError
from pipeline.gpu.findings import VARIED_COMPARATOR, flags_of, was_varied
from pipeline.readers.file import InputFile, Surroundings
from pipeline.readers.kernelbench import timing_file
from pipeline.readers.kernelbench.problems import problem
from pipeline.readers.kime import ranked_algorithm
from pipeline.readers.parsing.entries import each
from pipeline.readers.parsing.family import family
from pipeline.records.canonical import canonical, digest_bytes
from pipeline.records.context import collection_name
from pipeline.records.location import located, quote
from pipeline.records.observation import (
    UNCHECKED,
    CodeFile,
    Environment,
    Implementation,
    Item,
    Metric,
    Observation,
    Pick,
    Protocol,
    Tensor,
    Workload,
    instant,
    torch_baseline,
)
from pipeline.records.resource import present, slug, token
from pipeline.records.timing import BadEntry, checked_ns, sampled
from pipeline.records.units import Unit
from pipeline.shipped import SCHEMAS

FORMAT = "capture"
VERSION = 1

THROTTLED = "throttled"

_MARK = re.compile(r'"format"\s*:\s*"kernel-ledger-capture"')
_LAYOUT_VERSION = 1
_COMPARATOR = "scaled_allclose"
_CONDITIONS = {
    "sm_clock_mhz": ("sm_clock", "mhz"),
    "memory_clock_mhz": ("memory_clock", "mhz"),
    "temperature_c": ("temperature", "celsius"),
    "power_w": ("power", "watts"),
}

Json = dict[str, Any]


class _Subject(NamedTuple):
    """What a result measured. `kind` is its protocol's family."""

    workload: Workload
    implementation: Implementation
    kind: str


def recognise(file: InputFile) -> bool:
    head = file.head
    return head.lstrip().startswith("{") and _MARK.search(head) is not None


def gather(file: InputFile, around: Surroundings) -> InputFile:
    document = _document(file)
    name = document.get("collection") or slug(_device(document["environment"]))
    return file.having(collection=collection_name(name))


def read(file: InputFile) -> Iterator[Item]:
    document = _document(file)
    results = ((f"results[{index}]", result) for index, result in enumerate(document["results"]))
    return each(results, _CaptureReader(file, document).items)


def _document(file: InputFile) -> Json:
    """The parsed and validated capture. Results are validated later, so a bad one rejects only itself."""
    document: Json = file.json
    if not isinstance(document, dict) or not isinstance(document.get("results"), list):
        raise InputError("expected a capture: an object with a list of results.", "malformed")
    if document.get("version") != _LAYOUT_VERSION:
        found = quote(document.get("version"))
        raise InputError(
            f"its version is {found}, not {_LAYOUT_VERSION}. Upgrade kernel-ledger.", "malformed"
        )
    if fault := _schema_error(document | {"results": []}, "#"):
        raise InputError(f"{fault}. schemas/capture.schema.json describes a capture.", "malformed")
    return document


def _schema_error(value: Any, part: str) -> str | None:
    error = next(_validator(part).iter_errors(value), None)
    return None if error is None else located(error.instance_path, error.message)


@cache
def _validator(part: str) -> jsonschema_rs.Draft202012Validator:
    schema = json.loads((SCHEMAS / "capture.schema.json").read_bytes())
    if part != "#":
        schema = {"$defs": schema["$defs"], "$ref": part}
    return jsonschema_rs.Draft202012Validator(schema, mask="it")


class _CaptureReader:
    def __init__(self, file: InputFile, document: Json) -> None:
        self._context = file.context
        self._document = document
        self._host: Json = document["environment"]
        self._environment = _environment(self._host)
        self._protocol = cache(self._make_protocol)
        self._source = cache(self._find_source)

    def items(self, position: str, result: Json) -> list[Item]:
        if fault := _schema_error(result, "#/$defs/result"):
            raise BadEntry(fault)
        subject = self._subject(result)
        seen = Observation(
            position,
            result["id"],
            subject.workload,
            subject.implementation,
            self._protocol(subject.kind, "candidate" in result),
            self._environment,
            status=result["status"],
            error=result.get("error"),
            observed_at=instant(datetime.fromisoformat(result["observed_at"])),
            flags=_flags(result),
        )
        if subject.workload.precision == "fp32" and self._host.get("tf32_matmul") and "gemm" not in result:
            seen.precision = "tf32"
        if check := result.get("check"):
            errors = {
                "maximumAbsoluteError": check["max_absolute_error"],
                "matchedRatio": check["matched_ratio"],
            }
            comparator = VARIED_COMPARATOR if was_varied(result) else _COMPARATOR
            seen.correctness = {"comparator": comparator, **errors}
        if samples := result.get("samples_ns"):
            seen.timing = sampled(Unit.NS, samples)
            seen.evidence = canonical({"samples": samples, "unit": "ns"})
            seen.timing.samples_digest = digest_bytes(seen.evidence)
            seen.figures = {"total_ns": sum(samples)}
            mean = checked_ns(Unit.NS, seen.timing.mean)
            seen.metrics = list(_metrics(result, str(subject.workload.precision), mean))
        return [seen, self._pick(position, result)] if result.get("picked") else [seen]

    def _subject(self, result: Json) -> _Subject:
        if "problem" in result:
            return _Subject(self._problem(result), self._model(result), timing_file.FAMILY)
        if "operation" in result:
            code = self._kernel(result["kernel"]) if "kernel" in result else torch_baseline()
            return _Subject(_kernel_workload(result["operation"]), code, "kernel_launch")
        if "cell" in result:
            return _Subject(_sweep_workload(result["cell"]), torch_baseline(), "dtype_sweep")
        return _Subject(_gemm_workload(result["gemm"]), ranked_algorithm(result.get("rank")), "gemm_ranks")

    def _problem(self, result: Json) -> Workload:
        described = result["problem"]
        level = f"level{described['level']}" if "level" in described else self._context.level
        module = self._source(described["file"], described["digest"])
        workload = problem(level or "", module.name, module.data, precision=result["precision"])
        if level and workload.tensors:
            return workload
        # If the module's source does not reveal its inputs, use the tensors that were recorded when it ran.
        tensors = workload.tensors or _input_tensors(result.get("inputs", []))
        return replace(workload, level=level, tensors=tensors)

    def _model(self, result: Json) -> Implementation:
        match result.get("mode"):
            case "eager":
                return torch_baseline()
            case "cudagraphs":
                return torch_baseline("cudagraphs")
            case str(mode):
                return torch_baseline("inductor", mode)
        candidate = result["candidate"]
        source = self._source(candidate["file"], candidate["digest"])
        model, sample = candidate.get("model"), candidate.get("sample_id")
        # Numbered samples are one implementation across problems, as in KernelBench's own results.
        name = PurePosixPath(source.name).stem if sample is None else model or str(self._context.collection)
        return Implementation(
            self._context.implementation or name,
            model=model,
            sample_id=sample,
            language="python",
            source=source,
        )

    def _kernel(self, kernel: Json) -> Implementation:
        source = self._source(kernel["file"], kernel["digest"])
        stem, entry = PurePosixPath(source.name).stem, kernel["entry"]
        grid, block = ("x".join(map(str, kernel[key])) for key in ("grid", "block"))
        launch = " ".join([f"<<<{grid}, {block}, {kernel['shared_bytes']}>>>", *kernel["options"]])
        name = self._context.implementation or (stem if entry in stem else f"{stem}:{entry}")
        return Implementation(name, mode="cuda", language="cuda", source=source, version=launch)

    def _pick(self, position: str, result: Json) -> Pick:
        gemm = result["gemm"]
        return Pick(
            position,
            self._host["name"],
            gemm["rows"],
            gemm["inner"],
            gemm["columns"],
            gemm["input"].replace("fp", "f"),
            gemm["output"].replace("fp", "f"),
            gemm["update"] == "add",
            result["rank"],
            **{key: self._host.get(key) for key in ("driver", "cuda", "cublaslt")},
        )

    def _find_source(self, name: str, digest: str) -> CodeFile:
        source = CodeFile(name, self._document["sources"].get(digest, "").encode())
        if source.digest != digest:
            raise BadEntry(f"the text of {name} is missing from `sources`, or was changed", "digest_mismatch")
        return source

    def _make_protocol(self, kind: str, fresh_inputs: bool) -> Protocol:
        settings = self._document["protocol"]
        tf32 = [name for name in ("matmul", "cudnn") if self._host.get(f"tf32_{name}")]
        return Protocol(
            "kledger bench",
            settings["timer"],
            family=kind,
            notes=f"One call a sample. PyTorch may use TF32 in: {', '.join(tf32) or 'nothing'}.",
            cache=settings["cache"],
            measurement={
                "warmupIterations": settings["warmup"],
                "samples": settings["samples"],
                "compileIncluded": False,
                "inputRegeneration": "every_sample" if fresh_inputs else "never",
            },
        )


def _device(host: Json) -> str:
    name: str = host["name"]
    return name if host["device"] == "cuda" else f"CPU ({name})"


def _environment(host: Json) -> Environment:
    libraries = present(**{name: host.get(name) for name in ("cublaslt", "triton", "cupy", "python")})
    software = present(
        operatingSystem=host.get("os"),
        driver=host.get("driver"),
        cudaToolkit=host.get("cuda"),
        framework={"name": "pytorch", "version": host["torch"]},
        libraries=libraries or None,
    )
    settings = present(powerLimitWatts=host.get("power_limit_w") or None)
    return Environment(_device(host), software, settings, host.get("memory_bytes"))


def _flags(result: Json) -> tuple[str, ...]:
    applies = {
        THROTTLED: result.get("conditions", {}).get("throttling"),
        UNCHECKED: "kernel" in result and "samples_ns" in result and "check" not in result,
    }
    return (*(flag for flag in applies if applies[flag]), *flags_of(result))


def _metrics(result: Json, precision: str, mean_ns: int) -> Iterator[Metric]:
    if "operations" in result:
        unit = "tops" if "int" in precision else "tflops"
        yield Metric("throughput", "mean", unit, round(result["operations"] / mean_ns / 1e3, 6))
    if "bytes" in result:
        yield Metric("bandwidth", "mean", "gb_per_s", round(result["bytes"] / mean_ns, 3))
    if "peak_memory_bytes" in result:
        yield Metric("peak_memory", "max", "bytes", result["peak_memory_bytes"])
    if "used_tf32" in result:
        yield Metric("used_tf32", "last", "boolean", int(result["used_tf32"]))
    for key, value in result.get("conditions", {}).items():
        if key in _CONDITIONS:
            metric, unit = _CONDITIONS[key]
            yield Metric(metric, "last", unit, value)


def _input_tensors(described: list[Json]) -> tuple[Tensor, ...]:
    return tuple(
        Tensor(f"input_{number}", tuple(tensor["shape"]), tensor["dtype"])
        for number, tensor in enumerate(described, 1)
        if tensor["shape"]
    )


def _kernel_workload(operation: Json) -> Workload:
    arguments = operation["arguments"]
    tensors = [argument for argument in arguments if argument["role"] != "scalar"]
    largest = max(tensors, key=lambda tensor: prod(tensor["shape"]), default=None)
    return Workload(
        operation["name"],
        family=family(None, operation.get("kind") or token(operation["name"])),
        parameters={"shape": "x".join(map(str, largest["shape"]))} if largest else {},
        tensors=_input_tensors([tensor for tensor in tensors if tensor["role"] != "out"]),
        scalars={token(each["name"]): each["value"] for each in arguments if each["role"] == "scalar"},
        precision=largest["dtype"] if largest else None,
    )


def _sweep_workload(cell: Json) -> Workload:
    return Workload(
        cell["operation"],
        family="gemm" if cell["operation"] == "matmul" else "other",
        axes={"size": cell["size"]},
        parameters={"held_gib": f"{cell['held_bytes'] / 2**30:g}"},
        tensors=tuple(Tensor(name, ("size", "size"), cell["dtype"]) for name in "ab"),
        precision=cell["dtype"],
    )


def _gemm_workload(gemm: Json) -> Workload:
    return Workload(
        "gemm",
        family="gemm",
        axes={key: gemm[key] for key in ("rows", "inner", "columns")},
        parameters={"output": gemm["output"], "update": gemm["update"]}
        | ({} if gemm["split_k"] else {"split_k": "no"}),
        tensors=(
            Tensor("x", ("rows", "inner"), gemm["input"]),
            Tensor("w", ("columns", "inner"), gemm["input"]),
        ),
        precision=gemm["input"],
    )
