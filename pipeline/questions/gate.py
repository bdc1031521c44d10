"""`gate`: compares the results of one checkout with those of the commit that it builds on."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import ceil
from statistics import median
from typing import Any

import polars as pl

from pipeline.catalogue import gpus
from pipeline.ingestion.checkout_results import CHECKOUT_LABEL, Recorded
from pipeline.questions.compare import Compared, headline
from pipeline.questions.comparison import CANNOT_JUDGE, FAIL, PASS, PairedRuns, judged_statistic
from pipeline.questions.gate_rules import GateRules, name_matches, names_in
from pipeline.questions.names import names_of, near_names
from pipeline.questions.run_sources import RunSource
from pipeline.questions.runs import Statistic, load, with_labels
from pipeline.questions.selection import Selector, is_same_commit, values_of
from pipeline.questions.sides import Side
from pipeline.render.answer import ROWS_SHOWN, Answer, Block, Chart, Code
from pipeline.render.wording import capitalised, counted, short_commit, some

_LEVEL_POINTS = 5  # the level before a step is the median of this many points
col = pl.col


class Gated(Answer):
    """What `gate` returns. `compared` is the comparison with the base, if there was one."""

    def __init__(
        self, source: RunSource, recorded: Recorded, rules: GateRules, statistic: Statistic | None
    ) -> None:
        self._recorded, self._rules, self.compared, self.base = recorded, rules, None, None
        self._faults, self._uncertainties, self._notes, self._toml_lines = list(recorded.faults), [], [], []
        options: dict[str, Any] = {"statistic": judged_statistic(statistic, rules), "renamed": rules.renamed}
        if (new := _measured_now(source, recorded, options)) is None:
            self._faults.append(
                "the results hold no run of this checkout. Measure again, into an emptied folder."
            )
            self._runs = 0
            return
        self._runs = len(new.current)
        main, place = _on_the_same_gpus(source.runs([recorded.main]), new), recorded.place
        held = [each for each in values_of(main, col("commit")) if each != place.commit or each == place.base]
        if order := _places_among(held, place.ancestors):
            self.base = max(order, key=order.__getitem__)
            old = _reference(source, recorded, main, new, order, options)
        else:
            old = None
        if old is None:
            self._with_no_base(new, is_hidden=bool(held) and place.is_shallow)
            return
        comparison = PairedRuns(old, new, rules, statistic)
        self.compared = Compared(comparison)
        self._faults += comparison.faults
        self._uncertainties += comparison.uncertainties
        if place.base and self.base and not is_same_commit(self.base, place.base):
            self._notes.append(
                f"The base, {short_commit(place.base)}, was never measured on this GPU. "
                f"A is its nearest ancestor that was, {short_commit(self.base)}."
            )
        self._notes += [*_standing_steps(comparison), *_moved_controls(comparison)]
        self._toml_lines = list(_toml_lines(comparison, str(self.base)))

    def _with_no_base(self, new: Side, *, is_hidden: bool) -> None:
        runs, place = new.runs(), self._recorded.place
        faulty = runs.filter(col("failed") | (col("suspect") & (not self._rules.allow_missing)))
        if len(faulty := faulty.filter(self._rules.limits(faulty).is_finite())):
            self._faults.append(
                f"{counted(len(faulty), 'new run')} failed or suspect: {some(names_of(faulty).to_list())}."
            )
        if is_hidden:
            self._uncertainties.append(
                f"the base, {short_commit(place.base or '')}, was never measured, "
                "and this shallow clone hides its "
                "ancestors. Fetch the history (fetch-depth: 0), or run the gate on that commit."
            )
        else:
            self._notes.append(
                "No commit that this one builds on was measured on this GPU, "
                f"in the collection {self._recorded.main}."
            )

    @property
    def failures(self) -> list[str]:
        return [*self._faults, *self._uncertainties]

    @property
    def verdict(self) -> str:
        """`pass`, `fail` or `cannot judge`."""
        return FAIL if self._faults else CANNOT_JUDGE if self._uncertainties else PASS

    @property
    def headline(self) -> str:
        unread = ["some results could not be read"] * bool(self._recorded.faults)
        if self.compared:
            return headline(self.verdict, unread + self.compared.findings)
        found = (
            "no results"
            if not self._runs
            else "the base is unknown"
            if self._uncertainties
            else "recorded, with nothing to compare"
        )
        return headline(self.verdict, [*unread, found])

    def blocks(self, everything: bool = False) -> list[Block]:
        unread = self._recorded.faults  # each starts with a path
        own = [] if self.compared else [each for each in self.failures if each not in unread]
        dirty = "The checkout has uncommitted changes, so these results join no commit's history."
        notes = [*unread, *map(capitalised, own), *self._notes, *[dirty] * bool(self._recorded.place.changes)]
        intent: list[Block] = [
            ["If this is intended, say so in kledger.toml:"],
            Code(["[gate]", *self._toml_lines]),
        ]
        return [
            *(self.compared.blocks(everything) if self.compared else []),
            notes,
            *intent * bool(self._toml_lines),
        ]

    def warnings(self, everything: bool = False) -> list[str]:
        return [*self._recorded.warnings, *(self.compared.warnings(everything) if self.compared else [])]

    def charts(self) -> list[Chart]:
        return self.compared.charts() if self.compared else []

    def to_polars(self) -> pl.DataFrame:
        """The frame of `compare`. Empty if there was nothing to compare."""
        return self.compared.to_polars() if self.compared else pl.DataFrame()

    def fields(self) -> dict[str, Any]:
        verdict = {"passed": self.passed, "verdict": self.verdict, "failures": self.failures}
        about = {
            "commit": self._recorded.place.commit,
            "base": self.base,
            "collection": self._recorded.collection,
        }
        said = {
            "runs": self._runs,
            "headline": self.headline,
            "notes": self._notes,
            "to_accept": self._toml_lines,
        }
        return verdict | (self.compared.fields() if self.compared else {"pairs": []}) | verdict | about | said


def _measured_now(source: RunSource, recorded: Recorded, options: dict[str, Any]) -> Side | None:
    place = recorded.place
    is_own = (
        col("labels").map.get(CHECKOUT_LABEL) == recorded.state
        if place.changes
        else col("commit") == place.commit
    )
    runs = load(source, source.runs([recorded.collection]).filter(is_own), **options)
    if runs.is_empty() or not recorded.has_results:
        return None
    name = recorded.collection + f"@{short_commit(place.commit)}" * (not place.changes)
    side = Side.of(source, Selector(name, recorded.collection), runs)
    return replace(side, current=side.current.filter(~col("left_over")))


def _on_the_same_gpus(runs: pl.LazyFrame, new: Side) -> pl.LazyFrame:
    own = new.timeline["gpu_name"].drop_nulls().unique()
    same = [
        gpu
        for gpu in values_of(runs, col("gpu_name"))
        if any(gpus.may_be_the_same(gpu, each) for each in own)
    ]
    return runs.filter(col("gpu_name").is_in(same).fill_null(True)) if len(own) else runs


def _places_among(commits: Sequence[str], ancestors: Sequence[str]) -> dict[str, int]:
    """Numbers those of `commits` that are in `ancestors`. The nearest ancestor gets the highest number."""
    by_start = {commit[:7]: (len(ancestors) - place, commit) for place, commit in enumerate(ancestors)}
    found = ((commit, *by_start.get(commit[:7], (0, ""))) for commit in commits)
    return {commit: place for commit, place, whole in found if place and is_same_commit(commit, whole)}


def _reference(
    source: RunSource,
    recorded: Recorded,
    main: pl.LazyFrame,
    new: Side,
    order: dict[str, int],
    options: dict[str, Any],
) -> Side | None:
    """Side A: each benchmark's newest good run among the ancestors.

    It is taken per benchmark, so that an ancestor whose measurement was incomplete does not hide a
    regression.
    """
    is_ancestor = col("commit").is_in(list(order))
    runs = load(
        source, main if recorded.place.is_shallow else main.filter(is_ancestor), commit_order=order, **options
    )
    # A shallow clone hides the ancestors, so the main branch's earlier commits are used in their place.
    is_earlier = (col("moment") < col("moment").filter(is_ancestor).min()) & (
        col("commit") != recorded.place.commit
    )
    benchmark = pl.struct("task", "spelling", "implementation", "model", "sample_id", "types").hash()
    still_fails = benchmark.is_in(new.runs().filter("failed").select(benchmark).to_series().implode())
    runs = runs.filter(is_ancestor | is_earlier, ~col("suspect"))
    runs = runs.filter(~col("failed") | still_fails | col("failed").all().over(benchmark))
    if runs.is_empty():
        return None
    name = f"{recorded.main}@{short_commit(max(order, key=order.__getitem__))}"
    side = Side.of(
        source,
        Selector(name, recorded.main),
        runs.drop("row").with_row_index("row").with_columns(branch=pl.lit(None, pl.String)),
    )
    newest = side.runs().filter(
        col("commit") == col("commit").last().over(benchmark, pl.when(~still_fails).then("family"))
    )
    return replace(side, current=newest.select("row", other_version=False, left_over=False))


def _standing_steps(comparison: PairedRuns) -> Iterator[str]:
    """A note on slowdowns that earlier commits of the main branch caused, and that this one still has."""
    margin = 1 + pl.max_horizontal("limit", "noise_percent") / 100
    now = col("costs").list.last() / col("ratio")
    figures = comparison.figures.filter(
        "headline", ~col("regression"), now > col("costs").list.min() * margin
    )
    figures = figures.join(comparison.pairs.filter(~col("is_control")).select("pair", "row_b"), on="pair")
    found = []
    for figure in figures.with_columns(now=now, margin=margin).iter_rows(named=True):
        costs = [*figure["costs"], figure["now"]]
        for cut in range(1, len(costs) - 1):
            before = median(costs[max(cut - _LEVEL_POINTS, 0) : cut])
            if min(costs[cut:]) > before * figure["margin"]:
                percent, run = (
                    (median(costs[cut:]) / before - 1) * 100,
                    comparison.b.at(pl.Series([figure["row_b"]])),
                )
                (names,) = names_in(run)
                if not any(
                    name_matches(each.benchmark, names) and percent <= each.slower_by
                    for each in comparison.rules.accept
                ):
                    found.append(
                        (
                            percent,
                            (
                                f"{names[0]} (+{percent:,.0f}% since "
                                f"{short_commit(figure['commits'][cut] or '')})"
                            ),
                        )
                    )
                break
    if found:
        yield f"Standing from earlier commits: {some([text for _, text in sorted(found, reverse=True)])}."


def _moved_controls(comparison: PairedRuns) -> Iterator[str]:
    """A note if at least half of the baseline's rows changed too, which points to the host."""
    controls = comparison.pairs.filter("is_control").drop_nulls("worse_percent")
    moved = controls.filter(
        col("worse_percent").abs() > pl.max_horizontal("noise_percent", comparison.rules.percent), ~col("tie")
    )
    if 2 * len(moved) >= max(len(controls), 1):
        typical = moved.select(col("worse_percent").median()).item()
        yield (
            f"The baseline's times moved too, by typically {typical:+,.0f}% ({comparison.some(moved)}), "
            "so the host's speed probably changed."
        )


