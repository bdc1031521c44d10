"""KernelBench's `eval_results.json`, and the same results as forks wrap them.

The harness writes `{problem id: result}`, or `{problem id: [result per sample]}`.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from math import inf, isfinite
from typing import Any, NamedTuple

import orjson
from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.readers.file import InputFile, Surroundings
from pipeline.readers.kernelbench import run_folder, timing_file, wrapped_results
from pipeline.readers.kernelbench.failures import Failure, failure_of
from pipeline.readers.kernelbench.problems import module_flags, problem
from pipeline.readers.kernelbench.wrapped_results import Wrapped
from pipeline.readers.parsing import json_lines
from pipeline.readers.parsing.console import plain_name
from pipeline.readers.parsing.encoding import is_document
from pipeline.readers.parsing.entries import each, finite
from pipeline.readers.parsing.json_text import members
from pipeline.readers.parsing.moments import moment_in
from pipeline.records import hardware
from pipeline.records.context import level_name, precision_name
from pipeline.records.observation import (
    CodeFile,
    Environment,
    Flag,
    Implementation,
    Item,
    Labels,
    Observation,
    Protocol,
    Status,
    Workload,
    torch_baseline,
)
from pipeline.records.resource import TITLE_LENGTH, cut, token
from pipeline.records.timing import ROUNDING, BadEntry, Timing, checked_ns
from pipeline.records.units import Unit

FORMAT = "kernelbench-eval"
VERSION = 3

EXCESSIVE_SPEEDUP = "excessive_speedup"

_OPENS_WITH_AN_ID = re.compile(r'\s*\{\s*"\d+"\s*:')
_HARNESS_FIELDS = ("compiled", "correctness", "metadata", "runtime", "runtime_ms", "runtime_stats")
_CONDITIONS = ("precision", "backend", "timing_method", "hardware", "reference")
_MAX_ID = 10**9
_CANDIDATE_NOTES = "Forward passes of a candidate that passed the harness's correctness trials."
_REFERENCE_NOTES = "Forward passes of the reference module, timed beside a candidate."

Entry = tuple[str, Any]  # a problem's id as the file gives it, and one result


class Saved(NamedTuple):
    """A result's identity, for finding it in another file. A field is None if the file leaves it out."""

    subject: str  # its level, problem, sample and labels
    result: str  # what the harness returned, or else the whole record
    is_timed: bool
    model: str | None
    timestamp: str | None
    conditions: set[tuple[str, str]]  # what else is stated of it, such as its precision


def recognise(file: InputFile) -> bool:
    return _opens_as_eval_results(file.head) or (
        not is_document(file.name) and wrapped_results.recognise(file)
    )


def gather(file: InputFile, around: Surroundings) -> InputFile:
    levels: set[str | None] = set()
    for _, entry in wrapped_results.entries(file.text) if _is_wrapped(file) else ():
        with suppress(AttributeError, KeyError, ValueError):  # reading will reject it
            entry.problem()
            levels.add(None if entry.level is None else level_name(str(entry.level)))
    return run_folder.gather_run(file, around, levels)


def read(file: InputFile) -> Iterator[Item]:
    run_folder.warn_of_configuration(file)
    if file.context.unit not in (None, Unit.MS):
        file.warn(f"unit={file.context.unit} is not applied: KernelBench writes milliseconds.")
    if _is_wrapped(file):
        wrapped = wrapped_results.entries(file.text)
        if unread := {name: None for _, entry in wrapped for name in entry.unread_fields()}:
            names = cut(", ".join(unread), TITLE_LENGTH)
            file.read_as = f"KernelBench results, without {names}. A field named label.NAME is kept"
        run = _RunReader(file, [entry.inner for _, entry in wrapped])
        yield from each(wrapped, run.observe_wrapped)
    else:
        entries = list(_entries(file.json))
        run = _RunReader(file, [result for _, (_, result) in entries])
        yield from each(entries, run.observe)
    run.close()


