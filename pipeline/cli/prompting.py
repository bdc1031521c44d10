"""At a terminal, `kledger ingest` asks a table's questions, and offers to keep the answers."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from pipeline import inspection
from pipeline.errors import LedgerError
from pipeline.readers.plain_table.look_up.questions import COLUMN, roles_for
from pipeline.records.context import COLUMN_PREFIX
from pipeline.render.wording import printable
from pipeline.settings import FILE_NAME

Settings = Mapping[str, str]


def answers_for(
    paths: Sequence[str], inspect: Callable[[str, Settings], inspection.Inspection]
) -> list[tuple[str, Settings]]:
    """The files that the user has answered for, each with its answers as settings.

    An answer about a column holds for every file with the same fields. An empty answer leaves the file
    refused.
    """
    by_fields: dict[tuple[str, ...], dict[str, str]] = {}
    answered: list[tuple[str, Settings]] = []
    for path in paths:
        try:
            found = inspect(path, {})
        except LedgerError:
            continue
        shared = by_fields.setdefault(tuple(each["name"] for each in found.fields), {})
        settings = dict(shared)
        found = inspect(path, settings) if settings else found
        while found.questions and (more := _answers(path, found)):
            try:
                found = inspect(path, {**settings, **more})
                settings |= more
            except LedgerError as error:
                _tell(str(error))
        if settings and not found.questions:
            shared |= {key: value for key, value in settings.items() if key != "problem"}
            answered.append((path, settings))
            _offer_to_keep(Path(path), found)
    return answered


def _answers(path: str, found: inspection.Inspection) -> Settings:
    _tell(f"{path} needs answers. Press Enter alone to leave it unread.")
    columns = [each for each in found.questions if each["key"] == COLUMN]
    if columns:  # their roles may settle the other questions
        for line in roles_for([each["doubt"] for each in columns]):
            _tell(line)
    answers = {}
    for each in columns or found.questions:
        if each["key"] == COLUMN:
            doubt = f"; {each['doubt']}" if each["doubt"] else ""
            answer = _asked(f"  {each['field']} ({', '.join(each['values'])}{doubt}) is: ")
            answers[COLUMN_PREFIX + each["field"]] = answer
        else:
            _tell(each["doubt"])
            answer = _asked(f"  {each['key']} = ")
            answers |= {COLUMN_PREFIX + answer: "time"} if each["key"] == "time" else {each["key"]: answer}
        if not answer:
            return {}
    return answers


def _offer_to_keep(path: Path, found: inspection.Inspection) -> None:
    settings_file = path.parent / FILE_NAME
    if found.toml and _asked(f"Keep these answers in {settings_file}? [y/N] ").lower() in ("y", "yes"):
        pattern = json.dumps("".join(f"[{c}]" if c in "[*?" else c for c in path.name), ensure_ascii=False)
        with settings_file.open("a", encoding="utf-8") as file:
            file.write("\n" + found.toml.replace("[[mapping]]\n", f"[[mapping]]\nfiles = {pattern}\n") + "\n")


def _tell(line: str) -> None:
    print(printable(line), file=sys.stderr)


def _asked(prompt: str) -> str:
    print(printable(prompt), end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip()
