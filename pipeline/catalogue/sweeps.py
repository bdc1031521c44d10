"""Flags runs that look wrong only beside the other runs of their file."""

import polars as pl

from pipeline.catalogue.describing import flags_where
from pipeline.catalogue.work import WORK
from pipeline.records.observation import Flag

# A whole sweep is suspect if this many of its runs, and this share of them, take under a third of their
# bound. A smaller excess can have an innocent cause, such as a cache that is read twice.
_WILD_RUNS, _WILD_SHARE, _WILD_EXCESS = 10, 0.0005, 3
# A time was copied, and not measured, if one curve has it at this many sizes that span this factor. It must
# also be long, have many digits and be on no other curve, as a coarse clock repeats short times too.
_REPEATED_SIZES, _REPEATED_SPAN, _REPEATED_NS, _REPEATED_DIGITS = 4, 8, 50_000, 5
_OFF_CURVE = 3
_REPEATS_APART = 2

# One sweep is one implementation of one kind of work on one GPU, on one occasion.
_OF_A_SWEEP = (
    *("input", "implementation", "gpu", "observed_at", "commit", "branch", "model", "labels"),
    *(WORK + name for name in ("operation", "dtype", "activation_dtype", "weight_dtype", "kv_dtype")),
)
_POINT = {
    **{"row": pl.UInt32, "file": pl.UInt64, "sweep": pl.UInt64, "curve": pl.UInt64, "x": pl.Int64},
    **{"time": pl.Int64, "excess": pl.Float32},
}
col = pl.col


def points_of(described: pl.DataFrame, first_row: int = 0) -> pl.DataFrame:
    """The few columns that `findings` needs, for the timed runs of catalogue operations.

    `described` must have the column `input`, which identifies each run's file.
    """
    if "curve" not in described:
        return pl.DataFrame(schema=_POINT)
    sweep = pl.struct(*_OF_A_SWEEP, "kind").hash()
    return (
        described.lazy()
        .with_row_index("point", first_row)
        .filter(col("curve").is_not_null(), col("latency_ns") > 0, col("level").is_null(), col("x") > 0)
        .with_columns(sweep=sweep)
        .select(
            "sweep",
            "x",
            row="point",
            file=col("input").hash(),
            curve=pl.struct("sweep", "curve", f"{WORK}settings").hash(),
            time="latency_ns",
            excess=(col("bound_ns") / col("latency_ns")).fill_null(0).cast(pl.Float32),
        )
        .select(list(_POINT))
        .collect()
    )


def findings(points: pl.DataFrame) -> pl.DataFrame:
    """The `row` of each run that gets flags here, with those flags as `findings`."""
    if len(points) < 2:
        return pl.DataFrame(schema={"row": pl.UInt32, "findings": pl.String})
    time, wild = col("time"), (col("excess") > _WILD_EXCESS).sum().over("sweep")
    is_stand_in = pl.all_horizontal(
        col("curve").n_unique() == 1,
        col("x").n_unique() >= _REPEATED_SIZES,
        col("x").max() >= _REPEATED_SPAN * col("x").min(),
    )
    digits = time.cast(pl.String).str.strip_chars_end("0").str.len_bytes()
    repeated = (
        points.lazy().filter(time >= _REPEATED_NS).filter(pl.len().over("curve", "time") >= _REPEATED_SIZES)
    )
    stand_ins = (
        points.lazy()
        .join(repeated.filter(digits >= _REPEATED_DIGITS), on=["file", "time"], how="semi")
        .filter(is_stand_in.over("file", "time"))
        .select("row", is_repeated=True)
    )

    def beside(step: int) -> pl.Expr:
        return pl.when(col("curve").shift(step) == col("curve")).then(col("least").shift(step))

    before, after = beside(1), beside(-1)
    sizes = (
        points.lazy()
        .group_by("curve", "x")
        .agg(least=time.min(), most=time.max())
        .sort("curve", "x")
        .with_columns(before=before, after=after)
    )
    conditions = {
        Flag.SUSPECT_SWEEP: (col("excess") <= 1)
        & (wild >= _WILD_RUNS)
        & (wild >= _WILD_SHARE * pl.len().over("sweep")),
        Flag.REPEATED_TIME: col("is_repeated"),
        Flag.OFF_CURVE: ((time > _OFF_CURVE * col("before")) & (time > _OFF_CURVE * col("after")))
        | ((time * _OFF_CURVE < col("before")) & (time * _OFF_CURVE < col("after"))),
        Flag.REPEATS_APART: col("most") > _REPEATS_APART * col("least"),
    }
    return (
        points.lazy()
        .join(sizes, on=["curve", "x"])
        .join(stand_ins, on="row", how="left")
        .select("row", findings=flags_where(conditions))
        .filter(col("findings") != "")
        .collect()
    )


def with_findings(described: pl.DataFrame, found: pl.DataFrame, first_row: int = 0) -> pl.DataFrame:
    """Appends the flags in `found` to `doubts`. `first_row` is the number of this frame's first row."""
    own = found.filter(col("row").is_between(first_row, first_row + len(described), closed="left"))
    if own.is_empty():
        return described
    rows, doubts = own["row"] - first_row, described["doubts"]
    return described.with_columns(doubts.clone().scatter(rows, doubts.gather(rows) + " " + own["findings"]))
