"""Makes a table's mapping from the vocabulary and the user's answers, and asks about the rest."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from pipeline.readers.plain_table import verdicts, vocabulary
from pipeline.readers.plain_table.fields import IGNORE, NAMING, Field, fields_of_table
from pipeline.readers.plain_table.grid import FILE_FIELD, Indexes
from pipeline.readers.plain_table.mapping import BARE, BASELINES, MAX_DETAILS
from pipeline.readers.plain_table.questions import TIME_ROLES_LISTED, LookedUp, Question, shift_doubt
from pipeline.readers.plain_table.timings import Timing, take_counts, time_keys, timings_of, verdicts_about
from pipeline.readers.plain_table.vocabulary import USUAL, WORDS
from pipeline.readers.rightnow import STANDALONE_KEYS
from pipeline.records.context import RECORDED, Context
from pipeline.records.resource import token
from pipeline.records.units import Rate, Unit

_OF_KERNELBENCH = ("level", "problem_id", "sample_id")
# Roles that one field has, with what a second field of that role is.
_SECOND = {
    **dict.fromkeys(("problem", "kernel", "implementation", "sample", *_OF_KERNELBENCH), "ambiguous"),
    **dict.fromkeys(("gpu", "unit", "timer"), "setting"),
    **{"precision": "parameter", "error": "detail"},
}
_OF_THE_WORK = (*NAMING, "parameter", "label", "timer", *_OF_KERNELBENCH)
_ROWS_TO_JUDGE_BY = 20
_LONGEST_NAME = 40
_USUAL_TIME = re.compile(r"((triton|torch|fwd|bwd|h2d|cpu|total|compile)(_|$))*")


def look_up(found: LookedUp, unit: str | None, context: Context, *, is_one_of_several: bool) -> None:
    """Fills in the mappings and questions of a table that has been found. `unit` is a mapping's."""
    _Table(found, unit, context, is_one_of_several).look_up()


def rate_of(key: str) -> Rate | None:
    return Rate.parse(key.removeprefix("throughput_").removeprefix("bandwidth_"))


