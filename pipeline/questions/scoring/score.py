"""`score`: KernelBench's metrics for one collection of candidates. Only comparable pairs get a speed-up."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import polars as pl

from pipeline.errors import LedgerError, UsageError
from pipeline.questions import keys
from pipeline.questions.comparability import PERMANENT_DOUBTS, commonest, older_problem_advice
from pipeline.questions.names import names_of
from pipeline.questions.pairs import Pairs, is_lone_kernel, pair_up, require_one_model
from pipeline.questions.run_sources import RunSource
from pipeline.questions.runs import as_json, in_reading_order
from pipeline.questions.scoring.problems import denominator_of, with_problem_sets
from pipeline.questions.scoring.results import (
    Baseline,
    differing_conditions,
    entries_without_pairs,
    read_baseline,
    read_runs,
    results_of,
    with_cases,
)
from pipeline.questions.scoring.standings import THRESHOLDS, Speeds, standings, with_first_samples
from pipeline.questions.selection import resolve, values_of
from pipeline.questions.sides import Side
from pipeline.render import charts
from pipeline.render.answer import BLANK, Answer, Block, Cell, Chart, Figure, Sheet, link_to_run, more
from pipeline.render.charts import Axis
from pipeline.render.wording import choices, counted, duration, ratio

FAST_P_AXES = (
    Axis("Speed-up p", log=True),
    Axis("Correct and over p times as fast", format=".0%", zero=True),
)

_EVALUATION_FORMAT = "kernelbench-eval"
_SUSPECTS_SHOWN = 10
_UNSCORED_SHOWN = 100
col = pl.col


class SpeedScores(NamedTuple):
    fast_p: dict[float, float]
    geomean_speedup: float | None


class Score(Answer):
    """What `score` returns. Rates are shares of `problems`."""

    def __init__(
        self,
        source: RunSource,
        collection: str,
        baseline: str | None,
        mode: str | None,
        over: Literal["attempted", "level"] | None,
        force: bool,
    ) -> None:
        if baseline is None and (mode or force):
            raise UsageError(f"{'--mode' if mode else '--force'} needs --baseline COLLECTION.")
        candidates = _candidates(source, collection)
        reference = None if baseline is None else read_baseline(source, baseline, mode)
        self.collection, self.baseline = collection, reference and reference.name
        candidates, self._paired = _paired(candidates, reference)
        offered = with_problem_sets(source, results_of(candidates, self._paired, force=force))
        offered = offered.with_columns(entry=0, problem_key="case")
        kept = _worth_scoring(offered) if reference and not force else offered
        baselines = with_problem_sets(source, self._paired.a.runs()) if self._paired else None
        self.problems, self.denominator, inside = _denominator(with_first_samples(kept), baselines, over)
        if reference and self._paired and not force:
            _require_a_pair(inside.filter("is_first"), self._paired, collection, reference.name)
        self._row = standings(inside, {0: self.problems}, {} if reference else {0: None}, THRESHOLDS)[0]
        self._firsts = in_reading_order(inside.filter("is_first"))
        self._left_out = list(_left_out(offered, kept, inside))
        self._shared_keys = len(inside.filter(col("occurrence") > 0))
        self._theirs = None  # KernelBench's own script counts the level's problems that have a baseline
        if baselines is not None and _EVALUATION_FORMAT in kept["source"]:
            theirs = baselines.join(kept, on="problem_set", how="semi")["task"].n_unique()
            self._theirs = None if theirs == self.problems else theirs

    @property
    def speeds(self) -> SpeedScores | None:
        return _speed_scores(self._row.speeds)

    @property
    def strict(self) -> SpeedScores | None:
        return _speed_scores(self._row.strict)

    @cached_property
    def advice(self) -> list[str]:
        advice = older_problem_advice(self._paired.a, self._paired.b) if self._paired else []
        if self._shared_keys:
            what = "more samples of their problems" if self._row.repeats else "problems of their own"
            advice.append(
                f"Rows of one file share a key, and {self._shared_keys:,} beyond the first of each count "
                f"as {what}. "
                "kledger inspect shows what may tell them apart."
            )
        return advice

    def _judged(self, name: str) -> pl.Expr:
        return (
            self._paired.judged(lambda each: getattr(each, name), pl.String)
            if self._paired
            else pl.lit(None, pl.String)
        )

    def to_polars(self) -> pl.DataFrame:
        """A row for each problem's first sample."""
        return self._firsts.select(
            *("level", "problem_id", col("label").alias("problem"), "status", "correct"),
            latency_ns=pl.coalesce(col("b").cast(pl.Int64), "latency_ns"),
            baseline_ns=col("a").cast(pl.Int64),
            speedup="ratio",
            **{f"speedup_{end}": pl.when("noise_known").then(end) for end in ("low", "high")},
            comparability=self._judged("comparability"),
            **{name: name for name in ("suspicions", "not_scored", "run_digest")},
        )

    def fields(self) -> dict[str, Any]:
        row, firsts = self._row, self._firsts
        results = firsts.select(
            problem="label",
            candidate=as_json(firsts),
            baseline=as_json(self._paired.a.at(firsts["row_a"])) if self._paired else None,
            comparability=self._judged("comparability"),
            reasons=col("reasons").fill_null([]),
            speedup="ratio",
            interval=pl.when("noise_known").then(pl.concat_list("low", "high")),
            statistic="shared_statistic",
            **{name: name for name in ("tie", "suspicions", "not_scored")},
        )
        counts = ("attempted", "compiled", "correct", "trusted", "failures", "problem_weak", "work_unproven")
        return {
            **{name: getattr(self, name) for name in ("collection", "baseline", "problems", "denominator")},
            "kernelbench_problems": self._theirs,
            **{name: getattr(row, name) for name in counts},
            "compile_rate": row.compiled / self.problems,
            **row.figures(),
            **({} if row.samples > 1 or row.repeats else {"pass_at_k": {}}),
            "intervals": {
                name: getattr(row, of)[1:]
                for name, of in (("correctness_rate", "correctness"), ("trusted_rate", "trusted_rate"))
            },
            "unverified": row.unverified,
            "forced": row.forced,
            "advice": self.advice,
            "warnings": self._left_out,
            "results": results,
        }

    @property
    def headline(self) -> str:
        title = f"{self.collection} against {self.baseline}" if self.baseline else self.collection
        fast = (
            f", and {round(self.strict.fast_p[1.0] * self.problems):,} clearly faster" if self.strict else ""
        )
        return f"{title}: {self._row.correct:,} of {self.problems:,} correct{fast}."

    def blocks(self, everything: bool = False) -> list[Block]:
        row = self._row
        blocks: list[Block] = [[f"{name + ':':<11}{text}" for name, text in self._rates()]]
        if self.speeds and self.strict:
            both = (self.speeds, self.strict)
            rows: list[list[Cell]] = [
                [f"fast_{p:g}", *(Figure(f"{each.fast_p[p]:.3f}", each.fast_p[p]) for each in both)]
                for p in THRESHOLDS
            ]
            means = (
                Figure("-" if (mean := each.geomean_speedup) is None else f"{mean:#.5g}", mean)
                for each in both
            )
            blocks.append(Sheet(["", "Score", "Strict"], [*rows, ["Geometric mean speed-up", *means]]))
            forced = "forced pairs, " * bool(row.forced)
            blocks.append(
                [
                    f"Strict gives no credit for ties, {forced}suspect or unchecked runs, "
                    "unproven work or PyTorch's own kernels."
                ]
            )
        else:
            blocks.append(
                ["Speed is not scored. For fast_p, add --baseline COLLECTION, measured on the same GPU."]
            )
        return [*blocks, self.advice, *self._doubtful(everything)]

    def _rates(self) -> Iterator[tuple[str, str]]:
        row = self._row

        def share(count: int) -> str:
            return f"{count:,} ({count / self.problems:.1%})"

        aside = (
            "" if self._theirs is None else f"; KernelBench's script would divide fast_p by {self._theirs:,}"
        )
        yield "Problems", f"{self.problems:,} ({self.denominator}){aside}"
        yield from [("Attempted", share(row.attempted))] * (row.attempted < self.problems)
        yield from (("Compiled", share(row.compiled)), ("Correct", share(row.correct)))
        yield from [("Trusted", f"{share(row.trusted)}: correct, and neither suspect nor unchecked")] * (
            row.trusted < row.correct
        )
        yield from [("Weak", row.weak)] * bool(row.problem_weak)
        yield "Failures", ", ".join(f"{count:,} {cause}" for cause, count in row.failures.items()) or "none"
        yield from (
            (f"pass@{k}", f"{rate.value:.3f}")
            for k, rate in row.pass_at_k.items()
            if row.samples > 1 or row.repeats
        )

    def _doubtful(self, everything: bool) -> Iterator[Block]:
        named = self._firsts.with_columns(name=names_of(self._firsts))
        suspects = named.filter(col("suspicions").list.len() > 0).sort(
            "ratio", descending=True, nulls_last=True, maintain_order=True
        )
        shown = suspects if everything else suspects.head(_SUSPECTS_SHOWN)
        rows: list[list[Cell]] = [
            [
                link_to_run(name, digest),
                Figure(duration(ns), ns),
                Figure(f"{ratio(gain)}×", gain) if gain else BLANK,
                ", ".join(why),
            ]
            for name, digest, ns, gain, why in shown.select(
                "name", "run_digest", "latency_ns", "ratio", "suspicions"
            ).rows()
        ]
        if rows:
            yield Sheet(["No strict credit", "Time", "Speed-up", "Why"], rows)
            yield more(len(suspects) - len(rows), "runs")
        unscored = named.filter(col("not_scored").list.len() > 0).select(
            "name", col("not_scored").list.join("; ")
        )
        if listed := (unscored if everything else unscored.head(_UNSCORED_SHOWN)).rows():
            yield Sheet(["Not scored", "Why"], listed)
            yield [
                *more(len(unscored) - len(listed), "not scored"),
                "These stay in the denominator, so fast_p may be too low.",
            ]

    def warnings(self, everything: bool = False) -> list[str]:
        doubts = {
            why: n for why, n in self._row.unverified.items() if everything or why not in PERMANENT_DOUBTS
        }
        tallied = {"incomparable, but scored by --force": self._row.forced, "unverified": doubts}
        found = [
            f"{kind}: {why}, for {counted(n, 'pair')}."
            for kind, each in tallied.items()
            for why, n in each.items()
        ]
        return found + self._left_out

    def charts(self) -> list[Chart]:
        if not self._row.speeds:
            return []
        curves = pl.concat([self._row.curve("Score", strict=False), self._row.curve("Strict", strict=True)])
        return [charts.lines(f"fast_p of {self.collection}", curves, *FAST_P_AXES, steps=True)]


