"""The measuring commands, shared by `kledger bench` and `python -m pipeline.gpu`."""

import argparse
import re
import sys
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from pipeline.errors import UsageError
from pipeline.gpu.jobs import Json, Settings
from pipeline.gpu.plans import audit, kernel, problems, reevaluate, sweep, tune
from pipeline.gpu.plans.values import positive_integer, positive_number

_PLANS = {
    "problems": problems,
    "reevaluate": reevaluate,
    "audit": audit,
    "kernel": kernel,
    "sweep": sweep,
    "tune": tune,
}
_CAPTURES = Path("data", "captures")
_AUDITS = Path("data", "audits")


def add_commands(parser: argparse.ArgumentParser) -> list[argparse.ArgumentParser]:
    """Add the commands to `parser`, and return the parsers of those whose results can be stored."""
    choice = parser.add_subparsers(dest="benchmark", required=True, metavar="|".join(_PLANS))
    added = []
    for name, plan in _PLANS.items():
        command = choice.add_parser(name, help=plan.__doc__, description=plan.__doc__, allow_abbrev=False)
        plan.add_arguments(command)
        _add_shared_arguments(command, _AUDITS if plan is audit else _CAPTURES)
        if plan is audit:
            command.set_defaults(samples=1, warmup=1, cache="warm", tf32=False)
        else:
            _add_timing_arguments(command)
            added.append(command)
    return added


def parser_that_stores(name: str) -> argparse.ArgumentParser:
    summary = "Measure on this machine's GPU, write a capture file, and ingest it."
    parser = argparse.ArgumentParser(name, description=summary)
    for command in add_commands(parser):
        command.add_argument("--store", metavar="DIR|s3://…", help="default: $KLEDGER_STORE, else data/store")
        command.add_argument("--no-bundles", action="store_true", help="write the tables only")
    return parser


def measure(arguments: argparse.Namespace) -> Path:
    """Run the parsed command, and return the path of its capture."""
    # Imported late, as multiprocessing would slow every `--help`.
    from pipeline.gpu.suite import run_suite

    path = _capture_path(arguments)
    devices = [
        Settings(device, arguments.samples, arguments.warmup, arguments.cache, arguments.tf32)
        for device in arguments.device.split(",")
    ]
    heading = _heading(arguments, devices[0])
    plan = partial(_PLANS[arguments.benchmark].plan, arguments)
    try:
        run_suite(plan, devices, heading, path, arguments.timeout)
    except KeyboardInterrupt:
        if path.exists():
            print(f"\nInterrupted. To continue, add: --output {path} --resume", file=sys.stderr)
        raise
    print(f"Wrote {path}", file=sys.stderr)
    return path


def _heading(arguments: argparse.Namespace, settings: Settings) -> Json:
    heading = {"command": arguments.benchmark}
    if arguments.benchmark == "audit":
        return heading
    if arguments.collection:
        heading["collection"] = arguments.collection
    elif arguments.benchmark == "reevaluate":
        heading["collection"] = reevaluate.default_collection(arguments.folders)
    return heading | {"protocol": settings.protocol()}


def _capture_path(arguments: argparse.Namespace) -> Path:
    path: Path | None = arguments.output
    if path is None:
        if arguments.resume:
            raise UsageError("--resume needs a capture to continue. Name it with --output.")
        folder = _AUDITS if arguments.benchmark == "audit" else _CAPTURES
        return folder / f"{arguments.benchmark}-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.json"
    if path.is_dir():
        raise UsageError(f"{path}: is a folder. Give --output the name of a file.")
    if path.exists() and not arguments.resume:
        raise UsageError(f"{path}: exists. Add --resume to continue it, or name another --output.")
    return path


def _devices(text: str) -> str:
    if not re.fullmatch(r"cpu|cuda|cuda:\d+(,cuda:\d+)*", text):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not cuda, cuda:N, a list such as cuda:0,cuda:1, or cpu"
        )
    numbers = [int(number) for number in re.findall(r"\d+", text)]
    if len(set(numbers)) < len(numbers):
        raise argparse.ArgumentTypeError(f"{text!r} names a GPU twice")
    return text


def _add_shared_arguments(parser: argparse.ArgumentParser, folder: Path) -> None:
    add = parser.add_argument_group("running").add_argument
    add("--device", type=_devices, default="cuda", help="cuda (default), cuda:N, cuda:0,cuda:1,… or cpu")
    add("--timeout", type=positive_number, default=600, metavar="S", help="seconds per run (default 600)")
    add("-o", "--output", type=Path, metavar="FILE", help=f"the results (default: a new file in {folder})")
    add("--resume", action="store_true", help="measure only what --output lacks")
    add("--strict", action="store_true", help="exit 1 if any run failed, or an audit finds a weak problem")
    add("--json", action="store_true", help="print JSON")


def _add_timing_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("timing").add_argument
    add("--samples", type=positive_integer, default=100, metavar="N", help="timed calls (default 100)")
    add("--warmup", type=positive_integer, default=5, metavar="N", help="fewest untimed calls (default 5)")
    add("--cache", choices=["cold", "warm"], default="cold", help="L2 cache at each call (default cold)")
    add("--tf32", action="store_true", help="let PyTorch use TF32 in fp32 matmuls")
    add("--collection", metavar="NAME", help="name for these runs (default: after the device or the run)")