class _Table:
    def __init__(self, found: LookedUp, unit: str | None, context: Context, is_one_of_several: bool) -> None:
        self._context, self._found, self._grid, self._unit = context, found, found.grid, unit
        self._is_one_of_several, self._settings = is_one_of_several, found.answers.settings
        self._fields = fields_of_table(found.grid, found.answers)
        own = [each for each in self._fields if found.grid.nested or not each.is_outer]
        self._is_usual = all(map(_is_usual, own))
        if self._is_usual:  # its title is not read
            self._fields = [
                each for each in self._fields if each in own or "@" in each.name or each.is_answered
            ]

    def look_up(self) -> None:
        found, statistic = self._found, self._settings.get("statistic")
        if {each.key for each in self._fields}.issuperset(STANDALONE_KEYS):  # RightNow's average is a median
            next(each for each in self._fields if each.key == "avg_time_ms").answer("median")
        self._ask_about_twins()
        timings = timings_of(self._fields, found, is_usual=self._is_usual)
        self._settle_kernelbench()
        self._settle_second_fields()
        count = take_counts(timings, self._fields, statistic, found)
        for each in self._with("count"):
            if each is not count and not each.called:
                each.role = "parameter" if self._is_usual else "metric"
        self._ask_about_the_rest(timings)
        self._ask_about_repeats(timings, count)
        self._doubt_short_rows()
        self._doubt_lists(timings)
        self._doubt_headings_of_a_log(timings)
        row = self._row_keys(timings)
        for problem in dict.fromkeys(each.problem for each in timings):
            own = [
                self._timing_keys(each, timings, row, count) for each in timings if each.problem == problem
            ]
            found.mappings.append(row | ({"problem": {"text": problem}} if problem else {}) | {"timing": own})
        if not timings:
            found.mappings.append(row | {"timing": self._rates_alone(row)})

    def _with(self, *roles: str | None) -> list[Field]:
        """A field of times has the role of its run, and not of its cells."""
        return [
            each
            for each in self._fields
            if each.role in roles and not (each.time and each.role in ("problem", "implementation"))
        ]

    def _names(self, role: str) -> list[str]:
        return [each.name for each in self._with(role)]

    def _ask(self, field: Field, doubt: str = "") -> None:
        if answer := self._found.answers.role_of(field.name, field.key, is_open=True):
            field.answer(answer)
        else:
            field.role = "asked"
            self._found.ask_of(field.name, doubt)

    def _ask_about_twins(self) -> None:
        first: dict[str, Field] = {}
        for each in (each for each in self._fields if not each.is_outer and each.role != IGNORE):
            stem = each.name.rpartition("#")[0]
            twin = first.setdefault(self._grid.key(stem) if stem in self._grid.names else each.key, each)
            if twin is not each and not each.is_answered:
                each.time = None
                self._ask(each, f'it has two columns "{twin.name}" and "{each.name}"')

    def _settle_kernelbench(self) -> None:
        """Its names count only together."""
        if self._with("problem_id") and (self._with("level") or self._context.level):
            for each in self._with(None):
                each.role = "verdict" if each.key == "compiled" else None
        elif any(each.is_answered for each in self._with("problem_id")):
            doubt = "it does not say which level its problems are from. Pass --set level=1 (or 2, 3, ...)."
            self._found.questions.append(Question("level", doubt, reason="level_missing"))
        else:
            for each in self._with(*_OF_KERNELBENCH):
                each.role = "sample" if each.role == "sample_id" else None

    def _settle_second_fields(self) -> None:
        """The row's own field comes before one above it, and then the vocabulary's order holds."""

        def order(field: Field) -> tuple[bool, bool, bool, int]:
            is_index = field.role == "gpu" and all(
                re.fullmatch(r"(cuda:?)?\d*", cell) for cell in field.first_cells
            )
            return not field.is_answered, is_index, field.is_outer, vocabulary.precedence(field.key)

        for role, second in _SECOND.items():
            for each in sorted(self._with(role), key=order)[1:]:
                if not each.is_answered or role not in NAMING:
                    each.role = "parameter" if self._is_usual else "setting" if each.is_shared else second
        dates = sorted(self._with("date"), key=order)
        for each in dates[1:]:
            each.role = "date" if each.key == BARE else IGNORE
        is_problem_said = "problem" in self._settings or "problem" in self._found.answers.columns.values()
        for each in self._with("kernel") if is_problem_said and self._with("implementation") else ():
            if "kernel" not in each.key:
                each.role = "ambiguous"  # with both of its meanings taken, it may name a case
        for each in self._with("verdict", "error"):
            if each.is_shared and not each.is_answered:  # it may sum up the rows
                each.role = IGNORE if verdicts.all_pass(each.key, each.cells) else "ambiguous"

    def _ask_about_the_rest(self, timings: Sequence[Timing]) -> None:
        for each in self._with("label") if not (self._is_usual or self._with("problem_id")) else ():
            if each.key == "model" and not each.is_answered and len(each.cells) > 1:
                self._ask(each, "label if it wrote the kernel, parameter if the shapes are its")
        is_first_of_many = RECORDED in self._context.facts  # later rows may differ in any field
        for each in self._with(None, "ambiguous"):
            is_verdict = verdicts.may_be_verdicts(each.cells)
            is_key = "@" in each.name and self._names_rows(each)
            is_implementation = each.is_shared and vocabulary.role_of(each.key) in (
                "implementation",
                "kernel",
            )
            if (
                each.role
                or is_first_of_many
                or is_verdict
                or is_key
                or is_implementation
                or each.is_whole
                or each.holds_shapes
            ):
                self._ask(each)
        self._ask_if_needed(
            [each for each in self._with(None, "setting") if not each.is_fractional], _OF_THE_WORK
        )
        if self._settings.get("statistic") != "sample":
            # Any measured figure differs between repeats, so it counts only where nothing else does.
            counts = [
                each
                for each in self._with("metric")
                if not (each.time or each.is_answered) and all(map(str.isdigit, each.first_cells))
            ]
            of_a_row = (*_OF_THE_WORK, "asked", "sample", "date", "note")
            self._ask_if_needed(
                [*self._with(None, "setting"), *counts], of_a_row, "nothing else tells some rows apart"
            )
        if not timings and not any(rate_of(each.key) for each in self._with("metric")):
            for each in self._with(None):
                if each.is_numeric:
                    self._ask(each, f"if it holds times: {TIME_ROLES_LISTED}")
        for each in self._with(None, "setting"):
            is_read = not each.is_shared or vocabulary.role_of(each.key) == "setting"
            kept = "metric" if each.role is None and each.is_numeric else "detail"
            each.role = kept if is_read and each.name[0] != "@" else IGNORE

    def _names_rows(self, key: Field) -> bool:
        """Whether a heading or a key of JSON is a name that the file gives some of its rows."""
        in_wildcard = key.name.count("^") < self._found.locating.get("rows", "").count(".*")
        states_a_size = any(re.search(r"\w ?= ?\d", cell) for cell in key.cells) and not self._is_usual
        return in_wildcard or states_a_size or len(key.cells) > 1 or self._is_one_of_several

    def _kinds(self, *roles: str) -> Indexes:
        return self._grid.kinds(each.name for each in self._with(*roles) if not each.is_shared)

    def _ask_if_needed(self, fields: list[Field], roles: Sequence[str], doubt: str = "") -> None:
        """Asks about the fields in which some rows differ that agree in all fields of these roles."""
        if not fields or self._grid.size < 2 or (kinds := self._kinds(*roles)).max() + 1 == len(kinds):
            return
        for each in fields:
            own = self._grid.kinds([each.name])
            if len(np.unique(kinds * (own.max() + 1) + own)) > kinds.max() + 1:
                self._ask(each, doubt)

    def _ask_about_repeats(self, timings: Sequence[Timing], count: Field | None) -> None:
        """Bare times are samples of one run only where a column numbers them, or the user says so."""
        bare = [each for each in timings if each.fields.keys() == {BARE} and (each.is_total or not count)]
        is_numbered = any(len(each.first_cells) > 1 or len(each.cells) > 1 for each in self._with("sample"))
        if self._is_usual or is_numbered or self._settings.get("statistic"):
            return
        self._found.merges_repeats = False
        if not bare or self._grid.size < 2 or all(cell.startswith("[") for cell in bare[0].lead.first_cells):
            return
        if self._with("problem_id"):  # each is another attempt
            return
        kinds = self._kinds(*_OF_THE_WORK, "asked", "date", "note", "verdict", "error")
        is_timed = self._grid.matches(bare[0].lead.name, r"^[.,]?\d")
        if len(repeated := np.flatnonzero(is_timed & (np.bincount(kinds, is_timed)[kinds] > 1))):
            first, second = map(
                self._grid.position, repeated[kinds[repeated] == kinds[repeated[0]]][:2].tolist()
            )
            doubt = (
                f"{first} and {second} time the same work. "
                "Pass --set statistic=sample if such rows are samples "
                "of one run, or statistic=mean (or median) to keep each as a run."
            )
            self._found.questions.append(Question("statistic", doubt))

    def _doubt_short_rows(self) -> None:
        """People leave out a last column of remarks. Any other may have been lost from the middle."""
        for each in self._fields:
            if (
                each.name in self._grid.unreached
                and not each.is_answered
                and vocabulary.role_of(each.key) not in ("note", "error")
            ):
                self._found.ask_of(
                    each.name, f"{shift_doubt(self._grid)[:-1]}: ignore it if it is only empty"
                )

    def _doubt_lists(self, timings: Sequence[Timing]) -> None:
        """A list of times holds the samples of one run, unless a list of sizes goes with it."""

        def lengths(field: Field) -> list[int]:
            cells = self._grid.column(field.name)[:_ROWS_TO_JUDGE_BY].to_pylist()
            return [len(json.loads(cell)) if re.fullmatch(r"\[.*\]", cell) else 0 for cell in cells]

        if not (self._grid.nested and timings) or self._settings.get("statistic"):
            return
        with suppress(ValueError):  # text in brackets
            if max(own := lengths(timings[0].lead)) > 1:
                alike = [
                    each
                    for each in self._fields
                    if each.cells[:1] and each.cells[0][0] == "[" and lengths(each) == own
                ]
                if any(each.role in (*_OF_THE_WORK, "asked") for each in alike if not each.time):
                    names = ",".join(each.name for each in alike)
                    doubt = (
                        f"its lists {names} are of one length. "
                        f"Pass --set lists={names} if they have an item for "
                        "each run, or --set statistic=sample if the times are samples of one run."
                    )
                    # Their items may need no answer.
                    self._found.questions[:] = [
                        each
                        for each in self._found.questions
                        if not vocabulary.role_of(each.field or "") or each.field not in names.split(",")
                    ]
                    self._found.questions.append(Question("lists", doubt))

    def _doubt_headings_of_a_log(self, timings: Sequence[Timing]) -> None:
        if "pattern" in self._found.locating and timings:
            is_timed = self._grid.matches(timings[0].lead.name, ".")
            for each in self._with(*_OF_THE_WORK):
                if each.cells and not self._grid.matches(each.name, ".")[is_timed].any():
                    doubt = (
                        f"the group {each.name} matches only where no time does. If it is a heading, "
                        f"name it _{each.name}."
                    )
                    self._found.questions.append(Question("pattern", doubt))

    def _row_keys(self, timings: Sequence[Timing]) -> dict[str, Any]:
        metrics = self._with("metric")
        # Nothing says which of several implementations a rate is of.
        has_one_owner = len({each.implementation for each in timings}) < 2 or any(
            each.is_own for each in timings
        )
        units = {
            each.name: rate.value if has_one_owner and (rate := rate_of(each.key)) else "" for each in metrics
        }
        parameters = self._with("parameter")
        renamed = {each.called or each.key: each.name for each in parameters}
        details = self._names("detail")
        keys = {
            **self._naming_keys(timings),
            **{
                role: self._names(role)
                for role in ("precision", "gpu", "timer", "sample", "error", *_OF_KERNELBENCH)
            },
            "observed_at": [
                each.name for each in sorted(self._with("date"), key=lambda each: each.key == BARE)
            ],
            "notes": self._names("note"),
            "passed": [each.name for each in sorted(self._with("verdict"), key=_as_a_verdict)],
        }
        listed = {
            "parameters": renamed
            if any(each.called for each in parameters)
            else [each.name for each in parameters],
            "labels": {_label_name(each): each.name for each in self._with("label")},
            "metrics": units if any(units.values()) else list(units),
            "details": details[:MAX_DETAILS],
            "ignore": [name for name in self._names(IGNORE) if "@" not in name] + details[MAX_DETAILS:],
        }
        return (
            self._found.locating
            | {key: _single(value) for key, value in keys.items() if value}
            | {key: value for key, value in listed.items() if value or key not in ("details", "ignore")}
        )

    def _naming_keys(self, timings: Sequence[Timing]) -> dict[str, Any]:
        problem: list[Any] = self._names("problem")
        kernel, implementation = self._names("kernel"), self._names("implementation")
        if self._found.answers.columns.get(FILE_FIELD) == "problem":
            problem.insert(0, FILE_FIELD)
        if self._found.answers.columns.get(FILE_FIELD) == "implementation":
            implementation.insert(0, FILE_FIELD)
        is_named = problem or self._with("problem_id") or (timings and all(each.problem for each in timings))
        if not is_named and (said := self._settings.get("problem")):
            problem = [{"text": said}]
        elif not is_named and kernel and (self._is_usual or self._kernel_names_the_problem(timings)):
            problem, kernel = kernel, []
        elif (
            not is_named
            and not self._is_usual
            and (named := vocabulary.operation_named_by(self._grid.stem))
            and not self._may_name_a_problem()
        ):
            problem = [{"text": named}]
        elif not is_named and not self._is_usual:
            whose = f'"{kernel[0]}" may hold implementations, so ' if kernel else ""
            doubt = (
                f"{whose}nothing names the problem that was timed. Pass --set problem=NAME, "
                "or say which column "
                "does, as in --column op=problem. --column @file=problem takes the file's name."
            )
            self._found.questions.append(Question("problem", doubt))
        return {"problem": problem, "implementation": [*kernel, *implementation]}

    def _kernel_names_the_problem(self, timings: Sequence[Timing]) -> bool:
        """Not if it has a name such as `sgemm_naive`."""
        words = {word for cell in self._with("kernel")[0].first_cells for word in vocabulary.words_of(cell)}
        is_named_by_times = bool(timings) and all(each.implementation for each in timings)
        return (
            is_named_by_times or WORDS["times.libraries"].isdisjoint(words)
        ) and not self._may_name_a_problem()

    def _may_name_a_problem(self) -> bool:
        """Whether an unknown column holds the name of an operation."""
        unknown = (
            each for each in self._with("detail") if not each.is_answered and not vocabulary.role_of(each.key)
        )
        names = (cell for each in unknown for cell in each.first_cells if len(cell) <= _LONGEST_NAME)
        return any(not WORDS["tables.operations"].isdisjoint(vocabulary.words_of(name)) for name in names)

    def _timing_keys(
        self, timing: Timing, timings: Sequence[Timing], row: dict[str, Any], count: Field | None
    ) -> dict[str, Any]:
        keys: dict[str, Any] = {"part": timing.part} if timing.part else {}
        is_beside = timing.is_baseline or any(each.is_own for each in timings)
        if name := timing.implementation:
            is_eager = timing.is_baseline and BASELINES.issuperset(name.lower().split("_"))
            name = "torch" if is_eager and self._with("problem_id") else name
            of_row = [] if is_beside else [*self._names("kernel"), *self._names("implementation")]
            keys["implementation"] = _single(
                [*(each for each in of_row if each != row.get("problem")), {"text": name}]
            )
            if timing.is_baseline and (
                token(name) not in BASELINES
                or any(each.is_own for each in timings)
                or self._with("problem_id")
            ):
                keys["role"] = "baseline"
            elif is_beside and not timing.is_baseline:
                keys["metrics"] = []
        for key, role in (("passed", "verdict"), ("error", "error")):
            about = verdicts_about(timing, timings, sorted(self._with(role), key=_as_a_verdict), self._found)
            if len(about) != len(self._with(role)) * ("role" not in keys):
                keys[key] = about
        unit = Unit.parse(self._unit or self._context.unit or "")
        keys |= time_keys(timing, next(iter(self._with("unit")), None), unit, self._found)
        if self._unit and not vocabulary.unit_in_name(timing.lead.name):
            keys.setdefault("unit", self._unit)
        own = next((each for each in self._with("count") if each.called == timing.subject), count)
        if own:
            keys["calls" if timing.is_total else "samples"] = own.name
        if (statistic := self._settings.get("statistic")) and statistic != "total" and BARE in timing.fields:
            keys["statistic"] = statistic
        return keys

    def _rates_alone(self, row: dict[str, Any]) -> list[dict[str, Any]]:
        """Runs with no latency, for a table that has only rates."""
        metrics = row.get("metrics")
        if isinstance(metrics, dict):
            return [{"metrics": dict(sorted(row.pop("metrics").items(), key=lambda item: not item[1]))}]
        doubt = (
            "it has no column of times, such as mean_ms. Say which one holds them, as in --column took=time."
        )
        self._found.questions.append(Question("time", doubt, reason="malformed"))
        return []


def _is_usual(field: Field) -> bool:
    if field.is_answered:
        return field.role == IGNORE
    if field.time:
        return _USUAL_TIME.fullmatch(field.time.subject) is not None
    return field.key in USUAL or field.role in (IGNORE, "verdict") or field.key.startswith("label_")


def _as_a_verdict(field: Field) -> tuple[bool, int]:
    """The first that fails gives the status."""
    return field.key != "compiled", vocabulary.precedence(field.key)


def _label_name(field: Field) -> str:
    if field.is_answered or field.key.startswith("label_"):
        return token(field.called or field.key.removeprefix("label_"))[:40]
    return next((name for name in ("branch", "model") if field.key.endswith(name)), "commit")


def _single(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value
