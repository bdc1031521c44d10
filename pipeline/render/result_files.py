"""Streams a query's result to a CSV, JSON or Parquet file."""

import json
from collections.abc import Callable
from pathlib import Path

from duckdb import DuckDBPyRelation

_INTEGERS = ("tinyint", "smallint", "integer", "bigint", "hugeint")
_NUMBERS = ("float", "double", "decimal", *_INTEGERS, *(f"u{name}" for name in _INTEGERS))
# What a spreadsheet would run as a formula, unless it is only a number.
_FORMULA = r"^([\t\r]|\s*[=+@-])"
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"


def as_text(result: DuckDBPyRelation) -> DuckDBPyRelation:
    return _mapped(result, lambda value, kind: f"{_iso_time(value, kind)}::VARCHAR")


def is_number(kind: str) -> bool:
    """Whether the DuckDB type with this id is numeric."""
    return kind in _NUMBERS


def write_csv(result: DuckDBPyRelation, path: Path) -> None:
    """Writes CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(value: str, kind: str) -> str:
        return value if is_number(kind) else _without_formula(f"{_iso_time(value, kind)}::VARCHAR")

    names = [f"'{name}" if name.lstrip().startswith(tuple("=+-@")) else name for name in result.columns]
    _mapped(result, cell, names).write_csv(str(path), header=True)


def write_json(result: DuckDBPyRelation, path: Path) -> None:
    """Writes a JSON array, with one object on each line."""
    rows = _mapped(result, _iso_time).set_alias("kledger_row").select("to_json(kledger_row)")
    # DuckDB streams a result to a file, but gathers all of it before it gives Python a row.
    lines = path.with_name(f"{path.name}.lines")
    rows.write_csv(str(lines), header=False, quotechar="", escapechar="", sep="\t")
    with lines.open(encoding="utf-8", newline="\n") as source, path.open("w", encoding="utf-8") as file:
        file.write("[")
        for number, line in enumerate(source):
            file.write((",\n" if number else "\n") + _strict_json(line.removesuffix("\n")))
        file.write("\n]\n")
    lines.unlink()


def write_parquet(result: DuckDBPyRelation, path: Path) -> None:
    # A sum of integers has 128 bits, which DuckDB would otherwise round to a double.
    exact = _mapped(result, lambda value, kind: f"{value}::DECIMAL(38)" if kind == "hugeint" else value)
    exact.write_parquet(str(path), compression="zstd")


WRITERS = {"csv": write_csv, "json": write_json, "parquet": write_parquet}


def _mapped(
    result: DuckDBPyRelation, expression: Callable[[str, str], str], names: list[str] | None = None
) -> DuckDBPyRelation:
    """Replaces each column by the SQL that `expression(column reference, type id)` returns."""
    quoted = (name.replace('"', '""') for name in names or result.columns)
    columns = enumerate(zip(quoted, result.types, strict=True), 1)
    return result.select(
        ", ".join(f'{expression(f"#{n}", kind.id)} AS "{name}"' for n, (name, kind) in columns)
    )


def _iso_time(value: str, kind: str) -> str:
    if kind != "timestamp with time zone":
        return value
    return f"replace(replace({value}::VARCHAR, ' ', 'T'), '+00', 'Z')"


def _without_formula(text: str) -> str:
    formula = f"regexp_matches({text}, '{_FORMULA}') AND NOT regexp_full_match({text}, '{_NUMBER}')"
    return f"if({formula}, '''' || {text}, {text})"


def _strict_json(row: str) -> str:
    """Fixes DuckDB's JSON, which has NaN and Infinity, and leaves some control characters unescaped."""
    if "NaN" in row or "Infinity" in row or not row.isprintable():
        return json.dumps(json.loads(row, parse_constant=lambda _: None), separators=(",", ":"))
    return row
