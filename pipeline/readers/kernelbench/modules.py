"""Problem modules for files that do not say which version of a problem they timed."""

from collections.abc import Iterable

from pipeline.readers.file import InputFile, Surroundings
from pipeline.records.observation import Flag, Workload


def attach_modules(file: InputFile, around: Surroundings, levels: Iterable[str]) -> InputFile:
    """Attaches each level's modules as `<level>/<file name>`, and notes how many the level has."""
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
    assumed = workload.module and workload.level in file.context.facts.get("assumed_levels", ())
    return (Flag.PROBLEM_ASSUMED,) if assumed else ()
