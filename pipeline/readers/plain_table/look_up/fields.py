"""The role of each field of a table: the user's answer, else the vocabulary's, else none."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.readers.parsing.delimited import column_key
from pipeline.readers.parsing.numbers import is_missing
from pipeline.readers.plain_table.cells import FAILURE, FALSE, TRUE, is_label
from pipeline.readers.plain_table.load.grid import Grid, flat_name
from pipeline.readers.plain_table.look_up import verdict_words, vocabulary
from pipeline.readers.plain_table.look_up.questions import Answers
from pipeline.readers.plain_table.look_up.vocabulary import STATISTICS, USUAL, WORDS, TimeName
from pipeline.readers.plain_table.mapping import BARE
from pipeline.records import hardware
from pipeline.records.observation import LABEL_PREFIX
from pipeline.records.privacy import marks_secret
from pipeline.records.units import Unit

IGNORE, UNNAMED = "ignore", "@unnamed"
SAMPLE_TIME = "sample time"  # the role of a column of times that is answered `sample`
OF_KERNELBENCH = ("level", "problem_id", "sample_id")
NAMING = ("problem", "kernel", "implementation", "gpu", "precision")

# The roles that a nested name takes from its last steps: `config.model.num_heads` is a parameter.
_OF_LAST_STEPS = (
    "gpu",
    "precision",
    "parameter",
    "setting",
    "detail",
    "label",
    "date",
    "count",
    "unit",
    "level",
    "problem_id",
)
_OF_A_STATISTIC = (BARE, *STATISTICS.values())
_ROWS_TO_CONFIRM_BY = 200
_WHOLE = re.compile(r"[+-]?(\d+([.,]0+)?|\d{1,3}([, ]\d{3})+)")
_NUMBER = re.compile(
    r"[+-]?(\d[\d., ]*|[.,]\d+)(e[+-]?\d+)? ?(%.*|x|×|\w+/s|\w*flops|[kmgt]i?b)?", re.IGNORECASE
)
_SHAPE = re.compile(r"[(\[]+\d[][(), \d]*|\d+( ?[x×*] ?\d+)+|\d+ ?[kmg]|2\^\d+", re.IGNORECASE)
_TIME_WITH_UNIT = re.compile(r"\d+[.,]\d+( ?± ?[\d.,]+)? ?[nuµμm]?s( ?±.*)?")
_USUAL_TIME = re.compile(r"((triton|torch|fwd|bwd|h2d|cpu|total|compile)(_|$))*")
_VERSION = re.compile(r"\d\d?\.\d\d?(\.\d+\S*)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}\.\d{3}")  # a whole number, where the decimal mark is a comma
_MOMENT = re.compile(r"20\d\d-\d\d-\d\d[T ]\d\d:\d\d")
_STAMP = re.compile(r"20\d{6}[T_-]\d{6}")  # often the id of a whole job


@dataclass(eq=False)
class TableField:
    grid: Grid
    name: str
    role: str | None = None  # None while nothing says what it is
    called: str = ""  # NAME of an answer `ROLE:NAME`
    is_answered: bool = False
    time: TimeName | None = None  # if it holds times, or may

    @cached_property
    def key(self) -> str:
        return self.grid.key(self.name)

    @cached_property
    def is_outer(self) -> bool:
        return self.name in self.grid.outer_names

    @cached_property
    def is_shared(self) -> bool:
        """Whether it stands above all the rows."""
        return self.is_outer and len(self.cells) < 2 and "@" not in self.name

    @cached_property
    def cells(self) -> list[str]:
        """Its distinct values, or enough of them."""
        return _stated(self.grid.distinct(self.name))

    @cached_property
    def first_cells(self) -> list[str]:
        """Enough to confirm what its name says, without loading a large table's whole column."""
        rows = np.arange(min(self.grid.size, _ROWS_TO_CONFIRM_BY))
        first = dict.fromkeys(self.grid.cells(rows, [self.name])[self.name].to_list())
        return _stated(first) or self.cells

    @cached_property
    def is_whole(self) -> bool:
        return bool(self.cells) and all(map(_WHOLE.fullmatch, self.cells))

    @cached_property
    def is_numeric(self) -> bool:
        return _are_numbers(self.cells)

    @property
    def holds_shapes(self) -> bool:
        return bool(self.cells) and all(map(_SHAPE.fullmatch, self.cells))

    @property
    def holds_lists(self) -> bool:
        return bool(self.first_cells) and all(cell.startswith("[") for cell in self.first_cells)

    @property
    def is_true_or_false(self) -> bool:
        return bool(self.cells) and {cell.lower() for cell in self.cells} <= TRUE | FALSE

    @property
    def is_usual(self) -> bool:
        """Whether it has one of the names with which a table needs no answers."""
        if self.is_answered:
            return self.role == IGNORE
        if self.time:
            return _USUAL_TIME.fullmatch(self.time.subject) is not None
        return self.key in USUAL or self.role in (IGNORE, "verdict") or self.key.startswith("label_")

    @property
    def is_fractional(self) -> bool:
        return self.is_numeric and not self.is_whole

    def answer(self, answer: str) -> None:
        self.role, _, self.called = answer.partition(":")
        self.is_answered = True
        if self.role in (*_OF_A_STATISTIC, "baseline", "part", "size") or self.time:
            named = self.time or TimeName(BARE, None, self.key)
            is_statistic = self.role in _OF_A_STATISTIC[1:]
            self.time = named._replace(statistic=self.role) if is_statistic else named
            self.role = BARE if is_statistic else SAMPLE_TIME if self.role == "sample" else self.role


