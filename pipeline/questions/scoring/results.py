"""Each candidate's result: whether it is correct, and its speed-up over the baseline run that fits it."""

from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from pipeline.catalogue.flags import SUSPECT_FLAGS
from pipeline.errors import LedgerError, UsageError
from pipeline.gpu.findings import NO_CUSTOM_KERNEL
from pipeline.questions import keys
from pipeline.questions.pairs import Pairs
from pipeline.questions.run_sources import RunSource
from pipeline.questions.runs import flags_among, has_flag, load
from pipeline.questions.selection import resolve, values_of
from pipeline.questions.sides import Side
from pipeline.records.observation import Flag, Status, torch_baseline
from pipeline.render.wording import choices

EAGER = torch_baseline().name
# A run with one of these is not counted as correct in a ranking.
UNTRUSTED_FLAGS = (*SUSPECT_FLAGS, "unchecked")
NO_STRICT_CREDIT = (*UNTRUSTED_FLAGS, Flag.WORK_UNPROVEN.value, NO_CUSTOM_KERNEL)
# The name of each of `keys.CONDITIONS` in a message.
CONDITION_NAMES = dict(
    zip(
        keys.CONDITIONS,
        ("GPU", "precision", "pass or protocol", "timer", "launch", "cache state", "scope"),
        strict=True,
    )
)

_TEXTS = pl.List(pl.String)
_OF_A_BASELINE: dict[str, Any] = {
    **{"row_a": pl.UInt32, "judgement": pl.UInt32, "conflicts": pl.Boolean, "unlike": pl.Boolean},
    **dict.fromkeys(("a", "b", "ratio", "low", "high"), pl.Float64),
    **{"noise_known": pl.Boolean, "tie": pl.Boolean, "shared_statistic": pl.String, "baseline": pl.String},
    **dict.fromkeys(("baseline_flags", "reasons"), _TEXTS),
}
col = pl.col


class Baseline(NamedTuple):
    name: str  # COLLECTION/IMPLEMENTATION
    side: Side


def read_baseline(source: RunSource, text: str, mode: str | None, label: pl.Expr | None = None) -> Baseline:
    """Loads a baseline's timed runs. One run is kept for each value of `label`, such as each turn."""
    selector = resolve(source, text)
    name = selector.implementation or mode or EAGER
    if mode not in (None, name):
        raise UsageError(f"--baseline {text} and --mode {mode} name different baselines. Give one of them.")
    runs = read_runs(source, selector.rows(source).filter(implementation=name), label)
    if runs.is_empty():
        held = choices(values_of(selector.rows(source), col("implementation")), name)
        raise LedgerError(f'{text} has no runs of "{name}". The choices for --mode are: {held}.')
    return Baseline(f"{selector.collection}/{name}", timed_only(Side.of(source, selector, runs)))


def read_runs(source: RunSource, rows: pl.LazyFrame, label: pl.Expr | None = None) -> pl.DataFrame:
    """As `runs.load`, with each run's value of `label` in the column `turn`."""
    turn = pl.lit(None, pl.String) if label is None else label
    return load(source, rows, turn.alias("turn"), apart=col("turn"))


def timed_only(side: Side) -> Side:
    """Keeps only timed runs, so that a baseline that failed falls back to its previous time."""
    timed = side.at(side.history).filter(col("latency_ns") > 0)
    newest = timed.filter(pl.struct("benchmark", "occurrence").is_last_distinct()).select("row")
    return replace(side, history=timed["row"], current=newest)


def with_cases(runs: pl.DataFrame) -> pl.DataFrame:
    """Adds `conditions`, and `case`: a hash that is equal for samples of one problem measured in one way.

    A failed run often states no GPU or precision. It gets those of its file, or else of its problem's other
    runs.
    """
    of_kernel = ["line", "implementation", "model"]

    def stated(name: str) -> pl.Expr:
        # Every harness times the same thing of a KernelBench problem.
        value = pl.when(col("level").is_null()).then(name) if name == "family" else col(name)
        if runs[name].null_count() in (0, len(runs)):
            return value.alias(name)
        only = pl.when(value.drop_nulls().n_unique() == 1).then(value.drop_nulls().first())
        groups = (["input_id", *of_kernel], ["task", *of_kernel], of_kernel)
        return pl.coalesce(value, *(only.over(group) for group in groups)).alias(name)

    runs = runs.with_columns(conditions=pl.struct(map(stated, keys.CONDITIONS)))
    # Rows that share a key are further samples of a KernelBench problem, and otherwise separate problems.
    own = pl.when(col("level").is_null()).then(pl.struct("spelling", "occurrence").hash())
    runs = runs.with_columns(case=pl.struct("task", "conditions", *of_kernel, own=own).hash())
    return runs.filter(pl.struct("case", "sample_id", "occurrence").is_last_distinct())


