"""What every upstream's asset shares: its run configuration, and retries after a transient failure."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg
from pydantic import Field

from pipeline.errors import SourceError
from pipeline.orchestration.metadata import for_the_ui
from pipeline.orchestration.resources import failure
from pipeline.sources import TransientSourceError

RETRY_AFTER_SECONDS: tuple[float, ...] = (5, 10, 20)
_LONGEST_WAIT_SECONDS = 60  # a longer rate limit fails the step, and does not hold its run open


class FetchConfig(dg.Config):
    repo: str = Field(
        default="", description="OWNER/NAME on GitHub, or the path of a clone. Empty for the usual one."
    )
    revision: str = Field(default="", description="A branch, tag or commit. Empty for the newest.")
    offline: bool = Field(default=False, description="Use what the store has fetched before.")
    retry: bool = Field(default=True, description="Try again after a transient failure.")


@contextmanager
def retrying(context: dg.AssetExecutionContext, config: FetchConfig, upstream: str) -> Iterator[None]:
    """Retries the step after a transient SourceError.

    Dagster's RetryPolicy would also retry a terminated step.
    """
    try:
        yield
    except SourceError as error:
        waits = RETRY_AFTER_SECONDS[context.retry_number :] if config.retry else ()
        may_pass = waits and isinstance(error, TransientSourceError)
        if may_pass and (wait := getattr(error, "retry_after", None) or waits[0]) <= _LONGEST_WAIT_SECONDS:
            context.log.warning(f"{upstream}: {for_the_ui(str(error))}")
            raise dg.RetryRequested(len(RETRY_AFTER_SECONDS), wait) from None
        raise failure(f"{upstream}: {error}", unfetched=True) from None
