"""Detects, inside a candidate's process, that it has patched PyTorch, the timer or our own code.

Outputs are judged in another process, whatever this finds. The guard protects the timer, and explains a patch
that would otherwise show only as a wrong output.
"""

import inspect
import sys
import time
from contextlib import suppress
from typing import Any

import torch

from pipeline.gpu.failures import CHEATING, RunFailed

_LIBRARIES = (torch, torch.Tensor, torch.nn.functional, torch.cuda, torch.cuda.Event, time)


class Guard:
    def __init__(self) -> None:
        modules = [module for name, module in sys.modules.items() if name.startswith("pipeline.gpu.")]
        classes = [
            value
            for module in modules
            for value in vars(module).values()
            if inspect.isclass(value) and value.__module__ == module.__name__
        ]
        owners: list[Any] = [*_LIBRARIES, *modules, *classes]
        self._functions = {owner: _functions(owner) for owner in owners}
        self._allowed_tf32 = _matmul_allows_tf32()

    def require_untouched(self) -> None:
        for owner, functions in self._functions.items():
            current = _attributes(owner)
            for name, function in functions.items():
                now = current.get(name)
                if now is not function and not _is_torchs_wrapper(now, function):
                    raise RunFailed(CHEATING, f"It replaces {owner.__name__}.{name}.")
        if _matmul_allows_tf32() and not self._allowed_tf32:
            raise RunFailed(
                "policy_violation",
                "The module turns TF32 on, which its baseline may not use. "
                "Remove that, and pass --tf32 to allow TF32 for both.",
            )


def _attributes(owner: Any) -> dict[str, Any]:
    """The attributes of a module or class, including inherited ones such as most of `Tensor`'s methods."""
    return {
        name: value for base in getattr(owner, "__mro__", [owner])[::-1] for name, value in vars(base).items()
    }


def _functions(owner: Any) -> dict[str, Any]:
    return {name: value for name, value in _attributes(owner).items() if callable(value)}


def _is_torchs_wrapper(wrapper: Any, function: Any) -> bool:
    """torch.compile wraps a few functions on its first use, which is no fault of the candidate."""
    defined_in = getattr(wrapper, "__globals__", {}).get("__name__", "")
    return bool(defined_in.startswith("torch.")) and getattr(wrapper, "__wrapped__", None) is function


def _matmul_allows_tf32() -> bool:
    # PyTorch refuses to read the older setting once the newer one was used.
    with suppress(RuntimeError):
        return bool(torch.backends.cuda.matmul.allow_tf32)
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")
