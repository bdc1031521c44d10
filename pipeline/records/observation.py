"""What a reader makes of one entry of a file: an observation and its parts, a tuning pick, or a reject."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

from msgspec import Struct

from pipeline.records import hardware
from pipeline.records.canonical import digest_bytes
from pipeline.records.resource import Resource, cut, named, present, slug
from pipeline.records.timing import Timing

LABEL_PREFIX = "label."
BUILT_IN = ("commit", "branch", "model")
ERROR_LENGTH = 1000
# The timer of every profiler. It sees one kernel on the device, and none of what a harness times around it.
PROFILER_TIMER = "profiler"
# The reason for a reject that is not an error: its source keeps other things than timings in the same table.
NOT_A_TIMING = "not_a_timing"


class Tensor(NamedTuple):
    """An input tensor. Each dimension is the name of an axis, or a size."""

    name: str
    dims: tuple[str | int, ...]
    dtype: str


@dataclass(frozen=True, eq=False)
class CodeFile:
    """Code that was timed."""

    name: str
    data: bytes = field(repr=False)
    url: str | None = None

    @cached_property
    def digest(self) -> str:
        return digest_bytes(self.data)


@dataclass(frozen=True, eq=False)
class Workload:
    """An operation at one size.

    Names of axes, parameters, tensors and scalars are tokens (see `resource.token`).

    Entries that share one object are quicker to read.
    """

    name: str | None  # the `problem` column
    family: str = "other"
    axes: Mapping[str, int] = field(default_factory=dict)
    parameters: Mapping[str, str] = field(default_factory=dict)  # whatever else sets it apart
    tensors: tuple[Tensor, ...] = ()
    scalars: Mapping[str, float] = field(default_factory=dict)
    precision: str | None = None
    suite: str | None = None  # the set of problems that `level` is a level of
    level: str | None = None
    problem_id: int | None = None
    module: CodeFile | None = None

    @property
    def module_digest(self) -> str | None:
        return self.module.digest if self.module else None


@dataclass(frozen=True, eq=False)
class Implementation:
    """The code that was timed, which belongs to its collection. One object can serve many workloads."""

    name: str  # the `implementation` column
    role: str = "candidate"  # or "baseline"
    mode: str | None = None
    model: str | None = None
    sample_id: int | None = None
    language: str = "unknown"
    source: CodeFile | None = None
    version: str | None = None
    torch_title: str | None = None  # only `torch_baseline` gives one


@lru_cache(maxsize=256)
def torch_baseline(backend: str | None = None, mode: str | None = None) -> Implementation:
    """A problem's own module, run by eager PyTorch or `torch.compile`. It is the same in every collection."""
    if backend is None:
        return Implementation("torch", "baseline", "torch", torch_title="PyTorch eager")
    options = [backend] if mode in (None, "default") else [backend, str(mode)]
    key = "-".join(["torch-compile", *options])
    return Implementation(key, "baseline", key, torch_title=f"torch.compile ({', '.join(options)})")


@dataclass(frozen=True, eq=False)
class Protocol:
    """How a run was timed. `timer`, `statistic` and `family` are tokens (see `resource.token`)."""

    harness: str
    timer: str | None = None  # cuda_events, host_clock, ...
    statistic: str = "mean"
    family: str | None = None  # protocols of different families time different things, such as passes
    notes: str | None = None
    cache: str | None = None  # "cold" or "warm": the state of L2 before each sample
    digits: int | None = None  # significant digits that the source rounds its figures to
    version: str | None = None
    repository: str | None = None
    measurement: Mapping[str, Any] = field(default_factory=dict)  # more fields of `spec.measurement`
    correctness: Mapping[str, str] | None = None  # `spec.correctness`
    metadata: Mapping[str, str] | None = None

    @cached_property
    def resource(self) -> Resource:
        notes = " ".join(filter(None, [self.notes, self.cache and f"L2 cache: {self.cache}."]))
        comparability = present(family=self.family or "unspecified", notes=cut(notes, 1000) or None)
        spec = present(
            harness=present(name=self.harness, version=self.version, repository=self.repository),
            measurement={"timer": self.timer or "unknown", "primaryStatistic": self.statistic}
            | dict(self.measurement),
            correctness=self.correctness and dict(self.correctness),
            comparability=comparability if self.family or notes else None,
        )
        return Resource(
            "BenchmarkProtocol", dict(self.metadata or named(slug(self.harness), self.harness)), spec
        )


@dataclass(frozen=True, eq=False)
class Environment:
    """The GPU as its driver names it, with `spec.software` and `spec.settings` where they are known."""

    gpu: str | None = None
    software: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] | None = None
    memory_bytes: int | None = None
    metadata: Mapping[str, str] | None = None

    @cached_property
    def resource(self) -> Resource:
        gpu = hardware.lookup(self.gpu or "unknown")
        described = present(
            vendor=gpu.vendor,
            product=gpu.product,
            architecture=gpu.architecture,
            formFactor=gpu.form_factor,
            memoryBytes=self.memory_bytes,
        )
        spec = present(
            hardware=described, software=dict(self.software), settings=dict(self.settings or {}) or None
        )
        name = self.gpu or "Unknown hardware"
        return Resource("ExecutionEnvironment", dict(self.metadata or named(slug(name), name)), spec)