class Fields(list[TableField]):
    """All the fields of a table."""

    are_usual = False

    def having(self, *roles: str | None) -> list[TableField]:
        """A field of times that is answered `implementation` names a run, but its cells are no names."""
        return [
            each
            for each in self
            if each.role in roles and not (each.time and each.role in ("problem", "implementation"))
        ]

    def names(self, role: str) -> list[str]:
        return [each.name for each in self.having(role)]


def _stated(cells: Iterable[str]) -> list[str]:
    return [cell for cell in cells if not is_missing(cell) and cell.lower() != "nan"]


def _are_numbers(cells: list[str]) -> bool:
    """Whether all cells are numbers, but for words of failure such as `OOM`."""
    others = (cell for cell in cells if not _NUMBER.fullmatch(cell))
    is_clean = all(FAILURE.search(cell) or cell.lower().lstrip("-") == "inf" for cell in others)
    return is_clean and any(map(_NUMBER.fullmatch, cells))


def fields_of_table(grid: Grid, answers: Answers) -> Fields:
    unnamed = [UNNAMED] if grid.delimiter and grid.column(UNNAMED) is not None else []
    names = [*unnamed, *filter(grid.key, grid.names), *filter(grid.find, grid.outer_names)]
    fields = Fields(TableField(grid, name) for name in dict.fromkeys(names))
    for each in fields:
        each.role = _role(each)
        if each.role == BARE:
            each.time = vocabulary.time_name(flat_name(each.name)) or TimeName(BARE, None, each.key)
        elif each.role is None and not each.is_shared:
            _take_by_cells(each)
    _take_companions(fields)
    has_units = any(all(map(Unit.parse, each.cells)) for each in fields.having("unit"))
    if has_units and not any(each.time for each in fields):
        for each in (each for each in fields if each.key == "value"):
            each.role, each.time = BARE, TimeName(BARE, None, "")
    has_times = any(each.time for each in fields)
    for each in fields:
        may_be_times = not has_times and each.role is None and each.is_fractional
        if answer := answers.role_of(each.name, each.key, is_open=may_be_times):
            if may_be_times and answer.startswith(("implementation", "problem")):
                each.time = TimeName(BARE, None, each.key)  # its cells are no names
            each.answer(answer)
    return fields


def _role(field: TableField) -> str | None:
    steps = field.name.lstrip("$^.").split(".") if field.grid.nested else [field.name]
    if marks_secret(field.name) and not field.is_numeric:
        return IGNORE
    if field.name.strip().lower().startswith(LABEL_PREFIX):
        return "label"
    if "@" in field.name[:1] + steps[-1][:1] and field.name != UNNAMED:
        return None
    role = "row_number" if field.name == UNNAMED else vocabulary.role_of(flat_name(".".join(steps)))
    is_of_the_machine = not WORDS["json.machine"].isdisjoint(step.lower() for step in steps[:-1])
    if len(steps) > 1 and role in (None, "parameter", "ambiguous"):
        tails = (vocabulary.role_of("_".join(steps[-length:])) for length in (2, 1))
        is_of_the_work = WORDS["json.of_the_work"].issuperset(column_key("_".join(steps[:-1])).split("_"))
        role = next(
            (each for each in tails if each in _OF_LAST_STEPS and (is_of_the_work or each != "parameter")),
            role,
        )
        role = None if role == "count" and not field.is_shared else role  # it may count something else
        if (
            role is None
            and not field.is_outer
            and vocabulary.role_of(steps[-1]) in ("problem", "implementation")
        ):
            role = "ambiguous"  # its object may be of something else than the run
    if field.key in WORDS["tables.software"] and _holds_a_version(field):
        role = "setting"
    if field.is_outer and not field.grid.nested:  # from a title, which may be that of the first rows only
        return (
            IGNORE
            if role in ("setting", "count", "detail", "metric", "date", "sample", BARE)
            else "ambiguous"
        )
    if is_of_the_machine and role != BARE:
        return role if role in ("gpu", "setting", "label") else IGNORE
    if field.is_shared and (
        role in (BARE, "metric", "count", "note") or field.key in WORDS["tables.everyday"]
    ):
        return "setting" if field.key not in WORDS["tables.everyday"] else None
    if not field.first_cells:
        return IGNORE if role in (None, "ambiguous") else role
    return _as_its_cells_allow(field, role)


