"""Imports a candidate with the GPUs hidden, only so that its extensions get built and cached."""

import multiprocessing
import os
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import filelock  # comes with PyTorch
import torch

from pipeline.gpu.device.modules import load
from pipeline.gpu.failures import EXTENSION_BUILD, outcome_of
from pipeline.gpu.jobs import Job

_LOWEST_PRIORITY = 19


def serve(connection: Connection, job: Job, variables: dict[str, str]) -> None:
    """Build in a forked process. It sends one message on starting, and another if the compiler fails."""
    os.environ.update(variables, CUDA_VISIBLE_DEVICES="")
    os.nice(_LOWEST_PRIORITY)
    # Linux divides CPU time among sessions first, so the session's priority must be lowered too.
    with suppress(OSError):
        Path("/proc/self/autogroup").write_text(str(_LOWEST_PRIORITY))
    builder = multiprocessing.get_context("fork").Process(target=_build, args=(connection, job))
    builder.start()
    builder.join()


def _build(connection: Connection, job: Job) -> None:
    connection.send(None)
    # Discard its output, which it will print again when it is measured.
    silence = os.open(os.devnull, os.O_WRONLY)
    os.dup2(silence, 2)
    folder = Path(os.environ["TORCH_EXTENSIONS_DIR"])
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / "building"):
        # PyTorch would wait for ever on the lock of a build that was interrupted.
        for stale in folder.glob("*/lock"):
            stale.unlink()
        try:
            candidate = load(job.sources["candidate"], "ModelNew")
            with torch.device("meta"):
                candidate.ModelNew(*load(job.sources["problem"]).get_init_inputs())
        except Exception as error:
            # Any other error may come from the lack of a GPU.
            if EXTENSION_BUILD in str(error):
                connection.send_bytes(outcome_of(error)["error"].encode())
