"""Canonical JSON (RFC 8785) and manifests' names, written with Polars' string expressions."""

from collections.abc import Collection, Mapping
from itertools import groupby
from typing import Any

import orjson
import polars as pl

from pipeline.records.canonical import canonical
from pipeline.records.frames import replaced_where

# Pieces of JSON text, to be joined in one pass by `joined`. A null piece is left out.
Template = list[str | pl.Expr]

_ESCAPES = {char: orjson.dumps(char).decode()[1:-1] for char in ('"', "\\", *map(chr, range(32)))}
_NEEDS_TWO_UTF16_UNITS = r"[\x{10000}-\x{10FFFF}]"


def escaped(text: pl.Expr) -> pl.Expr:
    return text.str.replace_many(list(_ESCAPES), list(_ESCAPES.values()))


def quoted(text: pl.Expr) -> Template:
    return ['"', escaped(text), '"']


def quoted_as_is(text: pl.Expr) -> Template:
    """For text that needs no escapes, such as a digest or a slug."""
    return ['"', text, '"']


def joined(template: Template) -> pl.Expr:
    return pl.concat_str(_as_expressions(template), ignore_nulls=True)


def joined_unless_null(template: Template) -> pl.Expr:
    """As `joined`, but null in the rows where any piece is null."""
    return pl.concat_str(_as_expressions(template))


def _as_expressions(template: Template) -> list[pl.Expr]:
    pieces: list[pl.Expr] = []
    for is_text, group in groupby(template, lambda piece: isinstance(piece, str)):
        run = list(group)
        pieces += [pl.lit("".join(map(str, run)))] if is_text else run  # type: ignore[arg-type]
    return pieces


def json_object(members: Mapping[str, Any], optional: Collection[str] = (), *, sort: bool = True) -> Template:
    """The template of a JSON object. Each member's value is JSON, as text, an expression or a template.

    An `optional` member is left out of the rows where its value is null.
    """
    names = sorted(members) if sort else list(members)
    written = {
        name: [f'"{name}":', *(value if isinstance(value := members[name], list) else [value])]
        for name in names
    }
    first = next((name for name in names if name not in optional), None)
    if first is None:
        present = [joined_unless_null(member) for member in written.values()]
        return ["{", pl.concat_str(present, separator=",", ignore_nulls=True) if present else "", "}"]
    template: Template = ["{"]
    for index, name in enumerate(names):
        # Commas follow the members before the first that every row has, and precede those after it.
        member = written[name]
        if name != first:
            member = [*member, ","] if index < names.index(first) else [",", *member]
        template += [joined_unless_null(member)] if name in optional else member
    return [*template, "}"]


def members_of(json: pl.Expr) -> pl.Expr:
    """The text between an object's braces, or a list's brackets."""
    return json.str.slice(1).str.head(-1)


def with_canonical_numbers(json: pl.Series) -> pl.Series:
    """Respells numbers as RFC 8785 does. The JSON's strings must be identifiers, which hold no numbers."""
    respelled = (
        json.str.replace_all(r"(\d)\.0([,}\]])", "${1}${2}")
        .str.replace_all(r":-0([,}])", ":0${1}")
        .str.replace_all(r":(-?)(\d)(?:\.(\d+))?e-6([,}])", ":${1}0.00000${2}${3}${4}")
    )
    # RFC 8785 has no exponent up to 1e21.
    large = respelled.str.contains("e+", literal=True)
    return replaced_where(respelled, large, lambda text: canonical(_as_floats(orjson.loads(text))).decode())


def _as_floats(value: object) -> object:
    if isinstance(value, dict):
        return {key: _as_floats(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_as_floats, value))
    return float(value) if isinstance(value, int) else value


def cut(text: pl.Expr, length: int) -> pl.Expr:
    """As `resource.cut`."""
    start = text.str.head(length)
    return (
        pl.when(start.str.contains(_NEEDS_TWO_UTF16_UNITS)).then(text.str.head(length // 2)).otherwise(start)
    )


def slug(text: pl.Expr) -> pl.Expr:
    """As `resource.slug`."""
    return (
        text.str.to_lowercase().str.replace_all("[^a-z0-9]+", "-").str.strip_chars("-").replace("", "unnamed")
    )
