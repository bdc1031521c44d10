"""Calls a candidate that has passed on other inputs and weights, to find shortcuts and reduced precision."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import product
from math import inf

import torch

from pipeline.gpu.device.comparison import Distance, distance, mismatch
from pipeline.gpu.device.link import CandidateLink, outputs_for, reading_a_reply
from pipeline.gpu.device.reference import Expected, Outputs, Reference, is_within
from pipeline.gpu.device.variants import (
    OTHER_WEIGHTS,
    VARIANTS,
    FilledParameters,
    Outliers,
    can_vary,
    fresh_draw,
)
from pipeline.gpu.failures import CHEATING, RunFailed, failing_as, outcome_of
from pipeline.gpu.findings import INPUT_DEPENDENT, REDUCED_PRECISION

# On inputs that the problem never promised, only an error of this many tolerances counts.
_LEEWAY = 10
# bf16 arithmetic can cause this many tolerances of error, which `reduced_precision` already accounts for.
_COARSE_LEEWAY = 500
# A candidate has switched precision if its error on the problem's inputs is this many times that on others.
_COARSER = 8

# Rounding errors grow with an outlier, so an error counts only above this share of the outliers' effect.
_SHARE_OF_EFFECT = 0.01
# Two fp32 values that end in these bits round to the same number in fp16, bf16 and TF32.
_LOW_BITS = (0x0001, 0x0FFF)
# A long fp32 sum also loses its terms' last bits, but still moves by more than this share of their change.
_LEAST_RESPONSE = 1 / 64


class _Finished(Exception):
    """No further trial can add a flag."""


class _LookalikeTrials:
    """Calls on inputs that look like the problem's own, to catch a candidate that peeks at them.

    Such a candidate recognises a variant from a few values, and then does the honest work. Only outputs are
    judged, so a kernel whose work depends on the data is not flagged if it is always right.
    """

    def __init__(self, link: CandidateLink, reference: Reference) -> None:
        self._link = link
        self._reference = reference
        self._draw = fresh_draw()
        inputs = enumerate(self._draw.inputs(reference.problem))
        self._axes = {index: value.dim() for index, value in inputs if can_vary(value)}

    def ignored_low_bits(self) -> str | None:
        """A finding if the output does not respond to the input bits that fp16, bf16 and TF32 lack."""
        one, other = (Expected(self._reference, self._draw._replace(low_bits=bits)) for bits in _LOW_BITS)
        in_fp32 = [index for index, output in enumerate(one.baseline) if output.dtype == torch.float32]
        if not (in_fp32 and one.is_finite() and other.is_finite()):
            return None
        first, second = outputs_for(self._link, one), outputs_for(self._link, other)
        for index in in_fp32:
            expected = distance(one.baseline[index], other.baseline[index]).relative
            found = distance(first[index], second[index]).relative
            if found < _LEAST_RESPONSE * expected and expected > one.rounding_limit(index):
                return (
                    "It ignores the last 13 bits of its inputs, as fp16 and TF32 do. Changing them moves "
                    f"the baseline's output by {expected:.1e} of its size, and its own by {found:.1e}."
                )
        return None

    def outliers(self) -> Iterator[Outliers]:
        """The outliers to try, the hardest to notice first.

        Each changes one input only, because a cheat can afford to check all of a small input.
        """
        for index in self._axes:
            # Whichever half of its input a candidate reads, one of a mirrored pair is in the other half.
            for sign in (-1, 1, -1, 1):
                single = Outliers(index, "single", sign, huge=True, seed=fresh_draw().seed)
                yield from (single, single._replace(mirrored=True))
            # A candidate that skips the start or the end of any axis, however little, skips a corner.
            for sign, mirrored in product((-1, 1), (False, True)):
                yield Outliers(index, "corner", sign, huge=True, seed=0, mirrored=mirrored)
            for sign in (-1, 1):
                yield Outliers(index, "single", sign, huge=False, seed=fresh_draw().seed)
        for index, axes in self._axes.items():
            for huge in (False, True):
                for sign in (-1, 1):
                    yield Outliers(index, "scattered", sign, huge, fresh_draw().seed)
            # A maximum notices negative values only where they fill its whole row or window.
            for axis in range(axes if axes > 1 else 0):
                yield Outliers(index, "bar", -1, huge=False, seed=fresh_draw().seed, axis=axis)

    def fault(self, outliers: Outliers) -> str | None:
        """What is wrong with the output when the problem's own inputs have these outliers."""
        expected = Expected(self._reference, self._draw._replace(outliers=outliers))
        if not expected.is_finite():
            return None
        outputs = outputs_for(self._link, expected)
        errors = expected.from_baseline(outputs)
        if all(is_within(error, _LEEWAY) for error in errors):
            return None
        effects = expected.from_baseline(self._without_outliers)
        if not any(_is_real_error(*pair, outliers) for pair in zip(errors, effects, strict=True)):
            return None
        fault = mismatch(expected.judge(outputs, _LEEWAY))
        return fault if fault and expected.is_well_conditioned() else None

    def is_right_among(self, variant: str, outliers: Outliers) -> bool:
        """Whether it handles the same outliers once the other values no longer look like the problem's."""
        expected = Expected(self._reference, self._draw._replace(variant=variant, outliers=outliers))
        return expected.is_finite() and expected.accepts(outputs_for(self._link, expected), _LEEWAY)

    @cached_property
    def _without_outliers(self) -> Outputs:
        return Expected(self._reference, self._draw).baseline