def _toml_lines(comparison: PairedRuns, base: str) -> Iterator[str]:
    """The lines to add under `[gate]` in kledger.toml to let this commit pass."""

    def quoted(name: str) -> str:
        return json.dumps(name, ensure_ascii=False)

    slower = comparison.regressed.filter("fails").drop_nulls("loss_percent").head(ROWS_SHOWN)
    losses = (
        with_labels(comparison.b.at(slower["row_b"]))
        .select("label", slower["loss_percent"])
        .unique("label", maintain_order=True)
    )
    if len(losses):
        yield "accept = ["
        for label, percent in losses.rows():
            # With room for the noise of the next measurement.
            allowed = ceil((percent + (100 + percent) * 0.05) / 5) * 5
            after = quoted(short_commit(base))
            yield f"  {{ benchmark = {quoted(label)}, slower_by = {allowed}, after = {after} }},"
        yield "]"
    if comparison.rules.allow_missing or comparison.missing.is_empty():
        return
    lost, new = (
        with_labels(comparison.a.at(comparison.missing["row"])),
        comparison.b.at(comparison.unpaired[1]["row"]),
    )
    renamed = dict(near_names(lost, new))
    if not renamed and lost["problem"].n_unique() == new["problem"].n_unique() == 1 and len(lost) == len(new):
        renamed = {
            old: name
            for old, name in [(lost["problem"][0], new["problem"][0])]
            if old and name and old != name
        }
    if renamed:
        names = [f"{quoted(old)} = {quoted(name)}" for old, name in renamed.items()]
        yield f"renamed = {{ {', '.join(names)} }}"
    lost = lost.filter(~col("problem").is_in(list(renamed)), ~col("implementation").is_in(list(renamed)))
    gone = (
        pl.when(col("problem").is_in(comparison.b.timeline["problem"].implode()))
        .then("label")
        .otherwise("problem")
    )
    if names := lost.select(gone).to_series().drop_nulls().unique(maintain_order=True).to_list():
        yield f"retired = [{', '.join(map(quoted, names))}]"
