"""The Chrome trace that PyTorch's profiler exports. Its kernel events are the entries, in microseconds."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct, field

from pipeline.errors import InputError
from pipeline.readers.file import InputFile
from pipeline.readers.parsing.console import plain_name
from pipeline.readers.parsing.entries import each
from pipeline.readers.profiles.launches import Kernel, Launch, runs_of, shape
from pipeline.records.observation import Item, instant
from pipeline.records.timing import BadEntry, checked_ns
from pipeline.records.units import Unit

FORMAT = "torch-trace"
VERSION = 1

_NOTES = "Kernels are timed as they run within the program, where they may overlap."
# Other programs write Chrome traces too.
_MARK = re.compile(r'"schemaVersion"\s*:\s*\d|"cat"\s*:\s*"cpu_op"|"registers per thread"')
_LAUNCH_CALLS = ("cuda_runtime", "cuda_driver")
_UNIX_SECONDS = (1.4e9, 4e9)  # a smaller time counts from the start of the machine or of the trace


# A trace can be hundreds of megabytes, so only these fields are decoded.
class _Arguments(Struct):
    device: Any = None
    grid: Any = None
    block: Any = None
    correlation: int | str | None = None  # shared by a kernel and the call that launched it
    operator: int | str | None = field(default=None, name="External id")
    input_sizes: Any = field(default=None, name="Input Dims")


class _Event(Struct):
    ph: Any = None
    cat: Any = None
    name: Any = None
    pid: Any = None
    ts: Any = None
    dur: Any = None
    args: _Arguments | None = None


class _Device(Struct):
    id: Any = None
    name: str | None = None


class _Trace(Struct, rename="camel"):
    trace_events: list[_Event]
    device_properties: list[_Device] = []
    base_time_nanoseconds: float = 0


def recognise(file: InputFile) -> bool:
    head = file.head
    return head.lstrip().startswith("{") and _MARK.search(head) is not None and '"traceEvents"' in file.text


def read(file: InputFile) -> Iterator[Item]:
    trace = _decoded(file)
    kernels = [
        (f"traceEvents[{index}]", event)
        for index, event in enumerate(trace.trace_events)
        if plain_name(str(event.cat)).lower() == "kernel"
    ]
    if not kernels:
        raise InputError(
            "this PyTorch profiler trace holds no GPU kernel. Profile with ProfilerActivity.CUDA.",
            "no_measurement",
        )
    if file.context.unit not in (None, Unit.US):
        file.warn(f"unit={file.context.unit} is not applied: a trace is in microseconds.")
    reader = _Launches(trace, whole_microseconds=all(type(event.dur) is int for _, event in kernels))
    rejects = list(each(kernels, reader.take))
    yield from runs_of(_without_needless_inputs(reader.launches), file, "PyTorch profiler", _NOTES)
    yield from rejects


def _decoded(file: InputFile) -> _Trace:
    try:
        return msgspec.json.decode(file.text, type=_Trace)
    except msgspec.DecodeError:
        document = file.json  # accepts NaN, and gives the line of a syntax error
    try:
        return msgspec.convert(document, _Trace)
    except msgspec.ValidationError as error:
        raise InputError(f"it is not laid out as a profiler trace ({error}).", "malformed") from None


class _Launches:
    def __init__(self, trace: _Trace, whole_microseconds: bool) -> None:
        self.launches: list[Launch] = []
        self._rounded = whole_microseconds  # as in old versions
        self._base_seconds = trace.base_time_nanoseconds / 1e9
        self._gpus = {str(gpu.id): plain_name(gpu.name or "") or None for gpu in trace.device_properties}
        self._calls: dict[object, _Event] = {}
        self._operators: dict[object, _Event] = {}
        for event in trace.trace_events:
            if event.args and event.cat in _LAUNCH_CALLS and event.args.correlation is not None:
                self._calls[event.args.correlation] = event
            elif event.args and event.cat == "cpu_op" and event.args.input_sizes:
                self._operators[event.args.operator] = event

    def take(self, position: str, event: _Event) -> list[Item]:
        if type(event.name) is not str or not event.name.strip():
            raise BadEntry("the kernel has no name")
        if event.dur is None:
            raise BadEntry("the kernel has no duration", "no_measurement")
        ns = checked_ns(Unit.US, event.dur)
        own = event.args or _Arguments()
        call = self._calls.get(own.correlation)
        # On ROCm only the launch call has the shape.
        shaped = call.args if call and call.args and own.grid is None else own
        device = str(event.pid if own.device is None else own.device)
        kernel = Kernel(
            event.name.strip(),
            shape(shaped.grid or ()),
            shape(shaped.block or ()),
            _input_sizes(self._operators.get(own.operator), call),
            self._gpus.get(device),
            device,
        )
        digits = len(str(event.dur)) if self._rounded else None
        self.launches.append(Launch(position, kernel, ns, digits, self._moment(event)))
        return []

    def _moment(self, event: _Event) -> str | None:
        seconds = self._base_seconds + event.ts / 1e6 if type(event.ts) in (int, float) else 0
        earliest, latest = _UNIX_SECONDS
        return instant(datetime.fromtimestamp(seconds, UTC)) if earliest < seconds < latest else None


def _input_sizes(operator: _Event | None, call: _Event | None) -> str | None:
    """The operator's input sizes, if the launch call lies within it. Ids in old traces can be unrelated."""
    if operator and operator.args and call and operator.ts <= call.ts <= operator.ts + operator.dur:
        return msgspec.json.encode(operator.args.input_sizes).decode()
    return None


def _without_needless_inputs(launches: list[Launch]) -> Iterator[Launch]:
    """Keep input sizes only where they distinguish launches, so other runs match other profilers'."""
    bare = [launch.kernel._replace(inputs=None) for launch in launches]
    inputs = defaultdict(set)
    for kernel, launch in zip(bare, launches, strict=True):
        inputs[kernel].add(launch.kernel.inputs)
    for kernel, launch in zip(bare, launches, strict=True):
        yield launch if len(inputs[kernel]) > 1 else launch._replace(kernel=kernel)
