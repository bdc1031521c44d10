"""Builds the answers' charts as Vega-Lite, and draws them without a browser."""

import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pipeline.errors import LedgerError, UsageError
from pipeline.render.answer import Chart
from pipeline.render.wording import printable, shortened

if TYPE_CHECKING:
    import polars as pl

MOST_LINES = 12
_WIDTH, _HEIGHT, _ROW_HEIGHT = 520, 260, 20
_INK, _GRID = "#3c4451", "#8a94a633"
_COLOURS = (
    *("#2f7ed8", "#e8762c", "#2aa876", "#d64f6b", "#8b6fd6", "#b59a1d"),
    *("#1fa3b8", "#d66fc0", "#7d8794", "#8c6d46", "#7cb518", "#f2a7a0"),
)
_CONFIG = {
    "font": "Helvetica, Arial, sans-serif",
    "view": {"stroke": None},
    "range": {"category": _COLOURS},
    "mark": {"color": _COLOURS[0], "aria": False},
    "rule": {"color": _COLOURS[0]},
    "title": {"anchor": "start", "fontSize": 13, "color": _INK, "limit": 700},
    "axis": {
        **dict.fromkeys(("labelColor", "titleColor"), _INK),
        **dict.fromkeys(("gridColor", "domainColor", "tickColor"), _GRID),
        **{"titleFontWeight": "normal", "labelFontSize": 11, "titleFontSize": 12, "labelLimit": 330},
    },
    "legend": {
        "orient": "bottom",
        "title": None,
        "columns": 2,
        "labelLimit": 330,
        "labelColor": _INK,
        "labelFontSize": 11,
    },
}
_SUFFIXES = (".svg", ".pdf", ".png")


class Axis(NamedTuple):
    title: str
    log: bool = False
    format: str | None = None  # a d3 format, such as ".0%"
    kind: str = "quantitative"
    zero: bool = False

    def on(self, field: str) -> dict[str, Any]:
        axis: dict[str, Any] = {"title": printable(self.title), "labelOverlap": True}
        if self.kind != "quantitative":
            order = {"sort": None} if self.kind == "ordinal" else {"scale": {"type": "utc"}}
            return {
                "field": field,
                "type": self.kind,
                "axis": axis | {"labelAngle": -30, "grid": False},
            } | order
        scale = {"type": "log", "nice": False, "padding": 10} if self.log else {"zero": self.zero}
        axis |= {"tickCount": 5, "format": self.format or ",~r"}
        return {"field": field, "type": self.kind, "axis": axis, "scale": scale}


def lines(
    title: str, points: "pl.DataFrame", x: Axis, y: Axis, *, steps: bool = False, joined: str | None = None
) -> Chart:
    """A line chart of `points`, which have the columns `x`, `y`, `line` and optionally `note`.

    With `joined`, only the line of that name is drawn as a line, and the others as dots.
    """
    names = points["line"].unique(maintain_order=True).to_list()
    if len(names) > MOST_LINES:
        title += f" (the first {MOST_LINES} of {len(names):,})"
    short = dict(
        zip(names[:MOST_LINES], shortened(list(map(printable, names[:MOST_LINES])), 52), strict=True)
    )
    values = [row | {"line": short[row["line"]]} for row in points.to_dicts() if row["line"] in short]
    colour = {"field": "line", "type": "nominal", "sort": list(short.values())} | (
        {} if len(short) > 1 else {"legend": None}
    )
    line: dict[str, Any] = {"mark": {"type": "line", "interpolate": "step-before" if steps else "linear"}}
    dots: dict[str, Any] = {"mark": {"type": "circle", "size": 55 if joined else 16, "opacity": 0.85}}
    if joined:
        line["transform"] = [{"filter": {"field": "line", "equal": short.get(joined, "")}}]
        dots["transform"] = [{"filter": {"not": {"field": "line", "equal": short.get(joined, "")}}}]
    layers = [line, *([] if steps else [dots])]
    if "note" in points and points["note"].count():
        noted = {"transform": [{"filter": {"field": "note", "valid": True}}]}
        layers.append(noted | {"mark": {"type": "point", "size": 140, "shape": "diamond"}})
        layers.append(noted | {"mark": {"type": "text", "dy": -13}, "encoding": {"text": {"field": "note"}}})
    return _chart(title, values, _HEIGHT, {"x": x.on("x"), "y": y.on("y"), "color": colour}, layers)


