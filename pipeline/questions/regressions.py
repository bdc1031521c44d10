"""`regressions`: shows lasting changes and broken kernels, and applies a gate's rules to them."""

from collections.abc import Iterator
from math import inf
from typing import Any

import polars as pl

from pipeline.catalogue.flags import BELOW_MEMORY_FLOOR
from pipeline.questions.compare import headline
from pipeline.questions.comparison import CANNOT_JUDGE, FAIL, PASS, SET_A_TIME
from pipeline.questions.figures import Kind
from pipeline.questions.gate_rules import GateRules
from pipeline.questions.regression_search import BROKEN, SeriesFindings
from pipeline.questions.runs import as_json, natural_order
from pipeline.questions.steps import MIN_POINTS
from pipeline.render import charts
from pipeline.render.answer import BLANK, ROWS_SHOWN, Answer, Block, Cell, Chart, Figure, Link, Sheet, more
from pipeline.render.charts import Axis
from pipeline.render.wording import capitalised, counted, duration, figure, short_commit, shortened, some

_OF_A_SUBJECT = (
    *("collection", "line", "label", "implementation", "lineage"),
    *("gpu", "precision", "branch", "sample_id", "family"),
)
_OF_AN_EDGE = ("commit", "recorded_at", "latency_ns", "status")
col = pl.col


