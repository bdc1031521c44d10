"""Prints what an ingestion did."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from pipeline.catalogue.flags import noteworthy
from pipeline.cli.output import print_error, print_json, say, warn
from pipeline.errors import TO_KEEP_ANSWERS
from pipeline.render.wording import counted, printable

if TYPE_CHECKING:
    from pipeline.summary import Summary

_FILES_LISTED = 20
_REJECTS_LISTED = 10
_OTHERS_NAMED = 3
# What differs between messages of one kind: paths, digests and numbers.
_PARTICULARS = re.compile(r"\S*/\S*/\S*|\b[0-9a-f]{12}\b|\d[\d,.]*")
_VALUES_OF_A_COLUMN = re.compile(r"^(  .*?)   .*$", re.MULTILINE)  # in a question


class _Message(NamedTuple):
    origin: str
    text: str  # what follows the origin
    collection: str | None = None

    @property
    def kind(self) -> str:
        text = _VALUES_OF_A_COLUMN.sub(r"\1", self.text)
        return _PARTICULARS.sub("#", text.replace(self.collection or "\0", "#"))


def print_summary(summary: "Summary", as_json: bool, *, list_files: bool = True) -> None:
    warnings = [
        _Message(file.origin, f": {message}", file.collection)
        for file in summary.files
        for message in [*file.warnings, *map(str, file.withdrawn)]
    ]
    warnings += [
        _Message(each.origin, f": {counted(each.runs, 'run')} withdrawn, as {each.reason}.")
        for each in summary.deleted
    ]
    warnings += [_Message(origin, f" is not read: {reason}") for origin, reason in summary.unread.items()]
    for line in (*_once_each(warnings), *_rejects(summary)):
        warn(line)
    for line in _once_each(_Message(file.origin, f": {file.error}") for file in summary.files if file.error):
        first, *questions = line.split("\n") if TO_KEEP_ANSWERS in line else [line]
        print_error(first)
        for each in questions:
            print(printable(each), file=sys.stderr)
    if as_json:
        print_json(summary.to_json())
        return

    read = [file for file in summary.files if not file.error]
    if list_files and 0 < len(read) <= _FILES_LISTED:
        for file in read:
            made = counted(file.added, "run") + (f" and {counted(file.picks, 'pick')}" if file.picks else "")
            say(f"{file.origin}: {file.format}, {made} in collection {file.collection}")
        say()
    elif list_files and read:
        for name, added in summary.collections.items():
            say(f"{counted(added, 'run')} added to collection {name}")
        say()
    say(f"Runs added:     {summary.added:,}")
    if summary.failed:
        say(f"Of them failed: {summary.failed:,}")
    if summary.replaced:
        say(f"Runs replaced:  {summary.replaced:,}")
    if summary.picks:
        say(f"Tuning picks:   {summary.picks:,}")
    say(f"Already known:  {summary.known:,}")
    reasons = f" ({_by_name(summary.rejected)})" if summary.rejected else ""
    say(f"Rejected:       {summary.rejected.total():,}{reasons}")
    say(f"Flagged:        {_by_name(noteworthy(summary.flagged)) or 0}")
    if summary.errors:
        say(f"Files refused:  {len(summary.errors):,}")
    if summary.unread:
        say(f"Files not read: {len(summary.unread):,}")
    if no_results := len(summary.skipped) - len(summary.unread):
        say(f"Files skipped:  {no_results:,} (no results)")
    say("Dry run: nothing was written." if summary.dry_run else f"Tables:         {summary.store}/tables")


def _once_each(messages: Iterable[_Message]) -> Iterator[str]:
    """Yields the first message of each kind, with a count of those like it."""
    kinds: dict[str, list[_Message]] = defaultdict(list)
    for message in messages:
        kinds[message.kind].append(message)
    for first, *others in kinds.values():
        origins = [each.origin for each in others if each.origin != first.origin]
        own = len(others) - len(origins)
        more = f" And {own:,} more like it; --json lists all." * bool(own)
        yield first.origin + first.text + more + _likewise(list(dict.fromkeys(origins)))


def _likewise(origins: list[str]) -> str:
    if len(origins) > _OTHERS_NAMED:
        return f" Likewise for {len(origins):,} more files, such as {origins[0]}; --json lists all."
    return f" Likewise for {', '.join(origins)}." if origins else ""


def _rejects(summary: "Summary") -> Iterator[str]:
    """One line for each kind of reject."""
    firsts: dict[tuple[str, str], str] = {}
    counts: Counter[tuple[str, str]] = Counter()
    for file in summary.files:
        for position, reason, message in file.rejects:
            counts[kind := (reason, _PARTICULARS.sub("#", re.sub(r"'.*'|\".*\"", "#", message)))] += 1
            firsts.setdefault(kind, f"{file.origin}: {position}: {message} ({reason})")
    for kind, line in list(firsts.items())[:_REJECTS_LISTED]:
        more = counts.pop(kind) - 1
        yield line + f", and {more:,} more like it. The rejects table lists all." * bool(more)
    if counts:
        yield f"{counts.total():,} more were rejected. The rejects table lists all."


def _by_name(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