def ranges(title: str, rows: "pl.DataFrame", x: Axis, reference: float | None = None) -> Chart:
    """A dot chart of `rows`, which have the columns `name` and `x`.

    Optional columns: `low` and `high` add a bar through the dot, and `kind` sets its colour.
    """
    names = shortened(list(map(printable, rows["name"].unique(maintain_order=True))), 48)
    short = dict(zip(rows["name"].unique(maintain_order=True), names, strict=True))
    values = [row | {"name": short[row["name"]]} for row in rows.to_dicts()]
    y = {
        "field": "name",
        "type": "nominal",
        "sort": names,
        "axis": {"title": None, "grid": True, "ticks": False, "labelPadding": 10},
    }
    own = {"y": y} | ({"color": {"field": "kind", "type": "nominal"}} if "kind" in rows else {})
    layers: list[dict[str, Any]] = [
        {"mark": {"type": "circle", "size": 70, "opacity": 1}, "encoding": own | {"x": x.on("x")}}
    ]
    if "low" in rows:
        ends = {"x": x.on("low"), "x2": {"field": "high"}}
        layers.append({"mark": {"type": "rule", "strokeWidth": 2}, "encoding": own | ends})
    if reference is not None:
        rule = {"type": "rule", "color": _INK, "strokeDash": [3, 3]}
        layers.append({"mark": rule, "data": {"values": [{"x": reference}]}, "encoding": {"x": x.on("x")}})
    return _chart(title, values, _ROW_HEIGHT * max(len(names), 2), {}, layers, _WIDTH - 80)


def _chart(
    title: str,
    values: list[Any],
    height: int,
    encoding: Mapping[str, Any],
    layers: list[Any],
    width: int = _WIDTH,
) -> Chart:
    sized = {"title": printable(title), "width": width, "height": height}
    return Chart(title, sized | {"data": {"values": values}, "encoding": encoding, "layer": layers})


def with_shared_colours(charts: Sequence[Chart]) -> list[Chart]:
    """Recolours the line charts of one answer, so that a line has the same colour in each of them.

    Beside a line chart with a legend, a dot chart has no colours. Its rows are labelled.
    """
    legends = [each.spec["encoding"].get("color", {}).get("sort", []) for each in charts]
    if len(charts) < 2 or all(len(names) < 2 for names in legends):
        return list(charts)
    colours: dict[str, str] = {}
    found = []
    for chart, names in zip(charts, legends, strict=True):
        own = {name: colours[name] for name in names if name in colours}
        # A colour of an earlier chart is used again only when none is left.
        free = sorted((c for c in _COLOURS if c not in own.values()), key=lambda c: c in colours.values())
        own |= zip((name for name in names if name not in own), free, strict=False)
        colours |= own
        if names:
            scale = {"domain": names, "range": [own[name] for name in names]}
            encoding = chart.spec["encoding"]
            change: dict[str, Any] = {"encoding": encoding | {"color": encoding["color"] | {"scale": scale}}}
        else:
            plain = {"color": {"value": _INK}}
            change = {
                "layer": [each | {"encoding": each["encoding"] | plain} for each in chart.spec["layer"]]
            }
        found.append(Chart(chart.title, {**chart.spec, **change}))
    return found


def svg(chart: Chart) -> str:
    """Draws a chart to embed in a page. It inherits the page's text colour, and shrinks to fit."""
    import vl_convert

    spec = {**chart.spec, "config": _CONFIG, "background": None}
    drawn: str = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
    drawn = re.sub(r'\s(xmlns(:xlink)?|aria-[a-z]+|role)="[^"]*"(?=[^<>]*>)', "", drawn)
    return drawn.replace(f'="{_INK}"', '="currentColor"').replace(
        "<svg ", '<svg style="max-width:100%;height:auto" ', 1
    )


def check_name(path: str | PathLike[str]) -> str:
    """Returns the file's suffix. Raises UsageError unless it is a format that can be drawn."""
    if (suffix := Path(path).suffix.lower()) not in _SUFFIXES:
        raise UsageError(f"--plot {path}: name a file that ends in {', '.join(_SUFFIXES)}.")
    return suffix


def save(charts: Sequence[Chart], path: str | PathLike[str]) -> None:
    import vl_convert

    suffix, own = check_name(path), {"scale": {"color": "independent"}}
    spec = {"vconcat": [each.spec for each in with_shared_colours(charts)], "resolve": own, "config": _CONFIG}
    if suffix == ".svg":
        data = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]).encode()
    elif suffix == ".pdf":
        data = vl_convert.vegalite_to_pdf(spec, allowed_base_urls=[])
    else:
        data = vl_convert.vegalite_to_png(spec, scale=2, allowed_base_urls=[])
    try:
        (target := Path(path).expanduser()).parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(data)
    except OSError as error:
        raise LedgerError(f"cannot write {path}: {error.strerror}.") from None
