"""`Answer`, which every question returns, and the tables, notes and charts that it is made of."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson

from pipeline.errors import UsageError

if TYPE_CHECKING:
    import polars as pl

ROWS_SHOWN = 20


class Figure(NamedTuple):
    """A number in a table's cell: its text, and the `value` that it sorts by."""

    text: str
    value: float | None
    interval: str = ""


class Link(NamedTuple):
    """Text that links to another question in HTML, and is plain text elsewhere."""

    text: str
    question: str
    arguments: Mapping[str, object]


Cell = str | Figure | Link
BLANK = Figure("", None)


@dataclass(frozen=True)
class Sheet:
    """A table, ready to be shown."""

    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    title: str = ""

    @property
    def numeric(self) -> list[int]:
        """The indexes of the columns that hold figures."""
        return sorted({n for row in self.rows for n, cell in enumerate(row) if isinstance(cell, Figure)})

    @property
    def texts(self) -> list[list[str]]:
        return [[text_of(cell) for cell in row] for row in self.rows]

    def without_empty_columns(self) -> "Sheet":
        kept = [n for n in range(len(self.headings)) if any(text_of(row[n]) for row in self.rows)]
        return Sheet(
            [self.headings[n] for n in kept], [[row[n] for n in kept] for row in self.rows], self.title
        )


class Chart(NamedTuple):
    title: str
    spec: Mapping[str, Any]  # Vega-Lite


@dataclass(frozen=True)
class Code:
    """Lines that the user may copy, so they are never wrapped."""

    lines: Sequence[str]


# A list of strings is a paragraph of notes, with a line for each.
Block = Sheet | Code | list[str]


class Answer(ABC):
    """A headline, then tables, notes and charts. The same content is available as a frame and as JSON."""

    # The name and digest of the snapshot that it came from, if it did.
    snapshot: Mapping[str, str] | None = None

    @property
    @abstractmethod
    def headline(self) -> str: ...

    @abstractmethod
    def blocks(self, everything: bool = False) -> list[Block]:
        """The tables and notes. With `everything` (`--all`), long lists are not cut short."""

    @abstractmethod
    def fields(self) -> dict[str, Any]:
        """The keys and values of its JSON. A frame is written as a list of rows."""

    @abstractmethod
    def to_polars(self) -> "pl.DataFrame": ...

    def warnings(self, everything: bool = False) -> list[str]:
        return []

    def charts(self) -> list[Chart]:
        return []

    @property
    def failures(self) -> list[str]:
        """The reasons why the command exits 1. Empty if it exits 0."""
        return []

    @property
    def passed(self) -> bool:
        """Whether the command would exit 0."""
        return not self.failures

    def to_json(self) -> str:
        """What the command prints with `--json`, on one line."""
        return orjson.dumps(
            self.fields() | {"snapshot": self.snapshot}, _as_rows, orjson.OPT_NON_STR_KEYS
        ).decode()

    def to_dict(self) -> dict[str, Any]:
        parsed: dict[str, Any] = orjson.loads(self.to_json())
        return parsed

    def plot(self, path: str | PathLike[str]) -> None:
        """Draws its charts in an SVG, PDF or PNG file."""
        from pipeline.render import charts

        if not (found := self.charts()):
            raise UsageError("this answer has nothing to draw.")
        charts.save(found, path)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.headline}>"

    def _repr_html_(self) -> str:
        from pipeline.render.html import for_notebook

        return for_notebook(self)


def _as_rows(frame: "pl.DataFrame") -> orjson.Fragment:
    return orjson.Fragment(frame.write_json())


def text_of(cell: Cell) -> str:
    if isinstance(cell, str):
        return cell
    return f"{cell.text} ({cell.interval})" if isinstance(cell, Figure) and cell.interval else cell.text


def count(number: int | None) -> Figure:
    return BLANK if number is None else Figure(f"{number:,}", number)


def more(left_out: int, what: str) -> list[str]:
    """The line that ends a list which was cut short."""
    return [f"And {left_out:,} more {what}. --all lists them."] if left_out > 0 else []


def link_to_run(text: str, digest: str) -> Link:
    return Link(text, "explain", {"run": digest.removeprefix("sha256:")[:16]})
