"""The dataset's tables, defined once for the files, for the SQL views and for `pipeline.table`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

import pyarrow as pa

from pipeline.catalogue.operations import KERNELBENCH, OTHER, modules, operations
from pipeline.records.observation import Flag
from pipeline.store import columns
from pipeline.store.columns import INTEGER, RUNS, TEXT, WORK_FIELDS, Column, Table

if TYPE_CHECKING:
    import polars as pl

_DIGITS = 16  # of a run's digest
_OF_RUNS = {column.name: column for column in RUNS.columns}
_OF_WORK = {column.name: column for column in WORK_FIELDS}


@dataclass(frozen=True, eq=False)
class DatasetTable(Table):
    """`sources` say where in `runs` each column comes from: `gpu_name`, `work.m` or `parameters.isl`."""

    sources: Mapping[str, str]
    order: tuple[str, ...]  # the columns that a file is sorted by

    def sql(self, runs: str) -> str:
        """The SQL that selects this table from the relation `runs`."""
        selected = ", ".join(f'{_sql(self.sources[c.name], c.type)} AS "{c.name}"' for c in self.columns)
        copies = f"list_contains(flags, '{Flag.COPY}')"
        return f"SELECT {selected} FROM {runs} WHERE dataset_table = '{self.name}' AND NOT {copies}"

    def of(self, runs: "pl.LazyFrame") -> "pl.LazyFrame":
        """Selects this table from `runs` in Polars, as `sql` does in DuckDB."""
        import polars as pl

        own = runs.filter(
            pl.col("dataset_table") == self.name, ~pl.col("flags").list.contains(Flag.COPY.value)
        )
        return own.select(_expression(self.sources[c.name], c.type).alias(c.name) for c in self.columns)


def _sql(source: str, kind: pa.DataType) -> str:
    column, _, field = source.partition(".")
    if column == "parameters":
        is_number = f"json_type(parameters, '$.{field}') <> 'VARCHAR'"
        value = f"parameters ->> '$.{field}'"
        return f"if({is_number}, {value}, NULL)::BIGINT" if kind == INTEGER else value
    special = {
        "run_digest": f"run_digest[8:{7 + _DIGITS}]",
        "flags": "nullif(array_to_string(flags, ' '), '')",
    }
    return f'"{column}"."{field}"' if field else special.get(column, f'"{column}"')


def _expression(source: str, kind: pa.DataType) -> "pl.Expr":
    import polars as pl

    column, _, field = source.partition(".")
    if column == "parameters" and kind == INTEGER:
        return pl.col(column).str.extract(rf'[{{,]"{field}":(-?\d+)').cast(pl.Int64)
    if column == "parameters":
        return pl.col(column).str.json_path_match(f"$.{field}")
    special = {
        "run_digest": pl.col(column).str.slice(7, _DIGITS),
        "flags": pl.col(column).list.join(" ").replace("", None),
    }
    return pl.col(column).struct.field(field) if field else special.get(column, pl.col(column))


_Sourced = tuple[Column, str]


def _from_runs(*names: str) -> list[_Sourced]:
    return [(_OF_RUNS[name], name) for name in names]


def _from_work(*names: str) -> list[_Sourced]:
    return [(_OF_WORK[name], f"work.{name}") for name in names]


def _from_parameters(names: Iterable[str], kind: pa.DataType) -> list[_Sourced]:
    return [
        (Column(name, kind, "The source's parameter of this name."), f"parameters.{name}") for name in names
    ]


def _table(
    name: str, one_row_per: str, types: list[_Sourced], work: list[_Sourced], *, rates: bool
) -> DatasetTable:
    sourced = [
        (replace(_OF_RUNS["gpu_name"], name="gpu"), "gpu_name"),
        *types,
        *work,
        *_from_work("settings"),
        *_from_runs("framework", "framework_version", "implementation", "timer", "launch", "cache", "scope"),
        *_from_runs("status", "latency_ns", "statistic", "ci95_low_ns", "ci95_high_ns"),
        *(_from_runs("tflops", "gb_per_s", "share_of_roofline") if rates else []),
        *_from_runs("suspect"),
        (Column("flags", TEXT, "Doubts about it, with spaces between them."), "flags"),
        *_from_runs("problem", "source", "collection", "commit", "branch", "recorded_at"),
        (
            Column("run", TEXT, "The start of its digest, which `kledger show` takes.", unique=True),
            "run_digest",
        ),
    ]
    order = (
        *(column.name for column, _ in types),
        "implementation",
        *(column.name for column, _ in work),
        "run",
    )
    listed = tuple(column for column, _ in sourced)
    return DatasetTable(name, one_row_per, listed, {column.name: source for column, source in sourced}, order)


@cache
def tables() -> Mapping[str, DatasetTable]:
    """The tables of runs, by name. Each run is in the one that its `dataset_table` names."""
    found = []
    for name, operation in operations().items():
        types = _from_work("dtype", *(f"{each}_dtype" for each in operation.types))
        sizes = _from_work(*operation.dimensions)
        found.append(_table(name, f"run of `{name}`", types, sizes, rates=bool(operation.read)))
    for name, module in modules().items():
        parameters = [*_from_parameters(module.words, TEXT), *_from_parameters(module.sizes, INTEGER)]
        found.append(
            _table(name, f"run of aiconfigurator's `{name}`", _from_work("dtype"), parameters, rates=False)
        )
    code = _from_runs("role", "model", "sample_id")
    problem = [*_from_runs("level", "problem_id", "problem_digest"), *_from_work("operation", "m", "n", "k")]
    found += [
        _table(
            KERNELBENCH, "run of a KernelBench problem", _from_work("dtype"), [*problem, *code], rates=True
        ),
        _table(OTHER, "run of any other operation", _from_work("operation", "dtype"), code, rates=False),
    ]
    return {table.name: table for table in found}


def common_columns() -> list[Column]:
    """The columns that every table of runs has."""
    every = {column.name: column for table in tables().values() for column in table.columns}
    return [column for name, column in every.items() if all(name in each.names for each in tables().values())]


# The store's table of that name, without its maps.
GPUS = replace(columns.GPUS, columns=tuple(c for c in columns.GPUS.columns if not pa.types.is_map(c.type)))