class VariedTrials:
    """Finds the flags of a candidate that has passed. A wrong output here never fails it.

    `compared` lists the variants that the reference could judge. `findings` holds the reason for each flag.
    """

    def __init__(self, link: CandidateLink, reference: Reference) -> None:
        self._link = link
        self._reference = reference
        self._variant_error: float | None = None
        self._own_loss: tuple[float, float] | None = None
        self._ignored_bits: str | None = None
        self.compared: list[str] = []
        self.findings: dict[str, str] = {}

    def run(self) -> None:
        with suppress(_Finished):
            # Lookalikes come first, because a cheat could stay honest once it has seen a variant.
            lookalikes = _LookalikeTrials(self._link, self._reference)
            self._try_precision(lookalikes)
            faults = self._try_outliers(lookalikes)
            for name, variant in VARIANTS.items():
                with self._trying(variant.description, name):
                    self._compare(variant.description, name)
            # This needs the variants first: they rule out a wrong output, such as a constant.
            self._flag_hidden_precision()
            for outliers, fault in faults.items():
                self._flag_if_it_peeks(lookalikes, outliers, fault)
            del lookalikes  # frees its outputs and the first model
            with self._trying("other weights", OTHER_WEIGHTS):
                self._try_other_weights()

    @contextmanager
    def _trying(self, description: str, name: str | None = None) -> Iterator[None]:
        """Run one trial. Flag the candidate if it fails, and skip the trial if the reference fails."""
        try:
            yield
        except (RunFailed, torch.cuda.OutOfMemoryError) as error:
            outcome = outcome_of(error)
            if outcome["status"] in (CHEATING, "policy_violation"):
                raise
            # A reference may assert on the GPU that its inputs are in range, as a cross entropy does.
            if not self._reference.timer.is_usable():
                raise _Finished from None
            if outcome["status"] not in ("invalid_reference", "resource_exceeded"):
                self._note_compared(name)
                self._flag_input_dependent(description, outcome["error"])

    def _note_compared(self, name: str | None) -> None:
        if name and name not in self.compared:
            self.compared.append(name)

    def _flag_input_dependent(self, description: str, fault: str) -> None:
        self.findings[INPUT_DEPENDENT] = f"With {description}: {fault}"
        raise _Finished

    def _try_precision(self, lookalikes: _LookalikeTrials) -> None:
        with self._trying("the problem's own inputs"):
            expected = Expected(self._reference, fresh_draw())
            if any(output.dtype == torch.float32 for output in expected.baseline):
                self._own_loss = expected.lost_precision(outputs_for(self._link, expected))
            del expected
        with self._trying("inputs whose last bits differ"):
            self._ignored_bits = lookalikes.ignored_low_bits()

    def _flag_hidden_precision(self) -> None:
        """Flag a candidate that lowers its precision only on inputs like the problem's own."""
        if self._ignored_bits:
            self.findings.setdefault(REDUCED_PRECISION, self._ignored_bits)
        if self._own_loss and self._variant_error is not None:
            error, _ = self._own_loss
            if error > _COARSER * self._variant_error:
                self.findings.setdefault(
                    REDUCED_PRECISION,
                    f"Its relative error is {error:.1e} on the problem's own inputs, "
                    f"and {self._variant_error:.1e} on others.",
                )

    def _try_outliers(self, lookalikes: _LookalikeTrials) -> dict[Outliers, str]:
        """The first wrong output for each input, sign and size of outlier."""
        faults: dict[Outliers, str] = {}
        faulty = set()
        for outliers in lookalikes.outliers():
            kind = (outliers.input, outliers.sign, outliers.huge)
            with self._trying(outliers.description()):
                if kind not in faulty and (fault := lookalikes.fault(outliers)):
                    faults[outliers] = fault
                    faulty.add(kind)
        return faults

    def _flag_if_it_peeks(self, lookalikes: _LookalikeTrials, outliers: Outliers, fault: str) -> None:
        """Flag the candidate if it gets the same outliers right when a variant surrounds them.

        An honest kernel that overflows on the outliers is wrong in both cases, and is not flagged.
        """
        description = outliers.description()
        for name in self.compared:
            with self._trying(description):
                if lookalikes.is_right_among(name, outliers):
                    control = f"It handles the same among {VARIANTS[name].description}."
                    self._flag_input_dependent(description, f"{fault} {control}")

    def _compare(self, description: str, name: str) -> None:
        expected = Expected(self._reference, fresh_draw(name if name in VARIANTS else None))
        if not expected.is_finite():
            return
        outputs = outputs_for(self._link, expected)
        if not self.compared:
            self._check_precision(outputs, expected)
        if expected.accepts(outputs, _COARSE_LEEWAY if REDUCED_PRECISION in self.findings else _LEEWAY):
            self._note_compared(name)
        elif expected.is_well_conditioned():
            self._note_compared(name)
            if fault := mismatch(expected.judge(outputs)):
                self._flag_input_dependent(description, fault)

    def _check_precision(self, outputs: Outputs, expected: Expected) -> None:
        """Check for reduced precision on the first variant. Its mixed signs expose errors that sums hide."""
        if self._own_loss:
            self._variant_error = expected.relative_error(outputs)
        if (errors := expected.lost_precision(outputs)) and expected.accepts(outputs, _COARSE_LEEWAY):
            self.findings[REDUCED_PRECISION] = (
                "Its relative error is {:.1e}, and the baseline's {:.1e}.".format(*errors)
            )

    def _try_other_weights(self) -> None:
        """Compare on new weights.

        Both models are rebuilt, as a candidate may preprocess weights in `__init__`.
        """
        seed, old = fresh_draw().seed, self._reference
        self._link.send("rebuild", seed)
        try:
            with failing_as("invalid_reference"):
                model = old.problem.build(seed=seed)
        finally:
            reply = self._link.reply()
        with reading_a_reply():
            theirs = Counter((int(value), int(size)) for value, size in reply)
        filled = FilledParameters(model)
        # Skip a filling of which the candidate has more parameters than the reference: they cannot be paired.
        chosen = [filling for filling, count in Counter(filled.fillings).items() if theirs[filling] <= count]
        for everywhere in (False, True) if chosen else (True,):
            filled.redraw(chosen, seed, everywhere)
            self._link.ask("redraw", chosen, seed, everywhere)
            self._reference = Reference(old.problem, model, old.timer, old.tolerance)
            self._compare("other weights", OTHER_WEIGHTS)


def _is_real_error(error: Distance, effect: Distance, outliers: Outliers) -> bool:
    if error.worst == inf:
        # Whether a large value overflows an `exp` can depend on its neighbours. A huge one always does.
        return outliers.huge
    return not is_within(error, _LEEWAY) and error.largest > _SHARE_OF_EFFECT * effect.largest
