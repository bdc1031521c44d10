import duckdb
import polars as pl
import pyarrow.dataset
import pytest

import pipeline
from pipeline.store.columns import TABLES
from tests.support.results import baseline, files_below


def test_duckdb_polars_and_pyarrow_read_every_table_as_it_is(ledger):
    ledger.ingest(*(ledger.write(f"{host}/baseline_time_torch.json", baseline()) for host in "abc"))
    for name, table in TABLES.items():
        folder = ledger.store / "tables" / name
        glob = f"{folder}/**/*.parquet"
        frames = [
            pl.DataFrame(duckdb.connect().sql(f"FROM '{glob}'")),
            pl.read_parquet(glob),
            pl.from_arrow(pyarrow.dataset.dataset(folder).to_table()),
        ]
        assert {len(frame) for frame in frames} == {len(ledger.table(name))}
        assert {tuple(frame.columns) for frame in frames} == {tuple(table.schema.names)}
    schema = pl.read_parquet(ledger.store / "tables/runs/**/*.parquet").schema
    assert (schema["latency_ns"], schema["flags"]) == (pl.Int64, pl.List(pl.String))
    assert schema["observed_at"].time_zone == "UTC"


def test_a_newer_format_is_refused_by_name_and_left_alone(ledger):
    file = ledger.write("a/baseline_time_torch.json", baseline())
    ledger.ingest(file)
    (ledger.store / "raw/format.json").write_text('{"format": 99}')
    before = files_below(ledger.store)
    for command in (["ingest", file], ["rebuild"], ["verify"], ["show", "a"], ["ingest", file, "--dry-run"]):
        result = ledger.cli(*command)
        assert result.status == 1
        assert "store format 99" in result.err
    assert files_below(ledger.store) == before


def test_reading_a_store_that_is_not_there_makes_none(ledger):
    with pytest.raises(pipeline.LedgerError, match="no store at"):
        pipeline.table(store=ledger.store)
    assert not ledger.store.exists()


def test_an_unknown_table_is_answered_with_the_known_ones(ledger):
    ledger.ingest(ledger.write("a/baseline_time_torch.json", baseline()))
    with pytest.raises(pipeline.LedgerError, match="tuning_picks"):
        ledger.table("run")


def test_a_file_in_the_stores_place_is_one_clear_line(ledger):
    ledger.store.write_text("notes")
    result = ledger.cli("ingest", ledger.write("a/baseline_time_torch.json", baseline()))
    assert (result.status, result.err.count("\n"), ledger.store.read_text()) == (1, 1, "notes")


def test_a_folder_with_other_files_in_the_stores_places_is_not_adopted(ledger):
    paper = ledger.write("store/tables/results.parquet", "a user's own")
    result = ledger.cli("ingest", ledger.write("a/baseline_time_torch.json", baseline()))
    assert (result.status, "is not a store" in result.err) == (1, True)
    assert files_below(ledger.store) == {"tables/results.parquet": paper.read_bytes()}
