"""Derives a run's work from its parameters: dimensions, types, and the least FLOPs and bytes."""

import re
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple

import orjson
import polars as pl

from pipeline.catalogue import types
from pipeline.catalogue.operations import Operation, dimensions, forward_requirements, modules, operations
from pipeline.catalogue.rules import Recipe
from pipeline.catalogue.types import Types
from pipeline.records.frames import by_row, by_value

# The prefix of the columns that become the fields of `runs.work`.
WORK = "work."
POLARS_TYPES: dict[str, Any] = {"integer": pl.Int64, "text": pl.String, "boolean": pl.Boolean}
TYPE_COLUMNS = {name: f"{WORK}{name}_dtype" for name in Types._fields[1:-1]}

_VALUE = r'(?:"(?:[^"\\]|\\.)*"|[^,}]*)'
_MATRIX = r'\{"dtype":"\w+","shape":\[(?<rows_%d>\d+),(?<columns_%d>\d+)\]\}'
_TWO_MATRICES = rf'^\{{"input_1":{_MATRIX % (1, 1)},"input_2":{_MATRIX % (2, 2)}\}}$'
_OF_MATRICES = ("rows_1", "columns_1", "rows_2", "columns_2")
_BOOLEANS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}

# The names of a run's parameters, each with whether its value is a whole number.
Signature = tuple[tuple[str, bool], ...]

_formula = cache(pl.sql_expr)


class Plan(NamedTuple):
    """How runs with one recipe and signature are read as one operation."""

    name: str
    steps: list[list[pl.Expr]]  # compute the dimensions, the stated types, and `fits`
    used: frozenset[str]
    lacking: tuple[str, ...]  # required dimensions that no parameter gives
    faults: dict[str, dict[str, pl.Expr]]  # why a run may not fit: by fault and dimension, whether it holds


def signatures(parameters: pl.Series) -> pl.Series:
    """Replaces each value in `parameters` by whether it is an integer.

    Runs with equal results share a plan.
    """
    return by_value(parameters.str.replace_all(r'":-?\d+', '":0'), _without_values)


def _without_values(text: str | None) -> str:
    return orjson.dumps(
        {key: type(value) is int for key, value in orjson.loads(text or "{}").items()}
    ).decode()


def describe(runs: pl.DataFrame, recipe: Recipe, names: str | None) -> Iterator[pl.DataFrame]:
    """Yields frames with the `row` and the work of `runs`, which share a recipe and the signature `names`."""
    signature: Signature = tuple(sorted(orjson.loads(names or "{}").items()))
    used: frozenset[str] = frozenset()
    if module := modules().get(recipe.module or ""):
        listed = {*((name, True) for name in module.sizes), *((name, False) for name in module.words)}
        used = frozenset(name for name, _ in listed.intersection(signature))
    for name in recipe.operations:
        plan = plan_for(name, recipe, signature, bool(runs["tensors"].count()))
        if plan.lacking or not len(runs):
            continue
        values = _values(runs, recipe, signature, plan)
        found = values.select("fits", pl.col(r"^(work|stated)\..*$")).collect()
        fitting, found, runs = runs.filter(found["fits"]), found.filter("fits"), runs.filter(~found["fits"])
        if len(fitting):
            own = fitting.select("row", _settings(names, plan.used), dataset_table=pl.lit(name))
            yield own.hstack(_measured(name, found))
    if len(runs):
        typed = by_value(runs["precision"], lambda text: text and types.short_name(text))
        table = pl.lit(recipe.module, pl.String)
        yield runs.select("row", _settings(names, used), typed.alias(f"{WORK}dtype"), dataset_table=table)


def why_undescribed(runs: pl.DataFrame, recipe: Recipe, names: str | None) -> Iterator[pl.DataFrame]:
    """As `describe`, but yields the `row` and `why` of runs that fit none of the recipe's operations."""
    signature: Signature = tuple(sorted(orjson.loads(names or "{}").items()))
    if recipe.operations:
        plan = plan_for(recipe.operations[0], recipe, signature, False)
        reasons = (
            f"{fault} " + _joined([pl.when(holds).then(pl.lit(name)) for name, holds in cases.items()], ", ")
            for fault, cases in plan.faults.items()
            if cases
        )
        why = f"not described as {plan.name}, as it " + _joined(list(reasons), ", and ")
        yield runs.select("row").hstack(_values(runs, recipe, signature, plan).select(why=why).collect())


def _joined(texts: list[pl.Expr], separator: str) -> pl.Expr:
    return pl.concat_str(texts, separator=separator, ignore_nulls=True).replace("", None)


def _values(runs: pl.DataFrame, recipe: Recipe, signature: Signature, plan: Plan) -> pl.LazyFrame:
    values = _variables(runs, recipe, signature, plan).lazy()
    for step in plan.steps:
        values = values.with_columns(step)
    return values


