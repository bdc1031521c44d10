"""The Python API names an argument that has the wrong type."""

import numpy as np
import pytest

import pipeline

ROWS = [{"op": "gemm", "m": 64, "n": 64, "k": 64, "mean_ms": 0.5}]


@pytest.mark.parametrize(
    ("function", "leading", "named", "message"),
    [
        ("best", ["gemm"], {"where": "m=4096"}, "where must be a dict"),
        ("best", ["gemm"], {"gpu": 100}, "gpu must be text or a list of these, not 100"),
        ("best", ["gemm"], {"gpu": ["L4", 100]}, "gpu must be"),
        ("best", ["gemm"], {"snapshot": 1}, "snapshot must be text"),
        ("ingest", [ROWS], {"settings": "gpu=H100"}, "settings must be a dict"),
        ("ingest", [ROWS], {"replace": "no"}, "replace must be True or False"),
        ("ingest", [ROWS], {"workers": "2"}, "workers must be a whole number"),
        ("recorder", ["mine"], {"settings": "gpu=H100"}, "settings must be a dict"),
        ("query", [None], {}, "sql must be text, not None"),
        ("compare", ["mine", None], {}, "b must be text"),
        ("compare", ["a", "b"], {"statistic": "avg"}, "The choices are: mean, median, min"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(ledger, function, leading, named, message):
    with pytest.raises(pipeline.LedgerError, match=message):
        getattr(pipeline, function)(*leading, store=ledger.store, **named)
    assert not ledger.store.exists()


def test_numpy_values_and_generators_are_taken(ledger):
    pipeline.ingest(ROWS, store=ledger.store)
    best = pipeline.best("gemm", gpu=iter(()), where={"m": np.int64(64)}, store=ledger.store)
    assert len(best.frame) == len(pipeline.Ledger(ledger.store).runs(limit=np.int64(5)).to_polars()) == 1


def test_an_unknown_table_is_answered_with_the_operations_tables_too(ledger):
    with pytest.raises(pipeline.LedgerError, match=r"runs.* gemm, "):
        pipeline.table("gem", store=ledger.store)
