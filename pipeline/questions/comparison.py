"""Pairs two sets of runs, and applies a gate's rules. A is the reference, and B is what is being judged."""

from dataclasses import replace
from enum import StrEnum
from functools import cached_property
from math import inf

import polars as pl

from pipeline.catalogue.bounds import LEAST_LAUNCH_NS
from pipeline.questions.comparability import commonest
from pipeline.questions.figures import Kind
from pipeline.questions.gate_rules import GateRules
from pipeline.questions.losses import figures_of_pairs, with_losses
from pipeline.questions.names import differing_parameters, names_of
from pipeline.questions.pairs import pair_up
from pipeline.questions.run_sources import RunSource
from pipeline.questions.runs import (
    MTIME_ORDER_TOLERANCE,
    Statistic,
    in_reading_order,
    labels_in,
    load,
    reading_order,
)
from pipeline.questions.selection import resolve
from pipeline.questions.sides import Side
from pipeline.render.wording import counted, short_commit, some

SET_A_TIME = "Ingest with --git, or with --set observed_at=TIME."
PASS, FAIL, CANNOT_JUDGE = "pass", "fail", "cannot judge"
SUSPECT, INCOMPARABLE = "suspect", "incomparable"
TOO_NOISY = "the noise could hide twice the threshold"
BETWEEN = "A's newest run is far slower than usual, and B lies between the two"
col = pl.col


class Verdict(StrEnum):
    """How B compares with A."""

    FASTER = "faster"
    SLOWER = "slower"
    TIE = "tie"
    BROKEN = "broken"  # B fails and A does not
    FIXED = "fixed"
    BOTH_FAILED = "both_failed"
    UNTIMED = "untimed"  # they have no figure in common
    INCOMPARABLE = "incomparable"
    SMALLER = "smaller"  # in memory
    LARGER = "larger"


def judged_statistic(statistic: Statistic | None, rules: GateRules) -> Statistic | None:
    """The statistic to compare. A gate defaults to medians, which a few outliers do not move."""
    return statistic or ("median" if rules.is_gate else None)


def sides_named(
    source: RunSource, a: str, b: str, rules: GateRules, statistic: Statistic | None, *more: pl.Expr
) -> tuple[Side, Side]:
    """Loads the runs that the selectors `a` and `b` name."""
    first, second = resolve(source, a), resolve(source, b)
    old, new = (
        load(
            source, each.rows(source, of_every_commit=True), *more, statistic=statistic, renamed=rules.renamed
        )
        for each in (first, second)
    )
    # A file name that both sides have is one part of a suite, and not a later measurement of another file.
    together = (
        set() if first.previous or second.previous else set(old["file"].unique()) & set(new["file"].unique())
    )
    return Side.of(source, first, old, together), Side.of(source, second, new, together)


