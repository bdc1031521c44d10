"""The rows of `workloads`, from the manifests of cases and of their operations."""

import re
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import orjson
import polars as pl
import pyarrow as pa

from pipeline.catalogue.bounds import bits_of
from pipeline.catalogue.describing import work_of
from pipeline.catalogue.work import WORK
from pipeline.records.resource import ResourceText, token
from pipeline.store.columns import WORKLOADS

_SETTING = re.compile(r" (\w+)=(\S+)")
_NUMBER = re.compile(r"-?\d{1,15}(\.\d+)?(e-?\d\d?)?")
_MODULE_FILE = re.compile(r"/(\d+_[^/]+\.py)$")
_OF_A_PRODUCT = ("m", "n", "k", "flops")


class _Operation(NamedTuple):
    problem: str | None = None
    name: str | None = None
    family: str | None = None
    precision: str | None = None
    stated: Mapping[str, Any] = {}  # its constant axes and its parameters
    numbers: Mapping[str, float] = {}
    inputs: Sequence[str] = ()


def rows_of(
    cases: Sequence[tuple[str, bytes]], find_operations: Callable[[set[str]], Mapping[str, ResourceText]]
) -> pa.Table:
    """One row for each of `cases`, which are pairs of a digest and a manifest."""
    specs = [orjson.loads(text)["spec"] for _, text in cases]
    texts = find_operations({spec["operationSpecDigest"] for spec in specs})
    known = {digest: _operation(text) for digest, (_, text) in texts.items()}
    rows = [_row(spec, known.get(spec["operationSpecDigest"], _Operation())) for spec in specs]
    columns: dict[str, Any] = dict(zip(_Row._fields, zip(*rows, strict=True), strict=True))
    stated = {name: columns[name] for name in ("problem", "stated", "tensors", "precision", "name")}
    runs = pl.DataFrame(stated, dict.fromkeys(stated, pl.String)).rename({"stated": "parameters"})
    work = work_of(runs)
    is_product = work[f"{WORK}operation"] == "gemm"
    columns |= {
        "workload_digest": [digest for digest, _ in cases],
        "operation_digest": [spec["operationSpecDigest"] for spec in specs],
        "operation": work[f"{WORK}operation"].fill_null(runs["name"]).to_list(),
        "dtype": work[f"{WORK}dtype"].to_list(),
    }
    for name in _OF_A_PRODUCT:
        columns[name] = pl.select(
            pl.when(is_product).then(work.get_column(WORK + name, default=None))
        ).to_series()
        columns[name] = columns[name].to_list()
    return WORKLOADS.from_columns([columns[name] for name in WORKLOADS.schema.names])


def _operation(text: bytes) -> _Operation:
    manifest = orjson.loads(text)
    spec, metadata = manifest["spec"], manifest["metadata"]
    title = metadata.get("title") or metadata["name"]
    module = _MODULE_FILE.search(spec.get("reference", {}).get("artifact", {}).get("uri", ""))
    settings = dict(_SETTING.findall(spec["semantics"].get("expression", "")))
    constants = {name: axis["value"] for name, axis in spec["axes"].items() if "value" in axis}
    return _Operation(
        metadata.get("labels", {}).get("problem") or (module[1] if module else title),
        token(title),
        spec["family"],
        settings.pop("precision", None),
        settings | constants,
        {name: float(value) for name, value in settings.items() if _NUMBER.fullmatch(value)} | constants,
        [each["name"] for each in spec["inputs"]],
    )


class _Row(NamedTuple):
    problem: str | None
    name: str | None
    family: str | None
    precision: str | None
    stated: str
    tensors: str | None
    shapes: list[list[int]] | None
    dtypes: list[str] | None
    input_bytes: int | None
    parameters: list[tuple[str, float]] | None


def _row(spec: dict[str, Any], operation: _Operation) -> _Row:
    axes, given = spec.get("axes", {}), spec.get("tensors")
    numbers = {**operation.numbers, **axes}
    for name, scalar in spec.get("scalars", {}).items():
        numbers.setdefault(name, scalar["value"])
    shapes, dtypes, size = _inputs(operation.inputs, given) if given else (None, None, None)
    return _Row(
        *operation[:3],
        operation.precision or (dtypes[0] if dtypes and len(set(dtypes)) == 1 else None),
        orjson.dumps({**operation.stated, **axes}).decode(),
        orjson.dumps(given).decode() if given else None,
        shapes,
        dtypes,
        size,
        list(numbers.items()),
    )


def _inputs(order: Sequence[str], given: dict[str, Any]) -> tuple[list[list[int]], list[str], int | None]:
    """The shapes and types of a case's inputs, and their total bytes if every type has a known width."""
    shapes, dtypes, bits, known = [], [], 0, True
    for name in dict.fromkeys([*order, *given]):
        if tensor := given.get(name):
            shapes.append(tensor["shape"])
            dtypes.append(dtype := tensor["dtype"])
            width = 8 if dtype == "bool" else bits_of(dtype)
            bits, known = bits + prod(tensor["shape"]) * width, known and width > 0
    return shapes, dtypes, bits // 8 if known and bits < 2**63 else None
