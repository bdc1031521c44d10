"""The shipped audit: the KernelBench problems on which a trivial output passes KernelBench's check."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pipeline.gpu.jobs import Json

_AUDIT = Path(__file__).with_name("kernelbench_audit.json")
_ANSWERS = {"zeros": "zeros", "constant": "a constant", "input": "the input itself"}


class Weakness(NamedTuple):
    # Which of `zeros`, `constant` and `input` pass KernelBench's check.
    passes: tuple[str, ...]
    # No input that was tried changes the output, so no check can show that work was done.
    constant_output: bool

    @property
    def reason(self) -> str:
        passes = f"KernelBench's check passes {' or '.join(_ANSWERS[name] for name in self.passes)}."
        return f"{passes} No input changes the output." if self.constant_output else passes


def weakness_in(result: Json) -> Weakness | None:
    """The weakness that one result of an audit reports, if any."""
    return Weakness(tuple(result["passes"]), result["constant_output"]) if result.get("passes") else None


@cache
def weak_problems() -> Mapping[str, Weakness]:
    """Weaknesses by `problem_digest`. A problem that is absent is sound, or was never audited."""
    results = json.loads(_AUDIT.read_bytes())["results"]
    return {result["problem"]["digest"]: found for result in results if (found := weakness_in(result))}
