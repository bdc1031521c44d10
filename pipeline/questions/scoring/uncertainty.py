"""How far a figure could move with other problems of the same kind, and whether two models differ."""

from collections.abc import Set
from math import comb, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pipeline.questions.steps import Z_95

RESAMPLES = 4000

_CELLS_AT_ONCE = 2_000_000

Matrix = NDArray[np.float64]


class Estimate(NamedTuple):
    """A figure and its 95% interval."""

    value: float
    low: float
    high: float


class PairedTest(NamedTuple):
    """An exact, two-sided McNemar test, on the problems that only one of two models solved."""

    only_this: int
    only_next: int
    p: float


def wilson(successes: float, trials: int) -> Estimate:
    """A rate with its Wilson interval, which unlike a bootstrap's is not empty at 0 of 10."""
    rate, spread = successes / trials, Z_95**2 / trials
    centre = (rate + spread / 2) / (1 + spread)
    half = sqrt(spread * max(rate * (1 - rate), 0) + spread**2 / 4) / (1 + spread)
    return Estimate(rate, max(min(centre - half, rate), 0.0), min(max(centre + half, rate), 1.0))


def mcnemar(this: Set[int], following: Set[int]) -> PairedTest:
    """Tests whether two models differ, given the problems that each solved."""
    wins, losses = len(this - following), len(following - this)
    tail = sum(comb(wins + losses, count) for count in range(min(wins, losses) + 1))
    return PairedTest(wins, losses, min(1.0, 2 * tail / (1 << (wins + losses))))


def means(columns: ArrayLike, seed: int) -> list[Estimate | None]:
    """Each column's mean over the problems, with a percentile bootstrap's interval.

    NaNs are left out, and a column of only NaNs has no mean. One seed draws the same problems for every
    column and every model.
    """
    values = np.asarray(columns, dtype=np.float64).T
    known = ~np.isnan(values)
    sums = _resampled_sums(np.hstack([np.where(known, values, 0), known]), seed)
    totals, counts = np.hsplit(sums, 2)
    estimates: list[Estimate | None] = []
    for column, present, total, count in zip(values.T, known.T, totals.T, counts.T, strict=True):
        if present.any():
            low, high = np.quantile(total[count > 0] / count[count > 0], [0.025, 0.975])
            estimates.append(Estimate(float(column[present].mean()), float(low), float(high)))
        else:
            estimates.append(None)
    return estimates


def _resampled_sums(values: Matrix, seed: int) -> Matrix:
    """The column sums of each resample of the rows of `values`."""
    random, problems = np.random.default_rng(seed), len(values)
    batch = max(_CELLS_AT_ONCE // problems, 1)
    sums = []
    for start in range(0, RESAMPLES, batch):
        size = min(batch, RESAMPLES - start)
        drawn = random.integers(problems, size=(size, problems)) + problems * np.arange(size)[:, None]
        times_drawn = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)
        sums.append(times_drawn.astype(np.float64) @ values)
    return np.vstack(sums)
