"""Checks and times each ranked algorithm of one GEMM."""

import torch

from pipeline.gpu.device.comparison import Comparison
from pipeline.gpu.device.cublaslt import CublasError, LtMatmul
from pipeline.gpu.device.tensors import synthetic
from pipeline.gpu.device.timing import Timed, Timer
from pipeline.gpu.failures import RunFailed, outcome_of
from pipeline.gpu.jobs import Job, Json
from pipeline.gpu.picking import pick_rank
from pipeline.gpu.plans.tune import RANKS


def measure(job: Job, timer: Timer) -> list[Json]:
    gemm, device = job.subject["gemm"], timer.device
    x = synthetic((gemm["rows"], gemm["inner"]), gemm["input"], device)
    w = synthetic((gemm["columns"], gemm["inner"]), gemm["input"], device) / gemm["inner"] ** 0.5
    initial = synthetic((gemm["rows"], gemm["columns"]), gemm["output"], device)
    expected = torch.addmm(initial.double(), x.double(), w.double().t(), beta=int(gemm["update"] == "add"))
    y = initial.clone()
    workspace = torch.empty(gemm["workspace_bytes"], dtype=torch.uint8, device=device)
    outcomes: list[Json] = []
    correct: dict[int, Timed] = {}
    with LtMatmul(gemm) as library:
        for rank, heuristic in enumerate(library.ranked(RANKS)):
            outcome: Json = {"id": f"{job.id}/rank{rank}", "rank": rank}
            launch = library.launcher(heuristic, x, w, y, workspace)
            errors = Comparison()
            y.copy_(initial)
            try:
                launch()
                errors.require_match(y, expected.to(y.dtype))
            except (CublasError, RunFailed) as error:
                outcome |= outcome_of(error)
            else:
                outcome["check"] = errors.check()
                correct[rank] = Timed(launch)
            outcomes.append(outcome)
        if not outcomes:
            raise RunFailed("runtime_error", "cuBLASLt has no algorithm for this GEMM.")
        timer.time(*correct.values())
    pick = pick_rank({rank: timed.samples_ns for rank, timed in correct.items()})
    for rank, timed in correct.items():
        outcomes[rank] |= timed.outcome() | {"picked": rank == pick}
    return outcomes
