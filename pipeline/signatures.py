"""Reads a question's arguments from its signature, and writes their values as a command line."""

import inspect
import shlex
from collections.abc import Callable, Iterable, Mapping
from functools import cache, wraps
from os import PathLike
from types import UnionType
from typing import Any, Literal, NamedTuple, ParamSpec, TypeVar, Union, get_args, get_origin

from pipeline.errors import UsageError

Arguments = ParamSpec("Arguments")
T = TypeVar("T")

_FLAGS = {"settings": "--set"}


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
        members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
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


def checked(question: Callable[Arguments, T]) -> Callable[Arguments, T]:
    """A decorator that raises UsageError for a value that is not among its argument's choices."""

    @wraps(question)
    def checking(*leading: Arguments.args, **named: Arguments.kwargs) -> T:
        for each in arguments_of(question):
            if each.choices and (value := named.get(each.name, each.default)) not in (
                each.default,
                *each.choices,
            ):
                raise UsageError(
                    f"{each.name}={value!r} is unknown. The choices are: {', '.join(each.choices)}."
                )
        return question(*leading, **named)

    return checking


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
