"""The report: the questions that each section asks. It computes no figure of its own."""

from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote

import polars as pl

from pipeline.asking import QUESTIONS
from pipeline.catalogue.operations import KERNELBENCH, operations
from pipeline.errors import LedgerError
from pipeline.pages import suggestions
from pipeline.pages.layout import SourceQuestions, View, render, view_of
from pipeline.pages.suggestions import Release
from pipeline.questions.run_sources import RunSource
from pipeline.questions.runs import version_order
from pipeline.questions.scoring.ranking import GENERATED
from pipeline.questions.scoring.results import EAGER
from pipeline.questions.steps import MIN_POINTS
from pipeline.render.answer import Link

_MOST_VIEWS = 12  # of a section
_MOST_RUNS_COMPARED = 200_000
_LARGE = 150_000  # runs
_RUNS_LISTED = 5000
col = pl.col


class ReportItem(NamedTuple):
    title: str
    name: str
    values: dict[str, Any] = {}  # noqa: RUF012
    collection: str | None = None  # the one that it is about, if any


class Section(NamedTuple):
    title: str
    questions: list[ReportItem]
    if_empty: str = ""
    most: int = _MOST_VIEWS


def render_report(source: RunSource) -> str:
    """Renders the page. It has no timestamp and no local path, so the same tables give the same page."""
    shown = [
        (section, [_view(source, each) for each in section.questions[: section.most]])
        for section in sections(source)
    ]
    return render("report.html", sections=shown)


def _view(source: RunSource, question: ReportItem) -> View:
    try:
        outcome = QUESTIONS[question.name](SourceQuestions(source), **question.values)
    except LedgerError as error:
        outcome = error
    title = question.title + " (sample data)" * (question.collection in source.samples)
    return view_of(title, question.name, question.values, outcome, _address)


def _address(link: Link) -> str | None:
    return f"#find={quote(str(link.arguments['flag']))}" if "flag" in link.arguments else None


def sections(source: RunSource) -> list[Section]:
    groups = source.runs(tables=[KERNELBENCH]).group_by("collection", "implementation", "model", "role")
    kernels = groups.agg(
        runs=pl.len(), passed=(col("status") == "passed").any(), generated=GENERATED.any()
    ).collect()
    kernels = kernels.sort(
        ~col("generated"),
        ~col("passed"),
        -col("runs").cast(pl.Int64),
        "collection",
        "implementation",
        "model",
    )
    no_kernels = "There are no generated kernels. kledger ingest RUN_FOLDER adds a KernelBench run."
    return [
        Section("Coverage", [ReportItem("", "coverage")]),
        Section("Leaderboard", list(_leaderboards(source)) if kernels["generated"].any() else [], no_kernels),
        Section("Correctness and fast_p", list(_scores(kernels)), no_kernels),
        Section(
            "Eager against compiled",
            list(_compiled(source)),
            "Nothing was timed both ways. kledger run fetches KernelBench's timings.",
        ),
        Section(
            "Trends",
            list(_trends(source)),
            (
                f"Nothing was measured {MIN_POINTS} times. Give each night one name, "
                "with kledger ingest --set collection=nightly."
            ),
        ),
        _versions(source),
        Section(
            "Throughput",
            list(_throughput(source)),
            "No operation of the catalogue was timed. kledger run --source aiter fetches some.",
        ),
        Section("Dtype sweep", [ReportItem("", "sweeps")]),
        Section("Tuning gains", [ReportItem("", "tuning_gains")]),
        Section("Runs", [ReportItem("", "runs", {"limit": _RUNS_LISTED})]),
        Section("Data quality", [ReportItem("", "quality")]),
        Section("Sources", [ReportItem("", "sources")]),
    ]


def _leaderboards(source: RunSource) -> Iterator[ReportItem]:
    """The leaderboard, and one by each label that varies within a collection, such as the turn."""
    yield ReportItem("All models", "leaderboard")
    labels = (
        source.runs(tables=[KERNELBENCH])
        .filter(GENERATED)
        .select("collection", col("labels").map.entries())
        .explode("labels")
    )
    varying = (
        labels.unnest("labels")
        .group_by("collection", "key")
        .agg(col("value").n_unique())
        .filter(col("value") > 1)
        .collect()
    )
    yield from (
        ReportItem(f"By {label}", "leaderboard", {"by": label}) for label in sorted(set(varying["key"]))
    )


