"""Kernel launches as a profiler saw them. Those of one kernel and launch shape are the samples of one run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from pipeline.readers.file import InputFile
from pipeline.readers.parsing.entries import each, finite
from pipeline.readers.parsing.parameters import key_of, workload_of
from pipeline.records.observation import (
    PROFILER_TIMER,
    Environment,
    Flag,
    Implementation,
    Item,
    Observation,
    Protocol,
)
from pipeline.records.resource import present
from pipeline.records.timing import Timing, sampled
from pipeline.records.units import Unit

# If the slowest launch takes this many times the fastest, the launches may not be doing the same work.
_UNEVEN_RATIO = 2


class Kernel(NamedTuple):
    """Launches that agree in all of this are samples of one run."""

    name: str
    grid: str | None = None  # from `shape`
    block: str | None = None
    inputs: str | None = None
    gpu: str | None = None
    device: str | None = None
    process: str | None = None


class Launch(NamedTuple):
    position: str
    kernel: Kernel
    ns: int
    digits: int | None = None  # significant digits, if the profiler rounded the time
    observed_at: str | None = None
    summary: Timing | None = None  # if the profiler has already summarised several launches


def shape(sizes: Iterable[object]) -> str | None:
    """A grid or block, spelled alike for every profiler: `128x1x1`."""
    return "x".join(map(str, sizes)) or None


def runs_of(launches: Iterable[Launch], file: InputFile, profiler: str, notes: str) -> Iterator[Item]:
    groups: dict[tuple[Kernel, str | None], list[Launch]] = defaultdict(list)
    for launch in launches:
        groups[launch.kernel, launch.position if launch.summary else None].append(launch)
    implementation, environment = cache(Implementation), cache(Environment)
    protocol = cache(lambda digits: Protocol(profiler, PROFILER_TIMER, notes=notes, digits=digits))

    def observe(position: str, group: list[Launch]) -> Observation:
        kernel = group[0].kernel
        timing = group[0].summary or sampled(Unit.NS, [launch.ns for launch in group])
        sizes = present(grid=kernel.grid, block=kernel.block, inputs=kernel.inputs)
        workload = workload_of(kernel.name, sizes.items())
        mean, low, high = (
            timing.unit.to_ns(time or 0) for time in (timing.mean, timing.minimum, timing.maximum)
        )
        figures = {"mean_ns": mean, "min_ns": low or None, "max_ns": high}
        uneven = low and high > _UNEVEN_RATIO * low
        return Observation(
            position,
            key_of(workload),
            workload,
            implementation(file.context.implementation or kernel.name),
            protocol(min((launch.digits for launch in group if launch.digits), default=None)),
            environment(kernel.gpu),
            timing=timing,
            figures=finite({**figures, "launches": timing.samples}),
            flags=(Flag.UNEVEN_LAUNCHES,) if uneven else (),
            observed_at=min((launch.observed_at for launch in group if launch.observed_at), default=None),
        )

    return each(((group[0].position, group) for group in groups.values()), observe)
