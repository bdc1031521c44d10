"""Ranks implementations by their median run, separately for each work, GPU and method."""

from collections.abc import Sequence

import polars as pl

from pipeline.catalogue import gpus
from pipeline.catalogue.flags import UNCREDITED_FLAGS
from pipeline.questions import keys
from pipeline.questions.keys import work_field
from pipeline.questions.run_sources import RunSource
from pipeline.questions.runs import has_flag, labels_of, load, sizes_text
from pipeline.records.frames import distinct
from pipeline.render.wording import MAKER

RATES = ("tflops", "gb_per_s", "share_of_roofline")
# Runs of the same work that agree in these columns are repeats of one implementation.
CODE = ("collection", "implementation", "framework_version", "model", "sample_id", "settings", "spelling")
col = pl.col


def load_with_rates(
    source: RunSource, runs: pl.LazyFrame, *more: pl.Expr, by_shape: bool = False
) -> pl.DataFrame:
    """As `runs.load`, plus the rates and `workload`, which describes the work in words.

    `unranked` marks the runs that get no rank: those that are suspect, and those whose work is unproven.

    With `by_shape`, work is identified by its dimensions alone, so a KernelBench problem that is a plain GEMM
    competes with other GEMMs.
    """
    unrounded = work_field("flops") / col("latency_ns") / 1e3  # the stored rate has three digits
    tflops = pl.when(col("tflops").is_not_null()).then(pl.coalesce(unrounded, "tflops"))
    own = (
        tflops.alias("tflops"),
        *RATES[1:],
        work_field("activation_dtype"),
        keys.shape().alias("shape"),
        sizes_text().alias("dimensions"),
    )
    if by_shape:  # skips the largest columns, which are then not needed
        runs = runs.with_columns(
            pl.lit(None, pl.String).alias(name) for name in ("external_id", "parameters", "workload_digest")
        )
    found = load(source, runs, *own, *more).with_columns(unranked=has_flag(*UNCREDITED_FLAGS))
    if by_shape:
        return found.with_columns(task="shape", workload="dimensions", problem_digest=pl.lit(None, pl.String))
    version = pl.when(col("level").is_not_null()).then(
        pl.format("(version {})", col("problem_digest").str.slice(7, 8).fill_null("unknown"))
    )
    named = pl.concat_str(
        labels_of(found.with_columns(model=pl.lit(None, pl.String))),
        version,
        separator=" ",
        ignore_nulls=True,
    )
    return found.with_columns(workload=pl.when(keys.is_catalogued()).then("dimensions").otherwise(named))


def unranked_counts(runs: pl.DataFrame) -> list[str]:
    """Such as `2 suspect` and `9 unproven`. A count of 0 is left out."""
    counts = runs.select(col("suspect").sum(), unproven=(col("unranked") & ~col("suspect")).sum())
    return [f"{number:,} {name}" for name, number in counts.row(0, named=True).items() if number]


def median_runs(runs: pl.DataFrame, *rivalry: str) -> pl.DataFrame:
    """The median run of each implementation's newest commit, within each group of the columns `rivalry`.

    An implementation's unranked runs get a median of their own.
    """
    same = pl.struct(*dict.fromkeys((*rivalry, *CODE)), "suspect", "unranked").hash()
    timed = runs.filter(col("latency_ns") > 0, ~col("failed")).with_columns(code=same)
    if timed["code"].is_unique().all():
        return timed.with_columns(runs=pl.lit(1, pl.UInt32))
    newest = timed.filter(col("commit").eq_missing(col("commit").last().over("code"))).sort(
        "latency_ns", "run_digest"
    )
    return newest.with_columns(runs=pl.len().over("code")).filter(
        pl.int_range(pl.len()).over("code") == col("runs") // 2
    )


