"""Computes the figures of one entry, such as a model, over a set of problems."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import exp
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.catalogue.flags import SUSPECT_FLAGS
from pipeline.questions.scoring.results import tallies
from pipeline.questions.scoring.uncertainty import Estimate, PairedTest, wilson
from pipeline.questions.scoring.uncertainty import means as bootstrapped_means
from pipeline.records.observation import Flag

THRESHOLDS = (0.0, 0.5, 0.8, 1.0, 1.5, 2.0)

_USUAL_KS = (1, 2, 5, 10, 20, 50, 100)
_CURVE = np.geomspace(0.1, 10, 61)
col = pl.col

Columns = Mapping[str, NDArray[Any]]  # of one entry's results


@dataclass
class Speeds:
    fast_p: dict[float, Estimate]
    fast_p_at_k: dict[int, dict[float, Estimate]]  # by k, then p
    geomean_speedup: Estimate | None
    # For each problem's first sample: the value that must exceed p, and its speed-up in the geometric mean.
    bounds: dict[int, float] = field(repr=False)
    ratios: dict[int, float] = field(repr=False)

    def beating(self, p: float) -> set[int]:
        return {task for task, bound in self.bounds.items() if bound > p}


@dataclass
class Standing:
    """One entry's figures. Rates are shares of `problems`, and all but those at k use first samples only."""

    problems: int
    attempted: int
    samples: int  # per problem
    repeats: int  # rows that share a key with an earlier one, and so count as more samples
    compiled: int
    correct: int
    trusted: int  # correct, and neither suspect nor unchecked
    failures: dict[str, int]
    correctness: Estimate
    trusted_rate: Estimate
    pass_at_k: dict[int, Estimate]
    speeds: Speeds | None
    strict: Speeds | None
    no_strict_credit: dict[str, int]  # by flag
    not_scored: dict[str, int]
    unverified: dict[str, int]
    forced: dict[str, int]
    problem_weak: int
    work_unproven: int
    solved: set[int] = field(repr=False)  # the problems that `trusted` counts
    # Only a leaderboard fills in the rest.
    model: str = ""
    level: str = ""
    problem_set: str = ""
    label: str | None = None
    variant: str | None = None
    collections: Sequence[str] = ()
    baseline: str | None = None
    no_speed: str | None = None  # why `speeds` and `strict` are None
    against_next: PairedTest | None = None
    correct_so_far: int | None = None  # problems solved up to this value of a numeric label

    @property
    def suspect(self) -> dict[str, int]:
        """Those counts of `no_strict_credit` whose flag makes the run, or its baseline, suspect."""
        return {flag: n for flag, n in self.no_strict_credit.items() if flag.split()[-1] in SUSPECT_FLAGS}

    @property
    def name(self) -> str:
        return f"{self.model} ({self.variant})" if self.variant else self.model

    @property
    def weak(self) -> str:
        return (
            f"{self.problem_weak:,} correct on a problem that a trivial answer passes (problem_weak), "
            f"{self.work_unproven:,} of them with no strict credit (work_unproven)"
        )

    def figures(self, part: Callable[[Estimate], object] = lambda each: each.value) -> dict[str, Any]:
        """The figures for JSON. `part` picks from each estimate, by default its value."""

        def keyed(estimates: Mapping[Any, Estimate]) -> dict[str, object]:
            return {str(key): part(estimate) for key, estimate in estimates.items()}

        def of(speeds: Speeds | None) -> dict[str, Any]:
            return {
                "fast_p": speeds and keyed(speeds.fast_p),
                "fast_p_at_k": speeds and {str(k): keyed(at_k) for k, at_k in speeds.fast_p_at_k.items()},
                "geomean_speedup": speeds and speeds.geomean_speedup and part(speeds.geomean_speedup),
            }

        rates = {"correctness_rate": part(self.correctness), "trusted_rate": part(self.trusted_rate)}
        return rates | {
            "pass_at_k": keyed(self.pass_at_k),
            **of(self.speeds),
            "strict": self.strict and of(self.strict),
        }

    def curve(self, name: str, *, strict: bool) -> pl.DataFrame:
        """fast_p against p, for `charts.lines`."""
        speeds = self.strict if strict else self.speeds
        shares = [len(speeds.beating(p)) / self.problems for p in _CURVE] if speeds else None
        return pl.DataFrame({"x": _CURVE, "y": shares, "line": name})


def with_first_samples(results: pl.DataFrame) -> pl.DataFrame:
    """Adds `is_repeat` and `is_first` to results that have an `entry`."""
    sample, is_repeat = col("sample_id").fill_null(0), col("level").is_not_null() & (col("occurrence") > 0)
    return results.with_columns(
        is_repeat=is_repeat, is_first=(sample == sample.min().over("entry")) & ~is_repeat
    )


