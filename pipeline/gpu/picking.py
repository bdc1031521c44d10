"""Picks the best of cuBLASLt's ranked algorithms for a GEMM from their timings."""

from math import sqrt
from statistics import fmean, pvariance

_MARGIN = 0.02
_STANDARD_ERRORS = 3


def typical_ns(samples: list[int]) -> float:
    """The mean without the fastest and the slowest tenth.

    The median is unstable here: on an H100 a short kernel's samples fall in two groups about 1 µs apart,
    and the median jumps between them.
    """
    return fmean(_trimmed(samples))


def pick_rank(samples: dict[int, list[int]]) -> int | None:
    """The fastest rank that beats rank 0 by 2% and by more than noise, else rank 0.

    `samples` holds only the ranks whose output was correct.
    """
    if 0 in samples:
        better = [rank for rank in samples if _beats(samples[rank], samples[0])] or [0]
    else:
        better = list(samples)
    return min(better, key=lambda rank: typical_ns(samples[rank]), default=None)


def _beats(ours: list[int], first_choice: list[int]) -> bool:
    gain = typical_ns(first_choice) - typical_ns(ours)
    noise = sqrt(sum(pvariance(kept) / len(kept) for kept in map(_trimmed, (ours, first_choice))))
    return gain > max(_MARGIN * typical_ns(first_choice), _STANDARD_ERRORS * noise)


def _trimmed(samples: list[int]) -> list[int]:
    tenth = len(samples) // 10
    return sorted(samples)[tenth : len(samples) - tenth]