def differing_conditions(runs: pl.DataFrame) -> list[str]:
    """Names the conditions in which the cases of one problem differ, such as `GPU`."""
    varies = (
        col("conditions").struct.field(name).n_unique().over("task").max() > 1 for name in keys.CONDITIONS
    )
    return [
        CONDITION_NAMES[name] for name, differs in runs.select(varies).row(0, named=True).items() if differs
    ]


def results_of(candidates: Side, paired: Pairs | None, *, force: bool = False) -> pl.DataFrame:
    """The candidates' runs, with the columns of `Pairs.speedups` for those that are scored, and:

    - `suspicions`: the flags that deny it strict credit.
    - `is_strict`: whether its speed-up counts in the strict score.
    - `not_scored`: why it has no speed-up although it did not fail.
    """
    runs = candidates.timeline
    runs = (
        runs.join(_against(paired, force), left_on="row", right_on="row_b", how="left", maintain_order="left")
        if paired
        else runs.with_columns(pl.lit(None, kind).alias(name) for name, kind in _OF_A_BASELINE.items())
    )
    is_scored = col("ratio").is_not_null()
    of_baseline = flags_among(SUSPECT_FLAGS, "baseline_flags").list.eval("baseline " + pl.element())
    obstacles = (
        pl.when(is_scored | col("failed"))
        .then(_texts())
        .when("conflicts")
        .then("reasons")
        .when(col("row_a").is_null())
        .then(_texts("the baseline has no time for this problem"))
        .otherwise(_texts("it was not timed"))
    )
    runs = runs.with_columns(
        suspicions=pl.concat_list(
            flags_among(NO_STRICT_CREDIT), pl.when(is_scored).then(of_baseline).otherwise(_texts())
        ),
        not_scored=obstacles if paired else _texts(),
        correct=~col("failed"),
        trusted=~col("failed") & ~has_flag(*UNTRUSTED_FLAGS),
        compiled=_compiled(candidates.source, runs),
    )
    return runs.with_columns(
        is_strict=is_scored & ~col("conflicts").fill_null(True) & (col("suspicions").list.len() == 0)
    )


def _texts(*items: str) -> pl.Expr:
    return pl.lit(list(items), _TEXTS)


def _against(paired: Pairs, force: bool) -> pl.DataFrame:
    speedups = paired.speedups(paired.frame.filter(~col("conflicts") | force)).rename(
        {"statistic": "shared_statistic"}
    )
    return (
        paired.with_runs(paired.frame, "collection", "implementation", "flags")
        .join(speedups, on="pair", how="left")
        .with_columns(
            baseline=pl.format("{}/{}", "collection_a", "implementation_a"),
            baseline_flags="flags_a",
            reasons=paired.judged(lambda each: list(each.reasons), _TEXTS),
        )
        .select("row_b", *_OF_A_BASELINE)
    )


def _compiled(source: RunSource, runs: pl.DataFrame) -> pl.Expr:
    """Whether each run compiled. A harness may report `compiled: false` for a run with another status."""
    compiles = col("status") != Status.COMPILE_ERROR
    if (others := runs.filter(col("failed") & compiles)).is_empty():
        return compiles
    failures = source.runs(others["collection"].unique().to_list()).filter(
        col("status").is_in(others["status"].unique().to_list())
    )
    stated = failures.filter(col("manifest").str.contains(r'"compiled":0[,}]')).select("run_digest")
    return compiles & ~col("run_digest").is_in(stated.collect().to_series().implode())


def tallies(results: pl.DataFrame, reasons: pl.Expr) -> dict[int, dict[str, int]]:
    """For each `entry`, how many results give each of a list of reasons, commonest first."""
    listed = results.select("entry", reason=reasons).explode("reason").drop_nulls()
    counts = (
        listed.group_by(pl.all(), maintain_order=True).len().sort("len", descending=True, maintain_order=True)
    )
    found: dict[int, dict[str, int]] = {}
    for entry, reason, number in counts.rows():
        found.setdefault(entry, {})[reason] = number
    return found


def entries_without_pairs(results: pl.DataFrame) -> dict[int, dict[str, int]]:
    """The entries that have no comparable pair, each with a count of its conflicts.

    The counts are empty for an entry that has no pair at all.
    """
    # A failed run often names no GPU, and so conflicts with nothing. Only timed runs count, if there are any.
    is_timed = col("latency_ns").is_not_null()
    telling = results.filter(is_timed | ~is_timed.any().over("entry"))
    refused = telling.filter(col("conflicts").fill_null(True).all().over("entry"))
    conflicts = tallies(refused, col("reasons"))
    return {entry: conflicts.get(entry, {}) for entry in refused["entry"].unique()}
