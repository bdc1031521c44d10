"""Types by their short names, with their widths and the arithmetic that they are computed in."""

from functools import cache, lru_cache
from typing import NamedTuple

from msgspec import Struct

from pipeline.catalogue.operations import load
from pipeline.records.context import precision_name


class _Element(Struct, forbid_unknown_fields=True):
    bits: int
    arithmetic: str | None = None
    aliases: list[str] = []


class _Scheme(Struct, forbid_unknown_fields=True):
    activation: str
    weight: str


class _Types(Struct, forbid_unknown_fields=True):
    elements: dict[str, _Element]
    schemes: dict[str, _Scheme]


class Types(NamedTuple):
    """The types of one run. `dtype` may name a quantisation scheme, and the others name element types."""

    dtype: str | None
    activation: str | None
    weight: str | None
    kv: str | None
    output: str | None


@cache
def _file() -> _Types:
    return load("types.toml", _Types)


@lru_cache(maxsize=1024)
def short_name(text: str) -> str:
    """`torch.float8_e4m3fn` is `fp8`. A type that is not listed keeps its name."""
    name = precision_name(text)
    return next((short for short, each in _file().elements.items() if name in each.aliases), name)


def complete(*stated: str | None) -> Types:
    """Gives each type that a run does not state the value that the others imply."""
    dtype, activation, weight, kv, output = (short_name(each) if each else None for each in stated)
    scheme = _file().schemes.get(dtype or "")
    activation = activation or (scheme.activation if scheme else dtype)
    weight = weight or (scheme.weight if scheme else dtype or activation)
    dtype = dtype or (activation if activation == weight else None)
    return Types(dtype, activation, weight, kv or activation, output or activation)


def bytes_of(element: str | None) -> float | None:
    return known.bits / 8 if (known := _file().elements.get(element or "")) else None


def arithmetic_of(element: str | None) -> str | None:
    return (known.arithmetic or element) if (known := _file().elements.get(element or "")) else None
