"""`best`: the quickest implementations of an operation, at one shape or along one dimension."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import orjson
import polars as pl

from pipeline.catalogue.flags import UNCREDITED_FLAGS
from pipeline.catalogue.operations import operations
from pipeline.errors import UsageError
from pipeline.questions.best.estimates import Nearby, nearby
from pipeline.questions.best.finding import Matches, Search, undescribed
from pipeline.questions.best.ranking import (
    RATES,
    distinguishing_names,
    load_with_rates,
    ranked,
    short_text,
    unranked_counts,
)
from pipeline.questions.best.roofline import rooflines
from pipeline.questions.keys import work_field
from pipeline.questions.run_sources import RunSource
from pipeline.questions.runs import natural_order
from pipeline.questions.selection import value_of
from pipeline.records.frames import distinct
from pipeline.render import charts
from pipeline.render.answer import (
    BLANK,
    ROWS_SHOWN,
    Answer,
    Block,
    Cell,
    Chart,
    Figure,
    Link,
    Sheet,
    count,
    link_to_run,
    more,
)
from pipeline.render.charts import Axis
from pipeline.render.wording import counted, duration, shortened, three_digits, time_unit

_MOST_SHAPES = 8
_MOST_RUNS = 50_000
_RANKINGS_SHOWN = 4
_RANKED_SHOWN = 10
_SIZE = "size "  # the prefix of a column that holds a dimension
_POINTS_SHOWN = 100
_LONGEST_NAME = 60
_FRAME = (
    *("workload", "precision", "gpu", "timer", "rank", "collection", "implementation"),
    *("model", "sample_id", "settings", "latency_ns", "statistic", "cache", "tflops"),
    *("share_of_peak", "suspect", "flags", "origin", "run_digest", "ranking", "types"),
    *("launch", "scope", "framework", "framework_version", "runs", "gb_per_s", "share_of_roofline"),
)
_RUN_HEADINGS = (
    *(
        "Implementation",
        "Time",
        "TFLOPS",
        "GB/s",
        "Of peak",
        "Of roofline",
        "Unranked for",
        "Collection",
        "Run",
    ),
)
_SETTING = {"gpu_name": "GPU", "workload": "Work", "types": "Types", "method": "Method"}
col = pl.col


class Best(Answer):
    """What `best` returns. `frame` has a row for each implementation, best first.

    Suspect and unproven runs come last, and have no `rank`.
    """

    def __init__(self, source: RunSource, search: Search, along: str | None) -> None:
        found, self._search, self.question = Matches.of(source, search), search, str(search)
        sizes = (
            {name: work_field(name) for name in operations()[found.operation].dimensions}
            if found.operation
            else {}
        )
        wanted = [value.alias(_SIZE + name) for name, value in sizes.items()]
        wanted += [value_of(along).alias(_SIZE + along)] if along and along not in sizes else []
        timed = found.exact.filter(col("latency_ns").is_not_null()).head(_MOST_RUNS + 1)
        runs = load_with_rates(source, timed, *wanted, by_shape=bool(found.operation))
        shapes = runs.select(**{name: _SIZE + name for name in sizes}) if sizes else _parameters_of(runs)
        free = _varying(shapes)
        if not along and free.width == 1 and len(free) > _MOST_SHAPES and free.dtypes[0].is_numeric():
            along = free.columns[0]
        others = free.drop(along or "", strict=False)
        if len(runs) > _MOST_RUNS or (others.width and others.n_unique() > _MOST_SHAPES):
            raise _too_many(search, others)
        if along:
            runs = runs.with_columns(
                x=(shapes[along] if along in shapes else runs[_SIZE + along]).cast(pl.Float64, strict=False)
            )
            if len(runs) and not runs["x"].count():
                raise UsageError(
                    f"--along {along}: these runs have no such size. They differ in: "
                    f"{', '.join(free.columns) or 'none'}."
                )
        self._along, self._rows = along, ranked(runs)
        self._undescribed = undescribed(source, found.operation)
        self._nearby = (
            nearby(source, found)
            if self._rows.is_empty() and found.sizes
            else Nearby([], self._rows.with_columns(name=pl.lit("")), pl.DataFrame())
        )

    @property
    def frame(self) -> pl.DataFrame:
        return self.to_polars()

    @property
    def nearby(self) -> list[dict[str, int]]:
        """The nearest measured shapes, if no run has the one that was asked for."""
        return self._nearby.shapes

    def to_polars(self) -> pl.DataFrame:
        return _as_frame(self._rows)

    def fields(self) -> dict[str, Any]:
        near = {
            "nearby": self.nearby,
            "neighbours": _as_frame(self._nearby.neighbours),
            "estimates": self._nearby.estimates,
        }
        return {"question": self.question, "along": self._along, "rows": self.frame} | near

    @property
    def headline(self) -> str:
        if self._rows.is_empty():
            return f"No run is of {self.question}."
        return f"The best known times of {self.question}" + f", along {self._along}" * bool(self._along)

    @property
    def failures(self) -> list[str]:
        shapes = "; ".join(" ".join(f"{key}={value}" for key, value in each.items()) for each in self.nearby)
        return [
            f"no run is of {self.question}." + f" The nearest shapes are: {shapes}." * bool(shapes)
        ] * self._rows.is_empty()

    def blocks(self, everything: bool = False) -> list[Block]:
        of_runs = self._of_curves if self._along else self._of_rankings
        shown = self._of_neighbours if self._rows.is_empty() else of_runs
        left_out = [
            f"Left out: {counted(runs, 'run')} of {name} whose work is unclear. best --of {name} says why."
            for name, runs in self._undescribed.items()
        ]
        return [*shown(everything), left_out]

    def _of_rankings(self, everything: bool) -> Iterator[Block]:
        rankings = self._rows.partition_by("ranking")
        if len(rankings) > 1 and len(winners := self._winners):
            shown = winners if everything else winners.head(3 * ROWS_SHOWN)
            columns = {name: heading for name, heading in _SETTING.items() if winners[name].n_unique() > 1}
            about = shown.select(
                "rank", *(short_text(winners, name).fill_null("") for name in columns)
            ).rows()
            rows = [
                [*words[1:], *cells_of(row)[:-2]]
                for words, row in zip(about, shown.iter_rows(named=True), strict=True)
            ]
            yield Sheet(
                [*columns.values(), *_RUN_HEADINGS[:-2]], rows, "The quickest in each ranking"
            ).without_empty_columns()
            yield more(len(winners) - len(shown), "rankings")
        for own in rankings if everything else rankings[:_RANKINGS_SHOWN]:
            shown = own if everything else own.filter((col("rank") <= _RANKED_SHOWN).fill_null(True))
            first = own.row(0, named=True)
            title = ", ".join(
                filter(
                    None,
                    [first["workload"], first["types"], first["gpu_name"] or "unknown GPU", first["method"]],
                )
            )
            title += f" (the first {_RANKED_SHOWN} of {own['rank'].count():,})" * (len(shown) < len(own))
            rows = [[count(row["rank"]), *cells_of(row)] for row in shown.iter_rows(named=True)]
            yield Sheet(("#", *_RUN_HEADINGS), rows, title).without_empty_columns()
        if (hidden := len(rankings) - _RANKINGS_SHOWN) > 0 and not everything:
            unranked = unranked_counts(pl.concat(rankings[_RANKINGS_SHOWN:]))
            among = f", with {' and '.join(unranked)}" * bool(unranked)
            yield [
                f"And {hidden:,} more rankings{among}. --all lists them, and --gpu and --precision choose."
            ]

    @property
    def _winners(self) -> pl.DataFrame:
        """The quickest run of each ranking. Rankings of the same work and method are adjacent."""
        together = ["workload", "types", "method"]
        largest = -pl.len().over(together).cast(pl.Int64)
        return self._rows.filter(rank=1).sort(
            largest, natural_order(col("workload")), *together[1:], "latency_ns", nulls_last=True
        )

    @property
    def _usual_method(self) -> str:
        return str(self._rows["method"].mode().min())

    @cached_property
    def _curves(self) -> pl.DataFrame:
        """The points to plot along a dimension, each with the name of its `line`.

        If all runs share a GPU and type, each implementation has a line. Otherwise each GPU and type has one,
        of its best times.
        """
        rest = col("workload").str.replace_all(rf"(^| ){pl.escape_regex(str(self._along))}=\S+", "")
        sound = self._rows.filter(~col("unranked")).drop_nulls("x").with_columns(workload=rest)
        sound = sound.with_columns(pl.when(col("method") != self._usual_method).then("method"))
        by_code = self._search.implementations or sound.select("gpu_name", "types").n_unique() == 1
        line = (
            distinguishing_names(
                sound, [*_SETTING, *(("implementation", "framework_version", "settings") if by_code else ())]
            )
            if len(sound)
            else pl.lit("")
        )
        points = sound.with_columns(line=line).sort("latency_ns").unique(["line", "x"], keep="first")
        return points.sort(-pl.len().over("line").cast(pl.Int64), "line", "x")

    def _of_curves(self, everything: bool) -> Iterator[Block]:
        curves = self._curves
        lines = curves["line"].unique(maintain_order=True).to_list()
        shown = lines if everything else lines[: charts.MOST_LINES]
        times = {
            (row["line"], row["x"]): Figure(duration(row["latency_ns"]), row["latency_ns"])
            for row in curves.iter_rows(named=True)
        }
        xs = sorted({x for line, x in times if line in shown})
        listed = xs if everything else xs[:_POINTS_SHOWN]
        asked = {
            "operation": self._search.operation,
            "gpu": self._search.gpus,
            "precision": self._search.precision,
        }
        rows: list[list[Cell]] = [
            [
                Link(
                    f"{x:.15g}",
                    "best",
                    asked | {"where": {**self._search.where, str(self._along): f"{x:.15g}"}},
                ),
                *(times.get((line, x), BLANK) for line in shown),
            ]
            for x in listed
        ]
        yield Sheet(
            [str(self._along), *shown], rows, f"Unless a heading says otherwise: {self._usual_method}"
        )
        unranked = unranked_counts(self._rows)
        left_out = [f"Left out: {' and '.join(unranked)}."] * bool(unranked)
        yield [*more(len(lines) - len(shown), "lines"), *more(len(xs) - len(listed), "sizes"), *left_out]

    def _of_neighbours(self, everything: bool) -> Iterator[Block]:
        _, neighbours, estimates = self._nearby
        if len(estimates):
            rows: list[list[Cell]] = [
                [
                    *(each or "" for each in about),
                    Figure(f"about {duration(ns)}", ns),
                    *(Figure(f"{error:.0%}", error) for error in errors),
                    count(held),
                ]
                for *about, ns, median, worst, held in estimates.rows()
                for errors in [(median, worst)]
            ]
            headings = (
                *("Work", "Types", "GPU", "Method"),
                *("Estimate", "Typical error", "Worst error", "Shapes held out"),
            )
            yield Sheet(headings, rows, "Estimates, not measurements").without_empty_columns()
            yield [
                "An estimate is interpolated between the best times of the nearest shapes. "
                "Its errors are those of "
                "estimating each of them from the others. "
                "A size that fits a kernel's tiles badly can be slower still."
            ]
        if len(neighbours):
            shown = neighbours if everything else neighbours.head(ROWS_SHOWN)
            rows = [
                [row["workload"], row["name"], *cells_of(row)]
                for row in shown.with_columns(share_of_peak=None).iter_rows(named=True)
            ]
            yield Sheet(
                ("Shape", "Of", *_RUN_HEADINGS), rows, "The nearest shapes that were measured"
            ).without_empty_columns()
            yield more(len(neighbours) - len(shown), "neighbours")

    def charts(self) -> list[Chart]:
        if self._along:
            return self._curve_charts()
        several = self._rows["ranking"].n_unique() > 1
        dots = (self._winners if several else self._rows.drop_nulls("rank")).head(ROWS_SHOWN)
        if dots.is_empty():
            return []
        unit, scale = time_unit(dots.select(col("latency_ns").min()).item())
        names = distinguishing_names(
            dots,
            list(_SETTING)
            if several
            else ("implementation", "framework_version", "model", "sample_id", "collection", "settings"),
        )
        title = (
            "The quickest in each ranking" if several else "The quickest"
        ) + f" (the first {ROWS_SHOWN})" * (len(dots) == ROWS_SHOWN)
        return [
            charts.ranges(
                title, dots.select(name=names, x=col("latency_ns") / scale), Axis(f"Time ({unit})", zero=True)
            )
        ]

    def _curve_charts(self) -> list[Chart]:
        if (curves := self._curves.filter(col("x") > 0)).is_empty():
            return []
        x, (unit, scale) = (
            Axis(str(self._along), log=True),
            time_unit(curves.select(col("latency_ns").median()).item()),
        )
        found = [
            charts.lines(
                "Time",
                curves.select("x", "line", y=col("latency_ns") / scale),
                x,
                Axis(f"Time ({unit})", log=True),
            )
        ]
        for name, rate in (("tflops", "TFLOPS"), ("gb_per_s", "GB/s")):
            if len(found) == 1 and len(points := curves.select("x", "line", y=name).drop_nulls()):
                found.append(charts.lines("Rate", points, x, Axis(rate, zero=True)))
        return found + rooflines(curves) * (curves["gpu_name"].n_unique() == 1)


def _as_frame(rows: pl.DataFrame) -> pl.DataFrame:
    lacking = {name: None for name in ("rank", "ranking", "share_of_peak") if name not in rows}
    return rows.with_columns(
        **lacking,
        gpu="own_gpu" if "own_gpu" in rows else "gpu_name",
        precision=col("types").str.split(" ").list.first(),
    ).select(_FRAME)


def cells_of(row: dict[str, Any]) -> list[Cell]:
    """A run's cells, in the order of `_RUN_HEADINGS`."""

    def figure(name: str, text: Callable[[float], str]) -> Figure:
        return BLANK if row[name] is None else Figure(text(row[name]), row[name])

    return [
        shortened([implementation_name(row)], _LONGEST_NAME)[0],
        figure("latency_ns", duration),
        *(figure(name, three_digits) for name in RATES[:2]),
        *(figure(name, "{:.0%}".format) for name in ("share_of_peak", "share_of_roofline")),
        ", ".join(flag for flag in row["flags"] if flag in UNCREDITED_FLAGS),
        row["collection"],
        link_to_run(row["run_digest"][7:19], row["run_digest"]),
    ]


