"""`Entries`: what readers make of files, as a frame with one row an entry. The builder takes nothing else.

A reader of a large format fills the columns itself, with `entries_of`. Any other yields an object for each
entry, which `entries_from` turns into the frame.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any, NewType

import msgspec
import orjson
import polars as pl

from pipeline.records.canonical import canonical
from pipeline.records.frames import from_tuples
from pipeline.records.json_columns import with_canonical_numbers
from pipeline.records.observation import (
    ERROR_LENGTH,
    LABEL_PREFIX,
    CodeFile,
    Environment,
    Implementation,
    Labels,
    Manifests,
    Observation,
    Protocol,
    Reject,
    Status,
    Tensor,
    Workload,
)
from pipeline.records.privacy import without_quoted_secret
from pipeline.records.resource import cut, storable
from pipeline.records.timing import Timing
from pipeline.records.units import Unit

Entries = NewType("Entries", pl.DataFrame)

# The groups follow the classes of the same names, which say what the fields mean. JSON is canonical.
WORKLOAD: dict[str, Any] = {
    "problem": pl.String,
    "family": pl.String,
    "axes": pl.String,  # a JSON object, in the source's order
    "parameters": pl.String,  # a JSON object of text
    "inputs": pl.String,  # JSON: the operation's `inputs`
    "tensors": pl.String,  # JSON: the case's `tensors`
    "scalars": pl.String,  # JSON: the case's `scalars`
    "workload_precision": pl.String,
    "suite": pl.String,
    "level": pl.String,
    "problem_id": pl.Int64,
    "problem_digest": pl.String,
    "module": pl.String,  # JSON: the `source` of a baseline that runs it
    "module_url": pl.String,
}
IMPLEMENTATION: dict[str, Any] = {
    "implementation": pl.String,
    "role": pl.String,
    "mode": pl.String,
    "author": pl.String,  # the model that wrote it
    "sample_id": pl.Int64,
    "language": pl.String,
    "source_file": pl.String,  # JSON: the revision's `source`
    "implementation_version": pl.String,
    "torch_title": pl.String,
}
TIMING: dict[str, Any] = {
    "scale": pl.Float64,  # nanoseconds in the unit of the times. Null for a run with no timing
    **dict.fromkeys(("mean", "median", "minimum", "maximum", "std", "samples"), pl.Float64),
    "statistic": pl.String,
    "p05": pl.Float64,
    "p95": pl.Float64,
    "interval": pl.List(pl.Int64),
    "samples_digest": pl.String,
    "each": pl.List(pl.Int64),
}
LABELS: dict[str, Any] = {
    "commit": pl.String,
    "branch": pl.String,
    "model": pl.String,
    "labels": pl.String,  # a JSON object of the `label.NAME` values
}
PUBLISHED = pl.Struct(
    {"source": pl.String, "external_id": pl.String, "metrics": pl.String, "environment_metadata": pl.String}
    | {
        part: pl.Struct({"digest": pl.String, "kind": pl.String, "manifest": pl.String})
        for part in Manifests._fields
    }
)
SCHEMA = pl.Schema(
    {
        "position": pl.String,
        "reject": pl.String,  # the reason, for an entry that gives no run
        "message": pl.String,
        "key": pl.String,
        **WORKLOAD,
        **IMPLEMENTATION,
        "protocol": pl.String,  # from `encoded`
        "environment": pl.String,
        "status": pl.String,
        **TIMING,
        "figures": pl.String,  # a JSON object
        "metrics": pl.String,  # a JSON list
        "error": pl.String,
        "flags": pl.String,  # with spaces between them
        "observed_at": pl.String,
        "recorded_at": pl.String,
        "precision": pl.String,
        "correctness": pl.String,  # JSON
        "evidence": pl.Binary,
        "version": pl.String,
        "host": pl.String,
        "host_labels": pl.String,  # JSON
        "details": pl.String,  # members of a JSON object: labels of its manifest, outside its digest
        **LABELS,
        "published": PUBLISHED,
    }
)
# Work on this many entries at a time takes a few hundred megabytes, however large their file is.
SLICE_ROWS = 16_384
_DEFAULTS = {"family": "other", "role": "candidate", "language": "unknown", "status": Status.PASSED}
_AS_THEY_ARE = (
    *("position", "key", "status", "observed_at", "recorded_at", "precision", "evidence", "version", "host"),
)
_UNSTORABLE = (OverflowError, LookupError, TypeError, ValueError, msgspec.EncodeError)
_NO_TIMING = Timing(None)  # type: ignore[arg-type]
_SCALES = {unit: unit.scale for unit in Unit}


def entries_of(columns: pl.DataFrame, **same_for_all: Any) -> Entries:
    """`Entries` with these columns. Any other has its value in `same_for_all`, its default, or null."""
    given = {**_DEFAULTS, **same_for_all}
    return Entries(
        pl.DataFrame(
            [
                columns[name].cast(dtype)
                if name in columns
                else pl.Series(name, [given.get(name)], dtype).new_from_index(0, len(columns))
                for name, dtype in SCHEMA.items()
            ]
        )
    )


def slices_of(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """The rows in slices of at most SLICE_ROWS. They are of equal size, so that the last is not tiny."""
    return rows.iter_slices(-(-len(rows) // -(-len(rows) // SLICE_ROWS))) if len(rows) else iter(())


@lru_cache(maxsize=1024)
def encoded(conditions: Protocol | Environment) -> str:
    return msgspec.json.encode(conditions).decode()


def entries_from(items: Sequence[Observation | Reject]) -> Entries:
    """`Entries` from objects. One with a value that JSON cannot hold, such as NaN, becomes a reject."""
    try:
        return _entries_from(items)
    except _UNSTORABLE as error:
        if len(items) == 1:
            message = f"it has no canonical JSON form: {error}"
            return _entries_from([Reject(items[0].position, "invalid_record", message)])
    half = len(items) // 2
    return Entries(pl.concat([entries_from(items[:half]), entries_from(items[half:])]))


def _entries_from(items: Sequence[Observation | Reject]) -> Entries:
    runs = [item for item in items if type(item) is Observation]
    if len(runs) == len(items):
        return _of_observations(runs)
    rejects = [
        tuple(map(storable, item._replace(message=without_quoted_secret(item.position, item.message))))
        for item in items
        if type(item) is Reject
    ]
    rejected = from_tuples(rejects, dict.fromkeys(("position", "reject", "message"), pl.String))
    is_reject = pl.Series([type(item) is Reject for item in items])
    order = pl.concat([(~is_reject).arg_true(), is_reject.arg_true()]).arg_sort()
    return Entries(pl.concat([_of_observations(runs), entries_of(rejected)])[order])


def _of_observations(runs: Sequence[Observation]) -> Entries:
    fields = _transposed(runs, Observation)
    each = fields.__getitem__

    def shared(field: str, row: Callable[[Any], tuple[Any, ...]], schema: Mapping[str, Any]) -> pl.DataFrame:
        """The columns of a field whose objects many runs share. `row` is called once for each object."""
        values = each(field)
        places = {value: place for place, value in enumerate(dict.fromkeys(values))}
        rows = pl.Series(list(map(places.__getitem__, values)), dtype=pl.UInt32)
        return from_tuples(list(map(row, places)), dict(schema))[rows]

    def rare(field: str, column: Callable[[Any], Any]) -> list[pl.Series]:
        """The column of a field that few runs have, or nothing if none has it."""
        if not any(values := each(field)):
            return []
        return [pl.Series(field, [column(value) if value else None for value in values], SCHEMA[field])]

    columns = [
        *(_column(name, each(name)) for name in _AS_THEY_ARE),
        *shared("workload", workload_row, WORKLOAD),
        *shared("implementation", implementation_row, IMPLEMENTATION),
        *shared("protocol", lambda protocol: (encoded(protocol),), {"protocol": pl.String}),
        *shared("environment", lambda environment: (encoded(environment),), {"environment": pl.String}),
        *shared("flags", lambda flags: (" ".join(flags),), {"flags": pl.String}),
        *shared("labels", labels_row, LABELS),
        *timing_columns(each("timing")),
        *map(_checked_figures, rare("figures", _figures_text)),
        *rare("metrics", lambda metrics: canonical([metric._asdict() for metric in metrics]).decode()),
        *rare("error", lambda error: cut(error, ERROR_LENGTH)),
        *rare("correctness", lambda stated: canonical(stated).decode()),
        *rare("host_labels", lambda labels: orjson.dumps(labels).decode()),
        *rare("published", _published_row),
    ]
    return entries_of(pl.DataFrame(columns))


def timing_columns(timings: Sequence[Timing | None]) -> pl.DataFrame:
    fields = _transposed([timing or _NO_TIMING for timing in timings], Timing)
    fields["scale"] = list(map(_SCALES.get, fields["unit"]))
    return pl.DataFrame([_column(name, fields[name]) for name in TIMING])


def _transposed(structs: Sequence[msgspec.Struct], kind: type[msgspec.Struct]) -> dict[str, Sequence[Any]]:
    columns = zip(*map(msgspec.structs.astuple, structs), strict=True) if structs else repeat(())
    return dict(zip(kind.__struct_fields__, columns, strict=False))


def _column(name: str, values: Sequence[Any]) -> pl.Series:
    if not any(values) and values.count(None) == len(values):
        return pl.Series(name, [None], SCHEMA[name]).new_from_index(0, len(values))
    return pl.Series(name, values, SCHEMA[name])


def _figures_text(figures: Mapping[str, float]) -> str:
    return orjson.dumps(figures, None, orjson.OPT_SORT_KEYS | orjson.OPT_STRICT_INTEGER).decode()


def _checked_figures(figures: pl.Series) -> pl.Series:
    if figures.str.contains(":null", literal=True).any():  # which is what orjson makes of NaN
        raise ValueError("one of its figures is no finite number")
    return with_canonical_numbers(figures)


@lru_cache(maxsize=4096)
def workload_row(workload: Workload) -> tuple[Any, ...]:
    axes, module = workload.axes, workload.module
    scalars = {
        name: {"dtype": "fp32" if value % 1 else "int32", "value": value}
        for name, value in workload.scalars.items()
    }
    tensors = {
        name: {"shape": [axes[dim] if isinstance(dim, str) else dim for dim in dims], "dtype": dtype}
        for name, dims, dtype in workload.tensors
    }
    return (
        workload.name,
        workload.family,
        orjson.dumps(dict(axes), None, orjson.OPT_STRICT_INTEGER).decode() if axes else None,
        _json(dict(workload.parameters)),
        inputs_text(workload.tensors),
        _json(tensors),
        _json(scalars),
        workload.precision,
        workload.suite,
        workload.level,
        workload.problem_id,
        workload.module_digest,
        _source_text(module),
        module.url if module else None,
    )


def inputs_text(tensors: Sequence[Tensor]) -> str | None:
    return _json([{"name": t.name, "tensor": {"shape": t.dims, "dtype": t.dtype}} for t in tensors])


def implementation_row(code: Implementation) -> tuple[Any, ...]:
    return (
        *(code.name, code.role, code.mode, code.model, code.sample_id, code.language),
        *(_source_text(code.source), code.version, code.torch_title),
    )


def _source_text(file: CodeFile | None) -> str | None:
    if file is None:
        return None
    size = {"sizeBytes": len(file.data)} if file.data else {}
    return _json({"contentDigest": file.digest, "fileName": cut(file.name, 200), **size})


def labels_row(labels: Labels) -> tuple[Any, ...]:
    named = {LABEL_PREFIX + name: value for name, value in labels.named or ()}
    return labels.commit or None, labels.branch or None, labels.model or None, _json(named)


def _published_row(manifests: Manifests) -> dict[str, Any]:
    spec = manifests.run.manifest["spec"]
    return {
        "source": spec.get("sourceNative", {}).get("source"),
        "external_id": spec.get("sourceNative", {}).get("externalId"),
        "metrics": _json(spec.get("measurements")),
        "environment_metadata": manifests.environment.metadata_text.decode(),
    } | {
        part: {"digest": resource.digest, "kind": resource.kind, "manifest": resource.text.decode()}
        for part, resource in manifests._asdict().items()
    }


def _json(value: Any) -> str | None:
    return canonical(value).decode() if value else None