class PairedRuns:
    """The pairs of A and B, judged.

    `pairs` has a row for each pair, with its verdict and its headline figure. `figures` has a row for each
    figure of each pair.
    """

    def __init__(
        self,
        a: Side,
        b: Side,
        rules: GateRules,
        statistic: Statistic | None = None,
        *,
        across_gpus: bool = False,
    ) -> None:
        # Only B's newest commit is judged. Its runs of other commits are counted, and left out.
        self.set_aside = int(b.current["other_version"].sum())
        self.a, self.b, self.rules = a, replace(b, current=b.current.filter(~col("other_version"))), rules
        self.across_gpus = across_gpus
        self.paired = paired = pair_up(a, self.b, across_gpus=across_gpus)
        limits = rules.limits(b.at(paired.frame["row_b"]) if rules.thresholds else paired.frame)
        pairs = paired.with_runs(paired.frame, "failed", "suspect").with_columns(
            limits, self._are_controls(b, "row_b")
        )
        judged = judged_statistic(statistic, rules)
        figures, lost = figures_of_pairs(paired, judged)
        figures = figures.with_columns(limits.gather(figures["pair"]), verdict=_verdict_of_figure())
        self.figures = with_losses(figures, paired, rules)
        headlines = self.figures.filter("headline")
        reported = figures if judged == statistic else figures_of_pairs(paired, statistic)[0]
        reported = reported.filter("headline").select(
            *("pair", "statistic", "low", "high", "noise_known", "tie"),
            verdict=_verdict_of_figure(),
            speedup=pl.when(col("kind") != Kind.MEMORY.value).then("ratio"),
        )
        doubtful = self.figures.filter(col("regression") | col("too_noisy") | col("is_between")).group_by(
            "pair"
        )
        for part in (
            headlines.select(
                "pair", "kind", "metric", "unit", "a", "b", "worse_percent", "usual", "noise_percent"
            ),
            reported,
            doubtful.agg(
                col("too_noisy", "is_between").any(),
                loss_percent=col("worse_percent").filter("regression").max(),
            ),
            lost,
        ):
            pairs = pairs.join(part, on="pair", how="left", maintain_order="left")
        self.pairs = self._with_verdicts(pairs)

    def _are_controls(self, side: Side, row: str) -> pl.Expr:
        """Marks a baseline's rows, such as PyTorch's, which never fail `kledger gate`."""
        roles = side.timeline["role"]
        has_others = (self.b.runs("role")["role"] != "baseline").any()
        is_control = (
            pl.lit(roles == "baseline").gather(col(row))
            if self.rules.has_controls and has_others
            else pl.lit(False)
        )
        return is_control.alias("is_control")

    def _with_verdicts(self, pairs: pl.DataFrame) -> pl.DataFrame:
        failed_a, failed_b, verdict = col("failed_a"), col("failed_b"), col("verdict")
        without_figures = _first_that_holds(
            (col("conflicts"), Verdict.INCOMPARABLE),
            (failed_a & failed_b, Verdict.BOTH_FAILED),
            (failed_a, Verdict.FIXED),
            (failed_b, Verdict.BROKEN),
            (verdict.is_null(), Verdict.UNTIMED),
        )
        # A time that is not in `latency_ns`, such as a lone minimum, was never flagged, so it is checked
        # here.
        too_quick = (col("kind") == Kind.TIME.value) & (pl.min_horizontal("a", "b") < LEAST_LAUNCH_NS)
        counts, broken = (col("limit") < inf) & ~col("is_control"), verdict == Verdict.BROKEN.value
        fails = col("regression") & (broken | (self.rules.percent is not None))
        digests = self.paired.with_runs(self.paired.frame, "run_digest")
        left_over = self.b.current.filter("left_over")["row"].implode()
        reason = _first_that_holds(
            (digests["run_digest_a"] == digests["run_digest_b"], "A and B are the same run"),
            (col("row_b").is_in(left_over), "B's run may be left over from an earlier file"),
            (col("conflicts"), INCOMPARABLE),
            (col("lost").is_not_null() & ~failed_b, pl.format("B has no {} in A's unit", "lost")),
            (verdict == Verdict.UNTIMED.value, "they have no figure in common"),
            (col("suspect"), SUSPECT),
            (col("is_between") & self.rules.is_gate, BETWEEN),
            (col("too_noisy") & self.rules.is_gate, TOO_NOISY),
        )
        return (
            pairs.with_columns(
                verdict=pl.coalesce(without_figures, verdict),
                suspect=col("suspect_a") | col("suspect_b") | too_quick.fill_null(False),
            )
            .with_columns(regression=counts & (broken | col("loss_percent").is_not_null()))
            .with_columns(fails=fails, not_judged=pl.when(counts & ~fails).then(reason))
            .drop("lost", "too_noisy", "is_between", "suspect_a", "suspect_b")
        )

    def in_order(self, pairs: pl.DataFrame) -> pl.DataFrame:
        return pairs[reading_order(self.b.at(pairs["row_b"]))]

    def names(self, pairs: pl.DataFrame, *, whole: bool = False) -> list[str]:
        """Names these pairs, with enough detail to tell each from the other pairs of its problem."""
        tasks = self.b.timeline["problem" if len(self.pairs) < 5000 else "task"]
        near = self.pairs.filter(
            tasks.gather(self.pairs["row_b"]).is_in(tasks.gather(pairs["row_b"]).implode(), nulls_equal=True)
        )
        names = names_of(self.b.at(near["row_b"]), whole=whole, units=near["unit"])
        return pairs["pair"].replace_strict(near["pair"], names, return_dtype=pl.String).to_list()

    def some(self, pairs: pl.DataFrame) -> str:
        return some(self.names(pairs.head(3)), len(pairs))

    @cached_property
    def regressed(self) -> pl.DataFrame:
        """The pairs that regressed: first the broken ones, and then by the size of the loss."""
        return self.pairs.filter("regression").sort("loss_percent", descending=True, maintain_order=True)

    @cached_property
    def not_judged(self) -> pl.DataFrame:
        return self.pairs.drop_nulls("not_judged")

    @cached_property
    def unpaired(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The current runs of A, and of B, that have no partner."""
        left, right = (
            side.current.filter(~col("row").is_in(pl.concat([self.pairs[row], slower_kernels]).implode()))
            for side, row, slower_kernels in zip(
                (self.a, self.b), ("row_a", "row_b"), self.paired.slower_kernels, strict=True
            )
        )
        return left, right

    @cached_property
    def missing(self) -> pl.DataFrame:
        """The rows of A that B should have measured and did not. Only A's newest commit counts."""
        rows = self.unpaired[0].filter(~col("other_version"), ~self._are_controls(self.a, "row"))
        has_names = self.rules.thresholds or self.rules.retired
        return rows.filter(
            self.rules.limits(self.a.at(rows["row"]) if has_names else rows, of_missing=True) < inf
        )

    @cached_property
    def new_faults(self) -> pl.DataFrame:
        """The runs that only B has, and that failed or are suspect."""
        rows = self.unpaired[1].filter(~self._are_controls(self.b, "row"))["row"]
        runs = self.b.at(
            rows.filter(self.b.at(rows, "failed", "suspect").select(pl.any_horizontal(pl.all())).to_series())
        )
        return runs.filter(self.rules.limits(runs) < inf)

    @cached_property
    def faults(self) -> list[str]:
        """The reasons why the gate fails."""
        if not self.rules.is_gate:
            return []
        found = []
        if len(failing := self.regressed.filter("fails")):
            worse = "" if self.rules.percent is None else f" or got worse by more than {self.rules.bound}"
            found.append(f"{counted(len(failing), 'pair')} broke{worse}: {self.some(failing)}.")
        if len(new := self.new_faults.filter(col("failed") | (not self.rules.allow_missing))):
            names = some(names_of(new, whole=False).to_list())
            found.append(
                f"{counted(len(new), 'new run')} of B failed or {'is' if len(new) == 1 else 'are'} "
                f"suspect: {names}."
            )
        if self.rules.allow_missing:
            return found
        if len(self.missing):
            lost = in_reading_order(self.a.at(self.missing["row"].head(200)))
            apart = differing_parameters(lost, self.b.at(self.unpaired[1]["row"].head(200)))
            cause = f" B has the same with another {some(apart)}." if apart else ""
            names = some(names_of(lost, whole=False).to_list(), len(self.missing))
            found.append(f"B lacks {counted(len(self.missing), 'run')} of A: {names}.{cause}")
        if len(suspects := self.not_judged.filter(not_judged=SUSPECT)):
            found.append(
                f"{counted(len(suspects), 'pair')} could not be judged, as suspect: {self.some(suspects)}."
            )
        return found

    @cached_property
    def uncertainties(self) -> list[str]:
        """The reasons why the gate cannot judge."""
        if self.refusal or not self.rules.is_gate:
            return list(filter(None, [self.refusal]))
        unjudged = self.not_judged.filter(col("not_judged") != SUSPECT, not self.rules.allow_missing)
        counts = (
            f"{counted(len(unjudged), 'pair')} could not be judged: {self.some(unjudged)}."
            if len(unjudged)
            else None
        )
        return [*self.objections, *filter(None, [counts])]

    @cached_property
    def refusal(self) -> str | None:
        """Why nothing could be compared, if so. Such a comparison must not pass."""
        opening = f"{self.a.text} and {self.b.text}"
        if self.pairs.is_empty():
            old, new = (
                some(
                    in_reading_order(side.at(rows["row"].head(200)))["label"]
                    .unique(maintain_order=True)
                    .to_list(),
                    len(rows) if len(rows) > 200 else None,
                )
                for side, rows in zip((self.a, self.b), self.unpaired, strict=True)
            )
            return f"{opening} have nothing in common: A has {old}, and B has {new}."
        if len(self.figures):
            return None
        if conflicts := self.paired.tally(self.pairs, lambda each: each.conflicts):
            judged = (self.paired.judgements[place].conflicts for place in self.pairs["judgement"].unique())
            across = any(len(each) == 1 and each[0].startswith("the GPU differs") for each in judged)
            return (
                f"{opening} cannot be compared: "
                f"{commonest(conflicts)}.{' To compare GPUs, pass --across-gpus.' * across}"
            )
        if (self.pairs["failed_a"] != self.pairs["failed_b"]).any() or (
            self.rules.is_gate and self.pairs["failed_a"].all()
        ):
            return None
        return f"{opening} have no pair in which both runs have a time, or a rate or size in one unit."

    @cached_property
    def objections(self) -> list[str]:
        """Reasons to think that the wrong runs are being judged."""
        return [*self._another_was_ingested_last(), *self._order_may_be_reversed()]

    def _another_was_ingested_last(self) -> list[str]:
        """Objects if the runs ingested last are not those of B's newest commit.

        That happens where several pull requests share a collection.
        """
        a, b = self.a.selector, self.b.selector
        if a.previous or b.previous or b.until:
            return []
        history, judged = (
            self.b.at(self.b.history, "row", "ingested_at", "version"),
            self.b.runs("version", "branch"),
        )
        last = history.filter(col("ingested_at") == col("ingested_at").max())
        if last.is_empty() or last["version"].is_in(judged["version"].implode()).any():
            return []
        commit, branch, labels = self.b.at(last["row"].tail(1), "commit", "branch", "labels").row(0)
        # Within one collection and branch they are a series, which may be filled in any order.
        if a.collection == b.collection and branch == judged["branch"][-1]:
            return []
        named = {"branch": branch} if branch else labels_in(labels)
        if not commit and not named:
            return []
        chosen = f"@{short_commit(commit)}" if commit else f"[{','.join(map('='.join, named.items()))}]"
        return [f"B has newer runs than those ingested last. Name the ones to judge, as in {b.text}{chosen}."]

    def _order_may_be_reversed(self) -> list[str]:
        """Objects if only close modification times order A and B, and the other order would fail the gate."""
        if not self.a.selector.previous:
            return []
        gains = self.figures.filter(~col("tie"), (col("ratio") - 1) * 100 > col("limit"))["pair"]
        doubtful = self.paired.with_runs(self.pairs, "by_mtime", "origin", "moment").filter(
            col("by_mtime_a") & col("by_mtime_b") & (col("origin_a") != col("origin_b")),
            (col("moment_b") - col("moment_a")).abs() < MTIME_ORDER_TOLERANCE,
            col("pair").is_in(gains.implode()) | (col("verdict") == Verdict.FIXED.value),
        )
        return [
            f"the files of A and B were modified within minutes, so B may be the older. {SET_A_TIME}"
        ] * bool(len(doubtful))


def _first_that_holds(*cases: tuple[pl.Expr | pl.Series, str | pl.Expr]) -> pl.Expr:
    return pl.coalesce(
        pl.when(holds).then(pl.lit(str(then)) if isinstance(then, str) else then) for holds, then in cases
    )


def _verdict_of_figure() -> pl.Expr:
    is_memory, better = col("kind") == Kind.MEMORY.value, col("ratio") > 1
    return _first_that_holds(
        (col("tie"), Verdict.TIE),
        (is_memory & better, Verdict.SMALLER),
        (is_memory, Verdict.LARGER),
        (better, Verdict.FASTER),
        (~better, Verdict.SLOWER),
    )
