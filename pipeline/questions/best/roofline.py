"""The roofline chart: each run's rate against its arithmetic intensity, under the limits of its GPU."""

import polars as pl

from pipeline.catalogue import gpus
from pipeline.render import charts
from pipeline.render.answer import Chart
from pipeline.render.charts import Axis

_MOST_CHARTS = 2
_MOST_POINTS = 600
_ROOF = "Roofline"
col = pl.col


def rooflines(runs: pl.DataFrame) -> list[Chart]:
    """A chart for each of the commonest GPUs and types. The column `line` chooses a run's colour."""
    points = runs.filter(col("tflops") > 0, col("gb_per_s") > 0).drop_nulls(["gpu_name", "activation_dtype"])
    groups = points.with_columns(x=1000 * col("tflops") / col("gb_per_s"), y="tflops").partition_by(
        "gpu_name", "activation_dtype"
    )
    found = []
    for own in sorted(groups, key=len, reverse=True)[:_MOST_CHARTS]:
        name, activation = own.select("gpu_name", "activation_dtype").row(0)
        peak, bandwidth = gpus.resolve(name).peak(activation), gpus.resolve(name).memory_bandwidth
        if peak and bandwidth:
            ridge = peak * 1e12 / bandwidth
            xs = [min(ridge, *own["x"]) / 2, ridge, max(ridge, *own["x"]) * 2]
            roof = pl.DataFrame({"x": xs, "y": [min(peak, peak * x / ridge) for x in xs], "line": _ROOF})
            shown = own.gather_every(-(-len(own) // _MOST_POINTS)).select(roof.columns)
            title = f"Roofline of {name} in {activation}" + f" ({len(shown):,} of {len(own):,} runs)" * (
                len(shown) < len(own)
            )
            found.append(
                charts.lines(
                    title,
                    pl.concat([roof, shown]),
                    Axis("FLOPs a byte", log=True),
                    Axis("TFLOPS", log=True),
                    joined=_ROOF,
                )
            )
    return found
