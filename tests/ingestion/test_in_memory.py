"""Results that are in no file: frames, lists of dicts and stdin."""

import io
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pipeline
from tests.support.results import held, table

ROWS = [
    {"op": "scan", "kernel": "v1", "n": 4096, "mean_ms": 0.5},
    {"op": "scan", "kernel": "v2", "n": 4096, "mean_ms": 0.31},
]
RUNS = [("scan", "v1", '{"n":4096}', 500_000), ("scan", "v2", '{"n":4096}', 310_000)]
FORMS = {
    "dicts": list,
    "a generator": iter,
    "NumPy values": lambda rows: [
        row | {"n": np.int64(row["n"]), "mean_ms": np.float32(row["mean_ms"])} for row in rows
    ],
    "Polars": pl.DataFrame,
    "lazy Polars": lambda rows: pl.LazyFrame(rows).cast({"op": pl.Categorical}),
    "pandas": pd.DataFrame,
    "pandas with an index": lambda rows: pd.DataFrame(rows).groupby(["op", "kernel", "n"]).mean(),
    "Arrow": pa.Table.from_pylist,
}


def ingest(ledger, results, **settings):
    return pipeline.ingest(results, store=ledger.store, settings=settings)


def pipe(ledger, monkeypatch, text, *arguments):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    return ledger.cli("ingest", "-", *arguments)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_the_same_runs(ledger, form):
    assert ingest(ledger, FORMS[form](ROWS), collection="mine").collections == {"mine": 2}
    columns = ("problem", "implementation", "parameters", "latency_ns")
    assert ledger.table().select(columns).sort(columns).rows() == RUNS


def test_the_same_frame_is_known_and_a_longer_one_adds_its_new_rows(ledger):
    added = [ingest(ledger, pl.DataFrame(rows)).added for rows in (ROWS[:1], ROWS[:1], ROWS)]
    assert (added, held(ledger, "collection")) == ([1, 0, 1], [("python",)] * 2)


def test_a_column_of_times_and_words_gives_failed_runs(ledger):
    ingest(ledger, pd.DataFrame([ROWS[0], ROWS[1] | {"mean_ms": "OOM"}]))
    assert held(ledger, "implementation", "status") == [("v1", "passed"), ("v2", "resource_exceeded")]


@pytest.mark.parametrize(
    ("results", "message"),
    [
        (pd.DataFrame({"mean_ms": [1.0]}, index=["v1"]), "index has no name"),
        ([ROWS[0], "times.csv"], "a result is a dict"),
        ([{(1, 2): 3}], "cannot be written as JSON"),
        (7, "takes paths, a frame or a list"),
    ],
)
def test_what_is_no_table_is_refused_before_a_store_is_made(ledger, results, message):
    with pytest.raises(pipeline.LedgerError, match=message):
        ingest(ledger, results)
    assert not ledger.store.exists()


def test_piped_nights_that_fail_pass_and_fail_are_three_runs(ledger, monkeypatch):
    for row in ("add,,oom", "add,2,passed", "add,,oom"):
        assert pipe(ledger, monkeypatch, table(row), "--set", "collection=nightly").status == 0
    assert len(held(ledger, "status")) == 3
    assert ledger.cli("remove", "stdin:nightly", "--newest").status == 0
    assert len(ledger.table()) == 2


def test_stdin_takes_the_settings_of_the_current_folder(ledger):
    ledger.write("kledger.toml", 'gpu = "NVIDIA L4"\ncollection = "lab"\n')
    assert ledger.process("ingest", "-", input=table("add,2,passed")).status == 0
    assert ledger.table().select("collection", "gpu").rows() == [("lab", "NVIDIA L4")]


@pytest.mark.parametrize("text", ["", "no results here\n", table("add,0,passed")])
def test_stdin_that_gives_no_run_fails(ledger, monkeypatch, text):
    result = pipe(ledger, monkeypatch, text)
    assert (result.status, "error: stdin:stdin: " in result.err) == (1, True)


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([{"op": "scan", "kernel": "v1", "time": 3}], '"time"'),
        (pl.DataFrame([ROWS[0] | {"mean_ms": 0.0}]), "it gave no run"),
        (io.BytesIO(b"no results here"), "stdin:stdin"),
    ],
)
def test_results_in_memory_that_are_refused_raise(ledger, results, message):
    with pytest.raises(pipeline.LedgerError, match=message):
        ingest(ledger, results)


def test_a_rejected_row_in_memory_gives_a_warning(ledger):
    with pytest.warns(UserWarning, match="not ingested: python:python"):
        assert ingest(ledger, [ROWS[0], ROWS[1] | {"mean_ms": 0.0}]).added == 1


def test_paths_that_cannot_be_read_give_one_warning_at_the_callers_line(ledger):
    with pytest.warns(UserWarning, match="nope: there is no such file.* 1 more") as caught:
        summary = ingest(ledger, [ledger.folder / "nope", ledger.folder / "other"])
    assert ([each.filename for each in caught], len(summary.errors)) == ([__file__], 2)