def _speed_scores(speeds: Speeds | None) -> SpeedScores | None:
    if speeds is None:
        return None
    mean = speeds.geomean_speedup
    return SpeedScores({p: each.value for p, each in speeds.fast_p.items()}, mean.value if mean else None)


def _candidates(source: RunSource, text: str) -> Side:
    selector = resolve(source, text)
    rows = selector.rows(source)
    runs = read_runs(
        source, rows.filter(col("role").ne_missing("baseline")) if selector.implementation is None else rows
    )
    if runs.is_empty():
        options = choices(f"{selector.collection}/{name}" for name in values_of(rows, col("implementation")))
        raise LedgerError(
            f"{text} holds no candidates. Its implementations can be scored by name: {options}."
        )
    return Side.of(source, selector, runs)


def _paired(offered: Side, baseline: Baseline | None) -> tuple[Side, Pairs | None]:
    """Pairs the candidates with the baseline. The baseline's own runs are never candidates."""
    runs, text = offered.runs(), offered.text
    references = baseline.side.runs() if baseline else runs.clear()
    runs = runs.join(references, on="run_digest", how="anti", maintain_order="left")
    if baseline and runs.is_empty():
        raise LedgerError(
            f"{text} holds only the runs of the baseline, {baseline.name}. Name other candidates, or add "
            "@previous to the baseline for the measurement before the newest."
        )
    by_size = (
        is_lone_kernel(references) and runs.select((col("problem") == col("implementation")).all()).item()
    )
    if runs.select(col("implementation").n_unique().over(pl.lit(0) if by_size else "task").max()).item() > 1:
        options = choices(f"{offered.selector.collection}/{name}" for name in runs["implementation"].unique())
        raise UsageError(f"{text} holds several candidates for one problem. Name one of: {options}.")
    candidates = offered.with_only(with_cases(runs))
    if baseline is None:
        require_one_model(text, runs)
        return candidates, None
    others = baseline.side.at(baseline.side.history).join(runs, on="run_digest", how="anti")["row"]
    return candidates, pair_up(replace(baseline.side, history=others.sort()), candidates, share=True)


