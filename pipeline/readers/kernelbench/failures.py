"""Finds how a candidate failed from its `metadata`, as the harness's `compiled` field is not enough."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from pipeline.readers.parsing.error_text import status_of_error, with_its_cause
from pipeline.records.observation import Status

KERNEL_MISSING = "kernel_missing"

# In order of precedence: a crash in a later trial is reported beside an earlier trial's mismatch.
_ERROR_KEYS = (
    "compilation_error",
    "cuda_error",
    "runtime_error",
    "other_error",
    "error",
    "error_message",
    "error_msg",
    "gpu_error",
    "correctness_issue",
)
_DEFAULT_STATUS = {"compilation_error": Status.COMPILE_ERROR, "correctness_issue": Status.INCORRECT_NUMERICAL}
_NO_KERNEL = re.compile(r"(error: )?kernel (file )?not found", re.IGNORECASE)
_NOT_GENERATED = re.compile(r"(generation|extraction)_(error|failed)")


class Failure(NamedTuple):
    status: str
    error: str | None
    flags: tuple[str, ...] = ()


def failure_of(compiled: bool, metadata: Mapping[str, Any]) -> Failure:
    for key in _ERROR_KEYS:
        if key in metadata:
            name = str(metadata.get(f"{key}_name") or metadata.get("error_type") or "")
            # An exception can have no message, as a bare `assert` has none.
            if text := str(metadata[key] or name):
                return _explained(key, name, text)
    return Failure(Status.INCORRECT_NUMERICAL if compiled else Status.COMPILE_ERROR, None)


def _explained(key: str, name: str, text: str) -> Failure:
    if _NO_KERNEL.match(text):
        return Failure(Status.RUNTIME_ERROR, text, (KERNEL_MISSING,))
    status = status_of_error(name) or status_of_error(text)
    return Failure(status or _DEFAULT_STATUS.get(key, Status.RUNTIME_ERROR), with_its_cause(text))


def failure_before_harness(record: Mapping[str, Any]) -> Failure | None:
    """The failure that a fork's own script reports, such as a failed generation or static check."""
    if faults := record.get("static_errors"):
        text = "; ".join(map(str, faults)) if isinstance(faults, list) else str(faults)
        return Failure(Status.POLICY_VIOLATION, text)
    failure = failure_of(False, record)
    if failure.error is None:
        return None
    no_kernel = _NOT_GENERATED.match(str(record.get("status")))
    return Failure(Status.RUNTIME_ERROR, failure.error, (KERNEL_MISSING,)) if no_kernel else failure
