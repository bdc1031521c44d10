"""KernelBench's problem modules: attaches them to a file of results, and turns each into a workload."""

import re
from collections.abc import Iterable
from functools import lru_cache

from pipeline.readers.file import InputFile, Surroundings
from pipeline.readers.kernelbench.constants import Unreadable
from pipeline.readers.kernelbench.problem_module import Signature, read_module
from pipeline.readers.parsing.family import family
from pipeline.records.observation import CodeFile, Flag, Tensor, Workload

_FLOATS = ("fp16", "bf16", "fp32", "fp64")


def attach_modules(file: InputFile, around: Surroundings, levels: Iterable[str]) -> InputFile:
    """Attach each level's modules as `<level>/<file name>`, and record how many the level has."""
    found = {level: around.problems(level) for level in levels}
    had = file.context.facts
    return file.having(
        {f"{level}/{name}": data for level in found for name, data in found[level].modules.items()},
        facts={
            "assumed_levels": [
                *had.get("assumed_levels", ()),
                *(level for level in found if found[level].assumed),
            ],
            "level_sizes": had.get("level_sizes", {})
            | {level: len(found[level].modules) for level in found if found[level].modules},
        },
    )


def module_flags(file: InputFile, workload: Workload) -> tuple[str, ...]:
    """`problem_assumed`, if the workload's module is upstream's newest rather than the user's own."""
    assumed = workload.module and workload.level in file.context.facts.get("assumed_levels", ())
    return (Flag.PROBLEM_ASSUMED,) if assumed else ()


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

    It has no tensors where the module is missing, or its inputs cannot be read from its source.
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
