"""Tables that are printed in aligned columns, with a rule of dashes below their header."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from pipeline.readers.parsing.delimited import lines_of

_RULE = re.compile(r"\s*-+(?:\s+-+)+\s*|\s*-{10,}")


class RuledTable(NamedTuple):
    line: int  # of its header
    names: list[str]
    # Each row's line and cells. A line that does not fit the columns has more or fewer cells than names.
    rows: list[tuple[int, list[str]]]


def ruled_tables(text: str, is_header: Callable[[list[str]], bool]) -> Iterator[RuledTable]:
    """A table ends at its next rule, or else where the next table starts or the text ends."""
    lines = [line.rstrip() for line in lines_of(text)]
    rules = [index for index, line in enumerate(lines) if index and _RULE.fullmatch(line)]
    headers = {rule: _cells(lines[rule - 1], lines[rule]) for rule in rules}
    for rule, end in zip(rules, [*rules[1:], len(lines)], strict=False):
        if is_header(headers[rule]):
            rows = range(rule + 1, end - (end in headers and is_header(headers[end])))
            cells = [(index + 1, _cells(lines[index], lines[rule])) for index in rows if lines[index]]
            yield RuledTable(rule, headers[rule], cells)


def _cells(line: str, rule: str) -> list[str]:
    is_aligned = len(line) <= len(rule) and all(
        character == " " or dash == "-" for character, dash in zip(line, rule, strict=False)
    )
    if is_aligned and len(rule.split()) > 1:
        return [line[slice(*column.span())].strip() for column in re.finditer("-+", rule)]
    return re.split(r"\s{2,}|\t", line.strip())
