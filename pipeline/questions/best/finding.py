"""Finds the runs that `best` is asked about. An operation may have the catalogue's name or its source's."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import polars as pl

from pipeline.catalogue import types
from pipeline.catalogue.operations import KERNELBENCH, OTHER, dimensions, modules, operations
from pipeline.catalogue.rules import AICONFIGURATOR, match_rules
from pipeline.errors import LedgerError, UsageError
from pipeline.questions.keys import work_field
from pipeline.questions.run_sources import RunSource
from pipeline.questions.selection import gpus_named, has_any, value_of, values_of
from pipeline.records.context import level_name
from pipeline.records.resource import token
from pipeline.render.wording import choices

_PROBLEM = re.compile(r"(?:(?:level)?_?(?P<level>\w+)/)?(?P<id>\d+)(?P<rest>_[^/]+?)?(\.py)?")
_WHOLE_NUMBER = re.compile(r"-?\d{1,15}")
col = pl.col


@dataclass(frozen=True)
class Search:
    operation: str | None
    gpus: Sequence[str]
    where: Mapping[str, str]
    precision: str | None
    implementations: Sequence[str] = ()

    def __str__(self) -> str:
        sizes = (f"{key}={value}" for key, value in self.where.items())
        return " ".join(
            filter(
                None,
                [self.operation, *sizes, self.precision, f"on {' or '.join(self.gpus)}" * bool(self.gpus)],
            )
        )


@dataclass(frozen=True, eq=False)
class Matches:
    """The runs that match a search.

    `runs` meet every condition but the integer sizes, so that nearby shapes can be found among them. `sizes`
    has the column and the wanted value of each such size, and `exact` applies those too.
    """

    runs: pl.LazyFrame
    sizes: dict[str, tuple[pl.Expr, int]]
    operation: str | None  # the catalogue's, if the search names one

    @classmethod
    def of(cls, source: RunSource, search: Search, among: pl.LazyFrame | None = None) -> Self:
        """Raises LedgerError, listing the choices, if no run has a name or value that the search asks for."""
        tables, is_named, operation = _meaning(source, search.operation)
        named = [gpu for name in search.gpus for gpu in gpus_named(source, name)] or None
        runs = source.runs(tables=tables, gpus=named) if among is None else among
        runs = runs.filter(col("gpu_name").is_in(named)) if named else runs
        runs, sizes, words = runs.filter(is_named), {}, {}
        for key, text in search.where.items():
            for name in _dimensions_called(key, operation) or [token(key)]:
                is_size = operation and name in dimensions() and dimensions()[name].type == "integer"
                if text == "none" and (is_size or (operation and name in dimensions())):
                    runs = runs.filter(work_field(name).is_null())
                elif _WHOLE_NUMBER.fullmatch(text):
                    sizes[name] = (
                        work_field(name) if is_size else value_of(name).cast(pl.Int64, strict=False),
                        int(text),
                    )
                elif is_size:
                    raise UsageError(f"--where {key}={text}: expected a whole number.")
                else:
                    words[name] = [types.short_name(text) if name.endswith("dtype") else text]
        words |= {"precision": [types.short_name(search.precision)]} if search.precision else {}
        words |= {"implementation": list(search.implementations)} if search.implementations else {}
        for name, wanted in words.items():
            value = (
                work_field("dtype")
                if name == "precision"
                else col(name)
                if name == "implementation"
                else value_of(name)
            )
            if not has_any(narrowed := runs.filter(value.is_in(wanted))) and has_any(runs):
                held = choices(values_of(runs, value.fill_null("unknown")), wanted[0])
                raise LedgerError(
                    f"no {search.operation or 'run'} has the {name} {wanted[0]}. They have: {held}."
                )
            runs = narrowed
        return cls(runs, sizes, operation)

    @property
    def exact(self) -> pl.LazyFrame:
        return self.runs.filter(True, *(value == wanted for value, wanted in self.sizes.values()))


def undescribed(source: RunSource, operation: str | None) -> dict[str, int]:
    """By collection, how many of one's own runs name this operation of the catalogue, but do not fit it."""
    if operation is None:
        return {}
    runs = source.runs(source.collections.keys() - source.public, [OTHER])
    counts = runs.group_by("collection", "problem").len().sort("collection").collect()
    found = Counter[str]()
    for collection, problem, count in counts.rows():
        found[collection] += count * (operation in match_rules(None, problem).recipe.operations)
    return +found


def _meaning(source: RunSource, name: str | None) -> tuple[list[str] | None, pl.Expr, str | None]:
    """Resolves an operation's name.

    Returns the dataset tables that may hold its runs, a filter for them, and its name in the catalogue if it
    has one.
    """
    if name is None:
        return None, pl.lit(True), None
    if problem := _PROBLEM.fullmatch(name):
        return [KERNELBENCH], _is_problem(problem), None
    own, held = token(name), {table for table, _ in source.kinds}
    usual = (own,) if own in operations() else match_rules(None, own).recipe.operations
    is_called = (work_field("operation") == own) | (col("problem") == name)
    if usual and (
        usual[0] in held
        or has_any(source.runs(tables=[KERNELBENCH]).filter(work_field("operation") == usual[0]))
    ):
        phase = dict(match_rules(None, own).recipe.formulas).get("phase", ("",))[0].strip("'")
        in_phase = work_field("phase") == phase if phase in ("prefill", "decode") else pl.lit(True)
        return (
            [usual[0], KERNELBENCH],
            (work_field("operation") == usual[0]) & in_phase & (col("dataset_table") != OTHER),
            usual[0],
        )
    of_public = match_rules(AICONFIGURATOR, own).recipe.operations
    for tables in ([own] if own in modules() else list(of_public), [OTHER, KERNELBENCH], None):
        if (tables is None or held.intersection(tables)) and has_any(
            source.runs(tables=tables).filter(is_called)
        ):
            return tables, is_called, of_public[0] if tables == list(of_public) else None
    known = held - {OTHER, KERNELBENCH} | set(values_of(source.runs(tables=[OTHER]), work_field("operation")))
    raise LedgerError(
        f"the store has no operation {name!r}. It has: {choices(known, own)}. "
        "A KernelBench problem is named as level1/19."
    )


def _dimensions_called(key: str, operation: str | None) -> list[str]:
    """The dimensions that `key` names: `num_heads` is `heads`, and `seq_len` is both lengths of a prefill."""
    listed, name = operations()[operation].dimensions if operation else {}, token(key)
    return [name] if name in listed else [each for each, aliases in listed.items() if name in aliases]


def _is_problem(problem: re.Match[str]) -> pl.Expr:
    if not problem["level"] and not problem["rest"]:
        raise UsageError(f"problem {problem['id']} of which level? Name it as level1/{problem['id']}.")
    wanted = col("problem_id") == int(problem["id"][:15])
    if problem["level"]:
        wanted &= col("level") == level_name(problem["level"])
    return (
        wanted & col("problem").str.starts_with(problem["id"] + problem["rest"])
        if problem["rest"]
        else wanted
    )