def _variables(runs: pl.DataFrame, recipe: Recipe, signature: Signature, plan: Plan) -> pl.DataFrame:
    columns = runs.select("precision")
    if fields := {name: pl.Int64 if is_size else pl.String for name, is_size in signature}:
        decoded = runs["parameters"].str.json_decode(pl.Struct(fields)).struct.unnest()
        columns = decoded.with_columns(columns)
    if plan.used.intersection(_OF_MATRICES):
        sizes = runs["tensors"].str.extract_groups(_TWO_MATRICES).struct.unnest()
        columns = columns.with_columns(sizes.cast(pl.Int64, strict=False))
    return columns.with_columns(pl.lit(value, pl.Int64).alias(name) for name, value in recipe.constants)


@lru_cache(maxsize=4096)
def plan_for(name: str, recipe: Recipe, signature: Signature, has_tensors: bool) -> Plan:
    return _Planner(operations()[name], recipe, signature, has_tensors).plan(name)


class _Planner:
    def __init__(self, operation: Operation, recipe: Recipe, signature: Signature, has_tensors: bool) -> None:
        self._operation, self._recipe, self._formulas = operation, recipe, dict(recipe.formulas)
        self._parameters = {name: pl.Int64 if is_size else pl.String for name, is_size in signature}
        sizes = [*dict(recipe.constants), *(_OF_MATRICES if has_tensors else ())]
        self._schema: dict[str, Any] = self._parameters | dict.fromkeys(sizes, pl.Int64)
        self._schema["precision"] = pl.String
        self._steps: list[list[pl.Expr]] = []
        self._used: set[str] = set()
        self._found: dict[str, bool] = {}  # by dimension. False while it is being looked for

    def plan(self, name: str) -> Plan:
        operation = self._operation
        lacking = [each for each in operation.dimensions if not self._find(each)]
        lacking = [each for each in lacking if not self._assume(each)]
        stated = [self._type(target) for target in Types._fields]
        others = (self._parameters.keys() - self._used) | set(operation.dimensions)
        # A backward pass takes at least the arithmetic of the forward one.
        waived = forward_requirements() if self._recipe.at_least else ()
        guards = {
            text: _formula(text).fill_null(True)
            for text in operation.requires
            if text not in waived and _names_in(text) <= others and self._is_valid(text)
        }
        required = [pl.col(WORK + each) for each in operation.dimensions if each not in operation.optional]
        sizes = [pl.col(WORK + each) >= 0 for each in operation.dimensions if _is_size(each)]
        fits = pl.all_horizontal(
            *(each.is_not_null() for each in required),
            *(each.fill_null(True) for each in sizes),
            *guards.values(),
        )
        absent = [pl.lit(None, POLARS_TYPES[dimensions()[each].type]).alias(WORK + each) for each in lacking]
        used = (self._used | self._recipe.ignore | set(operation.dimensions)) - self._recipe.keep
        steps = [*self._steps, absent, [*stated, fits.alias("fits")]]
        needed = tuple(each for each in lacking if each not in operation.optional)
        faults = self._faults(needed) | {"does not have": {text: ~holds for text, holds in guards.items()}}
        return Plan(name, steps, frozenset(used), needed, faults)

    def _faults(self, lacking: tuple[str, ...]) -> dict[str, dict[str, pl.Expr]]:
        """What can be wrong with each dimension. One that would follow from a lacking one is left out."""
        faults: dict[str, dict[str, pl.Expr]] = {"lacks": {}, "has no plain whole number for": {}}
        for each in self._operation.dimensions:
            formulas = [*self._formulas_for(each), self._operation.assumed.get(each, each)]
            follows = any(_names_in(text) & {*lacking} - {each} for text in formulas)
            if follows or each in self._operation.optional:
                continue
            if each in lacking or not _is_size(each):
                faults["lacks"][each] = pl.col(WORK + each).is_null()
            else:
                faults["has no plain whole number for"][each] = (pl.col(WORK + each) < 0).fill_null(True)
        return faults

    def _formulas_for(self, dimension: str) -> list[str]:
        # Only for the operation that the run names: a `matmul` with four sizes may have no batch.
        is_named = self._operation is operations()[self._recipe.operations[0]]
        least = self._operation.at_least.get(dimension, ()) if self._recipe.at_least and is_named else ()
        return [*self._formulas.get(dimension, ()), dimension, *self._operation.dimensions[dimension], *least]

    def _assume(self, dimension: str) -> bool:
        """Plans a lacking dimension's usual value, unless an unread whole number may be that dimension."""
        text = self._operation.assumed.get(dimension)
        unread = {name for name, kind in self._parameters.items() if kind == pl.Int64}
        unread -= self._used | self._recipe.ignore
        if not text or unread or dimension in self._recipe.stated or not self._is_valid(text):
            return False
        self._add_step(dimension, text)
        return True

    def _find(self, dimension: str) -> bool:
        """Plans the step that computes a dimension, after those that it depends on. False if none can."""
        if dimension not in self._found:
            self._found[dimension] = False
            formulas = self._formulas_for(dimension)
            if text := next((each for each in formulas if self._is_usable(each, dimension)), None):
                self._add_step(dimension, text)
        return self._found[dimension]

    def _add_step(self, dimension: str, text: str) -> None:
        value, kind = _converted(_formula(text), dimension, self._operation), dimensions()[dimension].type
        # Later formulas see the dimension under its own name, unless a parameter that they can use has it.
        shadows = dimension not in self._schema or kind == "boolean"
        self._steps.append([value.alias(WORK + dimension), *[value.alias(dimension)] * shadows])
        self._schema |= {dimension: POLARS_TYPES[kind]} if shadows else {}
        self._used |= _names_in(text)
        self._found[dimension] = True

    def _is_usable(self, text: str, dimension: str) -> bool:
        for name in _names_in(text).intersection(self._operation.dimensions) - {dimension}:
            self._find(name)
        return self._is_valid(text)

    def _is_valid(self, text: str) -> bool:
        """Whether all of the formula's variables exist and have the right types."""
        if _names_in(text) <= self._schema.keys():
            with suppress(pl.exceptions.PolarsError):
                example = {name: pl.Series([1]).cast(self._schema[name]) for name in _names_in(text)}
                pl.DataFrame(example).select(_formula(text))
                return True
        return False

    def _type(self, target: str) -> pl.Expr:
        words = {name for name, kind in self._schema.items() if kind == pl.String}
        usable = [text for text in self._formulas.get(target, ()) if _names_in(text) <= words]
        self._used.update(*map(_names_in, usable))
        return pl.coalesce(*map(_formula, usable), pl.lit(None, pl.String)).alias(f"stated.{target}")


