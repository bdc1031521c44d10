"""Imported copies of upstream's timings, which answers leave out.

KernelIndex gives each timing to the newest version of its problem, and dates it by its own pin. Beside the
run that names the module which was really timed, such a copy would pass for a newer measurement.
"""

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.store.columns import INPUTS
from pipeline.store.store import Store

_IMPORTING_FORMAT, _UPSTREAM = "kernelindex", "kernelbench"
_SAME_MEASUREMENT = ("external_id", "mean_ns", "min_ns", "max_ns", "std_ns", "samples")


def originals(store: Store) -> dict[str, str]:
    """Maps each copy's digest to its original's: the run that was built here, or else the first import."""
    listed = store.table_files.parts(INPUTS)
    inputs = (store.table_files.rows(INPUTS, part, ["format", "input_id", "collection"]) for part in listed)
    imported = [rows.filter(pc.equal(rows["format"], _IMPORTING_FORMAT)) for rows in inputs]
    if not any(map(len, imported)):
        return {}
    import polars as pl

    imports = pl.DataFrame(pa.concat_tables(imported))
    copies = (
        store.scan("runs", collections=set(imports["collection"]))
        .filter(pl.col("collection").is_in(set(imports["collection"])), source=_UPSTREAM)
        .drop_nulls(["external_id", "mean_ns"])
        .with_columns(imported=pl.col("input_id").is_in(set(imports["input_id"])))
        .with_columns(
            original=pl.col("run_digest")
            .sort_by("imported", "recorded_at", "run_digest")
            .first()
            .over(_SAME_MEASUREMENT)
        )
        .filter("imported", pl.col("run_digest") != pl.col("original"))
    )
    return dict(copies.select("run_digest", "original").collect().iter_rows())
