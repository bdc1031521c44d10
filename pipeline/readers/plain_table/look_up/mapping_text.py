"""A mapping as TOML to edit, and the role that it gives each field."""

import re
import textwrap
from typing import Any

import tomlkit

from pipeline.readers.plain_table.load.grid import Grid
from pipeline.readers.plain_table.look_up.questions import LookedUp, roles_for
from pipeline.readers.plain_table.mapping import UNANSWERED, FileMapping, TimingMapping, fields_in

_WIDTH = 108
# For each kind of question, the key of a mapping that answers it, and how.
_KEYS = {
    "problem": ("problem", 'Write the field that does, "@file" for the file\'s name, or { text = "NAME" }.'),
    "unit": ("unit", 'Write "ns", "us", "ms" or "s".'),
    "statistic": (
        "statistic",
        'Write "mean", "median", "sample" for samples of one run, or "total" for a loop.',
    ),
    "statuses": ("statuses", 'Write what each means, as in { keep = "passed", "*" = "runtime_error" }.'),
    "rows": ("rows", "Write the path of its rows, or several with | between them."),
    "lists": (
        "lists",
        'Write those fields, as in ["n", "ms"]. If they are not, write statistic = "sample" in its place.',
    ),
    "header": ("columns", 'Name its columns in order, as in ["kernel", "n", "time_ms"].'),
    "pattern": (
        "pattern",
        r"Write a regular expression for one result, as in '(?P<kernel>\w+): (?P<time_ms>\S+) ms'.",
    ),
}


def mapping_toml(keys: dict[str, Any]) -> str:
    lines = [
        "[[mapping]]",
        *_lines({key: value for key, value in keys.items() if key != "timing"}, FileMapping),
    ]
    for timing in keys.get("timing", ()):
        lines += ["", "[[mapping.timing]]", *_lines(timing, TimingMapping)]
    return "\n".join(lines)


def questions_toml(found: LookedUp) -> str:
    """A mapping of answers alone, with `"?"` for each that is open, under its question."""
    settings, roles = found.answers.settings, dict(found.answers.columns)
    keys = found.locating | {key: settings[key] for key in ("statistic",) if key in settings}
    keys |= {"statuses": found.answers.statuses}
    keys |= {"problem": {"text": settings["problem"]}} if "problem" in settings else {}
    own = {_KEYS[each.key][0]: each for each in found.questions if each.key in _KEYS}
    lines = [
        "[[mapping]]",
        *_lines({key: value for key, value in keys.items() if key not in own}, FileMapping),
    ]
    for key, question in own.items():
        lines += _marked(key, f"{question.doubt.partition('. ')[0]}. {_KEYS[question.key][1]}")
    asked = {
        each.field: f"{', '.join(each.values)}. {each.doubt}".strip()
        for each in found.questions
        if each.field
    }
    if any(each.key == "time" for each in found.questions):
        asked |= {} if asked else {"?": 'Write the name of the column of times, and "time" for its role.'}
    if roles or asked:
        lines += [
            "",
            *(f"# {line}" for line in roles_for([each.doubt for each in found.questions])),
            "[mapping.roles]",
        ]
        lines += [f"{_key(name)} = {_value(role)}" for name, role in roles.items() if name not in asked]
        lines += [line for name, question in asked.items() for line in _marked(name, question)]
    return "\n".join(lines)


def roles_of(keys: dict[str, Any], grid: Grid) -> dict[str, list[str]]:
    """By field. One with no role has an empty list."""
    roles: dict[str, list[str]] = {name: [] for name in grid.names}
    for key, name in fields_in(keys):
        roles.setdefault(name, []).append(key)
    return roles


def _lines(keys: dict[str, Any], shape: Any) -> list[str]:
    """In a timing, an empty list says that it takes none of the mapping's."""
    shown = (
        key for key in shape.__struct_fields__ if keys.get(key) or (shape is TimingMapping and key in keys)
    )
    return [f"{key} = {_value(keys[key])}" for key in shown]


def _marked(key: str, question: str) -> list[str]:
    text = " ".join(_visible(f"ANSWER: {question}").split())
    return [
        *textwrap.wrap(text, _WIDTH, initial_indent="# ", subsequent_indent="#   "),
        f"{_key(key)} = {_value(UNANSWERED)}",
    ]


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: Any) -> str:
    return _visible(_item(value).as_string())


def _item(value: Any) -> Any:
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _item(inner) for key, inner in value.items()})
        return table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(map(_item, value))
        return array
    return tomlkit.item(value)


def _visible(text: str) -> str:
    """With what could steer a terminal as escapes of TOML 1.0, which lacks `\\e`."""
    text = "\\\\".join(part.replace("\\e", "\\u001b") for part in text.split("\\\\"))
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)
