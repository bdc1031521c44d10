"""Nsight Compute's report as it is printed: a heading for each kernel, then tables of metrics."""

import re
from collections.abc import Iterator

from pipeline.errors import InputError
from pipeline.readers.parsing.console import numbered_lines
from pipeline.readers.profiles.ncu_result import DURATIONS, GPU_NAME, METRICS, KernelReport, MetricText

_SIZES = r"\(\d+, ?\d+, ?\d+\)"
# What follows the kernel's name: for one launch, and with `--print-summary` in new and old versions.
_HEADINGS = (
    re.compile(
        rf"(?:(?P<grid>{_SIZES})x(?P<block>{_SIZES}))?(?:, (?P<time>\d{{4}}-\w+-\d\d [\d:]{{8}}))?"
        r", Context \d+, (?:[\w ]{1,30}, )?Stream \d+(?:, Device (?P<device>\d+))?(?:, CC [\d.]+)?$"
    ),
    re.compile(
        rf"(?P<grid>{_SIZES})x(?P<block>{_SIZES})(?:, Device (?P<device>\d+))?(?:, CC [\d.]+)?"
        r", Invocations (?P<invocations>\d+)$"
    ),
    re.compile(
        r", Block Size (?P<block>\d+), Grid Size (?P<grid>\d+)(?:, Device (?P<device>\d+))?"
        r", (?P<invocations>\d+) invocations?$"
    ),
)
_HEADING_WORD = re.compile(r"Stream \d|[Ii]nvocation")
_PROCESS = re.compile(r"\[(\d+)\] .+@\S+")
_DEVICE = re.compile(r"Device (\d+)(?:, CC [\d.]+)?")  # above its kernels, with --print-summary per-gpu
_METRIC = re.compile(rf"({'|'.join(map(re.escape, METRICS))})\s+(.+)", re.IGNORECASE)
# A unit, then figures. The program's own "Duration of the copy: 3 s" is no metric.
_DURATION = re.compile(
    r"(?:\(?gpu__\S+\s+)?(?:(?P<unit>[a-zµμ]+)\s+)?(?P<figures>(?:\(!\)|n/a|nan|-?\d)[^a-z]*(?:n/a|nan|e\S+)?)"
)


def has_heading(text: str) -> bool:
    return _HEADING_WORD.search(text) is not None and any(
        _heading("", line) for _, line in numbered_lines(text)
    )


def results(text: str) -> Iterator[KernelReport]:
    """Yield a report at each heading, which later lines fill in. Raises InputError on truncated text."""
    lines = numbered_lines(text)
    result, process, device, gpu, previous = None, "", "", "", ""
    for number, line in lines:
        position = f"line {number}"
        if heading := _heading(position, line):
            # A long heading that was pasted can break between the name and the grid.
            heading.name = heading.name or (previous if previous.endswith(")") else "")
            heading.process, heading.device, heading.gpu = process, heading.device or device, gpu
            result = heading
            yield result
        elif found := _PROCESS.fullmatch(line):
            process, device, gpu, result = found[1], "", "", None
        elif found := _DEVICE.fullmatch(line):
            device, gpu, result = found[1], "", None
        elif (found := _METRIC.fullmatch(line)) and (value := _value(position, found, result)):
            metric = found[1].lower()
            if metric in DURATIONS and number == lines[-1][0] and not text.endswith(("\n", "\r")):
                raise InputError(
                    f"the file ends at {position}, perhaps inside its time. It may still be being written. "
                    "If it is not, end that line.",
                    "truncated",
                )
            if metric == GPU_NAME and device and not result:
                gpu = value.figures[0]
            if not (result and result.take(metric, value)) and metric in DURATIONS:
                result = KernelReport(position, metrics={metric: value})  # its heading is lost
                yield result
        previous = line


def _heading(position: str, line: str) -> KernelReport | None:
    for pattern in _HEADINGS if _HEADING_WORD.search(line) else ():
        if found := pattern.search(line):
            stated = {name: text for name, text in found.groupdict().items() if text}
            return KernelReport(position, line[: found.start()].strip(), metrics={}, **stated)
    return None


def _value(position: str, line: re.Match[str], result: KernelReport | None) -> MetricText | None:
    metric, rest = line[1].lower(), line[2]
    if metric not in DURATIONS:
        return MetricText(position, "", [rest])
    if (found := _DURATION.fullmatch(rest)) is None:
        return None
    figures = [found["figures"]]
    if result and result.invocations:
        # Some locales group digits with a space.
        figures = words if len(words := figures[0].split()) == 3 else re.split(r"\s{2,}", figures[0])
    return MetricText(position, found["unit"] or "", figures)
