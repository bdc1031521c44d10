"""What is known of a GPU, from the name that its driver gives it. The facts are in hardware.toml."""

import re
import tomllib
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

UNKNOWN = "unknown"

# Words that a name may have or lack and still mean the same GPU. "Quadro" is not one:
# the Quadro RTX 6000 is not the card that people now call RTX 6000.
_BRANDS = re.compile(r"\b(nvidia|geforce|tesla|amd|radeon|instinct)\b|\((r|tm)\)")
_VENDOR_WORDS = {
    "nvidia": re.compile(r"\b(nvidia|geforce|tesla|quadro|titan|[gr]tx[0-9]*)\b"),
    "amd": re.compile(r"\b(amd|radeon|instinct)\b"),
    "intel": re.compile(r"\bintel\b"),
    "apple": re.compile(r"\bapple\b"),
    "moore_threads": re.compile(r"\b(mtt|moore threads)\b"),
}
# The model key of a MIG slice, such as "MIG 3g.40gb", "MIG 1g.10gb+me" or "MIG 1c.3g.40gb".
_MIG = re.compile(r"(?P<card>.+)mig(\dc\.)?(?P<slices>[1-7])g\.(?P<gb>[1-9]\d{0,2})gb[+.a-z]*")


@dataclass(frozen=True)
class Hardware:
    """One GPU model. `known` says whether the table has it; `memory_bandwidth` is in bytes a second.

    A MIG slice is not `known`, but has its share of the figures of the GPU that it is a `slice_of`.
    """

    vendor: str
    product: str
    form_factor: str | None
    architecture: str
    known: bool
    memory_bandwidth: int | None = None
    l2_bytes: int | None = None
    slice_of: "Hardware | None" = None
    compute_share: float = 1


@lru_cache(maxsize=4096)
def lookup(name: str) -> Hardware:
    """The GPU of this name, however it is spelled. One that the table lacks keeps the name as its product."""
    vendor = _vendor_shown(name)
    found = _table().get(model_key(name))
    if found and vendor in (found.vendor, UNKNOWN):
        return found
    unlisted = Hardware(vendor, name, form_factor=None, architecture=UNKNOWN, known=False)
    profile = _MIG.fullmatch(model_key(name))
    if profile and vendor in ("nvidia", UNKNOWN):
        return _with_mig_share(unlisted, profile["card"], int(profile["slices"]), int(profile["gb"]))
    return unlisted


def same_gpu(a: str, b: str) -> bool:
    """Whether two names differ only in spelling. Variants of a product, such as PCIe and SXM, differ."""
    vendors = {lookup(a).vendor, lookup(b).vendor} - {UNKNOWN}
    return len(vendors) <= 1 and model_key(a) == model_key(b)


@lru_cache(maxsize=256)
def driver_name(product: str, form_factor: str | None) -> str | None:
    """The name that the driver gives the listed GPU with this product and form factor."""
    wanted = product, form_factor
    return next((name for name, gpu in listed().items() if (gpu.product, gpu.form_factor) == wanted), None)


def _with_mig_share(gpu: Hardware, card_key: str, slices: int, gb: int) -> Hardware:
    """The GPU with a MIG slice's share of its card's figures. The fields that digests cover do not change."""
    mig = _mig_layouts().get(card_key)
    if mig is None or slices > mig["slices"]:
        return gpu
    card = _table()[card_key]
    memory_slices = 8 if mig["slices"] == 7 else mig["slices"]
    memory_share = min(1, max(slices, round(gb / mig["gb"])) / memory_slices)
    return replace(
        gpu,
        memory_bandwidth=card.memory_bandwidth and round(card.memory_bandwidth * memory_share),
        l2_bytes=card.l2_bytes and round(card.l2_bytes * memory_share),
        slice_of=card,
        # A profile with extra memory may have extra SMs: 3g on an H100 has 60 of 132, more than 3/7.
        compute_share=max(slices / mig["slices"], memory_share),
    )


def _words(name: str) -> str:
    return name.casefold().replace("_", " ")


def model_key(name: str) -> str:
    return re.sub(r"[\s-]", "", _BRANDS.sub("", _words(name)))


def _vendor_shown(name: str) -> str:
    return next((vendor for vendor, words in _VENDOR_WORDS.items() if words.search(_words(name))), UNKNOWN)


@cache
def _table() -> dict[str, Hardware]:
    return {model_key(name): gpu for name, gpu in listed().items()}


@cache
def _mig_layouts() -> dict[str, dict[str, int]]:
    return {
        model_key(name): row["mig"]
        for rows in _vendors()["nvidia"].values()
        for name, row in rows.items()
        if "mig" in row
    }


@cache
def _vendors() -> dict[str, Any]:
    return tomllib.loads(files("pipeline.records").joinpath("hardware.toml").read_text(encoding="utf-8"))


@cache
def listed() -> dict[str, Hardware]:
    """Every GPU of the table, by the name that its driver gives it."""
    return {
        name: Hardware(
            vendor=vendor,
            product=row.get("product", name),
            form_factor=row.get("form_factor"),
            architecture=architecture,
            known=True,
            memory_bandwidth=_scaled(row.get("bandwidth_gb_s"), 10**9),
            l2_bytes=_scaled(row.get("l2_mib"), 2**20),
        )
        for vendor, architectures in _vendors().items()
        for architecture, rows in architectures.items()
        for name, row in rows.items()
    }


def _scaled(figure: float | None, unit: int) -> int | None:
    return None if figure is None else round(figure * unit)