def saved_results(file: InputFile) -> Iterator[Saved]:
    """The identity of each result in the file. Raises InputError or ValueError if any is malformed."""
    if _is_wrapped(file):
        entries = [entry for _, entry in wrapped_results.entries(file.text)]
    else:
        entries = [
            Wrapped(result, {"problem_id": key, "sample_id": result.get("sample_id", 0)})
            for _, (key, result) in _entries(file.json)
        ]
    context = file.context
    for entry in entries:
        stated, record = entry.beside, entry.inner or entry.record
        level = context.level if entry.level is None else level_name(str(entry.level))
        subject = level, entry.problem()[0], stated.get("sample_id", 0), sorted(entry.labels().items())
        result = {key: record[key] for key in _HARNESS_FIELDS if key in record} if entry.inner else record
        conditions = {"precision": context.precision, "backend": context.facts.get("backend"), **stated}
        conditions["reference"] = record.get("ref_runtime_stats") or record.get("reference_runtime_stats")
        if _gpu(record):
            conditions.pop("hardware", None)
        yield Saved(
            repr(subject),
            orjson.dumps(result, default=str, option=orjson.OPT_SORT_KEYS).decode(),
            bool(record.get("runtime_stats")),
            stated.get("model") or context.facts.get("model"),
            stated.get("timestamp"),
            {(name, str(conditions[name])) for name in _CONDITIONS if conditions.get(name)},
        )


def _opens_as_eval_results(head: str) -> bool:
    return _OPENS_WITH_AN_ID.match(head) is not None and '"compiled"' in head and '"correctness"' in head


def _is_wrapped(file: InputFile) -> bool:
    head = file.head
    if _opens_as_eval_results(head) and not 0 < head.find('"eval_result"') < head.find('"compiled"'):
        return False
    return wrapped_results.recognise(file) or wrapped_results.is_result(json_lines.first_object(head))


def _entries(document: Any) -> Iterator[tuple[str, Entry]]:
    if not isinstance(document, dict):
        raise InputError("expected an object of results by problem id.", "malformed")
    for key, results in members(document):
        if type(results) is list and results:
            yield from [(f"{key}[{index}]", (key, result)) for index, result in enumerate(results)]
        else:
            yield key, (key, results)


