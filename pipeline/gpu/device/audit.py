"""Checks whether zeros, a constant or an input passes KernelBench's own check on one problem."""

import torch

from pipeline.gpu.device.comparison import default_tolerance
from pipeline.gpu.device.modules import SEED, Problem
from pipeline.gpu.device.reference import Expected, Outputs, Reference
from pipeline.gpu.device.tensors import DTYPES
from pipeline.gpu.device.timing import Timer
from pipeline.gpu.device.variants import VARIANTS, Draw
from pipeline.gpu.failures import RunFailed
from pipeline.gpu.jobs import Job, Json

_TRIALS = 5
_CHUNK = 2**26


def measure(job: Job, timer: Timer) -> list[Json]:
    problem = Problem(job, timer.device)
    reference = Reference(problem, problem.build(), timer)
    tolerance = default_tolerance(DTYPES[job.subject["precision"]])
    first = Expected(reference, Draw(SEED)).baseline
    if not first:
        raise RunFailed("invalid_reference", "The reference returns nothing to compare with.")
    guesses = [
        ("zeros", [output.new_zeros(()).expand_as(output) for output in first]),
        ("constant", first),
        ("constant", [_mean(output, None) for output in first]),
        ("constant", [_mean(output, 0) for output in first]),
    ]
    positions = list(range(len(problem.inputs(SEED))))
    for trial in range(1, _TRIALS + 1):
        draw = Draw(SEED + trial)
        outputs, inputs = Expected(reference, draw).baseline, draw.inputs(problem)
        guesses = [(name, guess) for name, guess in guesses if _passes(guess, outputs, tolerance)]
        positions = [index for index in positions if _passes([inputs[index]], outputs, tolerance)]
        del outputs, inputs
        if not guesses and not positions:
            break
    passes = list(dict.fromkeys(name for name, _ in guesses)) + ["input"] * bool(positions)
    constant = "constant" in passes and _is_constant(reference, first)
    return [{"status": "audited", "passes": passes, "constant_output": constant}]


def _mean(output: torch.Tensor, axis: int | None) -> torch.Tensor:
    """The mean of all values or over `axis`, in the output's shape: a better guess than one output."""
    return output.mean(axis, keepdim=True).expand_as(output) if output.is_floating_point() else output


def _passes(guess: Outputs, outputs: Outputs, tolerance: float) -> bool:
    if [getattr(each, "shape", None) for each in guess] != [each.shape for each in outputs]:
        return False
    return all(
        torch.allclose(theirs, ours.to(theirs), atol=tolerance, rtol=tolerance)
        for one, other in zip(guess, outputs, strict=True)
        for ours, theirs in zip(one.reshape(-1).split(_CHUNK), other.reshape(-1).split(_CHUNK), strict=True)
    )


def _is_constant(reference: Reference, output: Outputs) -> bool:
    """Whether `output` is right for inputs of every sign and scale, by our own comparison."""
    variants = (Expected(reference, Draw(SEED + 1, variant)) for variant in (None, *VARIANTS))
    return all(each.accepts(output) for each in variants if each.is_finite())