def implementation_name(row: dict[str, Any]) -> str:
    name, sample = row["implementation"] or "", None if row["sample_id"] is None else f"#{row['sample_id']}"
    gpu = f"(on {own})" if (own := row.get("own_gpu")) and own != row["gpu_name"] else None
    return " ".join(dict.fromkeys(filter(None, [name, row["model"], sample, row["settings"], gpu])))


def _parameters_of(runs: pl.DataFrame) -> pl.DataFrame:
    """The runs' parameters, with a column for each. A KernelBench problem has none."""
    texts, places = distinct(runs.select(pl.when(col("level").is_null()).then("parameters")), ["parameters"])
    found = pl.DataFrame(
        [orjson.loads(text or "{}") for text in texts.to_series()], infer_schema_length=None, strict=False
    )
    return found[places] if found.width else found


def _varying(shapes: pl.DataFrame) -> pl.DataFrame:
    """The distinct shapes, with only the dimensions in which they differ."""
    varying = shapes.select(each for each in shapes if each.n_unique() > 1)
    return varying.unique().sort(pl.all(), nulls_last=True) if varying.width else varying


def _too_many(search: Search, shapes: pl.DataFrame) -> UsageError:
    example = shapes.row(len(shapes) // 2, named=True) if len(shapes) else {}
    flags = [
        f"--where {key}={orjson.dumps(value).decode().strip(chr(34))}"
        for key, value in example.items()
        if value is not None
    ]
    return UsageError(
        f"{search} has too many shapes to list. Name one, as in: "
        f"{' '.join(flags or ['--gpu NAME', '--precision NAME'])}"
    )
