"""Records a git checkout's results for the gate.

The main branch, other branches and uncommitted changes each have a collection of their own.
"""

import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import InputError, UsageError
from pipeline.ingestion.history import InputHistory
from pipeline.records.observation import LABEL_PREFIX
from pipeline.settings import Options
from pipeline.sources.checkout import CheckoutState
from pipeline.sources.folder import FoundFile, modified_at
from pipeline.store.survey import StoredInput
from pipeline.summary import Summary

CHECKOUT_LABEL = "checkout"  # on runs of uncommitted code: the commit, and a digest of the changes


@dataclass(frozen=True)
class Recorded:
    place: CheckoutState
    main: str  # the main branch's collection
    collection: str
    state: str
    has_results: bool
    faults: list[str]
    warnings: list[str]


def record(
    files: Sequence[FoundFile],
    options: Options,
    place: CheckoutState,
    held: Sequence[StoredInput],
    ingest: Callable[[Sequence[FoundFile], Options], Summary],
) -> Recorded:
    """Ingests the files as results of the checkout. `held` are the inputs that the store already has."""
    if forbidden := options.given.keys() & {"commit", "branch"}:
        raise UsageError(
            f"the gate takes the {min(forbidden)} from the checkout. For other results, use kledger ingest."
        )
    stated = {**_settings_above(files, options), **options.given}
    main, state = stated.get("collection", "main"), f"{place.commit[:10]}+{place.changes}"
    collection = main + ("-dirty" if place.changes else "" if place.on_main else "-changes")
    gpu = None if "gpu" in stated else _this_machines_gpu()
    own = {"collection": collection, **({"gpu": gpu} if gpu else {})}
    own |= (
        {LABEL_PREFIX + CHECKOUT_LABEL: state, "commit": "", "branch": ""}
        if place.changes
        else {LABEL_PREFIX + CHECKOUT_LABEL: ""}
    )
    history, occasion = InputHistory(held, {}), (None, state) if place.changes else (place.commit, None)
    stale = {file.path for file in files if _is_of_another_commit(file.path, history, occasion)}
    given = Options(
        {**options.given, **own}, None if place.changes else options.git, mappings=options.mappings
    )
    summary = ingest([file for file in files if file.path not in stale], given)

    rejects = [
        f"{file.origin}: {each.position}: {each.message}"
        for file in summary.files
        for each in file.rejects
        if summary.has_faulty_entries
    ]
    warnings = [
        f"{file.origin}: {each}"
        for file in summary.files
        for each in file.warnings
        if not (gpu and gpu in each) and not each.startswith("the same bytes")
    ]
    warnings += [f"{origin} is not read: {reason}" for origin, reason in summary.unread.items()]
    warnings += [
        f"{path} has not changed since it was recorded for another commit, so it is left out."
        for path in sorted(stale)
    ]
    has_results = any(file.added or file.known for file in summary.files)
    return Recorded(place, main, collection, state, has_results, [*summary.errors, *rejects[:10]], warnings)


def _settings_above(files: Sequence[FoundFile], options: Options) -> Mapping[str, str]:
    try:
        return options.settings_above(files[0].path) if files else {}
    except InputError as error:
        raise UsageError(str(error)) from None


def _is_of_another_commit(path: Path, history: InputHistory, occasion: tuple[str | None, str | None]) -> bool:
    """Whether the file is unchanged since it was recorded for another commit.

    One that was measured with uncommitted changes may be recorded again, once those are committed.
    """
    if not (versions := history.of(path).versions) or not path.exists():
        return False
    last = versions[-1]
    was = last.settings.get("commit"), last.settings.get(LABEL_PREFIX + CHECKOUT_LABEL)
    is_untouched = last.modified_at == modified_at(path)
    return is_untouched and was not in (occasion, (None, None)) and not (was[1] and occasion[0])


def _this_machines_gpu() -> str | None:
    """The GPU's name, from nvidia-smi. None if no GPU is visible, or several models are."""
    chosen = [f"--id={ids}"] if (ids := os.environ.get("CUDA_VISIBLE_DEVICES")) else []
    try:
        command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader", *chosen]
        names = set(
            subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
            .stdout.strip()
            .splitlines()
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return names.pop().strip() if len(names) == 1 else None
