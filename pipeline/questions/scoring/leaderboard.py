"""`leaderboard`: shows a `Ranking` as tables, notes and charts."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import polars as pl

from pipeline.questions.comparability import PERMANENT_DOUBTS
from pipeline.questions.scoring.ranking import Ranking, RankingOptions, number_in
from pipeline.questions.scoring.score import FAST_P_AXES
from pipeline.questions.scoring.standings import Speeds, Standing
from pipeline.questions.scoring.uncertainty import RESAMPLES, Estimate
from pipeline.records.observation import LABEL_PREFIX, Flag
from pipeline.render import charts
from pipeline.render.answer import BLANK, ROWS_SHOWN, Answer, Block, Cell, Chart, Figure, Link, Sheet, count
from pipeline.render.charts import Axis

CellOf = Callable[[Standing], Cell]

_NAMES_IN_A_NOTE = 4
_REASONS_IN_A_NOTE = 3
_COUNTS = (
    *("problems", "attempted", "samples", "compiled", "correct"),
    *("trusted", "correct_so_far", "problem_weak", "work_unproven"),
)


class Leaderboard(Answer):
    """What `leaderboard` returns. `rows` are sorted by level, and best first within a level."""

    def __init__(self, ranking: Ranking, chosen: RankingOptions) -> None:
        self.rows, self.denominators = ranking.rows, ranking.denominators
        self._remarks, self._chosen = ranking.remarks, chosen
        self._has_untrusted = any(row.trusted < row.correct for row in self.rows)

    @property
    def headline(self) -> str:
        return f"Ranked by {self._ranked_by}, with 95% intervals"

    @property
    def _ranked_by(self) -> str:
        correctness = "trusted correctness" if self._has_untrusted else "correctness"
        return correctness if self._chosen.rank == "correct" else f"strict fast_{self._chosen.p:g}"

    def _ranked_figure(self, row: Standing) -> Estimate | None:
        if self._chosen.rank == "correct":
            return row.trusted_rate
        return row.strict.fast_p[self._chosen.p] if row.strict else None

    def blocks(self, everything: bool = False) -> list[Block]:
        return [self._sheet(), *self._by_level(), *self._progress(), self._notes(everything)]

    def _sheet(self) -> Sheet:
        """The main table.

        Speed columns appear only if some row has speeds, and @k uses the largest shared k.
        """
        rows, several = self.rows, [set(row.pass_at_k) for row in self.rows if row.samples > 1]
        k = max(set.intersection(*several)) if several else 1
        columns: dict[str, CellOf] = {"Model": _linked_name}
        if self._chosen.label:
            columns[f"By {self._chosen.label}"] = lambda row: row.label or ""
        columns["Level"] = lambda row: row.problem_set
        if any(row.attempted < row.problems for row in rows):
            columns["Attempted"] = lambda row: count(row.attempted)
        columns["Trusted" if self._has_untrusted else "Correct"] = lambda row: Figure(
            f"{row.trusted:,} of {row.problems:,}", row.trusted
        )
        columns["Rate"] = lambda row: _share(row.trusted_rate)
        if self._has_untrusted:
            columns["Correct by KernelBench"] = lambda row: Figure(
                f"{row.correct:,}", row.correct, f"{row.correctness.value:.1%}"
            )
        if k > 1:
            columns[f"pass@{k}"] = lambda row: _share(row.pass_at_k.get(k))
        if any(row.speeds for row in rows):
            columns |= self._speed_columns("", k, lambda row: row.speeds)
            columns |= self._speed_columns("Strict ", k, lambda row: row.strict)
        if any(row.against_next for row in rows):
            columns["p vs next"] = lambda row: _p_value(row.against_next.p) if row.against_next else BLANK
        return Sheet(list(columns), [[cell(row) for cell in columns.values()] for row in rows])

    def _speed_columns(
        self, prefix: str, k: int, of: Callable[[Standing], Speeds | None]
    ) -> dict[str, CellOf]:
        p = self._chosen.p

        def column(cell: Callable[[Speeds], Figure]) -> CellOf:
            return lambda row: cell(figures) if (figures := of(row)) else BLANK

        columns = {f"{prefix}fast_{p:g}": column(lambda each: _share(each.fast_p[p]))}
        if k > 1:
            columns[f"{prefix}fast_{p:g}@{k}"] = column(
                lambda each: _share(each.fast_p_at_k.get(k, {}).get(p))
            )
        return columns | {f"{prefix}geomean".capitalize(): column(lambda each: _times(each.geomean_speedup))}

    def _by_level(self) -> Iterator[Sheet]:
        """A table of models by level, if any model ran several levels."""
        figures: defaultdict[str, dict[str, Estimate | None]] = defaultdict(dict)
        for row in self.rows:
            figures[_with_label(row)][row.problem_set] = self._ranked_figure(row)
        if len(figures) < len(self.rows):
            ranked = sorted(
                figures.items(), key=lambda each: -sum(figure.value for figure in each[1].values() if figure)
            )
            rows: list[list[Cell]] = [
                [name, *(_share(own.get(level)) for level in self.denominators)] for name, own in ranked
            ]
            yield Sheet(["Model", *self.denominators], rows, f"Models by level: {self._ranked_by}")

    @property
    def _turns(self) -> list[Standing]:
        rows = (row for row in self.rows if row.correct_so_far is not None)
        return sorted(rows, key=lambda row: (row.problem_set, row.name, number_in(row.label)))

    def _progress(self) -> Iterator[Sheet]:
        """A table of each model's progress along a numeric label, such as the turn."""
        cells: list[list[Cell]] = [
            [
                row.name,
                row.problem_set,
                Figure(row.label or "", number_in(row.label)),
                *map(count, (row.attempted, row.trusted, row.correct_so_far)),
            ]
            for row in self._turns
        ]
        if cells:
            yield Sheet(
                ["Model", "Level", f"By {self._chosen.label}", "Attempted", "Correct", "Correct so far"],
                cells,
            )

    def _notes(self, everything: bool) -> list[str]:
        """The notes under the table. Rows to which the same note applies share it."""
        rows, sizes = self.rows, {row.problem_set: row.problems for row in self.rows}
        baselines = {(row.problem_set, row.baseline) for row in rows if row.baseline}
        general = {
            "Extras are problems that are numbered beyond KernelBench's level.": any(
                row.problem_set != row.level for row in rows
            ),
            "A problem that a model did not attempt counts as failed.": any(
                row.attempted < row.problems for row in rows
            ),
            "Trusted is correct, and neither suspect nor unchecked.": self._has_untrusted,
            f"p is an exact McNemar test of {self._ranked_by} against the next in rank.": any(
                row.against_next for row in rows
            ),
            "The speeds of one level are against different baselines, so compare them with care.": len(
                baselines
            )
            > len(dict(baselines)),
        }
        about: defaultdict[tuple[str, str], list[Standing]] = defaultdict(list)
        for row in rows:
            for note in _notes_on(row, everything):
                about[note].append(row)
        return [
            *(f"{level} is out of {sizes[level]:,}: {basis}." for level, basis in self.denominators.items()),
            *(note for note, applies in general.items() if applies),
            *(f"{lead}{self._whose(whose)}: {text}." for (lead, text), whose in about.items()),
            *self._remarks,
        ]

    def _whose(self, rows: list[Standing]) -> str:
        if len(rows) == len(self.rows):
            return ""
        named = {row.name for row in rows}
        whole_models = sum(row.name in named for row in self.rows) == len(rows)
        full_names = (
            _with_label(row) + f" on {row.problem_set}" * (len(self.denominators) > 1) for row in rows
        )
        names = list(dict.fromkeys((row.name for row in rows) if whole_models else full_names))
        more = len(names) - _NAMES_IN_A_NOTE
        return f" for {', '.join(names[:_NAMES_IN_A_NOTE])}" + f" and {more:,} more" * (more > 0)

    def to_polars(self) -> pl.DataFrame:
        """A row for each of `rows`. Columns that end in `_low` and `_high` hold a figure's interval."""
        label = [f"{LABEL_PREFIX}{self._chosen.label}"] if self._chosen.label else []
        flat = [dict(_flat_figures(row)) for row in self.rows]
        figures = dict.fromkeys(name for each in sorted(flat, key=len, reverse=True) for name in each)
        # These have columns even where no row has a speed.
        figures |= dict.fromkeys(
            side + name
            for side in ("", "strict_")
            for name in (f"fast_{self._chosen.p:g}", "geomean_speedup")
        )
        texts = ("level", "problem_set", "variant", "baseline", "no_speed")
        schema: dict[str, Any] = dict.fromkeys(("model", *label, *texts), pl.String) | dict.fromkeys(
            _COUNTS, pl.Int64
        )
        schema |= {name + end: pl.Float64 for name in figures for end in ("", "_low", "_high")}
        records = [
            {name: getattr(row, name) for name in ("model", *texts, *_COUNTS)}
            | dict.fromkeys(label, row.label)
            | {
                name + end: value
                for name, each in own.items()
                for end, value in zip(("", "_low", "_high"), each or (), strict=False)
            }
            | {"p_vs_next": row.against_next and row.against_next.p}
            for row, own in zip(self.rows, flat, strict=True)
        ]
        return pl.DataFrame(records, schema | {"p_vs_next": pl.Float64})

    def fields(self) -> dict[str, Any]:
        plain = (
            *("model", "level", "problem_set", "variant", "collections"),
            *(*_COUNTS, "failures", "baseline", "no_speed"),
        )
        rows = [
            {
                name: getattr(row, name)
                for name in (*plain, "suspect", "no_strict_credit", "not_scored", "unverified")
            }
            | {"labels": {self._chosen.label: row.label} if self._chosen.label else {}}
            | row.figures()
            | {"intervals": row.figures(lambda each: [each.low, each.high])}
            | {"against_next": row.against_next and row.against_next._asdict()}
            for row in self.rows
        ]
        chosen = {name: getattr(self._chosen, name) for name in ("by", "over", "rank", "p", "seed")}
        return chosen | {
            "resamples": RESAMPLES,
            "denominators": self.denominators,
            "rows": rows,
            "notes": self._notes(True),
        }

    def charts(self) -> list[Chart]:
        def name(row: Standing) -> str:
            return row.name + f" · {row.problem_set}" * (len(self.denominators) > 1)

        if self._turns:
            turns = [
                (number_in(row.label), (row.correct_so_far or 0) / row.problems, name(row))
                for row in self._turns
            ]
            points, share = (
                pl.DataFrame(turns, ["x", "y", "line"], orient="row"),
                Axis("Correct so far", format=".0%", zero=True),
            )
            return [charts.lines("Progress", points, Axis(str(self._chosen.label)), share)]
        most = max(ROWS_SHOWN // len(self.denominators), 3)
        leaders = [
            row
            for level in self.denominators
            for row in [each for each in self.rows if each.problem_set == level][:most]
        ]
        figures = [
            (name(row), row.problem_set, *figure) for row in leaders if (figure := self._ranked_figure(row))
        ]
        dots = pl.DataFrame(figures, ["name", "kind", "x", "low", "high"], orient="row")
        title = self._ranked_by.capitalize() + f" (the first {most} of each level)" * (
            len(leaders) < len(self.rows)
        )
        found = [
            charts.ranges(
                title, dots, Axis("Share of problems, with its 95% interval", format=".0%", zero=True)
            )
        ]
        if curves := [row.curve(name(row), strict=True) for row in self.rows if row.strict]:
            found.append(charts.lines("Strict fast_p", pl.concat(curves), *FAST_P_AXES, steps=True))
        return found


def _with_label(row: Standing) -> str:
    return row.name + f" [{row.label}]" * bool(row.label)


def _linked_name(row: Standing) -> Cell:
    if len(row.collections) > 1 or row.label or row.variant:
        return row.name
    return Link(row.name, "score", {"collection": row.collections[0], "baseline": row.baseline})


def _share(estimate: Estimate | None) -> Figure:
    if estimate is None:
        return BLANK
    return Figure(
        f"{estimate.value:.1%}", estimate.value, f"{estimate.low * 100:.0f}–{estimate.high * 100:.0f}"
    )


def _times(estimate: Estimate | None) -> Figure:
    if estimate is None:
        return BLANK
    value, low, high = (f"{each:,.2f}" if each >= 0.1 else f"{each:.2g}" for each in estimate)
    return Figure(f"{value}×", estimate.value, f"{low}–{high}")


def _p_value(p: float) -> Figure:
    return Figure(f"{p:.4f}" if p >= 0.0001 else "<0.0001", p)


def _notes_on(row: Standing, everything: bool) -> Iterator[tuple[str, str]]:
    def listed(reasons: Mapping[str, int]) -> str:
        words = [f"{reason} ({number:,})" for reason, number in reasons.items()]
        more = len(words) - _REASONS_IN_A_NOTE
        return "; ".join(words[:_REASONS_IN_A_NOTE]) + f"; and {more:,} more" * (more > 0)

    yield ("No speed", row.no_speed) if row.no_speed else ("Baseline", str(row.baseline))
    if denied := {flag: n for flag, n in row.no_strict_credit.items() if flag != Flag.WORK_UNPROVEN}:
        yield "No strict credit", listed(denied)
    if row.problem_weak:
        yield "Weak", row.weak
    if row.repeats:
        yield "Rows that share a key, and count as more samples", f"{row.repeats:,}"
    if row.not_scored:
        yield "Correct but not scored, so fast_p may be too low", listed(row.not_scored)
    if doubts := [doubt for doubt in row.unverified if everything or doubt not in PERMANENT_DOUBTS]:
        yield "Unverified", "; ".join(doubts)


def _flat_figures(row: Standing) -> Iterator[tuple[str, Estimate | None]]:
    yield from (("correctness_rate", row.correctness), ("trusted_rate", row.trusted_rate))
    several = row.samples > 1
    yield from ((f"pass@{k}", each) for k, each in row.pass_at_k.items() if several)
    for side, figures in (("", row.speeds), ("strict_", row.strict)):
        if figures:
            yield from ((f"{side}fast_{p:g}", each) for p, each in figures.fast_p.items())
            for k, at_k in figures.fast_p_at_k.items() if several else ():
                yield from ((f"{side}fast_{p:g}@{k}", each) for p, each in at_k.items())
            yield f"{side}geomean_speedup", figures.geomean_speedup