def with_methods(runs: pl.DataFrame, *within: str) -> pl.DataFrame:
    """Adds `method`, a description of how each run was timed.

    A run whose method is partly unknown gets that of the largest group that it does not contradict, so that
    an unknown value never splits a ranking.
    """
    kinds, places = distinct(
        runs.select(*keys.METHOD, within=pl.struct(within).hash()), ["within", *keys.METHOD]
    )
    sizes, rows = dict(places.value_counts().rows()), kinds.select("within", *keys.METHOD).rows()
    groups: dict[int, list[list[str | None]]] = {}
    homes: dict[int, list[str | None]] = {}
    for place in sorted(range(len(rows)), key=lambda place: (-sizes[place], str(rows[place][1:]))):
        group, *method = rows[place]
        fitting = (
            each
            for each in groups.setdefault(group, [])
            if all(None in both or both[0] == both[1] for both in zip(each, method, strict=True))
        )
        if (home := next(fitting, None)) is None:
            groups[group].append(home := method)
        home[:] = [old or new for old, new in zip(home, method, strict=True)]
        homes[place] = home
    words = pl.Series([method_text(*homes[place]) for place in range(len(rows))], dtype=pl.String)
    return runs.with_columns(method=words.gather(places))


def method_text(timer: str | None, launch: str | None, cache: str | None, scope: str | None) -> str:
    parts = [timer or "unknown timer", launch, cache and f"{cache} cache", scope]
    return ", ".join(filter(None, parts))


def ranked(runs: pl.DataFrame) -> pl.DataFrame:
    """A row for each implementation, with the number of its `ranking` and its `rank` there.

    The largest ranking comes first, and within it the quickest implementation.
    """
    work = (*keys.WORK, "gpu_name")
    rows = median_runs(runs, *work, *keys.METHOD).with_columns(own_gpu="gpu_name")
    rows = with_methods(
        rows.with_columns(col("gpu_name").replace(_likeliest_gpus(rows["gpu_name"]))), *work
    ).sort("unranked", "latency_ns", "run_digest")
    group = (*work, "method")
    order = ["workload", "types", "gpu_name", "method"]
    return (
        rows.with_columns(
            rank=pl.when(~col("unranked")).then(pl.int_range(1, pl.len() + 1).over(group)),
            share_of_peak=col("tflops") / peaks_of(rows),
        )
        .sort(
            -pl.len().over(group).cast(pl.Int64),
            *order,
            "task",
            "problem_digest",
            nulls_last=True,
            maintain_order=True,
        )
        .with_columns(ranking=pl.struct(group).rle_id())
    )


def _likeliest_gpus(names: pl.Series) -> dict[str, str]:
    """Maps a name that fits several products, such as `H100`, to the one of those with the most runs."""
    held = [
        name
        for name, _ in sorted(names.drop_nulls().value_counts().rows(), key=lambda each: (-each[1], each[0]))
    ]
    exact = [name for name in held if len(gpus.resolve(name).products) == 1]
    return {
        name: next((each for each in exact if gpus.may_be_the_same(name, each)), name)
        for name in held
        if name not in exact
    }


def peaks_of(runs: pl.DataFrame) -> pl.Series:
    kinds, places = distinct(runs, ["gpu_name", "activation_dtype"])
    peaks = [
        gpu and gpus.resolve(gpu).peak(activation)
        for gpu, activation in kinds.select("gpu_name", "activation_dtype").rows()
    ]
    return pl.Series(peaks, dtype=pl.Float64).gather(places)


def distinguishing_names(runs: pl.DataFrame, columns: Sequence[str]) -> pl.Expr:
    """Names each run by as few of these columns as tell the runs apart."""
    chosen: list[str] = []
    for name in columns:
        if (name == "method" and runs[name].n_unique() > 1) or runs.select(*chosen, name).n_unique() > (
            runs.select(chosen).n_unique() if chosen else 1
        ):
            chosen.append(name)
    words = (short_text(runs, name) for name in chosen or columns[:1])
    return pl.concat_str(words, separator=" · ", ignore_nulls=True).replace("", "unknown")


def short_text(runs: pl.DataFrame, name: str) -> pl.Expr:
    """A column as text, leaving out a GPU's maker and the sizes that all the runs share."""
    if name != "workload":
        return col(name).cast(pl.String).str.replace(MAKER, "")
    shared = set.intersection(*(set(text.split()) for text in runs[name].drop_nulls().unique()))
    return (
        col(name)
        .str.split(" ")
        .list.filter(~pl.element().is_in(list(shared)))
        .list.join(" ")
        .replace("", None)
    )