@cache
def _names_in(text: str) -> frozenset[str]:
    return frozenset([text] if text.isidentifier() and text.islower() else _formula(text).meta.root_names())


def _is_size(dimension: str) -> bool:
    return dimensions()[dimension].type == "integer"


def _converted(value: pl.Expr, dimension: str, operation: Operation) -> pl.Expr:
    if (kind := dimensions()[dimension].type) == "boolean":
        return value.cast(pl.String).str.to_lowercase().replace_strict(_BOOLEANS, default=None)
    value = value.cast(POLARS_TYPES[kind], strict=False)
    # Harnesses write 0 or -1 for no window.
    return pl.when(value > 0).then(value) if kind == "integer" and dimension in operation.optional else value


def _settings(names: str | None, used: Container[str]) -> pl.Expr:
    """The parameters that are not `used`, sorted by name, as in `bias=true eps=1e-06`."""
    text, given = pl.col("parameters"), list(orjson.loads(names or "{}"))
    others = [name for name in given if name not in used]
    if given and not others:
        text = pl.lit(None, pl.String)
    elif not given or others != sorted(given):
        members = text.str.extract_all(rf'"\w+":{_VALUE}')
        wanted = pl.element().str.contains(f'^"({"|".join(map(re.escape, others))})":')
        text = "{" + (members.list.filter(wanted) if given else members).list.sort().list.join(",") + "}"
    plain = text.str.replace_all(r'[{,]"([^"]*)":(?:"((?:[^"\\]|\\.)*)"|([^,}]*))\}?', " ${1}=${2}${3}")
    return plain.str.slice(1).alias(f"{WORK}settings")


def _measured(name: str, found: pl.DataFrame) -> pl.DataFrame:
    """Completes the types of these runs, and computes the operation's FLOPs and bytes."""
    operation = operations()[name]

    def typed(*stated: str | None) -> tuple[Any, ...]:
        whole = types.complete(*stated)
        return (
            whole.dtype,
            *(getattr(whole, each) for each in operation.types),
            *map(types.bytes_of, whole[1:]),
        )

    names = [f"{WORK}dtype", *(TYPE_COLUMNS[each] for each in operation.types)]
    schema = dict.fromkeys(names, pl.String) | dict.fromkeys(Types._fields[1:], pl.Float64)
    found = found.hstack(by_row(found.select(r"^stated\..*$"), typed, **schema))
    rows = found.lazy()
    for step in _formulas_of(name):
        rows = rows.with_columns(step)
    return rows.select(r"^work\..*$", "read", "written", "x", "curve", "kind", "is_empty").collect()


@cache
def _formulas_of(name: str) -> list[list[pl.Expr]]:
    operation = operations()[name]
    own = {each: pl.col(WORK + each) for each in operation.dimensions}
    sizes = [column for each, column in own.items() if _is_size(each)]
    figures: Mapping[str, str | None] = {
        f"{WORK}flops": operation.flops,
        "read": operation.read,
        "written": operation.written or (operation.read and "0"),
    }
    return [
        [(column.cast(pl.Float64) if _is_size(each) else column).alias(each) for each, column in own.items()],
        *([_formula(text).alias(term)] for term, text in operation.terms.items()),
        [
            *(
                _formula(text or "NULL").cast(pl.Float64).fill_nan(None).alias(key)
                for key, text in figures.items()
            ),
            pl.lit(name).alias(f"{WORK}operation"),
            own[operation.curve].alias("x"),
            pl.concat_str(
                pl.lit(""), *(own[each] for each in own if not _is_size(each)), ignore_nulls=True
            ).alias("kind"),
            pl.struct(column for each, column in own.items() if each != operation.curve)
            .hash()
            .alias("curve"),
            pl.any_horizontal(column == 0 for column in sizes).fill_null(False).alias("is_empty"),
        ],
    ]
