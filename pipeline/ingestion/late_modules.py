"""Attaches KernelBench's problem modules to local results that were stored before those were fetched."""

from collections import defaultdict
from pathlib import Path

from msgspec.structs import replace

from pipeline.ingestion.admit import attachment_digests, identified
from pipeline.ingestion.commit import commit
from pipeline.ingestion.convert import convert
from pipeline.ingestion.local_file import FolderSurroundings, Upstream
from pipeline.ingestion.reconcile import MORE_CONTEXT, Change
from pipeline.readers.file import InputFile
from pipeline.readers.kernelbench.problems import attach_modules
from pipeline.store import maintenance
from pipeline.store.columns import RUNS
from pipeline.store.rows import Outcome
from pipeline.store.store import Store
from pipeline.store.survey import StoredInput
from pipeline.workers import Workers


def attach_late_modules(store: Store, folder: Path) -> list[Outcome]:
    inputs = maintenance.recover(store, convert, Workers()).inputs
    return commit(store, _changes_for(store, inputs, folder), Workers(), bundles=True)


def _changes_for(store: Store, inputs: list[StoredInput], folder: Path) -> list[Change]:
    """Replacements for the inputs from below `folder` that lack modules. Their files need not still exist."""
    # Every reader that uses modules sets `assumed_levels`, even if it found none.
    own = [each for each in inputs if "assumed_levels" in each.context.facts and not each.error]
    if not (own := [each for each in own if Path(each.origin).is_relative_to(folder)]):
        return []
    upstream = Upstream.among(inputs)
    wanted: dict[str, set[str]] = defaultdict(set)  # levels by collection
    for run in store.rows_of(RUNS, own, ["collection", "level", "problem_digest"]).to_pylist():
        if run["problem_digest"] is None:
            wanted[run["collection"]].add(run["level"])
    changes, gained = [], set()
    for stored in (each for each in own if each.collection in wanted):
        around = FolderSurroundings(Path(stored.origin), store, stored.settings.get("problems"), upstream)
        source, had = store.input(stored), stored.context.facts["level_sizes"]
        if lacking := [
            level
            for level in sorted(wanted[stored.collection] - had.keys())
            if around.problems(level).modules
        ]:
            content = store.blobs.content_of(source)
            file = attach_modules(
                InputFile(source.name, b"", source.context, content.attachments), around, lacking
            )
            source = replace(source, context=file.context, attachments=attachment_digests(file.attachments))
            store.blobs.keep(source, content._replace(attachments=file.attachments))
            gained.add(stored.collection)
        source = identified(replace(source, kept_rows=None), stored.collection, after=stored.id)
        changes.append(Change(source, [stored], MORE_CONTEXT))
    # A collection's inputs are all replaced together, so that they keep their order.
    return [change for change in changes if change.input.collection in gained]
