"""Generates a command from a question's signature, and prints its answer."""

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Group, Token

from pipeline.asking import QUESTIONS
from pipeline.cli import arguments
from pipeline.cli.arguments import Texts, about, as_pairs, asked_format, ledger_to_read, repeated, switch
from pipeline.cli.output import print_error, warn
from pipeline.signatures import Argument, arguments_of

if TYPE_CHECKING:
    from pipeline.render.answer import Answer

_OUTPUT = Group("Output", sort_key=1)
_OF_EVERY_QUESTION = {
    "all": (
        Annotated[bool, about("List what it would otherwise only count.", show_default=False, group=_OUTPUT)],
        False,
    ),
    "format": (
        Annotated[
            Literal["table", "json", "markdown", "csv", "latex"] | None,
            about("By default, table.", group=_OUTPUT),
        ],
        None,
    ),
    "json": (Annotated[arguments.Json, about("Short for --format json.", group=_OUTPUT)], False),
    "plot": (
        Annotated[str | None, about("Draw it in this SVG, PDF or PNG file.", "FILE", group=_OUTPUT)],
        None,
    ),
    "store": (arguments.StoreOption, None),
    "snapshot": (arguments.SnapshotOption, None),
}


def as_command_function(name: str) -> Callable[..., int]:
    question = QUESTIONS[name]

    def command(*leading: Any, **named: Any) -> int:
        format = asked_format(named.pop("format", None), named.pop("json", False)) or "table"
        everything, plot = named.pop("all", False), named.pop("plot", None)
        if plot:
            from pipeline.render.charts import check_name

            check_name(plot)
        ledger = ledger_to_read(named.pop("store", None), named.pop("snapshot", None))
        answer = question(ledger, **_values_for(name, leading, named))
        print_answer(answer, format, everything)
        if plot and (answer.passed or answer.charts()):
            answer.plot(plot)
        return int(not answer.passed)

    shared = (
        inspect.Parameter(each, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=hint)
        for each, (hint, default) in _OF_EVERY_QUESTION.items()
        if (name, each) != ("gate", "snapshot")
    )
    own = list(map(_as_parameter, arguments_of(question)))
    command.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    command.__annotations__ = {
        each.name: each.annotation for each in inspect.signature(command).parameters.values()
    }
    command.__name__, command.__doc__ = name, question.__doc__
    return command


def parse_question(name: str, words: list[str]) -> dict[str, Any]:
    """The question's arguments, from what follows its command's name. Raises UsageError."""
    app = arguments.new_app(help_flags=(), version_flags=())
    app.command(as_command_function(name), name=name, help_flags=(), version_flags=())
    call = arguments.parsed(app, [name, *words])
    return _values_for(name, call.args, call.keywords)


def _values_for(name: str, leading: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
    """Converts the arguments that a command was called with to those of its question."""
    values, places = dict(named), iter(leading)
    for each in arguments_of(QUESTIONS[name]):
        if each.flag is None:
            values[each.name] = list(places) if each.kind is list else next(places, each.default)
        elif each.kind is dict and each.name in values:
            values[each.name] = as_pairs(each.flag, values[each.name], may_be_empty=each.name == "settings")
    return values


def _as_parameter(argument: Argument) -> inspect.Parameter:
    name, kind, default, help, choices, is_path, flag = argument
    if flag is None and kind is list:
        return inspect.Parameter(
            name,
            inspect.Parameter.VAR_POSITIONAL,
            annotation=Annotated[str, about(help, required=argument.is_required)],
        )
    if kind in (list, dict):
        hint, default = (
            Annotated[Texts, repeated(help, "KEY=VALUE" if kind is dict else "NAME", name=flag)],
            (),
        )
    elif kind is bool:
        hint = Annotated[bool, switch(help)]
    else:
        plain: Any = Literal[choices] if choices else kind
        more = {"converter": _number} if kind is float else {}
        metavar = (
            None if choices or not flag else "PATH" if is_path else "N" if kind in (int, float) else "NAME"
        )
        hint = Annotated[plain | None if default is None else plain, about(help, metavar, **more)]
    place = inspect.Parameter.POSITIONAL_ONLY if flag is None else inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, place, default=default, annotation=hint)


def _number(_: object, tokens: Sequence[Token]) -> float:
    """Parses a number, which may end in `%`."""
    return float(tokens[0].value.removesuffix("%"))


def print_answer(answer: "Answer", format: str, everything: bool) -> None:
    from pipeline.render.text import FORMATS

    print(*FORMATS[format](answer, everything), sep="\n")
    for warning in answer.warnings(everything):
        warn(warning)
    for failure in answer.failures:
        print_error(failure)
