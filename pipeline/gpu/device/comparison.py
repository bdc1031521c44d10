"""Decides whether an output matches its reference.

An element matches if |output - reference| <= tolerance * (|reference| + scale). `torch.allclose` fixes the
scale at 1, so zeros pass for a wide softmax, whose values are all below the tolerance. Here the scale follows
the size of the reference's values.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf, sqrt
from typing import Any, NamedTuple

import torch

from pipeline.gpu.device.tensors import dtype_name, spread_sample
from pipeline.gpu.failures import RunFailed
from pipeline.gpu.jobs import Json

_TOLERANCE = 1e-4
_HALF_TOLERANCE = 1e-2
_CHUNK = 2**24


class Form(NamedTuple):
    shape: list[int]
    dtype: str


class Distance(NamedTuple):
    """How far one tensor is from its reference."""

    elements: int = 0
    wrong: int = 0
    tolerance: float = 0.0
    largest: float = 0.0  # the largest finite error
    worst: float = 0.0  # the largest error as a multiple of its allowance, so above 1 is wrong
    relative: float = 0.0  # RMS of the errors / RMS of the reference


def leaves(output: Any) -> list[Any]:
    """The values in an output, which may nest them in tuples, lists and mappings."""
    if isinstance(output, Mapping):
        output = [output[key] for key in sorted(output, key=str)]
    if isinstance(output, tuple | list):
        return [leaf for part in output for leaf in leaves(part)]
    return [] if output is None else [output]


def tensors_in(output: Any) -> list[torch.Tensor]:
    return [torch.as_tensor(leaf) for leaf in leaves(output)]


def form_of(tensor: torch.Tensor) -> Form:
    return Form(list(tensor.shape), dtype_name(tensor.dtype))


def require_forms(found: Sequence[Form], expected: Sequence[torch.Tensor]) -> None:
    if not expected:
        raise RunFailed("invalid_reference", "The reference returns nothing to compare with.")
    if len(found) != len(expected):
        raise RunFailed("incorrect_shape", f"Expected {len(expected)} outputs, got {len(found)}.")
    for ours, theirs in zip(found, map(form_of, expected), strict=True):
        if ours.shape != theirs.shape:
            raise RunFailed("incorrect_shape", f"Expected the shape {theirs.shape}, got {ours.shape}.")
        if ours.dtype != theirs.dtype:
            raise RunFailed("incorrect_dtype", f"Expected the dtype {theirs.dtype}, got {ours.dtype}.")


def default_tolerance(dtype: torch.dtype) -> float:
    return _HALF_TOLERANCE if torch.finfo(dtype).bits <= 16 else _TOLERANCE


def distance(found: torch.Tensor, expected: torch.Tensor, tolerance: float | None = None) -> Distance:
    """Compare two tensors of one shape. `expected` may have a wider dtype. Integers must be equal."""
    if not expected.numel():
        return Distance()
    found, expected = _flat(found.to(expected.device)), _flat(expected)
    if not found.is_floating_point():
        wrong = int((found != expected).sum())
        largest = float((found.double() - expected.double()).abs().max()) if wrong else 0.0
        return Distance(found.numel(), wrong, 0.0, largest, float(wrong > 0), sqrt(wrong / found.numel()))
    limits = torch.finfo(found.dtype)
    tolerance = tolerance or default_tolerance(found.dtype)
    # The allowed error is at least the dtype's smallest subnormal number.
    floor = max(tolerance * _scale(expected), limits.tiny * limits.eps)
    parts = []
    for ours, theirs in zip(found.split(_CHUNK), expected.split(_CHUNK), strict=True):
        same = (ours == theirs) | (ours.isnan() & theirs.isnan())
        size = theirs.double().abs().nan_to_num_(0, 0)
        error = (ours.double() - theirs).abs_().nan_to_num_(inf, inf).masked_fill_(same, 0)
        excess = error / (tolerance * size + floor)
        maxima = [error.nan_to_num(0, 0).max(), excess.max()]
        parts.append(torch.stack([*maxima, (excess > 1).sum(), error.dot(error), size.dot(size)]))
    figures = torch.stack(parts)
    largest, worst = figures[:, :2].amax(0).tolist()
    wrong, squared_error, squared_size = figures[:, 2:].sum(0).tolist()
    relative = sqrt(squared_error / (squared_size or found.numel()))
    return Distance(found.numel(), int(wrong), tolerance, largest, worst, relative)


@dataclass
class Comparison:
    """Accumulates the errors of several trials into the `check` field of a result."""

    tolerance: float | None = None
    _trials: int = 0
    _elements: int = 0
    _matched: int = 0
    _largest_error: float = 0.0
    _widest_tolerance: float = 0.0

    def require_match(self, output: Any, reference: Any) -> None:
        found, expected = tensors_in(output), tensors_in(reference)
        require_forms([form_of(tensor) for tensor in found], expected)
        self.require_right([distance(*pair, self.tolerance) for pair in zip(found, expected, strict=True)])

    def require_right(self, distances: list[Distance]) -> None:
        """Add one trial's distances, and raise `RunFailed` if any value is wrong."""
        self._trials += 1
        for each in distances:
            self._elements += each.elements
            self._matched += each.elements - each.wrong
            self._largest_error = max(self._largest_error, each.largest)
            self._widest_tolerance = max(self._widest_tolerance, each.tolerance)
        if message := mismatch(distances):
            raise RunFailed("incorrect_numerical", message, check=self.check())

    def check(self) -> Json:
        return {
            "trials": self._trials,
            "tolerance": self._widest_tolerance,
            "max_absolute_error": self._largest_error,
            "matched_ratio": self._matched / self._elements if self._elements else 1.0,
        }


def mismatch(distances: list[Distance]) -> str | None:
    """A message about the first wrong output, or None if all match."""
    for each in distances:
        if each.wrong:
            return (
                f"{each.wrong:,} of {each.elements:,} values differ from the reference. "
                f"The largest finite error is {each.largest:.3g}."
            )
    return None


def _flat(tensor: torch.Tensor) -> torch.Tensor:
    return (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).flatten()


def _scale(values: torch.Tensor) -> float:
    """The values' root mean square, capped at max(1, median) so that outliers cannot loosen the check."""
    sample = spread_sample(values).abs()
    if not sample.numel():
        raise RunFailed(
            "invalid_reference", "The reference is all NaN or infinity, so any output would match."
        )
    if not sample.any() and not values.any():
        return 1.0  # zeros have no scale of their own, and terms that cancel leave rounding errors
    return min(float(sample.square().mean().sqrt()), max(1.0, float(sample.median())))
