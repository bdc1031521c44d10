"""The live pages. Each question has a route, whose query string is parsed like the flags of its command."""

import ipaddress
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from threading import BoundedSemaphore, Lock
from typing import Any
from urllib.parse import urlencode

from cachetools import LRUCache, cached
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from pipeline.asking import QUESTIONS
from pipeline.errors import LedgerError, UsageError
from pipeline.ledger import Ledger
from pipeline.pages import suggestions
from pipeline.pages.forms import choices_in, fields_of
from pipeline.pages.layout import SourceQuestions, render, view_of
from pipeline.questions.retrying import read_consistently
from pipeline.questions.run_sources import RunSource
from pipeline.questions.runs import RUNS_ALLOWED
from pipeline.records.privacy import to_pass_on
from pipeline.render.answer import Answer, Link
from pipeline.render.text import as_csv
from pipeline.signatures import arguments_of, as_texts, as_words

# A question's arguments, from the words of its command. Raises UsageError.
Parser = Callable[[str, list[str]], dict[str, Any]]

SERVED = [name for name in QUESTIONS if name != "gate"]
_MOST_RUNS_READ = 1_000_000
_MOST_ROWS_LISTED = 5000
_ANSWERED_AT_ONCE = 2
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; script-src 'self'; img-src data:; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}

_shapes_of = cached(LRUCache(32), lock=Lock())(suggestions.shapes_of)


class Pages:
    def __init__(self, ledger: Ledger, parse: Parser, hosts: Collection[str]) -> None:
        """`hosts` are the host names that it answers to, besides localhost and any IP address."""
        self._ledger, self._parse, self._hosts = ledger, parse, {"localhost", *map(str.lower, hosts)}
        self._opening, self._turns = Lock(), BoundedSemaphore(_ANSWERED_AT_ONCE)
        self._source = ledger.source()
        self._source.census  # noqa: B018 (so that the first page is as quick as the rest)
        paths = ("/", "/{question}", "/{medium}/{question}")
        self.app = Starlette(routes=[Route(path, self._respond) for path in paths])

    def _respond(self, request: Request) -> Response:
        name, medium = request.path_params.get("question"), request.path_params.get("medium")
        response: Response
        if not self._is_for_us(request.url.hostname or ""):
            response = PlainTextResponse(
                "This server does not answer to that name. Start it with --allow-host NAME.", 400
            )
        elif (name, medium) == ("page.js", None):
            response = Response(render("page.js"), media_type="text/javascript")
        elif name not in (None, *SERVED) or medium not in (None, "api", "csv"):
            response = PlainTextResponse(
                f"There is no such page. The questions are: {', '.join(SERVED)}.", 404
            )
        else:
            with self._turns:
                try:
                    response = read_consistently(
                        self._opened, lambda source: self._answer(source, request, name, medium)
                    )
                except LedgerError as error:
                    response = PlainTextResponse(to_pass_on(str(error)), 503)
        response.headers.update(_HEADERS)
        return response

    def _is_for_us(self, host: str) -> bool:
        """Guards against DNS rebinding, where another site points its own host name at this machine."""
        with suppress(ValueError):
            return bool(ipaddress.ip_address(host))
        return host in self._hosts

    def _opened(self) -> RunSource:
        RUNS_ALLOWED.set(_MOST_RUNS_READ)
        with self._opening:
            if not self._source.is_current():
                self._source = self._ledger.source()
            return self._source

    def _answer(self, source: RunSource, request: Request, name: str | None, medium: str | None) -> Response:
        if name is None:
            counts = view_of("", "coverage", {}, SourceQuestions(source).coverage(), address_of)
            offers = {each: choices_in(source, "compare", each) for each in ("operation", "a", "of")}
            example = [
                each.selector
                for each in max(suggestions.upgrades(source), key=lambda step: step[0].runs, default=())
            ]
            names = {
                each.selector: f"{each.framework} {each.version} · {each.collection}"
                for each in suggestions.releases(source)
            }
            return HTMLResponse(
                render("home.html", names=names, view=counts, offers=offers, example=example, name=None)
            )
        query = [(key, value.strip()) for key, value in request.query_params.multi_items() if value.strip()]
        shapes = None
        if name == "best" and not medium and (operation := dict(query).get("operation")):
            with suppress(LedgerError):
                shapes = _shapes_of(source, operation)
        values: dict[str, Any] = {}
        outcome: Answer | LedgerError
        try:
            values = _values_in(name, query, shapes)
            if shapes and shapes.example["where"] and not values.keys() & {"where", "of"}:
                return RedirectResponse(address_of(Link("", name, shapes.example | values)))
            values = self._parse(name, as_words(QUESTIONS[name], values))
            if values.get("limit", 0) > _MOST_ROWS_LISTED:
                raise UsageError(
                    f"a page lists at most {_MOST_ROWS_LISTED:,} runs. The command has no such limit."
                )
            outcome = QUESTIONS[name](SourceQuestions(source), **values)
            outcome.snapshot = source.snapshot
        except LedgerError as error:
            outcome = error
        status = 200 if isinstance(outcome, Answer) else 400 if isinstance(outcome, UsageError) else 404
        if medium:
            return _as_data(name, medium, outcome, status)
        everything = (
            "all" in dict(query)
            and isinstance(outcome, Answer)
            and len(outcome.to_polars()) <= _MOST_ROWS_LISTED
        )
        view = view_of("", name, values, outcome, address_of, everything) if query or status == 200 else None
        fields = fields_of(source, name, values, shapes, _seen_in(source, outcome, shapes))
        summary = (QUESTIONS[name].__doc__ or "").partition("\n")[0]
        own = address_of(Link("", name, values)) if status == 200 else None
        return HTMLResponse(
            render("question.html", name=name, summary=summary, fields=fields, view=view, address=own),
            status if view else 200,
        )


