"""Changed inputs and weights, on which a kernel that does all of its work is still right.

A variant changes every value of a tensor. Outliers change only a few, so a kernel that peeks misses them.
Zeros stay zero and symmetric matrices stay symmetric, since a problem may promise either. Tensors of whole
numbers are never changed: they are indices, masks or labels, whose valid range is unknown.
"""

import secrets
from collections.abc import Callable, Collection
from math import ceil
from typing import Any, Literal, NamedTuple

import torch

from pipeline.gpu.device.modules import Problem
from pipeline.gpu.device.tensors import spread_sample

# Huge outliers add up to this share of (number of values × largest value), by the dtype's width in bits. That
# is tens to hundreds of tolerances, so they show even in the tensor's mean.
_HUGE_SHARE = {16: 1, 32: 1 / 16}
# Room for a sum of a few outliers, below the dtype's largest number.
_HEADROOM = 4
_SCATTERED = 64
_VALUES_PER_SCATTERED = 1024
# Wide enough to hold a pooling window.
_BAR_WIDTH = 8
_BARS_PER_AXIS = 16

Places = tuple[torch.Tensor | slice, ...]

OTHER_WEIGHTS = "other_weights"

# Large enough to saturate the usual activations, and small enough not to overflow an fp32 `exp`.
_LARGER = 8
_SMALLER = 16
_SIGNED_MEAN = 0.02
_WEIGHT_SPREAD = 0.25
# The 13 bits of an fp32 value that fp16 and TF32 lack. bf16 lacks them too.
_LOW_BITS = 0x1FFF

# The value that fills a parameter, and its number of elements.
Filling = tuple[int, int]