class _RunReader:
    """Makes the observations of one file. They share equal workloads, implementations and protocols."""

    def __init__(self, file: InputFile, results: list[Any]) -> None:
        self._file = file
        self._facts = file.context.facts_as(run_folder.RunFacts)
        self._results = results
        self._assumed = run_folder.assumed_settings(file)
        self._modules: dict[tuple[str, int], list[str]] = {}
        self._kernels: dict[tuple[str, int, int], CodeFile] = {}
        for name, data in file.attachments.items():
            if kernel := run_folder.KERNEL_FILE.fullmatch(name):
                self._kernels[level_name(kernel[1]), int(kernel[2]), int(kernel[3])] = CodeFile(name, data)
            elif module := re.match(r"([^/]+)/(\d+)", name):
                self._modules.setdefault((module[1], int(module[2])), []).append(name)
        self._problem = cache(self._find_problem)
        self._candidate = cache(self._make_candidate)
        self._protocol = cache(self._make_protocol)
        self._environment = cache(Environment)
        self._usual_gpu = cache(self._find_usual_gpu)

    def close(self) -> None:
        """Break the caches' reference cycles, which would keep the whole document in memory."""
        del self._problem, self._candidate, self._protocol, self._usual_gpu

    def observe(self, position: str, entry: Entry) -> list[Item]:
        key, result = entry
        if type(result) is not dict:
            reason = "malformed_entry" if result else "no_measurement"
            raise BadEntry(f"expected a result, found {result!r:.40}", reason)
        stated = _metadata(result)
        seen = self._without_outcome(position, key, result.get("sample_id", 0), stated, _gpu(result))
        return self._with_baseline(seen, result, stated)

    def observe_wrapped(self, position: str, entry: Wrapped) -> list[Item]:
        result, failure = entry.result()
        key, name = entry.problem()
        stated = {**entry.beside, "level": entry.level}
        gpu = _gpu(result)
        # Beside a result, `gpu` is often an index, or a short name that would pass for another model.
        if not gpu and not self._usual_gpu() and hardware.lookup(str(stated.get("hardware"))).known:
            gpu = stated["hardware"]
        model = cut(str(stated["model"]), TITLE_LENGTH) if "model" in stated else None
        seen = self._without_outcome(position, key, stated.get("sample_id", 0), stated, gpu, name, model)
        seen.observed_at = moment_in(str(stated.get("timestamp")))
        seen.labels = Labels.from_settings(entry.labels())._replace(
            model=model if "model" in self._file.context.labels else None
        )
        return self._with_baseline(seen, result, stated, failure)

    def _without_outcome(
        self,
        position: str,
        key: str,
        sample: Any,
        stated: Mapping[str, Any],
        gpu: str | None,
        module_name: str | None = None,
        model: str | None = None,
    ) -> Observation:
        """A candidate's run, before its outcome is added. `stated` holds the result's own metadata."""
        level, problem_id, workload, flags = self._problem(
            key, stated.get("level"), stated.get("precision"), module_name
        )
        if type(sample) is not int or not 0 <= sample < _MAX_ID:
            sample = _sample_number(sample)
        if gpu is None and (gpu := self._usual_gpu()):
            flags += (Flag.HARDWARE_ASSUMED,)
        if (method := self._timing_method(stated)) is None and "timer" in self._assumed:
            flags += (Flag.TIMER_ASSUMED,)
        kernel = self._kernels.get((level, problem_id, sample))
        return Observation(
            position,
            f"{level}/{problem_id}/{sample}",
            workload,
            self._candidate(sample, kernel, stated.get("backend"), model),
            self._protocol(method, _CANDIDATE_NOTES),
            self._environment(gpu),
            flags=flags,
        )

    def _with_baseline(
        self,
        seen: Observation,
        result: Mapping[str, Any],
        stated: Mapping[str, Any],
        outer_failure: Failure | None = None,
    ) -> list[Item]:
        """The candidate's run and, if the reference was timed with it, a baseline run."""
        if not ("ref_runtime" in result or "ref_runtime_stats" in result):
            return [_with_outcome(seen, result, outer_failure)]
        baseline = replace(
            seen,
            position=f"{seen.position}, ref_runtime",
            key=f"torch/{seen.workload.level}/{seen.workload.problem_id}",
            implementation=torch_baseline(),
            protocol=self._protocol(self._timing_method(stated), _REFERENCE_NOTES),
        )
        return [
            *each([(seen.position, seen)], lambda _, run: _with_outcome(run, result, outer_failure)),
            *each([(baseline.position, baseline)], lambda _, run: _with_reference_time(run, result)),
        ]

    def _timing_method(self, stated: Mapping[str, Any]) -> str | None:
        method = stated.get("timing_method")
        return method if method and type(method) is str else None

    def _make_protocol(self, method: str | None, notes: str) -> Protocol:
        timer = run_folder.timer_name(method) if method else self._file.context.timer or "cuda_events"
        return Protocol(
            "KernelBench evaluation", timer, family=timing_file.FAMILY, notes=notes, digits=timing_file.DIGITS
        )

    def _find_problem(
        self, key: str, level: Any, precision: Any, name: str | None
    ) -> tuple[str, int, Workload, tuple[str, ...]]:
        if not re.fullmatch(r"[0-9]{1,9}", key):
            raise BadEntry(f"{key!r:.40} is no problem id")
        number, file = int(key), self._file
        level = str(file.context.level) if level is None else level_name(str(level))
        flags = (Flag.PRECISION_ASSUMED,) if not precision and "precision" in self._assumed else ()
        precision = precision_name(precision) if precision else file.context.precision
        paths = self._modules.get((level, number), [])
        # With two modules of one number, only a stated name says which of them was run.
        if name is None and len(paths) == 1:
            name = paths[0].partition("/")[2]
        source = file.attachments.get(f"{level}/{name}")
        workload = problem(level, name, source, problem_id=number, precision=precision)
        return level, number, workload, (*module_flags(file, workload), *flags)

    def _make_candidate(
        self, sample: int, kernel: CodeFile | None, backend: str | None, model: str | None
    ) -> Implementation:
        context = self._file.context
        model = model or context.labels.get("model") or self._facts.model
        backend = backend or self._facts.backend
        return Implementation(
            context.implementation or model or str(context.collection),
            mode=backend,
            model=model,
            sample_id=sample,
            language=token(backend) if backend else "python",
            source=kernel,
        )

    def _find_usual_gpu(self) -> str | None:
        """The GPU that every row which names one agrees on, unless the user has named one."""
        named = {_gpu(result) for result in self._results if type(result) is dict} - {None}
        return named.pop() if len(named) == 1 and not self._file.context.gpu else None


