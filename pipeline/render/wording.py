"""Formats numbers and names for people to read."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from os.path import commonprefix

MAKER = "^(NVIDIA|AMD) (GeForce |Instinct )?"

_NAMES_SHOWN = 3
_CHOICES_SHOWN = 30
_LONGEST_NAME = 68
_UNITS = {
    unit.lower(): unit for unit in ("GFLOPS", "TFLOPS", "TOPS", "KB", "MB", "GB", "KiB", "MiB", "GiB")
} | {f"{unit.lower()}_per_s": f"{unit}/s" for unit in ("GB", "GiB", "TB")}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(ns: float | None) -> str:
    """A time to three significant digits, such as `2.66 ms`."""
    if ns is None:
        return ""
    unit, scale = time_unit(rounded := float(f"{ns:.3g}"))
    return f"{three_digits(rounded / scale)} {unit}"


def time_unit(ns: float) -> tuple[str, float]:
    """The unit that suits this time, and the nanoseconds in it."""
    return next(
        ((name, scale) for name, scale in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)) if ns >= scale), ("ns", 1)
    )


def figure(value: float, unit: str) -> str:
    """A time, a rate or a size, with its unit as people write it."""
    if unit == "ns":
        return duration(value)
    if unit == "bytes" and value >= 2**20:
        value, unit = value / 2**20, "mib"
    return f"{three_digits(value)} {unit_name(unit)}"


def unit_name(unit: str) -> str:
    return _UNITS.get(unit) or unit.replace("_per_", "/")


def three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 999.5 else f"{value:#.3g}".removesuffix(".")


def ratio(value: float) -> str:
    """Formats a speed-up. Near 1 it gets a fourth digit, so that 1.004 does not read as 1.00."""
    return f"{value:.3f}" if 0.1 <= value < 2 else three_digits(value)


def printable(text: str) -> str:
    """Escapes control characters, so that the text is one line and cannot control a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def capitalised(text: str) -> str:
    """Capitalises a message, for use as a sentence without `error:` or `warning:` before it.

    One that starts with a path or a name, as `results: ...` and `my_run has ...` do, stays as it is.
    """
    starts_with_a_word = re.match(r"[a-z]+('s)?(,? |$)|unverified:", text)
    return text[:1].upper() + text[1:] if starts_with_a_word else text


def without_maker(gpu: str) -> str:
    return re.sub(MAKER, "", gpu)


def short_commit(commit: str) -> str:
    is_hash = len(commit) > 12 and set(commit) <= set("0123456789abcdef")
    return commit[:10] if is_hash else commit


def shortened(names: Sequence[str], length: int = _LONGEST_NAME) -> list[str]:
    """Cuts the middle out of long names. Names that would then be equal keep the part where they differ."""
    half, quarter = length // 2, length // 4
    short = {name: name if len(name) <= length else f"{name[: half - 1]}…{name[-half:]}" for name in names}
    alike = defaultdict(list)
    for name, cut in short.items():
        alike[cut].append(name)
    for group in (group for group in alike.values() if len(group) > 1):
        start = max(len(commonprefix(group)) - quarter // 2, quarter)  # noqa: RUF071 (these are no paths)
        cuts = [f"{name[:quarter]}…{name[start : start + half]}…{name[-quarter:]}" for name in group]
        short |= zip(group, cuts if len(set(cuts)) == len(group) else group, strict=True)
    return [short[name] for name in names]


def some(names: Sequence[str], total: int | None = None) -> str:
    """The first few names, and how many more there are."""
    more = (total or len(names)) - _NAMES_SHOWN
    return ", ".join(shortened(names[:_NAMES_SHOWN])) + (f" and {more:,} more" if more > 0 else "")


def choices(names: Iterable[object], near: str = "") -> str:
    """Lists names for an error message. If there are many, it lists those most like `near`."""
    listed = sorted({str(name) for name in names if name not in (None, "")})
    if len(listed) <= _CHOICES_SHOWN:
        return ", ".join(listed) or "none"
    nearest = get_close_matches(near, listed, _CHOICES_SHOWN, cutoff=0) if near else listed[:_CHOICES_SHOWN]
    return f"{', '.join(nearest)} and {len(listed) - _CHOICES_SHOWN:,} more"
