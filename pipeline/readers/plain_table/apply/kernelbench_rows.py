"""Turns rows that have a `problem_id` into results of KernelBench's problems, which can be scored."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import polars as pl

from pipeline.readers.file import InputFile
from pipeline.readers.kernelbench.problems import module_flags, problem
from pipeline.readers.parsing.numbers import is_missing
from pipeline.records.context import level_name
from pipeline.records.entries import IMPLEMENTATION, WORKLOAD, implementation_row, workload_row
from pipeline.records.frames import by_row
from pipeline.records.observation import Implementation, torch_baseline

_NUMBER = re.compile(r"([0-9]{1,9})(\.0)?(_.*)?")  # 3, or 3_Softmax.py
_GIVEN = {**WORKLOAD, **IMPLEMENTATION, **dict.fromkeys(("start_of_key", "more_flags", "fault"), pl.String)}


def levels_in(cells: Iterable[str]) -> set[str]:
    levels = set()
    for cell in cells:
        with suppress(ValueError):  # reading rejects such a row
            levels.add(level_name(cell.removesuffix(".0")))
    return levels


def as_kernelbench(file: InputFile, entries: pl.DataFrame, stated: pl.DataFrame) -> pl.DataFrame:
    """`stated` has each entry's `level`, `problem_id` and `sample_id`, and any implementation it names."""

    def described(
        level: str,
        number: str,
        sample: str,
        name: str | None,
        role: str,
        model: str | None,
        precision: str | None,
    ) -> tuple[Any, ...]:
        levels = levels_in([level] if not is_missing(level) else filter(None, [file.context.level]))
        found, attempt = _NUMBER.fullmatch(number), _NUMBER.fullmatch(sample or "0")
        if not (levels and found and attempt):
            fault = f"level {level!r:.20}, problem {number!r:.20} and sample {sample!r:.20} must be numbers"
            return *[None] * (len(_GIVEN) - 1), fault
        level, problem_id = levels.pop(), int(found[1])
        paths = [path for path in file.attachments if re.match(rf"{level}/{problem_id}(?!\d)", path)]
        module, source = (
            (paths[0].partition("/")[2], file.attachments[paths[0]]) if len(paths) == 1 else (None, None)
        )
        workload = problem(
            level, module, source, problem_id=problem_id, precision=precision or file.context.precision
        )
        if role == "baseline":
            code = torch_baseline() if name == "torch" else Implementation(str(name), role, name)
        else:
            model = model or file.context.labels.get("model")
            name = name or file.context.implementation or model or str(file.context.collection)
            code = Implementation(name, model=model, sample_id=int(attempt[1]))
        key = f"{level}/{problem_id}/{code.sample_id or 0}/"
        return (
            *workload_row(workload),
            *implementation_row(code),
            key,
            " ".join(module_flags(file, workload)),
            None,
        )

    given = by_row(stated.hstack(entries.select("role", "model", "workload_precision")), described, **_GIVEN)
    fault, is_whole = pl.col("fault"), pl.col("reject").is_null()
    # KernelBench's problems have no parameters: any that the mapping names only keep its rows apart.
    return entries.with_columns(given).with_columns(
        key=(pl.col("start_of_key") + pl.col("key")).str.head(400),
        flags=pl.concat_str("flags", "more_flags", separator=" ", ignore_nulls=True),
        message=pl.when(is_whole).then(fault).otherwise("message"),
        reject=pl.when(is_whole & fault.is_not_null()).then(pl.lit("malformed_entry")).otherwise("reject"),
    )
