"""The timer that takes every sample in a capture."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch

from pipeline.gpu.device.monitor import Monitor
from pipeline.gpu.jobs import Json, Settings

_FLUSH_BYTES = 256 * 2**20
# An idle GPU takes time to raise its clocks, however many calls are made.
_WARMUP_SECONDS = 0.025
# With a warm cache, a stall of about the length of an L2 flush takes the flush's place.
_HEAD_START_CYCLES = 200_000
# A busy host cannot slow a call that takes this long, and this many times longer than its launch.
_GPU_BOUND_NS = 5_000_000
_GPU_BOUND_RATIO = 20
_SHUFFLER = random.SystemRandom()


class _Sample(NamedTuple):
    nanoseconds: int
    overhang_ns: int
    host_ns: int


@dataclass
class Timed:
    """A call to time, and its samples afterwards.

    `before` runs before each call, and `after` receives each timed call's result. Neither is timed.
    `overhangs_ns` holds the time from the end of each sample until the whole device was idle. `host_bound`
    says whether a busy host could slow the call, judging by the warm-up.
    """

    call: Callable[[], Any]
    before: Callable[[], Any] = lambda: None
    after: Callable[[Any], None] = lambda _: None
    samples_ns: list[int] = field(default_factory=list)
    overhangs_ns: list[int] = field(default_factory=list)
    host_bound: bool = True
    conditions: Json = field(default_factory=dict)

    def outcome(self) -> Json:
        outcome = {"status": "passed", "samples_ns": self.samples_ns}
        return outcome | {"conditions": self.conditions} if self.conditions else outcome


class Timer:
    def __init__(
        self, device: torch.device, settings: Settings, monitor: Monitor, pause_builds: Callable[[bool], None]
    ) -> None:
        self.device = device
        self.settings = settings
        self.monitor = monitor
        self.pause_builds = pause_builds

    def time(self, *calls: Timed) -> None:
        """Take the samples. Several calls take turns, so that a drifting clock treats them alike."""
        for timed in calls:
            self._warm_up(timed)
        self.pause_builds(any(timed.host_bound for timed in calls))
        for timed in calls:
            until = time.monotonic() + _WARMUP_SECONDS
            while time.monotonic() < until:
                self._sample(timed)
        for _ in range(self.settings.samples):
            # On an H100 every second launch can take 1 µs longer, so a fixed order would be biased.
            for timed in _SHUFFLER.sample(calls, len(calls)):
                sample, overhang, _ = self._sample(timed, timed.after)
                timed.samples_ns.append(max(sample, 1))
                timed.overhangs_ns.append(overhang)
        conditions = self.monitor.conditions()
        self.pause_builds(False)
        for timed in calls:
            timed.conditions = conditions

    def synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def is_usable(self) -> bool:
        """Whether the GPU still works. After a fault or a failed device assertion, all CUDA calls fail."""
        try:
            self.synchronize()
        except RuntimeError:
            return False
        return True

    def seed(self, seed: int) -> None:
        """Seed only the CPU and this GPU. `torch.manual_seed` does more, and slows the next sample."""
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def stall(self, cycles: int) -> None:
        """Keep the current stream busy, so that work which follows is queued before it can start."""
        if self.device.type == "cuda":
            torch.cuda._sleep(cycles)

    def _warm_up(self, timed: Timed) -> None:
        for _ in range(self.settings.warmup):
            sample = self._sample(timed)
            timed.host_bound = sample.nanoseconds < max(_GPU_BOUND_NS, _GPU_BOUND_RATIO * sample.host_ns)

    def _sample(self, timed: Timed, after: Callable[[Any], None] = lambda _: None) -> _Sample:
        timed.before()
        if self.device.type == "cpu":
            began = time.perf_counter_ns()
            result = timed.call()
            elapsed = time.perf_counter_ns() - began
            after(result)
            return _Sample(elapsed, 0, elapsed)
        start, end, idle = self._events
        stream = torch.cuda.default_stream(self.device)
        self.synchronize()
        # Either way the GPU is busy while the host launches the call, so no launch gap is timed.
        if self.settings.cache == "cold":
            self._flush_buffer.zero_()
        else:
            self.stall(_HEAD_START_CYCLES)
        began = time.perf_counter_ns()
        start.record(stream)
        result = timed.call()
        end.record(stream)
        host_ns = time.perf_counter_ns() - began
        after(result)
        self.synchronize()
        idle.record(stream)
        idle.synchronize()
        return _Sample(round(start.elapsed_time(end) * 1e6), round(end.elapsed_time(idle) * 1e6), host_ns)

    @cached_property
    def _events(self) -> list[torch.cuda.Event]:
        return [torch.cuda.Event(enable_timing=True) for _ in range(3)]

    @cached_property
    def _flush_buffer(self) -> torch.Tensor:
        size = max(_FLUSH_BYTES, 2 * torch.cuda.get_device_properties(self.device).L2_cache_size)
        return torch.empty(size // 4, dtype=torch.int32, device=self.device)
