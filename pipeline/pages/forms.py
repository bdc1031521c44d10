"""Builds a question's form from its signature, with choices from the data."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pipeline.asking import QUESTIONS
from pipeline.catalogue.flags import MEANINGS
from pipeline.catalogue.operations import KERNELBENCH
from pipeline.pages import suggestions
from pipeline.pages.suggestions import Shapes
from pipeline.questions.run_sources import RunSource
from pipeline.signatures import arguments_of, as_texts

_MOST_CHOICES = 500
_MOST_BOXES = 16
_OF_A_GATE = ("fail_on_regression", "fail_on_missing", "allow_missing")
_LABELS = {
    "gpu": "GPU",
    "across_gpus": "Across GPUs",
    "of": "Runs of",
    "selector": "Collection",
    "along": "Plot against",
    "p": "p",
}


class FormField(NamedTuple):
    name: str
    label: str
    help: str
    kind: str  # text, select, boxes or switch
    values: Sequence[str]
    choices: Sequence[str]


def choices_in(source: RunSource, question: str, name: str) -> list[str]:
    own = sorted(source.collections.keys() - source.public)
    if name in ("a", "b"):
        return [*(each.selector for each in suggestions.releases(source)), *source.collections]
    if name in ("collection", "collections", "baseline"):
        return sorted(set(source.census.filter(dataset_table=KERNELBENCH)["collection"]))
    offers: dict[str, Any] = {
        "operation": suggestions.held_operations(source),
        "gpu": sorted({gpu for _, gpu in source.kinds if gpu}),
        "of": own,
        "name": own,
        "selector": [*own, *sorted(source.public)],
        "flag": ["suspect", "failed", *sorted(map(str, MEANINGS))],
        "by": ["operation", "precision", "implementation", "problem", "level", "gpu"]
        if question == "compare"
        else [],
    }
    return list(offers.get(name, ()))


def fields_of(
    source: RunSource,
    question: str,
    values: Mapping[str, Any],
    shapes: Shapes | None,
    seen: Mapping[str, list[str]],
) -> list[FormField]:
    """The fields of a question's form, filled in with `values`.

    `shapes` are those of the operation that is asked about. `seen` overrides an argument's choices with those
    that occur in the answer.
    """
    fields: list[FormField] = []
    for each in arguments_of(QUESTIONS[question]):
        if each.is_path or each.name in _OF_A_GATE:
            continue
        texts, label = (
            as_texts(values.get(each.name)),
            _LABELS.get(each.name, each.name.replace("_", " ").capitalize()),
        )
        choices = list(each.choices or seen.get(each.name) or choices_in(source, question, each.name))
        kind = (
            "switch"
            if each.kind is bool
            else "select"
            if each.choices or each.name in ("flag", "of")
            else "text"
        )
        if shapes and each.name == "where":
            sizes = {
                name: offered[:_MOST_CHOICES]
                for name, offered in shapes.values.items()
                if name != "precision"
            }
            given = dict(text.partition("=")[::2] for text in texts)
            fields += (
                FormField(f"where.{name}", name, "", "text", [given.get(name, "")], offered)
                for name, offered in sizes.items()
            )
            texts = as_texts({key: value for key, value in given.items() if key not in sizes})
        if shapes and each.name == "along":
            kind, choices = (
                "select",
                [name for name, offered in shapes.values.items() if offered[0].isdigit()],
            )
        if each.kind is list and 0 < len(choices) <= _MOST_BOXES * (2 if each.name == "gpu" else 1):
            kind = "boxes"
        shown = [*texts, ""] if kind == "text" and (each.kind in (list, dict) or not texts) else texts
        offered = list(dict.fromkeys([*choices[:_MOST_CHOICES], *texts])) if each.kind is not dict else []
        fields.append(FormField(each.name, label, each.help, kind, shown, offered))
    return sorted(fields, key=lambda field: field.kind == "boxes")
