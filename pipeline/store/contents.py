"""The two tables that a shard keeps whole: `inputs` and `tuning_picks`."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

import msgspec
import pyarrow as pa

from pipeline.store.columns import INPUTS, Table
from pipeline.store.receipts import Input, Receipt
from pipeline.store.rows import Converted, Outcome

_PICK_KEY = ("collection", "gpu", "rows", "inner", "columns", "input_type", "output_type", "accumulate")
_NO_ENTRIES = dict.fromkeys(("entries", "runs", "picks", "duplicates", "rejects"), 0)


class ShardTables:
    """Both tables in memory, as of receipt `seq`. At 0, they hold only what could be salvaged."""

    def __init__(self, inputs: pa.Table, picks: pa.Table, seq: int) -> None:
        self.seq = seq
        self.inputs: dict[str, dict[str, Any]] = {row["input_id"]: row for row in inputs.to_pylist()}
        self._picks = {_pick_key(row): row for row in picks.to_pylist()}
        self._set_aside: list[dict[str, Any]] = []  # picks of the inputs that are being read again

    def table(self, table: Table) -> pa.Table:
        return pa.Table.from_pylist(
            list((self.inputs if table is INPUTS else self._picks).values()), table.schema
        )

    def input_ids(self) -> set[str]:
        return {*self.inputs, *(pick["input_id"] for pick in self._picks.values())}

    def drop(self, gone: Collection[str], to_read: Collection[str]) -> None:
        """Removes the inputs that are `gone`, and sets aside the picks of those that are to be read again."""
        self.inputs = {key: row for key, row in self.inputs.items() if key not in gone}
        staying = {key: pick for key, pick in self._picks.items() if pick["input_id"] not in gone}
        self._set_aside = [pick for pick in staying.values() if pick["input_id"] in to_read]
        self._picks = {key: pick for key, pick in staying.items() if pick["input_id"] not in to_read}

    def add_unread(self, source: Input, receipt: Receipt) -> None:
        """Lists an input whose blobs are lost, so that it can be restored or removed."""
        self.begin(source, receipt)
        self._picks |= {_pick_key(pick): pick for pick in self._set_aside if pick["input_id"] == source.id}

    def begin(self, source: Input, receipt: Receipt) -> None:
        """Adds an input's row with counts of 0, which fixes its place in the order."""
        if source.id not in self.inputs:
            self.inputs[source.id] = _input_row(source, receipt) | _NO_ENTRIES

    def finish(self, converted: Converted, receipt: Receipt, outcome: Outcome) -> None:
        """Adds an input's picks, and fills in its counts. `outcome` must have counted all its slices."""
        row = _input_row(converted.input, receipt)
        outcome.picks = self._add_picks([row | pick._asdict() for pick in converted.picks])
        outcome.known -= outcome.picks
        outcome.warnings = list(converted.warnings)
        rejects = 1 if converted.error else len(outcome.rejects)
        self.inputs[converted.input.id] = row | {
            "entries": outcome.added + outcome.picks + outcome.known + rejects,
            "runs": outcome.added,
            "picks": outcome.picks,
            "duplicates": outcome.known,
            "rejects": rejects,
            "error": converted.error,
        }

    def _add_picks(self, picks: list[dict[str, Any]]) -> int:
        """Gives the number of picks that are new. A later pick for the same GEMM replaces the earlier one."""
        added = 0
        for key, pick in {_pick_key(pick): pick for pick in picks}.items():
            held = self._picks.get(key)
            if held is None or any(
                pick[c] not in (None, held[c]) for c in ("rank", "driver", "cuda", "cublaslt")
            ):
                self._picks[key] = pick
                added += 1
        return added


def segments_in(row: Mapping[str, Any]) -> range:
    """The segments that hold an input's rows, from its row of `inputs`."""
    return range(row["segment"], row["segment"] + row["segments"])


def _input_row(source: Input, receipt: Receipt) -> dict[str, Any]:
    """The columns of `inputs` that need no reading of the file."""
    as_is = ("origin", "name", "format", "reader_version", "collection", "modified_at", "copied_from")
    return {
        **{name: getattr(source, name) for name in as_is},
        **{
            name: msgspec.json.encode(getattr(source, name)).decode()
            for name in ("options", "settings", "context")
        },
        "input_id": source.id,
        "input_digest": source.digest,
        "moved": source.moved if source.copied_from else None,
        "error": None,
        "receipt": receipt.seq,
        "ingested_at": datetime.fromisoformat(receipt.written_at),
        "segment": receipt.segments_of(source.id).start,
        "segments": len(receipt.segments_of(source.id)),
        "kept_rows": source.kept_rows,
    }


def _pick_key(row: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple(row[column] for column in _PICK_KEY)