def _worth_scoring(results: pl.DataFrame) -> pl.DataFrame:
    """Drops a KernelBench problem's cases that no baseline fits, which would only inflate the denominator.

    Each problem keeps at least one case.
    """
    fits = (~col("conflicts") & ~col("unlike")).fill_null(False).any().over("case")
    is_last_resort = ~col("fits").any().over("task") & (col("case") == col("case").last().over("task"))
    return results.with_columns(fits=fits).filter(col("level").is_null() | col("fits") | is_last_resort)


def _denominator(
    results: pl.DataFrame, baselines: pl.DataFrame | None, over: Literal["attempted", "level"] | None
) -> tuple[int, str, pl.DataFrame]:
    """Returns the number of problems, how it was chosen, and the results of those problems."""
    if over == "attempted":
        return results["case"].n_unique(), "those attempted", results
    total, words, inside = 0, [], []
    for _, own in (
        results.drop_nulls("level")
        .sort("problem_set", maintain_order=True)
        .group_by("problem_set", maintain_order=True)
    ):
        problems = denominator_of(own, baselines, over)
        rounds = problems.results.select(col("case").n_unique().over("task").max()).item() or 1
        total += problems.count * rounds
        words.append(problems.basis + f", counted {rounds} times" * (rounds > 1))
        inside.append(problems.results)
    if len(others := results.filter(col("level").is_null())):
        total += others["case"].n_unique() + (0 if baselines is None else _not_attempted(others, baselines))
        words.append(
            f"{'others' if words else 'those'} {'attempted' if baselines is None else 'that either side ran'}"
        )
    return total, "; ".join(words), pl.concat([*inside, others])


