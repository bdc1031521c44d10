"""Groups candidates into the entries of a leaderboard, and ranks the entries of each level."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf
from typing import Literal

import polars as pl

from pipeline.errors import LedgerError, UsageError
from pipeline.questions import keys
from pipeline.questions.comparability import commonest, older_problem_advice
from pipeline.questions.pairs import Pairs, pair_up
from pipeline.questions.run_sources import RunSource
from pipeline.questions.scoring.problems import Over, denominator_of, with_problem_sets
from pipeline.questions.scoring.results import (
    EAGER,
    entries_without_pairs,
    read_baseline,
    read_runs,
    results_of,
    timed_only,
    with_cases,
)
from pipeline.questions.scoring.standings import (
    THRESHOLDS,
    Standing,
    bootstrap_geomeans,
    standings,
    with_first_samples,
)
from pipeline.questions.scoring.uncertainty import mcnemar
from pipeline.questions.selection import Selector, resolve, value_of
from pipeline.questions.sides import Side, ambiguous_newest, current_runs, with_occurrences
from pipeline.records.observation import BUILT_IN, LABEL_PREFIX
from pipeline.render.wording import choices, counted

Rank = Literal["correct", "fast"]

col = pl.col
_CANDIDATE = col("level").is_not_null() & col("role").ne_missing("baseline")
# A generated kernel has a model or a sample number. A kernel file that was timed by itself has neither.
GENERATED = _CANDIDATE & (col("model").is_not_null() | col("sample_id").is_not_null())
_BY_LABEL = "To rank each value of a label, pass --by LABEL."


@dataclass(frozen=True)
class RankingOptions:
    by: str
    over: Over | None
    rank: Rank
    p: float  # the threshold that tables show, and that `fast` ranks by
    seed: int

    def __post_init__(self) -> None:
        if not 0 <= self.p < inf:
            raise UsageError(f"p must be a speed-up of 0 or more, such as 1.5, not {self.p}.")
        if self.seed < 0:
            raise UsageError(f"the seed must be 0 or more, not {self.seed}.")

    @property
    def label(self) -> str | None:
        """The label of `--by`. A model gets a row for each of its values."""
        return None if self.by == "model" else self.by.removeprefix(LABEL_PREFIX)


@dataclass
class Ranking:
    rows: list[Standing] = field(default_factory=list)  # by problem set, and best first within one
    denominators: dict[str, str] = field(default_factory=dict)  # by problem set, in words
    remarks: list[str] = field(default_factory=list)


def rank_models(
    source: RunSource,
    selectors: Sequence[str],
    baseline: str | None,
    mode: str | None,
    chosen: RankingOptions,
) -> Ranking:
    label = (
        value_of(chosen.label if chosen.label in BUILT_IN else LABEL_PREFIX + chosen.label)
        if chosen.label
        else None
    )
    ranking = Ranking()
    candidates = _candidates(source, selectors, chosen.label, label, ranking.remarks)
    if baseline is None:
        name, paired = None, _with_own_baselines(candidates, mode or EAGER, label)
    else:
        name, side = read_baseline(source, baseline, mode, label)
        paired = pair_up(side, candidates, share=True, key=["task"], prefer=["turn", "model"])
    results = with_first_samples(_with_entries(with_problem_sets(source, results_of(candidates, paired))))
    results = results.with_columns(problem_key="task")
    baselines = with_problem_sets(source, paired.a.runs()) if paired else None
    holders = set() if baselines is None else set(baselines["collection"])
    for (problem_set,), rivals in results.sort("problem_set", maintain_order=True).group_by(
        "problem_set", maintain_order=True
    ):
        problems = denominator_of(rivals, baselines, chosen.over)
        entries = rivals.group_by("entry").agg(
            col("name", "level", "turn", "variant").first(), col("collection").unique().sort()
        )
        refused = entries_without_pairs(rivals)
        found = standings(
            problems.results,
            dict.fromkeys(entries["entry"], problems.count),
            refused,
            sorted({*THRESHOLDS, float(chosen.p)}),
        )
        for entry, model, level, turn, variant, collections in entries.rows():
            row = found[entry]
            own = name or ", ".join(f"{each}/{mode or EAGER}" for each in collections if each in holders)
            row.model, row.level, row.problem_set = model, level, problem_set
            row.label, row.variant, row.collections = turn, variant, collections
            row.baseline, row.no_speed = (
                (None, _no_speed(own, mode or EAGER, refused[entry])) if entry in refused else (own, None)
            )
        order = problems.results.sort("problem_id", "problem")["task"].unique(maintain_order=True).to_list()
        bootstrap_geomeans(list(found.values()), order, chosen.seed)
        ranking.rows += _in_order(list(found.values()), chosen)
        ranking.denominators[problem_set] = problems.basis
        outside = rivals["task"].n_unique() - problems.results["task"].n_unique()
        if outside and chosen.over is None:
            ranking.remarks.append(
                f"Left out: {counted(outside, 'problem')} of {problem_set} outside the configured subset."
            )
        versions = rivals.group_by("task").agg(col("problem_digest").drop_nulls().n_unique() > 1)
        if changed := versions["problem_digest"].sum():
            ranking.remarks.append(
                f"{problem_set}: the models were given different versions of {changed:,} of the problems."
            )
    if chosen.rank == "fast" and not any(row.speeds for row in ranking.rows):
        raise UsageError(f"--rank fast needs speeds, and no row has any: {ranking.rows[0].no_speed}.")
    if samples := sorted(
        {row.model for row in ranking.rows if source.samples.keys() >= set(row.collections)}
    ):
        ranking.remarks.append(f"Sample data that came with Kernel Ledger: {', '.join(samples)}.")
    ranking.remarks[:0] = older_problem_advice(paired.a, paired.b) if paired else []
    return ranking


def _candidates(
    source: RunSource, selectors: Sequence[str], name: str | None, label: pl.Expr | None, notes: list[str]
) -> Side:
    """The runs that `selectors` name, or else all generated kernels. Adds to `notes` what is left out."""
    read = [_named(source, text, label) for text in selectors]
    read = read or [
        (Selector("", ""), read_runs(source, source.runs(tables=["kernelbench"]).filter(GENERATED), label))
    ]
    labelled = [(selector, runs.drop_nulls("turn") if name else runs) for selector, runs in read]
    if unlabelled := sum(len(runs) for _, runs in read) - sum(len(runs) for _, runs in labelled):
        if not any(len(runs) for _, runs in labelled):
            held = {
                "model",
                *(
                    key
                    for _, runs in read
                    for key in runs["labels"].explode().struct.field("key").drop_nulls()
                ),
            }
            held |= {key for _, runs in read for key in BUILT_IN if runs[key].count()}
            raise LedgerError(
                f'no candidate has the label "{name}". The choices for --by are: {choices(held)}.'
            )
        notes.append(f"Left out: {counted(unlabelled, 'run')} with no {name}.")
    sides = []
    for selector, runs in labelled:
        unclear = (
            ambiguous_newest(runs := _numbered(runs), runs)
            if not (selector.previous or runs.is_empty())
            else {}
        )
        for message in unclear.values():
            if selectors:
                raise UsageError(f"{message} {_BY_LABEL}")
            notes.append(f"Left out: {message} {_BY_LABEL}")
        if len(runs := runs.filter(~col("collection").is_in(list(unclear)))):
            sides.append(Side.of(source, selector, _numbered(runs)))
    if not sides:
        raise LedgerError(
            " ".join(notes)
            or "the store holds no generated kernels. Ingest a KernelBench run, or name a collection."
        )
    return sides[0].with_only(
        with_cases(pl.concat(side.runs() for side in sides).unique("run_digest", maintain_order=True))
    )


def _numbered(runs: pl.DataFrame) -> pl.DataFrame:
    return with_occurrences(runs.drop("row").with_row_index("row"))


def _named(source: RunSource, text: str, label: pl.Expr | None) -> tuple[Selector, pl.DataFrame]:
    selector = resolve(source, text)
    wanted = _CANDIDATE if selector.implementation is None else col("level").is_not_null()
    if (runs := read_runs(source, selector.rows(source).filter(wanted), label)).is_empty():
        raise LedgerError(
            f"{text} holds no candidates for KernelBench's problems. For other kernels, use kledger score or "
            "kledger compare."
        )
    return selector, runs


def _with_own_baselines(candidates: Side, mode: str, label: pl.Expr | None) -> Pairs | None:
    source, own = candidates.source, candidates.timeline
    rows = source.runs(own["collection"].unique().to_list()).filter(
        col("level").is_not_null(), implementation=mode
    )
    runs = read_runs(source, rows, label).join(own, on="run_digest", how="anti", maintain_order="left")
    if runs.is_empty():
        return None
    runs = _numbered(runs)
    side = timed_only(Side(source, candidates.selector, runs, runs["row"], current_runs(runs)))
    return pair_up(side, candidates, share=True, key=["task", "collection"], prefer=["turn", "model"])


def _with_entries(results: pl.DataFrame) -> pl.DataFrame:
    """Adds `name`, `entry` and `variant`.

    A model is one entry. If it has several results for one problem, as from two GPUs, each `variant` is an
    entry.
    """
    model, origin = ["problem_set", "name", "turn"], ["collection", "implementation"]

    def has_rivals(*group: str) -> pl.Expr:
        return (col("case").n_unique() > col("task").n_unique()).over(group)

    results = results.with_columns(name=pl.coalesce("model", "implementation", "collection"))
    by_origin, by_conditions = has_rivals(*model), has_rivals(*model, *origin)
    part = pl.struct(
        pl.when(by_origin).then(pl.struct(origin)), pl.when(by_conditions).then("conditions").alias("how")
    )
    results = results.with_columns(entry=pl.struct(*model, part=part).hash().rank("dense").cast(pl.Int64))
    traits = [*origin, *keys.CONDITIONS]
    entries = (
        results.select("entry", *model, *origin, col("conditions").struct.unnest())
        .group_by("entry")
        .agg(col(model).first(), col(traits).drop_nulls().first())
    )
    telling = pl.concat_list(pl.when(col(name).n_unique().over(model) > 1).then(name) for name in traits)
    words = telling.list.drop_nulls().list.unique(maintain_order=True).list.join(", ")
    variant = pl.when(pl.len().over(model) > 1).then(words.replace("", "unknown conditions"))
    return results.join(entries.select("entry", variant=variant), on="entry", maintain_order="left")


def _no_speed(baseline: str, mode: str, conflicts: dict[str, int]) -> str:
    if not baseline:
        return f"no baseline is named, and no {mode} runs came with it"
    return (
        f"{baseline} does not fit: {commonest(conflicts)}"
        if conflicts
        else f"{baseline} has none of its problems"
    )


def number_in(label: str | None) -> float | None:
    return float(label) if label and re.fullmatch(r"-?[0-9]{1,15}(\.[0-9]+)?", label) else None


def _in_order(rows: list[Standing], chosen: RankingOptions) -> list[Standing]:
    """Sorts the rows best first, and fills in `against_next` and `correct_so_far`."""

    def fast(row: Standing) -> set[int]:
        return row.strict.beating(chosen.p) if row.strict else set()

    def place(row: Standing) -> tuple[object, ...]:
        merits = -row.trusted, -len(fast(row)) if row.strict else 1
        return (
            *(merits[::-1] if chosen.rank == "fast" else merits),
            row.name,
            number_in(row.label) or 0,
            row.label or "",
        )

    # A later turn often leaves out what an earlier one solved, so progress counts all turns so far.
    if all(number_in(row.label) is not None for row in rows):
        so_far: dict[str, set[int]] = {}
        for row in sorted(rows, key=lambda row: number_in(row.label) or 0):
            so_far[row.name] = so_far.get(row.name, set()) | row.solved
            row.correct_so_far = len(so_far[row.name])
    rows = sorted(rows, key=place)
    for row, following in pairwise(rows):
        if chosen.rank == "correct":
            row.against_next = mcnemar(row.solved, following.solved)
        elif following.strict:
            row.against_next = mcnemar(fast(row), fast(following))
    return rows
