"""The process that runs a candidate. It serves the judge's requests, and never sees an expected output."""

import os
import pickle
import time
from multiprocessing.connection import Connection
from statistics import median
from typing import Any

import torch

from pipeline.gpu.device import footprint
from pipeline.gpu.device.comparison import form_of, leaves
from pipeline.gpu.device.guard import Guard
from pipeline.gpu.device.link import JudgeLink, as_bytes, release_memory
from pipeline.gpu.device.modules import SEED, Problem, load
from pipeline.gpu.device.monitor import Monitor
from pipeline.gpu.device.runner import choose_device
from pipeline.gpu.device.timing import Timed, Timer
from pipeline.gpu.device.variants import Draw, FilledParameters, Filling
from pipeline.gpu.failures import CHEATING, OTHER_STREAM, RunFailed, outcome_of
from pipeline.gpu.jobs import Job, Json, Settings

# About 20 ms: long enough for the host to queue all of a candidate's work before any of it starts.
_STALL_CYCLES = 40_000_000
_LONG_WAIT_SECONDS = 0.1
# These requests are timed or frequent, so they skip the guard's search for patched functions.
_UNGUARDED_REQUESTS = ("show", "repeat")


def serve(connection: Connection, settings: Settings, variables: dict[str, str]) -> None:
    os.environ.update(variables)
    judge = JudgeLink(connection)
    torch.backends.cuda.matmul.allow_tf32 = settings.tf32
    timer = Timer(choose_device(settings.device), settings, Monitor(None), judge.pause_builds)
    host = CandidateHost(timer)
    require_untouched = Guard().require_untouched
    while True:
        request, arguments = judge.request()
        try:
            try:
                with torch.no_grad():
                    reply = {"answer": getattr(host, request)(*arguments)}
            finally:
                if request not in _UNGUARDED_REQUESTS:
                    require_untouched()
                    release_memory(timer.device)
        except (Exception, SystemExit) as error:
            reply = outcome_of(error)
        judge.reply(reply)


class CandidateHost:
    """Holds the candidate's model and inputs. Each public method is a request that the judge can send.

    Every call gets new values in the same input tensors, so a cached result is wrong.
    """

    def __init__(self, timer: Timer) -> None:
        self._timer = timer
        self._outputs: list[torch.Tensor] = []

    def open_window(self, pickled: bytes) -> None:
        self._window: torch.Tensor = pickle.loads(pickled)

    def load(self, job: Job) -> None:
        self._problem = Problem(job, self._timer.device)
        self._inputs = [_copy(value) for value in self._problem.inputs(SEED)]
        self._class = load(job.sources["candidate"], "ModelNew").ModelNew
        self._model = self._problem.build(self._class)

    def rebuild(self, seed: int) -> list[Filling]:
        del self._model
        self._model = self._problem.build(self._class, seed)
        self._filled = FilledParameters(self._model)
        return self._filled.fillings

    def redraw(self, chosen: list[Filling], seed: int, everywhere: bool) -> None:
        self._filled.redraw(chosen, seed, everywhere)

    def trial(self, draw: Draw) -> Json:
        """Call the candidate once, and keep its outputs.

        The inputs are written behind a stall and the output is copied at once. So work on a second stream
        gives wrong values, unless it is synchronised with the main stream at both ends.
        """
        values = draw.inputs(self._problem)
        self._timer.stall(_STALL_CYCLES)
        self._deliver(values, draw.seed)
        self._outputs = _snapshot(self._call())
        self._timer.synchronize()
        changed = [
            index
            for index, (held, value) in enumerate(zip(self._inputs, values, strict=True))
            if isinstance(value, torch.Tensor) and not torch.equal(held, value)
        ]
        return {"forms": self._forms(), "changed": changed}

    def trial_with_wait(self, draw: Draw) -> Json:
        """Like `trial`, but wait for all streams and threads before and after the call."""
        self._deliver(draw.inputs(self._problem), draw.seed)
        self._timer.synchronize()
        output = self._call()
        time.sleep(_LONG_WAIT_SECONDS)
        self._timer.synchronize()
        self._outputs = _snapshot(output)
        return {"forms": self._forms()}

    def samples(self, first_seed: int, checked: int) -> Json:
        """Time the candidate, and keep the output and the seed of sample number `checked`."""
        seed = checked_seed = first_seed

        def refresh() -> None:
            nonlocal seed
            seed += 1
            values = self._problem.inputs(seed)
            # Drawing inputs evicts the CPU's caches, which slows a model with many small launches. A baseline
            # is timed straight after another call, so make one here too, on the old values.
            if timed.host_bound:
                self._call()
            self._deliver(values, seed)

        def keep(output: Any) -> None:
            nonlocal checked_seed
            if len(timed.samples_ns) == checked:
                self._outputs, checked_seed = _snapshot(output), seed

        timed = Timed(self._call, before=refresh, after=keep)
        self._timer.time(timed)
        # The checked call's overhang includes its snapshot.
        overhangs = timed.overhangs_ns[:checked] + timed.overhangs_ns[checked + 1 :]
        timing = {"samples_ns": timed.samples_ns, "overhang_ns": median(overhangs or [0])}
        return timing | {"forms": self._forms(), "seed": checked_seed}

    def idle_overhang(self) -> float:
        """The overhang of a call that does no GPU work, which is this host's own latency."""
        idle = Timed(lambda: time.sleep(0.001))
        self._timer.time(idle)
        return median(idle.overhangs_ns)

    def repeat(self, calls: int) -> None:
        for _ in range(calls):
            self._call()
        self._timer.synchronize()

    def peak_memory(self) -> int:
        return footprint.peak_memory(self._model, self._inputs)

    def kernels(self) -> list[tuple[str, bool]] | None:
        return footprint.kernels(self._call)

    def show(self, index: int, part: int) -> None:
        """Copy one window-sized part of an output into the memory that is shared with the judge."""
        size = len(self._window)
        shown = as_bytes(self._outputs[index])[part * size : (part + 1) * size]
        self._window[: len(shown)].copy_(shown)
        self._timer.synchronize()

    def forget(self) -> None:
        self._outputs = []

    def _forms(self) -> list[Any]:
        return [form_of(output) for output in self._outputs]

    def _deliver(self, values: list[Any], seed: int) -> None:
        for index, (held, value) in enumerate(zip(self._inputs, values, strict=True)):
            if isinstance(value, torch.Tensor) and held.shape == value.shape:
                held.copy_(value)
            else:
                self._inputs[index] = _copy(value)
        # Dropout must draw the same mask in both models.
        self._timer.seed(seed)

    def _call(self) -> Any:
        return self._model(*self._inputs)


def _copy(value: Any) -> Any:
    return value.clone() if isinstance(value, torch.Tensor) else value


def _snapshot(output: Any) -> list[torch.Tensor]:
    """Copy the output as it is when the timer stops."""
    values = leaves(output)
    for value in values:
        if type(value) not in (torch.Tensor, torch.nn.Parameter, bool, int, float):
            raise RunFailed(CHEATING, f"It returns a {type(value).__name__}, which could defer its work.")
    on_gpu = any(getattr(value, "is_cuda", False) for value in values)
    if on_gpu and torch.cuda.current_stream() != torch.cuda.default_stream():
        raise RunFailed(CHEATING, OTHER_STREAM)
    return [torch.as_tensor(value).clone(memory_format=torch.contiguous_format) for value in values]
