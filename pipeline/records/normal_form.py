"""From JSON text to the form of a manifest that is hashed."""

import copy
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from pipeline.records.location import located, quote

MAX_DEPTH = 64
_MAX_NS = 2**53 - 1
_DURATION = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?(ns|us|µs|ms|s)")
_NS_PER_UNIT = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9}
_SURROGATE = re.compile("[\ud800-\udfff]")

_Path = tuple[str | int, ...]


def normalise(manifest: dict[str, Any]) -> dict[str, Any]:
    """A copy with durations in whole nanoseconds, and the `support` lists sorted and deduplicated.

    Raises ValueError, with the place, for a duration that has no such form. Other faults are left as they
    are, for validation to report.
    """
    result = copy.deepcopy(manifest)
    match result:
        case {"kind": "BenchmarkRun", "spec": {"timing": {"latencyNs": dict(latency)}}}:
            for statistic, value in latency.items():
                latency[statistic] = _in_ns(value, ("spec", "timing", "latencyNs", statistic))
        case {"kind": "BenchmarkProtocol", "spec": {"measurement": {"warmupDuration": value} as measurement}}:
            measurement["warmupDuration"] = _in_ns(value, ("spec", "measurement", "warmupDuration"))
        case {"kind": "ImplementationRevision", "spec": {"support": dict(support)}}:
            for name, items in support.items():
                if isinstance(items, list) and all(isinstance(item, str) for item in items):
                    support[name] = sorted(set(items), key=_utf16_units)
    return result


def _utf16_units(text: str) -> bytes:
    return text.encode("utf-16-be", "surrogatepass")


def _in_ns(value: Any, path: _Path) -> Any:
    if isinstance(value, list):
        return [_in_ns(item, (*path, index)) for index, item in enumerate(value)]
    if not isinstance(value, str):
        return value
    try:
        return _parse_duration(value)
    except ValueError as error:
        raise ValueError(located(path, f"{quote(value)} {error}")) from None


def _parse_duration(text: str) -> int:
    match = _DURATION.fullmatch(text)
    if not match:
        raise ValueError("is not a duration. Write a number and ns, us, ms or s, as in '0.008 ms'")
    number, scale = match[1], _NS_PER_UNIT[match[2]]
    in_doubles = float(number) * scale
    if in_doubles > _MAX_NS:
        raise ValueError("is more than 2^53 - 1 nanoseconds")
    ns = round(in_doubles)
    if Decimal(number) != Decimal(ns) / scale:
        raise ValueError("is not a whole number of nanoseconds")
    if in_doubles != ns:
        raise ValueError(f"is refused by KernelIndex, which converts it in floating point. Write {ns}")
    return ns


@dataclass(frozen=True)
class _RepeatedKey:
    """Stands in for an object that repeats a key, so that `json_faults` can later say where it is."""

    key: str


def parse_strict(text: str) -> Any:
    """Parse JSON, refusing what could not be hashed as it was written.

    Raises ValueError, with the place, for bad syntax, a repeated key, NaN or infinity, half of a surrogate
    pair, or nesting deeper than `MAX_DEPTH`.
    """
    try:
        document = json.loads(text.removeprefix("\ufeff"), object_pairs_hook=_object, parse_int=_integer)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno}, column {error.colno}: not JSON ({error.msg})") from None
    except RecursionError:
        raise ValueError(f"nested more than {MAX_DEPTH} deep") from None
    for fault in json_faults(document):
        raise ValueError(fault)
    return document


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any] | _RepeatedKey:
    members = dict(pairs)
    if len(members) == len(pairs):
        return members
    return _RepeatedKey(Counter(key for key, _ in pairs).most_common(1)[0][0])


def _integer(digits: str) -> int | float:
    """Parses an integer. One too long for a double becomes infinity, which is then refused."""
    return int(digits) if len(digits) < 309 else float(digits)


def json_faults(value: Any, path: _Path = ()) -> Iterator[str]:
    """Each place at which a parsed document holds what `parse_strict` refuses."""
    if isinstance(value, str):
        if not value.isascii() and _SURROGATE.search(value):
            yield located(path, "the text holds half of a surrogate pair")
    elif isinstance(value, float):
        if not math.isfinite(value):
            yield located(path, f"{quote(value)} is not a number that JSON allows")
    elif isinstance(value, _RepeatedKey):
        yield located((*path, value.key), "the key is repeated. Keep one")
    elif isinstance(value, dict | list):
        if len(path) >= MAX_DEPTH:
            yield located(path[:4], f"nested more than {MAX_DEPTH} deep")
            return
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            place = (*path, key)
            yield from json_faults(key, place)
            yield from json_faults(item, place)