def _not_attempted(results: pl.DataFrame, baselines: pl.DataFrame) -> int:
    """Counts the cases outside KernelBench that only the baseline ran.

    Those on a GPU, or in a precision or pass, that no candidate tried are not counted.
    """
    own = baselines.filter(col("level").is_null()).with_columns(
        is_paired=col("row").is_in(results["row_a"].drop_nulls().implode())
    )
    cases = own.group_by("task", "spelling", *keys.CONDITIONS).agg(col("is_paired").any())
    tried = pl.any_horizontal(
        pl.all_horizontal(
            True, *((col(name) == value).fill_null(True) for name, value in conditions.items() if value)
        )
        for conditions in results["conditions"].unique()
    )
    lacking = cases.group_by("task").agg(count=(tried & ~col("is_paired")).sum(), ran=col("is_paired").any())
    return int(lacking.select(pl.when("ran").then("count").otherwise(col("count").clip(1)).sum()).item())


def _require_a_pair(firsts: pl.DataFrame, paired: Pairs, collection: str, baseline: str) -> None:
    if (conflicts := entries_without_pairs(firsts).get(0)) is None:
        return
    if not conflicts:
        raise LedgerError(
            f"{baseline} has no time for any problem of {collection}. Name another baseline, or none to "
            "score correctness alone."
        )
    remedy = " ".join(older_problem_advice(paired.a, paired.b)) or (
        "Use a baseline that was measured the same way, leave out --baseline to score correctness alone, or "
        "pass --force."
    )
    raise LedgerError(f"{collection} cannot be scored against {baseline}: {commonest(conflicts)}. {remedy}")


def _left_out(offered: pl.DataFrame, kept: pl.DataFrame, inside: pl.DataFrame) -> Iterator[str]:
    if outside := kept["task"].n_unique() - inside["task"].n_unique():
        yield f"left out {counted(outside, 'problem')} outside the configured subset."
    if unfit := len(offered) - len(kept):
        yield (
            f"left out {counted(unfit, 'run')} that the baseline does not fit, "
            "for others of the same problems "
            f"that differ in {' and '.join(differing_conditions(offered))}."
        )
    if split_by := differing_conditions(kept):
        yield f"runs of one problem that differ in {' and '.join(split_by)} count as separate problems."
