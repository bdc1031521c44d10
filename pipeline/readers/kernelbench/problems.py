"""The workload of a problem module in KernelBench's layout."""

import re
from functools import lru_cache

from pipeline.readers.kernelbench.problem_module import Signature, Unreadable, read_module
from pipeline.readers.parsing.family import family
from pipeline.records.observation import CodeFile, Tensor, Workload

_FLOATS = ("fp16", "bf16", "fp32", "fp64")


@lru_cache(maxsize=4096)
def problem(
    level: str,
    name: str | None,
    source: bytes | None,
    *,
    problem_id: int | None = None,
    precision: str | None = None,
    url: str | None = None,
) -> Workload:
    """The workload of a module in KernelBench's layout, its floating inputs cast to `precision` if given.

    It has no tensors where the module is missing or beyond static reading.
    """
    number = re.match(r"\d{1,9}(?!\d)", name or "")
    signature = _signature(source)
    tensors = tuple(
        Tensor(i.name, i.dims, precision if precision in _FLOATS and i.dtype in _FLOATS else i.dtype)
        for i in (signature.inputs if signature else ())
    )
    return Workload(
        name,
        family=family(level, name or ""),
        axes=signature.axes if signature else {},
        tensors=tensors,
        scalars=signature.scalars if signature else {},
        precision=precision,
        suite="kernelbench",
        level=level,
        problem_id=int(number[0]) if number else problem_id,
        module=None if source is None else CodeFile(name or "", source, url),
    )


def declared_precision(workload: Workload) -> str | None:
    """The dtype of the first floating input."""
    return next((tensor.dtype for tensor in workload.tensors if tensor.dtype in _FLOATS), None)


@lru_cache(maxsize=4096)
def _signature(source: bytes | None) -> Signature | None:
    try:
        return None if source is None else read_module(source)
    except Unreadable:
        return None
