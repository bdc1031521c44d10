"""Settles the role of each field beside the others, and asks wherever an answer could change a run."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from pipeline.readers.parsing.delimited import column_key
from pipeline.readers.plain_table.cells import NO_TIME
from pipeline.readers.plain_table.load.grid import Indexes
from pipeline.readers.plain_table.look_up import verdict_words, vocabulary
from pipeline.readers.plain_table.look_up.fields import (
    IGNORE,
    NAMING,
    OF_KERNELBENCH,
    UNNAMED,
    Fields,
    TableField,
    fields_of_table,
)
from pipeline.readers.plain_table.look_up.mapping_keys import mappings_of
from pipeline.readers.plain_table.look_up.naming import ask_about_sizes_in_names, doubt_the_kernel
from pipeline.readers.plain_table.look_up.questions import MAY_BE_TIMES, LookedUp, OpenQuestion, shift_doubt
from pipeline.readers.plain_table.look_up.timings import TimeFields, take_counts, timings_of
from pipeline.readers.plain_table.look_up.vocabulary import WORDS
from pipeline.readers.plain_table.mapping import BARE
from pipeline.readers.rightnow import STANDALONE_KEYS
from pipeline.records.context import RECORDED, Context

# The roles that only one field can have, each with the role that a second such field gets.
_SECOND = {
    **dict.fromkeys(("problem", "kernel", "implementation", "sample", *OF_KERNELBENCH), "ambiguous"),
    **dict.fromkeys(("gpu", "unit", "timer"), "setting"),
    **{"precision": "parameter", "error": "detail"},
}
_OF_THE_WORK = (*NAMING, "parameter", "label", "timer", *OF_KERNELBENCH)
_ROWS_TO_JUDGE_BY = 20
_WORDS_SHOWN = 8


def look_up(found: LookedUp, unit: str | None, context: Context, *, is_one_of_several: bool) -> None:
    """Fills in the mappings and questions of a table that has been found. `unit` is a mapping's."""
    fields = fields_of_table(found.grid, found.answers)
    own = [each for each in fields if found.grid.nested or not each.is_outer]
    if all(each.is_usual for each in own):  # then sizes in its title are not read
        fields = Fields(each for each in fields if each in own or "@" in each.name or each.is_answered)
        fields.are_usual = True
    timings = _Roles(fields, found, context, is_one_of_several).settle()
    found.mappings += mappings_of(fields, timings, found, unit, context.unit)


def _are_implementations(cells: list[str]) -> bool:
    """Whether all are well known. `v1` and `v2` alone may be versions of anything."""
    keys = list(map(column_key, cells))
    is_named = any(re.search("[a-z]{2}", key) for key in keys)
    return len(keys) > 1 and is_named and all(map(vocabulary.is_implementation, keys))


