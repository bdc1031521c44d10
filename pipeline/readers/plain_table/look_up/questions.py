"""What only the user can say of a table: the questions, the answers, and the message that asks."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from msgspec import Struct

from pipeline.errors import TO_KEEP_ANSWERS, InputError
from pipeline.readers.parsing.delimited import column_key
from pipeline.readers.plain_table.load.grid import Grid

COLUMN = "column"
ROLES_LISTED = (
    "problem, implementation, parameter, precision, gpu, "
    "verdict, label, count, sample, metric, detail, ignore"
)
ARE_TIMES, MAY_BE_TIMES = "times", "may be times"

_MARKS = {"@key": "the key above the rows", "@heading": "the heading above the rows", "^.": "above the rows"}
_TIME_ROLES = (
    "For times: time (the row's own), mean, median or sample; or whose they are: implementation, "
    "baseline, part, "
    "problem, size (as the name states); or metric if they are no run."
)
_VALUES_SHOWN = 3
_QUESTIONS_SHOWN = 40


class Answers(Struct, frozen=True, omit_defaults=True):
    """What the user said of a file. Its receipt keeps them, for the next file of its collection."""

    columns: dict[str, str] = {}  # `ROLE` or `ROLE:NAME`, by field or by a pattern of fields
    settings: dict[str, str] = {}  # `problem`, `statistic`, and those that find the rows
    statuses: dict[str, str] = {}  # by a verdict's word

    def role_of(self, name: str, key: str, *, is_open: bool) -> str | None:
        """`*` alone is for the fields that would be asked about, which `is_open` says of this one."""
        if name in self.columns:
            return self.columns[name]
        for written, role in self.columns.items():
            if any(_is_meant(each.strip(), name, key) for each in {written, *written.split(",")}):
                return role
        return self.columns.get("*") if is_open else None

    def unused(self, fields: Sequence[tuple[str, str]]) -> list[str]:
        """The names that none of these fields has, given by name and key."""
        return [
            written
            for written, role in self.columns.items()
            if not any(Answers({written: role}).role_of(*each, is_open=True) for each in fields)
        ]


class OpenQuestion(NamedTuple):
    key: str  # COLUMN, or the setting that answers it
    doubt: str
    field: str | None = None
    values: Sequence[str] = ()  # a few of the field's
    reason: str = "ambiguous_column"  # of the refusal


@dataclass
class LookedUp:
    """The mappings for one table of a file, as far as they are known."""

    grid: Grid
    locating: dict[str, Any] = field(default_factory=dict)  # the keys that find its rows
    mappings: list[dict[str, Any]] = field(default_factory=list)  # as in TOML. One for each problem
    questions: list[OpenQuestion] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    folders: Sequence[str] = ()  # the names of those above its file, nearest first
    merges_repeats: bool = True
    answers: Answers = field(default_factory=Answers)

    def ask_of(self, name: str, doubt: str = "") -> None:
        doubt = doubt or next((meaning for mark, meaning in _MARKS.items() if mark in name), "")
        if all(each.field != name for each in self.questions):
            values = [cell for cell in self.grid.distinct(name) if cell][:_VALUES_SHOWN]
            self.questions.append(OpenQuestion(COLUMN, doubt, name, [_shown(cell, 24) for cell in values]))


def refusal(questions: Sequence[OpenQuestion], hints: Sequence[str]) -> InputError:
    """One message with every open question of a file."""
    columns: Mapping[str, OpenQuestion] = {str(each.field): each for each in questions if each.key == COLUMN}
    lines = []
    if columns:
        names = [_shown(name, 60) for name in columns]
        quoted = shlex.quote(f"{names[0]}=ROLE")
        lines.append(f"say what these columns are, as in --column {quoted}")
        for name, each in list(zip(names, columns.values(), strict=True))[:_QUESTIONS_SHOWN]:
            doubt = f"   ({each.doubt})" if each.doubt else ""
            lines.append(f"  {name:{max(map(len, names))}}   {', '.join(each.values)}{doubt}")
        lines += [f"  and {len(names) - _QUESTIONS_SHOWN:,} more"] * (len(names) > _QUESTIONS_SHOWN)
        lines += roles_for([each.doubt for each in columns.values()])
        lines.append("--column '*=ROLE' answers for the rest.")
    for doubt in dict.fromkeys(_shown(each.doubt, 600) for each in questions if each.key != COLUMN):
        lines.append(doubt[:1].upper() + doubt[1:] if lines else doubt)
    return InputError("\n".join([*lines, *hints, TO_KEEP_ANSWERS]), questions[0].reason)


def roles_for(doubts: Sequence[str]) -> list[str]:
    """The lines that list the roles with which questions about columns can be answered."""
    return [f"Roles: {ROLES_LISTED}."] + [_TIME_ROLES] * bool({ARE_TIMES, MAY_BE_TIMES}.intersection(doubts))


def shift_doubt(grid: Grid) -> str:
    return (
        f'every row ends before the column "{grid.unreached[0]}", so its cells may lie under the wrong names.'
    )


def _is_meant(written: str, name: str, key: str) -> bool:
    if "*" in written:
        return written != "*" and fnmatchcase(name.lower(), written.lower().replace("[", "[[]"))
    if name.startswith(("@", "^", "$")) and written.startswith(("@", "^", "$")):
        return written == name
    return (
        bool(key)
        and not written.startswith(("@", "^", "$"))
        and column_key(written) in (key, column_key(name))
    )


def _shown(text: str, length: int) -> str:
    """A long text loses its middle, as names often differ only in their end."""
    text, half = " ".join(text.split()), length // 2
    return text if len(text) <= length else f"{text[:half]}…{text[1 - half :]}"