class Labels(NamedTuple):
    """The code's commit and branch, the model, and the user's own labels. All are in the measurement key."""

    commit: str | None = None
    branch: str | None = None
    model: str | None = None
    named: tuple[tuple[str, str], ...] | None = None  # `label.NAME` values, sorted by name

    @classmethod
    def from_settings(cls, settings: Mapping[str, str]) -> Self:
        named = sorted(
            (key.removeprefix(LABEL_PREFIX), value)
            for key, value in settings.items()
            if key.startswith(LABEL_PREFIX)
        )
        return cls(
            settings.get("commit"), settings.get("branch"), settings.get("model"), tuple(named) or None
        )

    def as_settings(self) -> dict[str, str]:
        built_in = {key: value for key in BUILT_IN if (value := getattr(self, key))}
        return built_in | {LABEL_PREFIX + name: value for name, value in self.named or ()}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> Self:
        return cls.from_settings(
            {key.replace("_", ".", 1) if key.startswith("label_") else key: metadata[key] for key in metadata}
        )


NO_LABELS = Labels()


class Status:
    """The statuses of the record format. Plain strings, as they go straight into manifests."""

    PASSED = "passed"
    INCORRECT_SHAPE = "incorrect_shape"
    INCORRECT_DTYPE = "incorrect_dtype"
    INCORRECT_NUMERICAL = "incorrect_numerical"
    COMPILE_ERROR = "compile_error"
    RUNTIME_ERROR = "runtime_error"
    TIMEOUT = "timeout"
    RESOURCE_EXCEEDED = "resource_exceeded"
    INVALID_REFERENCE = "invalid_reference"
    POLICY_VIOLATION = "policy_violation"
    SUSPECTED_REWARD_HACK = "suspected_reward_hack"
    INCOMPLETE_EVIDENCE = "incomplete_evidence"


STATUSES = frozenset(value for name, value in vars(Status).items() if name.isupper())
UNCHECKED, SKIPPED = "unchecked", "skipped"  # what a verdict may say in place of a status


class Flag(StrEnum):
    """Doubts about a run's context. A reader may add flags of its own."""

    PROBLEM_CHANGED = "problem_changed"
    PROBLEM_ASSUMED = "problem_assumed"
    PROBLEM_UNKNOWN = "problem_unknown"
    HARDWARE_ASSUMED = "hardware_assumed"
    HARDWARE_AMBIGUOUS = "hardware_ambiguous"
    HARDWARE_UNKNOWN = "hardware_unknown"
    TIME_ASSUMED = "time_assumed"
    PRECISION_ASSUMED = "precision_assumed"
    TIMER_ASSUMED = "timer_assumed"
    UNEVEN_LAUNCHES = "uneven_launches"
    BELOW_LAUNCH_TIME = "below_launch_time"
    BELOW_MEMORY_FLOOR = "below_memory_floor"
    ABOVE_COMPUTE_PEAK = "above_compute_peak"
    PROBLEM_WEAK = "problem_weak"
    WORK_UNPROVEN = "work_unproven"
    IMPOSSIBLE_RATE = "impossible_rate"
    EMPTY_WORK = "empty_work"
    SUSPECT_SWEEP = "suspect_sweep"
    REPEATED_TIME = "repeated_time"
    OFF_CURVE = "off_curve"
    REPEATS_APART = "repeats_apart"
    COPY = "copy"


class Metric(NamedTuple):
    """A figure other than the timing. `metric`, `statistic` and `unit` are tokens."""

    metric: str
    statistic: str
    unit: str
    value: float


class Manifests(NamedTuple):
    """A run and everything that it refers to."""

    run: Resource
    implementation: Resource
    project: Resource
    workload: Resource
    operation: Resource
    protocol: Resource
    environment: Resource


class Observation(Struct, gc=False):
    """One measurement, passed or failed.

    Leave out what the entry does not state. The GPU, precision, timer and time are then filled from the
    input's context, and flagged where that is an assumption.
    """

    position: str  # where in the file, for messages: "line 12", "level1/3_Matmul.py"
    key: str  # its name within the collection; the external id is `<collection>/<key>`
    workload: Workload
    implementation: Implementation
    protocol: Protocol
    environment: Environment
    status: str = Status.PASSED
    timing: Timing | None = None
    figures: Mapping[str, float] | None = None  # the source's own numbers, by token: {"mean_ms": 5.31}
    metrics: Sequence[Metric] = ()
    error: str | None = None
    flags: tuple[str, ...] = ()
    observed_at: str | None = None  # from `instant`
    recorded_at: str | None = None
    precision: str | None = None  # the workload's, unless given here
    correctness: Mapping[str, Any] | None = None  # `spec.correctness`
    evidence: bytes | None = None  # bytes that the spec names by digest, to be kept in the store
    published: Manifests | None = None  # manifests written elsewhere, which are kept as they are
    labels: Labels = NO_LABELS
    version: str | None = None  # what tells it from an equal measurement, where that is not its time
    host: str | None = None  # names the run as KernelIndex names KernelBench's, with this in its title
    host_labels: Mapping[str, str] | None = None  # all the labels that such a run has


class Pick(NamedTuple):
    """The cuBLASLt rank chosen for one GEMM on one GPU."""

    position: str
    gpu: str
    rows: int
    inner: int
    columns: int
    input_type: str
    output_type: str
    accumulate: bool  # `add` in a kime table; `set` otherwise
    rank: int
    driver: str | None = None
    cuda: str | None = None
    cublaslt: str | None = None


class Reject(NamedTuple):
    """An entry that cannot be used, and why."""

    position: str
    reason: str
    message: str


Item = Observation | Pick | Reject


def instant(moment: datetime) -> str:
    """A time as records write it. One with no zone is taken as UTC."""
    utc = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    return utc.isoformat(timespec="milliseconds") + "Z"
