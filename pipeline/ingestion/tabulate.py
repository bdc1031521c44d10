"""Builds identified entries, and lays them out as rows of the store's tables."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.records.builder import Builder
from pipeline.records.frames import distinct
from pipeline.records.observation import LABEL_PREFIX
from pipeline.store import derived
from pipeline.store.columns import MEASUREMENTS, REJECTS, RESOURCES, RUNS, SAMPLES
from pipeline.store.derived import as_arrow
from pipeline.store.receipts import Input
from pipeline.store.rows import Rows

_MEASUREMENT = pl.Struct(
    {"metric": pl.String, "statistic": pl.String, "unit": pl.String, "value": pl.Float64}
)
_REJECT = ("row", "position", "input_id", "input_digest", "origin", "collection")


def tabulate(
    sources: Sequence[Input], counts: Sequence[int], entries: pl.DataFrame, builder: Builder
) -> list[Rows]:
    """The rows of each source. The first `counts[0]` entries are those of the first, and so on."""
    named = [(source.id, source.digest, source.origin) for source in sources]
    of_inputs = pl.DataFrame(
        named, dict.fromkeys(("input_id", "input_digest", "origin"), pl.String), orient="row"
    )
    entries = entries.hstack(of_inputs[np.arange(len(sources)).repeat(counts)]).with_row_index("row")
    rejects = entries.filter(pl.col("reject").is_not_null()).select(*_REJECT, "message", reason="reject")
    entries = entries.filter(pl.col("reject").is_null()) if len(rejects) else entries
    built, resources = builder.build(entries)
    if built["fault"].count():
        invalid = built.filter(pl.col("fault").is_not_null())
        invalid = invalid.select(
            *_REJECT, message=pl.col("fault").str.head(1000), reason=pl.lit("invalid_record")
        )
        rejects, built = pl.concat([rejects, invalid]).sort("row"), built.filter(pl.col("fault").is_null())
    resources = resources.sort("owner", maintain_order=True)
    every, owners = as_arrow(RESOURCES, resources), resources["owner"].rle().struct.unnest()
    starts = pairwise([0, *owners["len"].cum_sum()])
    own = {owner: every[start:end] for owner, (start, end) in zip(owners["value"], starts, strict=True)}
    shared = own.pop(None, RESOURCES.empty)
    measured, sampled = _measurements(built), _samples(built)
    measurements = derived.with_standard_units(as_arrow(MEASUREMENTS, measured))
    runs = as_arrow(RUNS, derived.with_flags(_runs(built), measurements, measured["owner"]))
    samples, rejected = (
        as_arrow(SAMPLES, sampled),
        as_arrow(REJECTS, rejects.with_columns(pl.col("position").replace("", None))),
    )

    ends = np.cumsum([0, *counts])
    run_ends = built["row"].to_numpy().searchsorted(ends)
    evidence = built["evidence"]
    return [
        Rows(
            runs[first:last],
            *of_measurements,
            *of_samples,
            rejected[slice(*own_rejects)],
            own.get(source.collection, RESOURCES.empty),
            shared,
            evidence[first:last].drop_nulls().to_list() if evidence.count() else [],
        )
        for source, (first, last), of_measurements, of_samples, own_rejects in zip(
            sources,
            pairwise(run_ends.tolist()),
            _by_input(measurements, measured["owner"].to_numpy(), run_ends),
            _by_input(samples, sampled["owner"].to_numpy(), run_ends),
            pairwise(rejects["row"].to_numpy().searchsorted(ends).tolist()),
            strict=True,
        )
    ]


def _by_input(
    rows: pa.Table, owners: NDArray[np.uint32], run_ends: NDArray[np.int64]
) -> Iterator[tuple[pa.Table, pa.Array]]:
    """Each input's rows, and for each row the index of its run within that input."""
    for first_run, (start, end) in zip(
        run_ends.tolist(), pairwise(owners.searchsorted(run_ends).tolist()), strict=False
    ):
        yield rows[start:end], pa.array(owners[start:end] - first_run)


def _runs(built: pl.DataFrame) -> pl.DataFrame:
    def moment(text: pl.Expr) -> pl.Expr:
        return text.str.to_datetime("%Y-%m-%dT%H:%M:%S%.fZ", time_unit="us", time_zone="UTC")

    named = pl.col("labels").str.replace_all(rf'([{{,]"){LABEL_PREFIX}', "${1}")
    times, places = distinct(built, ["observed_at", "recorded_at"])
    times = times.select(moment(pl.col("observed_at")), moment(pl.coalesce("recorded_at", "observed_at")))
    return built.with_columns(
        *times[places],
        model=pl.coalesce("model", "author"),
        labels=named.str.json_decode(pl.Map(pl.String, pl.String)),
    )


def _measurements(built: pl.DataFrame) -> pl.DataFrame:
    listed = built.select("run_digest", "measurements").with_row_index("owner").drop_nulls()
    listed = listed.with_columns(pl.col("measurements").str.json_decode(pl.List(_MEASUREMENT)))
    return listed.explode("measurements", empty_as_null=False).unnest("measurements")


def _samples(built: pl.DataFrame) -> pl.DataFrame:
    listed = built.select("run_digest", time_ns="each").with_row_index("owner").drop_nulls()
    return listed.with_columns(number=pl.int_ranges(pl.col("time_ns").list.len())).explode(
        "number", "time_ns", empty_as_null=False
    )
