"""One kernel's part of a Nsight Compute report, as text, and the launch that it describes."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from math import isnan
from typing import NamedTuple

from pipeline.readers.parsing.numbers import Numbers
from pipeline.readers.profiles.launches import Kernel, Launch, shape
from pipeline.records.context import Context
from pipeline.records.observation import instant
from pipeline.records.timing import BadEntry, checked_ns, summarised
from pipeline.records.units import Unit

# Names for the same duration, the likeliest first. The timer has one instance, so its sum is its average.
DURATIONS = (
    "gpu__time_duration.sum",
    "duration",
    *(f"gpu__time_duration.{n}" for n in ("avg", "max", "min")),
)
GPU_NAME = "device__attribute_display_name"
_GRID = ("grid size", "launch__grid_size")
_BLOCK = ("block size", "launch__block_size")
METRICS = (*DURATIONS, GPU_NAME, *_GRID, *_BLOCK)  # those that are read, in lower case

_UNITS = {"nsecond": Unit.NS, "usecond": Unit.US, "msecond": Unit.MS}
# Nanoseconds are printed with 0, 2 or 6 decimals, so a last group of three digits is a thousands group.
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[.,' \u2019\u202f]\d{2,3})*[.,' \u2019\u202f]\d{3}")
_TWO_DECIMALS = re.compile(r".*[.,]\d\d")


class MetricText(NamedTuple):
    position: str
    unit: str
    figures: Sequence[str]  # one, or in a summary the minimum, maximum and average

    @property
    def time_unit(self) -> Unit | None:
        return _UNITS.get(self.unit.lower()) or Unit.parse(self.unit)

    def is_grouped_ns(self, figure: str) -> bool:
        return self.time_unit is Unit.NS and _GROUPED.fullmatch(figure) is not None


@dataclass
class KernelReport:
    """One kernel's part of the report, still as text. A field is empty if the report leaves it out."""

    position: str
    name: str = ""
    grid: str = ""
    block: str = ""
    device: str = ""
    process: str = ""
    gpu: str = ""
    time: str = ""
    invocations: str = ""  # only a summary has them
    damage: str = ""  # why it cannot be used
    metrics: dict[str, MetricText] = field(default_factory=dict)

    @property
    def duration(self) -> MetricText | None:
        return next((self.metrics[name] for name in DURATIONS if name in self.metrics), None)

    def take(self, metric: str, value: MetricText) -> bool:
        """Store a metric. Returns False for a second, different duration, which belongs to another launch."""
        held = self.metrics.setdefault(metric, value)
        return metric not in DURATIONS or (held.unit, held.figures) == (value.unit, value.figures)

    def launch(self, numbers: Numbers, context: Context) -> Launch:
        """Parse the report into a launch. Raises BadEntry."""
        if self.damage or not self.name:
            raise BadEntry(self.damage or "nothing names the kernel that this time belongs to")
        if (duration := self.duration) is None:
            raise BadEntry("the launch has no Duration", "no_measurement")
        if duration.unit and duration.time_unit is None:
            raise BadEntry(f"its duration is in {duration.unit!r:.40}, which is no unit of time")
        unit = duration.time_unit or context.require_unit("its duration has no unit.")
        if len(duration.figures) != (3 if self.invocations else 1):
            raise BadEntry(f"its duration is {' '.join(duration.figures)!r:.60}, which is not one time")
        *extremes, mean = (_number(duration, figure, numbers) for figure in duration.figures)
        low, high = extremes or (None, None)
        count = int(re.sub(r"[.,' ]", "", self.invocations)) if self.invocations else None
        ns = checked_ns(unit, mean)
        printed = duration.figures[-1]
        digits = len(re.sub(r"\D", "", printed).lstrip("0")) if _TWO_DECIMALS.fullmatch(printed) else None
        summary = summarised(unit, mean=mean, minimum=low, maximum=high, samples=count) if extremes else None
        return Launch(self.position, self._kernel(), ns, digits, _moment(self.time), summary)

    def _kernel(self) -> Kernel:
        return Kernel(
            self.name,
            _shape(self.grid or self._first(*_GRID)),
            _shape(self.block or self._first(*_BLOCK)),
            gpu=self.gpu or self._first(GPU_NAME) or None,
            device=self.device,
            process=self.process,
        )

    def _first(self, *metrics: str) -> str:
        """The first non-empty cell of these metrics. A summary has text only in its last column."""
        figures = (
            figure for name in metrics if name in self.metrics for figure in self.metrics[name].figures
        )
        return next(filter(None, figures), "")


def _number(duration: MetricText, figure: str, numbers: Numbers) -> float:
    if duration.is_grouped_ns(figure):
        return int(re.sub(r"\D", "", figure))
    number = numbers.parse(figure.removeprefix("(!)"))  # the mark of a metric that could not be collected
    if number is None or isnan(number):
        raise BadEntry(f"the profiler could not time the launch, and wrote {figure!r:.40}", "no_measurement")
    return number


def _shape(text: str) -> str | None:
    """Normalise a grid or block, which is `(128, 2, 1)`, or in an old report only the product."""
    if text.startswith("("):
        return shape(re.findall(r"\d+", text))
    return re.sub(r"[.,](0|00|000000)$|\D", "", text) or None


def _moment(text: str) -> str | None:
    with suppress(ValueError):
        return instant(datetime.strptime(text, "%Y-%b-%d %H:%M:%S"))
    return None
