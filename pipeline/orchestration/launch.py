"""Materialises the assets in this process, for `kledger run`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import dagster as dg

from pipeline.errors import UsageError
from pipeline.ledger import Ledger
from pipeline.orchestration import catalogs, local, upstream
from pipeline.orchestration.checks import ENTRIES_USABLE, FAULTS_KEY, FILES_READABLE
from pipeline.orchestration.resources import AS_PRINTED_KEY, LedgerResource, reporting_to
from pipeline.orchestration.source_steps import whole_run
from pipeline.store.store import Store
from pipeline.summary import Summary
from pipeline.workers import Progress

T = TypeVar("T")

_ASSETS = [
    *(upstream.fetched, upstream.converted, upstream.tables, upstream.bundles, upstream.published_intact),
    *(local.local_files, local.h100_samples, *catalogs.assets),
]
_INTERRUPTS = ("DagsterExecutionInterruptedError", "KeyboardInterrupt")


@dataclass
class Materialised:
    summary: Summary
    unfetched: dict[str, str] = field(default_factory=dict)  # the error of each asset that could not fetch
    failures: list[str] = field(default_factory=list)  # the errors of all other steps and checks
    warnings: list[str] = field(default_factory=list)


def materialise(
    ledger: LedgerResource,
    fetch: upstream.UpstreamConfig,
    catalog_configs: Mapping[str, catalogs.CatalogConfig],
    samples: bool,
    progress: Progress | None = None,
) -> Materialised:
    """Runs the assets that write the store. With DAGSTER_HOME set, the runs show in that instance's UI."""
    Ledger(ledger.store).create()
    result = Materialised(Summary(Store(ledger.store).location))
    # KernelBench goes first, as local results may use its problem modules. Each item is a run of its own, so
    # that one failure does not stop the others.
    runs: list[tuple[Sequence[str], Mapping[str, dg.Config]]] = [
        (upstream.STAGES, {"fetched": fetch}),
        (["local_files", *["h100_samples"] * samples], {}),
        *(([name], {name: config}) for name, config in catalog_configs.items()),
    ]
    with _instance() as instance, _setting(whole_run, result.summary), _setting(reporting_to, progress):
        for assets, configs in runs:
            _add(result, _run(instance, ledger, assets, configs))
    result.summary.source_errors = list(result.unfetched.values())
    return result


def _run(
    instance: dg.DagsterInstance,
    ledger: LedgerResource,
    names: Sequence[str],
    configs: Mapping[str, dg.Config],
) -> dg.ExecuteInProcessResult:
    keys = set(map(dg.AssetKey, names))
    run = dg.materialize(
        [each for each in _ASSETS if keys & {*each.keys, *(check.asset_key for check in each.check_keys)}],
        selection=list(keys),
        resources={"ledger": ledger},
        run_config=dg.RunConfig(dict(configs), loggers={"console": {"config": {"log_level": "CRITICAL"}}}),
        instance=instance,
        raise_on_error=False,
        tags={"dagster/max_retries": "0"},
    )
    errors = [event.step_failure_data.error for event in run.get_step_failure_events()]
    if any(error and error.cls_name in _INTERRUPTS for error in errors):
        raise KeyboardInterrupt
    return run


def _add(result: Materialised, run: dg.ExecuteInProcessResult) -> None:
    failed_checks = [check for check in run.get_asset_check_evaluations() if not check.passed]
    for check in failed_checks:
        if check.check_name not in (FILES_READABLE, ENTRIES_USABLE):  # the summary has those
            first = str(check.metadata[FAULTS_KEY].value).partition("\n")[0]
            line = f"the check {check.check_name} failed: {first}"
            (result.warnings if check.severity == dg.AssetCheckSeverity.WARN else result.failures).append(
                line
            )
    for event in run.get_step_failure_events():
        step, failure = str(event.step_key), event.step_failure_data
        said = failure.user_failure_data.metadata if failure.user_failure_data else {}
        if AS_PRINTED_KEY in said and said["unfetched"].value:
            result.unfetched[step] = str(said[AS_PRINTED_KEY].value)
        elif AS_PRINTED_KEY in said:
            result.failures.append(str(said[AS_PRINTED_KEY].value))
        elif failure.error and failure.error.cls_name != "DagsterAssetCheckFailedError":
            result.failures.append(f"{step} failed: {(failure.error.cause or failure.error).message.strip()}")


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _instance() -> dg.DagsterInstance:
    if home := os.environ.get("DAGSTER_HOME"):
        if not (Path(home).is_absolute() and Path(home).is_dir()):
            raise UsageError(f"DAGSTER_HOME is {home}, which is not the absolute path of a folder.")
        return dg.DagsterInstance.get()
    return dg.DagsterInstance.ephemeral(settings={"telemetry": {"enabled": False}})
