"""An answer as text: for a terminal, in Markdown, in LaTeX, as CSV or as JSON."""

import json
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path

import msgspec

from pipeline.render.answer import Answer, Code, Sheet
from pipeline.render.tables import latex_table, markdown_table, markdown_text, terminal_table
from pipeline.render.wording import capitalised, printable

_WIDTH = 120


def for_terminal(answer: Answer, everything: bool = False) -> Iterator[str]:
    yield printable(answer.headline)
    for block in filter(None, answer.blocks(everything)):
        yield ""
        if isinstance(block, Sheet):
            yield from [printable(block.title)] * bool(block.title)
            yield terminal_table(block.headings, block.texts, right=block.numeric)
        elif isinstance(block, Code):
            yield from map(printable, block.lines)
        else:
            for line in map(printable, block):
                yield from textwrap.wrap(line, _WIDTH, subsequent_indent="  ", break_on_hyphens=False) or [""]


def as_markdown(answer: Answer, everything: bool = False) -> Iterator[str]:
    yield f"### {markdown_text(answer.headline)}"
    after_list = False
    for block in filter(
        None, [*answer.blocks(everything), list(map(capitalised, answer.warnings(everything)))]
    ):
        if isinstance(block, Sheet):
            yield from ["", f"**{markdown_text(block.title)}**"] * bool(block.title)
            yield from ("", markdown_table(block.headings, block.texts, right=block.numeric))
        elif isinstance(block, Code):
            # The fence is longer than any run of backticks in the code, so the code cannot end it.
            fence = "`" * (3 + max(line.count("`") for line in block.lines))
            yield from ("", fence, *map(printable, block.lines), fence)
        else:
            yield from [""] * (not after_list)
            yield from (f"- {markdown_text(line)}" for line in block)
        after_list = isinstance(block, list)


def as_latex(answer: Answer, everything: bool = False) -> Iterator[str]:
    """The answer's tables, followed by its headline and notes as comments."""
    blocks = answer.blocks(everything)
    yield from (latex_table(b.headings, b.texts, right=b.numeric) for b in blocks if isinstance(b, Sheet))
    notes = (line for block in blocks if isinstance(block, list) for line in block)
    yield from (f"% {printable(line)}" for line in (answer.headline, *notes))


def as_csv(answer: Answer, everything: bool = False) -> Iterator[str]:
    """The rows of `answer.to_polars()`."""
    import duckdb

    from pipeline.render.result_files import write_csv

    with tempfile.TemporaryDirectory(prefix="kledger-") as folder, duckdb.connect() as connection:
        rows = connection.execute("SET TimeZone = 'UTC'").from_arrow(answer.to_polars().to_arrow())
        write_csv(rows, path := Path(folder, "answer.csv"))
        yield from map(printable, path.read_bytes().decode().removesuffix("\n").split("\n"))


def as_json(answer: Answer, everything: bool = False) -> Iterator[str]:
    text = answer.to_json()
    yield msgspec.json.format(text) if text.isprintable() else json.dumps(json.loads(text), indent=2)


FORMATS = {"table": for_terminal, "json": as_json, "markdown": as_markdown, "csv": as_csv, "latex": as_latex}
