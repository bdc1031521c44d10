"""Gives each run of B its partner in A, and the speed-up between them. Every question pairs runs here."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from pipeline.errors import UsageError
from pipeline.questions import keys
from pipeline.questions.comparability import Judgement, judge
from pipeline.questions.runs import TIME_COLUMNS, Statistic
from pipeline.questions.sides import Side
from pipeline.questions.steps import Z_95
from pipeline.render.wording import choices

# If both sides have several runs with one key, they are paired by these numbers. If a side has only one, that
# one is the partner of all.
_NUMBERINGS = ("sample_id", "occurrence", "spelling")
_TO_PAIR = (
    *("row", "collection", "source", "level", "problem", "parameters"),
    *("settings", "implementation", "model", *keys.WORK, *_NUMBERINGS, "gpu_name"),
    *("family", *keys.METHOD, "suspect", "latency_ns", "framework", "benchmark"),
)
_OF_A_TIME = (
    *("latency_ns", "statistic", *TIME_COLUMNS.values(), "std_ns", "samples"),
    *("ci95_low_ns", "ci95_high_ns", "significant_digits", "failed"),
)
col = pl.col


@dataclass(frozen=True, eq=False)
class Pairs:
    a: Side
    b: Side
    frame: pl.DataFrame  # `pair`, `row_a`, `row_b`, `judgement`, and whether it `conflicts` or is `unlike`
    judgements: list[Judgement]
    # For A and for B, the rows that were left out because the side has a quicker kernel for their work.
    slower_kernels: tuple[pl.Series, pl.Series]

    def with_runs(self, frame: pl.DataFrame, *columns: str) -> pl.DataFrame:
        """Adds these columns of both runs, with `_a` and `_b` after their names."""
        sides = (self.a, "a"), (self.b, "b")
        return frame.with_columns(
            column.alias(f"{column.name}_{name}")
            for side, name in sides
            for column in side.at(frame[f"row_{name}"], *columns)
        )

    def judged(self, part: Callable[[Judgement], Any], dtype: Any) -> pl.Expr:
        """An expression for `part` of each pair's judgement, in a frame that has the column `judgement`."""
        return pl.lit(pl.Series(list(map(part, self.judgements)), dtype=dtype)).gather(col("judgement"))

    def tally(self, frame: pl.DataFrame, reasons: Callable[[Judgement], Iterable[str]]) -> dict[str, int]:
        """How many of these pairs give each reason, commonest first."""
        counts = Counter[str]()
        for place, count in (
            frame.drop_nulls("judgement").group_by("judgement", maintain_order=True).len().rows()
        ):
            counts.update(dict.fromkeys(reasons(self.judgements[place]), count))
        return dict(counts.most_common())

    def speedups(self, frame: pl.DataFrame, statistic: Statistic | None = None) -> pl.DataFrame:
        """A's time over B's, with its interval from noise and rounding, for each pair that has both.

        It uses `statistic` if both runs have it, and otherwise the headline statistic, mean or median that
        they share.
        """

        def both_have(name: str) -> pl.Expr:
            return pl.when((_time("a", pl.lit(name)) > 0) & (_time("b", pl.lit(name)) > 0)).then(pl.lit(name))

        same = pl.when(col("statistic_a") == col("statistic_b")).then("statistic_a")
        shared = pl.coalesce(
            *map(both_have, filter(None, [statistic])), same, both_have("mean"), both_have("median")
        )
        return (
            self.with_runs(frame.select("pair", "row_a", "row_b"), *_OF_A_TIME)
            .lazy()
            .filter(~col("failed_a"), ~col("failed_b"))
            .with_columns(shared=shared)
            .with_columns(*_with_range("a"), *_with_range("b"))
            .filter(col("a") > 0, col("b") > 0)
            .select(
                *("pair", "a", "b"),
                statistic=col("shared").fill_null("mixed"),
                ratio=col("a") / col("b"),
                low=col("low_a") / col("high_b"),
                high=col("high_a") / col("low_b"),
                noise_known=col("known_a") & col("known_b"),
            )
            .with_columns(tie=(col("low") <= 1) & (col("high") >= 1))
            .collect()
        )