class Outliers(NamedTuple):
    """A recipe for a few extreme values in one input, which both processes follow to get the same tensor.

    The layout is one `single` value at random, one value at the tensor's `corner`, about 64 `scattered`
    values, or a thin `bar` along the whole of `axis`. `mirrored` moves a value to the opposite position on
    every axis, so the corner is the first element, or the last if mirrored.
    """

    input: int
    layout: Literal["single", "corner", "scattered", "bar"]
    sign: int
    huge: bool
    seed: int
    mirrored: bool = False
    axis: int = 0

    def description(self) -> str:
        what = {
            "single": "one {} value in",
            "corner": "one {} value at the end of" if self.mirrored else "one {} value at the start of",
            "scattered": "a few {} values in",
            "bar": "a strip of {} values in",
        }
        kind = f"{'huge' if self.huge else 'large'} {'positive' if self.sign > 0 else 'negative'}"
        return f"{what[self.layout].format(kind)} input {self.input + 1}"

    def put(self, original: torch.Tensor, background: torch.Tensor) -> torch.Tensor:
        """A copy of `background` with outliers, sized for `original` and keeping its zeros and symmetry."""
        peak = float(spread_sample(original).abs().max())
        count, size = self._count_and_size(original, peak)
        places = self._bar(original) if self.layout == "bar" else self._points(original, count)
        old = original[places].double()
        # Each outlier is scaled by the value that it replaces, so that no two tie for a maximum.
        new = (self.sign * size / 2 * (1 + (old.abs() / peak).clamp(max=1))).masked_fill(old == 0, 0)
        changed = background.clone()
        changed[places] = new.to(changed.dtype)
        if _is_symmetric(original):
            changed.mT[places] = new.to(changed.dtype)
        return changed

    def _count_and_size(self, tensor: torch.Tensor, peak: float) -> tuple[int, float]:
        limits = torch.finfo(tensor.dtype)
        largest = limits.max / _HEADROOM
        total = self.huge * tensor.numel() * peak * _HUGE_SHARE[limits.bits]
        count = 1
        if self.layout == "scattered":
            # fp16 has no huge numbers, so it takes more of them.
            wanted = max(_SCATTERED, ceil(total / largest))
            count = max(min(wanted, tensor.numel() // _VALUES_PER_SCATTERED), 1)
        return count, min(max(total / count, _LARGER * peak), largest)

    def _points(self, tensor: torch.Tensor, count: int) -> Places:
        """The indices of `count` nonzero elements. Extra ones are drawn to replace any that hit a zero."""
        if self.layout == "corner":
            flat = torch.arange(min(count + _SCATTERED, tensor.numel()))
        else:
            generator = torch.Generator().manual_seed(self.seed)
            flat = torch.randint(tensor.numel(), (count + _SCATTERED,), generator=generator)
        if self.mirrored:
            flat = tensor.numel() - 1 - flat
        places: list[torch.Tensor] = []
        for length in reversed(tensor.shape):
            places.insert(0, (flat % length).to(tensor.device))
            flat = flat // length
        chosen = tensor[tuple(places)].nonzero().flatten()[:count]
        return tuple(indices[chosen] for indices in places)

    def _bar(self, tensor: torch.Tensor) -> Places:
        generator = torch.Generator().manual_seed(self.seed)
        places = []
        for axis, length in enumerate(tensor.shape):
            width = length if axis == self.axis else min(ceil(length / _BARS_PER_AXIS), _BAR_WIDTH)
            start = int(torch.randint(length - width + 1, (), generator=generator))
            places.append(slice(start, start + width))
        return tuple(places)


def _is_symmetric(tensor: torch.Tensor) -> bool:
    return tensor.dim() > 1 and tensor.shape[-1] == tensor.shape[-2] and torch.equal(tensor, tensor.mT)


class Variant(NamedTuple):
    description: str
    change: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # takes a tensor and a sample of it


def _signed(tensor: torch.Tensor, sample: torch.Tensor) -> torch.Tensor:
    """Centre the values just above 0. At exactly 0, their sum would be only rounding error."""
    spread = float(sample.std())
    if not spread > 0:
        return -tensor
    return (tensor - (float(sample.mean()) - _SIGNED_MEAN * spread)).mul_(_size(sample) / spread)


def _uneven(tensor: torch.Tensor, sample: torch.Tensor) -> torch.Tensor:
    """Shift the mean, and scale each index of each axis differently. Positive values stay positive."""
    tensor = tensor + _size(sample) / 2
    for axis, length in enumerate(tensor.shape):
        jitter = torch.rand(length, generator=torch.Generator().manual_seed(length))
        weights = (torch.linspace(0.5, 1.5, length) * (0.25 + 1.5 * jitter)) ** (tensor.dim() ** -0.5)
        tensor.movedim(axis, -1).mul_(weights.to(tensor))
    return tensor


def _size(sample: torch.Tensor) -> float:
    return float(sample.square().mean().sqrt())


VARIANTS = {
    "signed": Variant("inputs of both signs", _signed),
    "uneven": Variant("inputs whose parts differ", _uneven),
    "negative": Variant("negative inputs", lambda tensor, _: tensor.abs().mul_(-_LARGER)),
    "large": Variant(f"inputs {_LARGER} times as large", lambda tensor, _: tensor * _LARGER),
    "small": Variant(f"inputs {_SMALLER} times as small", lambda tensor, _: tensor / _SMALLER),
}


class Draw(NamedTuple):
    """A recipe for one set of inputs, which the judge and the candidate's process each follow.

    `low_bits` replaces the last 13 bits of each fp32 value, which changes it by under 0.1%.
    """

    seed: int
    variant: str | None = None
    outliers: Outliers | None = None
    low_bits: int | None = None

    def inputs(self, problem: Problem) -> list[Any]:
        return [self._changed(index, value) for index, value in enumerate(problem.inputs(self.seed))]

    def _changed(self, index: int, value: Any) -> Any:
        outliers = self.outliers if self.outliers and self.outliers.input == index else None
        if not (self.variant or outliers or self.low_bits) or not can_vary(value):
            return value
        changed = value
        if self.variant:
            sample = spread_sample(value)
            changed = VARIANTS[self.variant].change(value, sample[sample != 0]).masked_fill_(value == 0, 0)
        if self.low_bits and value.dtype == torch.float32:
            bits = (changed.view(torch.int32) & ~_LOW_BITS).bitwise_or_(self.low_bits)
            changed = bits.view(torch.float32).masked_fill_(value == 0, 0)
        return outliers.put(value, changed) if outliers else changed


def fresh_draw(variant: str | None = None) -> Draw:
    """Inputs from a seed that a candidate cannot predict."""
    return Draw(secrets.randbits(31), variant)


def can_vary(value: Any) -> bool:
    """Whether this is a float tensor with fractional values."""
    if not isinstance(value, torch.Tensor) or not value.is_floating_point() or value.numel() < 2:
        return False
    sample = spread_sample(value)
    return not torch.equal(sample, sample.round())


class FilledParameters:
    """The parameters of a model that start as all ones or all zeros under any seed, such as LayerNorm's."""

    def __init__(self, model: Any) -> None:
        self._parameters = [
            ((value, parameter.numel()), parameter)
            for parameter in model.parameters()
            for value in (0, 1)
            if parameter.numel() > 1 and parameter.is_floating_point() and bool((parameter == value).all())
        ]
        self.fillings = [filling for filling, _ in self._parameters]

    def redraw(self, chosen: Collection[Filling], seed: int, everywhere: bool) -> None:
        """Give the chosen parameters random values, or unless `everywhere`, add 1 to one value of each.

        The values do not depend on a parameter's name, because a candidate may use other names.
        """
        for filling, parameter in self._parameters:
            if filling in chosen:
                value, count = filling
                noise = torch.randn(count, generator=torch.Generator().manual_seed(seed + value))
                change = _WEIGHT_SPREAD * noise if everywhere else (noise == noise.max()).float()
                parameter.copy_((value + change).view(parameter.shape))
