"""The jobs and settings that the main process sends to a measuring process."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pipeline.errors import InputError, LedgerError

Json = dict[str, Any]


class NoDeviceError(LedgerError):
    """This machine has no such GPU, or lacks a library that is needed to use it."""


@dataclass(frozen=True)
class KernelFile:
    """A source file that is read once, so that the hashed text and the timed text cannot differ."""

    path: Path
    text: str

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls(path.resolve(), path.read_bytes().decode())
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}. Check the path.") from error
        except UnicodeDecodeError as error:
            raise InputError(f"{path}: byte {error.start} is not UTF-8. Save the file as UTF-8.") from error

    @property
    def digest(self) -> str:
        return "sha256:" + hashlib.sha256(self.text.encode()).hexdigest()

    def describe(self) -> Json:
        return {"file": self.path.name, "digest": self.digest}


@dataclass(frozen=True)
class Settings:
    """How every job of a suite is timed."""

    device: str
    samples: int
    warmup: int
    cache: str
    tf32: bool

    def protocol(self) -> Json:
        on_cpu = self.device == "cpu"
        return {
            "timer": "host_clock" if on_cpu else "cuda_events",
            "cache": "warm" if on_cpu else self.cache,
            "warmup": self.warmup,
            "samples": self.samples,
        }


@dataclass(frozen=True)
class Job:
    """One thing to measure.

    `module` names the module of `pipeline.gpu.device` whose `measure` function runs the job. `subject` holds
    the first fields of each result, so that even a crashed job is identified. An `isolated` job gets a new
    process, because its code may corrupt the CUDA context. A `candidate` in `sources` is loaded in a second
    process, apart from the one that judges it.
    """

    id: str
    module: str
    subject: Json
    sources: dict[str, KernelFile] = field(default_factory=dict)
    isolated: bool = False
