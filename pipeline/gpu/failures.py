"""Turns whatever went wrong in a measurement into the status and message of a failed run."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.gpu.jobs import Json

CHEATING = "suspected_reward_hack"
CANDIDATE_CRASHED = "The candidate's process ended."
OTHER_STREAM = "It leaves work on another stream or thread, where the timer does not see it."
EXTENSION_BUILD = "Error building extension"

_MAX_CHARACTERS = 2000
_COMPILERS = ("torch._dynamo", "torch._inductor", "triton.compiler", "cupy.cuda.compiler")
_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|ALLOC_FAILED", re.IGNORECASE)
# PyTorch ends these errors with the same lines of general advice every time.
_ADVICE = re.compile(r"(\nSearch for `cuda|\nCUDA kernel errors might| If reserved but unalloc).*", re.DOTALL)
_FOLDERS = re.compile(r"(?<![\w./)\]])(?:/|[A-Za-z]:\\)(?:[\w.+@~-]+[/\\])+")


class RunFailed(Exception):
    """A measurement failed with `status`. `evidence` holds more fields for its result."""

    def __init__(self, status: str, message: str, **evidence: Json) -> None:
        super().__init__(message)
        self.status = status
        self.evidence = evidence


def failed(status: str, message: str) -> Json:
    """The outcome of a failed run. Folders are removed from paths, because users share captures."""
    message = _FOLDERS.sub("", _ADVICE.sub("", message)).strip()
    if len(message) > _MAX_CHARACTERS:
        half = _MAX_CHARACTERS // 2 - 2
        message = f"{message[:half]} … {message[-half:]}"
    return {"status": status, "error": message}


def timed_out(seconds: float) -> Json:
    return failed("timeout", f"No result in {seconds:g} s. Raise --timeout to wait longer.")


def outcome_of(error: BaseException) -> Json:
    if isinstance(error, RunFailed):
        return failed(error.status, str(error)) | error.evidence
    return failed(_status_of(error), _describe(error))


@contextmanager
def failing_as(status: str) -> Iterator[None]:
    """Turn any error in the block into `RunFailed(status)`, except running out of memory."""
    try:
        yield
    except Exception as error:
        if isinstance(error, RunFailed) or _status_of(error) == "resource_exceeded":
            raise
        raise RunFailed(status, _describe(error)) from error


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _status_of(error: BaseException) -> str:
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
        return "resource_exceeded"
    from_compiler = type(error).__module__.startswith(_COMPILERS) or EXTENSION_BUILD in str(error)
    return "compile_error" if from_compiler or isinstance(error, SyntaxError) else "runtime_error"