def pair_up(
    a: Side,
    b: Side,
    *,
    across_gpus: bool = False,
    share: bool = False,
    key: Sequence[str] = (),
    prefer: Sequence[str] = (),
) -> Pairs:
    """Pairs the current runs of the two sides, by the columns `key` if those are given.

    A partner that agrees in the columns `prefer` is chosen first. With `share`, A is a baseline: each run of
    B gets the closest run of A, even an incomparable one, and a run of A may be used many times.
    """
    left, right = (side.runs(*dict.fromkeys((*_TO_PAIR, *key, *prefer))) for side in (a, b))
    key, by_speed = (list(key), False) if key else _key(a, b, left, right)
    kept = [_quickest(runs) if by_speed else runs for runs in (left, right)]
    slower_kernels = [
        runs.join(own, on="row", how="anti")["row"] for runs, own in zip((left, right), kept, strict=True)
    ]
    left, right = kept
    # A's runs of an older version of a problem can still be partners for B's runs of that version.
    earlier = (
        a.at(a.history, *left.columns).drop_nulls("problem_digest")
        if right["problem_digest"].count()
        else left.clear()
    )
    earlier = earlier.unique(["benchmark", "occurrence", "problem_digest"], keep="last").join(
        left, on="row", how="anti"
    )
    left = pl.concat([left.with_columns(is_earlier=False), earlier.with_columns(is_earlier=True)])
    left, right = _with_pairing_key(left, right, key, () if share else _NUMBERINGS)

    alike = [name for name in (*keys.WORK[1:], *keys.CONDITIONS) if not (across_gpus and name == "gpu_name")]
    exact = _options(left, right, ["key", *dict.fromkeys((*alike, *prefer))], ())
    loose = _options(left, right.join(exact, left_on="row", right_on="row_b", how="anti"), ["key"], prefer)
    options = pl.concat([exact, loose]).with_row_index("option")
    # Against a baseline, a message names the candidate's value first. Otherwise it names A's first.
    judged = (b, a, options.select(row_a="row_b", row_b="row_a")) if share else (a, b, options)
    places, judgements = judge(*judged, across_gpus=across_gpus)
    counts = pl.DataFrame(
        [(len(j.conflicts), len(j.doubts)) for j in judgements],
        {"conflicts": pl.Int64, "doubts": pl.Int64},
        orient="row",
    )
    options = options.with_columns(judgement=places).hstack(counts[places])
    chosen = _closest(options.filter(~col("is_earlier") | (col("conflicts") == 0)), share, by_speed)
    frame = (
        chosen.sort("row_b")
        .select("row_a", "row_b", "judgement", "unlike", col("conflicts") > 0)
        .with_row_index("pair")
    )
    return Pairs(a, b, frame, judgements, (slower_kernels[0], slower_kernels[1]))


def _key(a: Side, b: Side, left: pl.DataFrame, right: pl.DataFrame) -> tuple[list[str], bool]:
    """Returns the columns to pair by, and whether only each side's quickest kernels are to be paired."""
    models = _model_key(a, b, left, right)
    if is_lone_kernel(left) and is_lone_kernel(right) and left["problem"][0] != right["problem"][0]:
        return ["parameters", *models], False
    # Two formats do not state the same settings beside the work.
    key = ["task", *models, *["settings"] * (set(left["source"].unique()) == set(right["source"].unique()))]
    if not set(left["implementation"].unique()).isdisjoint(right["implementation"].unique()):
        return [
            *key,
            *["implementation"]
            * any(len(_with_several(runs, "implementation", "task")) for runs in (left, right)),
        ], False
    crowded = [
        (side, runs)
        for side, runs in ((a, left), (b, right))
        if len(_with_several(runs, "implementation", *keys.WORK, "gpu_name"))
    ]
    if own := [
        runs
        for side, runs in crowded
        if not (
            side.selector.collection in side.source.public
            and runs["framework"].count()
            and not runs["level"].count()
        )
    ]:
        # Each of the user's kernels in B is compared with the quickest public one in A.
        if len(own) == 1 and own[0] is right and len(crowded) == 2:
            return key, True
        collection = own[0]["collection"][0]
        options = choices(f"{collection}/{name}" for name in own[0]["implementation"].unique())
        raise UsageError(
            f"{collection} holds several implementations, and the other side has none of "
            f"their names. Name one of: {options}."
        )
    return key, bool(crowded)


