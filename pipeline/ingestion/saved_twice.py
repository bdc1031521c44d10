"""Finds a KernelBench evaluation that is saved twice, such as a checkpoint and the final file.

A file is a "part" if another file, in its folder or above, holds all its results. Only that "whole" is
stored.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

from msgspec.structs import replace

from pipeline.errors import InputError, RawFileError
from pipeline.ingestion.reconcile import Change, Decision
from pipeline.readers import blaming_the_file, kernelbench_eval
from pipeline.readers.file import InputFile
from pipeline.readers.kernelbench_eval import Saved
from pipeline.readers.parsing.encoding import decompress
from pipeline.store.receipts import Input
from pipeline.store.store import Store
from pipeline.store.survey import StoredInput

_FOLDERS_ABOVE = 3  # as far as `run/` is from `run/per_problem/level_1/4/`
_REASON = "this file holds all its results"


@dataclass(eq=False)
class _Evaluation:
    store: Store
    source: Input | StoredInput
    decision: Decision | None = None  # None for a stored one

    @cached_property
    def folders(self) -> list[PurePath]:
        return list(PurePath(self.source.origin).parents)[: _FOLDERS_ABOVE + 1]

    @cached_property
    def results(self) -> Mapping[tuple[str, str], Saved]:
        with suppress(InputError, RawFileError), blaming_the_file(kernelbench_eval.FORMAT):
            data = decompress(self.store.blobs.get(str(self.source.digest)))
            saved = kernelbench_eval.saved_results(InputFile(self.source.name, data, self.source.context))
            return {(each.subject, each.result): each for each in saved}
        return {}

    @cached_property
    def models(self) -> set[str]:
        return {each.model for each in self.results.values() if each.model}

    @cached_property
    def is_timed(self) -> bool:
        return any(each.is_timed for each in self.results.values())

    @cached_property
    def rank(self) -> tuple[object, ...]:
        """Of two files with the same results, the one with the lower rank is the whole."""
        is_new = self.decision is not None
        return -len(self.results), self.source.origin.count("/"), not self.models, is_new, self.source.origin

    def holds(self, part: "_Evaluation") -> bool:
        def agrees(own: Saved, other: Saved | None) -> bool:
            if other is None or not own.conditions <= other.conditions:
                return False
            pairs = (own.model, other.model), (own.timestamp, other.timestamp)
            return all(None in pair or pair[0] == pair[1] for pair in pairs)

        return (
            self.folders[0] in part.folders
            and self.source.origin != part.source.origin
            and self.source.settings == part.source.settings
            and self.rank < part.rank
            and all(agrees(each, self.results.get(key)) for key, each in part.results.items())
        )

    def repeats(self, part: "_Evaluation") -> bool:
        """Whether a stored part has exactly this file's runs, which will then be found as duplicates."""
        is_alike = all(self.results[key] == each for key, each in part.results.items())
        return self.folders[0] == part.folders[0] and part.is_timed and is_alike


def fold_parts(
    store: Store, decisions: Sequence[Decision], stored: Sequence[StoredInput]
) -> dict[str, tuple[str, int]]:
    """Drops new parts from `decisions`, and makes each new whole replace its stored parts.

    Gives, by each dropped part's origin, the origin of its whole and the number of its results.
    """
    if not any(
        change.input.format == kernelbench_eval.FORMAT
        for decision in decisions
        for change in decision.changes
    ):
        return {}
    leaving = {each.id for decision in decisions for change in decision.changes for each in change.replaces}
    files = [
        *(
            _Evaluation(store, decision.changes[0].input, decision)
            for decision in decisions
            if len(decision.changes) == 1
        ),
        *(_Evaluation(store, each) for each in stored if each.id not in leaving and not each.error),
    ]
    folded = {}
    for part, whole in _parts(_near_a_new_one(files)):
        # A file that corrects its own earlier version must still withdraw that.
        if part.decision and not part.decision.changes[0].replaces:
            folded[part.source.origin] = whole.source.origin, len(part.results)
            part.decision.changes, part.decision.warnings = [], []
        if not whole.decision:
            continue
        change = whole.decision.changes[0]
        if isinstance(part.source, StoredInput) and not whole.repeats(part):
            change.replaces, change.grown_from = [*change.replaces, part.source], None
            change.reason = change.reason or _REASON
        if not whole.models and len(part.models) == 1:
            _name_model(change, min(part.models))
    for change in (change for decision in decisions for change in decision.changes):
        if change.grown_from and (model := change.grown_from.context.facts.get("model")):
            _name_model(change, model)
    return folded


def _name_model(change: Change, model: str) -> None:
    """Sets the model of the results that name none, unless the folder's config file names one."""
    context = change.input.context
    change.input = replace(change.input, context=replace(context, facts={"model": model, **context.facts}))


def _near_a_new_one(files: Sequence[_Evaluation]) -> list[_Evaluation]:
    """The evaluations worth parsing: those with another above, below or beside them, where one is new."""
    by_folder: dict[PurePath, list[_Evaluation]] = defaultdict(list)
    for file in files:
        if file.source.format == kernelbench_eval.FORMAT and PurePath(file.source.origin).is_absolute():
            by_folder[file.folders[0]].append(file)
    near: dict[_Evaluation, None] = {}
    for own in by_folder.values():
        related = [file for folder in own[0].folders for file in by_folder.get(folder, ())]
        if any(file.decision for file in related) and len({file.source.origin for file in related}) > 1:
            near |= dict.fromkeys(related)
    return [file for file in near if file.results]


def _parts(files: Sequence[_Evaluation]) -> Iterator[tuple[_Evaluation, _Evaluation]]:
    """Pairs each part with its whole. A whole is never itself a part."""
    holders: dict[tuple[str, str], list[_Evaluation]] = defaultdict(list)
    outcomes: dict[tuple[PurePath, str], set[str]] = defaultdict(set)  # by folder and subject
    for file in files:
        for subject, result in file.results:
            outcomes[file.folders[0], subject].add(result)
    for file in sorted(files, key=lambda file: file.rank):
        candidates = min((holders[key] for key in file.results), key=len)
        whole = next((each for each in candidates if each.holds(file)), None)
        # Equal times prove a copy. Equal failures do not, if another outcome may have come between them.
        is_proven = file.is_timed or all(
            len(outcomes[file.folders[0], subject]) == 1 for subject, _ in file.results
        )
        if whole and is_proven:
            yield file, whole
        else:
            for key in file.results:
                holders[key].append(file)
