"""Check and time the kernels of a KernelBench run, and list where our verdict differs from the run's."""

import argparse
import json
import re
import sys
from dataclasses import replace
from pathlib import Path

from pipeline.errors import InputError, UsageError
from pipeline.gpu.jobs import Job, Json, KernelFile
from pipeline.gpu.plans import problems
from pipeline.gpu.plans.values import add_tolerance

_RESULTS = "eval_results.json"
# In order of precedence.
_CONFIGS = ("eval_config.yaml", "generation_config.yaml")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folders", nargs="+", type=Path, metavar="FOLDER", help=f"a run: its kernels and its {_RESULTS}")
    add("--problems", type=Path, metavar="PATH", help="the problems (default: those of the run's checkout)")
    add("--precision", choices=problems.PRECISIONS, help="default: the run's own, else fp32")
    add("--model", metavar="NAME", help="who or what wrote the kernels (default: the run's model_name)")
    add_tolerance(parser)


def default_collection(folders: list[Path]) -> str:
    if len(folders) > 1:
        raise UsageError("Several runs need one name. Give it with --collection.")
    return f"{folders[0].resolve().name}-reevaluated"


def plan(arguments: argparse.Namespace, environment: Json) -> list[Job]:
    jobs = [job for folder in dict.fromkeys(arguments.folders) for job in _plan_run(folder, arguments)]
    problems.require_distinct([job.id for job in jobs if "candidate" in job.subject], "kernels")
    return list({job.id: job for job in jobs}.values())


def _plan_run(folder: Path, arguments: argparse.Namespace) -> list[Job]:
    verdicts = _verdicts(folder / _RESULTS)
    kernels = [
        KernelFile.read(path)
        for path in sorted(folder.iterdir())
        if problems.GENERATED_NAME.fullmatch(path.name)
    ]
    if not kernels:
        raise InputError(f"{folder}: holds no level_L_problem_N_sample_K_kernel.py. Name a run's folder.")
    if len({problems.level_and_id(kernel)["level"] for kernel in kernels}) > 1:
        raise InputError(f"{folder}: mixes levels, which {_RESULTS} cannot tell apart. Split it by level.")
    precision = arguments.precision or _setting(folder, "precision") or "fp32"
    if precision not in problems.PRECISIONS:
        raise InputError(f"{folder}: its precision, {precision!r}, is not known. Pass --precision.")
    modules = problems.read_problems([arguments.problems or _problems_of(folder)])
    model = arguments.model or _setting(folder, "model_name")
    jobs = []
    for job in problems.jobs_for(modules, kernels, [precision], ["eager"], model, arguments.tolerance):
        if candidate := job.subject.get("candidate"):
            key = (problems.level_and_id(job.sources["candidate"])["id"], candidate["sample_id"])
            job = replace(job, subject=job.subject | {"reported": verdicts.pop(key, "none")})
        jobs.append(job)
    measured = {job.sources.get("candidate") for job in jobs}
    left_out = [f"{kernel.path.name} has no problem" for kernel in kernels if kernel not in measured]
    left_out += [
        f"problem {number}, sample {sample} has a result but no kernel" for number, sample in verdicts
    ]
    if left_out:
        print(f"{folder}: not measured: {'; '.join(left_out)}.", file=sys.stderr)
    return jobs


def _problems_of(folder: Path) -> Path:
    """The problems of the KernelBench checkout that holds the run, as in CHECKOUT/runs/NAME."""
    for checkout in folder.resolve().parents[:2]:
        if any((checkout / "KernelBench").glob("level*/*.py")):
            return checkout / "KernelBench"
    raise UsageError(f"{folder}: is in no checkout of KernelBench. Name its problems with --problems.")


def _verdicts(path: Path) -> dict[tuple[int, int], str]:
    """The run's verdicts by problem and sample. In the file, a problem has one result or a list of them."""
    verdicts = {}
    try:
        for number, results in json.loads(KernelFile.read(path).text.removeprefix("\ufeff")).items():
            for result in results if isinstance(results, list) else filter(None, [results]):
                verdict = {True: "passed", False: "failed"}[result["correctness"]]
                verdicts[int(number), int(result.get("sample_id", 0))] = verdict
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(
            f"{path}: is not KernelBench's results by problem number ({error!r:.100}). "
            "To measure the kernels without it, use `bench problems --candidate`."
        ) from error
    return verdicts


def _setting(folder: Path, key: str) -> str | None:
    """A top-level value from the run's YAML files, read by pattern as a GPU host may lack PyYAML."""
    for path in filter(Path.is_file, (folder / name for name in _CONFIGS)):
        found = re.search(rf"^{key}: *['\"]?([^'\"#\r\n]{{1,200}})", KernelFile.read(path).text, re.MULTILINE)
        if found and found[1].strip() not in ("", "None", "null", "~"):
            return found[1].strip()
    return None
