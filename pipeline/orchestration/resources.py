"""The one resource: where the store and the inbox are, and who does the work."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Self

import dagster as dg
from pydantic import Field

from pipeline.errors import LedgerError
from pipeline.ingestion.local import files_at
from pipeline.ledger import Ledger
from pipeline.orchestration import processes
from pipeline.orchestration.holdings import Holdings
from pipeline.orchestration.metadata import for_the_ui
from pipeline.sources.folder import FoundFile
from pipeline.sources.inbox import inbox_folder, settled
from pipeline.store.store import locate
from pipeline.workers import Progress, repeated

AS_PRINTED_KEY = "on the command line"
LOG_EVERY_SECONDS = 5.0

StepContext = dg.AssetExecutionContext | dg.AssetCheckExecutionContext | dg.OpExecutionContext

# `kledger run` sets this, to draw its progress bar.
reporting_to: ContextVar[Progress | None] = ContextVar("reporting_to", default=None)


class LedgerResource(dg.ConfigurableResource["LedgerResource"]):
    """Where the data is, and who does the work. What is left out comes from the environment."""

    store: str | None = Field(
        default=None, description="A folder or s3://…. Default: KLEDGER_STORE, else data/store."
    )
    inbox: str | None = Field(
        default=None, description="The drop folder. Default: KLEDGER_INBOX, else data/inbox."
    )
    workers: int | None = Field(
        default=None, description="Local processes. Default: every core, for large work."
    )
    cluster: str | None = Field(
        default=None, description="A Dask scheduler's address. Default: KLEDGER_CLUSTER."
    )

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Self]:
        instance, run = context.instance, context.run
        with processes.watched(instance, run) if instance and run else nullcontext():
            yield self

    @contextmanager
    def opened(self, context: StepContext, doing: str = "Preparing") -> Iterator[Ledger]:
        """Opens the ledger, creating its store if need be. A LedgerError fails the step with one line."""
        try:
            with _logged(context, doing) as progress:
                cluster = self.cluster or os.environ.get("KLEDGER_CLUSTER")
                ledger = Ledger(self.store, self.workers, cluster, progress, quiet=True)
                ledger.create()
                yield ledger
        except LedgerError as error:
            raise failure(str(error)) from None

    def holdings(self, ledger: Ledger, *, whole: bool = False) -> Holdings:
        """What the store holds. With `whole`, it raises LedgerError if the store is damaged."""
        store, survey = ledger.open_whole() if whole else ledger.open()
        return Holdings(store, survey.inputs, inbox_folder(self.inbox))

    def inbox_files(self, quiet_seconds: float) -> list[FoundFile]:
        folder = inbox_folder(self.inbox)
        return settled(files_at([folder], locate(self.store)), quiet_seconds) if folder.is_dir() else []


@contextmanager
def _logged(context: StepContext, doing: str) -> Iterator[Progress]:
    """Logs the newest progress on a timer, so that a step is never silent however long one task takes."""
    bar, newest = reporting_to.get(), [f"{doing}: 0 of 1"]

    def note(label: str, done: int, total: int) -> None:
        newest[0] = f"{label}: {done:,} of {total:,}"
        if bar:
            bar(label, done, total)

    # Nobody reads the log of an instance in memory, and it is not safe for a second thread.
    timer = repeated(lambda: context.log.info(newest[0]), LOG_EVERY_SECONDS)
    with nullcontext() if context.instance.is_ephemeral else timer:
        yield note


def failure(message: str, *, unfetched: bool = False) -> dg.Failure:
    """A step's failure.

    Its metadata keeps the original message for `kledger run`, and the UI gets its own.
    """
    metadata: dict[str, str | bool] = {AS_PRINTED_KEY: message, "unfetched": unfetched}
    return dg.Failure(for_the_ui(message), metadata)