def standings(
    results: pl.DataFrame,
    problems: Mapping[int, int],
    without_speeds: Mapping[int, object],
    thresholds: Sequence[float],
) -> dict[int, Standing]:
    """The standing of each entry.

    `problems` has each entry's denominator. `results` have the column `problem_key`, which identifies a
    problem.
    """
    firsts, scored = results.filter("is_first"), col("ratio").is_not_null()
    tallied = {
        "failures": tallies(firsts.filter("failed"), pl.concat_list("status")),
        "no_strict_credit": tallies(firsts, col("suspicions")),
        "not_scored": tallies(firsts.filter(~col("entry").is_in(list(without_speeds))), col("not_scored")),
        "unverified": tallies(firsts.filter(scored, ~col("conflicts")), col("reasons")),
        "forced": tallies(firsts.filter(scored, "conflicts"), col("reasons")),
    }
    lean = results.select(
        *("entry", "problem_key", "is_first", "is_repeat", "compiled", "correct", "trusted", "ratio"),
        sample=col("sample_id").fill_null(0),
        strict_bound=pl.when("is_strict").then("low"),
        strict_ratio=pl.when("is_strict").then(pl.when("tie").then(1.0).otherwise("ratio")),
        **{
            flag.value: col("flags").list.contains(flag.value)
            for flag in (Flag.PROBLEM_WEAK, Flag.WORK_UNPROVEN)
        },
    )
    columns, found = {name: lean[name].to_numpy() for name in lean.columns}, {}
    places = dict(lean.with_row_index().group_by("entry").agg("index").rows())
    for entry, count in problems.items():
        own = {name: values[places.get(entry, [])] for name, values in columns.items()}
        reasons = {name: each.get(entry, {}) for name, each in tallied.items()}
        found[entry] = _standing(own, count, reasons, None if entry in without_speeds else thresholds)
    return found


def _standing(
    own: Columns, problems: int, reasons: dict[str, Any], thresholds: Sequence[float] | None
) -> Standing:
    first, samples = own["is_first"], max(len(np.unique(own["sample"])), 1)
    keys, places = np.unique(own["problem_key"], return_inverse=True)
    drawn_from = samples + np.bincount(places, own["is_repeat"])  # a missing sample is a failure
    ks = [*(k for k in _USUAL_KS if k < samples), samples]

    def among_firsts(name: str) -> int:
        return int((own[name] & first).sum())

    def at_k(good: NDArray[Any]) -> dict[int, Estimate]:
        """The chance that k of a problem's samples, drawn without replacement, include a good one."""
        draws = np.arange(samples)[:, None]
        all_bad = np.cumprod(
            np.maximum(drawn_from - np.bincount(places, good) - draws, 0) / (drawn_from - draws), axis=0
        )
        return {k: wilson(float((1 - all_bad[k - 1]).sum()), problems) for k in ks}

    def of_firsts(values: NDArray[Any]) -> dict[int, float]:
        known = first & ~np.isnan(values)
        return dict(zip(own["problem_key"][known].tolist(), values[known].tolist(), strict=True))

    def speeds(bound: str, ratio: str) -> Speeds | None:
        if thresholds is None:
            return None
        chances, ratios = {p: at_k(own[bound] > p) for p in thresholds}, of_firsts(own[ratio])
        mean = exp(np.log(list(ratios.values())).mean()) if ratios else None
        return Speeds(
            {p: wilson(int((first & (own[bound] > p)).sum()), problems) for p in thresholds},
            {k: {p: chances[p][k] for p in thresholds} for k in ks},
            None if mean is None else Estimate(mean, mean, mean),
            of_firsts(own[bound]),
            ratios,
        )

    failures = Counter(reasons.pop("failures")) + Counter(missing=problems - int(first.sum()))
    counts: dict[str, Any] = {
        name: among_firsts(name)
        for name in ("compiled", "correct", "trusted", "problem_weak", "work_unproven")
    }
    return Standing(
        problems=problems,
        attempted=len(keys),
        samples=samples,
        repeats=int(own["is_repeat"].sum()),
        **counts,
        failures=dict(failures.most_common()),
        correctness=wilson(among_firsts("correct"), problems),
        trusted_rate=wilson(among_firsts("trusted"), problems),
        pass_at_k=at_k(own["correct"]),
        speeds=speeds("ratio", "ratio"),
        strict=speeds("strict_bound", "strict_ratio"),
        solved=set(own["problem_key"][first & own["trusted"]].tolist()),
        **reasons,
    )


def bootstrap_geomeans(rivals: Sequence[Standing], order: Sequence[int], seed: int) -> None:
    """Gives each geometric mean its interval. `order` fixes the problems' order, so that a seed repeats."""
    every = [speeds for each in rivals for speeds in (each.speeds, each.strict) if speeds and speeds.ratios]
    ratios = [[speeds.ratios.get(problem, np.nan) for problem in order] for speeds in every]
    for speeds, mean in zip(every, bootstrapped_means(np.log(ratios), seed) if every else (), strict=True):
        speeds.geomean_speedup = mean and Estimate(*map(exp, mean))
