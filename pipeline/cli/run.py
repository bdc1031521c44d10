"""`kledger run` and `kledger ui`, the two commands that use Dagster."""

import os
import re
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

from pipeline.cli.arguments import (
    Cluster,
    Inbox,
    Json,
    StoreOption,
    Texts,
    WorkersOption,
    about,
    repeated,
    switch,
)
from pipeline.cli.output import print_error, progress, say, warn
from pipeline.cli.pages import listening_socket
from pipeline.cli.summary import print_summary
from pipeline.errors import UsageError


def run(
    *,
    repo: Annotated[
        str | None,
        about(
            "A repository on GitHub, or a clone. By default $KLEDGER_REPO, else KernelBench's own.",
            "OWNER/NAME|PATH",
        ),
    ] = None,
    revision: Annotated[
        str | None, about("Its branch, tag or commit. By default, the newest.", "REV")
    ] = None,
    history: Annotated[
        bool, switch("Also what KernelBench and liger-kernel have deleted or overwritten.")
    ] = False,
    source: Annotated[
        Texts,
        repeated(
            "Also liger-kernel, kernelindex, aiconfigurator or aiter. By default, those in $KLEDGER_SOURCES.",
            "NAME[=REPO][@REV]",
        ),
    ] = (),
    source_filter: Annotated[
        Texts,
        repeated(
            "Of aiconfigurator or aiter, only these paths below its data folder, such as 'l40s/gemm/**'.",
            "GLOB",
        ),
    ] = (),
    source_bundles: Annotated[bool, switch("Write bundles of those two as well: 1.5 kB a run.")] = False,
    samples: Annotated[bool, switch("Also the H100 measurements in the package.")] = False,
    inbox: Inbox = None,
    offline: Annotated[bool, switch("Use what the store has fetched before.")] = False,
    strict: Annotated[
        bool, switch("Exit 1 if a source fails, or an entry or data file is not taken.")
    ] = False,
    workers: WorkersOption = None,
    cluster: Cluster = None,
    store: StoreOption = None,
    json: Json = False,
) -> int:
    """Take in KernelBench's timings and the inbox, through Dagster."""
    if inbox and not Path(inbox).is_dir():
        raise UsageError(f"--inbox {inbox}: there is no such folder.")
    from pipeline.orchestration.catalogs import EVERYTHING, CatalogConfig
    from pipeline.orchestration.choosing import scheduled_sources, words_of
    from pipeline.orchestration.holdings import asset_name
    from pipeline.orchestration.launch import materialise
    from pipeline.orchestration.resources import LedgerResource
    from pipeline.orchestration.upstream import UpstreamConfig
    from pipeline.sources.catalogs import CATALOGS

    ledger = LedgerResource(store=store, inbox=inbox, workers=workers, cluster=cluster)
    fetch = UpstreamConfig(
        repo=repo or "", revision=revision or "", history=history, offline=offline, retry=False
    )
    sources, scheduled = dict(_source(text, CATALOGS) for text in source), scheduled_sources()
    wanted = [name for name in CATALOGS if name in sources or asset_name(name) in scheduled]
    if source_filter and not any(CATALOGS[name].patterns for name in wanted):
        raise UsageError("--source-filter goes with --source aiconfigurator or --source aiter.")
    catalogs = {}
    for name in wanted:
        if history and not CATALOGS[name].has_history:
            warn(f"--history does not apply to {name}, which is taken as it stands at one revision.")
        own_repo, own_revision = sources.get(name, ("", ""))
        catalogs[asset_name(name)] = CatalogConfig(
            enabled=True,
            repo=own_repo,
            revision=own_revision,
            offline=offline,
            retry=False,
            filter=list(source_filter) or words_of("KLEDGER_SOURCE_FILTER") or EVERYTHING,
            bundles=source_bundles,
            history=history and CATALOGS[name].has_history,
        )
    with progress() as report:
        result = materialise(ledger, fetch, catalogs, samples or "h100_samples" in scheduled, report)
    summary = result.summary

    published = any(not file.error for file in summary.files)
    named = {asset_name(name) for name in sources} | ({"fetched"} if repo else set())
    fatal = [why for asset, why in result.unfetched.items() if asset in named or strict or not published]
    for message in result.warnings + [why for why in summary.source_errors if why not in fatal]:
        warn(_with_its_own_flags(message, CATALOGS))
    for message in dict.fromkeys(fatal + result.failures):
        print_error(_with_its_own_flags(message, CATALOGS))
    if summary.files or json or not (fatal or result.failures):
        print_summary(summary, json, list_files=False)
    return int(
        bool(
            fatal
            or result.failures
            or summary.errors
            or (strict and (summary.has_faulty_entries or summary.unread))
        )
    )


def _with_its_own_flags(message: str, sources: Collection[str]) -> str:
    """Rewrites --repo and --revision, which are KernelBench's, as --source in another source's message."""
    if (name := message.partition(":")[0]) not in sources:
        return message
    message = re.sub(r"--repo( PATH)?", f"--source {name}=PATH", message)
    return message.replace("--revision", f"--source {name}@REV")


def _source(text: str, known: Collection[str]) -> tuple[str, tuple[str, str]]:
    """Splits `NAME[=REPO][@REV]` into `(name, (repository, revision))`."""
    match = re.fullmatch(r"([^=@]+)(?:=(.+?))?(?:@([^@:]+))?", text)
    if not match or match[1] not in known:
        raise UsageError(f"--source {text}: the optional upstreams are {', '.join(known)}.")
    return match[1], (match[2] or "", match[3] or "")


def ui(
    *,
    inbox: Inbox = None,
    host: Annotated[str, about("The address to listen at. The UI has no login.", "HOST")] = "127.0.0.1",
    port: Annotated[int, about("The port to listen at.", "N")] = 3000,
    samples: Annotated[bool, switch("Take the H100 samples in with the other sources.")] = False,
    store: StoreOption = None,
) -> int:
    """Start Dagster's UI, with the daily schedule and the inbox.

    Its history is kept in $DAGSTER_HOME, else in .dagster.
    """
    from pipeline.orchestration import choosing, jobs, notifications, serving
    from pipeline.sources.inbox import inbox_folder
    from pipeline.store.store import Store

    # Check these settings now. Dagster would start with wrong ones, and bury the error in its log.
    notifications.addresses()
    jobs.cron_setting()
    sources = choosing.scheduled_sources() + ["h100_samples"] * samples
    (opened := Store(store)).exists()
    listening_socket(host, port).close()

    home, drop = Path(os.environ.get("DAGSTER_HOME") or ".dagster").absolute(), inbox_folder(inbox)
    serving.prepare_home(home)
    drop.mkdir(parents=True, exist_ok=True)
    say(f"Starting Dagster at http://{host}:{port}, for {opened.location}.")
    say(f"Results that are dropped in {drop} are ingested.")
    sys.stdout.flush()
    variables = {
        "KLEDGER_STORE": opened.location,
        "KLEDGER_INBOX": str(drop),
        "KLEDGER_SOURCES": ",".join(sources),
    }
    return serving.serve(home, host, port, variables)
