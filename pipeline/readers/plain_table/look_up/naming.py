"""What names a table's problem and its implementations: fields, the user's answer, or the file's name."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.readers.plain_table.load.grid import FILE_FIELD
from pipeline.readers.plain_table.look_up import vocabulary
from pipeline.readers.plain_table.look_up.fields import Fields, TableField
from pipeline.readers.plain_table.look_up.questions import LookedUp, OpenQuestion
from pipeline.readers.plain_table.look_up.timings import TimeFields

_LONGEST_NAME = 40


def naming_keys(fields: Fields, timings: Sequence[TimeFields], found: LookedUp) -> dict[str, list[Any]]:
    """The mapping's `problem` and `implementation`. Asks for the problem if nothing names it."""
    of_file = found.answers.columns.get(FILE_FIELD)
    problem: list[Any] = [FILE_FIELD] * (of_file == "problem") + fields.names("problem")
    kernel = next(iter(fields.having("kernel")), None)
    implementation = [FILE_FIELD] * (of_file == "implementation") + implementation_of_row(fields)
    if problem or fields.having("problem_id") or (timings and all(each.problem for each in timings)):
        pass
    elif said := found.answers.settings.get("problem"):
        problem = [{"text": said}]
    elif kernel and (fields.are_usual or _names_problems(kernel, fields, timings)):
        problem = [kernel.name]
        implementation.remove(kernel.name)
    elif named := _problem_by_name(kernel, fields, found):
        problem = [{"text": named}]
    elif not fields.are_usual:
        why = f'"{kernel.name}" may hold implementations, so ' if kernel else ""
        doubt = (
            f"{why}nothing names the problem that was timed. Pass --set problem=NAME, or say which column "
            "does, as in --column op=problem. --column @file=problem takes the file's name."
        )
        found.questions.append(OpenQuestion("problem", doubt))
    if not fields.are_usual and not any(each.implementation for each in timings):
        _doubt_blanks([each for each in fields if each.name in implementation], timings, found)
    return {"problem": problem, "implementation": implementation}


def _doubt_blanks(naming: list[TableField], timings: Sequence[TimeFields], found: LookedUp) -> None:
    """A spreadsheet's merged cells are blank in CSV, and their rows would be named after the problem."""
    if not (naming and timings) or any(each.is_answered for each in naming):
        return
    is_named = np.logical_or.reduce([found.grid.matches(each.name, ".") for each in naming])
    blank = np.flatnonzero(~is_named & found.grid.matches(timings[0].lead.name, "."))
    if is_named[0] and len(blank):
        doubt = (
            f"empty at {found.grid.position(blank[0])}. If cells were merged, "
            "fill them in or save the sheet as "
            ".xlsx. A role reads them as they are"
        )
        found.ask_of(naming[0].name, doubt)


def implementation_of_row(fields: Fields) -> list[Any]:
    """A column of settings that the user calls the implementation keeps its name, as in `fused true`."""
    parts: list[Any] = []
    for each in (*fields.having("kernel"), *fields.having("implementation")):
        is_setting = each.is_answered and (each.is_numeric or each.is_true_or_false)
        parts += [{"text": each.called or each.key}] * (is_setting and "@" not in each.name) + [each.name]
    return parts


def doubt_the_kernel(fields: Fields, timings: Sequence[TimeFields], found: LookedUp) -> None:
    """Makes a column `kernel` ambiguous where other things already name the problem, or name it otherwise."""
    said = found.answers.settings.get("problem")
    is_said = said or "problem" in found.answers.columns.values()
    of_file = vocabulary.problem_of_file(found.grid.stem)
    for kernel in (each for each in fields.having("kernel") if not fields.are_usual):
        operations = {own for name in kernel.first_cells if (own := vocabulary.operations_in(name))}
        above = [each for each in fields.having("problem") if each.is_shared and not each.is_answered]
        if above and len(operations) > 1 and all(map(vocabulary.problem_named_by, kernel.first_cells)):
            above[0].role = "detail"  # it names the whole suite
        elif above and len(operations) > 1 and not frozenset.intersection(*operations):
            kernel.role = "ambiguous"
        elif is_said and fields.having("implementation") and "kernel" not in kernel.key:
            kernel.role = "ambiguous"  # it may name a case
        elif timings and all(each.implementation for each in timings) and not fields.having("problem"):
            kernel.role = "ambiguous" if (of_file or said) and not operations else kernel.role


def ask_about_sizes_in_names(fields: Fields, found: LookedUp) -> None:
    """A name such as `naive n=512` would make each size another implementation, and all of them one work."""
    if fields.are_usual or fields.having("problem_id"):
        return
    for each in fields.having("problem", "kernel", "implementation"):
        is_in_one_row = int(found.grid.kinds([each.name]).max(initial=0)) + 1 == found.grid.size
        names_cases = is_in_one_row or not fields.having("parameter")
        if not each.is_answered and _holds_sizes(each.first_cells, names_cases):
            doubt = (
                f"its names may hold sizes. Part them, as in --set 'split={each.name}:{{impl}} n={{n}}', "
                "or give it a role to keep them whole"
            )
            found.ask_of(each.name, doubt)


def _holds_sizes(names: list[str], names_cases: bool) -> bool:
    """Whether some names differ only in a size. If each was timed on several cases, only `n=512` is one."""
    size = r"(?<=\w=)\d+" + r"|\d{3,}|\d+x\d+|\d+[kKM]\b" * names_cases
    return len({re.sub(size, "#", name) for name in names}) < len(names)


def _names_problems(kernel: TableField, fields: Fields, timings: Sequence[TimeFields]) -> bool:
    """Whether a column `kernel` holds problems. Of unknown names, it does only beside the usual figures."""
    names = kernel.first_cells
    if all(map(vocabulary.problem_named_by, names)) and not fields.having("implementation", "problem"):
        return True
    if _unknown_text_has_an_operation(fields):
        return False
    if timings and all(each.implementation for each in timings):
        return True
    if any(map(vocabulary.mentions_an_implementation, names)):
        return False
    if fields.having("implementation"):
        return True
    operations = set(filter(None, map(vocabulary.operations_in, names)))
    if vocabulary.problem_of_file(kernel.grid.stem):
        return len(operations) > 1
    return all(each.is_usual for each in fields.having("metric"))


def _problem_by_name(kernel: TableField | None, fields: Fields, found: LookedUp) -> str | None:
    """The problem that the file or its folder is named after, or that all its kernels are: `gemm_naive`."""
    if fields.are_usual or _unknown_text_has_an_operation(fields):
        return None
    names = kernel.first_cells if kernel else []
    operations = frozenset[str]().union(*map(vocabulary.operations_in, names))
    of_file = vocabulary.problem_of_path(found.grid.stem, found.folders)
    if of_file and operations <= vocabulary.operations_in(of_file):
        # `gemm_fwd` and `gemm_bwd` are two problems, whatever their file is called.
        return of_file if len(set(map(vocabulary.passes_in, names))) < 2 else None
    problems = {vocabulary.without_implementation(name) for name in names} - {""}
    return vocabulary.problem_named_by(*problems) if len(problems) == 1 else None


def _unknown_text_has_an_operation(fields: Fields) -> bool:
    unknown = (
        each for each in fields.having("detail") if not each.is_answered and not vocabulary.role_of(each.key)
    )
    names = (cell for each in unknown for cell in each.first_cells if len(cell) <= _LONGEST_NAME)
    return any(map(vocabulary.operations_in, names))
