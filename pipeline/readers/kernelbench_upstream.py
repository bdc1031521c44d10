"""KernelBench's own committed timings, each tied to the commit and the module that it measured."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any

from msgspec import Struct

from pipeline.readers.file import InputFile
from pipeline.readers.kernelbench import timing_file
from pipeline.readers.kernelbench.problems import declared_precision, problem
from pipeline.readers.parsing import json_text
from pipeline.readers.parsing.entries import each, text_field
from pipeline.records import hardware
from pipeline.records.context import precision_name
from pipeline.records.observation import (
    Environment,
    Flag,
    Implementation,
    Item,
    Observation,
    Protocol,
    torch_baseline,
)
from pipeline.records.resource import named, slug

FORMAT = "kernelbench"
VERSION = 2

# Attachments hold the modules at the file's own commit. Those under this prefix are at the pinned commit.
PINNED = "pin/"

# Upstream's baseline script has cast to bf16 since this time. Its files do not record that.
_CASTS_SINCE = "2026-01-20T05:15:41.000Z"

_HOST_TITLES = {"H100_Modal": "Modal", "H100_PCIe_LambdaLabs": "Lambda Labs"}
_HARNESS = "KernelBench timing scripts"
_REPOSITORY = "https://github.com/ScalingIntelligence/KernelBench"
# Do not reword this protocol: its text is hashed into the digests of stored runs.
_HUNDRED_TRIALS = Protocol(
    _HARNESS,
    "cuda_events",
    family=timing_file.FAMILY,
    notes="Mean of 100 timed forward passes (CUDA events, warm-up excluded) of the reference module on fixed "
    "inputs; the 95% interval is the mean's, from the reported standard deviation. The upstream JSON records "
    "no torch or CUDA version. Comparable only within one problem and one timing host.",
    digits=timing_file.DIGITS,
    repository=_REPOSITORY,
    metadata=named("kernelbench-timing-v1", "KernelBench baseline timing"),
)
_OTHER_TRIALS = Protocol(
    _HARNESS,
    "cuda_events",
    family=timing_file.FAMILY,
    notes="Forward passes of the reference module, as many as each run states. Software versions unknown.",
    digits=timing_file.DIGITS,
    repository=_REPOSITORY,
    metadata=named("kernelbench-timing-other-trials", "KernelBench baseline timing, not of 100 trials"),
)


class Revision(Struct):
    sha: str
    time: str


class UpstreamFacts(Struct):
    """What the fetch records about a file."""

    repository: str
    licence: str
    credit: str
    benchmark: str
    commit: Revision  # the commit that wrote the file
    pin: Revision
    in_pin: bool
    changed: list[str]  # the problems whose modules differ at the pin


def problems_in(data: bytes) -> list[str]:
    """The module that each entry timed, as `level1/1_X.py`. Raises InputError."""
    return [f"{entry.level}/{entry.problem}" for _, entry in timing_file.entries(json_text.parse_file(data))]


def recognise(file: InputFile) -> bool:
    """Never by content: only a fetch knows a file's commit."""
    return False


def host_and_mode(path: str) -> tuple[str, Implementation]:
    """Parse a file's path under results/timing. The oldest files have their host in their name."""
    file = PurePosixPath(path)
    mode, rest = timing_file.split_name(file.stem)
    if len(file.parts) == 1 or file.parts[0] == "old":
        return rest or "unnamed", mode
    if rest and file.stem.startswith("baseline_time_torch_compile_"):
        # A backend or mode that is newer than this reader must not pass for the default.
        backend, _, option = file.stem.removeprefix("baseline_time_torch_compile_").partition("_")
        mode = torch_baseline(backend, option or None)
    return "_".join(file.parts[:-1]), mode


def read(file: InputFile) -> Iterator[Item]:
    facts = file.context.facts_as(UpstreamFacts)
    host, mode = host_and_mode(file.name)
    changed, collection = set(facts.changed), str(file.context.collection)
    uncast = facts.commit.time < _CASTS_SINCE

    def observe(position: str, entry: timing_file.Entry) -> Observation:
        level, statistics = timing_file.checked(entry)
        timing, figures = timing_file.timing_of(statistics)
        path = f"{level}/{entry.problem}"
        module = file.attachments.get(path)
        named_commit = facts.pin if facts.in_pin and module and path not in changed else facts.commit
        url = f"https://github.com/{facts.repository}/blob/{named_commit.sha}/KernelBench/{path}"
        stated = None if uncast else _stated_precision(statistics, file.json)
        workload = problem(level, entry.problem, module, precision=stated, url=url)
        return Observation(
            position,
            f"{mode.name}/{path}",
            workload,
            mode,
            _HUNDRED_TRIALS if timing.samples == 100 else _OTHER_TRIALS,
            _environment(host, text_field(statistics, "hardware")),
            timing=timing,
            figures=figures,
            flags=(Flag.PROBLEM_CHANGED,) if path in changed else (),
            observed_at=named_commit.time,
            recorded_at=facts.commit.time,
            precision=declared_precision(workload) if uncast else stated,
            # `observed_at` changes with the pin, so the module's digest distinguishes two timings.
            version=str(workload.module_digest),
            host=_HOST_TITLES.get(collection, collection),
            # Without the label, a store that imports the run would take the precision from its tensors.
            host_labels=None if uncast else {"precision": stated or ""},
        )

    return each(timing_file.entries(file.json), observe)


def _stated_precision(statistics: Mapping[str, Any], document: Mapping[str, Any]) -> str | None:
    own = text_field(statistics, "precision")
    return precision_name(own) if own else timing_file.stated_precision(document)


@lru_cache(maxsize=256)
def _environment(host: str, gpu: str | None) -> Environment:
    known = hardware.lookup(gpu or "unknown")
    model = " ".join(filter(None, [known.product.removeprefix("NVIDIA "), known.form_factor]))
    title = f"KernelBench host · {model} ({_HOST_TITLES.get(host, host)})"
    return Environment(gpu, metadata=named(f"kernelbench-{slug(host)}", title))
