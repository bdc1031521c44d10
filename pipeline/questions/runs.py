"""Loads runs as the frame that every question works on: oldest first, and numbered in the column `row`."""

from collections.abc import Collection, Mapping
from contextvars import ContextVar
from datetime import datetime, timedelta
from typing import Any, Literal

import orjson
import polars as pl

from pipeline.catalogue.operations import dimensions
from pipeline.errors import UsageError
from pipeline.questions import keys
from pipeline.questions.keys import work_field
from pipeline.questions.run_sources import RunSource
from pipeline.records import hardware
from pipeline.records.frames import by_value, from_tuples
from pipeline.records.observation import Flag, Status

Statistic = Literal["mean", "median", "min"]

# Files that were modified this close together may well have been copied or downloaded in any order.
MTIME_ORDER_TOLERANCE = timedelta(minutes=10)
# The fields of a run in an answer's JSON, besides `recorded_at`.
RUN_FIELDS = (
    *("run_digest", "collection", "level", "problem_id", "problem", "implementation", "sample_id"),
    *("gpu", "precision", "family", "status", "latency_ns", "flags", "commit"),
)
# How many more runs the server's current request may load. None for a command, which has no limit.
RUNS_ALLOWED: ContextVar[int | None] = ContextVar("runs allowed", default=None)
FAILED = ~pl.col("status").is_in([Status.PASSED, Status.INCOMPLETE_EVIDENCE])
TIME_COLUMNS = {"mean": "mean_ns", "median": "median_ns", "min": "min_ns"}

_AS_STORED = (
    *("run_digest", "source", "collection", "input_id", "status", "suspect", "flags", "recorded_at"),
    *("latency_ns", "statistic", *TIME_COLUMNS.values(), "std_ns", "ci95_low_ns", "ci95_high_ns"),
    *("samples", "significant_digits", "gpu", "gpu_name", "precision", *keys.METHOD),
    *("level", "problem", "problem_id", "problem_digest", "parameters", "dataset_table"),
    *("implementation", "role", "model", "sample_id", "framework", "framework_version"),
    *("commit", "branch", "protocol_digest", "environment_digest"),
)
_LARGE = 20_000  # runs
_UPSTREAM = "kernelbench"
_TIME = pl.Datetime("us", "UTC")
_OF_AN_INPUT: dict[str, Any] = {
    **dict.fromkeys(("input_id", "origin", "file", "given_commit"), pl.String),
    **dict.fromkeys(("ingested_at", "modified_at", "given_time"), _TIME),
    "duplicates": pl.Int64,
}
col = pl.col


