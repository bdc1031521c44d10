"""Units of time and of rates, and the standard unit of each metric."""

import re
from enum import StrEnum
from math import floor


class Unit(StrEnum):
    NS = "ns"
    US = "us"
    MS = "ms"
    S = "s"

    @classmethod
    def parse(cls, text: str) -> "Unit | None":
        """The unit that `text` spells, in any usual way."""
        return _SPELLINGS.get(text.strip().lower().removesuffix("."))

    @property
    def scale(self) -> float:
        """Its length in nanoseconds."""
        return _SCALES[self]

    def to_ns(self, value: float) -> int:
        """The value in whole nanoseconds. Halves are rounded up, unlike in Python's `round`."""
        return floor(value * _SCALES[self] + 0.5)


_SCALES = {Unit.NS: 1.0, Unit.US: 1e3, Unit.MS: 1e6, Unit.S: 1e9}


_SPELLINGS = {
    spelling: unit
    for unit, spellings in {
        Unit.NS: "ns nsec nsecs nanos nanosecond nanoseconds",
        Unit.US: "us µs μs usec usecs µsec μsec micros microsecond microseconds",
        Unit.MS: "ms msec msecs millis millisecond milliseconds",
        Unit.S: "s sec secs second seconds",
    }.items()
    for spelling in spellings.split()
}


class Rate(StrEnum):
    GFLOPS = "gflops"
    TFLOPS = "tflops"
    TOPS = "tops"
    GB_PER_S = "gb_per_s"
    GIB_PER_S = "gib_per_s"
    TB_PER_S = "tb_per_s"

    @classmethod
    def parse(cls, text: str) -> "Rate | None":
        """The rate that `text` spells, such as `TFLOPS`, `TFLOP/s`, `GB/s`, `gb_s` or `GBps`."""
        stem = re.fullmatch(r"([gt]flop|top|gi?b|tb)(s|ps|s?(?:/|_per_|_)s(?:ec)?)", text.strip().lower())
        if stem is None:
            return None
        return cls(f"{stem[1]}_per_s" if stem[1].endswith("b") else f"{stem[1]}s")

    @property
    def metric(self) -> str:
        return "bandwidth" if self.endswith("_per_s") else "throughput"


_BYTES = {"bytes": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12}
_BYTES |= {"kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40}
# By standard unit, how many of it each other unit is.
_CONVERSIONS: dict[str, dict[str, float]] = {
    "ns": {unit.value: unit.to_ns(1) for unit in Unit},
    "bytes": _BYTES,
    "gb_per_s": {f"{name}_per_s": size / 1e9 for name, size in _BYTES.items()},
    # An integer operation counts as one floating-point operation does.
    "tflops": {"flops": 1e-12, "gflops": 1e-3, "tflops": 1, "gops": 1e-3, "tops": 1},
    "watts": {"w": 1, "watts": 1},
    "mhz": {"mhz": 1, "ghz": 1e3},
}
_BY_METRIC = {"latency": "ns", "bandwidth": "gb_per_s", "throughput": "tflops", "peak_memory": "bytes"}


def standard_of(metric: str, unit: str) -> tuple[str, float] | None:
    """The metric's unit, and how many of it `unit` is. None if `unit` is of another kind."""
    unit = re.sub(r"_per_sec(ond)?$", "_per_s", unit)
    standard = next((name for name, scales in _CONVERSIONS.items() if unit in scales), unit)
    if standard != _BY_METRIC.get(metric, standard):
        return None
    return standard, _CONVERSIONS.get(standard, {}).get(unit, 1)