def _quickest(runs: pl.DataFrame) -> pl.DataFrame:
    """Of a framework's kernels for one work and method, keeps the quickest that is not suspect."""
    rival = pl.struct(
        *keys.WORK, "gpu_name", *keys.METHOD, own=pl.when(col("framework").is_null()).then("row")
    ).hash()
    ranked = runs.select("row", "suspect", "latency_ns", rival=rival).sort(
        "suspect", "latency_ns", nulls_last=True
    )
    return runs.join(
        ranked.filter(col("rival").is_first_distinct()), on="row", how="semi", maintain_order="left"
    )


def _model_key(a: Side, b: Side, left: pl.DataFrame, right: pl.DataFrame) -> list[str]:
    """Pairs by `model` if the sides share models. Otherwise each side must have only one."""
    olds, news = (set(runs["model"].drop_nulls().unique()) for runs in (left, right))
    if olds & news and len(olds | news) > 1:
        return ["model"]
    require_one_model(a.text, left)
    require_one_model(b.text, right)
    return []


def require_one_model(text: str, runs: pl.DataFrame) -> None:
    named = runs.drop_nulls("model").group_by("task", "implementation", maintain_order=True)
    if len(several := named.agg(col("model").unique()).filter(col("model").list.len() > 1)):
        options = choices(f"{text}[model={model}]" for model in several["model"][0])
        raise UsageError(f"{text} holds several models. Name one of: {options}.")


def is_lone_kernel(runs: pl.DataFrame) -> bool:
    """Whether these runs are of one kernel that names no problem. Two such kernels pair by parameters."""
    names_no_problem = col("level").is_null() & col("problem").eq_missing(col("implementation"))
    return runs["implementation"].n_unique() == 1 and bool(runs.select(names_no_problem.all()).item())


def _with_several(runs: pl.DataFrame, column: str, *key: str) -> pl.Series:
    """The hashes of the keys that have several values in `column`."""
    found = runs.select(pl.struct(key).hash().alias("hash"), column)
    hashes = found.unique()["hash"] if runs[column].n_unique() > 1 else found["hash"].clear()
    return hashes.filter(hashes.is_duplicated())


