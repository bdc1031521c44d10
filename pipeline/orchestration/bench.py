"""Measurements on this machine's GPU, as an asset."""

import shlex
import subprocess
import sys
from typing import Literal

import dagster as dg
from pydantic import Field

from pipeline.orchestration import checks, choosing, source_steps
from pipeline.orchestration.holdings import SOURCES
from pipeline.orchestration.resources import LedgerResource
from pipeline.orchestration.source_steps import StepResults
from pipeline.orchestration.upstream import STAGES
from pipeline.shipped import SAMPLES


class BenchConfig(dg.Config):
    command: Literal["problems", "reevaluate", "kernel", "sweep", "tune"] = Field(
        default="problems", description="The command of `kledger bench`."
    )
    arguments: str = Field(
        default="",
        description="What follows it on a command line. With none, `problems` times the sample problems.",
    )
    device: str = Field(default="cuda", description="cuda, cuda:N or cpu.")
    enabled: bool = Field(
        default=False, description="Measure with these defaults, even beside other sources."
    )

    def command_line(self, action: str) -> list[str]:
        try:
            words = shlex.split(self.arguments)
        except ValueError as error:
            raise dg.Failure(f"arguments: {error}.") from None
        if not words and self.command == "problems":
            words = [str(SAMPLES / "problems")]
        program = [sys.executable, "-m", "pipeline.gpu.pipes", action]
        return [*program, self.command, *words, "--device", self.device]


@dg.multi_asset(
    specs=[
        source_steps.spec(
            "gpu_benchmarks",
            "One row per run that `kledger bench` measured. It measures only if asked, or the only source.",
            {"pytorch", "parquet"},
        )
    ],
    check_specs=checks.specs("gpu_benchmarks", *checks.OF_DATA),
    can_subset=True,
)
def gpu_benchmarks(
    context: dg.AssetExecutionContext, config: BenchConfig, ledger: LedgerResource
) -> StepResults:
    with ledger.opened(context, "Measuring") as opened:
        taken = {}
        if not (why_not := _why_not(context, config)):
            launched = dg.PipesSubprocessClient().run(context=context, command=config.command_line("measure"))
            (report,) = launched.get_custom_messages()
            if "error" in report:
                raise dg.Failure(report["error"])
            if (summary := opened.ingest(report["capture"])).errors:
                raise dg.Failure(summary.errors[0])
            taken["gpu_benchmarks"] = source_steps.took_in(context, summary)
        yield from source_steps.results(context, opened, ledger.holdings(opened), taken, why_not)


def _why_not(context: dg.AssetExecutionContext, config: BenchConfig) -> str:
    """The reason not to measure in this run, or an empty string to go ahead."""
    is_alone = choosing.selected_assets(context) & {*SOURCES, *STAGES} == {"gpu_benchmarks"}
    if not context.selected_asset_keys or not (is_alone or config.model_dump() != BenchConfig().model_dump()):
        return "Not asked to measure. Materialize it alone, or set enabled in the launchpad."
    # Dagster fails a step that has used Pipes and yields nothing, so the device is looked for first.
    return subprocess.run(config.command_line("probe"), stdout=subprocess.PIPE, text=True).stdout.strip()
