"""aiconfigurator's `<system>/<family>/<framework>/<version>/<table>_perf.parquet`."""

import io
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

import msgspec
import polars as pl

from pipeline.errors import InputError
from pipeline.readers.file import InputFile
from pipeline.readers.parsing.parameters import Parameter, parameter_of, workload_columns
from pipeline.records.context import precision_name
from pipeline.records.entries import Entries, encoded, entries_of, inputs_text, slices_of
from pipeline.records.frames import by_row
from pipeline.records.json_columns import joined, json_object, with_canonical_numbers
from pipeline.records.observation import NOT_A_TIMING, Environment, Flag, Protocol, Tensor
from pipeline.records.resource import token
from pipeline.records.units import Unit

FORMAT = "aiconfigurator"
VERSION = 2  # see `version_for`

_REPOSITORY = "https://github.com/ai-dynamo/aiconfigurator"
_SUFFIX = "_perf.parquet"
_MAX_ROWS = 1_000_000
_IN_THE_PATH = ("framework", "implementation")  # columns that only repeat the file's path
_REPEAT = "repeat"  # a figure: how many earlier rows of the file have the same settings
_WINDOW = "window_size"  # older versions lack it, and 0 means none
_DESCRIBED = (
    *("problem", "workload_precision", "typed_by", "implementation", "implementation_version", "variant"),
    *("environment", "flags"),
)
_BF16_GEMM = (Tensor("a", ("m", "k"), "bf16"), Tensor("b", ("n", "k"), "bf16"))


class _TableRules(msgspec.Struct, forbid_unknown_fields=True):
    version: int = 1  # the reader's version when the reading of this table last changed
    operation: str | None = None  # overrides the rows' `op_name`
    no_timing: str | None = None  # why its rows are not timings
    kernel_is_the_step: bool = False
    timer: str = "cuda_events"
    unit: Unit = Unit.MS
    # Each time column, with the part of the work that it times.
    times: dict[str, str] = msgspec.field(default_factory=lambda: {"latency": ""})


class _Rules(msgspec.Struct, forbid_unknown_fields=True):
    """The contents of aiconfigurator.toml."""

    implementation_columns: list[str]
    precision_columns: list[str]
    frameworks: dict[str, str]
    systems: dict[str, str]
    operations: dict[str, str]
    precisions: dict[str, dict[str, str]]
    usual_tables: list[str]
    tables: dict[str, _TableRules]


@cache
def _rules() -> _Rules:
    return msgspec.toml.decode(
        files("pipeline.readers").joinpath("aiconfigurator.toml").read_bytes(), type=_Rules
    )


def recognise(_: InputFile) -> bool:
    """Never by content: the path is needed too, and only the source `aiconfigurator` supplies it."""
    return False


def version_for(path: str) -> int:
    return table.version if (table := _table_of(path)) else VERSION


def _table_of(path: str) -> _TableRules | None:
    name = path.rpartition("/")[2].removesuffix(_SUFFIX)
    return _TableRules() if name in _rules().usual_tables else _rules().tables.get(name)


def read(file: InputFile) -> Iterator[Entries]:
    if file.name.count("/") != 4 or not file.name.endswith(_SUFFIX):
        raise InputError(
            "this format is for kledger run --source aiconfigurator. Ingest the file without it."
        )
    if (table := _table_of(file.name)) is None:
        name = file.name.rpartition("/")[2].removesuffix(".parquet")
        raise InputError(
            f"the table {name} is unknown to this version, so the unit and meaning of its times are too.",
            "unknown_table",
        )
    try:
        if pl.scan_parquet(io.BytesIO(file.data)).select(pl.len()).collect().item() > _MAX_ROWS:
            raise InputError(f"it has over {_MAX_ROWS:,} rows, the limit for this format.", "too_large")
        rows = pl.read_parquet(io.BytesIO(file.data)).rechunk()
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(f"it is not a Parquet file ({error}).", "malformed") from None
    positions = pl.select(position="row " + pl.int_range(1, len(rows) + 1).cast(pl.String))
    if table.no_timing:
        yield entries_of(positions, reject=NOT_A_TIMING, message=table.no_timing)
        return
    if lacking := [column for column in (*table.times, "op_name") if column not in rows]:
        raise InputError(f"it has no column {lacking[0]}, so its meaning is unknown.", "malformed")
    for time in table.times:
        layout = _Layout(file.name, table, rows, time)
        for some in slices_of(rows.with_columns(layout.repeats, *positions)):
            yield layout.entries(some)


