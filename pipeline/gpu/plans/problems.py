"""Time modules in KernelBench's layout, eager or compiled, and check and time candidates for them."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

from pipeline.errors import InputError, UsageError
from pipeline.gpu.jobs import Job, Json, KernelFile
from pipeline.gpu.plans.values import add_tolerance

MODES = ("eager", "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs", "cudagraphs")
PRECISIONS = ("fp32", "fp16", "bf16")
_LEVEL_FOLDER = re.compile(r"level_?(\d+)")
_NUMBERED = re.compile(r"(\d+)_")
GENERATED_NAME = re.compile(r"level_(\d+)_problem_(\d+)_sample_(\d+)_kernel\.py")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)
    add = parser.add_argument
    add(
        "--mode",
        nargs="+",
        action="extend",
        choices=[*MODES, "all"],
        metavar="MODE",
        help=f"eager (default), a torch.compile mode ({', '.join(MODES[1:])}) or all",
    )
    add("--precision", nargs="+", action="extend", choices=PRECISIONS, help="default fp32")
    add(
        "--candidate",
        nargs="+",
        action="extend",
        type=Path,
        metavar="PATH",
        help="modules that define ModelNew, or folders of them",
    )
    add("--model", metavar="NAME", help="who or what wrote the candidates")
    add_tolerance(parser)


def add_paths(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="PATH", help="problem modules, or folders of them"
    )


def plan(arguments: argparse.Namespace, environment: Json) -> list[Job]:
    problems = read_problems(arguments.paths)
    candidates = _modules(arguments.candidate or [], "ModelNew")
    modes = MODES if "all" in (arguments.mode or []) else arguments.mode or ["eager"]
    precisions = arguments.precision or ["fp32"]
    return jobs_for(problems, candidates, precisions, modes, arguments.model, arguments.tolerance)


def read_problems(paths: list[Path]) -> list[KernelFile]:
    problems = _modules(paths, "Model")
    require_distinct([name_of(problem) for problem in problems], "problems")
    return problems


def jobs_for(
    problems: list[KernelFile],
    candidates: list[KernelFile],
    precisions: Sequence[str],
    modes: Sequence[str],
    model: str | None,
    tolerance: float | None,
) -> list[Job]:
    """The baseline jobs of each problem and precision, followed by its candidates' jobs.

    If there are candidates, problems without one are skipped, and the eager baseline is always timed.
    """
    assigned = _assign(candidates, problems)
    if assigned:
        problems = [problem for problem in problems if problem in assigned]
        modes = ["eager", *modes]
    jobs = []
    for problem in problems:
        for precision in dict.fromkeys(precisions):
            baselines = [_baseline(problem, precision, mode) for mode in dict.fromkeys(modes)]
            jobs += baselines
            jobs += [_candidate(baselines[0], each, model, tolerance) for each in assigned.get(problem, [])]
    require_distinct([job.id for job in jobs], "candidates")
    return jobs


def subject_of(problem: KernelFile, precision: str) -> Json:
    return {"problem": problem.describe() | level_and_id(problem), "precision": precision}


def _baseline(problem: KernelFile, precision: str, mode: str) -> Job:
    subject = subject_of(problem, precision) | {"mode": mode}
    return Job(f"{name_of(problem)}/{precision}/{mode}", "problems", subject, {"problem": problem})


def _candidate(eager: Job, source: KernelFile, model: str | None, tolerance: float | None) -> Job:
    candidate = source.describe()
    if generated := GENERATED_NAME.fullmatch(source.path.name):
        candidate["sample_id"] = int(generated[3])
    if model:
        candidate["model"] = model
    subject = {key: eager.subject[key] for key in ("problem", "precision")}
    subject |= {"candidate": candidate, "baseline": eager.id}
    if tolerance:
        subject["tolerance"] = tolerance
    name = eager.id.removesuffix("eager") + source.path.name
    return Job(name, "judge", subject, eager.sources | {"candidate": source})


def _modules(paths: list[Path], defining: str) -> list[KernelFile]:
    """The named files, and the files in the named folders that define the class `defining`."""
    found = []
    for path in paths:
        if not path.is_dir():
            found.append(KernelFile.read(path))
            continue
        inside = [KernelFile.read(file) for file in sorted(path.rglob("*.py"), key=_natural_order)]
        inside = [source for source in inside if _is_module_of(source, defining)]
        if not inside:
            raise InputError(f"{path}: no Python file here defines the class {defining}. Check the path.")
        found += inside
    return list(dict.fromkeys(found))


def _is_module_of(source: KernelFile, defining: str) -> bool:
    # A generated file is an attempt even if it lacks the class, and must count as a failure.
    is_candidate = GENERATED_NAME.fullmatch(source.path.name) or re.search(r"\bModelNew\b", source.text)
    if defining == "ModelNew":
        return bool(is_candidate)
    return not is_candidate and bool(re.search(r"^class Model\b", source.text, re.MULTILINE))


def _natural_order(path: Path) -> list[str | int]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path))]


def level_and_id(source: KernelFile) -> Json:
    """The level and the problem's number, where the path gives them."""
    if generated := GENERATED_NAME.fullmatch(source.path.name):
        return {"level": int(generated[1]), "id": int(generated[2])}
    matches = {
        "level": _LEVEL_FOLDER.fullmatch(source.path.parent.name),
        "id": _NUMBERED.match(source.path.name),
    }
    return {key: int(match[1]) for key, match in matches.items() if match}


def name_of(problem: KernelFile) -> str:
    level = level_and_id(problem).get("level")
    return problem.path.name if level is None else f"level{level}/{problem.path.name}"


def _assign(candidates: list[KernelFile], problems: list[KernelFile]) -> dict[KernelFile, list[KernelFile]]:
    """The candidates of each problem, matched by level and number."""
    assigned: dict[KernelFile, list[KernelFile]] = {}
    for candidate in candidates:
        numbers = level_and_id(candidate)
        matching = [
            problem for problem in problems if _is_for(numbers, level_and_id(problem), len(problems) == 1)
        ]
        if len(matching) == 1:
            assigned.setdefault(matching[0], []).append(candidate)
        elif matching or "id" not in numbers:
            raise UsageError(
                f"{candidate.path}: its name does not say which problem it is for. Give one problem, "
                "or name it level_L_problem_N_sample_K_kernel.py or levelL/N_anything.py."
            )
    if candidates and not assigned:
        raise UsageError("No candidate has the level and number of one of these problems. Check the paths.")
    return assigned


def _is_for(candidate: Json, problem: Json, sole_problem: bool) -> bool:
    shared = candidate.keys() & problem.keys()
    return (sole_problem or "id" in shared) and all(candidate[key] == problem[key] for key in shared)


def require_distinct(names: list[str], what: str) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise UsageError(
                f"Two {what} would both be called {name}. Rename one, or measure them separately."
            )
        seen.add(name)
