"""Nsight Compute's details and raw pages, as CSV or as text, by launch or with `--print-summary`."""

from collections.abc import Iterator

from pipeline.errors import InputError
from pipeline.readers.file import InputFile
from pipeline.readers.parsing.encoding import is_document
from pipeline.readers.parsing.entries import each
from pipeline.readers.parsing.numbers import Numbers
from pipeline.readers.profiles import ncu_csv, ncu_text
from pipeline.readers.profiles.launches import Launch, runs_of
from pipeline.readers.profiles.ncu_result import KernelReport
from pipeline.records.observation import Item

FORMAT = "ncu"
VERSION = 2

_NOTES = "Each kernel is run alone. By default the profiler flushes the caches and holds the clocks fixed."


def recognise(file: InputFile) -> bool:
    if is_document(file.name):
        return False
    # On stdout the report comes last, after all that the program prints.
    text = file.text if "==PROF==" in file.head else file.head
    return ncu_csv.has_header(text) or ncu_text.has_heading(text)


def read(file: InputFile) -> Iterator[Item]:
    results = [*ncu_csv.results(file.text), *ncu_text.results(file.text)]
    numbers = _numbers(file, results)
    launches: list[Launch] = []

    def keep(position: str, result: KernelReport) -> list[Item]:
        launches.append(result.launch(numbers, file.context))
        return []

    rejects = list(each(((result.position, result) for result in results), keep))
    yield from runs_of(launches, file, "Nsight Compute", _NOTES)
    yield from rejects


def _numbers(file: InputFile, results: list[KernelReport]) -> Numbers:
    """The parser for the durations' number format. Raises InputError if there are none, or no unit."""
    durations = [duration for result in results if (duration := result.duration)]
    if not durations and not any(result.damage for result in results):
        raise InputError(
            "this Nsight Compute report holds no kernel's duration. Profile with the default sections, "
            "or add --metrics gpu__time_duration.sum.",
            "no_measurement",
        )
    if durations and not any(duration.unit for duration in durations):
        file.context.require_unit(f"{durations[0].position}: its duration has no unit.")
    elif file.context.unit and all(duration.unit for duration in durations):
        file.warn(f"unit={file.context.unit} is not applied: the report states its own.")
    figures = (
        (duration.position, figure)
        for duration in durations
        for figure in duration.figures
        if not duration.is_grouped_ns(figure)
    )
    return Numbers.of(figures, file.context.decimal)
