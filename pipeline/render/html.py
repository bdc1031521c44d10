"""Renders an answer as HTML for a notebook, the report and the live pages. All text is escaped."""

from collections.abc import Callable, Iterator
from html import escape

from pipeline.render import charts
from pipeline.render.answer import Answer, Cell, Code, Figure, Link, Sheet
from pipeline.render.wording import capitalised

# Gives a link's URL, or None to show it as plain text.
Address = Callable[[Link], str | None]


def for_notebook(answer: Answer) -> str:
    """HTML for Jupyter. The two classes stop it from typesetting text between dollar signs as maths."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{as_html(answer)}</div>'


def as_html(answer: Answer, everything: bool = False, address: Address = lambda _: None) -> str:
    return "".join(_parts(answer, everything, address))


def _parts(answer: Answer, everything: bool, address: Address) -> Iterator[str]:
    yield f'<p class="headline"><b>{escape(answer.headline)}</b></p>'
    if drawn := [
        f'<figure role="img" aria-label="{escape(each.title)}">{charts.svg(each)}</figure>'
        for each in charts.with_shared_colours(answer.charts())
    ]:
        yield f'<div class="charts">{"".join(drawn)}</div>'
    for block in filter(None, answer.blocks(everything)):
        if isinstance(block, Sheet):
            yield _table(block, address)
        elif isinstance(block, Code):
            yield "<pre>{}</pre>".format(escape("\n".join(block.lines)))
        else:
            yield f'<ul class="notes">{"".join(f"<li>{escape(line)}</li>" for line in block)}</ul>'
    yield from (f'<p class="warning">{escape(capitalised(line))}</p>' for line in answer.warnings(everything))


def _table(sheet: Sheet, address: Address) -> str:
    numeric = sheet.numeric
    sides = [
        ' style="text-align:right"' if n in numeric else ' style="text-align:left"'
        for n in range(len(sheet.headings))
    ]
    head = "".join(
        f'<th scope="col"{side}>{escape(text)}</th>' for side, text in zip(sides, sheet.headings, strict=True)
    )
    rows = (
        "".join(_cell(cell, side, address) for cell, side in zip(row, sides, strict=True))
        for row in sheet.rows
    )
    caption = f"<caption>{escape(sheet.title)}</caption>" if sheet.title else ""
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    table = f"<table>{caption}<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    return f'<div class="sheet">{table}</div>'


def _cell(cell: Cell, side: str, address: Address) -> str:
    if isinstance(cell, Figure):
        value = "" if cell.value is None else f' data-value="{cell.value}"'
        interval = f" <small>({escape(cell.interval)})</small>" if cell.interval else ""
        return f'<td class="figure"{side}{value}>{escape(cell.text)}{interval}</td>'
    if isinstance(cell, Link) and (target := address(cell)):
        return f'<td{side}><a href="{escape(target)}">{escape(cell.text)}</a></td>'
    return f"<td{side}>{escape(cell if isinstance(cell, str) else cell.text)}</td>"
