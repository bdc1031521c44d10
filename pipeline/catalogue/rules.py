"""Applies the rules of names.toml, which map a source's names to the catalogue's operations and methods."""

import re
from functools import cache, lru_cache
from typing import NamedTuple

from msgspec import Struct

from pipeline.catalogue.operations import load, modules
from pipeline.records.resource import token

# A rule for one source may also have conditions on these.
DETAILS = ("collection", "mode", "implementation", "version", "gpu", "precision")
METHOD = ("launch", "scope", "framework", "framework_version")

AICONFIGURATOR = "aiconfigurator"


class _Rule(Struct, forbid_unknown_fields=True):
    source: str | None = None
    problem: str | None = None
    collection: str | None = None
    mode: str | None = None
    implementation: str | None = None
    version: str | None = None
    gpu: str | None = None
    precision: str | None = None
    operation: list[str] = []
    set: dict[str, list[str]] = {}
    ignore: list[str] = []
    keep: list[str] = []
    stated: list[str] = []
    launch: str | None = None
    scope: str | None = None
    framework: str | None = None
    framework_version: str | None = None
    copy: bool = False


class Recipe(NamedTuple):
    """How a run's work follows from its parameters."""

    operations: tuple[str, ...] = ()
    formulas: tuple[tuple[str, tuple[str, ...]], ...] = ()  # by dimension or type
    constants: tuple[tuple[str, int], ...] = ()  # sizes that the problem's name gives
    ignore: frozenset[str] = frozenset()
    keep: frozenset[str] = frozenset()
    stated: frozenset[str] = frozenset()
    module: str | None = None
    at_least: bool = False  # whether it is only for a bound: see `at_least` in operations.toml


class RuleMatch(NamedTuple):
    """What the rules that match a run say about it."""

    name: str | None  # the problem's name, normalised by `token`
    recipe: Recipe
    method: tuple[str | None, ...]  # the values of the columns `METHOD`
    is_copy: bool


@cache
def _rules() -> list[_Rule]:
    return load("names.toml", dict[str, list[_Rule]])["rules"]


def sources_with_details() -> list[str]:
    return sorted({r.source for r in _rules() if r.source and any(getattr(r, name) for name in DETAILS)})


@cache
def _rules_for(source: str) -> list[tuple[_Rule, dict[str, re.Pattern[str]]]]:
    return [
        (rule, {name: re.compile(text) for name in ("problem", *DETAILS) if (text := getattr(rule, name))})
        for rule in _rules()
        if rule.source in (None, source)
    ]


@lru_cache(maxsize=16_384)
def match_rules(source: str | None, problem: str | None, *details: str | None) -> RuleMatch:
    """Applies every matching rule in order. `details` are the run's values for `DETAILS`."""
    name = token(problem) if problem else None
    run = {"problem": name, **dict(zip(DETAILS, details, strict=False))}
    operations: list[str] = []
    formulas: dict[str, tuple[str, ...]] = {}
    said: dict[str, str] = {}
    ignore, keep, stated, is_copy = set[str](), set[str](), set[str](), False
    for rule, conditions in _rules_for(source or ""):
        groups: dict[str, str] = {}
        for column, pattern in conditions.items():
            if not (match := pattern.fullmatch(run.get(column) or "")):
                break
            groups |= match.groupdict()
        else:
            operations = rule.operation or operations
            formulas |= {target: tuple(each) for target, each in rule.set.items()}
            said |= groups | {key: value for key in METHOD if (value := getattr(rule, key))}
            ignore, keep, is_copy = ignore | set(rule.ignore), keep | set(rule.keep), is_copy or rule.copy
            stated |= set(rule.stated)
    method = tuple(None if (value := said.pop(key, None)) == "unknown" else value for key in METHOD)
    constants = tuple((key, int(value)) for key, value in said.items() if len(value) < 16)
    if not operations:
        is_module = source == AICONFIGURATOR and name in modules()
        return RuleMatch(name, Recipe(module=name if is_module else None), method, is_copy)
    recipe = Recipe(
        tuple(operations),
        tuple(formulas.items()),
        constants,
        frozenset(ignore),
        frozenset(keep),
        frozenset(stated),
    )
    return RuleMatch(name, recipe, method, is_copy)
