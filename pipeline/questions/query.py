"""SQL over a store, with each table as a DuckDB view."""

import json
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import duckdb
import pyarrow as pa
from duckdb import StatementType

from pipeline.catalogue.operations import KERNELBENCH
from pipeline.dataset.folder import Dataset
from pipeline.dataset.live import parts_of_table
from pipeline.dataset.tables import tables
from pipeline.errors import LedgerError, StoreError, UsageError
from pipeline.questions.retrying import read_again_if_overlapped
from pipeline.store.columns import RUNS, TABLES, Table
from pipeline.store.copies import originals
from pipeline.store.store import Files, Store

T = TypeVar("T")

# CREATE reaches only the database in memory, as ATTACH is refused. MULTI is what PIVOT becomes.
_READING = (StatementType.SELECT, StatementType.CREATE, StatementType.MULTI)
_EXPLAIN = re.compile(r"\bexplain\b\s*(analy[sz]e\b|\([\w\s,']*\)(?=\s*\w))?", re.IGNORECASE)
_ABOUT_TABLES = re.compile(
    r"information_schema|duckdb_|pg_|sqlite_|\bshow\b|query(_table)?\s*\(", re.IGNORECASE
)


def run_query(store: Store | Dataset, sql: str, take: Callable[[duckdb.DuckDBPyRelation], T]) -> T:
    """Runs `sql`, and returns `take(result)` for its last statement.

    After a failure `take` may be called again, so it must not show anything to the user yet.
    """
    if isinstance(store, Dataset):
        return _attempt(store, sql, take)
    return read_again_if_overlapped(store, lambda: _attempt(store, sql, take))


def _attempt(store: Store | Dataset, sql: str, take: Callable[[duckdb.DuckDBPyRelation], T]) -> T:
    with tempfile.TemporaryDirectory(prefix="kledger-") as spill, _connect(spill) as connection:
        try:
            *preparations, last = _statements(connection, sql)
            files = _create_views(connection, store, sql)
            for statement in preparations:
                _require_sound(connection, statement, files)
                connection.execute(statement)
            _require_sound(connection, last, files)
            # Selecting again gives each column a name of its own.
            return take(connection.sql(last).select("*"))
        except duckdb.Error as error:
            raise _explained(error, store) from None


def _connect(spill: str) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": spill,
        }
    )
    connection.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false")
    return connection


def _statements(connection: duckdb.DuckDBPyConnection, sql: str) -> list[str]:
    try:
        sql.encode()
    except UnicodeEncodeError:
        raise UsageError("the SQL is not valid UTF-8.") from None
    if not (statements := connection.extract_statements(sql)):
        raise UsageError('the SQL is empty. Try: kledger query "SELECT count(*) FROM runs".')
    for statement in statements:
        # EXPLAIN ANALYZE runs what it explains.
        if statement.type == StatementType.EXPLAIN and (explain := _EXPLAIN.search(statement.query)):
            statement = connection.extract_statements(statement.query[explain.end() :])[0]
        if statement.type not in _READING:
            raise UsageError(
                f"a query only reads, so this {statement.type.name} statement is refused. "
                "Use --output to save a result, and kledger remove to withdraw runs."
            )
    if statements[-1].type == StatementType.CREATE:
        raise UsageError("what a query creates is gone when it ends. End the SQL with a SELECT.")
    return [statement.query for statement in statements]


def _require_sound(connection: duckdb.DuckDBPyConnection, statement: str, files: list[Files]) -> None:
    """Verifies the checksums of the columns that the statement reads, or of all if it has no query plan."""

    def read_by(step: dict[str, Any]) -> str:
        own = step["extra_info"] if step["name"] == "READ_PARQUET" else {}
        return " ".join([*map(str, own.values()), *map(read_by, step["children"])])

    if not files:
        return
    columns = {name for table in TABLES.values() for name in table.names}
    with suppress(duckdb.Error):
        # A PIVOT has several plans.
        if connection.extract_statements(statement)[0].type != StatementType.MULTI:
            ((_, plan),) = connection.execute(f"EXPLAIN (FORMAT JSON) {statement}").fetchall()
            columns &= set(re.findall(r"\w+", " ".join(map(read_by, json.loads(plan)))))
    for each in files:
        each.require_sound(columns)


