"""Times a problem's own model, eager or compiled."""

from contextlib import suppress

import torch

from pipeline.gpu.device.footprint import peak_memory
from pipeline.gpu.device.modules import SEED, Problem, describe
from pipeline.gpu.device.reference import Expected, Reference
from pipeline.gpu.device.timing import Timed, Timer
from pipeline.gpu.device.variants import Draw
from pipeline.gpu.failures import RunFailed
from pipeline.gpu.jobs import Job, Json

# A CUDA graph keeps its memory between calls, where the allocator's count does not show it.
_WITHOUT_GRAPHS = ("eager", "default", "max-autotune-no-cudagraphs")


def measure(job: Job, timer: Timer) -> list[Json]:
    problem = Problem(job, timer.device)
    model, inputs = problem.build(), problem.inputs(SEED)
    mode = job.subject["mode"]
    if mode != "eager":
        torch.compiler.reset()
        options = {"backend": mode} if mode == "cudagraphs" else {"mode": mode}
        model = torch.compile(model, **options)
    timed = Timed(lambda: model(*inputs))
    timer.time(timed)
    outcome = timed.outcome() | {"inputs": describe(inputs)}
    if timer.device.type == "cuda" and mode in _WITHOUT_GRAPHS:
        outcome["peak_memory_bytes"] = peak_memory(model, inputs)
    if timer.device.type == "cuda" and mode == "eager" and job.subject["precision"] == "fp32":
        inputs.clear()
        # The timing stands even if the outputs cannot be compared.
        with suppress(RunFailed, RuntimeError):
            if (used := Expected(Reference(problem, model, timer), Draw(SEED)).used_tf32()) is not None:
                outcome["used_tf32"] = used
    return [outcome]
