"""Finds where the level of a series of times changes. docs/gate.md explains the statistic."""

from collections.abc import Iterator
from itertools import pairwise
from math import erfc, log1p, sqrt

import numpy as np
from numpy.typing import NDArray

MIN_POINTS = 6
Z_95 = 1.96  # standard deviations on each side of a 95% interval

_MIN_SIDE = 2  # one point alone cannot be told from a spike
_MIN_CHANGE = log1p(0.02)
_FALSE_ALARM = 0.002
_SPIKE_DEVIATIONS = 4
MAD_TO_DEVIATION = 1.4826
_LEAST_NOISE = 1e-6

Values = NDArray[np.float64]


def find_steps(times: Values, rounding: float = 0.0) -> list[int]:
    """The index of the first point after each step. `rounding` is the times' relative rounding error."""
    if len(times) < MIN_POINTS:
        return []
    values = without_spikes(np.log(times))
    least = max(_MIN_CHANGE, 2 * rounding)
    cuts = []
    pending = [(0, len(values))]
    while pending:
        start, end = pending.pop()
        if cut := _clearest_cut(values[start:end], least):
            cuts.append(start + cut)
            pending += [(start, start + cut), (start + cut, end)]
    return _confirmed(values, sorted(cuts), least)


def without_spikes(values: Values) -> Values:
    """Replaces a lone point that is far from its two neighbours by the median of the three."""
    before, middle, after = values[:-2], values[1:-1], values[2:]
    medians = np.maximum(np.minimum(before, middle), np.minimum(np.maximum(before, middle), after))
    usual = np.concatenate([medians[:1], medians, medians[-1:]])
    noise = MAD_TO_DEVIATION * np.median(np.abs(np.diff(values))) / sqrt(2)
    # Rounded times often repeat exactly, and then the noise looks like none.
    limit = max(_SPIKE_DEVIATIONS * float(noise), _MIN_CHANGE)
    return np.where(np.abs(values - usual) > limit, usual, values)


def _clearest_cut(values: Values, least: float) -> int | None:
    if len(values) < MIN_POINTS or np.ptp(values) <= least:
        return None
    windows = list(_windows(len(values)))
    tests = sum(end - start - 2 * _MIN_SIDE + 1 for start, end in windows)
    scores = []
    for start, end in windows:
        z, cut = _best_split(values[start:end], least)
        scores.append((z, start + cut))
    z, cut = max(scores)
    return cut if erfc(z / sqrt(2)) * tests < _FALSE_ALARM else None


def _windows(length: int) -> Iterator[tuple[int, int]]:
    """The ranges to search: the whole, then overlapping halves, quarters and so on.

    The smaller ones are needed because two steps can hide each other in the whole.
    """
    yield 0, length
    parts = 2
    while (size := length // parts) >= MIN_POINTS:
        for start in np.linspace(0, length - size, 2 * parts - 1).astype(int).tolist():
            yield start, start + size
        parts *= 2


def _best_split(values: Values, least: float) -> tuple[float, int]:
    """The best split's two-sample t as a normal score, and its index. Zeros if its change is too small."""
    count, centred = len(values), values - values.mean()
    sizes = np.arange(_MIN_SIDE, count - _MIN_SIDE + 1)
    weights = sizes * (count - sizes) / count
    changes = np.cumsum(centred)[sizes - 1] / weights
    explained = changes**2 * weights
    best = int(explained.argmax())
    if abs(changes[best]) <= least:
        return 0.0, 0
    freedom = count - 2
    variance = max(float(centred @ centred - explained[best]) / freedom, _LEAST_NOISE**2)
    # Wallace's approximation turns Student's t into a normal score.
    z = (8 * freedom + 1) / (8 * freedom + 3) * sqrt(freedom * log1p(explained[best] / variance / freedom))
    return z, int(sizes[best])


def _confirmed(values: Values, cuts: list[int], least: float) -> list[int]:
    """Drops cuts until the medians on the two sides of each differ by enough."""
    while cuts:
        levels = [np.median(values[start:end]) for start, end in pairwise([0, *cuts, len(values)])]
        changes = np.abs(np.diff(levels))
        if changes.min() > least:
            break
        del cuts[changes.argmin()]
    return cuts