class _Layout:
    """Reads one time column of a table.

    Of the other columns, integers are sizes, floats are figures, and the rest are words such as a dtype.
    """

    def __init__(self, path: str, table: _TableRules, rows: pl.DataFrame, time: str) -> None:
        self._table, self._time = table, time
        self._system, _, self._framework, self._version, name = path.split("/")
        self._name = name.removesuffix(_SUFFIX)
        others = {part for column, part in table.times.items() if column != time}
        kept = [
            each for each in rows if each.name not in _IN_THE_PATH and each.name.split("_")[0] not in others
        ]
        self._figures = [
            each.name
            for each in kept
            if each.name == time or (each.dtype.is_float() and not each.name.endswith("_factor"))
        ]
        self._sizes = [
            each.name
            for each in kept
            if each.dtype.is_integer()
            and not each.has_nulls()
            and each.name not in (*self._figures, *_rules().implementation_columns)
        ]
        self._words = [each.name for each in kept if each.name not in (*self._figures, *self._sizes)]
        self.repeats = pl.int_range(pl.len()).over(*self._words, *self._sizes).alias(_REPEAT)
        rules = _rules()
        self._describing = [
            name
            for name in self._words
            if name
            in ("op_name", "device", "version", *rules.precision_columns, *rules.implementation_columns)
        ]

    def entries(self, rows: pl.DataFrame) -> Entries:
        described = by_row(
            rows.select(self._describing), self._describe, **dict.fromkeys(_DESCRIBED, pl.String)
        )
        workloads = workload_columns(
            described["problem"], self._parameters(rows, described), pl.lit(described["variant"])
        )
        columns = described.with_columns(
            *workloads,
            rows["position"],
            self._figures_of(rows),
            mean=rows[self._time].cast(pl.Float64).fill_null(float("nan")),
        )
        if "power" in self._figures:
            columns = columns.with_columns(metrics=with_canonical_numbers(rows.select(_power()).to_series()))
        if {"m", "n", "k"} <= set(self._sizes):
            columns = columns.with_columns(rows.with_columns(described).select(**self._tensors()))
        return entries_of(
            columns,
            mode=f"{self._framework}-{self._version}",
            protocol=encoded(_protocol(self._table.timer)),
            scale=self._table.unit.scale,
        )

    def _describe(self, *values: Any) -> tuple[str | None, ...]:
        """The values of the `_DESCRIBED` columns, from the words that say what ran, how and where."""
        rules, framework, version = _rules(), self._framework, self._version
        words = {
            key: value for key, value in zip(self._describing, values, strict=True) if value not in (None, "")
        }
        operation = self._table.operation or rules.operations.get(words["op_name"], words["op_name"])
        gpu = words.get("device") or rules.systems.get(self._system)
        typed_by = next((key for key in rules.precision_columns if key in words), None)
        precision = typed_by and words[typed_by]
        if operation == "gemm":
            precision = rules.precisions.get(f"{framework}/{version}", {}).get(str(precision), precision)
        precision = precision and precision_name(precision)
        ways = [(key, words[key]) for key in rules.implementation_columns if key in words]
        kernel = [value if isinstance(value, str) else f"{key}={value}" for key, value in ways]
        # Some collectors write a word, such as `unknown`, for their version.
        exact = stated if (stated := str(words.get("version", "")))[:1].isdigit() else version
        variant = (framework, version, self._name, *[exact] * (exact != version), *kernel, precision)
        return (
            operation,
            precision,
            typed_by,
            " ".join([rules.frameworks.get(framework, framework), version, *kernel]),
            exact,
            "/".join(filter(None, variant)),
            encoded(_environment(gpu)),
            Flag.HARDWARE_ASSUMED.value if gpu and "device" not in words else None,
        )

    def _parameters(self, rows: pl.DataFrame, described: pl.DataFrame) -> list[Parameter]:
        parameters = [
            Parameter(name, rows[name].replace(0, None) if name == _WINDOW else rows[name])
            for name in self._sizes
        ]
        for name in self._words:
            if name in _rules().precision_columns:  # only the first that a row has is its precision
                parameters.append(
                    _parameter(rows[name].set((described["typed_by"] == name).fill_null(False), None))
                )
            elif name not in self._describing:
                parameters.append(_parameter(rows[name]))
        if self._table.kernel_is_the_step:
            others = [each for each in parameters if each.label != "step" or "step" in self._sizes]
            parameters = [*others, _parameter(rows["kernel_source"].alias("step"))]
        if part := self._table.times[self._time]:
            parameters.append(Parameter("part", text=pl.repeat(part, len(rows), eager=True)))
        return parameters

    def _figures_of(self, rows: pl.DataFrame) -> pl.Series:
        figures = {token(name): _stated(name) for name in (*self._figures, _REPEAT) if name != self._time}
        time = "latency_ms" if self._time == "latency" else token(self._time)
        texts = joined(
            json_object({**figures, time: pl.col(self._time).cast(pl.Float64).cast(pl.String)}, figures)
        )
        return with_canonical_numbers(rows.select(figures=texts).to_series())

    def _tensors(self) -> dict[str, pl.Expr]:
        """The input tensors, which are known only for a bf16 GEMM."""
        sizes = [pl.col(name) for name in self._sizes if name != _WINDOW]
        known = (
            (pl.col("problem") == "gemm")
            & (pl.col("workload_precision") == "bf16")
            & (pl.min_horizontal(sizes) > 0)
        )
        tensors = {
            name: json_object({"dtype": f'"{dtype}"', "shape": pl.format("[{},{}]", *map(str, dims))})
            for name, dims, dtype in _BF16_GEMM
        }
        return {
            "inputs": pl.when(known).then(pl.lit(inputs_text(_BF16_GEMM))),
            "tensors": pl.when(known).then(joined(json_object(tensors))),
        }


def _parameter(words: pl.Series) -> Parameter:
    return parameter_of(words.name, words, lambda word: None if word == "" else word)


def _stated(name: str) -> pl.Expr:
    """A figure as JSON text, or null if it is 0 or not finite."""
    figure = pl.col(name).cast(pl.Float64)
    return pl.when(figure.is_finite() & (figure != 0)).then(figure.cast(pl.String))


def _power() -> pl.Expr:
    return '[{"metric":"power","statistic":"mean","unit":"watts","value":' + _stated("power") + "}]"


@lru_cache
def _protocol(timer: str) -> Protocol:
    known = None if timer == "unknown" else timer
    return Protocol("aiconfigurator", known, family="aiconfigurator", repository=_REPOSITORY)


_environment = lru_cache(maxsize=256)(Environment)