def load(
    source: RunSource,
    rows: pl.LazyFrame,
    *more: pl.Expr | str,
    statistic: Statistic | None = None,
    apart: pl.Expr | None = None,
    renamed: Mapping[str, str] | None = None,
    commit_order: Mapping[str, int] | None = None,
) -> pl.DataFrame:
    """Collects `rows` of `RunSource.runs`, with the columns of the keys and `more`. It also adds:

    - `moment`: the time of the run's commit if that was given, else `recorded_at`.
    - `by_mtime`: whether that is only a file's modification time.
    - `version`: a hash of the commit, branch and labels.
    - `spelling`: a hash of the source's own name and parameters, which may differ for equal work.
    - `benchmark`: see `keys.benchmark`.
    - `line`: the collection, with the run's value of `apart`. A newer run replaces only those of its line.
    - `time_ns` and `time_statistic`: the time by `statistic` if the run has that, else its headline time.
    - `lineage`: the implementation, or the framework if the run `is_versioned` by its framework's releases.
    """
    if renamed:
        was_renamed = col("problem").is_in(list(renamed)) | col("implementation").is_in(list(renamed))
        rows = rows.with_columns(
            col("problem", "implementation").replace(renamed), pl.when(~was_renamed).then("workload_digest")
        )
    is_versioned = (
        col("mode").str.starts_with(col("framework") + "-") & col("framework_version").is_not_null()
    )
    allowed = RUNS_ALLOWED.get()
    runs = (
        (rows if allowed is None else rows.head(allowed + 1))
        .select(
            *_AS_STORED,
            *more,
            work_field("operation"),
            labels=col("labels").map.entries(),
            settings=pl.when(col("level").is_null()).then(work_field("settings")),
            task=keys.task(),
            types=keys.types(),
            spelling=pl.when(col("level").is_null()).then(
                pl.struct("problem", "parameters", work_field("settings")).hash()
            ),
            sizes=pl.when(col("parameters").is_null() & keys.is_catalogued()).then(sizes_text()),
            workload=pl.when(col("workload_digest").is_not_null()).then(col("workload_digest").hash()),
            external=pl.when(col("external_id").is_not_null()).then(col("external_id").hash()),
            is_versioned=is_versioned.fill_null(False),
        )
        .collect(engine="streaming")
    )
    if allowed is not None:
        if len(runs) > allowed:
            raise UsageError("a page cannot load that many runs. Select fewer, or use the command.")
        RUNS_ALLOWED.set(allowed - len(runs))
    runs = _with_inputs(source, _compacted(runs))
    specs = source.specs(runs["protocol_digest"].drop_nulls().unique().to_list())
    wanted = col(TIME_COLUMNS[statistic]) if statistic else pl.lit(None, pl.Int64)
    runs = runs.with_columns(
        in_one_spelling(runs["gpu_name"]),
        by_value(runs["protocol_digest"], lambda digest: _family(specs.get(digest, {}))).alias("family"),
        version=pl.struct("commit", "branch", "labels").hash(),
        line=pl.concat_str(
            "collection", pl.lit(None) if apart is None else apart, separator="/", ignore_nulls=True
        ),
        lineage=pl.when("is_versioned").then("framework").otherwise("implementation"),
        failed=FAILED,
        time_ns=pl.coalesce(wanted, "latency_ns"),
        time_statistic=pl.when(wanted.is_null()).then("statistic").otherwise(pl.lit(statistic)),
    )
    order = [col("moment"), col("recorded_at")]
    if runs["is_versioned"].any():
        versions = runs.select(pl.when("is_versioned").then("framework_version")).to_series()
        order.insert(0, pl.lit(by_value(versions, version_order).rank("dense").fill_null(0)))
    if commit_order:
        order.insert(0, col("commit").replace_strict(commit_order, default=-1, return_dtype=pl.Int64))
    places = runs.select(pl.arg_sort_by(order, maintain_order=True)).to_series()
    runs.drop_in_place("protocol_digest")
    runs = _compacted(runs, places) if not places.is_sorted() else runs
    return runs.with_columns(benchmark=keys.benchmark()).with_row_index("row")


def _compacted(runs: pl.DataFrame, order: pl.Series | None = None) -> pl.DataFrame:
    """Returns the frame in one chunk and in this `order`, using as little memory as it can.

    In a large frame, a column with one value becomes a scalar, and `runs` is emptied in the process.
    """
    if len(runs) < _LARGE:
        return runs.rechunk() if order is None else runs[order]
    compact = pl.DataFrame(height=len(runs))
    for name in runs.columns:
        column = runs.drop_in_place(name)  # so that only one column is ever held twice
        if column.ne_missing(column.head(1)).any():
            compact = compact.with_columns(column.rechunk() if order is None else column.gather(order))
        else:
            compact = compact.with_columns(pl.lit(column.head(1)).first())
    return compact


def _with_inputs(source: RunSource, runs: pl.DataFrame) -> pl.DataFrame:
    """Adds the columns that come from each run's input, with `moment` and `by_mtime`.

    An entry's own timestamp is its `recorded_at`, so the commit time from `--git` is found only on its input.
    """
    ids = runs["input_id"].unique()
    held = set(ids)
    rows = [
        (
            *(
                each.id,
                each.origin,
                each.name,
                each.context.labels.get("commit"),
                each.ingested_at,
                each.modified_at,
            ),
            datetime.fromisoformat(given)
            if (given := each.context.observed_at) and not each.context.time_assumed
            else None,
            each.entries - each.runs - each.picks - each.rejects,
        )
        for each in source.inputs
        if each.id in held
    ]
    inputs = from_tuples(rows, _OF_AN_INPUT)
    places = runs["input_id"].replace_strict(
        inputs["input_id"], range(len(inputs)), default=None, return_dtype=pl.UInt32
    )
    recorded = col("recorded_at")
    # A file that git tracks is dated by its commit. Such a time is a whole second, unlike the file's mtime.
    committed = (recorded.dt.microsecond() == 0) & (
        (recorded - col("modified_at")).abs() >= timedelta(seconds=1)
    )
    is_public = (col("source") == _UPSTREAM) | col("modified_at").is_null()
    return (
        runs.hstack(inputs.drop("input_id")[places])
        .with_columns(
            moment=pl.when(col("commit") == col("given_commit")).then("given_time").fill_null(recorded),
            by_mtime=has_flag(Flag.TIME_ASSUMED) & ~is_public & ~committed.fill_null(False),
        )
        .drop("given_commit", "given_time", "modified_at")
    )


