"""Predicts a series' next run from its history: the usual level, and how much noise may add to it."""

from collections.abc import Sequence
from itertools import pairwise
from math import expm1, sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from pipeline.questions.steps import MAD_TO_DEVIATION, MIN_POINTS, Values, find_steps, without_spikes

RECENT_POINTS = 50
# The chance that noise alone fails a comparison. It is divided among the comparison's series.
_FALSE_ALARM = 0.014
_FEWEST_TO_POOL = 5  # series
_FEWEST_CHANGES = 10  # from one point to the next, in all short series together
_LEAST_VARIANCE = 1e-12
_MOST_BORROWED = 200  # degrees of freedom
_MEDIAN_COST = 1.4  # the variance of a median, over that of a mean
_MEDIAN_OVER_QUARTILE = 2.117  # the median over the lower quartile of |x|, for normal x


class Expectation(NamedTuple):
    """`usual` is a multiple of the newest cost, and the other fields are logarithms. None if unknown."""

    usual: float | None  # the median since the last step
    allowance: float | None  # how far above `usual` noise may take the next run
    allowance_of_newest: float | None  # how far above the newest point, which has noise of its own
    deviation: float | None


def expectations(histories: Sequence[Values], tests: int) -> list[Expectation]:
    """An expectation for each series of costs. `tests` is the number of series that one verdict rests on.

    A few points say little about one series' noise, so its variance is pooled with those of the others, as
    far as they are alike.
    """
    z = NormalDist().inv_cdf(1 - _FALSE_ALARM / max(tests, 1))
    logs = [np.log(costs / costs[-1]) for costs in histories]
    fitted = {
        index: _fit(costs, logs[index]) for index, costs in enumerate(histories) if len(costs) >= MIN_POINTS
    }
    common, borrowed = _common_variance([(variance, freedom) for _, _, variance, freedom in fitted.values()])
    short = _common_deviation([each for each in logs if len(each) < MIN_POINTS])
    found = []
    for index, own in enumerate(logs):
        if index in fitted:
            level, points, variance, freedom = fitted[index]
            deviation = sqrt((borrowed * common + freedom * variance) / (borrowed + freedom))
            bound = _student(z, borrowed + freedom) * deviation
            found.append(
                Expectation(
                    np.exp(level), bound * sqrt(1 + _MEDIAN_COST / points), bound * sqrt(2), deviation
                )
            )
        else:
            usual = float(np.exp(np.median(own[-4:-1]))) if len(own) > 2 else None
            found.append(Expectation(usual, *[short and z * short * sqrt(2)] * 2, short))  # type: ignore[call-arg]
    return found


def _fit(costs: Values, logs: Values) -> tuple[float, int, float, int]:
    """Returns the level since the last step, its points, the variance, and its degrees of freedom."""
    calm = without_spikes(logs)
    stretches = [calm[start:end] for start, end in pairwise([0, *find_steps(costs), len(costs)])]
    freedom = len(costs) - len(stretches)
    variance = sum(float(stretch.var()) * len(stretch) for stretch in stretches) / freedom
    return float(np.median(stretches[-1])), len(stretches[-1]), variance, freedom


def _common_variance(fits: Sequence[tuple[float, int]]) -> tuple[float, float]:
    """Returns the series' typical variance, and its weight in degrees of freedom.

    The weight is high if the variances differ no more than sampling explains, and 0 if they differ widely.
    """
    if len(fits) < _FEWEST_TO_POOL:
        return 0, 0
    variances, freedom = np.array(fits).T
    logs = np.log(np.maximum(variances, _LEAST_VARIANCE)) + 1 / freedom + 1 / (3 * freedom**2)
    excess = float(logs.var(ddof=1) - np.mean(2 / freedom + 2 / freedom**2))
    worth = min(2 / excess if excess > 0 else _MOST_BORROWED, _MOST_BORROWED, float(freedom.sum()))
    return float(np.exp(logs.mean())), worth if worth >= 1 else 0


def _common_deviation(logs: Sequence[Values]) -> float | None:
    """One standard deviation for all series that are too short for their own. It is robust to a few steps."""
    changes = [np.abs(np.diff(each)) for each in logs if len(each) > 2]
    if len(changes) < _FEWEST_TO_POOL or sum(map(len, changes)) < _FEWEST_CHANGES:
        return None
    # The lower quartile is used, and not the median, as one slow night makes two large changes in every
    # series.
    return (
        MAD_TO_DEVIATION * float(np.quantile(np.concatenate(changes), 0.25)) / sqrt(2) * _MEDIAN_OVER_QUARTILE
    )


def _student(z: float, freedom: float) -> float:
    """The Student's t with the same tail probability as the normal score `z`, after Wallace."""
    return sqrt(freedom * expm1((z * (8 * freedom + 3) / (8 * freedom + 1)) ** 2 / freedom))
