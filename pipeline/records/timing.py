"""A run's timing as its source states it. `nanoseconds.py` checks and converts it."""

from collections.abc import Sequence
from math import fsum, inf, isnan, sqrt
from typing import Any

from msgspec import Struct

from pipeline.records.units import Unit

LONGEST_NS = 2**53 - 1
# Three-digit rounding moves a figure by up to 0.5%, so two figures can cross by 1%.
ROUNDING = 1.01


class BadEntry(ValueError):
    """One entry cannot be used. `reason` is its code in the `rejects` table."""

    def __init__(self, message: str, reason: str = "malformed_entry") -> None:
        super().__init__(message)
        self.reason = reason


class Timing(Struct, gc=False):
    """Times in `unit`. Make one with `summarised` or `sampled`."""

    unit: Unit
    mean: float | None = None
    median: float | None = None
    minimum: float | None = None
    maximum: float | None = None
    std: float | None = None
    samples: float | None = None
    statistic: str | None = None  # which is the headline: by default the mean, or else the median
    p05: float | None = None
    p95: float | None = None
    interval: Sequence[int] | None = None  # of a published run, whose interval is never worked out
    samples_digest: str | None = None  # of the blob that holds the samples, where they are kept
    each: Sequence[int] | None = None  # every sample in nanoseconds, in the source's order


def summarised(
    unit: Unit,
    *,
    mean: Any = None,
    median: Any = None,
    minimum: Any = None,
    maximum: Any = None,
    std: Any = None,
    samples: Any = None,
    statistic: str | None = None,
) -> Timing:
    """A timing from a source's own summary. Raises BadEntry for a value that is not a number.

    The builder rejects impossible numbers, and works out the interval of a mean with a deviation and a count.
    """
    if samples is not None and type(samples) not in (int, float):
        raise BadEntry(f"the number of samples is {samples!r:.40}", "impossible_value")
    return Timing(
        unit,
        mean if type(mean) is float else _number("mean", mean),
        median if median is None else _number("median", median),
        minimum if type(minimum) is float else _number("minimum", minimum),
        maximum if type(maximum) is float else _number("maximum", maximum),
        std if type(std) is float else _number("deviation", std),
        _number("number of samples", samples),
        statistic,
    )


def sampled(unit: Unit, values: Sequence[Any], statistic: str = "mean") -> Timing:
    """A timing derived from every sample. Raises BadEntry."""
    if not values:
        raise BadEntry("it has no samples", "no_measurement")
    if not set(map(type, values)) <= {float} or isnan(sum(values)):
        for value in values:
            checked_ns(unit, value, "sample")
    ordered, count, scale = sorted(values), len(values), unit.scale
    for value in (ordered[0], ordered[-1]):
        checked_ns(unit, value, "sample")
    mean = fsum(ordered) / count
    return Timing(
        unit,
        mean,
        (ordered[(count - 1) // 2] + ordered[count // 2]) / 2,
        float(ordered[0]),
        float(ordered[-1]),
        sqrt(fsum([(value - mean) ** 2 for value in ordered]) / (count - 1)) if count > 1 else None,
        float(count),
        statistic,
        _percentile(ordered, 0.05),
        _percentile(ordered, 0.95),
        each=[int(value * scale + 0.5) for value in values],
    )


def checked_ns(unit: Unit, value: Any, name: str = "mean") -> int:
    """One time in nanoseconds, for a reader that needs it at once. Raises BadEntry."""
    if (number := _number(name, value)) is None:
        raise BadEntry(f"it has no {name} time", "no_measurement")
    if not 0 <= number <= LONGEST_NS / unit.scale:
        raise BadEntry(no_duration(name, value), "impossible_value")
    if not (nanoseconds := unit.to_ns(number)):
        raise BadEntry(under_a_nanosecond(name, value), "impossible_value")
    return nanoseconds


def no_duration(name: str, value: object) -> str:
    return f"the {name} is {value!s:.40}, which is no duration"


def under_a_nanosecond(name: str, value: object) -> str:
    return f"the {name} is {value}, which is under a nanosecond"


def _percentile(ordered: Sequence[float], share: float) -> float:
    below, fraction = divmod(share * (len(ordered) - 1), 1)
    low, high = ordered[int(below)], ordered[min(int(below) + 1, len(ordered) - 1)]
    return low + (high - low) * fraction


def _number(name: str, value: Any) -> float | None:
    if type(value) is int:
        return float(value) if value.bit_length() < 1000 else inf
    if value is None or type(value) is float:
        return value
    raise BadEntry(f"the {name} is {value!r:.40}, which is no number")
