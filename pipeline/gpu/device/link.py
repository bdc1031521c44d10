"""The connection between a candidate's process and its judge.

The judge trusts nothing that it receives: replies are JSON, never pickles, and tensors are plain bytes.
Tensors pass through a window of shared memory, which is on the GPU if the driver allows it.
"""

import json
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from pipeline.gpu.device.comparison import Form, require_forms
from pipeline.gpu.device.reference import Expected, Outputs
from pipeline.gpu.device.timing import Timer
from pipeline.gpu.failures import CANDIDATE_CRASHED, CHEATING, RunFailed
from pipeline.gpu.jobs import Json

# A container's shared memory is often 64 MiB in all.
_WINDOW_BYTES = {"cuda": 256 * 2**20, "cpu": 16 * 2**20}
_MAX_REPLY_BYTES = 64 * 2**20
_OWN_FAILURES = {"compile_error", "runtime_error", "resource_exceeded", "policy_violation", CHEATING}


class CandidateLink:
    """The judge's end. A request names a method of `CandidateHost`."""

    def __init__(self, connection: Connection, timer: Timer) -> None:
        self._connection = connection
        self._timer = timer
        try:
            self._window = self._share(timer.device)
        except (RuntimeError, RunFailed):
            self._window = self._share(torch.device("cpu"))

    def ask(self, request: str, *arguments: Any) -> Any:
        self.send(request, *arguments)
        return self.reply()

    def send(self, request: str, *arguments: Any) -> None:
        release_memory(self._timer.device)
        with _noticing_a_crash():
            self._connection.send((request, arguments))

    def reply(self) -> Any:
        while True:
            with _noticing_a_crash():
                data = self._connection.recv_bytes(_MAX_REPLY_BYTES)
            with reading_a_reply():
                match json.loads(data):
                    case {"answer": answer}:
                        return answer
                    case {"pause_builds": bool(paused)}:
                        self._timer.pause_builds(paused)
                        self.send("go_on")
                    case {"status": str(status), "error": str(error)} if status in _OWN_FAILURES:
                        raise RunFailed(status, error)
                    case _:
                        raise ValueError

    def fetch(self, like: list[torch.Tensor]) -> list[torch.Tensor]:
        """Copy the outputs from the candidate's process. They have the shapes and dtypes of `like`."""
        outputs = [torch.empty(each.shape, dtype=each.dtype, device=each.device) for each in like]
        for index, output in enumerate(outputs):
            parts = as_bytes(output).split(len(self._window)) if output.numel() else ()
            for number, part in enumerate(parts):
                self.ask("show", index, number)
                part.copy_(self._window[: len(part)])
                self._timer.synchronize()
        self.ask("forget")
        return outputs

    def _share(self, device: torch.device) -> torch.Tensor:
        window = _window(device)
        self.ask("open_window", bytes(ForkingPickler.dumps(window)))
        return window


class JudgeLink:
    """The end in the candidate's process."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def request(self) -> tuple[str, tuple[Any, ...]]:
        request: tuple[str, tuple[Any, ...]] = pickle.loads(self._connection.recv_bytes())
        return request

    def reply(self, message: Json) -> None:
        self._connection.send_bytes(json.dumps(message, default=repr).encode())

    def pause_builds(self, paused: bool) -> None:
        self.reply({"pause_builds": paused})
        self.request()


@contextmanager
def reading_a_reply() -> Iterator[None]:
    """Treat a malformed reply as cheating, since our own code never sends one."""
    try:
        yield
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        raise RunFailed(CHEATING, "It interferes with the code that measures it.") from None


def as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    """View a contiguous tensor as bytes."""
    return tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8)


def release_memory(device: torch.device) -> None:
    """Return PyTorch's cached GPU memory to the driver if it is large, so the other process can use it."""
    if device.type == "cuda":
        spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        if spare > torch.cuda.get_device_properties(device).total_memory / 10:
            torch.cuda.empty_cache()


@cache
def _window(device: torch.device) -> torch.Tensor:
    return torch.empty(_WINDOW_BYTES[device.type], dtype=torch.uint8, device=device)


@contextmanager
def _noticing_a_crash() -> Iterator[None]:
    with suppress(EOFError, OSError):
        yield
        return
    raise RunFailed("runtime_error", CANDIDATE_CRASHED)


class Trial:
    """One finished call of the candidate, whose outputs are still in the candidate's process."""

    def __init__(self, link: CandidateLink, reply: Any) -> None:
        self._link = link
        with reading_a_reply():
            self._forms = [Form(*form) for form in reply["forms"]]
            self.changed_inputs = {int(index) for index in reply.get("changed", [])}

    def outputs(self, expected: Expected) -> Outputs:
        require_forms(self._forms, expected.baseline)
        return self._link.fetch(expected.baseline)


def outputs_for(link: CandidateLink, expected: Expected) -> Outputs:
    """Call the candidate on the inputs that `expected` is for."""
    return Trial(link, link.ask("trial", expected.draw)).outputs(expected)
