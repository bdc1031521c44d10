"""KernelBench baseline files, as users regenerate them on their own GPUs."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from pipeline.readers.file import InputFile, Surroundings
from pipeline.readers.kernelbench import timing_file
from pipeline.readers.kernelbench.problems import attach_modules, module_flags, problem
from pipeline.readers.parsing.entries import each, text_field
from pipeline.records.context import level_name, precision_name
from pipeline.records.observation import Environment, Implementation, Item, Observation, Protocol
from pipeline.records.units import Unit

FORMAT = "kernelbench-baseline"
VERSION = 1

_LEVEL_OF_PROBLEMS = re.compile(r'"level[^"]{1,30}"\s*:\s*\{\s*"[^"]+"\s*:\s*(\{|null)', re.IGNORECASE)
_HARNESS_FIELDS = ("std", "min", "max", "num_trials")


def recognise(file: InputFile) -> bool:
    head = file.head
    return (
        head.lstrip().startswith("{")
        and _LEVEL_OF_PROBLEMS.search(head) is not None
        and '"compiled"' not in head
        and ('"mean"' in head or re.search(r'\.py"\s*:', head) is not None)
    )


def gather(file: InputFile, around: Surroundings) -> InputFile:
    levels = set()
    for _, entry in timing_file.entries(file.json):
        with suppress(ValueError):
            levels.add(level_name(entry.level or ""))
    return attach_modules(file, around, sorted(levels))


def read(file: InputFile) -> Iterator[Item]:
    entries = list(timing_file.entries(file.json))
    mode = _mode(file)
    precision = timing_file.stated_precision(file.json) or file.context.precision
    environment = cache(Environment)
    harness = Protocol(
        "KernelBench timing scripts",
        file.context.timer or "cuda_events",
        family=timing_file.FAMILY,
        notes="Forward passes of the reference module, timed by a user's copy of the harness.",
        digits=timing_file.DIGITS,
    )
    unknown_harness = Protocol("unknown")
    if file.context.unit not in (None, Unit.MS) and any(_from_harness(e.statistics) for _, e in entries):
        file.warn(f"unit={file.context.unit} is not applied to entries that the harness wrote, in ms.")
    bare = [position for position, entry in entries if _only_a_mean(entry.statistics)]
    if bare and not any(_from_harness(entry.statistics) for _, entry in entries):
        file.context.require_unit(
            f"{bare[0]} has only a mean, so KernelBench did not write it: its unit is unknown."
        )

    def observe(position: str, entry: timing_file.Entry) -> Observation:
        stated_level, statistics = timing_file.checked(entry)
        level, foreign = level_name(stated_level), _only_a_mean(statistics)
        unit = file.context.require_unit("it has only a mean, in no known unit.") if foreign else Unit.MS
        timing, figures = timing_file.timing_of(statistics, unit)
        module = file.attachments.get(f"{level}/{entry.problem}")
        stated = text_field(statistics, "precision")
        workload = problem(
            level, entry.problem, module, precision=precision_name(stated) if stated else precision
        )
        return Observation(
            position,
            f"{mode.name}/{level}/{entry.problem}",
            workload,
            mode,
            unknown_harness if foreign else harness,
            environment(text_field(statistics, "hardware")),
            timing=timing,
            figures=figures,
            flags=module_flags(file, workload),
        )

    return each(entries, observe)


def _mode(file: InputFile) -> Implementation:
    """The PyTorch mode: from the `implementation` setting if that names one, else from the file's name."""
    given = file.context.implementation
    if given and re.match(r"torch($|[-_.]compile)", given):
        return timing_file.split_name(given)[0]
    if given:
        file.warn(f"implementation={given} is not applied: a baseline is torch, or torch-compile-<backend>.")
    return timing_file.split_name(file.stem)[0]


def _from_harness(statistics: Any) -> bool:
    return isinstance(statistics, dict) and any(name in statistics for name in _HARNESS_FIELDS)


def _only_a_mean(statistics: Any) -> bool:
    return isinstance(statistics, dict) and "mean" in statistics and not _from_harness(statistics)