def _scores(kernels: pl.DataFrame) -> Iterator[ReportItem]:
    """A score for each candidate, against its own collection's baseline if there is one."""
    own_baseline = set(kernels.filter(implementation=EAGER)["collection"])
    candidates = kernels.filter(col("role").ne_missing("baseline"), col("implementation") != EAGER)
    name = pl.concat_str(
        "collection",
        pl.when(col("implementation").n_unique().over("collection") > 1).then("/" + col("implementation")),
        pl.when(col("model").n_unique().over("collection", "implementation") > 1).then(
            "[model=" + col("model") + "]"
        ),
        ignore_nulls=True,
    )
    for collection, selector in (
        candidates.select("collection", name.alias("name")).unique(maintain_order=True).rows()
    ):
        yield ReportItem(
            selector,
            "score",
            {"collection": selector, "baseline": collection if collection in own_baseline else None},
            collection,
        )


def _compiled(source: RunSource) -> Iterator[ReportItem]:
    runs = source.runs(source.collections.keys() - _large(source)).filter(
        col("implementation").str.starts_with("torch-compile") | (col("implementation") == EAGER)
    )
    modes = (
        runs.group_by("collection", "implementation")
        .len()
        .collect()
        .filter((col("implementation") == EAGER).any().over("collection"))
    )
    for collection, mode, _ in (
        modes.filter(col("implementation") != EAGER)
        .sort(-col("len").cast(pl.Int64), "collection", "implementation")
        .rows()
    ):
        yield ReportItem(
            f"{collection} · {mode}",
            "compare",
            {"a": f"{collection}/{EAGER}", "b": f"{collection}/{mode}"},
            collection,
        )


def _large(source: RunSource) -> set[str]:
    return {name for name, runs in source.collections.items() if runs > _LARGE}


def _trends(source: RunSource) -> Iterator[ReportItem]:
    """Regressions and history for each collection with repeated measurements, the longest series first."""
    own = source.runs(source.collections.keys() - _large(source) - source.public)
    times = own.group_by("collection", "external_id", "gpu_name")
    longest = (
        times.agg(times=pl.struct("recorded_at", "commit", "input_id").n_unique())
        .group_by("collection")
        .agg(col("times").max())
    )
    for name, count in (
        longest.filter(col("times") > 1).sort("times", "collection", descending=True).collect().rows()
    ):
        yield ReportItem(f"Changes in {name}", "regressions", {"selector": name}, name)
        yield from [ReportItem(f"History of {name}", "history", {"name": name}, name)] * (count >= MIN_POINTS)


def _versions(source: RunSource) -> Section:
    """Comparisons of consecutive versions of a framework.

    First comes each framework's newest upgrade that is small enough to compare quickly, on the GPU with the
    most runs.
    """

    def merit(step: tuple[Release, Release]) -> tuple[object, ...]:
        runs = sum(each.runs for each in step)
        return (True, version_order(step[1].version), runs) if runs <= _MOST_RUNS_COMPARED else (False, -runs)

    steps = sorted(suggestions.upgrades(source), key=merit)
    newest = sorted(
        {new.framework: (old, new) for old, new in steps}.values(), key=lambda step: -step[1].runs
    )
    questions = [
        ReportItem(
            f"{new.framework} {old.version} to {new.version} · {new.collection}",
            "compare",
            {"a": old.selector, "b": new.selector, "by": "operation"},
        )
        for old, new in dict.fromkeys([*newest, *steps])
    ]
    if_empty = "No framework has two versions. kledger run --source aiconfigurator fetches many."
    return Section(
        "Versions",
        questions,
        if_empty,
        _MOST_VIEWS if sum(source.collections.values()) <= _LARGE else len(newest),
    )


def _throughput(source: RunSource) -> Iterator[ReportItem]:
    for name in suggestions.held_operations(source):
        if (
            name in operations()
            and operations()[name].read
            and (shapes := suggestions.shapes_of(source, name)).values
        ):
            where = {key: value for key, value in shapes.example["where"].items() if key != shapes.curve}
            yield ReportItem(name, "best", shapes.example | {"where": where, "along": shapes.curve})