def in_one_spelling(names: pl.Series) -> pl.Series:
    """Gives a GPU that the catalogue does not know one name: the longest of its spellings here."""
    longest = {hardware.model_key(name): name for name in sorted(names.drop_nulls().unique(), key=len)}
    return by_value(names, lambda name: name and longest[hardware.model_key(name)])


def _family(protocol: Mapping[str, Any]) -> str | None:
    family = protocol.get("comparability", {}).get("family")
    return None if family == "unspecified" else family


def version_order(version: str | None) -> str | None:
    """Text that sorts as versions do: 1.3.0rc9, 1.3.0rc10, 1.3.0, 1.3.0.post1."""
    from packaging.version import InvalidVersion, Version

    try:
        parsed = Version(version or "")
    except InvalidVersion:
        return version
    stage = parsed.pre or ("z" if parsed.dev is None else "0", parsed.post or 0)
    return "".join(f"{number:09}." for number in (*parsed.release, 0, 0)[:4]) + f"{stage[0]}{stage[1]:09}"


def labels_in(entries: list[dict[str, str]] | None) -> dict[str, str]:
    """Turns a row's `labels` into a dict."""
    return {each["key"]: each["value"] for each in entries or ()}


def has_flag(*flags: str) -> pl.Expr:
    return pl.any_horizontal(col("flags").list.contains(str(flag)) for flag in flags)


def flags_among(flags: Collection[str], column: str = "flags") -> pl.Expr:
    return col(column).list.filter(pl.element().is_in([str(flag) for flag in flags]))


def sizes_text() -> pl.Expr:
    """`m=1 n=2 k=3`, from the column `work`."""
    pairs = (f"{name}=" + work_field(name).cast(pl.String) for name in dimensions())
    return pl.concat_str(pairs, separator=" ", ignore_nulls=True)


def labels_of(runs: pl.DataFrame) -> pl.Series:
    """What each run computed, in its source's words."""

    def spelled(text: str | None) -> str | None:
        return " ".join(f"{name}={value}" for name, value in orjson.loads(text or "{}").items()) or None

    in_level = pl.format("{}/{}", "level", pl.coalesce("problem", col("problem_id").cast(pl.String)))
    sizes = pl.coalesce(
        by_value(runs["parameters"], spelled),
        pl.concat_str("sizes", "settings", separator=" ", ignore_nulls=True),
    )
    name = col("problem").fill_null("unnamed")
    other = pl.concat_str(
        name, sizes.replace("", None), "model=" + col("model"), separator=" ", ignore_nulls=True
    )
    return runs.select(label=pl.coalesce(in_level, other)).to_series()


def with_labels(runs: pl.DataFrame) -> pl.DataFrame:
    return runs.with_columns(labels_of(runs))


def natural_order(label: pl.Expr) -> pl.Expr:
    """Sorts text with its numbers in the order of their size."""
    padded = label.str.replace_all("[0-9]{1,18}", "\x01" + "0" * 18 + "${0}")
    return padded.str.replace_all("\x010*([0-9]{18})", "\x01${1}")


def reading_order(runs: pl.DataFrame) -> pl.Series:
    """The indexes that sort these runs by problem, implementation and sample."""
    order = natural_order(col("label")), col("implementation"), col("sample_id").fill_null(0)
    return with_labels(runs).select(pl.arg_sort_by(order, maintain_order=True)).to_series()


def in_reading_order(runs: pl.DataFrame) -> pl.DataFrame:
    return with_labels(runs)[reading_order(runs)]


def as_json(runs: pl.DataFrame) -> pl.Series:
    """A struct for each run, or null for a row of nulls. `recorded_at` is in Python's ISO format."""
    time = col("recorded_at").dt.to_string("%FT%T%.6f+00:00").str.replace(".000000", "", literal=True)
    return runs.select(
        pl.when(col("run_digest").is_not_null()).then(pl.struct(*RUN_FIELDS, recorded_at=time))
    ).to_series()