def _look_measured(cells: list[str], key: str) -> bool:
    """Whether some have more decimals than a size in MB or GB has. Under one letter, any are too many."""
    fraction = r"-?\d*[.,]\d*[1-9]\d*(e[+-]?\d+)?" if len(key) == 1 else r"-?\d*[.,]\d{5,}(e[+-]?\d+)?"
    return any(
        re.fullmatch(fraction, cell) and not _WHOLE.fullmatch(cell) and not _GROUPED.fullmatch(cell)
        for cell in cells
    )


def _count_up(cells: list[str]) -> bool:
    """Whether they go up by one from 0 or 1. 1 and 2 alone may be powers of two."""
    start = int(cells[0] == "1")
    return len(cells) > start + 1 and cells == [str(start + step) for step in range(len(cells))]


def _holds_a_version(field: TableField) -> bool:
    """In a table of one row, `triton` with 3.1 may be a time."""
    is_repeated = len(field.cells) == 1 and (field.is_outer or field.grid.size > 1)
    return is_repeated and _VERSION.fullmatch(field.cells[0]) is not None


def _as_its_cells_allow(field: TableField, role: str | None) -> str | None:
    """Takes back a role that the cells belie: `pass` may hold `fwd`, and `precision` a share such as 0.98."""
    words = [
        word
        for word in vocabulary.words_of(flat_name(field.name))
        if not (vocabulary.is_implementation(word) or word in ("gpu", "kernel"))
    ]
    words = words[-1:] if words[:1] == ["correctness"] and words[-1] in ("pass", "passed", "ok") else words
    if role in (None, "parameter", "metric") and vocabulary.names_a_verdict(words):
        return "verdict" if verdict_words.are_verdicts(field.key, field.cells) else role
    if field.key == "check" and verdict_words.are_verdict_words(field.cells):
        return "verdict"
    first = field.first_cells
    if role in NAMING and (
        (_are_numbers(first) and field.is_fractional) or verdict_words.are_verdict_words(first)
    ):
        return "ambiguous"
    if field.key == "name" and role == "kernel" and " " in first[0] and hardware.lookup(first[0]).known:
        return "ambiguous"
    if role == BARE and not vocabulary.unit_in_name(field.name) and all(map(is_label, first)):
        return None  # such as `timing`, with the name of a clock
    if role in ("setting", "ambiguous") and any(map(_TIME_WITH_UNIT.fullmatch, first)):
        return BARE  # `CUDA Runtime` is no version then
    if (
        role == "parameter"
        and field.key not in WORDS["tables.fractions"]
        and _look_measured(first, field.key)
    ):
        return "ambiguous"  # `t` may be a time
    if field.key in WORDS["tables.may_number_rows"] and _count_up(first):
        return "ambiguous"
    if role == "row_number":
        is_index = field.name != UNNAMED or (field.is_whole and field.cells[0] in ("0", "1"))
        return IGNORE if field.is_whole and is_index else None
    return None if role == "metric" and not _are_numbers(field.first_cells) else role


def _take_by_cells(field: TableField) -> None:
    """For an unknown name over cells that have one meaning: dates, or times with their unit."""
    if all(map(_MOMENT.match, field.cells)):
        field.role = "date"
    elif all(map(_STAMP.match, field.cells)):
        field.role = "note"
    elif any(map(_TIME_WITH_UNIT.fullmatch, field.cells[:100])):
        field.role, field.time = BARE, TimeName(BARE, None, field.key)
    elif field.is_fractional:
        whose, _, word = field.key.rpartition("_")
        if STATISTICS.get(word) in ("mean", "median"):
            field.role, field.time = BARE, TimeName(STATISTICS[word], None, whose)


def _take_companions(fields: list[TableField]) -> None:
    """`mine_std`, `mine.samples` and `mine_correct` belong to the time of `mine`."""
    subjects = {each.time.subject for each in fields if each.time}
    with_unit = {each.time.subject for each in fields if each.time and each.time.unit}
    for each in (each for each in fields if each.role is None or (each.time and not each.time.unit)):
        words = [word for word in each.key.split("_") if word not in ("stats", "runtime", "timing")]
        for cut in range(len(words)):
            subject, rest = "_".join(words[:cut]), "_".join(words[cut:])
            if subject not in subjects or each.key == rest:
                continue
            if (
                subject
                and vocabulary.names_a_verdict(words[cut:])
                and verdict_words.are_verdicts(each.key, each.cells)
            ):
                each.role = "verdict"
            elif vocabulary.role_of(rest) == "count":
                each.role, each.called = "count", subject
            elif rest in STATISTICS and subject in with_unit:
                each.role, each.time = "metric", None
            elif rest in STATISTICS:
                each.role, each.time = BARE, TimeName(STATISTICS[rest], None, subject)
