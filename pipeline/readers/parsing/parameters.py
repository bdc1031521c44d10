"""A workload and its key, from a benchmark's name and whatever it was run with."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import orjson
import polars as pl

from pipeline.readers.parsing.family import family
from pipeline.records.canonical import digest_bytes
from pipeline.records.frames import by_row, by_value, replaced_where
from pipeline.records.json_columns import cut as cut_in_frames
from pipeline.records.json_columns import joined_unless_null, quoted
from pipeline.records.observation import Workload
from pipeline.records.resource import TITLE_LENGTH, cut, token

_LARGEST_AXIS = 2**53 - 1
_KEY_LENGTH = 380  # an external id has 500, of which the collection may take 101


def workload_of(name: str, values: Iterable[tuple[str, Any]], precision: str | None = None) -> Workload:
    """Whole numbers are axes, and anything else is a parameter."""
    axes: dict[str, int] = {}
    parameters: dict[str, str] = {}
    for label, value in values:
        key = token(label)
        while key in axes or key in parameters:  # `N` and `n` are one token
            key += "_"
        if _is_size(value):
            axes[key] = int(value)
        else:
            parameters[key] = _spelled(value)
    return _shared(name, tuple(axes.items()), tuple(parameters.items()), precision)


def key_of(workload: Workload, *variant: str) -> str:
    """`<variant>/<name>/<parameter>=<value>,...`, within the length of an external id."""
    values = {**workload.axes, **workload.parameters}
    sizes = ",".join(f"{name}={values[name]}" for name in sorted(values))
    return _within_limit("/".join(filter(None, [*variant, workload.name, sizes])))


def shortened(name: str) -> str:
    """Templated kernels can differ only at the end of very long names, so a cut one ends in a hash."""
    if cut(name, TITLE_LENGTH) == name:
        return name
    return f"{cut(name, TITLE_LENGTH - 9)}~{digest_bytes(name.encode(errors='replace'))[-8:]}"


def _within_limit(key: str) -> str:
    if cut(key, _KEY_LENGTH) == key:
        return key
    return f"{cut(key, _KEY_LENGTH - 40)}~{digest_bytes(key.encode(errors='replace'))[-16:]}"


class Parameter(NamedTuple):
    """One column of parameters. In each row it has a whole number, or text, or neither."""

    label: str
    size: pl.Series | None = None
    text: pl.Series | None = None


def parameter_of(label: str, cells: pl.Series, value_of: Callable[[Any], Any]) -> Parameter:
    """`value_of` gives a cell's value, or None if it has none."""

    def split(cell: Any) -> tuple[int | None, str | None]:
        if cell is None or (value := value_of(cell)) is None:
            return None, None
        return (int(value), None) if _is_size(value) else (None, _spelled(value))

    return Parameter(label, *by_row(cells.to_frame(), split, size=pl.Int64, text=pl.String))


def _is_size(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= _LARGEST_AXIS and value % 1 == 0


def workload_columns(problem: pl.Series, parameters: Sequence[Parameter], *variant: pl.Expr) -> pl.DataFrame:
    """`workload_of` and `key_of` for columns. Gives `problem`, `family`, `axes`, `parameters` and `key`.

    `variant` has as many rows as `problem`, or is a literal.
    """
    frame = problem.alias("problem").to_frame()
    axes, texts, pairs = [], {}, {}
    for number, (name, size, text) in enumerate(_with_own_names(parameters)):
        spelled = []
        if size is not None and size.count():
            frame = frame.with_columns(size.cast(pl.String).alias(column := f"size {number}"))
            axes.append(f'"{name}":' + pl.col(column))
            spelled.append(pl.col(column))
        if text is not None and text.count():
            frame = frame.with_columns(text.alias(column := f"text {number}"))
            texts[name, number] = joined_unless_null([f'"{name}":', *quoted(pl.col(column))])
            spelled.append(pl.col(column))
        if spelled:
            pairs[name, number] = f"{name}=" + pl.coalesce(spelled)
    named = [part.replace("", None) for part in (*variant, pl.col("problem"))]
    frame = frame.select(
        "problem",
        axes=("{" + _listed(axes) + "}"),
        parameters=("{" + _listed([texts[key] for key in sorted(texts)]) + "}"),
        key=pl.concat_str(
            *named, _listed([pairs[key] for key in sorted(pairs)]), separator="/", ignore_nulls=True
        ),
    )
    return frame.with_columns(
        replaced_where(
            frame["key"],
            frame.select(cut_in_frames(pl.col("key"), _KEY_LENGTH) != pl.col("key")).to_series(),
            _within_limit,
        ),
        family=by_value(problem, _family_of),
    )


def _listed(members: list[pl.Expr]) -> pl.Expr:
    """Null where there are none."""
    if not members:
        return pl.lit(None, pl.String)
    return pl.concat_str(members, separator=",", ignore_nulls=True).replace("", None)


def _with_own_names(parameters: Sequence[Parameter]) -> Iterator[Parameter]:
    """`N` and `n` are one token, so in the rows that have both the second is `n_`."""
    taken: dict[str, list[pl.Series]] = {}
    for label, *values in parameters:
        name = token(label)
        while name in taken:
            is_taken = pl.select(pl.any_horizontal(each.is_not_null() for each in taken[name])).to_series()
            free = [each if each is None else each.set(is_taken, None) for each in values]
            values = [each if each is None else each.set(~is_taken, None) for each in values]
            yield Parameter(name, *free)
            taken[name] += [each for each in free if each is not None]
            name += "_"
        yield Parameter(name, *values)
        taken[name] = [each for each in values if each is not None]


def _family_of(problem: str | None) -> str | None:
    return problem and family(None, token(problem))


def _spelled(value: Any) -> str:
    if isinstance(value, list | dict | bool) or value is None:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()
    return str(value)


@lru_cache(maxsize=4096)
def _shared(
    name: str,
    axes: tuple[tuple[str, int], ...],
    parameters: tuple[tuple[str, str], ...],
    precision: str | None,
) -> Workload:
    return Workload(name, family(None, token(name)), dict(axes), dict(parameters), precision=precision)
