"""The expected outputs of a problem, in two forms.

The baseline is the model's output at the precision that is timed. The exact output is the model's in fp64
where possible. A candidate may be as far from the exact output as the baseline is.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import torch

from pipeline.gpu.device.comparison import Distance, default_tolerance, distance, mismatch, tensors_in
from pipeline.gpu.device.modules import Problem
from pipeline.gpu.device.timing import Timer
from pipeline.gpu.device.variants import Draw
from pipeline.gpu.failures import RunFailed, failing_as

Outputs = list[torch.Tensor]

# A different order of summation explains an error of up to this many times the baseline's.
_MAX_ROUNDING_RATIO = 32
_FP32_STEP = torch.finfo(torch.float32).eps
_TF32_STEP = 2**-10
# The errors of fp16, TF32 and bf16 arithmetic, as multiples of the error from rounding the inputs to TF32.
_COARSE_RANGE = (0.25, 32)
# How many times the baseline's typical and worst errors a candidate may have, as algorithms differ by chance.
_TYPICAL_SLACK = 1.5
_WORST_SLACK = 2
# An output with a larger relative error than this is only noise.
_NOISE_ERROR = 0.1


class Reference:
    def __init__(self, problem: Problem, model: Any, timer: Timer, tolerance: float | None = None) -> None:
        self.problem = problem
        self.model = model
        self.timer = timer
        self.tolerance = tolerance

    @cached_property
    def in_fp64(self) -> Any:
        return copy.deepcopy(self.model).double()


class Expected:
    """The reference's outputs for one draw of inputs. The exact ones are computed on first use."""

    def __init__(self, reference: Reference, draw: Draw) -> None:
        self._reference = reference
        self.draw = draw
        self._timer = reference.timer
        self._tolerance = reference.tolerance
        self._is_random = False
        self._has_float_inputs = False
        self.changed_inputs: set[int] = set()
        self.baseline = self._call(reference.model)

    def is_finite(self) -> bool:
        return all(bool(output.isfinite().all()) for output in self.baseline)

    def is_repeatable(self) -> bool:
        return not mismatch(self._distances(self._call(self._reference.model), self.baseline))

    def is_well_conditioned(self) -> bool:
        """Whether the outputs stay within the tolerance when the inputs move by one fp32 step."""
        nudged = self._without_tf32(_nudged)
        return not mismatch(self._distances(nudged, self._exact))

    def used_tf32(self) -> bool | None:
        """Whether forbidding TF32 changes the outputs. None for a model whose every call differs."""
        if not (change := self._difference(self._without_tf32())):
            return False
        noise = self._difference(self._call(self._reference.model))
        return None if noise > _MAX_ROUNDING_RATIO * _FP32_STEP else change > _WORST_SLACK * noise

    def from_baseline(self, found: Outputs) -> list[Distance]:
        return self._distances(found, self.baseline)

    def relative_error(self, found: Outputs) -> float:
        return max(each.relative for each in self._distances(found, self._exact))

    def rounding_limit(self, index: int) -> float:
        """The largest relative error of this output that fp32 arithmetic in another order explains."""
        return _MAX_ROUNDING_RATIO * max(self._baseline_distances[index].relative, _FP32_STEP)

    def accepts(self, found: Outputs, leeway: float = 1) -> bool:
        """Whether `judge` would find nothing wrong.

        It skips the fp64 call if `found` is near the baseline.
        """
        near = all(is_within(each, leeway) for each in self.from_baseline(found))
        return near or not mismatch(self.judge(found, leeway))

    def judge(self, found: Outputs, leeway: float = 1) -> list[Distance]:
        """Distances from the exact outputs, with `wrong` set to 0 for an output as good as the baseline.

        `leeway` multiplies the tolerance.
        """
        return [
            each._replace(wrong=0) if self._is_excused(index, found[index], each, leeway) else each
            for index, each in enumerate(self._distances(found, self._exact))
        ]

    def lost_precision(self, found: Outputs) -> tuple[float, float] | None:
        """If an output has errors like TF32's and the baseline has not, return both relative errors.

        A long sequential fp32 sum is also far worse than the baseline, so that alone is not enough. The error
        must also be close to that of rounding the inputs to TF32.
        """
        least, most = _COARSE_RANGE
        for index, each in enumerate(self._distances(found, self._exact)):
            far = self.rounding_limit(index)
            if found[index].dtype != torch.float32 or each.relative <= far:
                continue
            coarse = self._tf32_distances[index].relative if self._has_float_inputs else _TF32_STEP / 4
            if coarse > far and least * coarse < each.relative < most * coarse:
                return each.relative, self._baseline_distances[index].relative
        return None

    def _difference(self, outputs: Outputs) -> float:
        if all(map(torch.equal, outputs, self.baseline)):
            return 0
        return max(each.relative for each in self._distances(outputs, self.baseline))

    def _is_excused(self, index: int, output: torch.Tensor, ours: Distance, leeway: float) -> bool:
        if is_within(ours, leeway):
            return True
        theirs = self._baseline_distances[index]
        no_further = (
            theirs.relative < _NOISE_ERROR
            and ours.relative <= leeway * _TYPICAL_SLACK * theirs.relative
            and ours.worst <= leeway * _WORST_SLACK * theirs.worst
        )
        return no_further or is_within(distance(output, self.baseline[index], self._tolerance), leeway)

    @cached_property
    def _exact(self) -> Outputs:
        """The outputs in fp64, or else at the model's own precision without TF32.

        fp64 is skipped if the model fails in it, or draws random numbers, which differ by dtype.
        """
        if not self._is_random:
            with suppress(RunFailed, RuntimeError, TypeError, MemoryError), _tf32_forbidden():
                wide = self._call(self._reference.in_fp64, torch.Tensor.double)
                if [each.shape for each in wide] == [each.shape for each in self.baseline]:
                    return list(map(self._zeros_if_noise, wide, self.baseline))
        return self._without_tf32()

    def _zeros_if_noise(self, exact: torch.Tensor, baseline: torch.Tensor) -> torch.Tensor:
        """Expect zeros for an output that is only rounding error, such as the mean of normalised values."""
        if baseline.is_floating_point() and baseline.numel():
            smallest, largest = map(float, baseline.aminmax())
            tiny = max(-smallest, largest) < default_tolerance(baseline.dtype)
            if tiny and distance(baseline, exact).relative >= _NOISE_ERROR:
                return torch.zeros_like(baseline)
        return exact

    @cached_property
    def _baseline_distances(self) -> list[Distance]:
        return self._distances(self.baseline, self._exact)

    @cached_property
    def _tf32_distances(self) -> list[Distance]:
        return self._distances(self._without_tf32(_rounded_to_tf32), self._exact)

    def _distances(self, found: Outputs, expected: Outputs) -> list[Distance]:
        return [distance(*pair, self._tolerance) for pair in zip(found, expected, strict=True)]

    def _without_tf32(self, change: Callable[[torch.Tensor], torch.Tensor] | None = None) -> Outputs:
        with _tf32_forbidden():
            return self._call(self._reference.model, change)

    def _call(self, model: Any, change: Callable[[torch.Tensor], torch.Tensor] | None = None) -> Outputs:
        with failing_as("invalid_reference"):
            values = self.draw.inputs(self._reference.problem)
            for index in range(len(values)):
                if torch.is_tensor(values[index]) and values[index].is_floating_point():
                    self._has_float_inputs = True
                    values[index] = change(values[index]) if change else values[index]
            versions = {index: value._version for index, value in enumerate(values) if torch.is_tensor(value)}
            self._timer.seed(self.draw.seed)
            state = self._random_state()
            outputs = tensors_in(model(*values))
            self._timer.synchronize()
        self._is_random |= not torch.equal(state, self._random_state())
        self.changed_inputs |= {index for index in versions if values[index]._version != versions[index]}
        return outputs

    def _random_state(self) -> torch.Tensor:
        on_gpu = [torch.cuda.get_rng_state()] if self._timer.device.type == "cuda" else []
        return torch.cat([torch.get_rng_state(), *on_gpu])


def is_within(each: Distance, leeway: float) -> bool:
    return not each.wrong or (each.tolerance > 0 and each.worst <= leeway)


def _nudged(tensor: torch.Tensor) -> torch.Tensor:
    """Each value moved by about one step of fp32, up or down."""
    return torch.empty_like(tensor).uniform_(1 - _FP32_STEP, 1 + _FP32_STEP).mul_(tensor)


def _rounded_to_tf32(tensor: torch.Tensor) -> torch.Tensor:
    """Round to TF32's precision by Veltkamp's splitting, which keeps fp32's range."""
    scaled = tensor * (_TF32_STEP / _FP32_STEP + 1)
    return scaled.sub_(scaled - tensor)


@contextmanager
def _tf32_forbidden() -> Iterator[None]:
    before = torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = before
