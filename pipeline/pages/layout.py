"""Fills the templates with answers."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from pipeline.asking import QUESTIONS, Asked, Questions
from pipeline.errors import LedgerError
from pipeline.questions.run_sources import RunSource
from pipeline.records.privacy import to_pass_on
from pipeline.render.answer import Answer
from pipeline.render.html import Address, as_html
from pipeline.render.wording import capitalised
from pipeline.signatures import as_command


class SourceQuestions(Questions):
    """Asks every question of one open source, so that they share its cached counts."""

    def __init__(self, source: RunSource) -> None:
        self.source = source

    def _ask(self, question: Callable[[RunSource], Asked]) -> Asked:
        return question(self.source)


class View(NamedTuple):
    """An answer on a page, or the error message in its place."""

    title: str
    command: str
    headline: str
    html: Markup


def view_of(
    title: str,
    question: str,
    values: Mapping[str, Any],
    outcome: Answer | LedgerError,
    address: Address,
    everything: bool = False,
) -> View:
    command = to_pass_on(as_command(QUESTIONS[question], values)) + " --all" * everything
    if isinstance(outcome, LedgerError):
        message = to_pass_on(capitalised(str(outcome)))
        return View(
            to_pass_on(title),
            command,
            message,
            Markup('<p class="error" role="alert">{}</p>').format(message),
        )
    html = Markup(to_pass_on(as_html(outcome, everything, address)))
    return View(to_pass_on(title), command, to_pass_on(outcome.headline), html)


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("pipeline.pages", "assets")
    return jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