class Regressions(Answer):
    """What `regressions` returns."""

    def __init__(self, found: SeriesFindings, rules: GateRules) -> None:
        self._found, self._rules = found, rules
        before, after, verdict = pl.concat(found.last_before), pl.concat(found.first_after), col("verdict")
        is_broken, is_time = verdict == BROKEN, col("kind") == Kind.TIME.value
        is_worse = is_broken | (col("worse_percent") > 0)
        changes = pl.concat(found.changes).with_columns(
            *before.select(*_OF_A_SUBJECT, "problem"),
            *(
                each.alias(f"{each.name}_{side}")
                for side, runs in (("a", before), ("b", after))
                for each in runs.select(
                    *_OF_AN_EDGE, version=pl.when("is_versioned").then("framework_version")
                )
            ),
            last_before=as_json(before),
            first_after=as_json(after),
        )
        self._changes = changes.with_columns(
            regression=pl.when(is_broken)
            .then(col("limit") < inf)
            .otherwise((verdict == "regression") & (col("worse_percent") > col("limit")) & ~col("accepted")),
            change_percent=(col("after") / col("before") - 1) * 100,
            before_ns=pl.when(is_broken).then("latency_ns_a").when(is_time).then("before"),
            after_ns=pl.when(is_time).then("after"),
            below_memory_floor=col("suspicions").list.contains(BELOW_MEMORY_FLOOR),
            last_good_commit=pl.when(is_worse).then("commit_a"),
            first_bad_commit=pl.when(is_worse).then("commit_b"),
        ).sort(~is_broken, *_order(), maintain_order=True)
        self._broken = self._changes.filter("regression", is_broken)
        self._over = self._changes.filter("regression", ~is_broken).sort(
            "worse_percent", descending=True, maintain_order=True
        )
        self._runs: dict[str, pl.DataFrame] = {
            name: pl.concat(getattr(found, name)).sort(_order(), maintain_order=True)
            for name in ("unordered", "missing", "spikes", "new_faults")
        }

    def _counting(self, name: str) -> pl.DataFrame:
        """The runs of this kind of finding, without those that kledger.toml exempts from the gate."""
        return self._runs[name].filter("counts")

    @property
    def _faults(self) -> list[str]:
        rules, found, missing, new = self._rules, [], self._counting("missing"), self._counting("new_faults")
        if rules.percent is not None and len(self._over):
            found.append(f"{counted(len(self._over), 'regression')} of more than {rules.bound}.")
        if rules.is_gate and len(self._broken):
            found.append(f"{len(self._broken):,} broken: {_some(self._broken)}.")
        if rules.is_gate and len(new := new.filter(col("failed") | (not rules.allow_missing))):
            found.append(
                f"{len(new):,} suspect, or new and failing, in the newest measurement: {_some(new)}."
            )
        if rules.is_gate and not rules.allow_missing and len(missing):
            found.append(f"{len(missing):,} missing from the newest measurement: {_some(missing)}.")
        return found

    @property
    def _uncertainties(self) -> list[str]:
        found = []
        if len(runs := self._counting("unordered")):
            found.append(
                f"no verdict for {len(runs):,} series ({_some(runs)}): only modification times order their "
                f"files, and those lie within minutes. {SET_A_TIME}"
            )
        if len(runs := self._counting("spikes")):
            found.append(
                f"the newest point of {len(runs):,} series is far worse than usual ({_some(runs)}). "
                "Another measurement would show whether that lasts."
            )
        return found

    @property
    def failures(self) -> list[str]:
        return [*self._faults, *self._uncertainties] if self._rules.is_gate else []

    @property
    def verdict(self) -> str | None:
        """`pass`, `fail` or `cannot judge`. None with no gate."""
        return (
            (FAIL if self._faults else CANNOT_JUDGE if self.failures else PASS)
            if self._rules.is_gate
            else None
        )

    def to_polars(self) -> pl.DataFrame:
        """A row for each step and each broken series."""
        return self._changes.select(
            "collection",
            col("label").alias("problem"),
            *("implementation", "gpu", "precision", "verdict", "metric", "unit", "before", "after"),
            *("change_percent", "worse_percent", "regression", "last_good_commit", "first_bad_commit"),
            since="recorded_at_b",
        )

    def fields(self) -> dict[str, Any]:
        verdicts = self._changes["verdict"]
        steps = self._changes.select(
            col("label").alias("problem"),
            *(
                *("verdict", "regression", "metric", "unit"),
                *("before", "after", "change_percent", "worse_percent"),
            ),
            *("before_ns", "after_ns", "points_before", "points_after", "below_memory_floor", "changes"),
            *("last_good_commit", "first_bad_commit", "last_before", "first_after"),
        )
        return {
            "passed": self.passed,
            "verdict": self.verdict,
            "failures": self.failures,
            "series": self._found.series,
            "regressions": (verdicts == "regression").sum(),
            "broken": (verdicts == BROKEN).sum(),
            "ordered_by_modification_time": self._found.by_mtime,
            "warnings": self.warnings(),
            "steps": steps,
            **{name: as_json(runs).struct.unnest() for name, runs in self._runs.items()},
        }

    @property
    def headline(self) -> str:
        counts = {
            BROKEN: len(self._broken),
            "with no verdict": len(self._counting("unordered")),
            "far worse than usual": len(self._counting("spikes")),
            "suspect or new and failing": len(self._counting("new_faults")) * self._rules.is_gate,
            "missing": len(self._counting("missing")),
        }
        parts = [f"{self._rules.regressions(len(self._over))} in {self._found.series:,} series"]
        return headline(
            self.verdict, [*parts, *(f"{number:,} {what}" for what, number in counts.items() if number)]
        )

    def blocks(self, everything: bool = False) -> list[Block]:
        listed = pl.concat([self._broken, self._over])
        # Without a gate, a short list of steps is shown in full.
        if lists_all := everything or (not self._rules.is_gate and len(self._changes) <= ROWS_SHOWN):
            listed = pl.concat([listed, self._changes.filter(~col("regression"))])
        shown = listed if lists_all else listed.head(ROWS_SHOWN)
        blocks: list[Block] = [_sheet(shown, everything)] if len(shown) else []
        return [
            *blocks,
            more(len(listed) - len(shown), "regressions"),
            list(self._notes(everything, lists_all)),
        ]

    def _notes(self, everything: bool, lists_all: bool) -> Iterator[str]:
        yield from map(capitalised, self._uncertainties)
        if len(missing := self._counting("missing")):
            yield (
                "Missing from the newest measurement: "
                f"{', '.join(missing['label']) if everything else _some(missing)}."
            )
        if self._rules.is_gate and len(new := self._counting("new_faults")):
            yield f"Suspect, or new and failing: {_some(new)}."
        if series := self._found.series:
            steps = self._changes.filter(col("verdict") != BROKEN)
            standing = counted(int((steps["verdict"] == "regression").sum()), "standing regression")
            hint = " --all lists every step." * (len(steps) > len(self._over) and not lists_all)
            yield f"{series:,} series tested: {counted(len(steps), 'step')}, {standing}.{hint}"
        elif not len(self._runs["unordered"]):
            yield f"No series to test: a benchmark needs {MIN_POINTS} measurements in one collection."
            yield "Give repeated runs one name with ingest --set collection=NAME, or use kledger compare."

    def warnings(self, everything: bool = False) -> list[str]:
        number = self._found.by_mtime
        return [
            f"the order of {number:,} series rests on their files' modification times. {SET_A_TIME}"
        ] * bool(number)

    def charts(self) -> list[Chart]:
        steps = self._changes.drop_nulls("worse_percent").sort(-col("worse_percent").abs()).head(ROWS_SHOWN)
        if steps.is_empty():
            return []
        rows = steps.select(name=pl.Series(_names(steps)), x=1 + col("worse_percent") / 100, kind="verdict")
        return [
            charts.ranges("The largest steps", rows, Axis("Cost after the step ÷ cost before", log=True), 1)
        ]


