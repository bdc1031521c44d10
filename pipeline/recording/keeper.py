"""The process beside a recorder. It decides how results are read, and stores them every few seconds.

Each line on stdin is a mark and a request in JSON. The answer goes to stdout under the same mark.
"""

import json
import os
import sys
import threading
import uuid
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from pipeline.errors import InputError, LedgerError
from pipeline.ingestion import spools
from pipeline.ingestion.admit import identified
from pipeline.ingestion.convert import read_one
from pipeline.ingestion.local import known_outcomes
from pipeline.ingestion.local_file import LocalFile, Precedents, Upstream
from pipeline.ledger import Ledger
from pipeline.python_values import json_line
from pipeline.readers import kernelbench_eval, table
from pipeline.readers.file import MAPPING
from pipeline.readers.kernelbench.wrapped_results import is_result
from pipeline.readers.plain_table.load.json_rows import flattened
from pipeline.records.context import RECORDED
from pipeline.settings import Options
from pipeline.sources.source_file import InMemory
from pipeline.store.receipts import Input

# A question need not wait for this: it takes in the spools itself, if it can write to the store.
_STORE_EVERY_SECONDS = 3
_TIME_FIELD = "timestamp"


class Keeper:
    def __init__(self, store: str | None, folder: str, mapping: Any, **given: Any) -> None:
        os.chdir(folder)
        self._folder = Path(folder)
        options = Options.parse(given["settings"], None, given["problems"], given["git"], replace=False)
        self._options = options.with_mapping(mapping, [(self._file(b"").path, True)])
        (ledger := Ledger(store)).create()
        self._store, survey = ledger.open()
        self._upstream = Upstream.among(survey.inputs)
        self._precedents = Precedents(survey.inputs)
        self.session = spools.SpoolFolder(spools.root_of(self._store) / uuid.uuid4().hex)
        self._first: dict[str, Any] | None = None
        with suppress(InputError):  # loads the readers, so that the first `add` does not wait for that
            self._try({"op": "copy", "kernel": "copy", "n": 1, "mean_ms": 1.0})

    def plan(self, result: dict[str, Any]) -> dict[str, Any]:
        """Chooses the spool and the mapping for results with these fields. Raises InputError if none fits."""
        blanks: list[str] = []
        try:
            # Later results that give no run are rejects, and do not stop a long loop.
            source, is_dated = self._try(result, must_give_a_run=self._first is None)
        except InputError as error:
            # A failure may lack the time that the other results have.
            own = dict(flattened(result))
            if not (blanks := [name for name, _ in flattened(self._first or {}) if name not in own]):
                raise
            try:
                source, is_dated = self._try(result | dict.fromkeys(blanks), must_give_a_run=True)
            except InputError:
                raise error from None
        self._first = self._first or result
        time_field = None if is_dated or _TIME_FIELD in result else _TIME_FIELD
        settings = {**source.settings, "format": str(source.format)}
        if source.format == table.FORMAT:
            settings[MAPPING] = _fixed_mapping(source, time_field)
        header = json.dumps(msgspec.to_builtins(spools.SpoolHeader(str(self._folder), settings))) + "\n"
        spool = self.session.folder / f"{sha256(header.encode()).hexdigest()[:12]}{spools.SUFFIX}"
        return {"spool": str(spool), "header": header, "blanks": blanks, "time_field": time_field}

    def store_until(self, closing: threading.Event) -> None:
        while not closing.wait(_STORE_EVERY_SECONDS):
            with suppress(LedgerError):  # the results stay in their spools, and `close` reports the cause
                self.session.store_new(self._store)

    def close(self) -> dict[str, Any]:
        """Stores the rest, and gives the totals. Raises LedgerError if some results could not be stored."""
        try:
            self.session.store_new(self._store)
        except LedgerError as error:
            kept = f"The results are kept in {self.session.folder}, for the next command on the store."
            raise type(error)(f"{error} {kept}") from None
        inputs = [each for each in self._store.survey().inputs if self.session.folder.name in each.origin]
        if refusal := next((each.error for each in inputs if each.error), None):
            raise InputError(
                f"some results could not be read: {refusal} They are kept in {self.session.refused}, "
                "for kledger ingest."
            )
        rejects = [
            each for outcome in known_outcomes(self._store, inputs).values() for each in outcome.rejects
        ]
        warnings = [
            f"{len(rejects):,} of the recorded results gave no run. The rejects table lists all. "
            f"The first: {first.message} ({first.reason})."
            for first in rejects[:1]
        ]
        return {"added": sum(each.runs for each in inputs), "rejected": len(rejects), "warnings": warnings}

    def _file(self, data: bytes, settings: Mapping[str, str] | None = None) -> InMemory:
        return InMemory(
            "recorder",
            self._folder,
            spools.FILE_NAME,
            data,
            datetime.now(UTC),
            settings or {},
            {RECORDED: "trial"},
        )

    def _try(self, result: Mapping[str, Any], *, must_give_a_run: bool = False) -> tuple[Input, bool]:
        """Reads one result without storing it.

        Gives its input, and whether it is dated. Raises InputError.
        """
        is_evaluation = is_result(result) and not self._options.mappings
        found = self._file(
            json_line(result), {"format": (kernelbench_eval if is_evaluation else table).FORMAT}
        )
        file = LocalFile(self._store, self._options, self._upstream, self._precedents, found, found.origin)
        try:
            file.load()
            source, content, _ = file.admit(file.given)
            parsed = read_one(identified(source, source.collection), content)
            if parsed.error:
                raise InputError(parsed.error)
            entries = next(parsed.entries())
            if must_give_a_run and not entries["reject"].has_nulls():
                raise InputError(f"{entries['message'][0]}.")
        except InputError as error:
            raise InputError(f"the result with {', '.join(result)} is not recorded: {error}") from None
        return source, bool(entries["observed_at"].count())


def _fixed_mapping(source: Input, time_field: str | None) -> str:
    """The mapping that read the first result, as JSON, so that every later batch is read in the same way."""
    used = source.context.facts[MAPPING]
    mappings = [each["fields"] for each in (used, *used.get("more", ()))]
    for mapping in mappings:
        if time_field:
            mapping["observed_at"] = time_field
        for timing in mapping["timing"]:
            if "time" in timing and timing.get("statistic", source.context.statistic) not in (
                "median",
                "minimum",
            ):
                timing["statistic"] = "mean"  # results with a bare time are then never samples of one run
    return msgspec.json.encode(mappings, order="deterministic").decode()


def _answer(mark: str, answer: Mapping[str, Any]) -> None:
    with suppress(BrokenPipeError), open(sys.stdout.fileno(), "w", closefd=False) as stdout:
        print(mark, json.dumps(answer), file=stdout)


def main() -> None:
    keeper: Keeper | None = None
    closing = threading.Event()
    # A line with no end is from a recorder that was killed as it wrote.
    for mark, _, text in (line.partition(" ") for line in sys.stdin if line.endswith("\n")):
        request = json.loads(text)
        try:
            if keeper is None:
                keeper = Keeper(**request)
                threading.Thread(target=keeper.store_until, args=[closing], daemon=True).start()
                _answer(mark, {"lock": str(keeper.session.writing_lock)})
            elif "result" in request:
                _answer(mark, keeper.plan(request["result"]))
            else:
                closing.set()
                _answer(mark, keeper.close())
        except LedgerError as error:
            _answer(mark, {"error": str(error), "kind": type(error).__name__})
        if closing.is_set():
            return
    closing.set()
    if keeper:  # the recorder's process has ended without closing it
        with suppress(LedgerError):
            keeper.close()


if __name__ == "__main__":
    main()