def _create_views(connection: duckdb.DuckDBPyConnection, store: Store | Dataset, sql: str) -> list[Files]:
    """Creates a view for each table that `sql` needs. Returns the store's files that the views read."""
    if file_system := store.objects.file_system():
        connection.register_filesystem(file_system)
    # Each view costs a listing and a file read, so only those that the SQL names are made. SQL that names
    # none, such as SHOW TABLES, gets all.
    words = set(re.findall(r"\w+", sql.lower()))
    named = words.intersection(_tables_of(store))
    read: list[Files] = []
    for table in named.union(_held_by(store) if not named or _ABOUT_TABLES.search(sql) else ()):
        connection.execute(f'CREATE VIEW "{table}" AS {_view(connection, store, table, read)}')
    return read


def _tables_of(store: Store | Dataset) -> list[str]:
    return list(store.tables) if isinstance(store, Dataset) else [*TABLES, *tables()]


def _held_by(store: Store | Dataset) -> list[str]:
    """The tables to list. A table of the dataset is among them only if it has runs."""
    if isinstance(store, Dataset):
        return [table for table in store.tables if store.keys(table)]
    return [*TABLES, *{table for each in store.segments().values() for table, _ in each.kinds or ()}]


def _view(
    connection: duckdb.DuckDBPyConnection, store: Store | Dataset, table: str, used: list[Files]
) -> str:
    def source(files: list[str], columns: Table, may_lack_columns: bool = False) -> str:
        read = f"read_parquet([{', '.join(map(_path_literal, files))}], hive_partitioning = false)"
        if files and not may_lack_columns:
            return read
        connection.register(empty := f"columns_of_{columns.name}", columns.empty)
        return f"(FROM {empty} UNION ALL BY NAME FROM {read})" if files else empty

    if isinstance(store, Dataset):
        return f"FROM {source(store.files(table), store.tables[table])}"
    if table in TABLES:
        used.append(store.files(table))
        return f"FROM {source(used[-1].addresses, TABLES[table], store.may_lack_columns)}"
    used.append(store.files(RUNS.name, parts_of_table(store, table)))
    runs = source(used[-1].addresses, RUNS)
    if table == KERNELBENCH and (copies := list(originals(store))):
        connection.register("imported_copies", pa.table({"digest": copies}))
        runs = f"(FROM {runs} WHERE run_digest NOT IN (FROM imported_copies))"
    return tables()[table].sql(runs)


def _path_literal(path: str) -> str:
    # DuckDB takes every path for a pattern, and a store's own name may hold a bracket.
    plain = re.sub(r"[*?\[]", r"[\g<0>]", path)
    return "'" + plain.replace("'", "''") + "'"


def _explained(error: duckdb.Error, store: Store | Dataset) -> LedgerError:
    """Turns DuckDB's error into one line. Text after a blank line only quotes the SQL, and is dropped."""
    lines = str(error).partition("\n\n")[0].splitlines()
    message = " ".join(line if line.endswith((".", "!", "?", ":")) else f"{line}." for line in lines)
    if f"{store.location}/tables" in message:
        return StoreError(f"a table cannot be read: {message} Run kledger rebuild.")
    if "requires the extension" in message or "exists in the" in message:
        return UsageError(f"{message} A query loads no extensions, and reads only local files.")
    if isinstance(error, duckdb.CatalogException) and "Table with name" in message:
        return UsageError(f"{message} The tables are {', '.join(sorted(_held_by(store)))}.")
    return (LedgerError if isinstance(error, duckdb.OperationalError) else UsageError)(message)