def _order() -> list[pl.Expr]:
    rest = (col(name) for name in ("implementation", "sample_id", "gpu", "precision"))
    return [col("collection"), natural_order(col("label")), *rest]


def _some(runs: pl.DataFrame) -> str:
    return some(runs["label"].unique(maintain_order=True).to_list())


def _names(changes: pl.DataFrame) -> list[str]:
    """Names each series by its problem, and by whatever else differs among those listed."""
    details = [
        name for name in ("branch", "sample_id", "precision", "gpu", "family") if changes[name].n_unique() > 1
    ]
    own = pl.when(col("problem").ne_missing(col("implementation"))).then("lineage")
    holder, shared = (
        pl.concat_str("collection", own, separator="/", ignore_nulls=True),
        pl.format("row {}", col("shared_row") + 1),
    )
    return (
        changes.select(pl.concat_str(holder, "label", *details, shared, separator=" · ", ignore_nulls=True))
        .to_series()
        .to_list()
    )


def _sheet(changes: pl.DataFrame, whole: bool) -> Sheet:
    names = _names(changes) if whole else shortened(_names(changes))
    rows: list[list[Cell]] = [
        [Link(name, "history", {"name": f"{row['collection']}/{row['problem']}"}), *_cells(row)]
        for name, row in zip(
            names, changes.drop("last_before", "first_after").iter_rows(named=True), strict=True
        )
    ]
    edges = (
        ("Last before", "First after")
        if (changes["verdict"] == "improvement").any()
        else ("Last good", "First bad")
    )
    return Sheet(("Series", *edges, "Before", "After", "Change", "Verdict"), rows)


def _cells(change: dict[str, Any]) -> list[Cell]:
    notes = [
        *["gradual"] * change["is_drift"],
        *change["changes"],
        *change["suspicions"],
        *["accepted"] * change["accepted"],
    ]
    if change["verdict"] == BROKEN:
        verdict = f"{BROKEN} for {counted(change['points_after'], 'run')}"
        figures = [
            Figure(duration(change["before_ns"]), change["before_ns"]),
            Figure(change["status_b"], None),
            BLANK,
        ]
    else:
        verdict, percent = change["verdict"], change["change_percent"]
        figures = [Figure(figure(change[name], change["unit"]), change[name]) for name in ("before", "after")]
        figures.append(Figure(f"{percent:+,.1f}%", percent))
    return [*_when(change), *figures, f"{verdict}: {'; '.join(notes)}" if notes else verdict]


def _when(change: dict[str, Any]) -> list[str]:
    """The commits or versions on each side of a change if those differ, else the times in UTC."""
    for name in ("commit", "version"):
        if (old := change[f"{name}_a"]) and (new := change[f"{name}_b"]) and old != new:
            return [short_commit(old), short_commit(new)]
    return [f"{change[f'recorded_at_{side}']:%Y-%m-%d %H:%M}" for side in "ab"]
