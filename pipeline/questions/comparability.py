"""Decides whether the times of two runs may be compared. Every question uses this one definition."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any, NamedTuple

import polars as pl

from pipeline.catalogue import gpus
from pipeline.questions import keys
from pipeline.questions.runs import flags_among, has_flag
from pipeline.questions.sides import Side
from pipeline.records.frames import distinct
from pipeline.records.observation import PROFILER_TIMER, Flag
from pipeline.render.wording import counted

HOST_MAY_DIFFER = "the host may differ (two collections)"
# In most set-ups these hold for every comparison, so they are shown only with `--all` and in the JSON.
PERMANENT_DOUBTS = (
    HOST_MAY_DIFFER,
    "the software is unknown",
    "the cache state is unknown",
    "the statistic is assumed",
)

_DOUBTFUL_FLAGS = {
    "throttled": "the GPU was throttled",
    "unchecked": "an output was not checked",
    "statistic_assumed": "the statistic is assumed",
    Flag.UNEVEN_LAUNCHES: "the launches may differ in their work",
}
_ASSUMPTIONS = (Flag.HARDWARE_ASSUMED, Flag.PROBLEM_ASSUMED, Flag.PRECISION_ASSUMED, Flag.TIMER_ASSUMED)
_ONE_SITTING = timedelta(days=1)
# A collection timed older problems if this many of its runs, and this share of them, are below the memory
# floor of the versions assumed for them. One or two such runs are more likely kernels that skip their work.
_OLDER_FROM_RUNS, _OLDER_FROM_SHARE = 3, 0.05
_OLDER = "probably timed older, smaller problems"
col = pl.col


class Judgement(NamedTuple):
    """`conflicts` forbid a comparison. `doubts` leave it unverified."""

    conflicts: tuple[str, ...]
    doubts: tuple[str, ...]
    by_method: bool  # its only conflicts are in how the runs were timed

    @property
    def comparability(self) -> str:
        return "incomparable" if self.conflicts else "unverified" if self.doubts else "comparable"

    @property
    def reasons(self) -> tuple[str, ...]:
        return self.conflicts or self.doubts


class _Conflict(str):
    """A finding that forbids a comparison. Any other finding is a doubt."""


class _OtherMethod(_Conflict):
    """A conflict in how the runs were timed."""

    pass


class _Run(NamedTuple):
    """The facts about one run that decide comparability. Many runs share them, and are judged together."""

    collection: str
    source: str
    model: str | None
    gpu_name: str | None
    types: str | None
    timer: str | None
    launch: str | None
    cache: str | None
    scope: str | None
    statistic: str | None
    family: str | None
    environment_digest: str | None
    flags: str
    in_level: bool
    is_catalogued: bool
    has_version: bool
    seems_older: bool


class _Relation(NamedTuple):
    """The facts about a pair that depend on both of its runs."""

    same_task: bool
    same_version: bool
    same_inputs: bool
    same_settings: bool
    same_day: bool
    shares_statistic: bool
    problem_a: str | None  # both are null unless they differ
    problem_b: str | None


def judge(a: Side, b: Side, pairs: pl.DataFrame, *, across_gpus: bool) -> tuple[pl.Series, list[Judgement]]:
    """Judges `pairs`, which have the columns `row_a` and `row_b`.

    Returns for each pair an index into a list of the distinct judgements, and that list.
    """
    (olds, of_a), (news, of_b) = (_described(side, pairs[row]) for side, row in ((a, "row_a"), (b, "row_b")))
    cases = _relations(a, b, pairs).with_columns(old=of_a, new=of_b)
    cases, places = distinct(cases, ["old", "new", *_Relation._fields])
    software = {
        digest: spec.get("software", {})
        for side, runs in ((a, olds), (b, news))
        for digest, spec in side.source.specs(
            {run.environment_digest for run in runs if run.environment_digest}
        ).items()
    }
    found = [
        _judged(olds[old], news[new], _Relation(*rest), software, across_gpus)
        for old, new, *rest in cases.rows()
    ]
    return places, found


def _described(side: Side, rows: pl.Series) -> tuple[list[_Run], pl.Series]:
    runs = side.timeline.select(
        *_Run._fields[:-5],
        flags=flags_among([*_DOUBTFUL_FLAGS, *_ASSUMPTIONS]).list.join(" "),
        in_level=col("level").is_not_null(),
        is_catalogued=keys.is_catalogued(),
        has_version=col("problem_digest").is_not_null(),
        seems_older=col("collection").is_in(list(_older_collections(side))) & has_flag(Flag.PROBLEM_ASSUMED),
    )
    kinds, places = distinct(runs, _Run._fields)
    return list(map(_Run._make, kinds.rows())), places.gather(rows)


def _relations(a: Side, b: Side, pairs: pl.DataFrame) -> pl.DataFrame:
    def both(name: str) -> tuple[pl.Series, pl.Series]:
        return a.timeline[name].gather(pairs["row_a"]), b.timeline[name].gather(pairs["row_b"])

    def same(name: str) -> pl.Series:
        old, new = both(name)
        return old.eq_missing(new)

    def have(name: str) -> pl.Series:
        old, new = both(name)
        return ((old > 0) & (new > 0)).fill_null(False)

    (then, now), (old, new), (old_inputs, new_inputs) = both("recorded_at"), both("problem"), both("workload")
    renamed = (old != new) & a.timeline["level"].gather(pairs["row_a"]).is_not_null()
    return pl.select(
        same_task=same("task"),
        same_version=same("problem_digest"),
        same_inputs=(old_inputs == new_inputs).fill_null(True) | ~same("spelling"),
        same_settings=same("settings"),
        same_day=(then - now).abs() <= _ONE_SITTING,
        shares_statistic=same("statistic") | have("mean_ns") | have("median_ns"),
        problem_a=pl.when(renamed).then(old),
        problem_b=pl.when(renamed).then(new),
    )


def _judged(a: _Run, b: _Run, pair: _Relation, software: Mapping[Any, Any], across_gpus: bool) -> Judgement:
    flags = {*a.flags.split(), *b.flags.split()}
    findings = [
        *_gpu(a.gpu_name, b.gpu_name, flags, across_gpus),
        *_problem(a, b, pair, Flag.PROBLEM_ASSUMED in flags),
        *_must_agree("precision", a.types, b.types, _Conflict, Flag.PRECISION_ASSUMED in flags),
        *_method(a, b, pair, flags),
        *_setting(a, b, pair, *(software.get(run.environment_digest, {}) for run in (a, b))),
        *(doubt for flag, doubt in _DOUBTFUL_FLAGS.items() if flag in flags),
    ]
    conflicts = [finding for finding in findings if isinstance(finding, _Conflict)]
    doubts = tuple(finding for finding in findings if not isinstance(finding, _Conflict))
    by_method = bool(conflicts) and all(isinstance(finding, _OtherMethod) for finding in conflicts)
    return Judgement(tuple(map(str, conflicts)), doubts, by_method)


def _gpu(a: str | None, b: str | None, flags: set[str], across_gpus: bool) -> Iterator[str]:
    if a is None or b is None:
        yield "the GPU is unknown"
    elif not gpus.may_be_the_same(a, b):
        difference = f"the GPU differs ({a} against {b})"
        yield difference if across_gpus else _Conflict(difference)
    elif gpus.resolve(a).products != gpus.resolve(b).products and gpus.resolve(a).products[0].known:
        yield f"the GPU may differ ({a} against {b})"
    elif Flag.HARDWARE_ASSUMED in flags:
        yield "the GPU is assumed"


def _problem(a: _Run, b: _Run, pair: _Relation, assumed: bool) -> Iterator[str]:
    if not pair.same_task:
        yield "nothing says that the two kernels compute the same thing"
    elif a.has_version and b.has_version and not pair.same_version:
        yield _Conflict("the problem changed" + (" (one version is assumed)" if assumed else ""))
    elif a.collection != b.collection and (older := next((run for run in (a, b) if run.seems_older), None)):
        yield _Conflict(f"{older.collection} {_OLDER}")
    elif not a.in_level:
        # In a table, `model` may be the network that was timed.
        if a.model and b.model and a.model != b.model:
            yield f"the model differs ({a.model} against {b.model})"
        if not pair.same_settings:
            yield "the runs state different settings"
        # A workload's digest covers its precision, which is judged on its own.
        elif not pair.same_inputs and a.types == b.types:
            if a.source == b.source and not a.is_catalogued:
                yield _Conflict("the workload's inputs changed")
            elif not a.is_catalogued:
                yield "the two formats describe the workload differently"
    elif a.has_version and b.has_version:
        yield from ["the problem's version is assumed"] * assumed
    elif pair.problem_a:
        yield _Conflict(f"the problem changed ({pair.problem_a} against {pair.problem_b})")
    else:
        yield "the problem's version is unknown"


def _method(a: _Run, b: _Run, pair: _Relation, flags: set[str]) -> Iterator[str]:
    yield from _must_agree("timer", a.timer, b.timer, _OtherMethod, Flag.TIMER_ASSUMED in flags)
    for name in ("launch", "scope"):  # which most sources never state
        if getattr(a, name) or getattr(b, name):
            yield from _must_agree(name, getattr(a, name), getattr(b, name), _OtherMethod)
    if a.timer == b.timer == PROFILER_TIMER and a.source != b.source:
        yield f"the profiler differs ({a.source} against {b.source})"
    if a.statistic and b.statistic and not pair.shares_statistic:
        yield _Conflict(f"the statistic differs ({a.statistic} against {b.statistic})")
    # Every harness times the same thing of a KernelBench problem, or of an operation of the catalogue.
    if a.family != b.family and not a.in_level and not (a.is_catalogued and a.source != b.source):
        yield from _must_agree("protocol", a.family, b.family, _Conflict)


def _setting(
    a: _Run, b: _Run, pair: _Relation, old: Mapping[str, Any], new: Mapping[str, Any]
) -> Iterator[str]:
    if a.collection != b.collection:
        yield HOST_MAY_DIFFER
    # Conditions that neither run states are taken to be equal within one collection and one day.
    same_day = a.collection == b.collection and pair.same_day
    if old == new and (old or same_day):
        if a.environment_digest != b.environment_digest and a.gpu_name == b.gpu_name:
            yield "the GPU's memory or settings differ"
    elif changes := software_changes(old, new):
        yield f"the software differs ({', '.join(changes)})"
    else:
        yield "the software is unknown"
    if a.cache or b.cache or not same_day:
        yield from _must_agree("cache state", a.cache, b.cache, _OtherMethod)


def _must_agree(
    what: str, a: str | None, b: str | None, conflict: type[_Conflict], assumed: bool = False
) -> Iterator[str]:
    """Yields a conflict if the values differ, and a doubt if either is unknown or assumed."""
    if a is None or b is None:
        yield f"the {what} is unknown"
    elif assumed:
        yield f"the {what} is assumed"
        if a != b:
            yield f"the {what} may differ ({a} against {b})"
    elif a != b:
        yield conflict(f"the {what} differs ({a} against {b})")


def _older_collections(side: Side) -> dict[str, tuple[int, int]]:
    """Collections that seem to have timed older problems: their runs below the floor, and in all."""
    if not side.timeline["level"].count():
        return {}
    runs = side.runs("collection", "latency_ns", "flags")
    counts = (
        runs.filter(col("latency_ns") > 0, has_flag(Flag.PROBLEM_ASSUMED))
        .group_by("collection")
        .agg(has_flag(Flag.BELOW_MEMORY_FLOOR).sum(), pl.len())
    )
    return {
        collection: (below, timed)
        for collection, below, timed in counts.rows()
        if below >= max(_OLDER_FROM_RUNS, _OLDER_FROM_SHARE * timed)
    }


def older_problem_advice(a: Side, b: Side) -> list[str]:
    return [
        f"{collection} {_OLDER}: {below:,} of its {timed:,} runs are below the memory floor of the versions "
        "assumed for them, so its times are not compared with other collections'. Ingest its files again "
        "with --problems DIR, the modules that were timed."
        for collection, (below, timed) in sorted((_older_collections(a) | _older_collections(b)).items())
    ]


def software_changes(a: Mapping[str, Any], b: Mapping[str, Any], within: str = "") -> list[str]:
    """Describes each version that both environments state and that differs: `torch 2.10 against 2.11`."""
    changes = []
    for name in sorted(a.keys() & b.keys()):
        if isinstance(a[name], dict) and isinstance(b[name], dict):
            changes += software_changes(a[name], b[name], f"{within}{name} ")
        elif a[name] != b[name]:
            changes.append(f"{within}{name} {a[name]} against {b[name]}")
    return changes


def commonest(tallied: Mapping[str, int]) -> str:
    """The three commonest reasons of `Pairs.tally`, for a message."""
    return "; ".join(f"{reason}, for {counted(count, 'pair')}" for reason, count in list(tallied.items())[:3])
