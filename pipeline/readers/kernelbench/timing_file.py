"""The layout of a KernelBench baseline file, `{level: {problem file: statistics | null}}`, and its name."""

import re
from collections.abc import Iterator, Mapping
from math import inf
from typing import Any, NamedTuple

from pipeline.errors import InputError
from pipeline.readers.parsing.json_text import members
from pipeline.records.context import precision_name
from pipeline.records.observation import Implementation, torch_baseline
from pipeline.records.timing import BadEntry, Timing, summarised
from pipeline.records.units import Unit

DIGITS = 3  # KernelBench rounds every figure to three significant digits
FAMILY = "kernelbench_baseline_timing"  # candidates are timed as baselines are, so the two compare
METADATA_KEYS = ("meta", "metadata", "_meta")

_FIGURES = {unit: [f"{name}_{unit}" for name in ("mean", "median", "min", "max", "std")] for unit in Unit}
_MODES = r"max[-_]autotune[-_]no[-_]cudagraphs|max[-_]autotune|reduce[-_]overhead|default"
_BACKENDS = r"inductor|cudagraphs|aot_eager|eager|onnxrt|openxla|tvm|tensorrt|ipex"
_COMPILED = re.compile(
    rf"(?:torch[-_.]?)?(?<![a-z])compiled?(?:[-_](?:backend[-_])?(?P<backend>{_BACKENDS}))?"
    rf"(?:[-_](?:mode[-_])?(?P<mode>{_MODES}))?(?![a-z])",
    re.IGNORECASE,
)


class Entry(NamedTuple):
    level: str | None  # None if the level's value is not an object
    problem: str
    statistics: Any


def entries(document: Any) -> Iterator[tuple[str, Entry]]:
    """Every entry with its position. A key may be a path; its last part is the problem."""
    if not isinstance(document, dict):
        raise InputError("expected an object of levels, each an object of problems.", "malformed")
    for level, problems in members(document):
        if level in METADATA_KEYS:
            continue
        if not isinstance(problems, dict):
            yield level, Entry(None, level, problems)
            continue
        for key, statistics in members(problems):
            yield f"{level}/{key}", Entry(level, re.split(r"[/\\]", key)[-1], statistics)


def checked(entry: Entry) -> tuple[str, Mapping[str, Any]]:
    """The entry's level and statistics. Raises BadEntry if it has none."""
    if entry.level is None:
        raise BadEntry("expected an object of problems")
    if entry.statistics is None:
        raise BadEntry("the entry is null: its timing failed", "no_measurement")
    if not isinstance(entry.statistics, dict):
        raise BadEntry(f"expected an object of statistics, found {entry.statistics!r:.40}")
    return entry.level, entry.statistics


def timing_of(statistics: Mapping[str, Any], unit: Unit = Unit.MS) -> tuple[Timing, dict[str, float]]:
    """The timing in the harness's `{mean, std, min, max, num_trials}`, and the figures as written."""
    get = statistics.get
    mean, median, low, high, std = get("mean"), get("median"), get("min"), get("max"), get("std")
    samples = get("num_trials")
    timing = summarised(unit, mean=mean, median=median, minimum=low, maximum=high, std=std, samples=samples)
    stated = zip(_FIGURES[unit], (mean, median, low, high, std), strict=True)
    return timing, {name: value for name, value in stated if value is not None and abs(value) < inf}


def stated_precision(document: Mapping[str, Any]) -> str | None:
    """The precision that a top-level `meta` gives the whole file."""
    for key in METADATA_KEYS:
        if isinstance(meta := document.get(key), dict) and isinstance(meta.get("precision"), str):
            return precision_name(meta["precision"])
    return None


def split_name(stem: str) -> tuple[Implementation, str]:
    """Split a file's name into its PyTorch mode and the rest, which is a host, a level or empty."""
    rest = re.sub(r"^baseline_times?", "", stem)
    if (compiled := _COMPILED.search(rest)) is None:
        return torch_baseline(), re.sub(r"^_torch(?![a-z])", "", rest).strip("_")
    backend = (compiled["backend"] or "inductor").lower()
    mode = compiled["mode"] and compiled["mode"].lower().replace("_", "-")
    return torch_baseline(backend, mode), (rest[: compiled.start()] + rest[compiled.end() :]).strip("_")
