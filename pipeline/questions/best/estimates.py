"""For a shape that was never measured: the nearest measured shapes, and a time interpolated from theirs."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.questions.best.finding import Matches
from pipeline.questions.best.ranking import distinguishing_names, load_with_rates, median_runs, with_methods
from pipeline.questions.run_sources import RunSource

NEIGHBOURS = 5

_SHAPES_READ = 150
_MOST_RUNS = 60_000
_MOST_ESTIMATES = 30
_HELD_OUT = 20
_FEWEST_HELD_OUT = 3
_ESTIMATE: dict[str, Any] = {
    **dict.fromkeys(("workload", "precision", "gpu", "method"), pl.String),
    **dict.fromkeys(("estimate_ns", "median_error", "worst_error"), pl.Float64),
    "held_out": pl.Int64,
}
col = pl.col

Points = NDArray[np.float64]


class Nearby(NamedTuple):
    shapes: list[dict[str, int]]
    neighbours: pl.DataFrame  # the quickest run of each of those shapes that is not suspect
    estimates: pl.DataFrame


def nearby(source: RunSource, found: Matches) -> Nearby:
    """Finds the nearest measured shapes, and estimates a time.

    Distance is the sum of the sizes' log ratios.
    """
    names = {name: f"size {name}" for name in found.sizes}
    sizes = [value.alias(names[name]) for name, (value, _) in found.sizes.items()]
    offsets = [
        ((col(names[name]).abs() + 1) / (abs(wanted) + 1)).log() for name, (_, wanted) in found.sizes.items()
    ]
    distance, sound = (
        pl.sum_horizontal(each.abs() for each in offsets),
        found.runs.filter(col("latency_ns") > 0, ~col("suspect")),
    )
    shapes = (
        sound.group_by(sizes)
        .len()
        .drop_nulls()
        .collect(engine="streaming")
        .sort(distance, *names.values())
        .head(_SHAPES_READ)
    )
    nearest = [dict(zip(names, row[:-1], strict=True)) for row in shapes.head(NEIGHBOURS).rows()]
    shapes = shapes.filter(col("len").cum_sum() <= _MOST_RUNS).drop("len")
    within = (size.is_in(shapes[size.meta.output_name()].unique().to_list()) for size in sizes)
    runs = load_with_rates(
        source,
        sound.filter(
            *within,
            pl.struct(sizes).hash().is_in(shapes.select(pl.struct(pl.all()).hash()).to_series().implode()),
        ),
        *sizes,
        by_shape=bool(found.operation),
    )
    # The work's description, without the sizes that were asked for.
    rest = (
        col("workload")
        .str.replace_all(rf"(^| )({'|'.join(map(pl.escape_regex, names))})=\S+", "")
        .str.strip_chars()
    )
    runs = median_runs(
        runs.with_columns(rest=rest), "task", "types", "gpu_name", "timer", "launch", "cache", "scope"
    )
    curve = ["rest", "types", "gpu_name", "method"]
    best = (
        with_methods(runs, *curve[:3])
        .sort("latency_ns", "run_digest")
        .unique([*curve, *names.values()], keep="first")
        .sort(distance, "latency_ns")
    )
    rows = []
    if best.select(curve).n_unique() <= _MOST_ESTIMATES:
        for key, points in best.sort(curve, nulls_last=True, maintain_order=True).group_by(
            curve, maintain_order=True
        ):
            if estimate := _estimate(
                points.select(each.alias(str(n)) for n, each in enumerate(offsets)).to_numpy(),
                np.log(points["latency_ns"].to_numpy()),
            ):
                rows.append((*key, *estimate))
    neighbours = best.join(
        shapes.head(NEIGHBOURS), on=list(names.values()), how="semi", maintain_order="left"
    )
    neighbours = neighbours.with_columns(
        name=distinguishing_names(neighbours, curve[1:]) if len(neighbours) else pl.lit("")
    )
    return Nearby(nearest, neighbours, pl.DataFrame(rows, _ESTIMATE, orient="row"))


def _estimate(offsets: Points, log_times: Points) -> tuple[float, float, float, int] | None:
    """Returns the estimated time, its median and worst errors, and the number of points behind those.

    The errors come from leaving out each of the nearest points in turn, and estimating it from the others.
    """
    errors = []
    for place in range(min(len(offsets), _HELD_OUT)):
        others = np.arange(len(offsets)) != place
        if (guess := _interpolated(offsets[others] - offsets[place], log_times[others])) is not None:
            errors.append(abs(np.expm1(guess - log_times[place])))
    if len(errors) < _FEWEST_HELD_OUT or (guess := _interpolated(offsets, log_times)) is None:
        return None
    return float(np.exp(guess)), float(np.median(errors)), float(max(errors)), len(errors)


def _interpolated(offsets: Points, log_times: Points) -> float | None:
    """The log time at the origin, from a power law fitted with most weight on the nearest points.

    None unless points lie on both sides in every dimension, so it never extrapolates.
    """
    if not len(offsets) or (offsets.min(axis=0) > 0).any() or (offsets.max(axis=0) < 0).any():
        return None
    weights = 1 / np.maximum((offsets**2).sum(axis=1), 1e-9)
    terms = np.hstack([np.ones((len(offsets), 1)), offsets])
    return float(np.linalg.lstsq(terms * weights[:, None], log_times * weights, rcond=None)[0][0])