def _with_outcome(seen: Observation, result: Mapping[str, Any], outer_failure: Failure | None) -> Observation:
    """Add the status and timing. `outer_failure` is used if the result itself gives no error."""
    compiled, correct, metadata = result["compiled"], result["correctness"], _metadata(result)
    if type(compiled) is not bool or type(correct) is not bool:
        raise BadEntry("its compiled and correctness must each be true or false")
    if not correct:
        failure = failure_of(compiled, metadata)
        seen.status, seen.error, flags = outer_failure if outer_failure and failure.error is None else failure
        seen.figures = {"compiled": int(compiled)}
        seen.flags += flags
    elif not compiled:
        raise BadEntry("it says that it is correct, and that it did not compile", "impossible_value")
    elif timed := _timing(result.get("runtime"), result.get("runtime_stats")):
        seen.timing, seen.figures = timed
    else:
        seen.status = Status.INCOMPLETE_EVIDENCE
        seen.error = str(metadata.get("error_during_performance") or "Correct, but not timed.")
    if metadata.get(EXCESSIVE_SPEEDUP) is True:
        seen.flags += (EXCESSIVE_SPEEDUP,)
    return seen


def _with_reference_time(baseline: Observation, result: Mapping[str, Any]) -> list[Item]:
    if (timed := _timing(result.get("ref_runtime"), result.get("ref_runtime_stats"))) is None:
        return []
    baseline.timing, baseline.figures = timed
    return [baseline]


def _sample_number(value: Any) -> int:
    """Read 3.0 and "3" as 3, since tools that re-save JSON can change it."""
    if found := re.fullmatch(r"([0-9]{1,9})(\.0)?", str(value)):
        return int(found[1])
    raise BadEntry(f"its sample_id is {value!r:.40}, which is no sample's number")


def _metadata(result: Mapping[str, Any]) -> Mapping[str, Any]:
    metadata = result.get("metadata")
    return metadata if type(metadata) is dict else {"error": metadata}


def _gpu(result: Mapping[str, Any]) -> str | None:
    for part in (result.get("runtime_stats"), result.get("metadata")):
        if type(part) is dict and type(name := part.get("hardware")) is str and (name := plain_name(name)):
            return name
    return None


def _timing(runtime: Any, statistics: Any) -> tuple[Timing, Mapping[str, float]] | None:
    """The timing and the figures as written, or None if it was not timed."""
    statistics = statistics or {}
    mean = statistics.get("mean", runtime)
    if type(mean) is float and 0 < mean < inf and mean == runtime and "mean" in statistics:
        return timing_file.timing_of(statistics)
    if _means_untimed(mean):
        return None
    if "mean" not in statistics:
        statistics = {**statistics, "mean": runtime}
    timing, figures = timing_file.timing_of(statistics)
    if runtime != mean and not _means_untimed(runtime):
        # Forks put the median or the minimum in `runtime`, so it need only lie within the range.
        checked_ns(Unit.MS, runtime, "runtime")
        if not (timing.minimum or 0) / ROUNDING <= runtime <= (timing.maximum or inf) * ROUNDING:
            raise BadEntry(f"the runtime {runtime} is outside its minimum and maximum", "impossible_value")
        figures |= finite({"runtime_ms": runtime})
    return timing, figures


def _means_untimed(value: Any) -> bool:
    if type(value) is float:
        return value in (-1, 0) or not isfinite(value)
    return value is None or (type(value) is int and value in (-1, 0))