def _with_pairing_key(
    left: pl.DataFrame, right: pl.DataFrame, key: list[str], numberings: Sequence[str]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Adds `key`: a hash of the key's columns, and of each numbering of which both sides have several."""
    whole = pl.struct(key).hash()
    slots = []
    for column in numberings:
        crowded = [
            _with_several(runs, column, *key, *["types"] * (column == "spelling")) for runs in (left, right)
        ]
        own = pl.struct(*key, "types").hash() if column == "spelling" else whole
        if all(map(len, crowded)):
            slots.append(
                pl.when(pl.all_horizontal(own.is_in(each.implode()) for each in crowded)).then(column)
            )
    slotted = pl.struct(whole.alias("key"), *slots).hash()
    return left.with_columns(key=slotted), right.with_columns(key=slotted)


def _options(left: pl.DataFrame, right: pl.DataFrame, on: list[str], prefer: Sequence[str]) -> pl.DataFrame:
    """Every possible pair that agrees in the columns `on`, with the columns that `_closest` sorts by."""

    def lean(runs: pl.DataFrame, name: str, *more: str) -> pl.DataFrame:
        numbers = (col(each).fill_null(0).alias(f"{each}_{name}") for each in _NUMBERINGS)
        agreed = (
            pl.struct(keys.CONDITIONS[1:]).alias(f"conditions_{name}")
            if len(on) == 1
            else pl.lit(0).alias(f"conditions_{name}")
        )
        own = (col(each).alias(f"{each}_{name}") for each in ("row", *prefer))
        return runs.select(pl.struct(on).hash().alias("on"), *own, *numbers, agreed, *more)

    joined = lean(left, "a", "is_earlier", "suspect", "latency_ns").join(lean(right, "b"), on="on")
    # An assumed type or timer forbids no pair, but is still the best guide to which one is meant.
    unlike = [
        col("conditions_a").struct.field(n) != col("conditions_b").struct.field(n)
        for n in keys.CONDITIONS[1:]
    ]
    return joined.select(
        *("row_a", "row_b", "is_earlier", "suspect", "latency_ns"),
        unlike=pl.any_horizontal(unlike).fill_null(False) if len(on) == 1 else False,
        mismatches=pl.sum_horizontal(
            pl.lit(0), *(col(f"{n}_a").ne_missing(col(f"{n}_b")) for n in prefer)
        ).cast(pl.Int64),
        respelled=col("spelling_a") != col("spelling_b"),
        **{f"apart_{n}": (col(f"{n}_a") - col(f"{n}_b")).abs() for n in _NUMBERINGS[:2]},
    )


def _closest(options: pl.DataFrame, share: bool, by_speed: bool) -> pl.DataFrame:
    """Chooses the closest run of A for each run of B. An incomparable pair is a last resort."""
    if options["row_b"].is_unique().all() and (share or not options["conflicts"].max()):
        return options
    speed = ["suspect", "latency_ns"] if by_speed else []
    order = (
        *("conflicts", "is_earlier", "unlike", "mismatches"),
        *(*speed, "respelled", "apart_sample_id", "apart_occurrence"),
    )
    ranked = options.sort(*order, "row_b", -col("row_a").cast(pl.Int64), nulls_last=True)
    first = ranked.filter(col("row_b").is_first_distinct())
    if share:
        return first
    chosen = [first.filter(conflicts=0)]
    while True:
        for row in ("row_b", "row_a"):
            ranked = ranked.join(chosen[-1], on=row, how="anti", maintain_order="left")
        if ranked.is_empty():
            return pl.concat(chosen)
        chosen.append(
            ranked.filter(col("row_b").is_first_distinct()).filter(col("row_a").is_first_distinct())
        )


def _time(side: str, statistic: pl.Expr) -> pl.Expr:
    others = (pl.when(statistic == name).then(f"{column}_{side}") for name, column in TIME_COLUMNS.items())
    return (
        pl.when(statistic.eq_missing(col(f"statistic_{side}")))
        .then(f"latency_ns_{side}")
        .otherwise(pl.coalesce(others))
    )


def _with_range(side: str) -> list[pl.Expr]:
    """One side's time, the two ends of its range, and whether it has a confidence interval."""
    own, low, high, std, samples, digits = (
        col(f"{name}_{side}")
        for name in ("statistic", "ci95_low_ns", "ci95_high_ns", "std_ns", "samples", "significant_digits")
    )
    statistic = pl.coalesce("shared", own)
    ns = _time(side, statistic)
    stated = statistic.eq_missing(own) & low.is_not_null() & high.is_not_null()
    half = pl.when((statistic == "mean") & (samples > 1)).then(Z_95 * std / samples.sqrt())
    bottom = pl.when(stated).then(pl.min_horizontal(low, ns)).otherwise(ns - half.fill_null(0))
    top = pl.when(stated).then(pl.max_horizontal(high, ns)).otherwise(ns + half.fill_null(0))
    return [
        ns.cast(pl.Float64).alias(side),
        (bottom - rounding_ns(ns, digits)).clip(lower_bound=1).alias(f"low_{side}"),
        (top + rounding_ns(ns, digits)).alias(f"high_{side}"),
        (stated | half.is_not_null()).alias(f"known_{side}"),
    ]


def rounding_ns(ns: pl.Expr, digits: pl.Expr) -> pl.Expr:
    """How far the true figure can lie from one that was rounded to this many significant digits."""
    length = (ns.cast(pl.Float64) + 0.5).log10().floor() + 1
    return (0.5 * pl.lit(10.0).pow(length - digits)).fill_null(0)