class _Roles:
    def __init__(self, fields: Fields, found: LookedUp, context: Context, is_one_of_several: bool) -> None:
        self._fields, self._found, self._grid, self._context = fields, found, found.grid, context
        self._is_one_of_several, self._settings = is_one_of_several, found.answers.settings

    def settle(self) -> list[TimeFields]:
        """Gives each field its final role, or asks about it. Returns the runs of a row."""
        fields, found = self._fields, self._found
        if {each.key for each in fields}.issuperset(STANDALONE_KEYS):  # RightNow's average is a median
            next(each for each in fields if each.key == "avg_time_ms").answer("median")
        self._ask_about_twins()
        self._look_up_cells()
        timings = timings_of(fields, found)
        self._settle_kernelbench()
        self._settle_second_fields()
        take_counts(timings, fields, self._settings.get("statistic"), found)
        doubt_the_kernel(fields, timings, found)
        self._ask_about_the_rest(timings)
        ask_about_sizes_in_names(fields, found)
        self._ask_about_repeats(timings)
        self._ask_about_verdict_words()
        self._ask_about_no_time(timings)
        self._doubt_short_rows()
        self._doubt_lists(timings)
        self._doubt_headings_of_a_log(timings)
        return timings

    def _look_up_cells(self) -> None:
        """A field such as `type`, or the key above some rows, is known if the vocabulary has its cells."""
        fields = self._fields
        has_problem = "problem" in self._settings or fields.having("problem", "problem_id")
        for each in fields.having(None, "ambiguous") if not fields.are_usual else ():
            is_key = "@" in each.name and each.name != UNNAMED and self._names_rows(each)
            if not (
                each.cells
                and (
                    "@" in each.name or each.role or each.is_shared or vocabulary.may_name_a_problem(each.key)
                )
            ):
                continue
            if all(map(vocabulary.problem_named_by, each.cells)):
                if not has_problem and ("@" in each.name or vocabulary.may_name_a_problem(each.key)):
                    each.role, has_problem = "problem", True
            elif all(map(vocabulary.is_precision, each.cells)) and not each.is_shared:
                each.role = "precision"
            elif is_key and all(re.fullmatch(r"\d+(x\d+)+", cell) for cell in each.cells):
                each.role, each.called = "parameter", "shape"
            elif not each.is_shared and WORDS["tables.passes"].issuperset(map(str.lower, each.cells)):
                each.role, each.called = "parameter", "pass"
            elif _are_implementations(each.cells) and (is_key or not fields.having("implementation")):
                each.role = "implementation"

    def _ask(self, field: TableField, doubt: str = "") -> None:
        if answer := self._found.answers.role_of(field.name, field.key, is_open=True):
            field.answer(answer)
        else:
            field.role = "asked"
            self._found.ask_of(field.name, doubt)

    def _ask_about_twins(self) -> None:
        first: dict[str, TableField] = {}
        for each in (each for each in self._fields if not each.is_outer and each.role != IGNORE):
            stem = each.name.rpartition("#")[0]
            twin = first.setdefault(self._grid.key(stem) if stem in self._grid.names else each.key, each)
            if twin is not each and not each.is_answered:
                each.time = None
                self._ask(each, f'it has two columns "{twin.name}" and "{each.name}"')

    def _settle_kernelbench(self) -> None:
        """`problem_id` is KernelBench's only where the level is known too."""
        if self._fields.having("problem_id") and (self._fields.having("level") or self._context.level):
            for each in self._fields.having(None):
                each.role = "verdict" if each.key == "compiled" else None
        elif any(each.is_answered for each in self._fields.having("problem_id")):
            doubt = "it does not say which level its problems are from. Pass --set level=1 (or 2, 3, ...)."
            self._found.questions.append(OpenQuestion("level", doubt, reason="level_missing"))
        else:
            for each in self._fields.having(*OF_KERNELBENCH):
                if each.role == "problem_id" and each.is_whole:
                    self._ask(each, "if it is KernelBench's number: problem_id, with --set level=N")
                else:
                    each.role = "sample" if each.role == "sample_id" else None

    def _settle_second_fields(self) -> None:
        """Of two fields with one role, the row's own keeps it, or else the vocabulary's earlier name."""

        def order(field: TableField) -> tuple[bool, bool, bool, int]:
            is_index = field.role == "gpu" and all(
                re.fullmatch(r"(cuda:?)?\d*", cell) for cell in field.first_cells
            )
            return not field.is_answered, is_index, field.is_outer, vocabulary.precedence(field.key)

        for role, second in _SECOND.items():
            ordered = sorted(self._fields.having(role), key=order)
            for each in (each for each in ordered[1:] if not (each.is_answered and role in NAMING)):
                if self._fields.are_usual:
                    each.role = "parameter"
                elif each.is_shared or self._repeats(each, ordered[0]):
                    each.role = "setting"
                elif not (ordered[0].is_answered and role == "implementation"):  # else they name it together
                    each.role = second
        dates = sorted(self._fields.having("date"), key=order)
        for each in dates[1:]:
            each.role = "date" if each.key == BARE else IGNORE
        own = {each.key for each in self._fields.having("parameter") if not each.is_outer}
        for each in self._fields.having("parameter"):
            # The rows' own `size` says more than a `size` above them, or a list `sizes` of all its values.
            last = each.grid.key(each.name.rpartition(".")[2])
            is_doubled = last in own or (each.holds_lists and last.removesuffix("s") in own)
            if each.is_shared and not each.is_answered and is_doubled:
                each.role = IGNORE
            elif each.is_shared and not each.is_answered and each.holds_lists and last.endswith("s"):
                each.role = "ambiguous"  # it may list what was swept
        for each in self._fields.having("verdict", "error"):
            if each.is_shared and not each.is_answered:  # it may sum up the rows
                each.role = IGNORE if verdict_words.all_pass(each.key, each.cells) else "ambiguous"

    def _ask_about_the_rest(self, timings: Sequence[TimeFields]) -> None:
        for each in (
            self._fields.having("label")
            if not (self._fields.are_usual or self._fields.having("problem_id"))
            else ()
        ):
            if each.key == "model" and not each.is_answered and len(each.cells) > 1:
                self._ask(each, "label if it wrote the kernel, parameter if the shapes are its")
        is_first_of_many = RECORDED in self._context.facts  # later rows may differ in any field
        for each in self._fields.having(None, "ambiguous"):
            is_verdict = verdict_words.may_be_verdicts(each.cells)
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
                or (each.cells and not each.is_shared and all(map(vocabulary.is_precision, each.cells)))
            ):
                self._ask(each)
        self._ask_if_needed(
            [each for each in self._fields.having(None, "setting") if not each.is_fractional], _OF_THE_WORK
        )
        # Text that recurs may be a class of inputs, even where each row has an implementation of its own.
        texts = [each for each in self._fields.having(None) if not each.is_numeric and self._recurs(each)]
        has_problem = "problem" in self._settings or self._fields.having("problem")
        of_code = ("implementation", "kernel") if has_problem else ("implementation",)
        self._ask_if_needed(texts, [role for role in _OF_THE_WORK if role not in of_code])
        if self._settings.get("statistic") != "sample":
            # A measured figure differs between repeats too, so only whole numbers and recurring ones count.
            counts = [
                each
                for each in self._fields.having("metric")
                if not (each.time or each.is_answered)
                and (all(map(str.isdigit, each.first_cells)) or self._recurs(each))
            ]
            of_a_row = (*_OF_THE_WORK, "asked", "sample", "date", "note")
            self._ask_if_needed(
                [*self._fields.having(None, "setting"), *counts],
                of_a_row,
                "nothing else tells some rows apart",
            )
        for each in self._fields.having(None) if not timings else ():
            if each.is_numeric:
                self._ask(each, MAY_BE_TIMES)
        for each in self._fields.having(None, "setting"):
            is_read = not each.is_shared or vocabulary.role_of(each.key) == "setting"
            kept = "metric" if each.role is None and each.is_numeric else "detail"
            each.role = kept if is_read and each.name[0] != "@" else IGNORE

    def _repeats(self, field: TableField, other: TableField) -> bool:
        return bool(self._grid.column(field.name).equals(self._grid.column(other.name)))

    def _recurs(self, figure: TableField) -> bool:
        """Whether it has a few values that each occur in several rows, as a swept setting has."""
        if figure.is_shared or 2 * len(figure.first_cells) > min(self._grid.size, _ROWS_TO_JUDGE_BY):
            return False
        return (
            "err" not in figure.key
            and "diff" not in figure.key
            and np.bincount(self._grid.kinds([figure.name])).min() > 1
        )

    def _names_rows(self, key: TableField) -> bool:
        """Whether a heading or a key of JSON is a name that the file gives some of its rows."""
        in_wildcard = key.name.count("^") < self._found.locating.get("rows", "").count(".*")
        states_a_size = (
            any(re.search(r"\w ?= ?\d", cell) for cell in key.cells) and not self._fields.are_usual
        )
        return in_wildcard or states_a_size or len(key.cells) > 1 or self._is_one_of_several

    def _kinds(self, *roles: str) -> Indexes:
        return self._grid.kinds(each.name for each in self._fields.having(*roles) if not each.is_shared)

    def _ask_if_needed(self, fields: list[TableField], roles: Sequence[str], doubt: str = "") -> None:
        """Asks about the fields in which some rows differ that agree in all fields of these roles."""
        if not fields or self._grid.size < 2 or (kinds := self._kinds(*roles)).max() + 1 == len(kinds):
            return
        for each in fields:
            own = self._grid.kinds([each.name])
            if len(np.unique(kinds * (own.max() + 1) + own)) > kinds.max() + 1:
                self._ask(each, doubt)

    def _ask_about_repeats(self, timings: Sequence[TimeFields]) -> None:
        """Bare times are samples of one run only where a column numbers them, or the user says so."""
        bare = [
            each for each in timings if each.fields.keys() == {BARE} and (each.is_total or not each.count)
        ]
        is_numbered = any(
            len(each.first_cells) > 1 or len(each.cells) > 1 for each in self._fields.having("sample")
        )
        if self._fields.are_usual or is_numbered or self._settings.get("statistic"):
            return
        self._found.merges_repeats = False
        if not bare or self._grid.size < 2 or bare[0].lead.holds_lists:
            return
        if self._fields.having("problem_id"):  # each is another attempt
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
            self._found.questions.append(OpenQuestion("statistic", doubt))

    def _ask_about_verdict_words(self) -> None:
        for each in self._fields.having("verdict"):
            if words := verdict_words.unknown_words(each.key, each.cells, self._found.answers.statuses):
                listed = ", ".join(word[:40] for word in words[:_WORDS_SHOWN])
                doubt = (
                    f'"{each.name}" has words that may be passes or failures: {listed}. '
                    "Say what each means, as in --set 'statuses=WORD:passed,*:runtime_error', "
                    "where * is any other. Also: incorrect_numerical, compile_error, unchecked, skipped."
                )
                self._found.questions.append(OpenQuestion("statuses", doubt))

    def _ask_about_no_time(self, timings: Sequence[TimeFields]) -> None:
        """Where no verdict says so, a time of -1 may mark a failure, or a kernel that was not run."""
        is_said = self._fields.having("verdict", "error") or NO_TIME in self._found.answers.statuses
        if is_said or self._fields.are_usual or RECORDED in self._context.facts:
            return
        leads = (each.lead.name for each in timings)
        if name := next((each for each in leads if self._grid.matches(each, r"^-1([.,]0+)?$").any()), None):
            doubt = (
                f'"{name}" has {NO_TIME} for a time. Pass --set statuses={NO_TIME}:skipped '
                f"if that was not run, or statuses={NO_TIME}:runtime_error if it failed."
            )
            self._found.questions.append(OpenQuestion("statuses", doubt))

    def _doubt_short_rows(self) -> None:
        """Rows may end before a column of remarks.

        If they lack another, a cell may be lost from their middle.
        """
        for each in self._fields:
            if (
                each.name in self._grid.unreached
                and not each.is_answered
                and vocabulary.role_of(each.key) not in ("note", "error")
            ):
                self._found.ask_of(
                    each.name, f"{shift_doubt(self._grid)[:-1]}: ignore it if it is only empty"
                )

    def _doubt_lists(self, timings: Sequence[TimeFields]) -> None:
        """A list of times holds the samples of one run. Asks if a list of sizes has the same length."""

        def lengths(field: TableField) -> list[int]:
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
                    self._found.questions.append(OpenQuestion("lists", doubt))

    def _doubt_headings_of_a_log(self, timings: Sequence[TimeFields]) -> None:
        if "pattern" in self._found.locating and timings:
            is_timed = self._grid.matches(timings[0].lead.name, ".")
            for each in self._fields.having(*_OF_THE_WORK):
                if each.cells and not self._grid.matches(each.name, ".")[is_timed].any():
                    doubt = (
                        f"the group {each.name} matches only where no time does. If it is a heading, "
                        f"name it _{each.name}."
                    )
                    self._found.questions.append(OpenQuestion("pattern", doubt))
