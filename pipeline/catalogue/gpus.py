"""One name for each GPU, with its bandwidth and peak rates."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any, NamedTuple

from pipeline.catalogue.operations import load
from pipeline.catalogue.types import arithmetic_of
from pipeline.records import hardware
from pipeline.records.hardware import Hardware

_WITHOUT_TF32 = {"sm_70", "sm_75", "gfx908", "gfx90a", "gfx950", hardware.UNKNOWN}

# How far a GPU's highest clock may be above the one that its peak assumes.
# An H100 SXM's peak assumes 1,830 MHz and it reaches 1,980. An H100 NVL's assumes 1,545 and it reaches 1,785.
_DATA_CENTRE_ALLOWANCE = 1.2
# Ada cards may reach 3,105 MHz. The stated boost clock is 2,520 on an RTX 4090 and 2,175 on an RTX 4000.
_RTX_ALLOWANCE = 1.5
# Sources differ on whether an L40 can reach twice its stated rates, as the same chip does in an L40S.
_OWN_ALLOWANCE = {"NVIDIA L40": 2 * _DATA_CENTRE_ALLOWANCE}


class Peak(NamedTuple):
    tflops: float
    source: str


class Gpu(NamedTuple):
    """A GPU's name, and the products that it may mean. Of several, the highest figures apply."""

    name: str
    products: tuple[Hardware, ...]

    @property
    def memory_bandwidth(self) -> float | None:
        return _highest(each.memory_bandwidth for each in self.products)

    @property
    def l2_bytes(self) -> float | None:
        return _highest(each.l2_bytes for each in self.products)

    def peak(self, activation: str | None) -> float | None:
        """The dense TFLOPS that its maker states."""
        return _highest(_rate(each, arithmetic_of(activation)) for each in self.products)

    def limit(self, activation: str | None, other: str | None = None, *, is_kv: bool = False) -> float | None:
        """The TFLOPS that no real matrix product of these types can exceed.

        `other` is the type of the weights, or with `is_kv` that of the KV cache.
        """
        own, second = arithmetic_of(activation), arithmetic_of(other)
        ways = {own}
        if is_kv and second:  # some kernels narrow the query to the type of the cache
            ways.add(second)
        elif own == "bf16" and second != own:  # may be fp16, which a GeForce multiplies twice as fast
            ways.add("fp16")
        if _highest(_limit(each, own) for each in self.products) is None:
            return None
        return _highest(_limit(each, way) for each in self.products for way in ways)

    @property
    def highest_limit(self) -> float | None:
        """The TFLOPS that it cannot exceed in any type."""
        return _highest(_limit(each, way) for each in self.products for way in peaks(each))


@lru_cache(maxsize=4096)
def resolve(name: str) -> Gpu:
    """`H100 SXM` is the NVIDIA H100 80GB HBM3, and `H100` is any H100. An unlisted GPU keeps its name."""
    if known := _aliases().get(hardware.model_key(name)):
        return known
    if not (found := hardware.lookup(name)).known:
        return Gpu(name, (found,))
    is_bare = not found.form_factor and not peaks(found)
    variants = [each for each in listed().values() if is_bare and each.product == found.product]
    return Gpu(hardware.driver_name(found.product, found.form_factor) or name, tuple(variants or [found]))


def matching(wanted: str, names: Iterable[str]) -> list[str]:
    """The `names` that `wanted` matches.

    `H100` matches every H100, and each H100's full name matches `H100`.
    """
    asked, words = resolve(wanted), _words(wanted)
    is_exact = len(asked.products) == 1 and asked.products[0].form_factor

    def fits(name: str) -> bool:
        return may_be_the_same(name, wanted) or (not is_exact and words <= _words(name))

    return list(filter(fits, names))


def peaks(gpu: Hardware) -> dict[str, Peak]:
    """A GPU's peak rate for each kind of arithmetic, from peaks.toml."""
    if gpu.slice_of:
        whole = peaks(gpu.slice_of)
        return {name: Peak(peak.tflops * gpu.compute_share, peak.source) for name, peak in whole.items()}
    return _peaks().get(gpu, {})


@cache
def listed() -> dict[str, Hardware]:
    """Every GPU that is known, by its name."""
    return hardware.listed() | {
        name: Hardware(row["vendor"], name, None, hardware.UNKNOWN, True, row["bandwidth_gb_s"] * 10**9)
        for name, row in _names()["gpus"].items()
    }


def _rate(gpu: Hardware, arithmetic: str | None) -> float | None:
    return peak.tflops if (peak := peaks(gpu).get(arithmetic or "")) else None


def _limit(gpu: Hardware, arithmetic: str | None) -> float | None:
    card = gpu.slice_of or gpu
    if arithmetic in ("fp32", "fp64"):
        # cuBLAS and hipBLASLt can emulate both with many narrow products: above the fp64 peak, below TF32's.
        narrow = "fp16" if "fp16" in peaks(gpu) else "bf16"
        arithmetic = narrow if card.architecture in _WITHOUT_TF32 else "fp32"
    if arithmetic == "int8" and card.architecture == "sm_103":
        arithmetic = "fp8"  # A B300's int8 units are so slow that other types are faster.
    usual = _RTX_ALLOWANCE if "RTX" in card.product else _DATA_CENTRE_ALLOWANCE
    return rate * _OWN_ALLOWANCE.get(card.product, usual) if (rate := _rate(gpu, arithmetic)) else None


def _highest(figures: Iterable[float | None]) -> float | None:
    return max(filter(None, figures), default=None)


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", name.lower()))


@cache
def _names() -> dict[str, Any]:
    return load("gpu_names.toml", dict[str, Any])


@cache
def _aliases() -> dict[str, Gpu]:
    named = _names()["names"] | {name: [name] for name in _names()["gpus"]}
    return {
        hardware.model_key(alias): Gpu(alias if names[1:] else names[0], tuple(listed()[n] for n in names))
        for alias, names in named.items()
    }


@cache
def _peaks() -> dict[Hardware, dict[str, Peak]]:
    table = load("peaks.toml", dict[str, Any])
    return {
        listed()[name]: {
            arithmetic: Peak(rate, source)
            for key, source in table["sources"].items()
            for arithmetic, rate in row.get(key, {}).items()
        }
        for row in table["peaks"]
        for name in row["gpus"]
    }


def may_be_the_same(a: str, b: str) -> bool:
    return hardware.same_gpu(a, b) or not set(resolve(a).products).isdisjoint(resolve(b).products)
