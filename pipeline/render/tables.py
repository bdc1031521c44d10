"""Tables for the terminal, Markdown and LaTeX.

Cells are escaped, so that they never act as markup or links.
"""

import re
import shutil
import sys
from collections.abc import Collection, Iterable, Sequence

from pipeline.render.wording import printable

Rows = Iterable[Sequence[str]]

_MOST_ROWS_WRAPPED = 1_000  # rich takes about a second for that many
# An underscore inside a word is not markup, so names such as `my_kernel` stay unescaped.
_MARKUP = re.compile(r"[\\`*\[\]|~#$!]|(?<![^\W_])_|_(?![^\W_])")
# GitHub links URLs, @mentions and #123 even if they are escaped. Only a code span stops it.
_LINKED = re.compile(r"://|www\.|@|#\d|:\w+:", re.IGNORECASE)
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "#$%&_{}"}
    # A row that starts with one of these would be read as an option of the line break before it.
    | {sign: f"{{{sign}}}" for sign in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "×": r"$\times$",
        "–": "--",
    }
)


def terminal_table(headings: Sequence[str], rows: Rows, *, right: Collection[int] = ()) -> str:
    """Lays out a table, with the columns at the indexes `right` aligned right.

    It wraps only on a terminal.
    """
    cells = [list(map(printable, row)) for row in (headings, *rows)]
    lines = _unwrapped(cells, right)
    fits = not sys.stdout.isatty() or len(lines[1]) <= shutil.get_terminal_size().columns
    return "\n".join(lines if fits or len(cells) > _MOST_ROWS_WRAPPED else _wrapped(cells, right))


def _wrapped(cells: list[list[str]], right: Collection[int]) -> list[str]:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(cells[0]):
        table.add_column(Text(heading), justify="right" if index in right else "left", overflow="fold")
    for row in cells[1:]:
        table.add_row(*map(Text, row))
    with (console := Console()).capture() as drawn:
        console.print(table)
    return [line.rstrip() for line in drawn.get().splitlines()]


def _unwrapped(rows: list[list[str]], right: Collection[int]) -> list[str]:
    from rich.cells import cell_len

    columns, rule = [], -2
    for index, cells in enumerate(zip(*rows, strict=True)):
        widths = [len(cell) if cell.isascii() else cell_len(cell) for cell in cells]
        widest = max(widths)
        padded = zip(cells, (" " * (widest - width) for width in widths), strict=True)
        columns.append([gap + cell if index in right else cell + gap for cell, gap in padded])
        rule += widest + 2
    heading, *lines = ("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))
    return [heading, "─" * rule, *lines]


def markdown_table(headings: Sequence[str], rows: Rows, *, right: Collection[int] = ()) -> str:
    rule = ["---:" if index in right else "---" for index in range(len(headings))]
    lines = [map(markdown_text, headings), rule, *(map(markdown_text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def markdown_text(text: str) -> str:
    """Escapes text as one line of Markdown, for a paragraph or a cell."""
    return " ".join(map(_markdown_word, printable(text).split(" ")))


def latex_table(headings: Sequence[str], rows: Rows, *, right: Collection[int] = ()) -> str:
    """A `tabular` that needs no package."""

    def line(cells: Sequence[str]) -> str:
        return " & ".join(printable(cell).translate(_LATEX) for cell in cells) + r" \\"

    columns = "".join("r" if index in right else "l" for index in range(len(headings)))
    body = [r"\hline", line(headings), r"\hline", *map(line, rows), r"\hline"]
    return "\n".join([rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}"])


def _markdown_word(word: str) -> str:
    if _LINKED.search(word) and not set(word) & set("`|\\"):
        return f"`{word}`"
    escaped = _MARKUP.sub(r"\\\g<0>", word).translate(_ENTITIES)
    # Where no code span can hold the word, an invisible joiner breaks the pattern.
    return _LINKED.sub(lambda found: f"{found[0][0]}&#8288;{found[0][1:]}", escaped)
