import math

import pytest

from pipeline.records.timing import BadEntry, sampled, summarised
from pipeline.records.units import Unit
from tests.support.building import identified, observation


def columns(timing, *names):
    return identified(observation(timing=timing)).select(names).row(0)


def test_halves_go_up():
    assert [Unit.NS.to_ns(value) for value in (0.5, 1.5, 2.5)] == [1, 2, 3]
    assert columns(summarised(Unit.US, mean=0.0025), "mean_ns") == (3,)


@pytest.mark.parametrize(
    ("text", "unit"), [("ms", Unit.MS), (" µs", Unit.US), ("Seconds", Unit.S), ("m", None)]
)
def test_units_are_known_by_their_usual_spellings(text, unit):
    assert Unit.parse(text) is unit


@pytest.mark.parametrize("number", [float, int])
def test_the_interval_is_clamped_to_the_minimum_but_not_to_the_maximum(number):
    figures = {"mean": 10, "std": 10, "minimum": 9, "maximum": 11}
    timing = summarised(Unit.MS, samples=100, **{name: number(value) for name, value in figures.items()})
    assert columns(timing, "latency_ns", "ci95_low_ns", "ci95_high_ns") == (10_000_000, 9_000_000, 11_960_000)


def test_a_median_has_no_interval():
    timing = summarised(Unit.MS, median=2.0, std=0.1, samples=50)
    assert columns(timing, "statistic", "latency_ns", "mean_ns", "ci95_low_ns") == (
        "median",
        2_000_000,
        None,
        None,
    )


def test_rounding_may_put_a_mean_just_outside_its_range():
    assert columns(summarised(Unit.MS, mean=1.0, minimum=1.004, maximum=1.2), "mean_ns") == (1_000_000,)


@pytest.mark.parametrize(
    "figures",
    [
        *({"mean": value} for value in (0, -1, math.inf, math.nan, 1e-9, 1e300)),
        {"mean": 1.0, "minimum": 2.0, "maximum": 1.5, "std": 0.1},
        {"mean": 1.0, "minimum": 1.1, "maximum": 1.5, "std": 0.1},
        {"mean": 2.0, "minimum": 1.0, "maximum": 1.5, "std": 0.1},
        {"mean": 1.0, "minimum": 1.0, "maximum": 1.0, "std": -0.1},
        {"mean": 1.0, "samples": 0},
        {"mean": 1.0, "samples": 2.5},
    ],
)
def test_impossible_numbers_are_refused(figures):
    assert columns(summarised(Unit.MS, **figures), "reject") == ("impossible_value",)


@pytest.mark.parametrize("value", ["1.5", True, [1]])
def test_what_is_no_number_is_refused(value):
    with pytest.raises(BadEntry, match="no number"):
        summarised(Unit.MS, mean=value)


def test_statistics_are_derived_from_samples():
    timing = sampled(Unit.US, [5, 1, 2, 4, 3])
    assert columns(timing, "mean_ns", "median_ns", "min_ns", "max_ns") == (3000, 3000, 1000, 5000)
    assert columns(timing, "std_ns", "p05_ns", "p95_ns", "samples") == (1581, 1200, 4800, 5)
    assert columns(timing, "ci95_low_ns", "ci95_high_ns") == (1614, 4386)
