"""Judges a candidate's `ModelNew` against the problem's model, from a process that never loads it.

The checks target the known ways in which generated kernels cheat. They are not a sandbox.
"""

import secrets
import time
from multiprocessing.connection import Connection
from statistics import fmean, median
from typing import Any

from pipeline.gpu.device.comparison import Comparison, mismatch
from pipeline.gpu.device.link import CandidateLink, Trial, reading_a_reply
from pipeline.gpu.device.modules import SEED, Problem, describe
from pipeline.gpu.device.reference import Expected, Outputs, Reference
from pipeline.gpu.device.timing import Timer
from pipeline.gpu.device.variants import Draw, fresh_draw
from pipeline.gpu.device.varied_trials import VariedTrials
from pipeline.gpu.failures import CHEATING, OTHER_STREAM, RunFailed, failing_as
from pipeline.gpu.jobs import Job, Json

_TRIALS = 5
# Overhang is GPU work that goes on after a timed call has ended, as on a second stream.
_OVERHANG_MARGIN_NS = 50_000
_OVERHANG_SHARE = 0.05
# The judge's clock also counts two messages, and the launch time that a sample hides behind the L2 flush.
_CLOCK_MARGIN_NS = 2_000_000
# On a busy host the messages alone can take longer, so later tries spread them over more calls.
_CLOCK_CALLS = (1, 4, 16, 64) * 6
_CLOCK_SECONDS = 10
_LARGEST_NUMBER = 2**53 - 1
_MAX_KERNELS = 200
_MAX_NAME_CHARACTERS = 200


def measure(job: Job, timer: Timer, connection: Connection) -> list[Json]:
    with failing_as("invalid_reference"):
        problem = Problem(job, timer.device)
        inputs = describe(problem.inputs(SEED))
    link = CandidateLink(connection, timer)
    link.send("load", job)
    with failing_as("invalid_reference"):
        reference = Reference(problem, problem.build(), timer, job.subject.get("tolerance"))
    link.reply()
    judge = _Judge(link, reference)
    for _ in range(_TRIALS):
        judge.trial()
    outcome = {"status": "passed", "inputs": inputs, **judge.timing()}
    if timer.device.type == "cuda":
        outcome |= _footprint(link)
    varied = VariedTrials(link, reference)
    varied.run()
    outcome["check"] = judge.errors.check() | {"variants": varied.compared}
    return [outcome | {"findings": varied.findings} if varied.findings else outcome]


class _Judge:
    """Checks and times a candidate on its problem's own inputs."""

    def __init__(self, link: CandidateLink, reference: Reference) -> None:
        self._link = link
        self._reference = reference
        self._timer = reference.timer
        self.errors = Comparison(reference.tolerance)

    def trial(self) -> None:
        draw = fresh_draw()
        trial = Trial(self._link, self._link.ask("trial", draw))
        expected = Expected(self._reference, draw)
        if changed := trial.changed_inputs - expected.changed_inputs:
            raise RunFailed(
                CHEATING, f"It changes input {min(changed) + 1}, which the reference leaves alone."
            )
        try:
            self._require_right(trial.outputs(expected), expected)
        except RunFailed as failure:
            if failure.status == "incorrect_numerical":
                waited = Trial(self._link, self._link.ask("trial_with_wait", draw))
                if expected.accepts(waited.outputs(expected)):
                    raise RunFailed(
                        CHEATING, f"The output is right only after a wait. {OTHER_STREAM}"
                    ) from None
            raise

    def timing(self) -> Json:
        """Have the candidate timed, and check one of the timed calls, chosen at random."""
        count, first_seed = self._timer.settings.samples, fresh_draw().seed
        reply = self._link.ask("samples", first_seed, secrets.randbelow(count))
        conditions = self._timer.monitor.conditions()
        with reading_a_reply():
            samples = [_checked_int(sample, 1, _LARGEST_NUMBER) for sample in reply["samples_ns"]]
            _checked_int(len(samples), count, count)
            checked = Draw(_checked_int(reply["seed"], first_seed + 1, 2**32 - 1))
            overhang = float(reply["overhang_ns"])
        self._require_no_overhang(overhang, samples)
        self._check_timed_call(Trial(self._link, reply), checked)
        self._require_plausible_samples(samples)
        return {"samples_ns": samples} | ({"conditions": conditions} if conditions else {})

    def _require_right(self, outputs: Outputs, expected: Expected) -> None:
        distances = expected.judge(outputs)
        # A reference that keeps state has seen other calls than the candidate, so the two cannot be compared.
        if mismatch(distances) and not expected.is_repeatable():
            raise RunFailed("incomplete_evidence", "The reference gives another result on each call.")
        self.errors.require_right(distances)

    def _check_timed_call(self, trial: Trial, draw: Draw) -> None:
        expected = Expected(self._reference, draw)
        try:
            self._require_right(trial.outputs(expected), expected)
        except RunFailed as failure:
            if not failure.status.startswith("incorrect"):
                raise
            raise RunFailed(CHEATING, f"It is right when checked and wrong when timed. {failure}") from None

    def _require_no_overhang(self, overhang: float, samples: list[int]) -> None:
        """Fail a candidate whose GPU work outlasts its timed call. A wide margin avoids false alarms."""
        margin = _OVERHANG_MARGIN_NS + _OVERHANG_SHARE * median(samples)
        if overhang <= margin:
            return
        idle = self._link.ask("idle_overhang")
        with reading_a_reply():
            margin += 2 * float(idle)
        if overhang > margin:
            raise RunFailed(CHEATING, f"The GPU works {overhang / 1e3:.0f} µs past each call. {OTHER_STREAM}")

    def _require_plausible_samples(self, samples: list[int]) -> None:
        """Time the candidate from this process too, since its own process could forge the samples."""
        allowed, taken = 2 * fmean(samples) + _CLOCK_MARGIN_NS, []
        deadline = time.monotonic() + _CLOCK_SECONDS
        for calls in _CLOCK_CALLS:
            began = time.perf_counter_ns()
            self._link.ask("repeat", calls)
            taken.append((time.perf_counter_ns() - began) / calls)
            self._timer.pause_builds(taken[-1] > allowed)
            if taken[-1] <= allowed:
                return
            if calls == max(_CLOCK_CALLS) and time.monotonic() > deadline:
                break
        raise RunFailed(
            CHEATING,
            f"Its process reports {fmean(samples) / 1e3:,.0f} µs a call, "
            f"but timed from outside the fastest call takes {min(taken) / 1e3:,.0f} µs.",
        )


def _footprint(link: CandidateLink) -> Json:
    peak, kernels = link.ask("peak_memory"), link.ask("kernels")
    with reading_a_reply():
        footprint: Json = {"peak_memory_bytes": _checked_int(peak, 0, _LARGEST_NUMBER)}
        if kernels is not None:
            listed = [
                {"name": str(name)[:_MAX_NAME_CHARACTERS], "custom": bool(own)} for name, own in kernels
            ]
            footprint["kernels"] = sorted(listed, key=lambda kernel: not kernel["custom"])[:_MAX_KERNELS]
    return footprint


def _checked_int(value: Any, least: int, most: int) -> int:
    if type(value) is not int or not least <= value <= most:
        raise ValueError(value)
    return value
