"""Every value of the `flags` column, with what it means."""

from collections import Counter
from collections.abc import Mapping

from pipeline.gpu.findings import INPUT_DEPENDENT, NO_CUSTOM_KERNEL, REDUCED_PRECISION
from pipeline.records.observation import Flag

BELOW_LAUNCH_TIME = Flag.BELOW_LAUNCH_TIME.value
BELOW_MEMORY_FLOOR = Flag.BELOW_MEMORY_FLOOR.value
# These say that a time is too good to be true.
SUSPECT_FLAGS = (
    Flag.ABOVE_COMPUTE_PEAK.value,
    BELOW_LAUNCH_TIME,
    BELOW_MEMORY_FLOOR,
    Flag.EMPTY_WORK.value,
    "excessive_speedup",
    Flag.IMPOSSIBLE_RATE.value,
    INPUT_DEPENDENT,
    REDUCED_PRECISION,
    Flag.REPEATED_TIME.value,
    Flag.SUSPECT_SWEEP.value,
)
# The flags that are derived for every run. They follow the reader's own flags, in this order.
DERIVED_FLAGS = tuple(
    flag.value
    for flag in (
        *(Flag.BELOW_MEMORY_FLOOR, Flag.BELOW_LAUNCH_TIME, Flag.PROBLEM_WEAK, Flag.WORK_UNPROVEN),
        *(Flag.ABOVE_COMPUTE_PEAK, Flag.IMPOSSIBLE_RATE, Flag.EMPTY_WORK, Flag.SUSPECT_SWEEP),
        *(Flag.REPEATED_TIME, Flag.OFF_CURVE, Flag.REPEATS_APART, Flag.COPY),
    )
)
# These flags exclude a run from rankings. An unproven run's time may be true, so a gate still judges it.
UNCREDITED_FLAGS = (*SUSPECT_FLAGS, Flag.WORK_UNPROVEN.value)

MEANINGS: dict[str, str] = {
    Flag.ABOVE_COMPUTE_PEAK: "Quicker than the GPU can multiply, so its time or type is wrong.",
    BELOW_LAUNCH_TIME: "Under 100 ns, which no GPU launch can reach, so the time or its unit is wrong.",
    BELOW_MEMORY_FLOOR: "Quicker than the GPU can move the data, so the time or the problem is wrong.",
    "cold_start": "The first row of a sweep with no warm-up, so it includes start-up work.",
    Flag.COPY: "Its source holds the same row in another place, where it belongs. Answers leave it out.",
    Flag.EMPTY_WORK: "One of its sizes is 0, so there was nothing to time.",
    "excessive_speedup": "The harness itself found the speed-up too large to trust.",
    Flag.HARDWARE_AMBIGUOUS: "Only the GPU's architecture or size is stated, which several products share.",
    Flag.HARDWARE_ASSUMED: "The entry names no GPU. It is taken from the entries beside it.",
    Flag.HARDWARE_UNKNOWN: "Nothing names the GPU.",
    "host_timed": "A wall clock around host code. Nothing shows that a GPU did the work.",
    Flag.IMPOSSIBLE_RATE: "It states more FLOPS than the GPU has in any type, or more GB/s than its L2.",
    INPUT_DEPENDENT: "Right on the problem's inputs, and wrong on other signs, scales, weights or outliers.",
    "kernel_missing": "The harness found no kernel file to evaluate.",
    NO_CUSTOM_KERNEL: "It launched no kernel but PyTorch's own.",
    Flag.OFF_CURVE: "Over three times as slow, or as quick, as both neighbouring sizes in its file.",
    Flag.PRECISION_ASSUMED: "The evaluation saved no precision. It is from the generation's settings.",
    Flag.PROBLEM_ASSUMED: "The file names no version of the problem, so the newest is assumed.",
    Flag.PROBLEM_CHANGED: "The problem was changed or removed after it was timed.",
    Flag.PROBLEM_UNKNOWN: "No module or definition of the problem was found, or its inputs are unreadable.",
    Flag.PROBLEM_WEAK: "A constant, zeros or the input also passes KernelBench's check of its problem.",
    REDUCED_PRECISION: "Its error is far above the baseline's, as when TF32 or fp16 stands in for fp32.",
    Flag.REPEATED_TIME: "Its file gives this very time for four or more sizes that span a factor of 8.",
    Flag.REPEATS_APART: "Its file has the same work more than once, with times over a factor of 2 apart.",
    "statistic_assumed": "The file does not say whether its figure is a mean or a median.",
    "superseded": "The catalog that it came from holds a correction of it.",
    Flag.SUSPECT_SWEEP: "Ten or more like runs in its file take under a third of the least possible time.",
    "throttled": "The GPU was holding its clocks down while it was timed.",
    Flag.TIME_ASSUMED: "The file has no timestamp. Its commit date or modification time stands in.",
    Flag.TIMER_ASSUMED: "The evaluation saved no timer. It is the default, or the generation's.",
    "unchecked": "The kernel's output was not checked against a reference.",
    Flag.UNEVEN_LAUNCHES: "One launch took over twice as long as another, so their work may differ.",
    Flag.WORK_UNPROVEN: "Its problem is weak, and no stronger check shows that it did the work.",
}


def noteworthy(counts: Mapping[str, int]) -> Counter[str]:
    """Drops the flags that hold for whole sources, and so say nothing about one run."""
    routine = (Flag.TIME_ASSUMED, Flag.HARDWARE_AMBIGUOUS)
    return Counter({flag: count for flag, count in counts.items() if flag not in routine})
