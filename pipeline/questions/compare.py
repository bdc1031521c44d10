"""`compare`: shows a `PairedRuns` as its verdict, a summary by group, the largest regressions, and counts."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import polars as pl

from pipeline.catalogue.flags import BELOW_LAUNCH_TIME, SUSPECT_FLAGS
from pipeline.errors import UsageError
from pipeline.questions.comparability import PERMANENT_DOUBTS, older_problem_advice
from pipeline.questions.comparison import (
    BETWEEN,
    CANNOT_JUDGE,
    FAIL,
    INCOMPARABLE,
    PASS,
    SET_A_TIME,
    SUSPECT,
    TOO_NOISY,
    PairedRuns,
    Verdict,
    judged_statistic,
    sides_named,
)
from pipeline.questions.figures import Kind
from pipeline.questions.gate_rules import GateRules
from pipeline.questions.names import differing_parameters, names_of, near_names
from pipeline.questions.run_sources import RunSource
from pipeline.questions.runs import RUN_FIELDS, Statistic, as_json, in_reading_order, labels_of, natural_order
from pipeline.questions.selection import value_of
from pipeline.questions.sides import Side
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
from pipeline.render.wording import (
    capitalised,
    counted,
    duration,
    figure,
    ratio,
    short_commit,
    shortened,
    some,
)

GROUP = "by "  # the prefix of each column that `--by` names
_HEADINGS = ("Problem", "A", "B", "Speed-up", "Interval", "Verdict")
_FIGURE_FIELDS = (
    *("metric", "unit", "statistic", "a", "b", "ratio", "verdict", "worse_percent"),
    *("usual", "noise_percent", "points", "regression"),
)
_NOTES_SHOWN = 10
_DOUBTS_SHOWN = 4
_NAMES_SEARCHED = 2000
_DOTS = 30
_REMEDIES = {
    TOO_NOISY: " Take more samples or a quieter host, or raise the threshold in kledger.toml.",
    BETWEEN: " Measure A's commit again.",
}
col = pl.col


def compare(
    source: RunSource,
    a: str,
    b: str,
    rules: GateRules,
    statistic: Statistic | None,
    by: Sequence[str],
    *,
    across_gpus: bool,
) -> "Compared":
    by = list(dict.fromkeys(name for names in by for name in names.split(",")))
    sides = sides_named(
        source,
        a,
        b,
        rules,
        judged_statistic(statistic, rules),
        *(value_of(name).alias(GROUP + name) for name in by),
    )
    for name in by:
        if not sides[1].timeline[GROUP + name].count():
            raise UsageError(
                f"--by {name}: no run of {b} has one. Name a column or a dimension, such as operation."
            )
    return Compared(PairedRuns(*sides, rules, statistic, across_gpus=across_gpus), by)


def headline(verdict: str | None, findings: Sequence[str]) -> str:
    return f"{verdict.upper() if verdict else 'No gate set'}: {', '.join(findings)}."


class Compared(Answer):
    """What `compare` returns."""

    def __init__(self, comparison: PairedRuns, by: Sequence[str] = ()) -> None:
        self._comparison, self._by = comparison, list(by)
        self._pairs, self._rules = comparison.pairs, comparison.rules

    @property
    def failures(self) -> list[str]:
        return [*self._comparison.faults, *self._comparison.uncertainties]

    @property
    def verdict(self) -> str | None:
        """`pass`, `fail` or `cannot judge`. None with no gate, unless nothing could be compared."""
        if self._comparison.faults or (self._comparison.refusal and not self._rules.is_gate):
            return FAIL
        return CANNOT_JUDGE if self.failures else PASS if self._rules.is_gate else None

    @property
    def geomean_speedup(self) -> float | None:
        """The geometric mean over the pairs that have a speed-up and are not suspect."""
        mean: float | None = self._pairs.select(_geomean()).item()
        return mean

    @property
    def verdicts(self) -> dict[str, int]:
        counts = dict(self._pairs["verdict"].value_counts().rows())
        return {verdict.value: counts.get(verdict, 0) for verdict in Verdict}

    @cached_property
    def groups(self) -> pl.DataFrame:
        """A row for each value of the `by` columns, the worst first. Incomparable pairs are in no mean."""
        keys = self._comparison.b.at(self._pairs["row_b"], *(GROUP + name for name in self._by))
        sound = col("speedup").filter(~col("suspect"))
        return (
            self._with_methods.with_columns(keys.rename(lambda name: f"group.{name.removeprefix(GROUP)}"))
            .group_by(f"group.{name}" for name in self._by)
            .agg(
                pairs=pl.len(),
                compared=sound.count(),
                geomean_speedup=_geomean(),
                p10_speedup=sound.quantile(0.1),
                p90_speedup=sound.quantile(0.9),
                slower=(sound < 1 / (1 + (self._rules.percent or 5) / 100)).sum(),
                faster=(sound > 1 + (self._rules.percent or 5) / 100).sum(),
                other_method=col("other_method").sum(),
                incomparable=(col("conflicts") & ~col("other_method")).sum(),
                suspect=col("suspect").sum(),
            )
            .sort(
                "geomean_speedup",
                *(natural_order(col(f"group.{name}")) for name in self._by),
                nulls_last=True,
            )
        )

    @cached_property
    def _with_methods(self) -> pl.DataFrame:
        return self._pairs.with_columns(
            other_method=self._comparison.paired.judged(lambda each: each.by_method, pl.Boolean)
        )

    def to_polars(self) -> pl.DataFrame:
        """A row for each pair, with its headline figure."""
        return self._described.select(
            *("problem", "implementation", "sample_id", "gpu", "precision"),
            *("verdict", "regression", "not_judged", "suspect", "speedup", "low", "high"),
            *("metric", "unit", "a", "b", "worse_percent", "usual", "noise_percent", "reasons"),
            *(col(GROUP + name).alias(f"group.{name}") for name in self._by),
            run_a="run_digest_a",
            run_b="run_digest_b",
        )

    @property
    def figures(self) -> pl.DataFrame:
        """A row for each figure of each pair: its time, rates and memory."""
        about = self._described.select("pair", "problem", "implementation", "sample_id", "gpu", "precision")
        return about.join(self._figures, on="pair", maintain_order="left_right").drop("pair")

    @property
    def only_a(self) -> pl.DataFrame:
        return self._alone(0).select("label", *RUN_FIELDS, "recorded_at")

    @property
    def only_b(self) -> pl.DataFrame:
        return self._alone(1).select("label", *RUN_FIELDS, "recorded_at")

    def _alone(self, side: int, most: int | None = None) -> pl.DataFrame:
        return in_reading_order(
            (self._comparison.a, self._comparison.b)[side].at(self._comparison.unpaired[side]["row"][:most])
        )

    @property
    def _figures(self) -> pl.DataFrame:
        counts = pl.lit(self._pairs["regression"]).gather(col("pair"))
        return self._comparison.figures.with_columns(col("regression") & counts).select(
            "pair", *_FIGURE_FIELDS
        )

    @cached_property
    def _described(self) -> pl.DataFrame:
        pairs = self._comparison.in_order(self._pairs)
        runs = self._comparison.b.at(pairs["row_b"])
        return self._comparison.paired.with_runs(pairs, "run_digest").with_columns(
            *runs.select(
                "implementation", "sample_id", "gpu", "precision", *(GROUP + name for name in self._by)
            ),
            problem=labels_of(runs),
            reasons=self._comparison.paired.judged(lambda each: list(each.reasons), pl.List(pl.String)),
            comparability=self._comparison.paired.judged(lambda each: each.comparability, pl.String),
        )

    def fields(self) -> dict[str, Any]:
        comparison, timed, pairs = self._comparison, col("speedup").is_not_null(), self._described
        figures = self._figures.group_by("pair").agg(figures=pl.struct(_FIGURE_FIELDS))
        listed = pairs.join(figures, on="pair", how="left", maintain_order="left").select(
            *("problem", "verdict", "comparability", "reasons", "speedup"),
            interval=pl.when(timed & col("noise_known")).then(pl.concat_list("low", "high")),
            statistic=pl.when(timed).then("statistic"),
            tie=pl.when(timed).then("tie"),
            regression="regression",
            not_judged="not_judged",
            metric="metric",
            figures=col("figures").fill_null([]),
            a=as_json(comparison.a.at(pairs["row_a"])),
            b=as_json(comparison.b.at(pairs["row_b"])),
        )
        only_a, only_b = self._alone(0), self._alone(1)
        groups = self.groups if self._by else pl.DataFrame()
        return {
            "passed": self.passed,
            "verdict": self.verdict,
            "failures": self.failures,
            "a": comparison.a.text,
            "b": comparison.b.text,
            "geomean_speedup": self.geomean_speedup,
            "verdicts": self.verdicts,
            "regressions": len(comparison.regressed),
            "missing": len(comparison.missing),
            "not_judged": len(comparison.not_judged),
            "other_method": self._with_methods["other_method"].sum(),
            "unverified": self._doubts,
            "advice": self._advice,
            "warnings": self._cautions,
            "near_names": [{"a": old, "b": new} for old, new in near_names(only_a, only_b)],
            "groups": groups.select(
                pl.struct(col(r"^group\..*$").name.map(lambda name: name[6:])).alias("by"),
                pl.exclude(r"^group\..*$"),
            )
            if self._by
            else [],
            "pairs": listed,
            "only_a": as_json(only_a).struct.unnest(),
            "only_b": as_json(only_b).struct.unnest(),
        }

    @property
    def headline(self) -> str:
        if self._rules.is_gate or not (mean := self.geomean_speedup):
            return headline(self.verdict, self.findings)
        if self._by:
            return (
                f"B is {ratio(mean)}× as fast as A, "
                f"by the geometric mean of {counted(self._in_mean, 'pair')}."
            )
        return f"{headline(self.verdict, self.findings)} B is {ratio(mean)}× as fast as A."

    @property
    def findings(self) -> list[str]:
        comparison = self._comparison
        if comparison.refusal:
            return ["nothing could be compared"]
        broken = len(comparison.regressed.filter(verdict=Verdict.BROKEN.value))
        slower = self._rules.regressions(len(comparison.regressed) - broken)
        counts = {
            "broken": broken,
            "new and failing or suspect": len(comparison.new_faults) * self._rules.is_gate,
            "missing from B": len(comparison.missing),
            "not judged": len(comparison.not_judged),
        }
        return [
            *["the wrong runs may have been judged"] * bool(self._rules.is_gate and comparison.objections),
            f"{slower} in {counted(len(self._pairs), 'pair')}",
            *(f"{number:,} {what}" for what, number in counts.items() if number),
        ]

    @property
    def _in_mean(self) -> int:
        return self._pairs.filter(~col("suspect"))["speedup"].count()

    def blocks(self, everything: bool = False) -> list[Block]:
        comparison = self._comparison
        # Without a gate, a short list of pairs is shown in full.
        lists_all = everything or (not self._rules.is_gate and len(self._pairs) <= ROWS_SHOWN)
        reasons = (
            [comparison.refusal]
            if comparison.refusal
            else list(map(capitalised, comparison.objections if self._rules.is_gate else []))
        )
        blocks: list[Block] = [[f"A: {_described(comparison.a)}", f"B: {_described(comparison.b)}", *reasons]]
        blocks += [self._group_sheet(everything)] if self._by and len(self._pairs) else []
        listed = comparison.regressed.head(ROWS_SHOWN)
        if lists_all:
            listed = pl.concat(
                [comparison.regressed, comparison.in_order(self._pairs.filter(~col("regression")))]
            )
        if len(listed):
            sheet = Sheet(
                _HEADINGS,
                list(self._rows(listed, everything, lists_all)),
                "The largest regressions" * bool(self._by and not lists_all),
            )
            blocks += [
                sheet.without_empty_columns(),
                more(len(comparison.regressed) - len(listed), "regressions"),
            ]
        return [
            *blocks,
            list(self._notes(everything)),
            list(self._unpaired(everything)),
            list(self._totals(lists_all)),
        ]

    def _group_sheet(self, everything: bool) -> Sheet:
        a, b, rows = self._comparison.a.text, self._comparison.b.text, []
        for row in (self.groups if everything else self.groups.head(3 * ROWS_SHOWN)).iter_rows(named=True):
            values = {name: row[f"group.{name}"] for name in self._by}
            chosen = "".join(f"[{name}={value}]" for name, value in values.items())
            link = {"a": a + chosen, "b": b + chosen, "across_gpus": self._comparison.across_gpus}
            names: list[Cell] = [
                Link(value, "compare", link) if all(values.values()) else value or ""
                for value in values.values()
            ]
            mean, spread = row["geomean_speedup"], (row["p10_speedup"], row["p90_speedup"])
            speed = (
                [Figure(f"{ratio(mean)}×", mean), Figure("–".join(map(ratio, spread)), spread[0])]
                if mean
                else [BLANK] * 2
            )
            counts = (
                row[name] or None for name in ("slower", "faster", "other_method", "incomparable", "suspect")
            )
            rows.append([*names, count(row["compared"]), *speed, *map(count, counts)])
        by = f"{self._rules.percent or 5:g}%"
        headings = (
            "Compared",
            "Speed-up",
            "Middle 80%",
            f"{by} slower",
            f"{by} faster",
            "Other method",
            "Incomparable",
            "Suspect",
        )
        title = f"The worst {len(rows)} of {len(self.groups):,} groups" * (len(rows) < len(self.groups))
        return Sheet((*map(str.capitalize, self._by), *headings), rows, title).without_empty_columns()

    def _rows(self, pairs: pl.DataFrame, everything: bool, lists_all: bool) -> Iterator[list[Cell]]:
        """The table's rows.

        A pair shows its worst time or rate, and its memory if that is all or regressed.
        """
        is_memory = col("kind") == Kind.MEMORY.value
        shown = (
            self._comparison.figures.join(
                pairs.select("pair", counts="regression"), on="pair", maintain_order="left"
            )
            .with_columns(col("regression") & col("counts"))
            .with_columns(loss=pl.when("regression").then(col("worse_percent").round(0)))
            .sort("loss", descending=True, nulls_last=True, maintain_order=True)
            .filter(pl.struct("pair", is_memory).is_first_distinct())
            .filter(col("regression") | col("pair").is_first_distinct() | lists_all)
            .drop("costs", "commits")
            .rename({"verdict": "of_figure"})
        )
        names = self._comparison.names(pairs, whole=everything)
        pairs = self._comparison.paired.with_runs(pairs, "status", "latency_ns", "run_digest")
        rows = pairs.select("pair", "verdict", "suspect", col("^(failed|status|latency_ns|run_digest)_[ab]$"))
        rows = rows.with_columns(name=pl.Series(names if everything else shortened(names), dtype=pl.String))
        rows = rows.join(shown, on="pair", how="left", maintain_order="left_right")
        has_intervals = bool(rows["noise_known"].any())
        for row in rows.iter_rows(named=True):
            yield [link_to_run(row["name"], row["run_digest_b"]), *_cells(row, has_intervals)]

    def _notes(self, everything: bool) -> Iterator[str]:
        comparison, judgements = self._comparison, self._comparison.paired.judgements

        def first(pairs: pl.DataFrame) -> Iterator[tuple[str, dict[str, Any]]]:
            pairs = (
                comparison.in_order(pairs)
                if everything
                else comparison.in_order(pairs.head(_NAMES_SEARCHED)).head(_NOTES_SHOWN)
            )
            names = comparison.names(pairs, whole=everything)
            return zip(
                names if everything else shortened(names),
                comparison.paired.with_runs(pairs, "flags").iter_rows(named=True),
                strict=True,
            )

        refused, suspects = self._pairs.filter("conflicts"), self._pairs.filter("suspect")
        if self._by or (len(refused) > _NOTES_SHOWN and not everything):
            tallied = comparison.paired.tally(refused, lambda each: each.conflicts)
            for reason, number in list(tallied.items())[: None if everything else _NOTES_SHOWN]:
                yield f"Incomparable, and in no mean: {reason}, for {counted(number, 'pair')}."
        else:
            for name, row in first(refused):
                yield f"Incomparable: {name}: {'; '.join(judgements[row['judgement']].conflicts)}."
        for name, row in first(suspects) if everything or not self._by else ():
            flags = [
                f"{side} {flag}"
                for side in "AB"
                for flag in SUSPECT_FLAGS
                if flag in row[f"flags_{side.lower()}"]
            ]
            yield f"Suspect: {name}: {'; '.join(flags) or BELOW_LAUNCH_TIME}."
        yield from [] if everything or self._by else more(len(suspects) - _NOTES_SHOWN, "suspect")
        others = comparison.not_judged.filter(~col("not_judged").is_in([INCOMPARABLE, SUSPECT]))
        for (reason,), pairs in others.group_by("not_judged", maintain_order=True):
            names = ", ".join(comparison.names(pairs, whole=True)) if everything else comparison.some(pairs)
            yield f"Not judged, as {reason}: {names}.{_REMEDIES.get(str(reason), '')}"
        if len(failing := self._pairs.filter(verdict=Verdict.BOTH_FAILED.value)):
            yield f"Already failing in A: {comparison.some(failing)}."
        if self._rules.is_gate and len(comparison.new_faults):
            failing_names = some(names_of(comparison.new_faults, whole=False).to_list())
            yield f"New in B, and failing or suspect: {failing_names}."

    def _unpaired(self, everything: bool) -> Iterator[str]:
        comparison, most = self._comparison, None if everything else _NAMES_SEARCHED
        alone = self._alone(0, most), self._alone(1, most)
        for letter, side, runs, rows in zip(
            "AB", (comparison.a, comparison.b), alone, comparison.unpaired, strict=True
        ):
            if len(runs):
                whose = some(runs["implementation"].drop_nulls().unique(maintain_order=True).to_list())
                whose = "" if (runs["implementation"] == runs["problem"]).all() else f" of {whose}"
                among = side.runs() if len(side.current) <= _NAMES_SEARCHED else runs
                names = runs["row"].replace_strict(
                    among["row"], names_of(among, whole=everything), return_dtype=pl.String
                )
                listed = ", ".join(names) if everything else some(names.to_list(), len(rows))
                yield f"Only in {letter}: {counted(len(rows), 'run')}" + (
                    f"{whose}: {listed}." if everything or not self._by else "."
                )
        if self._by:
            return
        for old, new in near_names(*alone)[: None if everything else _NOTES_SHOWN]:
            yield f"Nearly the same name: {old} in A, and {new} in B. If they are the same, rename one."
        if parameters := differing_parameters(*alone):
            yield (
                f"Some unpaired runs differ only in {some(parameters)}. "
                "If that is not part of the work, ingest with --set ignore=COLUMN."
            )
        if comparison.set_aside:
            left_out = counted(comparison.set_aside, "run")
            yield f"Left out of B: {left_out} of other commits, branches or labels."

    @property
    def _tally(self) -> dict[str, int]:
        """The pairs by verdict. With a threshold, they are counted as the gate judges them."""
        if (percent := self._rules.percent) is None:
            return self.verdicts
        timed = [
            each.value
            for each in (Verdict.FASTER, Verdict.SLOWER, Verdict.TIE, Verdict.SMALLER, Verdict.LARGER)
        ]
        limit = pl.when(col("limit").is_finite()).then("limit").otherwise(float(percent))
        is_small = col("worse_percent").abs() <= pl.max_horizontal(limit, "noise_percent")
        unchanged, allowed = "within the threshold or the noise", "worse but allowed"
        outcome = (
            pl.when(~col("verdict").is_in(timed))
            .then("verdict")
            .when("regression")
            .then(pl.lit("regressed"))
            .when(col("not_judged").is_not_null())
            .then(pl.lit("not judged"))
            .when(is_small | (col("verdict") == Verdict.TIE.value))
            .then(pl.lit(unchanged))
            .when(col("worse_percent") > 0)
            .then(pl.lit(allowed))
            .when(col("kind") == Kind.MEMORY.value)
            .then(pl.lit(Verdict.SMALLER.value))
            .otherwise(pl.lit(Verdict.FASTER.value))
        )
        counts = dict(self._pairs.select(outcome).to_series().value_counts().rows())
        return {
            name: counts.get(name, 0)
            for name in ("regressed", *self.verdicts, "not judged", allowed, unchanged)
        }

    def _totals(self, lists_all: bool) -> Iterator[str]:
        if (pairs := self._pairs).is_empty():
            return
        counts = ", ".join(f"{number:,} {verdict}" for verdict, number in self._tally.items() if number)
        hint = " --all lists them." * (not lists_all and len(pairs) > len(self._comparison.regressed))
        yield f"{counted(len(pairs), 'pair')}: {counts}.{hint}"
        if mean := self.geomean_speedup:
            suspect = pairs["speedup"].count() - self._in_mean
            aside = f", leaving out {suspect:,} suspect" if suspect else ""
            yield (
                f"Geometric mean speed-up of B: {ratio(mean)}× over {counted(self._in_mean, 'pair')}{aside}."
            )
        if slower_kernels := sum(map(len, self._comparison.paired.slower_kernels)):
            yield (
                "Where a side has several kernels for one work, only its quickest is compared, "
                f"which leaves out {slower_kernels:,}."
            )
        if medians := len(
            self._comparison.figures.filter("headline", statistic="median").join(
                pairs.filter(col("statistic") != "median"), on="pair", how="semi"
            )
        ):
            yield f"The gate compares medians for {counted(medians, 'pair')}. --statistic mean chooses means."
        if noisy := pairs["noise_percent"].count():
            typical = pairs.select(col("noise_percent").median()).item()
            yield (
                f"For {counted(noisy, 'pair')}, B is compared with A's history, "
                f"and noise of typically {typical:.1f}% is allowed."
            )
        blind = pairs.filter(
            col("speedup").is_not_null(), ~col("noise_known"), col("noise_percent").is_null()
        )
        if len(blind):
            yield f"No interval is known for {counted(len(blind), 'pair')}: a small difference may be noise."
        yield from self._advice

    @cached_property
    def _advice(self) -> list[str]:
        return older_problem_advice(self._comparison.a, self._comparison.b)

    @property
    def _doubts(self) -> dict[str, int]:
        return self._comparison.paired.tally(self._pairs.drop_nulls("kind"), lambda each: each.doubts)

    @cached_property
    def _cautions(self) -> list[str]:
        comparison, found = self._comparison, [] if self._rules.is_gate else list(self._comparison.objections)
        pairs = comparison.paired.with_runs(comparison.paired.frame, "run_digest", "occurrence")
        if len(pairs) and (pairs["run_digest_a"] == pairs["run_digest_b"]).all():
            found.append(
                "A and B are the same runs. For the measurement before the newest, add @previous to A."
            )
        if shared := len(pairs.filter(pl.max_horizontal("occurrence_a", "occurrence_b") > 0)):
            found.append(
                f"rows share a key, and {shared:,} beyond the first of each are paired by their order. "
                "A column may be missing."
            )
        if not comparison.objections and any(
            len(s.timeline) > len(s.current) and s.runs("by_mtime")["by_mtime"].any()
            for s in (comparison.a, comparison.b)
        ):
            found.append(f"which runs are the newest rests on their files' modification times. {SET_A_TIME}")
        unused = (
            self._rules.unused(comparison.a.runs(), comparison.b.runs()) if self._rules.thresholds else []
        )
        return found + [f'no benchmark fits the threshold of "{name}".' for name in unused]

    def warnings(self, everything: bool = False) -> list[str]:
        """The cautions, then one line for doubts about every pair, and one for doubts about some.

        A gate runs on every commit, so of the doubts about every pair it shows only actual differences.
        """
        doubts, judged, found = self._doubts, self._pairs["kind"].count(), list(self._cautions)
        doubts = {
            doubt: number for doubt, number in doubts.items() if everything or doubt not in PERMANENT_DOUBTS
        }
        of_all = [doubt for doubt, number in doubts.items() if number == judged]
        if of_all := [
            doubt for doubt in of_all if everything or not self._rules.is_gate or "differ" in doubt
        ]:
            found.append(f"unverified, for every pair: {'; '.join(of_all)}.")
        if others := [f"{doubt} ({number:,})" for doubt, number in doubts.items() if number < judged]:
            hidden = 0 if everything else max(len(others) - _DOUBTS_SHOWN, 0)
            rest = f"; and {hidden:,} more" if hidden else ""
            found.append(f"unverified, for some pairs: {'; '.join(others[: len(others) - hidden])}{rest}.")
        return found

    def charts(self) -> list[Chart]:
        axis = Axis("Speed-up of B (right of the line is faster)", log=True)
        if self._by and len(groups := self.groups.drop_nulls("geomean_speedup").head(_DOTS)):
            name = pl.concat_str(col(r"^group\..*$").fill_null("unknown"), separator=" · ")
            rows = groups.select(name=name, x="geomean_speedup", low="p10_speedup", high="p90_speedup")
            return [charts.ranges("Geometric mean speed-up, and the middle 80% of pairs", rows, axis, 1)]
        timed = self._pairs.filter(~col("suspect")).drop_nulls("speedup").sort("speedup", "pair")
        if timed.is_empty():
            return []
        ends = pl.concat([timed.head(_DOTS // 2), timed.tail(_DOTS // 2)]) if len(timed) > _DOTS else timed
        rows = ends.select("low", "high", x="speedup", name=pl.Series(self._comparison.names(ends)))
        title = "Speed-ups" + f" (the {_DOTS} most extreme of {len(timed):,})" * (len(ends) < len(timed))
        return [charts.ranges(title, rows, axis, 1)]


def _geomean() -> pl.Expr:
    return col("speedup").filter(~col("suspect")).log().mean().exp()


def _described(side: Side) -> str:
    """The side's selector, followed by the implementations, commit and branch that it selected."""
    runs = side.runs("implementation", "problem", "commit", "branch", "is_versioned")
    names = sorted(
        runs.filter(col("implementation") != col("problem").fill_null(""), ~col("is_versioned"))[
            "implementation"
        ].unique()
    )
    details = [] if not names or (len(names) == 1 and names[0] in side.text) else [some(names)]
    commit, branch = runs.select("commit", "branch").row(-1)
    details += [f"commit {short_commit(commit)}"] if commit and short_commit(commit) not in side.text else []
    details += [f"branch {branch}"] if branch else []
    return f"{side.text} ({'; '.join(details)})" if details else side.text


def _cells(row: dict[str, Any], has_intervals: bool) -> list[Cell]:
    mark = " (suspect)" if row["suspect"] else ""
    if row["ratio"] is None:
        a, b = (row[f"status_{s}"] if row[f"failed_{s}"] else duration(row[f"latency_ns_{s}"]) for s in "ab")
        return [Figure(a, None), Figure(b, None), BLANK, BLANK, row["verdict"] + mark]
    old, new = (Figure(figure(row[side], row["unit"]), row[side]) for side in "ab")
    verdict, is_memory = row["of_figure"], row["kind"] == Kind.MEMORY
    if row["regression"]:
        verdict = f"{Verdict.LARGER if is_memory else Verdict.SLOWER} by {row['worse_percent']:,.1f}%"
        verdict += f" than the usual {figure(row['usual'], row['unit'])}" if row["usual"] else ""
    if is_memory:
        return [old, new, BLANK, BLANK, verdict + mark]
    interval = (
        f"{ratio(row['low'])}–{ratio(row['high'])}" if row["noise_known"] else "unknown" * has_intervals
    )
    return [old, new, Figure(f"{ratio(row['ratio'])}×", row["ratio"]), Figure(interval, None), verdict + mark]
