"""Converts results that are Python objects, such as frames and dicts, to Parquet or JSON Lines."""

import dataclasses
import io
import json
import numbers
from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from typing import IO, Any, Protocol

from pipeline.errors import UsageError


class Frame(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Results = Frame | Iterable[Mapping[str, Any]] | IO[bytes]


def is_frame(value: object) -> bool:
    """Whether it is a Polars or pandas frame, an Arrow table, or another table that gives Arrow data."""
    is_table = any(hasattr(type(value), name) for name in ("columns", "schema"))
    return is_table and any(hasattr(type(value), name) for name in ("__arrow_c_stream__", "collect"))


def fields_of(result: Any) -> Mapping[str, Any] | None:
    """The fields of a dict, a Pydantic model, a dataclass or a named tuple. None for anything else."""
    if isinstance(result, Mapping):
        return result
    if dataclasses.is_dataclass(result) and not isinstance(result, type):
        return {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    as_dict = getattr(result, "model_dump", None) or getattr(result, "_asdict", None)
    return as_dict() if as_dict else None


def required_fields_of(result: Any) -> Mapping[str, Any]:
    if (fields := fields_of(result)) is None:
        raise UsageError(
            f'a result is a dict, such as {{"op": "scan", "mean_ms": 0.31}}, not {result!r:.60}.'
        )
    return fields


def json_line(fields: Mapping[str, Any]) -> bytes:
    """Encodes one result as a line of JSON. Raises UsageError."""
    try:
        return f"{_encode(fields)}\n".encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"the result cannot be written as JSON: {error}.") from None


def json_lines(results: Iterable[Any]) -> bytes:
    return b"".join(json_line(required_fields_of(result)) for result in results)


def frame_bytes(frame: Any) -> bytes:
    """Encodes a frame as Parquet, or as JSON Lines if a column mixes types, as in `[0.31, "OOM"]`."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if type(frame).__module__.startswith("pandas"):
        frame = _with_index_as_columns(frame)
        try:
            table = pa.Table.from_pandas(frame, preserve_index=False)
        except (pa.ArrowException, ValueError):
            return json_lines(frame.astype(object).where(frame.notna(), None).to_dict("records"))
    else:
        frame = frame.collect() if hasattr(frame, "collect") else frame
        table = frame.to_arrow() if hasattr(frame, "to_arrow") else pa.table(frame)
    # Not compressed, because the reader refuses a small file that expands to very many rows.
    texts = [field.name for field in table.schema if "string" in str(field.type)]
    pq.write_table(table, data := io.BytesIO(), compression="none", use_dictionary=texts, store_schema=True)
    return data.getvalue()


def _with_index_as_columns(frame: Any) -> Any:
    """Turns a pandas index that holds data, as after `groupby`, into columns."""
    if frame.columns.nlevels > 1:  # as after `agg`: ("time_ms", "mean") becomes "time_ms.mean"
        frame = frame.set_axis([".".join(filter(None, map(str, each))) for each in frame.columns], axis=1)
    if len(twice := frame.columns[frame.columns.duplicated()]):
        raise UsageError(f'the frame has two columns "{twice[0]}". Rename one.')
    for level, name in enumerate(frame.index.names):
        if name is None and frame.index.get_level_values(level).dtype.kind not in "iu" and len(frame):
            raise UsageError(
                'the frame\'s index has no name. Say what it holds: frame.rename_axis("kernel").'
            )
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(named) if named else frame


def _plain(value: Any) -> Any:
    """Converts a value that JSON has no type for. A dtype, an exception or the like becomes its text."""
    if (fields := fields_of(value)) is not None:
        return dict(fields)
    if isinstance(value, timedelta):
        return f"{value / timedelta(microseconds=1)} us"
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Rational):
        return float(str(value))  # float32's 0.31 stays 0.31
    return value.tolist() if hasattr(value, "tolist") else str(value)


# Unlike orjson, this keeps `inf`, which marks a failed run.
_encode = json.JSONEncoder(separators=(",", ":"), default=_plain).encode
