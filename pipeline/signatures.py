"""Reads arguments from a function's signature, checks their values, and writes them as a command line."""

import inspect
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, wraps
from numbers import Integral, Real
from os import PathLike
from types import NoneType, SimpleNamespace, UnionType
from typing import Any, Literal, NamedTuple, ParamSpec, TypeVar, Union, get_args, get_origin, get_type_hints

from pipeline.errors import UsageError

Arguments = ParamSpec("Arguments")
T = TypeVar("T")

StrPath = str | PathLike[str]
Mappings = StrPath | Mapping[str, Any] | Sequence[Mapping[str, Any]]  # a TOML file, or what one holds

_FLAGS = {"settings": "--set"}
# For each type that is checked: the class that its values have, and its name in an error.
_CHECKED: dict[Any, tuple[type, str]] = {
    str: (str, "text"),
    PathLike: (PathLike, "a path"),
    bool: (bool, "True or False"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    Mapping: (Mapping, "a dict of names and values"),
    Iterable: (Iterable, "a list of these"),
    Sequence: (Sequence, "a list of dicts"),
    Callable: (Callable, "a function"),  # type: ignore[dict-item]
    NoneType: (NoneType, ""),
}


class Argument(NamedTuple):
    name: str
    kind: type  # str, int, float or bool; list for several texts; dict for KEY=VALUE pairs
    default: Any
    help: str
    choices: tuple[str, ...]
    is_path: bool
    flag: str | None  # None for a positional argument

    @property
    def is_required(self) -> bool:
        return self.default is inspect.Parameter.empty


@cache
def arguments_of(question: Callable[..., object]) -> list[Argument]:
    found = []
    for place, each in enumerate(list(inspect.signature(question).parameters.values())[1:]):
        hint, help = get_args(each.annotation)
        members = _members(hint)
        kinds = {get_origin(member) or member for member in members}
        is_path = PathLike in kinds
        kind = (
            list
            if Iterable in kinds
            else dict
            if Mapping in kinds and not is_path
            else next((k for k in (bool, int, float) if k in kinds), str)
        )
        choices = tuple(
            choice for member in members if get_origin(member) is Literal for choice in get_args(member)
        )
        is_leading = each.kind is each.POSITIONAL_OR_KEYWORD and (place == 0 or each.default is each.empty)
        flag = None if is_leading else _FLAGS.get(each.name, f"--{each.name.replace('_', '-')}")
        found.append(Argument(each.name, kind, each.default, help, choices, is_path, flag))
    return found


def checked(function: Callable[Arguments, T]) -> Callable[Arguments, T]:
    """A decorator that raises UsageError for an argument that does not fit its annotation."""

    @wraps(function)
    def checking(*leading: Arguments.args, **named: Arguments.kwargs) -> T:
        parameters = _parameters_of(function)
        for name, value in (dict(zip(parameters, leading, strict=False)) | named).items():
            # None may stand for an empty list.
            if name in parameters and (value is not None or parameters[name].default != ()):
                check(name, value, parameters[name].annotation)
        return function(*leading, **named)

    return checking


def check(name: str, value: object, annotation: Any) -> None:
    """Raises UsageError unless the value of the argument `name` fits its annotation."""
    if _fits(value, annotation):
        return
    members = _members(annotation)
    if choices := [choice for each in members if get_origin(each) is Literal for choice in get_args(each)]:
        raise UsageError(f"{name}={value!r} is unknown. The choices are: {', '.join(choices)}.")
    kinds = filter(None, (_CHECKED[get_origin(each) or each][1] for each in members))
    raise UsageError(f"{name} must be {' or '.join(kinds)}, not {value!r:.60}.")


@cache
def _parameters_of(function: Callable[..., object]) -> dict[str, inspect.Parameter]:
    """Evaluates only the parameters' annotations, as the result's type may not be imported."""
    parameters = inspect.signature(function).parameters
    own = SimpleNamespace(__annotations__={name: each.annotation for name, each in parameters.items()})
    hints = get_type_hints(own, function.__globals__)
    return {name: each.replace(annotation=hints[name]) for name, each in parameters.items()}


def _members(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _fits(value: object, annotation: Any) -> bool:
    """Whether the value has this type. Of a dict only the keys are checked, and a generator is not read."""
    kind, inner = get_origin(annotation) or annotation, get_args(annotation)
    if kind in (Union, UnionType):
        return any(_fits(value, each) for each in inner)
    if kind is Literal:
        return isinstance(value, str) and value in inner
    if kind not in _CHECKED:
        return True
    items = value if kind in (Mapping, Iterable, Sequence) and isinstance(value, Collection) else ()
    return isinstance(value, _CHECKED[kind][0]) and all(_fits(each, inner[0]) for each in items)


def as_texts(value: object) -> list[str]:
    """An argument's value as text, with one item for each use of its flag."""
    if isinstance(value, Mapping):
        return [f"{key}={each}" for key, each in value.items()]
    return (
        list(map(str, value))
        if isinstance(value, list | tuple)
        else []
        if value is None or value is False
        else [str(value)]
    )


def as_words(question: Callable[..., object], values: Mapping[str, object]) -> list[str]:
    """The words that follow the command's name on a command line."""
    leading, flags = [], []
    for each in arguments_of(question):
        for text in as_texts(values.get(each.name)):
            if each.flag is None:
                leading.append(text)
            else:
                flags += (
                    [each.flag]
                    if each.kind is bool
                    else [f"{each.flag}={text}"]
                    if text.startswith("-")
                    else [each.flag, text]
                )
    return [*flags, "--", *leading] if any(text.startswith("-") for text in leading) else [*leading, *flags]


def as_command(question: Callable[..., object], values: Mapping[str, object]) -> str:
    return shlex.join(["kledger", *question.__name__.split("_"), *as_words(question, values)])