def address_of(link: Link) -> str:
    pairs = [(name, text) for name, value in link.arguments.items() for text in as_texts(value)]
    return f"/{link.question}?{urlencode(pairs, safe='=/,')}"


def _values_in(name: str, query: list[tuple[str, str]], shapes: suggestions.Shapes | None) -> dict[str, Any]:
    """Groups a query string's values by argument. A form sends each size separately, as in `where.m=4096`."""
    known = {each.name: each for each in arguments_of(QUESTIONS[name]) if not each.is_path}
    values: dict[str, list[str]] = {}
    for key, text in query:
        argument, _, size = key.replace("-", "_").partition(".")
        if argument == "all":
            continue
        if argument not in known:
            raise UsageError(f'"{key}" is not a parameter of {name}. It takes: {", ".join(known) or "none"}.')
        # The form may still hold the sizes of another operation, or the one that is now plotted against.
        is_stale = size and shapes and (size not in shapes.values or ("along", size) in query)
        if not is_stale and not (known[argument].kind is bool and text.lower() in ("0", "false")):
            values.setdefault(argument, []).append(f"{size}={text}" if size else text)
    return values


def _seen_in(
    source: RunSource, outcome: Answer | LedgerError, shapes: suggestions.Shapes | None
) -> Mapping[str, list[str]]:
    if not shapes:
        return {}
    names = (
        outcome.to_polars()["implementation"].drop_nulls().unique().sort().to_list()
        if isinstance(outcome, Answer)
        else []
    )
    gpus = sorted(gpu for table, gpu in source.kinds if gpu and table == shapes.example["operation"])
    return {"implementation": names, "precision": shapes.values.get("precision", []), "gpu": gpus}


def _as_data(name: str, medium: str, outcome: Answer | LedgerError, status: int) -> Response:
    if isinstance(outcome, LedgerError):
        return (
            JSONResponse({"error": str(outcome)}, status)
            if medium == "api"
            else PlainTextResponse(str(outcome), status)
        )
    if medium == "api":
        return Response(outcome.to_json(), media_type="application/json")
    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return Response("".join(f"{line}\n" for line in as_csv(outcome)), headers=headers, media_type="text/csv")
