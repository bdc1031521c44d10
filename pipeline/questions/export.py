"""A selection of runs, as KernelIndex bundles or as a KernelBench baseline file."""

from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import orjson
import polars as pl

from pipeline.catalogue import gpus, rules
from pipeline.dataset.writing import selection_filters
from pipeline.errors import LedgerError, UsageError
from pipeline.questions.keys import work_field
from pipeline.questions.selection import values_of
from pipeline.readers import published
from pipeline.readers.kernelbench_upstream import FORMAT as UPSTREAM_SOURCE
from pipeline.records import bundle_packing, privacy
from pipeline.records.builder import MAX_MANIFEST_BYTES
from pipeline.records.observation import Flag, Manifests, Status
from pipeline.records.resource import Resource, ResourceText
from pipeline.records.units import Unit
from pipeline.render.wording import choices
from pipeline.store.columns import REFERENCES
from pipeline.store.copies import originals
from pipeline.store.store import Store

_FIGURES = ("mean", "std", "min", "max", "median")
_NS_PER_MS = Unit.MS.to_ns(1)


def held_values(store: Store, wanted: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Resolves each column's wanted values to stored ones, such as `H100` to every H100's name.

    Raises LedgerError for a value that no selected run has.
    """
    runs, found = _runs_of(store, wanted), dict[str, list[str]]()
    for column, values in wanted.items():
        held, found[column] = (
            values_of(runs, work_field(column) if column == "operation" else pl.col(column)),
            [],
        )
        for value in values:
            if not (fitting := _meant(column, value, held)):
                raise LedgerError(
                    f'no selected run has the {column} "{value}". They have: {choices(held, value)}.'
                )
            found[column] += sorted(fitting)
        runs = runs.filter(selection_filters({column: found[column]}, None))
    return found


def _meant(column: str, value: str, held: Collection[str]) -> Collection[str]:
    if column == "gpu":
        return gpus.matching(value, held)
    aliases = rules.match_rules(None, value).recipe.operations[:1] if column == "operation" else ()
    return [name for name in (value, *aliases) if name in held][:1]


def _runs_of(store: Store, wanted: Mapping[str, Sequence[str]]) -> pl.LazyFrame:
    named = wanted.get("collection")
    return store.scan(
        "runs", collections=named if named and all(store.parts_of([name]) for name in named) else None
    )


def select(store: Store, wanted: Mapping[str, Sequence[str]], before: datetime | None = None) -> pl.DataFrame:
    """The runs that have one of the wanted values in each column, and were recorded before `before`."""
    selected = (
        _runs_of(store, wanted).filter(True, *selection_filters(held_values(store, wanted), before)).collect()
    )
    if selected.is_empty():
        raise LedgerError(
            f"no selected run was recorded before {before}." if before else "the store holds no runs."
        )
    return selected


def as_bundles(store: Store, runs: pl.DataFrame, own_sources: Container[str]) -> Iterator[tuple[str, bytes]]:
    """Yields each bundle's file name and bytes.

    Runs of `own_sources` were built by our readers and not imported. They get labels for the columns that
    their manifests lack, so that importing the bundle restores those.
    """
    resources = store.resources({digest for name in REFERENCES for digest in runs[name].unique()})
    passed_on, new_digests = _without_private(resources)
    parts = runs.partition_by("collection", as_dict=True)
    for (collection,) in sorted(parts):
        part = parts[collection,]
        manifests = pl.Series("manifest", list(_labelled(part, resources, own_sources)), pl.String)
        labelled = part.with_columns(
            _referring_to(privacy.manifests_to_pass_on(manifests), new_digests),
            privacy.column_to_pass_on(part["environment_metadata"], is_json=True),
        )
        prefix = bundle_packing.collection_prefix(collection)
        for bundle in bundle_packing.pack(labelled.to_arrow(), passed_on):
            yield f"{prefix}-{bundle_packing.bundle_name(bundle)}", bundle


def _without_private(resources: Mapping[str, ResourceText]) -> tuple[dict[str, ResourceText], dict[str, str]]:
    """Hides home folders and credentials in these resources.

    Returns them by their stored digests, and the new digest of each one that changed.
    """
    cleaned: dict[str, ResourceText] = {}
    new_digests: dict[str, str] = {}
    for are_operations in (True, False):  # operations first, as the others refer to them
        own = {
            key: each for key, each in resources.items() if (each.kind == "OperationSpec") == are_operations
        }
        texts = pl.Series([each.text for each in own.values()], dtype=pl.Binary).cast(pl.String)
        texts = _referring_to(privacy.manifests_to_pass_on(texts), new_digests)
        for (digest, (kind, _)), text in zip(own.items(), texts, strict=True):
            cleaned[digest] = ResourceText(kind, text.encode())
            # A snapshot's manifest may have lost its private text already.
            if (new := Resource.of(orjson.loads(text)).digest) != digest:
                new_digests[digest] = new
    return cleaned, new_digests


def _referring_to(manifests: pl.Series, new_digests: dict[str, str]) -> pl.Series:
    return manifests.str.replace_many(new_digests) if new_digests else manifests


def _labelled(
    runs: pl.DataFrame, resources: Mapping[str, ResourceText], own_sources: Container[str]
) -> Iterator[str]:
    parsed: dict[bytes, Resource] = {}

    def resource(digest: str, metadata: str | None = None) -> Resource:
        text = resources[digest][1]
        text = bundle_packing.with_metadata(text, metadata.encode()) if metadata else text
        return parsed.get(text) or parsed.setdefault(text, Resource.of(orjson.loads(text)))

    for row in runs.iter_rows(named=True):
        manifest = orjson.loads(row["manifest"])
        if manifest["spec"].get("sourceNative", {}).get("source") not in own_sources:
            yield row["manifest"]
            continue
        referred = {part: resource(row[f"{part}_digest"]) for part in Manifests._fields[1:]}
        referred["environment"] = resource(row["environment_digest"], row["environment_metadata"])
        labels = published.labels_for(row, Manifests(Resource.of(manifest), **referred))
        metadata = manifest["metadata"] | ({"labels": labels} if labels else {})
        text = bundle_packing.with_metadata(row["manifest"].encode(), orjson.dumps(metadata))
        yield text.decode() if len(text) <= MAX_MANIFEST_BYTES else row["manifest"]


def as_baseline(
    store: Store, runs: pl.DataFrame, newest: bool, warn: Callable[[str], None]
) -> tuple[str, dict[str, dict[str, Any]]]:
    """Returns the baseline's mode, and `{level: {problem file: statistics}}` in the source's milliseconds."""
    runs = runs.filter(~pl.col("run_digest").is_in(list(originals(store))))
    timed = runs.filter(
        pl.col("role") == "baseline",
        pl.col("status") == Status.PASSED,
        pl.all_horizontal(pl.col("level", "problem", "mode", "mean_ns").is_not_null()),
    )
    if timed.is_empty():
        raise LedgerError("no selected run is a baseline of a KernelBench problem with a mean time.")
    for column in ("collection", "mode", "timer", "cache"):
        if timed[column].n_unique() > 1:
            held = _listed(timed[column])
            raise UsageError(f"a baseline file holds one {column}. Pass --{column} with one of: {held}.")
    if left_out := len(runs) - len(timed):
        warn(f"runs that are not timed baselines of KernelBench problems are left out: {left_out:,}.")
    chosen = _one_for_each_problem(timed, newest)
    for message in _mixtures(chosen):
        warn(message)

    levels: dict[str, dict[str, Any]] = {}
    for row in chosen.sort("level", "problem_id", "problem").iter_rows(named=True):
        levels.setdefault(row["level"], {})[row["problem"]] = _statistics(row)
    return chosen["mode"][0], levels


def _one_for_each_problem(runs: pl.DataFrame, newest: bool) -> pl.DataFrame:
    if newest:
        runs = runs.filter(pl.col("recorded_at") == pl.col("recorded_at").max().over("level", "problem"))
    repeated = runs.filter(pl.len().over("level", "problem") > 1).sort("level", "problem")
    if repeated.is_empty():
        return runs
    level, problem = repeated.select("level", "problem").row(0)
    twins = repeated.filter(level=level, problem=problem)
    remedies = [f"--{column}" for column in ("gpu", "precision", "source") if twins[column].n_unique() > 1]
    if twins["recorded_at"].n_unique() > 1:
        remedies.append("--newest (with --before for an earlier version)")
    if twins["input_digest"].n_unique() > 1:
        remedies.append(f"--input-digest (one of {_listed(twins['input_digest'])})")
    remedy = f"Choose with {' or '.join(remedies)}." if remedies else "Its file gives it more than once."
    raise UsageError(f"{level}/{problem} has {len(twins)} timings, and a baseline file holds one. {remedy}")


def _mixtures(runs: pl.DataFrame) -> Iterator[str]:
    """Warnings about differences among these runs that a baseline file cannot show."""
    if runs["gpu"].n_unique() > 1:
        yield f"the timings are of several GPUs: {_listed(runs['gpu'])}. Pass --gpu for one."
    # Upstream times each problem in the precision that it declares, so several are normal there.
    if (cast := runs.filter(pl.col("source") != UPSTREAM_SOURCE)["precision"]).n_unique() > 1:
        yield f"the timings are in several precisions: {_listed(cast)}. Pass --precision for one."
    if runs["input_digest"].n_unique() > 1 and (times := runs["recorded_at"].unique().sort()).len() > 1:
        yield f"the timings are of several files or versions, from {times[0]:%F} to {times[-1]:%F}."
    if changed := runs["flags"].list.contains(Flag.PROBLEM_CHANGED.value).sum():
        yield f"timings of problems that upstream has changed since: {changed:,}."


def _listed(values: pl.Series) -> str:
    return choices(values.fill_null("unknown").unique())


def _statistics(row: Mapping[str, Any]) -> dict[str, Any]:
    native = orjson.loads(row["manifest"])["spec"].get("sourceNative", {}).get("metrics", {})
    figures = {
        name: float(native.get(f"{name}_ms", row[f"{name}_ns"] / _NS_PER_MS))
        for name in _FIGURES
        if row[f"{name}_ns"] is not None
    }
    others = {"num_trials": row["samples"], "hardware": row["gpu"]}
    if row["source"] != UPSTREAM_SOURCE:
        others["precision"] = row["precision"]
    return figures | {name: value for name, value in others.items() if value is not None}
