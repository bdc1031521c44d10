"""Every table and column, defined once. Arrow schemas, the docs and Dagster's metadata come from here."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from pipeline.catalogue.operations import dimensions

TEXT = pa.string()
INTEGER = pa.int64()
REAL = pa.float64()
TIME = pa.timestamp("us", "UTC")


@dataclass(frozen=True)
class Column:
    name: str
    type: pa.DataType
    meaning: str
    unit: str = ""
    unique: bool = False  # nearly every row has another value, so it is not dictionary-encoded
    fields: tuple["Column", ...] = ()  # of a struct

    def array(self, values: Sequence[Any]) -> pa.Array:
        if self.type == TIME:
            return pa.array(values, TEXT).cast(TIME)
        if self.name == "manifest":  # already UTF-8, so it need not be checked again
            return pa.array(values, pa.binary()).view(TEXT)
        return pa.array(values, self.type)


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    one_row_per: str
    columns: tuple[Column, ...]

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema([(column.name, column.type) for column in self.columns])

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(self.schema.names)

    @cached_property
    def empty(self) -> pa.Table:
        return self.schema.empty_table()

    def from_rows(self, rows: Sequence[Sequence[Any]]) -> pa.Table:
        return self.from_columns(list(zip(*rows, strict=True))) if rows else self.empty

    def from_columns(self, columns: Sequence[Sequence[Any]]) -> pa.Table:
        arrays = [column.array(values) for column, values in zip(self.columns, columns, strict=True)]
        return pa.Table.from_arrays(arrays, schema=self.schema)


def _ns(name: str, meaning: str) -> Column:
    return Column(name, INTEGER, meaning, unit="ns")


_COLLECTION = Column("collection", TEXT, "The host folder or run name.")
_INPUT_DIGEST = Column("input_digest", TEXT, "SHA-256 of the file that it came from.")
_INPUT_ID = Column("input_id", TEXT, "The row of `inputs` that it came from.")
_RUN_DIGEST = Column("run_digest", TEXT, "Digest of the BenchmarkRun.", unique=True)
_ORIGIN = Column("origin", TEXT, "Where the file was: its path, or its repository, commit and path.")
_POSITION = Column("position", TEXT, "Where in the file the entry is.")
_INGESTED_AT = Column("ingested_at", TIME, "When its receipt was written.")

_DIMENSION_TYPES = {"integer": INTEGER, "text": TEXT, "boolean": pa.bool_()}
WORK_FIELDS = (
    Column("operation", TEXT, "The catalogue's name for it, or else the problem's name in lower case."),
    Column("dtype", TEXT, "Short name of its type or quantisation, such as `bf16` or `fp8_block`."),
    Column("activation_dtype", TEXT, "Type of the activations, or of the queries."),
    Column("weight_dtype", TEXT, "Type of the weights."),
    Column("kv_dtype", TEXT, "Type of the keys and values."),
    *(Column(name, _DIMENSION_TYPES[each.type], each.meaning) for name, each in dimensions().items()),
    Column("settings", TEXT, "Its other parameters, as `bias=true eps=1e-06`."),
    Column("flops", REAL, "The least arithmetic that the work takes."),
    Column("memory_bytes", REAL, "The least bytes that it reads and writes."),
)
_DERIVED = (
    _ns("floor_ns", "The least time in which its GPU can move its data, allowing for the L2 cache."),
    Column("below_memory_floor", pa.bool_(), "Whether `latency_ns` is under that. Also in `flags`."),
    _ns("bound_ns", "The least possible time: `floor_ns`, or its FLOPs at the GPU's highest clock."),
    Column("suspect", pa.bool_(), "Whether a flag says that its time cannot be trusted."),
    Column("gpu_name", TEXT, "The GPU's standard name, however the source spells it."),
    Column("launch", TEXT, "`graph` for a replayed CUDA graph, or `eager`."),
    Column(
        "scope",
        TEXT,
        "What is inside the time: `kernel`, `with_quantise`, `with_kv_write`, `module` or `ten_calls`.",
    ),
    Column("framework", TEXT, "The framework that ran it, such as `vllm`."),
    Column("framework_version", TEXT, "Its version, as the source's row states it."),
    Column("tflops", REAL, "Its least FLOPs over its time, to three digits."),
    Column("gb_per_s", REAL, "Its least bytes over its time, to three digits."),
    Column(
        "share_of_roofline",
        REAL,
        "The time at the GPU's peak rate or bandwidth, over its own. A warm cache can take it above 1.",
    ),
    Column("dataset_table", TEXT, "The table of the dataset that has it."),
    Column(
        "work",
        pa.struct([(each.name, each.type) for each in WORK_FIELDS]),
        "What was computed, in the catalogue's words.",
        fields=WORK_FIELDS,
    ),
)
# The columns of `runs` that follow from the catalogue.
DERIVED = ("flags", *(column.name for column in _DERIVED))

RUNS = Table(
    "runs",
    "measurement, passed or failed",
    (
        _RUN_DIGEST,
        Column(
            "measurement_key",
            TEXT,
            "Identity of the physical measurement: a hash of its external id, figures and stated context.",
            unique=True,
        ),
        Column("source", TEXT, "`kernelbench` for upstream's timings, else the input format."),
        _COLLECTION,
        Column(
            "external_id",
            TEXT,
            "Its name in its source. Measuring the same thing again gives another row with the same id.",
            unique=True,
        ),
        Column("status", TEXT, "`passed`, or how it failed."),
        _ns("latency_ns", "The headline time. Null for a failure, or where the source has none."),
        Column("statistic", TEXT, "Which statistic `latency_ns` is, such as `mean`."),
        _ns("mean_ns", "Mean of the samples."),
        _ns("median_ns", "Median of the samples."),
        _ns("min_ns", "Shortest sample."),
        _ns("max_ns", "Longest sample."),
        _ns("std_ns", "Standard deviation of the samples."),
        _ns("ci95_low_ns", "Bottom of the 95% confidence interval of `latency_ns`."),
        _ns("ci95_high_ns", "Top of that interval."),
        Column("samples", INTEGER, "How many times it was timed."),
        Column("significant_digits", INTEGER, "Digits that the source rounds times to."),
        Column("gpu", TEXT, "The GPU, as the driver names it."),
        Column("level", TEXT, "KernelBench level, such as `level1`."),
        Column("problem", TEXT, "The problem's file name, or the name of the workload."),
        Column("problem_digest", TEXT, "SHA-256 of the module that was timed."),
        Column("problem_id", INTEGER, "The problem's number within its level."),
        Column("parameters", TEXT, "Sizes and other parameters, as a JSON object."),
        Column("implementation", TEXT, "Name of the code that was timed."),
        Column("role", TEXT, "`baseline` or `candidate`."),
        Column("mode", TEXT, "How it ran: `torch`, `torch-compile-inductor`, a backend."),
        Column("model", TEXT, "The model that wrote the candidate, or the `model` label."),
        Column("sample_id", INTEGER, "Which of the model's attempts it is."),
        Column("error", TEXT, "What went wrong, cut to 1,000 characters."),
        Column("precision", TEXT, "Type of the inputs, such as `fp32`."),
        Column("timer", TEXT, "The clock, such as `cuda_events`."),
        Column("cache", TEXT, "State of the L2 cache before each sample: `cold` or `warm`."),
        Column("observed_at", TIME, "When it was measured, as its manifest states it."),
        Column("recorded_at", TIME, "When the numbers were first written down."),
        Column("flags", pa.list_(TEXT), "Doubts about its context. Empty if none."),
        _INPUT_DIGEST,
        _INPUT_ID,
        Column("workload_digest", TEXT, "Its WorkloadCase or WorkloadSuite."),
        Column("operation_digest", TEXT, "Its OperationSpec."),
        Column("implementation_digest", TEXT, "Its ImplementationRevision.", unique=True),
        Column("project_digest", TEXT, "That implementation's SoftwareProject."),
        Column("protocol_digest", TEXT, "Its BenchmarkProtocol."),
        Column("environment_digest", TEXT, "Its ExecutionEnvironment."),
        Column(
            "environment_metadata",
            TEXT,
            "This run's name and title for that environment, as JSON. Two hosts can share one digest.",
        ),
        Column("manifest", TEXT, "The BenchmarkRun, as JSON.", unique=True),
        Column("commit", TEXT, "The commit of the code that was timed."),
        Column("branch", TEXT, "That commit's branch."),
        Column("labels", pa.map_(TEXT, TEXT), "Its `label.NAME` values by name."),
        _INGESTED_AT,
        *_DERIVED,
    ),
)
REFERENCES = tuple(
    f"{part}_digest"
    for part in ("workload", "operation", "implementation", "project", "protocol", "environment")
)

MEASUREMENTS = Table(
    "measurements",
    "extra metric of a run",
    (
        _RUN_DIGEST,
        Column("metric", TEXT, "What was measured, such as `latency` or `throughput`."),
        Column("statistic", TEXT, "Which statistic of it this is."),
        Column("unit", TEXT, "The unit of `value`."),
        Column("value", REAL, "The figure.", unique=True),
        Column(
            "standard_unit", TEXT, "The standard unit of this metric. Null if `unit` does not convert to it."
        ),
        Column("standard_value", REAL, "The figure in that unit.", unique=True),
    ),
)

SAMPLES = Table(
    "samples",
    "timed repetition, where the source gives each",
    (
        Column("run_digest", TEXT, "Digest of the BenchmarkRun."),
        Column("number", INTEGER, "Its place among the run's samples, from 0."),
        Column("time_ns", INTEGER, "How long it took.", unit="ns", unique=True),
    ),
)

WORKLOADS = Table(
    "workloads",
    "operation at one size",
    (
        Column("workload_digest", TEXT, "Digest of the WorkloadCase or WorkloadSuite.", unique=True),
        Column("operation_digest", TEXT, "Its OperationSpec."),
        Column("operation", TEXT, "What is computed, by the catalogue's name where that has one."),
        Column("family", TEXT, "The kind of operation, such as `attention`."),
        Column("dtype", TEXT, "The short name of its precision, or else of the one type of all its inputs."),
        Column("m", INTEGER, "For a `gemm`, the rows of the result."),
        Column("n", INTEGER, "For a `gemm`, the columns of the result."),
        Column("k", INTEGER, "For a `gemm`, the dimension that is summed over."),
        Column("shapes", pa.list_(pa.list_(INTEGER)), "The shape of each input. Null if they are unknown."),
        Column("dtypes", pa.list_(TEXT), "The type of each input."),
        Column("parameters", pa.map_(TEXT, REAL), "Its sizes and other numeric parameters, by name."),
        Column("input_bytes", INTEGER, "The size of its inputs, where each has a known shape and type."),
        Column("flops", REAL, "For a `gemm`, 2 m n k."),
    ),
)

IMPLEMENTATIONS = Table(
    "implementations",
    "version of some code, for one operation",
    (
        Column("implementation_digest", TEXT, "Digest of the ImplementationRevision.", unique=True),
        Column("name", TEXT, "Name of the code."),
        Column("version", TEXT, "Its version or commit, where the source states one."),
        Column("language", TEXT, "What it is written in."),
        Column("source_digest", TEXT, "SHA-256 of its source file, where that is known.", unique=True),
    ),
)

ENVIRONMENTS = Table(
    "environments",
    "GPU with its software",
    (
        Column("environment_digest", TEXT, "Digest of the ExecutionEnvironment.", unique=True),
        Column("gpu", TEXT, "The GPU, as `gpus` names it if that has it."),
        Column("vendor", TEXT, "Its maker."),
        Column("architecture", TEXT, "Such as `sm_90` or `gfx942`."),
        Column("driver", TEXT, "Version of the driver."),
        Column("cuda", TEXT, "Version of the CUDA toolkit."),
        Column("framework", TEXT, "The framework, such as `pytorch`."),
        Column("framework_version", TEXT, "Its version."),
    ),
)

ARITHMETICS = ("fp64", "fp32", "fp16", "bf16", "fp8", "int8", "fp4")
GPUS = Table(
    "gpus",
    "GPU model that Kernel Ledger knows",
    (
        Column("gpu", TEXT, "The GPU, as the driver names it."),
        Column("vendor", TEXT, "Its maker."),
        Column("product", TEXT, "The product that it is a variant of."),
        Column("form_factor", TEXT, "Such as `SXM` or `PCIe`."),
        Column("architecture", TEXT, "Such as `sm_90` or `gfx942`."),
        Column("memory_bandwidth", INTEGER, "Peak bandwidth of its memory.", unit="bytes a second"),
        Column("l2_bytes", INTEGER, "Size of its last cache."),
        Column("peak_tflops", pa.map_(TEXT, REAL), "Its dense peak rate of matrix products, by precision."),
        Column("peak_sources", pa.map_(TEXT, TEXT), "Where each of those rates was read."),
        *(Column(f"peak_{name}_tflops", REAL, f"The rate for {name}.") for name in ARITHMETICS),
    ),
)

WITHDRAWALS = Table(
    "withdrawals",
    "run that was removed or replaced",
    (
        _RUN_DIGEST,
        Column("external_id", TEXT, "Its name in its source.", unique=True),
        _COLLECTION,
        Column("status", TEXT, "`passed`, or how it failed."),
        Column("latency_ns", INTEGER, "The headline time that it had.", unit="ns"),
        Column("input_id", TEXT, "The input that it came from, which is no longer in `inputs`."),
        _ORIGIN,
        Column("action", TEXT, "`remove` or `replace`."),
        Column("replaced_by", TEXT, "The `input_id` of the input that took the place of its own."),
        Column("withdrawn_at", TIME, "When it was withdrawn."),
        Column("receipt", INTEGER, "The number of the withdrawing receipt in its shard's log."),
    ),
)

RESOURCES = Table(
    "resources",
    "manifest other than a run",
    (
        Column("digest", TEXT, "Its digest.", unique=True),
        Column("kind", TEXT, "Its kind, such as `WorkloadCase`."),
        Column("manifest", TEXT, "The manifest, as JSON.", unique=True),
    ),
)

INPUTS = Table(
    "inputs",
    "ingested file, and per collection if it holds several",
    (
        Column("input_id", TEXT, "Identity of this file under these settings."),
        Column("input_digest", TEXT, "SHA-256 of the file, and its name in `raw/blobs`."),
        _ORIGIN,
        Column("name", TEXT, "The file's name, as its reader sees it."),
        Column("format", TEXT, "The reader that read it. Null if none recognised it."),
        Column("reader_version", INTEGER, "That reader's version when the file came in."),
        _COLLECTION,
        Column("options", TEXT, "What the command gave: `--set`, `--format` and `--problems`, as JSON."),
        Column("settings", TEXT, "Those options over the values of `kledger.toml`, as JSON."),
        Column("context", TEXT, "The whole context that it was read in, as JSON."),
        Column("entries", INTEGER, "Entries in it: the sum of the next four columns."),
        Column("runs", INTEGER, "Runs that it added."),
        Column("picks", INTEGER, "Tuning picks that it added."),
        Column("duplicates", INTEGER, "Entries that were already known."),
        Column("rejects", INTEGER, "Entries that were refused. A file refused whole counts as one."),
        Column("error", TEXT, "Why the whole file was refused, if it was."),
        Column("receipt", INTEGER, "The number of its receipt in its shard's log."),
        _INGESTED_AT,
        Column("modified_at", TIME, "A local file's modification time when it came in."),
        Column(
            "copied_from", TEXT, "The path that the file was first known under, if it was moved or copied."
        ),
        Column("moved", pa.bool_(), "Whether no file was left at that path."),
        Column(
            "segment",
            INTEGER,
            "The number of the shard's segment that has its rows, or the first of several.",
        ),
        Column("segments", INTEGER, "How many segments have its rows."),
        Column(
            "kept_rows",
            TEXT,
            "The blob that keeps its rows, if this version reads the file differently. "
            "`ingest --replace` reads it anew.",
        ),
    ),
)

REJECTS = Table(
    "rejects",
    "refused entry or file",
    (
        _INPUT_ID,
        _INPUT_DIGEST,
        _ORIGIN,
        _COLLECTION,
        Column("position", TEXT, "Where in the file the entry is. Null for a whole file."),
        Column("reason", TEXT, "A code, such as `no_measurement`."),
        Column("message", TEXT, "What is wrong, in words."),
    ),
)

TUNING_PICKS = Table(
    "tuning_picks",
    "GEMM algorithm choice for a GPU and shape, in a collection",
    (
        Column("gpu", TEXT, "The GPU, as the driver names it."),
        Column("rows", INTEGER, "Rows of the result (m)."),
        Column("inner", INTEGER, "The dimension that is summed over (k)."),
        Column("columns", INTEGER, "Columns of the result (n)."),
        Column("input_type", TEXT, "Type of the inputs, as kime spells it, such as `f16`."),
        Column("output_type", TEXT, "Type of the result."),
        Column("accumulate", pa.bool_(), "Whether the product is added to the result, or sets it."),
        Column("rank", INTEGER, "Index into cuBLASLt's ranked algorithms."),
        Column("driver", TEXT, "Driver version that it was tuned on."),
        Column("cuda", TEXT, "CUDA version that it was tuned on."),
        Column("cublaslt", TEXT, "cuBLASLt version. A rank holds only for one."),
        _COLLECTION,
        _POSITION,
        _INPUT_DIGEST,
        _INPUT_ID,
        _INGESTED_AT,
    ),
)

# Not a table for users. It finds the few files that may hold a digest.
INDEX = Table(
    "index",
    "run or resource",
    (Column("prefix", pa.uint32(), "The first eight hex digits of its digest.", unique=True),),
)

# These have a row for each resource of one kind. Each file of them goes with one file of `resources`.
FLAT_TABLES = (WORKLOADS, IMPLEMENTATIONS, ENVIRONMENTS)
# Each in the order in which its files are replaced: what a run refers to first, `inputs` last.
SEGMENT_TABLES = (RESOURCES, IMPLEMENTATIONS, RUNS, MEASUREMENTS, SAMPLES, REJECTS, WITHDRAWALS)
SHARD_TABLES = (TUNING_PICKS, INPUTS)
TABLES = {table.name: table for table in (*SEGMENT_TABLES, *SHARD_TABLES, *FLAT_TABLES, GPUS)}
