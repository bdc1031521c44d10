"""The rows of a log: each match of a mapping's `pattern`, whose named groups are the fields.

A group whose name starts with `_` is a heading: its text holds for the rows below it, until it matches again.
"""

import re
from collections.abc import Iterator

from pipeline.readers.parsing.console import uncoloured
from pipeline.readers.parsing.delimited import Header
from pipeline.readers.plain_table.load.grid import Grid, check_cells
from pipeline.readers.plain_table.load.text_rows import grid_of_rows
from pipeline.readers.plain_table.mapping import wrong_mapping

LINE_WITH_A_TIME = (
    r"^(?P<line>.*?(?:\d ?(?:[nuµμm]s|[nuµμm]?sec(?:onds?)?|(?<= )s|(?<=\.\d\d)s|(?<=\d{3})s)\b"
    r"|\d (?:milli|micro|nano)seconds?|[_( \[][nuµμm]s[)\]'\"]? ?[:=] *\d).*)"
)


def log_grid(text: str, pattern: str) -> Grid:
    """Raises InputError if nothing matches."""
    text, compiled = _plain(text), re.compile(pattern, re.MULTILINE)
    rows, covered, headings = [], set[int](), dict[str, str]()
    for line, match in _numbered(compiled, text):
        found = {name: text.strip() for name, text in match.groupdict().items() if text is not None}
        headings |= {name: text for name, text in found.items() if name.startswith("_")}
        if not found or not found.keys() <= headings.keys():
            rows.append((line, [found.get(name, headings.get(name, "")) for name in compiled.groupindex]))
        covered.update(range(line, line + match[0].rstrip("\n").count("\n") + 1))
        check_cells(len(rows) * len(compiled.groupindex), len(text))
    if not rows:
        raise wrong_mapping("the mapping's pattern matches nothing in the file.")
    grid = grid_of_rows(Header(0, " ", list(compiled.groupindex)), rows)
    if missed := [line for line in lines_with_times(text) if line not in covered]:
        grid.warnings.append(
            f"the mapping's pattern does not match {len(missed):,} of the lines with a time, "
            f"such as line {missed[0]}."
        )
    return grid


def lines_with_times(text: str) -> list[int]:
    return [line for line, _ in _numbered(re.compile(LINE_WITH_A_TIME, re.MULTILINE), _plain(text))]


def _plain(text: str) -> str:
    return re.sub(r"\r\n?", "\n", uncoloured(text))


def _numbered(pattern: re.Pattern[str], text: str) -> Iterator[tuple[int, re.Match[str]]]:
    """Each match that is not empty, with the line where it starts."""
    line, counted = 1, 0
    for match in pattern.finditer(text):
        line, counted = line + text.count("\n", counted, match.start()), match.start()
        if match[0]:
            yield line, match
